"""A replacement for `onnxruntime`, which need not be installed.

import heddle.onnx as ort

session = ort.InferenceSession("model.onnx")
outputs = session.run(None, {session.get_inputs()[0].name: array})
"""

from pathlib import Path as _Path

from heddle import _native
from heddle.onnx import capi
from heddle.onnx._errors import (
    EngineError,
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    ModelLoaded,
    NoModel,
    NoSuchFile,
    NotFound,
    RuntimeException,
)

# Not in __all__, where it would hide Python's own.
from heddle.onnx._errors import NotImplemented as NotImplemented
from heddle.onnx._graph import ModelMetadata, NodeArg, set_seed
from heddle.onnx._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from heddle.onnx._session import CPU as _CPU
from heddle.onnx._session import CUDA as _CUDA
from heddle.onnx._session import InferenceSession
from heddle.onnx._values import IOBinding, OrtValue

# fmt: off
__all__ = [
    "EPFail", "EngineError", "ExecutionMode", "ExecutionOrder", "Fail", "GraphOptimizationLevel",
    "IOBinding", "InferenceSession", "InvalidArgument", "InvalidGraph", "InvalidProtobuf",
    "ModelLoaded", "ModelMetadata", "NoModel", "NoSuchFile", "NodeArg", "NotFound", "OrtValue",
    "RunOptions", "RuntimeException", "SessionOptions", "capi", "disable_telemetry_events",
    "enable_telemetry_events", "get_all_providers", "get_available_providers", "get_build_info",
    "get_device", "get_version_string", "preload_dlls", "provider_library",
    "set_default_logger_severity", "set_default_logger_verbosity", "set_seed",
]
# fmt: on

__version__ = "1.23.0"  # The release of ONNX Runtime whose interface this is.


def provider_library() -> str:
    """The path to give ONNX Runtime's `register_execution_provider_library`."""
    return str(_Path(str(_native.__file__)).with_name("libheddle_onnx_provider.so"))


def get_all_providers() -> list[str]:
    """Those that mean something to Heddle."""
    return [_CUDA, _CPU]


def get_available_providers() -> list[str]:
    """The CUDA provider is among them if a GPU can be opened."""
    return [_CPU] if _native.onnx.why_no_gpu("cuda") else [_CUDA, _CPU]


def get_device() -> str:
    """Either "GPU" or "CPU"."""
    return "GPU" if _CUDA in get_available_providers() else "CPU"


def get_version_string() -> str:
    """The same as `__version__`."""
    return __version__


def get_build_info() -> str:
    """Names Heddle and its version."""
    return f"Heddle {_native.VERSION}"


def set_default_logger_severity(severity: int) -> None:
    """Does nothing, since Heddle keeps no log."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Does nothing, since Heddle keeps no log."""


def disable_telemetry_events() -> None:
    """Does nothing, since Heddle has no telemetry."""


def enable_telemetry_events() -> None:
    """Does nothing, since Heddle has no telemetry."""


def preload_dlls(*args: object, **kwargs: object) -> None:
    """Does nothing, since Heddle needs only the GPU's driver."""
