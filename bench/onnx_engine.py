"""Engines that run a model's twin: the .onnx file of the same name, from the same source."""

import importlib
from collections.abc import Callable
from pathlib import Path

from heddle._measure import Arrays, Onnx

from bench.openvino_engine import OpenVino


def twin_of(model: Path) -> Path:
    return model.with_suffix(".onnx")


class OpenVinoOnTwin(OpenVino):
    def load(self, model: Path, threads: int, inputs: Arrays) -> Callable[[], object]:
        return super().load(twin_of(model), threads, inputs)


class OnnxRuntime:
    def __init__(self) -> None:
        try:
            self.module = importlib.import_module("onnxruntime")
        except ImportError as error:
            raise RuntimeError(str(error)) from None

    def load(self, model: Path, threads: int, inputs: Arrays) -> Callable[[], object]:
        options = self.module.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = Onnx.call(
            self.module.InferenceSession, twin_of(model), options, ["CPUExecutionProvider"]
        )
        self.binding = self.session.io_binding()
        for port in self.session.get_outputs():
            self.binding.bind_output(port.name)
        return lambda: Onnx.call(self.session.run_with_iobinding, self.binding)

    def feed(self, inputs: Arrays) -> None:
        for port, array in zip(self.session.get_inputs(), inputs, strict=True):
            self.binding.bind_cpu_input(port.name, array)

    def outputs(self) -> list[bytes]:
        return [array.tobytes() for array in self.binding.copy_outputs_to_cpu()]
