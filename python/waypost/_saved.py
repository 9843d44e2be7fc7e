"""A checkpoint's tree as the agent offers it, with the caller's renames and skips applied."""

import base64
import fnmatch
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from ._arrays import Shape
from ._containers import join
from ._encode import FLAVOURS

Rename = Mapping[str, str] | Callable[[str], str]

# Ends the key under which the agent saves each rank's own copy of a module's buffer, if they differ.
_OWN = ":by_rank"


class Node:
    """A saved container (it has children), tensor (it has a dtype) or plain value."""

    __slots__ = ("children", "container", "dtype", "index", "name", "per_rank", "shape", "taken", "value")
    container: type
    index: int
    shape: Shape

    def __init__(self, name: str, per_rank: bool = False) -> None:
        self.name, self.per_rank, self.taken, self.shape = name, per_rank, False, ()
        self.children: dict[Any, Node] | None = None
        self.dtype: str | None = None
        self.value: Any = None

    def build(self, items: dict[Any, Any]) -> Any:
        return items if self.container is dict else self.container(items.values())

    def plain(self) -> Any:
        return self.value if self.children is None else self.build({key: child.plain() for key, child in self.children.items()})

    def take(self, key: Any) -> None:
        if self.children and key in self.children:
            self.children[key].taken = True

    def all(self) -> Iterator["Node"]:
        yield self
        for child in (self.children or {}).values():
            yield from child.all()

    def untaken(self) -> list[str]:
        """Returns the names of the leaves that nothing has taken."""
        if self.children is None:
            return [self.name]
        return [name for child in self.children.values() if not child.taken for name in child.untaken()]


class Saved:
    def __init__(self, offer: dict[str, Any], rename: Rename | None, skip: Sequence[str]) -> None:
        self.ranks: int = offer["ranks"]
        self.own: dict[int, int] = {}  # the tensor with each rank's copy, for a buffer's
        self._offer = offer
        self._kinds = [(kind["dtype"], tuple(kind["shape"]), kind["layout"]["kind"] == "per-rank") for kind in offer["kinds"]]
        self._skip = re.compile("|".join(fnmatch.translate(glob) for name in skip for glob in (name, name + ".*"))) if skip else None
        self.root = self._decode(offer["tree"], "", False)
        if rename or skip:
            moved: dict[Any, Node] = {}
            self._edit(self.root, _renamer(rename), moved)
            (self.root.children if self.root.children is not None else {}).update(moved)

    def skips(self, name: str) -> bool:
        return self._skip is not None and self._skip.match(name) is not None

    @cached_property
    def by_name(self) -> dict[str, Node]:
        """Finds a value whose path is nested otherwise than the state's: {"a.b": x} is {"a": {"b": x}}."""
        return {node.name: node for node in self.root.all()}

    @cached_property
    def flavours(self) -> dict[int, str]:
        runs = [run.rpartition("*") for run in (self._offer["metadata"] or {}).get(FLAVOURS, "").split(",")]
        added = set(self.own.values())
        indexes = [index for index in range(len(self._offer["tensors"])) if index not in added]
        flavours = [flavour for flavour, _, n in runs if n.isdecimal() for _ in range(min(int(n), len(indexes)))]
        return dict(zip(indexes, flavours, strict=True)) if len(flavours) == len(indexes) else {}

    def _decode(self, tree: Any, name: str, per_rank: bool) -> Node:
        node = Node(name, per_rank)
        if type(tree) is list:
            return self._fill(node, list, enumerate(tree))
        if type(tree) is not dict:
            node.value = tree
            return node
        ((tag, body),) = tree.items()
        if tag == "per_rank" and str(body) in self._offer["values"]:
            return self._decode(self._offer["values"][str(body)], name, True)
        if tag in ("tensor", "per_rank"):
            node.index = body
            node.dtype, node.shape, node.per_rank = self._kinds[self._offer["tensors"][body]]
        elif tag == "dict":
            keys = (key if type(key) is str else self._decode(key, "", False).plain() for key in body[::2])
            self._fill(node, dict, zip(keys, body[1::2], strict=True))
        elif tag == "map":
            self._fill(node, dict, body.items())
        elif tag == "tuple":
            self._fill(node, tuple, enumerate(body))
        else:
            node.value = _SCALARS[tag](body)
        return node

    def _fill(self, node: Node, container: type, items: Any) -> Node:
        node.container = container
        node.children = {key: self._decode(tree, join(node.name, key), node.per_rank) for key, tree in items}
        for key, child in [item for item in node.children.items() if item[1].per_rank and item[1].dtype]:
            if type(key) is str and key.endswith(_OWN) and (buffer := node.children.get(key.removesuffix(_OWN))) and buffer.dtype:
                self.own[buffer.index] = child.index
                del node.children[key]
        # A PerRank container that holds arrays is stored as per-rank leaves.
        node.per_rank |= bool(node.name and node.children) and all(child.per_rank for child in node.children.values())
        return node

    def _edit(self, node: Node, rename: Callable[[str], str], moved: dict[Any, Node]) -> None:
        """Renames and skips below node. What leaves its parent goes to moved, by its whole name."""
        children: dict[Any, Node] = {}
        prefix = join(node.name, "")
        for key, child in (node.children or {}).items():
            was, child.name = child.name, rename(child.name)
            if not child.name or self.skips(child.name) or self.skips(was):
                continue
            self._edit(child, rename, moved)
            home = children if child.name.startswith(prefix) else moved
            if child.name != join(node.name, key):
                key = child.name.removeprefix(prefix)
            if key in home:
                raise ValueError(f"rename gives two saved values the name {child.name!r}")
            home[key] = child
        if node.children is not None:
            node.children = children


def _text(body: str) -> str:
    raw = base64.b64decode(body)
    try:
        return raw.decode(errors="surrogatepass")
    except UnicodeDecodeError:
        return raw.decode(errors="surrogateescape")


_SCALARS: dict[str, Callable[[str], Any]] = {"bytes": base64.b64decode, "text": _text, "float": float, "int": lambda body: int(body, 16)}


def _renamer(rename: Rename | None) -> Callable[[str], str]:
    if callable(rename):
        return rename
    prefixes = sorted((rename or {}).items(), key=lambda item: -len(item[0]))

    def by_prefix(name: str) -> str:
        for old, new in prefixes:
            if name == old or name.startswith(old + "."):
                return new + name.removeprefix(old)
        return name

    return by_prefix
