"""What the stored scorers work out from candidates, before any network: features, a penalty, and their lattice."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from grasp_envs.kernels import kernel
from grasp_envs.planning.candidates import STRIDE, Candidates
from grasping.models.stored.finger_features import (
    CROWDED,
    FINGER_FEATURES,
    FREE_TRAVEL,
    GRASP_FEATURES,
    TIGHT,
    TRAVEL_SCALE,
    finger_features,
)
from grasping.models.stored.seal_features import SEAL_FEATURES, seal_features

# The clearance penalty, in logits. Of grasps that a network rates alike, it favours those that survive a calibration's
# error best: the ones that are centred, and have room to descend.
_PUSH_COST = 20.0  # Per metre that one finger travels further than another, and so pushes the object.
_MAX_PUSH_COST = 0.8  # It only breaks ties, so it is capped.
_SNUG_COST = 0.8  # For a finger that comes down right beside its object.
_SNUG = 0.012  # [m] The gap at which that has faded to 0.
_TIGHT_COST = 1.0  # For a gripper that would have to stop higher if everything were 2 mm wider.
_CROWDED_COST = 0.3  # The same for 6 mm.

_WORTH_THREADS = 500  # For fewer candidates, starting threads takes longer than it saves.


class Features(NamedTuple):
    """The hand-made features of N candidates. Those that do not apply to the tool are 0."""

    fingers: np.ndarray  # (N, F, FINGER_FEATURES). A cup has an F of 0.
    summary: np.ndarray  # (N, GRASP_FEATURES)
    seal: np.ndarray  # (N, SEAL_FEATURES)


class Lattice(NamedTuple):
    """Where N candidates lie on the lattices that `find_candidates` took them from."""

    yaws: np.ndarray  # The different yaws, in rising order.
    rotation: np.ndarray  # (N,) Which of those each candidate has.
    cell: np.ndarray  # (N, 2) Its whole x and y on that yaw's lattice.
    shift: float  # [m] How far every lattice is moved along its yaw.


def features_of(candidates: Candidates) -> Features:
    height_map, count, finger_count = candidates.height_map, len(candidates), len(candidates.openings[0].fingers)
    fingers = np.empty((count, finger_count, FINGER_FEATURES), np.float32)
    summary, seal = np.zeros((count, GRASP_FEATURES), np.float32), np.zeros((count, SEAL_FEATURES), np.float32)

    def fill(number: int) -> None:
        opening, own = candidates.openings[number], np.flatnonzero(candidates.opening == number)
        poses = candidates.position[own, :2], candidates.position[own, 2], candidates.yaw[own]
        if opening.is_cup:
            seal[own] = seal_features(height_map, opening, *poses)
        else:
            fingers[own], summary[own] = finger_features(height_map, opening, *poses)

    used = np.flatnonzero(np.bincount(candidates.opening)).tolist()
    if candidates.threads > 1 and len(used) > 1 and count > _WORTH_THREADS:
        with ThreadPoolExecutor(candidates.threads) as executor:
            list(executor.map(fill, used))
    else:
        for number in used:
            fill(number)
    return Features(fingers, summary, seal)


def clearance_penalty(fingers: np.ndarray, summary: np.ndarray) -> np.ndarray:
    """The penalty in logits, from the features of one grasp or of many."""
    travels = fingers[..., FREE_TRAVEL] ** 2 * TRAVEL_SCALE
    return (
        np.minimum(_PUSH_COST * np.ptp(travels, axis=-1), _MAX_PUSH_COST)
        + _SNUG_COST * (1 - travels.min(axis=-1) / _SNUG).clip(0)
        + _TIGHT_COST * summary[..., TIGHT].clip(0)
        + _CROWDED_COST * summary[..., CROWDED].clip(0)
    )


def lattice_of(candidates: Candidates) -> Lattice:
    """A fully convolutional network needs this, to encode the scene once for all candidates of one yaw."""
    yaws = np.unique(candidates.yaw)
    rotation = np.searchsorted(yaws, candidates.yaw)
    cos, sin = np.cos(yaws)[rotation], np.sin(yaws)[rotation]
    x, y = candidates.position[:, :2].T / STRIDE
    along, across = cos * x + sin * y, cos * y - sin * x
    shift = round(float(along[0]), 6) % 1
    return Lattice(yaws, rotation, np.rint(np.column_stack([along - shift, across])).astype(int), shift * STRIDE)


@kernel(fastmath=True)
def cross_convolve(
    scenes: np.ndarray, kernels: np.ndarray, scene: np.ndarray, opening: np.ndarray, corners: np.ndarray
) -> np.ndarray:
    """(N, C): each candidate's kernel times the window of its scene that begins at its corner, summed by channel.

    Few cells hold a candidate, so this is several times faster than sliding the kernels over everything.
    """
    _, side, _, channels = kernels.shape
    scene_rows, kernel_rows = scenes.reshape(*scenes.shape[:2], -1), kernels.reshape(len(kernels), side, -1)
    cross, sums = np.zeros((len(scene), channels), np.float32), np.empty(side * channels, np.float32)
    for i in range(len(scene)):
        x, y = corners[i]
        sums[:] = 0
        for row in range(side):
            seen, weights = scene_rows[scene[i], y + row, x * channels :], kernel_rows[opening[i], row]
            for j in range(side * channels):
                sums[j] += seen[j] * weights[j]
        for column in range(side):
            for channel in range(channels):
                cross[i, channel] += sums[column * channels + channel]
    return cross
