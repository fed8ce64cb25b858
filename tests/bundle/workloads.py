"""What the bundle times: products, attention, a convolution, ResNet-50 and an encoder.

Inputs and weights repeat a short random sequence, so a bundle need not store them, or compresses
them to almost nothing. It needs only NumPy.
"""

import math
import re
from dataclasses import asdict, dataclass, field

import numpy as np

from tests.gpu.harness import ROOT, bf16_bits, round_to_bf16

# Primes, so that no two rows of a matrix are equal.
INPUT_PERIOD, WEIGHT_PERIOD = 1_000_003, 4099
SAMPLED_ROWS = 24
# For each precision: the type of a kernel's inputs, and the relative L2 error that is allowed of a
# kernel and of a network.
PRECISIONS = {
    "bf16": ("bf16", 1e-2, 5e-2),
    "f32": ("f32", 1e-5, 1e-3),
    "tf32": ("f32", 2e-3, 1e-2),
    "f16": ("f16", 2e-3, 1e-2),
    "fp8": ("bf16", 6e-2, 0.3),
    "int8": ("i8", 0, None),
}
STORAGE = {"bf16": "u2", "f16": "f2", "f32": "f4", "i8": "i1", "i32": "i4"}


def sequence(seed, period, element="bf16"):
    """Values that the type holds, as float32."""
    values = np.random.RandomState(seed).standard_normal(period)
    if element == "bf16":
        return round_to_bf16(values)
    return (values * 20 if element == "i8" else values).astype(STORAGE[element]).astype("f4")


@dataclass(frozen=True)
class Workload:
    precision: str = field(default="bf16", kw_only=True)
    precisions = ("bf16", "f32", "tf32", "f16")
    flops = None
    bytes = None

    def __str__(self):
        return f"{self.name} {self.precision}"


class Kernel(Workload):
    """A function in the graph dialect, whose inputs have the precision's type."""

    @property
    def element(self):
        return PRECISIONS[self.precision][0]

    @property
    def output_type(self):
        return "i32" if self.element == "i8" else self.element

    @property
    def tolerance(self):
        return PRECISIONS[self.precision][1]

    def inputs(self):
        def stored(values):
            return (
                bf16_bits(values)
                if self.element == "bf16"
                else values.astype(STORAGE[self.element])
            )

        return [
            np.resize(stored(sequence(seed, INPUT_PERIOD, self.element)), shape)
            for seed, shape in enumerate(self.input_shapes)
        ]

    def matrix(self, seed):
        """An input's values, as rows."""
        *rows, width = self.input_shapes[seed]
        return np.resize(sequence(seed, INPUT_PERIOD, self.element), (math.prod(rows), width))

    def function(self, names, body):
        pairs = zip(names, self.input_shapes, strict=True)
        arguments = ", ".join(f"%{name}: {tensor(shape, self.element)}" for name, shape in pairs)
        result = tensor(self.output_shape, self.output_type)
        return f"func.func @main({arguments}) -> {result} {{{body}\n  return %y : {result}\n}}\n"


def sample(count):
    return np.unique(np.linspace(0, count - 1, SAMPLED_ROWS).astype(int))


def tensor(shape, element):
    return f"tensor<{'x'.join(map(str, shape))}x{element}>"


def map_text(result, operands, body, element):
    """`operands` are (name, shape, element). The body reads %e0, %e1... and defines %r."""
    types = ", ".join(tensor(shape, kind) for _, shape, kind in operands)
    arguments = ", ".join(f"%e{i}: {kind}" for i, (_, _, kind) in enumerate(operands))
    names = ", ".join(name for name, _, _ in operands)
    return f"""
  {result} = graph.map({names}) : ({types}) -> {tensor(operands[0][1], element)} {{
  ^bb0({arguments}):
    {body}
    graph.yield %r : {element}
  }}"""


def convert(result, name, shape, old, new):
    how = "extf" if new == "f32" else "truncf"
    body = (
        "%r = arith.bitcast %e0 : f32 to f32"
        if old == new
        else f"%r = arith.{how} %e0 : {old} to {new}"
    )
    return map_text(result, [(name, shape, old)], body, new)


def example(name, inputs, output, sizes, blocks):
    """A hand-written kernel, with another launch."""
    launch = (
        f"heddle.launch = {{inputs = [{', '.join(tensor(shape, 'bf16') for shape in inputs)}], "
        f"outputs = [{tensor(output, 'bf16')}], sizes = {sizes}, blocks = {blocks}}}"
    )
    text = (ROOT / "examples" / "kernels" / f"{name}.mlir").read_text()
    text, count = re.subn(r"heddle\.launch = \{[^}]*\}", launch, text)
    assert count == 1
    return text


def contract_text(result, left, right, shapes):
    a, b, c = (tensor(shape, "f32") for shape in shapes)
    return f"\n  {result} = graph.contract {left}, {right} : ({a}, {b}) -> {c}"


@dataclass(frozen=True)
class Gemm(Kernel):
    """A[m, k] times the transpose of B[n, k], as in a dense layer."""

    m: int
    n: int
    k: int
    precisions = tuple(PRECISIONS)

    @property
    def peer(self):
        # PyTorch's product of bytes takes no fewer rows.
        return "cuBLAS" if self.m > 16 or self.precision != "int8" else None

    @property
    def name(self):
        return f"gemm {self.m}x{self.n}x{self.k}"

    @property
    def flops(self):
        return 2 * self.m * self.n * self.k

    @property
    def output_shape(self):
        return (self.m, self.n)

    @property
    def input_shapes(self):
        return [(self.m, self.k), (self.n, self.k)]

    @property
    def bytes(self):
        width, result = (
            np.dtype(STORAGE[one]).itemsize for one in (self.element, self.output_type)
        )
        return (self.m + self.n) * self.k * width + self.m * self.n * result

    def text(self):
        shapes = *self.input_shapes, (self.k, self.n)
        a, b, turned = (tensor(shape, self.element) for shape in shapes)
        body = f"""
  %t = graph.transpose %b {{permutation = array<i64: 1, 0>}} : ({b}) -> {turned}
  %y = graph.contract %a, %t : ({a}, {turned}) -> {tensor(self.output_shape, self.output_type)}"""
        return self.function("ab", body)

    def hand_written(self):
        blocks = 2 * math.ceil(self.m / 256) * math.ceil(self.n / 256)
        return example(
            "matmul", self.input_shapes, self.output_shape, [self.m, self.n, self.k], blocks
        )

    def wanted(self):
        """Some rows' numbers, and their values."""
        rows = sample(self.m)
        left = self.matrix(0)[rows].astype("f8")
        return rows, np.hstack([left @ part.T for part in np.array_split(self.matrix(1), 16)])


@dataclass(frozen=True)
class Attention(Kernel):
    heads: int
    tokens: int
    width: int = 128

    @property
    def peer(self):
        return "PyTorch" if self.element == "f32" else "cuDNN"

    @property
    def name(self):
        return f"attention {self.heads}x{self.tokens}x{self.width}"

    @property
    def flops(self):
        return 4 * self.heads * self.tokens**2 * self.width

    @property
    def output_shape(self):
        return (self.heads, self.tokens, self.width)

    @property
    def input_shapes(self):
        return [self.output_shape] * 3

    def text(self):
        shape = self.output_shape
        turned = (self.heads, self.width, self.tokens)
        scores, row = (self.heads, self.tokens, self.tokens), (self.heads, self.tokens, 1)

        def combine(result, how, operand):
            wide, thin = tensor(scores, "f32"), tensor(row, "f32")
            return f"""
  {result}1 = graph.reduce {how} {operand} {{axes = array<i64: 2>}} : ({wide}) -> {thin}
  {result} = graph.broadcast {result}1 : ({thin}) -> {wide}"""

        def each(result, names, body):
            return map_text(result, [(name, scores, "f32") for name in names], body, "f32")

        body = [
            *(convert(f"%wide_{name}", f"%{name}", shape, self.element, "f32") for name in "qkv"),
            "\n  %keys = graph.transpose %wide_k {permutation = array<i64: 0, 2, 1>}",
            f" : ({tensor(shape, 'f32')}) -> {tensor(turned, 'f32')}",
            contract_text("%scores", "%wide_q", "%keys", (shape, turned, scores)),
            combine("%peak", "max", "%scores"),
            each(
                "%weights",
                ["%scores", "%peak"],
                f"""%scale = arith.constant {self.width**-0.5:.9e} : f32
    %below = arith.subf %e0, %e1 : f32
    %scaled = arith.mulf %below, %scale : f32
    %r = math.exp %scaled : f32""",
            ),
            combine("%total", "add", "%weights"),
            each("%shares", ["%weights", "%total"], "%r = arith.divf %e0, %e1 : f32"),
            contract_text("%mixed", "%shares", "%wide_v", (scores, shape, shape)),
            convert("%y", "%mixed", shape, "f32", self.element),
        ]
        return self.function("qkv", "".join(body))

    def hand_written(self):
        if self.width != 128 or self.tokens % 128:
            return None
        shape, blocks = self.output_shape, self.heads * self.tokens // 128
        return example("attention", [shape] * 3, shape, [self.heads, self.tokens], blocks)

    def wanted(self):
        rows = sample(self.heads * self.tokens)
        values, (q, k, v) = [], map(self.matrix, range(3))
        for row in rows:
            head = row // self.tokens * self.tokens + np.arange(self.tokens)
            scores = k[head] @ q[row].astype("float64") / self.width**0.5
            weights = np.exp(scores - scores.max())
            values.append(weights / weights.sum() @ v[head])
        return rows, np.array(values)


class Weights:
    """Gives every engine the same values, so long as it asks in the same order."""

    def __init__(self):
        self.count = 0

    def __call__(self, shape, scale):
        self.count += 1
        return np.resize(sequence(self.count, WEIGHT_PERIOD) * np.float32(scale), shape)

    def layer(self, shape, gain=1.0):
        """A matrix or filter whose first axis is the outputs', and a bias."""
        return self(shape, (gain / math.prod(shape[1:])) ** 0.5), self(shape[:1], 0.05)


class Network(Workload):
    """`build` describes it once, through operations that each engine supplies."""

    output_type = "f32"
    peer = "PyTorch"
    precisions = tuple(name for name, (*_, error) in PRECISIONS.items() if error)

    @property
    def tolerance(self):
        return PRECISIONS[self.precision][1 if self.flops else 2]

    def inputs(self):
        return [np.resize(sequence(0, INPUT_PERIOD), self.input_shape)]


@dataclass(frozen=True)
class Convolution(Network):
    """One 3x3 layer."""

    batch: int
    size: int
    channels: int
    peer = "cuDNN"

    @property
    def name(self):
        return f"convolution {'x'.join(map(str, self.input_shape))}"

    @property
    def flops(self):
        return 18 * math.prod(self.input_shape) * self.channels

    @property
    def input_shape(self):
        return (self.batch, self.size, self.size, self.channels)

    output_shape = input_shape

    def build(self, ops, x):
        return ops.conv(x, *Weights().layer((self.channels, 3, 3, self.channels)), 1, False)


@dataclass(frozen=True)
class ResNet(Network):
    batch: int
    size: int = 224
    width: int = 64
    depths: tuple = (3, 4, 6, 3)

    @property
    def name(self):
        return f"resnet{3 * sum(self.depths) + 2} batch {self.batch}"

    @property
    def input_shape(self):
        return (self.batch, self.size, self.size, 3)

    @property
    def output_shape(self):
        return (self.batch, 1000)

    def build(self, ops, x):
        weights = Weights()

        def conv(x, inputs, outputs, taps, stride=1, relu=True, gain=2.0):
            return ops.conv(x, *weights.layer((outputs, taps, taps, inputs), gain), stride, relu)

        x = ops.max_pool(conv(x, 3, self.width, 7, stride=2))
        channels = self.width
        for stage, depth in enumerate(self.depths):
            inner = self.width << stage
            for block in range(depth):
                stride = 2 if stage and not block else 1
                y = conv(conv(x, channels, inner, 1), inner, inner, 3, stride)
                y = conv(y, inner, 4 * inner, 1, relu=False, gain=0.25)
                if not block:
                    x = conv(x, channels, 4 * inner, 1, stride, relu=False, gain=1.0)
                x, channels = ops.add(x, y, relu=True), 4 * inner
        return ops.dense(ops.average(x), *weights.layer((1000, channels)))


@dataclass(frozen=True)
class Encoder(Network):
    """By default, the layers of MiniLM-L6."""

    batch: int
    tokens: int = 128
    width: int = 384
    heads: int = 12
    layers: int = 6

    @property
    def name(self):
        return f"encoder{self.layers} batch {self.batch}"

    @property
    def input_shape(self):
        return (self.batch, self.tokens, self.width)

    output_shape = input_shape

    def build(self, ops, x):
        weights, width = Weights(), self.width

        def dense(x, inputs, outputs):
            return ops.dense(x, *weights.layer((outputs, inputs)))

        def norm(x, y):
            return ops.layer_norm(ops.add(x, y), 1 + weights([width], 0.1), weights([width], 0.1))

        for _ in range(self.layers):
            q, k, v = (dense(x, width, width) for _ in range(3))
            x = norm(x, dense(ops.attention(q, k, v, self.heads), width, width))
            x = norm(x, dense(ops.gelu(dense(x, width, 4 * width)), 4 * width, width))
        return x


# Small enough for the emulator and the sanitizer, and with ragged edges.
SMALL = {
    Gemm: Gemm(200, 264, 144),
    Attention: Attention(1, 256),
    Convolution: Convolution(1, 12, 32),
    ResNet: ResNet(1, size=16, width=8, depths=(1, 1)),
    Encoder: Encoder(1, tokens=16, width=32, heads=2, layers=1),
}


def describe(workload):
    return [type(workload).__name__, asdict(workload)]


def described(kind, fields):
    return next(one for one in SMALL if one.__name__ == kind)(**fields)
