"""How far the things in a scene can be shoved, before one of them jams or leaves the workspace."""

import math

import cv2
import numpy as np

from grasp_envs.perception.height_map import BORDER, CELL, Kind
from grasp_envs.planning.clearance import Terrain

_MARGIN = 0.016
"""Is left before an obstacle, a wall or the workspace's edge, since things turn as they are shoved [m]."""
_PIXEL = 2 * CELL
_FREE, _HARD = -1, -2
"""Labels beside the numbers of the parts."""


def free_travel(terrain: Terrain, direction: float) -> np.ndarray:
    """For each segment, how far it can go this way [m]. It takes along whatever it meets, and nothing turns."""
    seen, parts = terrain.observation, terrain.segments.labels[0]
    labels = np.select([seen.kind == Kind.TARGET, seen.kind == Kind.OBSTACLE], [parts, _HARD], _FREE).astype(np.int16)
    behind, ahead, gaps = _neighbours(_turned(labels, direction))
    travel = _to_the_edge(terrain, direction)
    is_blocked = ahead == _HARD
    np.minimum.at(travel, behind[is_blocked], gaps[is_blocked])
    behind, ahead, gaps = behind[~is_blocked], ahead[~is_blocked], gaps[~is_blocked]
    while (gaps + travel[ahead] < travel[behind]).any():  # Each round hands a limit back along the chains by one.
        np.minimum.at(travel, behind, gaps + travel[ahead])
    return (travel - _MARGIN).clip(0)


def _to_the_edge(terrain: Terrain, direction: float) -> np.ndarray:
    """For each segment, how far it goes until its first cell leaves the area that grasps can reach."""
    seen, along = terrain.observation, np.array([math.cos(direction), math.sin(direction)])
    cells = np.nonzero(seen.kind == Kind.TARGET)
    moves = np.abs(along) > 1e-6
    room = (seen.half_size - BORDER - seen.position(*cells) * np.sign(along))[:, moves] / np.abs(along[moves])
    travel = np.full(len(terrain.segments.moments), np.inf)
    np.minimum.at(travel, terrain.segments.labels[0][cells], room.min(axis=1).clip(0))
    return travel


def _turned(labels: np.ndarray, direction: float) -> np.ndarray:
    """In pixels of `_PIXEL`, with rows that run this way."""
    side = math.ceil(math.hypot(*labels.shape) * CELL / _PIXEL)
    turn = np.array([[math.cos(direction), -math.sin(direction)], [math.sin(direction), math.cos(direction)]])
    turn *= _PIXEL / CELL
    old_from_new = np.column_stack([turn, (np.array(labels.shape[::-1]) - 1) / 2 - turn @ np.full(2, (side - 1) / 2)])
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(labels, old_from_new, (side, side), flags=flags, borderValue=_FREE))


def _neighbours(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Wherever a row goes on from one part to something else: the two labels, and the gap between them [m]."""
    rows, columns = np.nonzero(labels != _FREE)
    met = labels[rows, columns]
    is_pair = (rows[:-1] == rows[1:]) & (met[:-1] != met[1:]) & (met[:-1] != _HARD)
    return met[:-1][is_pair], met[1:][is_pair], (np.diff(columns)[is_pair] - 1) * _PIXEL
