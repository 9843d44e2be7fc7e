"""Saves a batch norm that has seen other data on each rank or, if there is a checkpoint, prints what it restores."""

import os

import torch

import waypost

model = torch.nn.BatchNorm1d(2, momentum=1)
model.register_buffer("mask", torch.ones(1000))
with waypost.CheckpointManager() as manager:
    if manager.restore(state_dict={"model": model}) is None:
        model(torch.full((2, 2), float(os.environ["RANK"]) + 1))
        manager.save(1, {"model": model})
    else:
        assert list(manager.load()[1]["model"]) == list(model.state_dict())
        print("mean", model.running_mean.tolist())
