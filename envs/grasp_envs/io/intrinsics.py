"""A camera's intrinsics and distortion, as ROS, OpenCV, RealSense, Kalibr and Open3D save them.

Start at `camera_info_in`. It finds every camera in a file, keeps those of the image's resolution, and reads them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from grasp_envs.errors import naming, require
from grasp_envs.io.calibration_files import matrix, normalise_keys, numbers, read_document
from grasp_envs.io.lens import FISHEYE_MODELS, make_lens
from grasp_envs.io.views import DepthView, as_intrinsics

Entries = dict[str, Any]  # One camera's part of a file, by keys in lower case and without underscores.

# What the tools call the camera matrix K, the rectified image's matrix P, and the distortion. The first found counts.
_MATRIX_KEYS = ("cameramatrix", "k", "intrinsics", "camk", "intrinsicmatrix", "intrinsic", "mtx")
_RECTIFIED_KEYS = ("projectionmatrix", "p", "newcameramatrix", "newcameramtx")
_DISTORTION_KEYS = (
    "distortioncoefficients",
    "distortioncoeffs",
    "distcoeffs",
    "distcoeff",
    "distortion",
    "dist",
    "d",
    "coeffs",
)
_NAMED_COEFFICIENTS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")  # In OpenCV's order.
# [m per unit] As RealSense gives it. A larger `depth_scale` is another tool's: units per metre, or mm per unit.
_MAX_DEPTH_SCALE = 0.005
_NEGLIGIBLE_SHIFT = 1.0  # [pixels] A distortion that moves no pixel further is within a calibration's own error.


@dataclass(frozen=True, eq=False)
class CameraInfo:
    """What is needed to turn one camera's depth images into views."""

    intrinsics: np.ndarray
    distortion: np.ndarray | None = None
    distortion_model: str = "plumb_bob"
    depth_scale: float | None = None
    """Metres per unit of an integer image, if the file states it."""
    warnings: tuple[str, ...] = ()

    def view(self, depth: np.ndarray, pose: np.ndarray | None, depth_scale: float | None, **options: Any) -> DepthView:
        """Make a view of an image that this camera took. `options` are those of `DepthView`."""
        if depth_scale is None and depth.dtype.kind != "f":
            depth_scale = self.depth_scale
        lens: dict[str, Any] = {"distortion": self.distortion, "distortion_model": self.distortion_model}
        view = DepthView(depth, self.intrinsics, pose, depth_scale, **lens, **options)
        view.warnings += self.warnings
        return view


def read_camera_info(path: Path, image_shape: tuple[int, ...], raw: bool | None = None) -> CameraInfo:
    """Read the camera of an image of this shape. A `raw` image still has its distortion, and any other is rectified.

    If `raw` is None, a file that leaves the matter open is refused, unless it makes no difference.
    """
    content = read_document(path)
    with naming(path):
        return camera_info_in(content, image_shape, raw)


def camera_info_in(content: Any, image_shape: tuple[int, ...], raw: bool | None) -> CameraInfo:
    """Find the camera in the plain values of a file or a ROS message, as `read_camera_info` does."""
    cameras = list(_cameras(content, {})) or [{"k": _bare_matrix(content)}]
    found = [_camera_info(camera, raw, image_shape) for camera in _of_resolution(cameras, image_shape)]
    require(
        all(np.array_equal(each.intrinsics, found[0].intrinsics) for each in found),
        f"it holds {len(found)} different cameras that fit the image. Keep only the one that took the depth "
        "image, which is the colour camera if the depth was aligned to it.",
    )
    return found[0]


def _cameras(content: Any, outer: Entries) -> Iterator[Entries]:
    """Yield each dict that holds intrinsics, with what the dicts around it state, such as the resolution."""
    if isinstance(content, list) and all(isinstance(item, dict) for item in content):
        for item in content:
            yield from _cameras(item, outer)
    if not isinstance(content, dict):
        return
    entries = _from_kalibr(normalise_keys(content))
    held = _first(entries, _MATRIX_KEYS)
    is_matrix = held is not None and (not isinstance(held, dict) or {"data", "matrix"} & set(normalise_keys(held)))
    if "fx" in entries or is_matrix:
        yield outer | entries
    else:
        shared = outer | {key: value for key, value in entries.items() if key not in _MATRIX_KEYS}
        for value in entries.values():
            yield from _cameras(value, shared)


def _from_kalibr(entries: Entries) -> Entries:
    """Name the numbers that Kalibr only lists. Any other tool's entries stay as they are."""
    if not {"cameramodel", "intrinsics"} <= entries.keys():
        return entries
    model, values = entries["cameramodel"], numbers(entries["intrinsics"], "a list under intrinsics").ravel()
    require(model == "pinhole" or len(values) == 9, f"its camera_model is {model}, but only pinhole is supported.")
    if len(values) != 4:
        return entries
    size = numbers(entries.get("resolution", [0, 0]), "a width and a height under resolution").ravel()
    return entries | dict(zip(("fx", "fy", "cx", "cy", "width", "height"), [*values, *size], strict=False))


def _bare_matrix(content: Any) -> Any:
    if isinstance(content, dict):
        require(
            len(content) == 1 or {"matrix", "data"} & set(normalise_keys(content)),
            "it must hold a 3 × 3 matrix, alone or under a key such as camera_matrix, K or intrinsics, or else "
            f"fx, fy, cx and cy. Its keys are {', '.join(content)[:200]}.",
        )
    return matrix(content, (3, 3))


def _first(entries: Entries, keys: tuple[str, ...]) -> Any:
    return next((entries[key] for key in keys if key in entries), None)


def _number(entries: Entries, *keys: str) -> float:
    """Return the number under the first of `keys`, or else 0, which is how ROS says that a value is not set."""
    value = _first(entries, keys)
    array = numbers(0 if value is None else value, f"a number under {keys[0]}")
    require(array.size == 1, f"it must hold one number under {keys[0]}, not {array.size}.")
    return array.item()


def _of_resolution(cameras: list[Entries], image_shape: tuple[int, ...]) -> list[Entries]:
    """Keep the cameras that state the image's resolution, or that state none."""
    sides = [side for side in image_shape if side > 4][::-1]  # Width and height, without an axis of channels.
    sizes = [(_window(camera)[1] // _binning(camera)).tolist() for camera in cameras]
    fitting = [camera for camera, size in zip(cameras, sizes, strict=True) if size == sides or 0 in size]
    stated = " or ".join(dict.fromkeys(f"{width:g} × {height:g}" for width, height in sizes))
    require(
        fitting,
        f"it holds intrinsics for a resolution of {stated}, but the depth image has shape {image_shape}. "
        "Use the calibration of the depth stream.",
    )
    return fitting


def _window(camera: Entries) -> tuple[np.ndarray, np.ndarray]:
    """Return the corner and size of ROS's region of interest, or of the whole sensor, before binning."""
    roi = normalise_keys(camera["roi"]) if isinstance(camera.get("roi"), dict) else {}
    size = [_number(roi, side) or _number(camera, f"image{side}", side) for side in ("width", "height")]
    return np.array([_number(roi, "xoffset"), _number(roi, "yoffset")]), np.array(size)


def _binning(camera: Entries) -> np.ndarray:
    return np.maximum([_number(camera, "binningx"), _number(camera, "binningy")], 1)


def _camera_info(camera: Entries, raw: bool | None, image_shape: tuple[int, ...]) -> CameraInfo:
    distortion = _distortion(camera)
    P = None if raw else _rectified_matrix(camera)
    require(not raw or distortion is not None, "it holds no distortion coefficients, which --raw needs.")
    K = _camera_matrix(camera) if P is None else P[:, :3].copy()
    K[:2, 2] -= _window(camera)[0]
    K[:2] /= _binning(camera)[:, None]

    # A P of its own is there to describe a rectified image. Drivers that rectify nothing publish a copy of K.
    if raw is None and distortion is not None and (P is None or np.allclose(P[:, :3], _camera_matrix(camera))):
        shift = _largest_shift(K, distortion, _model(camera), image_shape)
        require(
            shift < _NEGLIGIBLE_SHIFT,
            f"its lens distortion moves pixels by up to {shift:.0f}, and nothing says whether the image still has it. "
            "Pass --raw if the image is as the camera gave it, or --rectified if it has been undistorted.",
        )

    warnings = []
    if P is not None and P[:, 3:].any():
        warnings.append("P is that of a stereo pair's second camera. The pose must be that camera's own.")
    scale = _number(camera, "depthscale", "depthunits")
    return CameraInfo(
        K,
        distortion if raw else None,
        _model(camera),
        scale if 0 < scale <= _MAX_DEPTH_SCALE else None,
        tuple(warnings),
    )


def _largest_shift(K: np.ndarray, distortion: np.ndarray, model: str, image_shape: tuple[int, ...]) -> float:
    """How far the distortion moves any pixel of the image [pixels]."""
    lens = make_lens(as_intrinsics(K), distortion, model)
    if lens is None:
        return 0.0
    height, width = [side for side in image_shape if side > 4][:2]
    pixels = np.stack(np.meshgrid(np.linspace(0, width, 9), np.linspace(0, height, 9)), axis=-1).reshape(-1, 2)
    return float(np.nanmax(np.linalg.norm(lens.project((pixels - K[:2, 2]) / K.diagonal()[:2]) - pixels, axis=1)))


def _camera_matrix(camera: Entries) -> np.ndarray:
    held = _first(camera, _MATRIX_KEYS)
    names = (("fx",), ("fy",), ("cx", "ppx"), ("cy", "ppy"))
    missing = [keys[0] for keys in names if _first(camera, keys) is None]
    if not missing:
        fx, fy, cx, cy = (_number(camera, *keys) for keys in names)
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    require(held is not None, f"it gives fx, but not {' or '.join(missing)}.")
    K = matrix(held, (3, 3))
    return K.T if "intrinsicmatrix" in camera and K[2, :2].any() else K  # Open3D lists columns first.


def _rectified_matrix(camera: Entries) -> np.ndarray | None:
    held = _first(camera, _RECTIFIED_KEYS)
    if held is None:
        return None
    P = matrix(held, (3, 4), (3, 3), name="projection matrix")
    # A driver may leave P zero, and outside ROS the name stands for K [R | t], which says nothing of rectification.
    return P if P[0, 0] > 0 and P[1, 0] == 0 and np.array_equal(P[2, :3], [0, 0, 1]) else None


def _model(camera: Entries) -> str:
    if _number(camera, "fisheyemodel"):  # As OpenCV's calibration sample marks it.
        return "fisheye"
    return str(_first(camera, ("distortionmodel", "model")) or "plumb_bob")


def _distortion(camera: Entries) -> np.ndarray | None:
    held = _first(camera, _DISTORTION_KEYS)
    named = normalise_keys(held) if isinstance(held, dict) else camera
    if "k1" in named:
        names = ("k1", "k2", "k3", "k4") if _model(camera) in FISHEYE_MODELS else _NAMED_COEFFICIENTS
        return np.array([_number(named, name) for name in names])
    return None if held is None else numbers(held, "a list of distortion coefficients").ravel()
