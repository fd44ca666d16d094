"""What a scene is made of, and how scenes are drawn at random. No physics happens here."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from grasp_envs.errors import require
from grasp_envs.geometry.convex import Convex
from grasp_envs.geometry.transforms import from_quaternion, pose
from grasp_envs.objects.solid import Solid
from grasp_envs.sensing.cameras import MAX_CAMERAS, capture, miscalibrated, place_cameras
from grasp_envs.sensing.fusion import fuse
from grasp_envs.sensing.observation import Observation
from grasp_envs.sensing.views import DepthView
from grasp_envs.sensing.workspace import Workspace
from grasp_envs.sim.bullet import FRICTION

MAX_SCENE_OBJECTS = 40
Noise = Literal["none", "sensor", "mixed"]
Poses = dict[int, np.ndarray]
"""x, y, z and a quaternion for each object that is still in the scene, by its number."""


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

    def targets(self, poses: Poses) -> list[int]:
        return [number for number in poses if number not in self.obstacles]

    def pieces(self, poses: Poses) -> list[tuple[Convex, int]]:
        """In the world frame, each with its object's number."""
        frames = {number: pose(from_quaternion(state[3:]), state[:3]) for number, state in poses.items()}
        return [(piece.moved(T), number) for number, T in frames.items() for piece in self.solids[number].pieces]

    def views(self, poses: Poses, step: int) -> list[DepthView]:
        rng, pieces = np.random.default_rng([self.seed, 1, step]), self.pieces(poses)
        return [capture(pieces, sorted(self.obstacles), *camera, self.noise, rng) for camera in self.cameras]

    def observe(self, poses: Poses, step: int) -> Observation:
        return fuse(self.views(poses, step), Workspace())


def episode_generators(seed: int, number: int) -> list[np.random.Generator]:
    """For an evaluation episode's scene, its gripper and its policy: apart, so that one never shifts another."""
    return np.random.default_rng([seed, 2, number]).spawn(3)


def check_contents(targets: int, obstacles: int, cameras: int | None, steps: int | None) -> None:
    require(targets >= 1, f"--target_num must be at least 1, not {targets}.")
    require(obstacles >= 0, f"--obstacle_num must not be negative, but is {obstacles}.")
    total = targets + obstacles
    require(
        total <= MAX_SCENE_OBJECTS, f"--target_num and --obstacle_num make {total}; the limit is {MAX_SCENE_OBJECTS}."
    )
    require(cameras is None or 1 <= cameras <= MAX_CAMERAS, f"--num_cam must be 1 to {MAX_CAMERAS}, not {cameras}.")
    require(steps is None or steps >= 1, f"--seq_len must be at least 1, not {steps}.")


def draw_scene(
    solids: list[Solid],
    obstacles: int,
    pile: bool,
    cameras: int | None,
    noise: Noise,
    vary: bool,
    rng: np.random.Generator,
) -> Scene:
    """With `vary`, for training, size, mass and friction stray from evaluation's fixed values."""
    seed = int(rng.integers(2**63))
    chosen = frozenset(rng.choice(len(solids), obstacles, replace=False).tolist())
    placed = place_cameras(cameras or int(rng.integers(1, MAX_CAMERAS + 1)), rng)
    level = float(noise == "sensor")
    calibration = level
    if noise == "mixed" and rng.random() < 0.5:
        level, calibration = rng.uniform(0.5, 1.5), rng.choice([0.5, 1.0, 2.5], p=[0.35, 0.55, 0.1])
    friction = FRICTION
    if vary:
        solids = [solid.varied(rng.uniform(0.85, 1.1), float(np.exp(rng.uniform(-0.6, 0.4)))) for solid in solids]
        friction = rng.uniform(0.45, 0.7)
    poses = tuple((T, miscalibrated(T, calibration, rng)) for T in placed)
    return Scene(tuple(solids), chosen, pile, friction, poses, level, seed)
