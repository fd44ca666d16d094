"""The steps from surveyed images to a `Capture`, for simulated and real cameras alike."""

import copy
from dataclasses import replace

import numpy as np

from grasp_envs.geometry.transforms import apply, inverse
from grasp_envs.sensing.capture import Capture
from grasp_envs.sensing.fusion.holes import LID_HEIGHT, covered_depth, find_holes
from grasp_envs.sensing.fusion.shadows import shadow_heights, sight_of
from grasp_envs.sensing.fusion.specks import find_specks
from grasp_envs.sensing.fusion.surfaces import Declared, highest_points
from grasp_envs.sensing.images import SMALL_HOLE, nearest_known, wider_than
from grasp_envs.sensing.observation import APRON, CELL, HEIGHT_UNIT, Kind, Observation
from grasp_envs.sensing.survey import Survey
from grasp_envs.sensing.workspace import Box


def fuse(surveyed: Survey, apron: float = APRON) -> Capture:
    images, declared = surveyed.images, _declared(surveyed)
    columns, rows = np.round(surveyed.workspace.sides / CELL).astype(int)
    grid = Observation(
        surveyed.T_world_grid[:3, 3], np.zeros((3, rows, columns), np.int16), surveyed.T_world_grid[:3, :3]
    )
    cells = grid.position(*np.indices((rows, columns))).astype(np.float32)
    holes = [find_holes(image) for image in images]

    height, kind = highest_points(images, grid, declared, apron)
    unseen, shadow = kind == Kind.UNKNOWN, np.zeros_like(height)
    if unseen.any():
        depths = [covered_depth(*pair) for pair in zip(images, holes, strict=True)]
        shadow[unseen] = shadow_heights(images, depths, cells[unseen], max(float(height[1:-1, 1:-1].max()), LID_HEIGHT))
        _fill_small_gaps(height, kind, shadow)
    kind[find_specks(height, kind)] = Kind.UNKNOWN  # Not offered for grasping, but still in the way.

    floor = np.max([cells @ image.table.plane[:2] + image.table.plane[2] for image in images], axis=0)
    surface, ceiling = (np.ceil(np.maximum(z, floor).clip(0) / HEIGHT_UNIT - 0.2) for z in (height, shadow))
    grid.maps[:] = surface, np.maximum(ceiling - surface, 0), kind
    return Capture(
        grid,
        declared.fixtures,
        sights=tuple(sight_of(*pair) for pair in zip(images, holes, strict=True)),
        clear_above=surveyed.workspace.clear_above,
        has_invisible_target=any(each.invisible_targets.any() for each in holes if each),
    )


def fuse_for_digging(surveyed: Survey, apron: float = APRON) -> Capture:
    """The target masks mark what is `wanted`, and all that is not marked as an obstacle may be moved."""
    unmasked = []
    for image in surveyed.images:
        view = copy.copy(image.view)
        view.target_mask = None
        unmasked.append(replace(image, view=view))
    marked, capture = fuse(surveyed, apron), fuse(replace(surveyed, images=unmasked), apron)
    wanted = (marked.top.kind == Kind.TARGET) & (capture.top.kind == Kind.TARGET)
    return replace(capture, wanted=wanted, has_invisible_target=marked.has_invisible_target)


def _declared(surveyed: Survey) -> Declared:
    workspace, T_grid_level = surveyed.workspace, inverse(surveyed.T_world_grid) @ surveyed.T_world_level

    def on_grid(box: Box) -> Box:
        return replace(box, center=tuple(apply(T_grid_level, np.array(box.center))), yaw=box.yaw - workspace.yaw)

    return Declared(tuple(map(on_grid, workspace.fixtures)), workspace.inside and on_grid(workspace.inside))


def _fill_small_gaps(height: np.ndarray, kind: np.ndarray, shadow: np.ndarray) -> None:
    """Unseen cells in narrow strips become like their nearest seen one, but no higher than their shadow."""
    unseen = kind == Kind.UNKNOWN
    small = unseen & ~wider_than(unseen, round(SMALL_HOLE / CELL)) & ~unseen.all()
    if small.any():
        nearest = nearest_known(unseen)[small]
        height[small] = np.minimum(height.flat[nearest], shadow[small])
        kind[small] = np.where(height[small] > 0, kind.flat[nearest], Kind.FREE)
        shadow[small] = 0
