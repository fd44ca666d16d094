"""The sets that scenes draw their objects from."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from grasp_envs.errors import InputError
from grasp_envs.grippers.catalog import Split
from grasp_envs.objects.folder import load_object
from grasp_envs.objects.household import household_object
from grasp_envs.objects.solid import Solid

_HOUSEHOLD = {"train": range(900), "test": range(900, 1080)}
_BLOBS = {"train": [number for number in range(900) if number != 168], "test": range(900, 1000)}  # 168 has NaNs.
_BLOB_SHARE = 0.25


class ObjectSet:
    """A user's objects if there are any, otherwise one split of the built-in ones, which are built when first used."""

    def __init__(self, split: Split, own: Sequence[Solid] = ()) -> None:
        self._split, self.own = split, own

    def draw(self, count: int, rng: np.random.Generator) -> list[Solid]:
        if self.own:
            return [self.own[i] for i in rng.choice(len(self.own), count, replace=count > len(self.own))]
        return [self._built_in(rng) for _ in range(count)]

    def _built_in(self, rng: np.random.Generator) -> Solid:
        if rng.random() < _BLOB_SHARE:
            return _blob(int(rng.choice(_BLOBS[self._split])))
        return _household(int(rng.choice(_HOUSEHOLD[self._split])))


_household = cache(household_object)


@cache
def _blob(number: int) -> Solid:
    import pybullet_data  # Not at the top: --learn_only must work without PyBullet.

    path = Path(pybullet_data.getDataPath(), "random_urdfs", f"{number:03}", f"{number:03}.urdf")
    try:
        return load_object(path, f"blob_{number}")
    except InputError as error:
        raise InputError(f"PyBullet's random_urdfs are incomplete; reinstall pybullet. {error}") from error
