"""Grasps and steps in other projects' formats. `to_moveit`, `to_graspnet` and `joint_trajectory` are public."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from grasp_envs.errors import require
from grasp_envs.geometry.transforms import apply
from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.io.views import as_pose
from grasp_envs.planning.inputs import as_grippers
from grasping.cell.arm import Arm
from grasping.cell.steps import Step

_CLOSING_SECONDS = 1  # [s] MoveIt wants each posture as a trajectory, whose one point needs a time.
_DEPTH = 0.02  # [m] graspnetAPI's fingertips lie this far beyond its grasp's centre. The value is its default.
_NO_OBJECT = -1  # graspnetAPI has this object id for a grasp whose object is not known.


def to_moveit(grasps: Sequence[Grasp], frame_id: str) -> list[dict[str, Any]]:
    """Return the fields of a `moveit_msgs/Grasp` for each grasp. The pose is that of the gripper's base link."""
    header = {"frame_id": frame_id}

    def posture(joints: Mapping[str, float]) -> dict[str, Any]:
        point = {"positions": list(joints.values()), "time_from_start": {"sec": _CLOSING_SECONDS}}
        return {"joint_names": list(joints), "points": [point]}

    def move(direction: np.ndarray, length: float) -> dict[str, Any]:
        """MoveIt may not shorten this move, since the hand is clear of everything only at its far end."""
        vector = {"header": header, "vector": _named("xyz", direction)}
        return {"direction": vector, "desired_distance": length, "min_distance": length}

    return [
        {
            "id": f"{grasp.gripper}_{rank}",
            "pre_grasp_posture": posture(grasp.joints),
            "grasp_posture": posture(grasp.joints_closed),
            "grasp_pose": {"header": header, "pose": pose_fields(grasp)},
            "grasp_quality": float(np.nan_to_num(grasp.score)),
            "pre_grasp_approach": move(grasp.approach, grasp.standoff),
            "post_grasp_retreat": move(-grasp.approach, grasp.standoff),
            "post_place_retreat": move(-grasp.approach, grasp.standoff),
            "max_contact_force": 0.0,
            "allowed_touch_objects": [],
        }
        for rank, grasp in enumerate(grasps, 1)
    ]


def to_graspnet(
    grasps: Sequence[Grasp], gripper: Gripper | Sequence[Gripper], T_frame_world: ArrayLike | None = None
) -> np.ndarray:
    """Return the (N, 17) array of graspnetAPI's `GraspGroup`.

    A row holds the score, width, height, depth, rotation by rows, translation and object id. That grasp frame has x
    along the approach, and y along the closing direction. The height is the pads' width.
    """
    hands = {each.name: each for each in as_grippers(gripper)}
    T = np.eye(4) if T_frame_world is None else as_pose(T_frame_world)
    rows = []
    for grasp in grasps:
        require(grasp.gripper in hands, f"a grasp is for the gripper {grasp.gripper}, which was not given.")
        hand = hands[grasp.gripper]
        require(hand.fingers == 2, f"graspnetAPI's format is for two fingers, and {hand.name} has {hand.fingers}.")
        closing = grasp.T_world_grasp[:3, 0]
        rotation = T[:3, :3] @ np.column_stack([grasp.approach, closing, np.cross(grasp.approach, closing)])
        centre = apply(T, grasp.position - _DEPTH * grasp.approach)
        height = 2 * hand.stroke.half_widths.max()
        rows.append([np.nan_to_num(grasp.score), grasp.width, height, _DEPTH, *rotation.ravel(), *centre, _NO_OBJECT])
    return np.array(rows, float).reshape(-1, 17)


def joint_trajectory(step: Step, arm: Arm) -> dict[str, Any]:
    """Return the fields of a `trajectory_msgs/JointTrajectory` for one step of a plan. It starts on receipt."""
    points = []
    for seconds, position, velocity in zip(step.times, step.positions, step.velocities, strict=True):
        whole, nanoseconds = divmod(round(seconds * 1e9), 10**9)
        time = {"sec": whole, "nanosec": nanoseconds}
        points.append({"positions": position.tolist(), "velocities": velocity.tolist(), "time_from_start": time})
    return {"joint_names": arm.joint_names, "points": points}


def pose_fields(grasp: Grasp) -> dict[str, dict[str, float]]:
    """Return the fields of a `geometry_msgs/Pose` for the gripper's base link."""
    return {"position": _named("xyz", grasp.T_world_base[:3, 3]), "orientation": _named("xyzw", grasp.quaternion)}


def _named(names: str, values: np.ndarray) -> dict[str, float]:
    return dict(zip(names, (values + 0.0).tolist(), strict=True))  # Adding 0.0 turns -0.0 into 0.0.
