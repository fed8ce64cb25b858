"""Model files as functions, and functions as compiled modules."""

from __future__ import annotations

import inspect
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from heddle import _native, tree
from heddle._context import option_text
from heddle._native import Layout, Mesh
from heddle._tensor import Operand, Tensor, asarray
from heddle._tree import Record
from heddle._variable import Variable


class Port(NamedTuple):
    """One of a model's inputs, outputs or constants."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # -1 where it may vary.


def _ports(ports: Iterable[tuple[bytes, np.dtype[Any], tuple[int, ...]]]) -> tuple[Port, ...]:
    return tuple(
        Port(name.decode(errors="backslashreplace"), dtype, shape) for name, dtype, shape in ports
    )


class Model(Record):
    """What `load` gives. Takes tensors by position or name, and gives one or a tuple of them.

    `inputs`, `outputs` and `constants` describe the file. `weights` has a variable for each of the
    constants that is trainable, by name. Those make the model a tree, as a layer is.
    """

    def __init__(self, path: str | os.PathLike[str], signature: str | None = None) -> None:
        self._source = os.path.abspath(path), signature
        self._model = _native.Model(os.fsencode(path), signature or "")
        self.inputs = _ports(self._model.inputs())
        self.outputs = _ports(self._model.outputs())
        self.constants = _ports(self._model.weights())
        self.weights: dict[str, Tensor] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle has the weights, and opens the file again."""
        return Model, self._source, {"weights": self.weights}

    def _positions(self, names: Iterable[str]) -> list[int]:
        known = {port.name: position for position, port in enumerate(self.constants)}
        try:
            return [known[name] for name in names]
        except KeyError as error:
            raise KeyError(f"{error} is none of the model's float constants") from None

    def __call__(self, *args: Operand, **kwargs: Operand) -> Any:
        names = [port.name for port in self.inputs]
        if kwargs and sorted(kwargs) != sorted(names[len(args) :]):
            raise TypeError(f"the model's inputs are {', '.join(map(repr, names))}")
        named = [kwargs[name] for name in names[len(args) :]] if kwargs else []
        weights = self.weights
        replaced = dict(zip(self._positions(weights), weights.values(), strict=True))
        results = self._model([*args, *named], replaced)
        return results[0] if len(results) == 1 else tuple(results)


def load(
    path: str | os.PathLike[str],
    signature: str | None = None,
    *,
    trainable: bool | slice | Sequence[str] | Callable[[Port], bool] = False,
    layout: Mesh | Callable[[Port], Layout] | None = None,
) -> Model:
    """A model file of any format, or a `.heddle` module, as a function of tensors.

    `trainable` picks the float constants that become variables: all, a slice of them in the order
    of their use, some names, or those that a function accepts. `layout` places those, on a mesh
    or as a function says. The signatures of one file share its state. Loading one a second time
    begins a new state.
    """
    model = Model(path, signature)
    names: Sequence[str]
    if isinstance(trainable, bool | slice):
        part = trainable if isinstance(trainable, slice) else slice(None if trainable else 0)
        names = [port.name for port in model.constants[part]]
    elif callable(trainable):
        names = [port.name for port in model.constants if trainable(port)]
    else:
        names = [trainable] if isinstance(trainable, str) else trainable
    if trainable is not False and not names:
        count = len(model.constants)
        raise ValueError(f"{path} has {count} float constants, and `trainable` picks none")
    for position in model._positions(names):
        port = model.constants[position]
        if isinstance(layout, Mesh):
            place: Layout | None = Layout.replicated(layout, len(port.shape))
        else:
            place = layout(port) if layout else None
        model.weights[port.name] = Variable(model._model.read_weight(position, place))
    return model


def _parameter_names(body: Callable[..., Any], count: int) -> list[str]:
    if isinstance(body, Model):
        names = [port.name for port in body.inputs]
    else:
        parameters = inspect.signature(body).parameters.values()
        names = [p.name for p in parameters if p.kind < inspect.Parameter.VAR_POSITIONAL]
    return [*names, *(f"input{place}" for place in range(len(names), count))][:count]


def export(
    path: str | os.PathLike[str],
    body: Callable[..., Any],
    *examples: Any,
    batched: bool = False,
    **options: object,
) -> None:
    """Compiles `body`, for arguments like `examples`, to a module that runs with no compiler.

    The variables and tensors that it reaches become constants. The ports are named after its
    parameters, and after the keys of its result. With `batched`, every port gets a first dimension
    of any size. `options` are those of `heddle compile`, such as `target` and `mesh`.
    """
    arguments = dict(zip(_parameter_names(body, len(examples)), examples, strict=True))
    inputs = tree.named(arguments)

    def run(tensors: list[Tensor]) -> tuple[list[Any], list[str]]:
        result = body(*tree.unflatten(arguments, tensors).values())
        outputs = tree.named(result)
        is_named = not any(name == "" or name.isdigit() for name in outputs)
        return list(outputs.values()), list(outputs) if is_named else []

    settings = [(name, option_text(name, value)) for name, value in options.items()]
    operands = [asarray(x) for x in inputs.values()]
    module = _native.export(run, operands, list(inputs), batched, settings)
    # A program may have the old file mapped, so that is replaced and never written to.
    with tempfile.TemporaryDirectory(dir=Path(path).parent) as folder:
        (draft := Path(folder, "module")).write_bytes(module)
        draft.replace(path)
