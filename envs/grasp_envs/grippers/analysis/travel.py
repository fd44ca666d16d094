"""How much of the joints' range is of use, and where the fingertips are along it.

`Travel.useful_part` cuts the range down, and `Travel.measure` then turns it into a `Stroke`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from grasp_envs.errors import require
from grasp_envs.grippers.analysis.fingers import TIP_LENGTH, Fingers, Tip, any_meet, centre_of
from grasp_envs.grippers.analysis.joints import UnclearMotion
from grasp_envs.grippers.kinematics import Motion, Stroke, drivers_at

WIDTH_TOLERANCE = 0.003  # [m] By this much a datasheet's stroke may differ from what the meshes show.
_MIN_WIDTH = 0.004  # [m] A hand opens at least this far, and closes by at least half as much.
_SAMPLES = 25  # How many closures a `Stroke` holds.
_SCAN_POINTS = 13  # How many values `boundary` scans, so that it finds the first change and not a later one.
_BISECTIONS = 9  # These narrow one step of the scan down to about 1/6000 of the range.

_FLAT_LEAN = math.radians(50)  # Fingers that can lean out this far open flat, which is of no use from above.
_USEFUL_LEAN = math.radians(10)  # Such fingers are opened only until they lean out by this much.
_NARROW_GAP = 0.05  # [m] If that leaves less of a gap, the hinges are close together and the fingers must lean more.
_NARROW_LEAN = 0.6 * _FLAT_LEAN  # How far those fingers are opened instead.


@dataclass(frozen=True, eq=False)
class Travel:
    """Fingers that follow a motion, from closure 0 to 1."""

    fingers: Fingers
    directions: np.ndarray
    """(F, 2): the way each finger closes."""
    motion: Motion

    def useful_part(self, given: Motion, max_width: float | None) -> "Travel":
        """Cut the joints' ranges down to the stretch from usefully open to just closed, unless they were all given."""
        start, end = 0.0, 1.0
        if any(name not in given and opened != closed for name, (opened, closed) in self.motion.items()):
            start = self._usefully_open()
            if not self._is_apart(start):
                raise UnclearMotion("its fingertips do not come apart")
            end = boundary(self._is_apart, start, 1.0)
        if max_width is not None:
            start = self._no_wider_than(max_width, start, end)
        opened, closed = drivers_at(self.motion, start), drivers_at(self.motion, end)
        return replace(self, motion={name: (float(opened[name]), float(closed[name])) for name in self.motion})

    def measure(self) -> Stroke:
        """Tabulate where the fingertips are at even steps of closure."""
        path = [self._tips(closure) for closure in np.linspace(0, 1, _SAMPLES)]
        pads = np.array([self._pads(tips) for tips in path])
        heights = np.array([[tip.z for tip in tips] for tips in path])
        centres = pads.mean(axis=1) if len(self.directions) == 2 else np.tile(centre_of(pads[0]), (_SAMPLES, 1))
        widths = np.minimum.accumulate([self._width(tips, centre) for tips, centre in zip(path, centres, strict=True)])
        widths = np.floor(widths * 1e6 + 1e-3) / 1e6  # Whole micrometres.
        if widths[0] < _MIN_WIDTH or widths[0] - widths[-1] < _MIN_WIDTH / 2:
            raise UnclearMotion("its fingertips do not move towards each other")
        half_closed = zip(path[_SAMPLES // 2], self.directions, strict=True)
        return Stroke(
            width=widths,
            point=np.column_stack([centres, heights.min(axis=1)]),
            pads=np.dstack([pads, heights]),
            directions=self.directions,
            half_widths=np.array([tip.pad(direction)[1] for tip, direction in half_closed]),
        )

    def _usefully_open(self) -> float:
        """Return the least closure at which the fingers still point down."""

        def open_until(lean: float, start: float) -> float:
            return boundary(lambda closure: self._lean(closure) < lean, start, 0.0)

        if open_until(_FLAT_LEAN, 0.5) == 0:
            return 0.0
        upright = next((closure for closure in np.linspace(0.5, 1, 11) if self._lean(closure) < _USEFUL_LEAN), 1.0)
        closure = open_until(_USEFUL_LEAN, upright)
        return open_until(_NARROW_LEAN, upright) if self._gap(self._tips(closure)) < _NARROW_GAP else closure

    def _no_wider_than(self, max_width: float, start: float, end: float) -> float:
        """Return the least closure from `start` to `end` that keeps to this width."""
        centre = centre_of(self._pads(self._tips(start)))
        widest = self._width(self._tips(start), centre)
        is_reached = max_width < widest + WIDTH_TOLERANCE
        require(is_reached, f"max_width is {max_width} m, but the joints open only {widest:.4f} m.")
        return boundary(lambda closure: self._width(self._tips(closure), centre) <= max_width, end, start)

    def _lean(self, closure: float) -> float:
        """Return the largest angle by which a hinged finger, from its first moving joint to its tip, leans outwards."""
        fingers = self.fingers
        drivers = drivers_at(self.motion, closure)
        poses = fingers.mechanism.poses(fingers.mechanism.joint_values(drivers))
        angles = [-math.inf]
        for group, edges, direction in zip(fingers.groups, fingers.edges(drivers), self.directions, strict=True):
            for body, joint in fingers.joints(group):
                opened, closed = self.motion[joint.mimic[0] if joint.mimic else joint.name]
                if opened != closed:
                    if joint.kind == "revolute":
                        angles.append(_lean_from((fingers.T_hand_base @ poses[body])[:3, 3], edges, direction))
                    break
        return max(angles)

    def _is_apart(self, closure: float) -> bool:
        tips = self._tips(closure)
        return self._gap(tips) > 0 and not (len(tips) > 2 and any_meet(tips, self.directions))

    def _tips(self, closure: float) -> list[Tip]:
        return self.fingers.tips(drivers_at(self.motion, closure))

    def _pads(self, tips: list[Tip]) -> np.ndarray:
        return np.array([tip.pad(direction)[0] for tip, direction in zip(tips, self.directions, strict=True)])

    def _gap(self, tips: list[Tip]) -> float:
        """Return how far the pads are from meeting. It is negative once they have passed each other."""
        pads = self._pads(tips)
        if len(tips) == 2:
            return float(pads[1, 0] - pads[0, 0])
        # The point that all pads' planes are equally far from, and that distance.
        system = np.column_stack([self.directions, -np.ones(len(tips))])
        return 2 * float(np.linalg.lstsq(system, (pads * self.directions).sum(axis=1), rcond=1e-3)[0][2])

    def _width(self, tips: list[Tip], centre: np.ndarray) -> float:
        """Return the gap between two fingers, or the diameter of the widest circle around `centre` among more."""
        return max(self._gap(tips) if len(tips) == 2 else 2 * min(tip.distance(centre) for tip in tips), 0.0)


def boundary(holds: Callable[[float], bool], start: float, end: float) -> float:
    """Return the last value from `start` towards `end` up to which `holds` stays true. It scans, and then bisects."""
    good = start
    for bad in np.linspace(start, end, _SCAN_POINTS)[1:]:
        if not holds(bad):
            break
        good = bad
    else:
        return end
    for _ in range(_BISECTIONS):
        trial = (good + bad) / 2
        good, bad = (trial, bad) if holds(trial) else (good, trial)
    return float(good)


def _lean_from(hinge: np.ndarray, edges: np.ndarray, direction: np.ndarray) -> float:
    rays = edges.reshape(-1, 3) - hinge
    lengths = np.linalg.norm(rays, axis=1)
    to_tip = rays[lengths > lengths.max() - TIP_LENGTH].mean(axis=0)
    return math.atan2(-to_tip[:2] @ direction, -to_tip[2])
