"""Turns signals into notices, and keeps them from a rank's children."""

import _thread
import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

NOTICES = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)

_shielded = 0  # the process that has been


class Handlers:
    """Passes signals to on_notice, and then to the script's own handlers."""

    def __init__(self, on_notice: Callable[[int], None]) -> None:
        self._on_notice = on_notice
        self._previous: dict[int, Any] = {}

    def install(self) -> None:
        """Takes the signals, also back from native code such as JAX's preemption service."""
        if threading.current_thread() is not threading.main_thread():
            return
        # A launcher passes Ctrl-C on as a request to stop. In a lone script it stays KeyboardInterrupt.
        launched = "WAYPOST_AGENT" in os.environ or "TORCHELASTIC_RUN_ID" in os.environ
        for number in NOTICES if launched else NOTICES[:2]:
            if (previous := signal.signal(number, self._handle)) != self._handle:
                self._previous[number] = previous

    def remove(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number, previous in self._previous.items():
                if signal.getsignal(number) == self._handle:
                    signal.signal(number, signal.SIG_DFL if previous is None else previous)
            self._previous.clear()

    def is_fatal(self, number: int) -> bool:
        """Says whether the signal is a request to end that the script has no answer of its own to."""
        return number != signal.SIGUSR1 and self._previous.get(number) in (None, signal.SIG_DFL, signal.default_int_handler)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self._on_notice(number)
        previous = self._previous.get(number)
        if callable(previous) and previous is not signal.default_int_handler:
            previous(number, frame)


def die(number: int, why: str) -> None:
    """Ends this process as the signal would have without a handler. Any thread may call it."""
    with suppress(OSError):
        os.write(2, f"waypost: {why}\n".encode())
    ctypes.CDLL(None).signal(number, None)  # Python's own function is for the main thread alone
    os.kill(os.getpid(), number)


def shield_worker(_worker_id: int = 0) -> None:
    """Makes this process ignore the notice signals, unless its parent sends them or has died.

    Children that are forked while a manager is open get this by themselves. Pass it as a
    DataLoader's worker_init_fn if its workers are spawned, or start before the manager does.
    """
    global _shielded
    if sys.platform != "linux" or _shielded == os.getpid():
        return
    _shielded, parent = os.getpid(), os.getppid()
    # Blocking outlasts the handler that PyTorch installs in its loaders' workers.
    signal.pthread_sigmask(signal.SIG_BLOCK, NOTICES)

    def sift() -> None:
        while (received := signal.sigwaitinfo(NOTICES)).si_pid not in (parent, os.getpid()) and os.getppid() == parent:
            pass
        if "torch.utils.data" in sys.modules and sys.modules["torch.utils.data"].get_worker_info():
            os._exit(0)  # as PyTorch's handler would; the loader takes anything else for a crash
        signal.pthread_sigmask(signal.SIG_UNBLOCK, NOTICES)
        signal.pthread_kill(threading.get_ident(), received.si_signo)

    _thread.start_new_thread(sift, ())
