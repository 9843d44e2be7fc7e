"""Describes a state to the agent, in the encoding that a manifest has for trees."""

import base64
import ctypes
import itertools
import json
import math
import sys
from collections.abc import Hashable, Sequence
from typing import Any

from ._arrays import Array, Context, Kind, Refusal, adapter
from ._containers import MAX_DEPTH, PLAIN, is_plain, is_sequence, is_stateful, split
from ._memory import Memory
from .errors import UnsupportedError
from .state import PerRank

# The metadata that lists the arrays' flavours, as runs like "torch*444,numpy*2".
FLAVOURS = "python_types"


def describe(arrays: Sequence[Array]) -> dict[str, Any]:
    """Returns the kinds and tensors of a message's state."""
    kinds: dict[Kind, int] = {}
    tensors = [kinds.setdefault(array.kind, len(kinds)) for array in arrays]
    return {"kinds": [kind.json() for kind in kinds], "tensors": tensors}


def encode_float(value: float) -> float | str:
    return value if math.isfinite(value) else "NaN" if math.isnan(value) else "+Inf" if value > 0 else "-Inf"


def _scalar(value: Any) -> Any:
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            return {"text": base64.b64encode(value.encode(errors="surrogatepass")).decode()}
    elif isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    elif isinstance(value, float) and not math.isfinite(value):
        return {"float": encode_float(value)}
    elif isinstance(value, int) and not -(2**63) <= value < 2**63:
        return {"int": f"{value:x}"}
    return value


class _Text(Array):
    """A plain per-rank value, which is stored as a tensor of its encoding."""

    flavour = "plain"

    def __init__(self, tree: Any, context: Context) -> None:
        self.text = json.dumps(tree, separators=(",", ":")).encode()
        self.kind = context.whole("U8", (len(self.text),), True)

    def write(self, memory: Memory, offset: int) -> None:
        ctypes.memmove(memory.address + offset, self.text, len(self.text))


class Snapshot:
    """A state, taken apart. Nothing is copied until write."""

    def __init__(self, state: Any, rank: int, world: int) -> None:
        self._root, self._context = state, Context(rank, world, saving=True)
        self._arrays: list[Array] = []
        self._tied: dict[Hashable, int] = {}
        self._buffers: set[int] = set()
        self._held: list[Any] = []  # or a later value could take the id of one that a state_dict has made
        self._path: list[Any] = []
        try:
            self._tree = self._encode(state, False)
        except Refusal as refusal:
            name = ".".join(map(str, self._path))[:200] or "the state"
            raise UnsupportedError(f"cannot save {name!r}: {refusal}") from None
        self.size = sum(array.kind.span for array in self._arrays)

    def write(self, memory: Memory) -> None:
        offset = 0
        try:
            for array in self._arrays:
                array.write(memory, offset)
                offset += array.kind.span
        finally:
            memory.settle()

    def message(self) -> dict[str, Any]:
        mesh = [{"name": name, "size": size} for name, size in self._context.mesh.items()]
        return {"mesh": mesh, "tree": self._tree, "buffers": sorted(self._buffers), **describe(self._arrays)}

    def flavours(self) -> str:
        return ",".join(f"{flavour}*{len(list(run))}" for flavour, run in itertools.groupby(array.flavour for array in self._arrays))

    def _encode(self, value: Any, per_rank: bool) -> Any:
        cls = type(value)
        if describe_array := adapter(cls):  # type: ignore[arg-type]
            self._held.append(value)
            return self._add(describe_array(value, self._context, per_rank))
        if len(self._path) > MAX_DEPTH:
            raise Refusal(f"it is nested more than {MAX_DEPTH} deep, or contains itself")
        if cls is PerRank:
            return self._encode(value.value, True)
        if per_rank and is_plain(value):
            self._arrays.append(_Text(self._encode_plain(value), self._context))
            return {"per_rank": len(self._arrays) - 1}
        if cls in PLAIN:
            return _scalar(value)
        if "torch" in sys.modules and cls is not dict:
            from . import _modules, _optimizers

            if cls is _modules.Buffer:
                leaf = self._encode(value.tensor, per_rank)
                self._buffers.update(() if per_rank else leaf.values())
                return leaf
            if isinstance(value, sys.modules["torch"].nn.Module):
                return self._encode(_modules.module_state(value, self._context), per_rank)
            if optimizer := _optimizers.as_optimizer(value):
                return self._encode(_optimizers.optimizer_state(optimizer, self._root), per_rank)
        if is_stateful(value):
            return self._encode(value.state_dict(), per_rank)
        return self._encode_container(value, per_rank)

    def _encode_container(self, value: Any, per_rank: bool) -> Any:
        if (parts := split(value)) is None:
            raise Refusal(
                f"a {type(value).__module__}.{type(value).__qualname__} cannot be stored, since nothing is pickled; "
                "use arrays, numbers, strings, bytes, dicts, lists and tuples, or give it state_dict and load_state_dict"
            )
        items, keyed, path = [], not is_sequence(value), self._path
        for key, child in parts[0].items():
            path.append(key)
            if keyed:
                items.append(key if type(key) is str and key.isascii() else self._encode_plain(key))
            items.append(self._encode(child, per_rank))
            path.pop()
        return {"dict": items} if keyed else items if isinstance(value, list) else {"tuple": items}

    def _encode_plain(self, value: Any) -> Any:
        if type(value) in PLAIN:
            return _scalar(value)
        if isinstance(value, PerRank):
            return self._encode_plain(value.value)
        if not is_plain(value):
            raise Refusal(f"a {type(value).__qualname__} cannot be a key")
        return self._encode_container(value, False)

    def _add(self, array: Array) -> Any:
        index = len(self._arrays)
        if array.identity is not None:
            index = self._tied.setdefault((array.identity, array.kind.layout["kind"] == "per-rank"), index)
        if index == len(self._arrays):
            self._arrays.append(array)
        return {"tensor": index}
