"""Runs waypost and scripts as real processes."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from waypost._launch import find_binary

ROOT = Path(__file__).parents[2]
SCRIPTS = Path(__file__).with_name("scripts")
EXAMPLES = ROOT / "examples" / "python"
PATIENCE = 240  # only a hang should reach it


def eventually(met: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + PATIENCE
    while not (result := met()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)
    return result


class Job:
    """A command in a process group of its own."""

    started: ClassVar[list["Job"]] = []

    def __init__(self, *command: object, **env: object) -> None:
        self.process = subprocess.Popen(
            list(map(str, command)),
            env=os.environ | {name: str(value) for name, value in env.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self.lines: list[str] = []
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        Job.started.append(self)

    def _read(self) -> None:
        for line in self.process.stdout:
            self.lines.append(line)

    @property
    def output(self) -> str:
        return "".join(self.lines)

    def events(self, kind: str) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.lines[:] if line.startswith(f'{{"event":"{kind}"')]

    def wait_for(self, met: Callable[[], Any]) -> Any:
        eventually(lambda: not self._reader.is_alive() or met())
        assert (result := met()), self.output
        return result

    def reach(self, step: int) -> None:
        self.wait_for(lambda: any(event["step"] >= step for event in self.events("step")[-1:]))

    def pids(self) -> list[int]:
        return [worker["pid"] for worker in self.wait_for(lambda: self.events("start"))[-1]["workers"]]

    def exits(self, *codes: int) -> "Job":
        """Waits for the command, and for all that holds its output open: an agent must not linger."""
        self.process.wait(PATIENCE)
        self._reader.join(PATIENCE)
        assert not self._reader.is_alive() and self.process.returncode in codes, f"{self.process.returncode}\n{self.output}"
        return self

    def end(self) -> None:
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            print(self.output[-4000:])


def run(out: Path, workers: int, *script: object, flags: tuple[object, ...] = (), **env: object) -> Job:
    """Starts a script under `waypost run`."""
    options = ["--json", "--out", out, "--workers", workers, "--max-restarts=0", f"--grace={PATIENCE}s", "--heartbeat=1m", *flags]
    return Job(find_binary(), "run", *options, "--", sys.executable, *script, **env)


def script(code: str, *args: object, **env: object) -> Job:
    return Job(sys.executable, "-c", "import os, signal, sys, numpy, waypost\n" + code, *args, **env)


def ckpt(*args: object) -> Any:
    """Returns the JSON of a `waypost ckpt` command, which must succeed."""
    return json.loads(Job(find_binary(), "ckpt", *args, "--json").exits(0).lines[-1])


def steps(out: Path) -> list[int]:
    return [entry["step"] for entry in ckpt("ls", out)]


def free_port() -> int:
    """Returns a free port whose successor, where agents meet, is free too. The kernel gives no connection one this low."""
    while True:
        with socket.socket() as first, socket.socket() as second, suppress(OSError):
            port = 10000 + 2 * secrets.randbelow(5000)
            first.bind(("127.0.0.1", port))
            second.bind(("127.0.0.1", port + 1))
            return port


def damage(url: str, pattern: str = "*.safetensors") -> None:
    path = max(Path(url).glob(pattern), key=lambda file: file.stat().st_size)
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)
