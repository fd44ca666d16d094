"""Shaded RGB pictures of scenes and attempts, made by the ray caster alone.

`scene_picture` draws one moment through a `Camera`, and `film` draws the frames of a trial.
"""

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

_PALM_LABEL = 1000  # The ray caster's label for a gripper's palm. It lies above every object's number.
_FINGER_LABEL = 1001  # The label for its fingers, or for a cup's bellows.
_GRIPPER_COLOURS = {_PALM_LABEL: (0.32, 0.37, 0.47), _FINGER_LABEL: (0.72, 0.75, 0.8)}
WALL_COLOUR = (0.5, 0.62, 0.76)
_TABLE_COLOUR = (0.93, 0.91, 0.87)


class Camera:
    """A pinhole camera that looks at a target, for pictures that people look at."""

    def __init__(
        self, target: Sequence[float], span: float, tilt: float, azimuth: float, shape: tuple[int, int]
    ) -> None:
        """It shows `span` metres from top to bottom at the target."""
        distance = 2.5 * span
        self.T_world_camera = look_at(target, distance, tilt, azimuth)
        self.shape = shape
        focal = shape[0] * distance / span
        self.intrinsics = np.array([[focal, 0, (shape[1] - 1) / 2], [0, focal, (shape[0] - 1) / 2], [0, 0, 1]])

    def pixels(self, points: np.ndarray) -> np.ndarray:
        """Return the column and row in which each point of the world appears."""
        seen = apply(inverse(self.T_world_camera), points) @ self.intrinsics.T
        return np.rint(seen[:, :2] / seen[:, 2:]).astype(int)

    def render(self, pieces: Sequence[tuple[Convex, int]], colours: Mapping[int, Sequence[float]]) -> np.ndarray:
        """Draw labelled pieces, shaded by the depth image's normals. It works at twice the size, for smooth edges."""
        shape = (2 * self.shape[0], 2 * self.shape[1])
        intrinsics = self.intrinsics * [[2], [2], [1]]
        depth, label = cast(pieces, intrinsics, self.T_world_camera, shape)
        nearness = 1 / depth
        x, y = pixel_rays(intrinsics, shape)
        # On a plane, inverse depth is linear in the ray, and its coefficients are the normal.
        dy, dx = (slope * np.float32(intrinsics[0, 0]) for slope in np.gradient(nearness))
        dz = nearness - dx * x - dy * y
        light = np.abs(0.35 * dx + 0.55 * dy + 0.76 * dz) / np.sqrt(dx**2 + dy**2 + dz**2 + 1e-12)
        palette = np.zeros((max(colours, default=0) + 2, 3), np.float32)
        palette[list(colours)] = np.array(list(colours.values())).reshape(-1, 3)
        palette[TABLE] = _TABLE_COLOUR
        shade = np.where(label == TABLE, np.float32(1), 0.45 + 0.6 * light)
        picture = (palette[label] * shade[..., None] * 255).clip(0, 255).astype(np.uint8)
        return cv2.resize(picture, self.shape[::-1], interpolation=cv2.INTER_AREA)


def gripper_pieces(
    gripper: Gripper, joints: Mapping[str, float], T_world_base: np.ndarray
) -> tuple[list[tuple[Convex, int]], dict[int, Sequence[float]]]:
    """Return a gripper's labelled pieces and the labels' colours. Fingers and bellows are lighter than the rest."""
    pieces = []
    for number, (piece, body) in enumerate(gripper.mechanism.pieces(joints, T_world_base)):
        is_palm = body == 0 and number >= gripper.soft_pieces
        pieces.append((piece, _PALM_LABEL if is_palm else _FINGER_LABEL))
    return pieces, dict(_GRIPPER_COLOURS)


def scene_picture(camera: Camera, scene: Scene, poses: Poses, hand: tuple[Gripper, Frame] | None = None) -> np.ndarray:
    pieces, colours = gripper_pieces(hand[0], hand[1].joints, hand[1].T_world_base) if hand else ([], {})
    colours |= {number: object_colour(number, number in scene.obstacles) for number in poses}
    colours[FIXTURE] = WALL_COLOUR
    return camera.render(scene.pieces(poses) + pieces, colours)


def film(scene: Scene, gripper: Gripper, grasp: Action, frames: Sequence[Frame], side: int = 240) -> list[np.ndarray]:
    """Draw the frames of an attempt, from a side that shows the fingers close."""
    if scene.bin:
        camera = _bin_camera(scene.bin, grasp, side)
    else:
        camera = Camera((*grasp.position[:2], 0.115), 0.36, 1.1, grasp.yaw - 1.2, (side, side))
    hand = gripper.with_wrist() if scene.needs_wrist([grasp]) else gripper
    return [scene_picture(camera, scene, frame.poses, (hand, frame)) for frame in frames]


def _bin_camera(size: Sequence[float], grasp: Action, side: int) -> Camera:
    """Look from across the bin, steeply enough to see over the near wall, and from the side of a tilted hand."""
    xy = grasp.position[:2]
    towards_camera = -xy
    if is_tilted(grasp):
        sideways = np.array([-grasp.approach[1], grasp.approach[0]])
        towards_camera = sideways if sideways @ xy < 0 else -sideways
    azimuth = math.atan2(towards_camera[1], towards_camera[0])
    return Camera((*xy / 2, size[2]), max(size[0], size[1], size[2] + 0.35), 0.85, azimuth, (side, side))
