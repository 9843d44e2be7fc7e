"""PyTorch's tensors and DTensors."""

import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from ._arrays import Adapter, Array, Context, Kind, Refusal, Shape, library_dtype, stored_dtype
from ._memory import Memory

_PACKED = "F4"  # PyTorch counts its bytes, and safetensors its halves


@cache
def to_stored(dtype: torch.dtype) -> str:
    return stored_dtype(str(dtype).removeprefix("torch."))


def from_stored(stored: str) -> torch.dtype:
    if not isinstance(dtype := getattr(torch, library_dtype(stored), None), torch.dtype):
        raise Refusal(f"this PyTorch has no dtype for {stored}")
    return dtype


def is_dtensor(cls: type) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and issubclass(cls, module.DTensor)


class TorchArray(Array):
    __slots__ = ("local", "staged", "tensor")
    flavour = "torch"

    def __init__(self, tensor: torch.Tensor, local: torch.Tensor, kind: Kind) -> None:
        if not local.is_cpu and local.device.type in ("meta", "xla"):
            advice = "give it memory, as with to_empty()" if local.is_meta else "torch_xla has not been tried; move it to the CPU"
            raise Refusal(f"the tensor is on the {local.device.type} device: {advice}")
        if local.layout is not torch.strided or local.is_nested:
            raise Refusal("a sparse or nested tensor cannot be stored; save its parts, or make it dense")
        if kind.sizes and local.nbytes != kind.sizes[0]:
            raise Refusal(f"this rank holds {tuple(local.shape)} of it, where its placements give {kind.boxes[0].shape}")
        self.tensor, self.local, self.kind = tensor, local, kind
        # A rank's empty shard has no address, but it is tied on all ranks or on none.
        storage = local.untyped_storage()._cdata
        self.identity = (storage, local.storage_offset(), local.stride(), local.is_conj(), local.is_neg(), kind.shape, kind.dtype)

    def _is_plain(self) -> bool:
        local = self.local
        return local.is_cpu and local.is_contiguous() and not local.is_conj() and not local.is_neg()

    def write(self, memory: Memory, offset: int) -> None:
        local, size = self.local, sum(self.kind.sizes)
        if not size:
            return
        if self._is_plain():
            memory.copy(offset, local.data_ptr(), size, local)
            return
        if not local.is_cpu:
            _follow_stream(local.device, memory)
        staged = torch.frombuffer(memory.mapping, dtype=torch.uint8, count=size, offset=offset)
        staged.view(local.dtype).view(local.shape).copy_(local.detach(), non_blocking=local.is_cuda)

    def open(self) -> Sequence[int]:
        self.staged = self.local if self._is_plain() else torch.empty(self.local.shape, dtype=self.local.dtype, device="cpu")
        return [self.staged.data_ptr()]

    def close(self) -> None:
        if self.staged is not self.local:
            self.local.detach().copy_(self.staged)
        elif not self.local.is_inference():
            torch.autograd.graph.increment_version(self.local)
        self.staged = self.local

    def value(self) -> Any:
        return self.tensor

    def blank(self) -> Array:
        tensor = torch.empty_like(self.tensor.detach(), memory_format=torch.contiguous_format)
        return TorchArray(tensor, getattr(tensor, "_local_tensor", tensor), self.kind)

    def sharded(self) -> bool:
        return self.local is not self.tensor


def _follow_stream(device: torch.device, memory: Memory) -> None:
    """Readies memory for copies that queue behind the device's work, and has the snapshot wait for them."""
    if device.type != "cuda":
        return  # its copies block
    if memory.unpin is None:
        runtime = torch.cuda.cudart()
        portable = 1
        torch.cuda.check_error(runtime.cudaHostRegister(memory.address, memory.size, portable))
        memory.unpin = lambda: runtime.cudaHostUnregister(memory.address)
    if device not in memory.waits:
        memory.waits[device] = torch.cuda.current_stream(device).synchronize


def describe(tensor: torch.Tensor, context: Context, per_rank: bool) -> Array:
    if tensor.is_nested:
        raise Refusal("a nested tensor cannot be stored; save its parts")
    dtype, shape = to_stored(tensor.dtype), tuple(tensor.shape)
    if dtype == _PACKED:
        shape = (*shape[:-1], 2 * shape[-1]) if shape else (2,)
    return TorchArray(tensor, tensor, context.whole(dtype, shape, per_rank))


def adapter(cls: type) -> Adapter:
    if is_dtensor(cls):
        from ._dtensor import describe as describe_dtensor

        return describe_dtensor
    names = {base.__name__ for base in cls.__mro__}
    wraps = cls.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__  # type: ignore[attr-defined]
    if wraps or names & {"ShardedTensor", "XLAShardedTensor", "UninitializedTensorMixin"}:

        def refuse(tensor: Any, context: Context, per_rank: bool) -> Array:
            raise Refusal(f"{cls.__module__}.{cls.__qualname__} is a tensor type that waypost has not been tried with")

        return refuse
    return describe


def create(flavour: str, dtype: str, shape: Shape, context: Context, device: Any = "cpu") -> Array:
    if dtype == _PACKED:
        shape = (*shape[:-1], shape[-1] // 2)
    return describe(torch.empty(shape, dtype=from_stored(dtype), device=device), context, False)
