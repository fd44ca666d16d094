"""The grasps that geometry allows in a scene. A model's whole job is to give each of them a logit."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from grasp_envs.geometry.transforms import unit
from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.opening import NOTHING, Opening
from grasp_envs.perception.height_map import BORDER, CELL, HEIGHT_UNIT, HeightMap, Kind
from grasp_envs.planning.clearance import grown, lowest_heights
from grasp_envs.planning.cups import cup_heights
from grasp_envs.planning.fingers import close_fingers, highest_grip

STRIDE = 0.008  # [m] Between candidates of one yaw. It is about half the width of a pad.
_NEAR_TARGET = 3  # [cells] A grasp is centred on a target or this close to one, so that thin things get candidates.
# A fixed jaw comes down this close to the object [m]. Otherwise the moving jaw has to shove the object across the gap,
# and a hinged one jams it against the table. At 9 mm it already twists a box out in half of its deep grasps.
_FIXED_JAW_GAP = 0.005


@dataclass(frozen=True, eq=False)
class Candidates:
    """N poses of one tool over one height map: all that a model is given.

    They are in the height map's frame. Its origin is the middle of the map, and the tool comes down along -z, even for
    a tilted grasp. Lengths are metres, and maps are indexed [y, x] in cells of 2 mm.
    """

    height_map: HeightMap
    openings: Sequence[Opening]  # The tool's shape at each width that it may come in with.
    opening: np.ndarray  # (N,) Which of those each candidate uses.
    position: np.ndarray  # (N, 3) The point between the fingertips, or the middle of a cup's lip.
    yaw: np.ndarray  # (N,) [rad] The direction in which the first finger closes.
    threads: int = 1  # How many a scorer may keep busy. In a worker, the other cores have their own work.

    def __len__(self) -> int:
        return len(self.opening)

    def only(self, index: np.ndarray | list[int]) -> "Candidates":
        return replace(self, opening=self.opening[index], position=self.position[index], yaw=self.yaw[index])

    def raised(self, heights: np.ndarray) -> "Candidates":
        """The same poses, each so much further back along the approach [m]."""
        return replace(self, position=self.position + np.outer(heights, [0, 0, 1]))

    def joined(self, others: "Candidates") -> "Candidates":
        """These, and then some others of the same tool over the same map."""
        opening, yaw = np.append(self.opening, others.opening), np.append(self.yaw, others.yaw)
        return replace(self, opening=opening, position=np.vstack([self.position, others.position]), yaw=yaw)

    def grasp(self, number: int, gripper: Gripper, score: float) -> Grasp:
        """One candidate as a grasp in the world frame."""
        position, yaw, approach = self.height_map.to_world(self.position[number], self.yaw[number])
        return gripper.grasp(position, yaw, self.openings[self.opening[number]].width, score, approach=approach)

    # The scene and the tool as plain float32 arrays.

    @cached_property
    def height(self) -> np.ndarray:
        """(H, W): the highest surface that was seen."""
        return self.height_map.height * np.float32(HEIGHT_UNIT)

    @cached_property
    def unseen(self) -> np.ndarray:
        """(H, W): how far hidden space reaches above that surface."""
        return (self.height_map.ceiling - self.height_map.height) * np.float32(HEIGHT_UNIT)

    @cached_property
    def kind(self) -> np.ndarray:
        """(H, W, 4): one of free, target, obstacle and unknown is 1, and the others are 0."""
        return np.eye(len(Kind), dtype=np.float32)[self.height_map.kind]

    @property
    def gravity(self) -> np.ndarray:
        """(N, 3): the unit vector of gravity in each grasp's frame. From straight above it is (0, 0, -1)."""
        x, y, z = unit(np.array([*self.height_map.table[:2], -1.0]))
        cos, sin = np.cos(self.yaw), np.sin(self.yaw)
        return np.column_stack([cos * x + sin * y, cos * y - sin * x, np.full(len(self), z)]).astype(np.float32)

    @property
    def width(self) -> np.ndarray:
        """(N,): the gap between the pads, or a cup's diameter."""
        return np.array([opening.width for opening in self.openings], np.float32)[self.opening]

    def crops(self, image: np.ndarray, side: int, pixel: float) -> np.ndarray:
        """(N, side, side, ...): a map around each candidate, turned so that the first finger closes along x.

        `pixel` is the distance between samples, each of which takes its nearest cell.
        """
        steps = (np.arange(side) - (side - 1) / 2) * pixel
        offsets = steps + 1j * steps[:, None]  # To turn a point is to multiply complex numbers.
        points = (self.position[:, :2] @ [1, 1j])[:, None, None] + np.exp(1j * self.yaw)[:, None, None] * offsets
        return np.asarray(image[self.height_map.nearest_cells(np.stack([points.real, points.imag], axis=-1))])

    def hands(self, side: int, pixel: float) -> np.ndarray:
        """(N, side, side, 2): the tool's underside above the grasp point, open and closed, on the pixels of `crops`.

        It is infinite where no part of the tool is overhead.
        """
        from scipy.ndimage import minimum_filter  # It is slow to import, and the shipped policy does without it.

        block = max(round(pixel / CELL), 1)  # Each pixel takes the lowest of its cells, so no thin finger is lost.
        cells = 2 * math.ceil(side * pixel / CELL / 2) + 2
        nearest = np.rint((np.arange(side) - (side - 1) / 2) * pixel / CELL + (cells - 1) / 2).astype(int)
        lowest = minimum_filter(np.stack([opening.window(cells) for opening in self.openings]), (1, 1, block, block))
        units = lowest[:, :, nearest[:, None], nearest].transpose(0, 2, 3, 1)
        return np.where(units == NOTHING, np.inf, units * HEIGHT_UNIT).astype(np.float32)[self.opening]


def find_candidates(
    height_map: HeightMap,
    openings: Sequence[Opening],
    yaws: np.ndarray,
    shift: float = 0.0,
    threads: int = 1,
    focus: np.ndarray | None = None,
) -> Candidates:
    """Every grasp at which fingers would take hold of a target, or a cup might seal on one, each as low as is safe.

    Each yaw has its own lattice of positions, `STRIDE` apart. It is turned with that yaw about the map's middle, and
    moved by `shift` [m] along it. `focus` is a mask of the cells to look at, by default those of all targets.
    """
    xy, yaw = _poses_near(height_map, height_map.kind == Kind.TARGET if focus is None else focus, yaws, shift)
    lower = _lower_cup if openings[0].is_cup else _lower_fingers
    with ThreadPoolExecutor(threads) as executor:
        each = executor.map if threads > 1 else map
        parts = list(each(lambda opening: lower(height_map, opening, xy, yaw), openings))
    opening = np.repeat(np.arange(len(openings)), [len(kept) for kept, _, _ in parts])
    kept, z, travel = (np.concatenate(column) for column in zip(*parts, strict=True))
    found = Candidates(height_map, openings, opening, np.column_stack([xy[kept], z]), yaw[kept], threads)
    if (jaw := openings[0].fixed_jaw) is not None and (is_near := travel[:, jaw] <= _FIXED_JAW_GAP).any():
        return found.only(is_near)
    return found


def allowed_candidates(
    like: Candidates, opening: np.ndarray, xy: np.ndarray, yaw: np.ndarray
) -> tuple[Candidates, np.ndarray]:
    """The same among poses of the caller's choice, with the map and the tool of some other candidates.

    The second result is a mask of the poses that are allowed.
    """
    height_map, lower = like.height_map, _lower_cup if like.openings[0].is_cup else _lower_fingers
    z = np.full(len(yaw), np.nan)
    for number in np.unique(opening):
        members = np.flatnonzero((opening == number) & within_border(height_map, xy))
        kept, heights, _ = lower(height_map, like.openings[number], xy[members], yaw[members])
        z[members[kept]] = heights
    is_allowed = np.isfinite(z)
    return replace(like, opening=opening, position=np.column_stack([xy, z]), yaw=yaw).only(is_allowed), is_allowed


def grasp_heights(height_map: HeightMap, opening: Opening, xy: np.ndarray, yaw: np.ndarray) -> np.ndarray:
    """How high fingers or a cup stop [m], at positions (N, 2) and yaws (N,) that need not be allowed."""
    if opening.is_cup:
        return cup_heights(height_map, opening, xy, yaw)[0]
    return lowest_heights(height_map, opening, xy, yaw)


def lattice_points(cells: np.ndarray, yaw: np.ndarray, shift: float = 0.0) -> np.ndarray:
    """The x and y of cells (..., 2) of a yaw's lattice, which are counted from the map's middle."""
    along, across = cells[..., 0] * STRIDE + shift, cells[..., 1] * STRIDE
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.stack([cos * along - sin * across, sin * along + cos * across], axis=-1)


def within_border(height_map: HeightMap, xy: np.ndarray) -> np.ndarray:
    """Whether each position is far enough inside the map for a grasp."""
    x, y = height_map.half_size - BORDER + 1e-9
    return (np.abs(xy[..., 0]) <= x) & (np.abs(xy[..., 1]) <= y)


def _poses_near(
    height_map: HeightMap, mask: np.ndarray, yaws: np.ndarray, shift: float
) -> tuple[np.ndarray, np.ndarray]:
    """The positions (N, 2) and yaws (N,) of all lattice points that lie on the mask or close to it."""
    radius = math.ceil(np.linalg.norm(height_map.half_size - BORDER) / STRIDE)
    cells = np.mgrid[-radius : radius + 1, -radius : radius + 1].reshape(2, -1).T
    points = lattice_points(cells, yaws[:, None], shift)
    rotation, index = np.nonzero(within_border(height_map, points))
    xy = points[rotation, index]
    is_near = grown(mask.view(np.uint8), _NEAR_TARGET)[height_map.nearest_cells(xy)] > 0
    return xy[is_near], yaws[rotation[is_near]]


def _lower_fingers(height_map: HeightMap, opening: Opening, xy: np.ndarray, yaw: np.ndarray) -> tuple[np.ndarray, ...]:
    """The numbers of the poses that are allowed, their heights, and how far each of their fingers travels."""
    limits = highest_grip(height_map, opening, xy, yaw)
    z = lowest_heights(height_map, opening, xy, yaw, useful_below=limits)
    low = np.flatnonzero(z <= limits)
    takes_hold, travel = close_fingers(height_map, opening, xy[low], z[low], yaw[low])
    return low[takes_hold], z[low[takes_hold]], travel[takes_hold]


def _lower_cup(height_map: HeightMap, opening: Opening, xy: np.ndarray, yaw: np.ndarray) -> tuple[np.ndarray, ...]:
    """As `_lower_fingers`, for a tool that has none."""
    z, might_seal = cup_heights(height_map, opening, xy, yaw)
    return np.flatnonzero(might_seal), z[might_seal], np.zeros((might_seal.sum(), 0))
