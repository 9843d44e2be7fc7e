"""The loop of docs/python.md on NumPy arrays. Ranks are not in step, since they never meet but in waypost.

Each argument is Python to run after a step's work and before its save; AFTER in the environment is run after the save.
"""

import os
import signal  # noqa: F401
import sys
import time

import numpy as np

import waypost

rank, last_step = int(os.environ.get("RANK", 0)), int(os.environ.get("STEPS", 10**9))
manager = waypost.CheckpointManager(save_interval=int(os.environ.get("EVERY", 0)), **eval(os.environ.get("OPTIONS", "{}")))
state = {"shared": np.zeros(1000), "own": waypost.PerRank(np.zeros(rank + 1)), "step": 0}
last = manager.restore(state_dict=state) or 0
assert state["step"] == last and (state["shared"] == last).all() and (state["own"].value == last * rank).all(), state
print("ready", flush=True)
for step in range(last + 1, last_step + 1):
    time.sleep(0.001 * (rank + 1))
    state["shared"] += 1
    state["own"].value += rank
    state["step"] = step
    for code in sys.argv[1:]:
        exec(code)
    manager.save_async(step, state, force=step == last_step)
    exec(os.environ.get("AFTER", ""))
    assert manager.reached_preemption(step) == manager.reached_preemption(step)
    if manager.reached_preemption(step):
        assert manager.should_save(step)
        manager.join()
        print(f"stops at {step}\n", end="", flush=True)
        sys.exit(waypost.EXIT_PREEMPTED)
manager.join()
