"""Asking the caller's arm about an action."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import cast

from grasp_envs.grasp import Action, Push
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.planning.path import Either


def reachable_form(action: Either, gripper: Gripper, reachable: Callable[[Either], object] | None) -> Either | None:
    """The action itself, or a symmetric hand's half-turned twin. None if the arm reaches neither."""
    if reachable is None or reachable(action):
        return action
    if not gripper.opening(action.width).is_symmetric:
        return None
    twin = cast(Either, replace(_half_turned(action, gripper), standoff=action.standoff))
    return twin if reachable(twin) else None


def _half_turned(action: Action, gripper: Gripper) -> Action:
    position, yaw = action.position, action.yaw + math.pi
    if isinstance(action, Push):
        return gripper.push(position, yaw, action.displacement, approach=action.approach)
    return gripper.grasp(position, yaw, action.width, action.score, approach=action.approach)
