"""A calibration or pose file of any format as plain dicts, lists and numbers."""

import json
import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from grasp_envs.errors import InputError, decoding, naming, require
from grasp_envs.files import read_bytes, read_text
from grasp_envs.io.array_files import NPY, NPZ, load_document

# Rows of numbers in plain text.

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


# The XML, YAML and JSON files that `cv2.FileStorage` writes.

_MAX_ENTRIES = 500
"""OpenCV's parser overflows its stack on deep nesting. A file cannot be nested deeper than it has entries."""
_ENTRY = re.compile(r"[\[{:]|<(?!/)|-(?![0-9.])")
_MAX_LIST = 1000
"""A longer list is no part of a camera's calibration, and is slow to walk."""


def is_opencv_storage(text: str) -> bool:
    return bool(re.search(r"opencv-(nd-)?matrix|<opencv_storage|%YAML:", text))


def parse_opencv_storage(text: str) -> Any:
    """As dicts and lists."""
    text = re.sub(r"^[ \t]*#.*", "", text, flags=re.MULTILINE)  # Comments are not entries.
    entries = len(_ENTRY.findall(text))
    require(
        entries <= _MAX_ENTRIES,
        f"it has {entries:,} entries or levels of nesting; the limit for OpenCV's files is {_MAX_ENTRIES}.",
    )
    with decoding("a file that OpenCV reads"):
        storage = cv2.FileStorage(_with_header(text), cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        return _plain(storage.root())


def _with_header(text: str) -> str:
    """OpenCV tells the format by the first characters, and its versions accept different ones."""
    text = text.expandtabs().strip() + "\n"
    if text.startswith("{"):
        return text
    if text.startswith("<"):
        return '<?xml version="1.0"?>' + re.sub(r"^<\?xml.*?\?>", "", text)
    return "%YAML:1.0\n" + re.sub(r"^%YAML.*\n", "", text, flags=re.MULTILINE)


def _plain(node: Any) -> Any:
    if node.isMap():
        keys = node.keys()
        if "dt" in keys:
            with suppress(cv2.error, AttributeError):  # A faulty matrix matters only if it is the one that is needed.
                return node.mat().tolist()
        return {key: _plain(node.getNode(key)) for key in keys}
    if node.isSeq():
        return [_plain(node.at(index)) for index in range(node.size())] if node.size() <= _MAX_LIST else None
    if node.isString():
        return node.string()
    return None if node.isNone() else node.real()


# A calibration or pose file of any format as plain dicts, lists and numbers.

_MAX_MB, _MAX_UNPACKED_MB = 0.2, 2.0
_MAX_NESTING = 20
_TOO_DEEP = f"it is nested too deeply; the limit is {_MAX_NESTING} levels."


def read_document(path: Path) -> Any:
    """Keys with dots, such as `rectified.2.fx`, become nested dicts."""
    data = read_bytes(path, _MAX_MB)
    text = read_text(path, _MAX_MB).replace("\N{MINUS SIGN}", "-").replace("\N{NO-BREAK SPACE}", " ")
    with naming(path):
        is_numpy = data.startswith((NPY, NPZ))
        return _nested(load_document(data, _MAX_UNPACKED_MB) if is_numpy else _parse(text, path.suffix.lower()))


def squeezed(content: dict[str, Any]) -> dict[str, Any]:
    """With `cameraMatrix`, `camera_matrix` and `Camera Matrix` all as `cameramatrix`, and without empty values."""
    return {re.sub(r"[\W_]", "", key.lower()): value for key, value in content.items() if value is not None}


def numbers(content: Any, wanted: str) -> np.ndarray:
    """Also from under `data`, as ROS keeps a matrix, or from under any lone key."""
    while isinstance(content, dict):
        keys = [key for key in content if key.lower() in ("data", "matrix") or len(content) == 1]
        require(keys, f"it must hold {wanted}, but has values only for {', '.join(squeezed(content))[:200]} there.")
        content = content[keys[0]]
    try:
        array = np.array(content, float)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"it must hold {wanted}, but its rows differ in length or are not numbers.") from error
    require(np.isfinite(array).all(), f"it must hold {wanted}, but a value there is missing or not finite.")
    return array


def matrix(content: Any, *shapes: tuple[int, int], name: str = "matrix") -> np.ndarray:
    """In the first of `shapes` that fits. A flat list is read row by row."""
    wanted = f"a {shapes[0][0]} × {shapes[0][1]} {name}"
    array = numbers(content, wanted)
    for shape in shapes:
        if array.squeeze().shape in (shape, (math.prod(shape),)):
            return array.reshape(shape)
    raise InputError(f"it must hold {wanted}, but holds numbers in the shape {array.shape}.")


def _parse(text: str, suffix: str) -> Any:
    if is_opencv_storage(text):
        return parse_opencv_storage(text)
    require(suffix != ".xml", "it is not one of OpenCV's XML files, which hold an <opencv_storage> element.")
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except RecursionError as error:
        raise InputError(_TOO_DEEP) from error
    except InputError:
        raise
    except ValueError as error:
        if suffix == ".json":
            raise InputError(f"it is not valid JSON: {error}.") from error
    if suffix in (".yaml", ".yml") or re.search(r"^ *[A-Za-z_]\w* *:(\s|$)", text, re.MULTILINE):
        return _parse_yaml(text)
    return parse_rows(text)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        require(content.setdefault(key, value) == value or value is content[key], f"it gives '{key}' two values.")
    return content


def _parse_yaml(text: str) -> Any:
    """The first document, since `rostopic echo` prints one after another."""
    text = re.sub(r"^%YAML.*", "", text, flags=re.MULTILINE).expandtabs()
    try:
        depth = 0
        for event in yaml.parse(text):
            require(not isinstance(event, yaml.AliasEvent), "it uses YAML aliases. Write the values out.")
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            require(depth <= _MAX_NESTING, _TOO_DEEP)
        return next(filter(None, yaml.safe_load_all(text)), None)
    except InputError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"it is not valid YAML: {error}") from error


def _nested(content: Any, depth: int = 0) -> Any:
    require(depth <= _MAX_NESTING, _TOO_DEEP)
    if isinstance(content, list):
        return [_nested(item, depth + 1) for item in content]
    if not isinstance(content, dict):
        return content
    plain: dict[str, Any] = {}
    groups: dict[str, dict[str, Any]] = {}
    for key, value in content.items():
        head, dot, rest = str(key).partition(".")
        if dot:
            groups.setdefault(head, {})[rest] = value
        else:
            plain[head] = value
    return {key: _nested(value, depth + 1) for key, value in (groups | plain).items()}
