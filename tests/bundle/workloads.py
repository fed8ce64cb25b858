"""What the bundle times: products, attention, ResNet-50 and an encoder. It needs only NumPy.

Inputs and weights repeat a short random sequence, so a bundle need not store them, or compresses
them to almost nothing.
"""

import math
import re
from dataclasses import dataclass

import numpy as np

from tests.gpu.harness import ROOT, bf16_bits, round_to_bf16

# Primes, so that no two rows of a matrix are equal.
INPUT_PERIOD, WEIGHT_PERIOD = 1_000_003, 4099
SAMPLED_ROWS = 24


def sequence(seed, period):
    return round_to_bf16(np.random.RandomState(seed).standard_normal(period))


def rows_of(seed, width, rows):
    """Those rows of the input with this seed, as a matrix of that width."""
    positions = np.asarray(rows)[:, None] * width + np.arange(width)
    return sequence(seed, INPUT_PERIOD)[positions % INPUT_PERIOD]


def bf16_input(seed, shape):
    return np.resize(bf16_bits(sequence(seed, INPUT_PERIOD)), shape)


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


def widen(result, name, shape):
    return map_text(result, [(name, shape, "bf16")], "%r = arith.extf %e0 : bf16 to f32", "f32")


def narrow(result, name, shape):
    return map_text(result, [(name, shape, "f32")], "%r = arith.truncf %e0 : f32 to bf16", "bf16")


def function_text(inputs, output, body):
    arguments = ", ".join(f"{name}: {tensor(shape, 'bf16')}" for name, shape in inputs.items())
    result = tensor(output, "bf16")
    return f"func.func @main({arguments}) -> {result} {{{body}\n  return %y : {result}\n}}\n"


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
class Gemm:
    """A[m, k] times the transpose of B[n, k], as in a dense layer."""

    m: int
    n: int
    k: int
    output_type = "bf16"

    def __str__(self):
        return f"gemm {self.m}x{self.n}x{self.k}"

    @property
    def flops(self):
        return 2 * self.m * self.n * self.k

    @property
    def output_shape(self):
        return (self.m, self.n)

    def inputs(self):
        return [bf16_input(0, (self.m, self.k)), bf16_input(1, (self.n, self.k))]

    def text(self):
        a, b, c = (self.m, self.k), (self.n, self.k), self.output_shape
        turned = tensor(b[::-1], "bf16")
        body = f"""
  %t = graph.transpose %b {{permutation = array<i64: 1, 0>}} : ({tensor(b, "bf16")}) -> {turned}
  %y = graph.contract %a, %t : ({tensor(a, "bf16")}, {turned}) -> {tensor(c, "bf16")}"""
        return function_text({"%a": a, "%b": b}, c, body)

    def hand_written(self):
        blocks = 2 * math.ceil(self.m / 256) * math.ceil(self.n / 256)
        inputs = [(self.m, self.k), (self.n, self.k)]
        return example("matmul", inputs, self.output_shape, [self.m, self.n, self.k], blocks)

    def wanted(self):
        """Some rows' numbers, and their values."""
        rows = sample(self.m)
        b = np.resize(sequence(1, INPUT_PERIOD), (self.n, self.k))
        return rows, rows_of(0, self.k, rows) @ b.T


@dataclass(frozen=True)
class Attention:
    heads: int
    tokens: int
    width: int = 128
    output_type = "bf16"

    def __str__(self):
        return f"attention {self.heads}x{self.tokens}x{self.width}"

    @property
    def flops(self):
        return 4 * self.heads * self.tokens**2 * self.width

    @property
    def output_shape(self):
        return (self.heads, self.tokens, self.width)

    def inputs(self):
        return [bf16_input(seed, self.output_shape) for seed in range(3)]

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
            *(widen(f"%wide_{name}", f"%{name}", shape) for name in "qkv"),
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
            narrow("%y", "%mixed", shape),
        ]
        return function_text(dict.fromkeys(("%q", "%k", "%v"), shape), shape, "".join(body))

    def hand_written(self):
        if self.width != 128 or self.tokens % 128:
            return None
        shape, blocks = self.output_shape, self.heads * self.tokens // 128
        return example("attention", [shape] * 3, shape, [self.heads, self.tokens], blocks)

    def wanted(self):
        rows = sample(self.heads * self.tokens)
        values = []
        for row, query in zip(rows, rows_of(0, self.width, rows), strict=True):
            head = row // self.tokens * self.tokens + np.arange(self.tokens)
            scores = rows_of(1, self.width, head) @ query.astype("float64") / self.width**0.5
            weights = np.exp(scores - scores.max())
            values.append(weights / weights.sum() @ rows_of(2, self.width, head))
        return rows, np.float32(values)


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


class Network:
    """`build` describes it once, through operations that each engine supplies."""

    output_type = "f32"
    flops = None

    def inputs(self):
        return [np.resize(sequence(0, INPUT_PERIOD), self.input_shape)]


@dataclass(frozen=True)
class ResNet(Network):
    batch: int
    size: int = 224
    width: int = 64
    depths: tuple = (3, 4, 6, 3)

    def __str__(self):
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

    def __str__(self):
        return f"encoder batch {self.batch}"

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


# Values of `--tune`. Every workload has the first two, whose ratio is the gain of specialization.
DEFAULT, UNSPECIALIZED = "", "specialize=0"
TUNINGS = {
    Gemm: [
        "tile-m=128,tile-n=128,tile-k=64,stages=6,cluster=1",
        "tile-m=128,tile-n=256,tile-k=64,stages=3,cluster=1",
        "tile-m=128,tile-n=256,tile-k=64,stages=4,cluster=2",
        "tile-m=256,tile-n=128,tile-k=64,stages=4,cluster=2",
        "persistent=0",
    ],
    Attention: ["tile-m=128,tile-k=64,stages=3", "tile-m=128,tile-k=128,stages=2", "persistent=1"],
}

# Small enough for the emulator and the sanitizer, and with ragged edges.
SMALL = [
    Gemm(200, 264, 136),
    Attention(1, 136, 64),
    Attention(1, 256),
    ResNet(1, size=16, width=8, depths=(1, 1)),
    Encoder(1, tokens=16, width=32, heads=2, layers=1),
]
FULL = [
    Gemm(4096, 4096, 4096),
    Gemm(8192, 8192, 8192),
    *(Attention(262144 // tokens, tokens) for tokens in (4096, 8192, 16384)),
    *(kind(batch) for kind in (ResNet, Encoder) for batch in (1, 32)),
]
BY_NAME = {f"small {one}": one for one in SMALL} | {str(one): one for one in FULL}
