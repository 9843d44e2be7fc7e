"""Checkpoints and preemption for PyTorch and JAX jobs. Start with CheckpointManager."""

from ._signals import shield_worker
from .errors import (
    AgentError,
    BusyError,
    DamagedError,
    DivergedError,
    MemoryLimitError,
    MismatchError,
    NotFoundError,
    NotRestoredError,
    UnsupportedError,
    VersionError,
    WaitError,
    WaypostError,
)
from .manager import EXIT_PREEMPTED, CheckpointManager
from .reading import load, restore
from .state import PerRank, RandomState

__version__ = "0.1.0"

__all__ = [
    "EXIT_PREEMPTED",
    "AgentError",
    "BusyError",
    "CheckpointManager",
    "DamagedError",
    "DivergedError",
    "MemoryLimitError",
    "MismatchError",
    "NotFoundError",
    "NotRestoredError",
    "PerRank",
    "RandomState",
    "UnsupportedError",
    "VersionError",
    "WaitError",
    "WaypostError",
    "load",
    "restore",
    "shield_worker",
]
