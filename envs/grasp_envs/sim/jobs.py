"""The unit of work for a simulator. Start reading at `run_job`.

A job carries all that it needs, so its result is the same on any worker.
"""

from dataclasses import dataclass

from grasp_envs.grasp import Action, Outcome, Push
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.perception.capture import Capture
from grasp_envs.sim.bullet import Bullet
from grasp_envs.sim.cup import Cup
from grasp_envs.sim.hand import Hand
from grasp_envs.sim.scene import Poses, Scene, is_tilted
from grasp_envs.sim.trial import GraspExecution, PushExecution, Trial
from grasp_envs.sim.world import World


@dataclass(frozen=True, eq=False)
class Job:
    """Try each action from the same state, let the first one change the scene, and look at the result."""

    scene: Scene
    poses: Poses | None = None
    """Where the objects lie. With None they are dropped in."""
    step: int = 0
    """How many steps the scene will have had after this job."""
    gripper: Gripper | None = None
    actions: tuple[Action, ...] = ()
    observe: bool = True
    film: bool = False

    @property
    def effort(self) -> float:
        return effort_of(len(self.scene.solids), len(self.actions), drops=self.poses is None)

    def run(self, bullet: Bullet) -> "Result":
        return run_job(bullet, self)


@dataclass(frozen=True, eq=False)
class Result:
    """One trial for each of a job's actions, and the scene as the first of them left it."""

    trials: list[Trial]
    poses: Poses
    lost: list[int]
    """The numbers of the objects that left the workspace in this job."""
    capture: Capture | None
    """What the cameras see afterwards. It is None if the job did not ask for it, or no target is left."""


def run_job(bullet: Bullet, job: Job) -> Result:
    world = World(bullet, job.scene, job.poses)
    trials: list[Trial] = []
    if job.gripper and job.actions:
        goes_sideways = any(isinstance(each, Push) or is_tilted(each) for each in job.actions)
        start = world.poses()
        tool_type = Cup if job.gripper.is_cup else Hand
        tool = tool_type(bullet, job.gripper, tilts=goes_sideways)
        for action in reversed(job.actions):  # The first runs last, so that its end state is the one that stays.
            world.restore(start)
            if isinstance(action, Push):
                trials.insert(0, PushExecution(world, tool, action, job.film).run())
            else:
                trials.insert(0, GraspExecution(world, tool, action, job.film).run())
        bullet.removeBody(tool.id)
        if trials[0].outcome == Outcome.SUCCESS and trials[0].object is not None:
            world.remove(trials[0].object)
        world.settle()
    lost = world.outside()
    poses = {number: state for number, state in world.poses().items() if number not in lost}
    is_wanted = job.observe and job.scene.targets(poses)
    return Result(trials, poses, lost, job.scene.look(poses, job.step) if is_wanted else None)


def effort_of(objects: int, grasps: int, drops: bool) -> float:
    """Estimate a job's cost, where 1 is a grasp with one object. Dropping two objects in costs about a grasp."""
    return objects * (grasps + (objects / 2 if drops else 0.0))
