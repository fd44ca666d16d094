"""Brings the two packages and their assets from the checkout into the light install's wheel or source archive."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Where each part is in a checkout and in the source archive, and where it goes in the wheel.
_PARTS = {
    "grasping": "grasping",
    "envs/grasp_envs": "grasp_envs",
    "assets/grippers": "grasp_envs/assets/grippers",
    "assets/policy.onnx": "grasp_envs/assets/policy.onnx",
}


class Parts(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root)
        top = here if (here / "grasping").is_dir() else here.parents[1]
        for source, in_wheel in _PARTS.items():
            build_data["force_include"][str(top / source)] = in_wheel if self.target_name == "wheel" else source
