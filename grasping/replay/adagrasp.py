"""Reading the replay buffer of an AdaGrasp run."""

import io
import logging
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from grasp_envs.attempt import Attempt, content_hash, episode_of
from grasp_envs.errors import InputError, require
from grasp_envs.files import read_bytes
from grasp_envs.geometry.transforms import wrap_angle
from grasp_envs.grasp import Outcome
from grasp_envs.grippers.opening import NOTHING, PATH_KNOTS, Opening, grid_coordinates, quantize
from grasp_envs.perception.capture import Capture
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.planning.clearance import grown, lowest_heights

_SCALARS = "scalar_data.pkl"
_MAX_SCALARS_MB = 500  # The pickle is read whole, so its size bounds the memory.
_FIELDS = ("grasp_pixel", "grasp_angle", "reward", "open_scale_idx", "gripper_type", "vis_pts")
_SHAPES = {"scene_tsdf": (192, 192, 64), "obstacle_vol": (192, 192, 64), "gripper_close_tsdf": (64, 64, 32)}
_GRIPPER_VOXEL = 0.004  # [m] The side of a voxel in its grippers' volumes.
_CLIP = 0.128  # [m] It clipped positions to this before it ran them, so those beyond did not happen as stored.
_DEPTH = 0.05  # [m] Its grasps went this far below the surface, unless they met something first.
_BATCH = 64  # Attempts that are converted at once, which bounds the memory.
log = logging.getLogger("grasping")


class _NumpyOnly(pickle.Unpickler):
    """Any other class or function in a pickle could run code."""

    def find_class(self, module: str, name: str) -> Any:
        builders = {"_reconstruct": np.zeros(1).__reduce__()[0], "scalar": np.float64(0).__reduce__()[0]}
        if module in ("numpy.core.multiarray", "numpy._core.multiarray") and name in builders:
            return builders[name]
        if module in ("numpy.core.numeric", "numpy._core.numeric") and name == "_frombuffer":
            return np.zeros(1).__reduce_ex__(5)[0]
        if module == "numpy" and name in ("ndarray", "dtype"):
            return getattr(np, name)
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only numpy's arrays and scalars are allowed")


def is_adagrasp(folder: Path) -> bool:
    return (folder / _SCALARS).exists()


def state_hash(folder: Path) -> str:
    """It changes whenever the run adds an attempt."""
    return content_hash(read_bytes(folder / _SCALARS, _MAX_SCALARS_MB))


def read_scalars(folder: Path) -> dict[str, Any]:
    path = folder / _SCALARS
    data = read_bytes(path, _MAX_SCALARS_MB)
    try:
        scalars = _NumpyOnly(io.BytesIO(data)).load()
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(f"{path} is refused: {error}.") from error
    require(isinstance(scalars, dict), f"{path} is not AdaGrasp's: it holds no dictionary.")
    for key in ("length", "point"):
        require(isinstance(scalars.get(key), int | np.integer), f"{path} is not AdaGrasp's: '{key}' is missing.")
    for key in _FIELDS:
        is_whole = isinstance(scalars.get(key), list) and len(scalars[key]) >= scalars["length"]
        require(is_whole, f"{path} is not AdaGrasp's: '{key}' is missing or too short.")
    return dict(scalars)


def read_attempts(folder: Path) -> Iterator[list[Attempt]]:
    """In batches, oldest first."""
    scalars = read_scalars(folder)
    count, clipped, unreadable = int(scalars["length"]), 0, 0
    batch: list[Attempt] = []
    for slot in np.roll(np.arange(count), -int(scalars["point"])):
        path = folder / "tensor_data" / f"tensor_data-{slot}.hdf5"
        record = {key: scalars[key][slot] for key in _FIELDS}
        try:
            row, column = record["grasp_pixel"]
            xy = (np.array([column, row], float) - 96) * CELL
            if np.abs(xy).max() > _CLIP + 1e-9:
                clipped += 1
                continue
            with h5py.File(path, "r", locking=False) as file:
                batch.append(_attempt(file, record, xy, int(slot)))
        except (OSError, KeyError, ValueError, IndexError, TypeError) as error:
            unreadable += 1
            log.warning("%s cannot be read, and is left out: %s", path, error)
        if len(batch) == _BATCH:
            yield batch
            batch = []
    if batch:
        yield batch
    message = "imported %d of AdaGrasp's %d attempts from %s; left out %d whose position was clipped and %d unreadable."
    log.info(message, count - clipped - unreadable, count, folder, clipped, unreadable)


def _volume(file: h5py.File, name: str) -> np.ndarray:
    if file[name].shape != _SHAPES[name]:
        raise ValueError(f"{name} has shape {file[name].shape}, not {_SHAPES[name]}")
    return file[name][()]


def _attempt(file: h5py.File, record: dict[str, Any], xy: np.ndarray, slot: int) -> Attempt:
    observation, opening = _observation(file), _opening(file, record)
    offset, yaw = xy - observation.center[:2], wrap_angle(float(record["grasp_angle"]))
    surface = observation.height[tuple(record["grasp_pixel"])] * HEIGHT_UNIT
    z = max(surface - _DEPTH, lowest_heights(observation, opening, offset[None], np.array([yaw]))[0])
    outcome = Outcome.SUCCESS if record["reward"] > 0 else Outcome.FAILED
    capture, position = Capture(observation), np.array([*xy, z])
    episode = episode_of(capture)
    # The same whenever it is imported, so that it is never loaded twice.
    digest = content_hash(f"{episode} {slot} {position} {yaw} {opening.gripper} {opening.width} {outcome}".encode())
    return Attempt(
        capture=capture,
        opening=opening,
        position=position,
        yaw=yaw,
        outcome=outcome,
        source="imported",
        episode=episode,
        id=int(digest, 16),
    )


def _observation(file: h5py.File) -> HeightMap:
    """An object is a negative shell, so its top is the highest negative voxel, plus the way to the zero crossing."""
    inside = _volume(file, "scene_tsdf") < 0
    top = np.where(inside.any(axis=2), inside.shape[2] - 1 - inside[..., ::-1].argmax(axis=2), -1)
    height = np.where(top > 1, (top + 0.5) * CELL, 0)
    is_obstacle = grown((_volume(file, "obstacle_vol") != 0).any(axis=2).view(np.uint8), 1) > 0
    kind = np.select([height == 0, is_obstacle], [Kind.FREE, Kind.OBSTACLE], Kind.TARGET)
    # Its voxel centres lie on whole multiples of the voxel size, half a cell off ours.
    center = np.array([-CELL / 2, -CELL / 2, 0.0])
    return HeightMap(center, np.stack([quantize(height), np.zeros_like(kind), kind]).astype(np.int16))


def _underside(tsdf: np.ndarray) -> np.ndarray:
    inside = tsdf < 0
    lowest = np.where(inside.any(axis=2), inside.argmax(axis=2) * _GRIPPER_VOXEL, np.inf)
    # Each voxel covers two cells a side, and voxel 32 is centred on the grasp point.
    return np.pad(lowest.repeat(2, axis=0).repeat(2, axis=1)[1:, 1:], ((0, 1), (0, 1)), constant_values=np.inf)


def _opening(file: h5py.File, record: dict[str, Any]) -> Opening:
    index = int(record["open_scale_idx"])
    if file["gripper_tsdf"].shape[1:] != _SHAPES["gripper_close_tsdf"]:
        raise ValueError(f"gripper_tsdf has shape {file['gripper_tsdf'].shape}")
    opened = _underside(file["gripper_tsdf"][index])
    closed = _underside(_volume(file, "gripper_close_tsdf")) if "gripper_close_tsdf" in file else opened
    if not np.isfinite(opened).any():
        raise ValueError("gripper_tsdf is empty")
    undersides = quantize(np.stack([opened, closed]) - opened.min())
    tips, widest = (np.array(record["vis_pts"][i], float).reshape(-1, 2)[:5] for i in (index, -1))
    coordinates = grid_coordinates(len(opened))
    rows, columns = np.nonzero(undersides[0] < 0.012 / HEIGHT_UNIT)
    low = np.column_stack([coordinates[columns], coordinates[rows]])
    owner = np.linalg.norm(low[:, None] - tips, axis=2).argmin(axis=1)
    fingers = []
    for number, tip in enumerate(tips):
        outward = widest[number] - np.array(record["vis_pts"][0], float).reshape(-1, 2)[number]
        outward = outward if np.linalg.norm(outward) > 1e-4 else tip
        direction = -outward / np.linalg.norm(outward)
        across = low[owner == number] @ [-direction[1], direction[0]]
        half_width = np.ptp(across) / 2 if len(across) else 0.01
        fingers.append([*tip, *direction, half_width, -tip @ direction, 0.0, *np.zeros(PATH_KNOTS)])
    width, most = (2 * float(np.linalg.norm(points, axis=1).min()) for points in (tips, widest))
    if len(tips) < 2 or not np.isfinite(fingers).all() or most == 0:
        raise ValueError("its fingertips are not usable")
    dip = max(-float(undersides[undersides != NOTHING].min()) * HEIGHT_UNIT, 0.0)
    return Opening(str(record["gripper_type"]), width, width / most, dip, undersides, np.array(fingers, np.float32))
