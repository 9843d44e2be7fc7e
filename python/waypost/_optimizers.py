"""PyTorch's optimizers, keyed by their parameters' names."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import torch
from torch.optim import Optimizer

from . import _torch
from ._arrays import Array, Context, Refusal
from ._containers import join, walk
from ._modules import is_foreign, unmarked, unwrapper

if TYPE_CHECKING:
    from ._bind import Binder, Later
    from ._saved import Node

# The keys of a saved optimizer. Any other is one that a hook or a subclass has added.
_KEYS = ("state", "param_groups", "shared")


def as_optimizer(value: Any) -> Optimizer | None:
    if type(value).__name__ == "AcceleratedOptimizer":
        value = value.optimizer
    return value if isinstance(value, Optimizer) else None


def _parameter_names(optimizer: Optimizer, root: Any) -> list[list[str]] | None:
    """Names each group's parameters as the modules and tensors in root do. It returns None if they do not."""
    wanted = {id(param) for group in optimizer.param_groups for param in group["params"]}
    names: dict[int, str] = {}
    for path, value in walk(root):
        if isinstance(value, torch.nn.Module):
            unwrap = unwrapper(value)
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
        return [[unmarked(name) for name in group["param_names"]] for group in optimizer.param_groups]
    return None


def _numbers(optimizer: Optimizer) -> list[list[str]]:
    numbers = map(str, range(sum(len(group["params"]) for group in optimizer.param_groups)))
    return [[next(numbers) for _ in group["params"]] for group in optimizer.param_groups]


def _fits(packed: Any, optimizer: Optimizer) -> bool:
    """Says whether a state_dict still has PyTorch's structure, whatever a hook or a subclass has done to it."""
    try:
        numbers = [list(map(str, group["params"])) for group in packed["param_groups"]]
        slots = [packed["state"].get(number, {}) for group in packed["param_groups"] for number in group["params"]]
        return numbers == _numbers(optimizer) and all(isinstance(slot, dict) for slot in slots) and "shared" not in packed
    except (AttributeError, KeyError, TypeError):
        return False


def _shared(packed: dict[str, Any]) -> dict[Any, Any]:
    """Returns what an optimizer keeps in its state under keys other than parameters, such as one count for all."""
    numbers = {number for group in packed["param_groups"] for number in group["params"]}
    return {key: value for key, value in packed["state"].items() if key not in numbers}


def optimizer_state(optimizer: Optimizer, root: Any) -> Any:
    if not _fits(packed := optimizer.state_dict(), optimizer):
        return packed
    state: dict[str, Any] = {}
    groups, slots = [], packed["state"]
    for group, names in zip(packed["param_groups"], _parameter_names(optimizer, root) or _numbers(optimizer), strict=True):
        groups.append({key: value for key, value in group.items() if key != "param_names"} | {"params": names})
        state |= {name: slots[number] for name, number in zip(names, group["params"], strict=True) if slots.get(number)}
    shared = _shared(packed)
    return packed | {"state": state, "param_groups": groups} | ({"shared": shared} if shared else {})


def bind_optimizer(binder: "Binder", given: Any, optimizer: Optimizer, node: "Node | None", name: str, own: bool) -> "Later":
    if not _fits(packed := optimizer.state_dict(), optimizer):
        return binder.through_state_dict(given, packed, node, name, own)
    state_node, groups_node = binder.find(node, name, "state"), binder.find(node, name, "param_groups")
    if groups_node is None and state_node is None:
        return binder.lack(given, name)
    names = _match_groups(binder, optimizer, groups_node, name)
    settings, slots = [], {}
    for i, (group, group_names) in enumerate(zip(packed["param_groups"], names, strict=True)):
        if groups_node and groups_node.children:
            saved = list(groups_node.children.values())[i]
            saved.take("params")
            keys = [key for key in saved.children or () if key != "params"]
            settings.append((group, {key: binder.child(group.get(key), saved, saved.name, key, in_place=True, own=own) for key in keys}))
        for param, number, param_name in zip(optimizer.param_groups[i]["params"], group["params"], group_names, strict=True):
            slots_node = binder.find(state_node, join(name, "state"), param_name)
            if slots_node is not None:
                slots[number] = _bind_slots(binder, param, group, packed["state"].get(number, {}), slots_node, own)
            elif not binder.lenient:
                slots[number] = {}  # it had never been stepped
    children = (node and node.children) or {}
    shared = binder.child(_shared(packed), node, name, "shared", in_place=False, loose=True, own=own) if "shared" in children else dict
    customized = _loads_its_own_way(optimizer)
    added = [key for key in {**packed, **(children if customized else {})} if key not in _KEYS]
    extras = {key: binder.child(packed.get(key), node, name, key, in_place=False, loose=True, own=own) for key in added}

    def finish() -> Any:
        for group, values in settings:
            group.update((key, value()) for key, value in values.items())
        state = packed["state"] | shared() | {number: {key: value() for key, value in values.items()} for number, values in slots.items()}
        packed["state"] = {key: value for key, value in state.items() if slots.get(key, True)}
        (_load if customized else _assign)(optimizer, packed | {key: value() for key, value in extras.items()})
        return given

    return finish


def _match_groups(binder: "Binder", optimizer: Optimizer, groups_node: "Node | None", name: str) -> list[list[str]]:
    """Returns the names under which each group's parameters were saved."""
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
    return names or _numbers(optimizer)


def _loads_its_own_way(optimizer: Optimizer) -> bool:
    customized = _alters(optimizer, "state_dict", "post") or _alters(optimizer, "load_state_dict", "pre", "post")
    return customized or is_foreign(optimizer.__setstate__)


def _alters(optimizer: Optimizer, method: str, *hooks: str) -> bool:
    """Says whether a method is overridden, or has hooks of these kinds."""
    inherited = getattr(getattr(optimizer, method), "__func__", None) is getattr(Optimizer, method)
    return not inherited or any(getattr(optimizer, f"_optimizer_{method}_{kind}_hooks") for kind in hooks)


def _parameters(optimizer: Optimizer) -> dict[Any, Any]:
    return dict(enumerate(param for group in optimizer.param_groups for param in group["params"]))


def _assign(optimizer: Optimizer, packed: dict[str, Any]) -> None:
    """Is load_state_dict, without casting each slot to its parameter's dtype."""
    params = _parameters(optimizer)
    for group, values in zip(optimizer.param_groups, packed["param_groups"], strict=True):
        group.update(values, params=group["params"])
    optimizer.state.clear()
    optimizer.state.update((params.get(key, key), value) for key, value in packed["state"].items())


def _load(optimizer: Optimizer, packed: dict[str, Any]) -> None:
    """Calls load_state_dict, and undoes PyTorch's casts before any hook sees them."""
    uncast: dict[Any, Any] = {}
    narrowed = _alters(optimizer, "state_dict", "post")  # that may have narrowed slots, and rely on the casts that widen them

    def note(_: Optimizer, hooked: dict[str, Any]) -> None:
        uncast.update(hooked["state"])

    def undo(_: Optimizer) -> None:
        for number, param in _parameters(optimizer).items():
            for key, slot in uncast.get(number, {}).items():
                cast = optimizer.state[param].get(key)
                differs = isinstance(slot, torch.Tensor) and isinstance(cast, torch.Tensor) and slot.dtype != cast.dtype
                if differs and not (narrowed and _widens(slot.dtype, cast.dtype)):
                    optimizer.state[param][key] = slot.to(cast.device)

    with ExitStack() as hooks:
        if hasattr(optimizer, "_optimizer_load_state_dict_pre_hooks"):  # a wrapper may never have run Optimizer's __init__
            hooks.enter_context(optimizer.register_load_state_dict_pre_hook(note))
            hooks.enter_context(optimizer.register_load_state_dict_post_hook(undo, prepend=True))
        optimizer.load_state_dict(packed)


def _widens(old: torch.dtype, new: torch.dtype) -> bool:
    return bool(old.is_floating_point and old.itemsize < new.itemsize)


def _bind_slots(binder: "Binder", param: Any, group: dict[str, Any], live: dict[Any, Any], node: "Node", own: bool) -> dict[Any, "Later"]:
    slots = {}
    for key, saved in (node.children or {}).items():
        old = live.get(key)
        reusable = isinstance(old, torch.Tensor) and saved.shape == old.shape and saved.dtype == _torch.to_stored(old.dtype)
        if saved.dtype is None or reusable:
            slots[key] = binder.bind(old if reusable else None, saved, saved.name, in_place=True, own=own)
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
