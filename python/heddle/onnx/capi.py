"""The inner modules that programs take ONNX Runtime's exceptions from. Each is `heddle.onnx`."""

import sys

onnxruntime_pybind11_state = onnxruntime_inference_collection = _pybind_state = sys.modules[
    "heddle.onnx"
]
for _name in "onnxruntime_pybind11_state", "onnxruntime_inference_collection", "_pybind_state":
    sys.modules[f"{__name__}.{_name}"] = _pybind_state
