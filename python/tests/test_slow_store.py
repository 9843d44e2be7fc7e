"""Saves to a store that holds up writes, through the hook that drills use."""

import json
import socketserver
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from harness import SCRIPTS, Job, ckpt, run, steps

COUNT = SCRIPTS / "count.py"


@contextmanager
def store(before_write: Callable[[str], object]) -> Iterator[str]:
    """Yields a value for WAYPOST_DRILL."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            question = json.loads(self.rfile.readline())
            if question["op"] == "write":
                before_write(question["path"])
            with suppress(OSError):
                self.wfile.write(b"{}\n")

    with tempfile.TemporaryDirectory() as folder, socketserver.ThreadingUnixStreamServer(f"{folder}/tap", Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_address
        server.shutdown()


def test_a_save_on_every_step_commits_in_order(out: Path) -> None:
    with store(lambda path: time.sleep(0.01)) as tap:
        run(out, 2, COUNT, EVERY=1, STEPS=8, WAYPOST_DRILL=tap).exits(0)
    assert steps(out) == list(range(1, 9))


@pytest.mark.parametrize("launched", [True, False])
def test_a_stuck_periodic_save_gives_way_to_a_preemption_s(out: Path, launched: bool) -> None:
    stuck, never = threading.Event(), threading.Event()

    def hold(path: str) -> None:
        if "step-00000001" in path:
            stuck.set()
            never.wait()

    with store(hold) as tap:
        env = {"AFTER": "if step == 1: manager._interval = 0", "EVERY": 1, "WAYPOST_DRILL": tap}
        alone = {"RANK": 0, "WORLD_SIZE": 1, "TORCHELASTIC_RESTART_COUNT": 0, "WAYPOST_OUT": out}
        job = run(out, 2, COUNT, **env) if launched else Job(sys.executable, COUNT, **env, **alone)
        job.wait_for(stuck.is_set)
        job.process.terminate()
        assert "gave up the save of step 1" in job.exits(75).output
        never.set()
    assert [entry["reason"] for entry in ckpt("ls", out)] == ["preemption"]
