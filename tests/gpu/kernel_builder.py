"""Writes tile kernels as text, with Python's operators for their arithmetic."""

import itertools
import json
import struct
from dataclasses import dataclass, replace

from tile_text import tensor

FLOATS = ("f16", "bf16", "f32")


def type_of(shape, element):
    return tensor(shape, element) if shape else element


def _binary(integer, floating=None, swapped=False):
    def apply(self, other):
        a, b = self.kernel.alike(self, other)
        if swapped:
            a, b = b, a
        name = floating if a.element in FLOATS else integer
        return self.kernel.op(f"arith.{name} {a}, {b} : {a.type}", a.shape, a.element)

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    kernel: "Kernel"
    name: str
    shape: tuple = ()
    element: str = "i32"

    def __str__(self):
        return self.name

    @property
    def type(self):
        return type_of(self.shape, self.element)

    __add__ = __radd__ = _binary("addi", "addf")
    __mul__ = __rmul__ = _binary("muli", "mulf")
    __sub__ = _binary("subi", "subf")
    __truediv__ = _binary(None, "divf")
    __floordiv__ = _binary("divui")
    __mod__ = _binary("remui")
    __and__ = _binary("andi")
    max = _binary("maxsi", "maxnumf")
    min = _binary("minsi", "minnumf")

    def compare(self, predicate, other):
        a, b = self.kernel.alike(self, other)
        return self.kernel.op(f"arith.cmpi {predicate}, {a}, {b} : {a.type}", a.shape, "i1")

    def __lt__(self, other):
        return self.compare("slt", other)

    def select(self, yes, no):
        yes, no = self.kernel.alike(yes, no)
        types = f"{self.type}, {yes.type}" if self.shape else yes.type
        return self.kernel.op(f"arith.select {self}, {yes}, {no} : {types}", yes.shape, yes.element)

    def _cast(self, name, shape, element):
        text = f"{name} : {self.type} to {type_of(shape, element)}"
        return self.kernel.op(text, shape, element)

    def to(self, element):
        if element == self.element:
            return self
        name = "truncf" if self.element == "f32" else "extf" if element == "f32" else "extsi"
        name = "trunci" if element == "i8" else name
        return self._cast(f"arith.{name} {self}", self.shape, element)

    def reshape(self, *shape):
        return self._cast(f"tile.reshape {self}", shape, self.element)

    def spread(self, shape):
        if self.shape == shape:
            return self
        if self.shape:
            return self._cast(f"tile.broadcast {self}", shape, self.element)
        text = f"tile.splat {self} : {type_of(shape, self.element)}"
        return self.kernel.op(text, shape, self.element)

    def transposed(self):
        return self._cast(f"tile.transpose {self} [1, 0]", self.shape[::-1], self.element)

    def part(self, offsets, shape):
        return self._cast(f"tile.slice {self} {list(offsets)}", shape, self.element)

    def permuted(self, *order):
        shape = tuple(self.shape[axis] for axis in order)
        return self._cast(f"tile.transpose {self} {list(order)}", shape, self.element)

    def encoded(self, name):
        return self.kernel.op(f'tile.encode {self} as "{name}" : {self.type}', self.shape, "i8")

    def decoded(self, name, element):
        text = f'tile.decode {self} from "{name}" : {type_of(self.shape, element)}'
        return self.kernel.op(text, self.shape, element)

    def exp2(self):
        return self.kernel.op(f"math.exp2 {self} : {self.type}", self.shape, self.element)

    def reduce_rows(self, name):
        """Combines each row of an f32 matrix with arith's `name`, and gives a column."""
        rows, a, b, c = self.shape[0], *(self.kernel.fresh() for _ in range(3))
        body = f"^bb0({a}: f32, {b}: f32):\n{c} = arith.{name} {a}, {b} : f32\ntile.yield {c} : f32"
        text = f"tile.reduce {self} along 1 : {self.type} -> tensor<{rows}xf32> {{\n{body}\n}}"
        return self.kernel.op(text, (rows,), "f32").reshape(rows, 1)


@dataclass(frozen=True)
class Array:
    """A row-major argument."""

    kernel: "Kernel"
    name: str
    shape: tuple
    element: str

    @property
    def strides(self):
        return [*itertools.accumulate(self.shape[:0:-1], int.__mul__, initial=1)][::-1]

    def __getitem__(self, index):
        index = self.kernel.value(index)
        types = f"{index.type} -> {type_of(index.shape, self.element)}"
        return self.kernel.op(
            f"tile.load {self.name}[{index}] : {types}", index.shape, self.element
        )

    def boxes(self, *box, sizes=None, offset=None):
        """A descriptor. `sizes` and `offset`, in elements, may be values."""
        kernel, base = self.kernel, self.name
        if offset is not None:
            base = kernel.op(f"tile.advance {base}, {offset} : !tile.ptr<{self.element}>, i32")
        sizes = sizes or self.shape
        lists = [
            ", ".join(str(kernel.value(number, "i64").to("i64")) for number in numbers)
            for numbers in (sizes, self.strides[-len(sizes) :])
        ]
        kind = f"!tile.descriptor<{'x'.join(map(str, box))}x{self.element}>"
        name = kernel.op(f"tile.descriptor {base}, [{lists[0]}], [{lists[1]}] : {kind}")
        return Descriptor(kernel, name.name, kind, box, self.element)

    def _window(self, row, column, shape):
        rows = self.kernel.range((shape[0], 1), 0) + row
        columns = self.kernel.range((1, shape[1]), 1) + column
        mask = (rows < self.shape[0]) & (columns < self.shape[1])
        offsets = rows * self.shape[1] + columns
        types = f"{offsets.type} -> {type_of(shape, self.element)}"
        return f"{self.name}[{offsets}] if {mask} : {types}"

    def load(self, row, column, shape):
        return self.kernel.op(f"tile.load {self._window(row, column, shape)}", shape, self.element)

    def store(self, value, row, column):
        self.kernel.emit(f"tile.store {value}, {self._window(row, column, value.shape)}")


@dataclass(frozen=True)
class Descriptor:
    kernel: "Kernel"
    name: str
    type: str
    box: tuple
    element: str

    def __str__(self):
        return self.name

    def unless(self, condition, other):
        text = f"arith.select {condition}, {other}, {self} : {self.type}"
        return replace(self, name=self.kernel.op(text).name)

    def _at(self, coordinates):
        return f"{self.name}[{', '.join(str(self.kernel.value(at)) for at in coordinates)}]"

    def load(self, *coordinates, marks=""):
        types = f"{self.type} -> {type_of(self.box, self.element)}"
        text = f"tile.descriptor_load {self._at(coordinates)} {{{marks}}} : {types}"
        return self.kernel.op(text, self.box, self.element)

    def gather(self, rows, column):
        shape = (rows.shape[0], self.box[1])
        types = f"{self.type}, {rows.type} -> {type_of(shape, self.element)}"
        text = f"tile.descriptor_gather {self._at([rows, column])} : {types}"
        return self.kernel.op(text, shape, self.element)

    def store(self, value, *coordinates):
        text = f"{value}, {self._at(coordinates)} : {value.type}, {self.type}"
        self.kernel.emit(f"tile.descriptor_store {text}")


class Kernel:
    """Declare every input before the first output."""

    def __init__(self, name, stages=None, warps=4, blocks=1, marks=()):
        self.name = name
        self.stages = stages
        self.warps = warps
        self.blocks = blocks
        self.marks = list(marks)
        self._inputs, self._outputs, self._lines = [], [], []
        self._numbers = itertools.count()

    def fresh(self):
        return f"%v{next(self._numbers)}"

    def emit(self, line):
        self._lines.append(line)

    def op(self, text, shape=(), element="i32"):
        value = Value(self, self.fresh(), tuple(shape), element)
        self.emit(f"{value} = {text}")
        return value

    def input(self, element, *shape):
        self._inputs.append(Array(self, self.fresh(), shape, element))
        return self._inputs[-1]

    def output(self, element, *shape):
        self._outputs.append(Array(self, self.fresh(), shape, element))
        return self._outputs[-1]

    def value(self, number, element="i32", shape=()):
        if isinstance(number, Value):
            return number
        text = number
        if element in FLOATS:
            text = f"0x{struct.pack('>f', number).hex()}" if element == "f32" else float(number)
        text = f"dense<{text}>" if shape else text
        return self.op(f"arith.constant {text} : {type_of(shape, element)}", shape, element)

    def zeros(self, *shape, element="f32"):
        return self.value(0, element, shape)

    def alike(self, a, b):
        """Two values or numbers, broadcast to one type."""
        values = [side for side in (a, b) if isinstance(side, Value)]
        shapes = [side.shape for side in values if side.shape]
        shape = tuple(max(sizes) for sizes in zip(*shapes, strict=True))
        element = values[0].element if values else "i32"
        return [self.value(side, element, shape).spread(shape) for side in (a, b)]

    def block(self):
        return self.op("tile.block_id")

    def range(self, shape, axis=0):
        return self.op(f"tile.range along {axis} : {type_of(shape, 'i32')}", shape)

    def dot(self, a, b, sums, formats=(), scales=(), marks=()):
        flags = ["tf32"] * (a.element == "f32") + list(marks)
        flags += [f"formats = {json.dumps(formats)}"] if formats else []
        text = (
            f"tile.dot {a}, {b}, {sums} {{{', '.join(flags)}}} : {a.type}, {b.type} -> {sums.type}"
        )
        if scales:
            text += f" scaled {scales[0]}, {scales[1]} : {scales[0].type}, {scales[1].type}"
        return self.op(text, sums.shape, sums.element)

    def _like(self, values):
        return [replace(value, name=self.fresh()) for value in values]

    def _yield(self, values):
        if values:
            names = ", ".join(map(str, values))
            self.emit(f"scf.yield {names} : {', '.join(value.type for value in values)}")

    def _open(self, results, before, after=""):
        names = ", ".join(map(str, results))
        types = f" -> ({', '.join(result.type for result in results)})" if results else ""
        return f"{names}{' = ' if results else ''}{before}{types}{after} {{"

    def loop(self, bounds, body, *initial, marks=""):
        """`body` takes the counter and the carried values, and returns a list of the next ones."""
        start, stop, step = map(self.value, bounds)
        counter, *carried = self._like([start, *initial])
        results = self._like(initial)
        head = f"scf.for {counter} = {start} to {stop} step {step}"
        if initial:
            pairs = (f"{name} = {value}" for name, value in zip(carried, initial, strict=True))
            head += f" iter_args({', '.join(pairs)})"
        self.emit(self._open(results, head, " : i32"))
        self._yield(body(counter, *carried))
        self.emit(f"}} {{{marks}}}")
        return results

    def repeat(self, count, body, *initial):
        """An scf.while that runs `body`, which is as for `loop`, this often."""
        initial = [self.value(0), *initial]
        tested, carried, results = (self._like(initial) for _ in range(3))
        types = ", ".join(value.type for value in initial)
        pairs = ", ".join(f"{name} = {value}" for name, value in zip(tested, initial, strict=True))
        self.emit(self._open(results, f"scf.while ({pairs}) : ({types})"))
        self.emit(f"scf.condition({tested[0] < count}) {', '.join(map(str, tested))} : {types}")
        self.emit(f"}} do {{ ^bb0({', '.join(f'{value}: {value.type}' for value in carried)}):")
        self._yield([carried[0] + 1, *body(*carried)])
        self.emit("}")
        return results[1:]

    def marked_loop(self, bounds, body, *initial, marks=()):
        stages = [f"tile.stages = {self.stages} : i32"] if self.stages else []
        marks = ", ".join(["tile.specialize", *stages, *marks])
        return self.loop(bounds, body, *initial, marks=marks)

    def branch(self, condition, then, *otherwise):
        """Gives the list that `then` returns, or else `otherwise`."""
        results = self._like(otherwise)
        self.emit(self._open(results, f"scf.if {condition}"))
        self._yield(then())
        self.emit("} else {")
        self._yield(otherwise)
        self.emit("}")
        return results

    def __str__(self):
        arrays = [*self._inputs, *self._outputs]
        arguments = ", ".join(f"{array.name}: !tile.ptr<{array.element}>" for array in arrays)
        inputs, outputs = (
            ", ".join(type_of(array.shape, array.element) for array in side)
            for side in (self._inputs, self._outputs)
        )
        launch = f"inputs = [{inputs}], outputs = [{outputs}], blocks = {self.blocks}"
        marks = [f"tile.warps = {self.warps} : i32", f"heddle.launch = {{{launch}}}", *self.marks]
        head = f"func.func @{self.name}({arguments}) attributes {{{', '.join(marks)}}} {{"
        return "\n".join([head, *self._lines, "return", "}", ""])
