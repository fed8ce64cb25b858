"""Trees: tuples, lists, dicts, dataclasses and layers, nested to any depth.

Anything else is a leaf, but for None, which is an empty tree. An attribute that is not a field is
part of the tree only if it holds a tensor or an array.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from heddle._tensor import Tensor
from heddle._tree import Predicate, holding, split

__all__ = ["leaves", "map", "map_named", "named", "unflatten"]

_holds_arrays = holding(lambda leaf: isinstance(leaf, Tensor | np.ndarray))


def _name(path: tuple[Hashable, ...]) -> str:
    return ".".join(str(key) for key in path)


def map_named(
    function: Callable[..., Any], tree: Any, *others: Any, is_leaf: Predicate | None = None
) -> Any:
    """As `map`, but `function` first takes the leaf's name, such as "layers.0.weight"."""

    def visit(path: tuple[Hashable, ...], node: Any, rest: list[Any]) -> Any:
        own = None if is_leaf is not None and is_leaf(node) else split(node, _holds_arrays)
        if own is None:
            return function(_name(path), node, *rest)
        columns = []
        for other in rest:
            theirs = split(other, lambda _: True)
            if theirs is None or (column := theirs.children_like(own)) is None:
                place = f" at '{_name(path)}'" if path else ""
                raise ValueError(f"the trees differ{place}: {own} and {theirs or type(other)}")
            columns.append(column)
        rows = zip(own.keys(), own.children(), *columns, strict=True)
        return own.rebuilt([visit((*path, key), child, more) for key, child, *more in rows])

    return visit((), tree, list(others))


def map(
    function: Callable[..., Any], tree: Any, *others: Any, is_leaf: Predicate | None = None
) -> Any:
    """A tree like `tree`, of `function(leaf, *whatever the others have in its place)`.

    A node for which `is_leaf` holds is not taken apart.
    """
    return map_named(lambda _, *found: function(*found), tree, *others, is_leaf=is_leaf)


def leaves(tree: Any, *, is_leaf: Predicate | None = None) -> list[Any]:
    """The leaves, in the order in which `map` visits them."""
    found: list[Any] = []
    map(found.append, tree, is_leaf=is_leaf)
    return found


def named(tree: Any, *, is_leaf: Predicate | None = None) -> dict[str, Any]:
    """The leaves by name: the keys, indices and attributes that lead to each, joined by dots."""
    found: dict[str, Any] = {}

    def add(name: str, leaf: Any) -> None:
        if name in found:
            raise ValueError(f"two leaves of the tree have the name '{name}'")
        found[name] = leaf

    map_named(add, tree, is_leaf=is_leaf)
    return found


def unflatten(like: Any, new_leaves: Iterable[Any], *, is_leaf: Predicate | None = None) -> Any:
    """A tree like `like`, with other leaves."""
    given = list(new_leaves)
    if len(given) != (count := len(leaves(like, is_leaf=is_leaf))):
        raise ValueError(f"the tree has {count} leaves, and not {len(given)}")
    remaining = iter(given)
    return map(lambda _: next(remaining), like, is_leaf=is_leaf)
