"""Compiled functions, structured control flow, gradients, and models as functions."""

from __future__ import annotations

import functools
import itertools
import os
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

import numpy as np

from heddle import _native
from heddle._numbers import Calculation, TracedNumber
from heddle._tensor import Operand, Tensor, Variable
from heddle._tree import Structure, flatten, leaves_like, unflatten

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

# The compiled code is in the context's cache. These only bound the notes on how to find it.
MOST_SIGNATURES = 1024
MOST_VARIANTS = 64

_TENSOR, _NUMBER, _CONSTANT = range(3)
_variant_ids = itertools.count()


class _Variant(NamedTuple):
    """One trace of a function."""

    key: bytes
    calculation: Calculation
    structure: Structure
    leaves: list[tuple[int, Any]]  # Of the result: a kind, and a place or a constant.

    def result(self, tensors: Sequence[Tensor], numbers: Sequence[Any]) -> Any:
        sources = (tensors, numbers)
        leaves = [x if kind == _CONSTANT else sources[kind][x] for kind, x in self.leaves]
        return unflatten(self.structure, iter(leaves))


class _Call:
    """A call's arguments, sorted into tensors, numbers, and all that is part of the key."""

    def __init__(self, arguments: Any) -> None:
        self.leaves: list[Any] = []
        self.structure = flatten(arguments, self.leaves)
        self.tensors: list[Any] = []
        self.numbers: list[int | float] = []
        self.roles: list[object] = []
        for leaf in self.leaves:
            kind = type(leaf)
            if kind is TracedNumber:
                leaf = leaf.peek()
                kind = type(leaf)
            if kind is Tensor:
                self.tensors.append(leaf)
                self.roles.append(_TENSOR)
            elif kind is float or kind is int or isinstance(leaf, np.integer | np.float64):
                self.numbers.append(leaf if kind is float or kind is int else leaf.item())
                self.roles.append(_NUMBER)
            elif isinstance(leaf, np.ndarray | np.generic):
                self.tensors.append(_native.snapshot(leaf))
                self.roles.append(_TENSOR)
            elif isinstance(leaf, Variable):
                # The trace holds the variable, so no other can get its id.
                self.roles.append((Variable, id(leaf)))
            elif isinstance(leaf, Hashable):
                self.roles.append((kind, leaf))
            else:
                raise TypeError(f"an argument of {kind} is neither a tensor nor hashable")

    def key(self) -> Hashable:
        kinds = tuple(map(type, self.numbers))
        return self.structure, tuple(self.roles), kinds, _native.signature(self.tensors)

    def with_stand_ins(self, tensors: Sequence[Tensor], calculation: Calculation) -> Any:
        sources: dict[object, Any] = {
            _TENSOR: iter(tensors),
            _NUMBER: (TracedNumber(calculation, place) for place in itertools.count()),
        }
        leaves = [
            next(sources[role]) if role in sources else leaf
            for role, leaf in zip(self.roles, self.leaves, strict=True)
        ]
        return unflatten(self.structure, iter(leaves))


class Function(Generic[P, R]):
    """What `function` gives."""

    def __init__(self, body: Callable[P, R]) -> None:
        functools.update_wrapper(self, body, updated=())
        self._body = body
        self._state: _native.FunctionState | None = None
        self._variants: dict[Hashable, tuple[list[_Variant], list[Variable]]] = {}

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if _native.is_tracing():
            return self._body(*args, **kwargs)
        if self._state is None:
            self._state = _native.FunctionState(getattr(self._body, "__name__", "function"))
        call = _Call((args, kwargs))
        key = call.key()
        entry = self._variants.get(key)
        if entry is None:
            if len(self._variants) >= MOST_SIGNATURES:
                self._variants.pop(next(iter(self._variants)), None)
            variables = [leaf for leaf in call.leaves if isinstance(leaf, Variable)]
            entry = self._variants[key] = [], variables
        variants = entry[0]

        result: R
        for variant in variants:
            numbers = variant.calculation.replay(call.numbers)
            if numbers is None:
                continue
            operands = call.tensors + variant.calculation.arguments(numbers)
            tensors = self._state.run(variant.key, operands)
            if tensors is not None:
                result = variant.result(tensors, numbers)
                return result
        variant, tensors = self._trace(self._state, call)
        variants[:] = [variant, *variants[: MOST_VARIANTS - 1]]
        result = variant.result(tensors, variant.calculation.values)
        return result

    def _trace(self, state: _native.FunctionState, call: _Call) -> tuple[_Variant, list[Tensor]]:
        calculation = Calculation(call.numbers)
        variant = _Variant(b"%d" % next(_variant_ids), calculation, None, [])

        def body(stand_ins: list[Tensor]) -> tuple[list[Tensor], list[Any]]:
            nonlocal variant
            args, kwargs = call.with_stand_ins(stand_ins, calculation)
            leaves: list[Any] = []
            variant = variant._replace(structure=flatten(self._body(*args, **kwargs), leaves))
            results: list[Tensor] = []
            for leaf in leaves:
                if type(leaf) is TracedNumber and leaf.calculation is calculation:
                    variant.leaves.append((_NUMBER, leaf.place))
                elif isinstance(leaf, Tensor):
                    variant.leaves.append((_TENSOR, len(results)))
                    results.append(leaf)
                else:
                    variant.leaves.append((_CONSTANT, leaf))
            return results, calculation.arguments(calculation.values)

        try:
            tensors = state.trace(variant.key, call.tensors, body)
        finally:
            calculation.is_open = False
        return variant, tensors


def function(body: Callable[P, R]) -> Function[P, R]:
    """Traces `body` and compiles it as a whole.

    It is traced again for other types, shapes or layouts of its tensors, and for other values of
    arguments that are not numbers. A number's value counts only if the body needs it in Python, as
    for a shape or an `if`. Variables are read and assigned at each call.
    """
    return Function(body)


def _same_structure(structure: Structure, tree: Any, complaint: str) -> list[Any]:
    leaves = leaves_like(structure, tree)
    if leaves is None:
        raise ValueError(complaint)
    return leaves


def cond(pred: Operand, if_true: Callable[..., T], if_false: Callable[..., T], *operands: Any) -> T:
    """`if_true(*operands)` if `pred`, else `if_false(*operands)`, also inside a function."""
    structures: list[Structure] = []

    def branch(body: Callable[..., T]) -> list[Any]:
        tree = body(*operands)
        if not structures:
            structures.append(flatten(tree, []))
        return _same_structure(structures[0], tree, "cond: the branches give different structures")

    results = _native.cond(pred, lambda: branch(if_true), lambda: branch(if_false))
    result: T = unflatten(structures[0], iter(results))
    return result


_CHANGED_STATE = "the body of a loop gives another structure than it takes"


def while_loop(condition: Callable[[T], Operand], body: Callable[[T], T], initial: T) -> T:
    """`state = body(state)` while `condition(state)`, also inside a function."""
    leaves: list[Any] = []
    structure = flatten(initial, leaves)
    results = _native.while_loop(
        lambda now: condition(unflatten(structure, iter(now))),
        lambda now: _same_structure(
            structure, body(unflatten(structure, iter(now))), _CHANGED_STATE
        ),
        leaves,
    )
    result: T = unflatten(structure, iter(results))
    return result


def for_loop(start: Operand, stop: Operand, body: Callable[[Tensor, T], T], initial: T) -> T:
    """`state = body(i, state)` for each `i` from `start` up to `stop`, without unrolling."""
    leaves: list[Any] = []
    structure = flatten(initial, leaves)

    def step(index: Tensor, now: list[Tensor]) -> list[Any]:
        following = body(index, unflatten(structure, iter(now)))
        return _same_structure(structure, following, _CHANGED_STATE)

    result: T = unflatten(structure, iter(_native.for_loop(start, stop, step, leaves)))
    return result


def value_and_grad(
    body: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that gives the float scalar of `body`, and its gradients.

    They have the structure and the layouts of the arguments at `argnums`. With `has_aux`, `body`
    gives a pair of the scalar and anything else, and the value is that pair.
    """
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    @functools.wraps(body, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        inside = all(-len(args) <= position < len(args) for position in positions)
        if not inside or len({position % len(args) for position in positions}) != len(positions):
            raise ValueError(f"grad: {argnums} are not distinct ones of {len(args)} arguments")
        leaves: list[Any] = []
        structure = flatten(tuple(args[position] for position in positions), leaves)
        aux: list[Any] = []

        def scalar(watched: list[Tensor]) -> Any:
            arguments = list(args)
            for position, tree in zip(positions, unflatten(structure, iter(watched)), strict=True):
                arguments[position] = tree
            result = body(*arguments, **kwargs)
            if not has_aux:
                return result
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise ValueError("grad: with has_aux, the function must give a pair")
            aux.append(result[1])
            return result[0]

        value, flat = _native.value_and_grad(scalar, leaves)
        gradients = unflatten(structure, iter(flat))
        return (
            (value, aux[0]) if has_aux else value,
            gradients[0] if isinstance(argnums, int) else gradients,
        )

    return differentiated


def grad(
    body: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """As `value_and_grad`, but gives only the gradients, or with `has_aux` them and the rest."""
    both = value_and_grad(body, argnums, has_aux=has_aux)

    @functools.wraps(body, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


class Port(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # -1 where it may vary.


class Model:
    """What `load` gives. Takes tensors by position or name, and gives one or a tuple of them."""

    def __init__(self, path: str | os.PathLike[str], signature: str | None = None) -> None:
        self._model = _native.Model(os.fsencode(path), signature or "")
        self.inputs, self.outputs = (
            tuple(Port(name.decode(errors="replace"), dtype, shape) for name, dtype, shape in ports)
            for ports in (self._model.inputs(), self._model.outputs())
        )

    def __call__(self, *args: Operand, **kwargs: Operand) -> Any:
        names = [port.name for port in self.inputs]
        if kwargs and sorted(kwargs) != sorted(names[len(args) :]):
            raise TypeError(f"the model's inputs are {', '.join(map(repr, names))}")
        named = [kwargs[name] for name in names[len(args) :]] if kwargs else []
        results = self._model([*args, *named])
        return results[0] if len(results) == 1 else tuple(results)


def load(path: str | os.PathLike[str], signature: str | None = None) -> Model:
    """A `.tflite` model as a function, compiled for the mesh and layouts of its arguments."""
    return Model(path, signature)
