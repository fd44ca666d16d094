"""The one exception that stands for a user's mistake."""


class InputError(ValueError):
    """Bad input. The message names the cause, and the command line shows it without a traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)
