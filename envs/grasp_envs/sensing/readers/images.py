"""Depth images and masks. Their size is checked before any pixel is decoded."""

import io
import warnings
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, TiffImagePlugin

from grasp_envs.errors import InputError, require
from grasp_envs.files import read_bytes
from grasp_envs.sensing.limits import MAX_DATA_MB, MAX_PIXELS, check_image_size
from grasp_envs.sensing.readers.naming import decoding, naming
from grasp_envs.sensing.readers.numpy_files import NPY, NPZ, load_array

_DAMAGED = "it is damaged, or is not a PNG, TIFF, .npy or .npz image."
_BIG_TIFF = b"+"


def read_image(path: Path) -> np.ndarray:
    """With the type and channels that the file has. Colours are in OpenCV's order: blue, green, red."""
    data = read_bytes(path, MAX_DATA_MB)
    with naming(path):
        if data.startswith((NPY, NPZ)):
            return load_array(data, ("depth", "depth_image"))
        _check_size(data)
        return _decode(data)


def read_mask(path: Path) -> np.ndarray:
    """As `read_image`, but a transparent colour becomes alpha, and a palette gives its indices, not their colours."""
    data = read_bytes(path, MAX_DATA_MB)
    with naming(path):
        if data.startswith((NPY, NPZ)):
            return load_array(data, ("mask",))
        _check_size(data)
        picture = _open(data)
        with decoding("a PNG or TIFF image"):
            if picture and (picture.mode in ("LA", "PA") or "transparency" in picture.info):
                with_alpha = np.asarray(picture.convert("RGBA"))
                if not with_alpha[..., 3].all():
                    return with_alpha
            return np.asarray(picture) if picture and picture.mode == "P" else _decode(data)


def read_colour(path: Path) -> np.ndarray:
    """(H, W, 3) uint8 RGB, to draw on."""
    data = read_bytes(path, MAX_DATA_MB)
    with naming(path):
        _check_size(data)
        with decoding("a PNG, JPEG or TIFF image"):
            return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def _open(data: bytes) -> Image.Image | None:
    """Only the header is read. None for a kind that Pillow does not know."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return Image.open(io.BytesIO(data))
    except Image.DecompressionBombError as error:
        raise InputError(f"the image is too large; the limit is {MAX_PIXELS:,} pixels.") from error
    except (OSError, ValueError):
        return None


def _check_size(data: bytes) -> None:
    if data.startswith(tuple(TiffImagePlugin.PREFIXES)):
        _check_tiff_size(data)
    elif picture := _open(data):
        check_image_size(*picture.size)
    else:
        raise InputError(_DAMAGED)


def _check_tiff_size(data: bytes) -> None:
    """Pillow reads the tags of every TIFF, also of kinds that it cannot open, such as 64-bit floats."""
    with decoding("a TIFF image"), warnings.catch_warnings(action="ignore"):
        tags = TiffImagePlugin.ImageFileDirectory_v2(data[: 16 if data[2:3] == _BIG_TIFF else 8])
        file = io.BytesIO(data)
        file.seek(tags.next)
        tags.load(file)
        require(TiffImagePlugin.IMAGEWIDTH in tags and TiffImagePlugin.IMAGELENGTH in tags, _DAMAGED)
        check_image_size(tags[TiffImagePlugin.IMAGEWIDTH], tags[TiffImagePlugin.IMAGELENGTH])
        check_image_size(tags.get(TiffImagePlugin.TILEWIDTH, 0), tags.get(TiffImagePlugin.TILELENGTH, 0))


def _decode(data: bytes) -> np.ndarray:
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        image = None
    require(image is not None, _DAMAGED)
    return image
