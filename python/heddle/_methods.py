"""The methods that NumPy's and JAX's arrays have beyond the standard. Most call a function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import heddle
from heddle import _native
from heddle._arrays import COMBINES

if TYPE_CHECKING:
    from heddle._tensor import Operand, Tensor

_NEED_NO_VALUES = ("can_cast", "iscomplexobj", "isrealobj", "ndim", "result_type", "shape", "size")


def _method(name: str) -> Callable[..., Tensor]:
    def method(self: Any, *args: Any, **options: Any) -> Any:
        return getattr(heddle, name)(self, *args, **options)

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"`heddle.{name}` of this tensor."
    return method


def subscripted(use: Callable[..., Any], x: Any, key: object, *more: Any) -> Any:
    """Calls a binding that takes a subscript, whose faults are IndexErrors."""
    try:
        return use(x, key if isinstance(key, tuple) else (key,), *more)
    except ValueError as error:
        if str(error).startswith("index: "):
            raise IndexError(*error.args) from None
        raise


class Places:
    """`x.at[key]`. Its updates give a new tensor, and count each time that `key` names a place."""

    def __init__(self, x: Tensor, key: object = ...) -> None:
        self._x = x
        self._key = key

    def __getitem__(self, key: object) -> Places:
        return Places(self._x, key)

    def _updated(self, value: Operand, combine: str) -> Tensor:
        update = self._x._as_update(value)
        result: Tensor = subscripted(
            _native.replace_at, self._x, self._key, update, COMBINES.index(combine)
        )
        return result

    def get(self) -> Tensor:
        """`x[key]`."""
        return self._x[self._key]

    def set(self, value: Operand) -> Tensor:
        """`x` with `value` at these places. The last of several for a place stays."""
        return self._updated(value, "replace")

    def add(self, value: Operand) -> Tensor:
        """`x` with `value` added at these places."""
        return self._updated(value, "add")

    def multiply(self, value: Operand) -> Tensor:
        """`x`, multiplied by `value` at these places."""
        return self._updated(value, "multiply")

    def min(self, value: Operand) -> Tensor:
        """`x`, lowered to `value` at these places."""
        return self._updated(value, "min")

    def max(self, value: Operand) -> Tensor:
        """`x`, raised to `value` at these places."""
        return self._updated(value, "max")


class Methods(_native.TensorBase):
    __slots__ = ()

    def __array_function__(self, function: Any, kinds: Any, args: Any, options: Any) -> Any:
        """NumPy's functions would call these methods, and so give tensors. They get an array."""
        if not all(issubclass(kind, np.ndarray | Methods) for kind in kinds):
            return NotImplemented
        if args and args[0] is self and function.__name__ not in _NEED_NO_VALUES:
            args = (np.asarray(self), *args[1:])
        return getattr(function, "__wrapped__", function)(*args, **options)

    all = _method("all")
    any = _method("any")
    argmax = _method("argmax")
    argmin = _method("argmin")
    argsort = _method("argsort")
    clip = _method("clip")
    conj = conjugate = _method("conj")
    cumprod = _method("cumprod")
    cumsum = _method("cumsum")
    diagonal = _method("diagonal")
    dot = _method("dot")
    max = _method("max")
    mean = _method("mean")
    min = _method("min")
    nonzero = _method("nonzero")
    prod = _method("prod")
    ravel = flatten = _method("ravel")
    repeat = _method("repeat")
    round = _method("round")
    squeeze = _method("squeeze")
    std = _method("std")
    sum = _method("sum")
    swapaxes = _method("swapaxes")
    take = _method("take")
    trace = _method("trace")
    var = _method("var")

    def transpose(self: Any, *axes: int | Sequence[int] | None) -> Tensor:
        """Reverses the axes, or puts them in a given order."""
        order: Any = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes or None
        return heddle.transpose(self, order)

    def copy(self: Any) -> Tensor:
        """A tensor with the same values and layout, in memory of its own."""
        return _native.copy(self)

    @property
    def real(self: Any) -> Tensor:
        """The real part."""
        return _native.real(self)

    @property
    def imag(self: Any) -> Tensor:
        """The imaginary part."""
        return _native.imag(self)

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes of all the elements, without replicas."""
        return self.size * self.itemsize

    @property
    def at(self: Any) -> Places:
        """As in JAX, `x.at[key].set(value)`, `add`, `multiply`, `min` and `max` leave `x` alone."""
        return Places(self)
