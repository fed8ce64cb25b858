"""Moving data: random layouts, buffers and addresses, against NumPy in the emulator."""

import math
import os

import numpy as np
import pytest
from harness import ROOT, Kernels
from tile_text import NUMPY_TYPES, kernel, load, random_array, random_layout, store, tensor

SEEDS = range(int(os.environ.get("HEDDLE_TILE_SEEDS", "1")))
# Only the first has no stmatrix.
BOTH_GENERATIONS = pytest.mark.parametrize("target", ["sm_80", "sm_90a"])


def check(cases, target):
    """Each case is a function of a kernel's name that gives its text, inputs and outputs."""
    made = [case(f"case{number}") for number, case in enumerate(cases)]
    kernels = Kernels("".join(text for text, _, _ in made), target)
    for number, (text, inputs, wanted) in enumerate(made):
        for got, expected in zip(kernels.run(f"case{number}", *inputs), wanted, strict=True):
            np.testing.assert_array_equal(got, expected, err_msg=text)


def random_shape(rng, most_bits=10):
    bits = rng.integers(2, most_bits + 1)
    rows = rng.integers(bits + 1)
    return 1 << int(rows), 1 << int(bits - rows)


@BOTH_GENERATIONS
@pytest.mark.parametrize("seed", SEEDS)
def test_conversions(target, seed):
    rng = np.random.default_rng([seed, len(target)])

    def case(name, shape=None, element=None, warps=None):
        shape, warps = shape or random_shape(rng), warps or rng.choice([1, 2, 4, 8])
        element = element or rng.choice(list(NUMPY_TYPES))
        first, second = (random_layout(rng, shape, warps) for _ in range(2))
        body = f"""{load("x", "in0", shape, element, first)}
  %y = tile.convert_layout %x : {tensor(shape, element, first)} to {tensor(shape, element, second)}
  {store("y", "out0", shape, element, second)}"""
        x = random_array(rng, shape, element)
        return kernel(name, [(shape, element)], [(shape, element)], body, warps), [x], [x]

    def in_rounds(name):
        return case(name, (64, 128), "f64", 16)

    check([case] * 12 + [in_rounds], target)


@BOTH_GENERATIONS
@pytest.mark.parametrize("seed", SEEDS)
def test_buffers_and_their_views(target, seed):
    rng = np.random.default_rng([seed, len(target)])

    def case(name):
        element = rng.choice(["i8", "f16", "f16", "f32"])
        size = np.dtype(NUMPY_TYPES[element]).itemsize
        rows, columns = rng.choice([16, 32]), rng.choice([32, 64, 128]) // size
        swizzle = rng.choice([width for width in (0, 32, 64, 128) if width <= columns * size])
        ring = f"!tile.buffer<shared, {rows}x{columns}x{element}, swizzle {swizzle}, slots 3>"
        slot = ring.replace(", slots 3", "")
        part = rows >> rng.integers(3), columns >> rng.integers(3)
        corner = [
            int(n * rng.integers(all // n)) for n, all in zip(part, (rows, columns), strict=True)
        ]
        across = [size << bit for bit in range(int(math.log2(part[1])))]
        down = [(swizzle or columns * size) << bit for bit in range(int(math.log2(part[0])))]
        across = [step * rows if swizzle and step >= swizzle else step for step in across]

        def view(shape, steps):
            return (
                f"!tile.buffer<shared, {shape[0]}x{shape[1]}x{element}, swizzle {swizzle}, "
                f"steps {[int(step) for step in steps]}>"
            )

        sliced, turned = view(part, across + down), view(part[::-1], down + across)
        shape, result = (rows, columns), part[::-1]
        first, second = random_layout(rng, shape, 2), random_layout(rng, result, 2)
        body = f"""{load("x", "in0", shape, element, first)}
  %ring = tile.alloc : {ring}
  %c2 = arith.constant 2 : i32
  %slot = tile.slot %ring[%c2] : {ring}
  tile.write %x, %slot : {tensor(shape, element, first)}, {slot}
  %part = tile.slice %slot {corner} : {slot} to {sliced}
  %turned = tile.transpose %part [1, 0] : {sliced} to {turned}
  %y = tile.read %turned : {turned} -> {tensor(result, element, second)}
  {store("y", "out0", result, element, second)}"""
        x = random_array(rng, shape, element)
        wanted = x[corner[0] : corner[0] + part[0], corner[1] : corner[1] + part[1]].T
        return kernel(name, [(shape, element)], [(result, element)], body, 2), [x], [wanted]

    def window(name):
        shape, half = (16, 64), (16, 16)
        layout, column = random_layout(rng, shape, 4), 16 * rng.integers(4)
        buffer = "!tile.buffer<shared, 16x16xf16>"
        body = f"""{load("x", "in0", shape, "f16", layout)}
  %buffer = tile.alloc : {buffer}
  tile.write %x, %buffer {{column = {column}}} : {tensor(shape, "f16", layout)}, {buffer}
  %y = tile.read %buffer : {buffer} -> {tensor(half, "f16")}
  {store("y", "out0", half, "f16")}"""
        x = random_array(rng, shape, "f16")
        text = kernel(name, [(shape, "f16")], [(half, "f16")], body)
        return text, [x], [x[:, column : column + 16]]

    check([case] * 8 + [window] * 3, target)


@pytest.mark.parametrize("seed", SEEDS)
def test_reductions_and_scans(seed):
    rng = np.random.default_rng(seed)

    def first_largest(name):
        shape, warps, axis = random_shape(rng), rng.choice([1, 4, 8]), rng.integers(2)
        layout, rest = random_layout(rng, shape, warps), [shape[1 - axis]]
        body = f"""{load("x", "in0", shape, "i8", layout)}
  %at = tile.range along {axis} : {tensor(shape, "i64")}
  %best, %where = tile.reduce %x, %at along {axis} : {tensor(shape, "i8", layout)},
      {tensor(shape, "i64")} -> {tensor(rest, "i8")}, {tensor(rest, "i64")} {{
  ^bb0(%a: i8, %i: i64, %b: i8, %j: i64):
    %larger = arith.cmpi sgt, %a, %b : i8
    %equal = arith.cmpi eq, %a, %b : i8
    %earlier = arith.cmpi slt, %i, %j : i64
    %wins = arith.select %equal, %earlier, %larger : i1
    %value = arith.select %wins, %a, %b : i8
    %index = arith.select %wins, %i, %j : i64
    tile.yield %value, %index : i8, i64
  }}{store("best", "out0", rest, "i8")}{store("where", "out1", rest, "i64")}"""
        x = random_array(rng, shape, "i8") // 8
        text = kernel(name, [(shape, "i8")], [(rest, "i8"), (rest, "i64")], body, warps)
        return text, [x], [x.max(axis), x.argmax(axis)]

    def recurrence(name):
        """y = a * y + b is associative, and does not commute."""
        shape, warps, axis = random_shape(rng, 9), rng.choice([1, 4, 8]), rng.integers(2)
        layout, backward = random_layout(rng, shape, warps), rng.random() < 0.5
        laid, plain = tensor(shape, "i32", layout), tensor(shape, "i32")
        body = f"""{load("a", "in0", shape, "i32", layout)}{load("b", "in1", shape, "i32")}
  %unused, %y = tile.scan %a, %b along {axis} {"attributes {reverse}" if backward else ""}
      : {laid}, {plain} -> {plain}, {plain} {{
  ^bb0(%a0: i32, %b0: i32, %a1: i32, %b1: i32):
    %slope = arith.muli %a0, %a1 : i32
    %scaled = arith.muli %b0, %a1 : i32
    %offset = arith.addi %scaled, %b1 : i32
    tile.yield %slope, %offset : i32, i32
  }}{store("y", "out0", shape, "i32")}"""
        a, b = random_array(rng, shape, "i32") | 1, random_array(rng, shape, "i32")
        y = b.copy()
        slopes, steps = (np.moveaxis(v, axis, 0)[:: -1 if backward else 1] for v in (a, y))
        for i in range(1, len(steps)):
            steps[i] += slopes[i] * steps[i - 1]
        return kernel(name, [(shape, "i32")] * 2, [(shape, "i32")], body, warps), [a, b], [y]

    check([first_largest, recurrence] * 8, "sm_80")


@pytest.mark.parametrize("seed", SEEDS)
def test_addresses_are_vectorized_only_where_that_is_right(seed):
    """A false proof of contiguity gives wrong numbers, and one of alignment a fault."""
    rng = np.random.default_rng(seed)
    shape, size = (8, 64), 4096
    kind = tensor(shape, "i32")
    unsigned = lambda x: x.astype(np.int64) % 2**32  # noqa: E731
    operations = {
        "addi": np.add,
        "subi": np.subtract,
        "muli": np.multiply,
        "andi": np.bitwise_and,
        "minsi": np.minimum,
        "maxsi": np.maximum,
        "floordivsi": np.floor_divide,
        "divsi": lambda a, b: (a - np.fmod(a, b)) // b,
        "remsi": np.fmod,
        "remui": lambda a, b: unsigned(a) % b,
    }
    comparisons = {"slt": np.less, "sle": np.less_equal, "sge": np.greater_equal, "sgt": np.greater}

    def case(name):
        rows, columns = np.indices(shape)
        lines = [f"%{axis} = tile.range along {axis} : {kind}" for axis in range(2)]

        def define(text, value):
            lines.append(f"%{len(lines)} = {text} : {kind}")
            return f"%{len(lines) - 1}", value

        def constant(choices):
            number = int(rng.choice(choices))
            return define(f"arith.constant dense<{number}>", number)

        def apply(operation, a, b):
            return define(f"arith.{operation} {a[0]}, {b[0]}", operations[operation](a[1], b[1]))

        def expression(depth):
            if depth == 0:
                row = apply("muli", ("%0", rows), constant([0, 4, 6, 64, 64, 80, -16]))
                return apply("addi", row, ("%1", columns))
            operation = rng.choice([*operations, "addi", "subi"])
            if operation in ("addi", "subi") and rng.random() < 0.3:
                scaled = apply("muli", expression(depth - 1), constant([2, 4, 16]))
                return apply(operation, expression(depth - 1), scaled)
            return apply(
                operation, expression(depth - 1), constant([1, 2, 4, 7, 8, 12, 15, 32, 48])
            )

        at = expression(rng.integers(4))
        at = apply("remui", at, constant([size])) if np.abs(at[1]).max() >= size else at
        left, right = expression(rng.integers(2)), constant([0, 7, 8, 31, 32, 100])
        predicate = rng.choice(list(comparisons))
        chosen = define(f"arith.cmpi {predicate}, {left[0]}, {right[0]}", None)
        inside = define(f"arith.cmpi sge, {at[0]}, {constant([0])[0]}", None)
        element = rng.choice(["i8", "i16", "i32"])
        body = (
            "\n".join(lines)
            + f"""
  %mask = arith.andi {chosen[0]}, {inside[0]} : {tensor(shape, "i1")}
  %other = arith.constant dense<-7> : {tensor(shape, element)}
  %y = tile.load %in0[{at[0]}] if %mask else %other : {kind} -> {tensor(shape, element)}
  {store("y", "out0", shape, element)}"""
        )
        x = random_array(rng, [size], element)
        wanted = np.where(comparisons[predicate](left[1], right[1]) & (at[1] >= 0), x[at[1]], -7)
        return kernel(name, [([size], element)], [(shape, element)], body, 1), [x], [wanted]

    check([case] * 24, "sm_80")


def test_control_flow_carries_tiles_and_scalars():
    """Collatz steps on a tile, until a scalar reduction says that all have reached 1."""
    kind, flags = "tensor<256xi32>", "tensor<256xi1>"
    body = f"""{load("x", "in0", [256], "i32")}
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %zeros = arith.constant dense<0> : {kind}
  %ones = arith.constant dense<1> : {kind}
  %threes = arith.constant dense<3> : {kind}
  %end:3 = scf.while (%n = %x, %steps = %zeros, %rounds = %c0)
      : ({kind}, {kind}, i32) -> ({kind}, {kind}, i32) {{
    %largest = tile.reduce %n along 0 : {kind} -> i32 {{
    ^bb0(%a: i32, %b: i32):
      %c = arith.maxsi %a, %b : i32
      tile.yield %c : i32
    }}
    %more = arith.cmpi sgt, %largest, %c1 : i32
    scf.condition(%more) %n, %steps, %rounds : {kind}, {kind}, i32
  }} do {{
  ^bb0(%n: {kind}, %steps: {kind}, %rounds: i32):
    %odd = arith.trunci %n : {kind} to {flags}
    %tripled = arith.muli %n, %threes : {kind}
    %up = arith.addi %tripled, %ones : {kind}
    %down = arith.shrui %n, %ones : {kind}
    %moved = arith.select %odd, %up, %down : {flags}, {kind}
    %active = arith.cmpi ne, %n, %ones : {kind}
    %next = arith.select %active, %moved, %n : {flags}, {kind}
    %step = arith.extui %active : {flags} to {kind}
    %counted = arith.addi %steps, %step : {kind}
    %round = arith.addi %rounds, %c1 : i32
    scf.yield %next, %counted, %round : {kind}, {kind}, i32
  }}
  tile.store %end#2, %out1[%c0] : i32 -> i32
  tile.barrier
  %stored = tile.load %out1[%c0] : i32 -> i32
  %any = arith.cmpi ne, %stored, %c0 : i32
  %y = scf.if %any -> {kind} {{
    scf.yield %end#1 : {kind}
  }} else {{
    %listed = arith.constant dense<{list(range(256, 0, -1))}> : {kind}
    %shifted = tile.load %in0[%zeros] : {kind} -> {kind}
    %sum = arith.addi %listed, %shifted : {kind}
    scf.yield %sum : {kind}
  }}{store("y", "out0", [256], "i32")}"""
    text = kernel("collatz", [([256], "i32")], [([256], "i32"), ([1], "i32")], body)
    kernels = Kernels(text, "sm_80")

    def steps(n):
        return 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    x = np.arange(256, dtype=np.int32) % 25 + 1
    counts, rounds = kernels.run("collatz", x)
    assert counts.tolist() == [steps(n) for n in x]
    assert rounds.tolist() == [counts.max()]
    assert kernels.run("collatz", np.ones(256, np.int32))[0].tolist() == list(range(257, 1, -1))


def test_the_example_in_the_docs():
    text = (ROOT / "docs/guide/tile.md").read_text().split("```mlir")[1].split("```")[0]
    kernels = Kernels(text, "sm_100a")
    x = np.random.default_rng(0).random((8, 1000), np.float32)
    np.testing.assert_allclose(kernels.run("normalize", x)[0], x / x.sum(1, keepdims=True), 1e-6)
    assert "ld.global.v4" in kernels.ptx
    assert "ld.global.nc.v4" in Kernels(text, "sm_100a", tune="overlap=0").ptx
    assert "st.global.v4" in kernels.ptx


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_descriptors_of_any_rank_and_alignment(target):
    """A box that hangs over both ends of an array with odd, unordered strides."""
    box, kind = [1, 4, 8], "!tile.descriptor<1x4x8xi16>"
    body = (
        "".join(f"  %l{n} = arith.constant {n} : i64\n" for n in (1, 3, 5, 15))
        + f"""
  %block = tile.block_id
  %row = arith.constant -1 : i32
  %column = arith.constant -2 : i32
  %from = tile.descriptor %in0, [%l3, %l3, %l5], [%l5, %l15, %l1] : {kind}
  %x = tile.descriptor_load %from[%block, %row, %column] : {kind} -> {tensor(box[1:], "i16")}
  %l4 = arith.constant 4 : i64
  %l7 = arith.constant 7 : i64
  %l28 = arith.constant 28 : i64
  %c0 = arith.constant 0 : i32
  %to = tile.descriptor %out0, [%l4, %l4, %l7], [%l28, %l1, %l4] : {kind}
  tile.descriptor_store %x, %to[%block, %c0, %c0] : {tensor(box[1:], "i16")}, {kind}"""
    )
    text = kernel("box", [([3, 3, 5], "i16")], [([4, 7, 4], "i16")], body, blocks=4)
    x = np.arange(1, 46, dtype=np.int16).reshape(3, 3, 5)
    wanted = np.pad(x.transpose(1, 0, 2), [(0, 1), (1, 0), (2, 0)]).transpose(0, 2, 1)
    np.testing.assert_array_equal(Kernels(text, target).run("box", x)[0], wanted)


@pytest.mark.parametrize(("element", "warps"), [("f32", 4), ("f16", 16), ("i8", 8)])
def test_tensor_memory_and_its_slices(element, warps):
    size = np.dtype(NUMPY_TYPES[element]).itemsize
    steps = [size << bit for bit in range(3)] + [1 << bit for bit in range(18, 25)] + [32 * size]
    ring = f"!tile.buffer<tensor, 256x32x{element}, slots 2>"
    slot, part = (
        ring.replace(", slots 2", ""),
        f"!tile.buffer<tensor, 256x8x{element}, steps {steps}>",
    )
    body = f"""{load("x", "in0", [256, 32], element)}
  %ring = tile.alloc : {ring}
  %c1 = arith.constant 1 : i32
  %slot = tile.slot %ring[%c1] : {ring}
  tile.write %x, %slot : {tensor([256, 32], element)}, {slot}
  %part = tile.slice %slot [0, 24] : {slot} to {part}
  %y = tile.read %part : {part} -> {tensor([256, 8], element)}
  {store("y", "out0", [256, 8], element)}"""
    text = kernel("slices", [([256, 32], element)], [([256, 8], element)], body, warps)
    x = random_array(np.random.default_rng(0), (256, 32), element)
    np.testing.assert_array_equal(Kernels(text, "sm_100a").run("slices", x)[0], x[:, 24:])


@pytest.mark.parametrize("shift", [0, 1, 2])
def test_copies_of_any_alignment(shift):
    at, buffer = tensor([512], "i32"), "!tile.buffer<shared, 512xf16>"
    body = f"""
  %shift = arith.constant {shift} : i32
  %start = tile.advance %in0, %shift : !tile.ptr<f16>, i32
  %at = tile.range : {at}
  %end = arith.constant dense<504> : {at}
  %inside = arith.cmpi ult, %at, %end : {at}
  %buffer = tile.alloc : {buffer}
  tile.copy %start[%at] if %inside to %buffer : {at} -> {buffer}
  tile.copy_commit
  tile.copy_wait 0
  %y = tile.read %buffer : {buffer} -> {tensor([512], "f16")}{store("y", "out0", [512], "f16")}"""
    kernels = Kernels(kernel("shifted", [([506], "f16")], [([512], "f16")], body), "sm_80")
    x = np.arange(1, 507, dtype=np.float16)
    np.testing.assert_array_equal(kernels.run("shifted", x)[0], np.pad(x[shift:][:504], (0, 8)))
    assert (".shared.global" in kernels.ptx) == (shift != 1)
