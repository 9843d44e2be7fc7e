"""A ResNet under DDP, on fake data.

waypost run --workers 2 --out run -- python resnet_ddp.py
"""

import argparse
import sys

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

import waypost

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=100)
args = parser.parse_args()

dist.init_process_group("gloo")
rank, world, batch = dist.get_rank(), dist.get_world_size(), 4
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1], num_classes=10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=30)

manager = waypost.CheckpointManager(save_interval=20, max_to_keep=3)
state = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
last = manager.restore(state_dict=state) or 0

data = datasets.FakeData(args.steps * world * batch, (3, 32, 32), 10, transforms.ToTensor())
samples = range(last * world * batch + rank, len(data), world)
for step, (images, labels) in enumerate(DataLoader(data, batch, sampler=samples, num_workers=1), last + 1):
    loss = torch.nn.functional.cross_entropy(model(images), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()
    if rank == 0:
        print(f"step {step} loss {loss.item():.4f}")

    manager.save_async(step, state, force=step == args.steps, metrics={"loss": loss.item()})
    if manager.reached_preemption(step):
        manager.join()
        sys.exit(waypost.EXIT_PREEMPTED)
manager.join()
dist.destroy_process_group()
