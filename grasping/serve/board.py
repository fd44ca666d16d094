"""`Board`: what the server's front page shows. It has the last few decisions, and counts since the server started."""

import threading
import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from grasp_envs.grasp import Action, Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.io.views import DepthView
from grasp_envs.setup.survey import survey
from grasp_envs.setup.workspace import Workspace
from grasping.reports.pages import png_of, render
from grasping.reports.prediction import prediction_picture

KEPT_DECISIONS = 6  # Each keeps the views of one request, so this bounds the page's memory.


@dataclass(eq=False)
class Decision:
    grippers: Sequence[Gripper]
    workspace: Workspace | None
    views: Sequence[DepthView]
    actions: Sequence[Action]
    reason: str | None
    warnings: Sequence[str]
    number: int = 0
    result: str = ""  # What its robot reported.
    clock: str = field(default_factory=lambda: time.strftime("%H:%M:%S"))

    @cached_property
    def png(self) -> bytes:
        """It is drawn only when someone looks."""
        grasps = [action for action in self.actions if isinstance(action, Grasp)]
        grippers = {gripper.name: gripper for gripper in self.grippers}
        return png_of(prediction_picture(survey(self.views, self.workspace), [], grasps, grippers, []))


class Board:
    def __init__(self) -> None:
        self._decisions: deque[Decision] = deque(maxlen=KEPT_DECISIONS)  # The newest comes first.
        self._counts: Counter[str] = Counter()
        self._last_stop: Decision | None = None
        self._started = time.time_ns()  # It tells a browser this server's pictures from those before a restart.
        self._lock = threading.Lock()

    def add(self, decision: Decision) -> None:
        with self._lock:
            self._counts["decisions"] += 1
            decision.number = self._counts["decisions"]
            self._decisions.appendleft(decision)
            if decision.reason:
                self._last_stop = decision

    def report(self, decision: Decision, success: bool) -> None:
        with self._lock:
            kind = "pick" if isinstance(decision.actions[0], Grasp) else "push"
            decision.result = kind if success else f"failed {kind}"
            self._counts[decision.result] += 1

    def decision(self, number: int) -> Decision | None:
        with self._lock:
            return next((each for each in self._decisions if each.number == number), None)

    def html(self) -> bytes:
        with self._lock:
            decisions, counts, last_stop = list(self._decisions), self._counts.copy(), self._last_stop
        return render("server.html", decisions=decisions, counts=counts, last_stop=last_stop, started=self._started)
