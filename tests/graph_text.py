"""Writes graph text while NumPy computes the same values, with floats in 64 bits."""

from dataclasses import dataclass

import numpy as np

ELEMENTS = {
    "bool": "i1", "int8": "i8", "int16": "i16", "int32": "i32", "int64": "i64",
    "float16": "f16", "float32": "f32", "float64": "f64",
}  # fmt: skip
COMBINERS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@dataclass
class Tensor:
    name: str
    value: np.ndarray
    dtype: np.dtype

    @property
    def shape(self):
        return self.value.shape

    @property
    def element(self):
        return ELEMENTS[self.dtype.name]


def integers(values):
    return f"array<i64{': ' if len(values) else ''}{', '.join(map(str, values))}>"


class Graph:
    def __init__(self, name="main", symbolic=None):
        """Every dimension whose size is `symbolic` is written as a symbol."""
        self.name, self.symbolic = name, symbolic
        self.arguments, self.inputs, self.lines, self.outputs = [], [], [], []

    def type_of(self, x):
        sizes = ["?" if size == self.symbolic else str(size) for size in x.shape]
        dims = f", #graph.dims<[{', '.join(sizes).replace('?', 's0')}]>" if "?" in sizes else ""
        return f"tensor<{'x'.join([*sizes, x.element])}{dims}>"

    def tensor(self, name, value, dtype):
        dtype = np.dtype(dtype)
        return Tensor(
            name, np.asarray(value).astype("float64" if dtype.kind == "f" else dtype), dtype
        )

    def input(self, array):
        self.arguments.append(self.tensor(f"%x{len(self.inputs)}", array, array.dtype))
        self.inputs.append(array)
        return self.arguments[-1]

    def constant(self, array):
        x = self.tensor(f"%v{len(self.lines)}", array, array.dtype)
        data = array.tobytes().hex()
        self.lines.append(f'{x.name} = graph.constant dense<"0x{data}"> : {self.type_of(x)}')
        return x

    def add(self, operation, operands, attributes, value, dtype=None, body=""):
        x = self.tensor(f"%v{len(self.lines)}", value, dtype or operands[0].dtype)
        names = ", ".join(operand.name for operand in operands)
        types = ", ".join(map(self.type_of, operands))
        self.lines.append(
            f"{x.name} = graph.{operation} {f'({names})' if body else names} {{{attributes}}}"
            f" : ({types}) -> {self.type_of(x)} {body}"
        )
        return x

    def map(self, operation, function, *operands, dtype=None):
        """One scalar operation, which converts if `dtype` is given. Operands are broadcast."""
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        operands = [self.broadcast(x, shape) for x in operands]
        element = operands[0].element
        result = ELEMENTS[np.dtype(dtype or operands[0].dtype).name]
        names = [f"%a{index}" for index in range(len(operands))]
        body = (
            f"{{ ^bb0({', '.join(f'{name}: {element}' for name in names)}):"
            f" %r = {operation} {', '.join(names)} : {element}{f' to {result}' if dtype else ''}"
            f" graph.yield %r : {result} }}"
        )
        return self.add("map", operands, "", function(*(x.value for x in operands)), dtype, body)

    def scalar(self, like, number):
        return self.constant(np.array([number], like.dtype))

    def reshape(self, x, shape):
        return self.add("reshape", [x], "", x.value.reshape(shape))

    def broadcast(self, x, shape):
        if len(x.shape) < len(shape):
            x = self.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
        if x.shape == shape:
            return x
        return self.add("broadcast", [x], "", np.broadcast_to(x.value, shape))

    def transpose(self, x, order):
        return self.add(
            "transpose", [x], f"permutation = {integers(order)}", x.value.transpose(order)
        )

    def pad(self, x, margins, fill=0):
        low = f"#graph.dims<[{', '.join(str(before) for before, _ in margins)}]>"
        number = float(fill) if x.dtype.kind == "f" else fill
        value = np.pad(x.value, margins, constant_values=fill)
        return self.add("pad", [x], f"low = {low}, fill = {number} : {x.element}", value)

    def concat(self, parts, axis):
        return self.add(
            "concat", parts, f"axis = {axis}", np.concatenate([x.value for x in parts], axis)
        )

    def reduce(self, combiner, x, axes):
        value = COMBINERS[combiner].reduce(x.value, tuple(axes), keepdims=True)
        return self.add(f"reduce {combiner}", [x], f"axes = {integers(axes)}", value)

    def scan(self, combiner, x, axis):
        value = COMBINERS[combiner].accumulate(x.value, axis)
        return self.add(f"scan {combiner}", [x], f"axis = {axis}", value)

    def sort(self, x, kept, descending=False):
        flipped = -x.value if x.dtype.kind == "f" else ~x.value
        order = np.argsort(flipped if descending else x.value, kind="stable")
        return self.add("sort", [x], "descending" * descending, order[..., :kept], "int32")

    def gather(self, source, indices, axes):
        position = list(np.indices(indices[0].shape))
        for axis, along in zip(axes, indices, strict=True):
            position[axis] = along.value
        value = source.value[tuple(position)]
        return self.add(
            "gather", [source, *indices], f"axes = {integers(axes)}", value, source.dtype
        )

    def scatter(self, base, updates, indices, axis, combiner=None):
        """`indices` and `axis` may be lists."""
        by_axis = dict(zip(axis, indices, strict=True)) if type(axis) is list else {axis: indices}
        value = base.value.copy()
        for position in np.ndindex(updates.shape):
            target = tuple(
                by_axis[i].value[position] if i in by_axis else at for i, at in enumerate(position)
            )
            if all(0 <= at < extent for at, extent in zip(target, base.shape, strict=True)):
                update = updates.value[position]
                value[target] = COMBINERS[combiner](value[target], update) if combiner else update
        operands = [base, updates, *by_axis.values()]
        return self.add(f"scatter {combiner or ''}", operands, f"axes = {integers(by_axis)}", value)

    def contract(self, a, b):
        dtype = a.dtype if a.dtype.kind == "f" else "int32"
        return self.add("contract", [a, b], "", 1.0 * a.value @ b.value, dtype)

    def conv(self, x, weights, stride=1, dilation=1, groups=1):
        reach = [(taps - 1) * dilation + 1 for taps in weights.shape[:2]]
        windows = np.lib.stride_tricks.sliding_window_view(1.0 * x.value, reach, (1, 2))
        windows = windows[:, ::stride, ::stride, :, ::dilation, ::dilation]
        parts = zip(np.split(windows, groups, 3), np.split(weights.value, groups, 3), strict=True)
        value = np.concatenate(
            [np.einsum("nyxcij,ijcf->nyxf", *p, optimize=True) for p in parts], 3
        )
        attributes = (
            f"strides = {integers([stride] * 2)}, dilations = {integers([dilation] * 2)},"
            f" groups = {groups}"
        )
        dtype = x.dtype if x.dtype.kind == "f" else "int32"
        return self.add("conv", [x, weights], attributes, value, dtype)

    def softmax(self, x):
        last = [len(x.shape) - 1]
        below = self.map("arith.subf", np.subtract, x, self.reduce("max", x, last))
        exps = self.map("math.exp", np.exp, below)
        return self.map("arith.divf", np.divide, exps, self.reduce("add", exps, last))

    def returning(self, *outputs):
        self.outputs = outputs
        return self

    def text(self):
        arguments = ", ".join(f"{x.name}: {self.type_of(x)}" for x in self.arguments)
        types = ", ".join(map(self.type_of, self.outputs))
        names = ", ".join(x.name for x in self.outputs)
        header = f"func.func @{self.name}({arguments}) -> ({types}) {{"
        return "\n".join([header, *self.lines, f"return {names} : {types}", "}\n"])
