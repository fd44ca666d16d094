"""Reading one immutable HDF5 file of attempts, of any format version."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from grasp_envs.attempt import Attempt
from grasp_envs.errors import InputError
from grasp_envs.grasp import Outcome
from grasp_envs.grippers.opening import Opening
from grasp_envs.sensing.capture import Capture
from grasp_envs.sensing.observation import Observation
from grasp_envs.sensing.workspace import Box
from grasping.replay import tables, units
from grasping.replay.tables import FORMAT, FORMAT_VERSION, NONE

_MAX_ARRAY_MB = 64


class DamagedShard(Exception):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path} is damaged ({str(cause)[:120]})")


def shard_hash(path: Path) -> str:
    return path.stem[-16:]


class Shard:
    """An open shard. Any fault in reading it raises `DamagedShard`, and an unknown version `InputError`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reading():
            self._file = h5py.File(path, "r", rdcc_nbytes=0, locking=False)
            kind, self.version = self._file.attrs["format"], int(self._file.attrs["format_version"])
        if not 1 <= self.version <= FORMAT_VERSION or kind != FORMAT.encode():
            self.close()
            raise InputError(
                f"{path} has replay format version {self.version}, but this release reads up to version "
                f"{FORMAT_VERSION}. Upgrade grasping."
            )
        self.rows = self._array("attempts")
        """As the newest format has them."""
        if self.version == 1:
            with self._reading():
                self.rows = tables.attempts_of_format_1(self.rows, shard_hash(path))

    def close(self) -> None:
        self._file.close()

    @cached_property
    def scenes(self) -> np.ndarray:
        return self._array("scenes")

    @cached_property
    def grippers(self) -> np.ndarray:
        return self._array("grippers")

    @cached_property
    def _fixtures(self) -> np.ndarray:
        return self._array("fixtures") if self.version > 1 else np.zeros(0, tables.FIXTURE)

    @cached_property
    def _moved(self) -> np.ndarray:
        return self._array("moved")

    def attempts(self, rows: Sequence[int] | np.ndarray) -> list[Attempt]:
        """Attempts with one scene share its `Capture`."""
        numbers = np.asarray(rows, int)
        chosen = self.rows[numbers]
        with self._reading():
            scenes = {*chosen["scene"].tolist(), *chosen["next_scene"].tolist()} - {NONE}
            captures = {number: self._capture(number) for number in scenes}
            openings = {number: self._opening(number) for number in set(chosen["gripper"].tolist())}
            return [self._attempt(number, captures, openings) for number in numbers]

    def rows_labelled(self, name: str) -> np.ndarray:
        with self._reading():
            return np.array([int(number) for number, names in self._label_names.items() if name in names], int)

    def _attempt(self, number: int, captures: dict[int, Capture], openings: dict[int, Opening]) -> Attempt:
        row = self.rows[number]
        return Attempt(
            capture=captures[row["scene"]],
            opening=openings[row["gripper"]],
            position=row["position"].copy(),
            yaw=float(row["yaw"]),
            approach=row["approach"].copy(),
            displacement=row["displacement"].copy() if row["kind"] == b"push" else None,
            outcome=Outcome(row["outcome"].decode()),
            source=row["source"].decode(),
            episode=int(self.scenes["episode"][row["scene"]]),
            step=int(row["step"]),
            score=float(row["score"]),
            explored=bool(row["explored"]),
            moved=None if row["moved_count"] == NONE else self._moved[row["moved_start"] :][: row["moved_count"]],
            next_capture=captures.get(row["next_scene"]),
            labels={name: self._array(f"labels/{number}/{name}") for name in self._label_names.get(str(number), ())},
            id=int(row["id"]),
            geometry=self.grippers["geometry"][row["gripper"]].decode(),
        )

    @cached_property
    def _label_names(self) -> dict[str, list[str]]:
        return {number: list(group) for number, group in self._file.get("labels", {}).items()}

    def _capture(self, number: int) -> Capture:
        stored, row = self._array(f"maps/{number}"), self.scenes[number]
        maps = units.scene_maps(stored, float(row["cell_size"]), float(row["height_unit"]))
        if self.version == 1:
            return Capture(Observation(tables.center_of_format_1(row, stored.shape), maps))
        own = self._fixtures[self._fixtures["scene"] == number]
        fixtures = tuple(Box(box["center"], box["size"], box["yaw"]) for box in own)
        return Capture(Observation(row["center"].copy(), maps, row["rotation"].copy()), fixtures)

    def _opening(self, number: int) -> Opening:
        row, stored = self.grippers[number], self._array(f"undersides/{number}")
        return Opening(
            gripper=row["name"].decode(errors="ignore"),
            width=float(row["width"]),
            scale=float(row["scale"]),
            dip=float(row["dip"]),
            undersides=units.undersides(stored, float(row["cell_size"]), float(row["height_unit"])),
            fingers=row["fingers"][: row["finger_count"]].copy(),
            force=0.0 if row["finger_count"] else float(row["force"]),  # Format 1 has no cups, and no such column.
        )

    def _array(self, name: str) -> Any:
        with self._reading():
            stored = self._file[name]
            if stored.nbytes > _MAX_ARRAY_MB * 1e6:
                raise ValueError(f"{name} unpacks to {stored.nbytes / 1e6:.0f} MB; the limit is {_MAX_ARRAY_MB} MB")
            return np.asarray(stored[()])

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyError, ValueError, IndexError, RuntimeError, TypeError) as error:
            raise DamagedShard(self.path, error) from error
