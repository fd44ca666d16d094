"""The common mistakes in a camera's calibration, and which of them explains a view that shows no table."""

from collections.abc import Iterator

import numpy as np

from grasp_envs.geometry.transforms import apply, inverse
from grasp_envs.sensing.images import Image
from grasp_envs.sensing.table import MAX_HEIGHT, MAX_TILT, fit_table, is_over
from grasp_envs.sensing.views import DepthView
from grasp_envs.sensing.workspace import Workspace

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
