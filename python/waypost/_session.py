"""This process's part in its job: one connection and one count of steps, shared by all managers."""

import _thread
import atexit
import operator
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

from . import _launch
from ._connection import COUNT, OPEN, REACHED, RING, RING_SIZE, SIGNAL, Connection
from ._signals import Handlers, die, shield_worker
from .errors import WaypostError

EXIT_PREEMPTED = 75
DEFAULT_GRACE = 30.0


class Verdict(NamedTuple):
    reason: str = ""  # to save
    stop: bool = False


_PASS = Verdict()


class Manager(Protocol):
    out: str

    def join(self) -> None: ...
    def close(self) -> None: ...


class Session:
    def __init__(self, out: str, notices: Sequence[str], grace: float | None) -> None:
        self.managers: dict[int, Manager] = {}
        self.opened = 0
        self._page: memoryview | None = None
        self._early_signal = 0
        self._grace = grace or DEFAULT_GRACE
        self._unserved: float | None = None  # when a signal came that no step has stopped for yet
        self._longest = 0  # of the steps, in nanoseconds
        self.handlers = Handlers(self._signalled)
        self.handlers.install()
        try:
            self.connection: Connection = _launch.connect(out, notices, grace)
        except BaseException:
            self.handlers.remove()
            raise
        self._page = self.connection.page
        if self._early_signal:
            self._signalled(self._early_signal)
        self._fence = threading.Lock()
        self._fence.acquire()
        self._count = 0
        self.rewind(-1)

    def _signalled(self, number: int) -> None:
        if self._page is None:
            self._early_signal = number
            return
        self._page[SIGNAL] = number
        # `waypost run` ends such workers itself.
        if self._unserved is None and self.handlers.is_fatal(number) and "WAYPOST_AGENT" not in os.environ:
            self._unserved = time.monotonic()
            _thread.start_new_thread(self._enforce, (number, self._unserved))

    def _enforce(self, number: int, since: float) -> None:
        """Lets a signal end a script that takes no more steps, such as one whose loop is over."""
        while self._unserved == since:
            if (left := max(since, self.connection.idle_since) + max(self._grace, 2e-9 * self._longest) - time.monotonic()) > 0:
                time.sleep(min(left, 1))
                continue
            waited = f"no step has served {signal.Signals(number).name} in {time.monotonic() - since:.3g} s"
            die(number, f"{waited}, so it ends the process; saves that have begun still commit, and grace= allows more time")
            return

    def rewind(self, step: int) -> None:
        """Makes step the latest boundary, as after a restore."""
        self._step = self.connection.page[REACHED] = step
        self._verdicts: dict[int, Verdict] = {}
        self._time = time.monotonic_ns()
        self._stepping = False

    def reach(self, step: int) -> Verdict:
        """Says whether the boundary after step is a sync point. Only the first call for a step asks."""
        if (step := operator.index(step)) <= self._step:
            return self._verdicts.get(step, _PASS)
        if not self._stepping:
            self._stepping = True
            self.handlers.install()  # the script's set-up may have taken the signals since
        page, now, slot = self.connection.page, time.monotonic_ns(), RING + 2 * (self._count % RING_SIZE)
        page[slot], page[slot + 1] = step, now - self._time
        if now - self._time > self._longest:
            self._longest = now - self._time
        self._step, self._time, self._count = step, now, self._count + 1
        page[COUNT], page[REACHED] = self._count, step
        # Python has no fence but a lock's. It keeps the writes above ahead of the reads below.
        self._fence.release()
        self._fence.acquire()
        if not page[SIGNAL] and not page[OPEN]:
            return _PASS
        verdict = self.connection.call("reach", step=step)["verdict"]
        if verdict["stop"]:
            self._unserved = None
        if verdict["exit"]:
            self.join()
            sys.exit(EXIT_PREEMPTED)
        if verdict["reason"]:
            self._verdicts[step] = Verdict(verdict["reason"], verdict["stop"])
        return self._verdicts.get(step, _PASS)

    def join(self) -> None:
        for manager in self.managers.values():
            manager.join()


_current: Session | None = None


def current(out: str, notices: Sequence[str], grace: float | None) -> Session:
    """Returns the process's session. The arguments are for the agent, if one has to be started."""
    global _current
    if _current:
        _current.connection.poll()
    if _current is None or _current.connection.failure and _current.connection.world == 1:
        if _current:
            _current.handlers.remove()
        _current = Session(out, notices, grace)
    elif notices or grace:
        raise ValueError("only the first CheckpointManager of a process can take notices and grace")
    return _current


@atexit.register
def _leave() -> None:
    """Commits what a script has forgotten to join, or makes it exit with a failure."""
    if _current is None:
        return
    connection, lost = _current.connection, False
    # A rank that has crashed must not wait for the others. The agent commits what it can.
    if connection.world == 1 or not hasattr(sys, "last_value"):
        try:
            _current.join()
            connection.send("bye")
        except WaypostError as error:
            print(f"waypost: a save has failed: {error}", file=sys.stderr)
            lost = True
    connection.close()
    if connection.world == 1:
        connection.reap()
    if lost:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(1)


def _disown() -> None:
    """Keeps a forked child from speaking for its parent, and from dying of its parent's notice."""
    global _current
    session, _current = _current, None
    if session:
        session.connection.close()
        session.connection.page = memoryview(bytearray(session.connection.page.nbytes)).cast("q")
        if session.managers:
            shield_worker()
        session.handlers.remove()


os.register_at_fork(after_in_child=_disown)
