"""Serves the imports of LiteRT, TensorFlow Lite and ONNX Runtime with Heddle's modules.

Every Python under `heddle with` loads this as it starts, so it imports Heddle only on demand.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import CodeType, FrameType, ModuleType

TYPE_CHECKING = False  # `typing` takes milliseconds to import.
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from importlib.metadata import Distribution, DistributionFinder

_ONNX, _TFLITE = "heddle.onnx", "heddle.tflite"

# These are Heddle's, also if the originals are installed.
REPLACED = {
    "ai_edge_litert.compiled_model": _TFLITE,
    "ai_edge_litert.cpu_kernel_mode": _TFLITE,
    "ai_edge_litert.cpu_options": _TFLITE,
    "ai_edge_litert.environment": _TFLITE,
    "ai_edge_litert.gpu_options": _TFLITE,
    "ai_edge_litert.hardware_accelerator": _TFLITE,
    "ai_edge_litert.interpreter": _TFLITE,
    "ai_edge_litert.options": _TFLITE,
    "ai_edge_litert.tensor_buffer": _TFLITE,
    "onnxruntime": _ONNX,
    "onnxruntime.backend": "heddle.onnx.backend",
    "onnxruntime.capi": "heddle.onnx.capi",
    "onnxruntime.capi._pybind_state": _ONNX,
    "onnxruntime.capi.onnxruntime_inference_collection": _ONNX,
    "onnxruntime.capi.onnxruntime_pybind11_state": _ONNX,
    "tensorflow.lite.python.interpreter": _TFLITE,
    "tflite_runtime.interpreter": _TFLITE,
}
# The way to them, where the originals are not installed.
PACKAGES = dict.fromkeys(
    [
        "ai_edge_litert",
        "tensorflow",
        "tensorflow.lite",
        "tensorflow.lite.experimental",
        "tensorflow.lite.python",
        "tflite_runtime",
    ],
    _TFLITE,
)
_VERSIONS = {
    "ai_edge_litert": "2.3.0",
    "onnxruntime": "1.23.0",
    "tensorflow": "2.20.0",
    "tflite_runtime": "2.14.0",
}


def _report(letter: str, text: str) -> None:
    """See api/with/with.h."""
    with contextlib.suppress(OSError):
        file = os.open(os.environ.get("HEDDLE_REPORT", ""), os.O_WRONLY | os.O_APPEND)
        try:
            os.write(file, os.fsencode(f"{letter}{text}\0"))
        finally:
            os.close(file)


def _mentions_lite(code: CodeType) -> bool:
    return any("lite" in name.split(".") for name in code.co_names) or any(
        _mentions_lite(item)
        if isinstance(item, CodeType)
        else isinstance(item, str) and item.startswith("tensorflow.lite")
        for item in code.co_consts
    )


def _importer_uses_lite() -> bool:
    """Libraries try `import tensorflow` to learn if all of it is there, and it is not."""
    frame: FrameType | None = sys._getframe()
    while frame and (frame.f_globals is globals() or "importlib" in frame.f_code.co_filename):
        frame = frame.f_back
    return frame is not None and _mentions_lite(frame.f_code)


def _import_heddle(name: str) -> ModuleType:
    """From this file's own package, which the program's environment need not have."""
    if "heddle" not in sys.modules:
        sys.meta_path.insert(0, _OwnPackage)
    try:
        return importlib.import_module(name)
    except Exception as error:
        message = f"{sys.executable} cannot import Heddle from {os.path.dirname(__file__)}: {error}"
        _report("X", message)
        raise ImportError(message) from error
    finally:
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(_OwnPackage)


def _load_original_litert(folder: str) -> None:
    """LiteRT's package makes the symbols of its library global, and would get Heddle's.

    Its converter and other tools need the original, which wins by coming first.
    """
    import ctypes

    with contextlib.suppress(OSError):
        ctypes.CDLL(f"{folder}/./libLiteRt.so", os.RTLD_LAZY | os.RTLD_GLOBAL)


class _OwnPackage:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        home = os.path.dirname(os.path.dirname(__file__))
        return PathFinder.find_spec(name, [home]) if name == "heddle" else None


class _Finder:
    """A finder and a loader, as importlib knows them."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name not in REPLACED and name not in PACKAGES:
            return None
        others = (x for x in sys.meta_path if x is not self and hasattr(x, "find_spec"))
        original = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if name == "ai_edge_litert" and original and original.origin:
            _load_original_litert(os.path.dirname(original.origin))
        if name in PACKAGES and (original or (name == "tensorflow" and not _importer_uses_lite())):
            return None
        spec = ModuleSpec(name, self, origin=__file__, is_package=True)  # type: ignore[arg-type]
        spec.has_location = True
        if name == "onnxruntime" and original:
            # Its tools, such as onnxruntime.quantization, stay within reach.
            spec.submodule_search_locations = original.submodule_search_locations
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        own = _import_heddle((REPLACED | PACKAGES)[name])

        def missing(attribute: str) -> ModuleType:
            if f"{name}.{attribute}" in REPLACED | PACKAGES:
                return importlib.import_module(f"{name}.{attribute}")
            raise AttributeError(
                f"{name}.{attribute} is not in {own.__name__}, which serves {name}"
            )

        names = {
            key: value for key, value in vars(own).items() if key[0] != "_" or key == "__all__"
        }
        vars(module).update({} if name in PACKAGES and name in _VERSIONS else names)
        vars(module).update(__getattr__=missing, __version__=_VERSIONS[name.partition(".")[0]])
        _report("S", name.partition(".")[0])

    def find_distributions(
        self, context: DistributionFinder.Context | None = None
    ) -> Iterator[Distribution]:
        """For programs that ask importlib.metadata whether a runtime is installed."""
        from importlib.metadata import Distribution, MetadataPathFinder

        name = ((context and context.name) or "").replace("-", "_").lower()
        if not context or name not in _VERSIONS or name == "tensorflow":
            return
        if any(MetadataPathFinder.find_distributions(context)):
            return

        class Served(Distribution):
            def read_text(self, filename: str) -> str | None:
                text = f"Name: {name}\nVersion: {_VERSIONS[name]}\n"
                return text if filename == "METADATA" else None

            def locate_file(self, path: object) -> None:  # type: ignore[override]
                return None

        yield Served()


_FINDER = _Finder()


def serve() -> None:
    """From now on, in this process."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
