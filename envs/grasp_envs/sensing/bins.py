"""Finding a bin that nobody declared: a rectangle of thin walls that no camera sees through."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np

from grasp_envs.geometry.transforms import Z, apply, pose, rotation_about
from grasp_envs.sensing.images import Image
from grasp_envs.sensing.rims import (
    BELOW_TOP,
    MIN_LENGTH,
    STEP,
    Rim,
    find_rims,
    is_seen_through,
    likely_yaws,
    line_points,
    top_edges,
)
from grasp_envs.sensing.table import is_over
from grasp_envs.sensing.walls import MAX_THICKNESS, Wall, measure_wall

MIN_DEPTH = 0.025
"""What is shallower is a plate or a lid [m]."""
_MIN_SIDES = (0.15, 0.2)
"""Inside. An open box that is smaller could be picked up [m]."""
_MAX_SIDE = 1.13
"""With its border, the largest workspace [m]."""
_ROUNDED_SHARE = 0.13
"""Of a side, what each rounded corner may take. A round bowl's take more."""
_UNEVEN_SHARE = 0.35
"""How much walls may differ in height, as a share of the highest."""
_MIN_EDGES = 30
_YAWS, _OUTLINES = 2, 3
"""How many of the likeliest are tried."""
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

    def evidence(self) -> float:
        """The length of rim that was seen. Where it has another height than the rest, it counts for less."""
        return sum(
            rim.length_between(*self.limits[1 - axis]) * (1 if abs(rim.top - self.top) < 2 * BELOW_TOP else 0.5)
            for axis, _, rim in self.rims()
        )


def find_bin(images: Sequence[Image], area: np.ndarray) -> Bin | None:
    """The bin around the origin, or else one whose middle is in the `area` about it. The table is near z = 0."""
    edges = np.concatenate([top_edges(image) for image in images])
    if len(edges) < _MIN_EDGES:
        return None
    for yaw in likely_yaws(edges, _YAWS):
        T_turned_grid = pose(rotation_about(Z, -yaw))
        turned = [image.moved(T_turned_grid) for image in images]
        turned_edges = np.column_stack([apply(T_turned_grid, edges[:, :3]), edges[:, 3]])
        rims = [find_rims(turned_edges, axis, turned) for axis in (0, 1)]
        outlines = [
            outline
            for outline in _outlines(rims, turned)
            if _holds_origin(outline) or is_over(outline.limits.mean(axis=1) @ T_turned_grid[:2, :2], area)
        ]
        outlines.sort(key=lambda outline: (_holds_origin(outline), outline.evidence()), reverse=True)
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
        if not all(_can_join(rim, pairs[1 - axis]) for axis in (0, 1) for rim in pairs[axis] if rim):
            continue
        outline = _closed(pairs, float(np.median(tops)) if tops else max(rim.top for rim in present), images)
        if outline and _is_sized(outline.limits[:, 1] - outline.limits[:, 0]) and not _is_divided(outline, rims):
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
    return reaches and rim.length_between(start, end) >= max(MIN_LENGTH, 0.25 * (end - start))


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
            offsets = limits[axis, end] + (2 * end - 1) * STEP * np.arange(25)
            along, heights = np.linspace(*limits[1 - axis], 14)[1:-1], np.linspace(0.02, top - BELOW_TOP, 3)
            probes = line_points(axis, offsets[:, None, None], along[:, None], heights)
            is_possible = is_seen_through(probes, images).any(axis=2).mean(axis=1) < 0.1
            limits[axis, end] = offsets[is_possible.argmax()]
            reaches = [rim.reach[0] <= limits[axis, end] <= rim.reach[1] for rim in pairs[1 - axis] if rim]
            if not (is_possible.any() and all(reaches)):
                return None
    return _Outline(pairs, limits, top)


def _is_sized(sides: np.ndarray) -> bool:
    return bool((np.sort(sides) >= _MIN_SIDES).all() and sides.max() <= _MAX_SIDE)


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
    # Yaws were tried a degree apart. The rims' own slopes give the rest.
    slopes, lengths = zip(*(((2 * axis - 1) * rim.slope, len(rim.seen)) for axis, _, rim in outline.rims()), strict=True)
    turn, middle = float(np.average(slopes, weights=np.array(lengths) ** 3)), outline.limits.mean(axis=1)
    T_outline_bin = pose(rotation_about(Z, turn), (*middle, 0)) @ pose(translation=(*-middle, 0))
    points = apply(np.linalg.inv(T_outline_bin), points)

    walls = {
        (axis, end): measure_wall(points, rim, axis, 2 * end - 1, tuple(outline.limits[1 - axis]))
        for axis, end, rim in outline.rims()
    }
    thin = [wall for wall in walls.values() if wall]
    if len(thin) < max(2, len(walls) - 1):
        return None
    # What was not seen of one wall is taken from the others.
    lean = max((wall.lean for wall in thin if wall.lean is not None), default=0.0)
    typical = Wall(*np.median([(wall.inner, wall.outer, wall.top) for wall in thin], axis=0), lean=None)
    typical = replace(typical, top=max(typical.top, outline.top))
    faces, thickness, tops = np.zeros((3, 2, 2))
    for axis, end in product((0, 1), (0, 1)):
        wall = walls.get((axis, end)) or typical
        inner = wall.inner - (lean if wall.lean is None else wall.lean)
        faces[axis, end] = outline.limits[axis, end] + (2 * end - 1) * inner
        thickness[axis, end], tops[axis, end] = wall.outer - inner, max(wall.top, typical.top)

    sides = faces[:, 1] - faces[:, 0]
    if not _is_sized(sides + 2 * lean) or sides.min() < MIN_LENGTH:
        return None
    center = apply(pose(rotation_about(Z, yaw)) @ T_outline_bin, np.array([*faces.mean(axis=1), 0]))
    return Bin(center[:2], sides, yaw + turn, thickness, tops, len(walls))
