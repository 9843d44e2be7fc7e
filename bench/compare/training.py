"""Training beside PyTorch, and beside the limit that the cores' arithmetic sets."""

import json
import re
import shutil
import statistics
import sys
from functools import partial
from typing import Any, NamedTuple

from measure import BENCH, PEERS, Bench, Figures, number, ratio, table

CORES = 2


class Model(NamedTuple):
    """A GPT-2, in the order of the peer's arguments."""

    layers: int
    width: int
    heads: int
    context: int
    micro_batch: int
    steps: int
    vocab: int = 256

    def flops(self) -> float:
        """Returns the operations in the matrix products of one token's forward and backward pass."""
        weights = 12 * self.layers * self.width**2 + self.vocab * self.width
        return 6 * (weights + self.layers * self.context * self.width)


# Each with its targets against DDP and FSDP2.
MODELS = {"small": (Model(4, 128, 4, 128, 8, 30), 1.6, 2.0), "medium": (Model(6, 384, 6, 256, 4, 8), 1.2, 1.35)}


def train_events(bench: Bench, *settings: str) -> list[dict[str, Any]]:
    out = bench.scratch / "train"
    flags = [f"--set={setting}" for setting in ("data.format=synthetic", *settings)]
    lines = bench.output(bench.waypost, "train", "--json", "--out", out, *flags)
    shutil.rmtree(out)
    return [json.loads(line) for line in lines.splitlines()]


def beside(bench: Bench, model: Model, mode: str, ranks: int = CORES) -> tuple[float, float]:
    """Returns our tokens per second and PyTorch's, with one micro-batch for each rank and step."""

    def ours() -> Figures:
        sizes = model._asdict()
        train = {"batch": ranks * model.micro_batch, "micro_batch": sizes.pop("micro_batch"), "steps": sizes.pop("steps")}
        mesh = {"workers": ranks, "data": 1} | {"data" if mode == "ddp" else "fsdp": ranks}
        sections = {"model": sizes, "train": train, "mesh": mesh}
        events = train_events(bench, *(f"{name}.{key}={value}" for name, keys in sections.items() for key, value in keys.items()))
        timed = [event for event in events if event["event"] == "step"][min(3, model.steps // 2) :]
        return {"tokens_per_s": timed[0]["tokens"] / statistics.median(event["seconds"] for event in timed)}

    sides = bench.alternate({"ours": ours, "peer": partial(bench.torchrun, PEERS / "train_gpt2.py", mode, *model, ranks=ranks)})
    return sides["ours"]["tokens_per_s"], sides["peer"]["tokens_per_s"]


def peak_flops(bench: Bench) -> float:
    """Returns the operations a second of all cores, multiplying operands that are in the L1 cache."""
    output = bench.output("go", "test", BENCH.parent / "device", "-run=^$", "-bench=Peak")
    return CORES * 1e9 * max(map(float, re.findall(r"([\d.]+) GFLOP/s", output)))


def train(bench: Bench) -> None:
    rows, peak = [], peak_flops(bench)
    for name, (model, *targets) in MODELS.items():
        for mode, target in zip(["ddp", "fsdp"], targets, strict=True):
            ours, peer = beside(bench, model, mode)
            limit = peak / model.flops()
            rows.append([f"GPT-2 {name}", mode.upper(), number(ours), number(peer), ratio(ours / peer, target), number(limit)])
    header = ["Model", "Mesh", "waypost", "PyTorch", "Ratio", f"Limit, at {number(peak / 1e9)} GFLOP/s"]
    table("Training, tokens per second", header, rows)


def large(bench: Bench) -> None:
    rows = []
    for model, name in {"llama": "Llama, 6 layers of 384", "124m": "GPT-2 124M"}.items():
        side = partial(bench.figures, sys.executable, BENCH / "train_large.py", model, "ddp")
        ours, peer = side(bench.waypost, bench.scratch), side(bench.torch / "bin/torchrun", bench.scratch)
        speeds, peaks = ([side[key] for side in (ours, peer)] for key in ("tokens_per_s", "peak_mb"))
        rows.append([name, *map(number, speeds), ratio(speeds[0] / speeds[1], 1), *map(number, peaks)])
    header = ["Model", "waypost", "PyTorch DDP", "Ratio", "waypost's peak, MB", "PyTorch's peak, MB"]
    table("Training larger models, tokens per second", header, rows)


def snapshot(bench: Bench) -> None:
    """Trains GPT-2 124M for eleven steps, with saves after the fourth and the eighth.

    The steps that overlap a save are compared with the same run's median, since runs differ by more than a save costs.
    """

    def run() -> Figures:
        sizes = ["layers=12", "width=768", "heads=12", "context=256", "vocab=50257"]
        settings = [*(f"model.{size}" for size in sizes), "train.batch=2", "train.micro_batch=1", "train.steps=11"]
        events = train_events(bench, *settings, "mesh.data=1", "mesh.fsdp=2", "checkpoint.every=4")
        stalls = [event["stall_seconds"] for event in events if event["event"] == "checkpoint"]
        steps = [event["seconds"] for event in events if event["event"] == "step"][2:]
        step = statistics.median(steps)
        added = sum(steps) + sum(stalls) - step * len(steps)
        return {"stall": max(stalls), "added": added / (len(stalls) - 1), "step": step}  # no step follows the last save

    row = [seconds * 1e3 for seconds in bench.alternate({"ours": run})["ours"].values()]
    header = ["Longest stall (target 10)", "Added to training by one save", "One step"]
    table("Saving GPT-2 124M with AdamW from the trainer, milliseconds", header, [list(map(number, row))])
