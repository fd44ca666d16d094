"""Where other people's grippers and objects lie within the folder that GRASPING_DATA names."""

import os
from pathlib import Path

from grasp_envs.errors import require

GRIPPERS = {
    "robotiq": "grippers/robotiq_2f_85_gripper_visualization/urdf/robotiq_arg2f_85_model.xacro",
    "panda": "grippers/panda_gripper/panda_gripper_glb.urdf",
    "wsg": "grippers/wsg_50/model.urdf",
    "barrett": "grippers/barrett_hand/bhand_model.urdf",
    "finray": "grippers/finray3f/urdf/finray3f.urdf",
}
TWO_FINGER = ("robotiq", "panda", "wsg")


def _folder() -> Path:
    require(os.environ.get("GRASPING_DATA"), "set GRASPING_DATA to the data folder that docs/benchmarks.md describes.")
    return Path(os.environ["GRASPING_DATA"]).resolve()


def gripper_files(*names: str) -> tuple[str, ...]:
    return tuple(str(_folder() / GRIPPERS[name]) for name in names)


def objects(name: str) -> str:
    return str(_folder() / "objects" / name)
