"""A compiled model's inputs and outputs, and the checks and conversions of what is fed to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heddle import _native
from heddle.onnx import _errors
from heddle.onnx._types import ElementType, element_type
from heddle.onnx._values import OrtValue

Dimension = int | str | None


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


def _check_type(side: str, name: str, array: NDArray[Any], kind: ElementType) -> None:
    if array.dtype != kind.dtype and not (kind.name == "string" and array.dtype.kind in "SU"):
        raise _errors.InvalidArgument(
            f"Unexpected {side} data type for {name}. Actual: {array.dtype}, expected: {kind.text}"
        )


def _converted(name: str, value: object, kind: ElementType) -> object:
    if isinstance(value, OrtValue):
        array = value._array
    elif isinstance(value, list):
        array = np.array(value, kind.dtype)
    else:
        array = np.asarray(value)
    _check_type("input", name, array, kind)
    return kind.pack(array) if kind.is_packed else array


class Graph:
    """Compiles `source`. `sizes` fixes dimensions by their names."""

    def __init__(self, source: "_native.onnx.Source", threads: int, sizes: Mapping[str, int]):
        inputs, outputs = source.ports()
        header = source.header()
        # A module has no header, and no names for its dimensions.
        shapes = {
            name: [None if n < 0 else n for n in shape] for name, _, shape in inputs + outputs
        }
        metadata, declared, overridable = header or ({}, shapes, [])

        def describe(name: str, key: int | str) -> NodeArg:
            shape = [sizes.get(n, n) if isinstance(n, str) else n for n in declared[name] or []]
            return NodeArg(name, element_type(key).text, shape)

        self.metadata = ModelMetadata(**metadata)
        self.overridable = [describe(name, key) for name, key in overridable]
        self.inputs = ports = [describe(name, key) for name, key, _ in inputs]
        self.outputs = [describe(name, key) for name, key, _ in outputs]
        self.input_names = {port.name for port in self.inputs}

        def with_dtype(name: str, key: str) -> tuple[str, np.dtype[Any] | None, ElementType]:
            kind = element_type(key)
            return name, None if kind.is_packed else kind.dtype, kind

        self._inputs = [with_dtype(name, key) for name, key, _ in inputs]
        self._outputs = [with_dtype(name, key) for name, key, _ in outputs]
        self._positions = {port.name: i for i, port in enumerate(self.outputs)}
        self._all = [True] * len(outputs)
        self._packed = [i for i, (_, dtype, _) in enumerate(self._outputs) if dtype is None]
        self._runner = _native.onnx.Runner(
            source,
            threads,
            all(declared[port.name] is not None for port in ports),
            [dtype for _, dtype, _ in self._outputs],
            lambda given: _check_shapes(ports, given),
        )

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
            else _converted(name, value, kind)
            for name, dtype, kind in self._inputs
        ]
        wanted: list[Any] = self._all
        if names:
            wanted = [False] * len(wanted)
            for name in names:
                if name not in self._positions:
                    raise _errors.InvalidArgument(f"Invalid output name: {name}")
                wanted[self._positions[name]] = True
        for name, array in targets.items() if targets else ():
            _, dtype, kind = self._outputs[self._positions[name]]
            if dtype is None:
                raise _errors.InvalidArgument(f"{name}, a {kind.text}, cannot be written in place")
            _check_type("output", name, array, kind)
            wanted[self._positions[name]] = array
        results = self._runner.run(inputs, wanted, termination)
        for i in self._packed:
            if results[i]:
                results[i] = self._outputs[i][2].unpack(results[i])
        return [results[self._positions[name]] for name in names] if names else results
