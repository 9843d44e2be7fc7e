"""Times waypost beside its peers and prints Markdown tables. `make bench` and `make sweep` run it.

Usage: run.py WAYPOST TORCH_ENV JAX_ENV [--dir DIR] [--rounds N] [--sweep] [COMPARISON]...
"""

import argparse
import tempfile
from pathlib import Path

from compare import checkpoints, collectives, jobs, sampling, training
from measure import Bench
from sweep import client, service, store, trainer
from sweep.collectives import eight_ranks, three_ranks, two_ranks

# The comparisons that have targets, and those on inputs that nothing was tuned to.
TARGETED = [
    checkpoints.checkpoint,
    training.snapshot,
    training.train,
    training.large,
    sampling.sample,
    jobs.launch,
    jobs.recovery,
    collectives.allreduce,
]
SWEEP = [
    store.checkpoint_states,
    store.checkpoint_commands,
    client.from_torch,
    client.from_jax,
    client.around_python,
    trainer.untuned_training,
    trainer.untuned_sampling,
    trainer.life,
    two_ranks,
    three_ranks,
    eight_ranks,
    service.coordinator,
    service.page,
]
COMPARISONS = {f.__name__: f for f in TARGETED + SWEEP}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("waypost", "torch", "jax"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    parser.add_argument("comparisons", nargs="*", help=", ".join(COMPARISONS))
    parser.add_argument("--sweep", action="store_true", help="with no comparison named, run those on untuned inputs")
    parser.add_argument("--dir", default=".", help="a folder on the disk to measure")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_intermixed_args()
    if unknown := set(args.comparisons) - set(COMPARISONS):
        parser.error(f"no comparison is named {min(unknown)}; there are {', '.join(COMPARISONS)}")
    with tempfile.TemporaryDirectory(prefix="bench-", dir=args.dir) as scratch:
        for compare in [COMPARISONS[name] for name in args.comparisons] or (SWEEP if args.sweep else TARGETED):
            compare(Bench(args.waypost, args.torch, args.jax, Path(scratch).resolve(), args.rounds))


if __name__ == "__main__":
    main()
