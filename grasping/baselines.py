"""Policies that do not learn. They see what the network sees, and use the same computed grasp height."""

from collections.abc import Sequence

import numpy as np

from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.opening import Opening
from grasp_envs.planning import contacts
from grasp_envs.planning.actions import Actions, within_reach
from grasp_envs.planning.clearance import Terrain
from grasp_envs.planning.grid import ActionGrid
from grasp_envs.sensing.observation import Kind

GEOMETRIC_GOOD_ENOUGH = 0.0


def random_grasp(
    terrain: Terrain, gripper: Gripper, openings: Sequence[Opening], grid: ActionGrid, rng: np.random.Generator
) -> Grasp | None:
    """A uniform target cell, rotation and opening."""
    observation = terrain.observation
    places = observation.position(*np.nonzero(observation.kind == Kind.TARGET))
    places = places[within_reach(observation, places)]
    if not len(places):
        return None
    xy, opening = places[rng.integers(len(places))], openings[int(rng.integers(len(openings)))]
    yaw = int(rng.integers(grid.num_rotations)) * grid.yaw_step
    z = terrain.heights(opening, xy[None], np.array([yaw]))[0]
    return gripper.grasp(observation.center + np.array([*xy, z]), yaw, opening.width)


def geometric_score(actions: Actions) -> np.ndarray:
    """Prefer deep, centred grasps with room to descend, on faces square to every pad and on a single object."""
    fingers = actions.fingers

    def lanes(first: int) -> np.ndarray:
        return fingers[..., first : first + contacts.LANES]

    hit = fingers[..., contacts.HIT]
    depth = (lanes(contacts.DEPTH_NEAR)[..., 1:4].max(axis=2) * contacts.DEPTH_SCALE).clip(0, 0.02) / 0.02
    setbacks = lanes(contacts.SETBACK) * contacts.SETBACK_SCALE
    # A face that is square to the pad, or that bulges towards its middle, is antipodal.
    slant = (np.abs(setbacks[..., 1] - setbacks[..., 3]) + setbacks[..., 2]) / 0.016
    lopsided = np.abs(lanes(contacts.DEPTH_CENTRE)[..., 0].clip(0, 1) - lanes(contacts.DEPTH_CENTRE)[..., 4].clip(0, 1))
    off_centre = np.ptp(fingers[..., contacts.FREE_TRAVEL] ** 2, axis=1) * contacts.TRAVEL_SCALE / 0.03
    crowded = actions.summary[:, contacts.TIGHT] + 0.3 * actions.summary[:, contacts.CROWDED]
    risks = 1.5 * fingers[..., contacts.VALLEY] + 2 * fingers[..., contacts.OBSTACLE_BEYOND]
    merit = 2 * np.where(hit > 0, depth, 1).min(axis=1) + hit.mean(axis=1) - 1
    return 2 * (merit - (2 * slant + 0.5 * lopsided).mean(axis=1) - off_centre - crowded - risks.max(axis=1))
