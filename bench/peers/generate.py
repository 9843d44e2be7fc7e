"""Times greedy generation in transformers. Prints one JSON line, with the keys of `waypost sample --json`.

Usage: generate.py FOLDER TOKENS PROMPT...    each prompt is token ids, separated by spaces
       generate.py make {small|gpt2|llama} FOLDER    writes a model with random weights
Float32, with the key-value cache, all prompts in one batch, timed after a warm-up.
"""

import json
import os
import sys
import time

os.environ["HF_HUB_OFFLINE"] = "1"

import torch
from transformers import AutoModelForCausalLM, GPT2Config, LlamaConfig

# GPT-2 at the trainer's default size and at 124M parameters, and a Llama of 135M.
MODELS = {
    "small": GPT2Config(n_layer=4, n_embd=128, n_head=4, n_positions=128, vocab_size=256, bos_token_id=0, eos_token_id=0),
    "gpt2": GPT2Config(),
    "llama": LlamaConfig(
        num_hidden_layers=30,
        hidden_size=576,
        intermediate_size=1536,
        num_attention_heads=9,
        num_key_value_heads=3,
        vocab_size=49152,
        tie_word_embeddings=True,
    ),
}


def make(name: str, folder: str) -> None:
    torch.manual_seed(0)
    config = MODELS[name]
    config.bos_token_id = config.eos_token_id = None
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)


def generate(folder: str, tokens: int, prompts: list[list[int]]) -> None:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    longest = max(map(len, prompts))
    ids = torch.tensor([[0] * (longest - len(p)) + p for p in prompts])
    mask = torch.tensor([[0] * (longest - len(p)) + [1] * len(p) for p in prompts])
    with torch.inference_mode():
        for count in (2, tokens):
            start = time.perf_counter()
            out = model.generate(ids, attention_mask=mask, max_new_tokens=count, do_sample=False, eos_token_id=None)
            seconds = time.perf_counter() - start
    samples = [{"tokens": row} for row in out[:, longest:].tolist()]
    print(json.dumps({"samples": samples, "seconds": seconds, "tokens_per_s": tokens * len(prompts) / seconds}))


if __name__ == "__main__":
    if sys.argv[1] == "make":
        make(*sys.argv[2:])
    else:
        generate(sys.argv[1], int(sys.argv[2]), [list(map(int, prompt.split())) for prompt in sys.argv[3:]])
