"""Which object each cell of a height map belongs to, as only a simulator knows it."""

from collections.abc import Iterable

import numpy as np

from grasp_envs.geometry.convex import Convex
from grasp_envs.geometry.raycast import TABLE, cast
from grasp_envs.geometry.transforms import pose
from grasp_envs.perception.height_map import CELL, HeightMap, Kind
from grasp_envs.sim.scene import Poses, Scene

_CAMERA_HEIGHT = 20.0  # [m] From so far up, rays are as good as parallel.


def owners(scene: Scene, poses: Poses, seen: HeightMap) -> np.ndarray:
    """Return the number of the object in each target cell of a map from straight above, and `TABLE` elsewhere."""
    return np.where(seen.kind == Kind.TARGET, _from_above(scene.pieces(poses), seen), TABLE).astype(np.int8)


def covered_shares(scene: Scene, poses: Poses, seen: HeightMap) -> dict[int, float]:
    """Return, for each object, the share of its outline from above that others hide."""
    together = _from_above(scene.pieces(poses), seen)
    alone = {number: _from_above(scene.pieces({number: state}), seen) for number, state in poses.items()}
    return {n: 1 - int((together == n).sum()) / max(int((own == n).sum()), 1) for n, own in alone.items()}


def _from_above(pieces: Iterable[tuple[Convex, int]], seen: HeightMap) -> np.ndarray:
    """Return the label of the topmost piece in each cell of the map."""
    rows, columns = seen.height.shape
    focal = _CAMERA_HEIGHT / CELL
    intrinsics = np.array([[focal, 0, (columns - 1) / 2], [0, focal, (rows - 1) / 2], [0, 0, 1]])
    T_world_camera = seen.T_world_grid @ pose(np.diag([1.0, -1.0, -1.0]), (0, 0, _CAMERA_HEIGHT))
    return cast(pieces, intrinsics, T_world_camera, (rows, columns)).label[::-1]
