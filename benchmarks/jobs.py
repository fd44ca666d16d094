"""Scenes with the shipped policy's grasps, chosen as training chooses them."""

import numpy as np

from grasp_envs.planning.actions import allowed_actions
from grasp_envs.planning.clearance import Terrain
from grasp_envs.sim.jobs import Job, Result
from grasping import Gripper, Policy
from grasping.model.scoring import rank_actions
from grasping.selection import Scored, epsilon_greedy


def next_job(
    policy: Policy, job: Job, result: Result, gripper: Gripper, epsilon: float, rng: np.random.Generator
) -> Job | None:
    """Eight attempts on what `job` left, if it left a target."""
    if result.observation is None:
        return None
    openings = policy._grid.openings(gripper)
    actions = allowed_actions(Terrain(result.observation), openings, policy._grid.yaws(openings))
    logits = rank_actions(policy._network, actions)
    chosen = epsilon_greedy(Scored(gripper, actions, logits), 8, epsilon, rng)
    grasps = tuple(actions.grasp(i, gripper, policy._calibration.probability(logits[i]).item()) for i, _ in chosen)
    return Job(job.scene, result.poses, job.step + 1, gripper, grasps) if grasps else None
