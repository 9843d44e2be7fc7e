"""JAX's arrays, PRNG keys, templates and pytree nodes."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from . import _numpy
from ._arrays import CUSTOM, Array, Box, Context, Kind, Refusal, Shape, padded
from ._memory import Memory


def _box(index: tuple[slice, ...], shape: Shape) -> Box:
    bounds = [part.indices(size) for part, size in zip(index, shape, strict=True)]
    return Box(tuple(start for start, _, _ in bounds), tuple(stop - start for start, stop, _ in bounds))


def _layout(dtype: str, shape: Shape, sharding: Any, context: Context, per_rank: bool) -> tuple[Kind, list[Any]]:
    """Returns the kind of an array, and for each of its boxes a local device that holds it."""
    if sharding is None or sharding.is_fully_replicated:
        return context.whole(dtype, shape, per_rank), []
    if per_rank:
        raise Refusal("a sharded array cannot be PerRank")
    holders: dict[Box, Any] = {}
    local = sharding.addressable_devices
    for device, index in sharding.devices_indices_map(shape).items():
        # One of a box's replicas saves it, and all restore it.
        if context.saving or device in local:
            holders.setdefault(_box(index, shape), device)
    mine = {box: device for box, device in holders.items() if device in local}
    layout = {**CUSTOM, "replicas": list(context.axes())} if sharding.is_fully_addressable else CUSTOM
    return Kind(dtype, shape, layout, list(mine)), list(mine.values())


class JaxArray(Array):
    __slots__ = ("array", "buffers", "devices", "flavour", "sharding")
    devices: list[Any]

    def __init__(self, value: Any, context: Context, per_rank: bool) -> None:
        is_template = isinstance(value, jax.ShapeDtypeStruct)
        if is_template and context.saving:
            raise Refusal("a ShapeDtypeStruct holds no values")
        self.flavour, self.identity, self.sharding = "jax", id(value) if context.saving else None, value.sharding
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.eval_shape(self._key_data, value) if is_template else self._key_data(value)
        if not is_template and not context.saving and not value.committed and len(self.sharding.device_set) == 1:
            self.sharding = None  # it stays free to follow the arrays that it meets
        if isinstance(getattr(self.sharding, "mesh", None), jax.sharding.AbstractMesh):
            raise Refusal("its sharding has an abstract mesh; give it a NamedSharding on a mesh of devices")
        key = (value.dtype, value.shape, self.sharding, per_rank)
        if (known := context.known.get(key)) is None:
            fetched = context.saving and any(device.platform != "cpu" for device in self.sharding.addressable_devices)
            layout = _layout(_numpy.to_stored(value.dtype), value.shape, self.sharding, context, per_rank)
            known = context.known[key] = (*layout, fetched)
        self.array, (self.kind, self.devices, fetched) = value, known
        if context.saving and value.is_deleted():
            raise Refusal("the array has been deleted or donated")
        if fetched:
            value.copy_to_host_async()

    def _key_data(self, key: Any) -> Any:
        self.flavour = f"key:{jax.random.key_impl(key)}"
        return jax.random.key_data(key)

    def write(self, memory: Memory, offset: int) -> None:
        if self.kind.layout["kind"] != "custom":
            _numpy.write(np.asarray(self.array.addressable_data(0)), memory, offset)
            return
        shards = {shard.device: shard.data for shard in self.array.addressable_shards}
        for device, size in zip(self.devices, self.kind.sizes, strict=True):
            _numpy.write(np.asarray(shards[device]), memory, offset)
            offset += padded(size)

    def open(self) -> Sequence[int]:
        if jax.dtypes.canonicalize_dtype(self.array.dtype) != self.array.dtype:
            raise Refusal(f"JAX would cut {self.array.dtype} to 32 bits; set jax_enable_x64")
        self.buffers = {box: _numpy.allocate(box.shape, self.array.dtype) for box in self.kind.boxes}
        return [_numpy.address(buffer) for buffer in self.buffers.values()]

    def close(self) -> None:
        shape, buffers = self.kind.shape, self.buffers
        if self.sharding is None:
            self.array = jax.device_put(buffers.popitem()[1])
        else:
            self.array = jax.make_array_from_callback(shape, self.sharding, lambda index: buffers[_box(index, shape)])
        if self.flavour.startswith("key:"):
            self.array = jax.random.wrap_key_data(self.array, impl=self.flavour.removeprefix("key:"))
        del self.buffers

    def value(self) -> Any:
        return self.array

    def blank(self) -> Array:
        return self

    def immutable(self) -> bool:
        return True


def create(flavour: str, dtype: str, shape: Shape, context: Context) -> Array:
    element = _numpy.from_stored(dtype)
    if jax.dtypes.canonicalize_dtype(element) != element:
        return _numpy.create(flavour, dtype, shape, context)
    array = JaxArray(jax.ShapeDtypeStruct(shape, element), context, False)
    if flavour.startswith("key:"):
        array.flavour = flavour
    return array


def split(node: Any) -> tuple[dict[Any, Any], Callable[[dict[Any, Any]], Any]] | None:
    """Returns a registered pytree node's children by key, and a function that rebuilds it from such."""
    children, structure = jax.tree_util.tree_flatten_with_path(node, is_leaf=lambda value: value is not node)
    if children and not children[0][0]:
        return None
    keys = [next(getattr(path[0], name) for name in ("key", "name", "idx") if hasattr(path[0], name)) for path, _ in children]
    items = {key: child for key, (_, child) in zip(keys, children, strict=True)}
    return items, lambda new: structure.unflatten([new[key] for key in keys])
