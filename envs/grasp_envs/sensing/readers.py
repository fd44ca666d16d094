"""Depth images, masks and calibration, in the forms that cameras and people save them."""

import io
import json
import math
import re
import warnings
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml
from PIL import Image

from grasp_envs.errors import InputError, require
from grasp_envs.files import read_bytes, read_text
from grasp_envs.sensing.views import MAX_PIXELS, check_image_size

_MAX_IMAGE_MB, _MAX_MATRIX_MB = 200, 0.2
_NPY = b"\x93NUMPY"
_INTRINSICS_KEYS = ("camera_matrix", "k", "intrinsics", "cam_k", "intrinsic_matrix", "matrix", "data")
_POSE_KEYS = ("t_world_camera", "pose", "camera_pose", "cam2world", "transform", "matrix", "data")


def read_image(path: Path) -> np.ndarray:
    """With the type and channels that the file has. The size is checked before any pixel is decoded."""
    data = read_bytes(path, _MAX_IMAGE_MB)
    if data.startswith(_NPY):
        return _read_npy(path, data)
    try:
        with warnings.catch_warnings(action="ignore"):
            check_image_size(*Image.open(io.BytesIO(data)).size)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} is too large; the limit is {MAX_PIXELS:,} pixels.") from error
    except (OSError, ValueError):  # Pillow does not know every kind of TIFF that OpenCV does.
        pass
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        image = None
    require(image is not None, f"{path} is damaged, or is not a PNG, TIFF or .npy image.")
    return image


def _read_npy(path: Path, data: bytes) -> np.ndarray:
    try:
        return np.load(io.BytesIO(data), allow_pickle=False)
    except (ValueError, EOFError, MemoryError, SyntaxError) as error:
        raise InputError(f"{path} is not a readable .npy array of numbers: {error}") from error


def read_intrinsics(path: Path, image_shape: tuple[int, ...]) -> np.ndarray:
    content = _read_content(path)
    if isinstance(content, dict):
        size = [content.get(f"image_{side}", content.get(side)) for side in ("height", "width")]
        require(
            None in size or list(map(str, size)) == [str(side) for side in image_shape if side > 4],
            f"{path} holds intrinsics for a resolution of {size[1]} × {size[0]}, but the depth image has shape "
            f"{image_shape}. Use the calibration of the depth stream.",
        )
        focal = [
            content.get(key, content.get(other))
            for key, other in (("fx", ""), ("fy", ""), ("cx", "ppx"), ("cy", "ppy"))
        ]
        if None not in focal:
            content = [[focal[0], 0, focal[2]], [0, focal[1], focal[3]], [0, 0, 1]]
    is_open3d = isinstance(content, dict) and "intrinsic_matrix" in content  # It lists columns first.
    matrix = _matrix(path, content, _INTRINSICS_KEYS, [(3, 3)])
    return matrix.T if is_open3d and matrix[2, :2].any() else matrix


def read_pose(path: Path) -> np.ndarray:
    return _matrix(path, _read_content(path), _POSE_KEYS, [(4, 4), (3, 4)])


def _matrix(path: Path, content: Any, keys: tuple[str, ...], shapes: list[tuple[int, int]]) -> np.ndarray:
    wanted = f"a {shapes[0][0]} × {shapes[0][1]} matrix"
    while isinstance(content, dict):
        key = next((key for key in keys if key in content), None)
        require(
            key or len(content) == 1, f"{path} must hold {wanted}, alone or under one of the keys {', '.join(keys)}."
        )
        content = _lowered(content[key or next(iter(content))])
    try:
        matrix = np.array(content, float)
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} must hold {wanted}, but its rows differ in length or are not numbers.") from error
    for shape in shapes:
        if matrix.shape == shape or (matrix.size == math.prod(shape) and matrix.size in matrix.shape):
            return matrix.reshape(shape)
    raise InputError(f"{path} must hold {wanted}, but holds numbers in the shape {matrix.shape}.")


def _lowered(content: Any) -> Any:
    return {str(key).lower(): value for key, value in content.items()} if isinstance(content, dict) else content


def _read_content(path: Path) -> Any:
    if (data := read_bytes(path, _MAX_MATRIX_MB)).startswith(_NPY):
        return _read_npy(path, data)
    text = read_text(path, _MAX_MATRIX_MB).replace("\N{MINUS SIGN}", "-")
    try:
        return _lowered(json.loads(text))
    except (ValueError, RecursionError) as error:
        if path.suffix.lower() == ".json":
            raise InputError(f"{path} is not valid JSON: {error}.") from error
    if path.suffix.lower() in (".yaml", ".yml") or re.search(r"^\s*(K|k|fx|camera_matrix)\s*:", text, re.MULTILINE):
        return _read_yaml(path, text)
    return _read_rows(path, text)


def _read_yaml(path: Path, text: str) -> Any:
    """Also as OpenCV writes it, and as `rostopic echo` prints it, between `---` lines."""
    text = re.sub(r"^%YAML.*|!!opencv-matrix", "", text, flags=re.MULTILINE).expandtabs()
    try:
        has_aliases = any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text))
        require(not has_aliases, f"{path} uses YAML aliases. Write the values out.")
        return _lowered(next(filter(None, yaml.safe_load_all(text)), None))
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error


def _read_rows(path: Path, text: str) -> list[list[float]]:
    lines = [re.split(r"#|//|%", line)[0] for line in text.splitlines()]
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
            f"{path}, line {number}: a lone number in brackets may mean a negative one. Write it with its sign.",
        )
        try:
            row = [float(word) for word in re.split(r"""[\s,;|\[\]()"']+""", line) if word]
        except ValueError as error:
            raise InputError(
                f"{path}, line {number}: '{line.strip()[:60]}' is not a row of numbers. Start a comment with #."
            ) from error
        rows += [row] if row else []
    return rows
