"""What a generator works with: a seeded source of choices that adds to a model.

A generator is a function of a `Case` that returns the tensor, or tensors, to compare:

    @generator("NEG")
    def neg(c):
        x = c.tensor(c.shape(), c.choice("float32", "int32"))
        return c.op(c.name, [x], c.like(x))

It must draw only from the case, so that its name and seed reproduce it.
"""

import random
import zlib
from dataclasses import dataclass

import numpy as np

from tests.tflite_builder import PACKED_BITS, STRING, Quantization, as_list, dtype_of

STEPS = 3  # Invocations of each case. A dynamic case is resized before each but the first.
QUANTIZED = ("int8", "uint8", "int16")


@dataclass(frozen=True)
class Generator:
    function: object
    copies: bool
    weight: int


GENERATORS = {}


def generator(*names, copies=False, weight=1):
    """Registers a generator for operators. "CONV_2D/hybrid" names a further one for CONV_2D.

    An operator that only `copies` elements gets no tolerance. `weight` multiplies its cases.
    """

    def register(function):
        for name in names:
            assert name not in GENERATORS, f"{name} has two generators"
            GENERATORS[name] = Generator(function, copies, weight)
        return function

    return register


class Dim(int):
    """A dimension marked -1, with a size for each step. Arithmetic gives plain, fixed numbers."""

    def __new__(cls, sizes):
        dim = super().__new__(cls, sizes[0])
        dim.sizes = sizes
        return dim


def derived(function, *dims):
    """A dimension that follows others through resizing: derived(lambda n: 2 * n, rows)."""
    sizes = [function(*sizes_at(dims, step)) for step in range(STEPS)]
    return Dim(sizes) if any(isinstance(dim, Dim) for dim in dims) else sizes[0]


def sizes_at(shape, step):
    return tuple(dim.sizes[step] if isinstance(dim, Dim) else dim for dim in shape)


def smallest(dim):
    return min(dim.sizes) if isinstance(dim, Dim) else dim


def limits(dtype):
    if bits := PACKED_BITS.get(dtype):
        return (0, 2**bits - 1) if dtype[0] == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def random_values(rng, shape, dtype, low=None, high=None):
    """Uniform in [low, high]: by default ±3 for floats, ±1000 for wide integers, else anything."""
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype == STRING:
        words = np.array([b"", b"a", b"warp", b"weft", b"two words", b"\xff\x01"], object)
        # LiteRT's Python interface cannot pass an empty string as a scalar.
        return np.asarray(words[rng.integers(not shape, len(words), size=shape)], object)
    if "int" in dtype:
        least, most = limits(dtype)
        if most > 2**16:
            least, most = max(least, -1000), 1000
        low, high = least if low is None else low, most if high is None else high
        storage = "int8" if dtype in PACKED_BITS else dtype
        return np.asarray(rng.integers(low, high, shape, storage, endpoint=True))
    bounds = -3 if low is None else low, 3 if high is None else high
    values = rng.uniform(*bounds, shape)
    if "complex" in dtype:
        values = values + 1j * rng.uniform(*bounds, shape)
    return np.asarray(values).astype(dtype)


class Case:
    def __init__(self, key, seed, model):
        self.key, self.seed = key, seed
        self.name = key.partition("/")[0]  # The operator.
        self.model, self.graph = model, model.main
        self.random = random.Random(f"{key}:{seed}")
        self.rng = np.random.default_rng([zlib.crc32(key.encode()), seed])
        self.exact = seed % 4 == 3  # Whether Heddle runs in exact mode.
        self.dynamic = seed % 3 == 2  # Whether dimensions may be marked -1.

        # A generator may change these.
        copies = GENERATORS[key].copies
        self.tolerance = 0 if copies else 1e-5  # For floats, relative to the largest output.
        self.steps_off = 0 if copies or self.exact else 1  # For quantized outputs.
        self.kernels = ("reference", "optimized")  # The first of LiteRT's that runs is the oracle.

        self.inputs = []  # Pairs of a shape and a function from (rng, sizes) to values.
        self.outputs = as_list(GENERATORS[key].function(self))
        self.graph.output(*self.outputs)

    def __str__(self):
        return f"{self.key} --seed {self.seed}"

    def feeds(self, resize):
        """The inputs of each step."""
        rng = np.random.default_rng([zlib.crc32(self.key.encode()), self.seed, 1])
        return [
            [values(rng, sizes_at(shape, step * resize)) for shape, values in self.inputs]
            for step in range(STEPS)
        ]

    # Choices.

    def choice(self, *items):
        return self.random.choice(items)

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def integer(self, low, high):
        """Both ends included."""
        return self.random.randint(low, high)

    def size(self, low, high):
        """An integer that no other choice limits, so that a benchmark may stretch it."""
        return self.integer(low, high)

    def real(self, low, high):
        return self.random.uniform(low, high)

    def shuffled(self, items):
        items = list(items)
        return self.random.sample(items, len(items))

    def axis(self, rank):
        """May count from the end."""
        return self.integer(-rank, rank - 1)

    def dim(self, low=1, high=6):
        """A size that, in a dynamic case, may be marked -1 and resized within the same bounds."""
        if self.dynamic and self.chance():
            return Dim([self.integer(low, high) for _ in range(STEPS)])
        return self.integer(low, high)

    def shape(self, low=0, high=4, *, empty=False):
        """A shape of a rank in [low, high]. One size is often long enough for vectors."""
        shape = [self.dim(1, 4) for _ in range(self.integer(low, high))]
        if shape and self.chance():
            shape[self.choice(-1, self.axis(len(shape)))] = self.dim(5, 40)
        if shape and empty and self.chance(0.08):
            shape[self.axis(len(shape))] = self.dim(0, 1)
        return shape

    def broadcastable(self, shape):
        """A shape that broadcasts to `shape`."""
        if self.chance(0.4):
            return list(shape)
        kept = shape[self.choice(0, self.integer(0, len(shape))) :]
        return [1 if self.chance(0.35) else size for size in kept]

    def quantization(self, dtype, span=None):
        """Parameters whose range is about `span` wide; None for types that are never quantized."""
        if dtype not in QUANTIZED:
            return None
        low, high = limits(dtype)
        scale = (span or 8) * self.real(0.5, 2) / (high - low)
        return Quantization(scale, 0 if dtype == "int16" else self.integer(low + 64, high - 64))

    # Tensors. `quantization` is random by default; pass None for plain integers.

    def input(self, shape, dtype, quantization=..., *, low=None, high=None, values=None):
        """A model input, with fresh elements at each step: uniform, or `values(rng, sizes)`."""
        if quantization is ...:
            quantization = self.quantization(dtype)
        signature = [-1 if isinstance(size, Dim) else int(size) for size in shape]

        def fresh(rng, sizes):
            if values:
                return np.asarray(values(rng, sizes), object if dtype == STRING else dtype)
            return random_values(rng, sizes, dtype, low, high)

        self.inputs.append((tuple(shape), fresh))
        return self.graph.input(
            shape, dtype, quantization, signature=signature if -1 in signature else None
        )

    def constant(self, shape, dtype, quantization=..., *, low=None, high=None, values=None):
        if quantization is ...:
            quantization = self.quantization(dtype)
        sizes = sizes_at(shape, 0)
        array = values(self.rng, sizes) if values else self.values(sizes, dtype, low, high)
        return self.graph.constant(array, quantization, dtype=dtype)

    def tensor(self, shape, *arguments, **details):
        """An input or, now and then, a constant."""
        fixed = all(size > 0 and not isinstance(size, Dim) for size in shape)
        make = self.constant if self.chance(0.15) and fixed else self.input
        return make(shape, *arguments, **details)

    def operand(self, values, dtype="int32", quantization=None, *, constant=0.6):
        """The given values, as a constant or as an input."""
        array = np.asarray(values, object if dtype == STRING else dtype)
        if self.chance(constant):
            return self.graph.constant(array, quantization)
        return self.input(array.shape, dtype_of(array), quantization, values=lambda *_: array)

    def values(self, shape, dtype, low=None, high=None):
        return random_values(self.rng, sizes_at(shape, 0), dtype, low, high)

    def result(self, dtype, quantization=..., shape=()):
        """A tensor for an operator to write."""
        if quantization is ...:
            quantization = self.quantization(dtype)
        return self.graph.tensor(dtype, shape, quantization)

    def like(self, tensor, shape=()):
        """A result with the type and quantization of `tensor`."""
        return self.result(tensor.dtype, tensor.quantization, shape)

    def op(self, *arguments, **details):
        """See `Subgraph.op`."""
        return self.graph.op(*arguments, **details)
