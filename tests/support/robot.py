"""A made-up robot whose log says that one of two boxes always slips."""

from dataclasses import replace

from grasping import ReplayBuffer
from support.scenes import Box, view

GOOD, SLIPPERY = Box((0.03, 0.06, 0.04)), Box((0.05, 0.05, 0.03))


def anywhere(box, rng):
    return view([replace(box, at=tuple(rng.uniform(-0.1, 0.1, 2)), degrees=rng.uniform(0, 180))])


def log_attempts(folder, policy, gripper, count, rng, boxes=(GOOD, SLIPPERY)):
    """The boxes take turns, and the policy's best grasp is run on each."""
    log = ReplayBuffer.open(folder)
    for number in range(count):
        seen = anywhere(boxes[number % 2], rng)
        log.add([seen], gripper, policy.predict([seen], gripper)[0], success=number % 2 == 0)


def best_score(policy, gripper, box, rng):
    return policy.predict([anywhere(box, rng)], gripper, min_score=0)[0].score
