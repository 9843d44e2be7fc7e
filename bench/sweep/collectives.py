"""Times every collective beside Open MPI and gloo, at sizes and types that nothing was tuned to.

Usage: sweep_collectives.py WAYPOST TORCH_ENV [--ranks N]... [--rounds N]
"""

import argparse
from functools import partial
from pathlib import Path
from typing import NamedTuple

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
        return Case(operation, dtype, reduction, -(-size // unit) * unit, max(3, min(400, 128 * MIB // size) // ranks**2))

    operations = ("allreduce", "reduce-scatter", "all-gather", "broadcast", "all-to-all")
    found = [case(operation, size) for operation in operations for size in (4, 4 * 10_007, MIB, 16 * MIB)]
    found += [case("allreduce", MIB, dtype) for dtype in ELEMENT_BYTES if dtype != "float32"]
    found.append(case("allreduce", MIB, reduction="max"))
    return [*found, case("allreduce", 640 * MIB)] if ranks == 2 else found


def sweep(bench: Bench, ranks: int) -> None:
    todo = cases(ranks)
    script = [bench.torch / "bin/python", PEERS / "allreduce.py"]

    def ours(flags: list[str]) -> Figures:
        command = [bench.waypost, "bench", "allreduce", "--json", f"--workers={ranks}", *flags]
        names = ("op", "dtype", "reduce", "sizes", "calls")
        return {str(c): bench.figures(*command, *map("--{}={}".format, names, c))[str(c.size)] for c in todo}

    def mpi(*transport: str) -> Figures:
        flags = ["--allow-run-as-root", "--oversubscribe", "-n", ranks, "--mca", "pml", "ob1", "--mca", "btl", *transport]
        return bench.figures(bench.torch / "bin/mpirun", *flags, *script, "mpi", *(c for c in todo if "float16" not in c.dtype))

    def gloo() -> Figures:
        flags = ["--nproc-per-node", ranks, "--master-addr", "127.0.0.1", "--master-port", 29612, "--no-python"]
        return bench.figures(bench.torch / "bin/torchrun", *flags, *script, "gloo", *todo)

    sides = bench.alternate(
        {
            **{name: partial(ours, flags) for name, (flags, _) in OURS.items()},
            "Open MPI, shared memory": partial(mpi, "self,sm"),
            "Open MPI, TCP": partial(mpi, "self,tcp", "--mca", "btl_tcp_if_include", "lo"),
            "gloo": gloo,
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("waypost", "torch"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    parser.add_argument("--ranks", type=int, action="append", help="default: 2, 3 and 8")
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    for ranks in args.ranks or (2, 3, 8):
        sweep(Bench(args.waypost, args.torch, Path(), Path(), args.rounds), ranks)


if __name__ == "__main__":
    main()
