"""Finding the files that a URDF or xacro names, with no ROS installed."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from grasp_envs.errors import InputError
from grasp_envs.files import read_text

_LEVELS = 4


def package_folders(name: str, source: Path) -> list[Path]:
    """Where ROS package `name` may be, likeliest first. The last are for a renamed folder without a manifest."""
    above = list(source.resolve().parents)[:_LEVELS]
    roots = [Path(root) for root in os.environ.get("ROS_PACKAGE_PATH", "").split(os.pathsep) if root]
    roots += [Path(root) / "share" for root in os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep) if root]
    declared = [folder for folder in above if _package_name(folder) == name]
    named = [folder / name for folder in above + roots if (folder / name).is_dir()]
    return list(dict.fromkeys(declared + named + above))


def _package_name(folder: Path) -> str | None:
    try:
        match = re.search(r"<name>\s*(\S+?)\s*</name>", read_text(folder / "package.xml", 1))
    except InputError:
        return None
    return match[1] if match else None


def find_mesh(filename: str, source: Path) -> Path:
    """The file that `<mesh filename=...>` in `source` means."""
    name = filename.strip().replace("\\", "/").removeprefix("file://")
    if match := re.fullmatch(r"(?:package|model)://([^/]+)/(.+)", name):
        name = match[2]
        folders = package_folders(match[1], source)
        tried = [folder / name for folder in folders] + [folders[0] / match[1] / name]
        tried.append(source.parent / match[1] / name)  # PyBullet's own files write package://meshes/...
    else:
        tried = [source.parent / name, source.resolve().parent.parent / name]
    tried = list(dict.fromkeys(tried + [Path(unquote(str(path))) for path in tried]))
    for path in tried:
        if path.is_file():
            return path
    for path in tried:  # Files from Windows often differ in case from their URDF.
        if path.parent.is_dir():
            for other in path.parent.iterdir():
                if other.name.lower() == path.name.lower():
                    return other
    raise InputError(f"mesh {filename} is missing. Tried: {', '.join(map(str, tried))}.")
