"""Comparing the tables that images show with the workspace, and saying what is wrong. Start at `check_calibration`.

Images are fitted, and in the workspace's frame. Nothing here changes them: the results are messages for the user.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from grasp_envs.geometry.transforms import apply, inverse
from grasp_envs.io.views import DepthView, depth_range, units_fault
from grasp_envs.perception.images import Image
from grasp_envs.perception.levelling import SCALE_LIMITS, depth_factor
from grasp_envs.perception.table import (
    MAX_TABLE_OFFSET,
    MAX_TABLE_TILT,
    MIN_POINTS,
    MIN_TURN,
    WARN_TABLE_OFFSET,
    WARN_TABLE_TILT,
    Table,
    fit_table,
    is_over,
)
from grasp_envs.setup.tables import find_table, tilt_of_table
from grasp_envs.setup.workspace import Workspace

DECLARE_IT = "declare the bin with Workspace.bin(center, size)"

_WARN_DISAGREEMENT = 0.015  # [m] Views that differ by more on the table's height are worth a warning.
_MAX_DISAGREEMENT = 0.03  # [m] Views that differ by more are an error.
_WARN_SCALE = 0.015  # A table that is off by this share of its distance is worth a warning, however little that is.
_MIN_SHARE_IN_VIEW = 0.5  # Cameras that see less of the workspace are likely aimed at something else.
_TALLEST_LOAD = 0.5  # [m] What covers a floor is no taller than this.


def check_calibration(images: Sequence[Image], workspace: Workspace) -> tuple[list[str], list[str]]:
    """Return warnings for small faults, and errors for any that would make grasps meaningless."""
    names = ["the view"] if len(images) == 1 else [f"view {number}" for number in range(len(images))]
    warnings, errors = [], []
    for name, image in zip(names, images, strict=True):
        resolution, is_certain = resolution_fault(image.view)
        is_usable = image.eye[2] > 0 and (image.table.is_usable if image.table else image.is_floor_hidden)
        if is_certain:
            errors.append(f"{name} {_finding(image, workspace)}. {resolution}")
        elif not is_usable:
            errors.append(f"{name} {_why_unusable(image, workspace, resolution)}")
        else:
            warnings += [f"{name} {warning}" for warning in _small_faults(image, workspace, resolution)]

    heights = [image.table.height for image in images if image.table]
    if len(heights) > 1 and (spread := float(np.ptp(heights))) > _WARN_DISAGREEMENT:
        message = f"the views disagree on the table's height by {spread * 1000:.0f} mm. Check each camera's pose."
        (errors if spread > _MAX_DISAGREEMENT or errors else warnings).insert(0, message)
    if not errors and (share := _share_in_view(images, workspace)) < _MIN_SHARE_IN_VIEW:
        subject = "the camera sees" if len(images) == 1 else "the cameras see"
        advice = _where_to_look(_table_in_view(images[0], workspace))
        warnings.append(f"{subject} {_little_of(share, workspace)}. {advice}")
    return warnings, errors


def tilt_fault(image: Image, least: float = MAX_TABLE_TILT) -> str | None:
    """A message, to follow a view's name, if the table that it shows is tilted by more than this [°]."""
    tilt = tilt_of_table(image)
    if tilt is None or tilt <= least:
        return None
    return (
        f"shows the table tilted by {tilt:.0f}° in the frame of the poses, where z must point up. If that is the base "
        "of a robot on a wall or a ceiling, give the poses in a level frame. Otherwise check the camera's pose."
    )


def rounded(values: Sequence[float] | np.ndarray) -> tuple[float, ...]:
    """Round lengths to a millimetre, for a message."""
    return tuple((np.round(values, 3) + 0.0).tolist())  # Adding 0 turns -0.0 into 0.0.


def _small_faults(image: Image, workspace: Workspace, resolution: str | None) -> list[str]:
    """The warnings about a view that can be used. Each follows the view's name."""
    table = image.table
    faults = []
    if image.turn:
        faults.append(
            f"shows the table with a tilt of {image.turn:.1f}°, so its pose is likely off by that much: about "
            f"{_sideways_mm(image, image.turn)} mm at the workspace. The pose was turned about the camera to level the "
            "table. If the table really slopes, grasps are now off by that much. Calibrate the camera again."
        )
    if image.is_floor_hidden and table:
        faults.append(
            f"shows the table only around the workspace, whose floor is hidden. If it is a bin's, {DECLARE_IT}."
        )
    elif image.is_floor_hidden and image.view.fit_scale:
        faults.append("was not rescaled: fit_scale needs the bin's floor, which is hidden.")
    if resolution:
        faults.append(f"{_finding(image, workspace)}. {resolution}")
    elif table and (_is_height_off(image, table) or _is_tilted(image, table)):
        faults.append(f"{_finding(image, workspace)}. {_advice(image, table, workspace)}")
    return faults


def _why_unusable(image: Image, workspace: Workspace, resolution: str | None) -> str:
    """The error for a view that cannot be used, with its likeliest cause. It follows the view's name."""
    finding = _finding(image, workspace)
    share = _share_in_view([image], workspace)
    sees_little = share < _MIN_SHARE_IN_VIEW
    elsewhere = _table_in_view(image, workspace) if sees_little or not image.table else None
    looks_elsewhere = f"sees {_little_of(share, workspace)}, and no table there. {_where_to_look(elsewhere)}"
    # A level table at the stated height shows that the calibration is right.
    is_calibrated = elsewhere is not None and abs(elsewhere[2] - workspace.center[2]) < MAX_TABLE_OFFSET
    if is_calibrated and sees_little:
        return looks_elsewhere
    mistake = None if is_calibrated else _likely_mistake(image, workspace)
    tilted = None if is_calibrated else tilt_fault(image)
    if mistake and tilted and image.eye[2] <= MAX_TABLE_OFFSET:  # A camera under the table fits either cause.
        return f"{tilted} {mistake}"
    if mistake or resolution:
        return f"{finding}. {mistake or resolution}"
    if tilted:
        return tilted
    if sees_little and elsewhere is not None:
        return looks_elsewhere
    if image.table:
        return f"{finding}. {_advice(image, image.table, workspace)}"

    points = image.points()
    heights = points[is_over(points, workspace.sides), 2]
    is_load = (heights > WARN_TABLE_OFFSET) & (heights < _TALLEST_LOAD)
    if workspace.inside is None and len(heights) >= MIN_POINTS and is_load.mean() > 0.5:
        return f"{finding}. Things cover it, so the floor is hidden: {DECLARE_IT}, or check the camera's pose."
    seen = ""
    if len(points):
        seen = f" What it sees lies around {rounded(apply(workspace.T_world_workspace, np.median(points, axis=0)))}."
    advice = "Check the workspace's centre, the camera's pose and the depth scale."
    return f"{finding}. {depth_range(image.view)}{seen} {advice}"


def _finding(image: Image, workspace: Workspace) -> str:
    """Say where a view puts the table, or what it shows instead."""
    if image.table:
        surface = "the bin's floor" if workspace.inside else "the table"
        height = image.table.height
        return (
            f"puts {surface} at z = {height + workspace.center[2]:.4f} m, {abs(height) * 1000:.0f} mm "
            f"{'above' if height > 0 else 'below'} the workspace's table height, with a tilt of "
            f"{image.turn or image.table.tilt:.1f}°"
        )
    if image.is_floor_hidden:
        shown = "only contents in the bin"
    elif workspace.inside:
        shown = "neither floor nor contents in the bin"
    else:
        shown = "no level table in the workspace"
    return f"shows {shown} at {rounded(workspace.center)}, {np.linalg.norm(image.eye):.4g} m from the camera"


def _advice(image: Image, table: Table, workspace: Workspace) -> str:
    """Say what to do about a table that is tilted, or at the wrong height."""
    advice = []
    if _is_tilted(image, table):
        advice.append(
            f"Unless the table really slopes, the pose is off: by about {_sideways_mm(image, table.tilt)} mm at the "
            "workspace. Check the camera's pose and intrinsics."
        )
    if _is_height_off(image, table):
        advice.append(_height_or_scale(image, table, workspace))
    if table.height > WARN_TABLE_OFFSET and workspace.inside is None:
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


def _is_height_off(image: Image, table: Table) -> bool:
    return abs(table.height) > WARN_TABLE_OFFSET or abs(depth_factor(image, table) - 1) > _WARN_SCALE


def _is_tilted(image: Image, table: Table) -> bool:
    return table.tilt >= (MIN_TURN if table.is_broad and not image.turn else WARN_TABLE_TILT)


def _sideways_mm(image: Image, degrees: float) -> int:
    """How far this turn of a camera moves the workspace's centre."""
    return round(1000 * math.radians(degrees) * float(np.linalg.norm(image.eye)))


def _share_in_view(images: Sequence[Image], workspace: Workspace) -> float:
    """The share of 20 × 20 points on the workspace's floor that are within some camera's view."""
    steps = np.linspace(-0.475, 0.475, 20)
    points = np.stack(np.broadcast_arrays(steps * workspace.sides[0], steps[:, None] * workspace.sides[1], 0), axis=-1)
    return float(np.any([image.project(points)[1] >= 0 for image in images], axis=0).mean())


def _little_of(share: float, workspace: Workspace) -> str:
    part = f"only {share:.0%}" if share else "none"
    return f"{part} of the workspace at {rounded(workspace.center)}"


def _table_in_view(image: Image, workspace: Workspace) -> np.ndarray | None:
    """Where in the world the table is that an image shows, wherever the workspace may be."""
    table = find_table([image.moved(workspace.T_world_workspace)])
    return apply(table.T_world_level, table.center) if table else None


def _where_to_look(table: np.ndarray | None) -> str:
    there = "" if table is None else f"The table in view is around {rounded(table)}. "
    return f"{there}Move the workspace's centre to what the camera sees, or aim the camera at the workspace."


# The common mistakes in a camera's calibration.

# The names of the units of depth that cameras use, by their length in metres.
_UNITS = {1.0: "metres", 0.01: "centimetres", 0.001: "millimetres", 0.00025: "quarter millimetres", 0.0001: "0.1 mm"}
# A pose times one of these has OpenCV's axes, if it had those of OpenGL or of a ROS camera_link.
_OPENGL = np.diag([1.0, -1.0, -1.0, 1.0])
_ROS_BODY = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])


def resolution_fault(view: DepthView) -> tuple[str | None, bool]:
    """A message if the principal point is far off centre, and whether only another resolution explains that."""
    size = np.array(view.depth.shape[::-1])
    implied = 2 * view.intrinsics[:2, 2] + 1
    log_ratio = np.log(np.maximum(implied, 1) / size)
    if np.abs(log_ratio).max() < 0.17:
        return None, False
    message = (
        f"The intrinsics suit a resolution of about {implied[0]:.0f} × {implied[1]:.0f}, but the image is "
        f"{size[0]} × {size[1]}. Unless it was cropped, scale fx, fy, cx and cy to its resolution."
    )
    return message, bool(np.abs(log_ratio).min() > 0.3 and np.ptp(log_ratio) < 0.1)


def _likely_mistake(image: Image, workspace: Workspace) -> str | None:
    """Name the common mistake whose undoing best puts the table where it belongs."""
    points_camera = apply(np.linalg.inv(image.T_grid_camera), image.points())
    fixes = []
    for message, factor, T_world_camera in _mistakes(image.view):
        points = apply(inverse(workspace.T_world_workspace) @ T_world_camera, points_camera * factor)
        table = fit_table(points[is_over(points, workspace.sides)])
        is_above = (inverse(workspace.T_world_workspace) @ T_world_camera)[2, 3] > 0
        if table and table.is_usable and is_above:
            if factor != 1:
                message = f"{depth_range(image.view)} {message}"
            found = f"That gives a table height of {table.height + workspace.center[2]:.4f} m, tilt {table.tilt:.1f}°."
            fixes.append((abs(table.height), f"{message} {found}"))
    return min(fixes)[1] if fixes else units_fault(image.view)


def _mistakes(view: DepthView) -> Iterator[tuple[str, float, np.ndarray]]:
    """Yield each mistake's message, with the factor on the depth and the pose that undo the mistake."""
    T = view.T_world_camera
    for scale, name in _UNITS.items():
        if scale != view.depth_scale:
            message = f"The units look wrong: if the depth is in {name}, use depth_scale {scale:g}."
            yield message, scale / view.depth_scale, T
    yield "The pose looks inverted: give T_world_camera, which maps camera points to the world.", 1.0, inverse(T)
    yield "The pose looks to have OpenGL axes: negate its y and z columns to get OpenCV's.", 1.0, T @ _OPENGL
    yield "The pose looks inverted and with OpenGL axes, like a view matrix.", 1.0, inverse(T) @ _OPENGL
    yield "The pose looks to have the axes of a ROS camera_link: use the optical frame.", 1.0, T @ _ROS_BODY
    for scale in (0.001, 0.01):
        scaled = T.copy()
        scaled[:3, 3] *= scale
        yield f"The pose's translation looks to be in {_UNITS[scale]}: its units must be metres.", 1.0, scaled
