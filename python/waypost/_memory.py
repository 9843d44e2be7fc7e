"""Memory that is shared with the agent, and copies to it on several cores."""

import ctypes
import mmap
import os
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from threading import Thread
from typing import Any

_HUGE_PAGE = 2 << 20
_MAP_FIXED, _MADV_POPULATE_WRITE, _MADV_COLLAPSE = 0x10, 23, 25  # Linux's, which the mmap module lacks

# A copy of at least _LARGE bytes is worth handing to another thread, in pieces. A few threads use up the memory's bandwidth.
_LARGE, _PIECE, _MAX_THREADS = 128 << 10, 8 << 20, 8


class Memory:
    """A mapping of the agent's file, with its pages in place. It takes the file over."""

    def __init__(self, file: int, threads: int = 1) -> None:
        self.unpin: Callable[[], object] | None = None  # set once an accelerator has pinned it
        self.waits: dict[Hashable, Callable[[], object]] = {}  # for the accelerators' copies
        self._threads = threads
        self._queued: list[tuple[int, int, int, object]] = []
        try:
            self.size = os.fstat(file).st_size
            huge = sys.platform == "linux" and self.size >= _HUGE_PAGE
            self.mapping = self._map_huge(file) if huge else memoryview(mmap.mmap(file, 0))
        finally:
            os.close(file)
        self.address = _address(self.mapping)

    def _map_huge(self, file: int) -> memoryview:
        """Asks for huge pages, which are several times as quick to get. They need an aligned address, which mmap cannot give."""
        area = mmap.mmap(-1, self.size + _HUGE_PAGE, mmap.MAP_PRIVATE)
        start = -_address(area) % _HUGE_PAGE
        libc, view = ctypes.CDLL(None, use_errno=True), memoryview(area)[start : start + self.size]
        libc.mmap.restype, address = ctypes.c_void_p, _address(view)
        where = (ctypes.c_void_p(address), ctypes.c_size_t(self.size))
        if libc.mmap(*where, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED, file, ctypes.c_long(0)) != address:
            raise OSError(ctypes.get_errno(), f"cannot map {self.size} bytes of the waypost agent's memory")
        area.madvise(mmap.MADV_DONTFORK)

        def populate(offset: int) -> None:
            piece = view[offset : offset + _PIECE]
            piece[::_HUGE_PAGE] = bytes(len(piece[::_HUGE_PAGE]))  # only a range with a page in it collapses
            where = (ctypes.c_void_p(address + offset), ctypes.c_size_t(len(piece)))
            if libc.madvise(*where, _MADV_COLLAPSE):
                libc.madvise(*where, _MADV_POPULATE_WRITE)  # failing that too, the first use faults them in

        self._each(populate, list(range(0, self.size, _PIECE)))
        return view

    def copy(self, offset: int, address: int, size: int, owner: object) -> None:
        """Copies size bytes to offset, at the latest when settle returns. owner keeps them alive."""
        if size < _LARGE or self._threads == 1:
            ctypes.memmove(self.address + offset, address, size)
        else:
            self._queued += [(self.address + offset + n, address + n, min(_PIECE, size - n), owner) for n in range(0, size, _PIECE)]

    def settle(self) -> None:
        queued, self._queued = self._queued, []
        try:
            self._each(lambda move: ctypes.memmove(*move[:3]), queued)
        finally:
            while self.waits:
                self.waits.popitem()[1]()

    def _each(self, do: Callable[[Any], object], jobs: list[Any]) -> None:
        """Does jobs that release the interpreter's lock, on several threads."""

        def work(shared: Iterator[Any]) -> None:
            for job in shared:
                do(job)

        shared, helpers = iter(jobs), []
        try:
            for _ in range(min(self._threads, len(jobs) // 4) - 1):
                helper = Thread(target=work, args=(shared,), name="waypost-copy")
                with suppress(RuntimeError):  # at exit, or at a limit, there are no more threads
                    helper.start()
                    helpers.append(helper)
            work(shared)
        finally:
            for helper in helpers:
                helper.join()

    def close(self) -> None:
        if self.unpin:
            self.unpin()
        del self.mapping  # it is unmapped with its last view


def spare_cores(workers: int) -> int:
    """Returns the number of threads for the copies of one of a host's workers."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores // workers, _MAX_THREADS))


def _address(buffer: Any) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))
