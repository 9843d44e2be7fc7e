"""Every collective beside Open MPI and gloo, at sizes and types that nothing was tuned to."""

from functools import partial
from typing import NamedTuple

from compare.collectives import mpi
from measure import PEERS, Bench, Figures, number, ratio, table

MIB = 1 << 20
ELEMENT_BYTES = {"float32": 4, "float64": 8, "bfloat16": 2, "float16": 2, "int32": 4, "int64": 8, "uint8": 1}
# Our side, its flags, and the peer that it is compared with.
OURS = {
    "Shared memory": (["--transport=shm"], "Open MPI, shared memory"),
    "TCP": (["--transport=tcp", "--encrypt=false"], "Open MPI, TCP"),
    "Encrypted TCP": (["--transport=tcp"], "gloo"),
}


class Case(NamedTuple):
    operation: str
    dtype: str
    reduction: str
    size: int
    calls: int

    def __str__(self) -> str:
        return ":".join(map(str, self))


def cases(ranks: int) -> list[Case]:
    def case(operation: str, size: int, dtype: str = "float32", reduction: str = "sum") -> Case:
        unit = ELEMENT_BYTES[dtype] * (1 if operation in ("allreduce", "broadcast") else ranks)  # the peers need equal shares
        return Case(operation, dtype, reduction, -(-size // unit) * unit, max(5, min(800, 512 * MIB // size) // ranks**2))

    operations = ("allreduce", "reduce-scatter", "all-gather", "broadcast", "all-to-all")
    found = [case(operation, size) for operation in operations for size in (4, 4 * 10_007, MIB, 16 * MIB)]
    found += [case("allreduce", MIB, dtype) for dtype in ELEMENT_BYTES if dtype != "float32"]
    found.append(case("allreduce", MIB, reduction="max"))
    return [*found, case("allreduce", 640 * MIB)] if ranks == 2 else found


def sweep(bench: Bench, ranks: int) -> None:
    todo = cases(ranks)

    def ours(flags: list[str]) -> Figures:
        command = [bench.waypost, "bench", "allreduce", "--json", f"--workers={ranks}", *flags]
        names = ("op", "dtype", "reduce", "sizes", "calls")
        return {str(c): bench.figures(*command, *map("--{}={}".format, names, c))[str(c.size)] for c in todo}

    for_mpi = [case for case in todo if "float16" not in case.dtype]
    sides = bench.alternate(
        {
            **{name: partial(ours, flags) for name, (flags, _) in OURS.items()},
            "Open MPI, shared memory": partial(mpi, bench, "sm", *for_mpi, ranks=ranks),
            "Open MPI, TCP": partial(mpi, bench, "tcp", *for_mpi, ranks=ranks),
            "gloo": partial(bench.torchrun, PEERS / "allreduce.py", "gloo", *todo, ranks=ranks),
        }
    )
    rows = []
    for case in todo:
        row = [f"{case.operation}, {case.dtype}" + ("" if case.reduction == "sum" else f" {case.reduction}"), f"{case.size:,}"]
        for name, (_, peer) in OURS.items():
            we, they = sides[name][str(case)], sides[peer].get(str(case))
            row += [number(we), f"{number(they)}: {ratio(they / we)}" if they else "none"]
        rows.append(row)
    header = ["Case", "Bytes", *(column for name, (_, peer) in OURS.items() for column in (name, peer))]
    table(f"Collectives of {ranks} ranks, microseconds", header, rows)


def two_ranks(bench: Bench) -> None:
    sweep(bench, 2)


def three_ranks(bench: Bench) -> None:
    sweep(bench, 3)


def eight_ranks(bench: Bench) -> None:
    sweep(bench, 8)
