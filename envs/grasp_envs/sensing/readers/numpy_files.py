"""NumPy's .npy and .npz files. Sizes are checked in the headers, and nothing is unpickled."""

import io
import math
import zipfile
from typing import IO

import numpy as np

from grasp_envs.errors import require
from grasp_envs.sensing.limits import MAX_DATA_MB, check_image_size, check_point_count, check_unpacked_size
from grasp_envs.sensing.readers.naming import decoding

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
