"""Scalar functions that PTX lacks, against NumPy in more bits."""

import math

import numpy as np
import pytest
from harness import Kernels
from tile_text import NUMPY_TYPES, kernel, load, store, tensor

COUNT = 512
SPECIAL = [0.0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, 10, 1000, np.inf, -np.inf, np.nan, 1e30, -1e-30]
UNARY = {
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "erf": np.vectorize(math.erf),
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "roundeven": np.rint,
    "round": lambda x: np.copysign(np.floor(np.abs(x)) + (np.abs(x) % 1 >= 0.5), x),
}
BINARY = {
    "math.powf": np.power,
    "math.atan2": np.arctan2,
    "math.copysign": np.copysign,
    "arith.remf": np.fmod,
    "arith.divf": np.divide,
    "arith.maximumf": np.maximum,
}


def run_all(lines, inputs, element, result):
    """Gives the result of each line of text, which may use %x and %y."""
    body = load("x", "in0", [COUNT], element) + load("y", "in1", [COUNT], element)
    for number, line in enumerate(lines):
        body += f"\n  %r{number} = {line}" + store(f"r{number}", f"out{number}", [COUNT], result)
    text = kernel("all", [([COUNT], element)] * 2, [([COUNT], result)] * len(lines), body, 16)
    return Kernels(text, "sm_80").run("all", *inputs)


@pytest.mark.parametrize("element", ["f16", "f32", "f64"])
def test_elementary_functions(element):
    rng = np.random.default_rng(0)
    kind = NUMPY_TYPES[element]
    limits = np.finfo(kind)
    wide = rng.standard_normal(96) * 2.0 ** rng.integers(limits.minexp, limits.maxexp - 3, 96)
    samples = np.concatenate([rng.uniform(-1, 1, 64), rng.uniform(-20, 90, 96), wide])
    with np.errstate(all="ignore"):
        x = np.concatenate([np.repeat(SPECIAL, 16), samples]).astype(kind)
        y = np.concatenate([np.tile(SPECIAL, 16), rng.uniform(-8, 8, 256)]).astype(kind)
        a, b = x.astype(np.longdouble), y.astype(np.longdouble)
        wanted = {f"math.{name} %x": function(a) for name, function in UNARY.items()}
        wanted |= {f"{name} %x, %y": function(a, b) for name, function in BINARY.items()}
        lines = [f"{line} : {tensor([COUNT], element)}" for line in wanted]
        for got, (line, exact) in zip(
            run_all(lines, [x, y], element, element), wanted.items(), strict=True
        ):
            # The f32 functions flush subnormal numbers, as on the CPU.
            kept = ~(np.abs(x) < limits.tiny) | (x == 0) | (element != "f32")
            np.testing.assert_allclose(
                got[kept], exact.astype(kind)[kept], 6 * limits.eps, limits.tiny, err_msg=line
            )


@pytest.mark.parametrize("element", ["f32", "f64"])
def test_whole_powers_and_logarithms_are_exact(element):
    x = (np.arange(COUNT) % 10 + 1).astype(NUMPY_TYPES[element])
    y = (np.arange(COUNT) // 10 % 7).astype(x.dtype)
    kind = tensor([COUNT], element)
    lines = [f"math.powf %x, %y : {kind}", f"math.log10 %r0 : {kind}", f"math.log2 %r0 : {kind}"]
    powers, decimal, binary = run_all(lines, [x, y], element, element)
    np.testing.assert_array_equal(powers, x.astype(np.int64) ** y.astype(np.int64))
    np.testing.assert_array_equal(decimal[x == 10], y[x == 10])
    np.testing.assert_array_equal(binary[x == 8], 3 * y[x == 8])


@pytest.mark.parametrize(("element", "result"), [("f32", "i8"), ("f32", "i32"), ("f64", "i64")])
def test_conversions_to_integers_saturate(element, result):
    values = [*SPECIAL, -1e30, 127.9, -128.9, 255.5, 2.0**31, -(2.0**31), 2.0**63, 2.0**64]
    x = np.resize(values, COUNT).astype(NUMPY_TYPES[element])
    types = f"{tensor([COUNT], element)} to {tensor([COUNT], result)}"
    lines = [f"arith.fptosi %x : {types}", f"arith.fptoui %x : {types}"]
    for got, kind in zip(run_all(lines, [x, x], element, result), ("int", "uint"), strict=True):
        got = got.view(kind + result[1:])
        low, high = np.iinfo(got.dtype).min, np.iinfo(got.dtype).max
        assert got.tolist() == [0 if v != v else int(min(max(v, low), high)) for v in x.tolist()]


@pytest.mark.parametrize("element", ["i8", "i64"])
def test_integer_division_never_faults(element):
    lowest = np.iinfo(NUMPY_TYPES[element]).min
    values = np.array([lowest, -7, -1, 0, 1, 2, 7, 100], NUMPY_TYPES[element])
    x, y = np.resize(np.repeat(values, 8), COUNT), np.resize(values, COUNT)
    lines = [
        f"arith.{name} %x, %y : {tensor([COUNT], element)}" for name in ("floordivsi", "remsi")
    ]
    quotient, remainder = run_all(lines, [x, y], element, element)
    divisor = np.where((y == 0) | ((y == -1) & (x == lowest)), 1, y)
    np.testing.assert_array_equal(quotient, x // divisor)
    np.testing.assert_array_equal(remainder, np.fmod(x, divisor))
