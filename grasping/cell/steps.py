"""`Plan` and `Step`, which are what a robot is sent; and `timed`, which gives paths their times."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from grasp_envs.grasp import Action

_PERIOD = 0.02  # [s] A step has a point this often, so that a controller may join them by straight lines.
_JOINT_ACCELERATION = 6.0  # [rad/s²] Files state none. This is half of what common collaborative arms allow, or less.


class Contact(Exception):
    """A robot raises this once it has stopped, in a step with a `max_force`, because the hand met something."""


@dataclass(frozen=True, eq=False)
class Step:
    """One timed move of the arm, which starts and ends at rest."""

    name: str
    times: np.ndarray
    """(N,) From the step's start [s]."""
    positions: np.ndarray
    """(N, J) In the order of the arm's `joint_names`."""
    hand: dict[str, float]
    """The hand's joint positions at the step's end."""
    suction: bool = False
    """Whether the vacuum is on."""
    max_force: float | None = None
    """If the force on the hand changes by this much, the robot should stop there and raise `Contact` [N]."""

    @property
    def velocities(self) -> np.ndarray:
        """(N, J) With these, a controller can join the points smoothly."""
        velocities = np.gradient(self.positions, self.times, axis=0)
        is_still = (np.diff(self.positions, axis=0) == 0).all(axis=1)
        velocities[np.append(is_still, True) | np.append(True, is_still)] = 0
        return np.asarray(velocities)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"times": self.times.tolist(), "positions": self.positions.tolist()}


@dataclass(frozen=True, eq=False)
class Plan:
    grasp: Action
    steps: list[Step]
    """Each starts where the one before it ends."""


@dataclass(frozen=True)
class Pace:
    """How briskly the fingertips may move."""

    speed: float  # [m/s]
    acceleration: float  # [m/s²]


def timed(
    paths: Sequence[np.ndarray], speeds: np.ndarray, pace: Pace, tip: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The times and positions of a move along these paths, with a halt after each. `tip` places the fingertips."""
    times, positions = [np.zeros(1)], [paths[0][:1]]
    for path in paths:
        if np.ptp(path, axis=0).max() > 1e-9:
            seconds, shares = _trapezoid(path, np.array([tip(each) for each in path]), speeds, pace)
            times.append(times[-1][-1] + seconds[1:])
            positions.append(along(path, shares[1:]))
    if len(times) == 1:
        return np.array([0, _PERIOD]), paths[0][[0, 0]]
    return np.concatenate(times), np.vstack(positions)


def along(path: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The configurations at these shares of the way along a path."""
    knots = np.linspace(0, 1, len(path))
    return np.column_stack([np.interp(shares, knots, joint) for joint in path.T])


def _trapezoid(path: np.ndarray, tips: np.ndarray, speeds: np.ndarray, pace: Pace) -> tuple[np.ndarray, np.ndarray]:
    """Times, and the share of the path that is done at each: speeding up evenly, cruising, and slowing down."""
    pieces, tiny = len(path) - 1, 1e-9
    joint_rates = np.abs(np.diff(path, axis=0)).max(axis=0) * pieces + tiny  # All of these are per share of the path.
    tip_rate = np.linalg.norm(np.diff(tips, axis=0), axis=1).max() * pieces + tiny
    tip_bend = np.linalg.norm(np.diff(tips, 2, axis=0), axis=1).max(initial=0) * pieces**2 + tiny
    acceleration = min(_JOINT_ACCELERATION / joint_rates.max(), pace.acceleration / tip_rate)
    speed = min((speeds / joint_rates).min(), pace.speed / tip_rate, math.sqrt(acceleration))
    if tip_bend / pieces**2 > 1e-4:  # Along a straight move, all that shows is the solver's tolerance.
        speed = min(speed, math.sqrt(pace.acceleration / tip_bend))
    ramp = speed / acceleration
    total = 1 / speed + ramp
    times = np.linspace(0, total, math.ceil(total / _PERIOD) + 1)
    rising, falling = times.clip(max=ramp), (times - (total - ramp)).clip(min=0)
    shares = acceleration * (rising**2 - falling**2) / 2 + speed * (times - rising)
    return times, np.append(shares[:-1], 1.0)
