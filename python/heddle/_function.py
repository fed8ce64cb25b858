"""Compiled functions, structured control flow, and gradients."""

from __future__ import annotations

import functools
import itertools
import types
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from heddle import _native
from heddle._guards import Guards, Recorder
from heddle._numbers import Calculation, TracedNumber
from heddle._plan import Plan
from heddle._tensor import Operand, Tensor
from heddle._tree import (
    Attributes,
    Nest,
    Snapshot,
    Structure,
    flatten,
    holding,
    nodes_of,
    unflatten,
)

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

# The compiled code is in the context's cache. These only bound the notes on how to find it.
MOST_SIGNATURES = 1024
MOST_VARIANTS = 64

# Where a leaf of the arguments or of the result comes from.
_TENSOR, _NUMBER, _OBJECT, _NODE, _CONSTANT = range(5)


def _is_tensor(attribute: object) -> bool:
    """An argument's other attributes count only if the body reads them, which guards check."""
    return type(attribute) is Tensor


def _has_identity(leaf: object) -> bool:
    return type(leaf).__hash__ is object.__hash__


class _Call:
    """A call's arguments, sorted into tensors, numbers, and objects that are part of the key."""

    def __init__(self, arguments: Any, is_method: bool) -> None:
        self.arguments = arguments
        self.leaves: list[Any] = []
        self.structure = flatten(arguments, self.leaves, _is_tensor)
        self.tensors: list[Any] = []
        self.numbers: list[Any] = []
        self.objects: list[Any] = []
        self.roles: list[int] = []
        # An id stands for an object whose guard expires with it, so that the key does not keep it.
        self.names: list[Hashable] = []
        for leaf in self.leaves:
            kind = type(leaf)
            if kind is TracedNumber:
                leaf = leaf.peek()
                kind = type(leaf)
            if kind is Tensor:
                self.tensors.append(leaf)
                self.roles.append(_TENSOR)
            elif kind is float or kind is int or issubclass(kind, np.number | np.bool_):
                self.numbers.append(leaf)
                self.roles.append(_NUMBER)
            elif issubclass(kind, np.ndarray | np.generic):
                self.tensors.append(_native.snapshot(leaf))
                self.roles.append(_TENSOR)
            else:
                is_self = is_method and bool(arguments[0]) and leaf is arguments[0][0]
                self.names.append(id(leaf) if is_self or _has_identity(leaf) else _name_of(leaf))
                self.objects.append(leaf)
                self.roles.append(_OBJECT)

    def key(self) -> Hashable:
        kinds = tuple(map(type, self.numbers))
        signature = _native.signature(self.tensors)
        return self.structure, tuple(self.roles), tuple(self.names), kinds, signature

    def with_stand_ins(self, tensors: Sequence[Tensor], calculation: Calculation) -> Any:
        numbers = (TracedNumber(calculation, place) for place in itertools.count())
        sources = iter(tensors), numbers, iter(self.objects)
        return unflatten(self.structure, (next(sources[role]) for role in self.roles))

    def watch(self, recorder: Recorder) -> None:
        for index, name in enumerate(self.names):
            recorder.watch_root(index, by_identity=type(name) is int)
        for node in nodes_of(self.arguments, _is_tensor):
            recorder.watch(type(node))


def _name_of(leaf: Any) -> Hashable:
    """What the key holds for an argument that is known by its value."""
    if type(leaf) is Attributes:
        return None
    if type(leaf) is types.MethodType:
        return id(leaf.__self__), id(leaf.__func__)
    if not isinstance(leaf, Hashable):
        raise TypeError(f"an argument of {type(leaf)} is neither a tensor nor hashable")
    return type(leaf), leaf


class _Variant:
    """One trace of a function. Its code leaves the cache when it goes."""

    guards: Guards
    structure: Structure
    changes: list[tuple[int, Structure]]  # To the arguments' nodes. Their leaves follow.

    def __init__(self, name: str, call: _Call) -> None:
        self.code = _native.FunctionState(name)
        self.calculation = Calculation(call.numbers)
        self.leaves: list[tuple[int, Any]] = []  # A role, and a place or a constant.
        self.needs_nodes = False

    def trace(self, body: Callable[..., Any], call: _Call, recorder: Recorder) -> list[Tensor]:
        """Gives the tensors of this call's result."""

        def run(stand_ins: list[Tensor]) -> tuple[list[Tensor], list[Any]]:
            args, kwargs = arguments = call.with_stand_ins(stand_ins, self.calculation)
            nodes = nodes_of(arguments, _is_tensor)
            snapshots = [Snapshot(node) for node in nodes]
            places = {id(x): (_OBJECT, place) for place, x in enumerate(call.objects)}
            places.update({id(x): (_NODE, place) for place, x in enumerate(nodes)})
            leaves: list[Any] = []
            with recorder.recording():
                result = body(*args, **kwargs)
                self.structure = flatten(result, leaves, opaque=places)
                self.changes = changes = [
                    (place, flatten(change, leaves, opaque=places))
                    for place, snapshot in enumerate(snapshots)
                    if (change := snapshot.change())
                ]
            # The attributes of the arguments may have been copied without being named.
            if changes or any(type(leaf) is Attributes for leaf in leaves):
                for leaf in call.objects:
                    if type(leaf) is Attributes:
                        recorder.read_attributes(leaf)
            results = self._sort(leaves, places)
            self.needs_nodes = bool(changes) or any(role == _NODE for role, _ in self.leaves)
            return results, self.calculation.arguments(self.calculation.values)

        recorder.watch(body)
        call.watch(recorder)
        try:
            tensors = self.code.trace(b"", call.tensors, run)
        finally:
            self.calculation.is_open = False
        self.guards = recorder.finish()
        return tensors

    def _sort(self, leaves: list[Any], places: dict[int, tuple[int, int]]) -> list[Tensor]:
        tensors: list[Tensor] = []
        for leaf in leaves:
            if type(leaf) is TracedNumber and leaf.calculation is self.calculation:
                self.leaves.append((_NUMBER, leaf.place))
            elif isinstance(leaf, Tensor):
                self.leaves.append((_TENSOR, len(tensors)))
                tensors.append(leaf)
            else:
                self.leaves.append(places.get(id(leaf), (_CONSTANT, leaf)))
        return tensors

    def result(self, call: _Call, tensors: Sequence[Tensor], numbers: Sequence[Any]) -> Any:
        nodes = nodes_of(call.arguments, _is_tensor) if self.needs_nodes else []
        sources = tensors, numbers, call.objects, nodes
        leaves = [x if role == _CONSTANT else sources[role][x] for role, x in self.leaves]
        given = iter(leaves)
        result = unflatten(self.structure, given)
        for place, change in self.changes:
            unflatten(change, given).repeat_on(nodes[place])
        return result


class Function(Generic[P, R]):
    """What `function` gives."""

    def __init__(self, body: Callable[P, R]) -> None:
        functools.update_wrapper(self, body, updated=())
        self._body = body
        self._is_method = False
        self._latest: weakref.ref[_Variant] | None = None
        self._variants: dict[Hashable, list[_Variant]] = {}

    def __set_name__(self, owner: type, name: str) -> None:
        self._is_method = True

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if _native.is_tracing():
            return self._body(*args, **kwargs)
        call = _Call((args, kwargs), self._is_method)
        key = call.key()
        result: R
        for variant in self._variants.get(key, ()):
            numbers = variant.calculation.replay(call.numbers)
            if numbers is None or not variant.guards.hold(call.objects):
                continue
            tensors = variant.code.run(b"", call.tensors + variant.calculation.arguments(numbers))
            if tensors is not None:
                result = variant.result(call, tensors, numbers)
                return result
            variant.guards.is_expired = True
        variant = _Variant(getattr(self._body, "__name__", "function"), call)
        on_expiry = functools.partial(_prune, weakref.ref(self), key)
        tensors = variant.trace(self._body, call, Recorder(call.objects, on_expiry))
        self._latest = weakref.ref(variant)
        # A body that has changed what it read has to run again.
        self._keep(key, [variant] if variant.guards.hold(call.objects) else [])
        result = variant.result(call, tensors, variant.calculation.values)
        return result

    def plan(self) -> Plan:
        """The layouts and the communication of its latest trace, as a notebook shows them."""
        variant = None if self._latest is None else self._latest()
        rows = [] if variant is None else variant.code.describe(b"")
        return Plan(getattr(self._body, "__name__", "function"), rows)

    def _repr_html_(self) -> str:
        return self.plan()._repr_html_()

    def _keep(self, key: Hashable, new: list[_Variant]) -> None:
        """Lists are replaced and never changed, as other threads may be going through them."""
        variants = new + [old for old in self._variants.get(key, ()) if not old.guards.is_expired]
        if not variants:
            self._variants.pop(key, None)
            return
        self._variants[key] = variants[:MOST_VARIANTS]
        if len(self._variants) > MOST_SIGNATURES:
            self._variants.pop(list(self._variants)[0], None)  # noqa: RUF015


def _prune(function: weakref.ref[Function[..., Any]], key: Hashable) -> None:
    if (alive := function()) is not None:
        alive._keep(key, [])


def function(body: Callable[P, R]) -> Function[P, R]:
    """Traces `body` and compiles it as a whole.

    It is traced again for other types, shapes or layouts of its tensors, for other values of
    arguments that are not numbers, and when a global, a closure or an attribute that it read has
    changed. A number's value counts only if the body needs it in Python, as for a shape or an `if`.
    Variables are read and assigned at each call.
    """
    return Function(body)


def cond(pred: Operand, if_true: Callable[..., T], if_false: Callable[..., T], *operands: Any) -> T:
    """`if_true(*operands)` if `pred`, else `if_false(*operands)`, also inside a function."""
    nests: list[Nest] = []

    def branch(body: Callable[..., T]) -> list[Any]:
        tree = body(*operands)
        if not nests:
            nests.append(Nest(tree))
        return nests[0].operands_of(tree, "cond: the branches give different structures")

    results = _native.cond(pred, lambda: branch(if_true), lambda: branch(if_false))
    result: T = nests[0].with_operands(results)
    return result


_CHANGED_STATE = "the body of a loop gives another structure than it takes"


def while_loop(condition: Callable[[T], Operand], body: Callable[[T], T], initial: T) -> T:
    """`state = body(state)` while `condition(state)`, also inside a function."""
    nest = Nest(initial)
    results = _native.while_loop(
        lambda now: condition(nest.with_operands(now)),
        lambda now: nest.operands_of(body(nest.with_operands(now)), _CHANGED_STATE),
        nest.operands,
    )
    result: T = nest.with_operands(results)
    return result


def for_loop(start: Operand, stop: Operand, body: Callable[[Tensor, T], T], initial: T) -> T:
    """`state = body(i, state)` for each `i` from `start` up to `stop`, without unrolling."""
    nest = Nest(initial)

    def step(index: Tensor, now: list[Tensor]) -> list[Any]:
        return nest.operands_of(body(index, nest.with_operands(now)), _CHANGED_STATE)

    result: T = nest.with_operands(_native.for_loop(start, stop, step, nest.operands))
    return result


holds_floats = holding(lambda x: isinstance(x, Tensor) and x.dtype.kind not in "biu")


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
        nest = Nest(tuple(args[position] for position in positions), holds_floats)
        aux: list[Any] = []

        def scalar(watched: list[Tensor]) -> Any:
            arguments = list(args)
            for position, tree in zip(positions, nest.with_operands(watched), strict=True):
                arguments[position] = tree
            result = body(*arguments, **kwargs)
            if not has_aux:
                return result
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise ValueError("grad: with has_aux, the function must give a pair")
            aux.append(result[1])
            return result[0]

        value, flat = _native.value_and_grad(scalar, nest.operands)
        gradients = nest.with_operands(flat)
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
