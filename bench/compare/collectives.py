"""All-reduce beside gloo, Open MPI and bare loops."""

from functools import partial

from measure import PEERS, Bench, Figures, number, ratio, table

# Our transport, the peer, and the target at each size.
ALLREDUCE_TARGETS: list[tuple[str, str, list[float | None]]] = [
    ("shared memory", "Open MPI, shared memory", [1, 2, 2, 2]),
    ("shared memory", "A bare copy", [None] * 4),
    ("TCP", "Open MPI, TCP", [1, 1, 1, 1]),
    ("TCP", "A bare TCP loop", [None] * 4),
    ("TCP", "gloo, TCP", [1.5, 1.5, 1.5, 1.5]),
    ("encrypted TCP", "gloo, TCP", [1, 1, 1, None]),
    ("encrypted TCP", "A bare TLS loop", [None, None, None, 0.83]),
]


def mpi(bench: Bench, transport: str, *cases: object, ranks: int = 2) -> Figures:
    """Times Open MPI over sm or tcp."""
    settings = {"pml": "ob1", "btl": f"self,{transport}", "btl_tcp_if_include": "lo"}
    flags = ["--allow-run-as-root", "--oversubscribe", "-n", ranks, *(word for pair in settings.items() for word in ("--mca", *pair))]
    return bench.figures(bench.torch / "bin/mpirun", *flags, bench.torch / "bin/python", PEERS / "allreduce.py", "mpi", *cases)


def allreduce(bench: Bench) -> None:
    def ours(*flags: str) -> Figures:
        return bench.figures(bench.waypost, "bench", "allreduce", "--json", *flags)

    sides = bench.alternate(
        {
            "waypost, shared memory": partial(ours, "--transport=shm"),
            "Open MPI, shared memory": partial(mpi, bench, "sm"),
            "waypost, TCP": partial(ours, "--transport=tcp", "--encrypt=false"),
            "Open MPI, TCP": partial(mpi, bench, "tcp"),
            "waypost, encrypted TCP": partial(ours, "--transport=tcp"),
            "gloo, TCP": partial(bench.torchrun, PEERS / "allreduce.py", "gloo"),
            "A bare TCP loop": partial(ours, "--transport=tcp-loop"),
            "A bare copy": partial(ours, "--transport=copy-loop"),
            "A bare TLS loop": partial(ours, "--transport=tls-loop"),
        }
    )
    sizes = list(sides["gloo, TCP"])
    rows = [[name, *(number(side[size]) for size in sizes)] for name, side in sides.items()]
    for we, they, targets in ALLREDUCE_TARGETS:
        gains = [sides[they][size] / sides[f"waypost, {we}"][size] for size in sizes]
        rows.append([f"Ours on {we} against {they}", *map(ratio, gains, targets)])
    table("All-reduce of 2 ranks, microseconds", ["", "4 KiB", "256 KiB", "4 MiB", "64 MiB"], rows)
