"""`grasping gripper check`"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tyro.conf import Positional

from grasp_envs.geometry.transforms import apply, inverse
from grasp_envs.grasp import Outcome
from grasp_envs.grippers.cups import BELLOWS_STROKE
from grasp_envs.grippers.description import DEFAULT_FORCE, axis_text
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.sim.bullet import Bullet
from grasp_envs.sim.cube import cube_job, cube_side
from grasp_envs.sim.drawing import film
from grasp_envs.sim.jobs import run_job
from grasping.cli.common import check_output, parse, print_table, write_json, write_png
from grasping.reports import pictures

_SIDE = 360


@dataclass(frozen=True)
class Check:
    """Show what is inferred about a gripper, draw it, and try to lift a cube with it."""

    gripper: Positional[str]
    """A built-in name, or a .urdf, .xacro or .toml file."""
    image: Path | None = None
    """Where to draw it. By default NAME_check.png."""
    json: Path | None = None
    """Write the result to this file."""


def check(arguments: Sequence[str]) -> int:
    flags = parse(Check, "gripper check", arguments)
    check_output(flags.json, "--json")
    gripper = Gripper.load(flags.gripper)
    image = flags.image or Path(f"{Path(gripper.name).name}_check.png")
    check_output(image, "--image")
    for warning in gripper.warnings:
        logging.getLogger("grasping").warning("%s", warning)
    side = cube_side(gripper)
    job = cube_job(gripper, side)
    (trial,) = run_job(Bullet(), job).trials
    approach, closing = -gripper.T_hand_base[2, :3], gripper.T_hand_base[0, :3]
    point = apply(inverse(gripper.T_grasp_base(0.0)), np.zeros(3)).round(4) + 0.0
    base_link, lifts = gripper.mechanism.bodies[0].name, trial.outcome == Outcome.SUCCESS
    result = {
        "name": gripper.name,
        "fingers": gripper.fingers,
        "max_width": gripper.max_width,
        "min_width": gripper.min_width,
        "force": gripper.force,
        "base_link": base_link,
        "approach_axis": approach.tolist(),
        "closing_axis": closing.tolist(),
        "grasp_point": point.tolist(),
        "joints": gripper.motion,
        "cube_size": side,
        "lifts_cube": lifts,
        "outcome": trial.outcome.value,
        "warnings": gripper.warnings,
    }
    write_json(flags.json, result)
    (lifted,) = film(job.scene, gripper, job.actions[0], trial.frames[-1:], _SIDE)
    pictures.write(lifted, f"{side * 1000:.0f} mm cube: {trial.outcome}", (8, 18))
    write_png(image, np.hstack([pictures.gripper_picture(gripper, _SIDE), lifted]))

    rows = [
        *(_cup_rows(gripper) if gripper.is_cup else _finger_rows(gripper)),
        ("base_link", base_link),
        ("approach_axis", axis_text(approach)),
        *([] if gripper.is_cup else [("closing_axis", axis_text(closing))]),
        ("grasp_point", point.tolist()),
        *(
            (f"joint {name}", f"held at {a:.4g}" if a == b else f"{a:.4g} open, {b:.4g} closed")
            for name, (a, b) in gripper.motion.items()
        ),
        (f"{side * 1000:.0f} mm cube", "lifted" if lifts else f"NOT lifted: {trial.outcome}"),
        ("picture", image),
    ]
    print_table(["gripper", gripper.name], rows)
    return 0 if lifts else 1


def _finger_rows(gripper: Gripper) -> list[tuple[str, object]]:
    default = " (the default, since URDF efforts are rarely real; a TOML's `force` changes it)"
    return [
        ("fingers", gripper.fingers),
        ("stroke", f"{gripper.max_width * 1000:.1f} mm, closing to {gripper.stroke.width[-1] * 1000:.1f} mm"),
        ("force", f"{gripper.force:g} N per finger" + default * (gripper.force == DEFAULT_FORCE)),
    ]


def _cup_rows(cup: Gripper) -> list[tuple[str, object]]:
    return [
        ("suction cup", f"{cup.max_width * 1000:.1f} mm across"),
        ("bellows", f"give way by {BELLOWS_STROKE * cup.max_width * 1000:.1f} mm"),
        ("force", f"{cup.force:.1f} N straight out; peels off at {cup.force * cup.max_width / 2:.2f} N m at most"),
    ]
