"""External delegates: those that an interpreter here loads, and Heddle as one of LiteRT's."""

import ctypes
import os
import weakref
from collections.abc import Mapping
from pathlib import Path

from heddle import _native

REPORTER = ctypes.CFUNCTYPE(None, ctypes.c_char_p)


class LoadError(ValueError, OSError):
    """Programs catch either, since LiteRT raises each for some causes."""


def delegate_library() -> str:
    """The path to give LiteRT's `load_delegate`, so that its interpreter runs on Heddle."""
    return str(Path(_native.__file__).with_name("libtensorflowlite_c.so"))


class Delegate:
    """A delegate from a library that exports `tflite_plugin_create_delegate`."""

    def __init__(self, library: str, options: Mapping[str, object] | None = None) -> None:
        self._library = ctypes.pydll.LoadLibrary(os.fspath(library))
        create = self._library.tflite_plugin_create_delegate
        destroy = self._library.tflite_plugin_destroy_delegate
        create.restype, destroy.restype = ctypes.c_void_p, None
        options = options or {}
        keys, values = (
            (ctypes.c_char_p * len(options))(*(str(item).encode() for item in column))
            for column in (options.keys(), options.values())
        )
        messages: list[bytes] = []
        self._reporter = REPORTER(messages.append)
        self._address: int = create(keys, values, ctypes.c_size_t(len(options)), self._reporter)
        if not self._address:
            raise ValueError(b" ".join(messages).decode(errors="replace") or "it gave no delegate")
        # At exit, an interpreter may still have its kernels.
        weakref.finalize(self, destroy, ctypes.c_void_p(self._address)).atexit = False

    def _get_native_delegate_pointer(self) -> int:
        return self._address


def load_delegate(library: str, options: Mapping[str, object] | None = None) -> Delegate:
    """A delegate for `experimental_delegates`. Raises ValueError if there is none to be had."""
    try:
        return Delegate(library, options)
    except (AttributeError, OSError, ValueError) as error:
        raise LoadError(f"Failed to load delegate from {library}: {error}") from error
