"""The tables in a shard. docs/formats.md describes them, and they are a promise."""

import numpy as np

from grasp_envs.geometry.transforms import DOWN

FORMAT, FORMAT_VERSION = "grasping replay shard", 2
NONE = -1
"""In `next_scene` and `moved_count`."""
MOST_FINGERS = 5

ATTEMPT = np.dtype(
    [
        ("id", "<u8"), ("kind", "S16"), ("scene", "<u4"), ("next_scene", "<i4"), ("step", "<u4"), ("gripper", "<u4"),
        ("position", "<f8", 3), ("yaw", "<f8"), ("approach", "<f8", 3), ("displacement", "<f8", 3), ("width", "<f8"),
        ("success", "u1"), ("outcome", "S32"), ("source", "S16"), ("score", "<f8"), ("explored", "u1"),
        ("moved_start", "<u4"), ("moved_count", "<i4"),
    ]
)  # fmt: skip
SCENE = np.dtype(
    [
        ("center", "<f8", 3), ("rotation", "<f8", (3, 3)), ("cell_size", "<f8"), ("height_unit", "<f8"),
        ("episode", "<u8"),
    ]
)  # fmt: skip
FIXTURE = np.dtype([("scene", "<u4"), ("center", "<f8", 3), ("size", "<f8", 3), ("yaw", "<f8")])
GRIPPER = np.dtype(
    [
        ("name", "S256"), ("geometry", "S16"), ("width", "<f8"), ("scale", "<f8"), ("dip", "<f8"), ("cell_size", "<f8"),
        ("height_unit", "<f8"), ("finger_count", "u1"), ("fingers", "<f4", (MOST_FINGERS, 12)), ("force", "<f8"),
    ]
)  # fmt: skip


def row(dtype: np.dtype, **columns: object) -> np.ndarray:
    """One row of a table, from its columns by name."""
    return np.array(tuple(columns[name] for name in dtype.names or ()), dtype)


def attempts_of_format_1(old: np.ndarray, shard_hash: str) -> np.ndarray:
    """Format 1 knew only grasps from straight above. An id follows from the shard's hash and the row."""
    attempts = np.zeros(len(old), ATTEMPT)
    for name in old.dtype.names or ():
        attempts[name] = old[name]
    attempts["id"] = np.uint64(int(shard_hash, 16)) + np.arange(len(old), dtype=np.uint64)
    attempts["kind"], attempts["approach"], attempts["score"] = b"grasp", DOWN, np.nan
    attempts["next_scene"] = attempts["moved_count"] = NONE
    return attempts


def center_of_format_1(scene: np.void, shape: tuple[int, ...]) -> np.ndarray:
    """Format 1 gave the lowest corner of a grid of this `shape`, which was never turned."""
    return np.asarray(scene["origin"] + np.array([shape[-1], shape[-2], 0]) * scene["cell_size"] / 2)
