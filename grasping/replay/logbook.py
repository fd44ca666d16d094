"""The public way to log a real robot's attempts."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from grasp_envs.errors import InputError, require
from grasp_envs.grasp import Grasp, Outcome
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.sensing.views import DepthView
from grasp_envs.sensing.workspace import Workspace
from grasping.observing import as_grippers, observe
from grasping.replay.folder import Folder
from grasping.replay.records import Attempt, episode_of
from grasping.replay.store import Store


class ReplayBuffer:
    """A folder of attempts that `--load_replay_buffer` can read. Get one from `ReplayBuffer.open`."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    @staticmethod
    def open(path: str | os.PathLike[str]) -> "ReplayBuffer":
        """A replay folder or a run's folder. It is created if it does not exist."""
        folder = Path(path).expanduser()
        folder = folder / "replay_buffer" if (folder / "replay_buffer").is_dir() else folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot use {folder} as a replay folder: {error.strerror}.") from error
        Store(folder)  # Refuses a folder of a newer format before anything is added to it.
        return ReplayBuffer(Folder(folder))

    def __len__(self) -> int:
        return len(Store(self._folder.path))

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
        is_label = isinstance(success, int | np.bool_ | np.integer) and success in (0, 1)
        require(is_label, f"success must be True or False, not {success!r}.")
        require(isinstance(grasp, Grasp), "grasp must come from Policy.predict or Gripper.grasp.")
        require(isinstance(gripper, Gripper), "gripper must be the one Gripper that ran the grasp.")
        same = set(grasp.joints) == set(gripper.joints_at(0.0)) and grasp.gripper.startswith(gripper.name)
        require(same, f"the grasp is for the gripper {grasp.gripper}, not {gripper.name}.")
        grasp = gripper.grasp(grasp.position, grasp.yaw, grasp.width)
        observation, _ = observe(views, as_grippers(gripper), workspace)
        offset = grasp.position - observation.center
        require(
            (np.abs(offset[:2]) <= observation.half_size).all() and -0.05 < offset[2] < 0.5,
            f"the grasp at {grasp.position.round(3).tolist()} lies outside the workspace at "
            f"{observation.center.round(3).tolist()}. Pass the workspace that it was predicted in.",
        )
        outcome = Outcome.SUCCESS if success else Outcome.FAILED
        self._folder.write([Attempt.of(observation, episode_of(observation), gripper, grasp, outcome, "real")])
