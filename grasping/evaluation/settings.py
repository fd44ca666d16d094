"""The flags of `grasping evaluate`. The docstring of each field is its text in `--help`."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Literal

from loky import cpu_count

from grasp_envs.errors import require
from grasp_envs.perception.capture import MAX_TILT
from grasp_envs.planning.grid import ActionGrid
from grasping.flags import WorldFlags
from grasping.planner.search import MIN_SCORE


@dataclass(frozen=True, kw_only=True)
class Evaluate(WorldFlags):
    """Measure a policy on seeded scenes, by default with grippers and objects that training never uses."""

    num_envs: int = min(cpu_count(), 8)
    """Simulator processes. The result does not depend on it."""
    load_checkpoint: str | None = None
    """A run, or a .pth or .onnx file. By default the shipped policy."""
    policy: Literal["learned", "geometric", "random"] = "learned"
    compare: str | None = None
    """Also play the scenes with this policy, and report the paired difference: geometric, random, shipped, or a run."""
    model_type: Literal["adagrasp", "adagrasp_init_only", "scene_only"] | None = None
    """Refuse a checkpoint of another type. By default its own."""
    category_name: Literal["train", "test", "tune"] | None = None
    """The split of built-in objects and generated grippers, by default test; and that folder of --objects, if any."""
    num_rotations: int | None = None
    """This and the next three set the actions to choose from. By default they are the checkpoint's."""
    num_open_scale: int | None = None
    min_open_scale: float | None = None
    max_open_scale: float | None = None
    mode: Literal["fixed_gripper", "select_gripper"] = "fixed_gripper"
    """The grippers take turns by scene, or the policy picks one of them for each grasp."""
    with_tools: tuple[str, ...] = ()
    """Tools that each gripper has beside it, such as suction_30. The policy picks one for each grasp."""
    n_test: int = 100
    """Scenes in all."""
    random_open_scale: bool = False
    """Draw each attempt's opening at random, instead of letting the policy choose."""
    max_tilt: float = 0.0
    """How far from straight down a grasp may come in [rad]."""
    min_score: float = MIN_SCORE
    """Decline rather than try a grasp that is less likely to hold."""
    clear_above: float | None = 0.1
    """Tell the policy that space outside all views is free from this height [m], or None to tell it nothing."""
    memory: bool | None = None
    """Remember failures as a Picker does, and end a scene when it stops. By default in a bin and with --pushes."""
    noise: Literal["none", "sensor"] | None = None
    """The camera model. By default none, and sensor in a bin."""
    save: Path | None = None
    """Add a page with animations of attempts, failures first, to this folder."""
    n_vis_stored: int = 40
    """The most attempts on that page. A fifth of the places are for successes."""
    json: Path | None = None
    """Write the result to this file."""

    def __post_init__(self) -> None:
        """Fill in the defaults that depend on other flags, so that the result reports what was used."""
        if self.noise is None:
            object.__setattr__(self, "noise", self.default_noise)
        if self.memory is None:
            object.__setattr__(self, "memory", self.bin is not None or self.pushes)

    def grid(self, own: ActionGrid | None = None) -> ActionGrid:
        """Return a policy's own action grid, or the default one, changed by the flags that are given."""
        values = {field.name: getattr(self, field.name) for field in fields(ActionGrid)}
        return (own or ActionGrid()).overridden({name: value for name, value in values.items() if value is not None})

    def with_category_folder(self) -> "Evaluate":
        """Narrow --objects to its folder named like --category_name, if it has one."""
        folder = Path(self.objects or "", self.category_name or "").expanduser()
        return replace(self, objects=str(folder)) if self.objects and folder.is_dir() else self

    def check(self) -> None:
        super().check()
        self.grid()  # Making the grid checks its flags.
        require(
            0 <= self.max_tilt <= MAX_TILT, f"--max_tilt must be from 0 to {MAX_TILT} radians, not {self.max_tilt}."
        )
        require(0 <= self.min_score <= 1, f"--min_score must be from 0 to 1, not {self.min_score}.")
        require(0 <= self.n_vis_stored <= 1000, f"--n_vis_stored must be 0 to 1,000, not {self.n_vis_stored}.")
        require(1 <= self.n_test <= 100_000, f"--n_test must be 1 to 100,000 scenes, not {self.n_test}.")
        require(
            self.policy == "learned" or self.load_checkpoint is None,
            f"--policy {self.policy} uses no checkpoint. Drop it, or drop --load_checkpoint.",
        )
