"""`heddle.install`, which is `heddle with` from inside Python."""

import atexit
import ctypes
import functools
import importlib
import os
import sys
import warnings
from pathlib import Path
from typing import Any

from heddle import _native
from heddle._context import option_text
from heddle._imports import PACKAGES, REPLACED, serve


def install(**options: object) -> None:
    """Runs the LiteRT, TensorFlow Lite and ONNX Runtime models of this program on Heddle.

    Call it before those are imported. It reaches child processes too, and at exit says which
    models ran. `options` become HEDDLE_* variables.
    """
    variables = _native.with_variables([(k, option_text(k, v)) for k, v in options.items()])
    os.environb.update(variables)
    if report := variables.get(b"HEDDLE_REPORT"):
        process = os.getpid()
        atexit.register(lambda: _native.print_report(report) if os.getpid() == process else None)
    serve()
    _serve_ctypes()
    _patch_imported()


@functools.cache
def _serve_ctypes() -> None:
    """The dynamic linker takes an auditor only as a process starts."""
    auditor = ctypes.CDLL(
        os.path.realpath(Path(str(_native.__file__)).parent / "libheddle_audit.so")
    )
    replacement = auditor.heddleReplacementFor
    replacement.argtypes, replacement.restype = [ctypes.c_char_p], ctypes.c_char_p
    dlopen = vars(ctypes)["_dlopen"]

    def open_library(name: Any, *arguments: Any) -> Any:
        return dlopen(name and os.fsdecode(replacement(os.fsencode(name))), *arguments)

    vars(ctypes)["_dlopen"] = open_library


def _patch_imported() -> None:
    """Originals that came first get Heddle's classes, which `from ... import` has missed."""
    late = []
    for name, own_name in (REPLACED | PACKAGES).items():
        module, patched = sys.modules.get(name), False
        # TensorFlow's public modules have other names.
        module = sys.modules.get(name.replace("tensorflow.", "tensorflow._api.v2."), module)
        if module is None or name.startswith("onnxruntime.capi"):
            continue
        own = importlib.import_module(own_name)
        for key in set(own.__all__) & vars(module).keys() - {"capi"}:
            patched |= getattr(module, key) is not getattr(own, key)
            setattr(module, key, getattr(own, key))
        late += [name] * patched
    if late:
        warnings.warn(
            f"heddle.install() came after the import of {', '.join(late)}: names that were taken "
            "from there with `from ... import` are still the originals",
            RuntimeWarning,
            stacklevel=3,
        )
