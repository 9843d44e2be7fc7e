"""PyTorch's modules and optimizers, by the names that they have without wrappers."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from . import _torch
from ._arrays import Array, Context, Refusal
from ._containers import join, walk

if TYPE_CHECKING:
    from ._bind import Binder, Later
    from ._saved import Node

_WRAPPERS = (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)
_MARKS = ("_orig_mod.", "_checkpoint_wrapped_module.")


def _unwrapper(module: torch.nn.Module) -> Callable[[str], str]:
    """Returns a function that takes the wrappers out of the names within module."""
    inner = [join(name, "module.") for name, child in module.named_modules() if isinstance(child, _WRAPPERS)]
    prefixes = [_unmarked(prefix) for prefix in reversed(inner)]

    def unwrap(name: str) -> str:
        name = _unmarked(name)
        for prefix in prefixes:
            if name.startswith(prefix):
                name = prefix.removesuffix("module.") + name.removeprefix(prefix)
        return name

    return unwrap


def _unmarked(name: str) -> str:
    return name.replace(_MARKS[0], "").replace(_MARKS[1], "")


def module_state(module: torch.nn.Module, context: Context) -> dict[str, Any]:
    state, unwrap = module.state_dict(keep_vars=True), _unwrapper(module)
    buffers = {id(b) for b in module.buffers() if type(b) is torch.Tensor} if context.world > 1 else set()
    return {unwrap(name): _torch.Buffer(value) if id(value) in buffers else value for name, value in state.items()}


def bind_module(binder: "Binder", module: torch.nn.Module, node: "Node | None", name: str) -> "Later":
    state, unwrap = module.state_dict(keep_vars=True), _unwrapper(module)
    own = {id(tensor) for tensors in (module.parameters(), module.buffers()) for tensor in tensors}
    values = {
        key: binder.child(value, node, name, unwrap(key), loose=key.endswith("_extra_state"), in_place=True)
        for key, value in state.items()
    }

    def finish() -> Any:
        if not own.issuperset(map(id, state.values())):  # a hook made some of it up, and another takes it back
            state.update((key, value()) for key, value in values.items())
            module.load_state_dict(state)
        return module

    return finish


def as_optimizer(value: Any) -> torch.optim.Optimizer | None:
    """Returns the optimizer whose attributes are all of value's state, if there is one."""
    if type(value).__name__ == "AcceleratedOptimizer":
        value = value.optimizer
    plain = isinstance(value, torch.optim.Optimizer) and type(value).state_dict is torch.optim.Optimizer.state_dict
    return value if plain else None


def _parameter_names(optimizer: torch.optim.Optimizer, root: Any) -> list[list[str]] | None:
    """Names each group's parameters as the modules and tensors in root do. It returns None if they do not."""
    wanted = {id(param) for group in optimizer.param_groups for param in group["params"]}
    names: dict[int, str] = {}
    for path, value in walk(root):
        if isinstance(value, torch.nn.Module):
            unwrap = _unwrapper(value)
            own = {id(param): unwrap(name) for name, param in value.named_parameters()}
            if wanted <= own.keys():
                names = own
                break
            names = {key: join(path, name) for key, name in own.items()} | names
        elif id(value) in wanted:
            names.setdefault(id(value), path)
    if wanted <= names.keys():
        return [[names[id(param)] for param in group["params"]] for group in optimizer.param_groups]
    if all("param_names" in group for group in optimizer.param_groups):
        return [[_unmarked(name) for name in group["param_names"]] for group in optimizer.param_groups]
    return None


def _numbers(optimizer: torch.optim.Optimizer) -> list[list[str]]:
    numbers = map(str, range(sum(len(group["params"]) for group in optimizer.param_groups)))
    return [[next(numbers) for _ in group["params"]] for group in optimizer.param_groups]


def optimizer_state(optimizer: torch.optim.Optimizer, root: Any) -> dict[str, Any]:
    state: dict[str, Any] = {}
    groups = []
    for group, names in zip(optimizer.param_groups, _parameter_names(optimizer, root) or _numbers(optimizer), strict=True):
        groups.append({key: value for key, value in group.items() if key != "param_names"} | {"params": names})
        state |= {name: optimizer.state[param] for name, param in zip(names, group["params"], strict=True) if optimizer.state.get(param)}
    shared = _shared(optimizer)
    return {"state": state, "param_groups": groups} | ({"shared": shared} if shared else {})


def _shared(optimizer: torch.optim.Optimizer) -> dict[Any, Any]:
    """Returns what an optimizer keeps in its state under keys other than parameters, such as one count for all."""
    state: dict[Any, Any] = optimizer.state
    return {key: value for key, value in state.items() if not isinstance(key, torch.Tensor)}


def bind_optimizer(binder: "Binder", given: Any, optimizer: torch.optim.Optimizer, node: "Node | None", name: str) -> "Later":
    """Sets the optimizer's attributes itself, since load_state_dict would cast each slot to its parameter's dtype."""
    groups_node, state_node = binder.find(node, name, "param_groups"), binder.find(node, name, "state")
    if groups_node is None and state_node is None:
        return binder.lack(given, name)
    saved_groups = list(groups_node.children.values()) if groups_node and groups_node.children else []
    saved_names = [group.children["params"].plain() for group in saved_groups if group.children and "params" in group.children]
    sizes, saved_sizes = [len(group["params"]) for group in optimizer.param_groups], list(map(len, saved_names))
    if sizes != saved_sizes and (groups_node and len(sizes) != len(saved_groups) or not binder.lenient):
        binder.refuse(name, f"has groups of {sizes} parameters in the state and of {saved_sizes} in the checkpoint")
    names = _parameter_names(optimizer, binder.root)
    if sizes == saved_sizes and (names is None or saved_names == _numbers(optimizer)):
        names = saved_names
    # Settings go by a group's place, so a parameter that has moved would get another group's.
    places = {param_name: i for i, group_names in enumerate(names or ()) for param_name in group_names}
    saved_places = {param_name: i for i, group_names in enumerate(saved_names) for param_name in group_names}
    if places.keys() == saved_places.keys() and places != saved_places:
        moved = next(key for key in places if places[key] != saved_places[key])
        binder.refuse(name, f"has {moved!r} in group {places[moved]} in the state and in group {saved_places[moved]} in the checkpoint")
    settings, slots = [], {}
    for i, (group, group_names) in enumerate(zip(optimizer.param_groups, names or _numbers(optimizer), strict=True)):
        if saved_groups:
            saved = saved_groups[i]
            saved.take("params")
            keys = [key for key in saved.children or () if key != "params"]
            settings.append((group, {key: binder.child(group.get(key), saved, saved.name, key, in_place=True) for key in keys}))
        for param, param_name in zip(group["params"], group_names, strict=True):
            slots_node = binder.find(state_node, join(name, "state"), param_name)
            if slots_node is not None:
                slots[param] = _bind_slots(binder, param, group, optimizer.state.get(param, {}), slots_node)
            elif not binder.lenient:
                slots[param] = {}  # it had never been stepped
    shared_node = (node.children or {}).get("shared") if node else None
    shared = binder.bind(_shared(optimizer), shared_node, shared_node.name, in_place=False, loose=True) if shared_node else dict

    def finish() -> Any:
        optimizer.state.update(shared())
        for group, values in settings:
            group.update((key, value()) for key, value in values.items())
        for param, values in slots.items():
            if values:
                optimizer.state[param] = {key: value() for key, value in values.items()}
            else:
                optimizer.state.pop(param, None)
        return given

    return finish


def _bind_slots(binder: "Binder", param: Any, group: dict[str, Any], live: dict[Any, Any], node: "Node") -> dict[Any, "Later"]:
    slots = {}
    for key, saved in (node.children or {}).items():
        old = live.get(key)
        reusable = isinstance(old, torch.Tensor) and saved.shape == old.shape and saved.dtype == _torch.to_stored(old.dtype)
        if saved.dtype is None or reusable:
            slots[key] = binder.bind(old if reusable else None, saved, saved.name, in_place=True)
        else:
            try:
                slots[key] = binder.fill(_new_slot(param, group, key, saved, binder.context), saved, saved.name)
            except Refusal as refusal:
                binder.refuse(saved.name, str(refusal))
    return slots


def _new_slot(param: Any, group: dict[str, Any], key: Any, saved: "Node", context: Context) -> Array:
    assert saved.dtype is not None
    if _torch.is_dtensor(type(param)) and len(saved.shape) == param.ndim and key != "step":
        from ._dtensor import create_like

        return create_like(param, saved.dtype, saved.shape, context)
    if saved.shape == param.shape and key != "step":
        return _torch.describe(torch.empty_like(param, dtype=_torch.from_stored(saved.dtype)), context, False)
    on_host = key == "step" and not group.get("capturable") and not group.get("fused")
    return _torch.create("torch", saved.dtype, saved.shape, context, "cpu" if on_host else param.device)
