"""Maps that were stored with another cell size or height unit, brought to ours."""

import math

import cv2
import numpy as np

from grasp_envs.grippers.opening import NOTHING
from grasp_envs.sensing.observation import CELL, HEIGHT_UNIT

MAX_CELLS = 2000
"""Along one side of a map."""


def scene_maps(maps: np.ndarray, cell_size: float, height_unit: float) -> np.ndarray:
    if (cell_size, height_unit) == (CELL, HEIGHT_UNIT):
        return maps
    surface, unseen, kind = _regridded(maps, cell_size)
    return np.stack([_heights(surface, height_unit), _heights(unseen, height_unit), kind])


def undersides(stored: np.ndarray, cell_size: float, height_unit: float) -> np.ndarray:
    if (cell_size, height_unit) == (CELL, HEIGHT_UNIT):
        return stored
    regridded = _regridded(stored, cell_size)
    return np.where(regridded == NOTHING, np.int16(NOTHING), _heights(regridded, height_unit))


def _heights(values: np.ndarray, unit: float) -> np.ndarray:
    if not 0 < unit < math.inf:
        raise ValueError(f"its height_unit is {unit}")
    return np.rint(values * (unit / HEIGHT_UNIT)).clip(-NOTHING // 2, NOTHING // 2).astype(np.int16)


def _regridded(maps: np.ndarray, cell_size: float) -> np.ndarray:
    """About the same centre, with an even number of our cells along each side."""
    zoom = cell_size / CELL
    if not 0 < zoom * max(maps.shape) <= MAX_CELLS:
        raise ValueError(f"its cell_size is {cell_size}; a map may span at most {MAX_CELLS * CELL:g} m")
    old = np.array(maps.shape[:0:-1])
    new = 2 * np.ceil(old * zoom / 2 - 1e-6).astype(int)
    old_from_new = np.column_stack([np.eye(2) / zoom, (old - 1) / 2 - (new - 1) / 2 / zoom])
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    return np.stack(
        [
            cv2.warpAffine(each, old_from_new, new.tolist(), flags=flags, borderMode=cv2.BORDER_REPLICATE)
            for each in maps
        ]
    )
