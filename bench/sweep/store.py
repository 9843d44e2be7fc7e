"""Checkpoints from Go and the command line, on inputs that nothing was tuned to."""

from measure import BENCH, Bench


def untuned_checkpoints(bench: Bench) -> None:
    program = BENCH / "sweep/checkpoints"
    print(bench.output("go", "run", "-tags=disable_grpc_modules", program, bench.waypost, bench.scratch), flush=True)
