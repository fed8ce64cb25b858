"""Transformations of functions, on trees of tensors."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from heddle import _native
from heddle._function import holds_floats
from heddle._native import Layout, Mesh
from heddle._tensor import Tensor
from heddle._tree import Nest

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


def _per_leaf(given: Any, tree: Any, complaint: str) -> list[Any]:
    """What `given` says of each leaf of `tree`. One of its leaves may stand for a whole subtree."""
    if given is None or isinstance(given, int | np.integer | float | str | Layout | Tensor):
        return [given] * len(Nest(tree).operands)
    if isinstance(given, tuple | list) and isinstance(tree, tuple | list):
        if len(given) != len(tree):
            raise ValueError(f"{complaint}: {len(given)} items for {len(tree)}")
        pairs = zip(given, tree, strict=True)
    elif isinstance(given, dict) and isinstance(tree, dict) and given.keys() == tree.keys():
        pairs = zip([given[key] for key in tree], tree.values(), strict=True)
    else:
        return Nest(tree).operands_of(given, complaint)
    return [leaf for part, subtree in pairs for leaf in _per_leaf(part, subtree, complaint)]


class _Chosen:
    """Some leaves of a tree, for a transformation to replace. The others stay as they are."""

    def __init__(self, nest: Nest, is_chosen: Sequence[bool]) -> None:
        self._nest = nest
        self._places = [place for place, wanted in enumerate(is_chosen) if wanted]
        self.leaves = self.among(nest.operands)

    @staticmethod
    def tensors(tree: Any) -> _Chosen:
        nest = Nest(tree)
        return _Chosen(nest, [isinstance(leaf, Tensor) for leaf in nest.operands])

    def among(self, per_leaf: Sequence[T]) -> list[T]:
        return [per_leaf[place] for place in self._places]

    def replaced(self, leaves: Sequence[Tensor]) -> Any:
        operands = list(self._nest.operands)
        for place, leaf in zip(self._places, leaves, strict=True):
            operands[place] = leaf
        return self._nest.with_operands(operands)


class _Result:
    """The structure of what a body gives, which is known once that has been traced."""

    _nest: Nest

    def leaves_of(self, tree: Any) -> list[Any]:
        self._nest = Nest(tree)
        return self._nest.operands

    def rebuilt(self, leaves: Sequence[Tensor]) -> Any:
        return self._nest.with_operands(leaves)


def vmap(
    body: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    *,
    axis_size: int | None = None,
    axis_name: str = "",
) -> Callable[..., Any]:
    """A function that gives the stacked results of `body` for each example of a batch.

    `in_axes` says where the arguments have the batch, with None for one that all examples share.
    `out_axes` says the same of the result. Each is one value or a tree of them. Keyword arguments
    have the batch first. `axis_name` is for `heddle.collectives`.
    """

    @functools.wraps(body, updated=())
    def batched(*args: Any, **kwargs: Any) -> Any:
        axes = _per_leaf((in_axes, 0), (args, kwargs), "vmap: in_axes does not fit the arguments")
        chosen = _Chosen(Nest((args, kwargs)), [axis is not None for axis in axes])
        _require_tensors(chosen.leaves, "vmap: an argument with a batch")
        result = _Result()

        def for_one(examples: list[Tensor]) -> tuple[list[Any], list[Any]]:
            own_args, own_kwargs = chosen.replaced(examples)
            tree = body(*own_args, **own_kwargs)
            where = _per_leaf(out_axes, tree, "vmap: out_axes does not fit the result")
            return result.leaves_of(tree), where

        return result.rebuilt(
            _native.vmap(for_one, chosen.leaves, chosen.among(axes), axis_size, axis_name)
        )

    return batched


def _require_tensors(leaves: Sequence[Any], what: str) -> None:
    """The bindings take arrays of integers, and say what to do with other arrays."""
    for leaf in leaves:
        if not isinstance(leaf, Tensor | np.ndarray):
            raise TypeError(f"{what} must be a tensor, not {type(leaf).__name__}")


def scan(
    body: Callable[[T, Any], tuple[T, Any]],
    initial: T,
    xs: Any = None,
    *,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[T, Any]:
    """`carried, y = body(carried, x)` for each `x` along the first axis of `xs`, as one loop.

    Gives the last `carried`, and all the `y` stacked. Without `xs`, it takes `length` steps.
    """
    state, inputs, outputs = Nest(initial), Nest(xs), _Result()
    _require_tensors(inputs.operands, "scan: a leaf of xs")

    def step(carried: list[Tensor], slices: list[Tensor]) -> tuple[list[Any], list[Any]]:
        pair = body(state.with_operands(carried), inputs.with_operands(slices))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError("scan: the body must give a pair of what it carries and its output")
        complaint = "scan: the body carries on another structure than it takes"
        return state.operands_of(pair[0], complaint), outputs.leaves_of(pair[1])

    last, stacked = _native.scan(step, state.operands, inputs.operands, length, reverse)
    return state.with_operands(last), outputs.rebuilt(stacked)


def remat(body: Callable[P, R]) -> Callable[P, R]:
    """The same function, which a gradient computes again in place of keeping its intermediates."""

    @functools.wraps(body, updated=())
    def recomputed(*args: P.args, **kwargs: P.kwargs) -> R:
        given: list[_Chosen] = []

        def run(_: list[Tensor]) -> list[Any]:
            given.append(_Chosen.tensors(body(*args, **kwargs)))
            return given[0].leaves

        leaves = _native.remat(run)
        result: R = given[0].replaced(leaves)
        return result

    return recomputed


class CustomVjp(Generic[P, R]):
    """What `custom_vjp` gives."""

    def __init__(self, body: Callable[P, R]) -> None:
        functools.update_wrapper(self, body, updated=())
        self._body = body
        self._vjp_rules: tuple[Callable[..., Any], Callable[..., Any]] | None = None
        self._thread = threading.local()

    def defvjp(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        """Gives the function its gradient. Within these two, it is its plain body.

        `forward(*args)` gives the result and any residuals. `backward(residuals, cotangent)` gives
        a tuple with a gradient for each positional argument, where None stands for zeros.
        """
        self._vjp_rules = forward, backward

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if self._vjp_rules is None:
            raise ValueError("custom_vjp: call defvjp() before the function")
        if getattr(self._thread, "is_inside", False):
            return self._body(*args, **kwargs)
        forward, backward = self._vjp_rules
        chosen, result = _Chosen.tensors(args), _Result()
        residuals: list[Any] = []

        def run(inputs: list[Tensor]) -> list[Any]:
            pair = forward(*chosen.replaced(inputs), **kwargs)
            if not isinstance(pair, tuple) or len(pair) != 2:
                raise ValueError("custom_vjp: forward must give the result and its residuals")
            residuals.append(pair[1])
            return result.leaves_of(pair[0])

        def pull_back(cotangents: list[Tensor]) -> list[Any]:
            gradients = backward(residuals[0], result.rebuilt(cotangents))
            complaint = "custom_vjp: backward must give a tuple of gradients like the arguments"
            if not isinstance(gradients, tuple):
                raise ValueError(complaint)
            found = chosen.among(_per_leaf(gradients, args, complaint))
            return [0 if gradient is None else gradient for gradient in found]

        self._thread.is_inside = True
        try:
            tree: R = result.rebuilt(_native.custom_vjp(run, pull_back, chosen.leaves))
        finally:
            self._thread.is_inside = False
        return tree


def custom_vjp(body: Callable[P, R]) -> CustomVjp[P, R]:
    """The same function, with the gradient that a call of its `defvjp` gives it."""
    return CustomVjp(body)


def jvp(
    body: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]
) -> tuple[Any, Any]:
    """`body(*primals)`, and its derivative in the direction of `tangents`: forward mode."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp: primals and tangents are tuples, with an item for each argument")
    nest, result = Nest(tuple(primals), holds_floats), _Result()
    directions = nest.operands_of(tuple(tangents), "jvp: the tangents are not like the primals")
    values, derivatives = _native.jvp(
        lambda inputs: result.leaves_of(body(*nest.with_operands(inputs))),
        nest.operands,
        directions,
    )
    return result.rebuilt(values), result.rebuilt(derivatives)


def shard_map(
    body: Callable[..., Any], mesh: Mesh, in_layouts: Any, out_layouts: Any
) -> Callable[..., Any]:
    """A function that runs `body` on each device's pieces of its arguments, and joins the results.

    The devices talk through `heddle.collectives`. A layout is a `Layout`, its text, or None for the
    same tensor everywhere, and may leave out the last dimensions. Each of the two is one layout or
    a tree of them.
    """

    def resolved(layouts: Sequence[Layout | str | None]) -> list[Layout]:
        return [x if isinstance(x, Layout) else Layout(mesh, x or []) for x in layouts]

    @functools.wraps(body, updated=())
    def per_device(*args: Any) -> Any:
        layouts = _per_leaf(in_layouts, args, "shard_map: in_layouts does not fit the arguments")
        nest, result = Nest(args), _Result()
        pairs = zip(nest.operands, layouts, strict=True)
        chosen = _Chosen(nest, [isinstance(x, Tensor) or bool(layout) for x, layout in pairs])
        _require_tensors(chosen.leaves, "shard_map: an argument with a layout")

        def for_one(pieces: list[Tensor]) -> tuple[list[Any], list[Layout]]:
            tree = body(*chosen.replaced(pieces))
            where = _per_leaf(out_layouts, tree, "shard_map: out_layouts does not fit the result")
            return result.leaves_of(tree), resolved(where)

        return result.rebuilt(
            _native.shard_map(for_one, chosen.leaves, mesh, resolved(chosen.among(layouts)))
        )

    return per_device
