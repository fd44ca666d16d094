"""Grasps drawn on a camera's own image, where a person can check them against the real things."""

from collections.abc import Callable

import cv2
import numpy as np

from grasp_envs.geometry.transforms import apply
from grasp_envs.grasp import Grasp
from grasp_envs.grippers.opening import Opening
from grasp_envs.sensing.images import Image
from grasp_envs.sensing.workspace import Box
from grasping.reports import pictures
from grasping.reports.forks import fork_lines
from grasping.reports.pictures import Colour

_DARKEST, _TABLE_SHADE = 0.15, 0.1
"""The height that is drawn darkest [m], and how much of the scale is left out so that the table's noise stays pale."""
_FIXTURE: Colour = (0, 190, 190)


class CameraView:
    def __init__(self, image: Image, T_world_grid: np.ndarray, colour: np.ndarray | None, height: int) -> None:
        """On the `colour` image, which has the shape that the view was given in, or else on its depth."""
        # The pose with its corrections, so that grasps land where their things are.
        T_camera_world = np.linalg.inv(T_world_grid @ image.T_grid_camera)
        view, self._T_world_grid = image.view, T_world_grid
        background = _depth_colours(image) if colour is None else colour
        self._zoom = min(height / background.shape[0], 2 * height / background.shape[1])
        self.picture = cv2.resize(background, None, fx=self._zoom, fy=self._zoom, interpolation=cv2.INTER_AREA)

        def in_depth_image(points: np.ndarray) -> np.ndarray:
            seen = apply(T_camera_world, points) @ view.intrinsics.T
            return np.asarray(seen[:, :2] / np.where(seen[:, 2:] > 0, seen[:, 2:], np.nan))

        def as_given(points: np.ndarray) -> np.ndarray:
            return view.pixels(apply(view.T_world_camera @ T_camera_world, points))

        self._project: Callable[[np.ndarray], np.ndarray] = in_depth_image if colour is None else as_given

    def draw_grasp(self, grasp: Grasp, opening: Opening, colour: Colour, label: str) -> None:
        for points, thickness in fork_lines(opening):
            self._line(apply(grasp.T_world_grasp, points), colour, thickness)
        (place,) = self._pixels(grasp.position[None])
        if np.isfinite(place).all():
            pictures.write(self.picture, label, place + np.array([6, -6]), colour)

    def draw_fixture(self, box: Box) -> None:
        """The outline of its top. The box is in the grid's frame."""
        corners = np.array([[-1, -1, 1], [1, -1, 1], [1, 1, 1], [-1, 1, 1], [-1, -1, 1]]) * np.array(box.size) / 2
        self._line(apply(self._T_world_grid @ box.T_world_box, corners), _FIXTURE, 1)

    def _pixels(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(((self._project(points) + 0.5) * self._zoom - 0.5).clip(-1e5, 1e5))

    def _line(self, points: np.ndarray, colour: Colour, thickness: int) -> None:
        if np.isfinite(pixels := self._pixels(points)).all():
            cv2.polylines(self.picture, [np.rint(pixels).astype(np.int32)], False, colour, thickness, cv2.LINE_AA)


def _depth_colours(image: Image) -> np.ndarray:
    """Darker where higher above the table, and black where there is no depth."""
    colours = pictures.height_colours(np.sqrt((image.coordinate(2) / _DARKEST).clip(0)) - _TABLE_SHADE)
    return np.where(image.view.depth[..., None] > 0, colours, np.uint8(0))
