"""Converts other libraries' checkpoints, through their own readers: python -m waypost.convert dcp|orbax SOURCE OUT."""

import argparse
import os
import re
import sys
import warnings
from typing import Any

from .errors import WaypostError
from .manager import CheckpointManager


def read_dcp(path: str | os.PathLike[str]) -> dict[Any, Any]:
    """Returns the state in a torch.distributed.checkpoint folder. That format is pickled, so read only what you trust."""
    import torch
    import torch.distributed.checkpoint as dcp

    metadata = dcp.FileSystemReader(path).read_metadata()
    flat = {
        name: torch.empty(stored.size, dtype=stored.properties.dtype) if isinstance(stored, dcp.TensorStorageMetadata) else None
        for name, stored in metadata.state_dict_metadata.items()
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is (disabled|unavailable)")
        dcp.load(flat, storage_reader=dcp.FileSystemReader(path), no_dist=True)
    state: dict[Any, Any] = {}
    for name, value in flat.items():
        *parents, key = (metadata.planner_data or {}).get(name, (name,))
        level = state
        for parent in parents:
            level = level.setdefault(parent, {})
        level[key] = value
    return dict(_relist(state))


def _relist(value: Any) -> Any:
    """Turns what DCP has flattened by index back into lists."""
    if not isinstance(value, dict):
        return value
    items = {key: _relist(item) for key, item in value.items()}
    return [items[i] for i in range(len(items))] if items and set(items) == set(range(len(items))) else items


def read_orbax(path: str | os.PathLike[str]) -> Any:
    """Returns the pytree in an Orbax checkpoint, or in a CheckpointManager's step folder, as NumPy arrays."""
    import jax
    import numpy as np
    import orbax.checkpoint as ocp

    folder = os.path.abspath(path)
    if not os.path.exists(os.path.join(folder, "_METADATA")):
        items = sorted(item for item in os.listdir(folder) if os.path.exists(os.path.join(folder, item, "_METADATA")))
        if not items:
            raise FileNotFoundError(f"{folder} holds no Orbax pytree; name one step's folder")
        trees = {item: read_orbax(os.path.join(folder, item)) for item in items}
        return trees["default"] if items == ["default"] else trees
    with ocp.PyTreeCheckpointer() as checkpointer:
        tree = checkpointer.metadata(folder).item_metadata.tree
        types = jax.tree.map(lambda leaf: ocp.RestoreArgs(np.ndarray if isinstance(leaf, ocp.metadata.ArrayMetadata) and
                                                          not isinstance(leaf, ocp.metadata.ScalarMetadata) else None), tree)  # fmt: skip
        return checkpointer.restore(folder, restore_args=types)


def main() -> None:
    parser = argparse.ArgumentParser("python -m waypost.convert", description="Converts a checkpoint, which must fit this host's memory.")
    parser.add_argument("format", choices=["dcp", "orbax"])
    parser.add_argument("source", help="the checkpoint's folder")
    parser.add_argument("out", help="a folder or gs://bucket/prefix that has no checkpoints yet")
    parser.add_argument("--step", type=int, help="default: the number that ends the folder's name, or 0")
    args = parser.parse_args()
    numbered = re.search(r"\d+$", os.path.basename(os.path.abspath(args.source)))
    step = args.step if args.step is not None else int(numbered[0]) if numbered else 0
    try:
        state = read_dcp(args.source) if args.format == "dcp" else read_orbax(args.source)
        with CheckpointManager(args.out) as manager:
            manager.save(step, state, reason="import")
    except (OSError, ImportError, ValueError, WaypostError) as error:
        sys.exit(f"waypost: convert {args.source}: {error}")
    print(f"saved step {step} to {manager.out}")


if __name__ == "__main__":
    main()
