"""Nests of tuples, lists, dicts, dataclasses and sparse tensors, taken apart and put together."""

import dataclasses
import functools
import itertools
import types
from collections import OrderedDict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from heddle._numbers import TracedNumber
from heddle._sparse import SparseTensor
from heddle._tensor import Tensor

# None for a leaf, or else a type, what else a node of that type needs, the names of the attributes
# that are its last children, and its children.
Structure = tuple[type, Hashable, tuple[str | None, ...], tuple[Any, ...]] | None
Predicate = Callable[[Any], bool]


class Attributes(types.SimpleNamespace):
    """A leaf that carries a node's attributes which are neither fields nor children."""


@dataclasses.dataclass(eq=False, repr=False)
class Record:
    """A node with no fields. Its attributes that hold float tensors are children for every use."""


@functools.lru_cache(maxsize=1024)
def _has_slots(kind: Any) -> bool:
    return any(vars(base).get("__slots__") for base in kind.__mro__)


@functools.lru_cache(maxsize=1024)
def _fields(kind: Any) -> tuple[str, ...] | None:
    if not dataclasses.is_dataclass(kind):
        return None
    return tuple(field.name for field in dataclasses.fields(kind))


def _attributes(node: object) -> dict[str, Any]:
    kind: Any = type(node)
    if kind in (tuple, list, dict, SparseTensor):
        return {}
    # A dict that is its own __dict__ has only items.
    own = getattr(node, "__dict__", {})
    state = object.__getstate__(node) if _has_slots(kind) else None
    return {**(own if own is not node else {}), **(state[1] if isinstance(state, tuple) else {})}


def _items(tree: Any) -> tuple[Hashable, Iterable[Any]] | None:
    """What a node needs besides its type, and its children but for attributes. None for a leaf."""
    kind: Any = type(tree)
    if kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return None, tree
    if issubclass(kind, dict):
        if kind is dict:
            return (tuple(tree), None, False), tree.values()
        factory = tree.default_factory if hasattr(kind, "default_factory") else None
        return (tuple(tree), factory, getattr(tree, "__dict__", None) is tree), tree.values()
    if kind is SparseTensor:
        return (tree.shape, tree.layout), (tree.indices, tree.values)
    return (None, ()) if tree is None or _fields(kind) is not None else None


def holding(is_wanted: Predicate) -> Predicate:
    """Tells whether a value is a nest, without cycles, of which a leaf `is_wanted`."""

    def search(tree: Any, path: tuple[int, ...]) -> bool | None:
        if id(tree) in path:
            return None
        items = _items(tree)
        if items is None:
            return is_wanted(tree)
        children = (*items[1], *_attributes(tree).values())
        found = {search(child, (*path, id(tree))) for child in children}
        return None if None in found else True in found

    return lambda tree: bool(search(tree, ()))


_holds_operands = holding(lambda leaf: issubclass(type(leaf), Tensor | TracedNumber))
_holds_weights = holding(lambda leaf: isinstance(leaf, Tensor) and leaf.dtype.kind not in "biu")


def flatten(
    tree: Any, leaves: list[Any], takes: Predicate = _holds_operands, opaque: Container[int] = ()
) -> Structure:
    """Appends the leaves, among which None is not, and the nodes whose ids are `opaque` are.

    A dataclass's fields are children. So are the other attributes of a node that `takes` accepts.
    """
    kind = type(tree)
    if kind is tuple:
        return kind, None, (), tuple([flatten(x, leaves, takes, opaque) for x in tree])
    if kind is Tensor or id(tree) in opaque or (items := _items(tree)) is None:
        leaves.append(tree)
        return None
    detail, children = items
    names: tuple[str | None, ...] = ()
    if kind is not dict and (attributes := _attributes(tree)):
        named = _named_children(kind, attributes, takes)
        names, children = tuple(named), (*children, *named.values())
    nodes = tuple([flatten(x, leaves, takes, opaque) for x in children]) if children else ()
    return kind, detail, names, nodes


def _named_children(kind: type, rest: dict[Any, Any], takes: Predicate) -> dict[str | None, Any]:
    fields = _fields(kind) or ()
    if fields == tuple(rest):
        return rest
    named: dict[str | None, Any] = {name: rest.pop(name) for name in fields if name in rest}
    for name in sorted(rest):
        if takes(rest[name]) or (issubclass(kind, Record) and _holds_weights(rest[name])):
            named[name] = rest.pop(name)
    if rest:
        named[None] = Attributes(**rest)
    return named


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind: Any
    detail: Any
    kind, detail, names, nodes = structure
    children = [next(leaves) if node is None else unflatten(node, leaves) for node in nodes]
    if kind is tuple or kind is list:
        return kind(children)
    if kind is type(None):
        return None
    if kind is SparseTensor:
        return SparseTensor.from_parts(*children, *detail)
    # The contents have been through the constructor once already.
    count = len(children) - len(names)
    if issubclass(kind, dict):
        keys, factory, is_own_dict = detail
        if kind is dict:
            return dict(zip(keys, children, strict=True))
        instance = kind.__new__(kind)
        if factory is not None:
            instance.default_factory = factory
        if is_own_dict:
            object.__setattr__(instance, "__dict__", instance)
        _set_items(instance, dict(zip(keys, children, strict=False)))
    elif issubclass(kind, tuple):
        instance = tuple.__new__(kind, children[:count])
    else:
        instance = object.__new__(kind)
    for name, child in zip(names, children[count:], strict=True):
        _set_attributes(instance, vars(child) if name is None else {name: child})
    return instance


class Node(NamedTuple):
    """One level of a nest, with the key of each child."""

    kind: type
    detail: Hashable
    items: dict[Any, Any]
    attributes: dict[str, Any]
    rest: Attributes | None

    def keys(self) -> list[Any]:
        return [*self.items, *self.attributes]

    def children(self) -> list[Any]:
        return [*self.items.values(), *self.attributes.values()]

    def children_like(self, other: "Node") -> list[Any] | None:
        """Those that stand where the children of `other` do, or None if the two differ."""
        if self.kind is not other.kind or self.items.keys() != other.items.keys():
            return None
        if not self.attributes.keys() >= other.attributes.keys():
            return None
        return [self.items[k] for k in other.items] + [self.attributes[k] for k in other.attributes]

    def rebuilt(self, children: list[Any]) -> Any:
        names: tuple[str | None, ...] = tuple(self.attributes)
        if self.rest is not None:
            names, children = (*names, None), [*children, self.rest]
        return unflatten((self.kind, self.detail, names, (None,) * len(children)), iter(children))

    def __str__(self) -> str:
        return f"{self.kind.__name__} of {self.keys()}"


def split(tree: Any, takes: Predicate) -> Node | None:
    """None for a leaf, which here a sparse tensor is too."""
    kind = type(tree)
    if kind is SparseTensor or (items := _items(tree)) is None:
        return None
    detail, children = items
    keys = tree if issubclass(kind, dict) else getattr(kind, "_fields", None) or itertools.count()
    named: dict[Any, Any] = _named_children(kind, _attributes(tree), takes)
    rest = named.pop(None, None)
    return Node(kind, detail, dict(zip(keys, children, strict=False)), named, rest)


def _set_items(node: Any, items: Any) -> None:
    if isinstance(node, list):
        node[:] = items
        return
    base: Any = OrderedDict if isinstance(node, OrderedDict) else dict
    base.clear(node)
    for key, item in items.items():
        base.__setitem__(node, key, item)


def _set_attributes(node: object, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        if type(getattr(type(node), name, None)) is types.MemberDescriptorType:
            object.__setattr__(node, name, value)
        else:
            vars(node)[name] = value


def _leaves_like(structure: Structure, tree: Any) -> list[Any] | None:
    """The leaves of `tree` if it has this structure, whatever the order of its dicts' keys."""
    leaves: list[Any] = []
    found = flatten(tree, leaves)
    if found == structure:
        return leaves
    if found is None or structure is None or (found[0], found[2]) != (structure[0], structure[2]):
        return None
    kind, detail, names, nodes = structure
    if isinstance(tree, dict) and isinstance(detail, tuple) and set(detail[0]) == set(tree):
        children = [tree[key] for key in detail[0]]
    elif issubclass(kind, tuple | list) and len(tree) + len(names) == len(nodes):
        children = list(tree)
    else:
        return None
    children += _named_children(kind, _attributes(tree), _holds_operands).values()
    parts = [_leaves_like(node, child) for node, child in zip(nodes, children, strict=True)]
    return None if any(part is None for part in parts) else [x for p in parts for x in p or ()]


def _are_equal(first: Attributes, second: Attributes) -> bool:
    try:
        return first == second
    except ValueError:  # Arrays that are not the same object.
        return False


class Nest:
    """The operands in a nest, for a loop, a branch or a gradient to replace."""

    def __init__(self, tree: Any, takes: Predicate = _holds_operands) -> None:
        self._leaves: list[Any] = []
        self._structure = flatten(tree, self._leaves, takes)
        self.operands = [leaf for leaf in self._leaves if type(leaf) is not Attributes]

    def with_operands(self, operands: Iterable[Any]) -> Any:
        given = iter(operands)
        leaves = [leaf if type(leaf) is Attributes else next(given) for leaf in self._leaves]
        return unflatten(self._structure, iter(leaves))

    def operands_of(self, tree: Any, complaint: str) -> list[Any]:
        """Those of a nest that differs in nothing else."""
        leaves = _leaves_like(self._structure, tree)
        if leaves is None:
            raise ValueError(complaint)
        for own, other in zip(self._leaves, leaves, strict=True):
            if type(own) is Attributes and not _are_equal(own, other):
                raise ValueError(f"{complaint}: {own} and {other} differ, and are not fields")
        return [leaf for leaf in leaves if type(leaf) is not Attributes]


def nodes_of(tree: Any, takes: Predicate) -> list[Any]:
    """The nodes whose identity matters, in an order that follows from the structure."""
    items = _items(tree)
    if items is None or tree is None or type(tree) is SparseTensor:
        return []
    named = _named_children(type(tree), _attributes(tree), takes)
    nodes = [] if type(tree) is tuple else [tree]
    return nodes + [node for x in (*items[1], *named.values()) for node in nodes_of(x, takes)]


class Change(NamedTuple):
    """What has been done to one node."""

    items: Any  # All of a list's or a dict's, or None if they are as they were.
    attributes: dict[str, Any]
    deleted: list[str]

    def repeat_on(self, node: Any) -> None:
        if self.items is not None:
            _set_items(node, self.items)
        _set_attributes(node, self.attributes)
        for name in self.deleted:
            object.__delattr__(node, name)


class Snapshot:
    """The children of one node at one time."""

    def __init__(self, node: Any) -> None:
        self._node = node
        is_dict = isinstance(node, dict)
        self._items: Any = dict(node) if is_dict else [*node] if isinstance(node, list) else []
        self._objects = [*self._items, *(node.values() if is_dict else ())]
        self._attributes = _attributes(node)

    def change(self) -> Change | None:
        """Since then."""
        now, before = Snapshot(self._node), self._attributes
        has_same_items = list(map(id, now._objects)) == list(map(id, self._objects))
        attributes = {
            name: value
            for name, value in now._attributes.items()
            if name not in before or before[name] is not value
        }
        deleted = [name for name in before if name not in now._attributes]
        if has_same_items and not attributes and not deleted:
            return None
        return Change(None if has_same_items else now._items, attributes, deleted)
