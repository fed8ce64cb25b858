"""The calls that place or detach a tensor, extended to trees of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from heddle import _native, _tensor, tree
from heddle._native import Layout, Mesh
from heddle._strings import or_strings
from heddle._tensor import Device, Operand, Tensor

T = TypeVar("T")


def is_array(node: object) -> bool:
    """Whether it stands for one tensor: nested lists of numbers are an array, and not a tree."""
    if type(node) in (list, tuple):
        items: Any = node
        return all(isinstance(x, int | float | np.generic) or _is_row(x) for x in items)
    return isinstance(node, Tensor)


def _is_row(node: object) -> bool:
    return type(node) in (list, tuple) and is_array(node)


def _placed(place: Callable[[Any, Any], Tensor], x: Any, where: Any) -> Any:
    if isinstance(where, Layout | Mesh):
        if isinstance(x, Tensor):
            return place(x, where)
        return tree.map(lambda leaf: place(leaf, where), x, is_leaf=is_array)
    return tree.map(place, x, where, is_leaf=is_array)


@overload
def relayout(x: Operand, layout: Layout) -> Tensor: ...
@overload
def relayout(x: T, layout: Any) -> T: ...
def relayout(x: Any, layout: Any) -> Any:
    """The same values in any layout, on any mesh. A tree takes one layout, or a tree of them."""
    return _placed(or_strings(_native.relayout), x, layout)


@overload
def copy_to_mesh(x: Operand, target: Device) -> Tensor: ...
@overload
def copy_to_mesh(x: T, target: Any) -> T: ...
def copy_to_mesh(x: Any, target: Any) -> Any:
    """Copies to a layout, or to a mesh, where it keeps the splits whose axes that has too.

    A tree takes one target, or a tree of them.
    """
    return _placed(or_strings(_tensor.copy_to_mesh), x, target)


@overload
def distribute(array: ArrayLike | Tensor, layout: Layout) -> Tensor: ...
@overload
def distribute(array: Any, layout: Any) -> Any: ...
def distribute(array: Any, layout: Any) -> Any:
    """Copies each local device's part out of an array that every process has in full.

    A tree takes one layout, or a tree of them. With one layout, a plain list or tuple is an array.
    """
    if isinstance(layout, Layout) and type(array) in (list, tuple):
        return or_strings(_tensor.distribute)(array, layout)
    return _placed(or_strings(_tensor.distribute), array, layout)


@overload
def stop_gradient(x: Operand) -> Tensor: ...
@overload
def stop_gradient(x: T) -> T: ...
def stop_gradient(x: Any) -> Any:
    """The same tensor, or tree of tensors, through which no gradient flows."""
    return tree.map(_native.stop_gradient, x, is_leaf=is_array)
