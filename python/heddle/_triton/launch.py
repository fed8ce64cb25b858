"""Launches of a Triton function on tensors."""

from __future__ import annotations

import copy
import functools
import operator
import subprocess
import tempfile
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.jit import JITFunction, MockTensor, TensorWrapper
from triton.tools.tensor_descriptor import TensorDescriptor

from heddle import _native
from heddle._arrays import dtype_named
from heddle._numbers import TracedNumber, concrete
from heddle._tensor import Tensor, asarray
from heddle._triton import translation
from heddle._triton.front_end import FrontEnd
from heddle._triton.ir import Type
from heddle._triton.translation import Argument, Translation

T = TypeVar("T")

_FLOAT_TYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}
# Triton specializes a kernel on whether an integer is a multiple of this.
_FACTOR = 16


class Compiled(NamedTuple):
    tile: str
    ptx: str
    remarks: list[str]


class _Launch(NamedTuple):
    kernel: Translation
    text: str
    operands: list[Any]
    names: list[str]  # Of the parameter that each operand came from.


def _element_of(dtype: np.dtype[Any]) -> str:
    named = {"bool": "i1", "bfloat16": "bf16"}.get(dtype.name)
    return named or f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


def _dtype_of(kind: str) -> np.dtype[Any]:
    """Of a scalar type in Triton's signatures, such as "u32"."""
    if kind in ("i1", "u1"):
        return np.dtype(bool)
    return dtype_named(_FLOAT_TYPES.get(kind) or f"{kind[0]}{int(kind[1:]) // 8}")


def _map(function: Callable[[Any], Any], items: Any) -> Any:
    return getattr(type(items), "_make", tuple)(map(function, items))


def _constant(value: Any) -> Any:
    if isinstance(value, tuple):
        return _map(_constant, value)
    value = concrete(value)
    return value.item() if isinstance(value, np.generic) else value


def _stand_in(value: Any) -> Any:
    """What Triton specializes on, in place of an argument."""
    if type(value) is TracedNumber:
        # These comparisons tie the trace to all that the specialization depends on.
        if isinstance(value, int | np.integer):
            _ = value == 1, value % _FACTOR == 0, -(2**31) <= value < 2**31, 0 <= value < 2**63
        return _constant(value.peek())
    if isinstance(value, tuple):
        return _map(_stand_in, value)
    if isinstance(value, TensorDescriptor):
        described = copy.copy(value)
        described.base = _stand_in(value.base)
        return described
    if isinstance(value, list):
        if not value or not all(isinstance(x, Tensor) for x in value):
            raise TypeError("a list stands for a table of addresses, and must hold tensors")
        return MockTensor(np.dtype(np.int64))
    if isinstance(value.base if isinstance(value, TensorWrapper) else value, Tensor):
        return MockTensor(value.dtype)
    if hasattr(value, "data_ptr") or isinstance(value, np.ndarray):
        raise TypeError(f"a kernel takes Heddle's tensors, not {type(value)}: use asarray()")
    return _constant(value)


def _leaves(value: Any, kind: Any) -> Iterator[tuple[Any, str]]:
    """The parts of an argument that the kernel takes, with their types."""
    if isinstance(kind, tuple):
        for pair in zip(value, kind, strict=True):
            yield from _leaves(*pair)
    elif kind != "constexpr":
        yield value, kind


@functools.lru_cache(maxsize=1024)
def _integers_seen(launch: Hashable) -> dict[int, int | None]:
    """Those of the earlier launches that were alike; None for one that has varied."""
    return {}


class _Arguments:
    """Sorts the arguments of one launch."""

    def __init__(self) -> None:
        self.arguments: list[Argument] = []
        self.operands: list[Any] = []
        self.types: list[Type] = []
        self.names: list[str] = []

    def _operand(self, name: str, value: Any, kind: str) -> int:
        self.operands.append(value)
        self.types.append(Type(_element_of(value.dtype), kind=kind))
        self.names.append(name)
        return len(self.operands) - 1

    def _tensor(self, name: str, value: Any) -> int:
        """One that is passed twice is the same memory."""
        x = value.base if isinstance(value, TensorWrapper) else value
        known = (i for i, earlier in enumerate(self.operands) if earlier is x)
        return next(known) if any(y is x for y in self.operands) else self._operand(name, x, "ptr")

    def add_memory(self, name: str, value: Any) -> None:
        if isinstance(value, list):
            operands = tuple(self._tensor(name, x) for x in value)
            self.arguments.append(translation.Arrays(operands))
        elif isinstance(value, TensorDescriptor):
            if value.round_f32_to_tf32:
                raise NotImplementedError(f"{name}: round_f32_to_tf32 is not supported")
            sizes, strides = (tuple(map(operator.index, x)) for x in (value.shape, value.strides))
            operand = self._tensor(name, value.base)
            self.arguments.append(
                translation.Described(operand, sizes, strides, value.padding == "nan")
            )
            self.arguments += map(translation.Constant, sizes + strides)
        else:
            self.arguments.append(translation.Array(self._tensor(name, value)))

    def add_number(self, name: str, value: Any, dtype: np.dtype[Any]) -> None:
        is_traced = type(value) is TracedNumber
        number = asarray(value, dtype=dtype) if is_traced else np.asarray(value, dtype)
        operand = self._operand(name, number, "")
        if dtype.kind not in "iu":
            self.arguments.append(translation.Number(operand))
            return
        factor = _FACTOR if value % _FACTOR == 0 else 1
        is_natural = bool(0 <= value < 2 ** (8 * dtype.itemsize - 1))
        self.arguments.append(translation.Number(operand, factor, is_natural))


class Kernel:
    """What `kernel` gives."""

    def __init__(self, function: Any) -> None:
        self._outermost = function
        while isinstance(function, Autotuner | Heuristics):
            function = function.fn
        if not isinstance(function, JITFunction) or function.is_gluon():
            raise TypeError(f"kernel() takes a @triton.jit function, not {function!r}")
        self._function = function
        self._front_end = FrontEnd(function)

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return lambda *args, **meta: self._tune(self._outermost, grid, args, meta, _run)

    def compile(self, *args: Any, grid: Any, target: str, **meta: Any) -> Compiled:
        """What that launch would run on `target`. It needs no GPU."""
        finish = functools.partial(_compile, target=target)
        return self._tune(self._outermost, grid, args, meta, finish)

    def _tune(
        self, layer: Any, grid: Any, args: Any, meta: dict[str, Any], finish: Callable[[_Launch], T]
    ) -> T:
        """Goes through the decorators. Of autotune's configurations, the first that fits is run."""
        if layer is self._function:
            return finish(self._prepare(grid, args, meta))
        named = dict(zip(layer.arg_names, args, strict=False))
        if isinstance(layer, Heuristics):
            for name, heuristic in layer.values.items():
                meta = {**meta, name: heuristic({**named, **meta})}
            return self._tune(layer.fn, grid, args, meta, finish)
        tuner = copy.copy(layer)
        tuner.nargs = named
        failures = []
        for config in tuner.prune_configs(meta) if len(layer.configs) > 1 else layer.configs:
            chosen = dict(**meta, **config.all_kwargs())
            if config.pre_hook is not None:
                config.pre_hook({**named, **chosen})
            try:
                return self._tune(layer.fn, grid, args, chosen, finish)
            except (CompileTimeAssertionFailure, ValueError) as failure:
                failures.append(failure)
        raise failures[0]

    def _prepare(self, grid: Any, args: Any, meta: dict[str, Any]) -> _Launch:
        function = self._function
        for hook in function.pre_run_hooks:
            hook(*args, **meta)
        own = {name: value for name, value in meta.items() if name in function.arg_names}
        bound = function.signature.bind(*args, **own)
        bound.apply_defaults()
        given = bound.arguments
        stand_ins = {
            p.name: (_constant if p.is_constexpr else _stand_in)(given[p.name])
            for p in function.params
        }
        options = {name: _constant(x) for name, x in meta.items() if name not in own}
        options |= {name: stand_ins[name] for name in own.keys() & {"num_warps", "num_stages"}}
        module, parsed, kinds = self._front_end.specialize(stand_ins, options)

        blocks = tuple(map(operator.index, grid(given) if callable(grid) else grid))
        if not 1 <= len(blocks) <= 3 or min(blocks) < 0:
            raise ValueError(f"a grid is one to three counts of blocks, not {blocks}")
        leaves = [
            (parameter, *leaf)
            for parameter, kind in zip(function.params, kinds, strict=True)
            for leaf in _leaves(given[parameter.name], kind)
        ]
        # An integer is compiled in, like a shape, until it changes while the shapes do not.
        shapes = tuple(tuple(getattr(value, "shape", ())) for _, value, _ in leaves)
        seen = _integers_seen((module, blocks, shapes))
        call = _Arguments()
        for position, (parameter, value, kind) in enumerate(leaves):
            if kind.startswith(("*", "tensordesc")):
                call.add_memory(parameter.name, value)
                continue
            dtype = _dtype_of(kind)
            may_vary = type(value) is TracedNumber or parameter.do_not_specialize
            if dtype.kind in "iu" and not may_vary and seen.setdefault(position, value) == value:
                call.arguments.append(translation.Constant(int(value)))
            else:
                seen[position] = None
                call.add_number(parameter.name, value, dtype)
        kernel = translation.translate(
            module,
            tuple(call.arguments),
            tuple(call.types),
            parsed.num_warps,
            parsed.num_stages,
            parsed.enable_fp_fusion,
        )
        text = kernel.text([x.shape for x in call.operands], blocks)
        return _Launch(kernel, text, call.operands, call.names)


def _run(launch: _Launch) -> Any:
    kernel, operands = launch.kernel, launch.operands
    updates = [operands[i] for i in kernel.updates]
    if not updates:
        raise ValueError(f"{kernel.name} stores to no tensor, so a launch would give nothing")
    for i in kernel.updates:
        if not operands[i]._is_overwritable():
            raise ValueError(
                f"{kernel.name} stores to {launch.names[i]}, which comes from outside the "
                "function, branch or loop that is being traced: pass a Variable, or a tensor made "
                "inside"
            )
    inputs = [operands[i] for i in kernel.inputs]
    results = _native.launch_kernel(kernel.name, launch.text, inputs, updates)
    for x, result in zip(updates, results, strict=True):
        x._overwrite(result)
    return results[0] if len(results) == 1 else tuple(results)


def _compile(launch: _Launch, target: str) -> Compiled:
    program = Path(str(_native.__file__)).with_name("heddle")
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "kernel.mlir"), Path(folder, "kernel.ptx")
        source.write_text(launch.text, encoding="utf-8")
        flags = ["--device=cuda", f"--target={target}", "--emit=ptx", "-o", str(output)]
        done = subprocess.run(
            [program, "compile", source, *flags], capture_output=True, check=False
        )
        if done.returncode != 0:
            raise ValueError(done.stderr.decode(errors="replace").strip())
        ptx = output.read_text()
    notes = [line for line in ptx.splitlines() if line.startswith("// note: ")]
    return Compiled(launch.text, ptx, [note.removeprefix("// note: ") for note in notes])
