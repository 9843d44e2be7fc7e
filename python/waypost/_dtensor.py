"""Turns a DTensor's placements into boxes, and into a layout on the job's mesh."""

import math
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor, Replicate, Shard

from ._arrays import CUSTOM, REPLICATED, Array, Box, Context, Kind, Layout, Refusal, Shape
from ._torch import TorchArray, from_stored, to_stored


def describe(tensor: Any, context: Context, per_rank: bool) -> Array:
    # The public accessors go through __torch_function__ or autograd, and take many times as long.
    spec, local = tensor._spec, tensor._local_tensor
    if per_rank:
        raise Refusal("a DTensor cannot be PerRank")
    if type(local) is not torch.Tensor:
        local = local.wait() if hasattr(local, "trigger_wait") else local
        if type(local) not in (torch.Tensor, torch.nn.Parameter):
            raise Refusal(f"its shard is a {type(local).__qualname__}, a tensor type that waypost has not been tried with")
    order = getattr(spec, "shard_order", None) if len(spec.placements) > 1 else None
    key = (id(spec.mesh), spec.placements, order, spec.tensor_meta.shape, local.dtype)
    if (kind := context.known.get(key)) is None:
        kind = context.known[key] = _kind(spec, order, to_stored(local.dtype), context)
    return TorchArray(tensor, local, kind)


def _cuts(spec: Any, order: Any) -> list[list[int]]:
    """Returns, for each dimension of the tensor, the mesh dimensions that cut it, in the order in which they do."""
    cuts: list[list[int]] = [[] for _ in spec.tensor_meta.shape]
    strided = []
    for i, placement in enumerate(spec.placements):
        if hasattr(placement, "split_factor"):
            strided.append(i)
        elif isinstance(placement, Shard):
            cuts[placement.dim].append(i)
        elif not placement.is_replicate():
            raise Refusal(f"its placement {placement} is neither Shard nor Replicate; redistribute it first")
    # FSDP2 cuts what tensor parallelism has cut, though its mesh dimension comes first.
    for i in strided:
        cut = cuts[spec.placements[i].dim]
        if spec.placements[i].split_factor != math.prod(spec.mesh.size(j) for j in cut if j > i):
            raise Refusal(f"its placements {spec.placements} give a rank several pieces; redistribute it first")
        cut.append(i)
    for entry in order if order and not strided else ():
        cuts[entry.tensor_dim] = list(entry.mesh_dims)
    return cuts


def _kind(spec: Any, order: Any, dtype: str, context: Context) -> Kind:
    shape, cuts = tuple(spec.tensor_meta.shape), _cuts(spec, order)
    if (seat := context.known.get(id(spec.mesh))) is None:
        seat = context.known[id(spec.mesh)] = _seat(spec.mesh, context)
    offset, size = [0] * len(shape), list(shape)
    for dim, cut in enumerate(cuts):
        for i in cut:
            piece = -(-size[dim] // seat.sizes[i])
            start = min(seat.coordinate[i] * piece, size[dim])
            offset[dim], size[dim] = offset[dim] + start, min(piece, size[dim] - start)
    boxes, used = [Box(tuple(offset), tuple(size))], [i for cut in cuts for i in cut]
    layout: Layout = CUSTOM
    if not context.saving:
        pass
    elif seat.axes is None:
        if any(place for i, place in enumerate(seat.coordinate) if i not in used):
            boxes = []  # another replica saves it
    elif not used:
        layout = REPLICATED
    elif all(len(seat.axes[i]) <= 1 for i in used):
        layout = {"kind": "sharded", "spec": [[axis for i in cut for axis in seat.axes[i]] for cut in cuts]}
    else:
        cutting = {axis for i in used for axis in seat.axes[i]}
        layout = {**CUSTOM, "replicas": [axis for axis in context.mesh if axis not in cutting]}
    return Kind(dtype, shape, layout, boxes)


class _Seat(NamedTuple):
    """This rank's place in a device mesh."""

    coordinate: list[int]
    sizes: Shape
    axes: list[list[str]] | None  # the job's axes that make up each dimension, if they do


def _seat(mesh: Any, context: Context) -> _Seat:
    if (coordinate := mesh.get_coordinate()) is None:
        raise Refusal("this rank is not in its device mesh; every rank must hold the same keys")
    ranks = mesh.mesh
    if not context.saving:
        return _Seat(coordinate, tuple(ranks.shape), None)
    root = mesh._get_root_mesh() if hasattr(mesh, "_get_root_mesh") else mesh
    if not context.mesh and root.mesh.flatten().tolist() == list(range(context.world)):
        names = root.mesh_dim_names or (["data"] if root.ndim == 1 else [f"dim{i}" for i in range(root.ndim)])
        context.mesh = dict(zip(names, root.shape, strict=True))
    strides, stride = {}, context.world
    for name, size in context.axes().items():
        stride = strides[name] = stride // size
    axes = []
    for dim, size in enumerate(ranks.shape):
        line = ranks[tuple(slice(None) if i == dim else place for i, place in enumerate(coordinate))].tolist()
        step = line[1] - line[0] if size > 1 else 1
        along = [name for name in strides if step <= strides[name] < step * size and context.mesh[name] > 1]
        if math.prod(context.mesh[name] for name in along) != size or line != list(range(line[0], line[0] + step * size, step)):
            if ranks.numel() != context.world:
                raise Refusal("its device mesh is neither all of the job's ranks nor a slice of the state's first mesh")
            return _Seat(coordinate, tuple(ranks.shape), None)
        axes.append(along)
    return _Seat(coordinate, tuple(ranks.shape), axes)


def create_like(param: Any, dtype: str, shape: Shape, context: Context) -> Array:
    """Returns an optimizer's slot for param, sharded along the dimensions that it shares with it."""
    element = from_stored(dtype)
    if shape == tuple(param.shape):
        local = torch.empty(param._local_tensor.shape, dtype=element, device=param._local_tensor.device)
        slot = DTensor.from_local(local, param.device_mesh, param.placements, shape=param.shape, stride=param.stride())
    else:
        placements = [p if hasattr(p, "dim") and shape[p.dim] == param.shape[p.dim] else Replicate() for p in param.placements]
        slot = torch.distributed.tensor.empty(shape, dtype=element, device_mesh=param.device_mesh, placements=placements)
    return describe(slot, context, False)
