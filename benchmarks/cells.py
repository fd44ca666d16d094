"""Random robot cells with true shapes: totes, tubs and buckets, things that give no depth, and cameras with faults."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from grasp_envs.geometry.convex import Convex, box, cylinder
from grasp_envs.geometry.raycast import cast
from grasp_envs.geometry.transforms import Z, look_at, pose, rotation_about
from grasp_envs.sim.cameras import DepthFaults, add_sensor_noise
from grasp_envs.sim.layouts import tub_lining
from grasp_envs.sim.scene import box_piece
from grasping import DepthView, Workspace

SHAPE = (480, 640)
INTRINSICS = np.array([[560.0, 0, 319.5], [0, 560.0, 239.5], [0, 0, 1]])
_WALL = 0.006  # [m]
_STAVES = 36  # A bucket's wall is made of this many flat pieces.
_PATCH_PIXELS = 14  # Patches of a dark wall that give no depth are about this wide.
_CONTAINER, _THING, _NO_DEPTH = range(3)  # Labels in the rendered image.


@dataclass(frozen=True, eq=False)
class Container:
    size: tuple[float, float, float]  # [m] Inside, at the rim.
    pieces: tuple[Convex, ...]  # In its own frame, which is in the middle of its floor.
    is_plain: bool  # Whether `Workspace.bin` describes all of it.
    patchy_share: float = 0.0  # The share of its walls that gives no depth.

    def declared(self, T_world_container: np.ndarray) -> Workspace:
        yaw = np.arctan2(T_world_container[1, 0], T_world_container[0, 0])
        return Workspace.bin(T_world_container[:3, 3], self.size, _WALL, yaw)


@dataclass(frozen=True)
class Camera:
    T_world_camera: np.ndarray
    noise: float = 0.0  # 1 is the sensor model of docs/evaluation.md.
    ripple: float = 0.0  # [m] RMS.


@dataclass(frozen=True, eq=False)
class Cell:
    camera: Camera
    container: Container | None
    T_world_container: np.ndarray
    things: tuple[Convex, ...] = ()
    without_depth: tuple[Convex, ...] = ()

    @property
    def walls(self) -> list[Convex]:
        return [piece.moved(self.T_world_container) for piece in self.container.pieces] if self.container else []

    def view(self, rng: np.random.Generator) -> DepthView:
        groups = {_CONTAINER: self.walls, _THING: self.things, _NO_DEPTH: self.without_depth}
        pieces = [(piece, label) for label, group in groups.items() for piece in group]
        true_depth, label = cast(pieces, INTRINSICS, self.camera.T_world_camera, SHAPE)
        depth = add_sensor_noise(true_depth, self.camera.noise, rng) if self.camera.noise else true_depth
        depth = DepthFaults(ripple=self.camera.ripple).added_to(depth, true_depth, rng)
        if self.container and self.container.patchy_share:
            knots = rng.random(np.array(SHAPE) // _PATCH_PIXELS)
            patches = cv2.resize(knots, SHAPE[::-1], interpolation=cv2.INTER_CUBIC)
            depth[(label == _CONTAINER) & (patches < np.quantile(patches, self.container.patchy_share))] = 0
        depth[label == _NO_DEPTH] = 0
        return DepthView(depth, INTRINSICS, self.camera.T_world_camera)

    def shifted(self, x: float, y: float, yaw: float) -> "Cell":
        """The same cell with its container put back elsewhere, by so much in its own frame."""
        return replace(self, T_world_container=self.T_world_container @ pose(rotation_about(Z, yaw), (x, y, 0)))


def tote(size: tuple[float, float, float]) -> Container:
    return Container(size, tuple(map(box_piece, Workspace.bin((0, 0, 0), size, _WALL).fixtures)), is_plain=True)


def tub(size: tuple[float, float, float], rng: np.random.Generator) -> Container:
    """Its floor curves into sloping walls, which give patchy depth and may have ribs."""
    return Container(size, (*tote(size).pieces, *tub_lining(size, rng)), False, rng.uniform(0, 0.4))


def bucket(diameter: float, depth: float, taper: float) -> Container:
    """`taper` is how much smaller its radius is at the floor than at the rim [m]."""
    angles = np.array([-1, 1]) * np.pi / _STAVES
    radii = [(diameter / 2 - inset + out, z) for inset, z in ((taper, 0), (0, depth)) for out in (0, _WALL)]
    stave = Convex.around(np.array([(r * np.cos(angle), r * np.sin(angle), z) for r, z in radii for angle in angles]))
    staves = [stave.moved(pose(rotation_about(Z, 2 * np.pi * each / _STAVES))) for each in range(_STAVES)]
    return Container((diameter, diameter, depth), tuple(staves), is_plain=False)


def camera(rng: np.random.Generator, distances: tuple[float, float], most_tilt: float, yaw: float) -> Camera:
    """A camera aimed at the origin, whose image lies along this yaw. Most are noisy, and some ripple too."""
    azimuth = rng.uniform(0, 2 * np.pi)
    T = look_at((0, 0, 0), rng.uniform(*distances), rng.uniform(0, most_tilt), azimuth)
    T = T @ pose(rotation_about(Z, azimuth + np.pi / 2 - yaw))
    return Camera(T, rng.choice([0.0, 0.5, 1.0]), rng.choice([0.0, 0.0, 0.001, 0.002]))


def standing(rng: np.random.Generator, place: np.ndarray, widths: tuple[float, float], height: float) -> Convex:
    """A box or a cylinder that stands on the floor at this x and y."""
    length, width = rng.uniform(*widths, 2)
    shape = box([length, width, height]) if rng.random() < 0.5 else cylinder(width / 2, height, 24)
    return shape.moved(pose(rotation_about(Z, rng.uniform(0, np.pi)), (*place[:2], height / 2)))
