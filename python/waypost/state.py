"""Wrappers for values in a state."""

import random
import sys
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")


@dataclass
class PerRank(Generic[T]):
    """A value that differs from rank to rank. It restores only on as many ranks as saved it."""

    value: T


class RandomState:
    """This rank's global generators: Python's and, where imported, NumPy's and PyTorch's."""

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"python": PerRank(random.getstate())}
        if numpy := sys.modules.get("numpy"):
            state["numpy"] = PerRank(numpy.random.get_state())
        if torch := sys.modules.get("torch"):
            state["torch"] = PerRank(torch.get_rng_state())
            if torch.cuda.is_initialized():
                state["cuda"] = PerRank(torch.cuda.get_rng_state())
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        random.setstate(state["python"].value)
        if "numpy" in state:
            import numpy

            numpy.random.set_state(state["numpy"].value)
        if "torch" in state:
            import torch

            torch.set_rng_state(state["torch"].value)
            if "cuda" in state and torch.cuda.is_available():
                torch.cuda.set_rng_state(state["cuda"].value)
