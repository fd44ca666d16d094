"""Actions as the network takes them: one `Example` each, and a `Batch` of many."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from grasp_envs.geometry.transforms import unit
from grasp_envs.grippers.opening import Opening
from grasp_envs.perception.height_map import HeightMap
from grasp_envs.planning import contacts
from grasp_envs.planning.actions import Actions, Placement, features_of
from grasp_envs.planning.clearance import Terrain
from grasp_envs.planning.seals import SEAL_FEATURES
from grasping.models.rule import rule_logits
from grasping.models.scorer import ModelType
from grasping.models.two_stage.images import KERNEL, SceneImages, hand_image, kernel_image

KERNEL_CHANNELS = 6 + 2
"""The gripper's image, and each pixel's x and y."""
FINGER_WIDTH = contacts.FINGER_FEATURES + 2
"""A finger's contacts, and how hard gravity pulls along its way and across it."""
_DOWN_X, _DOWN_Y, _TILT, _SCALE, _OF_THE_TOOL = range(5)
"""Columns of a grasp's features. From the last on come whether it is a cup, its contacts' summary, and its seal."""
PRIOR = _OF_THE_TOOL + 1 + contacts.GRASP_FEATURES + SEAL_FEATURES
"""The last column: the logit that the geometric rule suggests. The network learns what to add to it."""
GRASP_WIDTH = PRIOR + 1
_PRIOR_SLOPES = (0.15, 0.6)
"""Per logit of the rule, below and above 0. It tells good grasps apart much better than poor ones."""
_GRAVITY_SCALE = 2.0
"""So that a tilt of 30° gives about 1, like the other features."""
_STATES_SEEN: dict[ModelType, int] = {"adagrasp": 2, "adagrasp_init_only": 1, "scene_only": 0}
_PLACES = np.stack(np.meshgrid(*[np.linspace(-1, 1, KERNEL, dtype=np.float32)] * 2), axis=-1)
PER_BYTE = np.float32(1 / 128)
_FEATURE_NOISE = 0.07


class Features(NamedTuple):
    """Of N actions, as arrays or as tensors."""

    fingers: Any
    """(N, F, FINGER_WIDTH)"""
    present: Any
    """(N, F, 1): 0 for a row of `fingers` that is only padding."""
    grasp: Any
    """(N, GRASP_WIDTH)"""


class Batch(NamedTuple):
    wide: Any
    near: Any
    """With the gripper's two states laid over the scene."""
    kernel: Any
    features: Features


@dataclass(frozen=True, eq=False, slots=True)
class Example:
    wide: np.ndarray
    near: np.ndarray
    hand: np.ndarray
    kernel: np.ndarray
    fingers: np.ndarray
    """(F, FINGER_FEATURES); none for a cup."""
    grasp: np.ndarray

    @property
    def summary(self) -> np.ndarray:
        return self.grasp[_OF_THE_TOOL + 1 :][: contacts.GRASP_FEATURES]


def examples_at(terrain: Terrain, placements: Sequence[Placement]) -> list[Example]:
    """Anywhere in a scene."""
    fingers, grasps = [], []
    for placement in placements:
        own, summary, seal = features_of(terrain, [placement])
        opening, yaw = placement.opening, np.array([placement.yaw])
        fingers.append(own[0])
        grasps.append(_grasp_features(terrain.observation, yaw, opening.scale, own, summary, seal)[0])
    return _examples(SceneImages(terrain), placements, fingers, grasps)


def examples_of(images: SceneImages, actions: Actions, numbers: np.ndarray) -> list[Example]:
    """Some of a scene's allowed actions, whose features are known already."""
    placements = [actions.placement(number) for number in numbers]
    return _examples(images, placements, actions.fingers[numbers], grasp_features(actions, numbers))


def _examples(images: SceneImages, placements: Sequence[Placement], fingers: Any, grasps: Any) -> list[Example]:
    if not placements:
        return []
    openings, positions, yaws = zip(*placements, strict=True)
    wide, near = (view(np.array(positions), np.array(yaws)) for view in (images.wide, images.near))
    return [
        Example(wide[i], near[i], opening.derived(hand_image), opening.derived(kernel_image), fingers[i], grasps[i])
        for i, opening in enumerate(openings)
    ]


def grasp_features(actions: Actions, numbers: np.ndarray | slice) -> np.ndarray:
    scales = np.array([opening.scale for opening in actions.openings])[actions.opening[numbers]]
    found = (features[numbers] for features in (actions.fingers, actions.summary, actions.seal))
    return _grasp_features(actions.observation, actions.yaws[actions.rotation[numbers]], scales, *found)


def _grasp_features(
    seen: HeightMap,
    yaws: np.ndarray,
    scales: np.ndarray | float,
    fingers: np.ndarray,
    summary: np.ndarray,
    seal: np.ndarray,
) -> np.ndarray:
    x, y, _ = _GRAVITY_SCALE * unit(np.array([*seen.table[:2], -1.0]))  # Gravity's pull across the approach.
    cos, sin, is_cup = np.cos(yaws), np.sin(yaws), not fingers.shape[1]
    columns = np.broadcast_arrays(cos * x + sin * y, cos * y - sin * x, np.hypot(x, y), scales, is_cup)
    prior = (rule_logits(fingers, summary, seal)[:, None] * _PRIOR_SLOPES).max(axis=1, keepdims=True)
    return np.concatenate([np.stack(columns, axis=1), summary, seal, prior], axis=1, dtype=np.float32)


def features(fingers: np.ndarray, present: np.ndarray, grasp: np.ndarray, model_type: ModelType) -> Features:
    """With gravity as each finger feels it, and without what this type of model may not know."""
    if model_type != "adagrasp" or not fingers.shape[1]:  # The fingers' paths give away how the gripper closes.
        fingers, present = np.zeros((len(grasp), 1, contacts.FINGER_FEATURES), np.float32), np.zeros((len(grasp), 1, 1))
    if model_type != "adagrasp":
        grasp = grasp * (np.arange(GRASP_WIDTH) < (_OF_THE_TOOL if model_type == "scene_only" else PRIOR))
    x, y = grasp[:, None, _DOWN_X], grasp[:, None, _DOWN_Y]
    along_x, along_y = fingers[..., contacts.ALONG_X], fingers[..., contacts.ALONG_Y]
    gravity = np.stack([x * along_x + y * along_y, np.abs(y * along_x - x * along_y)], axis=-1)
    return Features(np.concatenate([fingers, gravity], axis=-1), present.astype(np.float32), grasp)


def kernels(images: np.ndarray, model_type: ModelType) -> np.ndarray:
    """From (N, KERNEL, KERNEL, 6) of `kernel_image`."""
    seen = np.arange(6) < 3 * _STATES_SEEN[model_type]
    places = np.broadcast_to(_PLACES, (len(images), KERNEL, KERNEL, 2))
    return np.concatenate([images * (PER_BYTE * seen), places], axis=-1)


def kernels_of(openings: Sequence[Opening], model_type: ModelType) -> np.ndarray:
    return kernels(np.stack([opening.derived(kernel_image) for opening in openings]), model_type)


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
    fingers, grasp = contacts.mirror(fingers, *flips), np.stack([each.grasp for each in examples])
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
        features=features(fingers, present, grasp, model_type),
    )
