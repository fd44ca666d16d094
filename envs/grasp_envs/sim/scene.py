"""What a scene is made of, and how scenes are drawn at random. No physics happens here.

Start reading at `Scene`. `draw_scene` makes one from `SceneSettings`. If a scene has a bin, the bin's floor is the
table, and its middle is the origin.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Literal

import numpy as np

from grasp_envs.errors import require
from grasp_envs.geometry.convex import MARGIN, Convex
from grasp_envs.geometry.transforms import from_quaternion, pose
from grasp_envs.grasp import Action
from grasp_envs.io.views import DepthView
from grasp_envs.objects.solid import Solid
from grasp_envs.perception.capture import Capture
from grasp_envs.perception.fixtures import Box
from grasp_envs.setup.survey import survey
from grasp_envs.setup.workspace import Workspace
from grasp_envs.sim.bullet import FRICTION
from grasp_envs.sim.cameras import MAX_CAMERAS, DepthFaults, miscalibrated, photograph, place_bin_cameras, place_cameras

MAX_SCENE_OBJECTS = 100  # The time to settle a scene grows with the square of their number.
FIXTURE = MAX_SCENE_OBJECTS  # The label of a bin's walls in images. No object has this number.
_WALL_THICKNESS = 0.006  # [m] A bin's walls, as docs/evaluation.md fixes them.
_SIDE_LIMITS = (0.1, 0.8)  # [m] A bin's sides: from what holds a few objects to about what the camera overlooks.
_DEPTH_LIMITS = (0.03, 0.4)  # [m] A bin's depth, likewise.
_BIN_STEPS_PER_TARGET = 2  # How many motions a scene in a bin allows for each target, by default.
_LEAST_TILT = 1e-9  # [rad] Below this an approach differs from straight down only by rounding.

# How scenes stray in training, so that a policy does not rely on evaluation's values. Pairs are ranges of a draw.
_VARIED_SCALES = (0.85, 1.1)  # The factor on an object's size.
# The logarithm of the factor on its density. Light things forgive a grasp far from their middle, so most are heavier.
_VARIED_LOG_DENSITIES = (-0.4, 0.7)
_VARIED_FRICTION = (0.45, 0.7)
_WIDE_FRICTION = (0.35, 0.9)  # This takes its place for the wide set of objects.
_NOISY_SHARE = 0.5  # The share of scenes that have any noise, when it is "mixed".
_DEPTH_NOISE_LEVELS = (0.5, 1.5)  # Their noise in depth, where 1 is the sensor model of `cameras`.
_POSE_NOISE_LEVELS = (0.5, 1.0, 2.5)  # Their calibration's error is at one of these levels.
_POSE_NOISE_SHARES = (0.35, 0.55, 0.1)  # How often each of those levels is drawn.

# A box from -1 to 1 along each axis.
_CORNERS = np.array(list(product((-1.0, 1.0), repeat=3)))
_FACES = np.array([[0, 1, 3, 2], [4, 5, 7, 6], [0, 1, 5, 4], [2, 3, 7, 6], [0, 2, 6, 4], [1, 3, 7, 5]], np.int16)
_TRIANGLES = np.vstack([_FACES[:, :3], _FACES[:, [0, 2, 3]]])

Noise = Literal["none", "sensor", "mixed"]
BinSize = tuple[float, float, float]  # [m] The inner x, y and z.
Poses = dict[int, np.ndarray]  # x, y, z and a quaternion for each object that is still in the scene, by its number.


@dataclass(frozen=True, eq=False)
class Scene:
    """All that stays the same through an episode. The objects' `Poses` change, and are kept apart from it."""

    solids: tuple[Solid, ...]
    obstacles: frozenset[int] = frozenset()
    pile: bool = False
    friction: float = FRICTION
    cameras: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    """For each camera, its true `T_world_camera` and the one that its calibration reports."""
    noise: float = 0.0
    seed: int = 0
    bin: BinSize | None = None
    clear_above: float | None = None
    arrangement: Poses | None = None
    """Where some or all of the objects start. The others are dropped onto them."""
    lining: tuple[Convex, ...] = ()
    """Parts of the bin that are not declared, such as a tub's sloping walls, its fillets and its ribs."""
    faults: DepthFaults | None = None

    @property
    def workspace(self) -> Workspace:
        """The workspace that is declared to the policy."""
        if self.bin:
            return Workspace.bin((0, 0, 0), self.bin, _WALL_THICKNESS, clear_above=self.clear_above)
        return Workspace(clear_above=self.clear_above)

    def needs_wrist(self, actions: Iterable[Action]) -> bool:
        """Tell whether the wrist is simulated. The protocols leave it out of grasps straight down onto a table."""
        return self.bin is not None or any(map(is_tilted, actions))

    def targets(self, poses: Poses) -> list[int]:
        return [number for number in poses if number not in self.obstacles]

    def pieces(self, poses: Poses) -> list[tuple[Convex, int]]:
        """Return all convex pieces in the world frame, each with its object's number or `FIXTURE`."""
        frames = {number: pose(from_quaternion(state[3:]), state[:3]) for number, state in poses.items()}
        objects = [(piece.moved(T), number) for number, T in frames.items() for piece in self.solids[number].pieces]
        return objects + [(piece, FIXTURE) for piece in self.container]

    @property
    def container(self) -> list[Convex]:
        """The pieces of the bin, if there is one."""
        return [*map(box_piece, self.workspace.fixtures), *self.lining]

    def views(self, poses: Poses, step: int, wanted: int | None = None) -> list[DepthView]:
        """Render each camera's view. If an object is `wanted`, the views have a target mask for it."""
        rng = np.random.default_rng([self.seed, 1, step])
        pieces, obstacles = self.pieces(poses), sorted(self.obstacles)
        return [photograph(pieces, obstacles, *camera, self.noise, rng, wanted, self.faults) for camera in self.cameras]

    def look(self, poses: Poses, step: int) -> Capture:
        """Render the views, and perceive them through the code that a real camera's go through."""
        return survey(self.views(poses, step), self.workspace).capture()


@dataclass(frozen=True, kw_only=True)
class SceneSettings:
    """What kind of scene `draw_scene` draws."""

    targets: int = 5
    obstacles: int = 0
    pile: bool = False
    bin: BinSize | None = None
    """The inner size of a bin to drop the objects into, instead of onto the table."""
    steps: int | None = None
    """How many steps a scene allows. By default it is one for each target, or two in a bin."""
    cameras: int | None = None
    """How many cameras look at a scene. By default it is a random number, or one over a bin."""
    noise: Noise = "none"
    clear_above: float | None = None
    """The workspace's `clear_above`."""
    vary: bool = False
    """Whether size, mass, friction and a bin's cameras stray from evaluation's fixed values, for training."""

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
        Workspace(clear_above=self.clear_above)  # This refuses a bad value.
        if self.bin is not None:
            _check_bin(self.bin)

    @property
    def count(self) -> int:
        return self.targets + self.obstacles

    @property
    def max_steps(self) -> int:
        return self.steps or self.targets * (_BIN_STEPS_PER_TARGET if self.bin else 1)


def draw_scene(solids: list[Solid], settings: SceneSettings, rng: np.random.Generator, wide: bool = False) -> Scene:
    """Draw the obstacles, cameras, noise and friction for these objects. `wide` lets the friction stray further."""
    seed = int(rng.integers(2**63))
    obstacles = frozenset(rng.choice(len(solids), settings.obstacles, replace=False).tolist())
    if settings.bin:
        placed = place_bin_cameras(settings.cameras or 1, settings.bin, settings.vary, rng)
    else:
        placed = place_cameras(settings.cameras or int(rng.integers(1, MAX_CAMERAS + 1)), rng)
    depth_noise = pose_noise = 1.0 if settings.noise == "sensor" else 0.0
    if settings.noise == "mixed" and rng.random() < _NOISY_SHARE:
        depth_noise = rng.uniform(*_DEPTH_NOISE_LEVELS)
        pose_noise = rng.choice(_POSE_NOISE_LEVELS, p=_POSE_NOISE_SHARES)
    friction = FRICTION
    if settings.vary:
        varied = [
            solid.varied(rng.uniform(*_VARIED_SCALES), float(np.exp(rng.uniform(*_VARIED_LOG_DENSITIES))))
            for solid in solids
        ]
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


def is_tilted(action: Action) -> bool:
    return bool(np.hypot(*action.approach[:2]) > _LEAST_TILT or action.approach[2] > 0)


def box_piece(box: Box) -> Convex:
    """Return a box as a piece in the world frame. `Convex.around` would do, but would make workers load SciPy."""
    half = np.array(box.size) / 2
    planes = np.column_stack([np.vstack([np.eye(3), -np.eye(3)]), np.tile(half, 2)])
    return Convex(_CORNERS * half, _TRIANGLES, planes, _CORNERS * (half - MARGIN)).moved(box.T_world_box)


def _check_bin(size: BinSize) -> None:
    limits = (_SIDE_LIMITS, _SIDE_LIMITS, _DEPTH_LIMITS)
    require(
        len(size) == 3 and all(low <= side <= high for side, (low, high) in zip(size, limits, strict=True)),
        f"--bin takes an inner length and width of {_SIDE_LIMITS[0]} to {_SIDE_LIMITS[1]} m and a depth of "
        f"{_DEPTH_LIMITS[0]} to {_DEPTH_LIMITS[1]} m, not {size}.",
    )
