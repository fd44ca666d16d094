"""Does the shipped policy follow a robot's log, and what does that cost elsewhere?"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.commands import evaluate, run
from benchmarks.quality import Rows, real_world, scenes_for
from benchmarks.size import Size
from grasp_envs.geometry.convex import box
from grasp_envs.geometry.raycast import cast
from grasp_envs.geometry.transforms import Z, look_at, pose, rotation_about
from grasp_envs.sim.cameras import INTRINSICS, SHAPE
from grasping import DepthView, Gripper, Policy, ReplayBuffer

HOLDS, SLIPS = (0.03, 0.06, 0.04), (0.05, 0.05, 0.03)
"""The sides of two boxes [m]. The log says that the second always slips."""
_COMMAND = "train --exp robot --resume --learn_only --load_checkpoint shipped --load_replay_buffer log"


def fine_tuning(folder: Path, size: Size) -> Rows:
    yield from follow_log(folder)
    flags = ("--load_checkpoint", "robot", "--compare", "shipped")
    yield "five objects", evaluate(folder, *flags, *real_world(), *scenes_for(size.attempts))


def follow_log(folder: Path) -> Rows:
    """Two rounds of 100 attempts. Each runs the newest policy's best grasp on one box, placed at random."""
    rng, gripper, policy = np.random.default_rng(0), Gripper.load("parallel_80"), Policy.load()
    log = ReplayBuffer.open(folder / "log")
    for name in ("first round", "second round"):
        for size in (HOLDS, SLIPS) * 50:
            view = _view_of(size, rng)
            log.add([view], gripper, policy.predict([view], gripper, min_score=0)[0], success=size == HOLDS)
        run(folder, *_COMMAND.split())
        policy = Policy.load(folder / "exp/robot")
        holds, slips = (
            np.mean([policy.predict([_view_of(size, rng)], gripper, min_score=0)[0].score for _ in range(20)])
            for size in (HOLDS, SLIPS)
        )
        yield name, {"attempts": len(ReplayBuffer.open(folder / "exp/robot")), "holds": holds, "slips": slips}


def _view_of(size: Sequence[float], rng: np.random.Generator) -> DepthView:
    T_world_box = pose(rotation_about(Z, rng.uniform(0, np.pi)), (*rng.uniform(-0.1, 0.1, 2), size[2] / 2))
    T_world_camera = look_at((0, 0, 0), 0.6, 0.2, 0.0)
    depth, _ = cast([(box(size).moved(T_world_box), 0)], INTRINSICS, T_world_camera, SHAPE)
    return DepthView(depth, INTRINSICS, T_world_camera)
