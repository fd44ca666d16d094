"""A scene as only the simulator knows it, in a form that rays can be cast at. No policy ever acts by this.

Every body is made of convex pieces, and a ray is inside a piece between the last plane that it enters and the first
that it leaves. All rays here come in bundles of parallel ones, so that each plane is set up once for a whole bundle.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from grasp_envs.geometry.transforms import apply, inverse
from grasp_envs.kernels import kernel
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.planning.clearance import grown
from grasp_envs.sim.scene import FIXTURE, Poses, Scene
from grasp_envs.sim.world import MIN_MASS

BUNDLE = 32  # The rays in a bundle. With a fixed number, the compiler works on many at once.
MISSED = -1  # The owner of a ray that meets nothing.
_FAR = np.float32(9.0)  # [m] Further than anything in a scene.
_BEHIND = 0.003  # [m] A piece that ends less than this far along a ray is behind its start, and is not met.
_PARALLEL = 1e-6  # A plane is taken to be at least this steep to a ray, so that nothing is divided by zero.
_COVER_CELL = 0.006  # [m] What lies on what is judged on a grid this coarse.
_COVER_SIDE = 140  # [cells] That grid spans the largest bin.
_OFF_THE_FLOOR = 0.003  # [m] An object whose lowest point is higher than this rests on others.

# Compiled code keeps a bundle in one array, in which these five things of each ray start here: its y and z, the x at
# which it enters and leaves a piece, and the number of the plane that it enters by.
_Y, _Z, _ENTERS, _LEAVES, _FACE = range(0, 5 * BUNDLE, BUNDLE)
_step = kernel(fastmath=True, error_model="numpy", forceinline=True, _nrt=False)  # As `planning.fingers` explains.


class Pieces(NamedTuple):
    """M convex pieces with P planes in all, in the world frame."""

    planes: np.ndarray  # (P, 4), as in `Convex`.
    starts: np.ndarray  # (M + 1,) Where each piece's planes begin.
    vertices: np.ndarray  # (V, 3)
    vertex_starts: np.ndarray  # (M + 1,)
    spheres: np.ndarray  # (M, 4) The centre and the radius of a ball around each.
    owners: np.ndarray  # (M,) The number of each piece's object, or `FIXTURE`.


class Hits(NamedTuple):
    """Where N bundles of rays first meet something."""

    distance: np.ndarray  # (N, BUNDLE) [m] It is negative for a ray that starts inside a piece.
    owner: np.ndarray  # (N, BUNDLE) An object's number, `FIXTURE` or `MISSED`.
    normal: np.ndarray  # (N, 3, BUNDLE) The surface's, in the bundle's own frame.


class TrueShapes:
    """One state of a scene. The arrays about objects are indexed by their numbers."""

    def __init__(self, scene: Scene, poses: Poses) -> None:
        self.scene, self.poses = scene, poses
        convexes, owners = zip(*scene.pieces(poses), strict=True)
        centres = [each.vertices.mean(axis=0) for each in convexes]
        radii = [np.linalg.norm(each.vertices - at, axis=1).max() for each, at in zip(convexes, centres, strict=True)]
        self._pieces = Pieces(
            planes=np.vstack([each.planes for each in convexes]),
            starts=np.cumsum([0, *(len(each.planes) for each in convexes)]),
            vertices=np.vstack([each.vertices for each in convexes]),
            vertex_starts=np.cumsum([0, *(len(each.vertices) for each in convexes)]),
            spheres=np.column_stack([centres, radii]),
            owners=np.array(owners),
        )
        self.centre = np.zeros((len(scene.solids), 3))  # Of each object's mass.
        for number, state in poses.items():
            self.centre[number] = state[:3]
        vertex_owners = self._pieces.owners.repeat(np.diff(self._pieces.vertex_starts))
        self._corners = [self._pieces.vertices[vertex_owners == number] - at for number, at in enumerate(self.centre)]
        self.mass = np.array([max(solid.mass, MIN_MASS) for solid in scene.solids])
        self.mass_range = np.array([solid.mass_range for solid in scene.solids])
        self.gyration = np.array([np.sqrt(solid.gyration.max()) for solid in scene.solids])  # [m]
        self.is_obstacle = np.isin(np.arange(len(scene.solids)), list(scene.obstacles))

        # What lies on and beside each object is judged from above.
        is_there, is_under = self._overlaps(np.eye(4))
        areas = is_there.sum(axis=(1, 2)).clip(1)
        self.covered = is_under.any(axis=1).sum(axis=1) / areas  # The share of its outline over which others lie.
        self.carried = is_under.sum(axis=2) @ (self.mass / areas)  # [kg] The mass of those parts of the others.
        # [m] How far beside it the centre of mass of one of those others is, at least. At 0, that one rides on it.
        cells = (np.argwhere(is_there.sum(axis=0) > 1)[:, ::-1] - (_COVER_SIDE - 1) / 2) * _COVER_CELL
        from_centres = np.linalg.norm(cells - self.centre[:, None, :2], axis=2)
        self.overhang = np.where(is_under, from_centres, np.inf).min(axis=(1, 2), initial=np.inf)
        lowest = np.full(FIXTURE + 1, np.inf)
        np.minimum.at(lowest, self._pieces.owners, [each.vertices[:, 2].min() for each in convexes])
        lies_under = is_under.any(axis=2)
        has_one_support = (lowest[: len(areas)] > _OFF_THE_FLOOR) & (lies_under.sum(axis=0) == 1)
        self.bears_alone = (lies_under & has_one_support).any(axis=1)  # Whether another rests on it and nothing else.
        borders = np.array([grown(each.view(np.uint8), 1) for each in is_there], bool) & ~is_there
        # The share of the cells around its outline in which another object is.
        self.hemmed = (borders & is_there.any(axis=0)).sum(axis=(1, 2)) / borders.sum(axis=(1, 2)).clip(1)

    def extents(self, numbers: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """(N, K) [m]: how far each of N objects reaches from its centre of mass, along unit vectors (N, K, 3)."""
        extents = np.zeros(directions.shape[:2])
        for number in np.unique(numbers):
            own = numbers == number
            along = self._corners[number] @ directions[own].reshape(-1, 3).T
            extents[own] = along.max(axis=0, initial=0).reshape(-1, directions.shape[1])
        return extents

    def in_the_way_out(self, like: HeightMap) -> tuple[np.ndarray, np.ndarray]:
        """For each object, leaving along this map's z: the share of it that meets others, and its way to a wall [m]."""
        is_there, is_under = self._overlaps(inverse(like.T_world_grid))
        to_wall, out = np.full(len(self.mass), np.inf), like.rotation[:, 2]
        if self.scene.bin:
            corners, owners = self._pieces.vertices, self._pieces.owners.repeat(np.diff(self._pieces.vertex_starts))
            room = np.array(self.scene.bin[:2]) / 2 - corners[:, :2] * np.sign(out[:2])
            ways = (room / np.abs(out[:2]).clip(1e-6)).min(axis=1)
            hits = (corners[:, 2] + ways * out[2] < self.scene.bin[2]) & (owners != FIXTURE)
            np.minimum.at(to_wall, owners[hits], ways[hits])
        return is_under.any(axis=1).sum(axis=1) / is_there.sum(axis=(1, 2)).clip(1), to_wall

    def _overlaps(self, T_view_world: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Seen down a frame's z: each object's outline, and [lower, upper, cell] for the cells that several share."""
        tops = self._tops(T_view_world, self._pieces.owners, len(self.mass), (_COVER_SIDE, _COVER_SIDE), _COVER_CELL)
        is_there = tops > -_FAR
        shared = is_there.sum(axis=0) > 1
        return is_there, is_there[:, None, shared] & (tops[:, None, shared] < tops[None, :, shared])

    def height_maps(self, like: HeightMap) -> tuple[HeightMap, HeightMap]:
        """The loose objects, and then the container, as they would be on this map without noise or shadows."""
        layers = (self._pieces.owners == FIXTURE).astype(int)
        maps = []
        for tops in self._tops(inverse(like.T_world_grid), layers, 2, like.height.shape, CELL):
            height = np.maximum(np.rint(tops / HEIGHT_UNIT), like.table_height).astype(np.int16)
            kind = (height > like.table_height) * np.int16(Kind.OBSTACLE)
            maps.append(replace(like, maps=np.stack([height, np.zeros_like(height), kind])))
        return maps[0], maps[1]

    def cast(self, origins: np.ndarray, axes: np.ndarray, rays: np.ndarray, length: float, shifts: np.ndarray) -> Hits:
        """Cast N bundles of rays, each of which has its own frame: an origin (N, 3), and axes as columns (N, 3, 3).

        The rays run along that frame's x, from the y and z in `rays`, (2, BUNDLE). For each bundle, the loose
        objects count as moved by its row of `shifts`, (N, 3). The table is not met.
        """
        arrays = (np.ascontiguousarray(each, float) for each in (origins, axes, shifts))
        return Hits(*_cast(self._pieces, *arrays, np.ascontiguousarray(rays, np.float32), length))

    def _tops(
        self, T_grid_world: np.ndarray, layers: np.ndarray, count: int, shape: tuple[int, ...], cell: float
    ) -> np.ndarray:
        """(count, rows, columns): the highest z of each layer's pieces, on a grid around the frame's origin."""
        normals = self._pieces.planes[:, :3] @ T_grid_world[:3, :3].T
        planes = np.column_stack([normals, self._pieces.planes[:, 3] + normals @ T_grid_world[:3, 3]])
        moved = self._pieces._replace(planes=planes, vertices=apply(T_grid_world, self._pieces.vertices))
        tops = np.full((count, *shape), -_FAR)
        _draw_tops(moved, layers, cell, tops)
        return tops


@kernel(fastmath=True, error_model="numpy")
def _cast(
    pieces: Pieces, origins: np.ndarray, axes: np.ndarray, shifts: np.ndarray, rays: np.ndarray, length: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count, planes = len(origins), pieces.planes
    distance = np.full((count, BUNDLE), np.float32(length))
    owner = np.full((count, BUNDLE), MISSED, np.int8)
    normal = np.zeros((count, 3, BUNDLE), np.float32)
    bundle, nearest_faces = np.empty(_FACE + BUNDLE, np.float32), np.zeros(BUNDLE, np.uint32)
    bundle[_Y:_ENTERS] = rays.ravel()
    low, high = (-_BEHIND, rays[0].min(), rays[1].min()), (length, rays[0].max(), rays[1].max())
    for i in range(count):
        frame = axes[i]
        for m in range(len(pieces.owners)):
            moves = pieces.owners[m] != FIXTURE
            x, y, z = (
                origins[i, 0] - moves * shifts[i, 0],
                origins[i, 1] - moves * shifts[i, 1],
                origins[i, 2] - moves * shifts[i, 2],
            )
            if not _is_near(pieces.spheres, m, (x, y, z), frame, low, high):
                continue
            _restart(bundle)
            for p in range(pieces.starts[m], pieces.starts[m + 1]):
                a, b, c = _turned_into(frame, planes[p, 0], planes[p, 1], planes[p, 2])
                offset = planes[p, 3] - planes[p, 0] * x - planes[p, 1] * y - planes[p, 2] * z
                if min(a * low[0], a * high[0]) + min(b * low[1], b * high[1]) + min(c * low[2], c * high[2]) > offset:
                    break  # The whole bundle lies outside this plane.
                _clip(bundle, a, b, c, offset, p)
            else:
                for r in range(BUNDLE):
                    if bundle[_ENTERS + r] < min(bundle[_LEAVES + r], distance[i, r]) and bundle[_LEAVES + r] > _BEHIND:
                        distance[i, r], owner[i, r], nearest_faces[r] = (
                            bundle[_ENTERS + r],
                            pieces.owners[m],
                            bundle[_FACE + r],
                        )
        for r in range(BUNDLE):
            if owner[i, r] != MISSED:
                p = nearest_faces[r]
                normal[i, 0, r], normal[i, 1, r], normal[i, 2, r] = _turned_into(
                    frame, planes[p, 0], planes[p, 1], planes[p, 2]
                )
    return distance, owner, normal


@kernel(fastmath=True, error_model="numpy")
def _draw_tops(pieces: Pieces, layers: np.ndarray, cell: float, tops: np.ndarray) -> None:
    """Raise each layer of `tops` to its pieces, with bundles of rays straight down along the rows of cells."""
    (count, rows, columns), planes = tops.shape, pieces.planes
    bundle = np.empty(_FACE + BUNDLE, np.float32)
    for m in np.flatnonzero(layers < count):
        corners = pieces.vertices[pieces.vertex_starts[m] : pieces.vertex_starts[m + 1]]
        left, right = _cells_between(corners[:, 0].min(), corners[:, 0].max(), cell, columns)
        low, high = _cells_between(corners[:, 1].min(), corners[:, 1].max(), cell, rows)
        for first in range(left, right, BUNDLE):
            bundle[_Y:_Z] = (np.arange(first, first + BUNDLE) + 0.5 - columns / 2) * cell
            for row in range(low, high):
                bundle[_Z:_ENTERS] = (row + 0.5 - rows / 2) * cell
                _restart(bundle)
                for p in range(pieces.starts[m], pieces.starts[m + 1]):
                    _clip(bundle, -planes[p, 2], planes[p, 0], planes[p, 1], planes[p, 3], p)
                for r in range(min(BUNDLE, right - first)):
                    if bundle[_ENTERS + r] < bundle[_LEAVES + r]:
                        tops[layers[m], row, first + r] = max(tops[layers[m], row, first + r], -bundle[_ENTERS + r])


@_step
def _restart(bundle: np.ndarray) -> None:
    for r in range(BUNDLE):
        bundle[_ENTERS + r], bundle[_LEAVES + r] = -_FAR, _FAR


@_step
def _clip(bundle: np.ndarray, a: float, b: float, c: float, offset: float, face: int) -> None:
    """Cut the rays down to their part in which a x + b y + c z <= offset, and note the face of those that enter it."""
    scale = 1 / (a if abs(a) > _PARALLEL else _PARALLEL)
    at_origin, per_y, per_z = np.float32(offset * scale), np.float32(b * scale), np.float32(c * scale)
    if scale > 0:
        for r in range(BUNDLE):
            crossing = at_origin - per_y * bundle[_Y + r] - per_z * bundle[_Z + r]
            bundle[_LEAVES + r] = min(bundle[_LEAVES + r], crossing)
    else:
        for r in range(BUNDLE):
            crossing = at_origin - per_y * bundle[_Y + r] - per_z * bundle[_Z + r]
            is_later = crossing > bundle[_ENTERS + r]
            bundle[_FACE + r] = np.float32(face) if is_later else bundle[_FACE + r]
            bundle[_ENTERS + r] = max(bundle[_ENTERS + r], crossing)


@_step
def _is_near(
    spheres: np.ndarray,
    m: int,
    origin: tuple[float, ...],
    frame: np.ndarray,
    low: tuple[float, ...],
    high: tuple[float, ...],
) -> bool:
    """Whether a piece's ball reaches the box around a bundle."""
    x, y, z = _turned_into(frame, spheres[m, 0] - origin[0], spheres[m, 1] - origin[1], spheres[m, 2] - origin[2])
    x, y, z = max(low[0] - x, x - high[0], 0.0), max(low[1] - y, y - high[1], 0.0), max(low[2] - z, z - high[2], 0.0)
    return bool(x * x + y * y + z * z < spheres[m, 3] ** 2)


@_step
def _turned_into(frame: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        frame[0, 0] * x + frame[1, 0] * y + frame[2, 0] * z,
        frame[0, 1] * x + frame[1, 1] * y + frame[2, 1] * z,
        frame[0, 2] * x + frame[1, 2] * y + frame[2, 2] * z,
    )


@kernel
def _cells_between(low: float, high: float, cell: float, count: int) -> tuple[int, int]:
    """The range of the cells whose centres lie between two coordinates, on a centred line of so many."""
    return max(int(np.ceil(low / cell + count / 2 - 0.5)), 0), min(int(np.ceil(high / cell + count / 2 - 0.5)), count)
