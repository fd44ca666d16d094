"""The picture that `grasping predict --image` draws."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import product, zip_longest

import numpy as np

from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.sensing.fusion.fuse import fuse
from grasp_envs.sensing.survey import Survey
from grasping.reports import pictures
from grasping.reports.camera_picture import CameraView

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
    capture = fuse(surveyed)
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
