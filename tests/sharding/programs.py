"""Random programs with random layouts. All values are small whole numbers, so results are exact."""

import itertools
import math
import subprocess

import numpy as np

from tests.graph_text import COMBINERS, Graph, integers

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader", "-n"]


def axes_of(mesh):
    return [axis.partition("=")[0] for axis in mesh.split("@")[0].split(":")[-1].split(",")]


class ShardedGraph(Graph):
    """A graph whose ports and values can have layouts, written as "[x,-] on x=2"."""

    def __init__(self, **options):
        super().__init__(**options)
        self.input_layouts, self.output_layouts = {}, {}

    def reshard(self, x, where):
        y = self.tensor(f"%v{len(self.lines)}", x.value, x.dtype)
        self.lines.append(f'{y.name} = spmd.reshard {x.name} to <"{where}"> : {self.type_of(x)}')
        return y

    def slice(self, x, ranges):
        starts = f"#graph.dims<[{', '.join(str(r.start) for r in ranges)}]>"
        strides = integers([r.step for r in ranges])
        return self.add(
            "slice", [x], f"starts = {starts}, strides = {strides}", x.value[np.ix_(*ranges)]
        )

    def iota(self, shape, axis):
        x = self.tensor(f"%v{len(self.lines)}", np.indices(shape)[axis], "int32")
        self.lines.append(f"{x.name} = graph.iota {{axis = {axis}}} : {self.type_of(x)}")
        return x

    def gather(self, source, indices, axis):
        rows = indices.value.clip(0, source.shape[axis] - 1)
        value = np.take_along_axis(source.value, rows, axis)
        return self.add("gather", [source, indices], f"axes = {integers([axis])}", value)

    def pool(self, combiner, x, window, strides):
        windows = np.lib.stride_tricks.sliding_window_view(x.value, window)
        windows = windows[tuple(slice(None, None, stride) for stride in strides)]
        value = COMBINERS[combiner].reduce(windows, tuple(range(len(window), 2 * len(window))))
        attributes = (
            f"window = {integers(window)}, strides = {integers(strides)},"
            f" dilations = {integers([1] * len(window))}"
        )
        return self.add(f"pool {combiner}", [x], attributes, value)

    def text(self):
        def port(x, layouts, index):
            given = layouts.get(index)
            return self.type_of(x) + (
                f' {{spmd.layout = #spmd.layout<"{given}">}}' if given else ""
            )

        arguments = [
            f"{x.name}: {port(x, self.input_layouts, i)}" for i, x in enumerate(self.arguments)
        ]
        results = [port(x, self.output_layouts, i) for i, x in enumerate(self.outputs)]
        header = f"func.func @{self.name}({', '.join(arguments)}) -> ({', '.join(results)}) {{"
        return "\n".join([header, *super().text().split("\n")[1:]])


class RandomCases:
    """Adds independent cases to one function, which saves most of the time to compile them."""

    def __init__(self, meshes, seed):
        self.meshes, self.random = meshes, np.random.default_rng(seed)
        self.graph, self.names = ShardedGraph(), []

    def add(self, case):
        self.dtype = self.pick(["float32", "float32", "int32"])
        result = case(self)
        if self.chance(0.5):
            self.graph.output_layouts[len(self.names)] = self.layout(len(result.shape))
        self.graph.outputs.append(result)
        self.names.append(case.__name__)

    def pick(self, items):
        return items[self.random.integers(len(items))]

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def chance(self, probability):
        return self.random.random() < probability

    def shape(self, rank=None, least=1):
        return tuple(self.number(least, 8) for _ in range(rank or self.number(1, 3)))

    def layout(self, rank, pending=False):
        mesh = self.pick(self.meshes)
        dims, sums = [[] for _ in range(rank)], []
        places = [*dims, *dims, [], *([sums] if pending else [])]
        for axis in self.random.permutation(axes_of(mesh)):
            self.pick(places).append(axis)
        spec = ",".join("+".join(axes) or "-" for axes in dims)
        pending = f" sum({'+'.join(sorted(sums))})" if sums else ""
        return f"[{spec}]{pending} on {mesh}"

    def input(self, array):
        self.graph.input_layouts[len(self.graph.inputs)] = self.layout(array.ndim)
        return self.graph.input(array)

    def operand(self, shape):
        """An input, a pending sum or weights, whose padding would spoil any result it reached."""
        values = self.random.choice([-2, -1, 1, 2], shape).astype(self.dtype)
        graph = self.graph
        x = graph.constant(values) if values.size and self.chance(0.25) else self.input(values)
        if self.dtype == "float32":
            x = graph.map("arith.divf", np.divide, graph.map("arith.mulf", np.multiply, x, x), x)
        else:
            x = graph.map("arith.addi", np.add, x, graph.scalar(x, 3))
        return graph.reshard(x, self.layout(len(shape), pending=True)) if self.chance(0.3) else x

    def indices(self, shape, size):
        return self.input(self.random.integers(-1, size + 1, shape).astype("int32"))


def relayout(case):
    x = case.operand(case.shape(least=case.pick([0, 1, 1, 1])))
    for _ in range(2):
        x = case.graph.reshard(x, case.layout(len(x.shape), pending=True))
    return x


def elementwise(case):
    shape = case.shape()
    other = tuple(size if case.chance(0.6) else 1 for size in shape)
    name, function = case.pick([("sub", np.subtract), ("mul", np.multiply)])
    name = f"arith.{name}{case.dtype[0]}"
    return case.graph.map(name, function, case.operand(shape), case.operand(other))


def iota(case):
    case.dtype, shape = "int32", case.shape()
    counting = case.graph.iota(shape, case.number(0, len(shape) - 1))
    return case.graph.map("arith.addi", np.add, counting, case.operand(shape))


def reshape(case):
    factors = [case.number(1, 4) for _ in range(4)]

    def regroup():
        cuts = [0, *(i for i in range(1, 4) if case.chance(0.5)), 4]
        return tuple(math.prod(factors[a:b]) for a, b in itertools.pairwise(cuts))

    x = case.operand(regroup())
    if case.chance(0.3):
        case.random.shuffle(factors)
    x = case.graph.reshape(x, regroup())
    x = case.graph.map(f"arith.mul{case.dtype[0]}", np.multiply, x, x)
    return case.graph.reshape(x, regroup())


def transpose(case):
    x = case.operand(case.shape(3))
    return case.graph.transpose(x, [int(axis) for axis in case.random.permutation(3)])


def strided_slice(case):
    x = case.operand(tuple(size + 4 for size in case.shape(2)))
    ranges = []
    for size in x.shape:
        step, low, high = (
            case.pick([1, 1, 2, 3, -1, -2]),
            case.number(0, 2),
            size - case.number(0, 2),
        )
        ranges.append(range(low, high, step) if step > 0 else range(high - 1, low - 1, step))
    return case.graph.slice(x, ranges)


def pad(case):
    x = case.operand(case.shape(2, least=case.pick([0, 1, 1, 1])))
    margins = [(case.number(0, 4), case.number(0, 4)) for _ in x.shape]
    x = case.graph.pad(x, margins, case.number(-3, 0))
    return (
        case.graph.reduce(case.pick(["add", "min"]), x, [0])
        if x.shape[0] and case.chance(0.5)
        else x
    )


def concat(case):
    shape, axis = case.shape(2), case.number(0, 1)
    sizes = [case.number(1, 6) for _ in range(case.number(2, 3))]
    parts = [case.operand((*shape[:axis], size, *shape[axis + 1 :])) for size in sizes]
    return case.graph.concat(parts, axis)


def gather(case):
    source, axis = case.operand(case.shape(2)), case.number(0, 1)
    shape = [*source.shape[:axis], case.number(1, 7), *source.shape[axis + 1 :]]
    return case.graph.gather(source, case.indices(shape, source.shape[axis]), axis)


def scatter(case):
    base, axis = case.operand(case.shape(2)), case.number(0, 1)
    shape = (*base.shape[:axis], case.number(1, 7), *base.shape[axis + 1 :])
    indices = case.indices(shape, base.shape[axis])
    combiner = case.pick([None, "add", "add", "max"])
    return case.graph.scatter(base, case.operand(shape), indices, axis, combiner)


def reduce(case):
    combiner = case.pick(list(COMBINERS))
    x = case.operand(case.shape(1 if combiner == "mul" else None))
    axes = [axis for axis in range(len(x.shape)) if case.chance(0.6)] or [0]
    return case.graph.reduce(combiner, x, axes)


def pool(case):
    x = case.operand(tuple(size + 3 for size in case.shape(2)))
    window = [case.pick([1, 2, 3, size]) for size in x.shape]
    strides = [case.number(1, 3) for _ in x.shape]
    return case.graph.pool(case.pick(["add", "max"]), x, window, strides)


def contract(case):
    batch, (rows, depth, columns) = case.shape(1)[: case.number(0, 1)], case.shape(3)
    a, b = case.operand((*batch, rows, depth)), case.operand((*batch, depth, columns))
    return case.graph.contract(a, b)


def conv(case):
    groups, depth, features = case.pick([1, 1, 3, 4]), case.number(1, 3), case.number(1, 3)
    taps, dilation = (case.number(1, 3), case.number(1, 3)), case.pick([1, 1, 2])
    x = case.operand((case.number(1, 3), case.number(5, 9), case.number(5, 9), groups * depth))
    if case.chance(0.6):
        x = case.graph.pad(x, [(0, 0), (1, case.number(0, 2)), (case.number(0, 1), 1), (0, 0)])
    weights = case.operand((*taps, depth, groups * features))
    return case.graph.conv(x, weights, case.number(1, 2), dilation, groups)


def scan(case):
    return case.graph.scan(
        case.pick(["add", "max"]), case.operand(case.shape(2)), case.number(0, 1)
    )


def sort(case):
    x = case.operand(case.shape(2))
    return case.graph.sort(x, case.number(1, x.shape[-1]), case.chance(0.5))


CASES = [
    relayout, elementwise, iota, reshape, transpose, strided_slice, pad, concat, gather, scatter,
    reduce, pool, contract, conv, scan, sort,
]  # fmt: skip


def run(command, text, inputs, folder, *flags):
    """The outputs of `heddle run`, where `command` is that program and whatever starts it."""
    source = folder / "program.mlir"
    source.write_text(text)
    arguments = ["run", source, "--output-dir", folder / "outputs", *flags]
    for index, array in enumerate(inputs):
        np.save(folder / f"input{index}.npy", array)
        arguments += ["--input", f"input{index}={folder / f'input{index}.npy'}"]
    done = subprocess.run(
        [*command, *arguments], capture_output=True, text=True, timeout=120, check=False
    )
    assert done.returncode == 0, done.stderr
    count = len(list((folder / "outputs").glob("output*.npy")))
    return [np.load(folder / "outputs" / f"output{index}.npy") for index in range(count)]
