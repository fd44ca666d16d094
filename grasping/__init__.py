"""Grasps for any gripper, from depth images. The names below, and `grasping.formats`, are the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from grasp_envs.errors import InputError
from grasp_envs.grasp import Grasp, Push
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.io.point_cloud import PointCloud
from grasp_envs.io.views import DepthView
from grasp_envs.perception.fixtures import Box
from grasp_envs.setup.workspace import Workspace
from grasping.cell.steps import Contact
from grasping.installs import missing_for_an_arm, require_arm_extra

if TYPE_CHECKING:
    from grasping.cell.arm import Arm
    from grasping.cell.cell import Cell
    from grasping.planner.picker import Picker
    from grasping.planner.policy import Policy
    from grasping.replay.logbook import ReplayBuffer
    from grasping.serve.client import Client

__all__ = [
    "Arm",
    "Box",
    "Cell",
    "Client",
    "Contact",
    "DepthView",
    "Grasp",
    "Gripper",
    "InputError",
    "Picker",
    "PointCloud",
    "Policy",
    "Push",
    "ReplayBuffer",
    "Workspace",
]
if missing_for_an_arm():
    __all__.remove("Cell")  # So that `from grasping import *` works. Asking for it by name says what to install.

# Every spawned worker imports this module again, and must not pay for torch.
_LAZY = {
    "Arm": "grasping.cell.arm",
    "Cell": "grasping.cell.cell",
    "Client": "grasping.serve.client",
    "Picker": "grasping.planner.picker",
    "Policy": "grasping.planner.policy",
    "ReplayBuffer": "grasping.replay.logbook",
}


def __getattr__(name: str) -> Any:
    if name == "Cell":
        require_arm_extra()
    if name in _LAZY:
        return getattr(import_module(_LAZY[name]), name)
    raise AttributeError(f"module 'grasping' has no attribute '{name}'")
