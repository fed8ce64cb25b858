"""A whole kernel: its arguments, its body, the barriers between its accesses, and its launch."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from heddle._triton.control_flow import Translator
from heddle._triton.ir import Module, Type
from heddle._triton.operations import RULES
from heddle._triton.writer import I32, I64, Access, Item, Table, Value

# What an argument of Triton's function is. Operands are the tensors and numbers of a launch.


@dataclass(frozen=True)
class Constant:
    value: int


@dataclass(frozen=True)
class Number:
    operand: int
    factor: int = 1
    is_natural: bool = False


@dataclass(frozen=True)
class Array:
    operand: int


@dataclass(frozen=True)
class Arrays:
    operands: tuple[int, ...]


@dataclass(frozen=True)
class Described:
    operand: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    pads_with_nan: bool


Argument = Constant | Number | Array | Arrays | Described


class Translation(NamedTuple):
    name: str
    warps: int
    parameters: list[Value]  # One for each operand.
    updates: list[int]  # The operands that it stores to.
    body: str

    @property
    def inputs(self) -> list[int]:
        return [i for i in range(len(self.parameters)) if i not in self.updates]

    def text(self, shapes: Sequence[tuple[int, ...]], grid: Sequence[int]) -> str:
        """A tile kernel, as one would write it by hand."""

        def tensors(operands: list[int]) -> str:
            parts = ([*shapes[i], self.parameters[i].type.element] for i in operands)
            return ", ".join(f"tensor<{'x'.join(map(str, part))}>" for part in parts)

        ordered = (self.parameters[i] for i in self.inputs + self.updates)
        return (
            f"func.func @{self.name}({', '.join(f'{x}: {x.type}' for x in ordered)}) attributes "
            f"{{tile.warps = {self.warps}, heddle.launch = {{inputs = [{tensors(self.inputs)}], "
            f"updates = [{tensors(self.updates)}], blocks = {list(grid)}}}}} {{\n"
            f"{self.body}\nreturn\n}}\n"
        )


def _item(t: Translator, argument: Argument, type: Type, parameters: list[Value]) -> Item:
    if isinstance(argument, Constant):
        return t.constant(type, argument.value)
    if isinstance(argument, Arrays):
        return Table([parameters[i] for i in argument.operands], t.constant(I64, 0))
    value = parameters[argument.operand]
    if isinstance(argument, Number):
        if type not in (I32, I64):
            return value
        value = t.multiple_of(value, argument.factor)
        return t.apply("maxsi", value, 0) if argument.is_natural else value
    if value.type.element != type.element:
        value = t.recast(value, type.element)
    if isinstance(argument, Array):
        return t.pointer(value)
    sizes, strides = ([t.constant(I64, n) for n in x] for x in (argument.sizes, argument.strides))
    return t.descriptor(t.pointer(value), sizes, strides, type, argument.pads_with_nan)


def _origins(t: Translator, pointer: Value) -> set[str]:
    """The parameters that it may point into."""
    reached, pending = set[str](), {pointer.name}
    while pending:
        reached |= pending
        pending = set[str]().union(*(t.sources.get(name, ()) for name in pending)) - reached
    return reached - t.sources.keys()


def _with_barriers(t: Translator, origins: dict[Access, set[str]]) -> list[str]:
    """Kernels come to rely on Triton giving an element to the same thread each time, which
    Heddle's layouts may not do. So a write is ordered with the other accesses to its tensor."""

    def conflict(write: Access, other: Access) -> bool:
        commutes = write.kind == other.kind and write.kind != "store"
        return other is not write and not commutes and bool(origins[write] & origins[other])

    lines = []
    for line in t.lines:
        if isinstance(line, str):
            lines.append(line)
        elif line.kind != "load" and any(conflict(line, other) for other in origins):
            lines += [line.barrier, line.line, line.barrier]
        else:
            lines.append(line.line)
    return lines


@functools.lru_cache(maxsize=512)
def translate(
    module: Module,
    arguments: tuple[Argument, ...],
    operands: tuple[Type, ...],
    warps: int,
    stages: int,
    contracts: bool,
) -> Translation:
    t = Translator(module, RULES, stages, contracts)
    function = module.functions[module.entry]
    t.place = function.place
    parameters = [t.fresh(type) for type in operands]
    pairs = zip(arguments, function.regions[0][0].types, strict=True)
    t.call(function, [_item(t, argument, type, parameters) for argument, type in pairs])

    origins = {line: _origins(t, line.base) for line in t.lines if isinstance(line, Access)}
    written = set[str]().union(*(names for x, names in origins.items() if x.kind != "load"))
    updates = [i for i, parameter in enumerate(parameters) if parameter.name in written]
    listed = Counter(i for x in arguments if isinstance(x, Arrays) for i in x.operands)
    alone = {x.operand for x in arguments if isinstance(x, Array | Described)}
    if any(listed[i] + (i in alone) > 1 for i in updates):
        t.place = function.place
        t.refuse("a tensor that is stored to, and is passed both in a list and elsewhere")
    name = re.sub(r"\W", "_", module.entry, flags=re.ASCII)
    return Translation(name, warps, parameters, updates, "\n".join(_with_barriers(t, origins)))
