"""What the commands share: parsing flags, printing tables, and writing files where the user says.

Every file that a command writes carries a mark, and `check_output` lets it replace only a file with such a mark.
"""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tyro
from PIL import Image, PngImagePlugin
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from grasp_envs.errors import require
from grasp_envs.files import write_atomically

T = TypeVar("T")

_JSON_MARK = b'{\n  "written_by": "grasping"'  # `write_json` starts a file like this.
_PNG_MARK = b"tEXtSoftware\0grasping"  # `write_png` adds this text chunk.
_ONNX_MARK = b"\x08\x08\x12\x08grasping"  # An exported policy starts with its IR version, 8, and then its producer.
_HEAD_SIZE = 256  # [bytes] Each mark lies this near to the start of its file.
_PIPED_WIDTH = 200  # [characters] A table that goes to a file or a pipe may be this wide, so that rows stay whole.


def parse(kind: type[T], command: str, arguments: Sequence[str]) -> T:
    """Fill a dataclass from flags, which are spelled with underscores or hyphens. A bad one exits with status 2."""
    return tyro.cli(kind, prog=f"grasping {command}", args=arguments, use_underscores=True)


def flags_given(arguments: Sequence[str]) -> set[str]:
    """Name the fields that the user set, even if only to their defaults."""
    names = (word[2:].partition("=")[0].replace("-", "_") for word in arguments if word.startswith("--"))
    return {name.removeprefix("no_") for name in names}


def check_output(path: Path | None, flag: str) -> None:
    """Refuse a path that cannot or must not be written. Commands call this before they do their work."""
    if path is None:
        return
    require(not path.is_dir(), f"{flag} {path} is a folder. Name a file.")
    check_folder(path.parent, flag)
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(_HEAD_SIZE)
        is_ours = not head or head.startswith((_JSON_MARK, _ONNX_MARK)) or _PNG_MARK in head
        require(is_ours, f"{flag} {path} exists, and grasping did not write it. Name another file, or delete it.")


def check_folder(path: Path, flag: str) -> None:
    for place in (path, *path.parents):
        require(not place.is_file(), f"{flag} cannot write into {path}: {place} is a file.")


def write_bytes(path: Path, data: bytes) -> None:
    if path.exists() and not path.is_file():  # A pipe or a device, such as /dev/stdout.
        path.write_bytes(data)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path.resolve(), data)


def write_json(path: Path | None, result: dict[str, Any]) -> None:
    if path is not None:
        write_bytes(path, json.dumps({"written_by": "grasping"} | result, indent=2).encode() + b"\n")


def write_png(path: Path, picture: np.ndarray) -> None:
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Software", "grasping")
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "PNG", pnginfo=notes)
    write_bytes(path, buffer.getvalue())


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    table = Table(*(Column(Text(heading), overflow="fold") for heading in headings), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console = Console(width=_PIPED_WIDTH)
    console.print(table)
