"""A scene's objects in the simulator, on the table or in its bin: dropping them in, and letting them settle."""

import colorsys
from collections.abc import Iterable, Sequence
from itertools import permutations

import numpy as np

from grasp_envs.geometry.convex import all_vertices
from grasp_envs.geometry.transforms import from_quaternion, unit
from grasp_envs.objects.solid import triangles_of
from grasp_envs.perception.fixtures import Box
from grasp_envs.perception.height_map import REACH
from grasp_envs.sim.bullet import CONTACT_BREAKING, SURFACE_FRICTION, Bullet, Part
from grasp_envs.sim.scene import FIXTURE, BinSize, Poses, Scene

MIN_MASS = 0.02  # [kg] Lighter objects are simulated at this. The solver cannot pass 20 N through less.

# Dropping objects in.
_DROP_RANGE = 0.08  # [m] On a table, objects are dropped this far from the middle at most, in x and in y.
_DROP_GAP = 0.005  # [m] An object is let go this far above what lies under it.
_DROP_STEPS = 56  # How long one object may settle before the next is dropped.
_REDROPS = 3  # How often objects that roll out of the workspace are dropped again.
_PILE_FENCE = 0.1  # [m] Half the side of the fence that holds a pile together while it is built.
_PILE_FENCE_HEIGHT = 0.5  # [m]
_BIN_FENCE_HEIGHT = 2.0  # [m] While a bin is filled, a fence continues its walls upwards, above any heap.
_RANDOM_TURNS = 20  # How many random orientations are tried on an object that must fit into a bin.
# Quaternions, before scaling, among which is every way to lay an object's three axes along the bin's.
_SQUARE_TURNS = sorted({*permutations((1, 0, 0, 0)), *permutations((1, 1, 0, 0)), (1, 1, 1, 1), (1, 1, 1, -1)})

# The share `contactBreakingThreshold` is fixed for a pair of shapes when the two first meet.
# With a small share a pad keeps one point and a small cube rocks out. With a large one a can rolls by itself.
_SETTLING = {"numSolverIterations": 20, "contactBreakingThreshold": 0.02}
_GRASPING = {"numSolverIterations": 70, "contactBreakingThreshold": CONTACT_BREAKING}
_ROLLING_RESISTANCE = {"linearDamping": 0.99, "angularDamping": 0.99999}  # The share of speed lost in a second.
_REST_SPEED = 0.004  # [m/s] An object is at rest if it moves more slowly than this along every axis.
_REST_SPIN = 0.15  # [rad/s] It must also turn more slowly than this about every axis.
_STEPS_PER_CHECK = 8  # Settling looks this often at whether all is at rest, and stops when it is so twice in a row.


class World:
    """The bodies of one scene. Objects go by their numbers in the scene, and `bodies` maps those to Bullet's ids."""

    def __init__(self, bullet: Bullet, scene: Scene, poses: Poses | None = None) -> None:
        """Build the scene with its objects at `poses`, or drop them in."""
        self.bullet, self.scene = bullet, scene
        self.table = bullet.reset()
        self.walls = [self._add_box(wall.center, wall.size, SURFACE_FRICTION) for wall in scene.workspace.fixtures]
        if scene.lining:
            self.walls.append(bullet.load([Part(scene.lining, 0.0, np.zeros(3))], fixed=True))
            bullet.changeDynamics(self.walls[-1], -1, lateralFriction=SURFACE_FRICTION)
        self.bodies: dict[int, int] = {}
        self._aside: dict[int, tuple[float, float]] = {}  # The objects that are set aside, each with its `span`.
        self._vertices = [all_vertices(solid.pieces) for solid in scene.solids]
        if poses is None and len(scene.arrangement or ()) == len(scene.solids):
            self._arrange(scene.arrangement or {})
            self.settle()
        elif poses is None:
            self._arrange(scene.arrangement or {})
            self._drop_all(np.random.default_rng([scene.seed, 0]))
        else:
            self._arrange(poses)
            self.settle(0)
            self.restore(poses)

    def add_fixture(self, box: Box) -> int:
        """Add a solid box that is no part of the scene, and return its body's id."""
        body = self._add_box(box.center, box.size, SURFACE_FRICTION)
        self.bullet.resetBasePositionAndOrientation(
            body, box.center, self.bullet.getQuaternionFromEuler((0, 0, box.yaw))
        )
        return body

    def poses(self) -> Poses:
        return {number: self.pose(number) for number in self.bodies}

    def pose(self, number: int) -> np.ndarray:
        return np.concatenate(self.bullet.getBasePositionAndOrientation(self.bodies[number]))

    def surfaces(self) -> dict[int, np.ndarray]:
        """Return each object's true surface, and the walls' under `FIXTURE`, as (T, 3, 3) in the world frame."""
        surfaces = {}
        if self.walls:
            surfaces[FIXTURE] = triangles_of(self.scene.container)
        for number, state in self.poses().items():
            surfaces[number] = self.scene.solids[number].triangles @ from_quaternion(state[3:]).T + state[:3]
        return surfaces

    def restore(self, poses: Poses) -> None:
        """Put objects there, asleep until the gripper comes near."""
        for number, state in poses.items():
            self._put(number, state)
            self.bullet.changeDynamics(self.bodies[number], -1, activationState=self.bullet.ACTIVATION_STATE_SLEEP)

    def set_aside(self, numbers: Iterable[int]) -> None:
        """Take objects out of the physics where they are. Sleep alone fails within about 10 cm of the gripper."""
        for number in set(numbers) - self._aside.keys():
            self.bullet.setCollisionFilterGroupMask(self.bodies[number], -1, 0, 0)
            self.bullet.changeDynamics(self.bodies[number], -1, activationState=self.bullet.ACTIVATION_STATE_SLEEP)
            self._aside[number] = self._span(number)

    def bring_back(self) -> None:
        """Return to the physics all objects that were set aside."""
        if self._aside:
            for number in sorted(self._aside):
                self.bullet.setCollisionFilterGroupMask(self.bodies[number], -1, 1, -1)
            self._aside = {}
            self.settle(0)

    def span(self, numbers: Iterable[int]) -> tuple[float, float]:
        """Return the lowest and the highest z of these objects, or zeros if there are none."""
        spans = [self._span(number) for number in numbers] or [(0.0, 0.0)]
        return min(low for low, _ in spans), max(high for _, high in spans)

    def _span(self, number: int) -> tuple[float, float]:
        if number in self._aside:
            return self._aside[number]
        position, quaternion = self.bullet.getBasePositionAndOrientation(self.bodies[number])
        heights = self._vertices[number] @ self.bullet.getMatrixFromQuaternion(quaternion)[6:]
        return position[2] + float(heights.min()), position[2] + float(heights.max())

    def height(self, number: int) -> float:
        """Return the z of an object's centre of mass."""
        return float(self.bullet.getBasePositionAndOrientation(self.bodies[number])[0][2])

    def remove(self, number: int) -> None:
        self.bullet.removeBody(self.bodies.pop(number))

    def settle(self, max_steps: int = 480) -> None:
        """Let things come to rest between attempts.

        Nothing is squeezed now, so the solver needs fewer iterations. Damping stands in for rolling resistance.
        It is off again in attempts, where it would steady a held object.
        """
        self.bullet.setPhysicsEngineParameter(**_SETTLING)
        for body in self.bodies.values():
            awake = self.bullet.ACTIVATION_STATE_WAKE_UP
            self.bullet.changeDynamics(body, -1, activationState=awake, **_ROLLING_RESISTANCE)
        self.bullet.performCollisionDetection()
        calm = 0
        for _ in range(max_steps // _STEPS_PER_CHECK):
            self.bullet.step(_STEPS_PER_CHECK)
            calm = calm + 1 if all(map(self._is_at_rest, self.bodies)) else 0
            if calm == 2:
                break
        self.bullet.setPhysicsEngineParameter(**_GRASPING)
        for body in self.bodies.values():
            self.bullet.changeDynamics(body, -1, linearDamping=0.0, angularDamping=0.0)

    def outside(self) -> list[int]:
        """Return the objects whose centre is beyond the bin's walls, or out of reach on the table."""
        reach = np.divide(self.scene.bin[:2], 2) if self.scene.bin else REACH
        return [number for number, state in self.poses().items() if (np.abs(state[:2]) > reach).any()]

    def _put(self, number: int, state: np.ndarray) -> None:
        self.bullet.resetBasePositionAndOrientation(self.bodies[number], state[:3], state[3:])

    def _is_at_rest(self, number: int) -> bool:
        linear, angular = self.bullet.getBaseVelocity(self.bodies[number])
        return max(map(abs, linear)) < _REST_SPEED and max(map(abs, angular)) < _REST_SPIN

    def _add(self, number: int) -> None:
        solid = self.scene.solids[number]
        mass = max(solid.mass, MIN_MASS)
        body = self.bodies[number] = self.bullet.load([Part(solid.pieces, mass, mass * solid.gyration)], fixed=False)
        # Anchors stop the solver's numerical creep. A contact still slides once it needs more than friction gives.
        self.bullet.changeDynamics(body, -1, lateralFriction=self.scene.friction / SURFACE_FRICTION, frictionAnchor=1)
        if self.bullet.gui:
            colour = object_colour(number, number in self.scene.obstacles)
            self.bullet.changeVisualShape(body, -1, rgbaColor=(*colour, 1))

    def _arrange(self, poses: Poses) -> None:
        for number, state in poses.items():
            self._add(number)
            self._put(number, state)

    def _drop_all(self, rng: np.random.Generator) -> None:
        fence = self._build_fence() if self.scene.pile or self.scene.bin else []
        for number in range(len(self.bodies), len(self.scene.solids)):
            self._drop(number, rng)
        if fence:
            self.settle(240)
        for wall in fence:
            self.bullet.removeBody(wall)
        self.settle()
        for _ in range(_REDROPS):  # What rolls off before the first attempt gets another drop.
            if not (strays := self.outside()):
                break
            for number in strays:
                self._drop(number, rng)
            self.settle()

    def _drop(self, number: int, rng: np.random.Generator) -> None:
        size = self.scene.bin
        quaternion = _turn_that_fits(self._vertices[number], size, rng) if size else unit(rng.normal(size=4))
        points = self._vertices[number] @ from_quaternion(quaternion).T
        low, high = points.min(axis=0), points.max(axis=0)
        xy = self._drop_place(low[:2], high[:2], rng)
        below = 0.0
        for other, body in self.bodies.items():
            start, end = np.array(self.bullet.getAABB(body))
            if other != number and (start[:2] < xy + high[:2]).all() and (end[:2] > xy + low[:2]).all():
                below = max(below, self.span([other])[1])
        if number not in self.bodies:
            self._add(number)
        self._put(number, np.array([*xy, below - low[2] + _DROP_GAP, *quaternion]))
        self.settle(_DROP_STEPS)

    def _drop_place(self, low: np.ndarray, high: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw x and y for an object that reaches from `low` to `high` around its centre."""
        if self.scene.bin:
            size = np.array(self.scene.bin[:2])
            return -size / 2 - low + rng.random(2) * (size - (high - low))
        xy = rng.uniform(-_DROP_RANGE, _DROP_RANGE, 2)
        return (
            np.clip(xy, np.minimum(-_PILE_FENCE - low, 0), np.maximum(_PILE_FENCE - high, 0)) if self.scene.pile else xy
        )

    def _build_fence(self) -> list[int]:
        size = self.scene.bin
        x, y = (size[0] / 2, size[1] / 2) if size else (_PILE_FENCE, _PILE_FENCE)
        height = _BIN_FENCE_HEIGHT if size else _PILE_FENCE_HEIGHT
        side = max(0.4, 2 * x, 2 * y)
        places = [(i * (x + side / 2), j * (y + side / 2), height / 2) for i, j in ((1, 0), (-1, 0), (0, 1), (0, -1))]
        return [self._add_box(place, (side, side, height), friction=0.0, opacity=0.1) for place in places]

    def _add_box(self, centre: Sequence[float], size: Sequence[float], friction: float, opacity: float = 0.5) -> int:
        shape = self.bullet.createCollisionShape(self.bullet.GEOM_BOX, halfExtents=[side / 2 for side in size])
        body = self.bullet.createMultiBody(0, shape, basePosition=centre, useMaximalCoordinates=True)
        self.bullet.changeDynamics(body, -1, lateralFriction=friction)
        if self.bullet.gui:
            self.bullet.changeVisualShape(body, -1, rgbaColor=(1, 1, 1, opacity))
        return int(body)


def object_colour(number: int, is_obstacle: bool) -> tuple[float, float, float]:
    """Obstacles are grey. Other objects' hues are a golden angle apart, so that they are easy to tell apart."""
    return (0.3, 0.3, 0.32) if is_obstacle else colorsys.hsv_to_rgb((0.05 + 0.382 * number) % 1, 0.6, 0.9)


def _turn_that_fits(vertices: np.ndarray, size: BinSize, rng: np.random.Generator) -> np.ndarray:
    """Draw a quaternion that lets an object pass between the walls, or else take the square one with most room."""

    def room(quaternion: np.ndarray) -> float:
        return float((size[:2] - np.ptp(vertices @ from_quaternion(quaternion).T, axis=0)[:2]).min())

    for _ in range(_RANDOM_TURNS):
        if room(quaternion := unit(rng.normal(size=4))) > 0:
            return quaternion
    return max((unit(np.array(turn, float)) for turn in _SQUARE_TURNS), key=room)
