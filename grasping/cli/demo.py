"""`grasping demo` lets a simulated arm move one tote's contents to another, and writes a page that shows it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pybullet_data

from grasp_envs.errors import require
from grasp_envs.grippers.gripper import Gripper, built_in_names
from grasp_envs.objects.solid import DENSITY
from grasp_envs.sim.bullet import Bullet
from grasp_envs.workers.pool import check_workers
from grasping.cell.arm import Arm, depth_behind_base
from grasping.cli.arm_flags import ArmFlags
from grasping.cli.common import check_folder, parse
from grasping.demo.layout import Layout
from grasping.flags import Units, WorldFlags
from grasping.installs import require_arm_extra
from grasping.planner.policy import Policy
from grasping.reports.pages import add_page, render
from grasping.simulators import warned_about

_PANDA = Path(pybullet_data.getDataPath(), "franka_panda", "panda.urdf")
_PANDA_FLANGE = "panda_link8"
_IN_A_TOTE = 6  # By default there are this many objects,
_IN_A_TRAY = 3  # or this many for a short arm.


@dataclass(frozen=True, kw_only=True)
class Demo(ArmFlags):
    """Let a simulated arm move one tote's contents to another. Without --arm, it is a Panda."""

    gripper: str | None = None
    """A built-in name or a file, to mount in place of any hand in the arm's file."""
    objects: str | None = None
    """A folder of meshes or URDF files, instead of the built-in objects."""
    object_units: Units = "m"
    """The unit of the meshes in --objects."""
    density: float = DENSITY
    """The density of the objects in --objects whose files give no mass [kg/m³]."""
    target_num: int | None = None
    """Objects in the tote. By default 6, or 3 in the tray of a short arm."""
    seed: int = 0
    load_checkpoint: str | None = None
    """A run, or a .pth or .onnx file. By default the shipped policy."""
    model: str | None = None
    """The package.module:Class of a checkpoint that was trained with --model."""
    speed: float = 1.0
    """The share of the arm's speed limits that it moves at."""
    output: Path = Path("exp/arm_demo")
    """The folder that gets the page. Earlier pages stay."""
    log: Path | None = None
    """A replay folder that gets every attempt."""
    gui: bool = False
    """Watch it in a window."""


def demo(arguments: Sequence[str]) -> None:
    flags = parse(Demo, "demo", arguments)
    require_arm_extra()
    from grasping.demo.film import Film  # These two need that extra.
    from grasping.demo.tote import ToteRun

    check_folder(flags.output, "--output")
    check_workers(1, flags.gui, None, None)
    arm = _arm(flags)
    layout = Layout.of(arm)
    count = flags.target_num
    if count is None:
        count = _IN_A_TRAY if layout.has_trays else _IN_A_TOTE
    objects = {"objects": flags.objects, "object_units": flags.object_units, "density": flags.density}
    world = WorldFlags(seed=flags.seed, target_num=count, narrow=True, **objects)  # type: ignore[arg-type]
    world.check()
    scene = layout.scene(layout.sampler(world), flags.seed)
    policy = Policy.load(flags.load_checkpoint, model=flags.model)
    run = ToteRun(Bullet(flags.gui), policy, arm, scene, speed=flags.speed, log=flags.log)
    film, record = Film(run.simulated), run.simulated.record

    def show_progress() -> None:
        print(f"{record.seconds:4.0f} s: {run.moved} of {run.objects} moved, in {_picks(record.picks)}", flush=True)

    run.play(show_progress)
    film.take_picture()
    policy_name = f"the policy {flags.load_checkpoint}" if flags.load_checkpoint else "the shipped policy"
    objects_name = flags.objects or "built-in objects"
    name = f"{(flags.arm or _PANDA).name} with {arm.gripper.name} and {policy_name}, on {objects_name}"
    page = add_page(flags.output, render("demo.html", name=name, run=run, record=record, frames=film.frames))
    print(f"Moved {run.moved} of {run.objects} objects in {_picks(record.picks)} and {record.seconds:.0f} s.")
    print(f"Reason: {run.reason}", f"Page: {page}", sep="\n")


def _picks(count: int) -> str:
    return "1 pick" if count == 1 else f"{count} picks"


def _arm(flags: Demo) -> Arm:
    gripper = warned_about(Gripper.load(flags.gripper)) if flags.gripper else None
    if flags.arm is None:
        require(not flags.xacro_args, "--xacro_args needs --arm.")
        flags = replace(flags, arm=_PANDA, tool_link=flags.tool_link or (_PANDA_FLANGE if gripper else None))
    if gripper and flags.gripper in built_in_names() and not flags.tool_pose:  # Put the back of its palm on the flange.
        flags = replace(flags, tool_pose=(0, 0, depth_behind_base(gripper), 0, 0, 0))
    return flags.load_arm(gripper)
