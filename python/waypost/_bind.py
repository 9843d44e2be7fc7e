"""Pairs a live state with a checkpoint's tree. Nothing is changed until all of it fits."""

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from ._arrays import Array, Context, Refusal, adapter, create
from ._containers import MAX_DEPTH, PLAIN, Rebuild, is_plain, is_stateful, join, refill, split
from ._saved import Node, Rename, Saved
from .errors import MismatchError, UnsupportedError
from .state import PerRank

# Gives a restored value, once the arrays have been filled.
Later = Callable[[], Any]


@dataclass(frozen=True)
class Match:
    """How far a checkpoint may differ from the state. CheckpointManager.restore describes the fields."""

    skip: Sequence[str] = ()
    rename: Rename | None = None
    subset: bool = False
    partial: bool = False
    cast: bool = False


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


class Binder:
    def __init__(self, root: Any, offer: dict[str, Any], match: Match, context: Context, in_place: bool) -> None:
        self.root, self.context = root, context
        self.lenient = bool(match.partial or match.skip)
        self.arrays: list[Array] = []
        self.nodes: list[Node] = []  # that fill them
        self._match = match
        self._saved = Saved(offer, match.rename, [match.skip] if isinstance(match.skip, str) else match.skip)
        self._tied: dict[Hashable, int] = {}
        self._created: dict[int, Later] = {}
        self._missing: list[tuple[str, Hashable]] = []
        self._depth = 0
        self.finish = self.bind(root, self._saved.root, "", in_place=in_place)
        self._check()

    def _check(self) -> None:
        # A tied head is not missing if the checkpoint has what it is tied to.
        missing = [name for name, identity in self._missing if identity not in self._tied and not self._match.partial]
        extra = [] if self._match.subset or self._saved.root.taken else self._saved.root.untaken()
        if missing and extra:
            raise MismatchError(f"it lacks {_some(missing)}, and has {_some(extra)}, which the state lacks; see rename=")
        if missing:
            raise MismatchError(f"it lacks {_some(missing)}; skip= or partial=True leaves them as they are")
        if extra:
            raise MismatchError(f"it has {_some(extra)}, which the state lacks; skip= or subset=True leaves them out")

    def sources(self) -> list[int]:
        """Returns, for each array, the offered tensor that fills it."""
        own = self._saved.own if self._saved.ranks == self.context.world else {}
        return [own.get(node.index, node.index) for node in self.nodes]

    def warnings(self) -> list[str]:
        if self._saved.ranks == self.context.world or not (names := [node.name for node in self.nodes if node.index in self._saved.own]):
            return []
        return [f"{self._saved.ranks} ranks differed in {_some(names)}; on {self.context.world}, waypost restores rank 0's"]

    def refuse(self, name: str, why: str) -> NoReturn:
        raise MismatchError(f"{name!r} {why}")

    def lack(self, live: Any, name: str, identity: Hashable = None) -> Later:
        self._missing.append((name, identity))
        return lambda: live

    def find(self, parent: Node | None, name: str, key: Any) -> Node | None:
        if parent and parent.children and (node := parent.children.get(key)):
            return node
        return self._saved.by_name.get(join(name, key))

    def child(self, live: Any, parent: Node | None, name: str, key: Any, **how: bool) -> Later:
        return self.bind(live, self.find(parent, name, key), join(name, key), **how)

    def bind(self, live: Any, node: Node | None, name: str, in_place: bool, loose: bool = False, own: bool = False) -> Later:
        """Within a state_dict (loose), the checkpoint decides the structure. own says that live is inside a PerRank."""
        if self._saved.skips(name):
            return lambda: live
        if node and node.per_rank and self._saved.ranks != self.context.world:
            why = f"has a value for each of {self._saved.ranks} ranks, and now there are {self.context.world}"
            self.refuse(name, f"{why}; to go on without it, pass skip=[{name!r}]")
        try:
            if describe := adapter(type(live)):  # type: ignore[arg-type]
                return self._bind_array(live, describe(live, self.context, False), node, name, in_place, loose)
            if (depth := self._depth) > MAX_DEPTH:
                raise Refusal(f"it is nested more than {MAX_DEPTH} deep, or contains itself")
            self._depth += 1
            later = self._bind_other(live, node, name, in_place, loose, own)
            self._depth = depth
            return later
        except Refusal as refusal:
            raise UnsupportedError(f"cannot restore {name[:200]!r}: {refusal}") from None

    def _bind_other(self, live: Any, node: Node | None, name: str, in_place: bool, loose: bool, own: bool) -> Later:
        if type(live) in PLAIN:
            return self._create(node, own) if node else self.lack(live, name)
        if isinstance(live, PerRank):
            value, holder = self.bind(live.value, node, name, in_place, loose, own=True), live if in_place else PerRank(None)
            return lambda: _assign(holder, value())
        if "torch" in sys.modules and type(live) is not dict:
            from . import _modules, _optimizers

            if isinstance(live, sys.modules["torch"].nn.Module):
                return _modules.bind_module(self, live, node, name)
            if optimizer := _optimizers.as_optimizer(live):
                return _optimizers.bind_optimizer(self, live, optimizer, node, name, own)
        if is_stateful(live):
            return self.through_state_dict(live, live.state_dict(), node, name, own)
        if parts := split(live):
            return self._bind_container(live, *parts, node, name, in_place, loose, own)
        raise Refusal(f"a {type(live).__module__}.{type(live).__qualname__} cannot be stored")

    def through_state_dict(self, live: Any, state_dict: Any, node: Node | None, name: str, own: bool) -> Later:
        state = self.bind(state_dict, node, name, in_place=False, loose=True, own=own)
        return lambda: _load(live, state())

    def _bind_container(
        self, live: Any, items: Mapping[Any, Any], rebuild: Rebuild, node: Node | None, name: str, in_place: bool, loose: bool, own: bool
    ) -> Later:
        replaceable = loose or is_plain(live) and bool(name or not live)
        fixed = not isinstance(live, (dict, list, tuple)) or hasattr(live, "_fields")
        keys = list(items)
        if node and fixed and not keys and node.plain() in (None, {}) and node.dtype is None:
            node.taken = True  # Orbax has None for an empty node, such as Optax's EmptyState
            return lambda: live
        if node and replaceable and (node.children is None or not fixed and not isinstance(live, node.container)):
            return self._create(node, own)
        if node and node.children is not None and not fixed and (replaceable or isinstance(live, list) and node.container is list):
            keys = list(node.children) + [key for key in keys if key not in node.children and self._saved.skips(join(name, key))]
        if node is None and not keys:
            return lambda: live
        values = {key: self.child(items.get(key), node, name, key, in_place=in_place, loose=loose, own=own) for key in keys}
        if in_place and isinstance(live, (dict, list)):
            return lambda: refill(live, {key: value() for key, value in values.items()})
        return lambda: rebuild({key: value() for key, value in values.items()})

    def _bind_array(self, live: Any, array: Array, node: Node | None, name: str, in_place: bool, loose: bool) -> Later:
        if in_place and array.immutable():
            raise Refusal("JAX arrays are immutable; use `step, state = manager.load(template)`")
        if node is None:
            return self.lack(live, name, array.identity if in_place else ())
        kind = array.kind
        if node.dtype != kind.dtype or node.shape != kind.shape:
            if (loose or node.per_rank) and not array.sharded():
                return self._create(node, True)
            if node.dtype is None:
                self.refuse(name, "is a tensor in the state and not in the checkpoint")
            if node.shape != kind.shape:
                self.refuse(name, f"has shape {kind.shape} in the state and {node.shape} in the checkpoint")
            if not self._match.cast:
                self.refuse(name, f"is {kind.dtype} in the state and {node.dtype} in the checkpoint; cast=True converts it")
        if not in_place and not (loose and array.sharded()):
            return self.fill(array.blank(), node, name)
        if array.identity is None:
            return self.fill(array, node, name)
        first = self._tied.setdefault(array.identity, len(self.arrays))
        if first == len(self.arrays):
            return self.fill(array, node, name)
        if self.nodes[first].index != node.index:
            self.refuse(name, f"and {self.nodes[first].name!r} are tied in the state and not in the checkpoint")
        node.taken = True
        return array.value

    def fill(self, array: Array, node: Node, name: str) -> Later:
        node.taken = True
        self.arrays.append(array)
        self.nodes.append(node)
        return array.value

    def _create(self, node: Node, own: bool) -> Later:
        """Makes whatever was saved at node."""
        if node.per_rank and not own:
            return self.bind(PerRank(None), node, node.name, in_place=False)
        node.taken = True
        if node.children is not None:
            values = {key: self.bind(None, child, child.name, in_place=False, own=own) for key, child in node.children.items()}
            return lambda: node.build({key: value() for key, value in values.items()})
        if node.dtype is None:
            return lambda: node.value
        if node.index not in self._created:
            array = create(self._saved.flavours.get(node.index, ""), node.dtype, node.shape, self.context)
            self._created[node.index] = self.fill(array, node, node.name)
        return self._created[node.index]


def _assign(holder: PerRank[Any], value: Any) -> PerRank[Any]:
    holder.value = value
    return holder


def _load(stateful: Any, state: Any) -> Any:
    stateful.load_state_dict(state)
    return stateful
