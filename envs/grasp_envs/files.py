"""Where our own files are, how a user's files are read, and how files are written and locked safely."""

import contextlib
import errno
import logging
import math
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

from grasp_envs.errors import InputError, require

log = logging.getLogger("grasping")

_PACKAGE = Path(__file__).resolve().parent
# The wheel carries assets/ inside this package; a checkout keeps it at the top.
ASSETS = _PACKAGE / "assets" if (_PACKAGE / "assets").is_dir() else _PACKAGE.parents[1] / "assets"
MAX_NESTING = 100  # [levels] Real files have about ten, and parsers recurse or slow down on thousands.
# What a user's text may be saved in, likeliest first. Any bytes are valid Latin-1, so one of them always fits.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


def cache_folder() -> Path | None:
    """Return `GRASPING_CACHE`, or the user's cache folder, or None if the user has no home, as in some containers."""
    import platformdirs  # Only meshes are cached, and most runs read none.

    try:
        return Path(os.environ.get("GRASPING_CACHE") or platformdirs.user_cache_path("grasping"))
    except RuntimeError:
        return None


# Reading a user's files


def read_bytes(path: Path, limit_mb: float) -> bytes:
    """Read a user's file, or refuse it by name if it is missing, empty or too large."""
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
    """Read a user's text file, in the encodings and with the line ends that common editors save."""
    import charset_normalizer  # Most processes that import this module read no text.

    # Our files are short and mostly numbers, so the library's own ranking, by how much a text looks like prose, can
    # put Latin-1 above valid UTF-8. It is asked for every encoding that fits, and our order decides among them.
    matches = charset_normalizer.from_bytes(
        read_bytes(path, limit_mb), cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    text = str(min(matches, key=lambda match: _ENCODINGS.index(match.encoding)))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def too_deep(path: Path) -> InputError:
    """Return the error for a file that is nested beyond `MAX_NESTING`."""
    return InputError(f"{path} is nested too deeply; the limit is {MAX_NESTING} levels.")


# Writing files that survive a kill or a power cut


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
    """Make a folder and its parents so that they survive a power cut."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for path in missing:
        sync_folder(path.parent)


def remove_partial_files(folder: Path) -> None:
    """Clear what a killed `write_atomically` left. Only the folder's one writer may call this."""
    for path in folder.rglob("." + "[0-9a-f]" * 32 + ".partial"):
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(folder: Path, refusal: str, wait_seconds: float = 0.0) -> Iterator[None]:
    """Be the folder's only writer. The operating system holds the lock, so a killed process leaves none behind.

    Raises `InputError(refusal)` if another process holds the folder for longer than `wait_seconds`.
    """
    from filelock import FileLock, Timeout  # It is slow to import, and workers lock nothing.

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
