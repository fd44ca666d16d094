"""From raw views to cleaned, levelled images in a known workspace, for simulated and real cameras alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from grasp_envs.geometry.transforms import apply, inverse, pose
from grasp_envs.io.views import DepthView
from grasp_envs.perception.capture import Capture
from grasp_envs.perception.fixtures import Box
from grasp_envs.perception.fusion import Declared, fuse, fuse_for_digging
from grasp_envs.perception.height_map import APRON
from grasp_envs.perception.images import Image
from grasp_envs.perception.table import MAX_HEIGHT, WARN_HEIGHT, WARN_TILT, Table, fit_table, is_over
from grasp_envs.setup.bins import Bin, declared_floor, find_bin, found_floor, shows_contents, unseen_floor
from grasp_envs.setup.corrections import Fit, corrected, fit_in, level
from grasp_envs.setup.diagnosis import DECLARE_IT, check_fits, resolution_fault, rounded, units_fault
from grasp_envs.setup.tables import NO_TABLE, SEVERAL_WITHOUT_POSES, find_place, table_near
from grasp_envs.setup.workspace import MAX_FIXTURES, Workspace, bin_workspace, with_centers_moved, workspace_at

_AROUND_BIN = 0.3
"""How far beside a bin the table that it stands on is looked for [m]."""
_TALLEST_THING = 0.3
"""A centre that was picked in the image may be on top of a thing this tall [m]."""


@dataclass(frozen=True, eq=False)
class Survey:
    images: list[Image]
    """One for each view, with its corrections in `T_grid_camera`."""
    workspace: Workspace
    """The one given or found, in the level frame."""
    T_world_grid: np.ndarray
    """The grid's middle, on the table, with z up and x along the workspace's x, in the frame of the results."""
    T_world_level: np.ndarray = field(default_factory=lambda: np.eye(4))
    """From the frame of `workspace` to that of the results. They differ only for a view with no pose."""
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """Why grasps would be meaningless. The rest is then only good for a picture."""

    def capture(self, apron: float = APRON, dig: bool = False) -> Capture:
        """Fuse the images. With `dig`, the target masks mark what is wanted, and all else may be moved."""
        workspace, T_grid_level = self.workspace, inverse(self.T_world_grid) @ self.T_world_level

        def on_grid(box: Box) -> Box:
            return replace(box, center=tuple(apply(T_grid_level, np.array(box.center))), yaw=box.yaw - workspace.yaw)

        fixtures, inside = tuple(map(on_grid, workspace.fixtures)), workspace.inside and on_grid(workspace.inside)
        declared = Declared(fixtures, inside, self.T_world_grid, workspace.sides, workspace.clear_above)
        return (fuse_for_digging if dig else fuse)(self.images, declared, apron)


def survey(views: Sequence[DepthView], workspace: Workspace | None) -> Survey:
    """Find the table and any bin, and correct small errors of calibration. What is wrong is listed, never raised."""
    images = [Image.of(view) for view in views]
    if all(view.is_posed for view in views):
        return _survey_posed(images, workspace)
    if len(views) > 1:
        return _refused(images, workspace, SEVERAL_WITHOUT_POSES)
    return _survey_unposed(images[0], workspace)


def _survey_posed(images: Sequence[Image], given: Workspace | None) -> Survey:
    workspace = given or Workspace()
    fits = corrected([_fit(image, workspace) for image in images])
    surveyed = _checked(fits, workspace, keep_area=given is not None)
    if given is None and surveyed.errors and (place := find_place(images)):
        advice = f"No workspace was given. Workspace.find(views) gives {_as_code(workspace_at(place))}."
        surveyed.errors.append(advice)
    return surveyed


def _survey_unposed(image: Image, given: Workspace | None) -> Survey:
    """The view's own frame is the truth here, so nothing is turned or rescaled: the table is where it is seen."""
    if cause := units_fault(image.view):
        return _refused([image], given, f"the view is not of a table within reach. {cause}")
    if given and _is_level(fit := _fit(image, given)):
        surveyed = _checked([fit], given, keep_area=True)
    else:
        surveyed = _survey_tilted(image, given)
    if image.view.fit_scale:
        surveyed.warnings.append("fit_scale was ignored: it needs the camera's pose and the table's height.")
    return surveyed


def _is_level(fit: Fit) -> bool:
    """Whether the view's frame has z up already, with the table at the workspace's height."""
    is_there = fit.table.is_within(WARN_HEIGHT, WARN_TILT) if fit.table else fit.is_hidden
    return is_there and fit.image.eye[2] > 0


def _survey_tilted(image: Image, given: Workspace | None) -> Survey:
    # A centre at the camera itself is only the default: then a size alone was given.
    is_placed = given is not None and not np.allclose(given.center, image.eye)
    place = find_place([image], np.array(given.center) if given and is_placed and not given.inside else None)
    if place is None:
        return _refused([image], given, f"{NO_TABLE} {resolution_fault(image.view)[0] or ''}".strip())
    T_level_world = inverse(place.T_world_level)
    workspace = with_centers_moved(given, T_level_world) if given else Workspace(size=tuple(place.sides.tolist()))
    if workspace.inside:
        fit = _fit(image.moved(T_level_world), workspace)
    else:
        x, y, z = workspace.center if is_placed else place.center
        if not -MAX_HEIGHT < z - place.center[2] < _TALLEST_THING:
            return _refused(
                [image], given, _off_the_table(z - place.center[2], apply(place.T_world_level, place.center))
            )
        workspace, fit = _on_table(image.moved(T_level_world), replace(workspace, center=(x, y, place.center[2])))
    surveyed = _checked([fit], workspace, keep_area=given is not None, is_stated=workspace.inside is not None)
    return replace(
        surveyed, T_world_grid=place.T_world_level @ surveyed.T_world_grid, T_world_level=place.T_world_level
    )


def _on_table(image: Image, workspace: Workspace) -> tuple[Workspace, Fit]:
    """The workspace lowered or raised onto a table that is known to be within some millimetres of it."""
    image = image.moved(inverse(workspace.T_world_workspace))
    table = table_near(image, workspace.sides) or unseen_floor(image)
    if not table.is_broad:
        table = replace(table, plane=np.zeros(3))
    x, y, z = workspace.center
    fit = Fit(image, table).moved(pose(translation=(0, 0, -table.height)))
    return replace(workspace, center=(x, y, z + table.height)), fit


def _fit(image: Image, workspace: Workspace) -> Fit:
    """An image in the workspace's frame, with the table or the declared bin's floor that it shows."""
    image = image.moved(inverse(workspace.T_world_workspace))
    if workspace.inside is None:
        return fit_in(image, workspace.sides)
    size = np.array(workspace.inside.size)
    T_world_bin = workspace.inside.T_world_box @ pose(translation=(0, 0, -size[2] / 2))
    T_bin_workspace = inverse(T_world_bin) @ workspace.T_world_workspace
    in_bin = image.moved(T_bin_workspace)
    if floor := declared_floor(in_bin, size):
        return Fit(image, floor.moved(inverse(T_bin_workspace)))
    return Fit(replace(image, table=unseen_floor(image)), None, is_hidden=shows_contents(in_bin, size))


def _checked(fits: Sequence[Fit], workspace: Workspace, *, keep_area: bool, is_stated: bool = True) -> Survey:
    """`is_stated` tells whether the workspace's height is the user's word, or was found in the views."""
    found = None if workspace.inside else _bin_in(fits, workspace)
    blameless = [replace(fit, table=Table(np.zeros(3))) for fit in fits]
    if found is None:
        return _levelled(fits, workspace, *check_fits(fits if is_stated else blameless, workspace))
    if len(workspace.fixtures) + found.tops.size > MAX_FIXTURES:
        error = f"a bin was found, but its four walls would exceed the limit of {MAX_FIXTURES} fixtures."
        return _levelled(fits, workspace, [], [error])

    floors = [_floor_of(found, fit) for fit in fits]
    witnesses = [_witness(found, *each) for each in zip(fits, floors, strict=True)] if is_stated else blameless
    warnings, errors = check_fits(witnesses, workspace)
    heights = [floor.table.moved(inverse(found.T_grid_bin)).height for floor in floors if floor.table]
    height = float(np.mean(heights)) if heights else 0.0
    if is_stated and height < 0:  # Never below the stated table. The walls keep their height.
        found, height = replace(found, tops=found.tops - height), 0.0
    in_bin = _merged(bin_workspace(found, height, workspace), workspace, keep_area)

    note = _bin_note(found, in_bin)
    if not heights:
        hidden = f"the bin's floor is hidden, and was taken to be at the table's height: {DECLARE_IT}."
        (errors if errors else warnings).insert(0, hidden)
    elif height > 2 * WARN_HEIGHT:
        note += f" If what it took for the floor is the top of the contents, the floor is hidden: {DECLARE_IT}."
    T_bin_workspace = inverse(in_bin.T_world_workspace) @ workspace.T_world_workspace
    return _levelled([floor.moved(T_bin_workspace) for floor in floors], in_bin, [note, *warnings], errors)


def _bin_in(fits: Sequence[Fit], workspace: Workspace) -> Bin | None:
    """Walls are measured from the table that is seen, if that is lower than the stated one."""
    base = min([0.0, *(fit.table.height for fit in fits if fit.table and fit.table.is_broad)])
    found = find_bin([fit.image.moved(pose(translation=(0, 0, -base))) for fit in fits], workspace.sides)
    return found and replace(found, tops=found.tops + base)


def _floor_of(found: Bin, fit: Fit) -> Fit:
    floor = found_floor(fit.image.moved(inverse(found.T_grid_bin)), found)
    image = replace(fit.image, table=unseen_floor(fit.image))
    return replace(fit, image=image, table=floor and floor.moved(found.T_grid_bin), is_hidden=False)


def _witness(found: Bin, fit: Fit, floor: Fit) -> Fit:
    """What to compare the stated height with, which may be that of the bin's floor or of the table it stands on."""
    if floor.table and floor.table.is_within(WARN_HEIGHT / 2, WARN_TILT):
        return floor
    points = fit.image.points()
    points_bin, outer = apply(inverse(found.T_grid_bin), points), found.sides + 2 * found.thickness.max(axis=1)
    is_beside = is_over(points_bin, outer + 2 * _AROUND_BIN) & ~is_over(points_bin, outer)
    around = fit_table(points[is_beside & (np.abs(points[:, 2]) < 2 * MAX_HEIGHT)])
    is_table = around is not None and around.is_broad and around.tilt < WARN_TILT
    tables = [table for table in (floor.table, around if is_table else None) if table]
    return replace(floor, table=min(tables, key=lambda table: abs(table.height), default=None))


def _merged(in_bin: Workspace, given: Workspace, keep_area: bool) -> Workspace:
    """A found bin with what the user declared, and with the user's area if that is the smaller."""
    merged = replace(in_bin, fixtures=(*in_bin.fixtures, *given.fixtures), clear_above=given.clear_above)
    if keep_area and given.sides.prod() < in_bin.sides.prod():
        return replace(merged, center=(*given.center[:2], in_bin.center[2]), size=given.size, yaw=given.yaw)
    return merged


def _levelled(fits: Sequence[Fit], workspace: Workspace, warnings: list[str], errors: list[str]) -> Survey:
    images, table_height = level(fits)
    T_world_grid = workspace.T_world_workspace @ pose(translation=(0, 0, table_height))
    return Survey(images, workspace, T_world_grid, warnings=warnings, errors=errors)


def _refused(images: Sequence[Image], given: Workspace | None, error: str) -> Survey:
    workspace = given or Workspace()
    fits = [Fit(image.moved(inverse(workspace.T_world_workspace)), None) for image in images]
    return _levelled(fits, workspace, [], [error])


def _bin_note(found: Bin, in_bin: Workspace) -> str:
    size = " × ".join(f"{side * 1000:.0f}" for side in (in_bin.inside.size if in_bin.inside else ()))
    unseen = (
        "" if found.walls_seen == 4 else f" Only {found.walls_seen} walls are in view; it ends where the view does."
    )
    return (
        f"found a bin of {size} mm inside. Its walls are avoided, and only what is in it is grasped.{unseen} "
        "Workspace.bin or Workspace.find declares it, without this warning."
    )


def _off_the_table(height: float, table: np.ndarray) -> str:
    return (
        f"the view has no pose, so the workspace's centre is a point in the camera's frame, but it lies "
        f"{abs(height):.3f} m {'above' if height > 0 else 'below'} the table, which is around {rounded(table)}. "
        "Give the camera's pose, such a centre, or no workspace."
    )


def _as_code(workspace: Workspace) -> str:
    center = rounded(workspace.center)
    if workspace.inside is None:
        return f"Workspace(center={center}, size={rounded(workspace.sides)})"
    size, yaw = rounded(workspace.inside.size), workspace.yaw
    return f"a bin like Workspace.bin(center={center}, size={size}, yaw={yaw:.3f})"
