"""Depth images of totes, rooms and tilted boxes, worked out analytically."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from grasp_envs.sim.cameras import add_sensor_noise
from grasping import DepthView, Workspace

SHAPE = (240, 320)
K = np.array([[300.0, 0, 159.5], [0, 300.0, 119.5], [0, 0, 1]])


def turn(axis, degrees):
    return Rotation.from_euler(axis, degrees, degrees=True).as_matrix()


def slab(centre, size, rotation=None):
    return np.array(centre, float), np.array(size, float), np.eye(3) if rotation is None else rotation


def camera(distance=0.7, tilt=0.0, azimuth=0.0, roll=0.0, target=(0, 0, 0)):
    """Degrees. With no roll, up in the image is up in the world."""
    T = np.eye(4)
    T[:3, :3] = turn("z", azimuth) @ turn("x", 180 + tilt) @ turn("z", roll)
    T[:3, 3] = target - distance * T[:3, 2]
    return T


def render(slabs, T, ground=0.0, scale=1):
    """Depth in metres, at `scale` times `SHAPE`, and its intrinsics. The ground is an endless plane at this z."""
    intrinsics = K * [[scale], [scale], [1]] + np.outer([1, 1, 0], [0, 0, (scale - 1) / 2])
    v, u = np.indices((SHAPE[0] * scale, SHAPE[1] * scale))
    rays = (T[:3, :3] @ np.linalg.inv(intrinsics) @ [u.ravel(), v.ravel(), np.ones(u.size)]).astype(np.float32)
    depth = np.where(rays[2] < -0.05, (ground - T[2, 3]) / np.minimum(rays[2], -0.05), np.inf)
    for centre, size, rotation in slabs:
        start, along = (T[:3, 3] - centre) @ rotation, rotation.T.astype(np.float32) @ rays + np.float32(1e-12)
        one, other = ((side * size / 2 - start).astype(np.float32)[:, None] / along for side in (-1, 1))
        enters, leaves = np.minimum(one, other).max(axis=0), np.maximum(one, other).min(axis=0)
        depth = np.where((enters <= leaves) & (enters > 0), np.minimum(enters, depth), depth)
    return depth.reshape(u.shape).astype(np.float32), intrinsics


@dataclass(frozen=True)
class Tote:
    size: tuple = (0.4, 0.3, 0.14)
    """Inside, at the floor."""
    centre: tuple = (0.0, 0.0, 0.006)
    """Of the inner floor."""
    degrees: float = 0.0
    wall: float = 0.006
    taper: float = 0.0
    """Degrees that the walls lean outward."""
    lip: float = 0.0
    fillet: float = 0.0
    """The radius by which the floor curves into the walls."""

    def declared(self, **options):
        return Workspace.bin(self.centre, self.size, self.wall, np.radians(self.degrees), **options)

    def placed(self, offset, size, rotation=None):
        """A slab that is given in the tote's frame."""
        own = turn("z", self.degrees)
        return slab(self.centre + own @ offset, size, own if rotation is None else own @ rotation)

    def walls(self):
        depth, flare, slabs = self.size[2], self.size[2] * np.tan(np.radians(self.taper)), []
        for quarter in range(4):
            R, out, length = turn("z", 90 * quarter), self.size[quarter % 2] / 2, self.size[1 - quarter % 2]
            size = (self.wall, length + 2 * (self.wall + flare), np.hypot(depth, flare))
            slabs.append(
                self.placed(R @ (out + (self.wall + flare) / 2, 0, depth / 2), size, R @ turn("y", self.taper))
            )
            if self.lip:
                middle = (out + flare + self.wall + self.lip / 2, 0, depth - 0.003)
                slabs.append(self.placed(R @ middle, (self.lip, size[1] + 2 * self.lip, 0.006), R))
            for degrees in range(9, 90, 18) if self.fillet else ():
                foot = out - self.fillet * np.tan(np.radians(45 - self.taper / 2))  # Where the curve leaves the floor.
                if degrees < 90 - self.taper:
                    sin, cos = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))
                    middle = (foot + (self.fillet + 0.002) * sin, 0, self.fillet - (self.fillet + 0.002) * cos)
                    size = (0.36 * self.fillet, length, 0.004)
                    slabs.append(self.placed(R @ middle, size, R @ turn("y", -degrees)))
        return slabs

    def slabs(self):
        floor = (self.size[0] + 2 * self.wall, self.size[1] + 2 * self.wall, 0.006)
        return [*self.walls(), self.placed((0, 0, -0.003), floor)]

    def contents(self, count, rng):
        """Boxes that lie and lean anywhere in it."""
        slabs = []
        for _ in range(count):
            size = rng.uniform((0.05, 0.03, 0.02), (0.15, 0.07, 0.05))
            rotation = turn("z", rng.uniform(0, 180)) @ turn("y", rng.choice([0, 0, rng.uniform(0, 40)]))
            half = np.abs(rotation) @ size / 2
            x, y = rng.uniform(-1, 1, 2) * np.maximum(np.array(self.size[:2]) / 2 - half[:2], 0)
            slabs.append(self.placed((x, y, half[2]), size, rotation))
        return slabs

    def load(self, height, gap=0.0, tilt=0.0):
        """One block that hides all of the floor but a strip `gap` wide."""
        size = (self.size[0] - gap, self.size[1], height)
        return self.placed((gap / 2, 0, height / 2), size, turn("y", tilt))


def bucket(diameter, depth, at=(0.0, 0.0), taper=0.0):
    """Staves around a floor at z = 0. `diameter` is that of the floor, and they lean out by `taper` degrees."""
    out, width = diameter / 2 + 0.002 + depth / 2 * np.tan(np.radians(taper)), (diameter / 2 + depth / 4) * 0.18
    return [
        slab(
            turn("z", each) @ (out, 0, depth / 2) + (*at, 0), (0.004, width, depth), turn("z", each) @ turn("y", taper)
        )
        for each in range(0, 360, 10)
    ]


def smooth_noise(shape, length, rng):
    """Waves of about this length in pixels, with a standard deviation of 1."""
    waves = gaussian_filter(rng.standard_normal(shape), length / 4)
    return (waves / waves.std()).astype(np.float32)


def photo(slabs, T, *, clear=(), patchy=(), noise=0.0, ripple=0.0, seed=0, **options):
    """A 640 × 480 view. `clear` slabs give no depth, and `patchy` ones give none in a third of their area."""
    rng = np.random.default_rng(seed)
    solid, intrinsics = render(slabs, T, scale=2)
    dark, glass = (render(each, T, ground=-9, scale=2)[0] for each in (patchy, clear))
    depth = np.minimum(solid, dark)
    is_lost = (glass < depth) | ((dark < solid) & (smooth_noise(depth.shape, 20, rng) > 0.43))
    if noise:
        depth = add_sensor_noise(depth, noise, rng)
    if ripple:
        depth = np.where(depth > 0, depth + ripple * smooth_noise(depth.shape, rng.uniform(20, 120), rng), 0)
    return DepthView(np.where(is_lost, 0, depth).astype(np.float32), intrinsics, T, **options)


def points_in(slabs):
    """A lattice of points that fills each slab."""
    steps = np.stack(np.meshgrid(*[np.linspace(-0.5, 0.5, count) for count in (3, 9, 7)]), axis=-1).reshape(-1, 3)
    return np.concatenate([centre + (steps * size) @ rotation.T for centre, size, rotation in slabs])


def distance_to(boxes, points):
    """From each point to the nearest of a workspace's boxes, along that box's axes; 0 within one."""
    local = [((points - box.center) @ turn("z", np.degrees(box.yaw)), np.array(box.size)) for box in boxes]
    return np.min([(np.abs(each) - size / 2).max(axis=1) for each, size in local], axis=0).clip(0)
