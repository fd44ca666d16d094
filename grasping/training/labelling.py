"""Making dense labels: a worker empties a scene without trying a grasp, and the teacher judges what the policy likes.

In each state, the search looks from above and along some tilts. The teacher judges the whole shortlist, since the best
of many scores is where the policy's errors are, and some other candidates beside it. Then the objects that the policy
would pick first are taken away, so that the last states hold what it finds hard. Nothing here needs torch.
"""

import copy
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import numpy as np

from grasp_envs.grippers.gripper import Gripper
from grasp_envs.perception.capture import Capture
from grasp_envs.planning.candidates import Candidates
from grasp_envs.sim.bullet import Bullet
from grasp_envs.sim.contacts import GUESSED, Finger
from grasp_envs.sim.episode import EpisodeSampler
from grasp_envs.sim.jobs import Job
from grasping.models import inputs
from grasping.models.acting import NetworkScorer
from grasping.models.dense_labels import LEVER_UNIT, CropLabels, Targets, WindowLabels
from grasping.models.scorer import HELD
from grasping.planner.policy import Policy, why_no_target
from grasping.planner.search import Pass, Request
from grasping.planner.shortlist import Scored, look_closer
from grasping.training.curriculum import draw_training_scene
from grasping.training.judging import Judge
from grasping.training.settings import Settings
from grasping.training.teacher import Teacher

_STATES = 4  # A scene is labelled in at most so many states.
_TILTS = 3  # Where tilts are allowed, each state is looked at along so many, drawn from those that a search would try.
_FIRST_TILTS = 9  # Those are the first so many, which is a few more than it has time for.
_DRAWS = 4  # A second-stage label is the mean over so many draws of what is hidden. A first-stage label has one.
_OTHERS_SHARE = 0.15  # For each grasp on the shortlist, so many other candidates get a label for the second stage.
_WINDOWS = (3, 2)  # So many yaws get labels for the first stage: from above, and in a tilted pass.
_WINDOW_LABELS = 300  # At most so many in each.
_TEMPERATURE = 2.5  # [logits] Where not all candidates are labelled, better ones are a little likelier to be.
_REMOVAL_NOISE = 0.15  # The order in which objects go is by their chances plus this much noise.
_EFFORT = 1500  # A job's deadline, in the units of `effort_of`. It allows for the largest scene, and for compiling.


@dataclass
class SceneLabels:
    windows: list[WindowLabels] = field(default_factory=list)
    crops: list[CropLabels] = field(default_factory=list)
    seconds: float = 0.0  # Of a worker's processor.

    @property
    def count(self) -> int:
        """Each pose at each height is one label."""
        fine = sum(int(np.isfinite(each.targets.endings[..., HELD]).sum()) for each in self.crops)
        return fine + sum(len(each.held) for each in self.windows)


@dataclass(frozen=True, eq=False)
class LabellingJob:
    """Draw a scene and one tool of each kind from the seed, and label it until it is empty."""

    sampler: EpisodeSampler
    settings: Settings
    policy: Policy  # Its scorer is a `NetworkScorer`.
    teacher: Teacher
    seed: int
    effort: float = _EFFORT

    def run(self, bullet: Bullet) -> SceneLabels:
        began, labels, rng = time.process_time(), SceneLabels(), np.random.default_rng(self.seed)
        scene, _, max_tilt = draw_training_scene(self.sampler, self.settings, rng)
        drawn = self.sampler.grippers.one_of_each_kind(rng)
        grippers = [copy.copy(each) for each in drawn if self.teacher.knows(each.is_cup)]  # A copy's caches go with it.
        poses = None
        for left in range(_STATES, 0, -1):
            result = Job(scene, poses, step=left).run(bullet)
            if result.capture is None or why_no_target(result.capture):
                break
            state = _State(self, Judge(scene, result.poses), labels, rng)
            state.label(result.capture, grippers, max_tilt)

            targets = scene.targets(result.poses)
            easiest = sorted(targets, key=lambda each: rng.normal(-state.chances.get(each, 0.0), _REMOVAL_NOISE))
            gone = easiest[: max(round(len(targets) / left + rng.uniform(0, 0.5)), 1)]
            poses = {number: pose for number, pose in result.poses.items() if number not in gone}
            if not scene.targets(poses):
                break
        labels.seconds = time.process_time() - began
        return labels


class _State:
    """Adds one state's labels to the scene's."""

    def __init__(self, job: LabellingJob, judge: Judge, labels: SceneLabels, rng: np.random.Generator) -> None:
        assert isinstance(job.policy.scorer, NetworkScorer)
        self._policy, self._scorer, self._model_type = job.policy, job.policy.scorer, job.settings.model_type
        self._teacher, self._judge, self._labels, self._rng = job.teacher, judge, labels, rng
        self._best_logits: dict[int, float] = {}
        self.chances: dict[int, float] = {}  # By object: the teacher's chance for the policy's best grasp on it.

    def label(self, capture: Capture, grippers: list[Gripper], max_tilt: float) -> None:
        search = self._policy.search(capture, self._policy.tools(grippers), Request(max_tilt=max_tilt))
        tilts = list(islice(search.tilts(), _FIRST_TILTS))
        for where in [Pass(), *(Pass(tilt=tilts[number]) for number in self._rng.permutation(len(tilts))[:_TILTS])]:
            for gripper, candidates in search.find(where):
                if len(candidates):
                    logits = self._scorer.score(candidates)
                    yaws = _WINDOWS[where.tilt is not None]
                    self._labels.windows += self._window_labels(candidates, logits, gripper.force, yaws)
                    scored = look_closer(self._scorer, candidates, logits, partial(search.costs, gripper))
                    self._labels.crops.append(self._crop_labels(scored, gripper.force))

    def _window_labels(
        self, candidates: Candidates, logits: np.ndarray, force: float, yaws: int
    ) -> Iterator[WindowLabels]:
        groups = []
        for yaw in self._rng.permutation(np.unique(candidates.yaw))[:yaws]:
            members = np.flatnonzero(candidates.yaw == yaw)
            groups.append(np.sort(members[self._drawn(logits[members], _WINDOW_LABELS)]))
        asked = candidates.only(np.concatenate(groups))
        # Fingers are judged at their lowest, and a cup pressed in a little.
        offsets = np.nan_to_num(inputs.height_offsets(asked)[:, [int(asked.openings[0].is_cup)]])
        held = (
            self._judge.verdict(self._teacher, asked, force, offsets, 1, self._rng)
            .endings[:, 0, HELD]
            .astype(np.float16)
        )
        for members, chances in zip(groups, np.split(held, np.cumsum(list(map(len, groups)))), strict=False):
            yield WindowLabels(inputs.window_of(candidates.only(members), self._model_type), chances)

    def _crop_labels(self, scored: Scored, force: float) -> CropLabels:
        shortlist, others = np.flatnonzero(scored.is_refined), np.flatnonzero(~scored.is_refined)
        others = others[self._drawn(scored.logits[others], 1 + int(_OTHERS_SHARE * len(shortlist)))]
        numbers = self._rng.permutation(
            np.append(shortlist, others)
        )  # Any few that follow each other are then a sample.
        candidates = scored.candidates.only(numbers)
        crops, offsets = inputs.crops_of(candidates, self._model_type), inputs.height_offsets(candidates)
        endings, contacts = self._judge.verdict(
            self._teacher, candidates, force, np.nan_to_num(offsets), _DRAWS, self._rng, with_contacts=True
        )

        targets = Targets.unknown(crops, self._judge.shapes.scene.seed * 0x9E3779B97F4A7C15 % 2**64)
        targets.endings[:] = np.where(np.isnan(offsets)[..., None], np.nan, endings)
        targets.load[:, :3] = (contacts.lever / LEVER_UNIT).clip(-4, 4)
        targets.load[:, 3 : 3 + GUESSED] = contacts.load[:, :GUESSED]
        if not contacts.is_cup:
            targets.misfit[:] = (contacts.misfit / inputs.MISFIT_UNITS).clip(-4, 4)
        if contacts.parts.shape[1] == crops.near.shape[1]:  # A model that does not see the hand has two crops for any.
            first = len(Finger._fields) if contacts.is_cup else 0
            targets.parts[..., first : first + contacts.parts.shape[2]] = contacts.parts

        levels = np.nan_to_num(np.abs(offsets - scored.lifts[numbers, None]), nan=np.inf).argmin(axis=1)
        for place in np.flatnonzero(scored.is_refined[numbers] & ~scored.is_replaced[numbers]):
            target, logit = int(contacts.target[place]), float(scored.logits[numbers[place]])
            if logit > self._best_logits.get(target, -np.inf):
                self._best_logits[target], self.chances[target] = logit, float(endings[place, levels[place], HELD])
        return CropLabels(crops, targets)

    def _drawn(self, logits: np.ndarray, count: int) -> np.ndarray:
        """So many places, drawn without replacement from the softmax of the tempered logits."""
        return np.argsort(-(logits / _TEMPERATURE + self._rng.gumbel(size=len(logits))))[:count]
