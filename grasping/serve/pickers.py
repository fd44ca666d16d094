"""The server's Pickers: one for each robot, found by a name that cannot be guessed."""

import contextlib
import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from fastapi import HTTPException

from grasp_envs.grasp import Action
from grasp_envs.io.views import DepthView
from grasping.planner.picker import Picker
from grasping.serve.gate import refuse_unless
from grasping.serve.messages import Motion, Step

# A decision that stops to ask a far-away arm what it can reach.

ANSWER_SECONDS = 30.0


class Question(NamedTuple):
    action: Action


class Abandoned(Exception):
    """No answer came."""


class Dialogue:
    """The decision runs in a thread of its own, which waits whenever it has asked."""

    def __init__(self, decide: Callable[[], Action | None]) -> None:
        self._said: SimpleQueue[Question | Action | Exception | None] = SimpleQueue()
        self._answers: SimpleQueue[bool | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, args=(decide,), daemon=True)

    def start(self) -> Question | Action | None:
        self._thread.start()
        return self._listen()

    def answer(self, is_reachable: bool) -> Question | Action | None:
        self._answers.put(is_reachable)
        return self._listen()

    def abandon(self) -> None:
        self._answers.put(None)
        self._thread.join()

    def ask(self, action: Action) -> bool:
        """For the decision to call."""
        self._said.put(Question(action))
        with contextlib.suppress(Empty):
            if (answer := self._answers.get(timeout=ANSWER_SECONDS)) is not None:
                return answer
        raise Abandoned

    def _run(self, decide: Callable[[], Action | None]) -> None:
        try:
            self._said.put(decide())
        except Exception as error:  # The request that is listening raises it.
            self._said.put(error)

    def _listen(self) -> Question | Action | None:
        if isinstance(said := self._said.get(), Exception):
            raise said
        return said


# The server's Pickers: one for each robot, found by a name that cannot be guessed.

MOST_PICKERS, IDLE_SECONDS = 64, 3600.0
"""At the limit, the one that has been idle longest gives way if it has been for this long."""
_REMEMBERED_REPORTS = 100


class Session:
    """A Picker whose steps are numbered, so that a message that comes twice counts once."""

    def __init__(self, make: Callable[..., Picker], asks_reachable: bool, show: Callable[..., None]) -> None:
        """`show(views, actions, notes)` is told of each decision."""
        self._picker, self._show = make(reachable=self._ask if asks_reachable else None), show
        self._dialogue: Dialogue | None = None
        self._views: Sequence[DepthView] = ()
        self._step = Step()
        self._reports: OrderedDict[int, bool] = OrderedDict()
        self.lock, self.used_at = threading.Lock(), time.monotonic()

    def next(self, views: Sequence[DepthView]) -> Step:
        self.close()
        self._views, self._dialogue = views, Dialogue(partial(self._picker.next, views))
        return self._go_on(self._dialogue.start)

    def answer(self, number: int, is_reachable: bool) -> Step:
        is_asked = self._step.question and number == self._step.number
        refuse_unless(is_asked, HTTPStatus.CONFLICT, f"step {number} is not the question that is open.")
        assert self._dialogue is not None
        return self._go_on(partial(self._dialogue.answer, is_reachable))

    def report(self, number: int, success: bool) -> bool:
        """Whether it is new."""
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
        if self._dialogue:
            self._dialogue.abandon()

    def _ask(self, action: Action) -> bool:
        assert self._dialogue is not None
        return self._dialogue.ask(action)

    def _go_on(self, listen: Callable[[], Any]) -> Step:
        number, picker = self._step.number + 1, self._picker
        self._step = Step(number=number)  # It stays so if the decision fails.
        try:
            said = listen()
        except Abandoned:
            raise HTTPException(HTTPStatus.CONFLICT, f"no answer came for {ANSWER_SECONDS:.0f} s.") from None
        if isinstance(said, Question):
            self._step = Step(number=number, question=Motion.of(said.action))
            return self._step
        self._step = Step(
            number=number,
            action=said and Motion.of(said),
            reason=picker.reason,
            warnings=picker.warnings,
            motions_needed=picker.motions_needed,
        )
        self._show(self._views, [said] if said else [], [picker.reason or "", *picker.warnings])
        self._views = ()
        return self._step


class Sessions:
    def __init__(self) -> None:
        self._sessions: dict[str, Session] = {}
        self._lock = threading.Lock()

    def add(self, session: Session) -> str:
        with self._lock:
            if len(self._sessions) >= MOST_PICKERS:
                idlest = min(self._sessions, key=lambda name: self._sessions[name].used_at)
                is_stale = time.monotonic() > self._sessions[idlest].used_at + IDLE_SECONDS
                refuse_unless(is_stale, HTTPStatus.TOO_MANY_REQUESTS, f"there are {MOST_PICKERS} pickers. Delete one.")
                del self._sessions[idlest]
            self._sessions[name := secrets.token_urlsafe(16)] = session
        return name

    @contextmanager
    def using(self, name: str) -> Iterator[Session]:
        """One request at a time."""
        if (session := self._sessions.get(name)) is None:
            raise HTTPException(HTTPStatus.NOT_FOUND, "there is no such picker: it was deleted, or the server is new.")
        with session.lock:
            session.used_at = time.monotonic()
            yield session

    def remove(self, name: str) -> None:
        with self.using(name) as session, self._lock:
            session.close()
            self._sessions.pop(name, None)
