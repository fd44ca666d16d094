"""Learning `Values` from whole episodes, by double Q-learning with a target network."""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from grasp_envs.attempt import Attempt
from grasping.models.layers import NumpyStacks
from grasping.models.torch_layers import TorchStacks
from grasping.models.values.choices import CHOICES
from grasping.models.values.learned import STACKS, Values
from grasping.replay.store import ReplayStore
from grasping.training.transitions import Recorded, Transition

_MOST_TRANSITIONS = 10_000
"""Of each kind. The newest are kept."""
_BATCH, _LEARNING_RATE, _DECAY = 64, 2e-3, 0.2
_TARGET_SHARE = 0.02
"""How far the target network follows in each step. Being an average, it is also the one to act with."""
_READ_AT_ONCE = 64


class QLearner:
    def __init__(self, discount: float, knows_pushes: bool, start: Values | None = None) -> None:
        self._trained = TorchStacks(STACKS)
        if start and isinstance(start.run, NumpyStacks):
            self._trained.load_state_dict({name: torch.tensor(each) for name, each in start.run.weights.items()})
        self._target = copy.deepcopy(self._trained).requires_grad_(False)
        self._discount, self._knows_pushes = discount, knows_pushes
        self._adam = torch.optim.AdamW(self._trained.parameters(), _LEARNING_RATE, weight_decay=_DECAY, fused=True)
        self._under_way: dict[int, list[Attempt]] = {}
        self.clearing: deque[Transition] = deque(maxlen=_MOST_TRANSITIONS)
        self.digging: deque[Transition] = deque(maxlen=_MOST_TRANSITIONS)

    def values(self) -> Values:
        return Values(copy.deepcopy(self._target).in_numpy(), self._discount, self._knows_pushes)

    def load(self, replay: ReplayStore) -> None:
        ids = replay.labelled(CHOICES)[-_MOST_TRANSITIONS:]
        for start in range(0, len(ids), _READ_AT_ONCE):
            self.take_in(replay.read(ids[start : start + _READ_AT_ONCE]).values(), ends_the_others=False)
        self.take_in(())

    def take_in(self, attempts: Iterable[Attempt], ends_the_others: bool = True) -> None:
        """Hindsight needs an episode whole. One that has no attempt among an epoch's is over."""
        going_on = set()
        for attempt in (each for each in attempts if CHOICES in each.labels):
            earlier = self._under_way.get(attempt.episode)
            if earlier and earlier[-1].step + 1 != attempt.step:
                self._end(attempt.episode)
            self._under_way.setdefault(attempt.episode, []).append(attempt)
            going_on.add(attempt.episode)
        for episode in [each for each in self._under_way if ends_the_others and each not in going_on]:
            self._end(episode)

    def _end(self, episode: int) -> None:
        recorded = Recorded(self._under_way.pop(episode))
        self.clearing += recorded.for_clearing()
        self.digging += recorded.for_digging()

    def fit(self, steps: int, rng: np.random.Generator) -> float | None:
        """The mean loss, or None while no episode has ended."""
        trained, target = (self._in_torch(stacks) for stacks in (self._trained, self._target))
        tasks = [
            (self.clearing, trained.later_lifts, trained.lifts_of, target.lifts_of),
            (self.digging, trained.later_motions, lambda each: -trained.motions_of(each), target.motions_of),
        ]
        losses = []
        for _ in range(steps if self.clearing or self.digging else 0):
            loss = torch.stack([_loss(_drawn(kept, rng), *functions) for kept, *functions in tasks if kept]).sum()
            self._adam.zero_grad()
            loss.backward()
            self._adam.step()
            for follower, leader in zip(self._target.parameters(), self._trained.parameters(), strict=True):
                follower.lerp_(leader.detach(), _TARGET_SHARE)
            losses.append(loss.item())
        return float(np.mean(losses)) if losses else None

    def _in_torch(self, stacks: TorchStacks) -> Values:
        return Values(lambda name, features: stacks[name](features), self._discount, self._knows_pushes)


def _drawn(transitions: Sequence[Transition], rng: np.random.Generator) -> list[Transition]:
    return [transitions[number] for number in rng.integers(len(transitions), size=_BATCH)]


def _loss(
    batch: Sequence[Transition],
    later: Callable[[Tensor], Tensor],
    preference: Callable[[Tensor], Tensor],
    value: Callable[[Tensor], Tensor],
) -> Tensor:
    """What is left for `later` should be the target network's `value` of the next choice that the other prefers."""
    tables = [each.taken[None] if each.following is None else each.following for each in batch]
    shape = max(each.shape for each in tables)
    following = torch.from_numpy(np.stack([np.resize(each, shape) for each in tables]))  # Padded with its own rows.
    with torch.no_grad():
        values = value(following[range(len(batch)), preference(following).argmax(dim=1)])
    has_ended, endings = torch.tensor([each.following is None for each in batch]), [each.ending for each in batch]
    targets = torch.where(has_ended, torch.tensor(endings), values)
    return huber_loss(later(torch.from_numpy(np.stack([each.taken for each in batch]))), targets, delta=2.0)
