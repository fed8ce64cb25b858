"""Nests of tuples, lists, dicts, dataclasses and sparse tensors, taken apart and put together."""

import dataclasses
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from heddle._sparse import SparseTensor
from heddle._tensor import Tensor

# None for a leaf, or else a type, what else a node of that type needs, and its children.
Structure = tuple[type, Hashable, tuple[Any, ...]] | None


def flatten(tree: Any, leaves: list[Any]) -> Structure:
    """Appends the leaves, among which None is not."""
    kind = type(tree)
    detail: Hashable = None
    children: Iterable[Any]
    if kind is Tensor:
        leaves.append(tree)
        return None
    if kind is tuple or kind is list or (isinstance(tree, tuple) and hasattr(tree, "_fields")):
        children = tree
    elif isinstance(tree, dict):
        detail, children = (tuple(tree), getattr(tree, "default_factory", None)), tree.values()
    elif tree is None:
        children = ()
    elif kind is SparseTensor:
        detail, children = (tree.shape, tree.layout), (tree.indices, tree.values)
    elif dataclasses.is_dataclass(kind):
        names = tuple(field.name for field in dataclasses.fields(kind))
        detail, children = names, [getattr(tree, name) for name in names]
    else:
        leaves.append(tree)
        return None
    return kind, detail, tuple([flatten(child, leaves) for child in children])


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind: Any
    detail: Any
    kind, detail, nodes = structure
    children = [next(leaves) if node is None else unflatten(node, leaves) for node in nodes]
    if kind is tuple or kind is list:
        return kind(children)
    if issubclass(kind, dict):
        keys, factory = detail
        entries = dict(zip(keys, children, strict=True))
        if kind is dict:
            return entries
        other = kind()
        if factory is not None:
            other.default_factory = factory
        other.update(entries)
        return other
    if kind is type(None):
        return None
    if kind is SparseTensor:
        return SparseTensor.from_parts(*children, *detail)
    if issubclass(kind, tuple):
        return kind(*children)
    # The fields have been through the constructor once already.
    instance = object.__new__(kind)
    for name, child in zip(detail, children, strict=True):
        object.__setattr__(instance, name, child)
    return instance


def leaves_like(structure: Structure, tree: Any) -> list[Any] | None:
    """The leaves of `tree` if it has this structure, whatever the order of its dicts' keys."""
    leaves: list[Any] = []
    found = flatten(tree, leaves)
    if found == structure:
        return leaves
    if found is None or structure is None or found[0] is not structure[0]:
        return None
    kind, detail, nodes = structure
    if isinstance(tree, dict) and isinstance(detail, tuple) and set(detail[0]) == set(tree):
        children = [tree[key] for key in detail[0]]
    elif issubclass(kind, tuple | list) and len(tree) == len(nodes):
        children = tree
    else:
        return None
    parts = [leaves_like(node, child) for node, child in zip(nodes, children, strict=True)]
    return None if any(part is None for part in parts) else [x for p in parts for x in p or ()]
