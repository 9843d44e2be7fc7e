"""The PyTorch side of the interoperability tests. Each command fails unless the values match."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torch.multiprocessing as mp
from safetensors.torch import load_file, save_file
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

WORLD = 3


def state() -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    return {
        "rows": torch.randn(7, 5),
        "columns": torch.randn(4, 10).bfloat16(),
        "large": torch.randn(1000, 300),
        "whole": torch.arange(6),
    }


def write_rank(rank: int, work: Path) -> None:
    dist.init_process_group("gloo", f"file://{work}/group", rank=rank, world_size=WORLD)
    mesh = init_device_mesh("cpu", (WORLD,))
    placements = {
        "rows": Shard(0),
        "columns": Shard(1),
        "large": Shard(1),
        "whole": Replicate(),
    }
    sharded = {
        name: distribute_tensor(value, mesh, [placements[name]])
        for name, value in state().items()
    }
    writer = dcp.HuggingFaceStorageWriter(str(work / "sharded"), save_distributed=True)
    dcp.save(sharded, storage_writer=writer)
    dist.destroy_process_group()


def write(work: Path) -> None:
    """Save the state from several ranks, and as one file, a pickle and a DCP folder."""
    mp.spawn(write_rank, (work,), nprocs=WORLD)
    save_file(state(), work / "whole.safetensors")
    torch.save(state(), work / "pickle.pt")
    dcp.save(state(), checkpoint_id=work / "dcp")


def read(folder: Path) -> None:
    """Load a checkpoint's own folder."""
    want = state()
    got = {name: torch.zeros_like(value) for name, value in want.items()}
    dcp.load(got, storage_reader=dcp.HuggingFaceStorageReader(str(folder)))
    torch.testing.assert_close(got, want, rtol=0, atol=0)


def make_model(folder: Path) -> None:
    from transformers import GPT2Config, GPT2LMHeadModel

    GPT2LMHeadModel(
        GPT2Config(n_layer=2, n_embd=32, n_head=2, vocab_size=99, n_positions=16)
    ).save_pretrained(folder)


def load_model(original: Path, *exports: Path) -> None:
    """Load exports with transformers, which must find every weight and no other."""
    from transformers import AutoModelForCausalLM

    for folder in exports:
        model, notes = AutoModelForCausalLM.from_pretrained(
            folder, output_loading_info=True
        )
        assert not any(notes.values()), notes
        assert model.dtype == (
            torch.bfloat16 if "bf16" in folder.name else torch.float32
        ), model.dtype
        got = model.state_dict()
        for name, want in load_file(original / "model.safetensors").items():
            assert torch.equal(got[name], want.to(model.dtype)), name


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(Path, sys.argv[2:]))
