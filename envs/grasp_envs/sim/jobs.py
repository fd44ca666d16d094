"""The unit of work for a simulator. A job carries all that it needs, so its result is the same on any worker."""

from dataclasses import dataclass

from grasp_envs.grasp import Action, Outcome, Push
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.perception.capture import Capture
from grasp_envs.sim.bullet import Bullet
from grasp_envs.sim.cup import Cup
from grasp_envs.sim.hand import Hand
from grasp_envs.sim.scene import Poses, Scene, is_tilted
from grasp_envs.sim.trial import Lifting, Pushing, Trial
from grasp_envs.sim.world import World

# Putting a gripper of any kind on the simulator's arm.


def mount(bullet: Bullet, gripper: Gripper, tilts: bool = False) -> Hand | Cup:
    """`tilts` says whether any of its grasps will be tilted."""
    return (Cup if gripper.is_cup else Hand)(bullet, gripper, tilts)


# The unit of work for a simulator. A job carries all that it needs, so its result is the same on any worker.


@dataclass(frozen=True, eq=False)
class Job:
    """Try each action from the same state, let the first one change the scene, and look at the result."""

    scene: Scene
    poses: Poses | None = None
    """None drops the objects in."""
    step: int = 0
    """How many steps the scene will have had after this job."""
    gripper: Gripper | None = None
    actions: tuple[Action, ...] = ()
    observe: bool = True
    film: bool = False

    @property
    def effort(self) -> float:
        return effort_of(self.scene, len(self.actions), drops=self.poses is None)

    def run(self, bullet: Bullet) -> "Result":
        return run_job(bullet, self)


@dataclass(frozen=True, eq=False)
class Result:
    trials: list[Trial]
    poses: Poses
    lost: list[int]
    """Objects that left the workspace in this job."""
    capture: Capture | None
    """None if none was asked for, or no target is left."""


def effort_of(scene: Scene, grasps: int, drops: bool) -> float:
    """1 is a grasp among one object. Dropping two objects in costs about as much as a grasp."""
    return len(scene.solids) * (grasps + drops * len(scene.solids) / 2)


def run_job(bullet: Bullet, job: Job) -> Result:
    world = World(bullet, job.scene, job.poses)
    trials: list[Trial] = []
    if job.gripper and job.actions:
        goes_sideways = any(isinstance(each, Push) or is_tilted(each) for each in job.actions)
        start, tool = world.poses(), mount(bullet, job.gripper, tilts=goes_sideways)
        for action in reversed(job.actions):  # The first runs last, so that its end state is the one that stays.
            world.restore(start)
            if isinstance(action, Push):
                trials.insert(0, Pushing(world, tool, action, job.film).run())
            else:
                trials.insert(0, Lifting(world, tool, action, job.film).run())
        bullet.removeBody(tool.id)
        if trials[0].outcome == Outcome.SUCCESS and trials[0].object is not None:
            world.remove(trials[0].object)
        world.settle()
    lost = world.outside()
    poses = {number: state for number, state in world.poses().items() if number not in lost}
    is_wanted = job.observe and job.scene.targets(poses)
    return Result(trials, poses, lost, job.scene.look(poses, job.step) if is_wanted else None)
