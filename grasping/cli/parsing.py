"""Flags from dataclasses."""

from collections.abc import Sequence
from typing import TypeVar

import tyro

T = TypeVar("T")


def parse(kind: type[T], command: str, arguments: Sequence[str]) -> T:
    """Flags are spelled with underscores or hyphens. A bad one exits with status 2."""
    return tyro.cli(kind, prog=f"grasping {command}", args=arguments, use_underscores=True)


def flags_given(arguments: Sequence[str]) -> set[str]:
    names = (word[2:].partition("=")[0].replace("-", "_") for word in arguments if word.startswith("--"))
    return {name.removeprefix("no_") for name in names}
