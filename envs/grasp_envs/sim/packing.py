"""Blocks that stand so close together that few of them can be grasped where they are."""

import numpy as np

from grasp_envs.geometry.convex import box, cylinder
from grasp_envs.geometry.transforms import Z, rotation_about, to_quaternion
from grasp_envs.objects.solid import Solid
from grasp_envs.sim.scene import Poses

_SIDES, _HEIGHTS, _GAPS = (0.025, 0.065), (0.02, 0.06), (0.001, 0.005)
_ROUND_SHARE, _LEVEL_SHARE = 0.2, 0.6
"""Of the blocks that are cylinders; and of the packs whose blocks are all equally tall."""
_OFF_CENTRE = 0.03


def packed_blocks(rng: np.random.Generator) -> tuple[tuple[Solid, ...], Poses]:
    """Two or three rows of two or three, turned and moved together."""
    solids, places, y = [], [], 0.0
    common_height = rng.uniform(*_HEIGHTS) if rng.random() < _LEVEL_SHARE else None
    for _ in range(rng.integers(2, 4)):
        depth, x = rng.uniform(*_SIDES), rng.uniform(0, _SIDES[0])
        for _ in range(rng.integers(2, 4)):
            is_round, height = rng.random() < _ROUND_SHARE, common_height or rng.uniform(*_HEIGHTS)
            width = depth if is_round else rng.uniform(*_SIDES)
            shape = cylinder(depth / 2, height, 16) if is_round else box([width, depth, height])
            solids.append(Solid.of("block", [shape]))
            places.append([x + width / 2, y + depth / 2, height / 2])
            x += width + rng.uniform(*_GAPS)
        y += depth + rng.uniform(*_GAPS)
    turn, shift = rotation_about(Z, rng.uniform(0, 2 * np.pi)), np.append(rng.uniform(-_OFF_CENTRE, _OFF_CENTRE, 2), 0)
    moved = (places - np.mean(places, axis=0) * (1, 1, 0)) @ turn.T + shift
    return tuple(solids), {number: np.array([*place, *to_quaternion(turn)]) for number, place in enumerate(moved)}
