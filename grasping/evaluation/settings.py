"""Evaluation flags."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from grasp_envs.errors import require
from grasp_envs.workers.pool import core_count
from grasping.flags import WorldFlags


@dataclass(frozen=True, kw_only=True)
class Evaluate(WorldFlags):
    """Measure a policy on seeded scenes, by default with grippers and objects that training never uses."""

    num_envs: int = min(core_count(), 8)
    """Simulator processes. The result does not depend on it."""
    load_checkpoint: str | None = None
    """A run or a .pth file. By default the shipped policy."""
    policy: Literal["learned", "geometric", "random"] = "learned"
    mode: Literal["fixed_gripper", "select_gripper"] = "fixed_gripper"
    """The grippers take turns by scene, or the policy picks one of them for each grasp."""
    n_test: int = 100
    """Scenes in all."""
    random_open_scale: bool = False
    """Draw each attempt's opening at random, instead of letting the policy choose."""
    noise: Literal["none", "sensor"] = "none"
    save: Path | None = None
    """Add a page with animations of attempts, failures first, to this folder."""
    json: Path | None = None
    """Write the result to this file."""

    def check(self) -> None:
        super().check()
        require(1 <= self.n_test <= 100_000, f"--n_test must be 1 to 100,000 scenes, not {self.n_test}.")
        require(
            self.policy == "learned" or self.load_checkpoint is None,
            f"--policy {self.policy} uses no checkpoint. Drop it, or drop --load_checkpoint.",
        )
