"""Drawings of observations, scores, grasps and grippers. All are (H, W, 3) uint8 RGB."""

from collections.abc import Sequence

import cv2
import numpy as np

from grasp_envs.geometry.transforms import Z, inverse, pose
from grasp_envs.grasp import Action, Grasp, Push
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.opening import HALF_WIDTH, NOTHING, Opening
from grasp_envs.perception.height_map import CELL, HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.sim.drawing import Camera, gripper_pieces

# The few lines that stand for a tool in pictures.

_FINGER_LENGTH, _STEM_LENGTH = 0.04, 0.03


def lip(opening: Opening) -> np.ndarray:
    """(N, 3): a closed line around a cup, in the grasp frame."""
    angles = np.linspace(0, 2 * np.pi, 33)
    return np.column_stack([np.cos(angles), np.sin(angles), np.zeros_like(angles)]) * opening.width / 2


def fork_lines(opening: Opening) -> list[tuple[np.ndarray, int]]:
    """The pads, the fingers above them, and a stem along the approach; or a cup's lip and a stem.

    Each line has its points in the grasp frame, and a thickness.
    """
    hub = Z * _FINGER_LENGTH
    lines = [(lip(opening), 2), (np.array([0 * hub, hub + Z * _STEM_LENGTH]), 1)] if opening.is_cup else []
    for finger in opening.fingers:
        pad, across = np.append(finger[:2], 0), np.array([-finger[3], finger[2], 0]) * finger[HALF_WIDTH]
        lines += [
            (np.array([pad - across, pad + across]), 3),
            (np.array([pad, pad + hub, hub, hub + Z * _STEM_LENGTH]), 1),
        ]
    return lines


# Drawings of observations, scores, grasps and grippers. All are (H, W, 3) uint8 RGB.

Colour = tuple[int, int, int]
BEST: Colour = (230, 30, 40)
OTHER: Colour = (255, 160, 0)
UNKNOWN: Colour = (200, 90, 200)
OBSTACLE: Colour = (150, 95, 50)
_INK: Colour = (30, 30, 30)


def colour_scale(values: np.ndarray) -> np.ndarray:
    """Viridis over 0 to 1."""
    levels = np.atleast_2d(np.rint(np.clip(values, 0, 1) * 255).astype(np.uint8))
    return cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS)[..., ::-1].reshape(*np.shape(values), 3)


def height_colours(share: np.ndarray) -> np.ndarray:
    """From pale at the table to dark blue at 1."""
    ramp = np.array([[244, 242, 236], [160, 200, 225], [70, 130, 190], [15, 40, 100]])
    return np.stack([np.interp(share, (0, 0.12, 0.55, 1), channel) for channel in ramp.T], axis=-1).astype(np.uint8)


def write(picture: np.ndarray, text: str, corner: Sequence[float], colour: Colour = _INK) -> None:
    place = (int(corner[0]), int(corner[1]))
    cv2.putText(picture, text, place, cv2.FONT_HERSHEY_SIMPLEX, 0.45, colour, 1, cv2.LINE_AA)


class TopView:
    """An observation from above, with its x to the right and y upward."""

    def __init__(self, observation: HeightMap, side: int = 576) -> None:
        self.observation, self.zoom = observation, side / max(observation.height.shape)
        targets = (observation.height - observation.table_height)[observation.kind == Kind.TARGET]
        self.top = max(float(np.percentile(targets, 99)) * HEIGHT_UNIT if len(targets) else 0.0, 0.05)
        colours = height_colours((observation.ceiling - observation.table_height) * HEIGHT_UNIT / self.top)
        for kind, tint in ((Kind.UNKNOWN, UNKNOWN), (Kind.OBSTACLE, OBSTACLE)):
            colours[observation.kind == kind] = 0.35 * colours[observation.kind == kind] + 0.65 * np.array(tint)
        self.picture = self.enlarged(colours)

    def enlarged(self, cells: np.ndarray) -> np.ndarray:
        smooth = cv2.INTER_NEAREST if self.zoom >= 1 else cv2.INTER_AREA
        return cv2.resize(cells[::-1], None, fx=self.zoom, fy=self.zoom, interpolation=smooth)

    def pixels(self, xy: np.ndarray) -> np.ndarray:
        """For points relative to the observation's centre."""
        half = self.observation.half_size
        return np.rint((xy * (1, -1) + half) / CELL * self.zoom).astype(np.int32)

    def draw_action(self, action: Action, gripper: Gripper) -> None:
        if isinstance(action, Push):
            ends = np.array([action.position, action.position + action.displacement]) - self.observation.center
            start, end = map(tuple, self.pixels(ends @ self.observation.rotation[:, :2]).tolist())
            cv2.arrowedLine(self.picture, start, end, BEST, 2, cv2.LINE_AA, tipLength=0.25)
            cv2.circle(self.picture, start, 4, BEST, -1, cv2.LINE_AA)
        else:
            self.draw_grasp(action, gripper.opening(action.width))

    def draw_grasp(self, grasp: Grasp, opening: Opening, colour: Colour = BEST, label: str = "") -> None:
        """Each pad, and the way that it closes; or a cup's lip."""
        T_grid_grasp = inverse(self.observation.T_world_grid) @ grasp.T_world_grasp
        turn, centre = T_grid_grasp[:2, :2], T_grid_grasp[:2, 3]
        if opening.is_cup:
            cv2.polylines(
                self.picture, [self.pixels(lip(opening)[:, :2] @ turn.T + centre)], False, colour, 2, cv2.LINE_AA
            )
        for finger in opening.fingers:
            pad, direction = finger[:2], finger[2:4]
            across = np.array([-direction[1], direction[0]]) * finger[HALF_WIDTH]
            ends = np.array([pad - across, pad + across, pad, pad - direction * (pad @ direction)]) @ turn.T + centre
            a, b, c, d = map(tuple, self.pixels(ends).tolist())
            cv2.line(self.picture, a, b, colour, 3, cv2.LINE_AA)
            cv2.line(self.picture, c, d, colour, 1, cv2.LINE_AA)
        cv2.circle(self.picture, tuple(self.pixels(centre).tolist()), 3, colour, -1, cv2.LINE_AA)
        write(self.picture, label, self.pixels(centre) + np.array([6, -6]), colour)

    def with_legend(self) -> np.ndarray:
        strip = np.full((46, self.picture.shape[1], 3), 255, np.uint8)
        ramp = height_colours(np.linspace(0, 1, 90))
        strip[8:20, 24 : 24 + len(ramp)] = ramp[: max(strip.shape[1] - 24, 0)]
        write(strip, "0", (8, 19))
        write(strip, f"{self.top * 1000:.0f} mm", (120, 19))
        for left, colour, name in ((200, UNKNOWN, "unknown"), (310, OBSTACLE, "obstacle")):
            strip[8:20, left : left + 14] = colour
            write(strip, name, (left + 19, 19))
        width, depth = 2 * self.observation.half_size
        write(strip, f"x right, y up; {width:.3f} by {depth:.3f} m", (8, 39))
        return np.vstack([self.picture, strip])


def score_tile(view: TopView, xy: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Allowed actions as dots in the colours of `colour_scale`, on a grey scene."""
    grey = cv2.cvtColor(view.picture, cv2.COLOR_RGB2GRAY) // 2 + 125
    tile = cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
    radius = max(round(2.2 * view.zoom), 1)
    for point, colour in zip(view.pixels(xy).tolist(), colour_scale(scores).tolist() if len(xy) else [], strict=True):
        cv2.circle(tile, tuple(point), radius, colour, -1, cv2.LINE_AA)
    return tile


def underside_picture(undersides: np.ndarray, side: int) -> np.ndarray:
    """The gripper from above, darkest where it reaches lowest."""
    share = np.where(undersides == NOTHING, 0, np.clip(1 - undersides * HEIGHT_UNIT / 0.14, 0.12, 1))
    return cv2.resize(height_colours(share)[::-1], (side, side), interpolation=cv2.INTER_NEAREST)


def highlight(picture: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """The picture in grey, and red as far as `strength`, a map with y upward, nears 1."""
    weight = cv2.resize(strength[::-1].astype(np.float32), picture.shape[1::-1]).clip(0, 1)[..., None] * 0.75
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)[..., None]
    return (grey * (1 - weight) + np.array([255, 60, 0]) * weight).astype(np.uint8)


def gripper_picture(gripper: Gripper, side: int = 300) -> np.ndarray:
    """Open and closed, or a cup as it is, with the grasp frame: x (closing) red, y green, z blue."""
    T_world_base = pose(translation=Z * 0.1) @ gripper.T_grasp_base(0.0)
    points = np.vstack([piece.vertices for piece, _ in gripper.pieces(0.0, T_world_base)])
    span = 1.35 * float(np.ptp(points, axis=0).max())
    camera = Camera((0, 0, (points[:, 2].max() + 0.1) / 2 - 0.005), span, 1.4, -1.3, (side, side))
    panels = []
    size = f"{gripper.max_width * 1000:.0f} mm"
    for closure, title in [(0.0, f"cup: {size}")] if gripper.is_cup else [(0.0, f"open: {size}"), (1.0, "closed")]:
        panel = camera.render(*gripper_pieces(gripper, gripper.joints_at(closure), T_world_base))
        origin, *tips = camera.pixels(np.vstack([np.zeros(3), np.eye(3) * span / 8]) + Z * 0.1).tolist()
        for tip, name, colour in zip(tips, "xyz", ((220, 30, 30), (20, 150, 40), (30, 70, 220)), strict=True):
            cv2.line(panel, origin, tip, colour, 2, cv2.LINE_AA)
            write(panel, name, (tip[0] + 3, tip[1] - 2), colour)
        write(panel, title, (8, 18))
        panels.append(panel)
    return np.hstack(panels)
