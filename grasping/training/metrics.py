"""A run's figures: one row an epoch, in metrics.jsonl and for TensorBoard."""

import contextlib
import json
import logging
import math
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from grasp_envs.attempt import Attempt
from grasp_envs.files import write_atomically
from grasping.training.verdict import Duel

Row = dict[str, Any]
_AVERAGED_EPOCHS = 5  # One epoch has few greedy attempts, so the success that is shown is the mean of several.
_QUALITY_EPOCHS = 10  # One epoch's success is too noisy to choose the best snapshot by.
_TAGS = {
    "reward": "Data Collection/Reward",
    "greedy_reward": "Data Collection/Greedy Reward",
    "best_reward": "Data Collection/Best Grasp Reward",
    "loaded_best_reward": "Data Collection/Loaded Policy Best Grasp Reward",
    "score": "Data Collection/Score",
    "epsilon": "Data Collection/Epsilon",
    "attempts_per_second": "Data Collection/Attempts per Second",
    "loss": "Policy Training/Loss",
    "label_loss": "Policy Training/Label Loss",
    "teacher_loss": "Policy Training/Teacher Loss",
    "value_loss": "Policy Training/Value Loss",
    "validation_loss": "Policy Training/Validation Loss",
    "loaded_validation_loss": "Policy Training/Loaded Policy Validation Loss",
    "positive_score": "Policy Training/Positive Score Prediction",
    "negative_score": "Policy Training/Negative Score Prediction",
}
log = logging.getLogger("grasping")


@contextlib.contextmanager
def never_fatal(what: str) -> Iterator[None]:
    """Logging and drawing are worth less than the run."""
    try:
        yield
    except Exception as error:
        log.warning("could not %s, but training goes on: %s: %s", what, type(error).__name__, error)


def mean(values: np.ndarray | Sequence[float]) -> float | None:
    return float(np.mean(values)) if len(values) else None


def attempt_figures(attempts: Sequence[Attempt]) -> Row:
    pushes = mean([attempt.is_push for attempt in attempts])
    attempts = [attempt for attempt in attempts if not attempt.is_push]
    return {
        "pushed_fraction": pushes,
        "explored_fraction": mean([attempt.explored for attempt in attempts]),
        "reward": mean([attempt.success for attempt in attempts]),
        "greedy_reward": mean([attempt.success for attempt in attempts if not attempt.explored]),
        "score": mean([attempt.score for attempt in attempts if math.isfinite(attempt.score)]),
    }


def duel_figures(duels: Sequence[Duel]) -> Row:
    return {
        "best_reward": mean([duel.own_held for duel in duels]),
        "loaded_best_reward": mean([duel.loaded_held for duel in duels]),
    }


def snapshot_quality(history: Sequence[Row]) -> float:
    """The validation loss, negated, or else the greedy success of the last few epochs."""
    if (loss := history[-1].get("validation_loss")) is not None:
        return float(-loss)
    recent = [row["greedy_reward"] for row in history[-_QUALITY_EPOCHS:]]
    return mean([reward for reward in recent if reward is not None]) or 0.0


class Metrics:
    def __init__(self, path: Path, epoch: int) -> None:
        """Go on from this epoch. Lines that a kill cut short, or that no checkpoint backs, are dropped."""
        self._path, self.history = path, list[Row]()
        with never_fatal("read metrics.jsonl"):
            if path.exists():
                for line in path.read_text(errors="replace").splitlines():
                    with contextlib.suppress(ValueError, KeyError, TypeError):
                        if (row := json.loads(line))["epoch"] <= epoch:
                            self.history.append(row)
                write_atomically(path, "".join(json.dumps(row) + "\n" for row in self.history).encode())
        self._events: Any = None
        with never_fatal("open the TensorBoard log"):
            # Not its SummaryWriter, whose thread dies of a write error and then leaves every caller waiting.
            from tensorboardX.event_file_writer import EventsWriter

            # Its file names have a resolution of one second.
            self._events = EventsWriter(str(path.parent.resolve() / "events"), f".{os.getpid()}")
            self._write_event(epoch + 1, session_log={"status": "START"})  # TensorBoard drops what came after.

    def record(self, row: Row) -> None:
        self.history.append(row)
        with never_fatal("write metrics.jsonl"), self._path.open("a") as file:
            file.write(json.dumps(row) + "\n")
        values = [{"tag": tag, "simple_value": row[key]} for key, tag in _TAGS.items() if row.get(key) is not None]
        with never_fatal("write TensorBoard events"):
            if self._events:
                self._write_event(row["epoch"], summary={"value": values})

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if self._events:
                self._events.close()

    def _write_event(self, step: int, **content: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._events.write_event(Event(wall_time=time.time(), step=step, **content))
        self._events.flush()


def epoch_line(history: list[dict[str, Any]], seconds_left: float) -> str:
    """Sum up the latest epoch of a training run, from the rows of its metrics."""
    row = history[-1]
    parts = [f"epoch {row['epoch']}"]
    if "validation_loss" in row:
        parts += [f"{name.replace('_', ' ')} {row[name]:.3f}" for name in ("loss", "validation_loss") if row[name]]
        parts.append(f"{row['samples'] / max(row['train_seconds'], 1e-9):.0f} samples/s")
    else:
        greedy = [past["greedy_reward"] for past in history[-_AVERAGED_EPOCHS:] if past["greedy_reward"] is not None]
        parts += [f"{row['attempts']} attempts", f"{row['attempts_per_second']:.0f}/s"]
        parts.append(f"greedy success {sum(greedy) / len(greedy):.0%}" if greedy else "no greedy attempt yet")
    minutes, seconds = divmod(round(max(seconds_left, 0)), 60)
    return ", ".join([*parts, f"{minutes}:{seconds:02} left"])
