"""Learning the values for pushing and digging from whole episodes, by double Q-learning with a target network."""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from grasp_envs.attempt import Attempt
from grasping.models.checkpoint import ValueNetwork
from grasping.models.values import CHOICES, MAX_MOTIONS, Choices
from grasping.replay.store import ReplayStore
from grasping.training.hindsight import TrueState, relabel, targets_in

_MAX_TRANSITIONS = 10_000  # The newest so many of each kind are kept, which bounds the memory.
_MAX_TARGETS = 4  # One episode is relabelled for at most so many objects, or long ones would swamp the rest.
_BATCH = 64  # [transitions]
_LEARNING_RATE = 2e-3  # The same as the grasp network's default.
_DECAY = 0.2  # The weight decay is strong, since transitions are few.
_TARGET_SHARE = 0.02  # How far the target network follows in each step. Being an average, it is also the one that acts.
_READ_AT_ONCE = 64  # [attempts] Stored ones are read in batches, which bounds the memory.


class Transition(NamedTuple):
    taken: np.ndarray  # The features of the choice that was made.
    following: np.ndarray | None  # Those of all choices in the next scene, (K, columns). None if the episode ended.
    ending: float = 0.0  # What is left for later if it did.


class QLearner:
    def __init__(self, discount: float, knows_pushes: bool, start: ValueNetwork | None = None) -> None:
        self._trained = ValueNetwork(discount, knows_pushes)
        if start is not None:
            self._trained.load_state_dict(start.state_dict())
        self.target = copy.deepcopy(self._trained).requires_grad_(False)
        self._adam = torch.optim.AdamW(self._trained.parameters(), _LEARNING_RATE, weight_decay=_DECAY, fused=True)
        self._under_way: dict[int, list[Attempt]] = {}
        self.clearing: deque[Transition] = deque(maxlen=_MAX_TRANSITIONS)
        self.digging: deque[Transition] = deque(maxlen=_MAX_TRANSITIONS)

    def load(self, replay: ReplayStore) -> None:
        """Take in the newest episodes that a buffer holds."""
        ids = replay.labelled(CHOICES)[-_MAX_TRANSITIONS:]
        for start in range(0, len(ids), _READ_AT_ONCE):
            self.add(replay.read(ids[start : start + _READ_AT_ONCE]).values(), ends_the_others=False)
        self.add(())

    def add(self, attempts: Iterable[Attempt], ends_the_others: bool = True) -> None:
        """Take in one epoch's attempts. Hindsight needs an episode whole, and one with no attempt here is over."""
        going_on = set()
        for attempt in (each for each in attempts if CHOICES in each.labels):
            earlier = self._under_way.get(attempt.episode)
            if earlier and earlier[-1].step + 1 != attempt.step:
                self._end(attempt.episode)
            self._under_way.setdefault(attempt.episode, []).append(attempt)
            going_on.add(attempt.episode)
        for episode in [each for each in self._under_way if ends_the_others and each not in going_on]:
            self._end(episode)

    def fit(self, steps: int, rng: np.random.Generator) -> float | None:
        """Take so many gradient steps. The result is their mean loss, or None while no episode has ended."""
        if not (self.clearing or self.digging):
            return None
        trained, target = self._trained.with_gradients(), self.target.with_gradients()
        tasks = [
            (self.clearing, trained.later_lifts, trained.lifts_of, target.lifts_of),
            (self.digging, trained.later_motions, lambda each: -trained.motions_of(each), target.motions_of),
        ]
        losses = []
        for _ in range(steps):
            loss = torch.stack([_loss(_drawn(kept, rng), *functions) for kept, *functions in tasks if kept]).sum()
            self._adam.zero_grad()
            loss.backward()
            self._adam.step()
            for follower, leader in zip(self.target.parameters(), self._trained.parameters(), strict=True):
                follower.lerp_(leader.detach(), _TARGET_SHARE)
            losses.append(loss.item())
        return float(np.mean(losses))

    def _end(self, episode: int) -> None:
        attempts, values = self._under_way.pop(episode), self.target.portable()
        tables = [values.clearing_table(each.capture.top, Choices.from_labels(each.labels)) for each in attempts]
        self.clearing += [Transition(now[0], after) for now, after in pairwise(tables)]
        # The last step counts only if the simulator says that nothing was left after it.
        if attempts[-1].source == "simulation" and attempts[-1].next_capture is None:
            self.clearing.append(Transition(tables[-1][0], None))
        self.digging += self._digging_transitions(attempts, tables)

    def _digging_transitions(self, attempts: list[Attempt], clearing: list[np.ndarray]) -> Iterator[Transition]:
        """Steps that lift the target teach nothing here, since a grasp's score already says how likely that is."""
        states = [state for each in attempts if (state := TrueState.from_labels(each.labels))]
        if not states:  # A robot's log has none.
            return
        values = self.target.portable()
        for target in targets_in(states)[:_MAX_TARGETS]:
            tables = {}
            for step, (attempt, state) in enumerate(zip(attempts, states, strict=True)):
                if state.visible(target):
                    choices, wanted = Choices.from_labels(attempt.labels), state.owners == target
                    digging = values.digging_table(attempt.capture.top, choices, wanted)
                    tables[step] = np.hstack([clearing[step], digging])
            for step, reward, is_last in relabel(states, target, cost_of_losing=MAX_MOTIONS):
                if states[step].lifted != target:
                    yield Transition(tables[step][0], None if is_last else tables[step + 1], ending=-reward - 1)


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
