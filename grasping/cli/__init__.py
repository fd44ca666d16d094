"""The `grasping` command. `main` runs one of `_COMMANDS`, and turns its errors into messages and an exit status.

Every spawned worker imports this module again, so a command's module is imported only when it is run.
"""

import atexit
import contextlib
import gc
import logging
import os
import pkgutil
import sys
from collections.abc import Sequence

from grasp_envs.errors import InputError
from grasp_envs.workers.link import WorkerError
from grasping.installs import FULL_INSTALL, ONLY_IN_FULL_INSTALL

# For each command: its function as module:name in this package, and its line in the list of commands.
_COMMANDS = {
    "demo": ("demo:demo", "watch a simulated arm move one tote's contents to another"),
    "train": ("train:train", "learn to grasp by trial in simulation"),
    "evaluate": ("evaluate:evaluate", "measure a policy or a baseline"),
    "workspace": ("workspace:workspace", "save a workspace from depth images of the empty tote"),
    "predict": ("predict:predict", "grasps from depth images"),
    "export": ("export:export", "write a policy as an ONNX file, which needs no torch"),
    "serve": ("serve:serve", "answer requests for grasps over HTTP"),
    "gripper check": ("check:check_gripper", "show what is inferred from a gripper's file, and try it on a cube"),
    "objects check": ("check:check_objects", "list the usable objects in a folder, and why the rest are not"),
    "replay info": ("replay:info", "count a replay buffer's attempts"),
    "replay verify": ("replay:verify", "read every byte of a replay buffer"),
    "replay merge": ("replay:merge", "join replay buffers into a new one"),
    "replay split": ("replay:split", "take a seeded subset, divided by scene into train and validation"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status: 0, 2 for bad input, and 1 for any other failure."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    name = next((name for name in _COMMANDS if words[: len(name.split())] == name.split()), None)
    if name is None:
        return _print_usage(words)
    log = logging.getLogger("grasping")
    log.setLevel(logging.INFO)
    handler = _StderrHandler()
    log.addHandler(handler)
    logging.raiseExceptions = False
    if name == "predict" and arguments is None:  # With `arguments`, the process belongs to another program.
        _collect_garbage_seldom()
    try:
        function, _ = _COMMANDS[name]
        command = pkgutil.resolve_name(f"grasping.cli.{function}")
        return command(words[len(name.split()) :]) or 0
    except (InputError, WorkerError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except ModuleNotFoundError as error:
        advice = f" {FULL_INSTALL}" if error.name in ONLY_IN_FULL_INSTALL else ""
        print(f"error: this command needs the package {error.name}, which is not installed.{advice}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130  # This is what a shell reports for a program that SIGINT ended.
    finally:
        log.removeHandler(handler)
        try:
            sys.stdout.flush()
        except OSError:  # Otherwise Python's own flush at exit would turn a closed pipe into a failure.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


class _StderrHandler(logging.Handler):
    """Unlike `logging.StreamHandler`, this looks `sys.stderr` up each time, since a live progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        with contextlib.suppress(OSError):
            print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def _collect_garbage_seldom() -> None:
    """A process that makes one decision would otherwise spend a third of its time searching its imports for garbage."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def _print_usage(words: Sequence[str]) -> int:
    lines = [f"  grasping {name:15} {purpose}" for name, (_, purpose) in _COMMANDS.items()]
    usage = "\n".join(["The commands, each of which takes --help:", *lines])
    if "-h" in words or "--help" in words:
        print(usage)
        return 0
    problem = f"unknown command '{' '.join(words[:2])}'" if words else "no command was given"
    print(f"error: {problem}. {usage}", file=sys.stderr)
    return 2
