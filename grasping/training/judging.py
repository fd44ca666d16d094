"""The teacher's answer for candidates in one simulated state: a chance, over what the camera cannot know.

A camera's pose is never exact, so all that it shows lies a few millimetres from where it really is. Nothing in the
image tells by how much, nor how slippery an object is, nor how full. So the true shapes are moved to where the camera
saw them, and the teacher is asked about several draws of those three. Nothing here needs torch.
"""

from typing import NamedTuple

import numpy as np

from grasp_envs.geometry.transforms import apply, inverse
from grasp_envs.perception.height_map import HeightMap
from grasp_envs.planning.candidates import Candidates
from grasp_envs.sim.contacts import Contacts, Hidden, Probe
from grasp_envs.sim.scene import Poses, Scene
from grasp_envs.sim.true_shapes import TrueShapes
from grasping.models.scorer import ENDINGS, HELD
from grasping.training.teacher import Teacher

# The standard deviation of the sideways error, along x and along y. A policy can tell the depth's noise, but not the
# pose's error, so even a perfect camera is given some. The other is what evaluation's calibration makes at a tote.
_EXACT_CAMERA_ERROR = 0.0015  # [m]
_NOISY_CAMERA_ERROR = 0.0042  # [m]
_FULL_NOISE = 0.7  # From this level of the depth's noise on, the latter holds.
_FRICTIONS = (0.4, 0.8)  # The range that friction is drawn from.
_GOLDEN_ANGLE = 2.39996  # [rad] Draws that are this far apart spread evenly.
_AT_ONCE = 600  # So many questions to the teacher fit the processor's cache.


class Verdict(NamedTuple):
    """What the teacher says of N candidates at K heights each."""

    endings: np.ndarray  # (N, K, ENDINGS) Chances.
    contacts: Contacts  # If asked for: what the candidates would meet if the objects were as seen, and ordinary.


class Judge:
    def __init__(self, scene: Scene, poses: Poses) -> None:
        self.shapes = TrueShapes(scene, poses)
        self._probes: dict[HeightMap, Probe] = {}
        self._T_seen_true = np.mean([reported @ inverse(true) for true, reported in scene.cameras], axis=0)
        self._error = np.interp(scene.noise, [0, _FULL_NOISE], [_EXACT_CAMERA_ERROR, _NOISY_CAMERA_ERROR])

    def true_contacts(self, candidates: Candidates, force: float) -> Contacts:
        """What the grasps will really meet. `force` is their tool's."""
        each = np.ones(len(candidates))
        as_it_is = Hidden(np.zeros((len(each), 3)), self.shapes.scene.friction * each, np.nan * each)
        return self._contacts(candidates, force, as_it_is)

    def verdict(
        self,
        teacher: Teacher,
        candidates: Candidates,
        force: float,
        offsets: np.ndarray,
        draws: int,
        rng: np.random.Generator,
        with_contacts: bool = False,
    ) -> Verdict:
        """The mean over so many draws, at each candidate's z plus each of its `offsets`, (N, K)."""
        count, heights = offsets.shape
        as_seen = self._to_where_seen(candidates)
        hidden = self._drawn(as_seen, draws, rng).only(np.repeat(np.arange(count * draws), heights))
        asked = candidates.only(np.repeat(np.arange(count), draws * heights)).raised(np.tile(offsets, draws).ravel())
        questions = len(asked)
        if with_contacts:  # One call costs less than two.
            ordinary = Hidden(as_seen, np.full(count, np.mean(_FRICTIONS)), np.full(count, 0.5))
            asked, hidden = asked.joined(candidates), Hidden(*map(np.concatenate, zip(hidden, ordinary, strict=True)))
        contacts = self._contacts(asked, force, hidden)
        parts = (
            contacts.only(slice(start, min(start + _AT_ONCE, questions))) for start in range(0, questions, _AT_ONCE)
        )
        chances = np.vstack([teacher.chances(each) for each in parts]).reshape(count, draws, heights, ENDINGS)

        # The other endings are given that a grasp holds or that it fails, so each draw counts as far as it does that.
        held = chances[..., HELD]
        weights = np.stack([np.ones_like(held), 1 - held, 1 - held, held, 1 - held], axis=-1) + 1e-6
        return Verdict((chances * weights).sum(axis=1) / weights.sum(axis=1), contacts.only(slice(questions, None)))

    def _drawn(self, as_seen: np.ndarray, draws: int, rng: np.random.Generator) -> Hidden:
        """So many for each grasp in turn. Each comes from its own slice of a distribution, so a few do for many."""
        slices = rng.permuted(np.tile(np.arange(draws), (3, len(as_seen), 1)), axis=2)
        size, friction, heaviness = (slices + rng.random(slices.shape)) / draws
        directions = rng.uniform(0, 2 * np.pi, (len(as_seen), 1)) + _GOLDEN_ANGLE * np.arange(draws)
        errors = self._error * np.sqrt(-2 * np.log1p(-size)) * np.exp(1j * directions)
        shifts = as_seen[:, None] + np.dstack([errors.real, errors.imag, 0 * size])
        return Hidden(shifts.reshape(-1, 3), np.interp(friction.ravel(), [0, 1], _FRICTIONS), heaviness.ravel())

    def _to_where_seen(self, candidates: Candidates) -> np.ndarray:
        """(N, 3): how far the calibration's error has moved things near each grasp. Levelling undoes it along z."""
        places = apply(candidates.height_map.T_world_grid, candidates.position)
        return np.asarray((apply(self._T_seen_true, places) - places) * [1, 1, 0])

    def _contacts(self, candidates: Candidates, force: float, hidden: Hidden) -> Contacts:
        if (grid := candidates.height_map) not in self._probes:
            self._probes[grid] = Probe(self.shapes, grid)
        order, parts = np.lexsort((candidates.yaw, candidates.opening)), []  # The tool is turned once for each yaw.
        for members in np.split(order, np.flatnonzero(np.diff(candidates.opening[order])) + 1):
            opening = candidates.openings[candidates.opening[members[0]]]
            poses = candidates.position[members], candidates.yaw[members], hidden.only(members)
            parts.append(self._probes[grid].contacts(opening, force, *poses))
        return Contacts(*map(np.concatenate, zip(*parts, strict=True))).only(np.argsort(order))
