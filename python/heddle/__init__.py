"""Heddle compiles machine-learning models to native code.

This namespace holds distributed tensors, named after the Python array API standard. `heddle.tflite`
has the TFLite interpreter.
"""

# One name to a line would make this file five times as long.
# ruff: noqa: I001, RUF022
# fmt: off
from math import e, inf, nan, pi
from typing import Any as _Any

import numpy as _np

from heddle._native import VERSION
from heddle._arrays import Piece, dtype_named as _dtype_named
from heddle._native import Layout, Mesh
from heddle._context import (
    Stats, barrier, cancel, clear_cache, configure, default_layout, default_mesh, process_count,
    process_index, shape_policy, stats, wait,
)
from heddle._elementwise import (
    abs, acos, acosh, add, asin, asinh, atan, atan2, atanh, bitwise_and, bitwise_invert,
    bitwise_left_shift, bitwise_or, bitwise_right_shift, bitwise_xor, ceil, clip, conj, copysign,
    cos, cosh, divide, equal, erf, exp, expm1, floor, floor_divide, greater, greater_equal, hypot,
    imag, isfinite, isinf, isnan, less, less_equal, log, log10, log1p, log2, logaddexp, logical_and,
    logical_not, logical_or, logical_xor, maximum, minimum, multiply, negative, nextafter,
    not_equal, positive, pow, real, reciprocal, remainder, round, rsqrt, sign, signbit, sin, sinh,
    sqrt, square, subtract, tan, tanh, trunc, where,
)
from heddle._function import Function, cond, for_loop, function, grad, value_and_grad, while_loop
from heddle._install import install
from heddle._kernel import kernel
from heddle._model import Model, export, load
from heddle._numpy import (
    allclose, angle, append, argwhere, array, array_equal, atleast_1d, atleast_2d, bincount,
    concatenate, cumprod, cumsum, diag, diagonal, dot, hstack, isclose, kron, median, nan_to_num,
    nanmean, nansum, outer, power, quantile, ravel, swapaxes, trace, transpose, unique, vstack,
)
from heddle._operations import (
    all, any, arange, argmax, argmin, argsort, astype, broadcast_arrays, broadcast_shapes,
    broadcast_to, concat, count_nonzero, cumulative_prod, cumulative_sum, diff, dynamic_slice,
    dynamic_update_slice, empty, empty_like, expand_dims, eye, flip, full, full_like, isin,
    linspace, logsumexp, matrix_transpose, max, mean, meshgrid, min, moveaxis, nonzero, one_hot,
    ones, ones_like, pad, permute_dims, prod, repeat, reshape, roll, scatter, scatter_along_axis,
    searchsorted, sort, split, squeeze, stack, std, sum, take, take_along_axis, tensordot, tile,
    top_k, tril, triu, unique_all, unique_counts, unique_inverse, unique_values, unstack, var,
    vecdot, zeros, zeros_like,
)
from heddle._pipeline import pipeline
from heddle._plan import Plan
from heddle._sparse import (
    SparsePiece, SparseTensor, embedding, is_sparse, matmul, sparse_pack, unpack,
)
from heddle._strings import StringPiece, StringTensor, pack
from heddle._tensor import API_VERSIONS as _API_VERSIONS, Tensor, asarray, from_dlpack
from heddle._jacobians import hessian, jacobian
from heddle._transforms import custom_vjp, jvp, remat, scan, shard_map, vmap
from heddle._tree_operations import copy_to_mesh, distribute, relayout, stop_gradient
from heddle._types import (
    __array_namespace_info__, can_cast, finfo, iinfo, isdtype, result_type,
)
from heddle._variable import Variable
from heddle import _pickling  # noqa: F401
from heddle import checkpoint, collectives, fft, linalg, nn, optim, random, tree
from heddle.nn import einsum

__all__ = [
    "Plan", "StringPiece", "StringTensor", "pipeline",
    "Function", "Layout", "Mesh", "Model", "Piece", "SparsePiece", "SparseTensor", "Stats",
    "Tensor", "VERSION", "Variable", "abs", "acos", "acosh", "add", "all", "any", "arange",
    "argmax", "argmin", "argsort", "asarray", "asin", "asinh", "astype", "atan", "atan2", "atanh",
    "barrier", "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "bool", "broadcast_arrays", "broadcast_to", "can_cast",
    "cancel", "ceil", "clear_cache", "clip", "concat", "cond", "configure", "conj", "copy_to_mesh",
    "copysign", "cos", "cosh", "count_nonzero", "cumulative_prod", "cumulative_sum",
    "default_layout", "default_mesh", "diff", "distribute", "divide", "e", "embedding", "empty",
    "empty_like", "equal", "erf", "exp", "expand_dims", "expm1", "eye", "finfo", "flip", "float16",
    "float32", "float64", "floor", "floor_divide", "for_loop", "from_dlpack", "full", "full_like",
    "function", "grad", "greater", "greater_equal", "hypot", "iinfo", "imag", "inf", "int16",
    "int32", "int64", "int8", "is_sparse", "isdtype", "isfinite", "isinf", "isnan", "less",
    "less_equal", "linspace", "load", "log", "log10", "log1p", "log2", "logaddexp", "logical_and",
    "logical_not", "logical_or", "logical_xor", "matmul", "matrix_transpose", "max", "maximum",
    "mean", "meshgrid", "min", "minimum", "moveaxis", "multiply", "nan", "negative", "newaxis",
    "nextafter", "nonzero", "not_equal", "ones", "ones_like", "pack", "pad", "permute_dims", "pi",
    "positive", "pow", "process_count", "process_index", "prod", "real", "reciprocal", "relayout",
    "remainder", "repeat", "reshape", "result_type", "roll", "round", "rsqrt", "scatter",
    "scatter_along_axis", "searchsorted", "shape_policy", "sign", "signbit", "sin", "sinh", "sort",
    "sparse_pack", "split", "sqrt", "square", "squeeze", "stack", "stats", "std", "stop_gradient",
    "subtract", "sum", "take", "take_along_axis", "tan", "tanh", "tensordot", "tile", "top_k",
    "tril", "triu", "trunc", "uint16", "uint32", "uint64", "uint8", "unique_all", "unique_counts",
    "unique_inverse", "unique_values", "unpack", "unstack", "value_and_grad", "var", "vecdot",
    "wait", "where", "while_loop", "zeros", "zeros_like",
    "checkpoint", "einsum", "install", "kernel", "nn", "optim", "random", "tree",
    "__array_api_version__", "__array_namespace_info__", "allclose", "angle", "array",
    "array_equal", "bincount", "broadcast_shapes", "complex128", "complex64", "concatenate",
    "cumprod", "cumsum", "diag", "diagonal", "dot", "dynamic_slice", "dynamic_update_slice", "fft",
    "hstack", "isclose", "isin", "linalg", "logsumexp", "median", "nan_to_num", "one_hot", "outer",
    "power", "ravel", "swapaxes", "trace", "transpose", "vstack",
    "append", "arccos", "arcsin", "arctan", "arctan2", "argwhere", "atleast_1d", "atleast_2d",
    "kron", "mod", "nanmean", "nansum", "quantile", "unique",
    "collectives", "custom_vjp", "export", "hessian", "jacobian", "jvp",
    "remat", "scan", "shard_map", "vmap",
]
# fmt: on

__version__ = VERSION
__array_api_version__ = _API_VERSIONS[-1]

arccos, arcsin, arctan, arctan2, mod = acos, asin, atan, atan2, remainder  # NumPy's names.
newaxis = None
bool = _np.dtype("bool")
int8 = _np.dtype("int8")
int16 = _np.dtype("int16")
int32 = _np.dtype("int32")
int64 = _np.dtype("int64")
uint8 = _np.dtype("uint8")
uint16 = _np.dtype("uint16")
uint32 = _np.dtype("uint32")
uint64 = _np.dtype("uint64")
float16 = _np.dtype("float16")
float32 = _np.dtype("float32")
float64 = _np.dtype("float64")
complex64 = _np.dtype("complex64")
complex128 = _np.dtype("complex128")


def __getattr__(name: str) -> _np.dtype[_Any]:
    """`bfloat16` needs the package ml_dtypes, which is imported only then."""
    if name == "bfloat16":
        return _dtype_named(name)
    raise AttributeError(f"module 'heddle' has no attribute {name!r}")
