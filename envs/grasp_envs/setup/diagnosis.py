"""Comparing the tables that views show with the workspace, and saying what is wrong."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from grasp_envs.geometry.transforms import apply, inverse
from grasp_envs.io.views import DepthView
from grasp_envs.perception.images import Image
from grasp_envs.perception.table import (
    MAX_HEIGHT,
    MAX_TILT,
    MIN_POINTS,
    WARN_HEIGHT,
    WARN_TILT,
    Table,
    fit_table,
    is_over,
)
from grasp_envs.setup.corrections import MIN_TURN, SCALE_LIMITS, Fit, depth_factor
from grasp_envs.setup.tables import find_place
from grasp_envs.setup.workspace import Workspace

# The common mistakes in a camera's calibration, and which of them explains a view that shows no table.

_USUAL_DEPTHS = (0.08, 4.0)
"""No camera for grasping works nearer or further [m]."""
_UNITS = {1.0: "metres", 0.01: "centimetres", 0.001: "millimetres", 0.00025: "quarter millimetres", 0.0001: "0.1 mm"}
_OPENGL = np.diag([1.0, -1.0, -1.0, 1.0])
_ROS_BODY = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])


def resolution_fault(view: DepthView) -> tuple[str | None, bool]:
    """A message if the principal point is far off centre, and whether only another resolution explains that."""
    size = np.array(view.depth.shape[::-1])
    implied = 2 * view.intrinsics[:2, 2] + 1
    ratio = np.log(np.maximum(implied, 1) / size)
    if np.abs(ratio).max() < 0.17:
        return None, False
    message = (
        f"The intrinsics suit a resolution of about {implied[0]:.0f} × {implied[1]:.0f}, but the image is "
        f"{size[0]} × {size[1]}. Unless it was cropped, scale fx, fy, cx and cy to its resolution."
    )
    return message, bool(np.abs(ratio).min() > 0.3 and np.ptp(ratio) < 0.1)


def likely_mistake(image: Image, workspace: Workspace) -> str | None:
    """The common mistake whose undoing best puts the table where it belongs."""
    points_camera = apply(np.linalg.inv(image.T_grid_camera), image.points())
    fixes = []
    for message, factor, T_world_camera in _mistakes(image.view):
        points = apply(inverse(workspace.T_world_workspace) @ T_world_camera, points_camera * factor)
        fixed = fit_table(points[is_over(points, workspace.sides)])
        if fixed and fixed.is_within(MAX_HEIGHT, MAX_TILT):
            found = f"That gives a table height of {fixed.height + workspace.center[2]:.4f} m, tilt {fixed.tilt:.1f}°."
            fixes.append((abs(fixed.height), f"{depth_range(image.view)} " * (factor != 1) + f"{message} {found}"))
    return min(fixes)[1] if fixes else units_fault(image.view)


def units_fault(view: DepthView) -> str | None:
    if _USUAL_DEPTHS[0] < np.median(view.depth[view.depth > 0]) < _USUAL_DEPTHS[1]:
        return None
    return f"{depth_range(view)} Check the depth's units: depth_scale is metres per unit."


def depth_range(view: DepthView) -> str:
    known = view.depth[view.depth > 0]
    return f"Its depths range from {known.min():.4g} to {known.max():.4g} m at a depth_scale of {view.depth_scale:g}."


def _mistakes(view: DepthView) -> Iterator[tuple[str, float, np.ndarray]]:
    """Each with the factor on depth and the pose that undo it."""
    T = view.T_world_camera
    for scale, name in _UNITS.items():
        if scale != view.depth_scale:
            yield (
                f"The units look wrong: if the depth is in {name}, use depth_scale {scale:g}.",
                scale / view.depth_scale,
                T,
            )
    yield "The pose looks inverted: give T_world_camera, which maps camera points to the world.", 1.0, inverse(T)
    yield "The pose looks to have OpenGL axes: negate its y and z columns to get OpenCV's.", 1.0, T @ _OPENGL
    yield "The pose looks inverted and with OpenGL axes, like a view matrix.", 1.0, inverse(T) @ _OPENGL
    yield "The pose looks to have the axes of a ROS camera_link: use the optical frame.", 1.0, T @ _ROS_BODY
    for scale in (0.001, 0.01):
        scaled = T.copy()
        scaled[:3, 3] *= scale
        yield f"The pose's translation looks to be in {_UNITS[scale]}: its units must be metres.", 1.0, scaled


# Comparing the tables that views show with the workspace, and saying what is wrong.

DECLARE_IT = "declare the bin with Workspace.bin(center, size)"
_WARN_DISAGREEMENT, _MAX_DISAGREEMENT = 0.015, 0.03
"""Between views, on the table's height [m]."""
_WARN_SCALE = 0.015
"""A table that is off by this share of its distance is worth a warning, even if that is under `WARN_HEIGHT`."""
_MOSTLY = 0.5
_TALLEST_LOAD = 0.5
"""Of what may cover a floor [m]."""


def check_fits(fits: Sequence[Fit], workspace: Workspace) -> tuple[list[str], list[str]]:
    """Warnings for small faults, and errors for any that would make grasps meaningless."""
    names = ["the view"] if len(fits) == 1 else [f"view {number}" for number in range(len(fits))]
    warnings, errors = [], []
    for name, fit in zip(names, fits, strict=True):
        resolution, is_certain = resolution_fault(fit.image.view)
        is_usable = fit.table.is_within(MAX_HEIGHT, MAX_TILT) if fit.table else fit.is_hidden
        if is_certain:
            errors.append(f"{name} {_finding(fit, workspace)}. {resolution}")
        elif not is_usable:
            errors.append(f"{name} {_diagnosis(fit, workspace, resolution)}")
        else:
            warnings += [f"{name} {doubt}" for doubt in _doubts(fit, workspace, resolution)]

    heights = [fit.table.height for fit in fits if fit.table]
    if len(heights) > 1 and (spread := float(np.ptp(heights))) > _WARN_DISAGREEMENT:
        message = f"the views disagree on the table's height by {spread * 1000:.0f} mm. Check each camera's pose."
        (errors if spread > _MAX_DISAGREEMENT or errors else warnings).insert(0, message)
    images = [fit.image for fit in fits]
    if not errors and (share := _share_in_view(images, workspace)) < _MOSTLY:
        subject = "the camera sees" if len(fits) == 1 else "the cameras see"
        warnings.append(f"{subject} {_little_of(share, workspace)}. {_where(_table_in_view(images[0], workspace))}")
    return warnings, errors


def rounded(values: Sequence[float] | np.ndarray) -> tuple[float, ...]:
    """To a millimetre, for messages."""
    return tuple((np.round(values, 3) + 0.0).tolist())


def _doubts(fit: Fit, workspace: Workspace, resolution: str | None) -> list[str]:
    """About a view that can be used."""
    doubts, table = [], fit.table
    if fit.turn:
        doubts.append(
            f"shows the table with a tilt of {fit.turn:.1f}°, so its pose is likely off by that much: about "
            f"{_sideways(fit.image, fit.turn)} mm at the workspace. The pose was turned about the camera to level the "
            "table. If the table really slopes, grasps are now off by that much. Calibrate the camera again."
        )
    if fit.is_hidden and table:
        doubts.append(
            f"shows the table only around the workspace, whose floor is hidden. If it is a bin's, {DECLARE_IT}."
        )
    elif fit.is_hidden and fit.image.view.fit_scale:
        doubts.append("was not rescaled: fit_scale needs the bin's floor, which is hidden.")
    if resolution:
        doubts.append(f"{_finding(fit, workspace)}. {resolution}")
    elif table and (_is_off(fit.image, table) or _is_tilted(fit, table)):
        doubts.append(f"{_finding(fit, workspace)}. {_advice(fit, table, workspace)}")
    return doubts


def _is_off(image: Image, table: Table) -> bool:
    return abs(table.height) > WARN_HEIGHT or abs(depth_factor(image, table) - 1) > _WARN_SCALE


def _is_tilted(fit: Fit, table: Table) -> bool:
    return table.tilt >= (MIN_TURN if table.is_broad and not fit.turn else WARN_TILT)


def _sideways(image: Image, degrees: float) -> int:
    """How far this turn of a camera moves the workspace's centre [mm]."""
    return round(1000 * math.radians(degrees) * float(np.linalg.norm(image.eye)))


def _finding(fit: Fit, workspace: Workspace) -> str:
    surface = "the bin's floor" if workspace.inside else "the table"
    if fit.table:
        height = fit.table.height
        return (
            f"puts {surface} at z = {height + workspace.center[2]:.4f} m, {abs(height) * 1000:.0f} mm "
            f"{'above' if height > 0 else 'below'} the workspace's table height, with a tilt of "
            f"{fit.turn or fit.table.tilt:.1f}°"
        )
    distance = np.linalg.norm(fit.image.eye)
    missing = "neither floor nor contents in the bin" if workspace.inside else "no level table in the workspace"
    if fit.is_hidden:
        missing = "only contents in the bin"
    return f"shows {missing} at {rounded(workspace.center)}, {distance:.4g} m from the camera"


def _advice(fit: Fit, table: Table, workspace: Workspace) -> str:
    advice = []
    if _is_tilted(fit, table):
        advice.append(
            f"Unless the table really slopes, the pose is off: by about {_sideways(fit.image, table.tilt)} mm at the "
            "workspace. Check the camera's pose and intrinsics."
        )
    if _is_off(fit.image, table):
        advice.append(_height_or_scale(fit.image, table, workspace))
    if table.height > WARN_HEIGHT and workspace.inside is None:
        advice.append(f"If that is the top of a full bin's contents, the floor is hidden: {DECLARE_IT}.")
    return " ".join(advice)


def _height_or_scale(image: Image, table: Table, workspace: Workspace) -> str:
    height = f"set the workspace's z to {table.height + workspace.center[2]:.4f}"
    factor = depth_factor(image, table)
    if not SCALE_LIMITS[0] <= factor <= SCALE_LIMITS[1]:
        limit = " That is more than fit_scale corrects." if image.view.fit_scale else ""
        return f"If the camera's pose and the depth scale are right, {height}.{limit}"
    depth_scale = image.view.depth_scale * factor
    return (
        "One view cannot tell a wrong table height from a wrong depth scale. If the depths and the pose are right, "
        f"{height}. If the table height and the pose are right, the depths are {abs(1 / factor - 1):.1%} too "
        f"{'long' if factor < 1 else 'short'}: use fit_scale=True, or depth_scale {depth_scale:.4g}."
    )


def _diagnosis(fit: Fit, workspace: Workspace, resolution: str | None) -> str:
    """Of a view that cannot be used."""
    image, finding = fit.image, _finding(fit, workspace)
    share = _share_in_view([image], workspace)
    elsewhere = _table_in_view(image, workspace) if share < _MOSTLY or not fit.table else None
    looks_elsewhere = f"sees {_little_of(share, workspace)}, and no table there. {_where(elsewhere)}"
    # A level table at the stated height shows that the calibration is right.
    is_calibrated = elsewhere is not None and abs(elsewhere[2] - workspace.center[2]) < MAX_HEIGHT
    if is_calibrated and share < _MOSTLY:
        return looks_elsewhere
    if cause := (not is_calibrated and likely_mistake(image, workspace)) or resolution:
        return f"{finding}. {cause}"
    if share < _MOSTLY and elsewhere is not None:
        return looks_elsewhere
    if fit.table:
        return f"{finding}. {_advice(fit, fit.table, workspace)}"

    points = image.points()
    heights = points[is_over(points, workspace.sides), 2]
    is_load = (heights > WARN_HEIGHT) & (heights < _TALLEST_LOAD)
    if workspace.inside is None and len(heights) >= MIN_POINTS and is_load.mean() > _MOSTLY:
        return f"{finding}. Things cover it, so the floor is hidden: {DECLARE_IT}, or check the camera's pose."
    seen = ""
    if len(points):
        seen = f" What it sees lies around {rounded(apply(workspace.T_world_workspace, np.median(points, axis=0)))}."
    advice = "Check the workspace's centre, the camera's pose and the depth scale."
    return f"{finding}. {depth_range(image.view)}{seen} {advice}"


def _share_in_view(images: Sequence[Image], workspace: Workspace) -> float:
    steps = np.linspace(-0.475, 0.475, 20)
    points = np.stack(np.broadcast_arrays(steps * workspace.sides[0], steps[:, None] * workspace.sides[1], 0), axis=-1)
    return float(np.any([image.project(points)[1] >= 0 for image in images], axis=0).mean())


def _little_of(share: float, workspace: Workspace) -> str:
    return f"{f'only {share:.0%}' if share else 'none'} of the workspace at {rounded(workspace.center)}"


def _table_in_view(image: Image, workspace: Workspace) -> np.ndarray | None:
    place = find_place([image.moved(workspace.T_world_workspace)])
    return apply(place.T_world_level, place.center) if place else None


def _where(table: np.ndarray | None) -> str:
    there = "" if table is None else f"The table in view is around {rounded(table)}. "
    return f"{there}Move the workspace's centre to what the camera sees, or aim the camera at the workspace."
