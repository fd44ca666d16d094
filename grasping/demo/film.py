"""`Film`: pictures of a simulated cell, taken as it works."""

import numpy as np

from grasp_envs.sim.bullet import STEP
from grasp_envs.sim.drawing import WALL_COLOUR, Camera
from grasp_envs.sim.scene import FIXTURE
from grasp_envs.sim.world import object_colour
from grasping.demo.simulation import ARM_LABEL, HAND_LABEL, SimulatedCell

_SECONDS_PER_FRAME = 0.5  # [s] Of the arm's time. A page shows a frame for a quarter of that.
_SHAPE = (320, 432)  # [pixels]
_COLOURS = {FIXTURE: WALL_COLOUR, ARM_LABEL: (0.86, 0.87, 0.9), HAND_LABEL: (0.32, 0.37, 0.47)}


class Film:
    """It sets itself up as the cell's `watch`."""

    def __init__(self, cell: SimulatedCell) -> None:
        self.frames: list[np.ndarray] = []
        self._cell, self._steps, distance = cell, 0, cell.layout.distance
        self._camera = Camera((0.45 * distance, -0.5 * distance, 0.6 * distance), 2.8 * distance, 0.85, 1.05, _SHAPE)
        cell.watch = self._count_step

    def take_picture(self) -> None:
        colours = {number: object_colour(number, is_obstacle=False) for number in self._cell.world.bodies}
        self.frames.append(self._camera.render(self._cell.pieces(), colours | _COLOURS))

    def _count_step(self) -> None:
        if self._steps % round(_SECONDS_PER_FRAME / STEP) == 0:
            self.take_picture()
        self._steps += 1
