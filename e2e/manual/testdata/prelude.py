"""What the manual's training loop takes as given."""

import sys  # noqa: F401

import numpy as np

import waypost  # noqa: F401

steps = 32
model, optimizer = {"weight": np.zeros(8)}, {"momentum": np.zeros(8)}


def train_one_step() -> None:
    optimizer["momentum"] += 1
    model["weight"] -= optimizer["momentum"]
