"""Where our own files are, and how files are read, written and locked safely."""

import codecs
import contextlib
import errno
import logging
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from grasp_envs.errors import InputError, require

# Where our own files are, and how files are read and written safely.

_PACKAGE = Path(__file__).resolve().parent
# The wheel carries assets/ inside this package; a checkout keeps it at the top.
ASSETS = _PACKAGE / "assets" if (_PACKAGE / "assets").is_dir() else _PACKAGE.parents[1] / "assets"
MAX_NESTING = 100
"""Levels in a user's file. Real ones have about ten, and parsers recurse or slow down on thousands."""


def cache_folder() -> Path | None:
    """None for a user who has no home, as in some containers."""
    if chosen := os.environ.get("GRASPING_CACHE"):
        return Path(chosen)
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "grasping"
    except RuntimeError:
        return None


def too_deep(path: Path) -> InputError:
    return InputError(f"{path} is nested too deeply; the limit is {MAX_NESTING} levels.")


def read_bytes(path: Path, limit_mb: float) -> bytes:
    """A user's file, refused by name if it is missing, empty or too large."""
    try:
        require(path.exists(), f"{path} does not exist.")
        require(path.is_file(), f"{path} is not a file.")
        size = path.stat().st_size
        require(size > 0, f"{path} is empty.")
        require(size <= limit_mb * 1e6, f"{path} has {size / 1e6:.1f} MB; the limit is {limit_mb:g} MB.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error


def read_text(path: Path, limit_mb: float) -> str:
    """A user's text file, in any encoding and with any line ends that common editors save."""
    data = read_bytes(path, limit_mb)
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("latin-1")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_atomically(path: Path, data: bytes) -> None:
    """After a kill or a full disk, `path` holds what it held before or all of `data`. On return that is on disk."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with temporary.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
        sync_folder(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """A new name in a folder survives a power cut only once the folder itself is synced."""
    with contextlib.suppress(OSError):  # Windows and some network file systems have no such thing.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def make_folder(folder: Path) -> None:
    """With its parents, and so that it survives a power cut."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for path in missing:
        sync_folder(path.parent)


def remove_partial_files(folder: Path) -> None:
    """Clear what a killed `write_atomically` left. Only the folder's one writer may call this."""
    for path in folder.rglob("." + "[0-9a-f]" * 32 + ".partial"):
        path.unlink(missing_ok=True)


# One writer at a time. The operating system holds the lock, so a killed process leaves none behind.

log = logging.getLogger("grasping")


@contextlib.contextmanager
def locked(folder: Path, refusal: str, wait_seconds: float = 0.0) -> Iterator[None]:
    """Raises `InputError(refusal)` if another process holds the folder for longer than `wait_seconds`."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / ".lock", timeout=wait_seconds, fallback_to_soft=False))
        except Timeout as error:
            raise InputError(refusal) from error
        except (NotImplementedError, OSError) as error:
            if isinstance(error, OSError) and error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            log.warning("this file system has no locks: make sure that only one process writes to %s.", folder)
        yield
