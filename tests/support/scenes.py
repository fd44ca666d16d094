"""Depth images of boxes, worked out analytically."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from grasp_envs.planning.candidates import Candidates
from grasp_envs.setup.survey import survey
from grasping import DepthView

SHAPE = (480, 640)
K = np.array([[600.0, 0, 319.5], [0, 600.0, 239.5], [0, 0, 1]])


@dataclass(frozen=True)
class Box:
    size: tuple = (0.03, 0.06, 0.04)
    at: tuple = (0.05, -0.03)
    degrees: float = 30.0
    lift: float = 0.0
    """Of its underside above the table."""

    @property
    def rotation(self):
        return Rotation.from_euler("z", self.degrees, degrees=True).as_matrix()

    @property
    def centre(self):
        return np.array([*self.at, self.lift + self.size[2] / 2])

    def local(self, points):
        return (np.asarray(points) - self.centre) @ self.rotation

    def is_under(self, position):
        return bool((np.abs(self.local(position)[:2]) < np.array(self.size[:2]) / 2).all())


BOX = Box()


def camera(eye=(0.06, -0.12, 0.6), target=(0.0, 0.0, 0.0)):
    forward = np.subtract(target, eye) / np.linalg.norm(np.subtract(target, eye))
    right = np.cross(forward, [0.3, 1.0, 0.0])
    right /= np.linalg.norm(right)
    T = np.eye(4)
    T[:3] = np.column_stack([right, np.cross(forward, right), forward, eye])
    return T


POSE = camera()


def render(boxes=(BOX,), T=POSE):
    """Depth in metres, and each pixel's box number or -1."""
    v, u = np.indices(SHAPE)
    rays = np.stack([(u - K[0, 2]) / K[0, 0], (v - K[1, 2]) / K[1, 1], np.ones(SHAPE)], axis=-1) @ T[:3, :3].T
    depth, label = -T[2, 3] / rays[..., 2], np.full(SHAPE, -1)
    depth[depth < 0] = np.inf  # Above the horizon.
    for number, box in enumerate(boxes):
        half, start, along = np.array(box.size) / 2, box.local(T[:3, 3]), rays @ box.rotation + 1e-12
        one, other = (-half - start) / along, (half - start) / along
        enters, leaves = np.minimum(one, other).max(axis=-1), np.maximum(one, other).min(axis=-1)
        hit = (enters > 0) & (enters <= leaves) & (enters < depth)
        depth[hit], label[hit] = enters[hit], number
    return depth.astype(np.float32), label


def view(boxes=(BOX,), T=POSE):
    return DepthView(render(boxes, T)[0], K, T)


def capture_of(views, workspace=None):
    return survey(views, workspace).capture()


def placed(height_map, openings, positions, yaws):
    """Candidates at poses of the caller's choice, each with its own opening."""
    return Candidates(height_map, openings, np.arange(len(openings)), np.array(positions, float), np.array(yaws, float))


def pixel_of(point, T=POSE):
    x, y, z = K @ (np.linalg.inv(T) @ [*point, 1])[:3]
    return round(y / z), round(x / z)


def assert_across(grasp, box=BOX):
    """On the box, deep enough to hold it, and closing on two parallel faces with room to spare."""
    assert box.is_under(grasp.position)
    assert 0 < grasp.position[2] < box.size[2] - 0.005
    quarters = (np.degrees(grasp.yaw) - box.degrees) / 90
    assert abs(quarters - round(quarters)) * 90 < 31
    assert grasp.width > box.size[round(quarters) % 2]
