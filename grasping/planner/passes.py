"""The order in which a scene's actions are looked at: straight down first, and further only while that is poor."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from operator import call

import numpy as np

from grasp_envs.geometry.transforms import apply, inverse
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.opening import Opening
from grasp_envs.perception.capture import Capture
from grasp_envs.perception.height_map import APRON
from grasp_envs.perception.tilting import Region
from grasp_envs.planning.actions import STRIDE, Actions, allowed_actions
from grasp_envs.planning.clearance import Terrain, apron_for
from grasp_envs.planning.faces import propose_faces
from grasp_envs.planning.grid import ActionGrid
from grasp_envs.planning.tilts import Tilt, propose_tilts
from grasping.planner.memory import Memory

Options = Sequence[tuple[Gripper, Sequence[Opening]]]
"""The grippers to choose from, each with its openings."""
Pass = list[tuple[Gripper, Actions]]
_FINER_GRIDS = ((0.5, 0.5), (0.5, 0.0), (0.0, 0.5), (0.25, 0.25), (0.75, 0.75), (0.75, 0.25), (0.25, 0.75))
"""Shifts of the grid, in strides along the closing direction and in steps of rotation."""
_MOST_FACES, _MOST_TILTS, _FINER_GRIDS_AFTER_TILTS = 3, 6, 2
"""They bound the time of a decision."""


def passes(
    capture: Capture, terrain: Terrain, options: Options, grid: ActionGrid, tilts: Iterable[Tilt], threads: int
) -> Iterator[Pass]:
    """`terrain` is that of `capture.top`. The last passes look between the grid's cells for a tight fit, fully open."""
    yield straight_pass(capture, terrain, options, grid, threads)
    later = [partial(tilted_pass, capture, tilt, options, grid) for tilt in islice(tilts, _MOST_TILTS)]
    shifts = _FINER_GRIDS[: _FINER_GRIDS_AFTER_TILTS if later else None]
    later += [partial(_finer_pass, capture, terrain, options, grid, *shift) for shift in shifts]
    yield from _made_ahead(later) if threads > 1 else (make() for make in later)


def tilts_for(terrain: Terrain, options: Options, max_tilt: float, memory: Memory) -> Iterator[Tilt]:
    """The most promising first: for a cup, square to steep faces; and then those for any tool."""
    if radii := [gripper.max_width / 2 for gripper, _ in options if gripper.is_cup]:
        yield from propose_faces(terrain, min(radii), max_tilt)[:_MOST_FACES]
    stroke = math.inf if radii else max(gripper.max_width for gripper, _ in options)
    failures = sum(memory.failures_by_segment(terrain, gripper) for gripper, _ in options)
    yield from propose_tilts(terrain, max_tilt, stroke, np.asarray(failures))


def straight_pass(capture: Capture, terrain: Terrain, options: Options, grid: ActionGrid, threads: int = 1) -> Pass:
    return [
        (each, allowed_actions(terrain, openings, grid.yaws(openings), threads=threads))
        for each, openings in _as_planned(options, with_wrist=bool(capture.fixtures))
    ]


def tilted_pass(capture: Capture, tilt: Tilt, options: Options, grid: ActionGrid) -> Pass:
    """Only on the thing that the tilt is meant for, and at every second opening."""
    fewer = [(each, openings[::-2][::-1]) for each, openings in options if each.is_cup or not tilt.only_cups]
    fewer = _as_planned(fewer, with_wrist=True)
    reach = apron_for([openings[-1] for _, openings in fewer]) + STRIDE
    view = capture.project(tilt.approach, Region(tilt.points, max(reach, APRON)))
    terrain, focus = Terrain(view), np.zeros(view.height.shape, bool)
    T_view_top = inverse(view.T_world_grid) @ capture.top.T_world_grid
    focus[view.nearest_cells(apply(T_view_top, tilt.points)[:, :2])] = True
    return [(each, allowed_actions(terrain, openings, grid.yaws(openings), focus=focus)) for each, openings in fewer]


def _finer_pass(
    capture: Capture, terrain: Terrain, options: Options, grid: ActionGrid, strides: float, steps: float
) -> Pass:
    widest = _as_planned([(each, openings[-1:]) for each, openings in options], with_wrist=bool(capture.fixtures))
    return [
        (each, allowed_actions(terrain, one, grid.yaws(one) + steps * grid.yaw_step, strides * STRIDE))
        for each, one in widest
    ]


def _made_ahead(makers: Sequence[Callable[[], Pass]]) -> Iterator[Pass]:
    """By a second thread, while the caller scores the passes before."""
    helper = ThreadPoolExecutor(1)
    try:
        yield from helper.map(call, makers)
    finally:
        helper.shutdown(wait=False, cancel_futures=True)


def _as_planned(options: Options, with_wrist: bool) -> list[tuple[Gripper, Sequence[Opening]]]:
    if not with_wrist:
        return list(options)
    return [(each, [each.with_wrist().opening(opening.width) for opening in openings]) for each, openings in options]
