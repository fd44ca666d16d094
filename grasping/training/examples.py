"""Stored attempts, prepared for the network and kept in a cache of bounded size."""

from collections import OrderedDict

import numpy as np

from grasp_envs.planning.clearance import Terrain
from grasp_envs.sensing.observation import Observation
from grasping.model.inputs import Example, scene_image
from grasping.replay.store import Store

_CACHE_BYTES = 400_000_000
_EXAMPLE_BYTES = 2500


class Examples:
    def __init__(self, replay: Store) -> None:
        self._replay = replay
        self._cache: OrderedDict[int, tuple[Example, bool, int]] = OrderedDict()
        self._bytes = 0

    def get(self, ids: np.ndarray) -> tuple[np.ndarray, list[Example], np.ndarray]:
        """The ids that could be read, their examples, and whether each succeeded."""
        missing = {each for each in ids.tolist() if each not in self._cache}
        if self._bytes < _CACHE_BYTES:  # While there is room, a scene is worth reading only once.
            missing = {mate for each in missing for mate in self._replay.scene_mates(each) if mate not in self._cache}
        scenes: dict[Observation, list[int]] = {}
        attempts = self._replay.read(sorted(missing))
        for each, attempt in attempts.items():
            scenes.setdefault(attempt.observation, []).append(each)
        for observation, members in scenes.items():
            terrain, image = Terrain(observation), scene_image(observation)
            size = _EXAMPLE_BYTES + image.nbytes // len(members)
            for each in members:
                attempt = attempts[each]
                example = Example.of(
                    terrain, image, attempt.opening, attempt.position - observation.center, attempt.yaw
                )
                self._cache[each] = example, attempt.success, size
                self._bytes += size
        readable = [each for each in ids.tolist() if each in self._cache]
        entries = [self._cache[each] for each in readable]
        while self._bytes > 1.02 * _CACHE_BYTES:
            self._bytes -= self._cache.popitem(last=False)[1][2]
        return np.array(readable, int), [entry[0] for entry in entries], np.array([entry[1] for entry in entries], bool)
