"""Reading depth images, masks and point clouds from files.

Start at `read_image`, `read_mask` or `read_cloud`. OpenCV, Pillow, NumPy, trimesh and pypcd4 do the decoding. A small
file can unpack to gigabytes, and they would all try, so each reader first checks the size that the header states.
"""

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

_DEPTH_KEYS = ("depth", "depth_image")  # Names under which a depth image is looked for in a .npz file.
_CLOUD_KEYS = ("points", "xyz", "cloud", "point_cloud", "pc")  # Names under which a cloud is looked for.
_MAX_CHANNELS = 10  # A last axis this short holds the values of one point, such as x, y, z, a colour and a normal.
_MAX_ARRAYS = 200  # In a .npz file, whose whole index is read before any array.
_MAX_HEADER = 20_000  # [bytes] How far into a PLY or PCD file its header is looked for.
_MAX_TEXT_LINES = 3_000_000  # A cloud takes far more time and memory to read as text than as binary data.
_MAX_PCD_VALUES = 2000  # Values of one point, which leaves room for its descriptors.
# The PLY types that NumPy knows by another name, or as another size.
_PLY_TYPES = {"char": "i1", "uchar": "u1", "int": "i4", "uint": "u4", "float": "f4"}
_NUMPY_FILE = "a .npy or .npz file of numbers"
_DAMAGED_IMAGE = "it is damaged, or is not a PNG, TIFF, .npy or .npz image."


# Depth images and masks


def read_image(path: Path) -> np.ndarray:
    """Read a depth image with the type and channels that the file has. Colours are in OpenCV's order, BGR."""
    data = read_bytes(path, MAX_DATA_MB)
    with naming(path):
        if is_numpy_file(data):
            return _load_array(data, _DEPTH_KEYS)
        _check_picture_size(data)
        return _decode_picture(data)


def read_mask(path: Path) -> np.ndarray:
    """Read an image as a mask: a transparent colour becomes alpha, and a palette gives indices, not colours."""
    data = read_bytes(path, MAX_DATA_MB)
    with naming(path):
        if is_numpy_file(data):
            return _load_array(data, ("mask",))
        _check_picture_size(data)
        picture = _open_picture(data)
        with decoding("a PNG or TIFF image"):
            if picture and (picture.mode in ("LA", "PA") or "transparency" in picture.info):
                with_alpha = np.asarray(picture.convert("RGBA"))
                if not with_alpha[..., 3].all():
                    return with_alpha
            return np.asarray(picture) if picture and picture.mode == "P" else _decode_picture(data)


def read_colour(path: Path) -> np.ndarray:
    """Read a picture to draw on, as (H, W, 3) uint8 RGB."""
    data = read_bytes(path, MAX_DATA_MB)
    with naming(path):
        _check_picture_size(data)
        with decoding("a PNG, JPEG or TIFF image"):
            return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def _open_picture(data: bytes) -> Image.Image | None:
    """Read only the header. Returns None for a kind of image that Pillow does not know."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return Image.open(io.BytesIO(data))
    except Image.DecompressionBombError as error:
        raise InputError(f"the image is too large; the limit is {MAX_PIXELS:,} pixels.") from error
    except (OSError, ValueError):
        return None


def _check_picture_size(data: bytes) -> None:
    if data.startswith(tuple(TiffImagePlugin.PREFIXES)):
        _check_tiff_size(data)
    elif picture := _open_picture(data):
        check_image_size(*picture.size)
    else:
        raise InputError(_DAMAGED_IMAGE)


def _check_tiff_size(data: bytes) -> None:
    """Use Pillow's tag reader: `Image.open` refuses 64-bit floats, and OpenCV cannot read a header alone."""
    with decoding("a TIFF image"), warnings.catch_warnings(action="ignore"):
        is_big_tiff = data[2:3] == b"+"
        tags = TiffImagePlugin.ImageFileDirectory_v2(data[: 16 if is_big_tiff else 8])
        file = io.BytesIO(data)
        file.seek(tags.next)
        tags.load(file)
        require(TiffImagePlugin.IMAGEWIDTH in tags and TiffImagePlugin.IMAGELENGTH in tags, _DAMAGED_IMAGE)
        check_image_size(tags[TiffImagePlugin.IMAGEWIDTH], tags[TiffImagePlugin.IMAGELENGTH])
        check_image_size(tags.get(TiffImagePlugin.TILEWIDTH, 0), tags.get(TiffImagePlugin.TILELENGTH, 0))


def _decode_picture(data: bytes) -> np.ndarray:
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        image = None
    require(image is not None, _DAMAGED_IMAGE)
    return image


# Point clouds


@dataclass(frozen=True, eq=False)
class CloudFile:
    points: np.ndarray
    """(N, 3), or (H, W, 3) if the cloud is organised."""
    viewpoint: tuple[float, ...] = (0.0, 0.0, 0.0)
    """Where the camera was, in the cloud's frame. Only a PCD file states it."""


def read_cloud(path: Path) -> CloudFile:
    """Read a PLY, PCD, .npy or .npz file."""
    data = read_bytes(path, MAX_DATA_MB)
    with naming(path):
        if is_numpy_file(data):
            array = as_numbers("a cloud", _load_array(data, _CLOUD_KEYS))
            has_channels = array.ndim > 1 and array.shape[-1] <= _MAX_CHANNELS
            return CloudFile(array[..., :3] if has_channels else array)
        if data[:3].lower() == b"ply" or path.suffix.lower() == ".ply":
            return _read_ply(data)
        require(
            path.suffix.lower() == ".pcd" or b"FIELDS" in data[:_MAX_HEADER],
            "it is not a PLY, PCD, .npy or .npz cloud. Give a depth image with --depth.",
        )
        return _read_pcd(data)


def holds_cloud(path: Path) -> bool:
    """Tell whether a file that was given as a depth image holds a point cloud instead."""
    suffix = path.suffix.lower()
    if suffix not in (".npy", ".npz"):
        return suffix in (".ply", ".pcd")
    data = read_bytes(path, MAX_DATA_MB)
    with naming(path):
        return is_numpy_file(data) and is_cloud(_load_array(data, _DEPTH_KEYS + _CLOUD_KEYS))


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
        points = np.asarray(
            load_ply(io.BytesIO(_only_vertices(data)), fix_texture=False, skip_materials=True)["vertices"], float
        )
    _check_complete(len(points), counts[0])
    return CloudFile(points)


def _only_vertices(data: bytes) -> bytes:
    """A PLY file without the elements after its vertices. trimesh fails on those of PCL, and a cloud needs none."""
    header, end, body = re.split(rb"(end_header[^\n]*\n)", data, maxsplit=1)
    start, first, *rest = re.split(rb"(?m)^(?=element\s)", header)
    types = re.findall(rb"(?m)^property\s+(\w+)", first)
    if not rest or first.split()[1] != b"vertex" or b"list" in types:
        return data
    count = int(first.split()[2])
    if re.search(rb"format\s+ascii", start):
        return start + first + end + b"\n".join(body.split(b"\n", count)[:count]) + b"\n"
    size = sum(np.dtype(_PLY_TYPES.get(each.decode(), each.decode())).itemsize for each in types)
    return start + first + end + body[: count * size]


def _read_pcd(data: bytes) -> CloudFile:
    import pypcd4  # It takes a while to import.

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


# NumPy's .npy and .npz files. `np.load` has no limit on size, so its steps are called one by one. Nothing is unpickled.


def is_numpy_file(data: bytes) -> bool:
    """Tell by its first bytes, whatever the file is called. A .npz file is a ZIP archive."""
    return data.startswith((np.lib.format.MAGIC_PREFIX, b"PK\x03\x04"))


def load_numpy_document(data: bytes, limit_mb: float) -> object:
    """Return a .npy file's array as lists, or a .npz file's arrays as a dict of them.

    Pickled arrays, such as the views that a calibration was made from, are left out.
    """
    with decoding(_NUMPY_FILE):
        if data.startswith(np.lib.format.MAGIC_PREFIX):
            return _read_npy(io.BytesIO(data), limit_mb).tolist()
        archive = _open_npz(data, limit_mb)
        names = [name for name in archive.namelist() if not _npy_header(archive.open(name))[1].hasobject]
        return {name.removesuffix(".npy"): _read_npy(archive.open(name), limit_mb).tolist() for name in names}


def load_numpy_arrays(data: bytes, limit_mb: float) -> dict[str, np.ndarray]:
    """Return a .npz file's arrays by name."""
    with decoding("a .npz file"):
        archive = _open_npz(data, limit_mb)
        return {name.removesuffix(".npy"): _read_npy(archive.open(name), limit_mb) for name in archive.namelist()}


def _load_array(data: bytes, keys: tuple[str, ...]) -> np.ndarray:
    """Return a .npy file's array, or a .npz file's only one, or that under the first of `keys` that it has."""
    with decoding(_NUMPY_FILE):
        if data.startswith(np.lib.format.MAGIC_PREFIX):
            return _read_npy(io.BytesIO(data), MAX_DATA_MB)
        archive = _open_npz(data, MAX_DATA_MB)
        members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
        found = list(members) if len(members) == 1 else [key for key in keys if key in members]
        require(found, f"it holds {', '.join(members)}. Save one array alone, or name it {' or '.join(keys)}.")
        return _read_npy(archive.open(members[found[0]]), MAX_DATA_MB)


def _open_npz(data: bytes, limit_mb: float) -> zipfile.ZipFile:
    # Each entry of the index starts with these bytes. Opening 200,000 entries to count them takes 2 s and 115 MB.
    count = data.count(b"PK\x01\x02")
    require(count <= _MAX_ARRAYS, f"it holds {count:,} arrays; the limit is {_MAX_ARRAYS}.")
    archive = zipfile.ZipFile(io.BytesIO(data))
    methods = {member.compress_type for member in archive.infolist()}
    require(methods <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}, "it is a ZIP archive that NumPy did not write.")
    check_unpacked_size(sum(member.file_size for member in archive.infolist()), limit_mb)
    return archive


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(file)
    return shape, dtype


def _read_npy(file: IO[bytes], limit_mb: float) -> np.ndarray:
    shape, dtype = _npy_header(file)
    has_channels = len(shape) > 1 and shape[-1] <= _MAX_CHANNELS
    sides = [max(side, 1) for side in (shape[:-1] if has_channels else shape)]
    if len(sides) == 1:
        check_point_count(sides[0])
    elif sides:
        check_image_size(sides[-1], math.prod(sides[:-1]))
    check_unpacked_size(math.prod(max(side, 1) for side in shape) * max(dtype.itemsize, 1), limit_mb)
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)
