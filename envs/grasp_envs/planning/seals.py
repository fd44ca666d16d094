"""Where a suction cup meets the observed heights, and the features that tell whether it will seal and hold there.

Heights are read on rings around the cup's axis. The *plane* is the one that best fits the ring under the lip. Every
feature is about 0 to 1, and stays the same when the scene and the tool are mirrored together.
"""

import math
from typing import NamedTuple

import numpy as np

from grasp_envs.grippers.opening import Opening
from grasp_envs.kernels import kernel
from grasp_envs.objects.solid import DENSITY
from grasp_envs.perception.height_map import CELL
from grasp_envs.planning import segments
from grasp_envs.planning.clearance import Terrain

SEAL_FEATURES = 33
(
    SLOPE,  # Of the plane against the approach, in `SLOPE_SCALE`s.
    WARP,  # The root mean square of the lip's heights above the plane.
    WORST_WARP,  # The largest of them, up or down.
    STEEPEST,  # The greatest rise over run along the lip, which is what stretches it.
    BEND,  # The part of the warp that a cylinder or a saddle explains, as a share of the radius.
    ROUGH,  # The root mean square of the rest.
    BULGE,  # The mean height above the plane inside the lip, as a share of the radius.
    PIT,  # How far the lowest point in there lies below the plane.
    PEAK,  # How far the highest lies above it.
    NEAR_DROP,  # The same two on a ring just outside the lip, where it lands if the camera is a little off.
    NEAR_RISE,
    FAR_DROP,  # And on a ring further out.
    FAR_RISE,
    ON_TARGET,  # The share of the lip that is on a target.
    ON_PART,  # The share that is on the same part as the centre.
    UNSEEN,  # The share that is on or under something that no camera saw.
    EDGE_ROOM,  # From the lip to the nearest edge; negative if it hangs over.
    LIP_HEIGHT,  # How far the lip stops above the plane; negative if it presses.
    BODY_ROOM,  # How much further the rigid parts could go down.
    TIGHT_ROOM,  # The same if everything were 6 mm wider.
    CONTACT_HEIGHT,  # Above the table.
    TOOL_TILT,  # The sine of the approach's angle from vertical.
    SURFACE_TILT,  # The same of the plane's normal.
    BURIED,  # As in `Relief`.
    LOAD,  # A guess at the part's peeling moment, as a share of what the cup can take.
    CUP_RADIUS,
    CUP_FORCE,
    PART_LEVER,  # From the cup's axis to the part's centre of volume, in `LEVER_SCALE`s.
    PART_RADIUS,
    PART_SIZE,
    HEAP_LEVER,  # The same three for its heap.
    HEAP_RADIUS,
    HEAP_SIZE,
) = range(SEAL_FEATURES)
SLOPE_SCALE = math.radians(30)
# What counts as about 1 [m]: in roughness, in steps, in room for the tool, and in levers, sizes and heights.
FINE_SCALE, STEP_SCALE, ROOM_SCALE, LEVER_SCALE = 0.002, 0.008, 0.015, 0.05
_RADIUS_SCALE, _FORCE_SCALE = 0.015, 40.0  # m and N: about those of a 30 mm cup.

PRESS = 0.003
"""The lip is sent this far past the observed surface, since a height map keeps the highest of its noisy points [m]."""
_MOST_SLOPE, _LEAST_ON_TARGET = math.radians(40), 0.7
"""Beyond these no noise explains it: the cup cannot seal."""
_POINTS = 24
"""On each ring."""
_INNER_RINGS = (0.25, 0.6)
"""As shares of the radius."""
_NEAR, _FAR = 0.003, 0.008
"""How far the two outer rings lie beyond the lip [m]."""
_ANGLES = np.arange(_POINTS) * 2 * np.pi / _POINTS
_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)
_SADDLES = np.column_stack([np.cos(2 * _ANGLES), np.sin(2 * _ANGLES)]).astype(np.float32)
_GRAVITY = 9.81


class _Lip(NamedTuple):
    """N places for a cup. Directions are in the grasp frame."""

    heights: np.ndarray
    """(N, `_POINTS`) of the scene under the lip [m]."""
    level: np.ndarray
    """(N,): the plane's height on the cup's axis [m]."""
    gradient: np.ndarray
    """(N, 2) of the plane."""

    @staticmethod
    def at(terrain: Terrain, radius: float, xy: np.ndarray, yaw: np.ndarray) -> "_Lip":
        heights = _on_ring(terrain, terrain.relief.height, radius, xy, yaw)
        return _Lip(heights, heights.mean(axis=1), heights @ _CIRCLE * (2 / _POINTS / radius))

    @property
    def slope(self) -> np.ndarray:
        return np.arctan(np.hypot(*self.gradient.T))

    def plane(self, radius: float) -> np.ndarray:
        """(N, `_POINTS`): its heights on a ring."""
        return self.level[:, None] + radius * self.gradient @ _CIRCLE.T


def cup_heights(terrain: Terrain, opening: Opening, xy: np.ndarray, yaw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The height of the lip [m] for positions (N, 2) and yaws (N,), and whether the cup is allowed there.

    It is allowed if it reaches a target that it might seal on. If its rigid parts meet something first, it stops there.
    """
    radius = opening.width / 2
    lip, lowest = _Lip.at(terrain, radius, xy, yaw), terrain.heights(opening, xy, yaw)
    z = lip.level.astype(float) - PRESS
    on_target = _on_ring(terrain, terrain.relief.target, radius, xy, yaw).mean(axis=1)
    return np.maximum(z, lowest), (z >= lowest) & (lip.slope < _MOST_SLOPE) & (on_target >= _LEAST_ON_TARGET)


def seal_features(terrain: Terrain, opening: Opening, xy: np.ndarray, z: np.ndarray, yaw: np.ndarray) -> np.ndarray:
    """(N, SEAL_FEATURES) float32 for a cup at these poses, relative to the observation's centre."""
    lip, features = _Lip.at(terrain, opening.width / 2, xy, yaw), np.empty((len(z), SEAL_FEATURES), np.float32)
    columns = (
        _of_surface(terrain, opening.width / 2, lip, xy, yaw)
        | _of_pose(terrain, opening, lip, xy, z, yaw)
        | _of_object(terrain, opening, xy, yaw)
    )
    for column in range(SEAL_FEATURES):
        features[:, column] = columns[column]
    return features


def _of_surface(terrain: Terrain, radius: float, lip: _Lip, xy: np.ndarray, yaw: np.ndarray) -> dict[int, np.ndarray]:
    relief = terrain.relief

    def above_plane(ring: float) -> np.ndarray:
        return _on_ring(terrain, relief.height, ring, xy, yaw) - lip.plane(ring)

    warp, near, far = lip.heights - lip.plane(radius), above_plane(radius + _NEAR), above_plane(radius + _FAR)
    inside = np.hstack([above_plane(share * radius) for share in _INNER_RINGS])
    bend = warp @ _SADDLES * (2 / _POINTS)
    rise = np.abs(lip.heights - np.roll(lip.heights, 1, axis=1)).max(axis=1)
    edge_distance = _on_ring(terrain, relief.edge_distance, 0.0, xy, yaw)[:, 0]
    return {
        SLOPE: lip.slope / SLOPE_SCALE,
        WARP: np.tanh(warp.std(axis=1) / FINE_SCALE),
        WORST_WARP: np.tanh(np.abs(warp).max(axis=1) / STEP_SCALE),
        STEEPEST: np.minimum(rise / (2 * np.pi * radius / _POINTS), 3),
        BEND: np.tanh(4 * np.hypot(*bend.T) / radius),
        ROUGH: np.tanh((warp - bend @ _SADDLES.T).std(axis=1) / FINE_SCALE),
        BULGE: np.tanh(4 * inside.mean(axis=1) / radius),
        PIT: np.tanh(-inside.min(axis=1) / STEP_SCALE),
        PEAK: np.tanh(inside.max(axis=1) / STEP_SCALE),
        NEAR_DROP: np.tanh(-near.min(axis=1) / STEP_SCALE),
        NEAR_RISE: np.tanh(near.max(axis=1) / STEP_SCALE),
        FAR_DROP: np.tanh(-far.min(axis=1) / STEP_SCALE),
        FAR_RISE: np.tanh(far.max(axis=1) / STEP_SCALE),
        ON_TARGET: _on_ring(terrain, relief.target, radius, xy, yaw).mean(axis=1),
        UNSEEN: _on_ring(terrain, relief.unseen, radius, xy, yaw).mean(axis=1),
        EDGE_ROOM: np.tanh((edge_distance - radius) / STEP_SCALE),
    }


def _of_pose(
    terrain: Terrain, opening: Opening, lip: _Lip, xy: np.ndarray, z: np.ndarray, yaw: np.ndarray
) -> dict[int, np.ndarray]:
    a, b, c = terrain.observation.table
    up = np.array([-a, -b, 1.0]) / math.hypot(a, b, 1.0)
    cos, sin, (along, across) = np.cos(yaw), np.sin(yaw), lip.gradient.T
    normals = np.column_stack([sin * across - cos * along, -sin * along - cos * across, np.ones(len(z))])
    level = normals @ up / np.linalg.norm(normals, axis=1)
    return {
        LIP_HEIGHT: np.tanh((z - lip.level) / STEP_SCALE),
        BODY_ROOM: np.tanh((z - terrain.heights(opening, xy, yaw)) / ROOM_SCALE),
        TIGHT_ROOM: np.tanh((z - terrain.cautious_heights(opening, xy, yaw)[1]) / ROOM_SCALE),
        CONTACT_HEIGHT: np.clip((z - xy @ (a, b) - c) * up[2] / LEVER_SCALE, 0, 3),
        TOOL_TILT: np.full(len(z), math.hypot(*up[:2])),
        SURFACE_TILT: np.sqrt(np.maximum(1 - level**2, 0)),
        CUP_RADIUS: np.full(len(z), opening.width / 2 / _RADIUS_SCALE),
        CUP_FORCE: np.full(len(z), math.log1p(opening.force / _FORCE_SCALE)),
    }


def _of_object(terrain: Terrain, opening: Opening, xy: np.ndarray, yaw: np.ndarray) -> dict[int, np.ndarray]:
    observation, (labels, moments), radius = terrain.observation, terrain.segments, opening.width / 2
    own = labels[:, *observation.nearest_cells(xy)]  # (2, N): the part and the heap.
    centres = moments[own][..., [segments.CENTRE_COLUMN, segments.CENTRE_ROW]]
    levers = np.linalg.norm(centres - observation.cell(xy), axis=2) * CELL
    radii, sizes = moments[own, segments.RADIUS], moments[own, segments.SIZE]
    moment = DENSITY * sizes[0] ** 3 * _GRAVITY * (levers[0] + radius)
    columns = {
        ON_PART: _share_labelled(labels[0], own[0], observation.cell(xy), yaw, radius / CELL),
        BURIED: terrain.relief.buried[own[0]],
        LOAD: np.tanh(moment / (opening.force * radius)),
    }
    names = ((PART_LEVER, HEAP_LEVER), (PART_RADIUS, HEAP_RADIUS), (PART_SIZE, HEAP_SIZE))
    for pair, lengths in zip(names, (levers, radii, sizes), strict=True):
        columns |= dict(zip(pair, np.minimum(lengths / LEVER_SCALE, 3), strict=True))
    return columns


def _on_ring(terrain: Terrain, image: np.ndarray, radius: float, xy: np.ndarray, yaw: np.ndarray) -> np.ndarray:
    """(N, `_POINTS`): one of the observation's maps on a ring around each position, starting along its yaw."""
    return _sample_rings(image, terrain.observation.cell(xy), yaw, radius / CELL)


@kernel(fastmath=True)
def _sample_rings(image: np.ndarray, cells: np.ndarray, yaws: np.ndarray, radius: float) -> np.ndarray:
    values = np.empty((len(yaws), _POINTS), np.float32)
    for i in range(len(yaws)):
        cos, sin = radius * math.cos(yaws[i]), radius * math.sin(yaws[i])
        for point in range(_POINTS):
            x, y = _ring_point(image.shape, cells[i, 0], cells[i, 1], cos, sin, point)
            column, row = int(x), int(y)
            upper = image[row, column] + (x - column) * (image[row, column + 1] - image[row, column])
            lower = image[row + 1, column] + (x - column) * (image[row + 1, column + 1] - image[row + 1, column])
            values[i, point] = upper + (y - row) * (lower - upper)
    return values


@kernel(fastmath=True)
def _share_labelled(
    labels: np.ndarray, wanted: np.ndarray, cells: np.ndarray, yaws: np.ndarray, radius: float
) -> np.ndarray:
    shares = np.zeros(len(yaws))
    for i in range(len(yaws)):
        cos, sin = radius * math.cos(yaws[i]), radius * math.sin(yaws[i])
        for point in range(_POINTS):
            x, y = _ring_point(labels.shape, cells[i, 0], cells[i, 1], cos, sin, point)
            shares[i] += (labels[int(y + 0.5), int(x + 0.5)] == wanted[i]) / _POINTS
    return shares


@kernel(inline="always")
def _ring_point(
    shape: tuple[int, int], column: float, row: float, cos: float, sin: float, point: int
) -> tuple[float, float]:
    """Its column and row, kept so far inside the map that the next cell is there too."""
    along, across = _CIRCLE[point, 0], _CIRCLE[point, 1]
    x, y = column + cos * along - sin * across, row + sin * along + cos * across
    return min(max(x, 0.0), shape[1] - 1.001), min(max(y, 0.0), shape[0] - 1.001)
