"""Times waypost's Python client on the arrays of ../peers/orbax_checkpoint.py.

Usage: python jax_checkpoint.py STATE DIR [REPEATS]

Prints one JSON line of median seconds, with that script's keys. The staging memory is made before the first save, as
a training loop's first step does. Saves bypass the page cache, so `load_cold` reads the disk; `load` and `reshard` read
a warm cache, as the peer's do.
"""

import json
import shutil
import statistics
import sys
import time
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import waypost

sys.path.insert(0, str(Path(__file__).parents[1] / "peers"))
from states import STATES  # noqa: E402


def main(state_name: str, root: str, repeats: str = "3") -> None:
    jax.config.update("jax_num_cpu_devices", 2)
    mesh = Mesh(np.array(jax.devices()), ("x",))
    rng = np.random.default_rng(0)
    shapes = STATES[state_name]()

    def target(dim: int) -> dict:
        def sharding(shape: tuple[int, ...]) -> NamedSharding:
            cut = (dim if shape[dim] % 2 == 0 else -1) % len(shape)
            return NamedSharding(mesh, PartitionSpec(*[None] * cut, "x"))

        return {n: jax.ShapeDtypeStruct(s, np.float32, sharding=sharding(s)) for n, s in shapes.items()}

    state = {n: jax.device_put(rng.standard_normal(t.shape, np.float32), t.sharding) for n, t in target(0).items()}
    times: dict[str, list[float]] = {name: [] for name in ("save", "load_cold", "load", "reshard", "stall")}
    for _ in range(int(repeats)):
        with waypost.CheckpointManager(f"{root}/waypost") as manager:
            manager.prepare(state)
            start = time.perf_counter()
            manager.save_async(1, state)
            times["stall"].append(time.perf_counter() - start)
            manager.join()
            times["save"].append(time.perf_counter() - start)
            for name, dim in (("load_cold", 0), ("load", 0), ("reshard", -1)):
                wanted = target(dim)
                start = time.perf_counter()
                jax.block_until_ready(manager.load(wanted))
                times[name].append(time.perf_counter() - start)
        shutil.rmtree(manager.out)
    print(json.dumps({name: round(statistics.median(t), 4) for name, t in times.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
