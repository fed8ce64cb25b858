"""The operations of neural networks. Channels come last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from heddle._arrays import integers as _integers
from heddle._native import layers
from heddle._tensor import Operand, Tensor, asarray

Sizes: TypeAlias = int | Sequence[int]
"""One for all spatial dimensions, or one for each."""
Padding: TypeAlias = Literal["valid", "same"] | int | Sequence[int | tuple[int, int]]
"""None, enough for ceil(size / stride) results, or the elements before and after each dimension."""


def _listed(sizes: Sizes | None) -> list[int]:
    return [] if sizes is None else _integers(sizes)


def _pairs(padding: Padding) -> list[tuple[int, int]] | None:
    if isinstance(padding, str):
        if padding not in ("valid", "same"):
            raise ValueError(f"padding is 'valid', 'same' or numbers, not {padding!r}")
        return None if padding == "same" else []
    sides: Sequence[Any] = padding if isinstance(padding, Sequence) else [padding]
    pairs: list[Any] = [side if isinstance(side, Sequence) else (side, side) for side in sides]
    return pairs


def widened(x: Operand) -> Tensor:
    """Integers and 16-bit floats in float32."""
    tensor = x if isinstance(x, Tensor) else asarray(x)
    is_wide = tensor.dtype.kind in "fc" and tensor.dtype.itemsize >= 4
    return tensor if is_wide else tensor.astype(np.float32)


def einsum(subscripts: str, *operands: Operand) -> Tensor:
    """NumPy's einsum. Operands are multiplied in pairs, the pair with the smallest result first."""
    return layers.einsum(subscripts, operands)


def relu(x: Operand) -> Tensor:
    """max(x, 0)."""
    return layers.relu(x)


def sigmoid(x: Operand) -> Tensor:
    """1 / (1 + exp(-x))."""
    return layers.sigmoid(x)


def silu(x: Operand) -> Tensor:
    """x * sigmoid(x)."""
    return layers.silu(x)


def gelu(x: Operand, *, approximate: bool = False) -> Tensor:
    """`approximate` uses tanh in place of erf."""
    return layers.gelu(x, approximate)


def softmax(x: Operand, axis: int = -1) -> Tensor:
    """exp(x), scaled to a sum of 1 along `axis`."""
    return layers.softmax(x, axis)


def log_softmax(x: Operand, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, which does not underflow."""
    return layers.log_softmax(x, axis)


def layer_norm(
    x: Operand,
    scale: Operand | None = None,
    bias: Operand | None = None,
    *,
    axis: Sizes = -1,
    epsilon: float = 1e-5,
) -> Tensor:
    """To mean 0 and variance 1 along `axis`. Over all but the last, it is batch normalization."""
    return layers.layer_norm(x, _listed(axis), scale, bias, epsilon)


def rms_norm(
    x: Operand,
    scale: Operand | None = None,
    bias: Operand | None = None,
    *,
    axis: Sizes = -1,
    epsilon: float = 1e-5,
) -> Tensor:
    """To a mean square of 1 along `axis`."""
    return layers.rms_norm(x, _listed(axis), scale, bias, epsilon)


def group_norm(
    x: Operand,
    groups: int,
    scale: Operand | None = None,
    bias: Operand | None = None,
    *,
    epsilon: float = 1e-5,
) -> Tensor:
    """Normalizes [N, spatial..., C] for each example and each of `groups` runs of channels."""
    return layers.group_norm(x, groups, scale, bias, epsilon)


def attention(
    query: Operand,
    key: Operand,
    value: Operand,
    *,
    mask: Operand | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """softmax(scale * query @ key.mT) @ value, where `scale` defaults to 1 / sqrt(depth).

    A `mask` of bools says which keys each query sees, and one of floats is added to the scores.
    With `causal`, query i sees keys 0 to i. One that sees none gives zeros. Leading dimensions are
    broadcast.
    """
    return layers.attention(query, key, value, mask, causal, scale)


def conv(
    x: Operand,
    filter: Operand,
    *,
    stride: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlates [N, spatial..., C] with [taps..., C / groups, F] into [N, spatial..., F]."""
    return layers.conv(x, filter, _listed(stride), _listed(dilation), _pairs(padding), groups)


def max_pool(
    x: Operand,
    size: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = "valid",
    dilation: Sizes = 1,
) -> Tensor:
    """Over the spatial dimensions of [N, spatial..., C]. `stride` defaults to `size`."""
    return layers.max_pool(x, _listed(size), _listed(stride), _listed(dilation), _pairs(padding))


def average_pool(
    x: Operand,
    size: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = "valid",
    dilation: Sizes = 1,
) -> Tensor:
    """As max_pool. Padding does not count towards the average."""
    return layers.average_pool(
        x, _listed(size), _listed(stride), _listed(dilation), _pairs(padding)
    )
