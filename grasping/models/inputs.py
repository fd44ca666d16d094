"""What the network is shown: the height map's raw values, turned into a grasp's frame, and the tool's shape.

The first stage gets a `Window` for each yaw, and the second gets `Crops` for each grasp. Images are bytes with their
channels last, since a million of them may wait in memory to be learned from. Nothing here needs torch.

Stored policies act by these numbers. A network that is shown anything else is a new architecture.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from grasp_envs.grippers import opening as columns
from grasp_envs.grippers.opening import NOTHING, Opening
from grasp_envs.kernels import kernel
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.planning.candidates import STRIDE, Candidates, grasp_heights
from grasp_envs.planning.clearance import cautious_heights, grown, lowest_heights
from grasp_envs.planning.segments import segments_of
from grasping.models.scorer import ModelType

# The first stage.
WINDOW_PIXEL = STRIDE / 2  # [m] Its first layer halves the resolution, which leaves one pixel for each candidate.
TAPS = 9  # The side of the kernel that the tool's shape is turned into.
TAP_SPACING = 2  # [lattice cells] So that kernel spans 14 cm, which is as wide as a hand opens.
ENCODER_MARGIN = 3  # [lattice cells] The scene's encoder has no padding, and loses so many on each side.
WINDOW_CHANNELS = 4  # Relief, height above the table, what was not seen, and obstacles.
WINDOW_ZEROS = (128, 0, 0, 0)  # Their bytes on a bare table.
HAND_CHANNELS = 6
COARSE_NUMBERS = 11
_MARGIN = TAPS // 2 * TAP_SPACING + ENCODER_MARGIN  # [lattice cells] With it, the receptive field is 19 cm wide.
_RELIEF_BLUR = 9  # [cells] Relief is the height less its mean over such a square.

# The second stage.
FINGER_SHAPE = (16, 24)  # [pixels] A finger's crop, across and along its way.
CUP_SHAPE = (24, 24)
WIDE_SIDE = 24  # [pixels]
NEAR_CHANNELS = 5  # Height, unseen space, gaps, obstacle, and the tool's underside.
WIDE_CHANNELS = 5  # Height above the grasp and above the table, obstacle, and the segments under the grasp.
PART_NUMBERS = 12
# A grasp's plain numbers are those of `_grasp_numbers`, of `_clearances`, and of `_moments` for each of those segments.
GRASP_NUMBERS, CLEARANCE_NUMBERS, SEGMENT_NUMBERS = slice(0, 9), slice(9, 11), slice(11, 27)
FINE_NUMBERS = SEGMENT_NUMBERS.stop
FULL = 100  # Crops hold signed bytes. This one stands for all of a mask.
_FINGER_PIXEL = 0.003  # [m] So a finger's crop is 48 mm wide and 72 mm long.
_BEHIND_PAD = 0.018  # [m] It starts this far behind the pad, where the finger itself comes down.
_CUP_PIXELS = 12  # A cup's diameter in its crop, so that the lip is always in the same place.
_WIDE_PIXEL = 0.012  # [m] So the wide crop spans 29 cm, and shows where most objects end.
_WIDE_BLUR = 5  # [cells]
# The wide crop's masks of the part and of the heap under the grasp. A bottle's neck is a part of its own, and all that
# touches is one heap, so the object is somewhere between the two.
_SEGMENT_CHANNELS = (3, 4)

# Heights that the second stage chooses between, from the one at which geometry puts the tool.
_FINGER_LIFTS = np.array([0.0, 0.004, 0.01])  # [m] Higher is safer from what the camera has misplaced.
_CUP_PRESSES = np.array([0.0, 0.1, 0.2])  # [diameters] Deeper is surer to reach it. Bellows give way by 0.5.
HEIGHTS = len(_FINGER_LIFTS)
MISFIT_UNITS = np.array([0.005, 0.15])  # [m], [rad] What counts as 1 in the second stage's guess at a hand's misfit.


class Window(NamedTuple):
    """One turned view of a scene, and N candidates that lie on its lattice."""

    images: np.ndarray  # (1, rows, columns, WINDOW_CHANNELS) bytes. `joined_windows` stacks more.
    hands: np.ndarray  # (openings, TAPS², HAND_CHANNELS)
    taps: np.ndarray  # (N, TAPS²) The pixels of the encoded image, counted row by row, that each one's kernel lies on.
    opening: np.ndarray  # (N,)
    numbers: np.ndarray  # (N, COARSE_NUMBERS)


class Crops(NamedTuple):
    """N grasps by one tool. Its F *parts* are its fingers, or the one cup."""

    near: np.ndarray  # (N, F, rows, columns, NEAR_CHANNELS) bytes, each in its part's own frame.
    parts: np.ndarray  # (N, F, PART_NUMBERS)
    wide: np.ndarray  # (N, WIDE_SIDE, WIDE_SIDE, WIDE_CHANNELS) bytes.
    numbers: np.ndarray  # (N, FINE_NUMBERS)

    @property
    def is_cup(self) -> bool:
        return self.near.shape[2:4] == CUP_SHAPE


class Batch(NamedTuple):
    """The `Crops` of N grasps by any tools. Its P parts are numbered with all fingers first, and then all cups."""

    fingers: np.ndarray  # (fingers, *FINGER_SHAPE, NEAR_CHANNELS) bytes.
    cups: np.ndarray  # (cups, *CUP_SHAPE, NEAR_CHANNELS) bytes.
    parts: np.ndarray  # (P, PART_NUMBERS)
    slots: np.ndarray  # (N, most parts) The numbers of each grasp's parts. A tool with fewer repeats its own.
    shares: np.ndarray  # (N, most parts, 1) Their weights in a mean, which are 0 for the repeats.
    wide: np.ndarray
    numbers: np.ndarray


class Example(NamedTuple):
    """One grasp at any height, as both stages see it."""

    window: Window
    crops: Crops
    level: int  # Which of the second stage's answers is for that height.

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in (*self.window, *self.crops))


def examples_of(candidates: Candidates, model_type: ModelType) -> list[Example]:
    if not len(candidates):
        return []
    lowest, levels = at_lowest(candidates)
    crops = crops_of(lowest, model_type)
    return [
        Example(window_of(lowest.only([number]), model_type), Crops(*(each[[number]] for each in crops)), level)
        for number, level in enumerate(levels.tolist())
    ]


def at_lowest(candidates: Candidates) -> tuple[Candidates, np.ndarray]:
    """For grasps at any heights: the candidates that they are a level of, and those levels."""
    z, lowest = candidates.position[:, 2], np.empty(len(candidates))
    for number in np.unique(candidates.opening):
        own = candidates.opening == number
        poses = candidates.position[own, :2], candidates.yaw[own]
        lowest[own] = grasp_heights(candidates.height_map, candidates.openings[number], *poses)
    offsets = _offsets(candidates.openings[0])
    levels = np.abs((z - lowest)[:, None] - offsets).argmin(axis=1)
    return candidates.raised(-offsets[levels]), levels


def height_offsets(candidates: Candidates) -> np.ndarray:
    """(N, `HEIGHTS`): what each of the second stage's answers adds to a candidate's z [m]; NaN if it collides."""
    opening, (xy, z) = candidates.openings[0], np.hsplit(candidates.position, [2])
    offsets = np.tile(_offsets(opening), (len(candidates), 1))
    if opening.is_cup:
        room = z - lowest_heights(candidates.height_map, opening, xy, candidates.yaw)[:, None]
        offsets[-offsets > room.clip(0)] = np.nan
    return offsets


def _offsets(opening: Opening) -> np.ndarray:
    return -_CUP_PRESSES * opening.width if opening.is_cup else _FINGER_LIFTS


# The first stage.


def window_of(candidates: Candidates, model_type: ModelType) -> Window:
    """The candidates must all have one yaw, and lie on one lattice."""
    height_map, turn = candidates.height_map, np.exp(1j * candidates.yaw[0])
    places = candidates.position[:, :2] @ [1, 1j] / turn  # To turn a point is to multiply complex numbers.
    corner = complex(places.real.min(), places.imag.min())
    x, y = (np.rint(each / STRIDE).astype(int) for each in ((places - corner).real, (places - corner).imag))
    width, height = x.max() + 1 + 2 * _MARGIN, y.max() + 1 + 2 * _MARGIN

    # The first layer reads 4 × 4 pixels around each lattice point.
    first, step = (corner - (_MARGIN * STRIDE + 1.5 * WINDOW_PIXEL) * (1 + 1j)) * turn, turn * WINDOW_PIXEL / CELL
    origin = height_map.cell(np.array([first.real, first.imag]))
    image = cv2.warpAffine(
        height_map.derived(_coarse_image),
        np.array([[step.real, -step.imag, origin[0]], [step.imag, step.real, origin[1]]]),
        (2 * width + 2, 2 * height + 2),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    row, steps = width - 2 * ENCODER_MARGIN, np.arange(TAPS) * TAP_SPACING
    taps = (y * row + x)[:, None] + (steps[:, None] * row + steps).ravel()

    cells, z = height_map.nearest_cells(candidates.position[:, :2]), candidates.position[:, 2]
    depths = [
        np.tanh((each[cells] * HEIGHT_UNIT - z) / 0.03) for each in (height_map.height, height_map.derived(_tops))
    ]
    hands = np.stack([_as_seen(each, model_type).derived(_hand_taps) for each in candidates.openings])
    numbers = np.column_stack([*depths, _grasp_numbers(candidates, model_type)]).astype(np.float32)
    return Window(image[None], hands, taps, candidates.opening, numbers)


def joined_windows(windows: Sequence[Window]) -> Window:
    """Windows of one size as one, whose taps count the pixels of all its images in turn."""
    images, hands, taps, opening, numbers = map(np.concatenate, zip(*windows, strict=True))
    rows, columns = np.array(images.shape[1:3]) // 2 - 1 - 2 * ENCODER_MARGIN
    owners = np.repeat(np.arange(len(windows)), [len(each.opening) for each in windows])
    first_hands = np.cumsum([0, *(len(each.hands) for each in windows)])
    return Window(images, hands, taps + (owners * rows * columns)[:, None], opening + first_hands[owners], numbers)


def _coarse_image(height_map: HeightMap) -> np.ndarray:
    height = height_map.height.astype(np.float32)
    relief = height - cv2.blur(height, (_RELIEF_BLUR, _RELIEF_BLUR))
    unseen = height_map.maps[1] if height_map.gaps is None else height_map.maps[1].clip(0, 128) + 127 * height_map.gaps
    channels = [
        128 + 20 * np.sign(relief) * np.sqrt(np.abs(relief)),
        (height - height_map.table_height) / 2,
        unseen,
        _obstacles(height_map),
    ]
    return cv2.merge([each.clip(0, 255).astype(np.uint8) for each in channels])


def _obstacles(height_map: HeightMap) -> np.ndarray:
    return (height_map.kind == Kind.OBSTACLE) * np.uint8(255)


def _tops(height_map: HeightMap) -> np.ndarray:
    return grown(height_map.height, round(STRIDE / CELL))


def _hand_taps(opening: Opening) -> np.ndarray:
    """For each tap: how low the tool comes and how much its tips cover, open and closed; and the tap's place."""
    block = round(TAP_SPACING * STRIDE / CELL)
    blocks = opening.window(TAPS * block).reshape(2, TAPS, block, TAPS, block) * np.float32(HEIGHT_UNIT)
    lowest, tips = np.exp(-blocks.min(axis=(2, 4)).clip(0) / 0.05), 2 * (blocks < 0.02).mean(axis=(2, 4))
    places = np.array(np.meshgrid(*[np.linspace(-1.5, 1.5, TAPS)] * 2))
    return np.vstack([lowest, tips, places]).reshape(HAND_CHANNELS, -1).T.astype(np.float32)


# The second stage.


def crops_of(candidates: Candidates, model_type: ModelType) -> Crops:
    height_map, (xy, z) = candidates.height_map, np.hsplit(candidates.position, [2])
    tools = [_as_seen(each, model_type).derived(_parts_of_tool) for each in candidates.openings]
    centres, headings, undersides, rows = (np.stack(each)[candidates.opening] for each in zip(*tools, strict=True))
    turn, middle, z = np.exp(1j * candidates.yaw), height_map.cell(xy) @ [1, 1j], z[:, 0] / HEIGHT_UNIT

    near = np.empty((*undersides.shape, NEAR_CHANNELS), np.int8)
    near[..., -1] = undersides
    _cut_near(
        height_map.derived(_near_image),
        middle[:, None] + turn[:, None] * centres / CELL,
        turn[:, None] * headings / CELL,
        z,
        near,
    )
    wide = np.empty((len(z), WIDE_SIDE, WIDE_SIDE, WIDE_CHANNELS), np.int8)
    segments = segments_of(height_map).labels
    _cut_wide(height_map.derived(_wide_image), segments, middle, turn * _WIDE_PIXEL / CELL, z, wide)

    gravity = 2 * (candidates.gravity[:, :2] @ [1, 1j])[:, None] * np.abs(headings) / headings  # In each part's frame.
    parts = np.dstack([gravity.real, gravity.imag, rows]).astype(np.float32)
    clearances = np.zeros((len(z), 2)) if model_type == "scene_only" else _clearances(candidates)
    moments = [_moments(wide, channel) for channel in _SEGMENT_CHANNELS]
    numbers = np.column_stack([_grasp_numbers(candidates, model_type), clearances, *moments]).astype(np.float32)
    return Crops(near, parts, wide, numbers)


def batch_of(groups: Sequence[Crops]) -> Batch:
    """The grasps keep their order."""
    hands, cups = ([each for each in groups if each.is_cup == kind] for kind in (False, True))
    sizes = [len(each.near) for each in groups]
    is_cup = np.repeat([each.is_cup for each in groups], sizes)
    counts = np.repeat([each.near.shape[1] for each in groups], sizes)[:, None]
    order, first = np.argsort(is_cup, kind="stable"), np.empty_like(counts)
    first[order] = np.cumsum(counts[order], axis=0) - counts[order]
    places = np.arange(counts.max())

    def near(own: Sequence[Crops], shape: tuple[int, int]) -> np.ndarray:
        none = np.zeros((0, *shape, NEAR_CHANNELS), np.int8)
        return np.concatenate([none, *(each.near.reshape(-1, *shape, NEAR_CHANNELS) for each in own)])

    return Batch(
        fingers=near(hands, FINGER_SHAPE),
        cups=near(cups, CUP_SHAPE),
        parts=np.concatenate([each.parts.reshape(-1, PART_NUMBERS) for each in hands + cups]),
        slots=first + places % counts,
        shares=((places < counts) / counts).astype(np.float32)[..., None],
        wide=np.concatenate([each.wide for each in groups]),
        numbers=np.concatenate([each.numbers for each in groups]),
    )


def mirrored(batch: Batch) -> Batch:
    """The mirror image of each grasp, with y for -y in its own frame and in each part's."""
    parts, numbers = batch.parts.copy(), batch.numbers.copy()
    parts[:, 1:6:2] *= -1  # The y of gravity, of the part's way, and of the way to the grasp point.
    numbers[:, GRASP_NUMBERS][:, 1] *= -1  # The y of gravity.
    numbers[:, SEGMENT_NUMBERS][:, 1::8] *= -1  # The y of each segment's middle.
    fingers, cups, wide = (each[:, ::-1].copy() for each in (batch.fingers, batch.cups, batch.wide))
    return batch._replace(fingers=fingers, cups=cups, parts=parts, wide=wide, numbers=numbers)


class _ToolParts(NamedTuple):
    """The F crops of a tool at one opening. Places are complex numbers x + iy in the grasp's frame [m]."""

    centres: np.ndarray  # (F,)
    headings: np.ndarray  # (F,) From one pixel to the next along a row.
    undersides: (
        np.ndarray
    )  # (F, rows, columns) bytes: `FULL` at the fingertips' height, and 0 where nothing is overhead.
    numbers: np.ndarray  # (F, PART_NUMBERS - 2)


def _parts_of_tool(opening: Opening) -> _ToolParts:
    fingers = opening.fingers.astype(float)
    if opening.is_cup:
        shape, centres, headings = CUP_SHAPE, np.zeros(1, complex), np.full(1, opening.width / _CUP_PIXELS, complex)
        numbers = np.zeros((1, PART_NUMBERS - 2))
    else:
        shape = FINGER_SHAPE
        pads, ways = fingers[:, :2] @ [1, 1j], fingers[:, columns.DIRECTION_X : columns.DIRECTION_Y + 1] @ [1, 1j]
        centres, headings = pads + ways * (shape[1] * _FINGER_PIXEL / 2 - _BEHIND_PAD), ways * _FINGER_PIXEL
        to_centre = -pads / ways / 0.03
        sizes = fingers[:, [columns.HALF_WIDTH, columns.TRAVEL, columns.TURN]] / [0.01, 0.04, 0.4]
        tips = fingers[:, columns.TIP_HEIGHTS :: 2] / 0.01
        numbers = np.column_stack([ways.real, ways.imag, to_centre.real, to_centre.imag, sizes, tips])
    offsets = np.arange(shape[1]) - (shape[1] - 1) / 2 + 1j * (np.arange(shape[0])[:, None] - (shape[0] - 1) / 2)
    side = opening.undersides.shape[-1]
    cells = (centres[:, None, None] + headings[:, None, None] * offsets) / CELL + (side + 1) / 2 * (1 + 1j)
    row, column = (np.rint(each).astype(int).clip(0, side + 1) for each in (cells.imag, cells.real))
    underside = np.pad(opening.undersides[0], 1, constant_values=NOTHING)[row, column] * HEIGHT_UNIT
    return _ToolParts(centres, headings, (FULL * np.exp(-underside.clip(0) / 0.04)).astype(np.int8), numbers)


def _near_image(height_map: HeightMap) -> np.ndarray:
    gaps = np.zeros_like(height_map.kind) if height_map.gaps is None else FULL * height_map.gaps
    unseen, obstacles = (2 * height_map.maps[1]).clip(0, FULL), FULL * (height_map.kind == Kind.OBSTACLE)
    return cv2.merge([each.astype(np.float32) for each in (height_map.height, unseen, gaps, obstacles)])


def _wide_image(height_map: HeightMap) -> np.ndarray:
    channels = height_map.height, height_map.height - height_map.table_height, FULL * (height_map.kind == Kind.OBSTACLE)
    return cv2.blur(cv2.merge([each.astype(np.float32) for each in channels]), (_WIDE_BLUR, _WIDE_BLUR))


def _clearances(candidates: Candidates) -> np.ndarray:
    """(N, 2): how much higher the tool would have to stop if everything were 2 mm wider, and about 6 mm wider."""
    room = np.empty((len(candidates), 2))
    for number in np.unique(candidates.opening):
        members = np.flatnonzero(candidates.opening == number)
        members = members[np.argsort(candidates.yaw[members], kind="stable")]
        xy, z = candidates.position[members, :2], candidates.position[members, 2]
        room[members] = (
            cautious_heights(candidates.height_map, candidates.openings[number], xy, candidates.yaw[members]) - z
        ).T
    return 2 * np.tanh(room / 0.015)


def _moments(wide: np.ndarray, channel: int) -> np.ndarray:
    """(N, 8): the middle and the size of one segment under each grasp. Layers are slow to learn such averages."""
    mask, height = (wide[..., each].reshape(len(wide), -1) / np.float32(FULL) for each in (channel, 1))
    steps = (np.arange(WIDE_SIDE, dtype=np.float32) - (WIDE_SIDE - 1) / 2) * _WIDE_PIXEL / 0.03
    places = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    area, volume = mask.sum(axis=1, keepdims=True) + 0.1, 3 * (mask * height).sum(axis=1, keepdims=True)
    middle, reach = mask @ places / area, np.sqrt(mask @ places**2 / area)
    lever = np.linalg.norm(middle, axis=1, keepdims=True)
    return np.hstack([middle, lever, reach, np.log(area) - 3, volume / area, np.log1p(volume) - 3])


@kernel(fastmath=True)
def _cut_near(image: np.ndarray, centres: np.ndarray, steps: np.ndarray, z: np.ndarray, out: np.ndarray) -> None:
    """Fill all but the last channel of `out`, by bilinear interpolation. `centres` and `steps` are in cells."""
    count, parts, rows, width, _ = out.shape
    for i in range(count):
        for f in range(parts):
            for r in range(rows):
                for c in range(width):
                    at = centres[i, f] + steps[i, f] * complex(c - (width - 1) / 2, r - (rows - 1) / 2)
                    x, y = min(max(at.real, 0), image.shape[1] - 1.001), min(max(at.imag, 0), image.shape[0] - 1.001)
                    left, top = np.uint64(x), np.uint64(y)
                    right, bottom, u, v = (
                        left + np.uint64(1),
                        top + np.uint64(1),
                        np.float32(x - left),
                        np.float32(y - top),
                    )
                    for k in range(NEAR_CHANNELS - 1):
                        upper = image[top, left, k] + u * (image[top, right, k] - image[top, left, k])
                        lower = image[bottom, left, k] + u * (image[bottom, right, k] - image[bottom, left, k])
                        value = upper + v * (lower - upper)
                        out[i, f, r, c, k] = _byte(_squeezed(value - z[i]) if k == 0 else value)


@kernel(fastmath=True)
def _cut_wide(
    image: np.ndarray, labels: np.ndarray, centres: np.ndarray, steps: np.ndarray, z: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(out)):
        own_row, own_column = _nearest(image.shape[:2], centres[i])
        for r in range(WIDE_SIDE):
            for c in range(WIDE_SIDE):
                at = centres[i] + steps[i] * complex(c - (WIDE_SIDE - 1) / 2, r - (WIDE_SIDE - 1) / 2)
                row, column = _nearest(image.shape[:2], at)
                out[i, r, c, 0] = _byte(_squeezed((image[row, column, 0] - z[i]) / 3))
                out[i, r, c, 1] = _byte(image[row, column, 1] / 2)
                out[i, r, c, 2] = _byte(image[row, column, 2])
                solid = _byte(min(12 * image[row, column, 1], FULL))
                for level, channel in enumerate(_SEGMENT_CHANNELS):
                    out[i, r, c, channel] = solid * (labels[level, row, column] == labels[level, own_row, own_column])


@kernel(inline="always")
def _squeezed(height: float) -> float:
    """Half a millimetre counts at the fingertips' height, and hardly at all far from it. This fits both in a byte."""
    return 12 * height / math.sqrt(abs(height) + 8)


@kernel(inline="always")
def _nearest(shape: tuple[int, int], at: complex) -> tuple[np.uint64, np.uint64]:
    return np.uint64(min(max(at.imag + 0.5, 0), shape[0] - 1)), np.uint64(min(max(at.real + 0.5, 0), shape[1] - 1))


@kernel(inline="always")
def _byte(value: float) -> np.int8:
    return np.int8(math.floor(min(max(value + 0.5, -128), 127)))


# What both stages are told.


def _grasp_numbers(candidates: Candidates, model_type: ModelType) -> np.ndarray:
    """(N, 9): gravity's x and y, the height above the table, how rough the map is, and five numbers about the tool."""
    height_map, (x, y, z) = candidates.height_map, candidates.position.T
    a, b, c = height_map.table
    tools = np.array([_tool_numbers(_as_seen(each, model_type)) for each in candidates.openings])
    above_table = np.sqrt(((z - (a * x + b * y + c)) * -candidates.gravity[:, 2]).clip(0) / 0.03)
    roughness = np.full(len(z), height_map.derived(_roughness))
    return np.column_stack([2 * candidates.gravity[:, :2], above_table, roughness, tools[candidates.opening]])


def _tool_numbers(opening: Opening) -> list[float]:
    force = math.log(opening.force / 20) if opening.force else 0.0
    return [opening.width / 0.04, opening.is_cup, max(len(opening.fingers) - 2, 0), opening.dip / 0.01, force]


def _roughness(height_map: HeightMap) -> float:
    """It tells a noisy camera from a good one. Along y, a tilted map is sampled as the view from above is."""
    bends = np.abs(np.diff(height_map.height, 2, axis=0))[height_map.kind[1:-1] == Kind.TARGET]
    return float(bends.clip(0, 4).mean()) if len(bends) else 0.0


def _as_seen(opening: Opening, model_type: ModelType) -> Opening:
    """The tool with only as much of its shape as this type of model may see."""
    if model_type == "adagrasp":
        return opening
    return opening.derived(_only_open if model_type == "adagrasp_init_only" else _only_width)


def _only_open(opening: Opening) -> Opening:
    fingers = opening.fingers.copy()
    fingers[:, columns.TRAVEL :] = 0
    return replace(opening, dip=0.0, undersides=opening.undersides[[0, 0]], fingers=fingers)


def _only_width(opening: Opening) -> Opening:
    """A cup of that diameter, or two points that far apart."""
    fingers = np.zeros((0 if opening.is_cup else 2, columns.FINGER_COLUMNS), np.float32)
    fingers[:, columns.DIRECTION_X] = [1, -1][: len(fingers)]
    fingers[:, columns.PAD_X] = -fingers[:, columns.DIRECTION_X] * opening.width / 2
    return replace(opening, dip=0.0, undersides=np.full((2, 2, 2), NOTHING, np.int16), fingers=fingers, force=0.0)
