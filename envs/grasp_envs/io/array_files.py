"""Depth images, masks and point clouds in files. Sizes are checked before anything is decoded."""

import io
import math
import re
import struct
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import cv2
import numpy as np
from PIL import Image, TiffImagePlugin

from grasp_envs.errors import InputError, decoding, naming, require
from grasp_envs.files import read_bytes
from grasp_envs.io.views import (
    MAX_DATA_MB,
    MAX_PIXELS,
    as_numbers,
    check_image_size,
    check_point_count,
    check_unpacked_size,
    is_cloud,
)

# NumPy's .npy and .npz files. Sizes are checked in the headers, and nothing is unpickled.

NPY, NPZ = b"\x93NUMPY", b"PK\x03\x04"
MAX_CHANNELS = 10
"""A last axis this short holds the values of one pixel or point, such as x, y, z, a colour and a normal."""
_MAX_ARRAYS = 200
_KIND = "a .npy or .npz file of numbers"


def load_array(data: bytes, keys: tuple[str, ...]) -> np.ndarray:
    """A .npy file's array, or a .npz file's only one, or that under the first of `keys` that it has."""
    with decoding(_KIND):
        if data.startswith(NPY):
            return _load(io.BytesIO(data), MAX_DATA_MB)
        archive = _open_archive(data, MAX_DATA_MB)
        members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
        found = list(members) if len(members) == 1 else [key for key in keys if key in members]
        require(found, f"it holds {', '.join(members)}. Save one array alone, or name it {' or '.join(keys)}.")
        return _load(archive.open(members[found[0]]), MAX_DATA_MB)


def load_document(data: bytes, limit_mb: float) -> object:
    """As lists, which a .npz file gives by name. Pickled arrays, such as a calibration's views, are left out."""
    with decoding(_KIND):
        if data.startswith(NPY):
            return _load(io.BytesIO(data), limit_mb).tolist()
        archive = _open_archive(data, limit_mb)
        names = [name for name in archive.namelist() if not _header(archive.open(name))[1].hasobject]
        return {name.removesuffix(".npy"): _load(archive.open(name), limit_mb).tolist() for name in names}


def _open_archive(data: bytes, limit_mb: float) -> zipfile.ZipFile:
    count = data.count(b"PK\x01\x02")  # Each entry of the archive's index starts this way.
    require(count <= _MAX_ARRAYS, f"it holds {count:,} arrays; the limit is {_MAX_ARRAYS}.")
    archive = zipfile.ZipFile(io.BytesIO(data))
    methods = {member.compress_type for member in archive.infolist()}
    require(methods <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}, "it is a ZIP archive that NumPy did not write.")
    check_unpacked_size(sum(member.file_size for member in archive.infolist()), limit_mb)
    return archive


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(file)
    return shape, dtype


def _load(file: IO[bytes], limit_mb: float) -> np.ndarray:
    shape, dtype = _header(file)
    sides = [max(side, 1) for side in (shape[:-1] if len(shape) > 1 and shape[-1] <= MAX_CHANNELS else shape)]
    if len(sides) == 1:
        check_point_count(sides[0])
    elif sides:
        check_image_size(sides[-1], math.prod(sides[:-1]))
    check_unpacked_size(math.prod(max(side, 1) for side in shape) * max(dtype.itemsize, 1), limit_mb)
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)


# Depth images and masks. Their size is checked before any pixel is decoded.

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


# Point clouds in PLY, PCD, .npy and .npz files. Their size is checked before any point is decoded.

_KEYS = ("points", "xyz", "cloud", "point_cloud", "pc")
_MAX_HEADER = 20_000
"""In bytes."""
_MAX_TEXT_LINES = 3_000_000
"""Text takes far more time and memory to read than binary data does."""
_MAX_PCD_VALUES = 2000
"""Of one point, with its descriptors."""


@dataclass(frozen=True, eq=False)
class CloudFile:
    points: np.ndarray
    """(N, 3), or (H, W, 3) if the cloud is organised."""
    viewpoint: tuple[float, ...] = (0.0, 0.0, 0.0)


def read_cloud(path: Path) -> CloudFile:
    data = read_bytes(path, MAX_DATA_MB)
    with naming(path):
        if data.startswith((NPY, NPZ)):
            array = as_numbers("a cloud", load_array(data, _KEYS))
            has_channels = array.ndim > 1 and array.shape[-1] <= MAX_CHANNELS
            return CloudFile(array[..., :3] if has_channels else array)
        if data[:3].lower() == b"ply" or path.suffix.lower() == ".ply":
            return _read_ply(data)
        require(
            path.suffix.lower() == ".pcd" or b"FIELDS" in data[:_MAX_HEADER],
            "it is not a PLY, PCD, .npy or .npz cloud. Give a depth image with --depth.",
        )
        return _read_pcd(data)


def holds_cloud(path: Path) -> bool:
    """For a file that was given as a depth image."""
    suffix = path.suffix.lower()
    if suffix not in (".npy", ".npz"):
        return suffix in (".ply", ".pcd")
    data = read_bytes(path, MAX_DATA_MB)
    with naming(path):
        return data.startswith((NPY, NPZ)) and is_cloud(load_array(data, ("depth", "depth_image", *_KEYS)))


def _read_ply(data: bytes) -> CloudFile:
    from trimesh.exchange.ply import load_ply  # It takes a while to import, and most runs read no PLY.

    header, end, _ = data[:_MAX_HEADER].partition(b"end_header")
    require(end, "it is damaged, or is not a PLY file: it has no end_header line.")
    counts = [int(count) for count in re.findall(rb"element\s+vertex\s+(\d{1,30})", header)]
    require(any(counts), "it holds no points: its header gives no number of vertices.")
    check_point_count(max(counts))
    if re.search(rb"format\s+ascii", header, re.IGNORECASE):
        _check_text_size(data)
    with decoding("a PLY file"):
        points = np.asarray(load_ply(io.BytesIO(data), fix_texture=False, skip_materials=True)["vertices"], float)
    _check_complete(len(points), counts[0])
    return CloudFile(points)


def _read_pcd(data: bytes) -> CloudFile:
    try:
        import pypcd4
    except ImportError as error:
        raise InputError("PCD files need pypcd4. Install it with: pip install pypcd4") from error

    last_line = re.search(rb"^DATA .*\n", data[:_MAX_HEADER], re.MULTILINE)
    if not last_line:
        raise InputError("it is damaged, or is not a PCD file: its header has no DATA line.")
    with decoding("a PCD file"):
        header = pypcd4.MetaData.parse_header(data[: last_line.end()].decode().splitlines())
        check_point_count(max(header.points, header.width * header.height))
        require(header.points > 0, "it holds no points.")
        require({"x", "y", "z"} <= set(header.fields), f"its fields are {' '.join(header.fields)}, without x y z.")
        values = sum(header.count)
        require(values <= _MAX_PCD_VALUES, f"each point has {values:,} values; the limit is {_MAX_PCD_VALUES:,}.")
        check_unpacked_size(header.points * header.build_dtype().itemsize)
        if header.data == pypcd4.Encoding.ASCII:
            _check_text_size(data)
            data = b"\n".join(b" ".join(line.split()) for line in data.splitlines())  # pypcd4 wants single spaces.
        elif header.data != pypcd4.Encoding.BINARY:
            check_unpacked_size(struct.unpack_from("<II", data, last_line.end())[1])
        points = pypcd4.PointCloud.from_fileobj(io.BufferedReader(io.BytesIO(data))).numpy(("x", "y", "z"))
    _check_complete(len(points), header.points)
    is_organised = header.height > 1 and header.width * header.height == len(points)
    return CloudFile(points.reshape(header.height, -1, 3) if is_organised else points, header.viewpoint[:3])


def _check_text_size(data: bytes) -> None:
    lines = max(data.count(b"\n"), data.count(b"\r"))
    require(lines <= _MAX_TEXT_LINES, f"it has {lines:,} lines; the limit is {_MAX_TEXT_LINES:,}. Save it as binary.")


def _check_complete(found: int, stated: int) -> None:
    require(found == stated, f"it is damaged: its header states {stated:,} points, but it holds {found:,}.")
