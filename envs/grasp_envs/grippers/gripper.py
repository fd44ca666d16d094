"""A gripper as users know it: loaded by name or from a file, and able to turn a pose into a grasp.

Start reading at `Gripper.load`. It reads a URDF and its description, and passes them to `analysis` or to `cups`.
"""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from grasp_envs.errors import InputError, require
from grasp_envs.files import ASSETS
from grasp_envs.geometry.convex import Convex, all_vertices, cylinder
from grasp_envs.geometry.sandbox import MissingArguments
from grasp_envs.geometry.transforms import DOWN, approach_rotation, inverse, pose, unit, wrap_angle
from grasp_envs.geometry.urdf import Urdf
from grasp_envs.grasp import Grasp, Push
from grasp_envs.grippers import families
from grasp_envs.grippers.analysis.hand import analyse_hand
from grasp_envs.grippers.cups import analyse_cup, observe_cup
from grasp_envs.grippers.description import DEFAULT_FORCE, DEFAULT_WRIST_DIAMETER, Description
from grasp_envs.grippers.families import FAMILIES
from grasp_envs.grippers.kinematics import Kinematics, Mechanism
from grasp_envs.grippers.opening import Opening, observe_opening

_BUILT_IN = ASSETS / "grippers"
_SUFFIXES = (".urdf", ".xacro", ".xml", ".mjcf", ".toml")
_CACHED_OPENINGS = 32  # The most that one gripper keeps. A caller may ask for any width, so the cache needs a bound.
_WRIST_LENGTH = 0.2  # [m] About as far back as an arm stays in line with its hand.
_WRIST_SIDES = 24  # The flat sides of the prism that stands for the wrist's cylinder.


@dataclass(frozen=True, eq=False)
class Gripper(Kinematics):
    """A hand or a suction cup, as `Gripper.load` returns it.

    Its public attributes are `name`, `fingers`, `max_width`, `min_width`, `force`, `warnings` and `grasp`. A suction
    cup is a gripper with 0 fingers, whose `max_width` is its diameter.
    """

    force: float
    """What each finger presses with, or a cup's pressure × area [N]."""
    warnings: tuple[str, ...] = ()
    wrist_diameter: float = DEFAULT_WRIST_DIAMETER
    """The diameter of the cylinder that `with_wrist` adds, or 0 for none [m]."""
    has_wrist: bool = False
    soft_pieces: int = 0
    """How many of the palm's first pieces give way. They are a cup's bellows."""

    @property
    def is_cup(self) -> bool:
        return not self.fingers

    @property
    def rigid_palm(self) -> tuple[Convex, ...]:
        return self.mechanism.bodies[0].pieces[self.soft_pieces :]

    @staticmethod
    def load(source: str | os.PathLike[str]) -> "Gripper":
        """Load a gripper by its built-in name, or from a URDF, xacro, MJCF or TOML file."""
        source = os.fspath(source)
        if member := families.family_member(source):
            return generated_gripper(*member)
        return Gripper.of(*_read(source))

    @staticmethod
    def of(urdf: Urdf, description: Description) -> "Gripper":
        """Find the gripper in a file that has been read."""
        gripper = _analyse(urdf, description)
        gripper.opening(gripper.max_width)  # Refuses an oversized hand now, not in the middle of a run.
        return gripper

    def grasp(
        self, position: ArrayLike, yaw: float, width: float, score: float = float("nan"), *, approach: ArrayLike = DOWN
    ) -> Grasp:
        """Return the grasp at this pose and opening, with its joint values and base pose filled in."""
        point = np.array(position, float)
        is_finite = point.shape == (3,) and np.isfinite([*point, yaw]).all()
        require(is_finite, f"a grasp needs a finite x, y, z and yaw, not {point.tolist()} and {yaw}.")
        direction = np.array(approach, float)
        is_usable = direction.shape == (3,) and np.isfinite(direction).all() and abs(unit(direction)[2]) > 1e-6
        require(is_usable, f"approach must be a direction in x, y and z that is not level, not {direction.tolist()}.")
        direction = unit(direction)
        closure = min(self.closure(width), self.closure(self.least_opening))
        return Grasp(
            position=point,
            yaw=wrap_angle(yaw),
            width=float(np.clip(width, self.min_width, self.max_width)),
            score=float(score),
            gripper=self.name,
            joints=self.joints_at(closure),
            joints_closed=self.joints_at(1.0),
            T_world_base=pose(approach_rotation(direction, yaw), point) @ self.T_grasp_base(closure),
            approach=direction,
        )

    def push(self, position: ArrayLike, yaw: float, displacement: ArrayLike, *, approach: ArrayLike = DOWN) -> Push:
        """Return the push that starts at this pose, with the fingers at their narrowest opening."""
        require(not self.is_cup, f"{self.name} is a suction cup, whose soft lip cannot push.")
        start = self.grasp(position, yaw, self.min_width, approach=approach)
        return Push(
            position=start.position,
            yaw=start.yaw,
            displacement=np.array(displacement, float),
            width=start.width,
            gripper=start.gripper,
            joints=start.joints,
            T_world_base=start.T_world_base,
            approach=start.approach,
        )

    def with_wrist(self) -> "Gripper":
        """Return this gripper with a cylinder behind its palm, which stands for the arm's wrist. It is cached."""
        return self if self.has_wrist or not self.wrist_diameter else self._with_wrist

    @cached_property
    def wrist_height(self) -> float:
        """How far above the grasp point the wrist starts, at the least: the height of the back of the palm [m]."""
        bare = replace(self, mechanism=_remove_wrist(self.mechanism), has_wrist=False) if self.has_wrist else self
        return min(_back_of_palm(bare.pieces(closure, self.T_grasp_base(closure))) for closure in (0.0, 1.0))

    @cached_property
    def _with_wrist(self) -> "Gripper":
        return replace(self, mechanism=_add_wrist(self, self.wrist_diameter), has_wrist=True)

    def opening(self, width: float) -> Opening:
        """Return what the policy sees of this gripper when it is opened to `width`. It is cached."""
        if width not in self._openings:
            if len(self._openings) >= _CACHED_OPENINGS:
                self._openings.clear()
            self._openings[width] = (
                observe_cup(self, self.rigid_palm, self.force) if self.is_cup else observe_opening(self, width)
            )
        return self._openings[width]

    @cached_property
    def _openings(self) -> dict[float, Opening]:
        return {}

    def __getstate__(self) -> dict[str, object]:
        """Pickle the fields alone, so that the caches do not travel to a worker with every job."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def document(self) -> bytes:
        """The geometry, kinematics, grasp frame and force as JSON. Replay buffers keep it beside their attempts."""
        hand = _remove_wrist(self.mechanism) if self.has_wrist else self.mechanism
        bodies = [
            {
                "name": body.name,
                "parent": body.parent,
                "mass": body.mass,
                "convex_pieces": [piece.vertices.round(6) for piece in body.pieces],
                "joint": body.joint
                and {key: getattr(body.joint, key) for key in ("name", "kind", "T_parent_child", "axis", "mimic")},
            }
            for body in hand.bodies
        ]
        document = {
            "name": self.name,
            "force": self.force,
            "finger_bodies": self.finger_bodies,
            "motion": self.motion,
            "T_hand_base": self.T_hand_base,
            "bodies": bodies,
            "T_grasp_base": self.T_grasp_base(0.0),
        }
        if self.is_cup:
            document["suction"] = {"diameter": self.max_width, "soft_pieces": self.soft_pieces}
        return json.dumps(document, default=lambda array: (array.round(9) + 0.0).tolist()).encode()


def built_in_names() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.urdf"))


@cache
def generated_gripper(split: families.Split, number: int) -> Gripper:
    return _analyse(*families.generate(split, number))


def _read(source: str) -> tuple[Urdf, Description]:
    """Read a built-in gripper or a user's file. A file that is not a description gets an empty one."""
    if source in built_in_names():
        described = _BUILT_IN / f"{source}.toml"
        path = described if described.exists() else described.with_suffix(".urdf")
    else:
        path = Path(source).expanduser()
    require(source not in FAMILIES, f"'{source}' is a family of grippers. Name one, such as generated_test_0.")
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(
            f"unknown gripper '{source}'. Give a .urdf, .xacro or .toml file, MJCF as .xml, or one of "
            f"{', '.join([*built_in_names(), *FAMILIES])}."
        )
    if path.suffix.lower() == ".toml":
        description = Description.read(path)
    else:
        description = Description(path, re.sub(r"(\.urdf|\.xacro|\.xml|\.mjcf)+$", "", path.name, flags=re.IGNORECASE))
    try:
        return Urdf.read(description.urdf, description.xacro_args), description
    except MissingArguments as missing:
        draft = replace(description, xacro_args=description.xacro_args | dict.fromkeys(missing.names, ""))
        raise InputError(
            f"{description.urdf} cannot be expanded: {missing} Save this as a .toml file, fill them in under "
            f"[xacro_args], and pass that file as the gripper:\n\n{draft.to_toml()}"
        ) from None


def _analyse(urdf: Urdf, description: Description) -> Gripper:
    if description.suction:
        cup = analyse_cup(urdf, description, description.suction)
        return Gripper(
            **vars(cup.tool),
            force=cup.force,
            warnings=tuple(cup.warnings),
            wrist_diameter=description.wrist_diameter,
            soft_pieces=cup.soft_pieces,
        )
    kinematics, warnings = analyse_hand(urdf, description)
    force = float(description.force or DEFAULT_FORCE)
    return Gripper(**vars(kinematics), force=force, warnings=tuple(warnings), wrist_diameter=description.wrist_diameter)


def _add_wrist(hand: Kinematics, diameter: float) -> Mechanism:
    """Add the wrist as the palm's last piece. It starts at the back of the palm, in line with the grasp point."""
    back = _back_of_palm(hand.pieces(0.0, hand.T_hand_base))
    T_hand_wrist = pose(translation=[*hand.stroke.point[0, :2], back + _WRIST_LENGTH / 2])
    wrist = cylinder(diameter / 2, _WRIST_LENGTH, _WRIST_SIDES).moved(inverse(hand.T_hand_base) @ T_hand_wrist)
    palm, *others = hand.mechanism.bodies
    return Mechanism((replace(palm, pieces=(*palm.pieces, wrist)), *others))


def _back_of_palm(pieces: Sequence[tuple[Convex, int]]) -> float:
    """The highest z of the palm's pieces, or of all if the palm has none."""
    palm_pieces = [piece for piece, body in pieces if body == 0] or [piece for piece, _ in pieces]
    return float(all_vertices(palm_pieces)[:, 2].max())


def _remove_wrist(mechanism: Mechanism) -> Mechanism:
    palm, *others = mechanism.bodies
    return Mechanism((replace(palm, pieces=palm.pieces[:-1]), *others))
