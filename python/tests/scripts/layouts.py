"""Saves a stepped model to WAYPOST_OUT/NAME for each save:NAME, and checks it for each NAME:OTHER under the other's layout."""

import os
import sys
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import waypost

dist.init_process_group("gloo")
world, out = dist.get_world_size(), os.environ["WAYPOST_OUT"]
line = init_device_mesh("cpu", (world,), mesh_dim_names=("fsdp",))
grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp")) if world == 4 else None


def build(layout: str, seed: int) -> dict[str, Any]:
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, 5))
    if layout in ("tp", "both"):
        parallelize_module(model, grid["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    if layout in ("fsdp", "hsdp", "both"):
        fully_shard(model, mesh=line if layout == "fsdp" else grid if layout == "hsdp" else grid["dp"])
    if layout == "ddp":
        model = nn.parallel.DistributedDataParallel(model)
    flat = distribute_tensor(torch.randn(6, 2), line, [Shard(0) if layout != "ddp" else Replicate()])
    return {"model": model, "optimizer": torch.optim.AdamW(model.parameters()), "flat": flat}


def step(state: dict[str, Any]) -> None:
    state["model"](torch.ones(2, 5)).sum().backward()
    state["optimizer"].step()


def gather(state: dict[str, Any]) -> list[torch.Tensor]:
    tensors = [state["flat"]]
    for param in state["model"].parameters():
        slots = state["optimizer"].state[param]
        assert all(getattr(slots[key], "placements", None) == getattr(param, "placements", None) for key in ("exp_avg", "exp_avg_sq"))
        tensors += [param, slots["exp_avg"], slots["exp_avg_sq"], slots["step"]]
    return [(t.full_tensor() if isinstance(t, DTensor) else t).detach().clone() for t in tensors]


for source, layout in (argument.split(":") for argument in sys.argv[1:]):
    state = build(layout, seed=source == "save")
    with waypost.CheckpointManager(f"{out}/{layout if source == 'save' else source}") as manager:
        if source == "save":
            step(state)
            manager.save(1, state | {"whole": gather(state)})
        else:
            state["whole"] = None
            assert manager.restore(state_dict=state) == 1
            torch.testing.assert_close(gather(state), state["whole"], rtol=0, atol=0)
            step(state)
dist.destroy_process_group()
