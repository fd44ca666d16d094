"""Checking views against the table plane, and naming the likely mistake."""

from collections.abc import Iterator, Sequence

import numpy as np

from grasp_envs.errors import InputError
from grasp_envs.geometry.transforms import apply, inverse
from grasp_envs.sensing.table import Table, fit_table, sample_points
from grasp_envs.sensing.views import DepthView
from grasp_envs.sensing.workspace import Workspace

# Of the fitted table from the stated one, in metres and degrees.
_WARN_HEIGHT, _WARN_TILT = 0.01, 2.5
_MAX_HEIGHT, _MAX_TILT = 0.04, 8.0
_MAX_DISAGREEMENT = 0.03
_UNITS = {1.0: "metres", 0.01: "centimetres", 0.001: "millimetres", 0.00025: "quarter millimetres", 0.0001: "0.1 mm"}
_OPENGL = np.diag([1.0, -1.0, -1.0, 1.0])
_ROS_BODY = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])


def check_views(views: Sequence[DepthView], workspace: Workspace) -> list[str]:
    """Warnings for small faults. Raises `InputError` for any that would make grasps meaningless."""
    names = ["the view"] if len(views) == 1 else [f"view {number}" for number in range(len(views))]
    points = [sample_points(view.depth, view.intrinsics) for view in views]
    tables = [fit_table(cloud, view.T_world_camera, workspace) for cloud, view in zip(points, views, strict=True)]
    warnings, errors = [], []
    for name, view, cloud, table in zip(names, views, points, tables, strict=True):
        resolution, is_certain = _resolution_fault(view)
        if is_certain or not _is_within(table, _MAX_HEIGHT, _MAX_TILT):
            cause = resolution if is_certain else _likely_cause(view, cloud, table, workspace) or resolution
            errors.append(f"{name} {_finding(view, table, workspace)}. {cause or _table_advice(table, workspace)}")
        elif resolution or not _is_within(table, _WARN_HEIGHT, _WARN_TILT):
            warnings.append(
                f"{name} {_finding(view, table, workspace)}. {resolution or _table_advice(table, workspace)}"
            )

    heights = [table.height for table in tables if table]
    if len(heights) > 1 and (spread := float(np.ptp(heights))) > 1.5 * _WARN_HEIGHT:
        message = f"the views disagree on the table's height by {spread * 1000:.0f} mm. Check each camera's pose."
        (errors if spread > _MAX_DISAGREEMENT or errors else warnings).insert(0, message)
    if errors:
        raise InputError("\n".join(errors))
    return warnings


def _is_within(table: Table | None, height: float, tilt: float) -> bool:
    return table is not None and abs(table.height) <= height and table.tilt <= tilt


def _finding(view: DepthView, table: Table | None, workspace: Workspace) -> str:
    if table:
        side = "above" if table.height > 0 else "below"
        return (
            f"puts the table at z = {table.height + workspace.center[2]:.4f} m, {abs(table.height) * 1000:.0f} mm "
            f"{side} the workspace's table height, with a tilt of {table.tilt:.1f}°"
        )
    distance = np.linalg.norm(view.T_world_camera[:3, 3] - workspace.center)
    return f"shows no level table in the workspace at {workspace.center}, {distance:.4g} m from the camera"


def _table_advice(table: Table | None, workspace: Workspace) -> str:
    if table is None:
        return "Check the workspace's centre, the camera's pose and the depth scale."
    if table.tilt > _WARN_TILT:
        return "Check the camera's pose and intrinsics, and the table height (the z of the workspace's centre)."
    return f"If the camera's pose is right, set the workspace's z to {table.height + workspace.center[2]:.4f}."


def _resolution_fault(view: DepthView) -> tuple[str | None, bool]:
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


def _likely_cause(view: DepthView, points: np.ndarray, table: Table | None, workspace: Workspace) -> str | None:
    """The common mistake whose undoing best puts the table where it belongs."""
    known = view.depth[view.depth > 0]
    seen = f"Its depths range from {known.min():.4g} to {known.max():.4g} m at a depth_scale of {view.depth_scale:g}."
    fixes = []
    for message, factor, T_world_camera in _mistakes(view):
        fixed = fit_table(points * factor, T_world_camera, workspace)
        if fixed and _is_within(fixed, _MAX_HEIGHT, _MAX_TILT):
            found = f"That gives a table height of {fixed.height + workspace.center[2]:.4f} m, tilt {fixed.tilt:.1f}°."
            fixes.append((abs(fixed.height), f"{seen} " * (factor != 1) + f"{message} {found}"))
    if fixes:
        return min(fixes)[1]
    if not 0.08 < np.median(known) < 4:
        return f"{seen} Check the depth's units: depth_scale is metres per unit."
    if table is None and len(points):
        middle = np.median(apply(view.T_world_camera, points), axis=0).round(3).tolist()
        return f"{seen} What it sees lies around {middle}. {_table_advice(None, workspace)}"
    return None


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
