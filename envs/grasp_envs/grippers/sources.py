"""From a gripper's name or path to its URDF and description."""

import re
from dataclasses import replace
from pathlib import Path

from grasp_envs.errors import InputError, require
from grasp_envs.files import ASSETS
from grasp_envs.geometry.confined import MissingArguments
from grasp_envs.geometry.urdf import Urdf
from grasp_envs.grippers.description import Description
from grasp_envs.grippers.families import FAMILIES

_SUFFIXES = (".urdf", ".xacro", ".xml", ".mjcf", ".toml")


def built_in_names() -> list[str]:
    return sorted(path.stem for path in (ASSETS / "grippers").glob("*.urdf"))


def read(source: str) -> tuple[Urdf, Description]:
    """A built-in gripper, or a user's file."""
    path = ASSETS / "grippers" / f"{source}.urdf" if source in built_in_names() else Path(source).expanduser()
    if source in built_in_names() and path.with_suffix(".toml").exists():
        path = path.with_suffix(".toml")
    require(source not in FAMILIES, f"'{source}' is a family of grippers. Name one, such as generated_test_0.")
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(
            f"unknown gripper '{source}'. Give a .urdf, .xacro or .toml file, MJCF as .xml, or one of "
            f"{', '.join([*built_in_names(), *FAMILIES])}."
        )
    if path.suffix.lower() == ".toml":
        description = Description.read(path)
    else:
        description = Description(path, re.sub(r"(\.urdf|\.xacro|\.xml|\.mjcf)+$", "", path.name, flags=re.IGNORECASE))
    try:
        return Urdf.read(description.urdf, description.xacro_args), description
    except MissingArguments as missing:
        draft = replace(description, xacro_args=description.xacro_args | dict.fromkeys(missing.names, ""))
        raise InputError(
            f"{description.urdf} cannot be expanded: {missing} Save this as a .toml file, fill them in under "
            f"[xacro_args], and pass that file as the gripper:\n\n{draft.to_toml()}"
        ) from None
