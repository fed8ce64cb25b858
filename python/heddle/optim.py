"""Optimizers, schedules of their rates, and clipping.

    optimizer = hd.optim.AdamW(model, 1e-3)
    optimizer.update(hd.grad(loss)(model, batch))

An update is compiled as a whole, or as a part of the `hd.function` that calls it.
"""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from heddle import _native, tree
from heddle import _operations as ops
from heddle._function import function
from heddle._native import Layout
from heddle._nn import widened
from heddle._tensor import Operand, Tensor, asarray
from heddle._variable import Variable

__all__ = [
    "SGD",
    "AdamW",
    "Optimizer",
    "clip_by_norm",
    "cosine_decay",
    "exponential_decay",
    "global_norm",
    "linear_decay",
    "warmup",
]

T = TypeVar("T")
Schedule: TypeAlias = Callable[[Tensor], Operand]
"""Gives the rate for the number of updates made so far."""
Rate: TypeAlias = float | Tensor | Schedule
Decay: TypeAlias = float | Callable[[str, Tensor], float]
"""One for all weights, or a function of a weight's name and the weight."""


def _require(holds: bool, complaint: str) -> None:
    if not holds:
        raise ValueError(complaint)


def _rate_at(rate: Rate, step: Tensor) -> Operand:
    return rate(step) if callable(rate) else rate


def _progress(step: Operand, steps: int) -> Tensor:
    return _native.minimum(_native.divide(step, steps), 1)


def linear_decay(rate: float, steps: int, end: float = 0.0) -> Schedule:
    """A straight line from `rate` to `end`, which it keeps from update number `steps` on."""
    _require(steps > 0, f"linear_decay: {steps} steps are too few")
    return lambda step: end + (rate - end) * (1 - _progress(step, steps))


def cosine_decay(rate: float, steps: int, end: float = 0.0) -> Schedule:
    """Half a cosine from `rate` to `end`, which it keeps from update number `steps` on."""
    _require(steps > 0, f"cosine_decay: {steps} steps are too few")
    return lambda step: end + (rate - end) * _native.cos(math.pi / 2 * _progress(step, steps)) ** 2


def exponential_decay(rate: float, steps: int, factor: float) -> Schedule:
    """Starts at `rate`, and shrinks smoothly by `factor` in every `steps` updates."""
    _require(steps > 0, f"exponential_decay: {steps} steps are too few")
    return lambda step: rate * factor ** _native.divide(step, steps)


def warmup(steps: int, then: Rate) -> Schedule:
    """Rises in `steps` equal steps to the first value of `then`, which starts after them."""
    _require(steps >= 0, f"warmup: {steps} steps are too few")
    return lambda step: (
        _rate_at(then, _native.maximum(step - steps, 0)) * _progress(step + 1, max(steps, 1))
    )


def global_norm(gradients: Any) -> Tensor:
    """The Euclidean norm of all the elements in a tree, in float32 at least."""
    squares = [ops.sum(_native.square(widened(abs(x)))) for x in tree.leaves(gradients)]
    return _native.sqrt(sum(squares))


def clip_by_norm(gradients: T, limit: float) -> T:
    """Scales a whole tree down, if its `global_norm` is above `limit`."""
    _require(limit > 0, f"clip_by_norm: the limit is {limit}, and not positive")
    factor = limit / _native.maximum(global_norm(gradients), limit)
    clipped: T = tree.map(lambda x: (x * factor).astype(x.dtype), gradients)
    return clipped


def _state_layout(name: str, weight: Variable, axis: str | None) -> Layout:
    """The weight's, with `axis` splitting the first of the longest sides of its pieces."""
    layout: Any = weight.layout
    sizes = layout.mesh.axes
    _require(axis is None or axis in sizes, f"the mesh of '{name}' has no axis '{axis}'")
    dims = [(dim,) if isinstance(dim, str) else dim or () for dim in layout.dims]
    if axis is not None and dims and not any(axis in dim for dim in dims):
        pairs = zip(weight.shape, dims, strict=True)
        sides = [extent / math.prod([sizes[a] for a in dim]) for extent, dim in pairs]
        dims[sides.index(max(sides))] += (axis,)
    return Layout(layout.mesh, dims)


class Optimizer(abc.ABC):
    """Updates the float variables in the tree `weights`, and leaves its other leaves alone.

    `rate` is a number, a variable or a schedule. `clip_norm` limits the gradients' `global_norm`.
    `accumulate` makes room for the method of that name. The state is laid out as the weights are,
    and `shard_over` names a mesh axis that splits it further.

    A 16-bit weight gets a float32 master copy, which takes the updates. `state` is the tree of
    variables that a checkpoint needs besides the weights.
    """

    def __init__(
        self,
        weights: Any,
        rate: Rate,
        moments: Sequence[str] = (),
        *,
        weight_decay: Decay = 0.0,
        clip_norm: float | None = None,
        accumulate: bool = False,
        shard_over: str | None = None,
    ) -> None:
        _require(isinstance(rate, Tensor) or callable(rate) or rate >= 0, f"the rate is {rate}")
        _require(clip_norm is None or clip_norm > 0, f"clip_norm is {clip_norm}, and not positive")
        self.rate, self.weight_decay, self.clip_norm = rate, weight_decay, clip_norm
        # A tied weight goes by the first of its names.
        names: dict[int, str] = {}
        self._weights: dict[str, Variable] = {}
        for name, leaf in tree.named(weights).items():
            is_trained = isinstance(leaf, Variable) and leaf.dtype.kind not in "biu"
            if is_trained and names.setdefault(id(leaf), name) == name:
                _require(leaf.dtype.kind != "c", f"'{name}' is complex: train its two parts")
                self._weights[name] = leaf
        _require(bool(names), "there is no float Variable among the weights")
        self._tree = tree.map(lambda leaf: leaf, weights)
        self._layouts = {n: _state_layout(n, w, shard_over) for n, w in self._weights.items()}

        def zeros(name: str, weight: Variable) -> Variable:
            dtype = weight.dtype if weight.dtype.itemsize >= 4 else np.float32
            return Variable(ops.zeros(weight.shape, dtype=dtype, layout=self._layouts[name]))

        scalar = Layout.replicated(next(iter(self._layouts.values())).mesh, 0)
        self.state: dict[str, Any] = {"step": Variable(0, scalar)}
        for kind in (*moments, *(["sum"] if accumulate else [])):
            self.state[kind] = {name: zeros(name, w) for name, w in self._weights.items()}
        self.state["master"] = {
            name: zeros(name, w) for name, w in self._weights.items() if w.dtype.itemsize < 4
        }
        if accumulate:
            self.state["count"] = Variable(0.0, scalar)

    def update(self, gradients: Any = None, count: Operand = 1) -> None:
        """Takes one step, along the mean of `gradients` and of those accumulated since the last.

        `gradients` is a tree like the weights. `count` is its share in the mean.
        """
        if gradients is None:
            _require("sum" in self.state, "update: there are no gradients")
        self._update(None if gradients is None else self._listed(gradients), count)

    def accumulate(self, gradients: Any, count: Operand = 1) -> None:
        """Keeps `gradients` for the next update. `count` is their share, such as their tokens."""
        _require("sum" in self.state, "accumulate: make the optimizer with accumulate=True")
        self._accumulate(self._listed(gradients), count)

    @abc.abstractmethod
    def next_value(self, name: str, weight: Tensor, gradient: Tensor, rate: Tensor) -> Tensor:
        """The rule: assigns `state[moment][name]` for each moment, and gives the weight's value.

        All three tensors have one type. `state["step"]` counts this update already.
        """

    def _decay_of(self, name: str) -> float:
        decay = self.weight_decay
        return decay(name, self._weights[name]) if callable(decay) else decay

    def _listed(self, gradients: Any) -> dict[str, list[Tensor]]:
        """For each weight, its gradient in each place that it has in the tree."""
        found: dict[int, list[Tensor]] = {id(weight): [] for weight in self._weights.values()}

        def add(name: str, weight: Any, gradient: Any) -> None:
            if id(weight) not in found:
                return
            if not isinstance(gradient, Tensor):
                raise TypeError(f"the gradient of '{name}' is {type(gradient)}, and not a tensor")
            if gradient.shape != weight.shape:
                raise ValueError(f"'{name}' is {weight.shape}, but its gradient {gradient.shape}")
            found[id(weight)].append(gradient)

        tree.map_named(add, self._tree, gradients)
        return {name: found[id(weight)] for name, weight in self._weights.items()}

    def _placed(self, name: str, parts: list[Tensor]) -> Tensor:
        """Their sum, in the type and the layout of the state."""
        dtype = self._weights[name].dtype
        wide = [part.astype(dtype if dtype.itemsize >= 4 else np.float32) for part in parts]
        return _native.relayout(sum(wide[1:], wide[0]), self._layouts[name])

    @function
    def _accumulate(self, gradients: dict[str, list[Tensor]], count: Operand) -> None:
        for name, parts in gradients.items():
            self.state["sum"][name].assign_add(self._placed(name, parts) * count)
        self.state["count"].assign_add(count)

    def _take_mean(self) -> dict[str, Tensor]:
        count = self.state["count"].read()
        share = _native.where(count == 0, 0, 1 / count)
        mean = {name: total * share for name, total in self.state["sum"].items()}
        for variable in (self.state["count"], *self.state["sum"].values()):
            variable.assign(0)
        return mean

    @function
    def _update(self, given: dict[str, list[Tensor]] | None, count: Operand) -> None:
        if "sum" in self.state:
            if given is not None:
                self._accumulate(given, count)
            gradients = self._take_mean()
        else:
            gradients = {name: self._placed(name, parts) for name, parts in (given or {}).items()}
        if self.clip_norm is not None:
            gradients = clip_by_norm(gradients, self.clip_norm)
        rate = _rate_at(self.rate, self.state["step"].read())
        self.state["step"].assign_add(1)
        for name, gradient in gradients.items():
            weight, master = self._weights[name], self.state["master"].get(name)
            value = _native.relayout(weight, self._layouts[name])
            if master is not None:
                # A weight that was assigned since, as by a checkpoint, overrules its master.
                value = _native.where(master.astype(weight.dtype) == value, master, value)
            value = self.next_value(name, value, gradient, asarray(rate, dtype=gradient.dtype))
            if master is not None:
                master.assign(value)
            weight.assign(value)


class SGD(Optimizer):
    """Gradient descent, with PyTorch's momentum. `weight_decay` adds to the gradient.

    The other options are those of `Optimizer`.
    """

    def __init__(
        self,
        weights: Any,
        rate: Rate,
        *,
        momentum: float = 0.0,
        nesterov: bool = False,
        **options: Any,
    ) -> None:
        _require(momentum >= 0, f"SGD: the momentum is {momentum}")
        _require(momentum > 0 or not nesterov, "SGD: nesterov needs a momentum")
        super().__init__(weights, rate, ["velocity"] if momentum else [], **options)
        self.momentum, self.nesterov = momentum, nesterov

    def next_value(self, name: str, weight: Tensor, gradient: Tensor, rate: Tensor) -> Tensor:
        """See `Optimizer.next_value`."""
        if decay := self._decay_of(name):
            gradient = gradient + decay * weight
        if self.momentum:
            _require("velocity" in self.state, "SGD: one that was made with no momentum keeps none")
            velocity = self.state["velocity"][name]
            velocity.assign(self.momentum * velocity + gradient)
            gradient = gradient + self.momentum * velocity if self.nesterov else velocity
        return weight - rate * gradient


class AdamW(Optimizer):
    """Adam with decoupled weight decay, and PyTorch's defaults.

    The other options are those of `Optimizer`.
    """

    def __init__(
        self,
        weights: Any,
        rate: Rate = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
        weight_decay: Decay = 0.01,
        **options: Any,
    ) -> None:
        are_shares = len(betas) == 2 and 0 <= min(betas) <= max(betas) < 1
        _require(are_shares, f"AdamW: the betas are {betas}, and not two numbers in [0, 1)")
        _require(epsilon >= 0, f"AdamW: epsilon is {epsilon}")
        super().__init__(weights, rate, ["mean", "square"], weight_decay=weight_decay, **options)
        self.betas, self.epsilon = betas, epsilon

    def next_value(self, name: str, weight: Tensor, gradient: Tensor, rate: Tensor) -> Tensor:
        """See `Optimizer.next_value`."""
        mean: Variable = self.state["mean"][name]
        square: Variable = self.state["square"][name]
        first, second = self.betas
        mean.assign(first * mean + (1 - first) * gradient)
        square.assign(second * square + (1 - second) * gradient * gradient)
        step = self.state["step"].astype(weight.dtype)

        def correction(beta: float) -> Tensor:
            """1 - beta ** step, without its cancellation."""
            return -_native.expm1(step * (math.log(beta) if beta else -math.inf))

        spread = _native.sqrt(square) * _native.rsqrt(correction(second)) + self.epsilon
        return weight * (1 - rate * self._decay_of(name)) - rate / correction(first) * mean / spread
