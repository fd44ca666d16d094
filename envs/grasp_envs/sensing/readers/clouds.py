"""Point clouds in PLY, PCD, .npy and .npz files. Their size is checked before any point is decoded."""

import io
import re
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from grasp_envs.errors import InputError, require
from grasp_envs.files import read_bytes
from grasp_envs.sensing.arrays import as_numbers, is_cloud
from grasp_envs.sensing.limits import MAX_DATA_MB, check_point_count, check_unpacked_size
from grasp_envs.sensing.readers.naming import decoding, naming
from grasp_envs.sensing.readers.numpy_files import MAX_CHANNELS, NPY, NPZ, load_array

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
