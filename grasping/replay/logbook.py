"""The public way to log a real robot's attempts, and to read any replay buffer."""

import contextlib
import operator
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from grasp_envs.attempt import Attempt, episode_of
from grasp_envs.errors import InputError, require
from grasp_envs.files import locked, make_folder
from grasp_envs.grasp import Grasp, Outcome
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.io.views import DepthView
from grasp_envs.perception.capture import MAX_TILT
from grasp_envs.planning.observing import as_grippers, observe
from grasp_envs.setup.workspace import Workspace
from grasping.replay.shards import DamagedShard, Shard
from grasping.replay.store import ReplayStore

_PACKED = 32
"""Each attempt is written as a shard of its own, and this many of those are then replaced by one."""
_READ_AT_ONCE = 64
_WAIT_SECONDS = 60.0
_LOWEST, _HIGHEST = -0.05, 0.5
"""Of a logged grasp above the table [m]."""


class ReplayBuffer:
    """A folder of attempts that `--load_replay_buffer` can read. Get one from `ReplayBuffer.open`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @staticmethod
    def open(path: str | os.PathLike[str]) -> "ReplayBuffer":
        """A replay folder or a run's folder. It is created if it does not exist."""
        folder = Path(path).expanduser()
        folder = folder / "replay_buffer" if (folder / "replay_buffer").is_dir() else folder
        try:
            make_folder(folder)
        except OSError as error:
            raise InputError(f"cannot use {folder} as a replay folder: {error.strerror}.") from error
        ReplayStore(folder)  # Refuses a folder of a newer format before anything is added to it.
        return ReplayBuffer(folder)

    def __len__(self) -> int:
        return len(ReplayStore(self.path))

    def __iter__(self) -> Iterator[Attempt]:
        """The attempts, oldest first. Those in a damaged shard are left out, with a warning."""
        with contextlib.closing(ReplayStore(self.path)) as store:
            ids = store.ids
            for start in range(0, len(ids), _READ_AT_ONCE):
                yield from store.read(ids[start : start + _READ_AT_ONCE]).values()

    def __getitem__(self, index: int) -> Attempt:
        with contextlib.closing(ReplayStore(self.path)) as store:
            attempts = list(store.read([store.ids[operator.index(index)]]).values())
            require(attempts, f"attempt {index} cannot be read: {''.join(store.damaged[-1:])}.")
            return attempts[0]

    def add(
        self,
        views: DepthView | Sequence[DepthView],
        gripper: Gripper,
        grasp: Grasp,
        *,
        success: bool,
        workspace: Workspace | None = None,
    ) -> None:
        """Log the views from before an attempt, the grasp that was run, and its result. It is on disk on return."""
        outcome = outcome_of(success)
        require(isinstance(grasp, Grasp), "grasp must come from Policy.predict or Gripper.grasp.")
        require(isinstance(gripper, Gripper), "gripper must be the one Gripper that ran the grasp.")
        _check_gripper(gripper, grasp)
        capture = observe(views, as_grippers(gripper), workspace)[0]
        offset = (grasp.position - capture.top.center) @ capture.top.rotation
        require(
            (np.abs(offset[:2]) <= capture.top.half_size).all() and _LOWEST < offset[2] < _HIGHEST,
            f"the grasp at {grasp.position.round(3).tolist()} lies outside the workspace at "
            f"{capture.top.center.round(3).tolist()}. Pass the workspace that it was predicted in.",
        )
        tilt = capture.tilt_of(grasp.approach)
        require(tilt <= MAX_TILT + 1e-6, f"the grasp is {tilt:.2f} rad from straight down; the limit is {MAX_TILT}.")
        append(
            self.path, Attempt.of(capture, gripper, grasp, outcome=outcome, source="real", episode=episode_of(capture))
        )


def outcome_of(success: object) -> Outcome:
    is_label = isinstance(success, int | np.bool_ | np.integer) and success in (0, 1)
    require(is_label, f"success must be True or False, not {success!r}.")
    return Outcome.SUCCESS if success else Outcome.FAILED


def _check_gripper(gripper: Gripper, grasp: Grasp) -> None:
    """Of two grippers with one name, `predict` calls the second `name_2`."""
    is_named = re.fullmatch(rf"{re.escape(gripper.name)}(_\d+)?", grasp.gripper)
    require(is_named, f"the grasp is for the gripper {grasp.gripper}, not {gripper.name}.")
    own = gripper.grasp(grasp.position, grasp.yaw, grasp.width, approach=grasp.approach)
    is_same = (
        own.joints.keys() == grasp.joints.keys()
        and np.allclose([own.joints[name] - value for name, value in grasp.joints.items()], 0, atol=1e-3)
        and np.allclose(own.T_world_base, grasp.T_world_base, atol=1e-3)
    )
    require(
        is_same,
        f"the grasp's joints or base pose are not those of this {gripper.name} at its position and width. It is for "
        "another gripper, or was edited: make it with gripper.grasp(position, yaw, width).",
    )


def append(path: Path, attempt: Attempt) -> None:
    """Add one attempt to a log, which keeps few files and an index so that it opens at once."""
    with locked(path, f"another program has been writing to {path} for {_WAIT_SECONDS:.0f} s.", _WAIT_SECONDS):
        store = ReplayStore(path)
        store.folder.write([attempt])
        if store.capacity is None:  # Otherwise it is a training run's buffer, whose files are the trainer's to change.
            _pack(ReplayStore(path))
            ReplayStore(path).flush()


def _pack(store: ReplayStore) -> None:
    newest = store.entries[-_PACKED:]
    if len(newest) < _PACKED or any(entry.count > 1 for entry in newest):
        return
    paths, attempts = [store.folder.path / entry.name for entry in newest], []
    with contextlib.suppress(DamagedShard):  # A damaged file stays for its owner.
        for path in paths:
            with contextlib.closing(Shard(path)) as shard:
                if shard.version == 1:  # Those are never rewritten.
                    return
                attempts += shard.attempts([0])
        store.folder.write(attempts, replacing=paths)
