"""Takes a restore's bytes from the agent's window into the state's arrays."""

import ctypes
import warnings
from collections.abc import Iterator
from typing import Any

from ._arrays import Context, Refusal
from ._bind import Binder, Match
from ._connection import Connection, check
from ._containers import uncollected
from ._encode import describe
from ._memory import Memory
from .errors import MismatchError, UnsupportedError


@uncollected()
def transfer(connection: Connection, root: Any, match: Match, in_place: bool, **request: Any) -> tuple[int | None, Any]:
    """Restores into root, and returns the step and the state. If there is no checkpoint, they are None and root."""
    identity = connection.send("restore", **request)
    stream: _Stream | None = None
    while (message := connection.wait(identity))["type"] != "done":
        answer = "want" if message["type"] == "offer" else "took"
        try:
            if answer == "want":  # of a checkpoint, or of the one before if that was damaged
                window = Memory(message["file"])
                binder = Binder(root, message["offer"], match, Context(connection.rank, connection.world, saving=False), in_place)
                stream = _Stream(binder, window)
                connection.send(answer, id=identity, state=describe(binder.arrays), sources=binder.sources())
            elif stream:
                stream.take(message.get("offset", 0), message["bytes"])
                connection.send(answer, id=identity)
        except BaseException as error:
            connection.send(answer, id=identity, problem=str(error) or type(error).__name__)
            if isinstance(error, MismatchError):
                raise MismatchError(f"{message['url']} does not fit the state: {error}") from None
            raise
    _warn([f"waypost passed over a checkpoint: {skipped}" for skipped in message.get("skipped", ())])
    if not check(message).get("url") or stream is None:
        return None, root
    _warn(binder.warnings())
    return message["step"], stream.finish()


def _warn(texts: list[str]) -> None:
    for text in texts:
        warnings.warn(text, RuntimeWarning, stacklevel=6)


class _Stream:
    """The arrays' boxes, end to end."""

    def __init__(self, binder: Binder, window: Memory) -> None:
        self._binder, self._window = binder, window
        self._boxes = self._open()
        self._address = self._left = 0

    def _open(self) -> Iterator[tuple[int, int]]:
        for array, node in zip(self._binder.arrays, self._binder.nodes, strict=True):
            try:
                yield from zip(array.open(), array.kind.sizes, strict=True)
            except Refusal as refusal:
                raise UnsupportedError(f"cannot restore {node.name!r}: {refusal}") from None
            array.close()

    def take(self, offset: int, size: int) -> None:
        source = self._window.address + offset
        while size:
            if not self._left:
                self._address, self._left = next(self._boxes)
            n = min(size, self._left)
            ctypes.memmove(self._address, source, n)
            self._address, self._left, source, size = self._address + n, self._left - n, source + n, size - n

    def finish(self) -> Any:
        for _ in self._boxes:  # those left are empty
            pass
        return self._binder.finish()
