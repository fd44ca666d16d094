"""From attempts to the bytes of one shard."""

import io
from collections.abc import Sequence

import h5py
import numpy as np

from grasp_envs.attempt import Attempt
from grasp_envs.grippers.opening import Opening
from grasp_envs.sensing.capture import Capture
from grasp_envs.sensing.observation import CELL, HEIGHT_UNIT
from grasping.replay import tables
from grasping.replay.tables import NONE, row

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
                tables.ATTEMPT,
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
    return row(tables.SCENE, center=capture.seen.center, rotation=capture.seen.rotation, episode=episode, **_UNITS)


def _fixture_table(captures: list[Capture]) -> np.ndarray:
    rows = [row(tables.FIXTURE, scene=n, **vars(box)) for n, capture in enumerate(captures) for box in capture.fixtures]
    return np.array(rows, tables.FIXTURE)


def _gripper_row(opening: Opening, geometry: str) -> np.ndarray:
    return row(
        tables.GRIPPER,
        name=opening.gripper.encode(errors="replace"),
        geometry=geometry,
        width=opening.width,
        scale=opening.scale,
        dip=opening.dip,
        finger_count=len(opening.fingers),
        fingers=np.pad(opening.fingers, ((0, tables.MOST_FINGERS - len(opening.fingers)), (0, 0))),
        force=opening.force,
        **_UNITS,
    )


def _hdf5(arrays: dict[str, np.ndarray]) -> bytes:
    buffer, written = io.BytesIO(), dict[int, h5py.Dataset]()
    with h5py.File(buffer, "w", libver=("v110", "v110")) as file:
        file.attrs.update(format=np.bytes_(tables.FORMAT), format_version=tables.FORMAT_VERSION)
        for name, array in arrays.items():
            if id(array) in written:
                file[name] = written[id(array)]
            elif array.nbytes >= _WORTH_PACKING:  # One chunk each: automatic chunks read many times slower.
                packing = {"chunks": array.shape, "compression": "gzip", "shuffle": True, "fletcher32": True}
                written[id(array)] = file.create_dataset(name, data=array, **packing)
            else:
                file[name] = array
    return buffer.getvalue()
