"""Times waypost's Python client on the DTensors of ../peers/dcp_checkpoint.py.

Usage: torchrun ... torch_checkpoint.py STATE DIR [REPEATS]

Prints one JSON line of median seconds, with that script's keys. `stall` is the first save_async, which also makes the
staging memory, and `stall_cached` a later one. Saves bypass the page cache, so `load_cold` reads the disk; `load` and
`reshard` read a warm cache, as the peer's do. `idle_step` is a step on which nothing is due.
"""

import json
import shutil
import statistics
import sys
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

import waypost

sys.path.insert(0, str(Path(__file__).parents[1] / "peers"))
from dcp_checkpoint import timed  # noqa: E402
from states import STATES  # noqa: E402

IDLE_STEPS = 20_000


def main(state_name: str, root: str, repeats: str = "3") -> None:
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    shapes = STATES[state_name]()

    def build(dim: int) -> dict:
        return {n: distribute_tensor(torch.randn(s), mesh, [Shard(dim % len(s))], src_data_rank=None) for n, s in shapes.items()}

    def idle(manager: waypost.CheckpointManager) -> None:
        for step in range(10, 10 + IDLE_STEPS):
            manager.save_async(step, state)
            manager.reached_preemption(step)

    state, transposed = build(0), build(-1)
    times: dict[str, list[float]] = {}
    for _ in range(int(repeats)):
        with waypost.CheckpointManager(f"{root}/waypost", save_interval=0) as manager:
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
                times.setdefault(name, []).append(timed(call)[0] / (IDLE_STEPS if name == "idle_step" else 1))
                manager.join()
        if dist.get_rank() == 0:
            shutil.rmtree(manager.out)
        dist.barrier()
    if dist.get_rank() == 0:
        print(json.dumps({name: float(f"{statistics.median(t):.4g}") for name, t in times.items()}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
