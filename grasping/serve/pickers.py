"""`PickerSession`: a Picker on the server.

A Picker may ask what the arm can reach in the middle of a decision, but the arm answers only in a later request. So
each decision runs in a `_DecisionThread`, which can wait for that.
"""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from http import HTTPStatus
from queue import Empty, SimpleQueue
from typing import NamedTuple

from fastapi import HTTPException

from grasp_envs.grasp import Action
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.io.views import DepthView
from grasp_envs.setup.workspace import Workspace
from grasping.planner.picker import Picker
from grasping.serve.board import Board
from grasping.serve.gate import refuse_unless
from grasping.serve.messages import Motion, Step
from grasping.serve.sessions import Session

_ANSWER_WAIT = 30.0  # [s] A decision whose question gets no answer for this long is given up, which ends its thread.


class _Question(NamedTuple):
    """Asks whether the arm can reach this action."""

    action: Action


class _Abandoned(Exception):
    """Ends a decision whose question got no answer."""


class PickerSession(Session):
    def __init__(
        self,
        make_picker: Callable[..., Picker],
        asks_reachable: bool,
        board: Board,
        grippers: Sequence[Gripper],
        workspace: Workspace | None,
    ) -> None:
        self._picker = make_picker(grippers, workspace, reachable=self._ask if asks_reachable else None)
        super().__init__(self._picker.report, board, grippers, workspace)
        self._decision: _DecisionThread | None = None
        self._views: Sequence[DepthView] = ()  # These are kept until the decision on them is made.
        self._step = Step()

    def next(self, views: Sequence[DepthView]) -> Step:
        """Start a decision, and give up any that is still waiting for an answer."""
        self.close()
        self._views = views
        self._decision = _DecisionThread(partial(self._picker.next, views))
        return self._advance(self._decision.start)

    def answer(self, number: int, is_reachable: bool) -> Step:
        is_asked = self._step.question and number == self._step.number
        refuse_unless(is_asked, HTTPStatus.CONFLICT, f"step {number} is not the question that is open.")
        assert self._decision is not None
        return self._advance(partial(self._decision.answer, is_reachable))

    def close(self) -> None:
        if self._decision:
            self._decision.abandon()

    def _ask(self, action: Action) -> bool:
        assert self._decision is not None
        return self._decision.ask(action)

    def _advance(self, resume: Callable[[], _Question | Action | None]) -> Step:
        """Let the decision run until it asks a question or ends, and make that the next step."""
        number = self._start_answer()
        self._step = Step(number=number)  # If the decision fails, there is nothing to answer.
        try:
            result = resume()
        except _Abandoned:
            raise HTTPException(HTTPStatus.CONFLICT, f"no answer came for {_ANSWER_WAIT:.0f} s.") from None
        if isinstance(result, _Question):
            self._step = Step(number=number, question=Motion.of(result.action))
            return self._step
        picker = self._picker
        self._step = Step(
            number=number,
            action=Motion.of(result) if result else None,
            reason=picker.reason,
            left=picker.left,
            warnings=picker.warnings,
            motions_needed=picker.motions_needed,
        )
        self._decided(self._views, result, picker.reason, picker.warnings)
        self._views = ()
        return self._step


class _DecisionThread:
    """Runs one decision, which pauses whenever it has asked a question.

    `start` and `answer` return its next question, or else the action that it ends with.
    """

    def __init__(self, decide: Callable[[], Action | None]) -> None:
        self._results: SimpleQueue[_Question | Action | Exception | None] = SimpleQueue()
        self._answers: SimpleQueue[bool | None] = SimpleQueue()  # None tells the decision to give up.
        self._thread = threading.Thread(target=self._run, args=(decide,), daemon=True)

    def start(self) -> _Question | Action | None:
        self._thread.start()
        return self._next_result()

    def answer(self, is_reachable: bool) -> _Question | Action | None:
        self._answers.put(is_reachable)
        return self._next_result()

    def abandon(self) -> None:
        self._answers.put(None)
        self._thread.join()

    def ask(self, action: Action) -> bool:
        """Wait to hear whether the arm can reach an action. The decision calls this, from its own thread."""
        self._results.put(_Question(action))
        try:
            answer = self._answers.get(timeout=_ANSWER_WAIT)
        except Empty:
            answer = None
        if answer is None:
            raise _Abandoned
        return answer

    def _run(self, decide: Callable[[], Action | None]) -> None:
        try:
            self._results.put(decide())
        except Exception as error:  # The request that waits for the result raises it.
            self._results.put(error)

    def _next_result(self) -> _Question | Action | None:
        result = self._results.get()
        if isinstance(result, Exception):
            raise result
        return result
