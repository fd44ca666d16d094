"""`Solid`: a rigid object made of convex pieces, ready for the physics."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from grasp_envs.geometry.convex import Convex, all_vertices, mass_properties
from grasp_envs.geometry.transforms import inverse, pose

DENSITY = 500.0  # [kg/m³] For an object whose file gives no mass. It lies between packaged food and hollow plastic.


@dataclass(frozen=True, eq=False)
class Solid:
    """A rigid object. Its frame is at its centre of mass, along its principal axes."""

    name: str
    pieces: tuple[Convex, ...]
    mass: float
    gyration: np.ndarray
    """(3,) principal moments of inertia per kilogram [m²]."""
    mass_range: tuple[float, float] = (1.0, 1.0)
    """The least and the most that a generated object of this kind and shape may weigh, over what this one does."""

    @staticmethod
    def of(
        name: str,
        pieces: Sequence[Convex],
        mass: float | None = None,
        density: float = DENSITY,
        centre: np.ndarray | None = None,
    ) -> "Solid":
        """Make a solid of even density. A given `centre` moves the centre of mass, but not the inertia about it."""
        volume, middle, inertia = mass_properties(pieces)
        return Solid._centred(name, pieces, mass or volume * density, middle if centre is None else centre, inertia)

    @staticmethod
    def weighted(name: str, pieces: Sequence[Convex], masses: Sequence[float]) -> "Solid":
        """Make a solid in which each piece has a mass of its own [kg]."""
        _, centres, inertias = map(np.array, zip(*(mass_properties([piece]) for piece in pieces), strict=True))
        shares = np.array(masses) / sum(masses)
        centre = shares @ centres
        spread = np.einsum("p,pi,pj->ij", shares, centres - centre, centres - centre)
        inertia = np.tensordot(shares, inertias, 1) + np.trace(spread) * np.eye(3) - spread  # Parallel axes.
        return Solid._centred(name, pieces, float(sum(masses)), centre, inertia)

    @staticmethod
    def _centred(name: str, pieces: Sequence[Convex], mass: float, centre: np.ndarray, inertia: np.ndarray) -> "Solid":
        moments, axes = np.diag(inertia), np.eye(3)
        if np.abs(inertia - np.diag(moments)).max() > 1e-6 * moments.max():  # Otherwise keep the file's own axes.
            moments, axes = np.linalg.eigh(inertia)
            axes[:, 0] *= np.sign(np.linalg.det(axes))
        T_solid_file = inverse(pose(axes, centre))
        return Solid(name, tuple(piece.moved(T_solid_file) for piece in pieces), mass, moments)

    @property
    def sides(self) -> np.ndarray:
        """Its extent along its own axes, (3,) [m]."""
        return np.ptp(all_vertices(self.pieces), axis=0)

    @property
    def triangles(self) -> np.ndarray:
        """The corners of its pieces' triangles, (T, 3, 3)."""
        return triangles_of(self.pieces)

    def fits(self, bin_size: Sequence[float] | None) -> bool:
        """Tell whether it can lie flat below the rim of a bin of this inner size. None means a table."""
        return bin_size is None or bool((np.sort(self.sides) <= [bin_size[2], *sorted(bin_size[:2])]).all())

    def varied(self, size: float, density: float) -> "Solid":
        """Return a copy that is `size` times as large and `density` times as dense."""
        pieces = tuple(piece.scaled(size) for piece in self.pieces)
        return replace(self, pieces=pieces, mass=self.mass * size**3 * density, gyration=self.gyration * size**2)


def triangles_of(pieces: Sequence[Convex]) -> np.ndarray:
    return np.concatenate([piece.vertices[piece.triangles] for piece in pieces])
