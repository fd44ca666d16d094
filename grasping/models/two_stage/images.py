"""Scenes and grippers as small images, turned into each grasp's frame. All are uint8, indexed [y, x, channel]."""

from functools import cached_property

import cv2
import numpy as np

from grasp_envs.grippers.opening import Opening
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, Kind
from grasp_envs.planning.actions import STRIDE
from grasp_envs.planning.clearance import Terrain

WIDE, SCENE_CHANNELS = 36, 4
"""The wide view has this many pixels of one `STRIDE` a side: 29 cm, which holds most objects whole."""
NEAR, NEAR_CHANNELS, _NEAR_PIXEL = 32, 4, 2 * CELL
"""The near view is 13 cm wide, and its heights count from the grasp point."""
KERNEL = 16
"""Side of the gripper's image for the cross convolution, in `STRIDE`s."""
_LOW, _ALL = (0.0, 0.03), (0.0, 0.2)
"""The ranges of height above the table that the wide view shows [m]."""
_AT_TIPS, _AT_HAND, _UNSEEN = (-0.008, 0.024), (-0.04, 0.088), (0.0, 0.04)
"""The near view's: two of height above the grasp point, and the depth of the space that no camera saw [m]."""
_UNDERSIDE_REACH = np.array([0.02, 0.06, 0.15], np.float32)
_CELLS_PER_STRIDE = round(STRIDE / CELL)


class SceneImages:
    """Positions are (N, 3) relative to the observation's centre, and yaws (N,)."""

    def __init__(self, terrain: Terrain) -> None:
        self._terrain, self._seen = terrain, terrain.observation

    def windows(self, xy: np.ndarray, yaws: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """(N, *shape, SCENE_CHANNELS) at one pixel a `STRIDE`: two ranges of height, obstacles, and unseen space."""
        return self._scene_at(self._cells(xy, yaws, shape, STRIDE))

    def wide(self, positions: np.ndarray, yaws: np.ndarray) -> np.ndarray:
        """The scene's channels, and the part that lies under the grasp."""
        cells = self._cells(positions[:, :2], yaws, (WIDE, WIDE), STRIDE)
        return np.concatenate([self._scene_at(cells), self._own_part(positions, cells)[..., None]], axis=-1)

    def near(self, positions: np.ndarray, yaws: np.ndarray) -> np.ndarray:
        """Two ranges of height, the depth of unseen space, and the part that lies under the grasp."""
        cells = self._cells(positions[:, :2], yaws, (NEAR, NEAR), _NEAR_PIXEL)
        height, unseen = (
            _sample(units, cells, cv2.INTER_LINEAR) * np.float32(HEIGHT_UNIT) for units in self._seen.maps[:2]
        )
        height -= positions[:, 2, None, None].astype(np.float32)
        channels = [_shown(height, _AT_TIPS), _shown(height, _AT_HAND), _shown(unseen, _UNSEEN)]
        return np.stack([*channels, self._own_part(positions, cells)], axis=-1)

    def _scene_at(self, cells: np.ndarray) -> np.ndarray:
        return _sample(self._scene, (cells + 0.5) / _CELLS_PER_STRIDE - 0.5, cv2.INTER_LINEAR)

    @cached_property
    def _scene(self) -> np.ndarray:
        height = (self._seen.ceiling - self._seen.table_height) * np.float32(HEIGHT_UNIT)
        kinds = [(self._seen.kind == kind) * np.uint8(255) for kind in (Kind.OBSTACLE, Kind.UNKNOWN)]
        image, scale = cv2.merge([_shown(height, _LOW), _shown(height, _ALL), *kinds]), 1 / _CELLS_PER_STRIDE
        return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)

    @cached_property
    def _parts(self) -> np.ndarray:
        return np.where(self._seen.kind == Kind.TARGET, self._terrain.segments.labels[0], -1).astype(np.int16)

    def _own_part(self, positions: np.ndarray, cells: np.ndarray) -> np.ndarray:
        own = self._terrain.parts_under(positions)
        return (_sample(self._parts, cells, cv2.INTER_NEAREST) == own[:, None, None]) * np.uint8(255)

    def _cells(self, xy: np.ndarray, yaws: np.ndarray, shape: tuple[int, int], pixel: float) -> np.ndarray:
        """(N, *shape, 2): the column and row under each pixel of windows whose x runs along each yaw."""
        y, x = ((np.arange(side) - (side - 1) / 2) * (pixel / CELL) for side in shape)
        offsets = (x + 1j * y[:, None]).astype(np.complex64)
        middles = (self._seen.cell(xy) @ [1, 1j]).astype(np.complex64)
        turns = np.exp(1j * yaws).astype(np.complex64)  # To turn a point is to multiply complex numbers.
        points = middles[:, None, None] + turns[:, None, None] * offsets
        return points[..., None].view(np.float32)


def kernel_image(opening: Opening) -> np.ndarray:
    """(KERNEL, KERNEL, 6): how low the open, then the closed, gripper reaches over each stride, at three scales."""
    heights = opening.window(KERNEL * _CELLS_PER_STRIDE)[:, None] * np.float32(HEIGHT_UNIT)
    return _averaged((1 - heights / _UNDERSIDE_REACH[:, None, None]).clip(0, 1), KERNEL)


def hand_image(opening: Opening) -> np.ndarray:
    """(NEAR, NEAR, 2): how low the open and the closed gripper reach, to lay over the near view."""
    heights = opening.window(round(NEAR * _NEAR_PIXEL / CELL)) * np.float32(HEIGHT_UNIT)
    return _averaged((1 - heights / _AT_HAND[1]).clip(0, 1), NEAR)


def _averaged(channels: np.ndarray, side: int) -> np.ndarray:
    block = channels.shape[-1] // side
    means = channels.reshape(-1, side, block, side, block).mean(axis=(2, 4))
    return np.ascontiguousarray(np.rint(255 * means).astype(np.uint8).transpose(1, 2, 0))


def _shown(values: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    low, high = limits
    return ((values - low) * (255 / (high - low))).clip(0, 255).astype(np.uint8)


def _sample(image: np.ndarray, places: np.ndarray, interpolation: int) -> np.ndarray:
    """At (N, H, W, 2) columns and rows. The image's edge goes on beyond it."""
    flat = cv2.remap(image, places.reshape(len(places), -1, 2), None, interpolation, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(flat).reshape(*places.shape[:3], *image.shape[2:])
