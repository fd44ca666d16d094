"""The features of a batch of grasps."""

from typing import NamedTuple

import numpy as np

from grasp_envs.grippers.opening import Opening
from grasp_envs.perception.height_map import HEIGHT_UNIT
from grasp_envs.planning.clearance import Terrain
from grasp_envs.planning.contacts import columns
from grasp_envs.planning.contacts.lanes import paths_of
from grasp_envs.planning.contacts.sweep import sweep

# What counts as 1 in each feature of a grasp [m].
_HEIGHT_SCALE, _CAUTION_SCALE, _PALM_SCALE, _WIDTH_SCALE = 0.04, 0.012, 0.03, 0.08
_HIGHEST_PALM = 0.15
"""Stands in where nothing of the gripper is over the grasp point [m]."""


class Contacts(NamedTuple):
    allowed: np.ndarray
    """(N,): at least two fingers meet something, one of them a target, and none an obstacle."""
    fingers: np.ndarray
    """(M, F, FINGER_FEATURES) for the grasps that were kept."""
    grasp: np.ndarray
    """(M, GRASP_FEATURES), from the open gripper alone."""


def find_contacts(
    terrain: Terrain, opening: Opening, xy: np.ndarray, z: np.ndarray, yaw: np.ndarray, keep_all: bool = False
) -> Contacts:
    """Positions are relative to the observation's centre. Only allowed grasps get features, unless `keep_all`."""
    observation, paths = terrain.observation, opening.derived(paths_of)
    cells = observation.cell(xy)
    allowed, fingers = sweep(observation.maps, terrain.segments, paths, cells, z, yaw, keep_all)
    if not keep_all:
        xy, z, yaw, cells = xy[allowed], z[allowed], yaw[allowed], cells[allowed]
    return Contacts(allowed, fingers, _grasp_features(terrain, opening, xy, cells, z, yaw))


def _grasp_features(
    terrain: Terrain, opening: Opening, xy: np.ndarray, cells: np.ndarray, z: np.ndarray, yaw: np.ndarray
) -> np.ndarray:
    height = terrain.observation.height
    column, row = np.clip(np.rint(cells).astype(int), 0, np.array(height.shape[::-1]) - 1).T
    depth = height[row, column] * HEIGHT_UNIT - z
    table = terrain.observation.table_height[row, column] * HEIGHT_UNIT  # 0 from straight above.
    middle = len(opening.undersides[0]) // 2
    palm = min(opening.undersides[0, middle, middle] * HEIGHT_UNIT, _HIGHEST_PALM)
    rises = terrain.cautious_heights(opening, xy, yaw) - z

    grasp = np.empty((len(z), columns.GRASP_FEATURES), np.float32)
    grasp[:, columns.GRASP_HEIGHT] = np.minimum((z - table) / _HEIGHT_SCALE, 3)
    grasp[:, columns.TIGHT], grasp[:, columns.CROWDED] = np.tanh(rises / _CAUTION_SCALE)
    grasp[:, columns.GRASP_DEPTH] = np.clip(depth / columns.DEPTH_SCALE, -1, 3)
    grasp[:, columns.PALM_ROOM] = np.clip((palm - depth) / _PALM_SCALE, 0, 2)
    grasp[:, columns.WIDTH] = opening.width / _WIDTH_SCALE
    grasp[:, columns.TWO_FINGERS] = len(opening.fingers) == 2
    grasp[:, columns.THREE_FINGERS] = len(opening.fingers) == 3
    return grasp


def mirror(fingers: np.ndarray, flip_x: np.ndarray, flip_y: np.ndarray) -> np.ndarray:
    """The features, (N, F, FINGER_FEATURES), that mirroring scene and gripper together would give."""
    mirrored, once = fingers.copy(), flip_x != flip_y
    lanes_reversed = np.arange(columns.LANE_COLUMNS).reshape(-1, columns.LANES)[:, ::-1].ravel()
    mirrored[once, :, : columns.LANE_COLUMNS] = fingers[once][..., lanes_reversed]
    mirrored[once, :, columns.SIDEWAYS] *= -1
    mirrored[flip_x, :, columns.ALONG_X] *= -1
    mirrored[flip_y, :, columns.ALONG_Y] *= -1
    return mirrored
