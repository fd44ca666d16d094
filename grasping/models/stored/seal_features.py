"""The features that tell whether a suction cup will seal and hold.

`grasp_envs.planning.cups` explains the rings and the plane. Every feature is about 0 to 1, and stays the same when the
scene and the tool are mirrored together.
"""

import math

import numpy as np

from grasp_envs.grippers.opening import Opening
from grasp_envs.kernels import kernel
from grasp_envs.objects.solid import DENSITY
from grasp_envs.perception.height_map import CELL, HeightMap
from grasp_envs.planning.clearance import cautious_heights, lowest_heights
from grasp_envs.planning.cups import RING_ANGLES, RING_POINTS, Lip, on_ring, ring_point
from grasp_envs.planning.segments import CENTRE_COLUMN, CENTRE_ROW, RADIUS, SIZE, relief_of, segments_of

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
# What counts as about 1 in each feature. These are its usual sizes.
SLOPE_SCALE = math.radians(30)  # The steepest slope that a cup seals on.
FINE_SCALE = 0.002  # [m] Roughness.
STEP_SCALE = 0.008  # [m] Steps in height.
ROOM_SCALE = 0.015  # [m] The room for the tool.
LEVER_SCALE = 0.05  # [m] Levers, sizes and heights.
_RADIUS_SCALE = 0.015  # [m] The radius of a 30 mm cup.
_FORCE_SCALE = 40.0  # [N] About the force of that cup.

_INNER_RINGS = (0.25, 0.6)  # The rings inside the lip, as shares of its radius.
_NEAR = 0.003  # [m] The first outer ring lies this far beyond the lip, where it lands if the camera is a little off.
_FAR = 0.008  # [m] The second lies this far beyond it.
_SADDLES = np.column_stack([np.cos(2 * RING_ANGLES), np.sin(2 * RING_ANGLES)]).astype(np.float32)
_GRAVITY = 9.81  # [m/s²]


def seal_features(
    height_map: HeightMap, opening: Opening, xy: np.ndarray, z: np.ndarray, yaw: np.ndarray
) -> np.ndarray:
    """(N, SEAL_FEATURES) float32 for a cup at these poses, relative to the height map's centre."""
    lip, features = Lip.at(height_map, opening.width / 2, xy, yaw), np.empty((len(z), SEAL_FEATURES), np.float32)
    columns = (
        _surface_features(height_map, opening.width / 2, lip, xy, yaw)
        | _pose_features(height_map, opening, lip, xy, z, yaw)
        | _object_features(height_map, opening, xy, yaw)
    )
    for column in range(SEAL_FEATURES):
        features[:, column] = columns[column]
    return features


def _surface_features(
    height_map: HeightMap, radius: float, lip: Lip, xy: np.ndarray, yaw: np.ndarray
) -> dict[int, np.ndarray]:
    relief = relief_of(height_map)

    def above_plane(ring: float) -> np.ndarray:
        return on_ring(height_map, relief.height, ring, xy, yaw) - lip.plane(ring)

    warp, near, far = lip.heights - lip.plane(radius), above_plane(radius + _NEAR), above_plane(radius + _FAR)
    inside = np.hstack([above_plane(share * radius) for share in _INNER_RINGS])
    bend = warp @ _SADDLES * (2 / RING_POINTS)
    rise = np.abs(lip.heights - np.roll(lip.heights, 1, axis=1)).max(axis=1)
    edge_distance = on_ring(height_map, relief.edge_distance, 0.0, xy, yaw)[:, 0]
    return {
        SLOPE: lip.slope / SLOPE_SCALE,
        WARP: np.tanh(warp.std(axis=1) / FINE_SCALE),
        WORST_WARP: np.tanh(np.abs(warp).max(axis=1) / STEP_SCALE),
        STEEPEST: np.minimum(rise / (2 * np.pi * radius / RING_POINTS), 3),
        BEND: np.tanh(4 * np.hypot(*bend.T) / radius),
        ROUGH: np.tanh((warp - bend @ _SADDLES.T).std(axis=1) / FINE_SCALE),
        BULGE: np.tanh(4 * inside.mean(axis=1) / radius),
        PIT: np.tanh(-inside.min(axis=1) / STEP_SCALE),
        PEAK: np.tanh(inside.max(axis=1) / STEP_SCALE),
        NEAR_DROP: np.tanh(-near.min(axis=1) / STEP_SCALE),
        NEAR_RISE: np.tanh(near.max(axis=1) / STEP_SCALE),
        FAR_DROP: np.tanh(-far.min(axis=1) / STEP_SCALE),
        FAR_RISE: np.tanh(far.max(axis=1) / STEP_SCALE),
        ON_TARGET: on_ring(height_map, relief.target, radius, xy, yaw).mean(axis=1),
        UNSEEN: on_ring(height_map, relief.unseen, radius, xy, yaw).mean(axis=1),
        EDGE_ROOM: np.tanh((edge_distance - radius) / STEP_SCALE),
    }


def _pose_features(
    height_map: HeightMap, opening: Opening, lip: Lip, xy: np.ndarray, z: np.ndarray, yaw: np.ndarray
) -> dict[int, np.ndarray]:
    a, b, c = height_map.table
    up = np.array([-a, -b, 1.0]) / math.hypot(a, b, 1.0)
    cos, sin, (along, across) = np.cos(yaw), np.sin(yaw), lip.gradient.T
    normals = np.column_stack([sin * across - cos * along, -sin * along - cos * across, np.ones(len(z))])
    level = normals @ up / np.linalg.norm(normals, axis=1)
    return {
        LIP_HEIGHT: np.tanh((z - lip.level) / STEP_SCALE),
        BODY_ROOM: np.tanh((z - lowest_heights(height_map, opening, xy, yaw)) / ROOM_SCALE),
        TIGHT_ROOM: np.tanh((z - cautious_heights(height_map, opening, xy, yaw)[1]) / ROOM_SCALE),
        CONTACT_HEIGHT: np.clip((z - xy @ (a, b) - c) * up[2] / LEVER_SCALE, 0, 3),
        TOOL_TILT: np.full(len(z), math.hypot(*up[:2])),
        SURFACE_TILT: np.sqrt(np.maximum(1 - level**2, 0)),
        CUP_RADIUS: np.full(len(z), opening.width / 2 / _RADIUS_SCALE),
        CUP_FORCE: np.full(len(z), math.log1p(opening.force / _FORCE_SCALE)),
    }


def _object_features(height_map: HeightMap, opening: Opening, xy: np.ndarray, yaw: np.ndarray) -> dict[int, np.ndarray]:
    labels, moments = segments_of(height_map)
    radius = opening.width / 2
    own = labels[:, *height_map.nearest_cells(xy)]  # (2, N): the part and the heap.
    centres = moments[own][..., [CENTRE_COLUMN, CENTRE_ROW]]
    levers = np.linalg.norm(centres - height_map.cell(xy), axis=2) * CELL
    radii, sizes = moments[own, RADIUS], moments[own, SIZE]
    moment = DENSITY * sizes[0] ** 3 * _GRAVITY * (levers[0] + radius)
    columns = {
        ON_PART: _share_labelled(labels[0], own[0], height_map.cell(xy), yaw, radius / CELL),
        BURIED: relief_of(height_map).buried[own[0]],
        LOAD: np.tanh(moment / (opening.force * radius)),
    }
    names = ((PART_LEVER, HEAP_LEVER), (PART_RADIUS, HEAP_RADIUS), (PART_SIZE, HEAP_SIZE))
    for pair, lengths in zip(names, (levers, radii, sizes), strict=True):
        columns |= dict(zip(pair, np.minimum(lengths / LEVER_SCALE, 3), strict=True))
    return columns


@kernel(fastmath=True)
def _share_labelled(
    labels: np.ndarray, wanted: np.ndarray, cells: np.ndarray, yaws: np.ndarray, radius: float
) -> np.ndarray:
    shares = np.zeros(len(yaws))
    for i in range(len(yaws)):
        cos, sin = radius * math.cos(yaws[i]), radius * math.sin(yaws[i])
        for point in range(RING_POINTS):
            x, y = ring_point(labels.shape, cells[i, 0], cells[i, 1], cos, sin, point)
            shares[i] += (labels[int(y + 0.5), int(x + 0.5)] == wanted[i]) / RING_POINTS
    return shares
