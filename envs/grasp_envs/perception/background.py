"""`Background`: what a picture of the empty container showed. All of it is fixed, so none of it is ever a target.

`setup.empty_picture` measures one, and `perception.fusion` compares each frame with it.
"""

from dataclasses import dataclass, fields, replace

import cv2
import numpy as np

from grasp_envs.perception.height_map import CELL

_SAME_CAMERA = 0.05  # [m] A camera this near to one that took the picture is taken to be that one.
_FIT_CELLS = 3  # [cells] A tote is followed to within about this, so what lies this near to a wall is the wall.


@dataclass(frozen=True, eq=False)
class Background:
    """Maps of `CELL`-sized cells, indexed [y, x], with the container's middle in theirs and its floor at z = 0."""

    T_world_grid: np.ndarray
    """Where that frame was when the picture was taken."""
    height: np.ndarray
    """The surfaces that were seen, and 0 elsewhere [m]."""
    hidden: np.ndarray
    """How high the container may reach in the cells that were not seen, and 0 elsewhere [m]."""
    inside: np.ndarray
    """A mask of the cells in which things may be picked."""
    floor: np.ndarray
    """A mask of the cells on which a thing could lie. They must be seen before the container counts as empty."""
    moves: np.ndarray
    """A mask of the cells that move with the container. The others, such as the robot's base, stay where they are."""
    rim: float
    """The height of the container's rim, or 0 for a table [m]."""
    noise: float
    """The standard deviation of the floor's points about `height` [m]."""
    is_posed: bool
    """Whether the views had poses. If they had none, the world is the camera's own frame."""
    eyes: np.ndarray
    """The stated position (N, 3) of each camera."""
    corrections: np.ndarray
    """For each camera, the small transform (N, 4, 4) in its own frame that made the floor level."""

    def __eq__(self, other: object) -> bool:
        names = [each.name for each in fields(self)]
        return isinstance(other, Background) and all(np.array_equal(vars(self)[n], vars(other)[n]) for n in names)

    def __hash__(self) -> int:
        return hash(self.height.tobytes())

    def correction(self, T_world_camera: np.ndarray) -> np.ndarray:
        """What to multiply this pose by, on its right. A camera that took no part in the picture is left as it is."""
        distances = np.linalg.norm(self.eyes - T_world_camera[:3, 3], axis=1)
        return self.corrections[distances.argmin()] if distances.min() < _SAME_CAMERA else np.eye(4)

    def with_container_moved(self, T_old_new: np.ndarray) -> "Background":
        """The maps in the container's new frame. It stays in their middle, so it is all else that shifts."""
        middle = (np.array(self.height.shape[::-1]) - 1) / 2
        turn = T_old_new[:2, :2]
        old_from_new = np.column_stack([turn, middle + T_old_new[:2, 3] / CELL - turn @ middle])
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        others = cv2.warpAffine(self.height * ~self.moves, old_from_new, self.height.shape[::-1], flags=flags)
        height = np.maximum(self.height * self.moves, others)
        return replace(self, T_world_grid=self.T_world_grid @ T_old_new, height=height)

    @property
    def envelope(self) -> np.ndarray:
        """The height up to which a point in each cell may belong to the background, noise aside [m]."""
        return cv2.dilate(np.maximum(self.height, self.hidden), np.ones((2 * _FIT_CELLS + 1,) * 2, np.uint8))
