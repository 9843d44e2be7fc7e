"""Training, sampling and a job's life, on inputs that nothing was tuned to."""

from dataclasses import replace

from compare import jobs, sampling
from compare.training import MODELS, Model, beside
from measure import Bench, number, ratio, table

SMALL = MODELS["small"][0]._replace(steps=10)
CASES = {
    "Tiny: one layer of width 16": (Model(1, 16, 2, 8, 1, 200), "ddp", 2),
    "Odd: width 203, 7 heads, context 77": (Model(3, 203, 7, 77, 3, 12, 1001), "ddp", 2),
    "Long: context 4,096": (Model(2, 128, 2, 4096, 1, 5), "ddp", 2),
    "Deep: 96 layers of width 64": (Model(96, 64, 2, 32, 2, 8), "fsdp", 2),
    "Wide: width 2,048, 8 tokens": (Model(1, 2048, 16, 8, 1, 6), "ddp", 2),
    "A vocabulary of 250,000": (Model(1, 64, 2, 64, 2, 6, 250_000), "ddp", 2),
    "Small, 3 workers": (SMALL, "ddp", 3),
    "Small, 8 workers": (SMALL, "fsdp", 8),
}


def untuned_training(bench: Bench) -> None:
    rows = []
    for name, (model, mode, ranks) in CASES.items():
        ours, peer = beside(replace(bench, rounds=1), model, mode, ranks)
        rows.append([name, mode.upper(), number(ours), number(peer), ratio(ours / peer)])
    table("Training other shapes, tokens per second", ["Model", "Mesh", "waypost", "PyTorch", "Ratio"], rows)


def untuned_sampling(bench: Bench) -> None:
    rows = sampling.beside(bench, "small", [([1], 120), ([5] * 300, 20)])
    rows += sampling.beside(bench, "gpt2", [([1000], 8), ([3, 17, 190], 13), ([16] * 80, 8)])
    table("Sampling other prompts, new tokens per second", sampling.HEADER, rows)


def life(bench: Bench) -> None:
    columns = {
        "step": "A step",
        "start": "Launch to step 1",
        "save": "A save",
        "recover": "Kill to the next step",
        "stop": "Notice to exit",
        "resume": "Resume to its first step",
    }
    rows = [[row["setting"], *(number(row[key]) for key in columns)] for row in jobs.measurement(bench, "life")["rows"]]
    table("The life of a job that saves every tenth step, seconds", ["", *columns.values()], rows)
