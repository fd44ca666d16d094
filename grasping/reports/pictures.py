"""Drawings of height maps, grasps, scores and grippers, from which the other reports are made.

Start with `TopView`. Every picture is an (H, W, 3) uint8 array in RGB.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from grasp_envs.geometry.transforms import Z, inverse, pose
from grasp_envs.grasp import Action, Grasp, Push
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.opening import HALF_WIDTH, NOTHING, Opening
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.sim.drawing import Camera, gripper_pieces

Colour = tuple[int, int, int]
BEST: Colour = (230, 30, 40)  # The best grasp is red.
OTHER: Colour = (255, 160, 0)  # The other grasps are orange.
_UNKNOWN: Colour = (200, 90, 200)  # Cells that no camera saw are tinted purple.
_OBSTACLE: Colour = (150, 95, 50)  # Obstacles are tinted brown.
_INK: Colour = (30, 30, 30)  # Text is nearly black.
_AXIS_COLOURS = ((220, 30, 30), (20, 150, 40), (30, 70, 220))  # x is red, y green and z blue, as in RViz.

_LEAST_HEIGHT_RANGE = 0.05  # [m] The colours span at least this, so that the noise on a bare table stays pale.
_UNDERSIDE_RANGE = 0.14  # [m] The colours of a gripper's underside span this height above the grasp point.
_FINGER_LENGTH = 0.04  # [m] A gripper's outline has fingers of this length, whatever its real ones are.
_STEM_LENGTH = 0.03  # [m] The stem above those fingers shows the approach.


class TopView:
    """A picture of a height map, with x to the right and y upward, on which actions can be drawn."""

    def __init__(self, height_map: HeightMap, side: int = 576) -> None:
        self._height_map = height_map
        self.zoom = side / max(height_map.height.shape)  # [px per cell]
        target_heights = (height_map.height - height_map.table_height)[height_map.kind == Kind.TARGET]
        tallest = float(np.percentile(target_heights, 99)) * HEIGHT_UNIT if len(target_heights) else 0.0
        self._darkest_height = max(tallest, _LEAST_HEIGHT_RANGE)
        colours = height_colours((height_map.ceiling - height_map.table_height) * HEIGHT_UNIT / self._darkest_height)
        for kind, tint in ((Kind.UNKNOWN, _UNKNOWN), (Kind.OBSTACLE, _OBSTACLE)):
            cells = height_map.kind == kind
            colours[cells] = 0.35 * colours[cells] + 0.65 * np.array(tint)
        interpolation = cv2.INTER_NEAREST if self.zoom >= 1 else cv2.INTER_AREA
        self.picture: np.ndarray = cv2.resize(
            colours[::-1], None, fx=self.zoom, fy=self.zoom, interpolation=interpolation
        )

    def pixels(self, xy: np.ndarray) -> np.ndarray:
        """Find the pixels of points that are given in metres from the height map's centre."""
        return np.rint((xy * (1, -1) + self._height_map.half_size) / CELL * self.zoom).astype(np.int32)

    def draw_action(self, action: Action, gripper: Gripper) -> None:
        if isinstance(action, Push):
            ends = np.array([action.position, action.position + action.displacement]) - self._height_map.center
            start, end = map(tuple, self.pixels(ends @ self._height_map.rotation[:, :2]).tolist())
            cv2.arrowedLine(self.picture, start, end, BEST, 2, cv2.LINE_AA, tipLength=0.25)
            cv2.circle(self.picture, start, 4, BEST, -1, cv2.LINE_AA)
        else:
            self.draw_grasp(action, gripper.opening(action.width))

    def draw_grasp(self, grasp: Grasp, opening: Opening, colour: Colour = BEST, label: str = "") -> None:
        """Draw each pad and the way that it closes, or a cup's lip."""
        T_grid_grasp = inverse(self._height_map.T_world_grid) @ grasp.T_world_grasp
        rotation, centre = T_grid_grasp[:2, :2], T_grid_grasp[:2, 3]
        if opening.is_cup:
            lip = self.pixels(_lip(opening)[:, :2] @ rotation.T + centre)
            cv2.polylines(self.picture, [lip], False, colour, 2, cv2.LINE_AA)
        for finger in opening.fingers:
            pad, direction = finger[:2], finger[2:4]
            across = np.array([-direction[1], direction[0]]) * finger[HALF_WIDTH]
            closed = pad - direction * (pad @ direction)
            points = np.array([pad - across, pad + across, pad, closed]) @ rotation.T + centre
            left, right, start, end = map(tuple, self.pixels(points).tolist())
            cv2.line(self.picture, left, right, colour, 3, cv2.LINE_AA)
            cv2.line(self.picture, start, end, colour, 1, cv2.LINE_AA)
        cv2.circle(self.picture, tuple(self.pixels(centre).tolist()), 3, colour, -1, cv2.LINE_AA)
        if label:
            write_tag(self.picture, label, self.pixels(centre) + np.array([10, -10]), colour)

    def with_legend(self) -> np.ndarray:
        strip = np.full((46, self.picture.shape[1], 3), 255, np.uint8)
        ramp = height_colours(np.linspace(0, 1, 90))
        strip[8:20, 24 : 24 + len(ramp)] = ramp[: max(strip.shape[1] - 24, 0)]
        write(strip, "0", (8, 19))
        write(strip, f"{self._darkest_height * 1000:.0f} mm", (120, 19))
        for left, colour, name in ((200, _UNKNOWN, "unknown"), (310, _OBSTACLE, "obstacle")):
            strip[8:20, left : left + 14] = colour
            write(strip, name, (left + 19, 19))
        width, depth = 2 * self._height_map.half_size
        write(strip, f"x right, y up; {width:.3f} by {depth:.3f} m", (8, 39))
        return np.vstack([self.picture, strip])


def score_tile(view: TopView, xy: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Draw allowed actions as dots in the colours of `colour_scale`, on a grey scene."""
    grey = cv2.cvtColor(view.picture, cv2.COLOR_RGB2GRAY) // 2 + 125
    tile = cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
    radius = max(round(2.2 * view.zoom), 1)
    colours = colour_scale(scores).tolist() if len(xy) else []
    for point, colour in zip(view.pixels(xy).tolist(), colours, strict=True):
        cv2.circle(tile, tuple(point), radius, colour, -1, cv2.LINE_AA)
    return tile


def underside_picture(undersides: np.ndarray, side: int) -> np.ndarray:
    """Draw the gripper from above, darkest where it reaches lowest."""
    share = np.where(undersides == NOTHING, 0, np.clip(1 - undersides * HEIGHT_UNIT / _UNDERSIDE_RANGE, 0.12, 1))
    return cv2.resize(height_colours(share)[::-1], (side, side), interpolation=cv2.INTER_NEAREST)


def highlight(picture: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """Turn a picture grey, and red where `strength` nears 1. That is a map with y upward."""
    weight = cv2.resize(strength[::-1].astype(np.float32), picture.shape[1::-1]).clip(0, 1)[..., None] * 0.75
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)[..., None]
    return (grey * (1 - weight) + np.array([255, 60, 0]) * weight).astype(np.uint8)


def gripper_picture(gripper: Gripper, side: int = 300) -> np.ndarray:
    """Draw a gripper open and closed, or a cup as it is, with the axes of the grasp frame. It closes along x."""
    T_world_base = pose(translation=Z * 0.1) @ gripper.T_grasp_base(0.0)
    points = np.vstack([piece.vertices for piece, _ in gripper.pieces(0.0, T_world_base)])
    span = 1.35 * float(np.ptp(points, axis=0).max())
    camera = Camera((0, 0, (points[:, 2].max() + 0.1) / 2 - 0.005), span, 1.4, -1.3, (side, side))
    size = f"{gripper.max_width * 1000:.0f} mm"
    titles = {0.0: f"cup: {size}"} if gripper.is_cup else {0.0: f"open: {size}", 1.0: "closed"}
    panels = []
    for closure, title in titles.items():
        panel = camera.render(*gripper_pieces(gripper, gripper.joints_at(closure), T_world_base))
        origin, *tips = camera.pixels(np.vstack([np.zeros(3), np.eye(3) * span / 8]) + Z * 0.1).tolist()
        for tip, name, colour in zip(tips, "xyz", _AXIS_COLOURS, strict=True):
            cv2.line(panel, origin, tip, colour, 2, cv2.LINE_AA)
            write(panel, name, (tip[0] + 3, tip[1] - 2), colour)
        write(panel, title, (8, 18))
        write(panel, "axes of the grasp frame", (8, side - 8))
        panels.append(panel)
    return np.hstack(panels)


def gripper_outline(opening: Opening) -> list[tuple[np.ndarray, int]]:
    """Sketch a gripper in a few lines: its pads and fingers, or a cup's lip, and a stem along the approach.

    Each line has its (N, 3) points in the grasp frame, and a thickness in pixels.
    """
    palm = Z * _FINGER_LENGTH
    stem_end = palm + Z * _STEM_LENGTH
    if opening.is_cup:
        return [(_lip(opening), 2), (np.array([np.zeros(3), stem_end]), 1)]
    lines = []
    for finger in opening.fingers:
        pad, direction = np.append(finger[:2], 0), finger[2:4]
        across = np.array([-direction[1], direction[0], 0]) * finger[HALF_WIDTH]
        lines.append((np.array([pad - across, pad + across]), 3))
        lines.append((np.array([pad, pad + palm, palm, stem_end]), 1))
    return lines


def colour_scale(values: np.ndarray) -> np.ndarray:
    """Colour values from 0 to 1 with viridis."""
    levels = np.atleast_2d(np.rint(np.clip(values, 0, 1) * 255).astype(np.uint8))
    return cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS)[..., ::-1].reshape(*np.shape(values), 3)


def height_colours(share: np.ndarray) -> np.ndarray:
    """Colour heights from pale at 0, which is the table, to dark blue at 1."""
    ramp = np.array([[244, 242, 236], [160, 200, 225], [70, 130, 190], [15, 40, 100]])
    return np.stack([np.interp(share, (0, 0.12, 0.55, 1), channel) for channel in ramp.T], axis=-1).astype(np.uint8)


def write(picture: np.ndarray, text: str, corner: Sequence[float], colour: Colour = _INK) -> None:
    """Write text into a picture, with its lower left corner at the pixel (x, y)."""
    place = (int(corner[0]), int(corner[1]))
    cv2.putText(picture, text, place, cv2.FONT_HERSHEY_SIMPLEX, 0.45, colour, 1, cv2.LINE_AA)


def write_tag(picture: np.ndarray, text: str, middle: Sequence[float], colour: Colour) -> None:
    """Write a short number on a coloured disc, which can be read on any background."""
    x, y = int(middle[0]), int(middle[1])
    cv2.circle(picture, (x, y), 9, colour, -1, cv2.LINE_AA)
    write(picture, text, (x - 4 * len(text), y + 4), (255, 255, 255) if colour == BEST else _INK)


def _lip(opening: Opening) -> np.ndarray:
    """Return (N, 3) points on a closed line around a cup, in the grasp frame."""
    angles = np.linspace(0, 2 * np.pi, 33)
    return np.column_stack([np.cos(angles), np.sin(angles), np.zeros_like(angles)]) * opening.width / 2
