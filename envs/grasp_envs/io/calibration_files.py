"""Reading a calibration or pose file of any format into plain dicts, lists and numbers.

Start at `read_document`. What the values mean is left to `intrinsics.py` and `poses.py`, which look them up with
`normalise_keys`, `numbers` and `matrix`.
"""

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
from grasp_envs.io.array_files import is_numpy_file, load_numpy_document

_MAX_MB = 0.2  # [MB] A calibration is small, and YAML is slow to parse.
_MAX_UNPACKED_MB = 2.0  # [MB] For NumPy's files, whose arrays all become lists.
_MAX_NESTING = 20  # [levels] The parsers and our own searches recurse.
_TOO_DEEP = f"it is nested too deeply; the limit is {_MAX_NESTING} levels."
# OpenCV's parser overflows its stack on deep nesting. A file cannot be nested deeper than it has entries.
_MAX_OPENCV_ENTRIES = 500
_OPENCV_ENTRY = re.compile(r"[\[{:]|<(?!/)|-(?![0-9.])")  # What may open a level in JSON, XML or YAML.
_MAX_OPENCV_LIST = 1000  # [items] A longer list is no part of a camera's calibration, and is slow to walk.
_SEPARATORS = r"""[\s,;|\[\]()"']+"""  # What may stand between numbers in plain text.
_POSE_COLUMNS = {"qx", "qy", "qz", "qw"}  # A first line with these names is the header of a pose.


def read_document(path: Path) -> Any:
    """Read JSON, YAML, OpenCV's formats, .npy, .npz or rows of numbers.

    Keys with dots, such as `rectified.2.fx`, become nested dicts.
    """
    data = read_bytes(path, _MAX_MB)
    if is_numpy_file(data):
        with naming(path):
            return _nested(load_numpy_document(data, _MAX_UNPACKED_MB))
    text = read_text(path, _MAX_MB).replace("\N{MINUS SIGN}", "-").replace("\N{NO-BREAK SPACE}", " ")
    with naming(path):
        return _nested(_parse(text, path.suffix.lower()))


def read_comments(path: Path) -> list[str]:
    """Return the comments of a text file, which `read_document` leaves out."""
    if is_numpy_file(read_bytes(path, _MAX_MB)):
        return []
    return [comment.strip() for comment in re.findall(r"(?:#|(?<!:)//|%)(.*)", read_text(path, _MAX_MB))]


def normalise_keys(content: dict[str, Any]) -> dict[str, Any]:
    """Spell `cameraMatrix`, `camera_matrix` and `Camera Matrix` all as `cameramatrix`, and drop empty values."""
    return {re.sub(r"[\W_]", "", key.lower()): value for key, value in content.items() if value is not None}


def numbers(content: Any, wanted: str) -> np.ndarray:
    """Return finite numbers as an array. They may be under `data`, as ROS keeps a matrix, or under any lone key.

    `wanted` describes them for the error message.
    """
    while isinstance(content, dict):
        keys = [key for key in content if key.lower() in ("data", "matrix") or len(content) == 1]
        require(
            keys, f"it must hold {wanted}, but has values only for {', '.join(normalise_keys(content))[:200]} there."
        )
        content = content[keys[0]]
    try:
        array = np.array(content, float)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"it must hold {wanted}, but its rows differ in length or are not numbers.") from error
    require(np.isfinite(array).all(), f"it must hold {wanted}, but a value there is missing or not finite.")
    return array


def matrix(content: Any, *shapes: tuple[int, int], name: str = "matrix") -> np.ndarray:
    """Return the numbers in the first of `shapes` that fits. A flat list is read row by row."""
    wanted = f"a {shapes[0][0]} × {shapes[0][1]} {name}"
    array = numbers(content, wanted)
    for shape in shapes:
        if array.squeeze().shape in (shape, (math.prod(shape),)):
            return array.reshape(shape)
    raise InputError(f"it must hold {wanted}, but holds numbers in the shape {array.shape}.")


def _nested(content: Any, depth: int = 0) -> Any:
    """Turn keys with dots into nested dicts, and check the depth."""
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


def _parse(text: str, suffix: str) -> Any:
    """Choose the format by the text and by the file's suffix."""
    if _is_opencv_storage(text):
        return _parse_opencv_storage(text)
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
    return _parse_rows(text)


# JSON and YAML


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        require(content.setdefault(key, value) == value or value is content[key], f"it gives '{key}' two values.")
    return content


def _parse_yaml(text: str) -> Any:
    """Return the first document, since `rostopic echo` prints one after another."""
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


# The XML, YAML and JSON files that `cv2.FileStorage` writes


def _is_opencv_storage(text: str) -> bool:
    return bool(re.search(r"opencv-(nd-)?matrix|<opencv_storage|%YAML:", text))


def _parse_opencv_storage(text: str) -> Any:
    """Return the file's content as dicts and lists."""
    text = re.sub(r"^[ \t]*#.*", "", text, flags=re.MULTILINE)  # Comments are not entries.
    entries = len(_OPENCV_ENTRY.findall(text))
    require(
        entries <= _MAX_OPENCV_ENTRIES,
        f"it has {entries:,} entries or levels of nesting; the limit for OpenCV's files is {_MAX_OPENCV_ENTRIES}.",
    )
    with decoding("a file that OpenCV reads"):
        storage = cv2.FileStorage(_with_header(text), cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        return _plain_values(storage.root())


def _with_header(text: str) -> str:
    """Rewrite the first line. OpenCV tells the format by it, and its versions accept different ones."""
    text = text.expandtabs().strip() + "\n"
    if text.startswith("{"):
        return text
    if text.startswith("<"):
        return '<?xml version="1.0"?>' + re.sub(r"^<\?xml.*?\?>", "", text)
    return "%YAML:1.0\n" + re.sub(r"^%YAML.*\n", "", text, flags=re.MULTILINE)


def _plain_values(node: Any) -> Any:
    if node.isMap():
        keys = node.keys()
        if "dt" in keys:
            with suppress(cv2.error, AttributeError):  # A faulty matrix matters only if it is the one that is needed.
                return node.mat().tolist()
        return {key: _plain_values(node.getNode(key)) for key in keys}
    if node.isSeq():
        return (
            [_plain_values(node.at(index)) for index in range(node.size())] if node.size() <= _MAX_OPENCV_LIST else None
        )
    if node.isString():
        return node.string()
    return None if node.isNone() else node.real()


# Rows of numbers in plain text


def _parse_rows(text: str) -> list[list[float]] | dict[str, float]:
    """Return the rows, or the numbers by name if a line such as `x,y,z,qx,qy,qz,qw` stands above a single row."""
    lines = [re.split(r"#|//|%", line)[0] for line in text.splitlines()]
    first = next((number for number, line in enumerate(lines) if _words(line)), 0)
    names = _words(lines[first].lower()) if lines else []
    if not set(names) >= _POSE_COLUMNS:
        return _rows_of_numbers(lines)
    rows = _rows_of_numbers(lines[first + 1 :], first_line=first + 2)
    require([len(row) for row in rows] == [len(names)], f"one row of {len(names)} numbers must follow its first line.")
    return dict(zip(names, rows[0], strict=True))


def _words(line: str) -> list[str]:
    return [word for word in re.split(_SEPARATORS, line) if word]


def _rows_of_numbers(lines: list[str], first_line: int = 1) -> list[list[float]]:
    # A comma between digits is a decimal point only where something else parts the numbers, and no dot occurs.
    joined = "\n".join(lines)
    if "." not in joined and all(
        re.fullmatch(r'"?[-+]?\d+(,\d+)?([eE][-+]?\d+)?"?', word) for word in re.split(r"[\s;]+", joined) if word
    ):
        lines = [line.replace(",", ".") for line in lines]
    rows = []
    for number, line in enumerate(lines, first_line):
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
        if row:
            rows.append(row)
    return rows
