"""Fitting the teacher to the simulator's attempts, a few steps after each epoch."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from grasp_envs.attempt import Attempt
from grasp_envs.sim.contacts import CONTACTS, MIRRORED, Load, stored_contacts
from grasping.models.model import Labels
from grasping.replay.store import ReplayStore
from grasping.training.teacher import MEMBERS, Teacher, endings_of, layer_shapes

_MAX_ATTEMPTS = 50_000  # For each kind of tool, the newest so many are kept. They take 35 MB.
_READ_AT_ONCE = 256  # [attempts] Stored ones are read in batches, which bounds the memory.
_MOST_FINGERS = 5  # Hands with fewer are padded to this many.
_MIN_ATTEMPTS = (200, 60)  # With fewer it gives no labels yet: for fingers, and for cups, which are simpler.
_BATCH = 128  # [attempts] Each member draws its own.
_SAMPLES_PER_ATTEMPT = 50  # How often each member learns from an attempt, on average.
_FIRST_STEPS = 150  # A new teacher takes at least so many steps, so that its first labels make sense.
_LEARNING_RATE = 5e-3
_DECAY = 0.25  # Weight decay, towards zero or towards a loaded teacher's weights.
# Noise on the inputs keeps a teacher from learning its attempts by heart. The fewer they are, the more it needs.
_NOISE_AT_1000 = 0.3
_NOISE_LIMITS = (0.1, 0.5)
_AVERAGED_SHARE = 1 / 8  # The teacher that labels is an average over this share of the steps so far.
_OTHER_ENDINGS_WEIGHT = 0.15  # How a grasp fails counts for less than whether it does.
_LOADED_ATTEMPTS = 5000  # A loaded teacher counts as having seen so many, and moves only as far as new ones justify.


class TeacherFit:
    """The networks for fingers and for cups, and the attempts that they learn from."""

    def __init__(self, state: dict[str, Any] | None = None, continues: bool = False) -> None:
        """`state` is a checkpoint's, and `continues` says that it is this run's own."""
        self._fits = {name: _Fit(name == "cups", (state or {}).get(name), continues) for name in ("fingers", "cups")}

    def teacher(self) -> Teacher:
        return Teacher(**{name: fit.portable() for name, fit in self._fits.items()})

    def load(self, replay: ReplayStore, is_new: bool) -> None:
        """Take in the newest attempts that a buffer holds."""
        ids = replay.labelled(CONTACTS)[-_MAX_ATTEMPTS:]
        for start in range(0, len(ids), _READ_AT_ONCE):
            self.add(replay.read(ids[start : start + _READ_AT_ONCE]).values(), is_new)

    def add(self, attempts: Iterable[Attempt], is_new: bool = True) -> None:
        """Take in those that carry their true contacts. Only new ones call for more steps."""
        for attempt in attempts:
            if contacts := stored_contacts(attempt):
                fit = self._fits["cups" if attempt.opening.is_cup else "fingers"]
                fit.add(*contacts, Labels.of(attempt).endings, is_new)

    def fit(self, rng: np.random.Generator) -> float | None:
        """Take the steps that the new attempts call for. The result is their mean loss, if there were any."""
        losses = [loss for fit in self._fits.values() for loss in fit.fit(rng)]
        return float(np.mean(losses)) if losses else None

    def state(self) -> dict[str, Any]:
        return {name: fit.state() for name, fit in self._fits.items() if fit.is_ready}


class _Fit:
    def __init__(self, is_cup: bool, state: dict[str, Any] | None, continues: bool) -> None:
        self._is_cup, shapes = is_cup, layer_shapes(is_cup)
        fresh = {name: torch.randn(MEMBERS, *shape) / math.sqrt(shape[0]) for name, shape in shapes.items()}
        fresh |= {f"{name}_bias": torch.zeros(MEMBERS, 1, shape[1]) for name, shape in shapes.items()}
        if state and any(
            state["weights"].get(name, torch.zeros(0)).shape != each.shape for name, each in fresh.items()
        ):
            state = None  # Another release gave its teacher other inputs. A new one is soon fitted.
        self._averaged: dict[str, Tensor] = {
            name: each.clone() for name, each in (state["weights"] if state else fresh).items()
        }
        self._trained = {name: each.clone().requires_grad_() for name, each in self._averaged.items()}
        self._anchor = {name: each.clone() for name, each in self._averaged.items()} if state else {}
        self._adam = torch.optim.Adam(self._trained.values(), _LEARNING_RATE, fused=True)
        self._steps = 0
        if state and continues:
            self._steps, self._anchor = state["steps"], state["anchor"]
            self._adam.load_state_dict(state["optimizer"])
            for name, each in self._trained.items():
                each.data.copy_(state["trained"][name])

        # A ring of attempts. Pages of zeros take no memory until they are written to.
        parts = 1 if is_cup else _MOST_FINGERS
        self._parts = np.zeros((_MAX_ATTEMPTS, parts, shapes["part_1"][0]), np.float32)
        self._fingers = np.zeros(_MAX_ATTEMPTS, int)
        self._load = np.zeros((_MAX_ATTEMPTS, len(Load._fields)), np.float32)
        self._endings = np.zeros((_MAX_ATTEMPTS, shapes["endings"][1]), np.float32)
        self._count = self._unlearned = 0

    @property
    def is_ready(self) -> bool:
        return bool(self._steps or self._anchor)

    def portable(self) -> dict[str, np.ndarray] | None:
        return {name: each.numpy().copy() for name, each in self._averaged.items()} if self.is_ready else None

    def state(self) -> dict[str, Any]:
        trained = {name: each.detach() for name, each in self._trained.items()}
        resuming = {
            "trained": trained,
            "optimizer": self._adam.state_dict(),
            "anchor": self._anchor,
            "steps": self._steps,
        }
        return {"weights": self._averaged} | resuming

    def add(self, parts: np.ndarray, load: np.ndarray, endings: np.ndarray, is_new: bool) -> None:
        row = self._count % _MAX_ATTEMPTS
        self._parts[row, : len(parts)], self._fingers[row] = parts, len(parts)
        self._load[row], self._endings[row] = load, endings
        self._count += 1
        self._unlearned += is_new or not self.is_ready

    def fit(self, rng: np.random.Generator) -> list[float]:
        if self._count < _MIN_ATTEMPTS[self._is_cup]:
            return []
        steps = max(round(self._unlearned * _SAMPLES_PER_ATTEMPT / _BATCH), 0 if self.is_ready else _FIRST_STEPS)
        self._unlearned = 0
        return [self._step(rng) for _ in range(steps)]

    def _step(self, rng: np.random.Generator) -> float:
        rows = rng.integers(min(self._count, _MAX_ATTEMPTS), size=(MEMBERS, _BATCH))
        fingers = self._fingers[rows][..., None]
        parts, load = self._parts[rows, : fingers.max()], self._load[rows]
        shares = ((np.arange(fingers.max()) < fingers) / fingers).astype(np.float32)[..., None]
        if not self._is_cup:
            parts[..., :MIRRORED] *= rng.choice(np.array([-1, 1], np.float32), (*rows.shape, 1, 1))
        seen = self._count + _LOADED_ATTEMPTS * bool(self._anchor)
        noise = np.float32(np.clip(_NOISE_AT_1000 * (1000 / seen) ** 0.4, *_NOISE_LIMITS))
        parts, load = (each + noise * rng.standard_normal(each.shape, np.float32) for each in (parts, load))

        logits = endings_of(self._trained, *map(torch.from_numpy, (parts, shares, load)))
        endings = torch.from_numpy(self._endings[rows])
        errors = binary_cross_entropy_with_logits(logits, endings.nan_to_num(), reduction="none") * endings.isfinite()
        loss = errors[..., 0].mean()
        self._adam.zero_grad()
        (loss + _OTHER_ENDINGS_WEIGHT * errors[..., 1:].sum(dim=2).mean()).backward()
        self._adam.step()
        self._steps += 1

        decay = max(_DECAY, _LOADED_ATTEMPTS / self._count if self._anchor else 0)
        with torch.no_grad():
            for name, weights in self._trained.items():
                weights.lerp_(self._anchor.get(name, torch.zeros(())), min(_LEARNING_RATE * decay, 1))
                self._averaged[name].lerp_(weights, 1 / (1 + _AVERAGED_SHARE * (self._steps - 1)))
        return loss.item()
