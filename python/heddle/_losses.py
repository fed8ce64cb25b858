"""Losses, which can leave out the examples that have one label."""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from heddle import _native
from heddle import _operations as ops
from heddle._nn import log_softmax, widened
from heddle._tensor import Operand, Tensor, asarray

Reduction: TypeAlias = Literal["none", "mean", "sum"]


def _counted(labels: Operand, ignore_index: int | None) -> Tensor | None:
    if ignore_index is None:
        return None
    given = asarray(labels)
    # The index need not fit the labels' type.
    return (given.astype(np.int64) if given.dtype.kind in "biu" else given) != ignore_index


def _reduced(losses: Tensor, counted: Tensor | None, reduction: Reduction) -> Tensor:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"the reduction is 'none', 'mean' or 'sum', not {reduction!r}")
    if counted is not None:
        losses = _native.where(counted, losses, 0)
    if reduction == "none":
        return losses
    total = ops.sum(widened(losses))
    if reduction == "sum":
        return total
    if counted is None:
        return total / max(losses.size, 1)
    count = ops.count_nonzero(ops.broadcast_to(counted, losses.shape))
    return total / _native.maximum(count, 1).astype(total.dtype)


def cross_entropy(
    logits: Operand,
    labels: Operand,
    *,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    reduction: Reduction = "none",
) -> Tensor:
    """The loss of each example, for `logits` [..., classes] and integer `labels` [...].

    An example whose label is `ignore_index` has no loss and no gradient. The `reduction` "mean" is
    over the others, and 0 if there are none. Means and sums are in float32 at least.
    """
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"cross_entropy: label_smoothing is {label_smoothing}, outside [0, 1]")
    counted = _counted(labels, ignore_index)
    if counted is not None:
        labels = _native.where(counted, labels, 0)
    if reduction != "none":
        logits = widened(logits)
    losses = _native.layers.cross_entropy(logits, labels)
    if label_smoothing != 0:
        uniform = -ops.mean(log_softmax(logits), axis=-1)
        losses = (1 - label_smoothing) * losses + label_smoothing * uniform
    return _reduced(losses, counted, reduction)


def binary_cross_entropy(
    logits: Operand,
    labels: Operand,
    *,
    ignore_index: int | None = None,
    reduction: Reduction = "none",
) -> Tensor:
    """The loss of each logit, for `labels` of its shape that are probabilities, or 0 and 1.

    The options are those of `cross_entropy`.
    """
    given, y = asarray(logits), asarray(labels)
    if given.shape != y.shape:
        raise ValueError(
            f"binary_cross_entropy: the logits are {given.shape}, and the labels {y.shape}"
        )
    x = widened(given)

    def term(share: Tensor, logit: Tensor) -> Tensor:
        # An infinite logit of the right sign costs nothing.
        return share * _native.logaddexp(
            _native.where((share == 0) & _native.isinf(logit), 0, logit), 0
        )

    chance = ops.zeros_like(x) + y
    losses = term(chance, -x) + term(1 - chance, x)
    if reduction == "none" and given.dtype.kind not in "biu":
        losses = losses.astype(given.dtype)
    return _reduced(losses, _counted(y, ignore_index), reduction)
