"""Greedy sampling beside transformers."""

import shutil
from collections.abc import Iterable

from measure import PEERS, Bench, number, ratio, table

NAMES = {"small": "GPT-2 small", "gpt2": "GPT-2 124M", "llama": "Llama 135M"}


def beside(bench: Bench, model: str, cases: Iterable[tuple[list[int], int]], target: float | None = None) -> list[list[str]]:
    """Returns a row for each case: the lengths of some prompts, and how many tokens each gets."""
    peer, folder, rows = [bench.torch / "bin/python", PEERS / "generate.py"], bench.scratch / model, []
    bench.output(*peer, "make", model, folder)
    for lengths, tokens in cases:
        prompts = [" ".join(str((first + i) % 256) for i in range(length)) for first, length in enumerate(lengths, 1)]
        flags = ["--ids", "--json", "--temperature=0", f"--tokens={tokens}", *(f"--prompt={prompt}" for prompt in prompts)]
        ours = bench.figures(bench.waypost, "sample", folder, *flags)["tokens_per_s"]
        theirs = bench.figures("env", "-u", "OMP_NUM_THREADS", *peer, folder, tokens, *prompts)["tokens_per_s"]
        length = " to ".join(map(str, sorted({min(lengths), max(lengths)})))
        rows.append([NAMES[model], f"{len(lengths)} of {length}", str(tokens), number(ours), number(theirs), ratio(ours / theirs, target)])
    shutil.rmtree(folder)
    return rows


HEADER = ["Model", "Prompts, tokens", "New tokens", "waypost", "transformers", "Ratio"]


def sample(bench: Bench) -> None:
    rows = [row for model in ("gpt2", "llama") for row in beside(bench, model, [([16], 32), ([16] * 8, 32)], 2)]
    table("Greedy sampling on all cores, new tokens per second", HEADER, rows)
