"""Tells `waypost drill` of a manager's restores and steps. It is used only where WAYPOST_DRILL is set."""

import gc
import json
import os
import select
import socket
import sys
from collections.abc import Callable
from typing import Any

from .errors import WaypostError

SOCKET = "WAYPOST_DRILL"


class Drill:
    def __init__(self, out: str) -> None:
        scratch = os.environ.get("WAYPOST_OUT", "")
        if not (out + "/").startswith(scratch + "/"):
            raise WaypostError(f"a drill must not touch {out}; take the output from WAYPOST_OUT, as CheckpointManager() does by default")
        self.finishing = False  # the next save is the last
        self._step = 0

    def reached(self, step: int) -> None:
        """Reports a boundary once, and waits for as long as the drill holds this rank there."""
        if step > self._step:
            self._step = step
            answer = _ask("step", step)
            self.finishing = answer.get("finish", False)
            if answer.get("slots"):
                _ask("slots", step, slots=_slots())

    def restored(self, step: int, save: Callable[[], object]) -> None:
        """Reports where training goes on from, and calls save if the drill wants to see what was restored."""
        self._step = step
        answer = _ask("resume", step)
        if answer.get("echo"):
            save()
            _ask("echoed", step)
        if answer.get("finish"):
            sys.exit(0)


def _ask(op: str, step: int, **more: Any) -> dict[str, Any]:
    question = {
        "op": op, "step": step, "life": os.environ["TORCHELASTIC_RESTART_COUNT"], "pid": os.getpid(),
        "rank": int(os.environ["RANK"]), "ranks": 1, "world": int(os.environ["WORLD_SIZE"]),
    }  # fmt: skip
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ[SOCKET])
        connection.sendall(json.dumps(question | more).encode() + b"\n")
        poll = select.poll()
        poll.register(connection, select.POLLIN)
        while not poll.poll(50):
            pass  # runs the handler of a signal that another thread took
        with connection.makefile() as reply:
            return dict(json.loads(reply.readline()))


def _slots() -> dict[str, list[str]]:
    """Names what each of the process's PyTorch optimizers holds for its parameters."""
    torch = sys.modules.get("torch")
    if torch is None:
        return {}
    optimizers = [value for value in gc.get_objects() if issubclass(type(value), torch.optim.Optimizer)]
    return {
        type(optimizer).__name__: sorted(
            {str(key) for slots in optimizer.state.values() if isinstance(slots, dict) for key, value in slots.items() if _is_array(value)}
        )
        for optimizer in optimizers
    }


def _is_array(value: Any) -> bool:
    return bool(getattr(value, "ndim", 0))
