"""Trains a small model with DDP. Each argument names a mistake to make."""

import sys

import torch
import torch.distributed as dist

import waypost


def main() -> None:
    dist.init_process_group("gloo")
    if "unseeded" not in sys.argv:
        torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
    state = {"model": model} | ({} if "no-optimizer" in sys.argv else {"optimizer": optimizer})
    manager = waypost.CheckpointManager(save_interval=3, max_to_keep=3)
    for step in range((manager.restore(state_dict=state) or 0) + 1, 10**9):
        x = torch.randn(4, 8, generator=torch.Generator().manual_seed(100 * step + dist.get_rank()))
        (model(x) - x.sum(1, keepdim=True)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        manager.save_async(step, state)
        if manager.reached_preemption(step):
            manager.join()
            sys.exit(waypost.EXIT_PREEMPTED)


if __name__ == "__main__":
    main()
