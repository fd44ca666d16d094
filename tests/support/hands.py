"""Small URDF files, and a plain PyBullet client to measure them with."""

import math
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pybullet as p
from scipy.spatial.transform import Rotation

INERTIAL = '<inertial><mass value="0.1"/><inertia ixx="1e-4" iyy="1e-4" izz="1e-4" ixy="0" ixz="0" iyz="0"/></inertial>'
FINGER = (0.01, 0.02, 0.06)


def words(values):
    return " ".join(map(str, values))


def link(name, geometry, at=(0, 0, 0), inertial=INERTIAL, extra=""):
    geometry = geometry if isinstance(geometry, str) else f'<box size="{words(geometry)}"/>'
    collision = f'<collision><origin xyz="{words(at)}"/><geometry>{geometry}</geometry></collision>'
    return f'<link name="{name}">{inertial}{collision}{extra}</link>'


def joint(name, kind, parent, child, at=(0, 0, 0), axis=(1, 0, 0), limits=(0, 0), rpy=(0, 0, 0), extra=""):
    return (
        f'<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>'
        f'<origin xyz="{words(at)}" rpy="{words(rpy)}"/><axis xyz="{words(axis)}"/>'
        f'<limit lower="{limits[0]}" upper="{limits[1]}" effort="0" velocity="0"/>{extra}</joint>'
    )


def save(body, path="hand.urdf"):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'<?xml version="1.0"?>\n<robot name="hand">\n{body}\n</robot>\n')
    return path


def jaws(stroke=0.07, finger=FINGER, mimic="", limits=None, second_at=0.0, inertial=INERTIAL, extra="", turn=None):
    """Fingers along +z that slide along x. `a` opens from 0 to half the stroke, and `b` from 0 to minus that."""
    half = stroke / 2
    body = (
        link("palm", (stroke + 0.04, 0.04, 0.04), (0, 0, -0.02), inertial, extra)
        + link("one", finger, (0.005, 0, 0.03), inertial)
        + link("two", finger, (-0.005, 0, 0.03), inertial)
        + joint("a", "prismatic", "palm", "one", limits=(0, half))
        + joint("b", "prismatic", "palm", "two", (second_at, 0, 0), limits=limits or (-half, 0), extra=mimic)
    )
    if turn is not None:
        rpy = np.radians(turn)
        body += '<link name="mount"/>' + joint("flange", "fixed", "mount", "palm", (0.01, 0.02, 0.03), rpy=rpy)
    return body


def claw(fingers):
    """As CAD exports it: hinges with mixed signs, wide limits and no mimic tags."""
    body = link("palm", '<cylinder radius="0.05" length="0.03"/>', (0, 0, -0.015))
    for i in range(fingers):
        angle, sign = 2 * math.pi * i / fingers + 0.3, (-1) ** i
        at = (0.035 * math.cos(angle), 0.035 * math.sin(angle), 0)
        body += link(f"part{i}", (0.008, 0.016, 0.09), (0.004, 0, 0.045))
        body += joint(f"hinge{i}", "revolute", "palm", f"part{i}", at, (0, sign, 0), (-1.57, 1.57), (0, 0, angle))
    return body


@contextmanager
def placed(urdf, grasp):
    """The raw file at the grasp, and a function that gives each link's distance to a body."""
    client = p.connect(p.DIRECT)
    quaternion = Rotation.from_matrix(grasp.T_world_base[:3, :3]).as_quat()
    hand = p.loadURDF(str(urdf), grasp.T_world_base[:3, 3], quaternion, useFixedBase=True, physicsClientId=client)
    yield _Placed(client, hand, grasp)
    p.disconnect(client)


class _Placed:
    def __init__(self, client, hand, grasp):
        self.client, self.hand = client, hand
        infos = [p.getJointInfo(hand, i, client) for i in range(p.getNumJoints(hand, client))]
        self.joints = {info[1].decode(): info[0] for info in infos}
        self.links = {info[12].decode(): info[0] for info in infos}
        self.set(grasp.joints)

    def set(self, joints):
        for name, value in joints.items():
            p.resetJointState(self.hand, self.joints[name], value, physicsClientId=self.client)

    def gap(self, one, other):
        points = p.getClosestPoints(
            self.hand, self.hand, 1, self.links[one], self.links[other], physicsClientId=self.client
        )
        return min(point[8] for point in points)

    def add_box(self, size, centre, degrees=0.0):
        shape = p.createCollisionShape(p.GEOM_BOX, halfExtents=np.array(size) / 2, physicsClientId=self.client)
        turn = Rotation.from_euler("z", degrees, degrees=True).as_quat()
        return p.createMultiBody(0, shape, -1, centre, turn, physicsClientId=self.client)

    def distances(self, size, centre, degrees=0.0):
        """From each link to a box, by link number."""
        body, found = self.add_box(size, centre, degrees), {}
        for point in p.getClosestPoints(self.hand, body, 1, physicsClientId=self.client):
            found[point[3]] = min(found.get(point[3], 1), point[8])
        return found
