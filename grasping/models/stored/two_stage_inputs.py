"""What `two-stage-1` sees of a candidate: an `Example`, and a `Batch` of many.

Images are uint8, indexed [y, x, channel], and turned into the grasp's own frame.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from grasp_envs.geometry.transforms import unit
from grasp_envs.grippers.opening import Opening
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.planning.candidates import STRIDE, Candidates
from grasp_envs.planning.segments import parts_of, parts_under
from grasping.models.scorer import ModelType
from grasping.models.stored.features import Features, features_of
from grasping.models.stored.finger_features import ALONG_X, ALONG_Y, FINGER_FEATURES, GRASP_FEATURES, mirror
from grasping.models.stored.rule import rule_logits
from grasping.models.stored.seal_features import SEAL_FEATURES

WIDE = 36  # [pixels of one `STRIDE`] The wide view's side: 29 cm, which holds most objects whole.
SCENE_CHANNELS = 4  # Two ranges of height, obstacles, and unseen space.
_LOW = (0.0, 0.03)  # [m] The first range, above the table, shows flat things finely.
_ALL = (0.0, 0.2)  # [m] The second shows all but the tallest.
_CELLS_PER_STRIDE = round(STRIDE / CELL)

NEAR = 32  # [pixels] The near view's side: 13 cm, which holds a common hand's fingers.
NEAR_CHANNELS = 4  # Two ranges of height, unseen space, and the object under the grasp.
_NEAR_PIXEL = 2 * CELL  # [m]
_AT_TIPS = (-0.008, 0.024)  # [m] The first range, above the grasp point, shows what the pads will touch.
_AT_HAND = (-0.04, 0.088)  # [m] The second shows what lies below the tips, and beside the rest of the hand.
_UNSEEN = (0.0, 0.04)  # [m] The range that the depth of unseen space is shown in.

KERNEL = 16  # [pixels of one `STRIDE`] The side of the gripper's image for the cross convolution.
KERNEL_CHANNELS = 6 + 2  # The gripper's image, and each pixel's x and y.
_UNDERSIDE_REACH = np.array([0.02, 0.06, 0.15], np.float32)  # [m] The gripper is shown at three scales of height.
_PLACES = np.stack(np.meshgrid(*[np.linspace(-1, 1, KERNEL, dtype=np.float32)] * 2), axis=-1)
# How many of the gripper's two states, open and closed, each type of model may see.
_STATES_SEEN: dict[ModelType, int] = {"adagrasp": 2, "adagrasp_init_only": 1, "scene_only": 0}


FINGER_WIDTH = FINGER_FEATURES + 2  # A finger's features, and how hard gravity pulls along its way and across it.
# Columns of a grasp's row. From the last on come whether it is a cup, its fingers' summary, and its seal.
_DOWN_X, _DOWN_Y, _TILT, _SCALE, _OF_THE_TOOL = range(5)
PRIOR = _OF_THE_TOOL + 1 + GRASP_FEATURES + SEAL_FEATURES  # The last column is the logit that the rule suggests.
GRASP_WIDTH = PRIOR + 1
_PRIOR_SLOPES = (0.15, 0.6)  # Per logit of the rule, below and above 0. It ranks good grasps better than poor ones.
_GRAVITY_SCALE = 2.0  # A tilt of 30° then gives about 1, like the other features.
PER_BYTE = np.float32(1 / 128)  # Images then range from 0 to 2.
_FEATURE_NOISE = 0.07  # The standard deviation that training adds to the features, against overfitting.


@dataclass(frozen=True, eq=False, slots=True)
class Example:
    wide: np.ndarray
    near: np.ndarray
    hand: np.ndarray
    kernel: np.ndarray
    fingers: np.ndarray  # (F, FINGER_FEATURES). A cup has none.
    grasp: np.ndarray  # (GRASP_WIDTH,)

    @property
    def summary(self) -> np.ndarray:
        return self.grasp[_OF_THE_TOOL + 1 :][:GRASP_FEATURES]


class Rows(NamedTuple):
    """The features of N grasps as the network takes them, as arrays or as tensors."""

    fingers: Any  # (N, F, FINGER_WIDTH)
    present: Any  # (N, F, 1): 0 for a row of `fingers` that is only padding.
    grasp: Any  # (N, GRASP_WIDTH)


class Batch(NamedTuple):
    wide: Any
    near: Any  # With the gripper's two states laid over the scene.
    kernel: Any
    rows: Rows


def examples_of(candidates: Candidates) -> list[Example]:
    features = features_of(candidates)
    return examples_with(candidates, features.fingers, grasp_rows(candidates, features))


def examples_with(candidates: Candidates, fingers: np.ndarray, grasps: np.ndarray) -> list[Example]:
    """The examples of candidates whose finger features and `grasp_rows` are known already."""
    wide, near = _wide_views(candidates), _near_views(candidates)
    openings = [candidates.openings[number] for number in candidates.opening]
    return [
        Example(wide[i], near[i], opening.derived(_hand_image), opening.derived(_kernel_image), fingers[i], grasps[i])
        for i, opening in enumerate(openings)
    ]


def grasp_rows(candidates: Candidates, features: Features) -> np.ndarray:
    """(N, GRASP_WIDTH): all that is known of each candidate as a whole."""
    x, y, _ = _GRAVITY_SCALE * unit(np.array([*candidates.height_map.table[:2], -1.0]))
    cos, sin = np.cos(candidates.yaw), np.sin(candidates.yaw)
    scales = np.array([opening.scale for opening in candidates.openings])[candidates.opening]
    is_cup = candidates.openings[0].is_cup
    columns = np.broadcast_arrays(cos * x + sin * y, cos * y - sin * x, np.hypot(x, y), scales, is_cup)
    prior = np.maximum(*np.multiply.outer(_PRIOR_SLOPES, rule_logits(*features)))[:, None]
    return np.concatenate([np.stack(columns, axis=1), features.summary, features.seal, prior], axis=1, dtype=np.float32)


def rows_of(fingers: np.ndarray, present: np.ndarray, grasp: np.ndarray, model_type: ModelType) -> Rows:
    """The features with gravity as each finger feels it, and without what this type of model may not know."""
    if model_type != "adagrasp" or not fingers.shape[1]:  # The fingers' paths give away how the gripper closes.
        fingers, present = np.zeros((len(grasp), 1, FINGER_FEATURES), np.float32), np.zeros((len(grasp), 1, 1))
    if model_type != "adagrasp":
        grasp = grasp * (np.arange(GRASP_WIDTH) < (_OF_THE_TOOL if model_type == "scene_only" else PRIOR))
    x, y = grasp[:, None, _DOWN_X], grasp[:, None, _DOWN_Y]
    along_x, along_y = fingers[..., ALONG_X], fingers[..., ALONG_Y]
    gravity = np.stack([x * along_x + y * along_y, np.abs(y * along_x - x * along_y)], axis=-1)
    return Rows(np.concatenate([fingers, gravity], axis=-1), present.astype(np.float32), grasp)


def batch_of(
    examples: Sequence[Example],
    model_type: ModelType,
    flips: np.ndarray | None = None,
    rng: np.random.Generator | None = None,
) -> Batch:
    """`flips`, (2, N), mirrors scene and gripper together along x and along y. `rng` adds noise to the features."""
    flips = np.zeros((2, len(examples)), bool) if flips is None else flips
    steps = np.where(flips, -1, 1).T.tolist()

    def images(name: str) -> np.ndarray:
        return np.stack([getattr(each, name)[::y, ::x] for each, (x, y) in zip(examples, steps, strict=True)])

    fingers = np.zeros((len(examples), *max(each.fingers.shape for each in examples)), np.float32)
    present = np.zeros((*fingers.shape[:2], 1))
    for i, each in enumerate(examples):
        fingers[i, : len(each.fingers)], present[i, : len(each.fingers)] = each.fingers, 1
    fingers, grasp = mirror(fingers, *flips), np.stack([each.grasp for each in examples])
    grasp[:, [_DOWN_X, _DOWN_Y]] *= steps
    if rng is not None:
        for values in (fingers, grasp):
            values += _FEATURE_NOISE * rng.standard_normal(values.shape, np.float32)
    hands = images("hand")
    hands[..., _STATES_SEEN[model_type] :] = 0
    return Batch(
        wide=images("wide") * PER_BYTE,
        near=np.concatenate([images("near"), hands], axis=-1) * PER_BYTE,
        kernel=kernels(images("kernel"), model_type),
        rows=rows_of(fingers, present, grasp, model_type),
    )


def kernels(images: np.ndarray, model_type: ModelType) -> np.ndarray:
    """The gripper encoder's input, from (N, KERNEL, KERNEL, 6) of `_kernel_image`."""
    seen = np.arange(6) < 3 * _STATES_SEEN[model_type]
    places = np.broadcast_to(_PLACES, (len(images), KERNEL, KERNEL, 2))
    return np.concatenate([images * (PER_BYTE * seen), places], axis=-1)


def kernels_of(openings: Sequence[Opening], model_type: ModelType) -> np.ndarray:
    return kernels(np.stack([opening.derived(_kernel_image) for opening in openings]), model_type)


def scene_windows(height_map: HeightMap, xy: np.ndarray, yaws: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """(N, *shape, SCENE_CHANNELS) around these positions, at one pixel a `STRIDE`."""
    return _scene_at(height_map, _cells(height_map, xy, yaws, shape, STRIDE))


def _wide_views(candidates: Candidates) -> np.ndarray:
    """The scene's channels, and the part that lies under each grasp."""
    cells = _cells(candidates.height_map, candidates.position[:, :2], candidates.yaw, (WIDE, WIDE), STRIDE)
    return np.concatenate([_scene_at(candidates.height_map, cells), _own_part(candidates, cells)[..., None]], axis=-1)


def _near_views(candidates: Candidates) -> np.ndarray:
    height_map = candidates.height_map
    cells = _cells(height_map, candidates.position[:, :2], candidates.yaw, (NEAR, NEAR), _NEAR_PIXEL)
    height, unseen = (
        _sample(units, cells, cv2.INTER_LINEAR) * np.float32(HEIGHT_UNIT) for units in height_map.maps[:2]
    )
    height -= candidates.position[:, 2, None, None].astype(np.float32)
    channels = [_shown(height, _AT_TIPS), _shown(height, _AT_HAND), _shown(unseen, _UNSEEN)]
    return np.stack([*channels, _own_part(candidates, cells)], axis=-1)


def _scene_at(height_map: HeightMap, cells: np.ndarray) -> np.ndarray:
    return _sample(height_map.derived(_scene_image), (cells + 0.5) / _CELLS_PER_STRIDE - 0.5, cv2.INTER_LINEAR)


def _own_part(candidates: Candidates, cells: np.ndarray) -> np.ndarray:
    own = parts_under(candidates.height_map, candidates.position)
    parts = _sample(candidates.height_map.derived(_target_parts), cells, cv2.INTER_NEAREST)
    return (parts == own[:, None, None]) * np.uint8(255)


def _scene_image(height_map: HeightMap) -> np.ndarray:
    height = (height_map.ceiling - height_map.table_height) * np.float32(HEIGHT_UNIT)
    kinds = [(height_map.kind == kind) * np.uint8(255) for kind in (Kind.OBSTACLE, Kind.UNKNOWN)]
    image = cv2.merge([_shown(height, _LOW), _shown(height, _ALL), *kinds])
    return cv2.resize(image, None, fx=1 / _CELLS_PER_STRIDE, fy=1 / _CELLS_PER_STRIDE, interpolation=cv2.INTER_AREA)


def _target_parts(height_map: HeightMap) -> np.ndarray:
    return np.where(height_map.kind == Kind.TARGET, parts_of(height_map), -1).astype(np.int16)


def _cells(height_map: HeightMap, xy: np.ndarray, yaws: np.ndarray, shape: tuple[int, int], pixel: float) -> np.ndarray:
    """(N, *shape, 2): the column and row under each pixel of windows whose x runs along each yaw."""
    y, x = ((np.arange(side) - (side - 1) / 2) * (pixel / CELL) for side in shape)
    offsets = (x + 1j * y[:, None]).astype(np.complex64)
    middles = (height_map.cell(xy) @ [1, 1j]).astype(np.complex64)
    turns = np.exp(1j * yaws).astype(np.complex64)  # To turn a point is to multiply complex numbers.
    points = middles[:, None, None] + turns[:, None, None] * offsets
    return points[..., None].view(np.float32)


def _kernel_image(opening: Opening) -> np.ndarray:
    """(KERNEL, KERNEL, 6): how low the open, then the closed, gripper reaches over each stride, at three scales."""
    heights = opening.window(KERNEL * _CELLS_PER_STRIDE)[:, None] * np.float32(HEIGHT_UNIT)
    return _averaged((1 - heights / _UNDERSIDE_REACH[:, None, None]).clip(0, 1), KERNEL)


def _hand_image(opening: Opening) -> np.ndarray:
    """(NEAR, NEAR, 2): how low the open and the closed gripper reach, to lay over the near view."""
    heights = opening.window(round(NEAR * _NEAR_PIXEL / CELL)) * np.float32(HEIGHT_UNIT)
    return _averaged((1 - heights / _AT_HAND[1]).clip(0, 1), NEAR)


def _averaged(channels: np.ndarray, side: int) -> np.ndarray:
    block = channels.shape[-1] // side
    means = channels.reshape(-1, side, block, side, block).mean(axis=(2, 4))
    return np.ascontiguousarray(np.rint(255 * means).astype(np.uint8).transpose(1, 2, 0))


def _shown(values: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    low, high = limits
    return ((values - low) * (255 / (high - low))).clip(0, 255).astype(np.uint8)


def _sample(image: np.ndarray, places: np.ndarray, interpolation: int) -> np.ndarray:
    """The image at (N, H, W, 2) columns and rows. The image's edge goes on beyond it."""
    flat = cv2.remap(image, places.reshape(len(places), -1, 2), None, interpolation, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(flat).reshape(*places.shape[:3], *image.shape[2:])
