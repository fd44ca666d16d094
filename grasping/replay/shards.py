"""A shard: one HDF5 file of attempts, which never changes once it is written.

`encode` makes its bytes, and `Shard` reads a file of any format version. docs/formats.md describes the tables below,
and users rely on them.
"""

import contextlib
import io
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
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

FORMAT = "grasping replay shard"
FORMAT_VERSION = 2
_NONE = -1  # Stands for a missing value in the columns `next_scene` and `moved_count`.
_MOST_FINGERS = 5  # The gripper table has room for this many.
_UNITS = {"cell_size": CELL, "height_unit": HEIGHT_UNIT}  # [m] Every map is stored with these, so that they may change.
_WORTH_COMPRESSING = 64  # [bytes] A smaller array takes less room and time as it is.
_MAX_ARRAY_MB = 64  # [MB] The most that one array may unpack to, so that a small file cannot fill the memory.
_MAX_CELLS = 2000  # The longest side of a map that is converted to our cell size, for the same reason.

_ATTEMPT = np.dtype(
    [
        ("id", "<u8"), ("kind", "S16"), ("scene", "<u4"), ("next_scene", "<i4"), ("step", "<u4"), ("gripper", "<u4"),
        ("position", "<f8", 3), ("yaw", "<f8"), ("approach", "<f8", 3), ("displacement", "<f8", 3), ("width", "<f8"),
        ("success", "u1"), ("outcome", "S32"), ("source", "S16"), ("score", "<f8"), ("explored", "u1"),
        ("moved_start", "<u4"), ("moved_count", "<i4"),
    ]
)  # fmt: skip
_SCENE = np.dtype(
    [
        ("center", "<f8", 3), ("rotation", "<f8", (3, 3)), ("cell_size", "<f8"), ("height_unit", "<f8"),
        ("episode", "<u8"),
    ]
)  # fmt: skip
_FIXTURE = np.dtype([("scene", "<u4"), ("center", "<f8", 3), ("size", "<f8", 3), ("yaw", "<f8")])
_GRIPPER = np.dtype(
    [
        ("name", "S256"), ("geometry", "S16"), ("width", "<f8"), ("scale", "<f8"), ("dip", "<f8"), ("cell_size", "<f8"),
        ("height_unit", "<f8"), ("finger_count", "u1"), ("fingers", "<f4", (_MOST_FINGERS, 12)), ("force", "<f8"),
    ]
)  # fmt: skip


log = logging.getLogger("grasping")


# Reading


class DamagedShard(Exception):
    """A shard cannot be read. Readers go on without it."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path} is damaged ({str(cause)[:120]})")


def warn_of_damage(messages: Iterable[str]) -> None:
    """Log the messages of some `DamagedShard` errors, each one once."""
    for message in dict.fromkeys(messages):
        log.warning("%s. Going on without it; the file is left in place.", message)


def shard_hash(path: Path) -> str:
    """The hash of a shard's content, as its name states it."""
    return path.stem[-16:]


class Shard:
    """An open shard. Any fault in reading it raises `DamagedShard`, and an unknown version `InputError`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reading():
            self._file = h5py.File(path, "r", rdcc_nbytes=0, locking=False)
            kind = self._file.attrs["format"]
            self.version = int(self._file.attrs["format_version"])
        if not 1 <= self.version <= FORMAT_VERSION or kind != FORMAT.encode():
            self.close()
            raise InputError(
                f"{path} has replay format version {self.version}, but this release reads up to version "
                f"{FORMAT_VERSION}. Upgrade grasping."
            )
        self.rows = self._array("attempts")  # One row for each attempt, with the columns of the newest format.
        if self.version == 1:
            with self._reading():
                self.rows = _attempts_of_format_1(self.rows, shard_hash(path))

    def close(self) -> None:
        self._file.close()

    @cached_property
    def scenes(self) -> np.ndarray:
        return self._array("scenes")

    @cached_property
    def grippers(self) -> np.ndarray:
        return self._array("grippers")

    @property
    def episodes(self) -> np.ndarray:
        """The episode of each attempt."""
        return self.scenes["episode"][self.rows["scene"]]

    @cached_property
    def _fixtures(self) -> np.ndarray:
        return self._array("fixtures") if self.version > 1 else np.zeros(0, _FIXTURE)

    @cached_property
    def _moved(self) -> np.ndarray:
        return self._array("moved")

    def attempts(self, rows: Sequence[int] | np.ndarray) -> list[Attempt]:
        """Read the attempts in these rows. Those of one scene share its `Capture`."""
        numbers = np.asarray(rows, int)
        chosen = self.rows[numbers]
        with self._reading():
            scenes = {*chosen["scene"].tolist(), *chosen["next_scene"].tolist()} - {_NONE}
            captures = {number: self._capture(number) for number in scenes}
            openings = {number: self._opening(number) for number in set(chosen["gripper"].tolist())}
            return [self._attempt(number, captures, openings) for number in numbers]

    def rows_labelled(self, name: str) -> np.ndarray:
        """List the rows whose attempts carry this label."""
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
            moved=None if row["moved_count"] == _NONE else self._moved[row["moved_start"] :][: row["moved_count"]],
            next_capture=captures.get(row["next_scene"]),
            labels={name: self._array(f"labels/{number}/{name}") for name in self._label_names.get(str(number), ())},
            id=int(row["id"]),
            geometry=self.grippers["geometry"][row["gripper"]].decode(),
        )

    @cached_property
    def _label_names(self) -> dict[str, list[str]]:
        """The names of each attempt's labels, by its row number as text."""
        return {number: list(group) for number, group in self._file.get("labels", {}).items()}

    def _capture(self, number: int) -> Capture:
        stored = self._array(f"maps/{number}")
        row = self.scenes[number]
        maps = _scene_maps(stored, float(row["cell_size"]), float(row["height_unit"]))
        if self.version == 1:
            return Capture(HeightMap(_center_of_format_1(row, stored.shape), maps))
        own = self._fixtures[self._fixtures["scene"] == number]
        fixtures = tuple(Box(box["center"], box["size"], box["yaw"]) for box in own)
        gaps = self._array(f"gaps/{number}") > 0 if f"gaps/{number}" in self._file else None
        if gaps is not None and gaps.shape != maps.shape[1:]:
            raise ValueError(f"gaps/{number} does not fit its scene")
        return Capture(HeightMap(row["center"].copy(), maps, row["rotation"].copy(), gaps=gaps), fixtures)

    def _opening(self, number: int) -> Opening:
        row = self.grippers[number]
        stored = self._array(f"undersides/{number}")
        return Opening(
            gripper=row["name"].decode(errors="ignore"),
            width=float(row["width"]),
            scale=float(row["scale"]),
            dip=float(row["dip"]),
            undersides=_undersides(stored, float(row["cell_size"]), float(row["height_unit"])),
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
        """Turn whatever h5py or numpy raises for a damaged file into `DamagedShard`."""
        try:
            yield
        except (OSError, KeyError, ValueError, IndexError, RuntimeError, TypeError) as error:
            raise DamagedShard(self.path, error) from error


# Writing


def encode(attempts: Sequence[Attempt]) -> bytes:
    """Return the bytes of a shard. Attempts that share a capture, an opening or a label's array store it once."""
    # The order of these two dictionaries gives the row numbers of the scenes and of the grippers.
    episodes = {
        capture: attempt.episode
        for attempt in attempts
        for capture in (attempt.capture, attempt.next_capture)
        if capture is not None
    }
    geometries = {attempt.opening: attempt.geometry for attempt in attempts}
    moved = [attempt.moved for attempt in attempts if attempt.moved is not None]
    arrays = {
        "attempts": _attempt_table(attempts, list(episodes), list(geometries)),
        "moved": np.concatenate([np.zeros(0), *moved], dtype=np.float32),
        "scenes": np.array([_scene_row(capture, episode) for capture, episode in episodes.items()]),
        "fixtures": _fixture_table(list(episodes)),
        "grippers": np.array([_gripper_row(opening, geometry) for opening, geometry in geometries.items()]),
    }
    arrays |= {f"maps/{number}": capture.seen.maps for number, capture in enumerate(episodes)}
    for number, capture in enumerate(episodes):
        if capture.seen.gaps is not None:
            arrays[f"gaps/{number}"] = capture.seen.gaps.view(np.uint8)
    arrays |= {f"undersides/{number}": opening.undersides for number, opening in enumerate(geometries)}
    for number, attempt in enumerate(attempts):
        arrays |= {f"labels/{number}/{name}": label for name, label in attempt.labels.items()}
    return _hdf5(arrays)


def _attempt_table(attempts: Sequence[Attempt], captures: list[Capture], openings: list[Opening]) -> np.ndarray:
    copied = ("id", "step", "position", "yaw", "approach", "width", "success", "source", "score", "explored")
    rows = []
    moved_start = 0
    for attempt in attempts:
        rows.append(
            _row(
                _ATTEMPT,
                **{name: getattr(attempt, name) for name in copied},
                kind="push" if attempt.is_push else "grasp",
                scene=captures.index(attempt.capture),
                next_scene=_NONE if attempt.next_capture is None else captures.index(attempt.next_capture),
                gripper=openings.index(attempt.opening),
                displacement=attempt.displacement if attempt.is_push else np.zeros(3),
                outcome=attempt.outcome.value,
                moved_start=moved_start,
                moved_count=_NONE if attempt.moved is None else len(attempt.moved),
            )
        )
        moved_start += 0 if attempt.moved is None else len(attempt.moved)
    return np.array(rows)


def _scene_row(capture: Capture, episode: int) -> np.ndarray:
    return _row(_SCENE, center=capture.seen.center, rotation=capture.seen.rotation, episode=episode, **_UNITS)


def _fixture_table(captures: list[Capture]) -> np.ndarray:
    rows = [_row(_FIXTURE, scene=n, **vars(box)) for n, capture in enumerate(captures) for box in capture.fixtures]
    return np.array(rows, _FIXTURE)


def _gripper_row(opening: Opening, geometry: str) -> np.ndarray:
    return _row(
        _GRIPPER,
        name=opening.gripper.encode(errors="replace"),
        geometry=geometry,
        width=opening.width,
        scale=opening.scale,
        dip=opening.dip,
        finger_count=len(opening.fingers),
        fingers=np.pad(opening.fingers, ((0, _MOST_FINGERS - len(opening.fingers)), (0, 0))),
        force=opening.force,
        **_UNITS,
    )


def _hdf5(arrays: dict[str, np.ndarray]) -> bytes:
    buffer = io.BytesIO()
    written: dict[int, h5py.Dataset] = {}  # By the array's identity. One that comes again becomes a link.
    with h5py.File(buffer, "w", libver=("v110", "v110")) as file:
        file.attrs.update(format=np.bytes_(FORMAT), format_version=FORMAT_VERSION)
        for name, array in arrays.items():
            if id(array) in written:
                file[name] = written[id(array)]
            elif array.nbytes >= _WORTH_COMPRESSING:  # It is one chunk, since automatic chunks read many times slower.
                packing = {"chunks": array.shape, "compression": "gzip", "shuffle": True, "fletcher32": True}
                written[id(array)] = file.create_dataset(name, data=array, **packing)
            else:
                file[name] = array
    return buffer.getvalue()


def _row(dtype: np.dtype, **columns: object) -> np.ndarray:
    """Make one row of a table, from its columns by name."""
    return np.array(tuple(columns[name] for name in dtype.names or ()), dtype)


# Converting what was stored in format 1, or with another cell size or height unit


def _attempts_of_format_1(old: np.ndarray, digest: str) -> np.ndarray:
    """Format 1 knew only grasps from straight above. An id follows from the shard's hash and the row."""
    attempts = np.zeros(len(old), _ATTEMPT)
    for name in old.dtype.names or ():
        attempts[name] = old[name]
    attempts["id"] = np.uint64(int(digest, 16)) + np.arange(len(old), dtype=np.uint64)
    attempts["kind"], attempts["approach"], attempts["score"] = b"grasp", DOWN, np.nan
    attempts["next_scene"] = attempts["moved_count"] = _NONE
    return attempts


def _center_of_format_1(scene: np.void, shape: tuple[int, ...]) -> np.ndarray:
    """Format 1 gave the lowest corner of a grid of this `shape`, which was never turned."""
    return np.asarray(scene["origin"] + np.array([shape[-1], shape[-2], 0]) * scene["cell_size"] / 2)


def _scene_maps(maps: np.ndarray, cell_size: float, height_unit: float) -> np.ndarray:
    """Bring a scene's three maps to our units."""
    if (cell_size, height_unit) == (CELL, HEIGHT_UNIT):
        return maps
    surface, unseen, kind = _regridded(maps, cell_size)
    return np.stack([_heights(surface, height_unit), _heights(unseen, height_unit), kind])


def _undersides(stored: np.ndarray, cell_size: float, height_unit: float) -> np.ndarray:
    """Bring the maps of a gripper's underside to our units."""
    if (cell_size, height_unit) == (CELL, HEIGHT_UNIT):
        return stored
    regridded = _regridded(stored, cell_size)
    return np.where(regridded == NOTHING, np.int16(NOTHING), _heights(regridded, height_unit))


def _heights(values: np.ndarray, unit: float) -> np.ndarray:
    if not 0 < unit < math.inf:
        raise ValueError(f"its height_unit is {unit}")
    return np.rint(values * (unit / HEIGHT_UNIT)).clip(-NOTHING // 2, NOTHING // 2).astype(np.int16)


def _regridded(maps: np.ndarray, cell_size: float) -> np.ndarray:
    """Resample maps about their centre, to an even number of our cells along each side."""
    zoom = cell_size / CELL
    if not 0 < zoom * max(maps.shape) <= _MAX_CELLS:
        raise ValueError(f"its cell_size is {cell_size}; a map may span at most {_MAX_CELLS * CELL:g} m")
    old = np.array([maps.shape[2], maps.shape[1]])  # OpenCV puts the width first.
    new = 2 * np.ceil(old * zoom / 2 - 1e-6).astype(int)
    old_from_new = np.column_stack([np.eye(2) / zoom, (old - 1) / 2 - (new - 1) / 2 / zoom])
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    return np.stack(
        [
            cv2.warpAffine(each, old_from_new, new.tolist(), flags=flags, borderMode=cv2.BORDER_REPLICATE)
            for each in maps
        ]
    )
