"""Rows of numbers in plain text."""

import re

from grasp_envs.errors import InputError, require

_SEPARATORS = r"""[\s,;|\[\]()"']+"""
_POSE_COLUMNS = {"qx", "qy", "qz", "qw"}


def parse_rows(text: str) -> list[list[float]] | dict[str, float]:
    """The rows, or the numbers by name where a line such as `x,y,z,qx,qy,qz,qw` stands above a single row."""
    lines = [re.split(r"#|//|%", line)[0] for line in text.splitlines()]
    first = next((number for number, line in enumerate(lines) if _words(line)), 0)
    names = _words(lines[first].lower()) if lines else []
    if not set(names) >= _POSE_COLUMNS:
        return _numbers(lines)
    rows = _numbers([""] * (first + 1) + lines[first + 1 :])
    require([len(row) for row in rows] == [len(names)], f"one row of {len(names)} numbers must follow its first line.")
    return dict(zip(names, rows[0], strict=True))


def _words(line: str) -> list[str]:
    return [word for word in re.split(_SEPARATORS, line) if word]


def _numbers(lines: list[str]) -> list[list[float]]:
    # A comma between digits is a decimal point only where something else parts the numbers, and no dot occurs.
    joined = "\n".join(lines)
    if "." not in joined and all(
        re.fullmatch(r'"?[-+]?\d+(,\d+)?([eE][-+]?\d+)?"?', word) for word in re.split(r"[\s;]+", joined) if word
    ):
        lines = [line.replace(",", ".") for line in lines]
    rows = []
    for number, line in enumerate(lines, 1):
        require(
            not re.search(r"\(\s*[\d.]+\s*\)", line),
            f"line {number}: a lone number in brackets may mean a negative one. Write it with its sign.",
        )
        try:
            row = [float(word) for word in _words(line)]
        except ValueError as error:
            raise InputError(
                f"line {number}: '{line.strip()[:60]}' is not a row of numbers. Start a comment with #."
            ) from error
        rows += [row] if row else []
    return rows
