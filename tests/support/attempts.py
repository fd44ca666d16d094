"""Made-up attempts that carry their own number, so that a mix-up shows."""

from functools import cache

import numpy as np

from grasp_envs.attempt import Attempt
from grasp_envs.grasp import Outcome
from grasp_envs.perception.capture import Capture
from grasp_envs.perception.height_map import HeightMap
from grasping import Gripper
from grasping.replay.store import ReplayStore

_gripper = cache(Gripper.load)


@cache
def _scene(number):
    return Capture(HeightMap(np.array([0.5, 0.0, 0.1]), np.full((3, 4, 6), number, np.int16)))


def numbered(number):
    """Four share a scene, eight an episode, and every third succeeds."""
    gripper = _gripper("parallel_80")
    grasp = gripper.grasp((number, 0, 0.1), 0.25, 0.06)
    outcome = Outcome.SLIPPED if number % 3 else Outcome.SUCCESS
    return Attempt.of(_scene(number // 4), gripper, grasp, outcome=outcome, source="simulation", episode=number // 8)


def number_of(attempt):
    number = round(attempt.position[0])
    assert (attempt.capture.top.maps == number // 4).all() and attempt.success == (number % 3 == 0)
    return number


def stored(path):
    store = ReplayStore(path)
    attempts = list(store.read(store.ids).values())
    store.close()
    return attempts


def fill(path, numbers, capacity=None):
    store = ReplayStore(path, capacity)
    store.extend([numbered(number) for number in numbers])
    store.flush()
    return store
