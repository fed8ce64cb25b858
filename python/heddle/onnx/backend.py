"""ONNX's backend interface, as `onnx.backend.test` and `onnxruntime.backend` have it."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from heddle.onnx import InferenceSession, get_available_providers

__all__ = ["BackendRep", "is_compatible", "prepare", "run", "run_model", "supports_device"]


class BackendRep:
    """A model that is ready to run."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Any, **kwargs: object) -> list[Any]:
        """Takes the inputs by name or in order, or the only one."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [port.name for port in self._session.get_inputs()]
            inputs = dict(zip(names, map(np.asarray, values), strict=True))
        return self._session.run(None, inputs)


def supports_device(device: str) -> bool:
    """`device` is "CPU", "CUDA" or "CUDA:N"."""
    return f"{device.partition(':')[0]}ExecutionProvider" in get_available_providers()


def is_compatible(model: object, device: str = "CPU", **kwargs: object) -> bool:
    """Only `prepare` looks at the model."""
    return supports_device(device)


def prepare(model: Any, device: str = "CPU", **kwargs: Any) -> BackendRep:
    """Takes a ModelProto, its bytes, or a path. `kwargs` go to the InferenceSession."""
    if not supports_device(device):
        raise RuntimeError(f"the device {device} is not available")
    kind, _, index = device.partition(":")
    source = model if isinstance(model, str | bytes | os.PathLike) else model.SerializeToString()
    provider = (f"{kind}ExecutionProvider", {"device_id": index or 0})
    return BackendRep(InferenceSession(source, providers=[provider], **kwargs))


def run_model(model: Any, inputs: Any, device: str = "CPU", **kwargs: Any) -> list[Any]:
    """Prepares the model, and runs it once."""
    return prepare(model, device, **kwargs).run(inputs)


run = run_model
