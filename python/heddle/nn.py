"""Neural networks: their operations, layers that own weights, and losses. Channels come last."""

# ruff: noqa: I001
# fmt: off
from heddle._layers import Conv, Embedding, GroupNorm, Layer, LayerNorm, Linear, RMSNorm, Sequential
from heddle._losses import binary_cross_entropy, cross_entropy
from heddle._nn import (
    attention, average_pool, conv, einsum, gelu, group_norm, layer_norm, log_softmax, max_pool,
    relu, rms_norm, sigmoid, silu, softmax,
)
from heddle._operations import logsumexp, one_hot

__all__ = [
    "Conv", "Embedding", "GroupNorm", "Layer", "LayerNorm", "Linear", "RMSNorm", "Sequential",
    "attention", "average_pool", "binary_cross_entropy", "conv", "cross_entropy", "einsum", "gelu",
    "group_norm", "layer_norm", "log_softmax", "logsumexp", "max_pool", "one_hot", "relu",
    "rms_norm", "sigmoid", "silu", "softmax",
]
# fmt: on
