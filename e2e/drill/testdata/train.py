"""Trains a small model with DDP. Each argument names a mistake to make."""

import os
import sys

import torch
import torch.distributed as dist

import waypost


class Lossy:
    """Gets back less than it saved."""

    def __init__(self) -> None:
        self.seen = 0

    def state_dict(self) -> dict[str, int]:
        return {"seen": self.seen}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.seen = 0 if "lossy" in sys.argv else state["seen"]


def main() -> None:
    dist.init_process_group("gloo")
    if "unseeded" not in sys.argv:
        torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    optimizer, counter = torch.optim.AdamW(model.parameters(), lr=0.1), Lossy()
    state = {"model": model, "counter": counter} | ({} if "no-optimizer" in sys.argv else {"optimizer": optimizer})
    out = os.environ["OWN_OUT"] if "own-out" in sys.argv else os.environ["WAYPOST_OUT"] + "/checkpoints"
    manager = waypost.CheckpointManager(out, save_interval=3, max_to_keep=3)
    for step in range((manager.restore(state_dict=state) or 0) + 1, 10**9):
        x = torch.randn(4, 8, generator=torch.Generator().manual_seed(100 * step + dist.get_rank()))
        (model(x) - x.sum(1, keepdim=True)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        counter.seen += 1
        manager.save_async(step, state)
        if "deaf" not in sys.argv and manager.reached_preemption(step):
            manager.join()
            sys.exit(waypost.EXIT_PREEMPTED)


if __name__ == "__main__":
    main()
