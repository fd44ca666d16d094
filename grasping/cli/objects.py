"""`grasping objects check`"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tyro.conf import Positional

from grasp_envs.errors import require
from grasp_envs.geometry.convex import all_vertices
from grasping.cli.common import check_output, parse, print_table, write_json
from grasping.flags import Units
from grasping.simulators import read_objects


@dataclass(frozen=True)
class Check:
    """Prepare a folder of objects, and list what is usable and why the rest is not."""

    folder: Positional[Path]
    object_units: Units = "m"
    """The unit of the meshes."""
    json: Path | None = None
    """Write the result to this file."""


def check(arguments: Sequence[str]) -> None:
    flags = parse(Check, "objects check", arguments)
    check_output(flags.json, "--json")
    report = read_objects(flags.folder, flags.object_units)
    sizes = [np.sort(np.ptp(all_vertices(solid.pieces), axis=0)) for solid in report.usable]
    pairs = list(zip(report.usable, sizes, strict=True))
    usable = [{"name": s.name, "size": size.tolist(), "mass": s.mass, "pieces": len(s.pieces)} for s, size in pairs]
    rejected = [{"name": name, "reason": reason} for name, reason in report.rejected.items()]
    write_json(flags.json, {"usable": usable, "rejected": rejected})
    rows = [
        (s.name, " × ".join(f"{1000 * side:.0f}" for side in size), f"{1000 * s.mass:.0f}", len(s.pieces))
        for s, size in pairs
    ]
    if rows:
        print_table(["object", "size [mm]", "mass [g]", "convex pieces"], rows)
    for name, reason in report.rejected.items():
        print(f"rejected {name}: {reason}")
    print(f"{len(usable)} usable, {len(rejected)} rejected")
    require(usable, f"no object in {flags.folder} is usable. The first: {next(iter(report.rejected.values()), '')}")
