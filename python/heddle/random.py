"""Random tensors with no hidden state.

An element follows from the seed and its row-major position alone, so no mesh or layout changes it.
A seed is an integer, or a tensor of one. Another seed does not compile anything again.
"""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import DTypeLike

from heddle._arrays import integers as _integers
from heddle._native import Layout, layers
from heddle._tensor import Operand, Tensor


def fold(seed: Operand, data: Operand) -> Tensor:
    """An independent seed for each integer in `data`, such as a step or the index of a layer."""
    return layers.fold(seed, data)


def uniform(
    seed: Operand,
    shape: int | Sequence[int] = (),
    low: Operand = 0.0,
    high: Operand = 1.0,
    *,
    dtype: DTypeLike | None = None,
    layout: Layout | None = None,
) -> Tensor:
    """In [low, high)."""
    return layers.uniform(seed, _integers(shape), low, high, dtype, layout)


def normal(
    seed: Operand,
    shape: int | Sequence[int] = (),
    mean: Operand = 0.0,
    deviation: Operand = 1.0,
    *,
    dtype: DTypeLike | None = None,
    layout: Layout | None = None,
) -> Tensor:
    """From the normal distribution. `mean` and `deviation` are broadcast to `shape`."""
    return layers.normal(seed, _integers(shape), mean, deviation, dtype, layout)


def integers(
    seed: Operand,
    shape: int | Sequence[int],
    low: Operand,
    high: Operand,
    *,
    dtype: DTypeLike | None = None,
    layout: Layout | None = None,
) -> Tensor:
    """In [low, high)."""
    return layers.integers(seed, _integers(shape), low, high, dtype, layout)


def bernoulli(
    seed: Operand,
    shape: int | Sequence[int] = (),
    probability: Operand = 0.5,
    *,
    dtype: DTypeLike | None = None,
    layout: Layout | None = None,
) -> Tensor:
    """True, or 1, with `probability`, which is broadcast to `shape`."""
    return layers.bernoulli(seed, _integers(shape), probability, dtype, layout)


def permutation(
    seed: Operand, count: int, *, dtype: DTypeLike | None = None, layout: Layout | None = None
) -> Tensor:
    """0 to `count` - 1, shuffled."""
    return layers.permutation(seed, count, dtype, layout)


def dropout(seed: Operand, x: Operand, rate: Operand) -> Tensor:
    """Zeroes each element with probability `rate`, and scales the others to keep the mean."""
    return layers.dropout(seed, x, rate)
