"""`Workspace`: where to look for things to grasp, as it is declared, found in views, or pictured empty."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path

import numpy as np

from grasp_envs.errors import InputError, naming, require
from grasp_envs.files import read_bytes, write_atomically
from grasp_envs.geometry.transforms import Z, apply, heading, inverse, pose, rotation_about
from grasp_envs.io.views import MAX_VIEWS, DepthView
from grasp_envs.perception.background import Background
from grasp_envs.perception.fixtures import Box, finite_numbers
from grasp_envs.perception.height_map import BORDER, CELL, MAX_SIDE, SIZE
from grasp_envs.perception.images import Image
from grasp_envs.setup import workspace_files
from grasp_envs.setup.bins import Bin, find_bin, found_floor
from grasp_envs.setup.empty_picture import measure_background
from grasp_envs.setup.tables import NO_TABLE, SEVERAL_WITHOUT_POSES, FoundTable, find_table

SIZE_LIMITS = (0.1, MAX_SIDE)  # [m] The shortest and the longest side that a workspace may have.
MAX_FIXTURES = 100  # A workspace may have this many boxes, a bin's four walls among them.
WALLS = 4  # A bin's walls are the first of its fixtures.

_MAX_WALL = 0.1  # [m] The thickest wall that a declared bin may have.


@dataclass(frozen=True)
class Workspace:
    """The part of a table to look at, or a bin. Grasps stay 32 mm inside the observed area."""

    center: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The centre of the table's surface, or of the bin's inner floor, in the world frame [m]."""
    size: float | tuple[float, float] = SIZE
    """The observed area: the side of a square, or the sides along its own x and y [m]."""
    _: KW_ONLY
    yaw: float = 0.0
    """Its turn about world z [rad]."""
    fixtures: Sequence[Box] = ()
    """These boxes are solid whether they are seen or not, and are never grasped."""
    clear_above: float | None = None
    """Unseen space that is out of view, or outside the workspace, is free from this height above the floor [m]."""
    inside: Box | None = None
    """A bin's inner volume, beyond which nothing is a target. `Workspace.bin` fills it in."""
    is_round: bool = False
    """Whether the bin is the upright cylinder within `inside`. `Workspace.find` sets it for a bucket."""
    background: Background | None = field(default=None, repr=False)
    """What a picture of the empty container showed. `Workspace.from_empty` fills it in, and it fixes the pose."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "center", finite_numbers("the workspace centre", self.center, 3))
        object.__setattr__(self, "yaw", finite_numbers("the workspace's yaw", self.yaw, 1)[0])
        try:
            size = np.broadcast_to(np.array(self.size, float), 2)
        except (TypeError, ValueError) as error:
            raise InputError(f"a workspace needs a size of 1 or 2 numbers, not {self.size!r}.") from error
        low, high = SIZE_LIMITS
        require(((low <= size) & (size <= high)).all(), f"workspace sides must be {low} to {high} m, not {self.size}.")
        object.__setattr__(self, "fixtures", _boxes(self.fixtures))
        if self.clear_above is not None:
            (height,) = finite_numbers("clear_above", self.clear_above, 1)
            require(height >= 0, f"clear_above is a height above the floor, and must not be negative: {height}.")

    @staticmethod
    def bin(
        center: Sequence[float],
        size: Sequence[float],
        wall: float = 0.006,
        yaw: float = 0.0,
        *,
        fixtures: Sequence[Box] = (),
        clear_above: float | None = None,
    ) -> "Workspace":
        """An open box with upright walls. `center` is that of its inner floor, and `size` its inner x, y and z."""
        x, y, floor = finite_numbers("a bin's centre", center, 3)
        length, width, depth = finite_numbers("a bin's inner size", size, 3)
        (wall,) = finite_numbers("a bin's wall", wall, 1)
        low, high = (limit - 2 * BORDER for limit in SIZE_LIMITS)
        is_sized = low <= min(length, width) and max(length, width) <= high and 0 < depth <= high
        require(is_sized, f"a bin's inner sides must be {low:g} to {high:g} m, not {(length, width, depth)}.")
        require(0 < wall <= _MAX_WALL, f"a bin's wall must be above 0 and at most {_MAX_WALL} m thick, not {wall}.")
        inside = Box((x, y, floor + depth / 2), (length, width, depth), yaw)
        return Workspace(
            (x, y, floor),
            (length + 2 * BORDER, width + 2 * BORDER),
            yaw=yaw,
            fixtures=(*_walls(inside, np.full((2, 2), wall), np.full((2, 2), depth)), *_boxes(fixtures)),
            clear_above=clear_above,
            inside=inside,
        )

    @staticmethod
    def find(views: DepthView | Sequence[DepthView]) -> "Workspace":
        """The bin that the views show, or else the part of the table that holds the things.

        For a view with no pose, its centre and those of its boxes are points in the camera's frame.
        """
        given = as_views(views)
        require(len(given) == 1 or all(view.is_posed for view in given), SEVERAL_WITHOUT_POSES)
        table = find_table([Image.of(view) for view in given])
        if table is None:
            raise InputError(NO_TABLE)
        return with_centers_moved(workspace_at(table), table.T_world_level)

    @staticmethod
    def from_empty(
        views: DepthView | Sequence[DepthView],
        *,
        near: Sequence[float] | None = None,
        fixtures: Sequence[Box] = (),
        clear_above: float | None = None,
    ) -> "Workspace":
        """The container or the table in one or more frames that show it empty. All that they show is fixed.

        Of several containers, it is the one that the first camera is aimed at, or the one around the point `near`.
        """
        point = None if near is None else np.array(finite_numbers("near", near, 3))
        background = measure_background(as_views(views), point)
        rows, columns = background.height.shape
        return Workspace(
            tuple(background.T_world_grid[:3, 3]),
            (round(columns * CELL, 3), round(rows * CELL, 3)),
            yaw=heading(background.T_world_grid) if background.is_posed else 0.0,
            fixtures=fixtures,
            clear_above=clear_above,
            background=background,
        )

    def with_declared(self, fixtures: Sequence[Box], clear_above: float | None) -> "Workspace":
        """A copy with these fixtures beside its own, and with this `clear_above` unless it is None."""
        clear_above = self.clear_above if clear_above is None else clear_above
        return replace(self, fixtures=(*self.fixtures, *fixtures), clear_above=clear_above)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one .npz file. The only file that this replaces is another saved workspace."""
        file = Path(path).expanduser()
        require(not file.is_dir(), f"{file} is a folder. Name a file.")
        if file.exists():
            with file.open("rb") as existing:
                is_ours = workspace_files.MARK.encode() in (head := existing.read(128)) or not head
            require(is_ours, f"{file} exists, and is not a saved workspace. Name another file, or delete it.")
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file.resolve(), self.to_bytes())

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Workspace":
        file = Path(path).expanduser()
        data = read_bytes(file, workspace_files.MAX_MB)
        with naming(file):
            return Workspace.from_bytes(data)

    def to_bytes(self) -> bytes:
        """The content of the file that `save` writes."""
        return workspace_files.encode(vars(self))

    @staticmethod
    def from_bytes(data: bytes) -> "Workspace":
        return Workspace(**workspace_files.decode(data))

    @property
    def sides(self) -> np.ndarray:
        """The sides of the observed area along its own x and y, rounded to an even number of cells [m]."""
        return np.round(np.broadcast_to(self.size, 2) / (2 * CELL)) * 2 * CELL

    @property
    def T_world_workspace(self) -> np.ndarray:
        return pose(rotation_about(Z, self.yaw), self.center)


def as_views(views: DepthView | Sequence[DepthView]) -> list[DepthView]:
    """A caller's view or views as a list. Anything else raises an `InputError`."""
    given = list(views) if isinstance(views, list | tuple) else [views]
    valid = [view for view in given if isinstance(view, DepthView)]
    require(len(valid) == len(given), "each view must be a DepthView(depth, intrinsics, T_world_camera).")
    require(1 <= len(valid) <= MAX_VIEWS, f"1 to {MAX_VIEWS} views are needed, not {len(valid)}.")
    return valid


def workspace_at(table: FoundTable) -> Workspace:
    """The bin that stands on a found table, or else that part of the table itself, in its level frame."""
    on_table = Workspace(tuple(table.center), tuple(table.sides.round(3).tolist()))
    found = find_bin(table.images, table.sides)
    if found is None:
        return on_table
    floors = [found_floor(image.moved(inverse(found.T_grid_bin)), found) for image in table.images]
    heights = [floor.height for floor in floors if floor]
    return bin_workspace(found, float(np.mean(heights)) if heights else 0.0, on_table)


def bin_workspace(found: Bin, floor: float, frame: Workspace) -> Workspace:
    """The workspace of a bin that was found in the frame of another workspace, with its floor at this z there."""
    x, y, z = apply(frame.T_world_workspace, np.array([*found.center, floor]))
    depth = found.top - floor
    yaw = frame.yaw + found.yaw
    inside = Box((x, y, z + depth / 2), (found.sides[0], found.sides[1], depth), yaw)
    sides = np.minimum(found.sides + 2 * BORDER, SIZE_LIMITS[1])
    walls = _walls(inside, found.thickness, found.tops - floor)
    return Workspace((x, y, z), tuple(sides.tolist()), yaw=yaw, fixtures=walls, inside=inside, is_round=found.is_round)


def with_centers_moved(workspace: Workspace, T_new_old: np.ndarray) -> Workspace:
    """Move a workspace's centre and its boxes' into another frame. Yaws stay, as turns about the table's normal."""

    def moved(box: Box) -> Box:
        return replace(box, center=tuple(apply(T_new_old, np.array(box.center))))

    return replace(
        workspace,
        center=tuple(apply(T_new_old, np.array(workspace.center))),
        fixtures=[moved(box) for box in workspace.fixtures],
        inside=workspace.inside and moved(workspace.inside),
    )


def with_bin_moved(workspace: Workspace, T_new_old: np.ndarray) -> Workspace:
    """Move a bin and its walls by a level transform of the world. Other fixtures stay where they are."""
    assert workspace.inside is not None
    turn = heading(T_new_old)

    def moved(box: Box) -> Box:
        return Box(tuple(apply(T_new_old, np.array(box.center))), box.size, box.yaw + turn)

    return replace(
        workspace,
        center=tuple(apply(T_new_old, np.array(workspace.center))),
        yaw=workspace.yaw + turn,
        fixtures=[*map(moved, workspace.fixtures[:WALLS]), *workspace.fixtures[WALLS:]],
        inside=moved(workspace.inside),
    )


def _walls(inside: Box, thickness: np.ndarray, heights: np.ndarray) -> list[Box]:
    """The four boxes around a bin's inner volume.

    Both arrays are (2, 2): for the walls across x and across y, on the low and the high side.
    """
    walls = []
    for end, side in enumerate((-1, 1)):
        for across, along in ((0, 1), (1, 0)):
            corners = thickness[along]  # A wall runs on through the two that it meets.
            offset, size = np.zeros(3), np.zeros(3)
            offset[across] = side * (inside.size[across] + thickness[across, end]) / 2
            offset[along] = (corners[1] - corners[0]) / 2
            offset[2] = (heights[across, end] - inside.size[2]) / 2
            size[across] = thickness[across, end]
            size[along] = inside.size[along] + corners.sum()
            size[2] = heights[across, end]
            walls.append(Box(tuple(apply(inside.T_world_box, offset)), (size[0], size[1], size[2]), inside.yaw))
    return walls


def _boxes(fixtures: Sequence[Box]) -> tuple[Box, ...]:
    are_boxes = isinstance(fixtures, list | tuple) and all(isinstance(each, Box) for each in fixtures)
    require(are_boxes, f"fixtures must be a list of Box(center, size), not {fixtures!r}.")
    require(len(fixtures) <= MAX_FIXTURES, f"there are {len(fixtures)} fixtures; the limit is {MAX_FIXTURES}.")
    return tuple(fixtures)
