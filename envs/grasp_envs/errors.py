"""The exception that stands for a user's mistake, and helpers that make its message name the cause."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad input. The message names the cause, and the command line shows it without a traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put `source`, usually a file's path, in front of any `InputError` that the block raises."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


@contextmanager
def decoding(kind: str) -> Iterator[None]:
    """Turn any error in the block into an `InputError`. A format's library may raise anything for a damaged file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = " ".join(str(error.__cause__ or error).split()).rpartition(" error: ")[2]
        raise InputError(f"it is damaged, or is not {kind}: {reason[:300]}") from error
