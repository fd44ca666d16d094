"""One immutable HDF5 file of attempts: its tables, writing it, and reading any format version of it."""

import contextlib
import io
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import h5py
import numpy as np

from grasp_envs.attempt import Attempt
from grasp_envs.errors import InputError
from grasp_envs.geometry.transforms import DOWN
from grasp_envs.grasp import Outcome
from grasp_envs.grippers.opening import NOTHING, Opening
from grasp_envs.perception.capture import Capture
from grasp_envs.perception.fixtures import Box
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, HeightMap

# The tables in a shard. docs/formats.md describes them, and they are a promise.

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


# Maps that were stored with another cell size or height unit, brought to ours.

MAX_CELLS = 2000
"""Along one side of a map."""


def scene_maps(maps: np.ndarray, cell_size: float, height_unit: float) -> np.ndarray:
    if (cell_size, height_unit) == (CELL, HEIGHT_UNIT):
        return maps
    surface, unseen, kind = _regridded(maps, cell_size)
    return np.stack([_heights(surface, height_unit), _heights(unseen, height_unit), kind])


def undersides(stored: np.ndarray, cell_size: float, height_unit: float) -> np.ndarray:
    if (cell_size, height_unit) == (CELL, HEIGHT_UNIT):
        return stored
    regridded = _regridded(stored, cell_size)
    return np.where(regridded == NOTHING, np.int16(NOTHING), _heights(regridded, height_unit))


def _heights(values: np.ndarray, unit: float) -> np.ndarray:
    if not 0 < unit < math.inf:
        raise ValueError(f"its height_unit is {unit}")
    return np.rint(values * (unit / HEIGHT_UNIT)).clip(-NOTHING // 2, NOTHING // 2).astype(np.int16)


def _regridded(maps: np.ndarray, cell_size: float) -> np.ndarray:
    """About the same centre, with an even number of our cells along each side."""
    zoom = cell_size / CELL
    if not 0 < zoom * max(maps.shape) <= MAX_CELLS:
        raise ValueError(f"its cell_size is {cell_size}; a map may span at most {MAX_CELLS * CELL:g} m")
    old = np.array(maps.shape[:0:-1])
    new = 2 * np.ceil(old * zoom / 2 - 1e-6).astype(int)
    old_from_new = np.column_stack([np.eye(2) / zoom, (old - 1) / 2 - (new - 1) / 2 / zoom])
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    return np.stack(
        [
            cv2.warpAffine(each, old_from_new, new.tolist(), flags=flags, borderMode=cv2.BORDER_REPLICATE)
            for each in maps
        ]
    )


# From attempts to the bytes of one shard.

_WORTH_PACKING = 64
"""Bytes. Fewer take less room and time as they are."""
_UNITS = {"cell_size": CELL, "height_unit": HEIGHT_UNIT}


def encode(attempts: Sequence[Attempt]) -> bytes:
    """Attempts that share a capture, an opening or a label's array store it once."""
    episodes = {each: a.episode for a in attempts for each in (a.capture, a.next_capture) if each is not None}
    geometries = {attempt.opening: attempt.geometry for attempt in attempts}
    arrays = {
        "attempts": _attempt_table(attempts, list(episodes), list(geometries)),
        "moved": np.concatenate([np.zeros(0), *(a.moved for a in attempts if a.moved is not None)], dtype=np.float32),
        "scenes": np.array([_scene_row(*pair) for pair in episodes.items()]),
        "fixtures": _fixture_table(list(episodes)),
        "grippers": np.array([_gripper_row(*pair) for pair in geometries.items()]),
    }
    arrays |= {f"maps/{number}": capture.seen.maps for number, capture in enumerate(episodes)}
    arrays |= {f"undersides/{number}": opening.undersides for number, opening in enumerate(geometries)}
    arrays |= {f"labels/{n}/{name}": value for n, a in enumerate(attempts) for name, value in a.labels.items()}
    return _hdf5(arrays)


def _attempt_table(attempts: Sequence[Attempt], captures: list[Capture], openings: list[Opening]) -> np.ndarray:
    rows, moved_start = [], 0
    for attempt in attempts:
        plain = ("id", "step", "position", "yaw", "approach", "width", "success", "source", "score", "explored")
        rows.append(
            row(
                ATTEMPT,
                **{name: getattr(attempt, name) for name in plain},
                kind="push" if attempt.is_push else "grasp",
                scene=captures.index(attempt.capture),
                next_scene=NONE if attempt.next_capture is None else captures.index(attempt.next_capture),
                gripper=openings.index(attempt.opening),
                displacement=attempt.displacement if attempt.is_push else np.zeros(3),
                outcome=attempt.outcome.value,
                moved_start=moved_start,
                moved_count=NONE if attempt.moved is None else len(attempt.moved),
            )
        )
        moved_start += 0 if attempt.moved is None else len(attempt.moved)
    return np.array(rows)


def _scene_row(capture: Capture, episode: int) -> np.ndarray:
    return row(SCENE, center=capture.seen.center, rotation=capture.seen.rotation, episode=episode, **_UNITS)


def _fixture_table(captures: list[Capture]) -> np.ndarray:
    rows = [row(FIXTURE, scene=n, **vars(box)) for n, capture in enumerate(captures) for box in capture.fixtures]
    return np.array(rows, FIXTURE)


def _gripper_row(opening: Opening, geometry: str) -> np.ndarray:
    return row(
        GRIPPER,
        name=opening.gripper.encode(errors="replace"),
        geometry=geometry,
        width=opening.width,
        scale=opening.scale,
        dip=opening.dip,
        finger_count=len(opening.fingers),
        fingers=np.pad(opening.fingers, ((0, MOST_FINGERS - len(opening.fingers)), (0, 0))),
        force=opening.force,
        **_UNITS,
    )


def _hdf5(arrays: dict[str, np.ndarray]) -> bytes:
    buffer, written = io.BytesIO(), dict[int, h5py.Dataset]()
    with h5py.File(buffer, "w", libver=("v110", "v110")) as file:
        file.attrs.update(format=np.bytes_(FORMAT), format_version=FORMAT_VERSION)
        for name, array in arrays.items():
            if id(array) in written:
                file[name] = written[id(array)]
            elif array.nbytes >= _WORTH_PACKING:  # One chunk each: automatic chunks read many times slower.
                packing = {"chunks": array.shape, "compression": "gzip", "shuffle": True, "fletcher32": True}
                written[id(array)] = file.create_dataset(name, data=array, **packing)
            else:
                file[name] = array
    return buffer.getvalue()


# Reading one immutable HDF5 file of attempts, of any format version.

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
                self.rows = attempts_of_format_1(self.rows, shard_hash(path))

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
        return self._array("fixtures") if self.version > 1 else np.zeros(0, FIXTURE)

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
        maps = scene_maps(stored, float(row["cell_size"]), float(row["height_unit"]))
        if self.version == 1:
            return Capture(HeightMap(center_of_format_1(row, stored.shape), maps))
        own = self._fixtures[self._fixtures["scene"] == number]
        fixtures = tuple(Box(box["center"], box["size"], box["yaw"]) for box in own)
        return Capture(HeightMap(row["center"].copy(), maps, row["rotation"].copy()), fixtures)

    def _opening(self, number: int) -> Opening:
        row, stored = self.grippers[number], self._array(f"undersides/{number}")
        return Opening(
            gripper=row["name"].decode(errors="ignore"),
            width=float(row["width"]),
            scale=float(row["scale"]),
            dip=float(row["dip"]),
            undersides=undersides(stored, float(row["cell_size"]), float(row["height_unit"])),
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
