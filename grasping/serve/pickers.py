"""The server's Pickers, one for each robot.

`Sessions` finds a `Session` by a name that cannot be guessed, and a `Session` numbers its Picker's steps. A Picker may
ask what the arm can reach in the middle of a decision, but the arm answers only in a later request. So each decision
runs in a `_DecisionThread`, which can wait for that.
"""

import contextlib
import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from http import HTTPStatus
from queue import Empty, SimpleQueue
from typing import NamedTuple

from fastapi import HTTPException

from grasp_envs.grasp import Action
from grasp_envs.io.views import DepthView
from grasping.planner.picker import Picker
from grasping.serve.gate import refuse_unless
from grasping.serve.messages import Motion, Step

MOST_PICKERS = 64  # Each keeps a scene in memory, and a client may never delete its own.
_LONGEST_IDLE = 3600.0  # [s] At that limit, a picker that has not been used for this long gives way to a new one.
_ANSWER_WAIT = 30.0  # [s] A decision whose question gets no answer for this long is given up, which ends its thread.
_REMEMBERED_REPORTS = 100  # A report that is sent again is recognised while it is among this many latest ones.


class _Question(NamedTuple):
    """Asks whether the arm can reach this action."""

    action: Action


class _Abandoned(Exception):
    """Ends a decision whose question got no answer."""


class Session:
    """A Picker whose steps are numbered, so that a message that comes twice counts once."""

    def __init__(self, make_picker: Callable[..., Picker], asks_reachable: bool, show: Callable[..., None]) -> None:
        """`show(views, actions, notes)` is told of each decision."""
        self._picker = make_picker(reachable=self._ask if asks_reachable else None)
        self._show = show
        self._decision: _DecisionThread | None = None
        self._views: Sequence[DepthView] = ()  # These are kept until the decision on them is made.
        self._step = Step()
        self._reports: OrderedDict[int, bool] = OrderedDict()
        self.lock = threading.Lock()
        self.used_at = time.monotonic()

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

    def report(self, number: int, success: bool) -> bool:
        """Tell the Picker how a step went. Return False if this report had come before."""
        if number in self._reports:
            is_same = self._reports[number] == success
            refuse_unless(is_same, HTTPStatus.CONFLICT, f"step {number} was reported before, with the other result.")
            return False
        is_last = self._step.action and number == self._step.number
        refuse_unless(is_last, HTTPStatus.CONFLICT, f"step {number} is not the action that was given last.")
        self._picker.report(success)
        self._reports[number] = success
        if len(self._reports) > _REMEMBERED_REPORTS:
            self._reports.popitem(last=False)
        return True

    def close(self) -> None:
        if self._decision:
            self._decision.abandon()

    def _ask(self, action: Action) -> bool:
        assert self._decision is not None
        return self._decision.ask(action)

    def _advance(self, resume: Callable[[], _Question | Action | None]) -> Step:
        """Let the decision run until it asks a question or ends, and make that the next step."""
        number = self._step.number + 1
        self._step = Step(number=number)  # If the decision fails, there is nothing to answer or to report.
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
        self._show(self._views, [result] if result else [], [picker.reason or "", *picker.warnings])
        self._views = ()
        return self._step


class Sessions:
    """All the sessions of one server, by name."""

    def __init__(self) -> None:
        self._sessions: dict[str, Session] = {}
        self._lock = threading.Lock()

    def add(self, session: Session) -> str:
        """Keep a session, and return its name."""
        name = secrets.token_urlsafe(16)
        with self._lock:
            if len(self._sessions) >= MOST_PICKERS:
                idlest = min(self._sessions, key=lambda each: self._sessions[each].used_at)
                is_stale = time.monotonic() > self._sessions[idlest].used_at + _LONGEST_IDLE
                refuse_unless(is_stale, HTTPStatus.TOO_MANY_REQUESTS, f"there are {MOST_PICKERS} pickers. Delete one.")
                del self._sessions[idlest]
            self._sessions[name] = session
        return name

    @contextlib.contextmanager
    def using(self, name: str) -> Iterator[Session]:
        """Lend a session to one request at a time."""
        session = self._sessions.get(name)
        if session is None:
            raise HTTPException(HTTPStatus.NOT_FOUND, "there is no such picker: it was deleted, or the server is new.")
        with session.lock:
            session.used_at = time.monotonic()
            yield session

    def remove(self, name: str) -> None:
        with self.using(name) as session, self._lock:
            session.close()
            self._sessions.pop(name, None)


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
