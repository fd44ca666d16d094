"""Running a converter from xacro or MJCF to URDF in a process of its own, with limits on time and memory.

A few lines of either format can unfold without end. The parent calls `Converter.ask`, and the child `Converter.answer`.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from grasp_envs.errors import InputError, require
from grasp_envs.files import MAX_NESTING

MAX_FILE_MB = 10  # [MB] The largest URDF, whether it is read from a file or comes from a converter.
_CLOCK_SECONDS = 120  # [s] It stops a file that waits rather than computes, and any where CPU time cannot be limited.


class Converted(NamedTuple):
    urdf: str
    warnings: list[str]


class MissingArguments(InputError):
    """The file needs a value for each of `names`."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(f"it needs the xacro argument(s) {', '.join(names)}.")
        self.names = names


@dataclass(frozen=True)
class Converter:
    """A module that calls `answer` when it is run as a program."""

    module: str
    task: str
    """What the converter does, in words that can follow "takes too much to" in a message."""
    cpu_seconds: int
    memory_mb: int
    advice: str

    def ask(self, path: Path, arguments: Mapping[str, str]) -> Converted:
        """In the parent: run the module on the file, and return its URDF or raise its refusal."""
        command = [sys.executable, "-P", "-m", self.module, os.fspath(path)]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(_import_path())}
        request = json.dumps(dict(arguments)).encode()
        try:
            child = subprocess.run(command, env=environment, input=request, capture_output=True, timeout=_CLOCK_SECONDS)
        except subprocess.TimeoutExpired:
            raise self._beyond_limit(path, f"{_CLOCK_SECONDS} s") from None
        if os.name == "posix" and child.returncode == -signal.SIGPROF:
            raise self._beyond_limit(path, f"{self.cpu_seconds} s of CPU time")
        last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        require(child.returncode == 0, f"{path} failed to {self.task}: status {child.returncode}. {last_line}")
        reply = json.loads(child.stdout.splitlines()[-1])  # C code may have printed before it.
        if "missing" in reply:
            raise MissingArguments(reply["missing"])
        if "error" in reply:
            raise InputError(reply["error"])
        return Converted(**reply)

    def answer(self, convert: Callable[[Path, dict[str, str]], Converted]) -> None:
        """In the child: call `convert` within the limits, and print the URDF or the refusal as JSON."""
        path = Path(sys.argv[1])
        arguments = json.load(sys.stdin)
        try:
            with contextlib.redirect_stdout(sys.stderr):  # A xacro file may print messages.
                self._limit_this_process()
                converted = convert(path, arguments)
            if len(converted.urdf) > MAX_FILE_MB * 1e6:
                raise self._beyond_limit(path, f"{MAX_FILE_MB} MB of URDF")
            reply = converted._asdict()
        except MissingArguments as error:
            reply = {"missing": error.names}
        except (InputError, MemoryError, RecursionError) as error:
            kinds = set(map(type, causes(error)))
            reply = {"error": str(error)}
            if MemoryError in kinds:
                reply = {"error": str(self._beyond_limit(path, f"{self.memory_mb} MB of memory"))}
            elif RecursionError in kinds:
                reply = {"error": str(self._beyond_limit(path, f"{MAX_NESTING} levels of nesting"))}
        print(f"\n{json.dumps(reply)}")

    def _beyond_limit(self, path: Path, limit: str) -> InputError:
        return InputError(f"{path} takes too much to {self.task}; the limit is {limit}. {self.advice}")

    def _limit_this_process(self) -> None:
        if os.name == "posix":
            import resource

            signal.setitimer(signal.ITIMER_PROF, self.cpu_seconds)  # Its signal ends the process, even inside C code.
            memory = psutil.Process().memory_info().vms + self.memory_mb * 10**6
            with contextlib.suppress(ValueError, OSError):  # A tighter limit is in force, or the system has none.
                resource.setrlimit(resource.RLIMIT_AS, (memory, memory))


def _import_path() -> list[str]:
    """Ours, with what PYTHONPATH adds moved to the end. A sourced ROS puts its own, older xacro there."""
    added = {os.path.abspath(each) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each}
    home = os.fspath(Path(__file__).parents[2])
    return sorted(sys.path, key=lambda each: each in added and each != home)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and those that it wraps."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
