"""Checks each operator of a model alone, on the inputs that it has in the reference. Not public.

The model is cut at every tensor of numbers that flows from its inputs: the tensor becomes an
output, and those who read it get a new input. One compilation then serves all the operators.
Sizes and indices stay connected, since engines need to know where those come from.
"""

import copy
import importlib
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heddle._drift import Drift, Engines
from heddle._measure import FLOAT_ERROR, QUANTIZED_ERROR, Arrays, Onnx, Tflite


@dataclass
class _Operator:
    name: str
    inputs: list[Any]  # The format's names for tensors.
    outputs: list[Any]


class _TfliteGraph:
    def __init__(self, path: Path) -> None:
        self.files = importlib.import_module("ai_edge_litert.tools.flatbuffer_utils")
        self.model = self.files.read_model_from_bytearray(bytearray(path.read_bytes()))
        self.model.signatureDefs = None
        self.graph = self.model.subgraphs[0]
        self.inputs = list(self.graph.inputs)
        self.operators = [
            _Operator(
                f"{self.files.opcode_to_name(self.model, op.opcodeIndex)}#{index}",
                [] if op.inputs is None else list(op.inputs),
                [] if op.outputs is None else list(op.outputs),
            )
            for index, op in enumerate(self.graph.operators)
        ]

    def name(self, tensor: int) -> str:
        return str((self.graph.tensors[tensor].name or b"").decode(errors="replace"))

    def zero_point(self, tensor: int) -> int:
        points = getattr(self.graph.tensors[tensor].quantization, "zeroPoint", None)
        return int(points[0]) if points is not None and len(points) else 0

    def is_visible(self, tensor: int) -> bool:
        info, types = self.graph.tensors[tensor], self.files.schema_fb.TensorType
        return not info.isVariable and info.type not in (types.RESOURCE, types.VARIANT, types.INT4)

    def cut(self, tensor: int, value: NDArray[Any]) -> None:
        twin = copy.copy(self.graph.tensors[tensor])
        twin.shape, twin.shapeSignature, twin.buffer = list(value.shape), None, 0
        self.graph.inputs = [*self.graph.inputs, len(self.graph.tensors)]
        self.graph.tensors.append(twin)
        for op in self.graph.operators:
            if op.inputs is not None:
                op.inputs = [self.graph.inputs[-1] if i == tensor else i for i in op.inputs]

    def save(self, outputs: list[int], path: Path) -> None:
        self.graph.outputs = outputs
        path.write_bytes(self.files.convert_object_to_bytearray(self.model))


class _OnnxGraph:
    def __init__(self, path: Path) -> None:
        self.onnx = importlib.import_module("onnx")
        self.model = self.onnx.load(path)
        self.graph = self.model.graph
        weights = {weight.name for weight in self.graph.initializer}
        self.inputs = [port.name for port in self.graph.input if port.name not in weights]
        self.operators = [
            _Operator(f"{node.op_type}#{index}", list(node.input), list(node.output))
            for index, node in enumerate(self.graph.node)
        ]
        self.described: dict[str, Any] = {}

    def name(self, tensor: str) -> str:
        return tensor

    def zero_point(self, tensor: str) -> int:
        return 0

    def is_visible(self, tensor: str) -> bool:
        return bool(tensor)

    def cut(self, tensor: str, value: NDArray[Any]) -> None:
        helper, twin = self.onnx.helper, f"{tensor} (cut)"
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        self.described[tensor] = helper.make_tensor_value_info(tensor, element, value.shape)
        self.graph.input.append(helper.make_tensor_value_info(twin, element, value.shape))
        for node in self.graph.node:
            node.input[:] = [twin if name == tensor else name for name in node.input]

    def save(self, outputs: list[str], path: Path) -> None:
        del self.graph.output[:]
        for name in outputs:
            self.graph.output.append(self.described.get(name, self.onnx.ValueInfoProto(name=name)))
        self.onnx.save(self.model, path)


@dataclass
class Layer:
    name: str
    ours: Drift
    theirs: Drift
    agrees: bool


def check(engines: Engines, model: Path, inputs: Arrays) -> list[Layer]:
    """One for each tensor of numbers that an operator computes from the inputs, in order."""
    graph: Any = _OnnxGraph(model) if model.suffix.lower() == ".onnx" else _TfliteGraph(model)
    flowing = set(graph.inputs)
    makers: dict[Any, Any] = {}
    for op in graph.operators:
        if flowing.intersection(op.inputs):
            flowing.update(op.outputs)
            makers |= dict.fromkeys(filter(graph.is_visible, op.outputs), op)

    if not makers:
        return []

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, model.name)

        def run(make: Callable[[], Tflite | Onnx], arrays: Arrays) -> Arrays:
            engine = make()
            engine.load(path, 1, arrays)
            return engine.run(arrays)

        graph.save(list(makers), path)
        values = dict(zip(makers, run(engines.reference, inputs), strict=True))
        values = {tensor: x for tensor, x in values.items() if x.dtype.kind in "biufc"}
        inputs = list(inputs)
        for tensor, value in values.items():
            if value.dtype.kind in "fc" or (value.dtype.kind != "b" and value.itemsize <= 2):
                graph.cut(tensor, value)
                inputs.append(value)
        graph.save(list(values), path)
        results = [run(make, inputs) for make in (engines.reference, engines.heddle, engines.peer)]

    layers = []
    for tensor, wanted, *got in zip(values, *results, strict=True):
        zero = [graph.zero_point(tensor)]
        ours, theirs = (Drift.between([[array]], [[wanted]], zero) for array in got)
        is_float = wanted.dtype.kind in "fc"
        rounding = max(FLOAT_ERROR, 4 * np.finfo(wanted.dtype).eps) if is_float else 0
        # An operator with quantized weights may round its float inputs to 8 bits.
        if is_float and engines.rounding == QUANTIZED_ERROR:
            rounding = QUANTIZED_ERROR
        is_one_step = not is_float and wanted.itemsize <= 2 and ours.difference <= 1
        agrees = ours.error <= theirs.allowance(rounding) or is_one_step
        name = f"{makers[tensor].name} -> {graph.name(tensor)} {wanted.dtype}{list(wanted.shape)}"
        layers.append(Layer("".join(filter(str.isprintable, name)), ours, theirs, agrees))
    return layers
