"""What a scene is made of, and how scenes are drawn at random. No physics happens here."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from grasp_envs.errors import require
from grasp_envs.geometry.convex import Convex
from grasp_envs.geometry.transforms import from_quaternion, pose
from grasp_envs.grasp import Action
from grasp_envs.objects.solid import Solid
from grasp_envs.sensing.cameras import MAX_CAMERAS, miscalibrated, photograph, place_bin_cameras, place_cameras
from grasp_envs.sensing.capture import Capture
from grasp_envs.sensing.fusion.fuse import fuse
from grasp_envs.sensing.survey import survey
from grasp_envs.sensing.views import DepthView
from grasp_envs.sensing.workspace import Workspace
from grasp_envs.sim.bins import WALL, BinSize, box_piece, check_bin
from grasp_envs.sim.bullet import FRICTION

MAX_SCENE_OBJECTS = 40
FIXTURE = MAX_SCENE_OBJECTS
"""The label of walls in pictures, which no object has."""
_BIN_STEPS_PER_TARGET = 2
_VARIED_FRICTION, _WIDE_FRICTION = (0.45, 0.7), (0.35, 0.9)
_LEAST_TILT = 1e-9
"""Below this an approach differs from straight down only by rounding [rad]."""
Noise = Literal["none", "sensor", "mixed"]
Poses = dict[int, np.ndarray]
"""x, y, z and a quaternion for each object that is still in the scene, by its number."""


def is_tilted(action: Action) -> bool:
    return bool(np.hypot(*action.approach[:2]) > _LEAST_TILT or action.approach[2] > 0)


@dataclass(frozen=True, eq=False)
class Scene:
    solids: tuple[Solid, ...]
    obstacles: frozenset[int] = frozenset()
    pile: bool = False
    friction: float = FRICTION
    cameras: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    """The true `T_world_camera` of each, and the one that its calibration reports."""
    noise: float = 0.0
    seed: int = 0
    bin: BinSize | None = None
    clear_above: float | None = None
    arrangement: Poses | None = None
    """Where the objects start, if they are not dropped."""

    @property
    def workspace(self) -> Workspace:
        """What the policy is told."""
        if self.bin:
            return Workspace.bin((0, 0, 0), self.bin, WALL, clear_above=self.clear_above)
        return Workspace(clear_above=self.clear_above)

    def needs_wrist(self, actions: Iterable[Action]) -> bool:
        """Straight down onto an open table, the wrist meets nothing that the hand has not passed."""
        return self.bin is not None or any(map(is_tilted, actions))

    def targets(self, poses: Poses) -> list[int]:
        return [number for number in poses if number not in self.obstacles]

    def pieces(self, poses: Poses) -> list[tuple[Convex, int]]:
        """In the world frame, each with its object's number or `FIXTURE`."""
        frames = {number: pose(from_quaternion(state[3:]), state[:3]) for number, state in poses.items()}
        objects = [(piece.moved(T), number) for number, T in frames.items() for piece in self.solids[number].pieces]
        return objects + [(box_piece(wall), FIXTURE) for wall in self.workspace.fixtures]

    def views(self, poses: Poses, step: int, wanted: int | None = None) -> list[DepthView]:
        """With an object that is `wanted`, they have a target mask for it."""
        rng, pieces = np.random.default_rng([self.seed, 1, step]), self.pieces(poses)
        return [photograph(pieces, sorted(self.obstacles), *camera, self.noise, rng, wanted) for camera in self.cameras]

    def look(self, poses: Poses, step: int) -> Capture:
        return fuse(survey(self.views(poses, step), self.workspace))


@dataclass(frozen=True, kw_only=True)
class SceneSettings:
    targets: int = 5
    obstacles: int = 0
    pile: bool = False
    bin: BinSize | None = None
    """The inner size of a bin to drop the objects into, instead of onto the table."""
    steps: int | None = None
    """By default as many as there are targets, and twice as many in a bin."""
    cameras: int | None = None
    """By default a random number for each scene, and one over a bin."""
    noise: Noise = "none"
    clear_above: float | None = None
    """As a workspace declares it. It only bears on warnings."""
    vary: bool = False
    """For training: size, mass, friction and a bin's cameras stray from evaluation's fixed values."""

    def __post_init__(self) -> None:
        require(self.targets >= 1, f"--target_num must be at least 1, not {self.targets}.")
        require(self.obstacles >= 0, f"--obstacle_num must not be negative, but is {self.obstacles}.")
        require(
            self.count <= MAX_SCENE_OBJECTS,
            f"--target_num and --obstacle_num make {self.count}; the limit is {MAX_SCENE_OBJECTS}.",
        )
        has_cameras = self.cameras is None or 1 <= self.cameras <= MAX_CAMERAS
        require(has_cameras, f"--num_cam must be 1 to {MAX_CAMERAS}, not {self.cameras}.")
        require(self.steps is None or self.steps >= 1, f"--seq_len must be at least 1, not {self.steps}.")
        Workspace(clear_above=self.clear_above)
        if self.bin is not None:
            check_bin(self.bin)

    @property
    def count(self) -> int:
        return self.targets + self.obstacles

    @property
    def most_steps(self) -> int:
        return self.steps or self.targets * (_BIN_STEPS_PER_TARGET if self.bin else 1)


def draw_scene(solids: list[Solid], settings: SceneSettings, rng: np.random.Generator, wide: bool = False) -> Scene:
    """`wide` lets a varied friction stray further."""
    seed = int(rng.integers(2**63))
    obstacles = frozenset(rng.choice(len(solids), settings.obstacles, replace=False).tolist())
    if settings.bin:
        placed = place_bin_cameras(settings.cameras or 1, settings.bin, settings.vary, rng)
    else:
        placed = place_cameras(settings.cameras or int(rng.integers(1, MAX_CAMERAS + 1)), rng)
    depth_noise = pose_noise = float(settings.noise == "sensor")
    if settings.noise == "mixed" and rng.random() < 0.5:
        depth_noise, pose_noise = rng.uniform(0.5, 1.5), rng.choice([0.5, 1.0, 2.5], p=[0.35, 0.55, 0.1])
    friction = FRICTION
    if settings.vary:
        varied = [solid.varied(rng.uniform(0.85, 1.1), float(np.exp(rng.uniform(-0.6, 0.4)))) for solid in solids]
        solids = [new if new.fits(settings.bin) else old for new, old in zip(varied, solids, strict=True)]
        friction = rng.uniform(*(_WIDE_FRICTION if wide else _VARIED_FRICTION))
    cameras = tuple((T, miscalibrated(T, pose_noise, rng)) for T in placed)
    return Scene(
        tuple(solids),
        obstacles,
        pile=settings.pile,
        friction=friction,
        cameras=cameras,
        noise=depth_noise,
        seed=seed,
        bin=settings.bin,
        clear_above=settings.clear_above,
    )
