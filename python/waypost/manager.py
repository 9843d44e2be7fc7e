"""The CheckpointManager."""

import operator
import os
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import TracebackType
from typing import Any, Literal

from . import _drill, _session
from ._bind import Match
from ._connection import SENT, Message
from ._containers import uncollected
from ._encode import FLAVOURS, Snapshot, encode_float
from ._flights import Flights
from ._memory import Memory, spare_cores
from ._saved import Rename
from ._session import EXIT_PREEMPTED
from ._transfer import transfer
from .errors import AgentError, WaypostError
from .reading import locate

__all__ = ["EXIT_PREEMPTED", "CheckpointManager"]


class CheckpointManager:
    """Saves a job's state to out, restores it, and stops all ranks at one step when a notice comes.

    Every rank makes one, and all make the same calls in the same order, from one thread.

    Args:
        out: A folder or gs://bucket/prefix. Default: WAYPOST_OUT, which `waypost run --out` sets.
        save_interval: Saves the steps that are multiples of it, or none for 0. Default: 1, or 0 with save_period.
        max_to_keep: Keeps the newest so many. With no keep option at all, every checkpoint stays.
        save_period: Also saves this many seconds after the last save.
        keep_every: Also keeps the steps that are multiples of it.
        keep_best: Also keeps so many with the best value of best_metric, one of a save's metrics.
        best_mode: Whether the lowest or the highest value is the best.
        compress: Stores floats losslessly in less space, in files that only waypost reads.
        start_over: Allows a first save beside checkpoints that the job has not restored.
        timeout: The seconds for which a save or a restore may take, or wait for another rank.
        notices: Further sources of notices, as for `waypost run --notice`, where that is not the launcher.
        grace: The seconds that a signal leaves for saving, likewise. SIGTERM then ends a script that has stopped stepping.
    """

    def __init__(
        self,
        out: str | os.PathLike[str] | None = None,
        save_interval: int | None = None,
        max_to_keep: int | None = None,
        *,
        save_period: float | None = None,
        keep_every: int | None = None,
        keep_best: int | None = None,
        best_metric: str = "loss",
        best_mode: Literal["min", "max"] = "min",
        compress: bool = False,
        start_over: bool = False,
        timeout: float = 1800,
        notices: Sequence[str] = (),
        grace: float | None = None,
    ) -> None:
        if not (url := os.fspath(os.environ.get("WAYPOST_OUT", "") if out is None else out)):
            raise ValueError("there is no output: pass a folder or gs://bucket/prefix, or use `waypost run --out`")
        self._interval = _count("save_interval", int(not save_period) if save_interval is None else save_interval)
        keep = {
            "last": _count("max_to_keep", max_to_keep), "every": _count("keep_every", keep_every), "best": _count("keep_best", keep_best),
            "metric": best_metric if keep_best else "", "maximize": best_mode == "max",
        }  # fmt: skip
        if best_mode not in ("min", "max"):
            raise ValueError(f"best_mode is {best_mode!r}; want 'min' or 'max'")
        for name, seconds in (("save_period", save_period), ("timeout", timeout), ("grace", grace)):
            if seconds is not None and not 0 < seconds < float("inf"):
                raise ValueError(f"{name} is {seconds}; want a positive number of seconds")

        self.out = locate(url)
        self._drill = _drill.Drill(self.out) if os.environ.get(_drill.SOCKET) else None
        self._session = session = _session.current(self.out, [notices] if isinstance(notices, str) else notices, grace)
        self._connection = session.connection
        for earlier in [manager for manager in session.managers.values() if manager.out == self.out]:
            earlier.close()
        self._id = session.opened = session.opened + 1
        self._staging: Memory | None = None
        self._flights = Flights(self._connection, self._id)
        self._continues = start_over  # the output's checkpoints are known to be no obstacle
        self._polled = time.monotonic()
        options = {"out": self.out, "keep": keep, "start_over": bool(start_over), "compress": bool(compress)}
        session.handlers.install()
        try:
            self._connection.call("open", manager=self._id, options=options | {"period": save_period, "timeout": timeout})
        except BaseException:
            self._leave()
            raise
        if not session.managers:
            session.rewind(-1)
        session.managers[self._id] = self

    def should_save(self, step: int) -> bool:
        """Says whether step is due: by save_interval, by save_period, on request, or for a preemption.

        Call this, save, save_async or reached_preemption after every step. All ranks get one answer, however often they ask.
        """
        return bool(self._reason(step))

    def reached_preemption(self, step: int) -> bool:
        """Says whether all ranks are to save step and stop, because one of them has had a notice."""
        return bool(self._reason(step)) and self._session.reach(step).stop

    def save_async(
        self,
        step: int,
        state_dict: Any,
        force: bool = False,
        *,
        metrics: Mapping[str, float] | None = None,
        metadata: Mapping[str, str] | None = None,
        reason: str = "",
    ) -> bool:
        """Copies state_dict if step is due or force is set, has the agent save the copy, and says whether it did.

        The caller may change the state at once. There is one copy, so a call waits for the save before it. A failure is
        raised on every rank by a later call, at the latest once the next save has begun. Rank 0's metrics, metadata and
        reason are recorded.
        """
        if not (due := self._reason(step, force)):
            if self._staging is None:
                self.prepare(state_dict)
            return False
        start = time.perf_counter()
        request: Message = {"step": operator.index(step), "reason": due if self._session.reach(step).stop else str(reason or due)}
        self._await_staging()
        self._continues = self._continues or not self.all_steps()
        try:
            request["state"], flavours = self._copy(state_dict)
            request["metrics"] = {str(name): encode_float(float(value)) for name, value in (metrics or {}).items()}
            request["metadata"] = {str(name): str(value) for name, value in (metadata or {}).items()} | {FLAVOURS: flavours}
        except Exception as error:
            self._connection.send("save", manager=self._id, step=request["step"], problem=str(error) or type(error).__name__)
            raise
        self._flights.start(**request, stall=time.perf_counter() - start)
        if not self._continues:
            self.join()  # it is about to be refused
        self._flights.wait(1)
        if self._drill and self._drill.finishing:
            self.join()
            sys.exit(0)
        return True

    def save(self, step: int, state_dict: Any, force: bool = False, **details: Any) -> bool:
        """Is save_async, but returns only once the checkpoint is committed."""
        if saved := self.save_async(step, state_dict, force, **details):
            self.join()
        return saved

    def prepare(self, state_dict: Any) -> None:
        """Checks that state_dict can be saved, and sets the memory for its copy aside. The first save_async does this too."""
        self._await_staging()
        self._stage(state_dict)

    def join(self) -> None:
        """Waits until all saves are committed, and raises the failure of one that was not."""
        self._flights.wait(0)

    def restore(
        self,
        step: int | None = None,
        state_dict: Any = None,
        *,
        skip: Sequence[str] = (),
        rename: Rename | None = None,
        subset: bool = False,
        partial: bool = False,
        cast: bool = False,
        finite: bool = False,
    ) -> int | None:
        """Fills state_dict in place, and returns the step. That is None if the output has no checkpoint.

        Args:
            step: The step to restore. By default it is the latest, or the one before if that is damaged.
            skip: Names, like "optimizer" or "model.head.*", to leave out of both the checkpoint and the state.
            rename: Maps saved names, or their first parts, to the state's. A function gets every name, containers' too.
            subset: Leaves out saved values that the state lacks.
            partial: Leaves the state's values that the checkpoint lacks as they are.
            cast: Converts tensors to the state's dtypes.
            finite: Passes over checkpoints that hold a NaN or an infinity.
        """
        if state_dict is None or isinstance(state_dict, tuple):
            raise TypeError("restore needs state_dict=, a dict, list, module or tensor to fill; load returns a new state")
        return self._restore(state_dict, Match(skip, rename, subset, partial, cast), True, step, finite=finite)[0]

    def load(
        self, template: Any = None, step: int | None = None, *, finite: bool = False, verify: bool = False, **match: Any
    ) -> tuple[int | None, Any]:
        """Returns the step and a new state like template, or (None, template) if the output has no checkpoint.

        The template's arrays and ShapeDtypeStructs give shapes, dtypes and shardings. A None takes whatever was saved there.
        Modules, optimizers and other objects with load_state_dict are restored in place. verify checks all of the
        checkpoint, and not only what is read. The other options are restore's.
        """
        return self._restore(template, Match(**match), False, step, finite=finite, verify=verify)

    def all_steps(self) -> list[int]:
        """Returns the steps that have a committed checkpoint, in ascending order. Any rank may ask alone."""
        self._check()
        return sorted(set(self._connection.call("list", manager=self._id).get("steps", ())))

    def close(self) -> None:
        """Joins, and frees the output and the staging memory. The end of the process does that too."""
        if self._id in self._session.managers:
            try:
                self.join()
            finally:
                self._leave()
                with suppress(AgentError):  # with the agent, the output is free too
                    self._connection.wait(self._connection.send("close", manager=self._id))

    def __enter__(self) -> "CheckpointManager":
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None) -> None:
        # After one rank's exception, the others may never come to close.
        if kind is None or self._connection.world == 1:
            self.close()

    def _leave(self) -> None:
        self._session.managers.pop(self._id, None)
        self._free_staging()
        if not self._session.managers:
            self._session.handlers.remove()

    def _reason(self, step: int, force: bool = False) -> str:
        """Returns why step is to be saved, or nothing."""
        if not hasattr(step, "__index__"):
            raise TypeError(f"the step is a {type(step).__name__}; want a whole number, before the state")
        if not 0 <= (step := operator.index(step)) < 2**62:
            raise ValueError(f"the step is {step}; want a whole number from 0 on")
        self._check()
        try:
            reason, stop = self._session.reach(step)
        finally:  # a drill also hears of the step at which a script that ignores a notice is made to exit
            if self._drill:
                self._drill.reached(step)
        if self._drill and self._drill.finishing:
            return "final"
        if not stop and self._interval and step % self._interval == 0:
            return "interval"
        if not reason and not force:
            # Ranks hear of a failure at different times, so raising it must not keep one from a save that the others make.
            self._flights.raise_failure()
        return reason or ("demand" if force else "")

    def _check(self) -> None:
        """Takes the agent's news, and raises if it has ended. With no news, it makes one system call a second."""
        connection = self._connection
        if self._id not in self._session.managers:
            raise WaypostError("the CheckpointManager is closed")
        if connection.page[SENT] != connection.received or time.monotonic() - self._polled > 1:
            self._polled = time.monotonic()
            connection.poll()
        self._flights.update()

    def _await_staging(self) -> None:
        self._flights.await_staging()
        self._check()

    @uncollected()
    def _copy(self, state_dict: Any) -> tuple[Message, str]:
        snapshot = self._stage(state_dict)
        assert self._staging is not None
        snapshot.write(self._staging)
        return snapshot.message(), snapshot.flavours()

    def _stage(self, state_dict: Any) -> Snapshot:
        snapshot = Snapshot(state_dict, self._connection.rank, self._connection.world)
        if self._staging is None or self._staging.size < snapshot.size:
            self._free_staging()
            size = snapshot.size + min(snapshot.size // 16, 1 << 24) + (1 << 16)  # per-rank values grow a little
            reply = self._connection.call("reserve", manager=self._id, bytes=size, resident=_resident())
            self._staging = Memory(reply["file"], spare_cores(self._connection.workers))
        return snapshot

    def _free_staging(self) -> None:
        if self._staging:
            self._staging.close()
            self._staging = None

    def _restore(self, root: Any, match: Match, in_place: bool, step: int | None, **options: bool) -> tuple[int | None, Any]:
        step = None if step is None else operator.index(step)
        self._check()
        try:
            self.join()
        except WaypostError as error:
            self._connection.send("restore", manager=self._id, step=step, problem=str(error))
            raise
        found, state = transfer(self._connection, root, match, in_place, manager=self._id, step=step, **options)
        self._continues = self._continues or found is not None
        self._session.rewind(-1 if found is None else found)
        if self._drill:
            self._drill.restored(found or 0, lambda: self.save(found or 0, root if in_place else state, force=True))
        return found, state


def _count(name: str, value: int | None) -> int:
    if value is not None and operator.index(value) < 0:
        raise ValueError(f"{name} is {value}; it cannot be negative")
    return min(operator.index(value or 0), 2**62)


def _resident() -> int:
    """Returns the bytes of memory that are this process's alone, or 0 where that is not known."""
    try:
        with open("/proc/self/statm") as file:
            _, resident, shared, *_ = map(int, file.read().split())
    except OSError:
        return 0
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE")
