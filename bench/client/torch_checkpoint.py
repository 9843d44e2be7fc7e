"""Times waypost's Python client on the DTensors of ../peers/dcp_checkpoint.py, which must be on the PYTHONPATH.

Usage: torchrun ... torch_checkpoint.py STATE DIR [REPEATS]

Prints one JSON line of median seconds, with that script's keys. `stall` is the first save_async, which also makes the
staging memory, and `stall_cached` a later one. Saves bypass the page cache, so `load_cold` reads the disk; `load` and
`reshard` read a warm cache, as the peer's do. `idle_step` is a step on which nothing is due.
"""

import shutil
import sys
from functools import partial
from pathlib import Path

import torch.distributed as dist
from dcp_checkpoint import State, run, timed
from states import evict, medians, warm

import waypost

IDLE_STEPS = 20_000


def measure(state: State, transposed: State, root: str, repeats: int, compress: bool = False) -> dict[str, float]:
    def idle(manager: waypost.CheckpointManager) -> None:
        for step in range(10, 10 + IDLE_STEPS):
            manager.save_async(step, state)
            manager.reached_preemption(step)

    times: dict[str, list[float]] = {}
    for _ in range(repeats):
        with waypost.CheckpointManager(f"{root}/waypost", save_interval=0, compress=compress) as manager:
            cases = {
                "stall": partial(manager.save_async, 1, state, force=True),
                "save": partial(manager.save, 2, state, force=True),
                "load_cold": partial(manager.restore, state_dict=state),
                "load": partial(manager.restore, state_dict=state),
                "reshard": partial(manager.restore, state_dict=transposed),
                "stall_cached": partial(manager.save_async, 3, state, force=True),
                "idle_step": partial(idle, manager),
            }
            for name, call in cases.items():
                if name in ("save", "stall_cached"):
                    for tensor in state.values():
                        tensor.to_local().add_(1)  # as a step would, so that nothing is cloned
                if name == "load_cold":
                    evict(manager.out)
                if name == "load" and dist.get_rank() == 0:
                    warm(str(max(Path(manager.out).glob("step-*"))))
                times.setdefault(name, []).append(timed(call)[0] / (IDLE_STEPS if name == "idle_step" else 1))
                manager.join()
        if dist.get_rank() == 0:
            shutil.rmtree(manager.out)
        dist.barrier()
    return medians(times)


if __name__ == "__main__":
    run(measure, *sys.argv[1:])
