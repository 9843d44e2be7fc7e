"""Times waypost beside its peers and prints Markdown tables. `make bench` runs it.

Usage: run.py WAYPOST TORCH_ENV JAX_ENV [--dir DIR] [--rounds N] [COMPARISON]...
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

from measure import BENCH, PEERS, Bench, Figures, number, ratio, table

# name: (layers, width, heads, context, micro-batch), steps, and the targets against DDP and FSDP2
MODELS = {"small": ((4, 128, 4, 128, 8), 30, 1.6, 2.0), "medium": ((6, 384, 6, 256, 4), 8, 1.2, 1.35)}


def train_events(bench: Bench, *settings: str) -> list[dict[str, Any]]:
    out = bench.scratch / "train"
    flags = [f"--set={setting}" for setting in ("data.format=synthetic", *settings)]
    lines = bench.output(bench.waypost, "train", "--json", "--out", out, *flags)
    shutil.rmtree(out)
    return [json.loads(line) for line in lines.splitlines()]


def train_speed(bench: Bench, sizes: tuple[int, ...], steps: int, *mesh: str) -> Figures:
    keys = ["model.layers", "model.width", "model.heads", "model.context", "train.micro_batch"]
    settings = [f"{key}={size}" for key, size in zip(keys, sizes, strict=True)]
    events = train_events(bench, *settings, f"train.batch={2 * sizes[-1]}", f"train.steps={steps}", *mesh)
    timed = [event for event in events if event["event"] == "step"][3:]
    return {"tokens_per_s": timed[0]["tokens"] / statistics.median(event["seconds"] for event in timed)}


def train(bench: Bench) -> None:
    rows = []
    for name, (sizes, steps, *targets) in MODELS.items():
        for mode, mesh, target in zip(["ddp", "fsdp"], [[], ["mesh.data=1", "mesh.fsdp=2"]], targets, strict=True):
            sides = bench.alternate(
                {
                    "ours": partial(train_speed, bench, sizes, steps, *mesh),
                    "peer": partial(bench.torchrun, PEERS / "train_gpt2.py", mode, *sizes, steps),
                }
            )
            ours, peer = sides["ours"]["tokens_per_s"], sides["peer"]["tokens_per_s"]
            rows.append([f"GPT-2 {name}", mode.upper(), number(ours), number(peer), ratio(ours / peer, target)])
    table("Training, tokens per second", ["Model", "Mesh", "waypost", "PyTorch", "Ratio"], rows)


def launch(bench: Bench) -> None:
    text, out = bench.scratch / "book.txt", bench.scratch / "launch"
    text.write_bytes(bytes(range(256)) * 2000)
    times = []
    for _ in range(9):
        start = time.perf_counter()
        with subprocess.Popen([bench.waypost, "train", "--json", "--data", text, "--out", out], stdout=subprocess.PIPE) as job:
            assert job.stdout
            next(line for line in job.stdout if json.loads(line)["event"] == "step")
            times.append(time.perf_counter() - start)
            job.terminate()
            job.communicate()
        shutil.rmtree(out)
    row = [number(statistics.median(times)), number(max(times)), "0.5"]
    table("From launch to the end of step 1 of the default job, seconds", ["Median", "Worst of 9", "Target"], [row])


# Our transport, the peer, and the target at each size.
ALLREDUCE_TARGETS: list[tuple[str, str, list[float | None]]] = [
    ("shared memory", "Open MPI, shared memory", [1, 2, 2, 2]),
    ("TCP", "Open MPI, TCP", [1, 1, 1, 1]),
    ("TCP", "gloo, TCP", [1.5, 1.5, 1.5, 1.5]),
    ("encrypted TCP", "gloo, TCP", [1, 1, 1, None]),
    ("encrypted TCP", "A bare TLS loop", [None, None, None, 0.83]),
]


def allreduce(bench: Bench) -> None:
    def ours(*flags: str) -> Figures:
        return bench.figures(bench.waypost, "bench", "allreduce", "--json", *flags)

    def mpi(*transport: str) -> Figures:
        mpirun = [bench.torch / "bin/mpirun", "--allow-run-as-root", "-n", 2, "--mca", "pml", "ob1", "--mca", "btl"]
        return bench.figures(*mpirun, *transport, bench.torch / "bin/python", PEERS / "allreduce.py", "mpi")

    sides = bench.alternate(
        {
            "waypost, shared memory": partial(ours, "--transport=shm"),
            "Open MPI, shared memory": partial(mpi, "self,sm"),
            "waypost, TCP": partial(ours, "--transport=tcp", "--encrypt=false"),
            "Open MPI, TCP": partial(mpi, "self,tcp", "--mca", "btl_tcp_if_include", "lo"),
            "waypost, encrypted TCP": partial(ours, "--transport=tcp"),
            "gloo, TCP": partial(bench.torchrun, PEERS / "allreduce.py", "gloo"),
            "A bare TLS loop": partial(ours, "--transport=tls-loop"),
        }
    )
    sizes = list(sides["gloo, TCP"])
    rows = [[name, *(number(side[size]) for size in sizes)] for name, side in sides.items()]
    for we, they, targets in ALLREDUCE_TARGETS:
        gains = [sides[they][size] / sides[f"waypost, {we}"][size] for size in sizes]
        rows.append([f"Ours on {we} against {they}", *map(ratio, gains, targets)])
    table("All-reduce of 2 ranks, microseconds", ["", "4 KiB", "256 KiB", "4 MiB", "64 MiB"], rows)


def large(bench: Bench) -> None:
    rows = []
    for model, name in {"llama": "Llama, 6 layers of 384", "124m": "GPT-2 124M"}.items():
        side = partial(bench.figures, sys.executable, BENCH / "train_large.py", model, "ddp")
        ours, peer = side(bench.waypost, bench.scratch), side(bench.torch / "bin/torchrun", bench.scratch)
        speeds, peaks = ([side[key] for side in (ours, peer)] for key in ("tokens_per_s", "peak_mb"))
        rows.append([name, *map(number, speeds), ratio(speeds[0] / speeds[1], 1), *map(number, peaks)])
    header = ["Model", "waypost", "PyTorch DDP", "Ratio", "waypost's peak, MB", "PyTorch's peak, MB"]
    table("Training larger models, tokens per second", header, rows)


CASES = {"stall": "stall", "save": "save", "load": "load", "reshard": "resharded load"}
# The targets for each case, from Go against the faster peer and from PyTorch against DCP.
GO_TARGETS: dict[str, list[float]] = {"gpt2": [4, 1.5, 2.5, 2], "many": [20] * 4}
TORCH_TARGETS: dict[str, list[float]] = {"gpt2": [3, 1.5, 1.5, 1.5], "many": [10] * 4}


def checkpoint(bench: Bench) -> None:
    rows, more = [], []
    for state in GO_TARGETS:
        where = [state, bench.scratch, bench.rounds]
        flags = ["--json", f"--state={state}", f"--dir={bench.scratch}", f"--repeats={bench.rounds}"]
        go = bench.figures(bench.waypost, "bench", "checkpoint", *flags)
        dcp = bench.torchrun(PEERS / "dcp_checkpoint.py", *where)
        torch = bench.torchrun(BENCH / "client/torch_checkpoint.py", *where)
        orbax = bench.figures(bench.jax / "bin/python", PEERS / "orbax_checkpoint.py", *where)
        jax = bench.figures(bench.jax / "bin/python", BENCH / "client/jax_checkpoint.py", *where)
        for (case, name), go_target, torch_target in zip(CASES.items(), GO_TARGETS[state], TORCH_TARGETS[state], strict=True):
            # A stall is the better of a first save's and a later one's. Orbax's stall copies nothing.
            g, d, t = (min(side[case], side.get(f"{case}_cached", side[case])) for side in (go, dcp, torch))
            best = d if state == "gpt2" else min(d, orbax[case])
            rows.append(
                [f"{state}, {name}", number(d), number(orbax[case])]
                + [f"{number(g)}: {ratio(best / g, go_target)}", f"{number(t)}: {ratio(d / t, torch_target)}"]
                + [f"{number(jax[case])}: {ratio(orbax[case] / jax[case], None if case == 'stall' else 2)}"]
            )
        raw = f"{number(go['raw_write'])}: {ratio(go['raw_write'] / go['save'], 0.91 if state == 'gpt2' else None)}"
        more.append([state, raw, *map(number, [go["load_cold"], go["stall_first"], torch["stall"], torch["idle_step"] * 1e6])])
    table("Checkpoints of 2 ranks, seconds", ["Case", "DCP", "Orbax", "From Go", "From PyTorch", "From JAX"], rows)
    header = ["State", "Raw direct write", "Cold load", "First stall, Go", "First stall, PyTorch", "Idle step in Python, µs"]
    table("More on checkpoints, seconds", header, more)


def snapshot(bench: Bench) -> None:
    """Trains GPT-2 124M for nine steps, with and without saves after the third and the sixth."""

    def run(every: int) -> Figures:
        sizes = ["layers=12", "width=768", "heads=12", "context=256", "vocab=50257"]
        settings = [*(f"model.{size}" for size in sizes), "train.batch=2", "train.micro_batch=1", "train.steps=9"]
        events = train_events(bench, *settings, "mesh.data=1", "mesh.fsdp=2", f"checkpoint.every={every}")
        saves = [event for event in events if event["event"] == "checkpoint"]
        stalls = [save["stall_seconds"] for save in saves]
        steps = [event["seconds"] for event in events if event["event"] == "step"][2:]
        return {"stall": max(stalls), "steps": sum(steps) + sum(stalls), "saves": len(saves) - 1, "step": statistics.median(steps)}

    sides = bench.alternate({"saving": partial(run, 3), "plain": partial(run, 0)})
    saving, plain = sides["saving"], sides["plain"]
    row = [saving["stall"] * 1e3, (saving["steps"] - plain["steps"]) / saving["saves"] * 1e3, plain["step"] * 1e3]
    header = ["Longest stall (target 10)", "Added to training by one save", "One step"]
    table("Saving GPT-2 124M with AdamW from the trainer, milliseconds", header, [list(map(number, row))])


def sample(bench: Bench) -> None:
    peer, rows = [bench.torch / "bin/python", PEERS / "generate.py"], []
    for model, name in {"gpt2": "GPT-2 124M", "llama": "Llama 135M"}.items():
        folder = bench.scratch / model
        bench.output(*peer, "make", model, folder)
        for batch in (1, 8):
            prompts = [" ".join(str(first + i) for i in range(16)) for first in range(1, batch + 1)]
            flags = ["--ids", "--json", "--temperature=0", "--tokens=32", *(f"--prompt={prompt}" for prompt in prompts)]
            ours = bench.figures(bench.waypost, "sample", folder, *flags)["tokens_per_s"]
            theirs = bench.figures("env", "-u", "OMP_NUM_THREADS", *peer, folder, 32, *prompts)["tokens_per_s"]
            rows.append([name, str(batch), number(ours), number(theirs), ratio(ours / theirs, 2)])
        shutil.rmtree(folder)
    table("Greedy sampling on all cores, tokens per second", ["Model", "Prompts", "waypost", "transformers", "Ratio"], rows)


def recovery(bench: Bench) -> None:
    flags = ["-waypost", bench.waypost, "-torchrun", bench.torch / "bin/torchrun", "-runs", bench.rounds]
    times = bench.figures("go", "run", "./bench/recovery", *flags, "recovery")
    ours, theirs = times["caught_up"], times["torchrun_caught_up"]
    row = [number(ours), number(theirs), ratio(theirs / ours, 10), number(times["steps_lost"])]
    table("From a worker's SIGKILL to caught up, seconds", ["waypost", "torchrun and DCP", "Ratio", "Steps that we lost"], [row])


COMPARISONS = {f.__name__: f for f in (train, large, launch, checkpoint, snapshot, allreduce, recovery, sample)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("waypost", "torch", "jax"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    parser.add_argument("comparisons", nargs="*", default=list(COMPARISONS), help=", ".join(COMPARISONS))
    parser.add_argument("--dir", default=".", help="a folder on the disk to measure")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory(prefix="bench-", dir=args.dir) as scratch:
        for name in args.comparisons:
            COMPARISONS[name](Bench(args.waypost, args.torch, args.jax, Path(scratch).resolve(), args.rounds))


if __name__ == "__main__":
    main()
