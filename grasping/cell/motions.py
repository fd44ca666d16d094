"""The motions of one pick and place, as paths without times. `Cell` asks for them, and turns them into steps."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import product, takewhile
from typing import NamedTuple

import numpy as np

from grasp_envs.errors import require
from grasp_envs.geometry.convex import all_vertices
from grasp_envs.geometry.transforms import Z, apply, inverse, pose
from grasp_envs.grasp import Action, Grasp, Push
from grasp_envs.perception.fixtures import Box
from grasp_envs.perception.remains import place_of
from grasp_envs.setup.workspace import Workspace
from grasping.cell.obstacles import Heights, surface_points
from grasping.cell.paths import Paths, Postures, rest_of
from grasping.cell.placing import Destination, Place, floor_points, rim_of

_LEAST_OVER = 0.015  # [m] The hand and its load leave a bin at least this far above its rim and all that is in it,
_WANTED_OVER = 0.04  # [m] and this far if the arm can.
_SWING = 0.7  # It goes higher still by this share of the load's overhang, since that may swing down.
_HIDDEN_LENGTH = 0.16  # [m] So much of a thing may lie under others, and hang from the fingers.
_SWING_SHARES = (1.0, 0.5, 0.0)  # A carry is tried with these shares of that room, in turn.
_BACK_OFF = 0.05  # [m] A tilted hand leaves its load along its own axis for this far, before it goes up.
_LEAST_STRAIGHT = 0.3  # A hand that may lean goes at least this share of its way to the pregrasp pose without.
_HAND_SPACING = 0.012  # [m] Points this far apart stand for the hand when a place is chosen.
_TO_WALLS = 4  # [cells] A bin's walls are within this distance of where things may lie.
_TRIES_FOR_A_LOAD = 6  # A load that has found no place with so many grasps is left.
_SLIGHT_TURN = math.radians(100)  # A round cup is offered at many yaws, of which those this far apart are tried.
_STROKE_STEPS = 7  # The fingers are checked at so many openings.
_PLACES = 8  # The arm is asked about this many places for one grasp.
_WRIST_SLACK = 0.5  # [rad] A place to one side of the destination may take the wrist this far beyond half a turn.
_TURNS = 8  # A load is tried at this many turns about z, and a bin's postures at as many yaws.
_RESTARTS = 5  # Each of those postures is sought from this many random configurations.
_ELBOW_SLACK = 0.1  # [m] It is kept if its elbow is within this of the highest.
_WAITING_TURNS = np.radians(np.arange(-180, 181, 12))  # To clear the view, the first joint is tried at these turns.
_SOURCE_WEIGHT = 10  # Hiding the source is this many times as bad as hiding the destination, which is remembered.


class Pick(NamedTuple):
    """The straight moves of one action. Each path starts low, and leads away."""

    action: Action
    back: np.ndarray  # From the grasp to the pregrasp pose.
    up: np.ndarray  # From there, straight up.
    slide: np.ndarray | None = None  # A push's slide, after which `out` leads away.
    place: Place | None = None
    down: np.ndarray | None = None  # From the release straight up, which is the way in with the load.
    out: Sequence[np.ndarray] = ()  # From the release up, without it.


class Motions:
    def __init__(self, paths: Paths, source: Workspace, destination: Destination) -> None:
        self._paths, self._kinematics, self._gripper = paths, paths.kinematics, paths.kinematics.arm.gripper
        # Small arms with five joints cannot point down much above their table, so their hand leans as it goes up.
        self._may_lean = self._kinematics.joint_count == 5
        self._bins, self._destination = (source, destination.workspace), destination
        self.postures = [
            self._postures_in(each, name) for each, name in zip(self._bins, ("source", "destination"), strict=True)
        ]
        self._floors = [floor_points(each, 0.02) for each in self._bins]
        self.refusals: Counter[str] = Counter()  # Why actions were refused since the last frame.
        self._hands: dict[float, np.ndarray] = {}

    def start_frame(self, obstacles: Heights, joints: np.ndarray | None = None) -> None:
        """Plan among these obstacles from now on, for an arm that stands at `joints`."""
        self._obstacles, self._start = obstacles, joints
        self._paths.set_obstacles(obstacles, joints)
        self._tops: dict[Box | None, list[float]] = {}
        self._refused: list[Action] = []
        self._without_place: Counter[Box] = Counter()
        self.refusals.clear()

    def pick(self, action: Action, joints: np.ndarray) -> Pick | None:
        """The straight moves of a grasp and its placing, or of a push. None if the arm cannot make them."""
        if self._is_hopeless(action):
            return None
        paths, fault = self._paths, "reach"
        paths.set_load(None)
        self._kinematics.set_hand(action.joints)
        for low in paths.reaching(action.T_world_base, self.postures[0], joints):
            least = _LEAST_STRAIGHT if self._may_lean and not _is_tilted(action) else 1.0
            if (back := paths.straight(low, -action.standoff * action.approach, least)) is None:
                continue
            T_now_picked = self._kinematics.T_world_gripper(back[-1]) @ inverse(action.T_world_base)
            if (up := self._up(back[-1], action, 0, T_now_picked)) is None:
                continue
            leaving = Pick(action, back, up)
            pick = self._pushed(leaving) if isinstance(action, Push) else self._placed(leaving)
            if isinstance(pick, Pick):
                return pick
            fault = pick
            if fault == "full":
                break
        self.refusals[fault] += 1
        self._refused.append(action)
        if isinstance(action, Grasp) and action.held and fault != "reach":
            self._without_place[action.held] += 1
        return None

    def carry(self, pick: Pick) -> list[np.ndarray] | None:
        """The way of a grasp's load from over the source to over its place, if there is one.

        It leaves room for the load to swing down, or as much of that room as the arm can give.
        """
        grasp, paths = pick.action, self._paths
        assert isinstance(grasp, Grasp) and grasp.held is not None and pick.down is not None
        paths.set_obstacles(self._obstacles.without(grasp.held))
        swing = self._swing(grasp)
        for share in _SWING_SHARES if swing else [0.0]:
            paths.set_load(_deepened(grasp.held, share * swing), grasp.T_world_base)
            if way := paths.between(pick.up[-1], pick.down[-1]):
                break
        paths.set_load(None)
        paths.set_obstacles(self._obstacles, self._start)
        return way

    def let_go_early(self, pick: Pick, joints: np.ndarray) -> Pick:
        """The pick with its release where the arm has stopped on its way down, and with the way out from there."""
        grasp = pick.action
        assert isinstance(grasp, Grasp) and pick.down is not None
        down, out = rest_of(pick.down, joints), None
        if _is_tilted(grasp):
            self._kinematics.set_hand(grasp.joints)
            T_placed_picked = self._kinematics.T_world_gripper(down[0]) @ inverse(grasp.T_world_base)
            out = self._back_off(down[0], grasp, T_placed_picked)
        return pick._replace(down=down, out=out or [down])

    def _swing(self, grasp: Grasp) -> float:
        """How far below its box a load may come to hang [m]."""
        assert grasp.held is not None
        overhang = math.dist(grasp.held.center[:2], grasp.position[:2]) + math.hypot(*grasp.held.size[:2]) / 2
        hidden = 0.0 if self._gripper.is_cup else _HIDDEN_LENGTH
        return max(max(_SWING * overhang, hidden) - float(grasp.position[2] - grasp.held.bottom), 0.0)

    def _is_hopeless(self, action: Action) -> bool:
        """Whether its load has found no place with other grasps, or it is only a slight turn of the last refusal."""
        if isinstance(action, Grasp) and action.held and self._without_place[action.held] >= _TRIES_FOR_A_LOAD:
            return True
        last = self._refused[-1] if self._refused else None
        is_same_spot = last is not None and np.array_equal(last.position, action.position)
        return last is not None and is_same_spot and math.cos(last.yaw - action.yaw) > math.cos(_SLIGHT_TURN)

    def _tops_without(self, load: Box | None) -> list[float]:
        """The z of the highest thing in each bin, its walls included, once this load has been lifted."""
        if load not in self._tops:
            rest = (self._obstacles.without(load) if load else self._obstacles).grown(_TO_WALLS)
            self._tops[load] = [float(rest.at(floor).max()) for floor in self._floors]
        return self._tops[load]

    def _up(self, start: np.ndarray, action: Action, bin_number: int, T_now_picked: np.ndarray) -> np.ndarray | None:
        """Straight up from here, until the hand and any load are clear of a bin."""
        hand = apply(T_now_picked @ action.T_world_base, self._paths.points[-1])
        lowest, swing = float(hand[:, 2].min()), 0.0
        load = action.held if isinstance(action, Grasp) else None
        if isinstance(action, Grasp) and load:
            lowest = min(lowest, apply(T_now_picked, np.array([*load.center[:2], load.bottom]))[2])
            swing = self._swing(action)
        tops = self._tops_without(load)
        least = tops[bin_number] + _LEAST_OVER - lowest
        wanted = max(tops) + _WANTED_OVER - lowest
        wanted = max(wanted if self._may_lean else wanted + swing, 0.001)  # Leaning would only dip the load further.
        path = self._paths.straight(start, wanted * Z, least / wanted, self._may_lean)
        if path is None:
            return None

        # It ends where a free move can start, even with the hand wide open. Too high, a load meets the upper arm.
        kinematics, enough = self._kinematics, self._kinematics.tip_at(start)[2] + least
        kinematics.set_hand(self._gripper.joints_at(0.0))
        kinematics.set_load(load, action.T_world_base)
        high_enough = takewhile(lambda end: kinematics.tip_at(path[end])[2] >= enough, reversed(range(len(path))))
        end = next((end for end in high_enough if not kinematics.collision(path[end])), None)
        kinematics.set_hand(action.joints)
        kinematics.set_load(None)
        return None if end is None else path[: end + 1]

    def _pushed(self, pick: Pick) -> Pick | str:
        push = pick.action
        assert isinstance(push, Push)
        slide = self._paths.straight(pick.back[0], push.displacement)
        out = None if slide is None else self._up(slide[-1], push, 0, np.eye(4))
        return "reach" if out is None else pick._replace(slide=slide, out=[out])

    def _placed(self, pick: Pick) -> Pick | str:
        """The pick with its place, or else why there is none."""
        grasp, paths = pick.action, self._paths
        assert isinstance(grasp, Grasp) and grasp.held is not None
        stroke = [
            self._gripper.joints_at(each) for each in np.linspace(self._gripper.closure(grasp.width), 1, _STROKE_STEPS)
        ]
        pieces = [piece for joints in stroke for piece, _ in self._gripper.mechanism.pieces(joints, grasp.T_world_base)]
        is_above_floor = self._gripper.is_cup or all_vertices(pieces)[:, 2].min() > self._bins[0].center[2]
        if not (is_above_floor and self._can_move_fingers(pick.back[0], stroke)):
            return "reach"

        is_tilted = _is_tilted(grasp)
        hand = apply(grasp.T_world_base, self._open_hand(grasp))
        hand = np.vstack([hand, hand - _BACK_OFF * grasp.approach]) if is_tilted else hand
        fault, turns = "full", self._turns(grasp.held, pick.up[-1])
        for place in self._destination.places(grasp.held, hand, list(turns), self._obstacles)[:_PLACES]:
            fault, T = "place", place.T_placed_picked
            for low in paths.reaching(T @ grasp.T_world_base, self.postures[1], pick.up[-1], turns[place.turn]):
                if abs(low[-1] - pick.up[-1][-1]) > math.pi + _WRIST_SLACK:
                    continue  # The wrist would go the long way round, and spin the load.
                down = self._up(low, grasp, 1, T) if self._can_move_fingers(low, stroke) else None
                out = None if down is None else self._back_off(low, grasp, T) if is_tilted else [down]
                if out:
                    return pick._replace(place=place, down=down, out=out)
        return fault

    def _can_move_fingers(self, configuration: np.ndarray, stroke: Sequence[dict[str, float]]) -> bool:
        """A linkage may bulge out half way, so the fingers are checked all along their stroke. They are left open."""
        is_clear = True
        for joints in reversed(stroke):
            self._kinematics.set_hand(joints)
            is_clear = is_clear and not self._kinematics.collision(configuration, is_working=True)
        return is_clear

    def _back_off(self, low: np.ndarray, grasp: Grasp, T_placed_picked: np.ndarray) -> list[np.ndarray] | None:
        """The way out of a tilted hand that has let go: along its own axis, and then up."""
        shift = -_BACK_OFF * T_placed_picked[:3, :3] @ grasp.approach
        back = self._paths.straight(low, shift)
        up = None if back is None else self._up(back[-1], grasp, 1, pose(translation=shift) @ T_placed_picked)
        return None if back is None or up is None else [back, up]

    def _open_hand(self, grasp: Grasp) -> np.ndarray:
        """Points of the hand's rigid parts and of its wrist, in the frame of its base link."""
        if grasp.width not in self._hands:
            pieces = [piece for piece, _ in self._gripper.with_wrist().mechanism.pieces(grasp.joints, np.eye(4))]
            self._hands[grasp.width] = surface_points(pieces[self._gripper.soft_pieces :], _HAND_SPACING)
        points = self._hands[grasp.width]
        # Only the lowest point over each cell can touch anything.
        in_world = apply(grasp.T_world_base, points)
        order = np.argsort(in_world[:, 2])
        return np.asarray(
            points[order[np.unique(np.floor(in_world[order, :2] / _HAND_SPACING) @ [1, 1j], return_index=True)[1]]]
        )

    def _turns(self, load: Box, start: np.ndarray) -> dict[float, np.ndarray]:
        """How far the load may be turned: not at all, as the arm's swing turns it, or square to the destination.

        Each angle comes with a guess at the arm over the destination. From `start`, its first joint makes the swing,
        and its last joint makes the rest. A turn that would take that joint past a limit is left out.
        """
        kinematics, destination = self._kinematics, self._bins[1]
        base, joints = kinematics.arm.T_world_base[:2, 3], kinematics.arm.mechanism.joints
        there, here = ((np.array(each[:2]) - base) @ [1, 1j] for each in (destination.center, load.center))
        swing, square = float(np.angle(there / here)), destination.yaw - load.yaw
        rotations, (low, high) = kinematics.body_poses(start)[0], kinematics.limits.T
        first_sense, last_sense = np.sign([rotations[1][2] @ joints[0].axis, rotations[-2][2] @ joints[-1].axis])

        guesses = {}
        for wanted in (0.0, swing, *(square + 2 * np.pi * np.arange(_TURNS) / _TURNS)):
            rest, guess = math.remainder(wanted - swing, math.tau), start.copy()
            guess[[0, -1]] += first_sense * swing, last_sense * rest
            if low[-1] <= guess[-1] <= high[-1]:
                guesses[swing + rest] = guess.clip(low, high)
        return guesses

    # Postures, and waiting out of sight.

    def _postures_in(self, workspace: Workspace, name: str) -> Postures:
        rng, kinematics, floor = np.random.default_rng(0), self._kinematics, floor_points(workspace, 0.05)
        by_distance = floor[np.argsort(np.linalg.norm(floor - kinematics.arm.T_world_base[:3, 3], axis=1))]
        spots = [floor.mean(axis=0), by_distance[len(floor) // 6], by_distance[-len(floor) // 6], by_distance[0]]
        middle = kinematics.limits.mean(axis=1, keepdims=True)
        low, high = kinematics.limits.clip(middle - np.pi, middle + np.pi).T
        found = []
        for spot in spots:
            here = []
            for yaw, _ in product(2 * np.pi * np.arange(_TURNS) / _TURNS, range(_RESTARTS)):
                grasp = self._gripper.grasp(spot + (rim_of(workspace) + _LEAST_OVER) * Z, yaw, self._gripper.max_width)
                solved = kinematics.solve(grasp.T_world_base, rng.uniform(low, high, len(low)))
                if solved is not None and self._paths.clear_length((solved := kinematics.relaxed(solved))[None], True):
                    here.append(solved)
            # An elbow that hangs down is in the way of the load.
            elbows = [kinematics.body_poses(each)[1][(kinematics.joint_count + 1) // 2, 2] for each in here]
            found += [each for each, z in zip(here, elbows, strict=True) if z > max(elbows) - _ELBOW_SLACK]
        distance = np.linalg.norm(np.subtract(workspace.center, kinematics.arm.T_world_base[:3, 3]))
        require(
            found,
            f"the {name} at {place_of(workspace.center)} is out of the arm's reach: it is {distance:.2f} m from the "
            "base, and the hand cannot point down over it and stay clear. Check T_world_base and the fixtures.",
        )
        return Postures(np.array(found), np.array([kinematics.T_world_gripper(each) for each in found]))

    def ready(self) -> np.ndarray:
        """Of the destination's postures, raised clear of it, the one that is highest and furthest from its limits."""
        low, high = self._kinematics.limits.T

        def merit(posture: np.ndarray) -> float:
            strain = np.mean(((posture - (low + high) / 2) / (high - low)) ** 2)
            return float(self._kinematics.body_poses(posture)[1][:, 2].mean() - strain)

        postures = sorted(self.postures[1].configurations, key=merit, reverse=True)
        raised = (self._paths.straight(each, _WANTED_OVER * Z, may_lean=self._may_lean) for each in postures)
        clear = (path[-1] for path in raised if path is not None and self._paths.clear_length(path[-1:]))
        return next(clear, postures[0])

    def out_of_sight(self, start: np.ndarray, eyes: Sequence[tuple[np.ndarray, Workspace]]) -> list[np.ndarray]:
        """Paths to the nearest configuration in which the arm hides least of the bins that these cameras look at."""
        options = np.tile(start, (len(_WAITING_TURNS), 1))
        options[:, 0] += _WAITING_TURNS
        low, high = self._kinematics.limits[0]
        options = options[(options[:, 0] >= low) & (options[:, 0] <= high)]
        hidden = [self.hidden_points(each, eyes) for each in options]
        for number in np.lexsort([np.abs(options[:, 0] - start[0]), hidden]):
            if np.array_equal(options[number], start):
                break
            if paths := self._paths.between(start, options[number], searches=False):
                return paths
        return []

    def hidden_points(self, configuration: np.ndarray, eyes: Sequence[tuple[np.ndarray, Workspace]]) -> int:
        """How many of the arm's points stand between a camera and its bin. Those over the source count many times."""
        points, count = self._paths.points_at(configuration)[::3], 0
        for eye, workspace in eyes:
            T_bin_world = inverse(workspace.T_world_workspace)
            (x, y, z), camera = apply(T_bin_world, points).T, apply(T_bin_world, eye)
            stretch = camera[2] / np.maximum(camera[2] - z, 1e-6)
            half = workspace.sides / 2
            is_over = [
                np.abs(camera[axis] + (each - camera[axis]) * stretch) < half[axis] for axis, each in enumerate((x, y))
            ]
            count += int((is_over[0] & is_over[1]).sum()) * (_SOURCE_WEIGHT if workspace is self._bins[0] else 1)
        return count


def _deepened(box: Box, depth: float) -> Box:
    """The box with its bottom this much lower."""
    (x, y, z), (length, width, height) = box.center, box.size
    return replace(box, center=(x, y, z - depth / 2), size=(length, width, height + depth))


def _is_tilted(action: Action) -> bool:
    return bool(action.approach[2] > -0.999)
