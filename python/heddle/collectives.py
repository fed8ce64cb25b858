"""Communication along a named axis, in the body of a `shard_map` or of a `vmap`.

`x` may be a tree. A gradient taken inside that body is of the sum of all the members' outputs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from heddle import _native
from heddle._tensor import Tensor
from heddle._tree import Nest

__all__ = [
    "all_gather",
    "all_to_all",
    "axis_index",
    "axis_size",
    "pmax",
    "pmean",
    "pmin",
    "ppermute",
    "psum",
    "psum_scatter",
]


def _each(collective: Callable[..., Tensor], x: Any, *details: Any) -> Any:
    nest = Nest(x)
    return nest.with_operands([collective(leaf, *details) for leaf in nest.operands])


def _reduced(collective: Callable[..., Tensor], x: Any, axes: str | Sequence[str]) -> Any:
    for axis in [axes] if isinstance(axes, str) else axes:
        x = _each(collective, x, axis)
    return x


def axis_size(axis: str) -> int:
    """How many members the axis has."""
    return _native.axis_size(axis)


def axis_index(axis: str) -> Tensor:
    """This member's position along the axis, as `int32`."""
    return _native.axis_index(axis)


def psum(x: Any, axis: str | Sequence[str]) -> Any:
    """The sum over the members of one axis, or of several."""
    return _reduced(_native.psum, x, axis)


def pmean(x: Any, axis: str | Sequence[str]) -> Any:
    """The mean over the members of one axis, or of several."""
    return _reduced(_native.pmean, x, axis)


def pmax(x: Any, axis: str | Sequence[str]) -> Any:
    """The maximum over the members of one axis, or of several."""
    return _reduced(_native.pmax, x, axis)


def pmin(x: Any, axis: str | Sequence[str]) -> Any:
    """The minimum over the members of one axis, or of several."""
    return _reduced(_native.pmin, x, axis)


def all_gather(x: Any, axis: str, dim: int = 0) -> Any:
    """All the members' tensors, joined along `dim`."""
    return _each(_native.all_gather, x, axis, dim)


def psum_scatter(x: Any, axis: str, dim: int = 0) -> Any:
    """This member's part of `psum`, which is cut evenly along `dim`."""
    return _each(_native.psum_scatter, x, axis, dim)


def all_to_all(x: Any, axis: str, split_dim: int, concat_dim: int) -> Any:
    """Sends each member its part along `split_dim`, and joins what arrives along `concat_dim`."""
    return _each(_native.all_to_all, x, axis, split_dim, concat_dim)


def ppermute(x: Any, axis: str, pairs: Iterable[tuple[int, int]]) -> Any:
    """Sends `x` along each (source, destination). A member that gets nothing has zeros."""
    return _each(_native.ppermute, x, axis, list(pairs))
