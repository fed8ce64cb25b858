"""Narrow floats against ml_dtypes, slices of tiles, and descriptors that control flow passes on."""

import ml_dtypes
import numpy as np
import pytest
from harness import TARGETS, HeddleError, Kernels, assemble, round_to_bf16
from kernel_builder import Kernel
from marked_loops import CASES, draw
from narrow_floats import TYPES, codes_of


def assert_same(got, want):
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got)[want == 0], np.signbit(want)[want == 0])


def values_of(codes, name):
    return (codes & (15 if name == "e2m1" else 255)).view(TYPES[name]).astype("f4")


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_every_code_is_decoded(target):
    k = Kernel("kernel")
    codes = k.input("i8", 1, 256).load(0, 0, (1, 256))
    pairs = [(name, element) for name in TYPES for element in ("f32", "bf16", "f16")]
    for name, element in pairs:
        k.output("f32", 1, 256).store(codes.decoded(name, element).to("f32"), 0, 0)
    every = np.arange(256, dtype="u1")
    for (name, element), got in zip(
        pairs, Kernels(str(k), target).run("kernel", every), strict=True
    ):
        with np.errstate(over="ignore"):
            wanted = values_of(every, name).astype("f2" if element == "f16" else "f4")
        assert_same(got[0], wanted)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_encoding_rounds_to_even_and_saturates(target):
    names = ["e4m3", "e5m2", "e2m1"]
    exact = np.unique([values_of(np.arange(256, dtype="u1"), name) for name in names])
    ladders = [np.unique(values_of(np.arange(256, dtype="u1"), name)) for name in names]
    ties = np.concatenate([(ladder[1:] + ladder[:-1]) / 2 for ladder in ladders])
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    extremes = np.float32([-0.0, 1e-45, -1e-39, 3e38, -3e38, 464, 61440])
    x = np.random.default_rng(0).integers(0, 2**32, 4096, "u4").view("f4")
    chosen = np.concatenate([exact, ties, *near, extremes])
    x[: len(chosen)] = chosen

    k = Kernel("kernel")
    reals = k.input("f32", 1, 4096).load(0, 0, (1, 4096))
    pairs = [(name, element) for name in names for element in ("f32", "bf16")]
    for name, element in pairs:
        k.output("i8", 1, 4096).store(reals.to(element).encoded(name), 0, 0)
    kernels = Kernels(str(k), target)
    for (name, element), got in zip(pairs, kernels.run("kernel", x), strict=True):
        largest = float(ml_dtypes.finfo(TYPES[name]).max)
        with np.errstate(invalid="ignore"):
            wanted = codes_of(
                np.clip(x if element == "f32" else round_to_bf16(x), -largest, largest), name
            )
        wanted[np.isnan(x)] = 7 if name == "e2m1" else 127
        np.testing.assert_array_equal(got[0].view("u1"), wanted, f"{name} from {element}")


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("sm_80", "codes_fp8"),
        ("sm_80", "codes_mixed"),
        ("sm_80", "descriptors_kept"),
        ("sm_80", "halves_columns"),
        ("sm_90a", "codes_fp8"),
        ("sm_90a", "descriptors_remade"),
        ("sm_100a", "codes_nvfp4"),
        ("sm_100a", "left_in_tensor_memory_each_step"),
    ],
)
def test_without_specialization(target, name):
    k = Kernel("kernel")
    [(inputs, wanted)] = CASES[name](k, np.random.default_rng(0))
    kernels = Kernels(str(k), target, tune="specialize=0")
    np.testing.assert_array_equal(kernels.run("kernel", *inputs), wanted)
    if target == "sm_100a":
        assert "tcgen05.cp" in kernels.ptx
        assemble(kernels)


@pytest.mark.parametrize("target", TARGETS)
def test_a_while_loop_carries_the_descriptors_that_it_stores_through(target):
    k = Kernel("kernel")
    a = k.input("f32", 5 * 16, 32)
    even, odd = (k.output("f32", rows, 32) for rows in (3 * 16, 2 * 16 - 5))

    def step(i, this, other):
        this.store(a.boxes(16, 32).load(i * 16, 0), i // 2 * 16, 0)
        return [other, this]

    k.repeat(5, step, even.boxes(16, 32), odd.boxes(16, 32))
    (x,), inputs = draw(np.random.default_rng(0), a)
    got = Kernels(str(k), target).run("kernel", *inputs)
    np.testing.assert_array_equal(got[0], x.reshape(5, -1)[::2].reshape(-1, 32))
    np.testing.assert_array_equal(got[1], x.reshape(5, -1)[1::2].reshape(-1, 32)[:-5])


@pytest.mark.parametrize("target", ["sm_80", "sm_100a"])
def test_slices_of_tiles(target):
    random, k = np.random.default_rng(1), Kernel("kernel", warps=8)
    a, b = k.input("f16", 128, 32), k.input("f16", 32, 64)
    left = a.load(0, 0, a.shape)
    product = k.dot(left, b.load(0, 0, b.shape), k.zeros(128, 64))
    (x, y), inputs = draw(random, a, b)
    wanted = []
    for tile, values in [(left.to("f32"), x), (product, x @ y)] * 5:
        shape = [size >> int(random.integers(0, size.bit_length())) for size in tile.shape]
        row, column = (
            int(random.integers(whole // size)) * size
            for whole, size in zip(tile.shape, shape, strict=True)
        )
        k.output("f32", *shape).store(tile.part((row, column), tuple(shape)), 0, 0)
        wanted.append(values[row : row + shape[0], column : column + shape[1]])
    for got, want in zip(Kernels(str(k), target).run("kernel", *inputs), wanted, strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(
    ("formats", "scales", "message"),
    [
        (("e4m3", "e8m0"), 0, "e4m3, e5m2 or e2m1 for each side"),
        (("e4m3", "e2m1"), 0, r"needs a right side of shape \[64, 128\]"),
        (("e4m3", "e4m3"), 2, "needs a scale for every 16 or 32 of its 128 terms"),
        ((), 4, "needs formats to go with scales"),
    ],
)
def test_a_product_of_codes_is_checked(formats, scales, message):
    k = Kernel("kernel")
    codes = k.zeros(128, 128, element="i8")
    factors = [k.zeros(128, scales, element="i8")] * 2 if scales else ()
    k.output("f32", 128, 128).store(k.dot(codes, codes, k.zeros(128, 128), formats, factors), 0, 0)
    with pytest.raises(HeddleError, match=message):
        _ = Kernels(str(k)).ptx
