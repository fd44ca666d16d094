"""Shaded RGB pictures of scenes and attempts."""

import math
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from grasp_envs.geometry.convex import Convex
from grasp_envs.geometry.raycast import TABLE, cast, pixel_rays
from grasp_envs.geometry.transforms import apply, inverse, look_at
from grasp_envs.grasp import Action
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.sim.scene import FIXTURE, Poses, Scene, is_tilted
from grasp_envs.sim.trial import Frame
from grasp_envs.sim.world import object_colour

_GRIPPER_LABEL = 1000
_WALL_COLOUR = (0.5, 0.62, 0.76)


class Camera:
    def __init__(
        self, target: Sequence[float], span: float, tilt: float, azimuth: float, shape: tuple[int, int]
    ) -> None:
        """It shows `span` metres from top to bottom at the target."""
        distance = 2.5 * span
        self.T_world_camera, self.shape = look_at(target, distance, tilt, azimuth), shape
        focal = shape[0] * distance / span
        self.intrinsics = np.array([[focal, 0, (shape[1] - 1) / 2], [0, focal, (shape[0] - 1) / 2], [0, 0, 1]])

    def pixels(self, points: np.ndarray) -> np.ndarray:
        seen = apply(inverse(self.T_world_camera), points) @ self.intrinsics.T
        return np.rint(seen[:, :2] / seen[:, 2:]).astype(int)

    def render(self, pieces: Sequence[tuple[Convex, int]], colours: Mapping[int, Sequence[float]]) -> np.ndarray:
        """Shaded by the normals of the depth image, at twice the size for smooth edges."""
        shape, intrinsics = (2 * self.shape[0], 2 * self.shape[1]), self.intrinsics * [[2], [2], [1]]
        depth, label = cast(pieces, intrinsics, self.T_world_camera, shape)
        nearness = 1 / depth
        x, y = pixel_rays(intrinsics, shape)
        # On a plane, inverse depth is linear in the ray, and its coefficients are the normal.
        dy, dx = (slope * np.float32(intrinsics[0, 0]) for slope in np.gradient(nearness))
        dz = nearness - dx * x - dy * y
        light = np.abs(0.35 * dx + 0.55 * dy + 0.76 * dz) / np.sqrt(dx**2 + dy**2 + dz**2 + 1e-12)
        palette = np.zeros((max(colours, default=0) + 2, 3), np.float32)
        palette[list(colours)], palette[TABLE] = np.array(list(colours.values())).reshape(-1, 3), (0.93, 0.91, 0.87)
        shade = np.where(label == TABLE, np.float32(1), 0.45 + 0.6 * light)
        picture = (palette[label] * shade[..., None] * 255).clip(0, 255).astype(np.uint8)
        return cv2.resize(picture, self.shape[::-1], interpolation=cv2.INTER_AREA)


def gripper_pieces(
    gripper: Gripper, joints: Mapping[str, float], T_world_base: np.ndarray
) -> tuple[list[tuple[Convex, int]], dict[int, Sequence[float]]]:
    """Fingers and bellows are lighter than the rest."""
    placed = enumerate(gripper.mechanism.pieces(joints, T_world_base))
    pieces = [(piece, _GRIPPER_LABEL + (body > 0 or n < gripper.soft_pieces)) for n, (piece, body) in placed]
    return pieces, {_GRIPPER_LABEL: (0.32, 0.37, 0.47), _GRIPPER_LABEL + 1: (0.72, 0.75, 0.8)}


def scene_picture(camera: Camera, scene: Scene, poses: Poses, hand: tuple[Gripper, Frame] | None = None) -> np.ndarray:
    pieces, colours = gripper_pieces(hand[0], hand[1].joints, hand[1].T_world_base) if hand else ([], {})
    colours |= {number: object_colour(number, number in scene.obstacles) for number in poses}
    colours[FIXTURE] = _WALL_COLOUR
    return camera.render(scene.pieces(poses) + pieces, colours)


def film(scene: Scene, gripper: Gripper, grasp: Action, frames: Sequence[Frame], side: int = 240) -> list[np.ndarray]:
    """An attempt, from a side that shows the fingers close."""
    if scene.bin:
        camera = _bin_camera(scene.bin, grasp, side)
    else:
        camera = Camera((*grasp.position[:2], 0.115), 0.36, 1.1, grasp.yaw - 1.2, (side, side))
    hand = gripper.with_wrist() if scene.needs_wrist([grasp]) else gripper
    return [scene_picture(camera, scene, frame.poses, (hand, frame)) for frame in frames]


def _bin_camera(size: Sequence[float], grasp: Action, side: int) -> Camera:
    """From across the bin, steeply enough to see over the near wall, and from the side of a tilted hand."""
    xy = grasp.position[:2]
    towards_camera = -xy
    if is_tilted(grasp):
        sideways = np.array([-grasp.approach[1], grasp.approach[0]])
        towards_camera = sideways if sideways @ xy < 0 else -sideways
    azimuth = math.atan2(towards_camera[1], towards_camera[0])
    return Camera((*xy / 2, size[2]), max(size[0], size[1], size[2] + 0.35), 0.85, azimuth, (side, side))
