"""Tells the values in a state apart, and takes its containers apart."""

import copy
import gc
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .state import PerRank

MAX_DEPTH = 100
PLAIN = frozenset({type(None), bool, int, float, str, bytes})

Rebuild = Callable[[dict[Any, Any]], Any]


@contextmanager
def uncollected() -> Iterator[None]:
    """Pauses the cycle collector. Walking a large state makes no cycles, but would set off collections that take longer than it."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def join(name: str, key: Any) -> str:
    return f"{name}.{key}" if name else str(key)


def is_stateful(value: Any) -> bool:
    return callable(getattr(value, "state_dict", None)) and callable(getattr(value, "load_state_dict", None))


def is_sequence(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and not hasattr(value, "_fields")


def split(value: Any) -> tuple[Mapping[Any, Any], Rebuild] | None:
    """Returns a container's children by key or index, and a function that makes a new container of such."""
    if isinstance(value, dict):
        return value, lambda items: refill(copy.copy(value), items)
    if is_sequence(value):
        return dict(enumerate(value)), lambda items: (list if isinstance(value, list) else tuple)(items.values())
    if isinstance(value, tuple):
        return value._asdict(), lambda items: type(value)(**items)  # type: ignore[attr-defined]
    if "jax" in sys.modules and type(value) not in PLAIN:
        from . import _jax

        return _jax.split(value)
    return None


def refill(container: Any, items: dict[Any, Any]) -> Any:
    """Makes a dict or a list hold items."""
    if isinstance(container, list):
        container[:] = items.values()
        return container
    for key in [key for key in container if key not in items]:
        del container[key]
    for key, item in items.items():
        container[key] = item
    return container


def walk(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yields the values within value that are neither plain nor dicts, lists or tuples, with their names."""
    if isinstance(value, PerRank):
        value = value.value
    if isinstance(value, (dict, list, tuple)) and depth <= MAX_DEPTH:
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            if type(child) not in PLAIN:
                yield from walk(child, join(name, key), depth + 1)
    elif type(value) not in PLAIN:
        yield name, value


def is_plain(value: Any) -> bool:
    return next(walk(value), None) is None
