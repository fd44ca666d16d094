"""Learning from the replay buffer and from the teacher's labels. `Learner.fit` takes an epoch's gradient steps."""

import copy
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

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
from grasping.models.network import Network
from grasping.models.scorer import ScoreCalibration
from grasping.planner.policy import Policy
from grasping.replay.store import ReplayStore
from grasping.training.examples import ExampleCache, Sample
from grasping.training.fine_tuning import Rehearsal, Siblings
from grasping.training.label_buffer import LabelBuffer
from grasping.training.labelling import SceneLabels
from grasping.training.metrics import mean
from grasping.training.optimizer import Optimizer
from grasping.training.q_learning import QLearner
from grasping.training.settings import PUSHING_DISCOUNT, Settings
from grasping.training.teacher import Teacher
from grasping.training.teacher_fitting import TeacherFit
from grasping.training.verdict import verdict_of_scores

_MIN_PRIORITY = 0.5  # An attempt that the model gets right is sampled half as often as one that it gets wrong.
_DECAY_ATTEMPTS = 8000  # Weight decay is this over the buffer's size: like a prior, it fades as attempts come in.
_MAX_DECAY = 4.0  # Any stronger, and it would undo the first steps.
_REHEARSAL_ATTEMPTS = 5000  # Rehearsal fades likewise, and ends once the buffer holds this many.
_REHEARSAL_WEIGHT = 0.3  # Its share of the loss at the start. New attempts must be able to outweigh it.
_ORDER_WEIGHT = 1.0  # The same for keeping the order of the grasps on an object that a robot tried.
_VALUE_STEPS = 3  # The values' gradient steps in an epoch, for each episode that is under way.

# Learning from the teacher's labels.
_SAMPLES_PER_LABEL = 3  # How often each labelled grasp is learned from. With more, scenes are learned by heart.
_GRASPS_PER_ATTEMPT = 4  # A step's batch holds so many labelled grasps for each attempt that --batch_size asks for.
_GRASPS_PER_WINDOW = 64  # And one of the first stage's windows for so many of those.
_ATTEMPTS_WEIGHT = 0.15  # Beside labels, attempts count for this much. Each is one bit, and the teacher has seen it.
_LABEL_DECAY = 0.15  # The weight decay, once there are labels.
_WARM_UP_STEPS = 40  # The learning rate rises over so many steps, since Adam's first ones are all of full size.
_SETTLING_STEPS = 1500  # From about so many steps on labels, it falls as their inverse square root.
_FINE_TUNING_PACE = 0.3  # A network that has learned from labels takes smaller steps in another run, to keep it all.

_CALIBRATION_ATTEMPTS = 8000  # Only so many are kept to calibrate on, since older ones came from other weights.
_LOADED_FIRMNESS = 10.0  # A loaded calibration counts as about a hundred attempts, so a few cannot upset it.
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
    label_loss: float | None = None
    teacher_loss: float | None = None
    train_seconds: float = 0.0
    train_processor_seconds: float = 0.0  # It counts only the calling thread.


class Validation(NamedTuple):
    """How held-out attempts were scored, if there are any. The last two are for a run that loaded a model."""

    loss: float | None = None
    loaded_loss: float | None = None
    verdict: str | None = None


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
        self._optimizer = Optimizer(self.model, is_loaded=start is not None)
        self.examples = ExampleCache(replay, self.model, settings.cache_mb)

        self.calibration = self._first_calibration = start.calibration if start else ScoreCalibration()
        self._recent = np.zeros((0, 3))  # Recent greedy attempts: the logit, the success, and whether it was a cup's.
        # Rehearsal and siblings are only for fine-tuning a loaded model.
        self._rehearsal = Rehearsal(copy.deepcopy(self.model)) if start else None
        if start and start.training and continues:
            self._restore(start.training)
        elif start and "optimizer" in start.training:
            self._optimizer.restore_adam(start.training)
        self._siblings = Siblings(self._rehearsal.loaded, replay) if self._rehearsal else None

        training = start.training if start else {}
        self._label_steps = training.get("label_steps", 0)  # In all runs that these weights have been through.
        self._is_fine_tuning = training.get("is_fine_tuning", False) if continues else self._label_steps > 0
        self._labels, self._unlearned_grasps = LabelBuffer(settings.label_mb), 0
        self._teacher_fit = TeacherFit(training.get("teachers"), continues)
        learns = settings.iter_per_epoch and not (settings.learn_only or settings.collect_only)
        self._is_taught = isinstance(self.model, Network) and bool(learns and settings.labelled)
        if self._is_taught:
            self._teacher_fit.load(replay, is_new=not continues)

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

    def rival(self) -> Policy | None:
        """The policy that this run started from, if it loaded one and changes its weights."""
        if not self._rehearsal or not self._settings.iter_per_epoch or self._settings.collect_only:
            return None
        return Policy(self._rehearsal.loaded, self._first_calibration, self._settings.grid)

    def teacher(self) -> Teacher | None:
        """The teacher as it is now, if this run learns from labels."""
        return self._teacher_fit.teacher() if self._is_taught else None

    def meet(self, hands: bool, cups: bool) -> None:
        """Say which kinds of tool the model is about to learn of."""
        for model in (self.model, self._optimizer.trained):
            model.meet(hands, cups)

    def add_labels(self, labels: SceneLabels) -> None:
        self._labels.add(labels)
        self._unlearned_grasps += sum(each.size for each in labels.crops)

    def fit(self) -> Losses:
        """Take one epoch's gradient steps: as many as the new labels call for, of which some take attempts too."""
        began, used = time.monotonic(), time.thread_time()
        teacher_loss = self._teacher_fit.fit(self._rng)
        with_attempts, grasps = self._settings.iter_per_epoch or 0, _GRASPS_PER_ATTEMPT * self._settings.batch_size
        steps = max(math.ceil(_SAMPLES_PER_LABEL * self._unlearned_grasps / grasps), with_attempts)
        self._unlearned_grasps = 0
        seen, label_losses = [np.zeros((2, 0))], []
        for step in range(steps):
            takes_attempts = step * with_attempts % steps < with_attempts  # This spreads them evenly.
            batch = self.examples.get(self._replay.sample(self._settings.batch_size * takes_attempts, self._rng))
            if self._interrupted() or not len(self._replay):
                break
            terms = []
            with torch.autocast(self._device.type, torch.bfloat16, enabled=has_fast_bfloat16(self._device)):
                if len(self._labels):
                    loss, held_loss = self._loss_on_labels(grasps)
                    terms.append(loss)
                    label_losses.append(held_loss)
                if batch.examples:
                    loss, logits = self._loss_on_attempts(batch)
                    terms.append(loss)
                    surprise = np.abs(expit(logits) - batch.successes)
                    self._replay.set_priorities(batch.ids, _MIN_PRIORITY + (1 - _MIN_PRIORITY) * surprise)
                    seen.append(np.stack([logits, batch.successes]))
            if terms:
                decay = _LABEL_DECAY if len(self._labels) else min(_DECAY_ATTEMPTS / len(self._replay), _MAX_DECAY)
                self._optimizer.step(torch.stack(terms).sum(), self._learning_rate(), decay)
        logits, successes = np.hstack(seen)
        return Losses(
            value_loss=self._fit_values(),
            samples=len(logits),
            loss=mean(_cross_entropy(logits, successes)),
            label_loss=mean(label_losses),
            teacher_loss=teacher_loss,
            positive_score=mean(expit(logits[successes > 0])),
            negative_score=mean(expit(logits[successes == 0])),
            train_seconds=time.monotonic() - began,
            train_processor_seconds=time.thread_time() - used,
        )

    def _loss_on_labels(self, grasps: int) -> tuple[Tensor, float]:
        """The loss, and its main part."""
        model = self._optimizer.trained
        assert isinstance(model, Network)
        windows, crops = self._labels.sample(math.ceil(grasps / _GRASPS_PER_WINDOW), grasps, self._rng)
        loss, held_loss = model.dense_loss(windows, crops, self._rng if self._settings.data_augmentation else None)
        self._label_steps += 1
        return loss, held_loss.item()

    def _loss_on_attempts(self, batch: Sample) -> tuple[Tensor, np.ndarray]:
        """The loss, and the batch's logits."""
        model = self._optimizer.trained
        examples = self._siblings.swapped_in(batch, self._rng) if self._siblings else batch.examples
        loss, logits = model.loss(examples, batch.labels, self._rng if self._settings.data_augmentation else None)
        if self._rehearsal and (share := 1 - len(self._replay) / _REHEARSAL_ATTEMPTS) > 0:
            rehearsed, answers = self._rehearsal.sample(len(batch.ids), self._optimizer.steps, self._rng)
            drift = huber_loss(model.outputs(rehearsed).float(), torch.from_numpy(answers).to(logits))
            disorder = self._siblings.disorder(model, batch, self._rng) if self._siblings else 0.0
            loss = loss + share * (_REHEARSAL_WEIGHT * drift + _ORDER_WEIGHT * disorder)
        return loss * (_ATTEMPTS_WEIGHT if len(self._labels) else 1), logits.detach().cpu().numpy()

    def _learning_rate(self) -> float:
        """It follows the steps taken, and not the run's length, so that a run may be stopped or go on at any time."""
        if not isinstance(self.model, Network):
            return self._settings.learning_rate
        pace = min((self._optimizer.steps + 1) / _WARM_UP_STEPS, 1) / math.sqrt(1 + self._label_steps / _SETTLING_STEPS)
        return self._settings.learning_rate * pace * (_FINE_TUNING_PACE if self._is_fine_tuning else 1)

    def _fit_values(self) -> float | None:
        """Until an episode has ended nothing is learned, and any loaded values or else the fixed rules stand in."""
        if self._q_learner is None:
            return None
        loss = self._q_learner.fit(_VALUE_STEPS * self._settings.scenes, self._rng)
        if loss is not None:
            self._values = self._q_learner.target
        return loss

    def end_epoch(self, attempts: Sequence[Attempt]) -> None:
        """Calibrate on an epoch's attempts, and pass them to the teacher and the Q-learner."""
        if self._is_taught:
            self._teacher_fit.add(attempts)
        if self._settings.iter_per_epoch or not self._q_learner:  # While only values learn, their scores must stay.
            self.calibrate(attempts)
        if self._q_learner:
            self._q_learner.add(attempts)

    def calibrate(self, attempts: Sequence[Attempt]) -> None:
        """Add attempts that this learner's policy has just scored, and refit: on the newer half, if it learns.

        Only the greedy ones count, since those are the kind that users are offered.
        """
        attempts = [attempt for attempt in attempts if not (attempt.explored or attempt.is_push)]
        scores = np.clip([attempt.score for attempt in attempts], 1e-12, 1 - 1e-12)
        is_cup = np.array([isinstance(self.model, Network) and attempt.opening.is_cup for attempt in attempts], bool)
        logits = self.calibration.scorers_logit(scores, is_cup)
        added = np.column_stack([logits, [attempt.success for attempt in attempts], is_cup])
        self._recent = np.vstack([self._recent, added])[-_CALIBRATION_ATTEMPTS:]
        outdated = len(self._recent) // 2 if self._settings.iter_per_epoch else 0
        self.calibration = self._refit(*self._recent[outdated:].T)

    def validate(self) -> Validation:
        """Score the held-out attempts, and calibrate on them."""
        ids = self._replay.held_out()
        held_out = self.examples.get(ids[:: len(ids) // _VALIDATION_ATTEMPTS + 1])
        if not held_out.examples:
            return Validation()
        logits, held = _logits_of(self.model, held_out.examples), held_out.successes
        penalties = self.model.penalties(held_out.examples)
        is_cup = np.array([isinstance(self.model, Network) and each.crops.is_cup for each in held_out.examples])
        self.calibration, loss = self._refit(logits - penalties, held, is_cup), mean(_cross_entropy(logits, held))
        if not self._rehearsal:
            return Validation(loss)
        # Both get the loaded calibration, since the new one has seen these attempts.
        loaded = _logits_of(self._rehearsal.loaded, held_out.examples)
        first = self._first_calibration
        scores = (first.probability(first.aligned(each - penalties, is_cup)) for each in (logits, loaded))
        episodes = np.array([each.episode for each in held_out.labels], np.uint64)
        return Validation(loss, mean(_cross_entropy(loaded, held)), verdict_of_scores(episodes, held, *scores))

    def _refit(self, logits: np.ndarray, successes: np.ndarray, is_cup: np.ndarray) -> ScoreCalibration:
        return self._first_calibration.refit(logits, successes, is_cup, _LOADED_FIRMNESS if self._rehearsal else 1.0)

    def preload(self) -> None:
        """Fill the example cache ahead, if there are many attempts and cores to spare."""
        if len(self._replay) >= _PRELOADED_ATTEMPTS and cpu_count() > 2:
            self.examples.preload(min(cpu_count(), _MAX_PRELOADERS), self._interrupted)

    def checkpoint(self, epoch: int, progress: dict[str, Any]) -> Checkpoint:
        training = self._optimizer.state() | {"recent_outcomes": torch.from_numpy(self._recent.copy())}
        training |= {"progress": progress, "first_calibration": self._first_calibration._asdict()}
        training |= {"label_steps": self._label_steps, "is_fine_tuning": self._is_fine_tuning}
        training["teachers"] = self._teacher_fit.state()
        if self._rehearsal:  # Stored checkpoints call the model that it holds to "teacher".
            training["teacher"] = self._rehearsal.loaded.state_dict()
        grid, settings = self._settings.grid, asdict(self._settings)
        return Checkpoint(self.model, self.calibration, grid, epoch, settings, training, self._values)

    def _restore(self, training: dict[str, Any]) -> None:
        self._optimizer.restore(training)
        recent = training["recent_outcomes"].numpy()
        self._recent = np.pad(recent, ((0, 0), (0, 3 - recent.shape[1])))  # Earlier runs did not mark the cups.
        self._first_calibration = ScoreCalibration(**training.get("first_calibration", self.calibration._asdict()))
        if self._rehearsal and "teacher" in training:
            self._rehearsal.loaded.load_state_dict(training["teacher"])
        else:
            self._rehearsal = None


@torch.inference_mode()
def _logits_of(model: Model, examples: Sequence[Any]) -> np.ndarray:
    batches = (examples[start : start + _VALIDATION_BATCH] for start in range(0, len(examples), _VALIDATION_BATCH))
    return np.concatenate([model.forward(batch).cpu().numpy() for batch in batches])


def _cross_entropy(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, logits) - labels * logits
