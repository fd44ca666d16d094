"""The sets that scenes draw their objects from. Start at `ObjectSet.draw`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from grasp_envs.errors import InputError, require
from grasp_envs.grippers.catalog import Split
from grasp_envs.objects.folder import load_object
from grasp_envs.objects.generated import PACKED_KINDS, household_object, stock_object, wide_object
from grasp_envs.objects.roughening import roughened
from grasp_envs.objects.solid import Solid

# The numbers of each split's objects. A blob is one of PyBullet's `random_urdfs`.
_HOUSEHOLD = {"train": range(900), "test": range(900, 1080), "tune": range(1080, 1260)}
_WIDE = {"train": range(1200), "test": range(1200, 1440), "tune": range(1440, 1680)}
_STOCK = {"train": range(1500), "test": range(1500, 1800), "tune": range(1800, 2100)}
_BLOBS = {"train": [number for number in range(900) if number != 168], "test": range(900, 1000)}  # 168 has NaNs.
_BLOB_SHARE = 0.25  # [share of the small objects] The rest are generated household objects.
_WIDE_SHARE = 0.5  # [share of the draws] How much of a `wide` set comes from the wide range.
_WIDE_SHARE_OF_LARGE = 0.6  # [share of the draws] How much of a `large` set does. The rest are enlarged small objects.
_MAX_ENLARGEMENT = 2.4  # The largest factor on a small object's size.
_MAX_ENLARGED_LENGTH = 0.3  # [m] As long as the longest objects of the wide range.
_MAX_ENLARGED_MASS = 1.0  # [kg] Mass grows with the cube of the size, so it needs a limit of its own.
_MAX_DRAWS = 1000  # Tries to find one object that fits a bin, before the bin is refused as too small.

_household = cache(household_object)
_wide = cache(wide_object)
_stock = cache(stock_object)


@dataclass(frozen=True, eq=False)
class ObjectSet:
    """A user's objects if there are any, otherwise one split of the built-in ones, which are built when first used."""

    split: Split
    own: Sequence[Solid] = ()
    wide: bool = False
    """Whether half of the built-in objects are of the wide range of sizes and masses."""
    large: bool = False
    """Whether most objects are of the wide range and the others are enlarged, as in some training scenes."""
    stock_share: float = 0.0
    """The share of the built-in objects that are a warehouse's goods instead. No protocol has any."""
    rough_share: float = 0.0
    """The share of the built-in objects that get uneven faces and seams. No protocol has any either."""

    def draw(self, count: int, rng: np.random.Generator, bin_size: Sequence[float] | None = None) -> list[Solid]:
        """Draw objects at random. Given a bin's inner size, draw only those that fit it."""
        if self.own:
            own = self.own_that_fit(bin_size)
            return [own[i] for i in rng.choice(len(own), count, replace=count > len(own))]
        return [self._built_in_that_fits(bin_size, rng) for _ in range(count)]

    def draw_packable(self, rng: np.random.Generator, kinds: tuple[str, ...] = PACKED_KINDS) -> Solid:
        """Draw an article of these kinds, which are by default all that are packed in rows."""
        while not (solid := _stock(int(rng.choice(_STOCK[self.split])))).name.startswith(kinds):
            pass
        return solid

    def own_that_fit(self, bin_size: Sequence[float] | None) -> list[Solid]:
        fitting = [solid for solid in self.own if solid.fits(bin_size)]
        require(fitting, f"none of the {len(self.own)} objects fits a bin of {bin_size} m.")
        return fitting

    def _built_in_that_fits(self, bin_size: Sequence[float] | None, rng: np.random.Generator) -> Solid:
        for _ in range(_MAX_DRAWS):
            solid = self._built_in(rng)
            if self.rough_share and rng.random() < self.rough_share:
                solid = roughened(solid, rng)
            if solid.fits(bin_size):
                return solid
        raise InputError(f"hardly any built-in object fits a bin of {bin_size} m.")

    def _built_in(self, rng: np.random.Generator) -> Solid:
        if self.stock_share and rng.random() < self.stock_share:
            return _stock(int(rng.choice(_STOCK[self.split])))
        if (self.wide or self.large) and rng.random() < (_WIDE_SHARE_OF_LARGE if self.large else _WIDE_SHARE):
            return _wide(int(rng.choice(_WIDE[self.split])))
        return _enlarged(self._small(rng), rng) if self.large else self._small(rng)

    def _small(self, rng: np.random.Generator) -> Solid:
        if self.split in _BLOBS and rng.random() < _BLOB_SHARE:  # The other two splits leave no blob to tune on.
            return _blob(int(rng.choice(_BLOBS[self.split])))
        return _household(int(rng.choice(_HOUSEHOLD[self.split])))


def _enlarged(solid: Solid, rng: np.random.Generator) -> Solid:
    """Enlarge an object at random. Large things are more often hollow, so its density falls as it grows."""
    size = min(rng.uniform(1, _MAX_ENLARGEMENT), _MAX_ENLARGED_LENGTH / solid.sides.max())
    density = min(size ** -rng.uniform(0, 1.5), _MAX_ENLARGED_MASS / (solid.mass * size**3))
    return solid.varied(size, density)


@cache
def _blob(number: int) -> Solid:
    import pybullet_data  # Not at the top: --learn_only must work without PyBullet.

    path = Path(pybullet_data.getDataPath(), "random_urdfs", f"{number:03}", f"{number:03}.urdf")
    try:
        return load_object(path, f"blob_{number}", even_density=True)  # Their inertial origins are placeholders.
    except InputError as error:
        raise InputError(f"PyBullet's random_urdfs are incomplete; reinstall pybullet. {error}") from error
