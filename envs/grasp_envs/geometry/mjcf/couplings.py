"""From equality constraints and tendons to mimic joints: move one joint, and see where the others come to rest."""

from dataclasses import dataclass, field

import mujoco
import numpy as np
from scipy.optimize import least_squares

_HINGE, _SLIDE = int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE)
_FULL_TRAVEL = {_HINGE: 1.0, _SLIDE: 0.04}
"""How far a finger's joint typically moves [rad or m]. It makes the two kinds comparable."""
_STEPS = 8
"""From the file's pose to each end of a joint's range. In larger steps a linkage could flip over."""
_RIGID = 1e6
"""The stiffness that stands for a constraint [N/m or N m/rad]; a hand's springs are far softer."""
_SLACK = 1e-6
"""The stiffness that keeps a joint where it was, if nothing else moves it [N m/rad]."""
_BROKEN = 2e-5
"""A constraint that is off by more than this is not met [m or rad]."""
_STILL = 0.005
"""A joint that moves by less than this share of a full travel does not follow."""
_CURVED = 0.05
"""A follower that strays from a fixed ratio by this share of a full travel earns a warning."""
_SHIFT = 1.0
"""The solver's first step is as long as its first guess, so it works on values that lie away from 0."""
_NUDGE = 1e-3
"""How far a joint is moved to see what it affects [m or rad]."""


@dataclass
class Couplings:
    """Joints are named by their numbers."""

    mimics: dict[int, tuple[int, float, float]] = field(default_factory=dict)
    """The joint followed, multiplier and offset."""
    held: dict[int, float] = field(default_factory=dict)
    """Joints that stay at one value, such as the one that lets a linkage give way."""
    ranges: dict[int, tuple[float, float]] = field(default_factory=dict)
    """Of the joints that others follow, as far as those let them move."""
    warnings: list[str] = field(default_factory=list)


def find_couplings(model: mujoco.MjModel) -> Couplings:
    linkage, couplings = _Linkage(model), Couplings()
    settled: set[int] = set()
    for leader, joint in enumerate(linkage.joints):
        if leader in settled:
            continue
        path = linkage.sweep(leader)
        moved = {int(i) for i in np.flatnonzero(np.ptp(path, axis=0) > _STILL * linkage.travels)}
        if leader not in moved or moved & settled:
            couplings.held[joint] = float(linkage.rest[leader])
            settled.add(leader)
            continue
        settled |= moved
        if model.jnt_limited[joint]:
            couplings.ranges[joint] = (round(path[0, leader], 6), round(path[-1, leader], 6))
        for follower in sorted(moved - {leader}):
            x, y = path[:, leader], path[:, follower]
            factor = (y[-1] - y[0]) / (x[-1] - x[0])
            offset = y[0] - factor * x[0]
            couplings.mimics[linkage.joints[follower]] = (joint, round(factor, 5), round(offset, 6))
            if (error := np.abs(y - factor * x - offset).max()) > _CURVED * linkage.travels[follower]:
                couplings.warnings.append(
                    f"joint {joint_name(model, linkage.joints[follower])} follows {joint_name(model, joint)} along a "
                    f"curve. A fixed ratio is used, which is right at both ends and off by up to {error:.2g} between."
                )
    return couplings


def joint_name(model: mujoco.MjModel, joint: int) -> str:
    return model.joint(joint).name or f"joint {joint}"


class _Linkage:
    """The joints that constraints or tendons tie to others, motors first. A state has one value for each."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model, self.data = model, mujoco.MjData(model)
        model.opt.disableflags = mujoco.mjtDisableBit.mjDSBL_CONTACT
        before, tied, driven = self._effects(model.qpos0), [], []
        for joint in np.flatnonzero(np.isin(model.jnt_type, [_HINGE, _SLIDE])).tolist():
            after = self._effects(model.qpos0 + _NUDGE * (np.arange(model.nq) == model.jnt_qposadr[joint]))
            if not np.allclose(before[0], after[0], rtol=0, atol=1e-12):
                tied.append(joint)
            if not np.allclose(before[1], after[1], rtol=0, atol=1e-12):
                driven.append(joint)
        self.joints = sorted(tied, key=lambda joint: (joint not in driven, not model.jnt_limited[joint]))
        self.places = model.jnt_qposadr[self.joints]
        self.travels = np.array([_FULL_TRAVEL[kind] for kind in model.jnt_type[self.joints]])
        is_limited = model.jnt_limited[self.joints, None].astype(bool)
        self.limits = np.where(is_limited, model.jnt_range[self.joints], [-np.inf, np.inf])
        self.is_driven = np.isin(self.joints, driven)  # A motor overcomes the spring on its own joint.
        self.rest = self._settle(model.qpos0[self.places], None)

    def sweep(self, leader: int) -> np.ndarray:
        """(N, J): the states in which the constraints hold, from the leader's least value to its greatest."""
        start, path = self.rest[leader], [self.rest]
        unlimited = start + np.array([-1, 1]) * self.travels[leader]
        for end in self.limits[leader] if np.isfinite(self.limits[leader]).all() else unlimited:
            state, step = self.rest, (end - start) / _STEPS
            while abs(step) > 1e-5 * self.travels[leader] and abs(end - state[leader]) > 1e-9:
                trial = state.copy()
                trial[leader] += np.clip(step, -abs(end - state[leader]), abs(end - state[leader]))
                trial = self._settle(trial, leader)
                if np.abs(self._violations(trial)).max(initial=0) < _BROKEN:
                    state = trial
                    path.append(state)
                else:  # Another joint has reached its limit on the way.
                    step /= 2
        return np.array(sorted(path, key=lambda state: state[leader]))

    def _settle(self, start: np.ndarray, leader: int | None) -> np.ndarray:
        """The state of least energy near `start`, with the leader held. A second pass undoes the constraints' give."""
        return self._relax(self._relax(start, leader, with_springs=True), leader, with_springs=False)

    def _relax(self, start: np.ndarray, leader: int | None, with_springs: bool) -> np.ndarray:
        model, is_free = self.model, np.arange(len(start)) != leader
        springs = np.sqrt(model.jnt_stiffness[self.joints] * ~self.is_driven) * with_springs
        tendon_springs = np.sqrt(model.tendon_stiffness) * with_springs

        def state_at(values: np.ndarray) -> np.ndarray:
            state = start.copy()
            state[is_free] = values - _SHIFT
            return state

        def residuals(values: np.ndarray) -> np.ndarray:
            """Their squares add up to twice the energy."""
            state = state_at(values)
            violations = self._violations(state)
            return np.concatenate(
                [
                    np.sqrt(_RIGID) * violations,
                    springs * (state - model.qpos_spring[self.places]),
                    tendon_springs * _beyond(self.data.ten_length, model.tendon_lengthspring),
                    np.sqrt(_SLACK) * (state - start) / self.travels,
                ]
            )

        if not is_free.any():
            return start
        lower, upper = self.limits[is_free].T + _SHIFT
        first = np.clip(start[is_free] + _SHIFT, lower, upper)
        return state_at(least_squares(residuals, first, bounds=(lower, upper), max_nfev=100).x)

    def _violations(self, state: np.ndarray) -> np.ndarray:
        """By how much each equality constraint and each tendon's limit is broken."""
        qpos = self.model.qpos0.copy()
        qpos[self.places] = state
        equalities = self._equalities(qpos)
        tendons = _beyond(self.data.ten_length, self.model.tendon_range) * self.model.tendon_limited
        return np.concatenate([equalities, tendons])

    def _effects(self, qpos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What ties joints together, and the motors' positions."""
        ties = (self.model.tendon_limited > 0) | (self.model.tendon_stiffness > 0)
        return np.concatenate([self._equalities(qpos), self.data.ten_length[ties]]), self.data.actuator_length.copy()

    def _equalities(self, qpos: np.ndarray) -> np.ndarray:
        """Also brings `data` to this position."""
        self.data.qpos[:] = qpos
        mujoco.mj_fwdPosition(self.model, self.data)
        return self.data.efc_pos[: self.data.ne].copy()


def _beyond(values: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    return values - np.clip(values, ranges[:, 0], ranges[:, 1])
