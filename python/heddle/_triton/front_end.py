"""Triton's own front end: it specializes a function on its arguments, and makes its IR."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

import triton
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import compute_cache_key, create_function_from_signature

from heddle._triton.ir import Module

# For this GPU the front end keeps descriptors and allows 8-bit floats. Its IR serves every target.
_TARGET = GPUTarget("cuda", 90, 32)


class Specialized(NamedTuple):
    module: Module
    options: Any
    # For each parameter: its type, or "constexpr", or a tuple of those.
    types: list[Any]


class FrontEnd:
    def __init__(self, function: Any) -> None:
        self._function = function
        self._backend = make_backend(_TARGET)
        self._bind = create_function_from_signature(
            function.signature, function.params, self._backend
        )
        self._known: dict[str, Specialized] = {}

    def specialize(self, arguments: dict[str, Any], options: dict[str, Any]) -> Specialized:
        function = self._function
        options = {"debug": function.debug or triton.knobs.runtime.debug, **options}
        bound, specialization, _ = self._bind(**arguments)
        key = function.cache_key + compute_cache_key({}, specialization, options)
        for (name, _), (value, scope) in function.used_global_vals.items():
            if scope.get(name) != value:
                raise RuntimeError(f"the global {name} has changed since Triton first read it")
        if key not in self._known:
            parsed, *rest = function._pack_args(self._backend, options, bound, specialization, {})
            if parsed.launch_cooperative_grid:
                raise NotImplementedError("launch_cooperative_grid is not supported")
            module = self._make_ir(ASTSource(function, *rest), parsed)
            self._known[key] = Specialized(module, parsed, [kind for kind, _ in specialization])
        return self._known[key]

    def _make_ir(self, source: Any, options: Any) -> Module:
        backend, context = self._backend, ir.context()
        ir.load_dialects(context)
        backend.load_dialects(context)
        helpers = backend.get_codegen_implementation(options)
        module = source.make_ir(_TARGET, options, helpers, backend.get_module_map(), context)
        backend.make_ttir(module, {}, options, _TARGET.arch)
        return Module(module, library=os.path.dirname(triton.__file__) + os.sep)
