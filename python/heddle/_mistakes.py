"""Rewords the bindings' refusal of an argument. python/mistakes.cc calls this."""

import ast
import inspect
import operator
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from heddle import _native
from heddle._arrays import dtype_named
from heddle._numbers import TracedNumber
from heddle._tensor import to_operand

_REFUSAL = re.compile(r"(\w+)\(\): incompatible function arguments\..*\n +1\. \w+(\(.*\)) -> ")
_UNKNOWN_TO_USERS = ("owned", "snapshot")

# By the bindings' name for a type: what passes for it, and what to call it.
_KINDS: dict[str, tuple[Any, str]] = {
    "bool": (bool, "True or False"),
    "bytes": (bytes, "bytes"),
    "float": (int | float | np.number, "a number"),
    "str": (str, "a string"),
    "Layout": (_native.Layout, "a Layout"),
    "Mesh": (_native.Mesh, "a Mesh"),
}


def _wanted(value: Any, kind: ast.expr) -> tuple[str, object] | None:
    """What should stand in place of which part of `value`, if that is not of this kind."""
    if isinstance(kind, ast.BinOp):
        return None if value is None else _wanted(value, kind.left)
    if isinstance(kind, ast.Subscript):
        if not ast.unparse(kind.value).endswith("Sequence"):
            return None
        is_sequence = isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0
        if isinstance(value, str) or not is_sequence:
            return "a sequence", value
        return next(filter(None, (_wanted(item, kind.slice) for item in value)), None)
    name = ast.unparse(kind).rpartition(".")[2]
    if name == "int":
        if not hasattr(value, "__index__"):
            return "an integer", value
        if abs(operator.index(value)) >= 1 << 63:
            raise OverflowError(f"{value} does not fit 64 bits")
    elif name == "Tensor":
        if not isinstance(value, _native.TensorBase | int | float | complex | TracedNumber):
            return ("a tensor or a number", value) if to_operand(value) is None else None
    elif name == "dtype":
        if value is None or dtype_named(value).kind not in "biufc":
            return "a type of numbers", value
    elif name in _KINDS and not isinstance(value, _KINDS[name][0]):
        return _KINDS[name][1], value
    return None


def _complaint(signature: str, values: list[Any], keywords: tuple[str, ...]) -> str:
    try:
        definition: Any = ast.parse(f"def f{signature}: pass").body[0]
    except SyntaxError:
        return "an argument has the wrong type"
    arguments = definition.args
    kinds = {p.arg: p.annotation for p in arguments.posonlyargs + arguments.args}
    count = len(values) - len(keywords)
    if count > len(kinds):
        return "there are too many arguments"
    given = dict(zip([*list(kinds)[:count], *keywords], values, strict=True))
    required = list(kinds)[: len(kinds) - len(arguments.defaults)]
    kinds.update({p.arg: p.annotation for p in arguments.kwonlyargs})
    for name, value in given.items():
        if name not in kinds:
            return f"there is no argument {name!r}"
        if kinds[name] is not None and (found := _wanted(value, kinds[name])):
            return f"expected {found[0]}, not {type(found[1]).__name__}"
    missing = [name for name in required if name not in given]
    return f"the argument {missing[0]!r} is missing" if missing else "an argument is out of range"


def _called_by_user() -> str | None:
    """The outermost of this package's functions that are running since the user's last line."""
    name, frame = None, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__package__") == "heddle":
        name, frame = frame.f_code.co_name, frame.f_back
    return name


def explain(error: TypeError, values: list[Any], keywords: tuple[str, ...]) -> None:
    """Raises a plainer error in place of the bindings' own, and does nothing for any other."""
    if refusal := _REFUSAL.match(str(error)):
        name = type(values[0]).__name__ if refusal[1] == "__init__" else refusal[1].lstrip("_")
        if name in _UNKNOWN_TO_USERS:
            name = _called_by_user() or name
        raise TypeError(f"{name}: {_complaint(refusal[2], values, keywords)}")
