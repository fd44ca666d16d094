"""Learning from the replay buffer."""

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from loky import cpu_count
from scipy.special import expit
from torch.nn.functional import huber_loss

from grasp_envs.attempt import Attempt
from grasping.models.architectures import DEFAULT, import_model
from grasping.models.calibration import ScoreCalibration
from grasping.models.checkpoint import Checkpoint
from grasping.models.devices import has_fast_bfloat16, pick_device
from grasping.planner.policy import Policy
from grasping.replay.store import ReplayStore
from grasping.training.examples import Batch, Examples
from grasping.training.metrics import mean
from grasping.training.optimization import Optimization
from grasping.training.q_learning import QLearner
from grasping.training.rehearsal import Rehearsal
from grasping.training.settings import PUSHING_DISCOUNT, Settings
from grasping.training.siblings import Siblings

_DECAY_ATTEMPTS, _MOST_DECAY = 8000, 4.0
"""Weight decay is the first over the buffer's size: like a prior, it counts for less as attempts come in."""
_REHEARSAL_ATTEMPTS = 5000
"""Rehearsal fades likewise, and ends once the buffer holds this many."""
_REHEARSAL_WEIGHT = 0.3
_CALIBRATION_ATTEMPTS = 8000
_VALIDATION_ATTEMPTS, _VALIDATION_BATCH = 4000, 128
_PRELOADED_ATTEMPTS, _MOST_PRELOADERS = 5000, 16
_LEAST_PRIORITY = 0.5
_VALUE_STEPS = 3
"""In an epoch, for each episode that is under way."""


@dataclass(frozen=True)
class Losses:
    samples: int = 0
    loss: float | None = None
    positive_score: float | None = None
    negative_score: float | None = None
    value_loss: float | None = None
    train_seconds: float = 0.0
    train_processor_seconds: float = 0.0
    """Of the calling thread."""


class Learner:
    def __init__(
        self,
        settings: Settings,
        replay: ReplayStore,
        rng: np.random.Generator,
        start: Checkpoint | None = None,
        continues: bool = False,
        interrupted: Callable[[], object] = lambda: False,
    ) -> None:
        """`continues` says that `start` is this run's own."""
        self._settings, self._replay, self._rng, self._interrupted = settings, replay, rng, interrupted
        self._device = pick_device(settings.gpu)
        torch.manual_seed(settings.seed)
        model_class = import_model(settings.model) if settings.model else DEFAULT
        self.model = (start.model if start else model_class(settings.model_type)).to(self._device).eval()
        self._optimization = Optimization(self.model, settings.learning_rate, is_loaded=start is not None)
        self._optimization.trained.train()
        self._examples = Examples(replay, self.model, settings.cache_mb)
        self._rehearsal = Rehearsal(copy.deepcopy(self.model)) if start else None
        self.calibration = self._first_calibration = start.calibration if start else ScoreCalibration()
        self._recent = np.zeros((0, 2))
        """The logit and the success of recent attempts."""
        if start and start.training and continues:
            self._restore(start.training)
        elif start and start.training:
            self._optimization.restore_adam(start.training)
        self._siblings = Siblings(self._rehearsal.teacher, replay) if self._rehearsal else None
        self._values, self._q_learner = start.values if start else None, None
        if settings.learns_values and not settings.collect_only:
            discount = PUSHING_DISCOUNT if settings.discount is None else settings.discount
            self._q_learner = QLearner(discount, settings.pushes, self._values)
            self._q_learner.load(replay)

    def take_in(self, attempts: Sequence[Attempt], examples: Sequence[Any]) -> None:
        """Add attempts to the buffer, with the examples that a worker made of them, if it did."""
        self._replay.extend(attempts)
        self._examples.add(attempts, examples)

    def preload(self) -> None:
        """Worth it only with many attempts and cores to spare."""
        if len(self._replay) >= _PRELOADED_ATTEMPTS and cpu_count() > 2:
            self._examples.preload(min(cpu_count(), _MOST_PRELOADERS), self._interrupted)

    def policy(self) -> Policy:
        return Policy(self.model, self.calibration, self._settings.grid, self._values)

    def fit(self) -> Losses:
        """Take one epoch's gradient steps."""
        began, used, seen = time.monotonic(), time.thread_time(), [np.zeros((2, 0))]
        for _ in range(self._settings.iter_per_epoch or 0):
            batch = self._examples.get(self._replay.sample(self._settings.batch_size, self._rng))
            if self._interrupted() or not len(self._replay):
                break
            if batch.examples:
                logits = self._step(batch)
                surprise = np.abs(expit(logits) - batch.successes)
                self._replay.set_priorities(batch.ids, _LEAST_PRIORITY + (1 - _LEAST_PRIORITY) * surprise)
                seen.append(np.stack([logits, batch.successes]))
        logits, labels = np.hstack(seen)
        return Losses(
            value_loss=self._fit_values(),
            samples=len(logits),
            loss=mean(_cross_entropy(logits, labels)),
            positive_score=mean(expit(logits[labels > 0])),
            negative_score=mean(expit(logits[labels == 0])),
            train_seconds=time.monotonic() - began,
            train_processor_seconds=time.thread_time() - used,
        )

    def _fit_values(self) -> float | None:
        """Until an episode has ended there are none, and the plain rules stand in."""
        if (
            not self._q_learner
            or (loss := self._q_learner.fit(_VALUE_STEPS * self._settings.scenes, self._rng)) is None
        ):
            return None
        self._values = self._q_learner.values()
        return loss

    def _step(self, batch: Batch) -> np.ndarray:
        model, rng = self._optimization.trained, self._rng if self._settings.data_augmentation else None
        tried = self._siblings.swapped_in(batch, self._rng) if self._siblings else batch.examples
        with torch.autocast(self._device.type, torch.bfloat16, enabled=has_fast_bfloat16(self._device)):
            loss, logits = model.loss(tried, batch.truths, rng)
            if self._rehearsal and (share := 1 - len(self._replay) / _REHEARSAL_ATTEMPTS) > 0:
                examples, answers = self._rehearsal.sample(len(batch.ids), self._optimization.steps, self._rng)
                drift = huber_loss(model.answers(examples).float(), torch.from_numpy(answers).to(logits))
                loss = loss + _REHEARSAL_WEIGHT * share * drift
        self._optimization.step(loss, decay=min(_DECAY_ATTEMPTS / len(self._replay), _MOST_DECAY))
        return logits.detach().cpu().numpy()

    def end_epoch(self, attempts: Sequence[Attempt]) -> None:
        """With all of its attempts. While only values are learned, the scores that they rest on stay as they are."""
        if self._settings.iter_per_epoch or not self._q_learner:
            self.calibrate(attempts)
        if self._q_learner:
            self._q_learner.take_in(attempts)

    def calibrate(self, attempts: Sequence[Attempt]) -> None:
        """Add attempts that this learner's policy has just scored, and refit: on the newer half, if it learns.

        Only the greedy ones count, since those are the kind that users are offered.
        """
        attempts = [attempt for attempt in attempts if not (attempt.explored or attempt.is_push)]
        logits = self.calibration.logit(np.clip([attempt.score for attempt in attempts], 1e-12, 1 - 1e-12))
        added = np.column_stack([logits, [attempt.success for attempt in attempts]])
        self._recent = np.vstack([self._recent, added])[-_CALIBRATION_ATTEMPTS:]
        outdated = len(self._recent) // 2 if self._settings.iter_per_epoch else 0
        self.calibration = self._first_calibration.refit(*self._recent[outdated:].T)

    @torch.inference_mode()
    def validate(self) -> float | None:
        """The loss on held-out scenes, on which the scores are then calibrated. None if there are none."""
        ids = self._replay.held_out()
        held_out = self._examples.get(ids[:: len(ids) // _VALIDATION_ATTEMPTS + 1])
        examples, successes = held_out.examples, held_out.successes
        if not examples:
            return None
        batches = (examples[start : start + _VALIDATION_BATCH] for start in range(0, len(examples), _VALIDATION_BATCH))
        logits = np.concatenate([self.model.forward(batch).cpu().numpy() for batch in batches])
        self.calibration = self._first_calibration.refit(logits - self.model.costs(examples), successes)
        return mean(_cross_entropy(logits, successes))

    def checkpoint(self, epoch: int, progress: dict[str, Any]) -> Checkpoint:
        training = self._optimization.state() | {"recent_outcomes": torch.from_numpy(self._recent.copy())}
        training |= {"progress": progress, "first_calibration": self._first_calibration._asdict()}
        if self._rehearsal:
            training["teacher"] = self._rehearsal.teacher.state_dict()
        grid, settings = self._settings.grid, asdict(self._settings)
        return Checkpoint(self.model, self.calibration, grid, epoch, settings, training, self._values)

    def _restore(self, training: dict[str, Any]) -> None:
        self._optimization.restore(training)
        self._recent = training["recent_outcomes"].numpy()
        self._first_calibration = ScoreCalibration(**training.get("first_calibration", self.calibration._asdict()))
        if self._rehearsal and "teacher" in training:
            self._rehearsal.teacher.load_state_dict(training["teacher"])
        else:
            self._rehearsal = None


def _cross_entropy(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, logits) - labels * logits
