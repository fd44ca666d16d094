"""Training scenes that are more than a heap in a plain box: goods in rows or stacks, and tubs that are not square."""

from collections.abc import Sequence

import numpy as np

from grasp_envs.geometry.convex import Convex, all_vertices, box, cylinder
from grasp_envs.geometry.transforms import Z, pose, rotation_about, to_quaternion
from grasp_envs.objects.solid import Solid
from grasp_envs.sim.scene import BinSize, Poses

# --- Goods in rows ---

_GOODS_GAPS = (0.001, 0.008)  # [m] The range of the gaps in a pack, most of which are too narrow for a finger.
_WIDE_GAP_SHARE = 0.25  # In this share of the packs the gaps are three times as wide.
_MAX_IN_ROW = 3  # A pack has up to so many rows, each of up to so many.
_FLAT_SHARE = 0.6  # This share of the packs lie on their largest face.


def packed_goods(solid: Solid, room: Sequence[float], rng: np.random.Generator) -> Poses:
    """Draw the poses of copies of one object in rows, somewhere within the x and y of `room` around the origin.

    There are none if not even one fits. Objects lie square to their principal axes, so a box lies on a face.
    """
    lying = _with_axes(np.argsort(-solid.sides) if rng.random() < _FLAT_SHARE else rng.permutation(3))
    corners = all_vertices(solid.pieces) @ lying.T
    low, sides = corners.min(axis=0), np.ptp(corners, axis=0)
    pitch = sides[:2] + rng.uniform(*_GOODS_GAPS, 2) * (3 if rng.random() < _WIDE_GAP_SHARE else 1)
    counts = np.minimum(rng.integers([1, 2], _MAX_IN_ROW + 1), np.divide(room[:2], pitch).astype(int))
    extent = counts * pitch
    # A small pack may lie at any angle. A large one lies along the walls, and often against them.
    is_free = np.linalg.norm(extent) < min(room[:2])
    turn = rotation_about(Z, rng.uniform(0, np.pi) if is_free else 0.0)
    slack = (room[:2] - np.abs(turn[:2, :2]) @ extent) / 2
    middle = np.append(slack * rng.uniform(-1.5, 1.5, 2).clip(-1, 1), 0)
    places = [
        np.append((np.array(cell) + 0.5) * pitch - (extent + sides[:2]) / 2, 0) - low for cell in np.ndindex(*counts)
    ]
    return {n: np.array([*(middle + turn @ place), *to_quaternion(turn @ lying)]) for n, place in enumerate(places)}


def _with_axes(order: np.ndarray) -> np.ndarray:
    """The rotation that lays an object's axes, in this order, along x, y and z."""
    rotation = np.eye(3)[order]
    rotation[0] *= np.linalg.det(rotation)
    return np.asarray(rotation)


# --- Goods in stacks ---

_STACK_SLACK = 0.15  # [lengths of the article below] How far off its middle the next one usually lies.
_STACK_GAP = 0.001  # [m] Each starts this far above the one below, and then settles.


def stacked_goods(solids: Sequence[Solid], room: Sequence[float], rng: np.random.Generator) -> Poses:
    """Draw poses in which each object lies flat across the one before it, within the x and y of `room`.

    The stack ends before the first object that does not fit.
    """
    poses, place, height = {}, rng.uniform(-0.5, 0.5, 2) * room[:2], 0.0
    for number, solid in enumerate(solids):
        rotation = rotation_about(Z, rng.uniform(0, 2 * np.pi)) @ _with_axes(np.argsort(-solid.sides))
        corners = all_vertices(solid.pieces) @ rotation.T
        low, high = corners.min(axis=0), corners.max(axis=0)
        if ((high - low)[:2] > room[:2]).any():
            break
        place = place.clip(-np.divide(room[:2], 2) - low[:2], np.divide(room[:2], 2) - high[:2])
        poses[number] = np.array([*place, height - low[2], *to_quaternion(rotation)])
        longest = rotation[:2, solid.sides.argmax()] * solid.sides.max()
        place, height = place + rng.normal(0, _STACK_SLACK) * longest, height + high[2] - low[2] + _STACK_GAP
    return poses


# --- Tubs ---

_DRAFTS = (0.0, 0.22)  # How far a wall leans outwards for each metre of its height.
_FILLETS = (0.01, 0.05)  # [m] The radius by which the floor curves into the walls.
_FILLET_FACES = 3  # The flat faces that stand for that curve.
_RIB_SHARE = 0.4  # The share of tubs with upright ribs on their long walls.
_RIB_SIDES = (0.005, 0.016)  # [m] The range of a rib's width, and of how far it stands out.


def tub_lining(size: BinSize, rng: np.random.Generator) -> tuple[Convex, ...]:
    """Draw the pieces that turn a square bin of this inner size into a tub."""
    depth, inset = size[2], rng.uniform(*_DRAFTS) * size[2] + 0.002
    radius = min(rng.uniform(*_FILLETS), depth / 2)
    # Each outline is a triangle, as distances from the declared wall and heights. They meet that wall and the floor.
    outlines = [[(0, 0), (inset, 0), (0, depth)]]
    for angle in (np.arange(_FILLET_FACES) + 1) * np.pi / 2 / (_FILLET_FACES + 1):
        reach = (inset + radius) * np.sin(angle) + radius * (np.cos(angle) - 1)  # Of the tangent, from the corner.
        outlines.append([(0, 0), (reach / np.sin(angle), 0), (0, min(reach / np.cos(angle), depth))])
    ribs = rng.integers(2, 6) if rng.random() < _RIB_SHARE else 0
    rib = box([inset + rng.uniform(*_RIB_SIDES), rng.uniform(*_RIB_SIDES), depth])

    pieces = []
    for side in range(4):
        away, along = size[side % 2] / 2, size[1 - side % 2] / 2
        wall = [
            Convex.around(np.array([(away - x, y, z) for x, z in each for y in (-along, along)])) for each in outlines
        ]
        if side % 2:
            x = away - rib.vertices[:, 0].max()
            wall += [rib.moved(pose(translation=(x, y, depth / 2))) for y in np.linspace(-along, along, ribs + 2)[1:-1]]
        pieces += [piece.moved(pose(rotation_about(Z, side * np.pi / 2))) for piece in wall]
    return tuple(pieces)


# --- Blocks that stand so close together that few of them can be grasped where they are ---

_BLOCK_SIDES = (0.025, 0.065)  # [m]
_BLOCK_HEIGHTS = (0.02, 0.06)  # [m]
_BLOCK_GAPS = (0.001, 0.005)  # [m] Too narrow for a finger.
_ROUND_SHARE = 0.2  # The share of blocks that are cylinders.
_LEVEL_SHARE = 0.6  # The share of packs whose blocks are all equally tall.
_OFF_CENTRE = 0.03  # [m] How far a pack may lie from the origin, in x and in y.


def packed_blocks(rng: np.random.Generator) -> tuple[tuple[Solid, ...], Poses]:
    """Draw two or three rows of two or three blocks, which are turned and moved together."""
    solids, places = [], []
    y = 0.0
    common_height = rng.uniform(*_BLOCK_HEIGHTS) if rng.random() < _LEVEL_SHARE else None
    for _ in range(rng.integers(2, 4)):
        depth = rng.uniform(*_BLOCK_SIDES)
        x = rng.uniform(0, _BLOCK_SIDES[0])
        for _ in range(rng.integers(2, 4)):
            is_round = rng.random() < _ROUND_SHARE
            height = common_height or rng.uniform(*_BLOCK_HEIGHTS)
            width = depth if is_round else rng.uniform(*_BLOCK_SIDES)
            shape = cylinder(depth / 2, height, 16) if is_round else box([width, depth, height])
            solids.append(Solid.of("block", [shape]))
            places.append([x + width / 2, y + depth / 2, height / 2])
            x += width + rng.uniform(*_BLOCK_GAPS)
        y += depth + rng.uniform(*_BLOCK_GAPS)
    turn = rotation_about(Z, rng.uniform(0, 2 * np.pi))
    shift = np.append(rng.uniform(-_OFF_CENTRE, _OFF_CENTRE, 2), 0)
    moved = (places - np.mean(places, axis=0) * (1, 1, 0)) @ turn.T + shift
    return tuple(solids), {number: np.array([*place, *to_quaternion(turn)]) for number, place in enumerate(moved)}
