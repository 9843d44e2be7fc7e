"""The coordinator and the page, with many jobs, checkpoints, tensors, steps and ranks."""

from measure import BENCH, Bench


def tables(bench: Bench, benchmark: str, *tags: str) -> None:
    """Runs a benchmark of the page's suite, and passes its table on."""
    flags = [f"-tags={','.join(['disable_grpc_modules', *tags])}", "-run=^$", f"-bench={benchmark}$", "-benchtime=1x"]
    for line in bench.output("go", "test", BENCH.parent / "e2e/ui", *flags).splitlines():
        if line.startswith(("#", "|")):
            print(f"\n{line}\n" if line.startswith("#") else line, flush=True)


def coordinator(bench: Bench) -> None:
    tables(bench, "Coordinator")


def page(bench: Bench) -> None:
    """Needs Chromium."""
    tables(bench, "Page", "browser")
