"""What the server keeps for each robot between its requests.

`Sessions` finds a `Session` by a name that cannot be guessed. A session numbers the actions that it gives, so that a
report that comes twice counts once.
"""

import contextlib
import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from http import HTTPStatus
from typing import Generic, TypeVar

from fastapi import HTTPException

from grasp_envs.grasp import Action
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.io.views import DepthView
from grasp_envs.setup.workspace import Workspace
from grasping.serve.board import Board, Decision
from grasping.serve.gate import refuse_unless

MOST_SESSIONS = 64  # Of each kind. Each keeps a scene in memory, and a client may never delete its own.
_LONGEST_IDLE = 3600.0  # [s] At that limit, one that has not been used for this long gives way to a new one.
_REMEMBERED_REPORTS = 100  # A report that is sent again is recognised while it is among this many latest ones.


class Session:
    def __init__(
        self,
        take_report: Callable[[bool], None],
        board: Board,
        grippers: Sequence[Gripper],
        workspace: Workspace | None,
    ) -> None:
        self._take_report, self._board = take_report, board
        self._grippers, self._workspace = grippers, workspace
        self._reports: OrderedDict[int, bool] = OrderedDict()
        self._number = 0  # Of the last answer.
        self._unreported: Decision | None = None  # That answer, if it gave something to report on.
        self.lock = threading.Lock()
        self.used_at = time.monotonic()

    def report(self, number: int, success: bool) -> bool:
        """Pass on how an action went. Return False if this report had come before."""
        if number in self._reports:
            is_same = self._reports[number] == success
            refuse_unless(is_same, HTTPStatus.CONFLICT, f"step {number} was reported before, with the other result.")
            return False
        if self._unreported is None or number != self._number:
            raise HTTPException(HTTPStatus.CONFLICT, f"step {number} is not the action that was given last.")
        self._take_report(success)
        self._board.report(self._unreported, success)
        self._unreported = None
        self._reports[number] = success
        if len(self._reports) > _REMEMBERED_REPORTS:
            self._reports.popitem(last=False)
        return True

    def close(self) -> None:
        """End whatever it has running."""

    def _start_answer(self) -> int:
        """Return the next number. If that answer then fails, there is nothing to report."""
        self._number, self._unreported = self._number + 1, None
        return self._number

    def _decided(
        self, views: Sequence[DepthView], action: Action | None, reason: str | None, warnings: list[str]
    ) -> None:
        decision = Decision(self._grippers, self._workspace, views, [action] if action else [], reason, warnings)
        self._board.add(decision)
        self._unreported = decision if action else None


S = TypeVar("S", bound=Session)


class Sessions(Generic[S]):
    """All sessions of one kind, by name."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._sessions: dict[str, S] = {}
        self._lock = threading.Lock()

    def add(self, session: S) -> str:
        """Keep a session, and return its name."""
        name = secrets.token_urlsafe(16)
        with self._lock:
            if len(self._sessions) >= MOST_SESSIONS:
                idlest = min(self._sessions, key=lambda each: self._sessions[each].used_at)
                is_stale = time.monotonic() > self._sessions[idlest].used_at + _LONGEST_IDLE
                message = f"there are {MOST_SESSIONS} {self._kind}s. Delete one."
                refuse_unless(is_stale, HTTPStatus.TOO_MANY_REQUESTS, message)
                del self._sessions[idlest]
            self._sessions[name] = session
        return name

    @contextlib.contextmanager
    def using(self, name: str) -> Iterator[S]:
        """Lend a session to one request at a time."""
        session = self._sessions.get(name)
        if session is None:
            message = f"there is no such {self._kind}: it was deleted, or the server is new."
            raise HTTPException(HTTPStatus.NOT_FOUND, message)
        with session.lock:
            session.used_at = time.monotonic()
            yield session

    def remove(self, name: str) -> None:
        with self.using(name) as session, self._lock:
            session.close()
            self._sessions.pop(name, None)
