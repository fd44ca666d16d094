"""Expanding xacro into URDF, with no ROS installed. `XACRO.ask` runs this module in a limited process."""

import re
import sys
from pathlib import Path

from grasp_envs.errors import InputError
from grasp_envs.files import read_text
from grasp_envs.geometry.ros_packages import Packages
from grasp_envs.geometry.sandbox import MAX_FILE_MB, Converted, Converter, MissingArguments, causes

XACRO = Converter(
    module="grasp_envs.geometry.xacro",
    task="expand as xacro",
    cpu_seconds=5,
    memory_mb=500,
    advice="Look for a macro or property that keeps doubling, or that uses itself.",
)


class _Arguments(dict[str, str]):
    """Notes which arguments xacro asks for. A missing one reads as empty, so that one run finds them all."""

    def __init__(self, given: dict[str, str]) -> None:
        super().__init__(given)
        self.unused = list(given)
        self.missing: list[str] = []

    def __contains__(self, name: object) -> bool:
        self.unused = [other for other in self.unused if other != name]
        return super().__contains__(name)

    def __getitem__(self, name: str) -> str:
        if name not in self and name not in self.missing:
            self.missing.append(name)
        return self.get(name, "")


def _expand(path: Path, given: dict[str, str]) -> Converted:
    # `Packages` looks wherever ROS 2 would. Its own index raises in a shell that has not sourced ROS.
    sys.modules["ament_index_python"] = None  # type: ignore[assignment]
    import xacro
    import xacrodoc.packages

    text = read_text(path, MAX_FILE_MB).lstrip()
    packages = Packages(path)
    arguments = _Arguments(given)
    found: dict[str, Path] = {}
    while True:  # Packages are looked for as xacro turns out to need them.
        xacrodoc.packages.update_package_cache(found)
        xacro.init_stacks(str(path.absolute()))  # Relative includes start from here.
        try:
            document = xacro.parse(text)
            for declared in document.getElementsByTagName("xacro:arg"):
                if not declared.hasAttribute("default"):  # ROS 1's way to declare a required argument.
                    declared.parentNode.removeChild(declared)
            xacro.process_doc(document, mappings=arguments)
            break
        except Exception as error:  # xacro wraps whatever went wrong.
            lacking = [cause for cause in causes(error) if isinstance(cause, xacrodoc.packages.PackageNotFoundError)]
            if arguments.missing:
                break
            if not lacking or (package := str(lacking[0].args[0])) in found:
                raise InputError(f"{path} cannot be expanded as xacro: {error}") from error
            found[package] = _best_folder(packages, package, text)
    if arguments.missing:
        raise MissingArguments(arguments.missing)
    warnings = [f"[xacro_args] gives '{name}', which {path.name} never uses." for name in arguments.unused]
    return Converted(document.toxml(), warnings)


def _best_folder(packages: Packages, name: str, text: str) -> Path:
    """Return the package's candidate folder that holds the most of the files that `text` names in it."""
    wanted = re.findall(rf"\$\(find {re.escape(name)}\)/([^\"'$]+)[\"']", text)
    return max(packages.folders(name), key=lambda folder: sum((folder / file).exists() for file in wanted))


if __name__ == "__main__":
    XACRO.answer(_expand)
