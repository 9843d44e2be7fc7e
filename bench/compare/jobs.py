"""How soon a job starts, and how soon it recovers beside torchrun."""

import json
import shutil
import statistics
import subprocess
import time
from typing import Any

from measure import BENCH, Bench, number, ratio, table


def measurement(bench: Bench, name: str) -> dict[str, Any]:
    """Returns one of the measurements of bench/jobs."""
    flags = ["-waypost", bench.waypost, "-torchrun", bench.torch / "bin/torchrun", "-runs", bench.rounds, "-dir", bench.scratch]
    return dict(bench.figures("go", "run", "-tags=disable_grpc_modules", BENCH / "jobs", *flags, name))


def launch(bench: Bench) -> None:
    text, out = bench.scratch / "book.txt", bench.scratch / "launch"
    text.write_bytes(bytes(range(256)) * 2000)
    times = []
    for _ in range(9):
        start = time.perf_counter()
        with subprocess.Popen([bench.waypost, "train", "--json", "--data", text, "--out", out], stdout=subprocess.PIPE) as job:
            assert job.stdout
            next(line for line in job.stdout if json.loads(line)["event"] == "step")
            times.append(time.perf_counter() - start)
            job.terminate()
            job.communicate()
        shutil.rmtree(out)
    row = [number(statistics.median(times)), number(max(times)), "0.5"]
    table("From launch to the end of step 1 of the default job, seconds", ["Median", "Worst of 9", "Target"], [row])


def recovery(bench: Bench) -> None:
    times = measurement(bench, "recovery")
    ours, theirs = times["caught_up"], times["torchrun_caught_up"]
    row = [number(ours), number(theirs), ratio(theirs / ours, 10), number(times["steps_lost"])]
    table("From a worker's SIGKILL to caught up, seconds", ["waypost", "torchrun and DCP", "Ratio", "Steps that we lost"], [row])
