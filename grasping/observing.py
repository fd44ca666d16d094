"""A caller's views and grippers, checked and fused."""

from collections.abc import Sequence

from grasp_envs.errors import require
from grasp_envs.grippers.catalog import with_distinct_names
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.planning.clearance import apron_for
from grasp_envs.sensing.checks import check_views
from grasp_envs.sensing.fusion import APRON, fuse
from grasp_envs.sensing.observation import BORDER, Observation
from grasp_envs.sensing.views import MAX_VIEWS, DepthView
from grasp_envs.sensing.workspace import Workspace


def as_grippers(gripper: Gripper | Sequence[Gripper]) -> list[Gripper]:
    grippers = list(gripper) if isinstance(gripper, list | tuple) else [gripper]
    valid = [each for each in grippers if isinstance(each, Gripper)]
    require(valid and len(valid) == len(grippers), f"a gripper must come from Gripper.load(...), but is {gripper!r}.")
    return with_distinct_names(valid)


def observe(
    views: DepthView | Sequence[DepthView], grippers: Sequence[Gripper], workspace: Workspace | None
) -> tuple[Observation, list[str]]:
    """The observation, and warnings about the views."""
    given = list(views) if isinstance(views, list | tuple) else [views]
    valid = [view for view in given if isinstance(view, DepthView)]
    require(len(valid) == len(given), "each view must be a DepthView(depth, intrinsics, T_world_camera).")
    require(1 <= len(valid) <= MAX_VIEWS, f"1 to {MAX_VIEWS} views are needed, not {len(valid)}.")
    workspace = Workspace() if workspace is None else workspace
    require(isinstance(workspace, Workspace), f"workspace must be a Workspace(center=(x, y, z)), not {workspace!r}.")
    warnings = check_views(valid, workspace)
    reach = apron_for([gripper.opening(gripper.max_width) for gripper in grippers])
    return fuse(valid, workspace, max(APRON, reach - BORDER)), warnings
