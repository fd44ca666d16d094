"""A thin, quiet layer over one PyBullet client. Start reading at `Bullet`."""

import contextlib
import ctypes
import functools
import math
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from grasp_envs.geometry.convex import Convex
from grasp_envs.geometry.transforms import to_rpy

GRAVITY = 9.81  # [m/s²]
STEP = 1 / 240  # [s] One step of the physics, as is PyBullet's default.
FRICTION = 0.6  # The coefficient between any two surfaces, unless a scene varies it.
SURFACE_FRICTION = math.sqrt(FRICTION)  # Bullet multiplies the coefficients of two surfaces, so each gets the root.
CONTACT_BREAKING = 0.1  # Bullet keeps a pair's contact points within this share of the smaller shape's radius.
_GUI_SLOWDOWN = 3  # A window plays this many times slower than real time, so that the eye can follow.

# The fields of a contact, as `getContactPoints` and `getClosestPoints` return it.
CONTACT_OTHER_BODY = 2  # The id of the body that is touched.
CONTACT_LINK = 3  # The link that touches it.
CONTACT_NORMAL = 7  # It points from the body that is touched to the one that touches it.
CONTACT_DISTANCE = 8  # The gap, which is negative for an overlap [m].
CONTACT_FORCE = 9  # The normal force [N].


@dataclass(frozen=True, eq=False)
class Part:
    """One link of a body to load. Its centre of mass is at `centre`, with principal axes along its own."""

    pieces: Sequence[Convex]
    mass: float
    inertia: np.ndarray
    centre: np.ndarray = field(default_factory=lambda: np.zeros(3))
    parent: int = -1
    kind: str = "fixed"
    T_parent_part: np.ndarray = field(default_factory=lambda: np.eye(4))
    axis: np.ndarray = field(default_factory=lambda: np.ones(3))


class Bullet:
    """PyBullet's functions and constants as attributes, bound to this client."""

    def __init__(self, gui: bool = False) -> None:
        self.gui = gui
        with _captured_output():
            import pybullet

            self._api = pybullet
            self._client = pybullet.connect(pybullet.GUI if gui else pybullet.DIRECT)
        if gui:
            self.configureDebugVisualizer(self.COV_ENABLE_GUI, 0)
            self.configureDebugVisualizer(self.COV_ENABLE_SHADOWS, 0)
            self.resetDebugVisualizerCamera(0.4, 35, -30, (0, 0, 0.08))

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._api, name)
        if callable(value):
            value = functools.partial(value, physicsClientId=self._client)
        setattr(self, name, value)
        return value

    def reset(self) -> int:
        """Make an empty world, and return its table's id. Only a full reset gives repeatable results and no leak."""
        self.resetSimulation()
        self.setGravity(0, 0, -GRAVITY)
        self.setPhysicsEngineParameter(
            fixedTimeStep=STEP,
            contactERP=0.5,
            contactBreakingThreshold=CONTACT_BREAKING,  # It is the whole process's, and outlasts the reset.
            deterministicOverlappingPairs=1,
            enableFileCaching=0,
        )
        top = -1
        if self.gui:
            self.removeAllUserDebugItems()
            top = self.createVisualShape(self.GEOM_BOX, halfExtents=(0.3, 0.3, 1e-4), rgbaColor=(0.85, 0.8, 0.7, 1))
        table = self.createMultiBody(0, self.createCollisionShape(self.GEOM_PLANE), top, useMaximalCoordinates=True)
        self.changeDynamics(table, -1, lateralFriction=SURFACE_FRICTION)
        return int(table)

    def step(self, count: int = 1) -> None:
        for _ in range(count):
            self.stepSimulation()
            if self.gui:
                time.sleep(STEP * _GUI_SLOWDOWN)

    def load(self, parts: Sequence[Part], fixed: bool) -> int:
        """Load a body, and return its id. Its parts must be in depth-first order, and part i becomes link i - 1."""
        # PyBullet takes a shape of several convex pieces only from a file.
        with tempfile.TemporaryDirectory(prefix="grasping-") as folder, _captured_output() as chatter:
            for number, part in enumerate(parts):
                if part.pieces:
                    Path(folder, f"{number}.obj").write_text(_obj(part.pieces))
            path = Path(folder, "body.urdf")
            path.write_text(_urdf(parts))
            try:
                may_sleep = 0 if fixed else self.URDF_ENABLE_SLEEPING
                body = self.loadURDF(
                    str(path),
                    useFixedBase=fixed,
                    useMaximalCoordinates=len(parts) == 1,
                    flags=self.URDF_USE_INERTIA_FROM_FILE | may_sleep,
                )
            except self._api.error as error:
                _flush_c_streams()
                chatter.seek(0)
                raise RuntimeError(f"PyBullet refused a body: {chatter.read().decode(errors='replace')}") from error
        return int(body)

    def limit_joint(self, body: int, link: int, travel: float) -> None:
        """Give a joint end stops at 0 and at `travel`, which may be negative [m or rad]."""
        lower, upper = sorted([0.0, travel])
        self.changeDynamics(body, link, jointLowerLimit=lower, jointUpperLimit=upper)

    def forget_contacts(self, body: int) -> None:
        """Make the next step find this body's contacts anew.

        Bullet keeps a contact's normal as it was in the world when the contact was made. Once a hand has turned with
        its load, such normals point into the load, and glue it to fingers that try to open.
        """
        self.setCollisionFilterPair(body, body, -1, -1, True)  # It changes no filter, but drops what is cached.

    def close(self) -> None:
        with _captured_output():
            self.disconnect()


def _obj(pieces: Sequence[Convex]) -> str:
    """Write the pieces as the objects of one OBJ file. One `%` formats all of a piece's rows at once."""
    text = ""
    first = 1  # The number of the piece's first vertex.
    for piece in pieces:
        text += "o piece\n" + "v %.6f %.6f %.6f\n" * len(piece.core) % tuple(piece.core.ravel().tolist())
        text += "f %d %d %d\n" * len(piece.triangles) % tuple((piece.triangles + first).ravel().tolist())
        first += len(piece.core)
    return text


def _urdf(parts: Sequence[Part]) -> str:
    def words(values: Sequence[float] | np.ndarray) -> str:
        return " ".join(f"{value:.9g}" for value in values)

    text = '<robot name="body">'
    for i, part in enumerate(parts):
        x, y, z = part.inertia
        shape = f'<collision><geometry><mesh filename="{i}.obj"/></geometry></collision>' if part.pieces else ""
        text += (
            f'<link name="l{i:03}">{shape}<inertial><origin xyz="{words(part.centre)}"/><mass value="{part.mass}"/>'
            f'<inertia ixx="{x}" iyy="{y}" izz="{z}" ixy="0" ixz="0" iyz="0"/></inertial></link>'
        )
        if i:
            T = part.T_parent_part
            text += (
                f'<joint name="j{i:03}" type="{part.kind}"><parent link="l{part.parent:03}"/><child link="l{i:03}"/>'
                f'<origin xyz="{words(T[:3, 3])}" rpy="{words(to_rpy(T[:3, :3]))}"/><axis xyz="{words(part.axis)}"/>'
                '<limit lower="1" upper="-1" effort="0" velocity="0"/></joint>'  # No limits: the motors keep them.
            )
    return text + "</robot>"


@contextlib.contextmanager
def _captured_output() -> Iterator[IO[bytes]]:
    """Send what C code prints on either descriptor to a file."""
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with tempfile.TemporaryFile() as file:
        try:
            for descriptor in saved:
                os.dup2(file.fileno(), descriptor)
            yield file
        finally:
            _flush_c_streams()
            for descriptor, original in saved.items():
                os.dup2(original, descriptor)
                os.close(original)


def _flush_c_streams() -> None:
    if os.name == "posix":
        ctypes.CDLL(None).fflush(None)


def force_of(contact: tuple[Any, ...]) -> np.ndarray:
    """The force of one of `getContactPoints` on the body that touches: along its normal, and by friction [N]."""
    normal, _, pressing, friction, tangent, other_friction, other_tangent = contact[CONTACT_NORMAL:]
    return np.asarray(np.dot((pressing, friction, other_friction), (normal, tangent, other_tangent)))
