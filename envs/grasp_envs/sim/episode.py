"""One scene, played step by step. Collection, evaluation, snapshots and Gymnasium all play it this way:

    episode.record(run(episode.first_job()))
    while not episode.is_over:
        episode.record(run(episode.try_actions(gripper, pick(episode.capture))))

The caller runs the jobs, here or on a worker, so that many episodes can be under way at once.
`EpisodeSampler` draws episodes at random.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from grasp_envs.attempt import Attempt, GraspedObject
from grasp_envs.grasp import Action, Outcome
from grasp_envs.grippers.catalog import GripperSet, with_distinct_names
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.objects.catalog import ObjectSet
from grasp_envs.perception.capture import Capture
from grasp_envs.sim.jobs import Job, Result
from grasp_envs.sim.scene import Poses, Scene, SceneSettings, draw_scene
from grasp_envs.sim.trial import Trial

_RIVALS = 4  # How many members of a lone family compete when the policy selects the gripper.


@dataclass(eq=False)
class Step:
    """Actions that were all tried from one state. The first one changed the scene."""

    poses: Poses
    capture: Capture
    gripper: Gripper
    actions: tuple[Action, ...]
    """There are none if the policy declined."""
    explored: Sequence[bool]
    trial: Trial
    """How the first action went."""

    @property
    def action(self) -> Action | None:
        return self.actions[0] if self.actions else None


@dataclass(eq=False)
class Episode:
    """The state of one scene, and the steps that led to it. It runs no physics itself."""

    scene: Scene
    grippers: list[Gripper]
    """The grippers that the policy may choose from."""
    max_steps: int
    rng: np.random.Generator
    """The source of the policy's own random choices."""
    number: int = 0
    film: bool = False
    """Whether to keep the frames of each attempt, to draw them."""
    steps: list[Step] = field(default_factory=list, init=False)
    steps_taken: int = field(default=0, init=False)
    poses: Poses = field(default_factory=dict, init=False)
    capture: Capture | None = field(default=None, init=False)
    """What the cameras see now. None once no target is left."""
    lost: list[int] = field(default_factory=list, init=False)
    """The numbers of the objects that left the workspace."""
    wanted: int | None = field(default=None, init=False)
    """The object that the caller is digging for, if any."""

    @property
    def targets_left(self) -> int:
        return len(self.scene.targets(self.poses))

    @property
    def is_over(self) -> bool:
        return not self.targets_left or self.steps_taken >= self.max_steps

    def first_job(self) -> Job:
        """Return the job that drops the objects in and looks at them."""
        return Job(self.scene)

    def try_actions(self, gripper: Gripper, actions: Sequence[Action], explored: Sequence[bool] = ()) -> Job:
        """Return the next step's job. With no action, the step is spent all the same."""
        assert self.capture is not None
        declined = Trial(Outcome.DECLINED, next(iter(self.scene.targets(self.poses)), None))
        explored = explored or [False] * len(actions)
        self.steps.append(Step(self.poses, self.capture, gripper, tuple(actions), explored, declined))
        self.steps_taken += 1
        return self.job_for(gripper, actions)

    def job_for(self, gripper: Gripper, actions: Sequence[Action]) -> Job:
        """Return a job that tries actions in the present state. By itself it is no step of the episode."""
        hand = gripper.with_wrist() if self.scene.needs_wrist(actions) else gripper
        return Job(self.scene, self.poses, step=self.steps_taken, gripper=hand, actions=tuple(actions), film=self.film)

    def record(self, result: Result) -> list[Attempt]:
        """Go on from the result of the last job, and return the attempts that it held."""
        self.poses, self.capture = result.poses, result.capture
        self.lost += result.lost
        if not result.trials:
            return []
        step = self.steps[-1]
        step.trial = result.trials[0]
        return [
            Attempt.of(
                step.capture,
                step.gripper,
                action,
                outcome=trial.outcome,
                source="simulation",
                episode=self.scene.seed,
                step=self.steps_taken - 1,
                explored=explored,
                moved=trial.moved,
                labels=self._labels(step, trial),
                next_capture=result.capture if trial is step.trial else None,
            )
            for action, explored, trial in zip(step.actions, step.explored, result.trials, strict=True)
        ]

    def forget_steps(self) -> None:
        """Drop the steps so far, so that the episode is small when it is sent between processes."""
        self.steps.clear()

    def _labels(self, step: Step, trial: Trial) -> dict[str, np.ndarray]:
        if trial.gripped is None:
            return {}
        centre = step.poses[trial.gripped][:3]
        mass = self.scene.solids[trial.gripped].mass
        return GraspedObject(centre, mass, trial.raised, trial.turned).to_labels()


@dataclass(frozen=True, eq=False)
class EpisodeSampler:
    """The grippers, objects and settings that episodes are drawn from."""

    grippers: GripperSet
    objects: ObjectSet
    settings: SceneSettings
    tools: Sequence[Gripper] = ()
    """Every episode has these beside its own grippers."""

    def scene(self, rng: np.random.Generator) -> Scene:
        solids = self.objects.draw(self.settings.count, rng, self.settings.bin)
        return draw_scene(solids, self.settings, rng, self.objects.wide)

    def episode(self, seed: int, number: int, select_gripper: bool = False, film: bool = False) -> Episode:
        """Draw an episode from the seed and its number alone. Its scene is the same for any grippers and policy."""
        scene_rng, gripper_rng, policy_rng = np.random.default_rng([seed, 2, number]).spawn(3)
        rivals = len(self.grippers) if len(self.grippers) > 1 else _RIVALS
        turns = range(rivals) if select_gripper else [number]
        grippers = list(dict.fromkeys(self.grippers.pick(turn, gripper_rng) for turn in turns))
        grippers = with_distinct_names([*grippers, *self.tools])
        return Episode(self.scene(scene_rng), grippers, self.settings.max_steps, policy_rng, number, film)
