"""One immutable HDF5 file of attempts. docs/formats.md describes the layout, which is a promise."""

import contextlib
import io
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from grasp_envs.errors import InputError
from grasp_envs.grasp import Outcome
from grasp_envs.grippers.opening import Opening
from grasp_envs.sensing.observation import CELL, HEIGHT_UNIT, Observation
from grasping.replay.records import Attempt

FORMAT, FORMAT_VERSION = "grasping replay shard", 1
_ATTEMPT = np.dtype(
    [
        ("scene", "<u4"), ("gripper", "<u4"), ("position", "<f8", 3), ("yaw", "<f8"), ("width", "<f8"),
        ("success", "u1"), ("outcome", "S16"), ("source", "S16"),
    ]
)  # fmt: skip
_SCENE = np.dtype([("origin", "<f8", 3), ("cell_size", "<f8"), ("height_unit", "<f8"), ("episode", "<u8")])
_GRIPPER = np.dtype(
    [
        ("name", "S256"), ("geometry", "S16"), ("width", "<f8"), ("scale", "<f8"), ("dip", "<f8"), ("cell_size", "<f8"),
        ("height_unit", "<f8"), ("finger_count", "u1"), ("fingers", "<f4", (5, 12)),
    ]
)  # fmt: skip


class DamagedShard(Exception):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path} is damaged ({str(cause)[:120]})")


def encode(attempts: Sequence[Attempt], nonce: str) -> bytes:
    """A shard's name ends in the hash of these bytes. The nonce keeps equal attempts from two occasions apart."""
    scenes: dict[Observation, tuple[int, int]] = {}
    grippers: dict[Opening, tuple[int, str]] = {}
    rows = []
    for attempt in attempts:
        scene, _ = scenes.setdefault(attempt.observation, (len(scenes), attempt.episode))
        gripper, _ = grippers.setdefault(attempt.opening, (len(grippers), attempt.geometry))
        action = (attempt.position, attempt.yaw, attempt.opening.width)
        rows.append((scene, gripper, *action, attempt.success, attempt.outcome.value, attempt.source))
    scene_rows = [(o.center - [*o.half_size, 0], CELL, HEIGHT_UNIT, episode) for o, (_, episode) in scenes.items()]
    gripper_rows = [
        (o.gripper.encode(errors="replace"), geometry, o.width, o.scale, o.dip, CELL, HEIGHT_UNIT, len(o.fingers),
         np.pad(o.fingers, ((0, 5 - len(o.fingers)), (0, 0))))
        for o, (_, geometry) in grippers.items()
    ]  # fmt: skip
    arrays = {"attempts": np.array(rows, _ATTEMPT), "scenes": np.array(scene_rows, _SCENE)}
    arrays["grippers"] = np.array(gripper_rows, _GRIPPER)
    arrays |= {f"maps/{number}": observation.maps for number, observation in enumerate(scenes)}
    arrays |= {f"undersides/{number}": opening.undersides for number, opening in enumerate(grippers)}
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", libver=("v110", "v110")) as file:
        file.attrs.update(format=np.bytes_(FORMAT), format_version=FORMAT_VERSION, nonce=np.bytes_(nonce))
        for name, array in arrays.items():
            file.create_dataset(name, data=array, chunks=array.shape, compression="gzip", shuffle=True, fletcher32=True)
    return buffer.getvalue()


class Shard:
    """An open shard. Any fault in reading it raises `DamagedShard`, and an unknown version `InputError`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reading():
            self._file = h5py.File(path, "r", rdcc_nbytes=0, locking=False)
            kind, version = self._file.attrs["format"], self._file.attrs["format_version"]
            if version != FORMAT_VERSION or kind != FORMAT.encode():
                self.close()
                raise InputError(
                    f"{path} has replay format version {version}, but this release reads version {FORMAT_VERSION}. "
                    "Upgrade grasping."
                )
            self.rows: np.ndarray = self._file["attempts"][()]

    def close(self) -> None:
        self._file.close()

    @cached_property
    def scenes(self) -> np.ndarray:
        with self._reading():
            return self._file["scenes"][()]

    @cached_property
    def grippers(self) -> np.ndarray:
        with self._reading():
            return self._file["grippers"][()]

    def attempts(self, rows: Sequence[int] | np.ndarray) -> list[Attempt]:
        """Attempts with one scene share its `Observation`."""
        chosen = self.rows[np.asarray(rows, int)]
        with self._reading():
            observations = {number: self._observation(number) for number in set(chosen["scene"].tolist())}
            openings = {number: self._opening(number) for number in set(chosen["gripper"].tolist())}
            return [self._attempt(row, observations[row["scene"]], openings[row["gripper"]]) for row in chosen]

    def _attempt(self, row: Any, observation: Observation, opening: Opening) -> Attempt:
        episode, geometry = int(self.scenes["episode"][row["scene"]]), self.grippers["geometry"][row["gripper"]]
        outcome, source = Outcome(row["outcome"].decode()), row["source"].decode()
        position = row["position"].copy()
        return Attempt(observation, episode, opening, position, float(row["yaw"]), outcome, source, geometry.decode())

    def _observation(self, number: int) -> Observation:
        maps, row = self._file[f"maps/{number}"][()], self.scenes[number]
        return Observation(row["origin"] + np.array([*maps.shape[:0:-1], 0]) * row["cell_size"] / 2, maps)

    def _opening(self, number: int) -> Opening:
        row = self.grippers[number]
        sizes = (float(row[key]) for key in ("width", "scale", "dip"))
        undersides, fingers = self._file[f"undersides/{number}"][()], row["fingers"][: row["finger_count"]].copy()
        return Opening(row["name"].decode(errors="ignore"), next(sizes), next(sizes), next(sizes), undersides, fingers)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (OSError, KeyError, ValueError, IndexError, RuntimeError, TypeError) as error:
            raise DamagedShard(self.path, error) from error
