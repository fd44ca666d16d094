"""Where an arm's bodies are, which joints put its hand somewhere, and what it touches. MuJoCo does the geometry.

A *configuration* is an array of the arm's joint positions, and a *path* is an array of configurations.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import mujoco
import numpy as np

from grasp_envs.geometry.convex import Convex
from grasp_envs.geometry.transforms import apply, inverse, pose
from grasp_envs.grippers.kinematics import Body
from grasp_envs.perception.fixtures import Box
from grasp_envs.sim.scene import box_piece
from grasping.cell.arm import Arm

_CLEARANCE = 0.012  # [m] Links keep this far from fixtures and from each other, which covers the steps along a path.
_WORKING_CLEARANCE = 0.003  # [m] In a bin, the hand and the link that bears it may come this near to a wall.
_SURVEY_SAMPLES = 100  # So many random configurations show which bodies are near each other by design.

_ITERATIONS = 40  # Inverse kinematics gives up after this many steps.
_STALLED = 0.02  # It gives up sooner if a step changes the squared error by less than this share.
_TOLERANCE = 0.0003  # [m] It ends when the hand is this near to its goal,
_TURN_WEIGHT = 0.1  # [m/rad] with its turn counted at this lever.
_DAMPING = 1e-5  # [m²] It keeps steps finite at a singularity.
_FAR_DAMPING = 0.05  # This share of the squared error is added to it, which steadies steps that are far from the goal.
_LONGEST_STEP = 0.5  # [rad] Beyond this the linear model of a step does not hold.
_RELAXING_STEPS = 10  # A posture is pulled towards the middle so many times,
_RELAXING_SHARE = 0.25  # by this share of the way.

# Shapes collide if the first number of one shares a bit with the second of the other. A hand and its load meet all but
# themselves.
_ARM, _HAND, _FIXTURE = (1, 3), (2, 0), (0, 3)


class Kinematics:
    """A model of one arm among fixtures. Bodies are numbered: the base, one for each joint, and then the hand's."""

    def __init__(self, arm: Arm, fixtures: Sequence[Box]) -> None:
        self.arm, self.limits = arm, arm.limits
        self.joint_count = len(self.limits)
        self.palm = self.joint_count + 1
        self._model = _compile(arm, fixtures)
        self._data = mujoco.MjData(self._model)
        self._load = self._model.geom("load").id
        self._jacobian = np.zeros((6, self._model.nv))
        self._tip = inverse(arm.gripper.T_grasp_base(0.0))[:3, 3]
        self._hand_names = [joint.name for joint in arm.gripper.mechanism.joints]
        self.set_hand(arm.gripper.joints_at(0.0))
        self.set_load(None)
        self._clearances = self._pair_clearances()

    # Where things are.

    def set_hand(self, joints: Mapping[str, float]) -> None:
        self._data.qpos[self.joint_count :] = [joints[name] for name in self._hand_names]

    def set_load(self, box: Box | None, T_world_gripper: np.ndarray | None = None) -> None:
        """Let the hand carry a box, which is where it is given while the hand's base link is at that pose."""
        self._has_load = box is not None
        if box and T_world_gripper is not None:
            T, model = inverse(T_world_gripper) @ box.T_world_box, self._model
            model.geom_pos[self._load], model.geom_quat[self._load] = T[:3, 3], _quaternion(T)
            model.geom_size[self._load] = model.geom_aabb[self._load, 3:] = np.array(box.size) / 2
            model.geom_rbound[self._load] = np.linalg.norm(box.size) / 2

    def body_poses(self, configuration: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rotations (B, 3, 3) and positions (B, 3) of the base, of each joint's body, and of the palm."""
        self._move(configuration)
        bodies = slice(1, self.palm + 2)  # MuJoCo's first body is the world.
        return self._data.xmat[bodies].reshape(-1, 3, 3).copy(), self._data.xpos[bodies].copy()

    def T_world_gripper(self, configuration: np.ndarray) -> np.ndarray:
        rotations, positions = self.body_poses(configuration)
        return pose(rotations[-1], positions[-1])

    def tip(self, T_world_gripper: np.ndarray) -> np.ndarray:
        """The point between the open fingertips, or the middle of a cup's lip."""
        return apply(T_world_gripper, self._tip)

    def tip_at(self, configuration: np.ndarray) -> np.ndarray:
        return self.tip(self.T_world_gripper(configuration))

    def solve(self, T_world_gripper: np.ndarray, seed: np.ndarray) -> np.ndarray | None:
        """A configuration near the seed, and within the limits, that puts the hand's base link at this pose.

        It takes damped least-squares steps. An arm with five joints finds one only for the poses that it can take.
        """
        model, data, palm, (low, high) = self._model, self._data, self.palm + 1, self.limits.T
        goal, configuration = _quaternion(T_world_gripper), seed.copy()
        error, turn, back = np.zeros(6), np.zeros(4), np.zeros(4)
        before = np.inf
        for _ in range(_ITERATIONS):
            self._move(configuration)
            error[:3] = T_world_gripper[:3, 3] - data.xpos[palm]
            mujoco.mju_negQuat(back, data.xquat[palm])
            mujoco.mju_mulQuat(turn, goal, back)
            mujoco.mju_quat2Vel(error[3:], turn, 1 / _TURN_WEIGHT)
            if (miss := float(error @ error)) < _TOLERANCE**2:
                return configuration
            if abs(before - miss) < _STALLED * miss:
                return None
            before = miss
            mujoco.mj_comPos(model, data)
            mujoco.mj_jacBody(model, data, self._jacobian[:3], self._jacobian[3:], palm)
            self._jacobian[3:] *= _TURN_WEIGHT
            jacobian = self._jacobian[:, : self.joint_count]
            pull = error @ jacobian  # A joint that is at its limit, and is pulled beyond it, takes no part.
            jacobian = jacobian * ~(((configuration <= low) & (pull < 0)) | ((configuration >= high) & (pull > 0)))
            damping = (_DAMPING + _FAR_DAMPING * miss) * np.eye(6)
            step = np.linalg.solve(jacobian @ jacobian.T + damping, error) @ jacobian
            configuration = (configuration + step / max(np.abs(step).max() / _LONGEST_STEP, 1)).clip(low, high)
        return None

    def relaxed(self, configuration: np.ndarray) -> np.ndarray:
        """The same pose of the hand, with the joints nearer to their middles if the arm has one to spare."""
        T_world_gripper, middle = self.T_world_gripper(configuration), self.limits.mean(axis=1)
        for _ in range(_RELAXING_STEPS if self.joint_count > 6 else 0):
            solved = self.solve(T_world_gripper, configuration + _RELAXING_SHARE * (middle - configuration))
            configuration = configuration if solved is None else solved
        return configuration

    # What touches.

    def collision(self, configuration: np.ndarray, is_working: bool = False) -> str | None:
        """Name two bodies that are too near each other, if any are. A hand that `is_working` may be nearer to walls."""
        pairs, distances, has_load = self._contacts(configuration)
        is_near = (distances < self._clearances[int(is_working)][pairs[:, 0], pairs[:, 1]]) & (
            self._has_load | ~has_load
        )
        if not is_near.any():
            return None
        return " and ".join(self._model.body(body).name.partition(" ")[2] for body in pairs[is_near][0])

    def _move(self, configuration: np.ndarray) -> None:
        self._data.qpos[: self.joint_count] = configuration
        mujoco.mj_kinematics(self._model, self._data)

    def _contacts(self, configuration: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The bodies (N, 2) of the shapes that are near each other, their distances, and whether one is the load."""
        self._move(configuration)
        mujoco.mj_collision(self._model, self._data)
        shapes = self._data.contact.geom
        return self._model.geom_bodyid[shapes], self._data.contact.dist, (shapes == self._load).any(axis=1)

    def _pair_clearances(self) -> np.ndarray:
        """How near each pair of bodies may come: (2, B, B), for a hand that travels and for one that works.

        Some are near by design, such as the links around a wrist. They must only not touch, unless they always do.
        """
        count, rng = self._model.nbody, np.random.default_rng(0)
        distances = np.full((_SURVEY_SAMPLES, count, count), np.inf)
        for sample in distances:
            pairs, gaps, has_load = self._contacts(rng.uniform(*self.limits.T))
            np.minimum.at(sample, tuple(pairs[~has_load].T), gaps[~has_load])
        usual = np.percentile(np.minimum(distances, distances.transpose(0, 2, 1)).clip(-1, 1), [40, 90], axis=0)
        travelling = np.select([usual[1] < 0, usual[0] < _CLEARANCE], [-np.inf, 0.0], _CLEARANCE)
        is_fixture = np.array([self._model.body(body).name.startswith("fixture") for body in range(count)])
        is_hand_by_wall = np.outer((np.arange(count) >= self.palm) & ~is_fixture, is_fixture)
        working = np.where(is_hand_by_wall | is_hand_by_wall.T, travelling.clip(max=_WORKING_CLEARANCE), travelling)
        return np.array([travelling, working])


def _compile(arm: Arm, fixtures: Sequence[Box]) -> mujoco.MjModel:
    """A body's name is a word that makes it unique, and then what a message calls it."""
    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_MIDPHASE  # Its boxes would not follow the load's size.

    def add(
        parent: mujoco.MjsBody, name: str, T: np.ndarray, pieces: Sequence[Convex], kind: tuple[int, int]
    ) -> mujoco.MjsBody:
        body = parent.add_body(
            name=name, pos=T[:3, 3], quat=_quaternion(T), mass=1, inertia=(1, 1, 1), explicitinertial=True
        )
        for piece in pieces:
            mesh = spec.add_mesh(name=f"mesh{len(spec.meshes)}", uservert=piece.vertices.ravel())
            mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL  # Unused, but a thin piece has too little volume.
            body.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=mesh.name, **_colliding(kind))
        return body

    def add_tree(root: mujoco.MjsBody, T: np.ndarray, bodies: Sequence[Body], word: str, kind: tuple[int, int]) -> list:
        added = [add(root, f"{word}0 {bodies[0].name}", T, bodies[0].pieces, kind)]
        for number, body in enumerate(bodies[1:], 1):
            assert body.joint is not None
            added.append(
                add(added[body.parent], f"{word}{number} {body.name}", body.joint.T_parent_child, body.pieces, kind)
            )
            is_slide = body.joint.kind == "prismatic"
            added[-1].add_joint(
                type=mujoco.mjtJoint.mjJNT_SLIDE if is_slide else mujoco.mjtJoint.mjJNT_HINGE, axis=body.joint.axis
            )
        return added

    links = add_tree(spec.worldbody, arm.T_world_base, arm.mechanism.bodies, "arm", _ARM)
    for parent, child in pairwise(links):
        spec.add_exclude(bodyname1=parent.name, bodyname2=child.name)
    palm, *_ = add_tree(links[-1], arm.T_last_gripper, arm.gripper.mechanism.bodies, "hand", _HAND)
    # It starts askew, or MuJoCo would note that it has the palm's frame, and never look at its pose again.
    load = {"size": (0.01,) * 3, "pos": (0.01,) * 3, "quat": (0.6, 0.8, 0, 0)}
    palm.add_geom(name="load", type=mujoco.mjtGeom.mjGEOM_BOX, **load, **_colliding(_HAND))
    for number, box in enumerate(fixtures):
        name = "fixture{} the fixture at ({:.3f}, {:.3f}, {:.3f})".format(number, *box.center)
        add(spec.worldbody, name, np.eye(4), [box_piece(box)], _FIXTURE)
    return spec.compile()


def _colliding(kind: tuple[int, int]) -> dict[str, float]:
    return {"contype": kind[0], "conaffinity": kind[1], "margin": _CLEARANCE}


def _quaternion(T: np.ndarray) -> np.ndarray:
    """In MuJoCo's order, which is w, x, y, z."""
    quaternion = np.zeros(4)
    mujoco.mju_mat2Quat(quaternion, np.ascontiguousarray(T[:3, :3]).ravel())
    return quaternion
