"""The Trainer's callback, beside a transformers whose private methods have changed."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

import waypost
from waypost.transformers import WaypostCallback


def train(out: Path, steps: int, change: Callable[[Trainer], object] = id) -> None:
    model = GPT2LMHeadModel(GPT2Config(vocab_size=8, n_positions=4, n_embd=4, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0))
    samples = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(8, (40, 4))]
    arguments = TrainingArguments(out / "trainer", max_steps=steps, save_steps=2, use_cpu=True, disable_tqdm=True)
    trainer = Trainer(model, arguments, train_dataset=samples)
    with waypost.CheckpointManager(out / "waypost", 0) as manager:
        callback = WaypostCallback(trainer, manager)
        change(trainer)
        trainer.train(resume_from_checkpoint=callback.checkpoint)


def test_a_missing_method_is_named_before_there_is_a_checkpoint(out: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delattr(Trainer, "_load_rng_state")
    with pytest.raises(RuntimeError, match="has no Trainer._load_rng_state"):
        train(out, 2)


@pytest.mark.parametrize("name", ["_save_checkpoint", "_load_optimizer_and_scheduler", "_load_rng_state"])
def test_a_method_that_is_no_longer_called_is_named(out: Path, name: str) -> None:
    def skip(*_: Any) -> None:
        pass

    train(out, 2)
    with pytest.raises(RuntimeError, match=f"without Trainer.{name}"):
        train(out, 4, lambda trainer: setattr(trainer, name, skip))
