"""Follows the saves that a manager has handed over."""

from typing import Any

from ._connection import Connection, Message, check
from .errors import AgentError


class Flights:
    def __init__(self, connection: Connection, manager: int) -> None:
        self._connection, self._manager = connection, manager
        self._saves: list[int] = []  # in flight, as requests
        self._lent: int | None = None  # the one that reads the staging memory
        self._failure: Message | None = None  # that has not been raised

    def start(self, **request: Any) -> None:
        self._lent = self._connection.send("save", manager=self._manager, **request)
        self._saves.append(self._lent)

    def update(self) -> None:
        """Takes the answers that have been received, and raises if the agent has ended."""
        for save in self._saves[:]:
            while answer := self._connection.take(save):
                self._note(answer)
        if failure := self._connection.failure:
            self._saves.clear()
            self.raise_failure()
            raise failure.with_traceback(None)

    def wait(self, left: int) -> None:
        """Waits until only so many saves are in flight, and raises the failure of one that has ended."""
        try:
            while len(self._saves) > left:
                self._note(self._connection.wait(self._saves[0]))
        except AgentError:
            self._saves.clear()
            raise
        self.raise_failure()

    def await_staging(self) -> None:
        if self._lent is not None:
            self._connection.send("need", manager=self._manager)
            self._note(self._connection.wait(self._lent))

    def raise_failure(self) -> None:
        if self._failure:
            failure, self._failure = self._failure, None
            check(failure)

    def _note(self, answer: Message) -> None:
        if answer["id"] == self._lent:
            self._lent = None
        if answer["type"] == "done":
            self._saves.remove(answer["id"])
            if "error" in answer:
                self._failure = self._failure or answer
