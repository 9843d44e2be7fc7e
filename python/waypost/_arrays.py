"""What saving and restoring need of an array, whichever library it is from."""

import math
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from ._memory import Memory

Shape = tuple[int, ...]
Layout = dict[str, Any]

REPLICATED: Layout = {"kind": "replicated"}
PER_RANK: Layout = {"kind": "per-rank"}
CUSTOM: Layout = {"kind": "custom"}

ALIGNMENT = 64

# The name that NumPy, JAX and PyTorch share for each safetensors dtype, and its bits.
DTYPES = {
    "BOOL": ("bool", 8), "U8": ("uint8", 8), "I8": ("int8", 8), "U16": ("uint16", 16), "I16": ("int16", 16),
    "U32": ("uint32", 32), "I32": ("int32", 32), "U64": ("uint64", 64), "I64": ("int64", 64),
    "F16": ("float16", 16), "BF16": ("bfloat16", 16), "F32": ("float32", 32), "F64": ("float64", 64), "C64": ("complex64", 64),
    "F8_E5M2": ("float8_e5m2", 8), "F8_E4M3": ("float8_e4m3fn", 8), "F8_E8M0": ("float8_e8m0fnu", 8),
    "F8_E4M3FNUZ": ("float8_e4m3fnuz", 8), "F8_E5M2FNUZ": ("float8_e5m2fnuz", 8), "F4": ("float4_e2m1fn_x2", 4),
}  # fmt: skip
_STORED = {name: stored for stored, (name, _) in DTYPES.items()}


class Refusal(Exception):
    """A value cannot be handled. Whoever knows its key raises the user's error."""


def stored_dtype(name: str) -> str:
    if name not in _STORED:
        raise Refusal(f"safetensors has no dtype for {name}")
    return _STORED[name]


def library_dtype(stored: str) -> str:
    if stored not in DTYPES:
        raise Refusal(f"Python's libraries have no dtype for {stored}")
    return DTYPES[stored][0]


class Box(NamedTuple):
    offset: Shape
    shape: Shape


def whole(shape: Shape) -> Box:
    return Box((0,) * len(shape), shape)


class Kind:
    """A dtype, a global shape, and the boxes that this rank holds. Many arrays share one."""

    __slots__ = ("boxes", "dtype", "layout", "shape", "sizes", "span")

    def __init__(self, dtype: str, shape: Shape, layout: Layout, boxes: Sequence[Box]) -> None:
        self.dtype, self.shape, self.layout, self.boxes = dtype, shape, layout, boxes
        self.sizes = [math.prod(box.shape) * DTYPES[dtype][1] // 8 for box in boxes]
        self.span = sum(map(padded, self.sizes))

    def json(self) -> dict[str, Any]:
        return {"dtype": self.dtype, "shape": self.shape, "layout": self.layout, "boxes": [box._asdict() for box in self.boxes]}


def padded(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Context:
    """What the arrays of one save or restore share."""

    def __init__(self, rank: int, world: int, saving: bool) -> None:
        self.rank, self.world, self.saving = rank, world, saving
        self.mesh: dict[str, int] = {}  # the job's axes, once a sharded tensor has named them
        self.known: dict[Hashable, Any] = {}

    def whole(self, dtype: str, shape: Shape, per_rank: bool = False) -> Kind:
        key = (dtype, shape, per_rank)
        if (kind := self.known.get(key)) is None:
            kind = self.known[key] = Kind(dtype, shape, PER_RANK if per_rank else REPLICATED, [whole(shape)])
        return kind

    def axes(self) -> dict[str, int]:
        self.mesh = self.mesh or {"data": self.world}
        return self.mesh


class Array:
    """One array in a state."""

    __slots__ = ("identity", "kind")
    flavour = ""  # what to make of it when it is loaded without a template
    kind: Kind
    identity: Hashable | None  # equal for tied arrays

    def write(self, memory: Memory, offset: int) -> None:
        """Copies the boxes to memory, each padded."""
        raise NotImplementedError

    def open(self) -> Sequence[int]:
        """Returns the address that each box is to be restored to."""
        raise NotImplementedError

    def close(self) -> None:
        """Follows once the boxes are filled."""

    def value(self) -> Any:
        raise NotImplementedError

    def blank(self) -> "Array":
        """Returns a new array of the same kind, to restore into."""
        raise NotImplementedError

    def sharded(self) -> bool:
        return False

    def immutable(self) -> bool:
        return False


Adapter = Callable[[Any, Context, bool], Array]


@cache
def adapter(cls: type) -> Adapter | None:
    """Returns what describes values of cls, if they are arrays. It imports no library that the script has not."""
    if (torch := sys.modules.get("torch")) and issubclass(cls, torch.Tensor):
        return import_module("._torch", __package__).adapter(cls)  # type: ignore[no-any-return]
    if (numpy := sys.modules.get("numpy")) and issubclass(cls, (numpy.ndarray, numpy.generic)):
        return import_module("._numpy", __package__).NumpyArray  # type: ignore[no-any-return]
    if (jax := sys.modules.get("jax")) and (issubclass(cls, (jax.Array, jax.ShapeDtypeStruct)) or hasattr(cls, "addressable_shards")):
        return import_module("._jax", __package__).JaxArray  # type: ignore[no-any-return]
    return None


def create(flavour: str, dtype: str, shape: Shape, context: Context) -> Array:
    """Returns a new array: of the library that saved it if the script uses that, else of one that it does use."""
    saved = {"scalar": "numpy", "key": "jax"}.get(flavour.partition(":")[0], flavour)
    library = next((name for name in (saved, "torch", "jax") if name in ("torch", "jax", "numpy") and name in sys.modules), "numpy")
    if saved == "numpy":
        library = saved
    return import_module("._" + library, __package__).create(flavour, dtype, shape, context)  # type: ignore[no-any-return]
