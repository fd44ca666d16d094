"""One writer at a time. The operating system holds the lock, so a killed process leaves none behind."""

import contextlib
import errno
import logging
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from grasp_envs.errors import InputError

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
