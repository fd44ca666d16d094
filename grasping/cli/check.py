"""`grasping gripper check` and `grasping objects check` show what is made of a user's files, before any training."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tyro.conf import Positional

from grasp_envs.errors import require
from grasp_envs.geometry.convex import all_vertices
from grasp_envs.geometry.transforms import apply, inverse
from grasp_envs.grasp import Outcome
from grasp_envs.grippers.cups import BELLOWS_STROKE
from grasp_envs.grippers.description import DEFAULT_FORCE, axis_text
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.objects.solid import DENSITY
from grasping.cli.common import check_output, parse, print_table, write_json, write_png
from grasping.flags import Units
from grasping.simulators import read_objects

_PANEL_SIDE = 360  # [px] The picture has a square panel for each of the open gripper, the closed one and the lift.


@dataclass(frozen=True)
class GripperCheck:
    """Show what is inferred about a gripper, draw it, and try to lift a cube with it."""

    gripper: Positional[str]
    """A built-in name, or a .urdf, .xacro or .toml file."""
    image: Path | None = None
    """Where to draw it. By default NAME_check.png."""
    json: Path | None = None
    """Write the result to this file."""


@dataclass(frozen=True)
class ObjectsCheck:
    """Prepare a folder of objects, and list what is usable and why the rest is not."""

    folder: Positional[Path]
    object_units: Units = "m"
    """The unit of the meshes."""
    density: float = DENSITY
    """The density of the objects whose files give no mass [kg/m³]."""
    json: Path | None = None
    """Write the result to this file."""


def check_gripper(arguments: Sequence[str]) -> int:
    """Return the exit status 1 if the gripper does not lift the cube."""
    # These load numba, which checking objects should not wait for.
    from grasp_envs.sim.bullet import Bullet
    from grasp_envs.sim.cube import cube_job, cube_side
    from grasp_envs.sim.drawing import film
    from grasp_envs.sim.jobs import run_job
    from grasping.reports import pictures

    flags = parse(GripperCheck, "gripper check", arguments)
    check_output(flags.json, "--json")
    gripper = Gripper.load(flags.gripper)
    image = flags.image or Path(f"{Path(gripper.name).name}_check.png")
    check_output(image, "--image")
    for warning in gripper.warnings:
        logging.getLogger("grasping").warning("%s", warning)

    side = cube_side(gripper)
    job = cube_job(gripper, side)
    (trial,) = run_job(Bullet(), job).trials
    result = _describe(gripper, side, trial.outcome)
    write_json(flags.json, result)

    cube = f"{side * 1000:.0f} mm cube"
    (last_frame,) = film(job.scene, gripper, job.actions[0], trial.frames[-1:], _PANEL_SIDE)
    verdict = "lifted" if result["lifts_cube"] else f"NOT lifted: {trial.outcome}"
    pictures.write(last_frame, f"{cube}: {verdict}", (8, _PANEL_SIDE - 8))
    write_png(image, np.hstack([pictures.gripper_picture(gripper, _PANEL_SIDE), last_frame]))

    rows = _gripper_rows(gripper, result)
    rows.append((cube, verdict))
    rows.append(("picture", image))
    print_table(["gripper", gripper.name], rows)
    return 0 if result["lifts_cube"] else 1


def check_objects(arguments: Sequence[str]) -> None:
    flags = parse(ObjectsCheck, "objects check", arguments)
    check_output(flags.json, "--json")
    report = read_objects(flags.folder, flags.object_units, flags.density)
    usable, rows = [], []
    for solid in report.usable:
        size = np.sort(np.ptp(all_vertices(solid.pieces), axis=0))
        usable.append({"name": solid.name, "size": size.tolist(), "mass": solid.mass, "pieces": len(solid.pieces)})
        millimetres = " × ".join(f"{1000 * side:.0f}" for side in size)
        rows.append((solid.name, millimetres, f"{1000 * solid.mass:.0f}", len(solid.pieces)))
    rejected = [{"name": name, "reason": reason} for name, reason in report.rejected.items()]
    write_json(flags.json, {"usable": usable, "rejected": rejected})
    if rows:
        print_table(["object", "size [mm]", "mass [g]", "convex pieces"], rows)
    for name, reason in report.rejected.items():
        print(f"rejected {name}: {reason}")
    print(f"{len(usable)} usable, {len(rejected)} rejected")
    require(usable, f"no object in {flags.folder} is usable. The first: {next(iter(report.rejected.values()), '')}")


def _describe(gripper: Gripper, cube_size: float, outcome: Outcome) -> dict[str, Any]:
    """Gather what --json gets. The axes and the grasp point are in the frame of the base link."""
    grasp_point = apply(inverse(gripper.T_grasp_base(0.0)), np.zeros(3))
    return {
        "name": gripper.name,
        "fingers": gripper.fingers,
        "max_width": gripper.max_width,
        "min_width": gripper.min_width,
        "force": gripper.force,
        "base_link": gripper.mechanism.bodies[0].name,
        "approach_axis": (-gripper.T_hand_base[2, :3]).tolist(),
        "closing_axis": gripper.T_hand_base[0, :3].tolist(),
        "grasp_point": (grasp_point.round(4) + 0.0).tolist(),  # Adding 0.0 turns -0.0 into 0.0.
        "joints": gripper.motion,
        "cube_size": cube_size,
        "lifts_cube": outcome == Outcome.SUCCESS,
        "outcome": outcome.value,
        "warnings": gripper.warnings,
    }


def _gripper_rows(gripper: Gripper, described: dict[str, Any]) -> list[tuple[str, object]]:
    rows = _cup_rows(gripper) if gripper.is_cup else _finger_rows(gripper)
    rows.append(("base_link", described["base_link"]))
    rows.append(("approach_axis", axis_text(np.array(described["approach_axis"]))))
    if not gripper.is_cup:
        rows.append(("closing_axis", axis_text(np.array(described["closing_axis"]))))
    rows.append(("grasp_point", described["grasp_point"]))
    for name, (opened, closed) in gripper.motion.items():
        motion = f"held at {opened:.4g}" if opened == closed else f"{opened:.4g} open, {closed:.4g} closed"
        rows.append((f"joint {name}", motion))
    return rows


def _finger_rows(gripper: Gripper) -> list[tuple[str, object]]:
    force = f"{gripper.force:g} N per finger"
    if gripper.force == DEFAULT_FORCE:
        force += " (the default, since URDF efforts are rarely real; a TOML's `force` changes it)"
    return [
        ("fingers", gripper.fingers),
        ("stroke", f"{gripper.max_width * 1000:.1f} mm, closing to {gripper.stroke.width[-1] * 1000:.1f} mm"),
        ("force", force),
    ]


def _cup_rows(cup: Gripper) -> list[tuple[str, object]]:
    return [
        ("suction cup", f"{cup.max_width * 1000:.1f} mm across"),
        ("bellows", f"give way by {BELLOWS_STROKE * cup.max_width * 1000:.1f} mm"),
        ("force", f"{cup.force:.1f} N straight out; peels off at {cup.force * cup.max_width / 2:.2f} N m at most"),
    ]
