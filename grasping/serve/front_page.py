"""The last scene that was decided on. It is drawn only when someone looks."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from grasp_envs.grasp import Action, Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.sensing.survey import survey
from grasp_envs.sensing.views import DepthView
from grasp_envs.sensing.workspace import Workspace
from grasping.reports.html import render
from grasping.reports.prediction import prediction_picture


class _Scene(NamedTuple):
    grippers: Sequence[Gripper]
    workspace: Workspace | None
    views: Sequence[DepthView]
    actions: Sequence[Action]
    notes: Sequence[str]
    seconds: float


class FrontPage:
    def __init__(self) -> None:
        self._last: _Scene | None = None

    def show(
        self,
        grippers: Sequence[Gripper],
        workspace: Workspace | None,
        views: Sequence[DepthView],
        actions: Sequence[Action],
        notes: Sequence[str],
    ) -> None:
        self._last = _Scene(grippers, workspace, views, actions, list(filter(None, notes)), time.monotonic())

    def html(self) -> bytes:
        if (last := self._last) is None:
            return render("server.html", last=None)
        grasps, hands = [each for each in last.actions if isinstance(each, Grasp)], {g.name: g for g in last.grippers}
        picture = prediction_picture(survey(last.views, last.workspace), [], grasps, hands, [])
        return render("server.html", last=last, picture=picture, age=time.monotonic() - last.seconds)
