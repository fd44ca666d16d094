"""Scenes with a policy's grasps, chosen as training chooses them."""

from grasp_envs.sim.episode import Episode
from grasp_envs.sim.jobs import Job
from grasping import Policy
from grasping.training.exploration import choose_grasps

ATTEMPTS_PER_SCENE = 8


def next_job(policy: Policy, episode: Episode, epsilon: float) -> Job | None:
    if episode.is_over:
        return None
    (gripper,) = episode.grippers
    grasps, explored = choose_grasps(policy, episode, ATTEMPTS_PER_SCENE, epsilon)
    return episode.try_grasps(gripper, grasps, explored) if grasps else None
