"""The Python client and `waypost run`, on inputs that nothing was tuned to."""

import json
import statistics
import sys
import time
from typing import Any

from measure import BENCH, Bench, number, ratio, table

CLIENT = BENCH / "client"
CASES = {"stall": "Stall", "save": "Save", "load": "Load", "reshard": "Resharded load", "load_cold": "Cold load"}
TORCH_COLUMNS = {"stall": "First stall", "stall_cached": "Later stall"} | {case: name for case, name in CASES.items() if case != "stall"}
# DCP and Orbax are left out of `swarm`: a round on a tenth of its tensors takes them 20 s or more.
TORCH_STATES = {
    2: ["tiny", "odd", "huge", "bf16", "bf16:compressed:alone", "swarm:alone"],
    1: ["odd", "bf16"],
    3: ["odd"],
    8: ["tiny", "odd"],
}
JAX_STATES = ["tiny:2", "odd:2", "huge:2", "bf16:2", "bf16:2:compressed:alone", "swarm:2:alone", "odd:1", "odd:3", "odd:8"]


def versus(ours: float, peer: float | None) -> str:
    return f"{number(ours)}: {ratio(peer / ours)}" if peer else number(ours)


def rows(output: str, cases: dict[str, str], ranks: int | None = None) -> list[list[str]]:
    """Lays out what beside.py has printed. A case without the peer goes beside the peer's last run on that state."""
    peers: dict[str, Any] = {}
    laid = []
    for figures in [json.loads(line) for line in output.splitlines() if line.startswith('{"case"')]:
        state, *options = figures["case"].split(":")
        peers[state] = figures.get("peer", peers.get(state, {}))
        ours, peer = figures["ours"], peers[state]
        name = f"{state}, compressed" if "compressed" in options else state
        laid.append([name, str(ranks or options[0]), *(versus(ours[case], peer.get(case)) for case in cases)])
    return laid


def from_torch(bench: Bench) -> None:
    laid = []
    for ranks, cases in TORCH_STATES.items():
        # The job's history needs a folder of its own, since the script deletes the one that it saves to.
        flags = ["--json", "--heartbeat=1m", "--max-restarts=0", "--workers", ranks, "--out", bench.scratch / "history"]
        launch = [bench.waypost, "run", *flags, bench.torch / "bin/python", CLIENT / "beside.py"]
        events = map(json.loads, bench.output(*launch, "torch", bench.scratch, *cases).splitlines())
        laid += rows("\n".join(event.get("text", "") for event in events), TORCH_COLUMNS, ranks)
    table("Checkpoints from PyTorch: seconds, and how many times faster than DCP", ["State", "Ranks", *TORCH_COLUMNS.values()], laid)


def from_jax(bench: Bench) -> None:
    laid = rows(bench.output(bench.jax / "bin/python", CLIENT / "beside.py", "jax", bench.scratch, *JAX_STATES), CASES)
    table("Checkpoints from JAX: seconds, and how many times faster than Orbax", ["State", "Devices", *CASES.values()], laid)


def seconds(bench: Bench, *command: object) -> float:
    def once() -> float:
        start = time.perf_counter()
        bench.output(*command)
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(bench.rounds))


def around_python(bench: Bench) -> None:
    python, laid = bench.jax / "bin/python", []

    def add(case: str, ours: float, peer: str, theirs: float) -> None:
        laid.append([case, number(ours), f"{peer}: {number(theirs)}", ratio(theirs / ours)])

    def script(code: str) -> float:
        return seconds(bench, python, "-c", code)

    out = bench.scratch / "start"
    add("Start Python and import", script("import waypost"), "Orbax", script("import orbax.checkpoint"))
    theirs = script(f"import orbax.checkpoint as o; o.CheckpointManager('{out}-orbax').close()")
    add("The same, and make and close a manager", script(f"import waypost; waypost.CheckpointManager('{out}').close()"), "Orbax", theirs)
    crowded = bench.figures(python, CLIENT / "outputs.py", "crowded", bench.scratch)
    for case in ("open", "all_steps", "restore", "save"):
        add(f"Beside 10,000 checkpoints: {case}", crowded[f"ours {case}"], "Orbax", crowded[f"peer {case}"])
    bucket = bench.figures(
        "go", "run", "-tags=disable_grpc_modules", CLIENT / "bucket", python, CLIENT / "outputs.py", "bucket", bench.scratch
    )
    for state in ("tiny", "odd"):
        for case, peer in (("save", "`ckpt cp`"), ("load", "`ckpt verify`")):
            add(f"A bucket 50 ms away: {case} {state}", bucket[f"ours {state} {case}"], peer, bucket[f"peer {state} {case}"])
    talker = [sys.executable, "-c", "import sys; sys.stdout.write(('x' * 79 + '\\n') * 250_000)"]
    for case, workers, command in (
        ("Launch 2 workers", 2, ["true"]),
        ("Launch 8 workers", 8, ["true"]),
        ("Label 500,000 lines", 2, talker),
    ):
        flags = ["--master-addr=127.0.0.1", "--master-port=29611", "--no-python", "--nproc-per-node", workers, "--tee", 3]
        torchrun = [bench.torch / "bin/torchrun", "--log-dir", bench.scratch / "logs"]
        add(case, seconds(bench, bench.waypost, "run", *flags, *command), "torchrun", seconds(bench, *torchrun, *flags, *command))
    table("Around the Python client, seconds", ["Case", "waypost", "Beside", "Ratio"], laid)
