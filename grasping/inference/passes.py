"""The order in which a scene's actions are looked at: straight down first, and further only while that is poor."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.opening import Opening
from grasp_envs.planning.actions import STRIDE, Actions, allowed_actions
from grasp_envs.planning.clearance import Terrain
from grasp_envs.planning.faces import propose_faces
from grasp_envs.planning.grid import ActionGrid
from grasp_envs.planning.tilts import Tilt, propose_tilts
from grasp_envs.sensing.capture import Capture

Options = Sequence[tuple[Gripper, Sequence[Opening]]]
"""The grippers to choose from, each with its openings."""
Pass = list[tuple[Gripper, Actions]]
_FINER_GRIDS = ((0.5, 0.5), (0.5, 0.0), (0.0, 0.5), (0.25, 0.25), (0.75, 0.75), (0.75, 0.25), (0.25, 0.75))
"""Shifts of the grid, in strides along the closing direction and in steps of rotation."""
_MOST_FACES, _MOST_TILTS, _FINER_GRIDS_AFTER_TILTS = 3, 6, 2
"""They bound the time of a decision."""


def passes(
    capture: Capture, terrain: Terrain, options: Options, grid: ActionGrid, max_tilt: float, threads: int
) -> Iterator[Pass]:
    """`terrain` is that of `capture.top`. The last passes look between the grid's cells for a tight fit, fully open."""
    straight = [(each, _with_wrist(each, openings) if capture.fixtures else openings) for each, openings in options]
    yield [
        (each, allowed_actions(terrain, openings, grid.yaws(openings), threads=threads)) for each, openings in straight
    ]
    tilts = list(islice(tilts_for(terrain, options, max_tilt), _MOST_TILTS))
    for tilt in tilts:
        yield tilted_pass(capture, tilt, options, grid, threads)
    for stride, step in _FINER_GRIDS[: _FINER_GRIDS_AFTER_TILTS if tilts else None]:
        widest = [(each, openings[-1:]) for each, openings in straight]
        yield [
            (each, allowed_actions(terrain, one, grid.yaws(one) + step * grid.yaw_step, stride * STRIDE))
            for each, one in widest
        ]


def tilts_for(terrain: Terrain, options: Options, max_tilt: float) -> Iterator[Tilt]:
    """The most promising first: for a cup, square to steep faces; and then those for any tool."""
    if radii := [gripper.max_width / 2 for gripper, _ in options if gripper.is_cup]:
        yield from propose_faces(terrain, min(radii), max_tilt)[:_MOST_FACES]
    yield from propose_tilts(terrain, max_tilt)


def tilted_pass(capture: Capture, tilt: Tilt, options: Options, grid: ActionGrid, threads: int = 1) -> Pass:
    """Only on the thing that the tilt is meant for, and at every second opening."""
    view = capture.project(tilt.approach)
    terrain, focus = Terrain(view), np.zeros(view.height.shape, bool)
    focus[view.nearest_cells((tilt.points - view.center) @ view.rotation[:, :2])] = True
    options = [(each, openings) for each, openings in options if each.is_cup or not tilt.only_cups]
    fewer = [(each, _with_wrist(each, openings[::-2][::-1])) for each, openings in options]
    return [
        (each, allowed_actions(terrain, openings, grid.yaws(openings), threads=threads, focus=focus))
        for each, openings in fewer
    ]


def _with_wrist(gripper: Gripper, openings: Sequence[Opening]) -> list[Opening]:
    return [gripper.with_wrist().opening(opening.width) for opening in openings]
