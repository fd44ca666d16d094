"""The way from depth views to a `Capture`, for simulated and real cameras alike. Start at `survey`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from grasp_envs.geometry.transforms import apply, heading, inverse, pose
from grasp_envs.io.views import DepthView, units_fault
from grasp_envs.perception.background import Background
from grasp_envs.perception.capture import Capture
from grasp_envs.perception.fitting import depth_noise, with_declared_floor, with_table
from grasp_envs.perception.fixtures import Box
from grasp_envs.perception.fusion import fuse, fuse_for_digging
from grasp_envs.perception.height_map import APRON, BORDER, HeightMap
from grasp_envs.perception.images import Image
from grasp_envs.perception.levelling import correct_calibration, level
from grasp_envs.perception.table import MAX_TABLE_OFFSET, WARN_TABLE_OFFSET, Table
from grasp_envs.perception.targets import Bounds
from grasp_envs.setup.bins import Bin, find_bin_over_tables, with_floor_or_table, with_found_floor
from grasp_envs.setup.diagnosis import DECLARE_IT, check_calibration, resolution_fault, rounded, tilt_fault
from grasp_envs.setup.empty_picture import aligned_with
from grasp_envs.setup.tables import NO_TABLE, SEVERAL_WITHOUT_POSES, find_table, table_near
from grasp_envs.setup.tracking import Shift, follow_rim, has_moved, rim_of_bin
from grasp_envs.setup.workspace import (
    MAX_FIXTURES,
    WALLS,
    Workspace,
    bin_workspace,
    with_bin_moved,
    with_centers_moved,
    workspace_at,
)


@dataclass(frozen=True, eq=False)
class Survey:
    """Views that are cleaned, corrected and levelled in a known workspace, and what looked wrong with them."""

    images: list[Image]
    """One image for each view, in the grid's frame. `T_grid_camera` holds the corrections to its pose."""
    workspace: Workspace
    """The workspace that was given or found, in the level frame."""
    T_world_grid: np.ndarray
    """The pose of the grid's middle, on the table, with z up and x along the workspace's x."""
    T_world_level: np.ndarray = field(default_factory=lambda: np.eye(4))
    """The pose of a frame in which the table is level. That is the world itself, except for a view with no pose."""
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """Why grasps would be meaningless. If there are any, the survey is only good for a picture."""
    refusal: str | None = None
    """Why nothing may be grasped, though nothing is wrong with the views: the container has moved."""
    other_walls: Sequence[Box] = ()
    """Where a bin's walls are if it has not moved as far as it seems to. They too are solid."""
    open_sides: Sequence[Box] = ()
    """Where a bin that was found goes on beyond the view."""

    def capture(self, apron: float = APRON, dig: bool = False) -> Capture:
        """Fuse the images. With `dig`, the target masks mark what is wanted, and all else may be moved."""
        workspace = self.workspace
        T_grid_level = inverse(self.T_world_grid) @ self.T_world_level

        def on_grid(box: Box) -> Box:
            return replace(box, center=tuple(apply(T_grid_level, np.array(box.center))), yaw=box.yaw - workspace.yaw)

        bounds = Bounds(
            fixtures=tuple(map(on_grid, workspace.fixtures)),
            inside=workspace.inside and on_grid(workspace.inside),
            is_round=workspace.is_round,
            background=workspace.background,
            clear_above=workspace.clear_above,
        )
        grid = HeightMap.blank(self.T_world_grid, workspace.sides)
        capture = (fuse_for_digging if dig else fuse)(self.images, grid, bounds, apron)
        return replace(
            capture,
            fixtures=(*capture.fixtures, *map(on_grid, self.other_walls)),
            open_sides=tuple(map(on_grid, self.open_sides)),
            refusal=self.refusal,
        )


def survey(views: Sequence[DepthView], workspace: Workspace | None) -> Survey:
    """Prepare one frame's views for fusion. What is wrong with them is listed in the result, and never raised.

    With poses and a declared workspace, each `DepthView` becomes an `Image` and takes these steps:

        Image.of                           perception.images      fill the holes, and smooth the noise
        with_table, with_declared_floor    perception.fitting     fit the table, or the bin's floor
        correct_calibration                perception.levelling   turn a tilted pose, and rescale the depth
        check_calibration                  setup.diagnosis        list warnings and errors; it changes nothing
        level                              perception.levelling   bring all views' tables into one plane
        follow_rim                         setup.tracking         find a bin that is a little off its place
        fuse, called by Survey.capture     perception.fusion      make the `Capture`

    Only what was not declared is searched for. Unless the workspace is a bin, `setup.bins` looks for one before the
    check. For a view with no pose, `setup.tables` looks for the table before the fit, and nothing is corrected.
    A workspace from an empty picture needs no fit: `setup.empty_picture` aligns the images with that picture.
    """
    cleaned = [Image.of(view) for view in views]
    if workspace and workspace.background:
        return _survey_against_background(cleaned, workspace, workspace.background)
    if not all(view.is_posed for view in views):
        return _survey_unposed(cleaned, workspace)

    stated = workspace or Workspace()
    images = correct_calibration([_fitted(image, stated) for image in cleaned])
    surveyed = _check_and_level(images, stated, keep_area=workspace is not None)
    if workspace is None and surveyed.errors and (table := find_table(cleaned)):
        advice = f"No workspace was given. Workspace.find(views) gives {_as_code(workspace_at(table))}."
        surveyed.errors.append(advice)
    return surveyed


def _fitted(image: Image, workspace: Workspace) -> Image:
    """The image in the workspace's frame, with the table or the declared bin's floor that it shows."""
    image = image.moved(inverse(workspace.T_world_workspace))
    if workspace.inside:
        return with_declared_floor(image, workspace.inside, workspace.is_round, workspace.T_world_workspace)
    return with_table(image, workspace.sides)


def _check_and_level(
    images: Sequence[Image], workspace: Workspace, *, keep_area: bool, is_height_stated: bool = True
) -> Survey:
    """Finish the survey of fitted images.

    With `keep_area`, a bin that is found does not enlarge the workspace. `is_height_stated` is False if the
    workspace's height was itself found in the images, so that they cannot be checked against it.
    """
    if workspace.inside is None and (found := find_bin_over_tables(images, workspace.sides)):
        return _survey_in_found_bin(found, images, workspace, keep_area=keep_area, is_height_stated=is_height_stated)
    warnings, errors = check_calibration(images if is_height_stated else _with_perfect_tables(images), workspace)
    surveyed = _levelled(images, workspace, warnings, errors)
    return _with_bin_followed(surveyed, workspace.inside) if workspace.inside and not errors else surveyed


def _levelled(images: Sequence[Image], workspace: Workspace, warnings: list[str], errors: list[str]) -> Survey:
    levelled, table_height = level(images)
    T_world_grid = workspace.T_world_workspace @ pose(translation=(0, 0, table_height))
    return Survey(levelled, workspace, T_world_grid, warnings=warnings, errors=errors)


def _with_perfect_tables(images: Sequence[Image]) -> list[Image]:
    """Copies that pass every check of the table's height and tilt, so that only the other checks count."""
    return [replace(image, table=Table(np.zeros(3))) for image in images]


def _as_code(workspace: Workspace) -> str:
    center = rounded(workspace.center)
    if workspace.inside is None:
        return f"Workspace(center={center}, size={rounded(workspace.sides)})"
    return f"a bin like Workspace.bin(center={center}, size={rounded(workspace.inside.size)}, yaw={workspace.yaw:.3f})"


# A declared bin that is not quite in its place.

_IN_PLACE = 0.0015  # [m] A bin none of whose corners seems to have moved further is where it was declared.
_CALIBRATION_ERROR = 0.01  # [m] So much of a bin's shift may be the camera's error, which leaves the walls in place.
_TILTED_WORLD = 25.0  # [°] The broadest surface in view of a bin that stands upright slopes by less.
_SAME_SIZE = 0.045  # [m] A bin that is found is the declared one if their sides differ by less.


def _with_bin_followed(surveyed: Survey, inside: Box) -> Survey:
    """Move the workspace to where the images show the bin. If they show none, it is trusted to be as declared."""
    workspace, T_world_bin = surveyed.workspace, inside.T_world_box @ pose(translation=(0, 0, -inside.size[2] / 2))
    T_bin_grid = inverse(T_world_bin) @ surveyed.T_world_grid
    in_bin = [image.moved(T_bin_grid) for image in surveyed.images]
    wall = min(min(box.size[:2]) for box in workspace.fixtures[:WALLS]) if workspace.fixtures else 0.0
    shift = follow_rim(in_bin, rim_of_bin(inside, wall, workspace.is_round))
    # With neither its rim nor its floor to be seen, a tilted world could pass for a full bin.
    if shift is None and in_bin[0].is_floor_hidden and (fault := tilt_fault(in_bin[0], _TILTED_WORLD)):
        return replace(surveyed, errors=[f"the view {fault}"])
    shift = shift or _found_shift(in_bin, inside)
    if not shift.is_followed:
        return replace(surveyed, refusal=has_moved(shift))
    travel = math.hypot(shift.x, shift.y) + abs(shift.yaw) * math.hypot(*inside.size[:2]) / 2
    if travel < _IN_PLACE:
        return surveyed

    def in_world(share: float) -> np.ndarray:
        return T_world_bin @ Shift(*(share * each for each in shift)).T_old_new @ inverse(T_world_bin)

    T_world_grid = in_world(1.0) @ surveyed.T_world_grid
    return replace(
        surveyed,
        images=[image.moved(inverse(T_world_grid) @ surveyed.T_world_grid) for image in surveyed.images],
        workspace=with_bin_moved(workspace, in_world(1.0)),
        T_world_grid=T_world_grid,
        other_walls=with_bin_moved(workspace, in_world(max(1 - _CALIBRATION_ERROR / travel, 0))).fixtures[:WALLS],
    )


def _found_shift(in_bin: Sequence[Image], inside: Box) -> Shift:
    """Where a bin of the declared size is found, if its rim is not near the declared one. Its walls may lean out."""
    sides = np.array(inside.size[:2])
    found = find_bin_over_tables(in_bin, 2 * sides)
    if found and found.is_seen.all():
        for quarter in (0, 1):
            if (np.abs(np.roll(found.sides, quarter) - sides) < _SAME_SIZE).all():
                return Shift(found.center[0], found.center[1], found.yaw + quarter * math.pi / 2)
    return Shift()


# A workspace from a picture of the empty container.


def _survey_against_background(images: Sequence[Image], workspace: Workspace, background: Background) -> Survey:
    if any(image.view.is_posed != background.is_posed for image in images):
        had, has = ("had poses", "none") if background.is_posed else ("had no pose", "one")
        return _refused(images, Workspace(), f"the views that the workspace was made from {had}, but a view has {has}.")
    T_world_level = np.eye(4) if background.is_posed else background.T_world_grid
    aligned, shift = aligned_with(background, images)
    refusal, errors = None, []
    if shift and shift.is_followed:
        background = background.with_container_moved(shift.T_old_new)
    else:
        refusal = has_moved(shift)
    # A view that shows neither the floor nor the rim where they were may have wrong units, or a wrong pose.
    if any(image.table is None for image in aligned) and (refusal or not background.rim):
        errors = _faults_of_views(images, workspace, background)

    on_floor = [image.moved(pose(translation=(0, 0, -image.support_plane.height))) for image in aligned]
    in_level = with_centers_moved(workspace, inverse(T_world_level))
    yaw = heading(inverse(T_world_level) @ background.T_world_grid)
    moved = replace(in_level, yaw=yaw, background=background)
    return Survey(on_floor, moved, background.T_world_grid, T_world_level, errors=errors, refusal=refusal)


def _faults_of_views(images: Sequence[Image], workspace: Workspace, background: Background) -> list[str]:
    if not background.is_posed:
        return [cause for image in images if (cause := units_fault(image.view))]
    plain = Workspace(workspace.center, workspace.size, yaw=workspace.yaw)
    if background.rim:
        plain = Workspace.bin(workspace.center, (*(workspace.sides - 2 * BORDER), background.rim), yaw=workspace.yaw)
    return check_calibration([_fitted(image, plain) for image in images], plain)[1]


# A bin that nobody declared.


def _survey_in_found_bin(
    found: Bin, images: Sequence[Image], workspace: Workspace, *, keep_area: bool, is_height_stated: bool
) -> Survey:
    """Check and level the images by the bin's floor, and make the bin the workspace."""
    if len(workspace.fixtures) + found.tops.size > MAX_FIXTURES:
        error = f"a bin was found, but its four walls would exceed the limit of {MAX_FIXTURES} fixtures."
        return _levelled(images, workspace, [], [error])

    floored = [with_found_floor(image, found) for image in images]
    if is_height_stated:
        to_check = [with_floor_or_table(image, found) for image in floored]
    else:
        to_check = _with_perfect_tables(images)
    warnings, errors = check_calibration(to_check, workspace)

    heights = [image.table.moved(inverse(found.T_grid_bin)).height for image in floored if image.table]
    floor_height = float(np.mean(heights)) if heights else 0.0
    if is_height_stated and floor_height < 0:  # The floor is never below the stated table. The walls keep their height.
        found = replace(found, tops=found.tops - floor_height)
        floor_height = 0.0
    in_bin = _merged(bin_workspace(found, floor_height, workspace), workspace, keep_area)

    note = _bin_note(found, in_bin)
    if not heights:
        hidden = f"the bin's floor is hidden, and was taken to be at the table's height: {DECLARE_IT}."
        (errors if errors else warnings).insert(0, hidden)
    elif floor_height > 2 * WARN_TABLE_OFFSET:
        note += f" If what it took for the floor is the top of the contents, the floor is hidden: {DECLARE_IT}."
    T_bin_workspace = inverse(in_bin.T_world_workspace) @ workspace.T_world_workspace
    surveyed = _levelled([image.moved(T_bin_workspace) for image in floored], in_bin, [note, *warnings], errors)
    return replace(surveyed, open_sides=list(compress(in_bin.fixtures, ~found.is_seen.T.ravel())))


def _merged(in_bin: Workspace, given: Workspace, keep_area: bool) -> Workspace:
    """A found bin with what the user declared, and with the user's area if that is the smaller."""
    merged = replace(in_bin, fixtures=(*in_bin.fixtures, *given.fixtures), clear_above=given.clear_above)
    if keep_area and given.sides.prod() < in_bin.sides.prod():
        return replace(merged, center=(*given.center[:2], in_bin.center[2]), size=given.size, yaw=given.yaw)
    return merged


def _bin_note(found: Bin, in_bin: Workspace) -> str:
    size = " × ".join(f"{side * 1000:.0f}" for side in (in_bin.inside.size if in_bin.inside else ()))
    shape = "round bin" if found.is_round else "bin"
    note = f"found a {shape} of {size} mm inside. Its walls are avoided, and only what is in it is grasped."
    if not found.is_seen.all():
        note += f" Only {found.is_seen.sum()} walls are in view; it ends where the view does."
    return f"{note} Workspace.from_empty or Workspace.bin declares it, without this warning."


# A view with no pose. Its own frame is the truth, so nothing is turned or rescaled: the table is where it is seen.

_TALLEST_THING = 0.3  # [m] A workspace's centre that was picked in the image may be on top of a thing this tall.


def _survey_unposed(images: Sequence[Image], given: Workspace | None) -> Survey:
    if len(images) > 1:
        return _refused(images, given, SEVERAL_WITHOUT_POSES)
    (image,) = images
    if cause := units_fault(image.view):
        return _refused(images, given, f"the view is not of a table within reach. {cause}")
    if given and _is_level(fitted := _fitted(image, given)):
        surveyed = _check_and_level([fitted], given, keep_area=True)
    else:
        surveyed = _survey_on_found_table(image, given)
    if image.view.fit_scale:
        surveyed.warnings.append("fit_scale was ignored: it needs the camera's pose and the table's height.")
    return surveyed


def _is_level(image: Image) -> bool:
    """Whether the view's frame has z up already, with the table at the workspace's height."""
    is_there = image.table.is_as_stated if image.table else image.is_floor_hidden
    return is_there and image.eye[2] > 0


def _survey_on_found_table(image: Image, given: Workspace | None) -> Survey:
    """Find the table at any orientation, and survey the image in a frame in which that table is level."""
    # A centre at the camera itself is only the default: then a size alone was given.
    is_placed = given is not None and not np.allclose(given.center, image.eye)
    near = np.array(given.center) if given and is_placed and not given.inside else None
    table = find_table([image], near)
    if table is None:
        resolution, _ = resolution_fault(image.view)
        return _refused([image], given, f"{NO_TABLE} {resolution}" if resolution else NO_TABLE)

    T_level_world = inverse(table.T_world_level)
    upright = image.moved(T_level_world)
    workspace = with_centers_moved(given, T_level_world) if given else Workspace(size=tuple(table.sides.tolist()))
    if workspace.inside:
        fitted = _fitted(upright, workspace)
    else:
        x, y, z = workspace.center if is_placed else table.center
        height = z - table.center[2]
        if not -MAX_TABLE_OFFSET < height < _TALLEST_THING:
            return _refused([image], given, _off_the_table(height, apply(table.T_world_level, table.center)))
        fitted, workspace = _onto_table(upright, replace(workspace, center=(x, y, table.center[2])))
    is_bin = workspace.inside is not None
    surveyed = _check_and_level([fitted], workspace, keep_area=given is not None, is_height_stated=is_bin)
    T_world_grid = table.T_world_level @ surveyed.T_world_grid
    return replace(surveyed, T_world_grid=T_world_grid, T_world_level=table.T_world_level)


def _onto_table(image: Image, workspace: Workspace) -> tuple[Image, Workspace]:
    """Lower or raise a workspace onto a table that is within some millimetres of it, and fit the image there."""
    image = image.moved(inverse(workspace.T_world_workspace))
    table = table_near(image, workspace.sides) or Table(np.zeros(3), depth_noise(image))
    if not table.is_broad:
        table = replace(table, plane=np.zeros(3))
    fitted = replace(image, table=table).moved(pose(translation=(0, 0, -table.height)))
    x, y, z = workspace.center
    return fitted, replace(workspace, center=(x, y, z + table.height))


def _refused(images: Sequence[Image], given: Workspace | None, error: str) -> Survey:
    """A survey with this error, whose images can still be drawn."""
    workspace = given or Workspace()
    return _levelled([image.moved(inverse(workspace.T_world_workspace)) for image in images], workspace, [], [error])


def _off_the_table(height: float, table: np.ndarray) -> str:
    return (
        f"the view has no pose, so the workspace's centre is a point in the camera's frame, but it lies "
        f"{abs(height):.3f} m {'above' if height > 0 else 'below'} the table, which is around {rounded(table)}. "
        "Give the camera's pose, such a centre, or no workspace."
    )
