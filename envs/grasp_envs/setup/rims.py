"""Finding the long, straight top edges that may be a bin's rims, and measuring the walls under them.

`bins.find_bin` calls, in order, `top_edges`, `likely_yaws`, `has_long_rim`, `find_rims` and `measure_wall`. The table
is near z = 0. From `has_long_rim` on, the frame is turned so that the bin's walls cross its x and y axes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import cv2
import numpy as np

from grasp_envs.perception.images import Image

# Finding rims.

STATION_STEP = 0.02  # [m] A rim is followed in steps of this length.
BELOW_TOP = 0.012  # [m] What is no further than this below a rim's top is part of it.
MIN_RIM_LENGTH = 0.1  # [m] An edge of which less was seen is not a rim.

# [m] Stations are the middles of the steps along a rim, as far from the origin as the largest bin can reach.
_STATIONS = np.arange(-1 + STATION_STEP / 2, 1, STATION_STEP)
_LONG_RIM_STEPS = 8  # Even of the smallest bin, one rim is seen for this many steps.
_BLOCKS = 8000  # An image is cut into about this many blocks of pixels, and each gives one point.
_EDGE_HEIGHTS = (0.015, 0.95)  # [m] Only edges between these heights above the table are looked at.
_DROP = 0.015  # [m] Beside an edge, the surface is at least this much lower.
_LANE = 0.006  # [m] Edges are counted in parallel lanes this wide. A rim may stray by a lane or two.
_VOTERS = 600  # At most this many edge points vote on the bin's yaw.
_MAX_RIMS = 6  # At most this many rims are followed across each axis.
_GAP_STEPS = 3  # A rim ends where the camera sees through this many steps in a row.
_PROBE_HEIGHT = 0.6  # Gaps are looked for at this share of a rim's height, since sensors lose parts of a thin top.
_PROBE_OFFSETS = np.linspace(-0.015, 0.015, 5)  # [m] Gaps are looked for this far to each side, since walls are bowed.
_RAGGED = 0.2  # A rim's height may stray by this share, since sensors lose parts of a thin top.
_SEEN_THROUGH = 0.012  # [m] A point is free if the camera sees this far past it.


@dataclass(frozen=True, eq=False)
class Rim:
    """A level line that crosses the x or the y axis at a right angle."""

    offset: float
    """Where the rim crosses that axis [m]."""
    top: float
    """The z of the rim [m]."""
    slope: float
    """How much its offset changes for each metre along it."""
    seen: np.ndarray
    """The stations at which it was seen, in rising order [m]."""
    reach: tuple[float, float]
    """How far it may go on, unseen: beyond these the camera shows that there is none [m]."""
    is_cut: bool
    """Whether it is only where a wall leaves the view, so that the true top is higher."""

    def length_between(self, start: float, end: float) -> float:
        """The length of the rim that was seen between two places along it [m]."""
        return STATION_STEP * int(np.searchsorted(self.seen, end) - np.searchsorted(self.seen, start))


def top_edges(image: Image, views: int) -> np.ndarray:
    """The points at the top of a drop, as (N, 4): x, y, z, and 1 for those at the image's border or else 0.

    Several `views` fill one another's gaps, so each is sampled more coarsely.
    """
    step = min(image.stride(_BLOCKS // min(views, 2)), *image.depth.shape)
    rows, columns = _nearest_in_blocks(image, step)
    points = image.points_at(rows, columns)
    z = points[..., 2].clip(-1, 1).astype(np.float32)
    z[image.large_holes[rows, columns]] = -1
    at_border = np.ones(z.shape, bool)
    at_border[2:-2, 2:-2] = False
    # Where a wall leaves the view there is no drop behind it, only its steep face.
    block_width = step * image.depth[rows, columns] / image.view.intrinsics[0, 0]
    drops = z - cv2.erode(z, np.ones((5, 5), np.uint8)) > np.where(at_border, 2 * block_width, _DROP)
    is_top = z > cv2.dilate(z, np.ones((5, 5), np.uint8)) - BELOW_TOP
    is_near = np.hypot(points[..., 0], points[..., 1]) < _STATIONS[-1] - STATION_STEP
    is_edge = drops & is_top & is_near & (z > _EDGE_HEIGHTS[0]) & (z < _EDGE_HEIGHTS[1])
    return np.column_stack([points[is_edge], at_border[is_edge]])


def likely_yaws(edges: np.ndarray, count: int) -> list[float]:
    """The turns, within ±45°, at which most edges line up along the axes: a Hough transform [rad]."""
    angles = np.radians(np.arange(-45, 135))
    lanes = round(2 / _LANE)
    voters = edges[:: len(edges) // _VOTERS + 1, :2]
    lane = ((voters @ [np.cos(angles), np.sin(angles)] + 1) / _LANE).astype(int) + lanes * np.arange(len(angles))
    votes = np.bincount(lane.ravel(), minlength=lanes * len(angles)).reshape(-1, lanes).astype(np.float32)
    peaks = np.maximum(cv2.blur(votes, (2, 1)) - cv2.blur(votes, (12, 1)), 0)
    strength = (peaks**2).sum(axis=1).reshape(2, 90).sum(axis=0)
    yaws = []
    for _ in range(count):
        best = int(strength.argmax())
        yaws.append(float(angles[best]))
        strength[np.arange(best - 6, best + 7) % 90] = 0
    return yaws


def has_long_rim(edges: np.ndarray) -> bool:
    """A quick test, which most scenes without a bin fail: do edges line up along an axis, at one height?"""
    for axis, shift in product((0, 1), (0, 0.5)):
        lane = ((edges[:, axis] + 1) / (2 * _LANE) + shift).astype(int)
        layer = np.where(edges[:, 3] > 0, 0, edges[:, 2] / (2 * BELOW_TOP) + shift + 1).astype(int)
        station = ((edges[:, 1 - axis] + 1) / STATION_STEP).astype(int)
        cells = np.unique((lane * (layer.max() + 1) + layer) * len(_STATIONS) + station)
        if np.bincount(cells // len(_STATIONS)).max() >= _LONG_RIM_STEPS:
            return True
    return False


def find_rims(edges: np.ndarray, axis: int, images: Sequence[Image]) -> list[Rim]:
    """The longest rims that cross this axis, in order along it."""
    crests = list(_crests(edges, axis))
    if not crests:
        return []
    offsets, tops = np.array([(crest.offset, crest.top) for crest in crests]).T[:, :, None, None]
    probes = line_points(axis, offsets + _PROBE_OFFSETS[:, None], _STATIONS, _PROBE_HEIGHT * tops)
    is_free = is_seen_through(probes, images)
    rims = [_longest_stretch(crest, free.all(axis=0)) for crest, free in zip(crests, is_free, strict=True)]
    return sorted((rim for rim in rims if STATION_STEP * len(rim.seen) >= MIN_RIM_LENGTH), key=lambda rim: rim.offset)


def line_points(axis: int, offset: np.ndarray | float, along: np.ndarray, z: np.ndarray | float) -> np.ndarray:
    """The points (..., 3) on lines that cross this axis."""
    return np.stack(np.broadcast_arrays(*((offset, along) if axis == 0 else (along, offset)), z), axis=-1)


def is_seen_through(points: np.ndarray, images: Sequence[Image]) -> np.ndarray:
    """Which points some camera sees past, so that no wall can be there."""
    is_free = np.zeros(points.shape[:-1], bool)
    for image in images:
        distance, pixel = image.project(points)
        is_free |= (pixel >= 0) & (image.view.depth.flat[pixel] > distance + _SEEN_THROUGH)
    return is_free


def _nearest_in_blocks(image: Image, step: int) -> tuple[np.ndarray, np.ndarray]:
    """The row and column of each block's nearest pixel. Unlike even sampling, this never misses a thin rim."""
    depth = np.where(image.large_holes, np.float32(np.inf), image.depth) if image.large_holes.any() else image.depth
    height, width = depth.shape[0] // step, depth.shape[1] // step
    bands = depth[: height * step, : width * step].reshape(height, step, -1)
    band = np.arange(height)[:, None]
    columns = bands.min(axis=1).reshape(height, width, step).argmin(axis=2) + step * np.arange(width)
    return bands[band, :, columns].argmin(axis=2) + step * band, columns


def _crests(edges: np.ndarray, axis: int) -> Iterator[Rim]:
    """Rims along the lanes that hold the longest runs of edges, not yet checked for gaps."""
    edges = edges[np.argsort(-edges[:, 2])]
    lane = ((edges[:, axis] + 1) / _LANE).astype(int)
    station = ((edges[:, 1 - axis] + 1) / STATION_STEP).astype(int)
    occupied = np.zeros((round(2 / _LANE), len(_STATIONS)), np.uint8)
    occupied[lane, station] = 1
    # The lane's own length breaks ties between the three lanes that a rim counts for.
    widened = cv2.dilate(occupied, np.ones((3, 1), np.uint8))
    lengths = STATION_STEP * (widened.sum(axis=1) + 0.01 * occupied.sum(axis=1))
    for _ in range(_MAX_RIMS):
        best = int(lengths.argmax())
        if lengths[best] < MIN_RIM_LENGTH:
            return
        lengths[max(best - 3, 0) : best + 4] = 0
        near = np.flatnonzero(np.abs(lane - best) <= 2)
        stations, highest = np.unique(station[near], return_index=True)
        if rim := _crest(edges[near[highest]], _STATIONS[stations], axis):
            yield rim


def _crest(edges: np.ndarray, stations: np.ndarray, axis: int) -> Rim | None:
    """The rim at the height that most stations share, given the highest edge at each."""
    z, at_border = edges[:, 2], edges[:, 3] > 0
    is_cut = bool(at_border.mean() > 0.75)
    if is_cut:
        top = float(np.percentile(z, 80))
    else:
        alike = np.abs(z[~at_border, None] - z[~at_border]) < BELOW_TOP / 2
        top = float(z[~at_border][alike[alike.sum(axis=1).argmax()]].mean())
    is_on = (np.abs(z - top) < max(BELOW_TOP, _RAGGED * top)) | at_border
    if STATION_STEP * is_on.sum() < MIN_RIM_LENGTH:
        return None
    offsets = edges[is_on, axis]
    along = stations[is_on] - stations[is_on].mean()
    slope = float(along @ offsets / (along @ along))
    return Rim(float(np.sort(offsets)[len(offsets) // 2]), top, slope, stations[is_on], (-1.0, 1.0), is_cut)


def _longest_stretch(rim: Rim, is_free: np.ndarray) -> Rim:
    """The part of a rim between gaps that was seen most. `is_free` is for each of the `_STATIONS`."""
    seen = np.searchsorted(_STATIONS, rim.seen)
    is_free[seen] = False
    in_gap = cv2.morphologyEx(is_free.view(np.uint8), cv2.MORPH_OPEN, np.ones((_GAP_STEPS, 1), np.uint8)).ravel() > 0
    stretch = np.cumsum(in_gap)
    is_kept = (stretch == np.bincount(stretch[seen]).argmax()) & ~in_gap
    start, end = _STATIONS[is_kept][[0, -1]].tolist()
    return replace(rim, seen=rim.seen[is_kept[seen]], reach=(start - STATION_STEP / 2, end + STATION_STEP / 2))


# Measuring the wall under a rim: its thickness, lip, taper and height.

MAX_WALL_THICKNESS = 0.06  # [m] What is wider at the top is a box, and not a wall.

_STRIP = 0.005  # [m] A wall's top is followed across in strips this wide.
_LIP = 0.03  # [m] A wall may stick out down to this far below its top.
_CORNER = 0.03  # [m] This much is left out at each end, where the next wall begins or the corner is rounded.
_TAPERS = np.tan(np.radians(np.arange(0, 21, 2)))  # The slopes from upright that are tried for a wall's inner face.
_FACE = 0.004  # [m] Points this close to a wall's inner face lie on it.
_BARE_STATIONS = 2  # Floor counts as seen beside a wall if it shows at this many stations.
_ALL_ALONG = 80  # [%] What runs along this share of a wall is the wall itself, and nothing that leans on it.
_BOWED = 0.02  # [m] Real walls are bowed by up to this, so floor may show behind a face that leans less.
_MARGIN = 0.003  # [m] This much is added to each side of a wall, for the gaps between sampled points.


@dataclass(frozen=True)
class Wall:
    """An upright slab that covers a real wall. Its faces are distances outward from the rim's line [m]."""

    inner: float
    outer: float
    top: float
    lean: float | None
    """How much further in than its top its foot is, if its inner face was seen [m]."""


def measure_wall(points: np.ndarray, rim: Rim, axis: int, side: int, ends: tuple[float, float]) -> Wall | None:
    """The wall on the low (-1) or high (1) `side` of a bin, from dense points, or None if its top is too wide."""
    outward, along = side * (points[:, axis] - rim.offset), points[:, 1 - axis]
    is_near = (np.abs(outward) < 1.5 * MAX_WALL_THICKNESS) & (along > ends[0] + _CORNER) & (along < ends[1] - _CORNER)
    outward, z = outward[is_near], points[is_near, 2]
    station = ((along[is_near] - ends[0]) / STATION_STEP).astype(int)

    on_top = np.abs(z - rim.top) < BELOW_TOP
    if not on_top.any():
        return None

    def shows_floor(start: float, end: float) -> bool:
        """Whether floor is seen between these distances. No wall stands there, though a book may lean there."""
        return len(set(station[(z <= BELOW_TOP) & (outward > start) & (outward < end)])) >= _BARE_STATIONS

    inner, outer = _band(outward[on_top], station[on_top])
    innermost = np.full(station.max() + 1, outer)
    np.minimum.at(innermost, station[on_top], outward[on_top])
    inner_all_along = float(np.percentile(innermost[np.unique(station[on_top])], _ALL_ALONG))
    if shows_floor(inner + _STRIP, inner_all_along):
        inner = inner_all_along
    if inner < -MAX_WALL_THICKNESS or outer - inner > MAX_WALL_THICKNESS:
        return None
    on_lip = (z > max(rim.top - _LIP, rim.top / 2)) & (z < rim.top + BELOW_TOP)
    outer = max(outer, _band(outward[on_lip], station[on_lip])[1])
    is_wall = (outward >= inner) & (outward <= outer) & (np.abs(z - rim.top) < _LIP)
    top = float(np.percentile(z[is_wall], 98)) if is_wall.any() else rim.top

    is_below = (z > BELOW_TOP) & (z < rim.top - BELOW_TOP)
    inward, down = inner - outward[is_below], rim.top - z[is_below]
    lean = _measure_lean(inward, down, station[is_below], rim.top, len(set(station[on_top])))
    if lean and lean > _BOWED and shows_floor(inner - lean / 3, inner):
        lean = None
    return Wall(inner - _MARGIN, outer + _MARGIN, max(top, rim.top) + _MARGIN, lean)


def _band(outward: np.ndarray, station: np.ndarray) -> tuple[float, float]:
    """From where to where these points form a band, along at least half of the rim's line."""
    middle = round(1.5 * MAX_WALL_THICKNESS / _STRIP) + 1
    strip = np.floor(outward / _STRIP).astype(int) + middle
    occupied = np.zeros((2 * middle + 1, station.max() + 1), bool)
    occupied[strip, station] = True
    lengths = (occupied | np.roll(occupied, 1, axis=0)).sum(axis=1)
    fullest = middle - 2 + int(lengths[middle - 2 : middle + 3].argmax())
    run = np.cumsum(lengths < 0.5 * lengths[fullest])
    in_band = (run[strip] == run[fullest]) | (run[strip + 1] == run[fullest])
    inner, outer = np.percentile(outward[in_band], [1, 99]) if in_band.any() else (0, 0)
    return float(inner), float(outer)


def _measure_lean(
    inward: np.ndarray, down: np.ndarray, station: np.ndarray, height: float, stations: int
) -> float | None:
    """How much further in than its top a wall's foot is, or None if too little of its inner face was seen.

    The face is the slope that most points lie on. They are given by how far `inward` and `down` they are from the
    top's inner edge. `stations` is the number of stations at which the top was seen.
    """
    if not len(down):
        return None
    # The face may start a little off the top's edge: under a lip, or where the edge is rounded.
    starts = np.array([-2, -1, 0, 1]) * _FACE
    some = slice(None, None, len(down) // 300 + 1)
    misses = np.abs(inward[some] - starts[:, None, None] - _TAPERS[:, None] * down[some])
    votes = np.maximum(1 - misses / _FACE, 0).sum(axis=2)
    start, taper = np.unravel_index(votes.argmax(), votes.shape)
    beyond = inward - starts[start] - _TAPERS[taper] * down
    on_face = np.abs(beyond) < _FACE
    # Contents may line up too, but only low down, or only at one height.
    if len(set(station[on_face & (down < height / 2)])) <= 0.4 * stations:
        return None
    if np.ptp(np.percentile(down[on_face], [25, 75])) < (height - 2 * BELOW_TOP) / 6:
        return None
    return max(float(starts[start] + _TAPERS[taper] * height + np.percentile(beyond[on_face], 90)), 0.0)
