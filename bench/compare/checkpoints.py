"""Checkpoints from Go, PyTorch and JAX, beside DCP, Orbax and the disk."""

from measure import BENCH, PEERS, Bench, number, ratio, table

CASES = {"stall": "stall", "save": "save", "load": "load", "reshard": "resharded load"}
# The targets for each case, from Go against the faster peer and from PyTorch against DCP.
GO_TARGETS: dict[str, list[float]] = {"gpt2": [4, 1.5, 2.5, 2], "many": [20] * 4}
TORCH_TARGETS: dict[str, list[float]] = {"gpt2": [3, 1.5, 1.5, 1.5], "many": [10] * 4}
LIMITS = {"stall": "raw_copy", "save": "raw_write", "load_cold": "raw_read"}


def checkpoint(bench: Bench) -> None:
    rows, more = [], []
    limits: list[list[str]] = []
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
        limits.append([state])
        for case, limit in LIMITS.items():
            target = 0.91 if (state, case) == ("gpt2", "save") else None
            limits[-1] += [number(go[case]), f"{number(go[limit])}: {ratio(go[limit] / go[case], target)}"]
        firsts = [dcp["stall"], go["stall_first"], torch["stall"], dcp["load_cold"], torch["load_cold"], torch["idle_step"] * 1e6]
        more.append([state, *map(number, firsts)])
    table("Checkpoints of 2 ranks, seconds", ["Case", "DCP", "Orbax", "From Go", "From PyTorch", "From JAX"], rows)
    header = ["State", "Stall", "A bare copy", "Save", "A bare direct write", "Cold load", "A bare direct read"]
    table("From Go, beside the hardware's limits, seconds", header, limits)
    header = ["State", "First stall, DCP", "From Go", "From PyTorch", "Cold load, DCP", "From PyTorch", "Idle step in Python, µs"]
    table("First saves and cold loads, seconds", header, more)
