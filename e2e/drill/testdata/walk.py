"""A random walk that starts quickly, and saves rarely unless told. Each argument names a mistake to make."""

import os
import sys

import numpy as np

import waypost

STEPS = 32


class Counter:
    def __init__(self) -> None:
        self.seen = 0

    def state_dict(self) -> dict[str, int]:
        return {"seen": self.seen}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.seen = 0 if "lossy" in sys.argv else state["seen"]


def main() -> None:
    # The ranks agree on their agent, and no two runs do.
    position, counter = np.full(64, float(os.getppid() if "unseeded" in sys.argv else 0)), Counter()
    state = {"position": position, "counter": counter}
    out = os.environ["OWN_OUT"] if "own-out" in sys.argv else os.environ["WAYPOST_OUT"] + "/checkpoints"
    manager = waypost.CheckpointManager(out, save_interval=3 if "often" in sys.argv else 1000, max_to_keep=3)
    last = 0 if "no-restore" in sys.argv else manager.restore(state_dict=state) or 0
    for step in range(last + 1, STEPS + 1):
        position += np.random.default_rng(step).normal(size=64)
        counter.seen += 1
        manager.save_async(step, state, force=step == STEPS and "no-save" not in sys.argv)
        if "deaf" not in sys.argv and manager.reached_preemption(step):
            manager.join()
            sys.exit(waypost.EXIT_PREEMPTED)
    manager.join()


if __name__ == "__main__":
    main()
