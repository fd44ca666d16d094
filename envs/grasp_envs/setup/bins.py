"""Telling a bin's floor from its contents. Images are in the bin's frame: its middle, and its own axes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np

from grasp_envs.geometry.transforms import Z, apply, pose, rotation_about
from grasp_envs.perception.images import Image
from grasp_envs.perception.table import MAX_HEIGHT, MIN_POINTS, WARN_HEIGHT, Table, fit_table, is_over
from grasp_envs.setup.rims import (
    BELOW_TOP,
    MAX_THICKNESS,
    MIN_LENGTH,
    STEP,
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

# Finding a bin that nobody declared: a rectangle of thin walls that no camera sees through.

MIN_DEPTH = 0.025
"""What is shallower is a plate or a lid [m]."""
_MIN_SIDES = (0.15, 0.2)
"""Inside. An open box that is smaller could be picked up [m]."""
_MAX_SIDE = 1.13
"""With its border, the largest workspace [m]."""
_ROUNDED_SHARE = 0.13
"""Of a side, what each rounded corner may take. A round bowl's take more."""
_UNEVEN_SHARE = 0.42
"""How much walls may differ in height, as a share of the highest."""
_SEEN_SHARE = 0.25
"""Of each wall that counts as seen, and of the whole rim."""
_MIN_EDGES = 30
_YAWS, _OUTLINES = 2, 3
"""How many of the likeliest are tried."""
_MAX_TURN = 0.01
"""Yaws are tried a degree apart, so the best is about this close [rad]."""
_SHIFTS = np.arange(-0.04, 0.4, 0.01)
"""Where a missing wall is tried, outward from the ends of its neighbours [m]."""
_DENSE = 30_000

Pair = tuple[Rim | None, Rim | None]
"""Opposite rims, the one with the lower offset first. None is out of view."""


@dataclass(frozen=True, eq=False)
class Bin:
    """Upright walls that cover the real ones. Lengths are along its own axes [m]."""

    center: np.ndarray
    """x and y of the middle of its inside."""
    sides: np.ndarray
    yaw: float
    thickness: np.ndarray
    """(2, 2): of the walls across x and across y, on the low and the high side."""
    tops: np.ndarray
    """(2, 2): the z of their tops."""
    walls_seen: int

    @property
    def T_grid_bin(self) -> np.ndarray:
        return pose(rotation_about(Z, self.yaw), (*self.center, 0))

    @property
    def top(self) -> float:
        return float(np.median(self.tops))


@dataclass(frozen=True, eq=False)
class _Outline:
    pairs: tuple[Pair, Pair]
    limits: np.ndarray
    """(2, 2): the low and high x, and y, of the rims or of where the view ends."""
    top: float

    def rims(self) -> Iterator[tuple[int, int, Rim]]:
        """With the axis that each crosses, and 0 or 1 for its side."""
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
                total -= length if is_wall and low < rim.offset < high else 0
        return total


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
            if _holds_origin(outline) or is_over(outline.limits.mean(axis=1) @ T_turned_grid[:2, :2], area)
        ]
        outlines.sort(key=lambda each: (_holds_origin(each), len(list(each.rims())), each.evidence(rims)), reverse=True)
        if outlines:
            dense = [image.points(_DENSE // min(len(images), 2)) for image in turned]
            points = np.concatenate([*dense, turned_edges[:, :3]])
            for outline in outlines[:_OUTLINES]:
                if found := _measure(outline, points[points[:, 2] > BELOW_TOP], yaw):
                    return found
    return None


def _holds_origin(outline: _Outline) -> bool:
    return bool((outline.limits.prod(axis=1) < 0).all())


def _outlines(rims: Sequence[Sequence[Rim]], images: Sequence[Image]) -> Iterator[_Outline]:
    """Every rectangle that these rims can form, if what is missing of it is out of view."""
    for pairs in product(_pairs(rims[0]), _pairs(rims[1])):
        present = [rim for pair in pairs for rim in pair if rim]
        tops = [rim.top for rim in present if not rim.is_cut]
        # Two walls with no top in view are as likely the corner of a room.
        if (len(tops) < 2 and len(present) < 3) or (tops and min(tops) < (1 - _UNEVEN_SHARE) * max(tops)):
            continue
        if max(rim.top for rim in present) < MIN_DEPTH:
            continue
        if not all(_can_join(rim, pairs[1 - axis]) for axis in (0, 1) for rim in pairs[axis] if rim):
            continue
        if len(present) == 2 and not all(_leaves_view(pairs, axis, images) for axis in (0, 1)):
            continue
        outline = _closed(pairs, float(np.median(tops)) if tops else max(rim.top for rim in present), images)
        if (
            outline
            and _is_sized(np.ptp(outline.limits, axis=1))
            and _is_shown(outline)
            and not _is_divided(outline, rims)
        ):
            yield outline


def _pairs(rims: Sequence[Rim]) -> list[Pair]:
    both = [(low, high) for low, high in combinations(rims, 2) if high.offset - low.offset >= _MIN_SIDES[0]]
    return [*both, *((rim, None) for rim in rims), *((None, rim) for rim in rims), (None, None)]


def _can_join(rim: Rim, ends: Pair) -> bool:
    """Whether a rim can run from one of these to the other. Towards a missing one, it must run out of sight."""
    low, high = ends
    start, end = low.offset if low else rim.seen[0] - 3 * STEP, high.offset if high else rim.seen[-1] + 3 * STEP
    corner = _ROUNDED_SHARE * (end - start)
    reaches = rim.reach[0] <= start + corner * bool(low) and rim.reach[1] >= end - corner * bool(high)
    return reaches and rim.length_between(start, end) >= max(MIN_LENGTH, _SEEN_SHARE * (end - start))


def _leaves_view(pairs: tuple[Pair, Pair], axis: int, images: Sequence[Image]) -> bool:
    """Whether the rims across this axis are seen all the way to the border of the view, where no wall meets them.

    Two rims are little evidence, and things that stand in one another's shadow can pass for them otherwise.
    """
    for rim in filter(None, pairs[axis]):
        ends = np.array([rim.seen[0] - 3 * STEP, rim.seen[-1] + 3 * STEP])[[end is None for end in pairs[1 - axis]]]
        beyond = line_points(axis, rim.offset, ends, rim.top)
        is_whole = STEP * len(rim.seen) > 0.75 * np.ptp(rim.seen)
        if not is_whole or any((image.project(beyond)[1] >= 0).any() for image in images):
            return False
    return True


def _closed(pairs: tuple[Pair, Pair], top: float, images: Sequence[Image]) -> _Outline | None:
    """With each missing wall at the first place where the cameras cannot rule it out."""
    limits = np.zeros((2, 2))
    for axis, end in product((0, 1), (0, 1)):
        rim, seen = pairs[axis][end], [each.seen for each in pairs[1 - axis] if each]
        if not (rim or seen):
            return None
        limits[axis, end] = rim.offset if rim else (np.min, np.max)[end](np.concatenate(seen))
    for axis, end in product((0, 1), (0, 1)):
        if pairs[axis][end] is None:
            offsets = limits[axis, end] + (2 * end - 1) * _SHIFTS
            low, high = limits[1 - axis]
            along, heights = np.linspace(low, high, 14)[1:-1], np.linspace(0.02, top - BELOW_TOP, 3)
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
            is_between = low + MAX_THICKNESS < rim.offset < high - MAX_THICKNESS
            is_whole = rim.length_between(start, end) > 0.85 * (end - start)
            if is_between and is_whole and abs(rim.top - outline.top) < BELOW_TOP:
                return True
    return False


def _measure(outline: _Outline, points: np.ndarray, yaw: float) -> Bin | None:
    """The bin within an outline, unless its walls prove to be solid things. `points` are in the outline's frame."""
    # The rims' own slopes refine the yaw, and the longest count most.
    slopes, lengths = zip(
        *(((2 * axis - 1) * rim.slope, len(rim.seen)) for axis, _, rim in outline.rims()), strict=True
    )
    turn = float(np.clip(np.average(slopes, weights=np.array(lengths) ** 3), -_MAX_TURN, _MAX_TURN))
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
    leans = [_lean([walls.get((axis, end)) for end in (0, 1)], otherwise=_lean(thin)) for axis in (0, 1)]
    top = max(float(np.median([wall.top for wall in thin])), outline.top)
    unseen = Wall(float(np.median([wall.inner for wall in thin])), MAX_THICKNESS, top, lean=None)
    width = float(np.percentile([wall.outer - wall.inner for wall in thin], 75))
    faces, thickness, tops = np.zeros((3, 2, 2))
    for axis, end in product((0, 1), (0, 1)):
        wall = walls.get((axis, end)) or unseen
        inner = wall.inner - leans[axis]
        faces[axis, end] = outline.limits[axis, end] + (2 * end - 1) * inner
        thickness[axis, end], tops[axis, end] = max(wall.outer, wall.inner + width) - inner, max(wall.top, top)

    sides = faces[:, 1] - faces[:, 0]
    if not _is_sized(sides + 2 * np.array(leans)) or sides.min() < MIN_LENGTH:
        return None
    center = apply(pose(rotation_about(Z, yaw)) @ T_outline_bin, np.array([*faces.mean(axis=1), 0]))
    return Bin(center[:2], sides, yaw + turn, thickness, tops, len(walls))


def _lean(walls: Sequence[Wall | None], otherwise: float = 0.0) -> float:
    return max((wall.lean for wall in walls if wall and wall.lean is not None), default=otherwise)


# Telling a bin's floor from its contents. Images are in the bin's frame: its middle, and its own axes.

_SAMPLES = 6000
_CLEAR_OF_WALLS = 0.015
_FACING_UP = 0.85
"""The least z of the normal at a point of the floor."""
_ON_FLOOR = 0.005
_BOW = 0.012
"""A real floor may sag this far beneath its plane. What lies deeper is another layer [m]."""
_LAYERS = 3
_NEAR_WALL = 0.05
"""How far from where it was declared a rim is looked for, sideways [m]."""
_HEAP = 0.2
"""How far contents may rise above the rim [m]."""


def declared_floor(image: Image, size: np.ndarray) -> Table | None:
    """The floor of a bin of this inner size whose floor is said to be at z = 0. None if it is hidden.

    A plane above z = 0 is the top of the contents, unless the rim is off in the same way: then the camera is wrong.
    """
    points, normals = image.surface(_SAMPLES)
    is_inside = _looks_in(image, points, size) & is_over(points, size[:2] - 2 * _CLEAR_OF_WALLS)
    floor, highest = _lowest_plane(points[is_inside], normals[is_inside])
    if floor is None or highest < _ON_FLOOR:
        return floor
    rim_as_declared, rim_over_plane = (_rim_error(points, plane, size) for plane in (Table(np.zeros(3)), floor))
    if np.isnan(rim_as_declared):
        return floor if highest < WARN_HEIGHT else None
    # A wrong depth scale changes the rim's height over the floor too, by this share.
    allowed = _ON_FLOOR + size[2] * abs(floor.height) / max(image.eye[2], size[2])
    return floor if rim_over_plane < min(rim_as_declared, allowed + _ON_FLOOR) else None


def found_floor(image: Image, found: Bin) -> Table | None:
    """The floor of a bin that stands on a table at z = 0, or has its floor there. None if it is hidden."""
    points, normals = image.surface(_SAMPLES)
    is_inside = is_over(points, found.sides - 2 * _CLEAR_OF_WALLS)
    floor, highest = _lowest_plane(points[is_inside], normals[is_inside])
    if floor is None or floor.height > found.top - MIN_DEPTH:
        return None
    is_raised_floor = floor.is_broad and floor.height < max(MAX_HEIGHT, found.top / 2) and floor.share > 0.4
    return floor if highest < 1.5 * WARN_HEIGHT or is_raised_floor else None


def shows_contents(image: Image, size: np.ndarray) -> bool:
    """Whether what the camera sees through a declared bin's opening could be in that bin."""
    points = image.points()
    points = points[_looks_in(image, points, size)]
    if len(points) < MIN_POINTS:
        return False
    is_beneath = points[:, 2] < -2 * WARN_HEIGHT
    is_within = is_over(points, size[:2] + _NEAR_WALL) & ~is_beneath & (points[:, 2] < size[2] + _HEAP)
    return bool(is_within.mean() > 0.3 and is_beneath.mean() < 0.1)


def unseen_floor(image: Image) -> Table:
    """A floor at z = 0, with the noise that the image has elsewhere."""
    raw, smooth = image.view.depth[::8, ::8], image.depth[::8, ::8]
    moved = np.abs(raw - smooth)[raw > 0]
    # The median filter moves a typical pixel by 0.6 of the raw noise, and leaves 0.4 of it.
    return Table(np.zeros(3), float(np.median(moved)) * 0.4 / 0.6 if len(moved) else 0.0)


def _looks_in(image: Image, points: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Which points lie on rays that pass through the bin's opening. Those cannot be on the table around it."""
    rays = points - image.eye
    to_rim = max(image.eye[2] - size[2], 0) / np.maximum(-rays[:, 2:], 1e-9)
    return (rays[:, 2] < 0) & is_over(image.eye + rays * to_rim, size)


def _lowest_plane(points: np.ndarray, normals: np.ndarray) -> tuple[Table | None, float]:
    """The lowest roughly level plane among the points, and the z that the higher of its points reach."""
    facing_up = points[normals[:, 2] > _FACING_UP]
    plane = fit_table(facing_up)
    for _ in range(_LAYERS):
        lower = plane and fit_table(facing_up[plane.above(facing_up) < -max(_BOW, 5 * plane.noise)])
        if not lower:
            break
        plane = lower
    if plane is None:
        return None, 0.0
    z = facing_up[np.abs(plane.above(facing_up)) < max(3 * plane.noise, 0.0015), 2]
    if len(z) < MIN_POINTS / 2 or (plane.above(points) < -4 * _ON_FLOOR).mean() > 0.1:
        return None, 0.0
    plane = replace(plane, share=len(z) / len(points))
    if not plane.is_broad:
        plane = replace(plane, plane=np.array([0, 0, np.median(z)]))
    return plane, float(np.percentile(z, 90))


def _rim_error(points: np.ndarray, floor: Table, size: np.ndarray) -> float:
    """How far the walls' tops typically are from the bin's depth above this floor. NaN if no wall is in view."""
    errors = []
    for axis in (0, 1):
        is_along = np.abs(points[:, 1 - axis]) < size[1 - axis] / 2
        for side in (-1, 1):
            outward = side * points[:, axis] - size[axis] / 2
            heights = floor.above(points[is_along & (np.abs(outward) < _NEAR_WALL)])
            if len(heights) >= MIN_POINTS:
                errors.append(abs(np.sort(heights)[-3] - size[2]))
    return float(np.median(errors)) if errors else np.nan
