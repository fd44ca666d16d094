"""Learning from the replay buffer. `Learner.fit` takes an epoch's gradient steps."""

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from loky import cpu_count
from scipy.special import expit
from torch import Tensor
from torch.nn.functional import huber_loss

from grasp_envs.attempt import Attempt
from grasping.models.checkpoint import DEFAULT_MODEL, Checkpoint, import_model
from grasping.models.devices import has_fast_bfloat16, pick_device
from grasping.models.model import Model
from grasping.models.scorer import ScoreCalibration
from grasping.planner.policy import Policy
from grasping.replay.store import ReplayStore
from grasping.training.examples import ExampleCache, Sample
from grasping.training.fine_tuning import Rehearsal, Siblings
from grasping.training.metrics import mean
from grasping.training.q_learning import QLearner
from grasping.training.settings import PUSHING_DISCOUNT, Settings
from grasping.training.stopping import Diverged

_MIN_PRIORITY = 0.5  # An attempt that the model gets right is sampled half as often as one that it gets wrong.
_MAX_GRADIENT_NORM = 5.0  # Larger gradients are scaled down, so that one odd batch does no harm.
_AVERAGED_SHARE = 1 / 8  # The weights that act are an average over this share of the steps so far, which is steadier.
_MAX_AVERAGED_STEPS = 1000  # A longer average would lag behind.
_DECAY_ATTEMPTS = 8000  # Weight decay is this over the buffer's size: like a prior, it fades as attempts come in.
_MAX_DECAY = 4.0  # Any stronger, and it would undo the first steps.
_REHEARSAL_ATTEMPTS = 5000  # Rehearsal fades likewise, and ends once the buffer holds this many.
_REHEARSAL_WEIGHT = 0.3  # Its share of the loss at the start. New attempts must be able to outweigh it.
_VALUE_STEPS = 3  # The values' gradient steps in an epoch, for each episode that is under way.

_CALIBRATION_ATTEMPTS = 8000  # Only so many are kept to calibrate on, since older ones came from other weights.
_VALIDATION_ATTEMPTS = 4000  # At most so many held-out attempts are scored after each epoch, which bounds its time.
_VALIDATION_BATCH = 128  # They are scored so many at a time, which bounds the memory.
_PRELOADED_ATTEMPTS = 5000  # For fewer, starting more processes to prepare them takes longer than it saves.
_MAX_PRELOADERS = 16  # Each of those processes holds a copy of torch.


@dataclass(frozen=True)
class Losses:
    """The figures of one epoch's gradient steps."""

    samples: int = 0
    loss: float | None = None
    positive_score: float | None = None
    negative_score: float | None = None
    value_loss: float | None = None
    train_seconds: float = 0.0
    train_processor_seconds: float = 0.0  # It counts only the calling thread.


class Learner:
    """It samples the replay buffer, and changes only its priorities. The loop adds the attempts.

    There are two copies of the network. Gradient steps change the optimizer's, and `model` is its running average.
    """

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
        model_class = import_model(settings.model) if settings.model else DEFAULT_MODEL
        self.model = (start.model if start else model_class(settings.model_type)).to(self._device).eval()
        self._optimizer = Optimizer(self.model, settings.learning_rate, is_loaded=start is not None)
        self.examples = ExampleCache(replay, self.model, settings.cache_mb)

        self.calibration = self._first_calibration = start.calibration if start else ScoreCalibration()
        self._recent = np.zeros((0, 2))  # The logit and the success of recent greedy attempts.
        # Rehearsal and siblings are only for fine-tuning a loaded model.
        self._rehearsal = Rehearsal(copy.deepcopy(self.model)) if start else None
        if start and start.training and continues:
            self._restore(start.training)
        elif start and start.training:
            self._optimizer.restore_adam(start.training)
        self._siblings = Siblings(self._rehearsal.loaded, replay) if self._rehearsal else None

        self._values = start.values if start else None
        self._q_learner = None
        if settings.learns_values and not settings.collect_only:
            discount = PUSHING_DISCOUNT if settings.discount is None else settings.discount
            self._q_learner = QLearner(discount, settings.pushes, self._values)
            self._q_learner.load(replay)

    def policy(self) -> Policy:
        """The policy to act with. It shares the averaged weights, and so changes with each gradient step."""
        values = None if self._values is None else self._values.portable()
        return Policy(self.model, self.calibration, self._settings.grid, values)

    def fit(self) -> Losses:
        """Take one epoch's gradient steps."""
        began, used = time.monotonic(), time.thread_time()
        seen = [np.zeros((2, 0))]
        for _ in range(self._settings.iter_per_epoch or 0):
            batch = self.examples.get(self._replay.sample(self._settings.batch_size, self._rng))
            if self._interrupted() or not len(self._replay):
                break
            if batch.examples:
                logits = self._gradient_step(batch)
                surprise = np.abs(expit(logits) - batch.successes)
                self._replay.set_priorities(batch.ids, _MIN_PRIORITY + (1 - _MIN_PRIORITY) * surprise)
                seen.append(np.stack([logits, batch.successes]))
        logits, successes = np.hstack(seen)
        return Losses(
            value_loss=self._fit_values(),
            samples=len(logits),
            loss=mean(_cross_entropy(logits, successes)),
            positive_score=mean(expit(logits[successes > 0])),
            negative_score=mean(expit(logits[successes == 0])),
            train_seconds=time.monotonic() - began,
            train_processor_seconds=time.thread_time() - used,
        )

    def _gradient_step(self, batch: Sample) -> np.ndarray:
        """The result is the batch's logits, as they were before the step."""
        model = self._optimizer.trained
        examples = self._siblings.swapped_in(batch, self._rng) if self._siblings else batch.examples
        with torch.autocast(self._device.type, torch.bfloat16, enabled=has_fast_bfloat16(self._device)):
            loss, logits = model.loss(examples, batch.labels, self._rng if self._settings.data_augmentation else None)
            if self._rehearsal and (share := 1 - len(self._replay) / _REHEARSAL_ATTEMPTS) > 0:
                rehearsed, answers = self._rehearsal.sample(len(batch.ids), self._optimizer.steps, self._rng)
                drift = huber_loss(model.outputs(rehearsed).float(), torch.from_numpy(answers).to(logits))
                loss = loss + _REHEARSAL_WEIGHT * share * drift
        self._optimizer.step(loss, decay=min(_DECAY_ATTEMPTS / len(self._replay), _MAX_DECAY))
        return logits.detach().cpu().numpy()

    def _fit_values(self) -> float | None:
        """Until an episode has ended nothing is learned, and any loaded values or else the fixed rules stand in."""
        if self._q_learner is None:
            return None
        loss = self._q_learner.fit(_VALUE_STEPS * self._settings.scenes, self._rng)
        if loss is not None:
            self._values = self._q_learner.target
        return loss

    def end_epoch(self, attempts: Sequence[Attempt]) -> None:
        """Calibrate on an epoch's attempts, and pass them to the Q-learner."""
        if self._settings.iter_per_epoch or not self._q_learner:  # While only values learn, their scores must stay.
            self.calibrate(attempts)
        if self._q_learner:
            self._q_learner.add(attempts)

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
        held_out = self.examples.get(ids[:: len(ids) // _VALIDATION_ATTEMPTS + 1])
        examples, successes = held_out.examples, held_out.successes
        if not examples:
            return None
        batches = (examples[start : start + _VALIDATION_BATCH] for start in range(0, len(examples), _VALIDATION_BATCH))
        logits = np.concatenate([self.model.forward(batch).cpu().numpy() for batch in batches])
        self.calibration = self._first_calibration.refit(logits - self.model.penalties(examples), successes)
        return mean(_cross_entropy(logits, successes))

    def preload(self) -> None:
        """Fill the example cache ahead, if there are many attempts and cores to spare."""
        if len(self._replay) >= _PRELOADED_ATTEMPTS and cpu_count() > 2:
            self.examples.preload(min(cpu_count(), _MAX_PRELOADERS), self._interrupted)

    def checkpoint(self, epoch: int, progress: dict[str, Any]) -> Checkpoint:
        training = self._optimizer.state() | {"recent_outcomes": torch.from_numpy(self._recent.copy())}
        training |= {"progress": progress, "first_calibration": self._first_calibration._asdict()}
        if self._rehearsal:
            training["teacher"] = self._rehearsal.loaded.state_dict()
        grid, settings = self._settings.grid, asdict(self._settings)
        return Checkpoint(self.model, self.calibration, grid, epoch, settings, training, self._values)

    def _restore(self, training: dict[str, Any]) -> None:
        self._optimizer.restore(training)
        self._recent = training["recent_outcomes"].numpy()
        self._first_calibration = ScoreCalibration(**training.get("first_calibration", self.calibration._asdict()))
        if self._rehearsal and "teacher" in training:
            self._rehearsal.loaded.load_state_dict(training["teacher"])
        else:
            self._rehearsal = None


class Optimizer:
    """Adam, with weight decay towards an anchor, and a running average of the weights."""

    def __init__(self, model: Model, learning_rate: float, is_loaded: bool) -> None:
        self.averaged = model  # It is steadier than the trained weights, and so the one to act with.
        self.trained = copy.deepcopy(model).train()
        self.steps = 0
        self._learning_rate = learning_rate
        self._adam = torch.optim.Adam(self.trained.parameters(), learning_rate, fused=True)
        # Weights decay towards zero, or towards loaded ones, so that a few new attempts do not wipe those out.
        self._anchor = [
            weights.detach().clone() if is_loaded else torch.zeros_like(weights) for weights in _decaying(model)
        ]

    def step(self, loss: Tensor, decay: float) -> None:
        self._adam.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(self.trained.parameters(), _MAX_GRADIENT_NORM, foreach=True)
        if not (loss + norm).isfinite():
            raise Diverged("the loss is NaN or infinite. Try a lower --learning_rate")
        self._adam.step()
        self.steps += 1
        span = min(1 + _AVERAGED_SHARE * self.steps, _MAX_AVERAGED_STEPS)
        with torch.no_grad():
            for weights, anchor in zip(_decaying(self.trained), self._anchor, strict=True):
                weights.lerp_(anchor, self._learning_rate * decay)
            for averaged, trained in zip(_tensors(self.averaged), _tensors(self.trained), strict=True):
                averaged.copy_(averaged.lerp(trained, 1 / span) if trained.is_floating_point() else trained)

    def state(self) -> dict[str, Any]:
        return {
            "weights": self.trained.state_dict(),
            "optimizer": self._adam.state_dict(),
            "anchor": dict(enumerate(self._anchor)),
            "steps": self.steps,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.trained.load_state_dict(state["weights"])
        self.restore_adam(state)
        self._anchor = [saved.to(own) for saved, own in zip(state["anchor"].values(), self._anchor, strict=True)]
        self.steps = state["steps"]

    def restore_adam(self, state: dict[str, Any]) -> None:
        """Take over Adam's moments, which keep the first steps small. Another run's `steps` would stall the average."""
        self._adam.load_state_dict(state["optimizer"])
        self._adam.param_groups[0]["lr"] = self._learning_rate


def _decaying(model: Model) -> list[Tensor]:
    return [weights for name, weights in model.named_parameters() if model.decays(name)]


def _tensors(model: Model) -> list[Tensor]:
    return list(model.state_dict().values())


def _cross_entropy(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, logits) - labels * logits
