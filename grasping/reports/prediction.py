"""The picture that `grasping predict --image` and the server's front page show. Start with `prediction_picture`.

Grasps are drawn on the height map, and on each camera's own image, where a person can check them against real things.
"""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import zip_longest

import cv2
import numpy as np

from grasp_envs.geometry.transforms import apply
from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.opening import Opening
from grasp_envs.perception.fixtures import Box
from grasp_envs.perception.height_map import BORDER
from grasp_envs.perception.images import Image
from grasp_envs.setup.survey import Survey
from grasping.reports import pictures
from grasping.reports.pictures import Colour

SIDE = 576  # [px] The height map's longer side. That is 3 px for each cell of the default workspace.
_MOST_CAMERAS = 3  # The cameras' images share that height, so more would be too small to check.
_MOST_SCORES = 20  # The caption lists no more scores than this, so that it stays short.
_MOST_NOTES = 8  # The same goes for warnings.
_LETTER_WIDTH = 8  # [px] About what a letter takes, for wrapping the caption.
_LINE_HEIGHT = 18  # [px] The distance between the caption's lines.
_GAP = 4  # [px] The white space between the parts of a picture.

_DARKEST_HEIGHT = 0.15  # [m] A depth image is drawn darkest from about this height above the table.
_TABLE_SHADE = 0.1  # This share of the colour scale is left out, so that the table's noise stays pale.
_FIXTURE_COLOUR: Colour = (0, 190, 190)  # Fixtures are outlined in cyan.
_HALO: Colour = (255, 255, 255)  # A grasp's lines have a white edge, so that they show on things of their own colour.
_KEY = "Left: as the camera sees it, with the bin and fixtures in cyan, and no depth in black. Right: from above."


def prediction_picture(
    surveyed: Survey,
    colour_images: Sequence[np.ndarray],
    grasps: Sequence[Grasp],
    grippers: Mapping[str, Gripper],
    notes: Sequence[str],
) -> np.ndarray:
    """Draw the grasps on the first few cameras' images and on the height map, with the scores and notes below.

    `colour_images` is empty, or has one image for each view, which is then shown in place of its depth.
    """
    capture = surveyed.capture()
    from_above = pictures.TopView(capture.top, SIDE)
    shown = list(zip_longest(surveyed.images, colour_images))[:_MOST_CAMERAS]
    cameras = [_CameraView(image, surveyed.T_world_grid, colours, SIDE // len(shown)) for image, colours in shown]
    boxes = list(capture.fixtures)
    if background := surveyed.workspace.background:  # Its rim is outlined too.
        length, width = surveyed.workspace.sides - 2 * BORDER
        boxes.append(Box((0, 0, background.rim - 0.5), (length, width, 1.0)))
    for camera in cameras:
        for box in boxes:
            camera.draw_top(box)
    ranked = list(enumerate(grasps, 1))
    for rank, grasp in reversed(ranked):  # The best is drawn last, on top of the others.
        colour = pictures.BEST if rank == 1 else pictures.OTHER
        opening = grippers[grasp.gripper].opening(grasp.width)
        from_above.draw_grasp(grasp, opening, colour, str(rank))
        for camera in cameras:
            camera.draw_grasp(grasp, opening, colour, str(rank))
    both = side_by_side([stacked([camera.picture for camera in cameras]), from_above.with_legend()])

    paragraphs = [*notes[:_MOST_NOTES], _KEY]
    if grasps and np.isfinite(grasps[0].score):
        scores = ", ".join(f"{rank}: {grasp.score:.2f}" for rank, grasp in ranked[:_MOST_SCORES])
        paragraphs.insert(0, f"Scores. {scores}")
    return stacked([both, _caption(paragraphs, both.shape[1])])


def stacked(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Put pictures of any widths below each other, on white."""
    width = max(part.shape[1] for part in parts)
    padded = [np.pad(part, ((0, _GAP), (0, width - part.shape[1]), (0, 0)), constant_values=255) for part in parts]
    return np.vstack(padded)


def side_by_side(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.ascontiguousarray(stacked([part.swapaxes(0, 1) for part in parts]).swapaxes(0, 1))


class _CameraView:
    """One camera's colour image, or else its depth, on which things in the world can be drawn."""

    def __init__(self, image: Image, T_world_grid: np.ndarray, colour_image: np.ndarray | None, height: int) -> None:
        self._view = image.view
        self._T_world_grid = T_world_grid
        # This is the pose with its corrections, so that grasps land where their things are.
        self._T_camera_world = np.linalg.inv(T_world_grid @ image.T_grid_camera)
        self._shows_depth = colour_image is None
        background = _depth_colours(image) if colour_image is None else colour_image
        self._zoom = min(height / background.shape[0], 2 * height / background.shape[1])
        self.picture = cv2.resize(background, None, fx=self._zoom, fy=self._zoom, interpolation=cv2.INTER_AREA)

    def draw_grasp(self, grasp: Grasp, opening: Opening, colour: Colour, label: str) -> None:
        for ink, wider in ((_HALO, 2), (colour, 0)):
            for points, thickness in pictures.gripper_outline(opening):
                self._draw_line(apply(grasp.T_world_grasp, points), ink, thickness + wider)
        (place,) = self._pixels(grasp.position[None])
        if np.isfinite(place).all():
            pictures.write_tag(self.picture, label, place + np.array([10, -10]), colour)

    def draw_top(self, box: Box) -> None:
        """Outline the top of a box that is given in the grid's frame."""
        corners = np.array([[-1, -1, 1], [1, -1, 1], [1, 1, 1], [-1, 1, 1], [-1, -1, 1]]) * np.array(box.size) / 2
        self._draw_line(apply(self._T_world_grid @ box.T_world_box, corners), _FIXTURE_COLOUR, 1)

    def _draw_line(self, points: np.ndarray, colour: Colour, thickness: int) -> None:
        pixels = self._pixels(points)
        if np.isfinite(pixels).all():
            cv2.polylines(self.picture, [np.rint(pixels).astype(np.int32)], False, colour, thickness, cv2.LINE_AA)

    def _pixels(self, points: np.ndarray) -> np.ndarray:
        """Project points in the world into the picture. Those behind the camera become NaN."""
        if self._shows_depth:  # A view's depth is always a pinhole image.
            projected = apply(self._T_camera_world, points) @ self._view.intrinsics.T
            pixels = projected[:, :2] / np.where(projected[:, 2:] > 0, projected[:, 2:], np.nan)
        else:  # A colour image is as the user gave it, with the lens's distortion.
            pixels = self._view.pixels(apply(self._view.T_world_camera @ self._T_camera_world, points))
        return np.asarray(((pixels + 0.5) * self._zoom - 0.5).clip(-1e5, 1e5))


def _depth_colours(image: Image) -> np.ndarray:
    """Colour a depth image darker where it is higher above the table, and black where it has no depth."""
    colours = pictures.height_colours(np.sqrt((image.coordinate(2) / _DARKEST_HEIGHT).clip(0)) - _TABLE_SHADE)
    return np.where(image.view.depth[..., None] > 0, colours, np.uint8(0))


def _caption(paragraphs: Sequence[str], width: int) -> np.ndarray:
    lines = []
    for text in paragraphs:
        plain = text.replace("°", " deg").replace("×", "x").encode("ascii", "replace").decode()  # For OpenCV's font.
        lines += textwrap.wrap(plain, width // _LETTER_WIDTH)
    caption = np.full((_LINE_HEIGHT * len(lines) + 4, width, 3), 255, np.uint8)
    for number, line in enumerate(lines):
        pictures.write(caption, line, (8, 14 + _LINE_HEIGHT * number))
    return caption
