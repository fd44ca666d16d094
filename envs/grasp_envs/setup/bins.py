"""Finding a bin that nobody declared, and its floor. Start at `find_bin`.

A bin is a rectangle of thin walls that no camera sees through. `rims` finds the straight top edges in the images. Here
they are joined into rectangular outlines, and the likeliest outline whose walls prove to be thin is the bin.
If there is none, `buckets` looks for a round one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np

from grasp_envs.geometry.transforms import Z, apply, inverse, pose, rotation_about
from grasp_envs.perception.fitting import FLOOR_SAMPLES, depth_noise, is_over_floor, lowest_plane
from grasp_envs.perception.height_map import BORDER, MAX_SIDE
from grasp_envs.perception.images import Image
from grasp_envs.perception.table import MAX_TABLE_OFFSET, WARN_TABLE_OFFSET, WARN_TABLE_TILT, Table, fit_table, is_over
from grasp_envs.setup.buckets import find_bucket
from grasp_envs.setup.rims import (
    BELOW_TOP,
    MAX_WALL_THICKNESS,
    MIN_RIM_LENGTH,
    STATION_STEP,
    Rim,
    Wall,
    find_rims,
    has_long_rim,
    is_seen_through,
    likely_yaws,
    line_points,
    measure_wall,
    top_edges,
)

_MIN_BIN_DEPTH = 0.025  # [m] What is shallower is a plate or a lid.
_MIN_SIDES = (0.15, 0.2)  # [m] An open box that is smaller inside could be picked up.
_MAX_SIDE = MAX_SIDE - 2 * BORDER  # [m] With its border, a bin of this inner length fills the largest workspace.
_MIN_EDGES = 30  # Fewer edge points are not searched for a bin.
_YAWS = 2  # This many of the likeliest yaws are tried.
_OUTLINES = 3  # At each yaw, this many of the likeliest outlines are measured.
_MAX_YAW_ERROR = 0.01  # [rad] Yaws are tried a degree apart, so the best is about this close.
_ROUNDED_SHARE = 0.13  # A rounded corner may take this share of a side. A round bowl's corners take more.
_UNEVEN_SHARE = 0.42  # Walls may differ in height by this share of the highest.
_SEEN_SHARE = 0.25  # This share must be seen of each wall that counts as seen, and of the whole rim.
_MISSING_WALL_SHIFTS = np.arange(-0.04, 0.4, 0.01)  # [m] A missing wall is tried this far past its neighbours' ends.
_WALL_SAMPLES = 30_000  # Walls are measured on about this many points of an image, or half as many of each of several.
_AROUND_BIN = 0.3  # [m] How far beside a bin the table that it stands on is looked for.


@dataclass(frozen=True, eq=False)
class Bin:
    """Upright walls that cover a real bin's, in the frame of the images. Lengths are along its own axes [m]."""

    center: np.ndarray
    """The x and y of the middle of its inside."""
    sides: np.ndarray
    """Its inner length and width."""
    yaw: float
    thickness: np.ndarray
    """The thickness (2, 2) of the walls across x and across y, on the low and the high side."""
    tops: np.ndarray
    """The z (2, 2) of those walls' tops."""
    is_seen: np.ndarray
    """Whether each of those walls (2, 2) is in view. One that is not stands for where the view ends."""
    is_round: bool = False
    """Whether it is a bucket, and the walls are those of the square around it."""

    @property
    def T_grid_bin(self) -> np.ndarray:
        return pose(rotation_about(Z, self.yaw), (*self.center, 0))

    @property
    def top(self) -> float:
        return float(np.median(self.tops))


def find_bin(images: Sequence[Image], area: np.ndarray) -> Bin | None:
    """The bin around the origin, or else one whose middle is in the `area` about it. The table is near z = 0."""
    edges = np.concatenate([top_edges(image, len(images)) for image in images])
    if len(edges) < _MIN_EDGES:
        return None
    for yaw in likely_yaws(edges, _YAWS):
        T_turned_grid = pose(rotation_about(Z, -yaw))
        turned = [image.moved(T_turned_grid) for image in images]
        turned_edges = np.column_stack([apply(T_turned_grid, edges[:, :3]), edges[:, 3]])
        if not has_long_rim(turned_edges):
            continue
        rims = [find_rims(turned_edges, axis, turned) for axis in (0, 1)]
        outlines = [
            outline
            for outline in _outlines(rims, turned)
            if outline.holds_origin or is_over(outline.limits.mean(axis=1) @ T_turned_grid[:2, :2], area)
        ]
        outlines.sort(key=lambda each: (each.holds_origin, len(list(each.rims())), each.evidence(rims)), reverse=True)
        if outlines:
            dense = [image.points(_WALL_SAMPLES // min(len(images), 2)) for image in turned]
            points = np.concatenate([*dense, turned_edges[:, :3]])
            for outline in outlines[:_OUTLINES]:
                if found := _measure_bin(outline, points, yaw):
                    return found
    bucket = find_bucket(edges, images)
    if bucket and (np.linalg.norm(bucket.center) < bucket.radius or is_over(bucket.center, area)):
        thickness, tops = np.full((2, 2), bucket.thickness), np.full((2, 2), bucket.top)
        return Bin(
            bucket.center, np.full(2, 2 * bucket.radius), 0.0, thickness, tops, np.ones((2, 2), bool), is_round=True
        )
    return None


def find_bin_over_tables(images: Sequence[Image], area: np.ndarray) -> Bin | None:
    """Like `find_bin`, but walls are measured from the images' fitted tables where those are lower than z = 0."""
    base = min([0.0, *(image.table.height for image in images if image.table and image.table.is_broad)])
    found = find_bin([image.moved(pose(translation=(0, 0, -base))) for image in images], area)
    return found and replace(found, tops=found.tops + base)


# The floor of a bin that was found.


def found_floor(in_bin: Image, found: Bin) -> Table | None:
    """Fit the floor in an image that is in the bin's frame, or return None if it is hidden.

    The bin stands on a table at z = 0, or has its floor there.
    """
    points, normals = in_bin.points_and_normals(FLOOR_SAMPLES)
    is_inside = is_over_floor(points, found.sides, found.is_round)
    floor, highest = lowest_plane(points[is_inside], normals[is_inside])
    if floor is None or floor.height > found.top - _MIN_BIN_DEPTH:
        return None
    is_raised_floor = floor.is_broad and floor.height < max(MAX_TABLE_OFFSET, found.top / 2) and floor.share > 0.4
    return floor if highest < 1.5 * WARN_TABLE_OFFSET or is_raised_floor else None


def with_found_floor(image: Image, found: Bin) -> Image:
    """The image with the bin's floor in place of its table. A hidden floor leaves it with no table."""
    if floor := found_floor(image.moved(inverse(found.T_grid_bin)), found):
        return replace(image, table=floor.moved(found.T_grid_bin), is_floor_hidden=False)
    return replace(image, table=None, is_floor_hidden=False, fallback_noise=depth_noise(image))


def with_floor_or_table(image: Image, found: Bin) -> Image:
    """An image from `with_found_floor`, with that floor or with the table beside the bin, whichever is nearer z = 0.

    The height that the user stated may be that of either, so this is the image to check against it.
    """
    if image.table and image.table.is_close(WARN_TABLE_OFFSET / 2, WARN_TABLE_TILT):
        return image
    points = image.points()
    points_bin = apply(inverse(found.T_grid_bin), points)
    outer_sides = found.sides + 2 * found.thickness.max(axis=1)
    is_beside = is_over(points_bin, outer_sides + 2 * _AROUND_BIN) & ~is_over(points_bin, outer_sides)
    beside = fit_table(points[is_beside & (np.abs(points[:, 2]) < 2 * MAX_TABLE_OFFSET)])
    tables = [image.table] if image.table else []
    if beside and beside.is_broad and beside.tilt < WARN_TABLE_TILT:
        tables.append(beside)
    return replace(image, table=min(tables, key=lambda table: abs(table.height), default=None))


# Joining rims into a rectangle, and measuring its walls.

_Pair = tuple[Rim | None, Rim | None]  # Opposite rims, the one with the lower offset first. None is out of view.


@dataclass(frozen=True, eq=False)
class _Outline:
    """A rectangle of rims, which may be a bin's."""

    pairs: tuple[_Pair, _Pair]
    """The rims that cross the x axis, and those that cross the y axis."""
    limits: np.ndarray
    """The low and high x, and y, (2, 2) of the rims or of where the view ends."""
    top: float

    @property
    def holds_origin(self) -> bool:
        return bool((self.limits.prod(axis=1) < 0).all())

    def rims(self) -> Iterator[tuple[int, int, Rim]]:
        """Yield each rim that is in view, after the axis that it crosses and 0 or 1 for its side."""
        return ((axis, end, rim) for axis in (0, 1) for end, rim in enumerate(self.pairs[axis]) if rim)

    def evidence(self, candidates: Sequence[Sequence[Rim]]) -> float:
        """The length of its rim that was seen, less that of lower walls within it: it may be a rack around a bin."""
        total = 0.0
        for axis, _, rim in self.rims():
            is_even = abs(rim.top - self.top) < 2 * BELOW_TOP
            total += rim.length_between(*self.limits[1 - axis]) * (1 if is_even else 0.5)
        for axis, (low, high) in enumerate(self.limits):
            for rim in candidates[axis]:
                length = rim.length_between(*self.limits[1 - axis])
                is_wall = length > np.ptp(self.limits[1 - axis]) / 2 and rim.top < self.top - 2 * BELOW_TOP
                if is_wall and low < rim.offset < high:
                    total -= length
        return total


def _outlines(rims: Sequence[Sequence[Rim]], images: Sequence[Image]) -> Iterator[_Outline]:
    """Every rectangle that these rims can form, if what is missing of it is out of view."""
    for pairs in product(_pairs(rims[0]), _pairs(rims[1])):
        present = [rim for pair in pairs for rim in pair if rim]
        tops = [rim.top for rim in present if not rim.is_cut]
        # Two walls with no top in view are as likely the corner of a room.
        if (len(tops) < 2 and len(present) < 3) or (tops and min(tops) < (1 - _UNEVEN_SHARE) * max(tops)):
            continue
        if max(rim.top for rim in present) < _MIN_BIN_DEPTH:
            continue
        if not all(_can_join(rim, pairs[1 - axis]) for axis in (0, 1) for rim in pairs[axis] if rim):
            continue
        if len(present) == 2 and not all(_leaves_view(pairs, axis, images) for axis in (0, 1)):
            continue
        outline = _closed(pairs, float(np.median(tops)) if tops else max(rim.top for rim in present), images)
        if outline is None or not _is_sized(np.ptp(outline.limits, axis=1)):
            continue
        if _is_shown(outline) and not _is_divided(outline, rims):
            yield outline


def _pairs(rims: Sequence[Rim]) -> list[_Pair]:
    """Every choice of opposite walls among the rims across one axis, with either or both out of view."""
    both = [(low, high) for low, high in combinations(rims, 2) if high.offset - low.offset >= _MIN_SIDES[0]]
    return [*both, *((rim, None) for rim in rims), *((None, rim) for rim in rims), (None, None)]


def _can_join(rim: Rim, ends: _Pair) -> bool:
    """Whether a rim can run from one of these to the other. Towards a missing one, it must run out of sight."""
    low, high = ends
    start = low.offset if low else rim.seen[0] - 3 * STATION_STEP
    end = high.offset if high else rim.seen[-1] + 3 * STATION_STEP
    corner = _ROUNDED_SHARE * (end - start)
    reaches = rim.reach[0] <= (start + corner if low else start) and rim.reach[1] >= (end - corner if high else end)
    return reaches and rim.length_between(start, end) >= max(MIN_RIM_LENGTH, _SEEN_SHARE * (end - start))


def _leaves_view(pairs: tuple[_Pair, _Pair], axis: int, images: Sequence[Image]) -> bool:
    """Whether the rims across this axis are seen all the way to the border of the view, where no wall meets them.

    Two rims are little evidence, and things that stand in one another's shadow can pass for them otherwise.
    """
    for rim in filter(None, pairs[axis]):
        ends = np.array([rim.seen[0] - 3 * STATION_STEP, rim.seen[-1] + 3 * STATION_STEP])
        is_open = [neighbour is None for neighbour in pairs[1 - axis]]
        beyond = line_points(axis, rim.offset, ends[is_open], rim.top)
        is_whole = STATION_STEP * len(rim.seen) > 0.75 * np.ptp(rim.seen)
        if not is_whole or any((image.project(beyond)[1] >= 0).any() for image in images):
            return False
    return True


def _closed(pairs: tuple[_Pair, _Pair], top: float, images: Sequence[Image]) -> _Outline | None:
    """The outline of these rims, with each missing wall at the first place where the cameras cannot rule it out."""
    limits = np.zeros((2, 2))
    for axis, end in product((0, 1), (0, 1)):
        if rim := pairs[axis][end]:
            limits[axis, end] = rim.offset
        elif seen := [neighbour.seen for neighbour in pairs[1 - axis] if neighbour]:
            stations = np.concatenate(seen)
            limits[axis, end] = stations.max() if end else stations.min()
        else:
            return None
    for axis, end in product((0, 1), (0, 1)):
        if pairs[axis][end] is None:
            offsets = limits[axis, end] + (2 * end - 1) * _MISSING_WALL_SHIFTS
            low, high = limits[1 - axis]
            along = np.linspace(low, high, 14)[1:-1]
            heights = np.linspace(0.02, top - BELOW_TOP, 3)
            probes = line_points(axis, offsets[:, None, None], along[:, None], heights)
            is_possible = is_seen_through(probes, images).any(axis=2).mean(axis=1) < 0.1
            limits[axis, end] = offsets[is_possible.argmax()]
            reaches = [rim.reach[0] <= limits[axis, end] <= rim.reach[1] for rim in pairs[1 - axis] if rim]
            if not (is_possible.any() and all(reaches)):
                return None
    return _Outline(pairs, limits, top)


def _is_sized(sides: np.ndarray) -> bool:
    return bool((np.sort(sides) >= _MIN_SIDES).all() and sides.max() <= _MAX_SIDE)


def _is_shown(outline: _Outline) -> bool:
    """Whether enough of the whole rim was seen: one wall's worth."""
    seen = sum(rim.length_between(*outline.limits[1 - axis]) for axis, _, rim in outline.rims())
    return bool(seen >= _SEEN_SHARE * 2 * np.ptp(outline.limits, axis=1).sum())


def _is_divided(outline: _Outline, rims: Sequence[Sequence[Rim]]) -> bool:
    """Whether a wall runs right across it, as between two bins that stand side by side."""
    for axis in (0, 1):
        (low, high), (start, end) = outline.limits[axis], outline.limits[1 - axis]
        for rim in rims[axis]:
            is_between = low + MAX_WALL_THICKNESS < rim.offset < high - MAX_WALL_THICKNESS
            is_whole = rim.length_between(start, end) > 0.85 * (end - start)
            if is_between and is_whole and abs(rim.top - outline.top) < BELOW_TOP:
                return True
    return False


def _measure_bin(outline: _Outline, points: np.ndarray, yaw: float) -> Bin | None:
    """The bin within an outline, unless its walls prove to be solid things. `points` are in the outline's frame."""
    # The rims' own slopes refine the yaw, and the longest count most.
    slopes = [(2 * axis - 1) * rim.slope for axis, _, rim in outline.rims()]
    lengths = np.array([len(rim.seen) for _, _, rim in outline.rims()])
    turn = float(np.clip(np.average(slopes, weights=lengths**3), -_MAX_YAW_ERROR, _MAX_YAW_ERROR))
    middle = outline.limits.mean(axis=1)
    T_outline_bin = pose(rotation_about(Z, turn), (*middle, 0)) @ pose(translation=(*-middle, 0))
    points = apply(np.linalg.inv(T_outline_bin), points)

    walls = {
        (axis, end): measure_wall(points, rim, axis, 2 * end - 1, tuple(outline.limits[1 - axis]))
        for axis, end, rim in outline.rims()
    }
    thin = [wall for wall in walls.values() if wall]
    if len(thin) < max(2, len(walls) - 1):
        return None
    # A bin's walls are alike, so what was not seen of one is taken from the others.
    any_lean = _largest_lean(thin)
    leans = [_largest_lean([walls.get((axis, end)) for end in (0, 1)], otherwise=any_lean) for axis in (0, 1)]
    top = max(float(np.median([wall.top for wall in thin])), outline.top)
    unseen = Wall(float(np.median([wall.inner for wall in thin])), MAX_WALL_THICKNESS, top, lean=None)
    width = float(np.percentile([wall.outer - wall.inner for wall in thin], 75))
    faces, thickness, tops = np.zeros((3, 2, 2))
    for axis, end in product((0, 1), (0, 1)):
        wall = walls.get((axis, end)) or unseen
        inner = wall.inner - leans[axis]
        faces[axis, end] = outline.limits[axis, end] + (2 * end - 1) * inner
        thickness[axis, end] = max(wall.outer, wall.inner + width) - inner
        tops[axis, end] = max(wall.top, top)

    sides = faces[:, 1] - faces[:, 0]
    if not _is_sized(sides + 2 * np.array(leans)) or sides.min() < MIN_RIM_LENGTH:
        return None
    center = apply(pose(rotation_about(Z, yaw)) @ T_outline_bin, np.array([*faces.mean(axis=1), 0]))
    is_seen = np.array([[(axis, end) in walls for end in (0, 1)] for axis in (0, 1)])
    return Bin(center[:2], sides, yaw + turn, thickness, tops, is_seen)


def _largest_lean(walls: Sequence[Wall | None], otherwise: float = 0.0) -> float:
    return max((wall.lean for wall in walls if wall and wall.lean is not None), default=otherwise)
