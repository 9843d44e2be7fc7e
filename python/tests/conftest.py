import os
import secrets
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import ROOT, Job

os.environ.update(
    PYTHONPATH=str(ROOT / "python"),
    WAYPOST_SCOPE=secrets.token_hex(4),
    STORAGE_EMULATOR_HOST="127.0.0.1:1",
    GLOO_SOCKET_IFNAME="lo",
    OMP_NUM_THREADS="1",
    JAX_PLATFORMS="cpu",
    HF_HUB_OFFLINE="1",
)


@pytest.fixture
def out(tmp_path: Path) -> Path:
    return tmp_path / "out"


@pytest.fixture(autouse=True)
def end_jobs() -> Iterator[None]:
    yield
    while Job.started:
        Job.started.pop().end()
