"""The socket to the agent, and the page of memory shared with it. See docs/protocol.md."""

import json
import math
import os
import socket
import struct
import subprocess
import time
from collections import defaultdict, deque
from contextlib import suppress
from typing import Any

from . import errors
from ._memory import Memory

VERSION = 1

# The page's 64-bit words.
REACHED, COUNT, SIGNAL, OPEN, SENT, BEAT = range(6)
RING, RING_SIZE = 8, 4096

# The seconds for which the agent may give no sign of life. They are counted, not timed, so that
# suspending the whole job does no harm.
PATIENCE = 60

Message = dict[str, Any]

_LENGTH = struct.Struct("<I")
_ERRORS: dict[str, type[errors.WaypostError]] = {
    "version": errors.VersionError,
    "memory": errors.MemoryLimitError,
    "busy": errors.BusyError,
    "not_restored": errors.NotRestoredError,
    "mismatch": errors.MismatchError,
    "diverged": errors.DivergedError,
    "damaged": errors.DamagedError,
    "not_found": errors.NotFoundError,
    "timeout": errors.WaitError,
}


def check(reply: Message) -> Message:
    """Returns reply, or raises its error."""
    if error := reply.get("error"):
        raise _ERRORS.get(error["kind"], errors.WaypostError)(error["message"])
    return reply


class Connection:
    """Sends requests, and sorts the answers by request. It is for one thread at a time."""

    def __init__(self, sock: socket.socket, local_rank: int, child: "subprocess.Popen[bytes] | None" = None) -> None:
        self.child = child
        self.received = 0
        self.idle_since = 0.0  # the end of the latest wait for the agent
        self.failure: errors.AgentError | None = None
        self.page = memoryview(bytearray(8 * RING)).cast("q")
        self._socket = sock
        self._buffer = bytearray()
        self._files: deque[int] = deque()
        self._answers: defaultdict[int, deque[Message]] = defaultdict(deque)
        self._last_id = 0
        self._beat = self._silence = 0
        sock.settimeout(1)
        try:
            welcome = self.call("hello", version=VERSION, local_rank=local_rank)
        except BaseException:
            self.close()
            raise
        self.rank: int = welcome.get("rank", 0)
        self.world: int = welcome["world"]
        self.workers: int = welcome["workers"]  # on this host
        self.page = Memory(welcome["file"]).mapping.cast("q")

    def send(self, kind: str, **fields: Any) -> int:
        """Sends a request and returns its id, which fields may give. A failure shows in the answer."""
        self._last_id += 1
        message = {"type": kind, "id": self._last_id, **fields}
        body = json.dumps(message, separators=(",", ":"), check_circular=False, allow_nan=False).encode()
        rest = memoryview(_LENGTH.pack(len(body)) + body)
        try:
            while rest and not self.failure:
                try:
                    rest = rest[self._socket.send(rest) :]
                except TimeoutError:
                    self._bear_silence()
        except OSError:
            pass  # the agent's last words are still to be read
        except BaseException:
            self._fail(errors.AgentError("a message to the waypost agent was interrupted"))
            raise
        return int(message["id"])

    def call(self, kind: str, **fields: Any) -> Message:
        return check(self.wait(self.send(kind, **fields)))

    def wait(self, request: int) -> Message:
        """Returns the next answer to a request."""
        self.idle_since = math.inf
        try:
            while (answer := self.take(request)) is None:
                if self.failure:
                    raise self.failure.with_traceback(None)
                self._receive()
        finally:
            self.idle_since = time.monotonic()
        return answer

    def take(self, request: int) -> Message | None:
        """Returns the next answer to a request, if it has been received."""
        if request not in self._answers:
            return None
        answer = self._answers[request].popleft()
        if not self._answers[request]:
            del self._answers[request]
        return answer

    def poll(self) -> None:
        """Receives all that has arrived."""
        if not self.failure:
            self._socket.settimeout(0)
            try:
                while not self.failure and self._receive():
                    pass
            finally:
                if not self.failure:
                    self._socket.settimeout(1)

    def close(self) -> None:
        self._fail(errors.AgentError("the connection to the waypost agent is closed"))

    def reap(self) -> None:
        """Waits for the end of an agent that served only this closed connection."""
        if self.child:
            with suppress(subprocess.TimeoutExpired):
                self.child.wait(10)

    def _fail(self, failure: errors.AgentError) -> None:
        self.failure = self.failure or failure
        self._socket.close()

    def _receive(self) -> bool:
        try:
            data, files, _, _ = socket.recv_fds(self._socket, 1 << 16, 4)
        except BlockingIOError:
            return False
        except TimeoutError:
            self._bear_silence()
            return False
        except OSError:
            data, files = b"", []
        if not data:
            self._fail(errors.AgentError(self._epitaph()))
            return False
        for file in files:
            os.set_inheritable(file, False)
        self._files += files
        self._buffer += data
        while len(self._buffer) >= 4 and len(self._buffer) >= (end := 4 + _LENGTH.unpack_from(self._buffer)[0]):
            message = json.loads(self._buffer[4:end])
            del self._buffer[:end]
            self._sort(message)
        return True

    def _sort(self, message: Message) -> None:
        self.received += 1
        if message["type"] == "fatal":
            kind = errors.VersionError if message["error"]["kind"] == "version" else errors.AgentError
            self._fail(kind(f"waypost agent: {message['error']['message']}"))
        elif message.get("attached") and not self._files:
            self._fail(errors.AgentError("no shared memory came from the waypost agent; raise the limit on open files"))
        else:
            if message.get("attached"):
                message["file"] = self._files.popleft()
            self._answers[message["id"]].append(message)

    def _bear_silence(self) -> None:
        beat = self.page[BEAT]
        self._beat, self._silence = beat, self._silence + 1 if beat == self._beat else 0
        if self._silence >= PATIENCE:
            self._fail(errors.AgentError(f"the waypost agent has given no sign of life for {PATIENCE} s"))

    def _epitaph(self) -> str:
        how = "has ended"
        if self.child:
            try:
                code = self.child.wait(5)
                how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
            except subprocess.TimeoutExpired:
                pass
        if not self.received:
            return f"the waypost agent {how} before it answered: see its output, and check that it is of this client's release"
        return f"the waypost agent {how}; checkpoints committed so far are intact"
