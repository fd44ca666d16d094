"""The training world as a Gymnasium environment."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces

from grasp_envs.errors import require
from grasp_envs.grasp import Action, Grasp, Outcome, Push
from grasp_envs.grippers.catalog import GripperSet, Split
from grasp_envs.grippers.opening import NOTHING
from grasp_envs.objects.catalog import ObjectSet
from grasp_envs.objects.folder import load_folder
from grasp_envs.objects.solid import DENSITY
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, REACH, SIZE, Kind
from grasp_envs.planning.candidates import grasp_heights
from grasp_envs.planning.grid import ActionGrid
from grasp_envs.planning.pushes import LONGEST, PushPlanner
from grasp_envs.sim.bullet import Bullet
from grasp_envs.sim.drawing import Camera, scene_picture
from grasp_envs.sim.episode import EpisodeSampler
from grasp_envs.sim.jobs import Job, run_job
from grasp_envs.sim.scene import SceneSettings

__all__ = ["DiscreteGrasps", "GraspEnv"]

_CELLS = round(SIZE / CELL)
_GRIPPER_CELLS = 128  # A side of the gripper's image. Its 256 mm hold the body of a common hand.
_TOP = 0.3  # [m] The height that an observation's 1 stands for. Nothing taller is a target.


class GraspEnv(gymnasium.Env):
    """One step is one grasp or push, with reward 1 for a lift. docs/gymnasium.md describes the spaces."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}  # noqa: RUF012

    def __init__(
        self,
        render_mode: str | None = None,
        *,
        gripper_types: str | Sequence[str] = "generated",
        objects: str | None = None,
        object_units: str = "m",
        density: float = DENSITY,
        split: Split = "train",
        target_num: int = 5,
        obstacle_num: int = 0,
        pile: bool = False,
        seq_len: int | None = None,
        num_cam: int | None = None,
        noise: Literal["none", "sensor"] = "none",
        pushes: bool = False,
    ) -> None:
        settings = SceneSettings(
            targets=target_num, obstacles=obstacle_num, pile=pile, steps=seq_len, cameras=num_cam, noise=noise
        )
        require(render_mode in (None, "rgb_array"), f"render_mode must be None or 'rgb_array', not {render_mode!r}.")
        require(split in ("train", "test"), f"split must be 'train' or 'test', not {split!r}.")
        require(noise in ("none", "sensor"), f"noise must be 'none' or 'sensor', not {noise!r}.")
        self.render_mode = render_mode
        grippers = GripperSet([gripper_types] if isinstance(gripper_types, str) else gripper_types, split)
        own = load_folder(Path(objects), object_units, density=density).usable if objects else []
        require(own or not objects, f"no object in {objects} is usable. `grasping objects check` says why.")
        self._sampler = EpisodeSampler(grippers, ObjectSet(split, own), settings)
        self._bullet: Bullet | None = None
        self._seed: int | None = None
        self._number = 0
        self.action_space = spaces.Box(-1.0, 1.0, (5 if pushes else 4,), np.float32)
        self.observation_space = spaces.Dict(
            scene=spaces.Box(0.0, 1.0, (4, _CELLS, _CELLS), np.float32),
            gripper=spaces.Box(0.0, 1.0, (2, _GRIPPER_CELLS, _GRIPPER_CELLS), np.float32),
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """After `reset(seed=N)`, episodes are the scenes of `grasping evaluate --seed N`, in order."""
        super().reset(seed=seed)
        if seed is not None or self._seed is None:
            self._seed, self._number = int(self.np_random.integers(2**63)) if seed is None else seed, 0
        self._episode = self._sampler.episode(self._seed, self._number)
        (self._gripper,) = self._episode.grippers
        self._number += 1
        self._run(self._episode.first_job())
        return self._observe(), self._info()

    def step(self, action: np.ndarray) -> tuple[dict[str, np.ndarray], float, bool, bool, dict[str, Any]]:
        values = np.asarray(action, float)
        is_valid = values.shape == self.action_space.shape and (np.abs(values) <= 1 + 1e-6).all()
        parts = "x, y, yaw and opening" if self.action_space.shape == (4,) else "x, y, yaw, size and kind"
        require(is_valid, f"an action is {parts}, each from -1 to 1, not {values.tolist()}.")
        xy, yaw = values[None, :2] * REACH, values[2:3] * math.pi
        motion: Action | None = (self._push if values[4:].sum() > 0 else self._grasp)(xy, yaw, values[3])
        self._run(self._episode.try_actions(self._gripper, [motion] if motion else []))
        outcome, is_clear = self._episode.steps[-1].trial.outcome, not self._episode.targets_left
        info = self._info() | {"outcome": outcome.value, "position": motion.position if motion else np.append(xy, 0)}
        is_over = self._episode.is_over and not is_clear
        return self._observe(), float(outcome == Outcome.SUCCESS), is_clear, is_over, info

    def _grasp(self, xy: np.ndarray, yaw: np.ndarray, size: float) -> Grasp:
        share = float(np.interp(size, (-1, 1), (ActionGrid.min_open_scale, ActionGrid.max_open_scale)))
        seen = self._height_map
        opening = self._gripper.opening(max(share * self._gripper.max_width, self._gripper.min_width))
        position = seen.center + np.append(xy, grasp_heights(seen, opening, xy, yaw))
        return self._gripper.grasp(position, float(yaw[0]), opening.width)

    def _push(self, xy: np.ndarray, yaw: np.ndarray, size: float) -> Push | None:
        """Cut to what is safe. None if it would then move nothing."""
        if self._gripper.is_cup:
            return None
        planner = PushPlanner(self._height_map, self._gripper.opening(self._gripper.min_width))
        pushes = planner.planned(xy, yaw, float(yaw[0]), most=float(np.interp(size, (-1, 1), (LONGEST / 2, LONGEST))))
        return pushes.push(0, self._gripper, self._height_map) if len(pushes.yaw) else None

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        camera = Camera((0, 0, 0.02), 0.38, 0.7, -math.pi / 2, (240, 320))
        return scene_picture(camera, self._episode.scene, self._episode.poses)

    def close(self) -> None:
        if self._bullet is not None:
            self._bullet.close()
            self._bullet = None

    def _run(self, job: Job) -> None:
        self._bullet, episode = self._bullet or Bullet(), self._episode
        episode.record(run_job(self._bullet, job))
        # Gymnasium wants an observation even of a table that holds no target.
        episode.capture = episode.capture or episode.scene.look(episode.poses, job.step)
        self._height_map = episode.capture.top

    def _info(self) -> dict[str, Any]:
        return {"gripper": self._gripper.name, "targets_left": self._episode.targets_left}

    def _observe(self) -> dict[str, np.ndarray]:
        seen = self._height_map
        kinds = [seen.kind == kind for kind in (Kind.TARGET, Kind.OBSTACLE, Kind.UNKNOWN)]
        scene = np.stack([np.minimum(seen.ceiling * HEIGHT_UNIT / _TOP, 1), *kinds])
        undersides = self._gripper.opening(self._gripper.max_width).window(_GRIPPER_CELLS)
        gripper = np.where(undersides == NOTHING, 0, 1 - undersides * HEIGHT_UNIT / _TOP).clip(0, 1)
        return {"scene": scene.astype(np.float32), "gripper": gripper.astype(np.float32)}


class DiscreteGrasps(gymnasium.ActionWrapper, gymnasium.utils.RecordConstructorArgs):
    """One whole number for each opening, rotation, row and column, in that order of significance.

    Where there are pushes, their numbers follow all those of the grasps.
    """

    def __init__(self, env: gymnasium.Env, cells: int = 40, rotations: int = 16, openings: int = 5) -> None:
        # Recorded, so that Gymnasium can make the wrapped environment again from its spec.
        gymnasium.utils.RecordConstructorArgs.__init__(self, cells=cells, rotations=rotations, openings=openings)
        gymnasium.ActionWrapper.__init__(self, env)
        require(min(cells, rotations, openings) >= 1, "cells, rotations and openings must each be at least 1.")
        self.shape = (openings, rotations, cells, cells)
        self._kinds = 2 if env.action_space.shape == (5,) else 1
        self.action_space = spaces.Discrete(self._kinds * math.prod(self.shape))

    def action(self, action: Any) -> np.ndarray:
        require(0 <= action < self._kinds * math.prod(self.shape), f"action {action} is outside {self.action_space}.")
        kind, opening, rotation, row, column = np.unravel_index(int(action), (self._kinds, *self.shape))
        openings, rotations, cells, _ = self.shape
        x, y = (np.array([column, row]) + 0.5) * 2 / cells - 1
        yaw = (2 * rotation / rotations + 1) % 2 - 1
        size = np.linspace(1, -1, openings)[::-1][opening]
        return np.array([x, y, yaw, size, 2 * kind - 1][: 3 + self._kinds], np.float32)
