"""A replacement for `ai_edge_litert.interpreter` and `tf.lite.Interpreter`.

from heddle.tflite import Interpreter

interpreter = Interpreter("model.tflite", num_threads=2)
interpreter.allocate_tensors()
interpreter.set_tensor(interpreter.get_input_details()[0]["index"], array)
interpreter.invoke()
result = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
"""

import enum
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from heddle import _native
from heddle._compiled_model import (
    CompiledModel,
    CpuKernelMode,
    CpuOptions,
    Environment,
    EnvironmentOptions,
    GpuOptions,
    HardwareAccelerator,
    Options,
    TensorBuffer,
)
from heddle._context import option_text
from heddle._delegates import Delegate, delegate_library, load_delegate
from heddle._registerers import Registerer, checked_registerer
from heddle._tensors import Details, Tensors

__all__ = [
    "CompiledModel",
    "CpuKernelMode",
    "CpuOptions",
    "Delegate",
    "Environment",
    "EnvironmentOptions",
    "GpuOptions",
    "HardwareAccelerator",
    "Interpreter",
    "InterpreterWithCustomOps",
    "OpResolverType",
    "Options",
    "SignatureRunner",
    "TensorBuffer",
    "delegate_library",
    "load_delegate",
]


@enum.unique
class OpResolverType(enum.Enum):
    """BUILTIN_REF turns on Heddle's `exact` option. The others are all the default."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Interpreter:
    """Runs a .tflite model. `allocate_tensors` compiles it, or finds it in the cache.

    `heddle_options` sets Heddle's own options, such as {"exact": True}. The arguments that tune
    LiteRT's delegates are accepted, and change nothing.
    """

    _custom_op_registerers: Sequence[str | Registerer] = ()

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Delegate] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        *,
        heddle_options: Mapping[str, object] | None = None,
    ) -> None:
        # By name, since a program may still take the enumeration from LiteRT or TensorFlow.
        resolver = getattr(experimental_op_resolver_type, "name", None)
        if resolver not in OpResolverType.__members__:
            raise ValueError(f"{experimental_op_resolver_type!r} is not an OpResolverType")
        if num_threads is not None and (not isinstance(num_threads, int) or num_threads < 1):
            raise ValueError(f"num_threads must be an int from 1, not {num_threads!r}")
        if bool(model_path) == bool(model_content):
            raise ValueError("give either `model_path` or `model_content`")

        options = {"exact": True} if resolver == "BUILTIN_REF" else {}
        settings = [*options.items(), *(heddle_options or {}).items()]
        self._native = _native.Interpreter(
            os.fsencode(model_path) if model_path else bytes(model_content or b""),
            bool(model_path),
            num_threads or 1,
            bool(experimental_preserve_all_tensors),
            [(name, option_text(name, value)) for name, value in settings],
            [checked_registerer(each) for each in self._custom_op_registerers],
        )
        self._delegates = list(experimental_delegates or ())
        for delegate in self._delegates:
            self._native.apply_delegate(delegate._get_native_delegate_pointer(), delegate)
        self._tensors = Tensors(self._native)
        self._signatures = {
            key: (subgraph, dict(sorted(inputs.items())), dict(sorted(outputs.items())))
            for key, subgraph, inputs, outputs in self._native.signatures()
        }
        self.experimental_compress_quantization_zero_points = (
            experimental_compress_quantization_zero_points
        )

    def allocate_tensors(self) -> None:
        self._tensors.require_no_views()
        self._native.allocate(0)

    def invoke(self) -> None:
        """Runs the model. Other Python threads run meanwhile."""
        self._tensors.require_no_views()
        self._native.invoke(0)

    def resize_tensor_input(
        self, input_index: int, tensor_size: ArrayLike, strict: bool = False
    ) -> None:
        """If `strict`, only dimensions that are -1 in the shape signature may change."""
        self._tensors.require_no_views()
        shape = np.array(tensor_size, np.int32)
        if shape.ndim != 1:
            raise ValueError(f"a shape must be a list of sizes, not {tensor_size!r}")
        self._native.resize(0, input_index, shape.tolist(), bool(strict))

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        self._tensors.set(0, tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Any:
        """A copy of a tensor's value."""
        return self._tensors.get(subgraph_index, tensor_index)

    def tensor(self, tensor_index: int) -> Callable[[], NDArray[Any]]:
        """A function that gives the tensor's own memory. Drop the array before `invoke`."""
        return lambda: self._tensors.view(0, tensor_index)

    def reset_all_variables(self) -> None:
        """Resets variable tensors and, like LiteRT, leaves resource variables alone."""
        self._native.reset(False)

    def reset_state(self) -> None:
        """Gives the interpreter the state of a new one. LiteRT has no such method."""
        self._native.reset(True)

    def get_input_details(self) -> list[Details]:
        return [self._tensors.details(0, index) for index in self._native.inputs(0)]

    def get_output_details(self) -> list[Details]:
        return [self._tensors.details(0, index) for index in self._native.outputs(0)]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        count = self._native.tensor_count(subgraph_index)
        return [self._tensors.details(subgraph_index, index) for index in range(count)]

    def num_subgraphs(self) -> int:
        return self._native.subgraph_count()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": list(inputs), "outputs": list(outputs)}
            for key, (_, inputs, outputs) in self._signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        """The key may be left out if the model has exactly one signature."""
        if signature_key is None and len(self._signatures) == 1:
            (signature_key,) = self._signatures
        return SignatureRunner(self, signature_key)

    # Private in LiteRT too, but its tools and many scripts call these.

    def _safe_to_run(self) -> bool:
        return not self._tensors.leases

    def _get_op_details(self, op_index: int) -> Details:
        operators = self._get_ops_details()
        if not 0 <= op_index < len(operators):
            raise ValueError(f"Invalid node index {op_index}: the graph has {len(operators)}")
        return operators[op_index]

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> Details:
        return self._tensors.details(subgraph_index, tensor_index)

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return {
            key: {"inputs": dict(inputs), "outputs": dict(outputs)}
            for key, (_, inputs, outputs) in self._signatures.items()
        }

    def _get_ops_details(self) -> list[Details]:
        dtypes = [details["dtype"] for details in self.get_tensor_details()]
        return [
            {
                "index": index,
                "op_name": name,
                "inputs": np.array(inputs, np.int32),
                "outputs": np.array(outputs, np.int32),
                "operand_types": [dtypes[tensor] for tensor in inputs if tensor >= 0],
                "result_types": [dtypes[tensor] for tensor in outputs if tensor >= 0],
            }
            for index, (name, inputs, outputs) in enumerate(self._native.operators(0))
        ]


class InterpreterWithCustomOps(Interpreter):
    """Takes C++ functions that add operators to a resolver, compiled with Heddle's headers."""

    def __init__(
        self, custom_op_registerers: Sequence[str | Registerer] | None = None, **kwargs: Any
    ) -> None:
        self._custom_op_registerers = custom_op_registerers or ()
        super().__init__(**kwargs)


class SignatureRunner:
    """Calls one signature with arrays by name, resizing its inputs to fit them."""

    def __init__(self, interpreter: Interpreter | None = None, signature_key: str | None = None):
        if interpreter is None:
            raise ValueError("a SignatureRunner needs an interpreter")
        if signature_key is None or signature_key not in interpreter._signatures:
            raise ValueError(
                f"signature_key must be one of {list(interpreter._signatures)}, "
                f"not {signature_key!r}"
            )
        self._tensors = interpreter._tensors
        self._subgraph, self._inputs, self._outputs = interpreter._signatures[signature_key]

    def __call__(self, /, **inputs: ArrayLike) -> dict[str, Any]:
        if inputs.keys() != self._inputs.keys():
            raise ValueError(f"the signature takes {list(self._inputs)}, not {list(inputs)}")
        tensors, native, subgraph = self._tensors, self._tensors.native, self._subgraph
        tensors.require_no_views()
        for name, value in inputs.items():
            native.resize(subgraph, self._inputs[name], np.shape(value), False)
        native.allocate(subgraph)
        for name, value in inputs.items():
            tensors.set(subgraph, self._inputs[name], value)
        native.invoke(subgraph)
        return {name: tensors.get(subgraph, index) for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return self._details(self._inputs)

    def get_output_details(self) -> dict[str, Details]:
        return self._details(self._outputs)

    def _details(self, indices: dict[str, int]) -> dict[str, Details]:
        return {name: self._tensors.details(self._subgraph, i) for name, i in indices.items()}
