"""Times Llama training in PyTorch, as train_gpt2.py does GPT-2's.

Usage: torchrun ... train_llama.py {ddp|fsdp} LAYERS WIDTH HEADS KV_HEADS INNER CONTEXT MICRO_BATCH STEPS
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from train_gpt2 import VOCAB, train


def rotate(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    low, high = x.chunk(2, dim=-1)
    return torch.cat((low * cos - high * sin, high * cos + low * sin), dim=-1)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, kv_heads: int, inner: int, context: int) -> None:
        super().__init__()
        self.size = width // heads
        self.norm_1, self.norm_2 = nn.RMSNorm(width, eps=1e-6), nn.RMSNorm(width, eps=1e-6)
        self.q, self.k, self.v = (nn.Linear(width, n * self.size, bias=False) for n in (heads, kv_heads, kv_heads))
        self.gate, self.up = nn.Linear(width, inner, bias=False), nn.Linear(width, inner, bias=False)
        self.out, self.down = nn.Linear(width, width, bias=False), nn.Linear(inner, width, bias=False)
        angles = torch.outer(torch.arange(context), 10000 ** (-torch.arange(0, self.size, 2) / self.size))
        self.turn = angles.cos(), angles.sin()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.norm_1(x)
        q, k, v = (linear(y).unflatten(-1, (-1, self.size)).transpose(1, 2) for linear in (self.q, self.k, self.v))
        q, k = rotate(q, *self.turn), rotate(k, *self.turn)
        heads = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.out(heads.transpose(1, 2).flatten(2))
        y = self.norm_2(x)
        return x + self.down(F.silu(self.gate(y)) * self.up(y))


class Llama(nn.Module):
    def __init__(self, layers: int, width: int, heads: int, kv_heads: int, inner: int, context: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCAB, width)
        nn.init.normal_(self.tokens.weight, std=0.02)
        self.blocks = nn.Sequential(*(Block(width, heads, kv_heads, inner, context) for _ in range(layers)))
        self.norm = nn.RMSNorm(width, eps=1e-6)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return F.linear(self.norm(self.blocks(self.tokens(tokens))), self.tokens.weight)


if __name__ == "__main__":
    *sizes, context, micro_batch, steps = map(int, sys.argv[2:])
    layers, width, heads, kv_heads, inner = sizes
    torch.manual_seed(0)
    train(sys.argv[1], Llama(layers, width, heads, kv_heads, inner, context), VOCAB, context, micro_batch, steps)
