"""What the cameras saw around the arm, as one coarse height map of the whole cell; and taking the arm out of a view."""

import copy
import math
from collections.abc import Sequence

import cv2
import numpy as np
import trimesh

from grasp_envs.geometry.convex import Convex
from grasp_envs.geometry.raycast import TABLE, cast
from grasp_envs.geometry.transforms import Z, apply, pose, rotation_about
from grasp_envs.io.views import DepthView
from grasp_envs.objects.solid import triangles_of
from grasp_envs.perception.fixtures import Box, is_within
from grasp_envs.perception.images import Image

CELL = 0.01  # [m] The side of a cell.
_AROUND_ARM = 0.02  # [m] What is seen this near to the arm is the arm, or its cables.
_MASK_STRIDE = 4  # The arm is drawn at every fourth pixel, which is finer than that margin.
_BEYOND_FRAME = 16  # It is drawn for so many of those beyond the frame, into which a poor calibration may move it.
_OUTLINE = 5  # Its outline is taken to be this many of those pixels wide.
_ON_FIXTURE = 0.015  # [m] Points this near to a fixture are on it.
_POINTS = 70_000  # About this many pixels of a view are used, which leaves several for each cell.


class Heights:
    """A square map along the world's axes, indexed [y, x]. Each cell holds a z, up to which it is solid."""

    def __init__(self, middle: np.ndarray, reach: float, ground: float) -> None:
        self._corner = middle[:2] - reach
        self.z = np.full((int(2 * reach / CELL) + 1,) * 2, ground, np.float32)

    def like(self, z: np.ndarray | float) -> "Heights":
        """A map of the same cells with other heights."""
        other = copy.copy(self)
        other.z = np.full_like(self.z, z)
        return other

    def cells(self, points: np.ndarray) -> np.ndarray:
        """The flat index of the cell of each point (..., 2 or 3). The outermost cells stand for what lies beyond."""
        column, row = (((points[..., axis] - self._corner[axis]) / CELL).astype(np.int32) for axis in (0, 1))
        return np.asarray(row.clip(0, len(self.z) - 1) * len(self.z) + column.clip(0, len(self.z) - 1))

    def at(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(self.z.take(self.cells(points)))

    def add(self, points: np.ndarray) -> None:
        is_on_map = ((points[:, :2] > self._corner) & (points[:, :2] < self._corner + len(self.z) * CELL)).all(axis=1)
        np.maximum.at(self.z.ravel(), self.cells(points[is_on_map]), points[is_on_map, 2])

    def add_seen(self, points: np.ndarray) -> None:
        """As `add`, but without each cell's highest point, which may be a camera's stray pixel."""
        points = points[np.argsort(-points[:, 2])]
        self.add(np.delete(points, np.unique(self.cells(points), return_index=True)[1], axis=0))

    def add_box(self, box: Box) -> None:
        """Make all that is under its top solid."""
        x, y = (np.linspace(-side / 2, side / 2, int(2 * side / CELL) + 2) for side in box.size[:2])
        top = np.stack(np.broadcast_arrays(x, y[:, None], box.size[2] / 2), axis=-1).reshape(-1, 3)
        self.add(apply(box.T_world_box, top))

    def without(self, box: Box) -> "Heights":
        """The map as it will be once the box has been lifted off what it lies on."""
        rest, under = self.like(self.z), self.like(-np.inf)
        under.add_box(box)
        is_lifted = self.z <= under.grown(1).z + CELL
        rest.z[is_lifted] = np.minimum(self.z[is_lifted], box.bottom)
        return rest

    def under(self, sides: Sequence[float], yaw: float, spots: np.ndarray) -> np.ndarray:
        """The highest z under a rectangle that is turned by `yaw`, with its middle at each of these spots (N, 3)."""
        half = math.ceil(math.hypot(*sides) / 2 / CELL)
        rows, columns = np.mgrid[-half : half + 1, -half : half + 1] * CELL
        along, across = np.abs(rotation_about(Z, -yaw)[:2, :2] @ [columns.ravel(), rows.ravel()])
        is_under = (along <= (sides[0] + CELL) / 2) & (across <= (sides[1] + CELL) / 2)
        offsets = np.rint((rows.ravel() * len(self.z) + columns.ravel())[is_under] / CELL).astype(np.int32)
        return np.asarray(self.z.take(self.cells(spots)[:, None] + offsets, mode="clip").max(axis=1))

    def grown(self, cells: int) -> "Heights":
        return self.like(cv2.dilate(self.z, _square(2 * cells + 1)))


def seen_points(image: Image, fixtures: Sequence[Box] = ()) -> np.ndarray:
    """Points (N, 3) of an image, in its frame, but for those on the arm or on these fixtures."""
    points, is_seen = image.lattice(_POINTS)
    if image.view.robot_mask is not None:
        step = image.stride(_POINTS)
        is_seen &= ~image.view.robot_mask[::step, ::step]
    points = points[is_seen]
    for box in fixtures:
        points = points[~is_within(box, points, _ON_FIXTURE)]
    return points


def without_arm(view: DepthView, pieces: Sequence[Convex]) -> DepthView:
    """A copy of the view in which the pixels on these pieces are marked. The space behind them stays unseen."""
    intrinsics, (rows, columns) = view.intrinsics / [[_MASK_STRIDE], [_MASK_STRIDE], [1]], view.depth.shape
    intrinsics[:2, 2] += _BEYOND_FRAME
    lift = pose(translation=(0, 0, 100))  # The ray caster has a table at z = 0, which must hide nothing.
    height, width = (math.ceil(side / _MASK_STRIDE) + 2 * _BEYOND_FRAME for side in (rows, columns))
    lifted = [(piece.moved(lift), 0) for piece in pieces]
    depth, label = cast(lifted, intrinsics, lift @ view.T_world_camera, (height, width))
    if (label == TABLE).all():
        return view
    side = 2 * int(np.ceil(_AROUND_ARM * intrinsics[0, 0] / np.median(depth[label != TABLE]))) + 1
    behind = cv2.dilate(np.where(label == TABLE, 0, depth + _AROUND_ARM).astype(np.float32), _square(side))
    # Along the arm's outline, a camera gives any depth between the arm and what is behind it.
    behind[cv2.dilate((label != TABLE).view(np.uint8), _square(_OUTLINE)) > 0] = np.inf
    behind = behind[_BEYOND_FRAME:, _BEYOND_FRAME:].repeat(_MASK_STRIDE, axis=0).repeat(_MASK_STRIDE, axis=1)
    marked = copy.copy(view)
    marked.robot_mask = view.depth < behind[:rows, :columns]
    return marked


def surface_points(pieces: Sequence[Convex], spacing: float) -> np.ndarray:
    """Points (N, 3) that cover the pieces' surfaces, about this far apart [m]."""
    if not pieces:
        return np.zeros((0, 3), np.float32)
    corners = triangles_of(pieces).reshape(-1, 3)
    points, _ = trimesh.remesh.subdivide_to_size(corners, np.arange(len(corners)).reshape(-1, 3), spacing, max_iter=20)
    outermost_first = np.argsort(-np.linalg.norm(points - points.mean(axis=0), axis=1))
    points = points[outermost_first]  # Of the points in each cube, only the first is kept.
    return np.asarray(points[np.unique(np.floor(points / spacing), axis=0, return_index=True)[1]], np.float32)


def _square(side: int) -> np.ndarray:
    return np.ones((side, side), np.uint8)
