"""The network as a `Scorer`, in numpy. Simulator workers act with it, and they never load torch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from grasp_envs.planning.actions import Actions, Placement
from grasp_envs.planning.clearance import Terrain
from grasping.models.caution import caution
from grasping.models.scorer import Forecast, ModelType
from grasping.models.two_stage import network
from grasping.models.two_stage.coarse import coarse_logits
from grasping.models.two_stage.images import SceneImages
from grasping.models.two_stage.inputs import Example, batch_of, examples_at, examples_of
from grasping.models.two_stage.network import Answers, Network
from grasping.models.two_stage.shortlist import rescored

SURE = 3.5
"""With a logit this high, looking further would change little."""
_CAUTION = 0.3
"""The share of the first architecture's costs that is kept, to break ties among grasps that all look safe."""
_AT_ONCE = 12
"""Second-stage examples. Their windows then stay in the processor's cache."""


@dataclass(frozen=True, eq=False)
class TwoStageScorer:
    network: Network
    model_type: ModelType
    sure: float = SURE

    def score(self, actions: Actions) -> np.ndarray:
        if not len(actions):
            return np.zeros(0, np.float32)
        images, costs = SceneImages(actions.terrain), costs_of(actions.fingers, actions.summary)
        coarse = coarse_logits(self.network, self.model_type, images, actions)

        def fine(numbers: np.ndarray) -> np.ndarray:
            answers = self._answers(examples_of(images, actions, numbers))
            return np.asarray(answers.joined_with(coarse[numbers]) - costs[numbers])

        return rescored(actions, coarse - costs, fine, self.sure)

    def forecast(self, actions: Actions, numbers: np.ndarray) -> Forecast:
        answers = self._answers(examples_of(SceneImages(actions.terrain), actions, numbers))
        endings = expit(answers.endings)
        slipped, collided = endings[:, network.SLIPPED], endings[:, network.COLLIDED]
        return Forecast(
            disagreement=answers.held - answers.held.mean(axis=1, keepdims=True),
            slipped=slipped / np.maximum(slipped + collided, 1),
            collided=collided / np.maximum(slipped + collided, 1),
            disturbed_if_held=endings[:, network.DISTURBED_IF_HELD],
            disturbed_if_not=endings[:, network.DISTURBED_IF_NOT],
        )

    def examples(self, terrain: Terrain, placements: Sequence[Placement]) -> list[Example]:
        return examples_at(terrain, placements)

    def _answers(self, examples: list[Example]) -> Answers:
        batches = (examples[start : start + _AT_ONCE] for start in range(0, len(examples), _AT_ONCE))
        parts = [self.network.fine(batch_of(batch, self.model_type)) for batch in batches]
        return Answers(*map(np.concatenate, zip(*parts, strict=True)))


def costs_of(fingers: np.ndarray, summary: np.ndarray) -> np.ndarray:
    """In logits, for one action or for many. A cup has none."""
    return _CAUTION * caution(fingers, summary) if fingers.shape[-2] else np.zeros(summary.shape[:-1], np.float32)
