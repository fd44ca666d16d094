"""What a scene is made of, and how scenes are drawn at random. No physics happens here."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import permutations, product
from typing import Literal

import numpy as np

from grasp_envs.errors import require
from grasp_envs.geometry.convex import MARGIN, Convex, box, cylinder
from grasp_envs.geometry.transforms import Z, from_quaternion, pose, rotation_about, to_quaternion, unit
from grasp_envs.grasp import Action
from grasp_envs.io.views import DepthView
from grasp_envs.objects.solid import Solid
from grasp_envs.perception.capture import Capture
from grasp_envs.perception.fixtures import Box
from grasp_envs.setup.survey import survey
from grasp_envs.setup.workspace import Workspace
from grasp_envs.sim.bullet import FRICTION
from grasp_envs.sim.cameras import MAX_CAMERAS, miscalibrated, photograph, place_bin_cameras, place_cameras

# A bin in the simulator: its floor is the table, and its middle is the origin.

BinSize = tuple[float, float, float]
"""Inner x, y and z [m]."""
WALL = 0.006
SIDE_LIMITS, DEPTH_LIMITS = (0.1, 0.8), (0.03, 0.4)
"""From what holds a few objects to about what the camera overlooks [m]."""
_CORNERS = np.array(list(product((-1.0, 1.0), repeat=3)))
_FACES = np.array([[0, 1, 3, 2], [4, 5, 7, 6], [0, 1, 5, 4], [2, 3, 7, 6], [0, 2, 6, 4], [1, 3, 7, 5]], np.int16)
_TRIANGLES = np.vstack([_FACES[:, :3], _FACES[:, [0, 2, 3]]])
_RANDOM_TURNS = 20
_SQUARE_TURNS = sorted({*permutations((1, 0, 0, 0)), *permutations((1, 1, 0, 0)), (1, 1, 1, 1), (1, 1, 1, -1)})
"""Quaternions, before scaling, among which is every way to lay an object's three axes along the bin's."""


def check_bin(size: BinSize) -> None:
    limits = (SIDE_LIMITS, SIDE_LIMITS, DEPTH_LIMITS)
    require(
        len(size) == 3 and all(low <= side <= high for side, (low, high) in zip(size, limits, strict=True)),
        f"--bin takes an inner length and width of {SIDE_LIMITS[0]} to {SIDE_LIMITS[1]} m and a depth of "
        f"{DEPTH_LIMITS[0]} to {DEPTH_LIMITS[1]} m, not {size}.",
    )


def box_piece(box: Box) -> Convex:
    """In the world frame. It is written out, since a hull would make workers load SciPy."""
    half = np.array(box.size) / 2
    planes = np.column_stack([np.vstack([np.eye(3), -np.eye(3)]), np.tile(half, 2)])
    return Convex(_CORNERS * half, _TRIANGLES, planes, _CORNERS * (half - MARGIN)).moved(box.T_world_box)


def turn_that_fits(vertices: np.ndarray, size: BinSize, rng: np.random.Generator) -> np.ndarray:
    """A random quaternion that lets an object pass between the walls, or else the square one with the most room."""

    def room(quaternion: np.ndarray) -> float:
        return float((size[:2] - np.ptp(vertices @ from_quaternion(quaternion).T, axis=0)[:2]).min())

    for _ in range(_RANDOM_TURNS):
        if room(quaternion := unit(rng.normal(size=4))) > 0:
            return quaternion
    return max((unit(np.array(turn, float)) for turn in _SQUARE_TURNS), key=room)


# What a scene is made of, and how scenes are drawn at random. No physics happens here.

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
        return survey(self.views(poses, step), self.workspace).capture()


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


# Blocks that stand so close together that few of them can be grasped where they are.

_SIDES, _HEIGHTS, _GAPS = (0.025, 0.065), (0.02, 0.06), (0.001, 0.005)
_ROUND_SHARE, _LEVEL_SHARE = 0.2, 0.6
"""Of the blocks that are cylinders; and of the packs whose blocks are all equally tall."""
_OFF_CENTRE = 0.03


def packed_blocks(rng: np.random.Generator) -> tuple[tuple[Solid, ...], Poses]:
    """Two or three rows of two or three, turned and moved together."""
    solids, places, y = [], [], 0.0
    common_height = rng.uniform(*_HEIGHTS) if rng.random() < _LEVEL_SHARE else None
    for _ in range(rng.integers(2, 4)):
        depth, x = rng.uniform(*_SIDES), rng.uniform(0, _SIDES[0])
        for _ in range(rng.integers(2, 4)):
            is_round, height = rng.random() < _ROUND_SHARE, common_height or rng.uniform(*_HEIGHTS)
            width = depth if is_round else rng.uniform(*_SIDES)
            shape = cylinder(depth / 2, height, 16) if is_round else box([width, depth, height])
            solids.append(Solid.of("block", [shape]))
            places.append([x + width / 2, y + depth / 2, height / 2])
            x += width + rng.uniform(*_GAPS)
        y += depth + rng.uniform(*_GAPS)
    turn, shift = rotation_about(Z, rng.uniform(0, 2 * np.pi)), np.append(rng.uniform(-_OFF_CENTRE, _OFF_CENTRE, 2), 0)
    moved = (places - np.mean(places, axis=0) * (1, 1, 0)) @ turn.T + shift
    return tuple(solids), {number: np.array([*place, *to_quaternion(turn)]) for number, place in enumerate(moved)}
