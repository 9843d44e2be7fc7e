"""The Transformers Trainer with save_steps.

waypost run --workers 2 --out run -- python hf_trainer.py
"""

import argparse
import os

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

from waypost.transformers import WaypostCallback

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=200)
args = parser.parse_args()

set_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=256, n_positions=32, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0))
samples = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(256, (100, 32))]
arguments = TrainingArguments(
    os.environ.get("WAYPOST_OUT", "run"),
    max_steps=args.steps,
    save_steps=20,
    save_total_limit=3,
    logging_steps=10,
    per_device_train_batch_size=4,
    use_cpu=True,
    disable_tqdm=True,
)
trainer = Trainer(model, arguments, train_dataset=samples)

callback = WaypostCallback(trainer)
trainer.train(resume_from_checkpoint=callback.checkpoint)
