"""Writes operations of the tile dialect as text, and says what Triton's values are made of."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from heddle._triton.ir import Place, Type

I1, I32, I64 = Type("i1"), Type("i32"), Type("i64")
_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")


@dataclass(frozen=True)
class Value:
    name: str
    type: Type
    uniform: Value | None = None  # The scalar that a tile repeats.

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Pointer:
    """`base + shift + offsets`, of which only the offsets may be a tile.

    A loop that moves a tile of pointers as a whole so changes one scalar.
    """

    base: Value
    shift: Value
    offsets: Value


@dataclass(frozen=True)
class Descriptor:
    value: Value
    start: Pointer
    sizes: Sequence[Value]
    strides: Sequence[Value]
    pads_with_nan: bool


@dataclass(frozen=True)
class Table:
    """A pointer to the addresses of a list of tensors, which are not in memory."""

    bases: Sequence[Value]
    index: Value


Item = Value | Pointer | Descriptor | Table


class Access(NamedTuple):
    """A line that touches global memory, and may turn out to need barriers."""

    line: str
    base: Value
    kind: str  # "load", "store", "descriptor_store" or "atomic".
    barrier: str


Line = str | Access


def names(values: Sequence[Value]) -> str:
    return ", ".join(value.name for value in values)


def types(values: Sequence[Value]) -> str:
    return ", ".join(str(value.type) for value in values)


class Writer:
    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.place: Place | None = None
        # For each pointer that is no argument, those that it may stem from.
        self.sources: dict[str, set[str]] = {}
        self._count = itertools.count()

    def refuse(self, what: str) -> NoReturn:
        raise NotImplementedError(f"{self.place or 'a kernel'}: Heddle does not take {what}")

    def fresh(self, type: Type) -> Value:
        return Value(f"%v{next(self._count)}", type)

    def located(self, text: str) -> str:
        place = self.place
        return text + (f' loc("{place.file}":{place.line}:{place.column})' if place else "")

    def statement(self, text: str) -> None:
        self.lines.append(self.located(text))

    def define(self, type: Type, text: str) -> Value:
        value = self.fresh(type)
        self.statement(f"{value} = {text}")
        return value

    def access(self, kind: str, base: Value) -> None:
        """Says what the last line does."""
        self.lines[-1] = Access(str(self.lines[-1]), base, kind, self.located("tile.barrier"))

    def region(
        self, arguments: Sequence[Value], end: str, body: Callable[[], Sequence[Value]]
    ) -> list[Line]:
        """The lines of `body`, whose result goes to the operation `end`."""
        outer, place = self.lines, self.place
        self.lines = [f"^bb0({', '.join(f'{x}: {x.type}' for x in arguments)}):"]
        self.operation(end, body(), [])
        lines, self.lines, self.place = self.lines, outer, place
        return lines

    def operation(
        self,
        name: str,
        operands: Sequence[Value],
        results: Sequence[Type],
        attributes: str = "",
        regions: Sequence[list[Line]] = (),
    ) -> list[Value]:
        """In MLIR's generic form."""
        made = [self.fresh(type) for type in results]
        text = f'{names(made) + " = " if made else ""}"{name}"({names(operands)})'
        for position, region in enumerate(regions):
            self.lines += [text + " ({" if position == 0 else "}, {", *region]
            text = "})"
        attributes = attributes and f" {{{attributes}}}"
        self.statement(f"{text}{attributes} : ({types(operands)}) -> ({types(made)})")
        return made

    # Numbers.

    def constant(self, type: Type, literal: object) -> Value:
        if type.shape:
            return self.splat(self.constant(type.shaped(), literal), type.shape)
        if type == I1:
            return self.define(type, f"arith.constant {str(literal in (1, 'true')).lower()}")
        return self.define(type, f"arith.constant {literal} : {type}")

    def apply(self, name: str, first: Value, *others: Value | int) -> Value:
        """An operation of `arith` whose operands and result have one type."""
        rest = [self.constant(first.type, x) if isinstance(x, int) else x for x in others]
        return self.define(first.type, f"arith.{name} {names([first, *rest])} : {first.type}")

    def compare(self, predicate: str, left: Value, right: Value | int) -> Value:
        right = self.constant(left.type, right) if isinstance(right, int) else right
        attribute = f"predicate = {_PREDICATES.index(predicate)}"
        return self.operation("arith.cmpi", [left, right], [left.type.of("i1")], attribute)[0]

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return self.operation("arith.select", [condition, if_true, if_false], [if_true.type])[0]

    def convert(self, name: str, x: Value, element: str) -> Value:
        if x.type.element == element:
            return x
        return self.define(
            x.type.of(element), f"arith.{name} {x} : {x.type} to {x.type.of(element)}"
        )

    def wide(self, x: Value) -> Value:
        return self.convert("extsi", x, "i64")

    def multiple_of(self, x: Value, factor: int) -> Value:
        return self.define(x.type, f"tile.multiple_of {x}, {factor} : {x.type}")

    def check(self, condition: Value, message: str) -> None:
        escaped = "".join(f"\\{ord(c):02X}" if c in '"\\' or c < " " else c for c in message)
        self.statement(f'tile.assert {condition}, "{escaped}"')

    # Shapes.

    def range(self, shape: tuple[int, ...], axis: int) -> Value:
        return self.define(I32.shaped(*shape), f"tile.range along {axis} : {I32.shaped(*shape)}")

    def splat(self, x: Value, shape: tuple[int, ...]) -> Value:
        if not shape:
            return x
        tile = self.define(x.type.shaped(*shape), f"tile.splat {x} : {x.type.shaped(*shape)}")
        return Value(tile.name, tile.type, uniform=x)

    def rearrange(self, name: str, x: Value, shape: tuple[int, ...], order: str = "") -> Value:
        """`name` is "reshape", "broadcast" or "transpose"."""
        if x.uniform or not x.type.shape:
            return self.splat(x.uniform or x, shape)
        result = x.type.shaped(*shape)
        return self.define(result, f"tile.{name} {x}{order} : {x.type} to {result}")

    def slice(self, x: Value, offsets: list[int], shape: tuple[int, ...]) -> Value:
        part = x.type.shaped(*shape)
        return self.define(part, f"tile.slice {x} {offsets} : {x.type} to {part}")

    def repeat(self, x: Value, axis: int, count: int) -> Value:
        """Along a new axis."""
        before, after = x.type.shape[:axis], x.type.shape[axis:]
        thin = self.rearrange("reshape", x, (*before, 1, *after))
        return self.rearrange("broadcast", thin, (*before, count, *after))

    def fold(self, name: str, x: Value, axis: int) -> Value:
        """Reduces by an operation of `arith`."""
        sides = [self.fresh(x.type.shaped()) for _ in range(2)]
        body = self.region(sides, "tile.yield", lambda: [self.apply(name, *sides)])
        result = x.type.shaped(*x.type.shape[:axis], *x.type.shape[axis + 1 :])
        return self.operation("tile.reduce", [x], [result], f"axis = {axis}", [body])[0]

    def take(self, x: Value, axis: int, index: Value) -> Value:
        """The elements at one index along `axis`, bit for bit."""
        shape = x.type.shape
        bits = self.convert("bitcast", x, f"i{x.type.bits}")
        is_there = self.compare("eq", self.range(shape, axis), self.splat(index, shape))
        kept = self.select(is_there, bits, self.constant(bits.type, 0))
        return self.convert("bitcast", self.fold("ori", kept, axis), x.type.element)

    # Pointers.

    def pointer(self, base: Value) -> Pointer:
        zero = self.constant(I64, 0)
        return Pointer(base, zero, zero)

    def recast(self, base: Value, element: str) -> Value:
        result = Type(element, kind="ptr")
        cast = self.define(result, f"tile.pointer_cast {base} : {base.type} to {result}")
        self.sources[cast.name] = {base.name}
        return cast

    def advanced(self, pointer: Pointer) -> Value:
        base = pointer.base
        return self.define(base.type, f"tile.advance {base}, {pointer.shift} : {base.type}, i64")

    def distances(self, pointer: Pointer) -> Value:
        """From the base."""
        shift = self.splat(pointer.shift, pointer.offsets.type.shape)
        return self.apply("addi", pointer.offsets, shift)

    def descriptor(
        self,
        start: Pointer,
        sizes: Sequence[Value],
        strides: Sequence[Value],
        box: Type,
        pads_with_nan: bool,
    ) -> Descriptor:
        text = (
            f"tile.descriptor {self.advanced(start)}, [{names(sizes)}], [{names(strides)}] : {box}"
        )
        return Descriptor(self.define(box, text), start, sizes, strides, pads_with_nan)

    # Loops and branches carry the parts of an item. The compiler drops those that do not change.

    def parts(self, items: Sequence[Item]) -> list[Value]:
        parts: list[Value] = []
        for item in items:
            if isinstance(item, Table):
                self.refuse("a list of tensors that a loop carries or a branch chooses")
            if isinstance(item, Descriptor):
                parts += [*self.parts([item.start]), *item.sizes, *item.strides]
            elif isinstance(item, Pointer):
                parts += [item.base, item.shift]
                parts += [item.offsets] if item.offsets.type.shape else []
            else:
                parts.append(item)
        return parts

    def assemble(self, like: Sequence[Item], parts: Sequence[Value]) -> list[Item]:
        rest = iter(parts)

        def pointer(model: Pointer) -> Pointer:
            base, shift = next(rest), next(rest)
            offsets = next(rest) if model.offsets.type.shape else self.constant(I64, 0)
            return Pointer(base, shift, offsets)

        def one(model: Item) -> Item:
            if not isinstance(model, Descriptor):
                return pointer(model) if isinstance(model, Pointer) else next(rest)
            start = pointer(model.start)
            sizes, strides = ([next(rest) for _ in model.sizes] for _ in range(2))
            return self.descriptor(start, sizes, strides, model.value.type, model.pads_with_nan)

        return [one(model) for model in like]

    def flow(self, items: Sequence[Item], like: Sequence[Item], into: Sequence[Value]) -> None:
        """Notes that `items` may become the parts `into`, which are assembled as `like`."""
        for item, model in zip(items, like, strict=True):
            if type(item) is not type(model):
                self.refuse("an address from a list of tensors in place of a number")
            if getattr(item, "pads_with_nan", None) != getattr(model, "pads_with_nan", None):
                self.refuse("a choice between descriptors with different paddings")
        for part, variable in zip(self.parts(items), into, strict=True):
            if part.type.kind == "ptr":
                self.sources.setdefault(variable.name, set()).add(part.name)
