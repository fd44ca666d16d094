"""`Cell`: an arm that moves things from one bin to another. Start at `Cell.plan`."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from grasp_envs.errors import InputError, require
from grasp_envs.geometry.transforms import apply, inverse
from grasp_envs.grasp import Action, Grasp
from grasp_envs.io.views import DepthView
from grasp_envs.perception.fixtures import Box
from grasp_envs.perception.height_map import BORDER
from grasp_envs.perception.images import Image
from grasp_envs.setup.workspace import WALLS, Workspace, as_views
from grasping.cell.arm import Arm
from grasping.cell.kinematics import Kinematics
from grasping.cell.motions import Motions, Pick
from grasping.cell.obstacles import Heights, seen_points, without_arm
from grasping.cell.paths import Paths, rest_of
from grasping.cell.placing import Destination, floor_points, known_surfaces
from grasping.cell.running import Joints, Runner, Views
from grasping.cell.steps import Pace, Plan, Step, timed
from grasping.planner.picker import Picker
from grasping.planner.policy import Policy
from grasping.planner.ranking import Nearness
from grasping.planner.search import MIN_SCORE, Patience

MAX_TILT = 1.05  # [rad] A cell tilts this far by default, since it knows what its arm can reach.
SPEED = 0.5  # By default the arm moves at this share of its limits.

_EMPTY = Pace(speed=2.0, acceleration=6.0)  # With an empty hand, in the open.
_LOADED = Pace(speed=1.0, acceleration=1.5)  # Loads creep out of the fingers in brisker moves.
_LIFTING = Pace(speed=0.4, acceleration=3.0)
_FEELING = Pace(speed=0.1, acceleration=1.0)  # An arm that takes 20 ms to stop on contact goes on for 2 mm.
_TOUCH_DOWN = 20.0  # [N] A load that pushes back this hard has landed. One that swung in the fingers does so early.
_BLOCKED = 40.0  # [N] A hand may shove things aside with up to this force, on its way to a grasp or in a push.
_FINGER_SPEED = 0.1  # [m/s] Fingers are given the time to close and open at this speed,
_SETTLING = 0.3  # [s] and this long to build up their force, or a cup its vacuum.
_BEYOND_WRIST = 0.5  # [m] The map of obstacles reaches this much further than the arm, for the hand and its load.
_OVERHEAD = 0.03  # [m] A fixture that begins this far above the floor has room beneath it, which the map must not fill.
_LEAST_IN_VIEW = 0.5  # A view is of a bin if this share of the bin's floor is within its frame.
_DECISIONS = 3  # If there is no way to a grasp, the Picker is asked again, up to so many times in all.
_PATIENCE = Patience(refusals=100, refused_too=Nearness(0.013, math.radians(10)))  # It bounds the time of a plan.
_SAME_GRASP = 0.02  # [m] A grasp this near to one that there was no way to is only tried with the hand turned round.


class Cell(Runner):
    """Plans each pick and its placing as timed joint trajectories, and can `run` them until the source is empty.

    `speed` is a share of the arm's limits. `home` is where the arm waits for the next image, such as where a wrist
    camera sees the source from; by default it just clears the cameras' view. The other options are the `Picker`'s.
    """

    def __init__(
        self,
        policy: Policy,
        arm: Arm,
        source: Workspace,
        destination: Workspace,
        *,
        fixtures: Sequence[Box] = (),
        log: str | os.PathLike[str] | None = None,
        speed: float = SPEED,
        home: Joints | None = None,
        max_tilt: float = MAX_TILT,
        min_score: float = MIN_SCORE,
        clearance: float = 0.0,
        reachable: Callable[[Any], object] | None = None,
        pushes: bool = False,
        dig: bool = False,
    ) -> None:
        require(isinstance(arm, Arm), f"arm must come from Arm.load(...), but is {arm!r}.")
        for name, workspace in (("source", source), ("destination", destination)):
            require(isinstance(workspace, Workspace), f"{name} must be a Workspace, not {workspace!r}.")
            is_posed = not workspace.background or workspace.background.is_posed
            require(is_posed, f"the {name} was pictured without a pose, so it is not known where the arm finds it.")
        require(
            isinstance(speed, int | float) and 0 < speed <= 1, f"speed must be above 0 and at most 1, not {speed!r}."
        )
        over_source = apply(inverse(source.T_world_workspace), floor_points(destination, 0.02))[:, :2]
        is_apart = not (np.abs(over_source) < source.sides / 2 - BORDER).all(axis=1).any()
        require(is_apart, "the source and the destination overlap, so things would be picked again for ever.")
        self.arm, self._source, self._speed = arm, source, speed
        self.joint_names = arm.joint_names
        self._home = None if home is None else arm.as_joints(home)
        self._users_reachable = reachable
        options = {"max_tilt": max_tilt, "min_score": min_score, "clearance": clearance, "pushes": pushes, "dig": dig}
        around_source = source.with_declared(fixtures, None)  # This also checks the fixtures.
        self._picker = Picker(policy, arm.gripper, around_source, reachable=self._can_do, log=log, **options)  # type: ignore[arg-type]
        self._picker.set_patience(_PATIENCE)

        self._boxes = [*around_source.fixtures, *destination.fixtures]
        self._kinematics = Kinematics(arm, self._boxes)
        self._known = _known_heights(arm, source, destination)
        self._destination = Destination(destination, self._known)
        self._paths = Paths(self._kinematics, self._known)
        self._motions = Motions(self._paths, source, self._destination)

        self._eyes: list[tuple[np.ndarray, Workspace]] = []  # Each camera of the last frame, with a bin that it shows.
        self._picks: list[Pick] = []  # What the arm can do, of the actions that it was asked about in this decision.
        self._dead_ends: list[Action] = []
        self._planned: Pick | None = None  # That of the last plan.
        self._awaits_report = False
        self._last_opening = arm.gripper.joints_at(0.5)
        self.reason, self.left, self.warnings = None, [], []

    def plan(self, views: Views, joints: Joints) -> Plan | None:
        """The next pick and place, from where the arm is. If there is none, `reason` says why."""
        self._joints, self._dead_ends = self.arm.as_joints(joints), []
        self._planned, self._awaits_report = None, False
        self.reason, self.left, self.warnings = None, [], []
        of_source = self._look(as_views(views))
        for _ in range(_DECISIONS):
            if self.reason:
                return None
            self._picks = []
            action = self._picker.next(of_source)
            self.warnings = self._picker.warnings
            if action is None:
                self.reason, self.left = self._why_none(), self._picker.left
                return None
            pick = next(each for each in self._picks if np.array_equal(each.action.T_world_base, action.T_world_base))
            if steps := self._steps(pick):
                self._planned, self._awaits_report, self._last_opening = pick, True, action.joints
                return Plan(action, steps)
            self._dead_ends.append(action)
        self.reason = self.reason or "stuck: the arm finds no clear way to the best grasps, or on to the destination"
        return None

    def report(self, held: bool) -> None:
        """Say whether the last plan brought something to the destination, or its push ran to the end."""
        require(self._awaits_report, "there is no plan to report on: call plan first, and report each plan once.")
        self._picker.report(held)
        self._awaits_report = False
        if held and self._planned and self._planned.place:
            self._destination.add(self._planned.place.load)

    def after_contact(self, step_name: str, joints: Joints) -> list[Step]:
        """The steps that end the last plan, for an arm that has stopped at these joints in a step with a `max_force`.

        A load is let go where it has landed. A grasp or a push is given up, and the hand leaves the way that it came.
        """
        pick, now = self._planned, self.arm.as_joints(joints)
        if pick is None:
            raise InputError("there is no plan to go on with: call plan first.")
        if step_name == "place" and pick.down is not None:
            return self._letting_go(self._motions.let_go_early(pick, now))
        if step_name == "push" and pick.slide is not None:
            return [self._retreat(pick._replace(out=[rest_of(pick.slide[::-1], now), pick.back, pick.up]))]
        require(step_name == "grasp", f"the last plan has no step {step_name!r} that may end on contact.")
        return [self._retreat(pick._replace(out=[rest_of(pick.back, now), pick.up]))]

    def step_aside(self, joints: Joints) -> list[Step]:
        """Steps that open the hand and take the arm out of the way of the last frame's cameras, as far as is safe."""
        start, opened = self.arm.as_joints(joints), self.arm.gripper.joints_at(0.0)
        self._kinematics.set_hand(opened)
        self._paths.set_load(None)
        if self._kinematics.collision(start):
            return []
        away, release = self._away(start), self._standing("release", start, opened)
        return [release, self._moving("retreat", away, _EMPTY, opened)] if away else [release]

    def ready_joints(self) -> np.ndarray:
        """A posture to start in: with the hand over the destination, and the elbow as high as it goes."""
        self._motions.start_frame(self._known)
        return self._motions.ready()

    # One decision.

    def _look(self, views: list[DepthView]) -> list[DepthView]:
        """Update the obstacles and the destination, and return the views of the source. It may set `reason`."""
        require(all(view.is_posed for view in views), "a Cell needs each view's T_world_camera, to find the arm in it.")
        gripper = self.arm.gripper
        pieces, opened = self.arm.pieces(self._joints, gripper.joints_at(0.0))
        for fingers in (self._last_opening, gripper.joints_at(1.0)):  # A robot does not say where its fingers are.
            pieces += self.arm.pieces(self._joints, fingers)[1]
        pieces += opened
        images = [Image.of(without_arm(view, pieces)) for view in views]
        bins = (self._source, self._destination.workspace)
        self._eyes = [(one.view.T_world_camera[:3, 3], each) for each in bins for one in images if _faces(one, each)]
        of_source, of_destination = ([image.view for image in images if _shows(image, each)] for each in bins)

        has_moved = self._destination.look(of_destination) if of_destination else None
        overhead = [box for box in self._boxes if box.bottom > self._source.center[2] + _OVERHEAD]
        obstacles = self._known.like(self._known.z)
        for image in images:
            obstacles.add_seen(seen_points(image, overhead))
        obstacles.z = np.maximum(self._destination.merged(obstacles).z, self._known.z)
        self._motions.start_frame(obstacles, self._joints)

        self._kinematics.set_hand(gripper.joints_at(0.0))
        self._paths.set_load(None)
        if not self._paths.clear_length(self._joints[None]):
            near = self._kinematics.collision(self._joints) or "the arm and something that a camera sees"
            self.reason = f"stuck: {near} are too near each other to plan from here. Move the arm into the open"
        elif has_moved:
            self.reason = f"stuck: {has_moved}"
        elif not of_source:
            self.reason = "stuck: no view shows even half of the source: it is out of their frames, or behind the arm"
        return of_source

    def _can_do(self, action: Action) -> bool:
        """The Picker's `reachable`: whether the arm can make the action's straight moves, in both bins."""
        if any(_is_alike(action, each) for each in self._dead_ends):
            return False
        if self._users_reachable and not self._users_reachable(action):
            return False
        if pick := self._motions.pick(action, self._joints):
            self._picks.append(pick)
        return pick is not None

    def _why_none(self) -> str | None:
        refusals = self._motions.refusals
        if refusals["full"] or refusals["place"]:
            return "stuck: the destination is full: " + (
                "what is next fits nowhere in it" if not refusals["place"] else "the arm reaches no place that is left"
            )
        return self._picker.reason

    # From paths to steps.

    def _steps(self, pick: Pick) -> list[Step] | None:
        """Join a pick's straight moves by free ones. None if there is no way between them."""
        action, paths = pick.action, self._paths
        self._kinematics.set_hand(self.arm.gripper.joints_at(0.0))
        paths.set_load(None)
        if not (approach := paths.between(self._joints, pick.up[-1])):
            return None
        way_in = [
            self._moving("approach", [*approach, pick.up[::-1]], _EMPTY, action.joints),
            self._feeling("grasp", pick.back[::-1], _BLOCKED, action.joints),
        ]
        if pick.slide is not None:
            return [*way_in, self._feeling("push", pick.slide, _BLOCKED, action.joints), self._retreat(pick)]
        if not (carry := self._motions.carry(pick)):
            return None
        assert isinstance(action, Grasp) and pick.down is not None
        closed, suction = action.joints_closed, self.arm.gripper.is_cup
        holding = [
            self._standing("close", pick.back[0], closed),
            self._moving("lift", [pick.back, pick.up], _LIFTING, closed),
            self._moving("carry", carry, _LOADED, closed),
            self._feeling("place", pick.down[::-1], _TOUCH_DOWN, closed),
        ]
        return [*way_in, *(replace(step, suction=suction) for step in holding), *self._letting_go(pick)]

    def _letting_go(self, pick: Pick) -> list[Step]:
        assert pick.down is not None
        return [self._standing("release", pick.down[0], pick.action.joints), self._retreat(pick)]

    def _retreat(self, pick: Pick) -> Step:
        self._kinematics.set_hand(self.arm.gripper.joints_at(0.0))
        return self._moving("retreat", [*pick.out, *self._away(pick.out[-1][-1])], _EMPTY, pick.action.joints)

    def _away(self, start: np.ndarray) -> list[np.ndarray]:
        if self._home is None:
            return self._motions.out_of_sight(start, self._eyes)
        return [] if np.allclose(start, self._home, atol=0.01) else self._paths.between(start, self._home) or []

    def _moving(self, name: str, paths: Sequence[np.ndarray], pace: Pace, hand: dict[str, float]) -> Step:
        times, positions = timed(paths, self.arm.speeds, pace, self._kinematics.tip_at)
        return Step(name, times / self._speed, positions, dict(hand))

    def _feeling(self, name: str, path: np.ndarray, max_force: float, hand: dict[str, float]) -> Step:
        """A slow move that may end on contact."""
        return replace(self._moving(name, [path], _FEELING, hand), max_force=max_force)

    def _standing(self, name: str, configuration: np.ndarray, hand: dict[str, float]) -> Step:
        travel = 0.0 if self.arm.gripper.is_cup else self.arm.gripper.max_width / 2
        return Step(name, np.array([0, travel / _FINGER_SPEED + _SETTLING]), np.array([configuration] * 2), dict(hand))


def _known_heights(arm: Arm, source: Workspace, destination: Workspace) -> Heights:
    """What is solid before any camera looks: the ground that all stands on, and the two bins."""
    base, bins = arm.T_world_base[:3, 3], (source, destination)
    reach = sum(np.linalg.norm(joint.T_parent_child[:3, 3]) for joint in arm.mechanism.joints) + _BEYOND_WRIST
    slides = np.ptp(arm.limits, axis=1) @ [joint.kind == "prismatic" for joint in arm.mechanism.joints]
    known = Heights(base, float(reach + slides), min(base[2], *(each.center[2] for each in bins)))
    for workspace in bins:
        known.add(floor_points(workspace, 0.005))
        known.add(known_surfaces(workspace))
        for wall in workspace.fixtures[: WALLS if workspace.inside else 0]:
            known.add_box(wall)
    return known


def _is_alike(one: Action, other: Action) -> bool:
    return math.dist(one.position, other.position) < _SAME_GRASP and math.cos(one.yaw - other.yaw) > 0


def _faces(image: Image, workspace: Workspace) -> bool:
    return bool(np.mean(image.project(floor_points(workspace, 0.03))[1] >= 0) >= _LEAST_IN_VIEW)


def _shows(image: Image, workspace: Workspace) -> bool:
    """Whether it faces the bin, and the arm is not in the way."""
    pixels, mask = image.project(floor_points(workspace, 0.03))[1], image.view.robot_mask
    is_hidden = np.zeros(len(pixels), bool) if mask is None else mask.take(pixels)
    return bool(np.mean((pixels >= 0) & ~is_hidden) >= _LEAST_IN_VIEW)
