"""ONNX Runtime's exceptions, and which of them stands for each of Heddle's failures."""

from typing import NoReturn


class Fail(Exception):
    """A run failed, or was terminated."""


class InvalidArgument(Exception):
    """A name, a type, a shape or a value does not suit the model."""


class InvalidGraph(Exception):
    """The model breaks ONNX's rules."""


class InvalidProtobuf(Exception):
    """The file is no ONNX model."""


class NoSuchFile(Exception):
    """The model or its external data is missing."""


class NotImplemented(Exception):
    """The request is valid, but Heddle cannot do it."""


class RuntimeException(Exception):
    """A fault in Heddle."""


class EngineError(Exception):
    """For programs to catch: Heddle never raises it."""


class EPFail(Exception):
    """For programs to catch: Heddle never raises it."""


class ModelLoaded(Exception):
    """For programs to catch: Heddle never raises it."""


class NoModel(Exception):
    """For programs to catch: Heddle never raises it."""


class NotFound(Exception):
    """For programs to catch: Heddle never raises it."""


_INVALID, _UNSUPPORTED, _NOT_FOUND, _DAMAGED, _INTERNAL = 1, 2, 3, 4, 7  # StatusCode
_BY_STAGE: dict[str, dict[int, type[Exception]]] = {
    "options": {_INVALID: ValueError, _UNSUPPORTED: ValueError},
    "open": {_INVALID: InvalidProtobuf, _DAMAGED: InvalidProtobuf, _NOT_FOUND: NoSuchFile},
    "compile": {_INVALID: InvalidGraph},
    "run": {_INVALID: InvalidArgument},
}
_OTHERWISE = {_UNSUPPORTED: NotImplemented, _INTERNAL: RuntimeException}


def raise_failure(stage: str, code: int, message: str) -> NoReturn:
    """The bindings call this."""
    raise (_OTHERWISE | _BY_STAGE[stage]).get(code, Fail)(message)
