"""PyTorch's modules, by the names that they have without wrappers."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ._arrays import Context
from ._containers import join

if TYPE_CHECKING:
    from ._bind import Binder, Later
    from ._saved import Node

_WRAPPERS = (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)
_MARKS = ("_orig_mod.", "_checkpoint_wrapped_module.")


class Buffer:
    """A module's buffer, such as a batch norm's mean. Ranks may differ in it."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor


def is_foreign(code: Any) -> bool:
    """Says whether a method or a hook is other than PyTorch's own."""
    return not (getattr(getattr(code, "hook", code), "__module__", None) or "").startswith("torch.")


def unwrapper(module: torch.nn.Module) -> Callable[[str], str]:
    """Returns a function that takes the wrappers out of the names within module."""
    inner = [join(name, "module.") for name, child in module.named_modules() if isinstance(child, _WRAPPERS)]
    prefixes = [unmarked(prefix) for prefix in reversed(inner)]

    def unwrap(name: str) -> str:
        name = unmarked(name)
        for prefix in prefixes:
            if name.startswith(prefix):
                name = prefix.removesuffix("module.") + name.removeprefix(prefix)
        return name

    return unwrap


def unmarked(name: str) -> str:
    return name.replace(_MARKS[0], "").replace(_MARKS[1], "")


def module_state(module: torch.nn.Module, context: Context) -> dict[str, Any]:
    state, unwrap = module.state_dict(keep_vars=True), unwrapper(module)
    buffers = {id(b) for b in module.buffers() if type(b) is torch.Tensor} if context.world > 1 else set()
    return {unwrap(name): Buffer(value) if id(value) in buffers else value for name, value in state.items()}


def bind_module(binder: "Binder", module: torch.nn.Module, node: "Node | None", name: str) -> "Later":
    state, unwrap = module.state_dict(keep_vars=True), unwrapper(module)
    own = {id(tensor) for tensors in (module.parameters(), module.buffers()) for tensor in tensors}
    values = {
        key: binder.child(value, node, name, unwrap(key), loose=key.endswith("_extra_state"), in_place=True) for key, value in state.items()
    }

    def finish() -> Any:
        # The module's own tensors are filled already. A hook may have made others up, or want to hear of the load.
        if not own.issuperset(map(id, state.values())) or is_foreign(module.load_state_dict) or any(map(_listens, module.modules())):
            state.update((key, value()) for key, value in values.items())
            module.load_state_dict(state)
        return module

    return finish


def _listens(module: torch.nn.Module) -> bool:
    hooks = [*module._load_state_dict_pre_hooks.values(), *module._load_state_dict_post_hooks.values()]
    return any(map(is_foreign, [module._load_from_state_dict, *hooks]))
