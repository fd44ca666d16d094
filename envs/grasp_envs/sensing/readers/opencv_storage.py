"""The XML, YAML and JSON files that `cv2.FileStorage` writes."""

import re
from contextlib import suppress
from typing import Any

import cv2

from grasp_envs.errors import require
from grasp_envs.sensing.readers.naming import decoding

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
