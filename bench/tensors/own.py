"""Heddle on two CPU devices, running the example's model."""

import functools
import os
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

# With an empty cache, a new operation is really compiled.
CACHE = tempfile.TemporaryDirectory()
os.environ["HEDDLE_CACHE_DIR"] = CACHE.name

import heddle as hd  # noqa: E402
import numpy as np  # noqa: E402

from examples.transformer import train  # noqa: E402
from examples.transformer.setup import Array, Config, Spec  # noqa: E402

NAME = "Heddle"
OPERATIONS: dict[str, Callable[[hd.Tensor], hd.Tensor]] = {
    "add": lambda x: x + x,
    "tanh": hd.tanh,
    "transpose": hd.matrix_transpose,
    "sum over the split axis": lambda x: hd.sum(x, axis=0),
    "softmax": hd.nn.softmax,
    "matmul": lambda x: x @ x,
}


def place(array: Array, spec: Spec, axis: str) -> hd.Tensor:
    return train.place(hd.Mesh({axis: 2}), array, spec)


def wait(tensor: hd.Tensor) -> None:
    tensor.wait()


def trainers(config: Config, initial: dict[str, Any]) -> dict[str, Callable[..., float]]:
    trainer = train.Trainer(config, initial)
    return {"function": lambda *arguments: float(trainer.step(*arguments))}


def new_operations() -> Iterator[tuple[str, list[Callable[[], None]]]]:
    """For each operation, calls on shapes that it has not seen, even and uneven ones."""

    def run(operation: Callable[[hd.Tensor], hd.Tensor], x: hd.Tensor) -> None:
        operation(x).wait()

    sizes = (16, 37, 50, 64, 96, 128, 250)
    inputs = [place(np.ones((n, n), np.float32), ("data", None), "data") for n in sizes]
    for name, operation in OPERATIONS.items():
        yield name, [functools.partial(run, operation, x) for x in inputs]
