"""The flags that training and evaluation share: which scenes to play, and on which simulators.

The docstring of each field is its text in `--help`. `grasping.simulators` makes what the flags ask for.
"""

from dataclasses import dataclass
from typing import Literal

from grasp_envs.errors import require
from grasp_envs.objects.solid import DENSITY
from grasp_envs.sim.scene import Noise, SceneSettings
from grasp_envs.workers.pool import check_workers

Units = Literal["m", "cm", "mm"]

# The protocols of docs/evaluation.md fix how many targets a scene has, so that figures stay comparable.
_TARGETS_ON_TABLE = 5
_TARGETS_IN_PILE = 15
_TARGETS_IN_BIN = 10


@dataclass(frozen=True, kw_only=True)
class WorldFlags:
    num_envs: int = 16
    """Simulator processes."""
    gui: bool = False
    """Run one simulator in a window, at watchable speed."""
    ray_address: str | None = None
    """Run the simulators as actors on this Ray cluster: HOST:PORT, or auto."""
    worker_timeout: float | None = None
    """Seconds after which a silent simulator is replaced. By default it follows the job, and not the machine's load."""
    gpu: int | None = None
    """GPU number, or -1 for the CPU. By default a GPU if there is one."""
    model: str | None = None
    """A Model of your own, as package.module:Class. It must be named whenever its checkpoints are loaded."""
    seed: int = 0
    gripper_types: tuple[str, ...] = ("generated",)
    """Built-in names, families of generated grippers, or .urdf, .xacro and .toml files."""
    objects: str | None = None
    """A folder of meshes or URDF files, instead of the built-in objects."""
    object_units: Units = "m"
    """The unit of the meshes in --objects."""
    density: float = DENSITY
    """The density of the objects in --objects whose files give no mass [kg/m³]. Steel has 7850."""
    target_num: int | None = None
    """Targets in a scene: 5, 15 in a pile, or 10 in a bin. With no scene flag, training mixes all kinds of scene."""
    obstacle_num: int | None = None
    """Objects in a scene that must not be lifted."""
    pile: bool = False
    """Heap the objects inside a fence, which is then removed."""
    bin: tuple[float, float, float] | None = None
    """Drop the objects that fit into a bin of this inner length, width and depth [m]."""
    wide: bool = False
    """Take half of the built-in objects from the wide set: 10 to 300 mm, 5 g to 1.5 kg. The default in a bin."""
    narrow: bool = False
    """Leave the wide set out, even in a bin. Training then mixes in no bins or tilts either."""
    seq_len: int | None = None
    """Steps in a scene. By default the number of targets, and twice that in a bin."""
    num_cam: int | None = None
    """1 to 4 depth cameras. By default a random number for each scene, and one over a bin."""
    pushes: bool = False
    """Let the hand push things to make room."""

    @property
    def targets(self) -> int:
        if self.target_num is not None:
            return self.target_num
        if self.pile:
            return _TARGETS_IN_PILE
        return _TARGETS_IN_BIN if self.bin else _TARGETS_ON_TABLE

    @property
    def is_wide(self) -> bool:
        return self.wide or (self.bin is not None and not self.narrow)

    @property
    def default_noise(self) -> Literal["none", "sensor"]:
        return "sensor" if self.bin else "none"

    @property
    def workers(self) -> int:
        return 1 if self.gui else self.num_envs

    def scene_settings(self, noise: Noise | None = None) -> SceneSettings:
        return SceneSettings(
            targets=self.targets,
            obstacles=self.obstacle_num or 0,
            pile=self.pile,
            bin=self.bin,
            steps=self.seq_len,
            cameras=self.num_cam,
            noise=noise or self.default_noise,
        )

    def check(self) -> None:
        require(0 <= self.seed < 2**63, f"--seed must be from 0 to 2^63 - 1, not {self.seed}.")
        require(self.gpu is None or self.gpu >= -1, f"--gpu must be a GPU's number, or -1 for the CPU, not {self.gpu}.")
        require(not (self.wide and self.narrow), "--wide and --narrow exclude each other.")
        self.scene_settings()  # Making the settings checks their flags.
        check_workers(self.num_envs, self.gui, self.ray_address, self.worker_timeout)
