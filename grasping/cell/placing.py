"""`Destination`: what lies in the bin that things are moved to, and where the next one fits."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from grasp_envs.errors import require
from grasp_envs.geometry.transforms import Z, apply, inverse, pose, rotation_about
from grasp_envs.io.views import DepthView
from grasp_envs.perception.fixtures import Box
from grasp_envs.perception.height_map import BORDER, HeightMap
from grasp_envs.perception.lining import distances_inside
from grasp_envs.setup.survey import survey
from grasp_envs.setup.workspace import Workspace
from grasping.cell.obstacles import Heights, seen_points

_SPACING = 0.015  # [m] Places are tried this far apart.
_DROP = 0.012  # [m] A load is let go this far above where it should rest, so that a wrong guess does not crush it.
_MOST_DROP = 0.025  # [m] It is let go up to this far above it, if the hand can go no lower.
_HAND_ROOM = 0.004  # [m] The hand stays this far above what lies under it.
_BESIDE_WALL = 0.005  # [m] A load keeps this far inside the bin's outline.
_ON_TABLE = 0.01  # [m] Where there is no rim, a load is put on nothing that is higher.
_ABOVE_RIM = 0.25  # [m] What is seen further above the rim is passing by, and is not remembered.
_BELOW_RIM = 0.03  # [m] A flat load rests this far below the rim at least, so that it cannot slide out.
_TURN_COST = 0.06  # [m/rad] Of two places that are equally low, the one with less turning is better,
_MIDDLE_COST = 0.06  # [m/m] and so is the one further from the middle, which keeps room for the next.
_WANTED_ROOM = (0.05, 0.12, 0.25)  # A load may be larger than it seemed, so margins of these shares of the bin's width
_CROWDING_COST = 0.15  # each cost this share of the height of what stands in them.
_TO_WALL_CELLS = 2  # A load may reach this far beyond the outermost spots, if no wall is there.
_SHADOW_CELLS = 2  # A cell that no camera sees is as high as the highest that one does see, within this distance.
_BEST_PLACES = 4  # After so many, places are offered by how near they are to the middle.
_PLACES_PER_TURN = 5  # So many places, each this far from the others, are offered for each turn of the load.
_APART = 0.05  # [m]


class Place(NamedTuple):
    T_placed_picked: np.ndarray  # It takes the hand and its load from where they were at the pick to the release.
    load: Box  # Where the load comes to rest.
    turn: float  # [rad] How far it turns about z on its way there.


class Destination:
    """It starts empty. `look` updates what a camera shows, and `add` remembers what was put where none does."""

    def __init__(self, workspace: Workspace, blank: Heights) -> None:
        self.workspace = workspace
        self._ceiling = workspace.center[2] + rim_of(workspace) + _ABOVE_RIM
        self._heights = blank.like(-np.inf)
        (x, y, z), (length, width) = workspace.center, workspace.sides
        self._heights.add_box(Box((x, y, z - 0.5), (length, width, 1.0), workspace.yaw))  # Its top is the floor.
        self._set_floor(floor_points(workspace, _SPACING))

    def look(self, views: Sequence[DepthView]) -> str | None:
        """Take in views that show it. Returns why nothing can be placed, if it has moved."""
        surveyed = survey(views, self.workspace)
        require(not surveyed.errors, "in the destination, " + "\n".join(surveyed.errors))
        if surveyed.refusal:
            return f"in the destination, {surveyed.refusal}"
        seen = self._heights.like(-np.inf)
        for image in surveyed.images:
            points = seen_points(image)
            is_within = (np.abs(points[:, :2]) < self.workspace.sides / 2).all(axis=1)
            points = apply(surveyed.T_world_grid, points[is_within])
            seen.add_seen(points[points[:, 2] < self._ceiling])
        seen.z = np.where(np.isfinite(seen.z), seen.z, seen.grown(_SHADOW_CELLS).z)
        self._heights.z = np.where(np.isfinite(seen.z) & np.isfinite(self._heights.z), seen.z, self._heights.z)
        T_now_declared = surveyed.T_world_grid @ inverse(self.workspace.T_world_workspace)
        T_now_declared[2, 3] = 0
        self._set_floor(apply(T_now_declared, floor_points(self.workspace, _SPACING)))
        return None

    def _set_floor(self, points: np.ndarray) -> None:
        self._floor_points, on_floor = points, self._heights.like(0.0)
        on_floor.add(points * (1, 1, 0) + Z)
        self._beyond_floor = on_floor.like(1 - on_floor.grown(_TO_WALL_CELLS).z)  # It is 0 on the floor, and else 1.

    def merged(self, seen: Heights) -> Heights:
        """A frame's map of the cell, with what is known to lie here. That includes what the frame does not show."""
        return seen.like(np.where(np.isfinite(self._heights.z) & (seen.z < self._ceiling), self._heights.z, seen.z))

    def add(self, load: Box) -> None:
        self._heights.add_box(load)

    def places(self, load: Box, hand: np.ndarray, turns: Sequence[float], obstacles: Heights) -> list[Place]:
        """Places for a load, the best first. It is only turned about z, by one of `turns`.

        `hand` holds points (N, 3) of all that the open hand passes through, while the load is where it is given.
        """
        pivot, solid, found = np.array([*load.center[:2], load.bottom]), obstacles.grown(1), []
        for turn in turns:
            spots, rests = self._rests(load, load.yaw + turn, obstacles)
            R = rotation_about(Z, turn)
            around = ((hand - pivot) @ R.T).astype(np.float32)
            over_hand = solid.at(spots[:, None].astype(np.float32) + around) - around[:, 2]
            releases = np.maximum(over_hand.max(axis=1) + _HAND_ROOM, rests + _DROP)
            costs = releases + _TURN_COST * abs(turn)
            costs -= _MIDDLE_COST * np.linalg.norm(spots - self._floor_points.mean(axis=0), axis=1)
            for room in np.multiply(_WANTED_ROOM, self.workspace.sides.min()):
                beside = obstacles.under([side + 2 * room for side in load.size[:2]], load.yaw + turn, spots)
                costs += _CROWDING_COST * (beside - releases).clip(min=0)
            costs[releases > rests + _MOST_DROP] = np.inf
            for _ in range(_PLACES_PER_TURN):
                if np.isfinite(costs).any():
                    best = costs.argmin()
                    T = pose(R, (*spots[best, :2], releases[best])) @ pose(translation=-pivot)
                    center = (*spots[best, :2], rests[best] + load.size[2] / 2)
                    found.append((costs[best], Place(T, replace(load, center=center, yaw=load.yaw + turn), turn)))
                    costs[np.linalg.norm(spots - spots[best], axis=1) < _APART] = np.inf
        places, middle = [place for _, place in sorted(found, key=lambda each: each[0])], self.workspace.center
        # If the arm reaches none of the best, it is most likely the walls that are in its way.
        return [
            *places[:_BEST_PLACES],
            *sorted(places[_BEST_PLACES:], key=lambda one: math.dist(one.load.center, middle)),
        ]

    def _rests(self, load: Box, yaw: float, obstacles: Heights) -> tuple[np.ndarray, np.ndarray]:
        """The spots (N, 3) of the floor over which a load fits at this yaw, and the z that it rests on at each."""
        rim, spots = rim_of(self.workspace), self._floor_points
        spots = spots[self._beyond_floor.under(load.size[:2], yaw, spots) == 0]
        rests = obstacles.under(load.size[:2], yaw, spots)
        # A load that could topple keeps its middle below the rim.
        sunk = _BELOW_RIM if load.size[2] < min(load.size[:2]) else min(load.size[2], rim) / 2
        fits = rests <= self.workspace.center[2] + max(rim - sunk, 0.0) + _ON_TABLE
        return spots[fits], rests[fits]


def rim_of(workspace: Workspace) -> float:
    """The height of its rim above its floor, or 0 for a table [m]."""
    if workspace.background:
        return workspace.background.rim
    return workspace.inside.size[2] if workspace.inside else 0.0


def floor_points(workspace: Workspace, spacing: float) -> np.ndarray:
    """A lattice of points (N, 3) on the part of the floor where things may lie, in the world frame."""
    x, y = (
        np.linspace(-half, half, math.ceil(2 * half / spacing) + 1)
        for half in workspace.sides / 2 - BORDER - 3 * _BESIDE_WALL
    )
    points = np.stack(np.broadcast_arrays(x, y[:, None], 0.0), axis=-1).reshape(-1, 3)
    if background := workspace.background:
        points = points[background.inside[HeightMap.blank(np.eye(4), workspace.sides).nearest_cells(points[:, :2])]]
    points = apply(workspace.T_world_workspace, points)
    if workspace.inside:
        points = points[distances_inside(workspace.inside, points[:, :2], np.inf if workspace.is_round else 0.0) > 0]
    return points


def known_surfaces(workspace: Workspace) -> np.ndarray:
    """Points (N, 3) of all that a picture of the empty container showed, in the world frame."""
    if not (background := workspace.background):
        return np.zeros((0, 3))
    rows, columns = np.nonzero(background.height > 0)
    places = HeightMap.blank(np.eye(4), workspace.sides).position(rows, columns)
    return apply(background.T_world_grid, np.column_stack([places, background.height[rows, columns]]))
