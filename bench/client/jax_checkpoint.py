"""Times waypost's Python client on the arrays of ../peers/orbax_checkpoint.py, which must be on the PYTHONPATH.

Usage: python jax_checkpoint.py STATE DIR [REPEATS [DEVICES]]

Prints one JSON line of median seconds, with that script's keys. The staging memory is made before the first save, as
a training loop's first step does. Saves bypass the page cache, so `load_cold` reads the disk; `load` and `reshard` read
a warm cache, as the peer's do.
"""

import shutil
import sys

from orbax_checkpoint import State, run, timed
from states import evict, medians, warm

import waypost


def measure(state: State, same: State, transposed: State, root: str, repeats: int, compress: bool = False) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in ("save", "load_cold", "load", "reshard", "stall")}
    for _ in range(repeats):
        with waypost.CheckpointManager(f"{root}/waypost", compress=compress) as manager:
            manager.prepare(state)
            times["stall"].append(timed(manager.save_async, 1, state))
            times["save"].append(times["stall"][-1] + timed(manager.join))
            evict(manager.out)
            times["load_cold"].append(timed(manager.load, same))
            warm(manager.out)
            times["load"].append(timed(manager.load, same))
            times["reshard"].append(timed(manager.load, transposed))
        shutil.rmtree(manager.out)
    return medians(times)


if __name__ == "__main__":
    run(measure, *sys.argv[1:])
