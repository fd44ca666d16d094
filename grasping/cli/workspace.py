"""`grasping workspace` makes a workspace from pictures of the empty tote, and saves it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from grasp_envs.perception.height_map import BORDER
from grasp_envs.perception.remains import place_of, remains_of
from grasp_envs.setup.survey import survey
from grasp_envs.setup.workspace import Workspace
from grasping.cli.common import check_folder, check_output, parse, write_png
from grasping.cli.predict_inputs import Scene, read_fixtures, read_views
from grasping.reports.prediction import prediction_picture


@dataclass(frozen=True, kw_only=True)
class FromEmpty(Scene):
    """Save a workspace from depth images of the empty container or table. All that they show is taken to be fixed."""

    output: Path = Path("workspace.npz")
    """The file to write, for --workspace_file and Workspace.load."""
    near: tuple[float, float, float] | None = None
    """A point in the container that is meant, if the first camera is aimed at another."""
    image: Path | None = None
    """Draw what was found to this PNG."""


def workspace(arguments: Sequence[str]) -> None:
    flags = parse(FromEmpty, "workspace", arguments)
    check_folder(flags.output.parent, "--output")
    check_output(flags.image, "--image")
    if len(flags.pose) == 1:  # A fixed camera has one pose for all its frames.
        flags = replace(flags, pose=flags.pose * max(len(flags.depth + flags.cloud), 1))
    views = read_views(flags)
    made = Workspace.from_empty(views, near=flags.near, fixtures=read_fixtures(flags), clear_above=flags.clear_above)
    made.save(flags.output)

    assert made.background is not None
    length, width = (made.sides - 2 * BORDER) * 1000
    rim, noise = made.background.rim * 1000, made.background.noise * 1000
    found = f"a container of {length:.0f} × {width:.0f} × {rim:.0f} mm"
    if not rim:
        found = f"no container, and {length:.0f} × {width:.0f} mm of table"
    notes = [f"Found {found} at {place_of(made.center)}. The depth's noise there is {noise:.1f} mm."]
    surveyed = survey(views if views[0].is_posed else views[:1], made)
    if (remains := remains_of(surveyed.capture())).unseen:
        notes.append(f"With these views a Picker will never say empty, since {remains._replace(things=[])}.")
    print(*notes, f"Workspace: {flags.output}", sep="\n")
    if flags.image:
        write_png(flags.image, prediction_picture(surveyed, [], [], {}, notes))
        print(f"Picture: {flags.image}")
