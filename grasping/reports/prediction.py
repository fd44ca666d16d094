"""The picture that `grasping predict --image` draws."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from itertools import product, zip_longest

import cv2
import numpy as np

from grasp_envs.geometry.transforms import apply
from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.opening import Opening
from grasp_envs.perception.fixtures import Box
from grasp_envs.perception.images import Image
from grasp_envs.setup.survey import Survey
from grasping.reports import pictures
from grasping.reports.pictures import Colour, fork_lines

# Grasps drawn on a camera's own image, where a person can check them against the real things.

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


# The picture that `grasping predict --image` draws.

SIDE = 576
_MOST_CAMERAS, _MOST_SCORES, _MOST_NOTES = 3, 20, 8
_LETTER_WIDTH = 8


def prediction_picture(
    surveyed: Survey,
    colours: Sequence[np.ndarray],
    grasps: Sequence[Grasp],
    grippers: Mapping[str, Gripper],
    notes: Sequence[str],
) -> np.ndarray:
    """The first few cameras' images, in `colours` if there are any, beside the height map. The notes go below."""
    capture = surveyed.capture()
    from_above = pictures.TopView(capture.top, SIDE)
    pairs = list(zip_longest(surveyed.images, colours))[:_MOST_CAMERAS]
    cameras = [CameraView(image, surveyed.T_world_grid, colour, SIDE // len(pairs)) for image, colour in pairs]
    for camera, box in product(cameras, capture.fixtures):
        camera.draw_fixture(box)
    for rank, grasp in reversed(list(enumerate(grasps, 1))):
        colour, opening = pictures.BEST if rank == 1 else pictures.OTHER, grippers[grasp.gripper].opening(grasp.width)
        from_above.draw_grasp(grasp, opening, colour, str(rank))
        for camera in cameras:
            camera.draw_grasp(grasp, opening, colour, str(rank))
    both = side_by_side([stacked([camera.picture for camera in cameras]), from_above.with_legend()])
    scores = ", ".join(f"{rank}: {grasp.score:.2f}" for rank, grasp in enumerate(grasps[:_MOST_SCORES], 1))
    return stacked([both, _caption([f"Scores. {scores}" * bool(grasps), *notes[:_MOST_NOTES]], both.shape[1])])


def _caption(notes: Sequence[str], width: int) -> np.ndarray:
    plain = (note.replace("°", " deg").replace("×", "x").encode("ascii", "replace").decode() for note in notes)
    lines = [line for note in plain for line in textwrap.wrap(note, width // _LETTER_WIDTH)]
    caption = np.full((18 * len(lines) + 4, width, 3), 255, np.uint8)
    for number, line in enumerate(lines):
        pictures.write(caption, line, (8, 14 + 18 * number))
    return caption


def stacked(parts: Sequence[np.ndarray]) -> np.ndarray:
    width = max(part.shape[1] for part in parts)
    return np.vstack(
        [np.pad(part, ((0, 4), (0, width - part.shape[1]), (0, 0)), constant_values=255) for part in parts]
    )


def side_by_side(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.ascontiguousarray(stacked([part.swapaxes(0, 1) for part in parts]).swapaxes(0, 1))
