"""Finding the files that a URDF or xacro names, with no ROS installed."""

import os
import re
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from grasp_envs.errors import InputError
from grasp_envs.files import read_text

_LEVELS = 4  # How many folders above a file are searched for its packages.


class Packages:
    """The ROS packages that the file `source` can see."""

    def __init__(self, source: Path) -> None:
        self.source = source

    def folders(self, name: str) -> list[Path]:
        """List where a package may be, likeliest first: where ROS finds it, around the file, or a guess."""
        above = list(self.source.resolve().parents)[:_LEVELS]
        roots = _folders_in_variable("ROS_PACKAGE_PATH") + [
            prefix / "share" for prefix in _folders_in_variable("AMENT_PREFIX_PATH")
        ]
        known = [self._on_package_path[name]] if name in self._on_package_path else []
        known += [root / name for root in roots if (root / name).is_dir()]
        known += [folder for folder in above if _package_name(folder) == name]
        named = [folder / name for folder in above if (folder / name).is_dir()]
        # A renamed copy has no manifest. One with a manifest is another package, whatever files it has.
        own = next((folder for folder in above if _package_name(folder)), None)
        renamed = [folder for folder in above if not own or not folder.is_relative_to(own)]
        return list(dict.fromkeys(known + named if known else named + renamed)) or [self.source.parent / name]

    def mesh(self, filename: str) -> Path:
        """Return the file that `<mesh filename=...>` means."""
        name = filename.strip().replace("\\", "/").removeprefix("file://")
        here = self.source.parent
        advice = ""
        name = re.sub(r"^\$\(find(?:-pkg-share)?\s+([^)\s]+)\s*\)", r"package://\1", name)  # Left over from a xacro.
        if match := re.fullmatch(r"(?:package|model)://([^/]+)/(.+)", name):
            package, name = match[1], match[2]
            tried = [folder / name for folder in self.folders(package)]
            tried.append(here / package / name)  # PyBullet's own files write package://meshes/...
            advice = f" If package {package} is elsewhere, add a folder above it to ROS_PACKAGE_PATH."
        else:
            tried = [here / name, self.source.resolve().parent.parent / name]
        tried = list(dict.fromkeys(each for path in tried for each in (path, Path(unquote(str(path))))))
        for path in tried:
            if path.is_file():
                return path
            if path.parent.is_dir():  # Files from Windows often differ in case from their URDF.
                for other in path.parent.iterdir():
                    if other.name.lower() == path.name.lower():
                        return other
        raise InputError(f"mesh {filename} is missing. Tried: {', '.join(map(str, tried))}.{advice}")

    @cached_property
    def _on_package_path(self) -> dict[str, Path]:
        """The packages at any depth under ROS_PACKAGE_PATH, by the names in their manifests."""
        if not (roots := _folders_in_variable("ROS_PACKAGE_PATH")):
            return {}
        import rospkg

        try:
            ros = rospkg.RosPack([str(root) for root in roots])
            return {name: Path(ros.get_path(name)) for name in ros.list()}
        except (rospkg.InvalidManifest, SyntaxError) as error:  # Some versions of rospkg let XML's own error through.
            raise InputError(f"a package under ROS_PACKAGE_PATH cannot be read: {error}") from error


def _folders_in_variable(variable: str) -> list[Path]:
    return [Path(folder) for folder in os.environ.get(variable, "").split(os.pathsep) if folder]


def _package_name(folder: Path) -> str | None:
    try:
        match = re.search(r"<name>\s*(\S+?)\s*</name>", read_text(folder / "package.xml", 1))
    except InputError:
        return None
    return match[1] if match else None
