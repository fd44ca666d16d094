"""What a caller hands to a decision: checking the grippers, and turning the views into a `Capture`."""

from collections.abc import Sequence

from grasp_envs.errors import require
from grasp_envs.grippers.catalog import with_distinct_names
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.io.views import DepthView
from grasp_envs.perception.capture import Capture
from grasp_envs.perception.height_map import APRON, BORDER
from grasp_envs.planning.clearance import apron_for
from grasp_envs.setup.survey import survey
from grasp_envs.setup.workspace import Workspace, as_views


def as_grippers(gripper: Gripper | Sequence[Gripper]) -> list[Gripper]:
    grippers = list(gripper) if isinstance(gripper, list | tuple) else [gripper]
    valid = [each for each in grippers if isinstance(each, Gripper)]
    require(valid and len(valid) == len(grippers), f"a gripper must come from Gripper.load(...), but is {gripper!r}.")
    return with_distinct_names(valid)


def observe(
    views: DepthView | Sequence[DepthView], grippers: Sequence[Gripper], workspace: Workspace | None, dig: bool = False
) -> tuple[Capture, list[str]]:
    """The capture, and warnings about the views."""
    is_workspace = workspace is None or isinstance(workspace, Workspace)
    require(is_workspace, f"workspace must be a Workspace(center=(x, y, z)), not {workspace!r}.")
    given = as_views(views)
    has_mask = any(view.target_mask is not None for view in given)
    require(has_mask or not dig, "digging needs a view with a target_mask that marks what is wanted.")
    surveyed = survey(given, workspace)
    require(not surveyed.errors, "\n".join(surveyed.errors))
    reach = apron_for([gripper.opening(gripper.max_width) for gripper in grippers])
    names = [""] if len(given) == 1 else [f"view {number}: " for number in range(len(given))]
    notes = [name + warning for name, view in zip(names, given, strict=True) for warning in view.warnings]
    return surveyed.capture(max(APRON, reach - BORDER), dig), [*notes, *surveyed.warnings]
