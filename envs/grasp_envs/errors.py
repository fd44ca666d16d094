"""The exception that stands for a user's mistake, and two ways to make its message name the cause."""

from collections.abc import Iterator
from contextlib import contextmanager

# The one exception that stands for a user's mistake.


class InputError(ValueError):
    """Bad input. The message names the cause, and the command line shows it without a traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


# Naming the file in whatever goes wrong while it is read.


@contextmanager
def naming(source: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


@contextmanager
def decoding(kind: str) -> Iterator[None]:
    """Around a format's own library, which may raise anything at all for a damaged file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = " ".join(str(error.__cause__ or error).split()).rpartition(" error: ")[2]
        raise InputError(f"it is damaged, or is not {kind}: {reason[:300]}") from error
