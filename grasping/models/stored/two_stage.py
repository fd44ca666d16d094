"""How the architecture `two-stage-1` acts. Nothing here needs torch, so that workers and the light install can run it.

A light, fully convolutional network scores every candidate. A larger one then looks again at about the best hundred.
Both see the scene turned into the grasp's frame, so neither has to learn a rotation twice. `Network` joins the layers,
on numpy's arrays or on torch's tensors, and `TwoStageScorer` runs it over a scene.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from grasp_envs.planning.candidates import Candidates, lattice_points
from grasp_envs.planning.segments import parts_under
from grasping.models.scorer import Forecast, ModelType
from grasping.models.stored import two_stage_inputs as inputs
from grasping.models.stored.features import Lattice, clearance_penalty, cross_convolve, features_of, lattice_of
from grasping.models.stored.layers import Layer, Stack
from grasping.models.stored.two_stage_inputs import KERNEL, NEAR_CHANNELS, SCENE_CHANNELS, WIDE, Batch, Example, Rows

Array = Any  # Of numpy or of torch.

HEADS = 5  # Each learns from its own draw of the attempts, so they disagree where attempts were few.
# Columns of `Outputs.endings`. The first two are logits given that the grasp fails.
SLIPPED, COLLIDED, DISTURBED_IF_HELD, DISTURBED_IF_NOT, RAISED, TURNED = range(6)
CROSS_CHANNELS = 8  # The first stage runs on every candidate, so it is narrow.
FIELD = KERNEL + 4  # [pixels of the wide view] The side of the first stage's receptive field.
_VIEW_WIDTH = 48  # How many numbers sum up each of the second stage's two views.
STACKS = {
    # The first stage.
    "scene": Stack(SCENE_CHANNELS, (Layer(CROSS_CHANNELS, 3), Layer(CROSS_CHANNELS, 3))),
    "kernel": Stack(inputs.KERNEL_CHANNELS, (Layer(16), Layer(CROSS_CHANNELS))),
    "coarse_finger": Stack(inputs.FINGER_WIDTH, (Layer(32),)),
    "coarse_head": Stack(CROSS_CHANNELS + 2 * 32 + inputs.GRASP_WIDTH, (Layer(48), Layer(1))),
    # The second. Each view's last convolution covers all that is left of it.
    "wide": Stack(SCENE_CHANNELS + 1, (Layer(12, 4, 2), Layer(24, 3, 2), Layer(24, 4, 2), Layer(_VIEW_WIDTH, 3))),
    "near": Stack(NEAR_CHANNELS + 2, (Layer(16, 4, 2), Layer(24, 3, 2), Layer(24, 3, 2), Layer(_VIEW_WIDTH, 3))),
    "finger": Stack(inputs.FINGER_WIDTH, (Layer(96), Layer(64))),
    "trunk": Stack(2 * _VIEW_WIDTH + 2 * 64 + inputs.GRASP_WIDTH, (Layer(192), Layer(96))),
    **{f"held_{number}": Stack(96, (Layer(32), Layer(1))) for number in range(HEADS)},
    "endings": Stack(96, (Layer(32), Layer(6))),
    "load": Stack(2 * _VIEW_WIDTH, (Layer(4),)),
}  # fmt: skip


_FINE_SHARE = 0.4  # The second stage's share of a logit. It overfits more, so on new attempts a blend does best.
_PENALTY_SHARE = 0.3  # Only so much of the clearance penalty is kept, to break ties among grasps that all look safe.

SURE = 3.5  # With a logit this high in the first round, looking further would change little.
_ROUNDS = np.array([24, 56, 24])  # How many candidates the second stage looks at in each of its three rounds.
_MANY_CANDIDATES = 2500  # Among fewer, as in a search's later passes, the rounds shrink in proportion.
_SMALLEST_ROUND = 8  # They shrink no further than this.
_GROUP_SIDE = 2  # [lattice cells] Candidates of one yaw in such a square are much alike, and form a group.
_SPREAD = 2.0  # An object's nth group waits by this many logits times log(n), so that other objects get a look.

_COARSE_AT_ONCE = 1024  # Few enough candidates to stay in the processor's cache.
_FINE_AT_ONCE = 12  # The same for the second stage.


class Outputs(NamedTuple):
    """What the second stage says of N grasps."""

    held: Array  # (N, HEADS) logits.
    endings: Array  # (N, 6)
    load: Array  # (N, 4): where the gripped object's weight is, and how much. It only teaches the views what matters.

    def joined_with(self, coarse: Array) -> Array:
        """The logits (N,) of both stages together."""
        return _FINE_SHARE * self.held.mean(axis=1) + (1 - _FINE_SHARE) * coarse


@dataclass(frozen=True)
class Network:
    run: Callable[[str, Array], Array]  # It applies the stack of that name.
    # For tensors these two are torch's. All else that is used here, arrays and tensors both have as methods.
    concatenate: Callable[..., Array] = np.concatenate
    amax: Callable[..., Array] = np.amax

    def encode_scene(self, scenes: Array) -> Array:
        """The windows may have any size. Each side shrinks by `FIELD - KERNEL`."""
        return self.run("scene", scenes)

    def encode_gripper(self, images: Array) -> Array:
        return self.run("kernel", images) / KERNEL

    def coarse_head(self, cross: Array, rows: Rows) -> Array:
        """Logits (N,) from the cross convolution of scene and gripper at each grasp."""
        fingers = self._pooled("coarse_finger", rows)
        correction = self.run("coarse_head", self._joined(cross, fingers, rows.grasp))[:, 0]
        return rows.grasp[:, inputs.PRIOR] + correction

    def coarse(self, batch: Batch) -> Array:
        """The first stage on crops. Its convolutions are unpadded, so this is what a whole scene gives there."""
        middle = slice((WIDE - FIELD) // 2, (WIDE + FIELD) // 2)
        scenes = self.encode_scene(batch.wide[:, middle, middle, :SCENE_CHANNELS])
        return self.coarse_head((scenes * self.encode_gripper(batch.kernel)).sum(axis=(1, 2)), batch.rows)

    def fine(self, batch: Batch) -> Outputs:
        views = self._joined(self.run("wide", batch.wide), self.run("near", batch.near))[:, 0, 0].clip(0)
        fingers = self._pooled("finger", batch.rows)
        trunk = self.run("trunk", self._joined(views, fingers, batch.rows.grasp)).clip(0)
        corrections = self._joined(*(self.run(f"held_{number}", trunk) for number in range(HEADS)))
        held = batch.rows.grasp[:, inputs.PRIOR, None] + corrections
        return Outputs(held, self.run("endings", trunk), self.run("load", views))

    def _pooled(self, stack: str, rows: Rows) -> Array:
        """The mean and the most over the fingers, so that their number and order do not matter."""
        fingers = self.run(stack, rows.fingers).clip(0) * rows.present
        mean = fingers.sum(axis=1) / rows.present.sum(axis=1).clip(1)
        return self._joined(mean, self.amax(fingers, axis=1))

    def _joined(self, *parts: Array) -> Array:
        return self.concatenate(parts, axis=-1)


@dataclass(frozen=True, eq=False)
class TwoStageScorer:
    network: Network
    model_type: ModelType
    sure: float = SURE

    def score(self, candidates: Candidates) -> np.ndarray:
        lattice, features = lattice_of(candidates), features_of(candidates)
        fingers, grasps = features.fingers, inputs.grasp_rows(candidates, features)
        penalties = penalties_of(fingers, features.summary)
        coarse = self._first_stage(candidates, lattice, fingers, grasps)

        def both_stages(numbers: np.ndarray) -> np.ndarray:
            examples = inputs.examples_with(candidates.only(numbers), fingers[numbers], grasps[numbers])
            return np.asarray(self._second_stage(examples).joined_with(coarse[numbers]) - penalties[numbers])

        return rescored(candidates, lattice, coarse - penalties, both_stages, self.sure)

    def forecast(self, candidates: Candidates) -> Forecast:
        outputs = self._second_stage(self.examples(candidates))
        endings = expit(outputs.endings)
        slipped, collided = endings[:, SLIPPED], endings[:, COLLIDED]
        return Forecast(
            disagreement=outputs.held - outputs.held.mean(axis=1, keepdims=True),
            slipped=slipped / np.maximum(slipped + collided, 1),
            collided=collided / np.maximum(slipped + collided, 1),
            disturbed_if_held=endings[:, DISTURBED_IF_HELD],
            disturbed_if_not=endings[:, DISTURBED_IF_NOT],
        )

    def examples(self, candidates: Candidates) -> list[Example]:
        return inputs.examples_of(candidates)

    def _first_stage(
        self, candidates: Candidates, lattice: Lattice, fingers: np.ndarray, grasps: np.ndarray
    ) -> np.ndarray:
        cross, logits = self._cross_convolution(candidates, lattice), np.empty(len(candidates), np.float32)
        for start in range(0, len(candidates), _COARSE_AT_ONCE):
            some = slice(start, start + _COARSE_AT_ONCE)
            present = np.ones((*fingers[some].shape[:2], 1))
            rows = inputs.rows_of(fingers[some], present, grasps[some], self.model_type)
            logits[some] = self.network.coarse_head(cross[some], rows)
        return logits

    def _cross_convolution(self, candidates: Candidates, lattice: Lattice) -> np.ndarray:
        """The scene is turned once for each yaw, and encoded only where that yaw has candidates."""
        kernels = self.network.encode_gripper(inputs.kernels_of(candidates.openings, self.model_type))
        cross = np.empty((len(candidates), CROSS_CHANNELS), np.float32)
        for rotation in range(len(lattice.yaws)):
            members, yaw = np.flatnonzero(lattice.rotation == rotation), lattice.yaws[[rotation]]
            cells, openings = lattice.cell[members], candidates.opening[members]
            first, last = cells.min(axis=0), cells.max(axis=0)
            width, height = last - first + FIELD
            middle = lattice_points((first + last) / 2, yaw, lattice.shift)
            window = inputs.scene_windows(candidates.height_map, middle, yaw, (height, width))
            scene = self.network.encode_scene(window * inputs.PER_BYTE)
            cross[members] = cross_convolve(scene, kernels, np.zeros_like(members), openings, cells - first)
        return cross

    def _second_stage(self, examples: list[Example]) -> Outputs:
        batches = (examples[start : start + _FINE_AT_ONCE] for start in range(0, len(examples), _FINE_AT_ONCE))
        parts = [self.network.fine(inputs.batch_of(batch, self.model_type)) for batch in batches]
        return Outputs(*map(np.concatenate, zip(*parts, strict=True)))


def penalties_of(fingers: np.ndarray, summary: np.ndarray) -> np.ndarray:
    """What is taken off the logit of one grasp, or of many. A cup has no penalty."""
    if not fingers.shape[-2]:
        return np.zeros(summary.shape[:-1], np.float32)
    return _PENALTY_SHARE * clearance_penalty(fingers, summary)


def rescored(
    candidates: Candidates, lattice: Lattice, coarse: np.ndarray, fine: Callable[[np.ndarray], np.ndarray], sure: float
) -> np.ndarray:
    """A logit for each candidate, of which the highest have all had the second stage's look: `fine(numbers)`.

    It looks first at the leaders of the best groups, and stops if one of them is `sure`. Otherwise it looks at more
    leaders, and then closer within the groups that it liked.
    """
    groups = _groups(lattice)
    first, second, closer = (_ROUNDS * len(coarse) // _MANY_CANDIDATES).clip(_SMALLEST_ROUND, _ROUNDS)
    leaders = _spread_over_objects(candidates, coarse, _leaders(groups, coarse))
    logits, is_fine = coarse.copy(), np.zeros(len(coarse), bool)

    def look_at(numbers: np.ndarray) -> None:
        if len(numbers):
            logits[numbers], is_fine[numbers] = fine(numbers), True

    look_at(leaders[:first])
    if logits[is_fine].max() < sure:
        look_at(leaders[first:][:second])
        corrections = np.full(len(leaders), -np.inf)
        corrections[groups[is_fine]] = (logits - coarse)[is_fine]
        hopes = np.where(is_fine, -np.inf, coarse + corrections[groups])
        best = np.argsort(-hopes, kind="stable")[:closer]
        look_at(best[np.isfinite(hopes[best])])
    # The rest keep their order, for when the shortlist is all out of reach, but come after the better half of it.
    logits[~is_fine] -= max(coarse[~is_fine].max(initial=-np.inf) - np.median(logits[is_fine]), 0)
    return logits


def _groups(lattice: Lattice) -> np.ndarray:
    """Each candidate's group, numbered from 0 without gaps."""
    x, y = ((lattice.cell - lattice.cell.min(axis=0)) // _GROUP_SIDE).T
    return np.unique((lattice.rotation * (x.max() + 1) + x) * (y.max() + 1) + y, return_inverse=True)[1]


def _leaders(groups: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """The best candidate of each group, best first."""
    order = np.argsort(-logits, kind="stable")
    return order[np.sort(np.unique(groups[order], return_index=True)[1])]


def _spread_over_objects(candidates: Candidates, logits: np.ndarray, best_first: np.ndarray) -> np.ndarray:
    """The same candidates, reordered so that one easy object does not fill the list."""
    parts = parts_under(candidates.height_map, candidates.position[best_first])
    by_part = np.argsort(parts, kind="stable")
    ranks = np.empty(len(parts))
    ranks[by_part] = np.arange(len(parts)) - np.searchsorted(parts[by_part], parts[by_part])
    return best_first[np.argsort(_SPREAD * np.log1p(ranks) - logits[best_first], kind="stable")]
