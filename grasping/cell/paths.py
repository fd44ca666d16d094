"""Paths that keep an arm clear of fixtures, of itself, and of what the cameras saw. Start at `Paths`."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from ompl import base, geometric, util

from grasp_envs.geometry.transforms import apply, inverse, pose, rotation_about
from grasp_envs.perception.fixtures import Box
from grasp_envs.sim.scene import box_piece
from grasping.cell.kinematics import Kinematics
from grasping.cell.obstacles import Heights, surface_points
from grasping.cell.steps import along

_ON_THE_TABLE = 2  # The base and the first link stand on what is seen, so they are not checked against it.
_SPACING = 0.025  # [m] Points this far apart stand for the arm's surface,
_MARGIN_CELLS = 2  # so what was seen is widened by this many cells,
_HEADROOM = 0.01  # [m] and raised by this much.
_STEP = 0.012  # [m] No part of the arm moves further between two checks of a path.
_LINE_STEP = 0.008  # [m] A straight move has a configuration this often, which keeps it straight to a fraction of a mm.
_MOST_JUMP = 0.15  # [rad] A joint that turns further in one such step is passing a singularity.
_LEAN_STEP = 0.07  # [rad] In one such step, the hand of an arm that is at the end of its reach may lean this far.
_MOST_LEAN = math.radians(45)  # On its way, a load leans no further from how it was picked up.
_SEARCH_SECONDS = 0.45  # [s] The search for a way round gives up after this long.
_SEEDS = 4  # Inverse kinematics is tried from this many postures for one pose.
_POSE_WEIGHTS = (0.1, 0.1, 0.1, 1.0)  # [m] What the columns of two poses count for in the distance between them.
_SEED_TRAVEL = 0.2  # How much the way to a posture counts, beside the distance of its hand from the goal.
_FINER = 16  # An arm that stopped on a path is placed on it to within this fraction of a step.

util.setLogLevel(util.LOG_NONE)


class Postures(NamedTuple):
    """Clear configurations with the hand over a bin. Every search for a pose there starts from one."""

    configurations: np.ndarray  # (N, J)
    poses: np.ndarray  # (N, 4, 4) Of the hand's base link.


class Paths:
    """Its checks use the obstacles, the hand's opening and the load that were set last."""

    def __init__(self, kinematics: Kinematics, obstacles: Heights) -> None:
        self.kinematics, arm = kinematics, kinematics.arm
        self.set_obstacles(obstacles)
        hand = [piece for closure in (0.0, 1.0) for piece, _ in arm.gripper.pieces(closure, np.eye(4))]
        # For each body up to the palm, in its own frame. The palm has those of the whole hand, open and closed.
        self.points = [
            surface_points(pieces, _SPACING) for pieces in (*(each.pieces for each in arm.mechanism.bodies), hand)
        ]
        self._load, self._load_up = np.zeros((0, 3), np.float32), np.zeros(3)
        lengths = [np.linalg.norm(joint.T_parent_child[:3, 3]) for joint in arm.mechanism.joints[1:]]
        lengths.append(np.linalg.norm(apply(arm.T_last_gripper, self.points[-1]), axis=1).max())
        is_slide = [joint.kind == "prismatic" for joint in arm.mechanism.joints]
        self._levers = np.where(is_slide, 1.0, np.cumsum(lengths[::-1])[::-1])  # [m] The most that each joint swings.
        self._turns_freely = ~np.array(is_slide) * 2 * math.pi

    def set_obstacles(self, obstacles: Heights, start: np.ndarray | None = None) -> None:
        """Where the arm stands within their margin at `start`, that margin is given up, so that it can leave."""
        self._obstacles, self._solid = obstacles, obstacles.grown(_MARGIN_CELLS)
        self._solid.z += _HEADROOM
        self._highest = float(self._solid.z.max())
        if start is not None:
            points, crowded = self.points_at(start), obstacles.like(-np.inf)
            crowded.add(points[points[:, 2] < self._solid.at(points)])
            self._solid.z = np.where(np.isfinite(crowded.grown(_MARGIN_CELLS + 1).z), obstacles.z, self._solid.z)

    def points_at(self, configuration: np.ndarray) -> np.ndarray:
        """Points (N, 3) in the world frame on all of the arm that leaves the table."""
        poses = zip(*self.kinematics.body_poses(configuration), self.points, strict=True)
        return np.vstack([each @ R.T + position for R, position, each in poses][_ON_THE_TABLE:])

    def set_load(self, box: Box | None, T_world_gripper: np.ndarray | None = None) -> None:
        """As `Kinematics.set_load`."""
        self.kinematics.set_load(box, T_world_gripper)
        self._load = self._load[:0]
        if box and T_world_gripper is not None:
            self._load = apply(inverse(T_world_gripper), surface_points([box_piece(box)], _SPACING)).astype(np.float32)
            self._load_up = T_world_gripper[2, :3]

    def clear_length(self, path: np.ndarray, is_working: bool = False) -> int:
        """How many configurations from a path's start are clear.

        A hand that `is_working` in a bin is left out of the coarse map, since its move was planned on a finer one.
        """
        count = next((i for i, each in enumerate(path) if self.kinematics.collision(each, is_working)), len(path))
        if not count:
            return 0
        rotations, positions = (
            np.array(each, np.float32) for each in zip(*map(self.kinematics.body_poses, path[:count]), strict=True)
        )
        is_blocked = np.zeros(count, bool)
        if len(self._load):
            is_blocked = rotations[:, -1, 2] @ self._load_up < math.cos(_MOST_LEAN)
        bodies = [*self.points[:-1], np.vstack([self.points[-1], self._load])]
        for body in range(_ON_THE_TABLE, len(bodies) - is_working):
            if (z := rotations[:, body, 2] @ bodies[body].T + positions[:, body, 2:]).min(
                initial=np.inf
            ) < self._highest:
                places = bodies[body] @ rotations[:, body, :2].transpose(0, 2, 1) + positions[:, body, None, :2]
                is_blocked |= (z < self._solid.at(places)).any(axis=1)
        return int(np.append(is_blocked, True).argmax())

    def reaching(
        self, T_world_gripper: np.ndarray, postures: Postures, near: np.ndarray, *guesses: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Clear configurations for a hand that works at this pose, from any guesses and from postures like `near`."""
        seeds = self._unwound(postures.configurations, near)
        misses = np.linalg.norm((postures.poses - T_world_gripper)[:, :3] * _POSE_WEIGHTS, axis=(1, 2))
        nearest = seeds[np.argsort(misses + _SEED_TRAVEL * np.abs(seeds - near) @ self._levers)[:_SEEDS]]
        found: list[np.ndarray] = []
        for seed in (*guesses, *nearest):
            solved = self.kinematics.solve(T_world_gripper, seed)
            if solved is not None and not any(np.abs(solved - each).max() < _MOST_JUMP for each in found):
                found.append(solved)
                if self.clear_length(solved[None], is_working=True):
                    yield solved

    def _unwound(self, postures: np.ndarray, near: np.ndarray) -> np.ndarray:
        """The same postures, with each joint a whole number of turns nearer to `near`, if its limits allow."""
        turned = postures + self._turns_freely * np.rint((near - postures) / (2 * math.pi))
        low, high = self.kinematics.limits.T
        return np.where((turned > low + 1) & (turned < high - 1), turned, postures)

    def straight(
        self, start: np.ndarray, shift: np.ndarray, least: float = 1.0, may_lean: bool = False
    ) -> np.ndarray | None:
        """The path on which a working hand moves by this vector, as far as it can. None if that is less than `least`.

        `least` is a share of the way. The hand does not turn, unless it `may_lean` and cannot go on otherwise.
        """
        T_goal, path = self.kinematics.T_world_gripper(start), [start]
        steps = max(math.ceil(np.linalg.norm(shift) / _LINE_STEP), 1)
        upright = T_goal[2, :3]
        for _ in range(steps):
            T_goal = pose(translation=shift / steps) @ T_goal
            may_lean = may_lean and T_goal[2, :3] @ upright > math.cos(_MOST_LEAN - 2 * _LEAN_STEP)
            for T in chain([T_goal], self._leaned(T_goal, path[-1]) if may_lean else ()):
                solved = self.kinematics.solve(T, path[-1])
                if solved is not None and np.abs(solved - path[-1]).max() <= _MOST_JUMP:
                    path.append(solved)
                    T_goal = T
                    break
            else:
                break
        count = self.clear_length(np.array(path), is_working=True) if len(path) - 1 >= least * steps else 0
        return np.array(path[:count]) if count - 1 >= max(least * steps, 0) else None

    def _leaned(self, T_world_gripper: np.ndarray, configuration: np.ndarray) -> Iterator[np.ndarray]:
        """The pose turned a little about its fingertips, each way that the shoulder turns, if that meets nothing."""
        tip, shoulder = self.kinematics.tip(T_world_gripper), self.kinematics.arm.mechanism.joints[1]
        axis = self.kinematics.body_poses(configuration)[0][2] @ shoulder.axis
        for angle in (_LEAN_STEP, -_LEAN_STEP):
            T = pose(rotation_about(axis, angle), tip) @ pose(translation=-tip) @ T_world_gripper
            hand = apply(T, self.points[-1])
            if (hand[:, 2] > self._obstacles.at(hand)).all():
                yield T

    def between(self, start: np.ndarray, end: np.ndarray, searches: bool = True) -> list[np.ndarray] | None:
        """Paths, each straight in the joints, that lead from one configuration to another. None if there is no way."""
        corners: Sequence[np.ndarray] | None = [start, end]
        if not self._is_clear(start, end):
            is_possible = searches and self.clear_length(np.array([start, end])) == 2
            corners = self._way_round(start, end) if is_possible else None
        return corners and [self._line(*ends) for ends in pairwise(corners)]  # type: ignore[return-value]

    def _line(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        return np.linspace(start, end, math.ceil(np.abs(end - start) @ self._levers / _STEP) + 2)

    def _is_clear(self, start: np.ndarray, end: np.ndarray) -> bool:
        line = self._line(start, end)
        return all(self.clear_length(each) == len(each) for each in (line[::8], line))  # Most fail the quick look.

    def _way_round(self, start: np.ndarray, end: np.ndarray) -> list[np.ndarray] | None:
        """Search with OMPL's RRT-Connect, within a quarter of a turn of both ends, and then cut the corners."""
        util.RNG.setSeed(1)  # So a way does not depend on the searches before it.
        count, (low, high) = len(start), self.kinematics.limits.T
        space, bounds = base.RealVectorStateSpace(count), base.RealVectorBounds(count)
        for joint in range(count):
            bounds.setLow(joint, max(low[joint], min(start[joint], end[joint]) - math.pi / 2))
            bounds.setHigh(joint, min(high[joint], max(start[joint], end[joint]) + math.pi / 2))
        space.setBounds(bounds)
        setup, ends = geometric.SimpleSetup(space), [space.allocState(), space.allocState()]
        for state, configuration in zip(ends, (start, end), strict=True):
            state[0:count] = configuration.tolist()
        setup.setStartAndGoalStates(*ends)
        setup.setStateValidityChecker(lambda state: self.clear_length(np.array([state[0:count]])) == 1)
        information = setup.getSpaceInformation()
        information.setStateValidityCheckingResolution(2 * _STEP / self._levers.max() / space.getMaximumExtent())
        planner = geometric.RRTConnect(information)
        planner.setRange(0.7)
        setup.setPlanner(planner)
        setup.solve(_SEARCH_SECONDS)
        if not setup.haveExactSolutionPath():
            return None
        corners, rest = [start], [np.array(state[0:count]) for state in setup.getSolutionPath().getStates()][1:]
        while rest:  # OMPL has looked less closely, so every piece that is kept is checked again.
            furthest = next((i for i in reversed(range(len(rest))) if self._is_clear(corners[-1], rest[i])), None)
            if furthest is None:
                return None
            corners, rest = [*corners, rest[furthest]], rest[furthest + 1 :]
        return corners


def rest_of(path: np.ndarray, configuration: np.ndarray) -> np.ndarray:
    """A path from its point that is nearest to this configuration, to its end."""
    shares = np.linspace(0, 1, _FINER * len(path))
    nearest = np.linalg.norm(along(path, shares) - configuration, axis=1).argmin()
    return along(path, np.linspace(shares[nearest], 1, len(path)))
