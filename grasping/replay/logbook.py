"""`ReplayBuffer`: the public way to log a real robot's attempts, and to read any replay buffer.

Each attempt is written at once, as a shard of its own, so that a crash loses none. `append` later packs those shards.
"""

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
from grasp_envs.perception.capture import MAX_TILT, Capture
from grasp_envs.planning.inputs import as_grippers, observe
from grasp_envs.setup.workspace import Workspace
from grasping.replay.shards import DamagedShard, Shard
from grasping.replay.store import ReplayStore

_SHARDS_PER_PACK = 32  # This many one-attempt shards are replaced by one, so that a long log has few files.
_READ_AT_ONCE = 64  # [attempts] Iterating reads no more at a time, so that a large buffer need not fit in memory.
_LOCK_WAIT = 60.0  # [s] How long to wait for another program that is writing to the same log.
# A grasp outside this range of heights above the table was made for another workspace.
_LOWEST_GRASP = -0.05  # [m]
_HIGHEST_GRASP = 0.5  # [m]


class ReplayBuffer:
    """A folder of attempts that `--load_replay_buffer` can read. Get one from `ReplayBuffer.open`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @staticmethod
    def open(path: str | os.PathLike[str]) -> "ReplayBuffer":
        """Open a replay folder or a run's folder. It is created if it does not exist."""
        folder = Path(path).expanduser()
        if (folder / "replay_buffer").is_dir():
            folder = folder / "replay_buffer"
        try:
            make_folder(folder)
        except OSError as error:
            raise InputError(f"cannot use {folder} as a replay folder: {error.strerror}.") from error
        ReplayStore(folder)  # Refuses a folder of a newer format before anything is added to it.
        return ReplayBuffer(folder)

    def __len__(self) -> int:
        return len(ReplayStore(self.path))

    def __iter__(self) -> Iterator[Attempt]:
        """Yield the attempts, oldest first. Those in a damaged shard are left out, with a warning."""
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
        capture, _ = observe(views, as_grippers(gripper), workspace)
        _check_pose(capture, grasp)
        attempt = Attempt.of(capture, gripper, grasp, outcome=outcome, source="real", episode=episode_of(capture))
        append(self.path, attempt)


def append(path: Path, attempt: Attempt) -> None:
    """Add one attempt to a log, which keeps few files and an index so that it opens at once."""
    with locked(path, f"another program has been writing to {path} for {_LOCK_WAIT:.0f} s.", _LOCK_WAIT):
        store = ReplayStore(path)
        store.folder.write([attempt])
        if store.capacity is None:  # Otherwise it is a training run's buffer, whose files are the trainer's to change.
            # A store sees the shards that were there when it was opened, so each step opens a new one.
            with contextlib.suppress(OSError):  # The attempt is safe, and the next one tidies up.
                _pack(ReplayStore(path))
                ReplayStore(path).flush()


def outcome_of(success: object) -> Outcome:
    """Turn a user's True or False into an outcome, and refuse anything else."""
    is_label = isinstance(success, int | np.bool_ | np.integer) and success in (0, 1)
    require(is_label, f"success must be True or False, not {success!r}.")
    return Outcome.SUCCESS if success else Outcome.FAILED


def _check_gripper(gripper: Gripper, grasp: Grasp) -> None:
    """Refuse a grasp that was made for another gripper."""
    # Of two grippers with one name, `predict` calls the second `name_2`.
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


def _check_pose(capture: Capture, grasp: Grasp) -> None:
    """Refuse a grasp that lies outside the workspace, or that is tilted too far."""
    offset = (grasp.position - capture.top.center) @ capture.top.rotation
    require(
        (np.abs(offset[:2]) <= capture.top.half_size).all() and _LOWEST_GRASP < offset[2] < _HIGHEST_GRASP,
        f"the grasp at {grasp.position.round(3).tolist()} lies outside the workspace at "
        f"{capture.top.center.round(3).tolist()}. Pass the workspace that it was predicted in.",
    )
    tilt = capture.tilt_of(grasp.approach)
    require(tilt <= MAX_TILT + 1e-6, f"the grasp is {tilt:.2f} rad from straight down; the limit is {MAX_TILT}.")


def _pack(store: ReplayStore) -> None:
    """Replace the newest shards by one, if there are enough of them and each holds a single attempt."""
    newest = store.entries[-_SHARDS_PER_PACK:]
    if len(newest) < _SHARDS_PER_PACK or any(entry.count > 1 for entry in newest):
        return
    paths = [store.folder.path / entry.name for entry in newest]
    attempts = []
    with contextlib.suppress(DamagedShard):  # A damaged file stays for its owner.
        for path in paths:
            with contextlib.closing(Shard(path)) as shard:
                if shard.version == 1:  # Shards of format 1 are never rewritten.
                    return
                attempts += shard.attempts([0])
        store.folder.write(attempts, replacing=paths)
