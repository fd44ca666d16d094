"""The tree of coordinate frames at one moment, from recorded `tf` messages."""

import math
from typing import Any

import numpy as np

from grasp_envs.errors import InputError, require
from grasp_envs.geometry.transforms import inverse
from grasping.ros.messages import pose_of, seconds_of

_MOST_AGE = 0.5
"""A moving frame must have been recorded this near to the moment [s]."""


class Frames:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._nearest: dict[str, tuple[float, Any]] = {}
        """For each child, the age and the `TransformStamped` that is nearest in time."""

    def add(self, stamped: Any, is_static: bool) -> None:
        child, age = _name(stamped.child_frame_id), 0.0 if is_static else abs(seconds_of(stamped) - self._seconds)
        if age <= self._nearest.get(child, (math.inf,))[0]:
            self._nearest[child] = (age, stamped)

    def pose(self, target: str, source: str) -> np.ndarray:
        """`T_target_source`."""
        from_target, from_source = self._ancestors(_name(target)), self._ancestors(_name(source))
        common = next((frame for frame in from_source if frame in from_target), None)
        if common is None:
            known = sorted({*self._nearest, *(_name(each.header.frame_id) for _, each in self._nearest.values())})
            raise InputError(
                f"tf does not join '{source}' to '{target}'. Its frames are: {', '.join(known) or 'none'}."
            )
        return inverse(self._up(from_target, common)) @ self._up(from_source, common)

    def _ancestors(self, frame: str) -> list[str]:
        """Itself first. A loop ends where it closes."""
        chain = [frame]
        while (
            chain[-1] in self._nearest and (parent := _name(self._nearest[chain[-1]][1].header.frame_id)) not in chain
        ):
            chain.append(parent)
        return chain

    def _up(self, chain: list[str], ancestor: str) -> np.ndarray:
        T_ancestor_first = np.eye(4)
        for frame in chain[: chain.index(ancestor)]:
            age, stamped = self._nearest[frame]
            require(age <= _MOST_AGE, f"the nearest pose of '{frame}' is {age:.1f} s from the image.")
            T_ancestor_first = pose_of(stamped.transform) @ T_ancestor_first
        return T_ancestor_first


def _name(frame: str) -> str:
    return frame.lstrip("/")
