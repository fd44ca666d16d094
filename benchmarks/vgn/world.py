"""The table and the objects on it."""

from pathlib import Path
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from grasp_envs.errors import require
from grasp_envs.sim.bullet import Bullet

Kind = Literal["packed", "pile"]
RATE = 240
"""Steps a second."""
SIDE, TABLE = 0.3, 0.05
"""The workspace is the cube from 0 to `SIDE`, and the table's top is at z = `TABLE` [m]."""
TABLE_CENTRE = (SIDE / 2, SIDE / 2, TABLE)
_SOLVER_ITERATIONS = 150
_CONTACT_BREAKING = 0.02  # Bullet's default. All clients in a process share it, and our own simulator changes it.
_OBJECTS, _PACKING_TRIES = 5, 12
_SETTLE_STEPS, _SETTLE_SECONDS, _AT_REST = 60, 2, 0.01
_DROP_HEIGHT = 0.2
_STANDING_GAP = 0.002
"""Between the table and an object that is stood on it [m]."""


class World:
    """`files` holds the benchmark's folders setup, packed and pile."""

    def __init__(self, bullet: Bullet, files: Path, kind: Kind, rng: np.random.Generator) -> None:
        self.bullet, self.files = bullet, files
        self.objects: list[int] = []
        bullet.resetSimulation()
        bullet.setGravity(0, 0, -9.81)
        bullet.setPhysicsEngineParameter(
            fixedTimeStep=1 / RATE,
            numSolverIterations=_SOLVER_ITERATIONS,
            deterministicOverlappingPairs=1,
            contactBreakingThreshold=_CONTACT_BREAKING,
        )
        table = bullet.loadURDF(str(files / "setup/plane.urdf"), TABLE_CENTRE)
        bullet.changeVisualShape(table, -1, rgbaColor=(0, 0, 0, 0))  # The cameras work out its depth, which is faster.
        models = sorted((files / kind).glob("*.urdf"))
        require(models, f"{files / kind} holds no .urdf files.")
        if kind == "pile":
            self._drop(models, rng)
        else:
            self._pack(models, rng)
        self.settle()

    def settle(self) -> None:
        """Wait until all is at rest. What has left the workspace is deleted, and the rest settles again."""
        while True:
            self._wait()
            places = {body: self.bullet.getBasePositionAndOrientation(body)[0] for body in self.objects}
            outside = [body for body, place in places.items() if min(place) < 0 or max(place) > SIDE]
            if not outside:
                return
            for body in outside:
                self.remove(body)

    def remove(self, body: int) -> None:
        self.bullet.removeBody(body)
        self.objects.remove(body)

    def _wait(self) -> None:
        for _ in range(_SETTLE_SECONDS * RATE // _SETTLE_STEPS):
            self.bullet.step(_SETTLE_STEPS)
            if all(np.linalg.norm(self.bullet.getBaseVelocity(body)) < _AT_REST for body in self.objects):
                return

    def _add(self, model: Path, position: tuple[float, ...], turn: Rotation, scale: float) -> int:
        self.objects.append(self.bullet.loadURDF(str(model), position, turn.as_quat(), globalScaling=scale))
        return self.objects[-1]

    def _drop(self, models: list[Path], rng: np.random.Generator) -> None:
        box = self.bullet.loadURDF(str(self.files / "setup/box.urdf"), (0.02, 0.02, TABLE), globalScaling=1.3)
        for _ in range(_OBJECTS):
            position = (*rng.uniform(0.1, 0.2, 2), TABLE + _DROP_HEIGHT)
            turn = Rotation.from_quat(rng.normal(size=4))
            self._add(models[rng.integers(len(models))], position, turn, scale=rng.uniform(0.8, 1.0))
            self._wait()
        self.bullet.removeBody(box)

    def _pack(self, models: list[Path], rng: np.random.Generator) -> None:
        bullet = self.bullet
        for _ in range(_PACKING_TRIES):
            (x, y), turn = rng.uniform(0.08, 0.22, 2), Rotation.from_euler("z", rng.uniform(0, 2 * np.pi))
            body = self._add(models[rng.integers(len(models))], (x, y, 0.0), turn, scale=rng.uniform(0.7, 0.9))
            lowest = bullet.getAABB(body)[0][2]
            bullet.resetBasePositionAndOrientation(body, (x, y, TABLE + _STANDING_GAP - lowest), turn.as_quat())
            bullet.performCollisionDetection()
            if any(contact[2] in self.objects for contact in bullet.getContactPoints(body)):
                self.remove(body)
            if len(self.objects) == _OBJECTS:
                return
