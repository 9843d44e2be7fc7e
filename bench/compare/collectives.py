"""All-reduce beside gloo, Open MPI and a bare TLS loop."""

from functools import partial

from measure import PEERS, Bench, Figures, number, ratio, table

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
