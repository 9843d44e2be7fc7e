"""Times the client on unusual outputs, and prints one JSON line of seconds.

Usage: outputs.py crowded DIR     10,000 checkpoints, beside Orbax's manager
       outputs.py bucket DIR      the emulator in STORAGE_EMULATOR_HOST, beside waypost's own commands
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from states import STATES

import waypost

CROWD = 10_000
times: dict[str, float] = {}


@contextmanager
def timing(name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    times[name] = time.perf_counter() - start


def build(name: str) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    return {key: rng.standard_normal(shape, np.float32) for key, shape in STATES[name]().items()}


def crowded(root: Path) -> None:
    """Saving so many would take minutes, so each side's output is filled with links to its first checkpoint."""
    import orbax.checkpoint as ocp

    state, ours, theirs = build("tiny"), root / "crowded", root / "crowded-orbax"
    with waypost.CheckpointManager(ours) as manager:
        manager.save(1, state)
    with ocp.CheckpointManager(theirs) as manager:
        manager.save(1, args=ocp.args.StandardSave(state))
    (first,) = ours.glob("step-*")
    for n in range(2, CROWD + 1):
        shutil.copytree(first, f"{str(first)[:-6]}{n:06}", copy_function=os.link)
        (theirs / str(n)).mkdir()
        os.link(theirs / "1/_CHECKPOINT_METADATA", theirs / f"{n}/_CHECKPOINT_METADATA")
    shutil.copytree(theirs / "1/default", theirs / f"{CROWD}/default")
    os.sync()
    sides = {
        "ours": (lambda: waypost.CheckpointManager(ours), lambda m: m.restore(state_dict=state), lambda m: m.save(CROWD + 1, state)),
        "peer": (
            lambda: ocp.CheckpointManager(theirs),
            lambda m: m.restore(CROWD, args=ocp.args.StandardRestore(state)),
            lambda m: (m.save(CROWD + 1, args=ocp.args.StandardSave(state)), m.wait_until_finished()),
        ),
    }
    for side, (make, restore, save) in sides.items():
        with timing(f"{side} open"):
            manager = make()
        with timing(f"{side} all_steps"):
            manager.all_steps()
        with timing(f"{side} restore"):
            restore(manager)
        with timing(f"{side} save"):
            save(manager)
        manager.close()
    shutil.rmtree(ours)
    shutil.rmtree(theirs)


def bucket(root: Path) -> None:
    def command(*arguments: object) -> None:
        subprocess.run([os.environ["WAYPOST_BIN"], "ckpt", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)

    if not os.environ.get("STORAGE_EMULATOR_HOST"):
        sys.exit("run this under bench/client/bucket")
    for name in ("tiny", "odd"):
        state, out = build(name), f"gs://bucket/{name}"
        with waypost.CheckpointManager(root / name) as manager:
            manager.save(1, state)
        with timing(f"ours {name} save"), waypost.CheckpointManager(out) as manager:
            manager.save(1, state)
        with timing(f"ours {name} load"):
            waypost.restore(out, state)
        with timing(f"peer {name} save"):
            command("cp", root / name, f"{out}-copy")
        with timing(f"peer {name} load"):
            command("verify", out)
        shutil.rmtree(root / name)


if __name__ == "__main__":
    {"crowded": crowded, "bucket": bucket}[sys.argv[1]](Path(sys.argv[2]))
    print(json.dumps(times))
