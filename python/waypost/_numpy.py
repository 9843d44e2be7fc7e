"""NumPy's arrays and scalars."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ._arrays import ALIGNMENT, Array, Context, Refusal, Shape, library_dtype, stored_dtype
from ._memory import Memory


@cache
def to_stored(dtype: np.dtype[Any]) -> str:
    return stored_dtype(dtype.name if dtype.isnative else f"{dtype.name} in the other byte order")


@cache
def from_stored(stored: str) -> np.dtype[Any]:
    name = library_dtype(stored)
    try:
        if hasattr(np, name):
            return np.dtype(name)
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))
    except (ImportError, AttributeError):
        raise Refusal(f"NumPy has no dtype for {stored} here; import torch, or install ml_dtypes") from None


def allocate(shape: Shape, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """Returns an empty array that is aligned well enough for JAX to take without a copy."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory.data, -address(memory) % ALIGNMENT)


def address(array: np.ndarray[Any, Any]) -> int:
    return int(array.__array_interface__["data"][0])


def write(array: np.ndarray[Any, Any], memory: Memory, offset: int) -> None:
    if array.flags.c_contiguous:
        memory.copy(offset, address(array), array.nbytes, array)
    elif array.size:
        np.ndarray(array.shape, array.dtype, memory.mapping, offset)[...] = array


class NumpyArray(Array):
    __slots__ = ("array", "flavour", "staged")

    def __init__(self, value: Any, context: Context, per_rank: bool) -> None:
        if isinstance(value, np.ma.MaskedArray):
            raise Refusal("a masked array would lose its mask; save its data and its mask")
        self.flavour = "scalar" if isinstance(value, np.generic) else "numpy"
        self.array = self.staged = np.asarray(value)
        self.kind = context.whole(to_stored(value.dtype), value.shape, per_rank)
        self.identity = id(value) if self.flavour == "numpy" else None

    def write(self, memory: Memory, offset: int) -> None:
        write(self.array, memory, offset)

    def open(self) -> Sequence[int]:
        if not self.array.flags.writeable:
            raise Refusal("the array is read-only")
        if not self.array.flags.c_contiguous:
            self.staged = np.empty(self.array.shape, self.array.dtype)
        return [address(self.staged)]

    def close(self) -> None:
        if self.staged is not self.array:
            self.array[...] = self.staged
            self.staged = self.array

    def value(self) -> Any:
        return self.array[()] if self.flavour == "scalar" else self.array

    def blank(self) -> Array:
        self.array = self.staged = np.empty(self.array.shape, self.array.dtype)
        return self


def create(flavour: str, dtype: str, shape: Shape, context: Context) -> Array:
    array = np.empty(shape, from_stored(dtype))
    return NumpyArray(array[()] if flavour == "scalar" else array, context, False)
