"""The `grasping` command. Every spawned worker imports this module again, so commands are imported only when run."""

import atexit
import contextlib
import gc
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from grasp_envs.errors import InputError
from grasp_envs.workers.link import WorkerError
from grasping.installs import FULL_INSTALL, ONLY_IN_FULL_INSTALL

_COMMANDS = {
    "train": ("train", "learn to grasp by trial in simulation"),
    "evaluate": ("evaluate", "measure a policy or a baseline"),
    "predict": ("predict", "grasps from depth images"),
    "export": ("export", "write a policy as an ONNX file, which needs no torch"),
    "serve": ("serve", "answer requests for grasps over HTTP"),
    "gripper check": ("gripper", "show what is inferred from a gripper's file, and try it on a cube"),
    "objects check": ("objects", "list the usable objects in a folder, and why the rest are not"),
    "replay info": ("replay", "count a replay buffer's attempts"),
    "replay verify": ("replay", "read every byte of a replay buffer"),
    "replay merge": ("replay", "join replay buffers into a new one"),
    "replay split": ("replay", "take a seeded subset, divided by scene into train and validation"),
}


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):
            print("warning: " * (record.levelno >= logging.WARNING) + record.getMessage(), file=sys.stderr, flush=True)


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 0, 2 for bad input, and 1 for any other failure."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    name = next((name for name in _COMMANDS if words[: len(name.split())] == name.split()), None)
    if name is None:
        return _usage(words)
    log, handler = logging.getLogger("grasping"), _Messages()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    logging.raiseExceptions = False
    if name == "predict" and arguments is None:
        _collect_garbage_seldom()
    try:
        command = getattr(import_module(f"grasping.cli.{_COMMANDS[name][0]}"), name.split()[-1])
        return command(words[len(name.split()) :]) or 0
    except (InputError, WorkerError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except ModuleNotFoundError as error:
        advice = f" {FULL_INSTALL}" * (error.name in ONLY_IN_FULL_INSTALL)
        print(f"error: this command needs the package {error.name}, which is not installed.{advice}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        log.removeHandler(handler)
        try:
            sys.stdout.flush()
        except OSError:  # Otherwise Python's own flush at exit would turn a closed pipe into a failure.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _collect_garbage_seldom() -> None:
    """For a process that makes one decision. It would spend a third of its time searching its imports for garbage."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def _usage(words: Sequence[str]) -> int:
    wants_help = bool({"-h", "--help"} & set(words))
    lines = [f"  grasping {name:15} {purpose}" for name, (_, purpose) in _COMMANDS.items()]
    problem = f"error: unknown command '{' '.join(words[:2])}'. " if words else "error: no command was given. "
    heading = ("" if wants_help else problem) + "The commands, each of which takes --help:"
    print("\n".join([heading, *lines]), file=sys.stdout if wants_help else sys.stderr)
    return 0 if wants_help else 2
