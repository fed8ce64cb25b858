"""Variables: tensors that change."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from heddle import _native
from heddle._native import Layout
from heddle._tensor import Operand, Tensor, asarray, holds_tensors


class Variable(Tensor):
    """A tensor that changes. It keeps the type, shape and layout of its first value.

    Operations read its present value, and a tensor that was read from it never changes. Each update
    is atomic: no other thread's comes between its read and its assignment.
    """

    __slots__ = ("_first_layout",)
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(
        self,
        value: Operand | ArrayLike | None = None,
        layout: Layout | None = None,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        if _native.is_tracing():
            raise ValueError(
                "a variable is made inside a function: make it outside, with no value if need be"
            )
        _native.TensorBase.__init__(self)
        self._first_layout = layout
        if value is not None:
            self.assign(asarray(value, dtype=dtype, layout=layout))
        elif dtype is not None:
            raise ValueError("a variable with no value gets its type from the first assignment")

    def read(self) -> Tensor:
        """Its present value."""
        return _native.snapshot(self)

    def assign(self, value: Operand | ArrayLike) -> Self:
        """Takes a tensor in any layout, a number, or a host array of any size."""
        operand: Any = value
        if not self._has_value():
            if self._first_layout is not None or not isinstance(value, Tensor):
                operand = asarray(value, layout=self._first_layout)
        elif not isinstance(value, Tensor | int | float | complex):
            # Python's numbers go straight to our type, which neither rounds twice nor wraps them.
            is_plain = not hasattr(value, "dtype") and not holds_tensors(value)
            is_direct = is_plain and np.can_cast(
                np.asarray(value).dtype,
                np.int64 if self.dtype.kind in "iu" else self.dtype,
                "same_kind",
            )
            operand = asarray(value, dtype=self.dtype if is_direct else None, layout=self.layout)
        self._assign(operand)
        return self

    def _combine(self, operation: Callable[[Tensor, Operand], Tensor], value: Operand) -> Self:
        self._update(lambda old: operation(old, value))
        return self

    def __copy__(self) -> Variable:
        return Variable(self.read()) if self._has_value() else Variable(None, self._first_layout)

    def assign_add(self, value: Operand) -> Self:
        """Adds `value`, as `+=` does."""
        return self._combine(_native.add, value)

    def assign_sub(self, value: Operand) -> Self:
        """Subtracts `value`, as `-=` does."""
        return self._combine(_native.subtract, value)

    def __iadd__(self, value: Operand) -> Self:
        return self._combine(_native.add, value)

    def __isub__(self, value: Operand) -> Self:
        return self._combine(_native.subtract, value)

    def __imul__(self, value: Operand) -> Self:
        return self._combine(_native.multiply, value)

    def __itruediv__(self, value: Operand) -> Self:
        return self._combine(_native.divide, value)

    def __ifloordiv__(self, value: Operand) -> Self:
        return self._combine(_native.floor_divide, value)

    def __imod__(self, value: Operand) -> Self:
        return self._combine(_native.remainder, value)

    def __ipow__(self, value: Operand) -> Self:
        return self._combine(_native.pow, value)

    def __imatmul__(self, value: Operand) -> Self:
        return self._combine(_native.matmul, value)

    def __iand__(self, value: Operand) -> Self:
        return self._combine(_native.bitwise_and, value)

    def __ior__(self, value: Operand) -> Self:
        return self._combine(_native.bitwise_or, value)

    def __ixor__(self, value: Operand) -> Self:
        return self._combine(_native.bitwise_xor, value)

    def __ilshift__(self, value: Operand) -> Self:
        return self._combine(_native.bitwise_left_shift, value)

    def __irshift__(self, value: Operand) -> Self:
        return self._combine(_native.bitwise_right_shift, value)

    def __repr__(self) -> str:
        if not self._has_value():
            return "Variable()"
        return "Variable" + super().__repr__().removeprefix("Tensor")
