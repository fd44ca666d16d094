"""A suction cup in the simulator. It holds what it seals on, until the load is more than the vacuum bears.

Start reading at `Cup`. `find_seal` decides whether it takes hold, `Bellows` carry the object, and `bears` decides
whether it lets go. docs/suction.md states the rules.
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from grasp_envs.geometry.transforms import apply, from_quaternion, inverse, pose, to_rpy, unit
from grasp_envs.grippers.cups import BELLOWS_STROKE
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.sim.arm import Arm
from grasp_envs.sim.bullet import STEP, Bullet, Part
from grasp_envs.sim.world import World

# --- Holding ---

LIP_FRICTION = 0.5  # The coefficient between the lip and any object.
_CUSHION_SECONDS = 0.05  # [s] Air takes time to leak in, so loads are averaged over this long.
_FULL_STRETCH = 0.005  # [m] How far the bellows stretch under the whole holding force.
_FULL_BEND = 0.05  # [rad] How far they bend under the whole peeling moment.
_PRELOAD = 0.05  # Below this share of the whole load, they neither stretch nor bend.
_DAMPING_SECONDS = 0.01  # [s] Damping over stiffness. It gives rubber's loss of a quarter at the shake's 4 Hz.


class Cup(Arm):
    """A cup on the arm. Only its rigid parts collide: until it seals, the bellows give way and push on nothing."""

    def __init__(self, bullet: Bullet, gripper: Gripper, tilts: bool = False, links: Sequence[Part] = ()) -> None:
        super().__init__(bullet, gripper, tilts, links)
        self.load()
        self._hold: tuple[Seal, Bellows] | None = None
        self._loads: deque[np.ndarray] = deque(maxlen=round(_CUSHION_SECONDS / STEP))

    @property
    def held(self) -> int | None:
        """The number of the object that it holds."""
        return self._hold[0].body if self._hold else None

    @property
    def force_on_load(self) -> np.ndarray:
        """What its bellows put on the object in the last step, in the world frame [N]."""
        return np.array(self._loads[-1][0]) if self._hold and self._loads else np.zeros(3)

    def suck(self, world: World, T_world_grasp: np.ndarray) -> None:
        """Take hold of whatever the cup seals on at this pose."""
        seal = find_seal(world.surfaces(), T_world_grasp, self.gripper.max_width)
        if seal and seal.body in world.bodies:
            self._hold = seal, Bellows(self, world, seal)
            self._loads.clear()

    def bear_load(self) -> None:
        """Let the object go if its load has become too much. Call this after each step."""
        if self._hold is None:
            return
        seal, bellows = self._hold
        self._loads.append(bellows.load())
        force, moment = np.mean(self._loads, axis=0)
        if bears(force, moment, seal.normal, self.gripper.force, self.gripper.max_width / 2):
            bellows.flex()
        else:
            self.release()

    def release(self) -> None:
        if self._hold:
            self._hold[1].remove()
            self._hold = None

    def joints(self) -> dict[str, float]:
        return {}


def bears(force: np.ndarray, moment: np.ndarray, normal: np.ndarray, vacuum: float, radius: float) -> bool:
    """Whether a cup can put this force and moment on an object. `normal` points out of the object's surface.

    What the pull leaves of the vacuum's force presses the lip on. That must keep it from tipping about its edge, and
    its friction must keep it from sliding and twisting.
    """
    pull, twist = force @ normal, moment @ normal
    pressing = vacuum - pull
    peel, shear = np.linalg.norm(moment - twist * normal), np.linalg.norm(force - pull * normal)
    return bool(peel <= pressing * radius and math.hypot(shear, twist / radius) <= LIP_FRICTION * pressing)


class Bellows:
    """A spring between the tool and an object.

    It is two of Bullet's joints, which may use only the force and the moment that the spring has at present. Unlike a
    force that is applied from outside, this stays stable for the lightest object.
    """

    def __init__(self, arm: Arm, world: World, seal: "Seal") -> None:
        self._arm, self._world, self._seal = arm, world, seal
        bullet = arm.bullet
        body = world.bodies[seal.body]
        T_world_object = self._T_world_object()
        T_base_world = inverse(arm.T_world_base())
        self._in_base = apply(T_base_world, seal.point)
        self._in_object = apply(inverse(T_world_object), seal.point)
        # The joints get the object's own axes, since Bullet misreads any other frame on a body that has no links.
        self._R_world_joint = T_world_object[:3, :3]
        turn = bullet.getQuaternionFromEuler(to_rpy(T_base_world[:3, :3] @ self._R_world_joint))
        bullet.changeDynamics(body, -1, activationState=bullet.ACTIVATION_STATE_WAKE_UP)
        self._pin, self._weld = (
            bullet.createConstraint(arm.id, arm.palm, body, -1, kind, (0, 0, 0), self._in_base, self._in_object, turn)
            for kind in (bullet.JOINT_POINT2POINT, bullet.JOINT_FIXED)
        )
        self._strains = np.zeros(2)
        self.flex()

    def flex(self) -> None:
        """Set its force and its moment for the next step."""
        bullet, gripper = self._arm.bullet, self._arm.gripper
        T_world_object = self._T_world_object()
        stretch = math.dist(apply(self._arm.T_world_base(), self._in_base), apply(T_world_object, self._in_object))
        bend = math.acos(min(((self._R_world_joint * T_world_object[:3, :3]).sum() - 1) / 2, 1.0))
        before = self._strains
        self._strains = np.array([stretch / _FULL_STRETCH, bend / _FULL_BEND])
        shares = _PRELOAD + np.maximum(self._strains + (self._strains - before) * _DAMPING_SECONDS / STEP, 0)
        bullet.changeConstraint(self._pin, maxForce=shares[0] * gripper.force)
        bullet.changeConstraint(self._weld, maxForce=shares[1] * gripper.force * gripper.max_width / 2)

    def load(self) -> np.ndarray:
        """Return the force and the moment that it put on the object in the last step, (2, 3) in the world frame."""
        pin, weld = (np.array(self._arm.bullet.getConstraintState(joint)) for joint in (self._pin, self._weld))
        return np.array([pin[:3] - weld[:3], -self._R_world_joint @ weld[3:]])  # Bullet counts the two oppositely.

    def remove(self) -> None:
        for joint in (self._pin, self._weld):
            self._arm.bullet.removeConstraint(joint)

    def _T_world_object(self) -> np.ndarray:
        state = self._world.pose(self._seal.body)
        return pose(from_quaternion(state[3:]), state[:3])


# --- Sealing, after Dex-Net 3.0: rays around and inside the lip are cast on the objects' true surfaces ---

_LIP_RAYS = 32  # How many rays are cast around the lip.
MAX_STRETCH = 0.15  # The share by which the lip can stretch between two neighbouring rays.
MAX_SLOPE = math.radians(30)  # How far the surface may be from square to the cup.
MAX_GAP = 0.002  # [m] The air that rushes in draws the bellows out across a mean gap this wide, and no wider.
_INNER_SPACING = 1 / 5  # [radii] The distance between the rays that look for holes inside the lip.

# Where the rays are cast, for a cup of radius 1.
_ANGLES = np.arange(_LIP_RAYS) * 2 * np.pi / _LIP_RAYS
_LIP = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_SQUARE = np.mgrid[-1:1.001:_INNER_SPACING, -1:1.001:_INNER_SPACING].reshape(2, -1).T
_INSIDE = _SQUARE[np.linalg.norm(_SQUARE, axis=1) < 1 - _INNER_SPACING / 2]


class Seal(NamedTuple):
    """Where a cup has sealed on an object, in the world frame."""

    body: int
    """The object's number."""
    point: np.ndarray
    """The middle of the sealed lip."""
    normal: np.ndarray
    """The direction out of the surface there."""


def find_seal(surfaces: Mapping[int, np.ndarray], T_world_grasp: np.ndarray, diameter: float) -> Seal | None:
    """Return the seal that a cup makes at this pose, or None. `surfaces` has each body's triangles, (T, 3, 3)."""
    radius = diameter / 2
    rays = radius * np.vstack([_LIP, _INSIDE])
    T_grasp_world = inverse(T_world_grasp)
    tops = np.array([_top_heights(apply(T_grasp_world, triangles), rays) for triangles in surfaces.values()])
    heights, bodies = tops.max(axis=0), tops.argmax(axis=0)
    if not np.isfinite(heights).all() or (bodies != bodies[0]).any():
        return None  # Over an edge or a hole, or on two things.
    # Fit a plane to the lip: its mean height, and its gradient.
    lip = heights[:_LIP_RAYS]
    level = lip.mean()
    gradient = lip @ _LIP * (2 / _LIP_RAYS / radius)
    span = 2 * radius * math.sin(math.pi / _LIP_RAYS)
    stretch = np.hypot(span, lip - np.roll(lip, 1)).max() / span - 1
    pit = (level + rays @ gradient - heights).max()  # Deep enough, it is a hole that the rays meet at a slant.
    is_reached = -MAX_GAP <= level <= BELLOWS_STROKE * diameter
    if not is_reached or stretch > MAX_STRETCH or math.atan(np.linalg.norm(gradient)) > MAX_SLOPE or pit > radius:
        return None
    normal = T_world_grasp[:3, :3] @ unit(np.append(-gradient, 1.0))
    return Seal(list(surfaces)[bodies[0]], apply(T_world_grasp, np.array([0.0, 0.0, level])), normal)


def _top_heights(triangles: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """Return the highest z of the triangles at each x and y, and minus infinity where there is none."""
    flat = triangles[..., :2]
    is_near = ((flat.min(axis=1) <= xy.max(axis=0)) & (flat.max(axis=1) >= xy.min(axis=0))).all(axis=1)
    triangles = triangles[is_near]
    corners = triangles[None, ..., :2] - xy[:, None, None]  # (rays, T, 3, 2)
    after, before = np.roll(corners, -1, axis=2), np.roll(corners, 1, axis=2)
    areas = after[..., 0] * before[..., 1] - after[..., 1] * before[..., 0]  # Opposite each corner.
    with np.errstate(divide="ignore", invalid="ignore"):  # An upright triangle has no area, and is never hit.
        weights = areas / areas.sum(axis=2, keepdims=True)
        is_hit = (weights >= -1e-9).all(axis=2) & (np.abs(areas.sum(axis=2)) > 1e-12)
        return np.where(is_hit, (weights * triangles[..., 2]).sum(axis=2), -np.inf).max(axis=1, initial=-np.inf)
