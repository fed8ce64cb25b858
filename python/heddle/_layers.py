"""Layers: plain objects that hold their weights in variables.

Weights have the names that PyTorch gives them, and but for a convolution's the same shapes. They
are drawn from `seed`, or are zeros if that is None, for a checkpoint to fill.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from heddle import _nn, random, tree
from heddle._native import Layout
from heddle._nn import Padding, Sizes
from heddle._operations import ones, zeros
from heddle._sparse import embedding
from heddle._tensor import Operand, Tensor
from heddle._tree import Record
from heddle._variable import Variable


class Layer(Record):
    """A base for models. The attributes that hold tensors, at any depth, make it a tree.

    So `grad` of a layer is a layer of gradients, and optimizers and checkpoints take one whole.
    """

    def __repr__(self) -> str:
        weights = tree.named(self).items()
        shapes = [f"{name}: {list(x.shape)}" for name, x in weights if isinstance(x, Tensor)]
        return f"{type(self).__name__}({', '.join(shapes)})"


def _uniform(
    seed: Operand | None,
    shape: tuple[int, ...],
    inputs: int,
    dtype: DTypeLike,
    layout: Layout | None,
) -> Variable:
    if seed is None:
        return Variable(zeros(shape, dtype=dtype, layout=layout))
    bound = max(inputs, 1) ** -0.5
    return Variable(random.uniform(seed, shape, -bound, bound, dtype=dtype, layout=layout))


def _bias(weight: Tensor, axis: int) -> Variable:
    """Zeros, split as that axis of the weight is."""
    layout = weight.layout and Layout(weight.layout.mesh, [weight.layout.dims[axis]])
    return Variable(zeros(weight.shape[axis], dtype=weight.dtype, layout=layout))


class Linear(Layer):
    """`x @ weight.T + bias`. The weight, which `layout` is for, is [outputs, inputs]."""

    def __init__(
        self,
        seed: Operand | None,
        inputs: int,
        outputs: int,
        *,
        bias: bool = True,
        dtype: DTypeLike = np.float32,
        layout: Layout | None = None,
    ) -> None:
        self.weight = _uniform(seed, (outputs, inputs), inputs, dtype, layout)
        self.bias = _bias(self.weight, 0) if bias else None

    def __call__(self, x: Tensor) -> Tensor:
        y = x @ self.weight.T
        return y if self.bias is None else y + self.bias


class Embedding(Layer):
    """Looks up rows of a weight of [count, features], which starts out standard normal."""

    def __init__(
        self,
        seed: Operand | None,
        count: int,
        features: int,
        *,
        dtype: DTypeLike = np.float32,
        layout: Layout | None = None,
    ) -> None:
        shape = count, features
        if seed is None:
            self.weight = Variable(zeros(shape, dtype=dtype, layout=layout))
        else:
            self.weight = Variable(random.normal(seed, shape, dtype=dtype, layout=layout))

    def __call__(self, ids: Operand) -> Tensor:
        return embedding(self.weight, ids)


class Conv(Layer):
    """`conv` with a weight of [taps..., inputs / groups, outputs], and a bias."""

    def __init__(
        self,
        seed: Operand | None,
        inputs: int,
        outputs: int,
        taps: Sequence[int],
        *,
        stride: Sizes = 1,
        padding: Padding = "valid",
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: DTypeLike = np.float32,
        layout: Layout | None = None,
    ) -> None:
        if not isinstance(taps, Sequence):
            raise TypeError(
                f"Conv: taps has a size for each spatial dimension, as ({taps}, {taps})"
            )
        if groups < 1 or inputs % groups or outputs % groups:
            raise ValueError(f"Conv: {groups} groups do not divide {inputs} and {outputs} channels")
        shape = *taps, inputs // groups, outputs
        self.weight = _uniform(seed, shape, math.prod(shape[:-1]), dtype, layout)
        self.bias = _bias(self.weight, -1) if bias else None
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups

    def __call__(self, x: Operand) -> Tensor:
        y = _nn.conv(
            x,
            self.weight,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            groups=self.groups,
        )
        return y if self.bias is None else y + self.bias


class LayerNorm(Layer):
    """`layer_norm` along the last axis, with a weight that starts at 1 and a bias."""

    def __init__(
        self,
        features: int,
        *,
        epsilon: float = 1e-5,
        bias: bool = True,
        dtype: DTypeLike = np.float32,
        layout: Layout | None = None,
    ) -> None:
        self.weight = Variable(ones(features, dtype=dtype, layout=layout))
        self.bias = _bias(self.weight, 0) if bias else None
        self.epsilon = epsilon

    def __call__(self, x: Operand) -> Tensor:
        return _nn.layer_norm(x, self.weight, self.bias, epsilon=self.epsilon)


class RMSNorm(Layer):
    """`rms_norm` along the last axis, with a weight that starts at 1."""

    def __init__(
        self,
        features: int,
        *,
        epsilon: float = 1e-5,
        dtype: DTypeLike = np.float32,
        layout: Layout | None = None,
    ) -> None:
        self.weight = Variable(ones(features, dtype=dtype, layout=layout))
        self.epsilon = epsilon

    def __call__(self, x: Operand) -> Tensor:
        return _nn.rms_norm(x, self.weight, epsilon=self.epsilon)


class GroupNorm(Layer):
    """`group_norm`, with a weight that starts at 1 and a bias for each channel."""

    def __init__(
        self,
        groups: int,
        channels: int,
        *,
        epsilon: float = 1e-5,
        dtype: DTypeLike = np.float32,
        layout: Layout | None = None,
    ) -> None:
        self.weight = Variable(ones(channels, dtype=dtype, layout=layout))
        self.bias = _bias(self.weight, 0)
        self.groups, self.epsilon = groups, epsilon

    def __call__(self, x: Operand) -> Tensor:
        return _nn.group_norm(x, self.groups, self.weight, self.bias, epsilon=self.epsilon)


class _Weightless(Layer):
    """Keeps a function among layers from being a leaf."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __call__(self, x: Any) -> Any:
        return self.function(x)


class Sequential(Layer):
    """Applies layers and plain functions one after another."""

    def __init__(self, *layers: Callable[[Any], Any]) -> None:
        self.layers: list[Any] = [f if isinstance(f, Layer) else _Weightless(f) for f in layers]

    def __call__(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x
