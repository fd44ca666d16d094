"""One round: a scene is picked until it is clear, two attempts in a row fail, or no grasp is offered."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.policies import load_policy
from benchmarks.vgn.cameras import Sight, look
from benchmarks.vgn.hand import Ending, attempt, load_gripper
from benchmarks.vgn.world import TABLE_CENTRE, Kind, World
from grasp_envs.sim.bullet import Bullet
from grasping import InputError, Picker, Workspace

_FAILURES_IN_A_ROW = 2


@dataclass(frozen=True)
class Round:
    """The scene follows from `kind`, `seed` and `number` alone, so every policy and both cameras get the same."""

    files: Path
    kind: Kind
    sight: Sight
    seed: int
    number: int
    policy: str
    model: str | None
    max_tilt: float


@dataclass
class Played:
    objects: int
    """Present after settling."""
    endings: list[Ending] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)  # Of the same attempts.
    end: str = "clear"
    """Or "two failures", the picker's "empty" or "stuck", or "refused" if it did not accept the views."""

    @property
    def successes(self) -> int:
        return self.endings.count(Ending.SUCCESS)


def play(round: Round) -> Played:
    scene_rng, noise_rng = np.random.default_rng([round.seed, round.number]).spawn(2)
    policy, gripper = load_policy(round.policy, round.model), load_gripper(round.files)
    picker = Picker(policy, gripper, Workspace(TABLE_CENTRE), max_tilt=round.max_tilt)
    world = World(_bullet(), round.files, round.kind, scene_rng)
    played, failures = Played(len(world.objects)), 0
    while world.objects:
        if failures == _FAILURES_IN_A_ROW:
            played.end = "two failures"
            break
        try:
            grasp = picker.next(look(world, round.sight, noise_rng))
        except InputError:
            played.end = "refused"
            break
        if grasp is None:
            played.end = str(picker.reason).partition(":")[0]
            break
        played.endings.append(attempt(world, grasp))
        played.scores.append(grasp.score)
        is_success = played.endings[-1] == Ending.SUCCESS
        picker.report(is_success)
        failures = 0 if is_success else failures + 1
    return played


@cache
def _bullet() -> Bullet:
    return Bullet()
