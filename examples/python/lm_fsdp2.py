"""A language model under FSDP2 that also saves its place in the data.

    waypost run --workers 2 --out run -- python lm_fsdp2.py

Stopped and run again, it ends with the weights of an undisturbed run.
"""

import argparse
import random
import sys
from pathlib import Path

import numpy
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import waypost

CONTEXT, WIDTH, BATCH = 32, 64, 12


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(256, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.ModuleList(nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True, norm_first=True) for _ in range(2))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.tokens(tokens) + self.positions(torch.arange(CONTEXT))
        for block in self.blocks:
            x = block(x, nn.Transformer.generate_square_subsequent_mask(CONTEXT), is_causal=True)
        return self.head(self.norm(x))


class Text:
    """A file's bytes, reshuffled each epoch. Its place is the same on all ranks, so it resumes on any number of them."""

    def __init__(self, path: str) -> None:
        self.samples = torch.tensor(list(Path(path).read_bytes())).unfold(0, CONTEXT + 1, CONTEXT)
        self.epoch = self.position = 0

    def next(self) -> torch.Tensor:
        if self.position + BATCH > len(self.samples):
            self.epoch, self.position = self.epoch + 1, 0
        order = torch.randperm(len(self.samples), generator=torch.Generator().manual_seed(self.epoch))
        self.position += BATCH
        return self.samples[order[self.position - BATCH + dist.get_rank() : self.position : dist.get_world_size()]]

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self.epoch, "position": self.position}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.epoch, self.position = state["epoch"], state["position"]


parser = argparse.ArgumentParser()
parser.add_argument("--data", default=__file__)
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--skip", action="append", default=[], help="'random', to resume on another number of ranks")
args = parser.parse_args()

dist.init_process_group("gloo")
torch.manual_seed(0)
model, mesh = Model(), init_device_mesh("cpu", (dist.get_world_size(),), mesh_dim_names=("fsdp",))
for module in [*model.blocks, model]:
    fully_shard(module, mesh=mesh)
optimizer, data = torch.optim.AdamW(model.parameters(), lr=3e-3), Text(args.data)
for seed in (random.seed, numpy.random.seed, torch.manual_seed):
    seed(1 + dist.get_rank())  # each rank has its own dropout

manager = waypost.CheckpointManager(save_interval=50, max_to_keep=3)
state = {"model": model, "optimizer": optimizer, "data": data, "random": waypost.RandomState()}
last = manager.restore(state_dict=state, skip=args.skip) or 0
for step in range(last + 1, args.steps + 1):
    tokens = data.next()
    loss = nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if dist.get_rank() == 0 and step % 10 == 0:
        print(f"step {step} loss {loss.item():.4f}")

    manager.save_async(step, state, force=step == args.steps)
    if manager.reached_preemption(step):
        manager.join()
        sys.exit(waypost.EXIT_PREEMPTED)
manager.join()
dist.destroy_process_group()
