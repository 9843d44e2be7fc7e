"""Runs waypost and its peers, and lays their figures side by side."""

import json
import os
import statistics
import subprocess
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent
PEERS = BENCH / "peers"
PATIENCE = 1800  # seconds for one command; only a hang should reach it

Figures = Mapping[str, float]


@dataclass
class Bench:
    """What a comparison runs on."""

    waypost: Path
    torch: Path
    jax: Path
    scratch: Path
    rounds: int

    def output(self, *command: object) -> str:
        """Runs a command to its end, on loopback only, and returns what it printed."""
        shared = {
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "JAX_PLATFORMS": "cpu",
            "HF_HUB_OFFLINE": "1",
            "WAYPOST_BIN": str(self.waypost),
            "PYTHONPATH": os.pathsep.join([str(BENCH.parent / "python"), str(PEERS)]),
        }
        done = subprocess.run(
            [str(part) for part in command], env=os.environ | shared, capture_output=True, text=True, timeout=PATIENCE
        )
        if done.returncode != 0:
            raise RuntimeError(f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def figures(self, *command: object) -> Figures:
        """Runs a command, and returns the JSON object on the last line that has one."""
        line = [line for line in self.output(*command).splitlines() if "{" in line][-1]
        figures: Figures = json.loads(line[line.index("{") :])
        return figures

    def torchrun(self, *arguments: object, ranks: int = 2) -> Figures:
        flags = ["--nproc-per-node", ranks, "--master-addr", "127.0.0.1", "--master-port", 29611]
        return self.figures(self.torch / "bin/torchrun", *flags, *arguments)

    def alternate(self, sides: Mapping[str, Callable[[], Figures]]) -> dict[str, Figures]:
        """Runs the sides in turn, several times, and returns the median of each figure."""
        runs = [{name: side() for name, side in sides.items()} for _ in range(self.rounds)]
        return {
            name: {key: statistics.median(run[name][key] for run in runs) for key in runs[0][name]} for name in sides
        }


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def ratio(times: float, target: float | None = None) -> str:
    """Formats how many times better waypost is, and whether that meets a target."""
    text = f"{times:.2f}x" if times < 10 else f"{times:.0f}x"
    if target is None:
        return text
    return f"{text} (target {target:g}x{'' if times >= target else ', **missed**'})"


def table(title: str, header: list[str], rows: Iterable[list[str]]) -> None:
    print(f"\n### {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(row), "|", flush=True)
