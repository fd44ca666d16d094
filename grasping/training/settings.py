"""Training's flags, and the values that follow from them where no flag is given.

No derived value depends on a clock, so seeds reproduce. Every worker imports this module, so it must not import torch.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

from loky import cpu_count

from grasp_envs.errors import require
from grasp_envs.grippers.families import CUPS
from grasp_envs.perception.capture import MAX_TILT
from grasp_envs.planning.grid import ActionGrid
from grasp_envs.sim.scene import Noise
from grasping.flags import WorldFlags

DERIVED = ("iter_per_epoch", "epoch", "exploration_epoch", "replay_buffer_size")  # `completed` fills these in.
# Most users have a jaw or a cup, so those get more turns than the other generated hands.
DEFAULT_TOOLS = ("generated", "generated_two_finger", CUPS, "generated_two_finger")
DEFAULT_MINUTES = 10.0  # A first run should end over a coffee.
DEFAULT_CAPACITY = 50_000  # [attempts] About an hour of collection on two cores.
PUSHING_DISCOUNT = 0.5  # The default of --discount with --pushes. A push pays only through the lifts after it.
_SAMPLES_PER_ATTEMPT = 16  # How often each attempt is learned from, on average. The learner then keeps up with workers.
_MIN_OFFLINE_STEPS = 300  # Fewer gradient steps do not move a model far, however few the attempts.
_ATTEMPTS_PER_CORE_SECOND = 8  # About what the physics gives. It turns --minutes into an expected number of epochs.
_CORE_SECONDS_PER_LABELLED_SCENE = 3  # About what it takes to label one, and to learn from that.
_EXPLORING_SHARE = 0.5  # Epsilon falls over this share of the run, and the rest refines the policy's own choices.


@dataclass(frozen=True, kw_only=True)
class Settings(WorldFlags):
    """Learn to grasp by trial in simulation."""

    exp: str = "default"
    """The run's name. Its folder is exp/NAME."""
    resume: bool = False
    """Continue the run with its saved settings, or start it. Flags given now outrank the saved ones."""
    minutes: float | None = None
    """Stop and save after this much wall time. With neither this nor --epoch, 10."""
    epoch: int | None = None
    """Stop after this epoch. An epoch is one step in every simulator, and then the gradient steps."""
    iter_per_epoch: int | None = None
    """Gradient steps on attempts in an epoch. By default enough for 16 samples per new attempt. 0 fixes the weights."""
    batch_size: int = 64
    learning_rate: float = 2e-3
    max_epsilon: float = 0.9
    min_epsilon: float = 0.4
    exploration_epoch: int | None = None
    """The epoch at which epsilon reaches its minimum. By default about half way through the run."""
    attempts_per_scene: int = 8
    """Grasps tried from each observed state."""
    scenes_per_epoch: int | None = None
    """Episodes under way at once. By default one for each simulator; several for each keep many cores busier."""
    labelled_scenes: int | None = None
    """Scenes that the teacher labels in an epoch. By default three for every four episodes under way."""
    label_mb: int = 1000
    """Memory for the newest of those labels. None go to disk."""
    gripper_types: tuple[str, ...] = DEFAULT_TOOLS
    """Built-in names, families of generated grippers, or .urdf, .xacro and .toml files."""
    noise: Noise = "mixed"
    """The camera model. `mixed` gives half of the scenes sensor noise of varied strength."""
    max_tilt: float | None = None
    """How far from straight down a grasp may come in [rad]. By default 1.1 in bins and on some tables, else 0."""
    discount: float | None = None
    """What a lift counts for if it comes one motion later. By default 0.5 with --pushes, and otherwise 0."""
    model_type: Literal["adagrasp", "adagrasp_init_only", "scene_only"] = "adagrasp"
    """The network sees the gripper open and closed, open only, or not at all."""
    num_rotations: int = ActionGrid.num_rotations
    num_open_scale: int = ActionGrid.num_open_scale
    min_open_scale: float = ActionGrid.min_open_scale
    max_open_scale: float = ActionGrid.max_open_scale
    data_augmentation: bool = True
    """Mirror the training examples, and add noise to them."""
    snapshot_gap: int = 50
    """Epochs between snapshots."""
    num_vis: int = 2
    """Greedy episodes drawn in each snapshot."""
    replay_buffer_size: int | None = None
    """Capacity in attempts. By default 50,000 more than are loaded."""
    cache_mb: int = 400
    """Memory for prepared attempts. What does not fit is read from disk whenever it is sampled."""
    load_replay_buffer: tuple[str, ...] = ()
    """Take in the attempts of these runs or folders, ours or AdaGrasp's, and with --resume those added since."""
    load_checkpoint: str | None = None
    """Start from the weights of this run or .pth file, or `shipped`."""
    learn_only: bool = False
    """Train on stored attempts, with no simulator, and report validation loss."""
    collect_only: bool = False
    """Gather attempts with a fixed policy: --load_checkpoint, --warmup_policy, or else the shipped one."""
    warmup_policy: Literal["random", "geometric"] | None = None
    """Seed an empty buffer with this policy's attempts."""
    warmup_attempts: int = 500
    overlap: bool = True
    """Take the gradient steps while the simulators run, so that they act on weights one epoch old."""

    @property
    def grid(self) -> ActionGrid:
        return ActionGrid(self.num_rotations, self.num_open_scale, self.min_open_scale, self.max_open_scale)

    @property
    def mixes_scenes(self) -> bool:
        """Whether no flag says what kind of scene to play."""
        return self.target_num is None and self.obstacle_num is None and not self.pile and not self.bin

    @property
    def learns_values(self) -> bool:
        return self.pushes or bool(self.discount)

    @property
    def scenes(self) -> int:
        return self.scenes_per_epoch or self.workers

    @property
    def lone_scenes(self) -> int:
        """How many of those are a lone object, in a run that has a teacher and hands."""
        return self.scenes // 2 if self.mixes_scenes and not (self.narrow or self.learns_values) else 0

    @property
    def labelled(self) -> int:
        return math.ceil(0.75 * self.scenes) if self.labelled_scenes is None else self.labelled_scenes

    @property
    def attempts_per_epoch(self) -> int:
        return self.scenes * self.attempts_per_scene

    def epsilon(self, epoch: int) -> float:
        """The share of attempts that explore. It falls linearly with the epoch, which counts from 0."""
        progress = epoch / self.exploration_epoch if self.exploration_epoch else 1.0
        return max(self.min_epsilon, self.max_epsilon - (self.max_epsilon - self.min_epsilon) * progress)

    def check(self) -> None:
        super().check()
        _ = self.grid
        ranges = {
            "epoch": (1, 10**9), "iter_per_epoch": (0, 10**6), "batch_size": (1, 8192), "exploration_epoch": (0, 10**9),
            "attempts_per_scene": (1, 256), "snapshot_gap": (1, 10**9), "num_vis": (0, 32),
            "replay_buffer_size": (1, 10**8), "warmup_attempts": (1, 10**7), "scenes_per_epoch": (1, 4096),
            "min_epsilon": (0, 1), "max_epsilon": (0, 1), "max_tilt": (0, MAX_TILT), "cache_mb": (1, 10**6),
            "discount": (0, 0.99), "labelled_scenes": (0, 4096), "label_mb": (1, 10**6),
        }  # fmt: skip
        for name, (low, high) in ranges.items():
            value = getattr(self, name)
            require(value is None or low <= value <= high, f"--{name} must be from {low} to {high:,}, not {value}.")
        for name in ("minutes", "learning_rate"):
            value = getattr(self, name)
            require(value is None or 0 < value < math.inf, f"--{name} must be a positive number, not {value}.")
        require(
            self.min_epsilon <= self.max_epsilon,
            f"--min_epsilon {self.min_epsilon} is above --max_epsilon {self.max_epsilon}.",
        )
        require(not (self.learn_only and self.collect_only), "--learn_only and --collect_only exclude each other.")
        for name in ("warmup_policy", "gui", "ray_address"):
            require(
                not (self.learn_only and getattr(self, name)), f"--{name} needs a simulator; --learn_only has none."
            )

    def with_bounds_giving_way(self, given: set[str]) -> "Settings":
        """Of a least and a most value, the one that no flag gave gives way to the one that a flag did."""
        values: dict[str, Any] = {}
        for low, high in (("min_epsilon", "max_epsilon"), ("min_open_scale", "max_open_scale")):
            if high in given and low not in given:
                values[low] = min(getattr(self, low), max(getattr(self, high), 0))
            if low in given and high not in given:
                values[high] = max(getattr(self, high), min(getattr(self, low), 1))
        return replace(self, **values)


def completed(settings: Settings, stored_attempts: int, first_epoch: int) -> Settings:
    """The settings with every `DERIVED` one filled in."""
    if settings.iter_per_epoch is None:
        settings = replace(settings, iter_per_epoch=steps_per_epoch(settings))
    if settings.epoch is None and settings.minutes is None and settings.learn_only:
        settings = replace(settings, epoch=first_epoch + _offline_epochs(settings, stored_attempts))
    elif settings.epoch is None and settings.minutes is None:
        settings = replace(settings, minutes=DEFAULT_MINUTES)
    if settings.exploration_epoch is None:
        settings = replace(settings, exploration_epoch=max(round(_EXPLORING_SHARE * _expected_epochs(settings)), 1))
    return replace(settings, replay_buffer_size=settings.replay_buffer_size or DEFAULT_CAPACITY + stored_attempts)


def reopened(settings: Settings, names: set[str]) -> Settings:
    """The settings with these `DERIVED` ones emptied, so that they are derived again."""
    values: dict[str, Any] = dict.fromkeys(names & set(DERIVED))
    return replace(settings, **values)


def steps_per_epoch(settings: Settings) -> int:
    return math.ceil(_SAMPLES_PER_ATTEMPT * settings.attempts_per_epoch / settings.batch_size)


def _offline_epochs(settings: Settings, stored_attempts: int) -> int:
    steps = max(_SAMPLES_PER_ATTEMPT * stored_attempts / settings.batch_size, _MIN_OFFLINE_STEPS)
    return math.ceil(steps / (settings.iter_per_epoch or steps))


def _expected_epochs(settings: Settings) -> float:
    cores = settings.workers if settings.ray_address else min(settings.workers, cpu_count())
    epoch_seconds = settings.attempts_per_epoch / _ATTEMPTS_PER_CORE_SECOND
    epoch_seconds += (
        0 if settings.model or settings.collect_only else settings.labelled * _CORE_SECONDS_PER_LABELLED_SCENE
    )
    return min((settings.minutes or math.inf) * 60 * cores / epoch_seconds, settings.epoch or math.inf, 1e9)
