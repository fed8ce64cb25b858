"""A compiled model's inputs and outputs, and the checks and conversions of what is fed to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heddle import _native
from heddle.onnx import _errors
from heddle.onnx._types import element_type
from heddle.onnx._values import OrtValue

Dimension = int | str | None

_seed = 0


def set_seed(seed: int) -> None:
    """Seeds the random operators of later sessions, but for those with a seed of their own."""
    global _seed
    _seed = seed % (1 << 63) + 1  # 0 stands for none.


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. An open dimension is its name, or None."""

    name: str
    type: str
    shape: list[Dimension]


@dataclass(frozen=True)
class ModelMetadata:
    """What a model's file says about it. A compiled module says nothing."""

    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


def _check_shapes(inputs: Sequence[NodeArg], shapes: Sequence[tuple[int, ...]]) -> None:
    for port, shape in zip(inputs, shapes, strict=True):
        # As in ONNX Runtime, a scalar is not told from a tensor of any rank.
        if port.shape and (
            len(shape) != len(port.shape)
            or any(isinstance(n, int) and n != m for n, m in zip(port.shape, shape, strict=True))
        ):
            raise _errors.InvalidArgument(
                f"Got invalid dimensions for input: {port.name}. "
                f"Got: {list(shape)} Expected: {port.shape}"
            )


def _checked(side: str, name: str, array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if array.dtype != dtype:
        raise _errors.InvalidArgument(
            f"Unexpected {side} data type for {name}. Actual: {array.dtype}, expected: {dtype}"
        )
    return array


def _converted(name: str, value: object, dtype: np.dtype[Any]) -> NDArray[Any]:
    if isinstance(value, list):
        return np.array(value, dtype)
    array = value._array if isinstance(value, OrtValue) else np.asarray(value)
    return _checked("input", name, array, dtype)


class Graph:
    """Compiles `source`. `sizes` fixes dimensions by their names."""

    def __init__(self, source: "_native.onnx.Source", threads: int, sizes: Mapping[str, int]):
        inputs, outputs = source.ports()
        header = source.header()
        # A module has no header, and no names for its dimensions.
        shapes = {
            name: [None if n < 0 else n for n in shape] for name, _, shape in inputs + outputs
        }
        metadata, declared, overridable = header or ((), shapes, [])

        def describe(name: str, key: int | str) -> NodeArg:
            shape = [sizes.get(n, n) if isinstance(n, str) else n for n in declared[name] or []]
            return NodeArg(name, element_type(key).text, shape)

        self.metadata = ModelMetadata(*metadata)
        self.overridable = [describe(name, key) for name, key in overridable]
        self.inputs = ports = [describe(name, key) for name, key, _ in inputs]
        self.outputs = [describe(name, key) for name, key, _ in outputs]
        self.input_names = {port.name for port in self.inputs}
        self._inputs = [(name, element_type(key).dtype) for name, key, _ in inputs]
        self._dtypes = [element_type(key).dtype for _, key, _ in outputs]
        self._positions = {port.name: i for i, port in enumerate(self.outputs)}
        self._all = [True] * len(outputs)
        self._runner = _native.onnx.Runner(
            source, threads, _seed, self._dtypes, lambda given: _check_shapes(ports, given)
        )
        try:
            self._runner.compile()
        except (_errors.InvalidGraph, _errors.NotImplemented) as error:
            # A model that needs to know its sizes may yet compile for those of a run.
            given = [declared[name] for name in self.input_names]
            is_open = any(x is None or any(type(n) is not int for n in x) for x in given)
            if not is_open or "has unsupported operators" in str(error):
                raise

    def run(
        self,
        names: Sequence[str] | None,
        feed: Mapping[str, Any],
        termination: "_native.onnx.Termination | None",
        targets: Mapping[str, NDArray[Any]] | None = None,
    ) -> list[Any]:
        """`feed` has every input. `targets` are the arrays that outputs are to be written to."""
        inputs = [
            value
            if type(value := feed[name]) is np.ndarray and value.dtype is dtype
            else _converted(name, value, dtype)
            for name, dtype in self._inputs
        ]
        wanted: list[Any] = self._all
        if names:
            wanted = [False] * len(wanted)
            for name in names:
                if name not in self._positions:
                    raise _errors.InvalidArgument(f"Invalid output name: {name}")
                wanted[self._positions[name]] = True
        for name, array in targets.items() if targets else ():
            position = self._positions[name]
            wanted[position] = _checked("output", name, array, self._dtypes[position])
        results = self._runner.run(inputs, wanted, termination)
        return [results[self._positions[name]] for name in names] if names else results
