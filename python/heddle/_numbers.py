"""Python's and NumPy's numbers among a function's arguments, while the function is traced.

Each stands in for its value. Arithmetic on it is noted, and done again in Python at every call.
Where it meets a tensor it becomes an argument of the compiled code. Only a use that needs the value
itself, such as a shape or an `if`, ties the trace to that value, or to the comparison's outcome.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from heddle import _native

_NUMBERS = (int, float, np.number, np.bool_)


def _kind(value: object) -> tuple[type, bool]:
    """What decides the type that a number has in compiled code."""
    return type(value), isinstance(value, int) and value >= 1 << 63


def _identity(value: object) -> str:
    """Unlike `==`, tells 0.0 from -0.0, and finds NaN equal to itself."""
    return repr(value)


class Calculation:
    """What one trace has done with its numbers: straight-line code over a list of values."""

    def __init__(self, numbers: Sequence[Any]) -> None:
        self.is_open = True
        self.values: list[Any] = list(numbers)
        # A function and the places of its arguments give the next value. A guard must be the same.
        self._steps: list[tuple[Callable[..., Any], tuple[int, ...], bool]] = []
        self._guarded: set[tuple[Callable[..., Any], tuple[int, ...]]] = set()
        self._operands: dict[int, Any] = {}

    def step(self, function: Callable[..., Any], *places: int, guard: bool = False) -> int:
        self.values.append(function(*(self.values[place] for place in places)))
        self._steps.append((function, places, guard))
        return len(self.values) - 1

    def guard(self, function: Callable[..., Any], *places: int) -> None:
        if (function, places) not in self._guarded:
            self._guarded.add((function, places))
            self.step(function, *places, guard=True)

    def operand(self, place: int) -> Any:
        if place not in self._operands:
            self.guard(_kind, place)
            self._operands[place] = _native.add_argument(self.values[place])
        return self._operands[place]

    def arguments(self, values: Sequence[Any]) -> list[Any]:
        """Those of `values` that the compiled code takes."""
        return [values[place] for place in self._operands]

    def replay(self, numbers: Sequence[Any]) -> list[Any] | None:
        """The values for other numbers, or None if the trace would have gone differently."""
        values = list(numbers)
        for function, places, guard in self._steps:
            try:
                value = function(*[values[place] for place in places])
            except (ArithmeticError, ValueError, TypeError):
                return None
            if guard and value != self.values[len(values)]:
                return None
            values.append(value)
        return values


class TracedNumber:
    """Passes `isinstance` as its value does. Once its trace has ended, it is just its value."""

    __slots__ = ("calculation", "place")

    def __init__(self, calculation: Calculation, place: int) -> None:
        self.calculation = calculation
        self.place = place

    def peek(self) -> Any:
        return self.calculation.values[self.place]

    def read(self) -> Any:
        if self.calculation.is_open:
            self.calculation.guard(_identity, self.place)
        return self.peek()

    def operand(self) -> Any:
        return self.calculation.operand(self.place) if self.calculation.is_open else self.peek()

    def apply(self, function: Callable[..., Any], *arguments: Any, decides: bool = False) -> Any:
        calculation = self.calculation
        if any(isinstance(argument, _native.TensorBase) for argument in arguments):
            return NotImplemented
        if not calculation.is_open or not all(isinstance(a, _NUMBERS) for a in arguments):
            return function(*map(concrete, arguments))

        def place_of(argument: Any) -> int:
            if type(argument) is TracedNumber and argument.calculation is calculation:
                return argument.place
            constant = concrete(argument)
            return calculation.step(lambda: constant)

        place = calculation.step(function, *map(place_of, arguments), guard=decides)
        if decides:
            return calculation.values[place]
        result = TracedNumber(calculation, place)
        return result if isinstance(result.peek(), _NUMBERS) else result.read()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        if self.calculation.is_open:
            self.calculation.guard(_kind, self.place)
        return type(self.peek())

    def __getattr__(self, name: str) -> Any:
        if name in ("dtype", "shape", "ndim", "size") and issubclass(self.__class__, np.generic):
            return getattr(self.peek(), name)
        getattr(self.peek(), name)  # A name that numbers lack says nothing of the value.
        return getattr(self.read(), name)

    def __bool__(self) -> bool:
        return bool(self.apply(bool, self, decides=True))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """Through `__array__`, a Python number would not yield to the other operand's type."""
        if method == "__call__" and not options:
            return self.apply(ufunc, *inputs)
        return getattr(ufunc, method)(*map(concrete, inputs), **options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.read(), dtype)


def concrete(value: Any) -> Any:
    """`value` itself, or the value of a traced number, to which the trace is then tied."""
    return value.read() if type(value) is TracedNumber else value


def _define_operators() -> None:
    def define(name: str, method: Callable[..., Any]) -> None:
        setattr(TracedNumber, f"__{name}__", method)

    for name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
        binary = getattr(operator, f"__{name}__")
        define(name, lambda self, other, f=binary: self.apply(f, self, other))
        define("r" + name, lambda self, other, f=binary: self.apply(f, other, self))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        test = getattr(operator, name)
        define(name, lambda self, other, f=test: self.apply(f, self, other, decides=True))
    unary = (operator.neg, operator.pos, operator.invert, abs, math.floor, math.ceil, math.trunc)
    for function in (*unary, round):
        define(function.__name__, lambda self, *more, f=function: self.apply(f, self, *more))
    for reader in (int, float, complex, operator.index, hash, repr, str, format, divmod):
        define(reader.__name__, lambda self, *more, f=reader: f(self.read(), *more))
    define("rdivmod", lambda self, other: divmod(other, self.read()))


_define_operators()
