"""Gradient steps on crops from the replay buffer."""

import copy
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch.nn.functional import binary_cross_entropy_with_logits

from grasping.model.calibration import Calibration
from grasping.model.checkpoint import Checkpoint
from grasping.model.inputs import crop_batch
from grasping.model.network import Network
from grasping.model.scoring import caution
from grasping.replay.store import Store
from grasping.training.examples import Examples
from grasping.training.settings import Settings
from grasping.training.stopping import Diverged

_DECAY_ATTEMPTS, _MOST_DECAY = 8000, 4.0
"""Weight decay is the first over the buffer's size: like a prior, it counts for less as attempts come in."""
_CALIBRATION_ATTEMPTS = 8000
_VALIDATION_ATTEMPTS = 4000
_LEAST_PRIORITY = 0.5


class Learner:
    def __init__(
        self, settings: Settings, replay: Store, device: torch.device, start: Checkpoint | None, continues: bool
    ) -> None:
        """`continues` says that `start` is this run's own."""
        self._settings, self._replay, self._examples, self._device = settings, replay, Examples(replay), device
        torch.manual_seed(settings.seed)
        self.network = (start.network if start else Network(settings.model_type)).to(device)
        """A running average of the trained weights, which is steadier than they are."""
        self._trained = copy.deepcopy(self.network)
        self._optimizer = torch.optim.Adam(self._trained.parameters(), fused=True)
        # Weights decay towards zero, or towards loaded ones, so that a few new attempts do not wipe those out.
        self._anchor = [weights.detach() * (start is not None) for weights in _decaying(self.network)]
        self.calibration = self._first_calibration = start.calibration if start else Calibration()
        self._steps, self._recent = 0, np.zeros((0, 2))
        if start and start.training:
            self._trained.load_state_dict(start.training["weights"])
            self._optimizer.load_state_dict(start.training["optimizer"])
            self._steps, self._recent = start.training["steps"], start.training["recent_outcomes"].numpy()
            if continues:
                self._anchor = [weights.to(device) for weights in start.training["anchor"].values()]
        self._optimizer.param_groups[0]["lr"] = settings.learning_rate
        self._mixed_precision = device.type == "cuda" and torch.cuda.is_bf16_supported()

    def fit(self, steps: int, rng: np.random.Generator, interrupted: Callable[[], object]) -> dict[str, float | None]:
        seen: list[np.ndarray] = []
        for _ in range(steps):
            ids, examples, labels = self._examples.get(self._replay.sample(self._settings.batch_size, rng))
            if interrupted() or not len(self._replay):
                break
            if examples:
                inputs = crop_batch(examples, self._device, rng if self._settings.data_augmentation else None)
                logits = self._step(inputs, torch.from_numpy(labels).float().to(self._device))
                self._replay.set_priorities(
                    ids, _LEAST_PRIORITY + (1 - _LEAST_PRIORITY) * np.abs(expit(logits) - labels)
                )
                seen.append(np.stack([logits, labels]))
        logits, labels = np.hstack(seen) if seen else np.zeros((2, 0))
        return {
            "samples": len(logits),
            "loss": mean(cross_entropy(logits, labels)),
            "positive_score": mean(expit(logits[labels > 0])),
            "negative_score": mean(expit(logits[labels == 0])),
        }

    def _step(self, inputs: tuple[Any, ...], labels: torch.Tensor) -> np.ndarray:
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._mixed_precision):
            logits = self._trained(*inputs).float()
        loss = binary_cross_entropy_with_logits(logits, labels)
        self._optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(self._trained.parameters(), 5.0, foreach=True)
        if not (loss + norm).isfinite():
            raise Diverged("the loss is NaN or infinite. Try a lower --learning_rate")
        self._optimizer.step()
        self._steps += 1
        with torch.no_grad():
            decay = min(_DECAY_ATTEMPTS / len(self._replay), _MOST_DECAY)
            torch._foreach_lerp_(_decaying(self._trained), self._anchor, self._settings.learning_rate * decay)
            # The average spans the last eighth of the steps so far, and at most a thousand.
            share = max(8 / (self._steps + 8), 0.001)
            torch._foreach_lerp_(list(self.network.parameters()), list(self._trained.parameters()), share)
        return logits.detach().cpu().numpy()

    def calibrate(self, logits: np.ndarray, successes: np.ndarray) -> None:
        """Add attempts that were scored before they were trained on, and refit on the newer half."""
        self._recent = np.vstack([self._recent, np.column_stack([logits, successes])])[-_CALIBRATION_ATTEMPTS:]
        self.calibration = self._first_calibration.refit(*self._recent[len(self._recent) // 2 :].T)

    @torch.inference_mode()
    def validate(self) -> float | None:
        """The loss on held-out scenes, on which the scores are then calibrated. None if there are none."""
        ids = self._replay.held_out()
        _, examples, labels = self._examples.get(ids[:: len(ids) // _VALIDATION_ATTEMPTS + 1])
        if not examples:
            return None
        batches = (crop_batch(examples[start : start + 128], self._device) for start in range(0, len(examples), 128))
        logits = np.concatenate([self.network(*batch).cpu().numpy() for batch in batches])
        self.calibration = self._first_calibration.refit(
            logits - [caution(each.fingers, each.summary) for each in examples], labels
        )
        return mean(cross_entropy(logits, labels))

    def checkpoint(self, epoch: int, progress: dict[str, Any]) -> Checkpoint:
        training = {
            "weights": self._trained.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "anchor": dict(enumerate(self._anchor)),
            "steps": self._steps,
            "recent_outcomes": torch.from_numpy(self._recent.copy()),
            "progress": progress,
        }
        return Checkpoint(self.network, self.calibration, self._settings.grid, epoch, asdict(self._settings), training)


def _decaying(network: Network) -> list[torch.Tensor]:
    """Not the gripper encoder: its gradient is weak at first, and decay would switch it off for good."""
    return [weights for name, weights in network.named_parameters() if not name.startswith("gripper_encoder")]


def cross_entropy(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, logits) - labels * logits


def mean(values: np.ndarray | list[float] | list[bool]) -> float | None:
    return float(np.mean(values)) if len(values) else None
