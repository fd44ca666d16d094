"""A gripper as users know it: loaded by name or from a file, and able to turn a pose into a grasp."""

import json
import os
import re
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from grasp_envs.errors import InputError, require
from grasp_envs.files import ASSETS
from grasp_envs.geometry.convex import Convex
from grasp_envs.geometry.sandbox import MissingArguments
from grasp_envs.geometry.transforms import DOWN, approach_rotation, pose, unit, wrap_angle
from grasp_envs.geometry.urdf import Urdf
from grasp_envs.grasp import Grasp, Push
from grasp_envs.grippers import families
from grasp_envs.grippers.analysis.hand import infer_kinematics
from grasp_envs.grippers.cups import infer_cup, observe_cup
from grasp_envs.grippers.description import DEFAULT_FORCE, DEFAULT_WRIST_DIAMETER, Description
from grasp_envs.grippers.families import FAMILIES
from grasp_envs.grippers.kinematics import Kinematics, add_wrist, remove_wrist
from grasp_envs.grippers.opening import Opening, observe_opening

# From a gripper's name or path to its URDF and description.

_SUFFIXES = (".urdf", ".xacro", ".xml", ".mjcf", ".toml")


def built_in_names() -> list[str]:
    return sorted(path.stem for path in (ASSETS / "grippers").glob("*.urdf"))


def read(source: str) -> tuple[Urdf, Description]:
    """A built-in gripper, or a user's file."""
    path = ASSETS / "grippers" / f"{source}.urdf" if source in built_in_names() else Path(source).expanduser()
    if source in built_in_names() and path.with_suffix(".toml").exists():
        path = path.with_suffix(".toml")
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


# A gripper as users know it: loaded by name or from a file, and able to turn a pose into a grasp.


@dataclass(frozen=True, eq=False)
class Gripper(Kinematics):
    """From `Gripper.load`. Public: `name`, `fingers`, `max_width`, `min_width`, `force`, `warnings` and `grasp`.

    A suction cup is a gripper with 0 fingers, whose `max_width` is its diameter.
    """

    force: float
    """Per finger, or a cup's pressure × area [N]."""
    warnings: tuple[str, ...] = ()
    wrist_diameter: float = DEFAULT_WRIST_DIAMETER
    """Of the cylinder that `with_wrist` adds; 0 for none [m]."""
    has_wrist: bool = False
    soft_pieces: int = 0
    """So many of the palm's first pieces give way: a cup's bellows."""

    @property
    def is_cup(self) -> bool:
        return not self.fingers

    @property
    def rigid_palm(self) -> tuple[Convex, ...]:
        return self.mechanism.bodies[0].pieces[self.soft_pieces :]

    @staticmethod
    def load(source: str | os.PathLike[str]) -> "Gripper":
        """A built-in name, or a `.urdf`, `.xacro` or `.toml` file."""
        source = os.fspath(source)
        if member := families.family_member(source):
            return generated_gripper(*member)
        gripper = _infer(*read(source))
        gripper.opening(gripper.max_width)  # Refuses an oversized hand now, not in the middle of a run.
        return gripper

    def grasp(
        self, position: ArrayLike, yaw: float, width: float, score: float = float("nan"), *, approach: ArrayLike = DOWN
    ) -> Grasp:
        """The grasp at this pose and opening, with its joint values and base pose filled in."""
        point, direction = np.array(position, float), np.array(approach, float)
        finite = point.shape == (3,) and np.isfinite([*point, yaw]).all()
        require(finite, f"a grasp needs a finite x, y, z and yaw, not {point.tolist()} and {yaw}.")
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
        """The push that starts at this pose, with the fingers as near to closed as they can wait."""
        require(not self.is_cup, f"{self.name} is a suction cup, whose soft lip cannot push.")
        start = vars(self.grasp(position, yaw, self.min_width, approach=approach))
        shared = ("position", "yaw", "width", "gripper", "joints", "T_world_base", "approach")
        return Push(displacement=np.array(displacement, float), **{name: start[name] for name in shared})

    def with_wrist(self) -> "Gripper":
        """The same gripper, with a cylinder behind its palm that stands for the arm's wrist. Cached."""
        return self if self.has_wrist or not self.wrist_diameter else self._with_wrist

    @cached_property
    def _with_wrist(self) -> "Gripper":
        return replace(self, mechanism=add_wrist(self, self.wrist_diameter), has_wrist=True)

    def opening(self, width: float) -> Opening:
        """What the policy sees of this gripper when it is opened to `width`. Cached."""
        if width not in self._openings:
            if len(self._openings) >= 32:
                self._openings.clear()
            self._openings[width] = (
                observe_cup(self, self.rigid_palm, self.force) if self.is_cup else observe_opening(self, width)
            )
        return self._openings[width]

    @cached_property
    def _openings(self) -> dict[float, Opening]:
        return {}

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}  # Caches stay at home.

    @cached_property
    def document(self) -> bytes:
        """Geometry, kinematics, grasp frame and force as JSON, which replay buffers keep beside their attempts."""
        hand = remove_wrist(self.mechanism) if self.has_wrist else self.mechanism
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
        keys = ("name", "force", "finger_bodies", "motion", "T_hand_base")
        document = {key: getattr(self, key) for key in keys} | {
            "bodies": bodies,
            "T_grasp_base": self.T_grasp_base(0.0),
        }
        if self.is_cup:
            document["suction"] = {"diameter": self.max_width, "soft_pieces": self.soft_pieces}
        return json.dumps(document, default=lambda array: (array.round(9) + 0.0).tolist()).encode()


@cache
def generated_gripper(split: families.Split, number: int) -> Gripper:
    return _infer(*families.generate(split, number))


def _infer(urdf: Urdf, description: Description) -> Gripper:
    if description.suction:
        cup = infer_cup(urdf, description, description.suction)
        return Gripper(
            **vars(cup.tool),
            force=cup.force,
            warnings=tuple(cup.warnings),
            wrist_diameter=description.wrist_diameter,
            soft_pieces=cup.soft_pieces,
        )
    kinematics, warnings = infer_kinematics(urdf, description)
    force = float(description.force or DEFAULT_FORCE)
    return Gripper(**vars(kinematics), force=force, warnings=tuple(warnings), wrist_diameter=description.wrist_diameter)
