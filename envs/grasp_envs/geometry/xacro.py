"""Expanding xacro. It is a programming language, so it runs in a process of its own, with limited time and memory."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from grasp_envs.errors import InputError, require
from grasp_envs.files import MAX_NESTING, read_text
from grasp_envs.geometry.packages import package_folders

MAX_FILE_MB = 10
"""Of a URDF, whether it is read or expanded."""
_CPU_SECONDS = 5
_MEMORY_MB = 500
_CLOCK_SECONDS = 120
"""For a file that waits rather than computes, and for systems that cannot limit CPU time."""
_ADVICE = "Look for a macro or property that keeps doubling, or that uses itself."


def expand_xacro(path: Path) -> str:
    command = [sys.executable, "-P", "-m", __name__, os.fspath(path)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        child = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=_CLOCK_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise _beyond_limit(path, f"{_CLOCK_SECONDS} s") from None
    if os.name == "posix" and child.returncode == -signal.SIGPROF:
        raise _beyond_limit(path, f"{_CPU_SECONDS} s of CPU time")
    last_words = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    require(child.returncode == 0, f"{path} cannot be expanded as xacro: status {child.returncode}. {last_words}")
    reply = json.loads(child.stdout)
    if "error" in reply:
        raise InputError(reply["error"])
    return reply["urdf"]


def _beyond_limit(path: Path, limit: str) -> InputError:
    return InputError(f"{path} takes too much to expand as xacro; the limit is {limit}. {_ADVICE}")


def _answer(path: Path) -> None:
    """The child's part: print the URDF or the refusal as JSON."""
    try:
        with contextlib.redirect_stdout(sys.stderr):  # A xacro file may print messages.
            _limit_this_process()
            urdf = _expand(path)
        if len(urdf) > MAX_FILE_MB * 1e6:
            raise _beyond_limit(path, f"{MAX_FILE_MB} MB of URDF")
        reply = {"urdf": urdf}
    except InputError as error:
        reply = {"error": str(error)}
    print(json.dumps(reply))


def _limit_this_process() -> None:
    if os.name == "posix":
        import resource

        signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)  # Its signal ends the process, even inside C code.
        memory = psutil.Process().memory_info().vms + _MEMORY_MB * 10**6
        with contextlib.suppress(ValueError, OSError):  # A tighter limit is in force, or the system has none.
            resource.setrlimit(resource.RLIMIT_AS, (memory, memory))


def _expand(path: Path) -> str:
    """Packages are looked for as xacro turns out to need them."""
    from xacrodoc import XacroDoc, packages

    found: dict[str, Path] = {}
    while True:
        packages.update_package_cache(found)
        try:
            return str(XacroDoc.from_file(str(path), walk_up=False, resolve_packages=False).dom.toxml())
        except Exception as error:  # xacro wraps whatever went wrong.
            causes = {type(cause): cause for cause in _causes(error)}
            if MemoryError in causes:
                raise _beyond_limit(path, f"{_MEMORY_MB} MB of memory") from None
            if RecursionError in causes:
                raise _beyond_limit(path, f"{MAX_NESTING} levels of nesting") from None
            missing = causes.get(packages.PackageNotFoundError)
            if missing is None or (package := str(missing.args[0])) in found:
                raise InputError(f"{path} cannot be expanded as xacro: {error}") from error
            found[package] = _best_folder(package, path)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _best_folder(package: str, source: Path) -> Path:
    folders = package_folders(package, source)
    wanted = re.findall(rf"\$\(find {re.escape(package)}\)/([^\"'$]+)[\"']", read_text(source, MAX_FILE_MB))
    return max(folders, key=lambda folder: sum((folder / name).exists() for name in wanted))


if __name__ == "__main__":
    _answer(Path(sys.argv[1]))
