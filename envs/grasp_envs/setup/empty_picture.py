"""Measuring a `Background` from views of an empty container or table, and setting later frames against it.

`measure_background` runs once. `aligned_with` runs on every frame.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from grasp_envs.errors import InputError, require
from grasp_envs.geometry.transforms import Z, apply, inverse, pose, rotation_about
from grasp_envs.io.views import DepthView, units_fault
from grasp_envs.perception.background import Background
from grasp_envs.perception.free_space import Surroundings
from grasp_envs.perception.height_map import BORDER, CELL, MAX_HEIGHT, MAX_SIDE, HeightMap
from grasp_envs.perception.images import BLIND_AREA, Image, nearest_known, wider_than
from grasp_envs.perception.table import Table
from grasp_envs.setup.containers import Container, find_container
from grasp_envs.setup.tables import NO_TABLE, SEVERAL_WITHOUT_POSES, FoundTable, find_table
from grasp_envs.setup.tracking import RIM_SHARE, Shift, follow_rim

_MAX_DISAGREEMENT = 0.03  # [m] Views that differ by more on the floor's height are refused.
_FLOOR_SAMPLES = 6000  # About this many points of an image are set against the floor.
_MIN_FLOOR_POINTS = 100  # Fewer of them say nothing of the floor's height or of the noise.
_ON_FLOOR = 0.015  # [m] Points further from the floor than this are on something else.
_MAX_FLOOR_RISE = 0.004  # [m] The floor rises by less across five cells. What is steeper is a wall, a fillet or a rib.
_MAX_FLOOR_HEIGHT = 0.03  # [m] A level surface that is higher is the top of something.
_CLEAR_OF_WALLS = 0.008  # [m] Floor that is nearer to the outline need not be seen.
_WALL_FALL = 0.006  # [m] A wall that gave no depth is taken to fall by this much from cell to cell, which is 72°.
_RIB_CELLS = 12  # [cells] A rib stands out from its wall by up to this.
_SHADOW_CELLS = 5  # [cells] A narrower shadow hides nothing.
_LIP = 0.03  # [m] What lies this near outside the rim, and this little above it, moves with the container.
_FLAT_SIGMAS = 4  # A point that is this many standard deviations above its neighbours is a feature, and not noise.


def measure_background(views: Sequence[DepthView], near: np.ndarray | None) -> Background:
    """`near` is a point in the container that is meant, in the world frame."""
    for view in views:
        if view.depth.any() and (fault := units_fault(view)):
            raise InputError(fault)
    images, table = _levelled(views)
    T_world_table = table.T_world_level @ pose(translation=table.center)
    container = find_container(images, None if near is None else apply(inverse(T_world_table), near))
    if container is None:  # It is a table. All of it that the first view shows is kept, up to the largest workspace.
        points = images[0].points()
        on_table = points[
            (np.abs(points[:, 2]) < _ON_FLOOR) & (np.abs(points[:, :2]) < MAX_SIDE / 2 - BORDER).all(axis=1)
        ]
        container = Container(_largest_rectangle_in(on_table[:, :2]), 0.0, 0.0)

    T_table_grid, sides = _frame_of(container)
    require(
        sides.max() <= MAX_SIDE + CELL,
        f"the container is {sides.max() - 2 * BORDER:.3f} m long; the limit is {MAX_SIDE - 2 * BORDER:.3f} m.",
    )
    grid = HeightMap.blank(np.eye(4), sides)
    outline = np.zeros(grid.height.shape, np.uint8)
    corners = apply(inverse(T_table_grid), np.pad(container.outline, ((0, 0), (0, 1))))[:, :2]
    cv2.fillConvexPoly(outline, np.rint(grid.cell(corners)).astype(np.int32), 1)
    images, lift = _on_one_floor([image.moved(inverse(T_table_grid)) for image in images], grid, outline > 0)

    T_world_grid = T_world_table @ T_table_grid @ pose(translation=(0, 0, lift))
    rim = container.rim - container.floor - lift if container.rim > container.floor else 0.0
    height, hidden, floor = _maps(images, grid, outline > 0, rim)
    is_beside = cv2.distanceTransform(1 - outline, cv2.DIST_L2, 3) * CELL < _LIP
    floors = [_floor_in(image, height, floor, 0.0) for image in images]
    return Background(
        T_world_grid=T_world_grid,
        height=height,
        hidden=hidden,
        inside=outline > 0,
        floor=floor,
        moves=is_beside & (height < rim + _LIP) & (rim > 0),
        rim=rim,
        noise=max((each.noise for each in floors if each), default=0.0),
        is_posed=views[0].is_posed,
        eyes=np.array([view.T_world_camera[:3, 3] for view in views]),
        corrections=np.array(
            [np.linalg.inv(image.view.T_world_camera) @ T_world_grid @ image.T_grid_camera for image in images]
        ),
    )


def aligned_with(background: Background, images: Sequence[Image]) -> tuple[list[Image], Shift | None]:
    """Bring a frame's images into the container's frame, each with its floor, and say where the container is now.

    If the shift is None or is not followed, the images are left in the frame in which the container was expected.
    """
    T_grid_world = inverse(background.T_world_grid)
    images = [
        replace(image, T_grid_camera=T_grid_world @ image.T_grid_camera @ background.correction(image.T_grid_camera))
        for image in images
    ]
    shift = follow_rim(images, rim) if len(rim := _rim_points(background)) else Shift()
    aligned = []
    for image in images:
        if shift and shift.is_followed:
            image = image.moved(inverse(shift.T_old_new))
        floor = _floor_in(image, background.height, background.floor, background.noise)
        aligned.append(replace(image, table=floor, fallback_noise=background.noise))
    return aligned, shift


def _rim_points(background: Background) -> np.ndarray:
    """Points (N, 3) along both edges of the container's upper part. A table has none."""
    level = RIM_SHARE * background.rim
    is_high = (background.moves & (background.height > level)).view(np.uint8)
    rows, columns = np.nonzero(is_high > cv2.erode(is_high, np.ones((3, 3), np.uint8)))
    places = (np.column_stack([columns, rows]) + 0.5 - np.array(is_high.shape[::-1]) / 2) * CELL
    return np.column_stack([places, np.full(len(rows), level)])


def _floor_in(image: Image, height: np.ndarray, floor: np.ndarray, least_noise: float) -> Table | None:
    """How far above its known `height` an image shows the floor, and with what noise. None if things hide it."""
    points = image.points(_FLOOR_SAMPLES)
    column, row = np.floor(points[:, :2] / CELL + np.array(floor.shape[::-1]) / 2).astype(int).T
    is_on_map = (column >= 0) & (column < floor.shape[1]) & (row >= 0) & (row < floor.shape[0])
    row, column, z = row[is_on_map], column[is_on_map], points[is_on_map, 2]
    above = (z - height[row, column])[floor[row, column]]
    above = above[np.abs(above) < _ON_FLOOR + 3 * least_noise]
    if len(above) < _MIN_FLOOR_POINTS:
        return None
    # Things only ever raise a point, so the floor is judged by its lowest. In Gaussian noise, these two percentiles
    # are two standard deviations and half of one below the mean.
    lowest, low = np.percentile(above, [2.3, 31])
    noise = max(float(low - lowest) / 1.5, least_noise)
    offset = min(float(low) + noise / 2, float(np.median(above)))
    return Table(np.array([0, 0, offset]), noise, share=1.0, spread=1.0) if offset < _MAX_FLOOR_RISE + noise else None


# Setting up.


def _levelled(views: Sequence[DepthView]) -> tuple[list[Image], FoundTable]:
    """The images in the level frame of the first one's table, with its origin on that table."""
    is_posed = [view.is_posed for view in views]
    require(all(is_posed) or not any(is_posed), SEVERAL_WITHOUT_POSES)
    tables: dict[bytes, FoundTable] = {}  # By the camera's pose. Frames of one camera get one correction.
    images = []
    for view in views:
        image, key = Image.of(view), view.T_world_camera.tobytes()
        if (table := tables.get(key) or find_table([image])) is None:
            raise InputError(NO_TABLE)
        first = next(iter(tables.values()), table)
        tables[key] = table
        T_table_camera = pose(translation=table.center - first.center) @ table.images[0].T_grid_camera
        images.append(replace(image, T_grid_camera=T_table_camera))
    return images, first


def _largest_rectangle_in(points: np.ndarray) -> np.ndarray:
    """The corners (4, 2) of the points' bounding box, shrunk about their middle until it is within their hull."""
    hull, middle = cv2.convexHull(points.astype(np.float32)), points.mean(axis=0)
    corners = np.ptp(points, axis=0) / 2 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    for scale in np.linspace(1, 0.1, 46):
        if all(cv2.pointPolygonTest(hull, each.tolist(), False) >= 0 for each in middle + scale * corners):
            break
    return np.asarray(middle + scale * corners, np.float32)


def _frame_of(container: Container) -> tuple[np.ndarray, np.ndarray]:
    """The pose of a grid that lies squarely over the container, on its floor, and that grid's sides [m]."""
    (x, y), sides, degrees = cv2.minAreaRect(container.outline)
    quarters = round(degrees / 90)
    sides = np.roll(sides, quarters) + 2 * BORDER
    T = pose(rotation_about(Z, math.radians(degrees - 90 * quarters)), (x, y, container.floor))
    return T, np.ceil(sides / (2 * CELL) - 1e-3) * 2 * CELL


def _on_one_floor(images: Sequence[Image], grid: HeightMap, inside: np.ndarray) -> tuple[list[Image], float]:
    """Raise or lower each image so that the low parts of its floor are at z = 0, and return the mean of those lifts."""
    lows = []
    for image in images:
        points, normals = image.points_and_normals(_FLOOR_SAMPLES)
        is_floor = (np.abs(points[:, :2]) < grid.half_size).all(axis=1) & inside[grid.nearest_cells(points[:, :2])]
        heights = points[is_floor & (normals[:, 2] > 0.7), 2]
        lows.append(np.percentile(heights, 10) if len(heights) >= _MIN_FLOOR_POINTS else np.nan)
    require(np.isfinite(lows).any(), "too little of the container's floor gave depth. Take the picture from above it.")
    spread, lift = np.nanmax(lows) - np.nanmin(lows), float(np.nanmean(lows))
    require(
        spread <= _MAX_DISAGREEMENT,
        f"the views disagree on the floor's height by {spread * 1000:.0f} mm: view {np.nanargmax(lows) + 1} sees it "
        f"highest, and view {np.nanargmin(lows) + 1} lowest. Calibrate their poses again, or use one camera alone.",
    )
    drops = np.nan_to_num(lows, nan=lift)
    return [image.moved(pose(translation=(0, 0, -drop))) for image, drop in zip(images, drops, strict=True)], lift


def _maps(images: Sequence[Image], grid: HeightMap, inside: np.ndarray, rim: float) -> tuple[np.ndarray, ...]:
    """The `height`, `hidden` and `floor` of a background."""
    height, is_unknown = _surface(images, grid, inside)
    is_by_wall = cv2.distanceTransform(inside.view(np.uint8), cv2.DIST_L2, 3) * CELL < _CLEAR_OF_WALLS

    # Where a wall gave no depth it may have a rib, and past that it falls steeply from all that was seen of it.
    hidden = np.where(is_unknown & ~inside, np.float32(rim), np.minimum(height, np.float32(rim)))
    for fall in [0.0] * _RIB_CELLS + [_WALL_FALL] * math.ceil(rim / _WALL_FALL):
        hidden = np.maximum(hidden, is_unknown * (cv2.dilate(hidden, np.ones((3, 3), np.uint8)) - fall))
    hidden = np.maximum(hidden, height.flat[nearest_known(is_unknown)].clip(0, _MAX_FLOOR_HEIGHT)) * is_unknown

    # Floor in a wall's shadow is still floor, and the rays over it say how high the container is there at most.
    rays, unknown = Surroundings.of(images, grid, None), np.nonzero(is_unknown)
    cells = grid.position(*unknown).astype(np.float32)
    seen = rays.look_at(np.pad(cells, ((0, 0), (0, 1))))
    is_shaded = np.zeros_like(inside)
    is_shaded[unknown] = ~seen.free & ~seen.in_hole
    ceilings = rays.first_free_heights(cells, np.zeros(len(cells), np.float32), inside[unknown])
    hidden[unknown] = np.where(is_shaded[unknown], np.minimum(hidden[unknown], ceilings), hidden[unknown])

    surface = cv2.GaussianBlur(np.maximum(height, hidden), (0, 0), 1.0)
    is_level = cv2.morphologyEx(surface, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)) < _MAX_FLOOR_RISE
    floor = is_level & (surface < np.where(is_unknown, _ON_FLOOR, _MAX_FLOOR_HEIGHT))
    # A shadow on the floor is wide, and its rays come down to that floor. Other such cells are within a wall.
    is_shaded = wider_than(is_shaded & inside, _SHADOW_CELLS)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(is_shaded.view(np.uint8))
    is_by_floor = cv2.dilate((floor & ~is_unknown).view(np.uint8), np.ones((2 * _SHADOW_CELLS + 1,) * 2, np.uint8)) > 0
    is_on_floor = np.isin(labels, labels[is_shaded & is_by_floor]) & (
        stats[labels, cv2.CC_STAT_AREA] * CELL**2 > BLIND_AREA
    )
    floor = inside & ~is_by_wall & (floor | is_on_floor)
    return height, hidden.astype(np.float32), floor


def _surface(images: Sequence[Image], grid: HeightMap, inside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's height, smoothed where that only takes noise away, and a mask of the cells that were not seen."""
    highest = np.full(grid.height.size, -np.inf, np.float32)
    total, count = np.zeros((2, grid.height.size))
    for image in images:
        points = np.dstack([image.coordinate(axis) for axis in range(3)])[image.view.depth > 0]
        points = points[(np.abs(points[:, :2]) < grid.half_size).all(axis=1)]
        cell = np.ravel_multi_index(grid.nearest_cells(points[:, :2]), grid.height.shape)
        np.maximum.at(highest, cell, points[:, 2])
        total += np.bincount(cell, points[:, 2], grid.height.size)
        count += np.bincount(cell, None, grid.height.size)
    is_unseen = (count == 0).reshape(grid.height.shape)
    nearest = nearest_known(is_unseen)
    highest, mean = highest[nearest], (total[nearest] / count[nearest]).astype(np.float32)
    smooth = cv2.medianBlur(mean, 5)
    # The standard deviation of Gaussian noise is 1.48 times its median absolute value.
    noise = 1.48 * np.median(np.abs(highest - smooth)[inside & ~is_unseen])
    height = np.where(highest > smooth + _FLAT_SIGMAS * noise, highest, smooth).clip(0, MAX_HEIGHT)
    is_unknown = wider_than(is_unseen, math.ceil(min(image.pixel_size for image in images) / CELL) + 1)
    return height * ~is_unknown, is_unknown
