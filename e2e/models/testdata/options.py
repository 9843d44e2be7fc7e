"""Prints the loss and gradient norm that transformers gives Hugging Face folders on one batch.

Usage: options.py DIR [NAME]...
Without names, it first writes the batch and a folder for each of MODELS to DIR.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from transformers import AutoConfig, AutoModelForCausalLM

CONTEXT, BATCH, VOCAB = 48, 4, 61
LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "num_attention_heads": 4,
    "intermediate_size": 40,
    "max_position_embeddings": 256,
}
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
MODELS: dict[str, tuple[dict[str, Any], torch.dtype]] = {
    "llama3": (
        LLAMA | {"head_dim": 40, "rope_parameters": LLAMA3 | {"rope_type": "llama3", "rope_theta": 500.0}},
        torch.bfloat16,
    ),
    "linear": (
        LLAMA | {"pad_token_id": 3, "rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 100.0}},
        torch.float16,
    ),
    "tied": (LLAMA | {"tie_word_embeddings": True, "num_key_value_heads": 1, "rms_norm_eps": 0.01}, torch.float32),
    "rates": ({"model_type": "gpt2", "n_layer": 2, "n_embd": 32, "n_head": 4, "attn_pdrop": 0.0}, torch.bfloat16),
}


def write(root: Path) -> None:
    torch.manual_seed(0)
    (root / "tokens").write_bytes(bytes(torch.randint(VOCAB, (BATCH * CONTEXT + 1,)).tolist()))
    for name, (options, dtype) in MODELS.items():
        config = AutoConfig.for_model(**options, vocab_size=VOCAB, initializer_range=0.2)
        AutoModelForCausalLM.from_config(config).to(dtype).save_pretrained(root / name)


def measure(root: Path, name: str) -> dict[str, float]:
    tokens = torch.tensor(list((root / "tokens").read_bytes()))
    model = AutoModelForCausalLM.from_pretrained(root / name, dtype=torch.float64)
    loss = F.cross_entropy(model(tokens[:-1].view(BATCH, CONTEXT)).logits.flatten(0, 1), tokens[1:])
    loss.backward()
    return {"loss": loss.item(), "norm": torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item()}


if __name__ == "__main__":
    folder, names = Path(sys.argv[1]), sys.argv[2:]
    if not names:
        write(folder)
    print(json.dumps({name: measure(folder, name) for name in names or MODELS}))
