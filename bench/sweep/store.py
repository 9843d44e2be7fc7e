"""Checkpoints from Go and the command line, on inputs that nothing was tuned to."""

from measure import BENCH, Bench


def run(bench: Bench, *parts: str) -> None:
    program = BENCH / "sweep/checkpoints"
    print(bench.output("go", "run", "-tags=disable_grpc_modules", program, bench.waypost, bench.scratch, *parts), flush=True)


def checkpoint_states(bench: Bench) -> None:
    run(bench, "states", "large")


def checkpoint_commands(bench: Bench) -> None:
    run(bench, "commands", "bucket", "crowd")
