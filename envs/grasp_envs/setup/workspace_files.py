"""The `.npz` file that holds a workspace. docs/formats.md describes it."""

import io
import json
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from grasp_envs.errors import InputError, decoding, require
from grasp_envs.io.array_files import is_numpy_file, load_numpy_arrays
from grasp_envs.io.views import MAX_VIEWS
from grasp_envs.perception.background import Background
from grasp_envs.perception.fixtures import Box
from grasp_envs.perception.height_map import CELL, MAX_SIDE

VERSION = 1
MAX_MB = 20  # [MB] On disk and unpacked. The maps of the largest workspace take 5 MB.
MARK = "grasping_workspace_version"  # The first array's name. It stands near the start of the file, as plain text.

_KIND = "a workspace that Workspace.save or `grasping workspace` wrote"
_MAPS = {"height": np.float32, "hidden": np.float32, "inside": bool, "floor": bool, "moves": bool}


def encode(values: dict[str, Any]) -> bytes:
    """Turn the fields of a `Workspace` into the file's bytes."""
    background = values["background"]
    plain = json.dumps({name: value for name, value in values.items() if name != "background"}, default=_plain)
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **{MARK: VERSION, "declared": plain, **(vars(background) if background else {})})
    return buffer.getvalue()


def decode(data: bytes) -> dict[str, Any]:
    """Turn a file's bytes into the fields of a `Workspace`."""
    require(is_numpy_file(data), f"it is not {_KIND}.")
    arrays = load_numpy_arrays(data, MAX_MB)
    require(MARK in arrays, f"it is not {_KIND}. Its arrays are {', '.join(arrays)[:200]}.")
    with decoding(_KIND):
        version = int(arrays[MARK])
        require(
            version <= VERSION, f"it has format version {version}, and this grasping reads up to {VERSION}. Upgrade."
        )
        values: dict[str, Any] = json.loads(str(arrays["declared"]))
        size, inside = values["size"], values["inside"]
        return {
            "center": values["center"],
            "size": tuple(size) if isinstance(size, list) else size,
            "yaw": values["yaw"],
            "fixtures": [Box(**box) for box in values["fixtures"]],
            "clear_above": values["clear_above"],
            "inside": inside and Box(**inside),
            "is_round": bool(values["is_round"]),
            "background": _background(arrays) if "height" in arrays else None,
        }


def _plain(value: Any) -> Any:
    return asdict(value) if isinstance(value, Box) else np.asarray(value).tolist()


def _background(arrays: dict[str, np.ndarray]) -> Background:
    shape, cameras = arrays["height"].shape, len(arrays["eyes"])
    shapes = dict.fromkeys(_MAPS, shape) | {
        "T_world_grid": (4, 4),
        "eyes": (cameras, 3),
        "corrections": (cameras, 4, 4),
    }
    values: dict[str, Any] = {}
    for name in (each.name for each in fields(Background)):
        array = arrays[name]
        if array.shape != shapes.get(name, ()) or not np.isfinite(array).all():
            raise InputError(f"it is damaged: {name} has the shape {array.shape}, or is not finite.")
        values[name] = array.astype(_MAPS.get(name, float)) if array.ndim else array.item()
    is_sized = len(shape) == 2 and max(shape) * CELL <= MAX_SIDE + CELL and not np.remainder(shape, 2).any()
    require(is_sized and 1 <= cameras <= MAX_VIEWS, f"it is damaged: its maps are {shape}, from {cameras} views.")
    return Background(**values)
