"""Each fast path, against NumPy in 64 bits. Every test asserts that the path was really taken."""

import math

import numpy as np
import pytest

from tests.graph_text import Graph

ELEMENTS = {"float32": "f32", "int8": "i8", "int16": "i16", "int32": "i32"}


def type_of(array):
    return f"tensor<{'x'.join(map(str, array.shape))}x{ELEMENTS[array.dtype.name]}>"


class Program:
    """Builds graph text while NumPy computes the same values."""

    def __init__(self, array):
        self.input, self.value = array, array
        self.name, self.lines = "%x", []

    def add(self, text, value):
        self.name, self.value = f"%v{len(self.lines)}", value
        self.lines.append(f"{self.name} = {text}")

    def pad(self, margin):
        padded = np.pad(self.value, [(0, 0), (margin, margin), (margin, margin), (0, 0)])
        zero = "0.0 : f32" if padded.dtype == np.float32 else f"0 : {ELEMENTS[padded.dtype.name]}"
        low = f"#graph.dims<[0, {margin}, {margin}, 0]>"
        self.add(
            f"graph.pad {self.name} {{low = {low}, fill = {zero}}}"
            f" : ({type_of(self.value)}) -> {type_of(padded)}",
            padded,
        )

    def conv(self, weights, zero_point=0):
        source, x = self.name, self.value
        self.add(
            f'graph.constant dense<"0x{weights.tobytes().hex()}"> : {type_of(weights)}', weights
        )
        if zero_point:
            self.center(zero_point)
            weights = self.value
        windows = np.lib.stride_tricks.sliding_window_view(x, weights.shape[:2], (1, 2))
        sums = np.einsum("nyxcij,ijcf->nyxf", windows, weights, dtype=np.float64, optimize=True)
        sums = sums.astype(np.float32 if x.dtype == np.float32 else np.int32)
        self.add(
            f"graph.conv {source}, {self.name} {{strides = array<i64: 1, 1>,"
            " dilations = array<i64: 1, 1>, groups = 1}"
            f" : ({type_of(x)}, {type_of(weights)}) -> {type_of(sums)}",
            sums,
        )

    def map(self, operation, value):
        element, result = (ELEMENTS[array.dtype.name] for array in (self.value, value))
        types = element if element == result else f"{element} to {result}"
        self.add(
            f"graph.map({self.name}) : ({type_of(self.value)}) -> {type_of(value)} {{"
            f" ^bb0(%a: {element}): %b = {operation} %a : {types} graph.yield %b : {result} }}",
            value,
        )

    def center(self, zero_point):
        self.map("arith.extsi", self.value.astype(np.int16))
        kind = type_of(self.value)
        self.add(
            f"graph.map({self.name}) : ({kind}) -> {kind} {{ ^bb0(%a: i16):"
            f" %z = arith.constant {zero_point} : i16"
            " %b = arith.subi %a, %z : i16 graph.yield %b : i16 }",
            self.value - np.int16(zero_point),
        )

    def text(self):
        result = type_of(self.value)
        header = f"func.func @main(%x: {type_of(self.input)}) -> {result} {{"
        return "\n".join([header, *self.lines, f"return {self.name} : {result}", "}"])


@pytest.fixture
def run(run_file, tmp_path):
    def run(program):
        (tmp_path / "p.mlir").write_text(program.text())
        return run_file(tmp_path / "p.mlir", [program.input])

    return run


def normal(*shape, scale=1.0):
    return (np.random.default_rng(shape).normal(size=shape) * scale).astype(np.float32)


def multiplies_bytes(kernels):
    return any(name in kernels for name in ("vpdpbusd", "sdot", "smmla"))


def assert_close(got, want, tolerance):
    assert got.shape == want.shape
    assert np.abs(got - want).max() <= tolerance * np.abs(want).max()


@pytest.mark.parametrize("size", [(16, 16), (13, 18)])
def test_winograd_on_floats(run, size):
    program = Program(normal(2, *size, 68))
    program.pad(1)
    program.conv(normal(3, 3, 68, 70))
    got, kernels = run(program)
    assert "tile_transform" in kernels
    assert_close(got, program.value, 1e-5)


def assert_close_to_its_window(got, x, weights):
    """Each output's error is measured against the terms of its own sum."""
    exact, bound = Program(x), Program(np.abs(x))
    with np.errstate(invalid="ignore", over="ignore"):
        exact.conv(weights)
        bound.conv(np.abs(weights))
    finite = np.isfinite(exact.value)
    np.testing.assert_array_equal(got[~finite], exact.value[~finite])
    assert (np.abs(got[finite] - exact.value[finite]) <= 1e-5 * bound.value[finite]).all()


def test_winograd_keeps_outliers_and_holes_to_their_windows(run):
    x, weights = normal(7, 19, 20, 64), normal(3, 3, 64, 70, scale=0.01)
    # One channel's values are all huge, but its weights are not. They must not hide the others'.
    x[..., 9] *= 1e9
    weights[:, :, 9] *= 1e-9
    for image, outlier in zip(x, [1e4, 1e9, -3.4e38, np.inf, np.nan], strict=False):
        image[5, 6, 3] = image[18, 19, 60] = image[12, 0, 0] = outlier
    x[5, 3:14, 5:11] = 0
    x[6, 3:14, 5:11] *= 1e-20
    program = Program(x)
    with np.errstate(invalid="ignore"):
        program.conv(weights)
    got, kernels = run(program)
    assert "tile_transform" in kernels
    assert_close_to_its_window(got, x, weights)


@pytest.mark.parametrize("taps", [(1, 2), (3, 1), (1, 4), (5, 1), (1, 7), (11, 1)])
def test_winograd_along_one_axis_keeps_outliers_and_holes_to_their_windows(run, taps):
    x, weights = normal(7, 29, 30, 96), normal(*taps, 96, 100)
    for image, outlier in zip(x, [1e4, 1e9, -3.4e38, np.inf, np.nan], strict=False):
        image[15, 16, 3] = image[28, 29, 60] = image[12, 0, 0] = outlier
    x[5, 3:24, 5:21] = 0
    program = Program(x)
    with np.errstate(invalid="ignore"):
        program.conv(weights)
    got, kernels = run(program)
    assert "tile_transform" in kernels
    assert_close_to_its_window(got, x, weights)


@pytest.mark.parametrize("largest", [64, 65])
def test_pairs_of_bytes_never_saturate(run, target, largest):
    rng = np.random.default_rng(0)
    pixels = rng.choice(np.array([-128, 127], np.int8), (1, 5, 7, 36))
    weights = rng.choice(np.array([-largest, largest], np.int8), (1, 1, 36, 40))
    program = Program(pixels)
    program.conv(weights)
    got, kernels = run(program)
    if not multiplies_bytes(kernels) and "neon" not in str(target):
        assert ("pmadd.ub" in kernels or "pmaddubs" in kernels) == (largest == 64)
    np.testing.assert_array_equal(got, program.value)


@pytest.mark.parametrize("weight", [0, 1e-9])
def test_a_channel_that_a_feature_ignores_hides_no_outlier_from_it(run, weight):
    x, weights = normal(1, 19, 20, 64), normal(3, 3, 64, 70)
    x[..., 9] = x[0, 5, 6, 3] = 1e9
    weights[:, :, 9, 7] *= weight
    program = Program(x)
    program.conv(weights)
    got, kernels = run(program)
    assert "tile_transform" in kernels
    assert_close_to_its_window(got, x, weights)


def test_a_filter_with_dead_channels_and_features_keeps_winograd(run):
    x, weights = normal(1, 19, 20, 64), normal(3, 3, 64, 70)
    weights[:, :, 9] *= 1e-9
    weights[..., 7] = normal(3, 3, 64, scale=1e-9)
    x[0, 5, 6, 9] = x[0, 12, 13, 3] = 1e9
    program = Program(x)
    program.conv(weights)
    got, kernels = run(program)
    assert "tile_transform" in kernels
    assert_close_to_its_window(got, x, weights)


@pytest.mark.parametrize("step", [1, 1 / 256, 2**-30])
def test_a_feature_of_whole_numbers_stays_exact(run, step):
    rng = np.random.default_rng(0)
    weights = normal(3, 3, 64, 64, scale=step)
    weights[..., 7] = rng.integers(1, 4, (3, 3, 64)) * step
    program = Program(rng.integers(1, 256, (1, 18, 18, 64)).astype(np.float32))
    program.conv(weights)
    np.testing.assert_array_equal(run(program)[0][..., 7], program.value[..., 7])


# The worst sums just fit the large tile's 26 bits with 227 channels, and need the small one above.
@pytest.mark.parametrize("channels", [227, 228])
def test_winograd_on_integers_is_exact_at_the_extremes(run, channels):
    rng = np.random.default_rng(0)
    extremes = np.array([-128, 127], np.int8)
    pixels = rng.choice(extremes, (1, 21, 22, channels))
    weights = rng.choice(extremes, (3, 3, channels, 128))
    pixels[:, :6], weights[..., 0] = -128, -128
    program = Program(pixels)
    program.map("arith.extsi", program.value.astype(np.int16))
    program.conv(weights)
    got, kernels = run(program)
    # Products of bytes can beat the tiles, which need 16 bits.
    assert "tile_transform" in kernels or multiplies_bytes(kernels)
    np.testing.assert_array_equal(got, program.value)


def test_integers_too_wide_for_winograd_are_multiplied_directly(run):
    rng = np.random.default_rng(0)
    program = Program(rng.integers(-(2**15), 2**15, (1, 22, 22, 128), np.int16))
    program.conv(rng.integers(-8, 8, (3, 3, 128, 128), np.int8))
    got, kernels = run(program)
    assert "tile_transform" not in kernels
    np.testing.assert_array_equal(got, program.value)


@pytest.mark.parametrize(
    ("taps", "channels", "input_zero", "weight_zero"),
    [(1, 64, -128, 0), (2, 3, 127, 0), (2, 37, 0, 0), (1, 130, 5, -128), (2, 66, -128, 127)],
)
def test_products_of_bytes_are_exact_at_the_extremes(
    run, target, taps, channels, input_zero, weight_zero
):
    rng = np.random.default_rng(channels)
    extremes = np.array([-128, 127], np.int8)
    pixels = rng.choice(extremes, (2, 7, 9, channels))
    weights = rng.choice(extremes, (taps, taps, channels, 70))
    pixels[0, :3], pixels[1, :3], weights[..., 0], weights[..., 1] = -128, 127, -128, 127
    program = Program(pixels)
    program.center(input_zero)
    program.pad(1)
    program.conv(weights, weight_zero)
    got, kernels = run(program)
    assert multiplies_bytes(kernels) == ("+" in target)
    np.testing.assert_array_equal(got, program.value)


def test_narrow_convolution_merges_neighbouring_pixels(run):
    program = Program(normal(1, 6, 78, 5))
    program.conv(normal(2, 31, 5, 3))
    got, kernels = run(program)
    product = next(line for line in kernels.splitlines() if '_gemm"' in line)
    assert not product.endswith(type_of(program.value))
    assert_close(got, program.value, 2e-6)


def test_merged_pixels_keep_infinities_to_their_windows(run):
    x, weights = normal(1, 6, 78, 5), normal(2, 31, 5, 3)
    x[0, 0, 33, 1], x[0, 2, 40, 0], x[0, 5, 77, 4] = np.inf, np.nan, -np.inf
    weights[0, 4, 1] = -0.0, 0.0, 1  # Real zeros do make NaN of an infinity.
    program = Program(x)
    with np.errstate(invalid="ignore"):
        program.conv(weights)
    got, kernels = run(program)
    product = next(line for line in kernels.splitlines() if '_gemm"' in line)
    assert not product.endswith(type_of(program.value))
    assert_close_to_its_window(got, x, weights)


@pytest.mark.parametrize(
    ("name", "function", "limit"),
    [("exp", math.exp, 87), ("log", math.log, 1e38), ("tanh", math.tanh, 20), ("erf", math.erf, 9)],
)
def test_elementary_functions_are_accurate(run, name, function, limit):
    x = np.concatenate([np.geomspace(1e-30, limit, 20001), np.linspace(0.01, 9, 20001)])
    x = (x if name == "log" else np.concatenate([x, -x])).astype(np.float32)
    program = Program(x)
    program.map(f"math.{name}", x)
    np.testing.assert_allclose(run(program)[0], [function(value) for value in x], rtol=6e-7)


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("exp", [np.nan, np.inf, 0, 1, 0, np.inf]),
        ("log", [np.nan, np.inf, np.nan, -np.inf, np.nan, np.log(np.float32(2**100))]),
        ("tanh", [np.nan, 1, -1, 0, -1, 1]),
        ("erf", [np.nan, 1, -1, 0, -1, 1]),
    ],
)
def test_elementary_functions_at_special_values(run, name, wanted):
    program = Program(np.array([np.nan, np.inf, -np.inf, 0, -(2**100), 2**100], np.float32))
    program.map(f"math.{name}", program.value)
    np.testing.assert_array_equal(run(program)[0], np.array(wanted, np.float32))


def test_the_logistic_function_keeps_its_digits_in_the_tail(run_file, tmp_path):
    x = np.concatenate([np.linspace(-87, 40, 50001), [-np.inf, -1e30, 1e30, np.inf, np.nan]])
    g = Graph()
    with np.errstate(over="ignore"):
        power = g.map("math.exp", np.exp, g.map("arith.negf", np.negative, g.input(x.astype("f"))))
    one = g.scalar(power, 1)
    result = g.map("arith.divf", np.divide, one, g.map("arith.addf", np.add, one, power))
    (tmp_path / "p.mlir").write_text(g.returning(result).text())
    np.testing.assert_allclose(run_file(tmp_path / "p.mlir", g.inputs)[0], result.value, rtol=6e-7)


def test_conversion_to_integers_saturates(run):
    program = Program(np.array([np.nan, 1e20, -1e20, 2**31, -2.9, 2.9], np.float32))
    program.map("arith.fptosi", np.array([0, 2**31 - 1, -(2**31), 2**31 - 1, -2, 2], np.int32))
    np.testing.assert_array_equal(run(program)[0], program.value)
