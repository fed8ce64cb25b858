"""Whole matrices of derivatives, from a `jvp` along every input element at once."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

from heddle import tree
from heddle._function import grad, holds_floats
from heddle._operations import eye
from heddle._tensor import Tensor, asarray
from heddle._transforms import jvp, vmap
from heddle._tree import Nest


def jacobian(body: Callable[..., Any], argnums: int = 0) -> Callable[..., Any]:
    """A function that differentiates each element of `body`'s result by each of an argument's.

    A result's dimensions come first. If either is a tree, each leaf of the result becomes a tree
    like the argument. The work grows with the argument's size.
    """

    @functools.wraps(body, updated=())
    def derivatives(*args: Any, **kwargs: Any) -> Any:
        if not -len(args) <= argnums < len(args):
            raise ValueError(f"jacobian: {argnums} is not one of {len(args)} arguments")
        nest = Nest(args[argnums], holds_floats)
        inputs = [asarray(leaf) for leaf in nest.operands]
        *starts, total = itertools.accumulate((x.size for x in inputs), initial=0)
        places = list(zip(inputs, starts, strict=True))

        def of_leaves(*leaves: Tensor) -> Any:
            arguments = list(args)
            arguments[argnums] = nest.with_operands(leaves)
            return body(*arguments, **kwargs)

        def by_input(columns: Tensor) -> Any:
            return nest.with_operands(
                columns[..., at : at + x.size].reshape((*columns.shape[:-1], *x.shape))
                for x, at in places
            )

        basis = [
            eye(total, x.size, k=-at, dtype=x.dtype, device=x.mesh).reshape((total, *x.shape))
            for x, at in places
        ]
        along = vmap(lambda *tangents: jvp(of_leaves, inputs, tangents)[1], out_axes=-1)
        return tree.map(by_input, along(*basis))

    return derivatives


def hessian(body: Callable[..., Any], argnums: int = 0) -> Callable[..., Any]:
    """The `jacobian` of the gradient of a function that gives a float scalar."""
    return jacobian(grad(body, argnums), argnums)
