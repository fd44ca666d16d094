"""Recovering the depth image that a cloud was made from.

The rays to such a cloud's points pass through a grid of pixels, however it was turned, shuffled or cropped. That grid
gives the camera's rotation and intrinsics, and so the very same image.
"""

import cv2
import numpy as np

from grasp_envs.geometry.transforms import unit
from grasp_envs.sensing.arrays import MIN_IMAGE_SIDE
from grasp_envs.sensing.clouds.pinhole import Pinhole, Rendering, facing, slopes_of, some
from grasp_envs.sensing.limits import MAX_PIXELS

_TOLERANCE = 0.25
"""How far a point may lie from the middle of its pixel [pixels]."""
_SEED_QUANTILES = (0.5, 0.3, 0.7, 0.1)
"""Where to start looking. A start at the rim of a hole may fail."""
_FIRST_RADIUS = 3.5
"""Of the patch that the first guess is fitted to [pixels]."""
_FITTED_POINTS = 1000
_MAX_PIXEL = 0.004
"""A coarser image would leave many cells of the height map unseen [m]."""
_MIN_SURROUNDED = 0.6
"""With fewer pixels than this share among known neighbours, the cloud was thinned out."""
_MAX_OFF_CENTRE = 0.05
"""Of the principal point, as a share of the image. More would look like intrinsics of another resolution."""
_QUARTER_TURN = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])


def recover_image(points: np.ndarray) -> Rendering | None:
    """None unless the points are the pixels of one dense pinhole image, taken from the origin."""
    R_cloud_facing = facing(points)
    slopes = slopes_of(points, R_cloud_facing)
    for seed in np.quantile(slopes, _SEED_QUANTILES, axis=0):
        homography = _grow_grid(slopes, seed)
        camera = None if homography is None else _camera(homography @ R_cloud_facing.T, points)
        if camera:
            source, depths = camera.nearest_points(points), camera.project(points)[1]
            is_fine = np.median(depths) / camera.intrinsics[0, 0] < _MAX_PIXEL
            is_dense = _surrounded_share(source >= 0) > _MIN_SURROUNDED
            return Rendering(camera, depths[source] * (source >= 0), source) if is_fine and is_dense else None
    return None


def _grow_grid(slopes: np.ndarray, seed: np.ndarray) -> np.ndarray | None:
    """The homography from slopes to whole numbers, fitted to a patch around `seed` that grows until it holds all."""
    centre = slopes[np.hypot(*(slopes - seed).T).argmin()]
    distances = np.hypot(*(slopes - centre).T)
    steps = _steps(slopes - centre, distances)
    if steps is None:
        return None
    homography = np.linalg.inv(np.vstack([np.column_stack([*steps, centre]), [0, 0, 1]]))
    radius = _FIRST_RADIUS * np.linalg.norm(steps[1])
    while homography is not None:
        inside = np.flatnonzero(distances <= radius)
        patch = slopes[inside[some(len(inside), _FITTED_POINTS)]]
        pixels = cv2.perspectiveTransform(patch[None], homography)[0]
        if len(patch) < 4 or not _are_whole(pixels):
            return None
        homography = cv2.findHomography(patch, np.rint(pixels))[0]
        if len(inside) == len(slopes):
            break
        radius *= 2
    return homography


def _steps(offsets: np.ndarray, distances: np.ndarray) -> np.ndarray | None:
    """From the centre to its nearest neighbour, and to the nearest in a direction across that."""
    others = np.where(distances > 1e-6, distances, np.inf)  # A point may be there twice.
    first = offsets[others.argmin()]
    others[np.abs(offsets @ unit(first)) >= 0.5 * distances] = np.inf
    return np.array([first, offsets[others.argmin()]]) if others.min() < np.inf else None


def _are_whole(pixels: np.ndarray) -> bool:
    return bool(np.abs(pixels - np.rint(pixels)).max() < _TOLERANCE)


def _camera(projection: np.ndarray, points: np.ndarray) -> Pinhole | None:
    """Split `projection`, from points to pixels, into intrinsics and a rotation, and frame the points."""
    projection = projection / (np.linalg.norm(projection[2]) * np.sign(projection[2] @ points[0]))
    if np.linalg.det(projection) < 0:
        projection = projection[[1, 0, 2]]
    # A grid looks the same after a quarter turn. Keep the cloud's own axes where they are a camera's.
    turns = [np.linalg.matrix_power(_QUARTER_TURN, count) @ projection for count in range(4)]
    K, R_camera_cloud = max(map(_split, turns), key=lambda parts: parts[1][0, 0])
    pixels = Pinhole(R_camera_cloud.T, K, (0, 0)).project(points)[0]
    if not _are_whole(pixels):
        return None
    first, last = np.rint(pixels.min(axis=0)), np.rint(pixels.max(axis=0))
    centre = K[:2, 2]
    if (np.abs((first + last) / 2 - centre) > _MAX_OFF_CENTRE * (last - first)).any():
        first, last = np.minimum(first, np.rint(2 * centre - last)), np.maximum(last, np.rint(2 * centre - first))
    K[:2, 2] -= first
    width, height = (int(side) for side in last - first + 1)
    is_usable = min(width, height) >= MIN_IMAGE_SIDE and width * height <= MAX_PIXELS
    return Pinhole(R_camera_cloud.T, K, (height, width)) if is_usable else None


def _split(projection: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """K without skew, and R, whose product is `projection`."""
    z = projection[2]
    y = unit(np.cross(np.cross(z, projection[1]), z))
    R = np.array([np.cross(y, z), y, z])
    return projection @ R.T * [[1, 0, 1], [0, 1, 1], [0, 0, 1]], R


def _surrounded_share(known: np.ndarray) -> float:
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    return float(cv2.erode(known.view(np.uint8), cross).sum() / known.sum())
