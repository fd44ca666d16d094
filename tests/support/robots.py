"""PyBullet's own reading of an arm's URDF, which shares no code with the planner; and a robot that is built on it."""

from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from scipy.spatial.transform import Rotation

from grasping import Contact

PANDA_READY = (0.0, -0.5, 0.0, -2.1, 0.0, 1.6, 0.8)
# Six joints with no shoulder offset, and two sliding fingers. It states no speeds, as is usual for MJCF.
ARM_MJCF = """<mujoco><compiler angle="radian"/><worldbody>
<body name="base"><geom type="cylinder" size="0.06 0.05" pos="0 0 0.05"/>
<body name="turret" pos="0 0 0.1"><joint name="pan" axis="0 0 1" range="-3 3"/><geom size="0.05" pos="0 0 0.08"/>
<body name="upper" pos="0 0 0.1"><joint name="shoulder" axis="0 1 0" range="-2 2"/>
  <geom type="capsule" size="0.035" fromto="0 0 0.03 0 0 0.4"/>
<body name="fore" pos="0 0 0.42"><joint name="elbow" axis="0 1 0" range="-2.6 2.6"/>
  <geom type="capsule" size="0.03" fromto="0 0 0.02 0 0 0.2"/>
<body name="twist" pos="0 0 0.25"><joint name="roll" axis="0 0 1" range="-3 3"/>
  <geom type="capsule" size="0.025" fromto="0 0 0.02 0 0 0.11"/>
<body name="wrist" pos="0 0 0.15"><joint name="bend" axis="0 1 0" range="-2.1 2.1"/><geom size="0.03"/>
<body name="flange" pos="0 0 0.05"><joint name="spin" axis="0 0 1" range="-3.2 3.2"/>
  <geom type="cylinder" size="0.03 0.01" pos="0 0 0.01"/>
  <body name="palm" pos="0 0 0.06"><geom type="box" size="0.06 0.02 0.02" pos="0 0 -0.02"/>
    <body name="left"><joint name="left" type="slide" axis="1 0 0" range="0 0.04"/>
      <geom type="box" size="0.005 0.01 0.03" pos="0.005 0 0.03"/></body>
    <body name="right"><joint name="right" type="slide" axis="-1 0 0" range="0 0.04"/>
      <geom type="box" size="0.005 0.01 0.03" pos="-0.005 0 0.03"/></body>
</body></body></body></body></body></body></body></body></worldbody></mujoco>"""


def bundled(name):
    import pybullet_data

    files = {"panda": "franka_panda/panda.urdf", "xarm": "xarm/xarm6_with_gripper.urdf"}
    return Path(pybullet_data.getDataPath(), files[name])


class Model:
    """An arm's URDF as PyBullet loads it, among boxes."""

    def __init__(self, path, joint_names, boxes=(), T_world_base=None):
        import pybullet
        from pybullet_utils.bullet_client import BulletClient

        self.world = world = BulletClient(pybullet.DIRECT)
        T = np.eye(4) if T_world_base is None else T_world_base
        self.id = world.loadURDF(str(path), T[:3, 3], Rotation.from_matrix(T[:3, :3]).as_quat(), useFixedBase=True)
        self.infos = [world.getJointInfo(self.id, number) for number in range(world.getNumJoints(self.id))]
        self.joints = {info[1].decode(): info[0] for info in self.infos}
        self.links = {info[12].decode(): info[0] for info in self.infos}
        self.joint_names = joint_names
        self.lower, self.upper, self.speeds = np.array(
            [[self.infos[self.joints[name]][field] for field in (8, 9, 11)] for name in joint_names]
        ).T
        self.boxes = [self.add_box(box) for box in boxes]

    def add_box(self, box):
        shape = self.world.createCollisionShape(self.world.GEOM_BOX, halfExtents=np.divide(box.size, 2))
        return self.world.createMultiBody(0, shape, -1, box.center, Rotation.from_euler("z", box.yaw).as_quat())

    def move(self, positions, hand=None):
        for name, value in (dict(zip(self.joint_names, positions, strict=True)) | (hand or {})).items():
            self.world.resetJointState(self.id, self.joints[name], value)

    def pose(self, link):
        state = self.world.getLinkState(self.id, self.links[link], computeForwardKinematics=True)
        T = np.eye(4)
        T[:3, :3], T[:3, 3] = Rotation.from_quat(state[5]).as_matrix(), state[4]
        return T

    def touches(self, body=None):
        """The boxes that the arm, or else this body, is in."""
        return [box for box in self.boxes if self.world.getClosestPoints(self.id if body is None else body, box, 0.0)]

    def touches_itself(self):
        """Pairs of the first four links and those from the sixth on. Nearer ones overlap at their joints."""
        pairs = ((a, b) for a, b in combinations(range(-1, len(self.infos)), 2) if a < 3 and b - a > 3)
        return [pair for pair in pairs if self.world.getClosestPoints(self.id, self.id, 0.0, *pair)]


class PerfectRobot:
    """It makes each step at once. When it closes, it takes the box of a `manual.Cell` that is between its fingers."""

    def __init__(self, tote, joints=PANDA_READY):
        self.tote, self.now = tote, np.array(joints)
        self.steps, self.held, self._model = [], None, None

    def joints(self):
        return self.now

    def execute(self, step):
        self.steps.append(step)
        assert len(self.steps) < 100
        self.now = step.positions[-1]
        if step.name == "close":
            self._model = self._model or Model(bundled("panda"), [f"panda_joint{n}" for n in range(1, 8)])
            self._model.move(self.now)
            between = self._model.pose("panda_grasptarget")[:3, 3]
            self.held = next((box for box in self.tote.boxes if box.is_under(between)), None)
            if self.held:
                self.tote.boxes.remove(self.held)
        elif step.name == "release":
            self.held = None

    def is_holding(self):
        return self.held is not None


class MeetingRobot(PerfectRobot):
    """It stops on contact near the end of the first step with this name."""

    def __init__(self, tote, joints, meets_in):
        super().__init__(tote, joints)
        self.meets_in, self.stop = meets_in, None

    def execute(self, step):
        super().execute(step)
        if step.name == self.meets_in and self.stop is None:
            self.now = self.stop = step.positions[3 * len(step.positions) // 4]
            raise Contact


class Driver:
    """A vendor's driver, as the manual imagines one. Each load meets something ten points before its step ends."""

    def __init__(self, tote):
        self._robot, self._points, self.stops = PerfectRobot(tote), [], 0

    def joint_positions(self):
        return self._robot.joints()

    def move_hand(self, joints):
        is_closing = max(joints.values()) < 0.001
        if not (is_closing and self._robot.held):
            self._robot.execute(SimpleNamespace(name="close" if is_closing else "release", positions=[self._robot.now]))

    def start(self, trajectory):
        self._points = list(trajectory["points"])

    def is_moving(self):
        self._robot.now = np.array(self._points.pop(0)["positions"])
        return bool(self._points)

    def stop(self):
        self.stops += 1

    def wrist_force(self):
        return (0, 0, 50 if self._robot.held and 0 < len(self._points) < 10 else -10)

    def finger_gap(self):
        return 0.03 if self._robot.held else 0.0
