"""A decision that stops to ask a far-away arm what it can reach."""

import contextlib
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import NamedTuple

from grasp_envs.grasp import Action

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
