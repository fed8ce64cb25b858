"""Complex tensors and Fourier transforms, against NumPy."""

import itertools

import heddle as hd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.tensor.support import check_gradient, random_array

FUNCTIONS = (  # noqa: SIM905
    "abs acos acosh asin asinh atan atanh conj cos cosh exp expm1 log log10 log1p log2 sign sin "
    "sinh sqrt tan tanh"
).split()


def grid(values, dtype):
    return np.array([complex(a, b) for a, b in itertools.product(values, values)], dtype)


@pytest.mark.parametrize("dtype", [hd.complex64, hd.complex128])
def test_functions_hold_from_tiny_to_huge_numbers_and_on_their_cuts(dtype):
    sizes = np.array([0.0, 1e-30, 1e-5, 0.3, 1.0, 1.7, 30.0, 1e12, 3e38])
    z = grid([*sizes, *-sizes], dtype)
    names = [name for name in FUNCTIONS if name != "log1p"]  # NumPy's loses small real parts.
    results = hd.function(lambda x: [getattr(hd, name)(x) for name in names])(hd.asarray(z))
    for name, result in zip(names, results, strict=True):
        with np.errstate(all="ignore"):
            want = getattr(np, name)(z.astype(np.complex128)).astype(result.dtype)
        # The sine of a huge angle depends on all of its bits.
        counts = np.isfinite(want) & ((abs(z) < 1e3) | (name[0] in "al") | (name in "sqrt sign"))
        tolerance = 30 * np.finfo(dtype).eps
        assert_allclose(result.numpy()[counts], want[counts], tolerance, 1e-37, err_msg=name)


def test_functions_have_the_special_values_of_c():
    z = grid([0.0, 1.5, -1.5, np.inf, -np.inf, np.nan], np.complex128)
    names = ["abs", "acos", "asinh", "atanh", "exp", "log", "sqrt", "isnan", "isinf", "isfinite"]
    results = hd.function(lambda x: [getattr(hd, name)(x) for name in names])(hd.asarray(z))
    for name, result in zip(names, results, strict=True):
        with np.errstate(all="ignore"):
            want = getattr(np, name)(z) + 0j
        got = result.numpy() + 0j
        assert_allclose(abs(got.real), abs(want.real), 1e-14, err_msg=name)
        assert_allclose(abs(got.imag), abs(want.imag), 1e-14, err_msg=name)
    assert_allclose(hd.log1p(1e-20 + 1e-20j).numpy(), 1e-20 + 1e-20j, 1e-6)


@pytest.mark.parametrize("compiled", [False, True])
def test_operations_on_a_mesh(compiled):
    def cases(xp, x, y):
        few = [x * y + 2j, x @ y.T, xp.prod(x, axis=0), xp.concat([x, y])[::-2]]
        if not compiled:
            return few
        return [
            *few,
            x / y,
            x**y,
            x == xp.where(xp.real(x) > 0, x, y),
            xp.cumulative_prod(x, axis=1),
            xp.cumulative_sum(x, axis=0),
            xp.var(x),
            xp.mean(x, axis=1),
            xp.vecdot(x, y),
            xp.round(3 * x),
            xp.pad(x, 1, constant_values=1 - 1j),
            xp.einsum("ij,kj->ki", x, y),
            xp.linspace(1j, 2, 5, dtype=xp.complex128),
        ]

    x, y = random_array((5, 3), True, 0), random_array((5, 3), True, 1)
    mesh = hd.Mesh("x=2,y=2")
    given = hd.distribute(x, hd.Layout(mesh, "x,y")), hd.distribute(y, hd.Layout(mesh, "y,-"))
    run = hd.function(lambda *a: cases(hd, *a)) if compiled else lambda *a: cases(hd, *a)
    for got, want in zip(run(*given), cases(np, x, y), strict=True):
        assert got.dtype == want.dtype
        assert_allclose(got.numpy(), want, 1e-12, 1e-12)


def test_varying_shapes_loops_and_variables():
    total = hd.Variable(0j)

    @hd.function
    def step(z):
        total.assign_add(hd.sum(hd.for_loop(0, 3, lambda i, w: w * z, z)) + hd.prod(z))

    for length in (2, 3, 4):
        step(hd.asarray([1j] * length))
    assert total.item() == 9 + (-1 - 1j + 1)


def test_types_and_ways_in_and_out():
    z = hd.asarray([1 + 2j, -3j, 1 + 2j])
    assert (z.dtype, abs(z).dtype) == (hd.complex64, hd.float32)
    assert hd.result_type(hd.float64, 1j) == hd.result_type(z, hd.float64) == hd.complex128
    assert_array_equal(hd.from_dlpack(np.from_dlpack(z)).numpy(), [1 + 2j, -3j, 1 + 2j])
    assert hd.unique_values(z).tolist() == [-3j, 1 + 2j]
    assert "1+2j" in repr(z)
    for refused in (hd.max, hd.sort, hd.floor, hd.nn.relu, lambda z: z < 1):
        with pytest.raises(ValueError, match="expected real numbers"):
            refused(z)
    with pytest.raises(ValueError, match="would lose its imaginary part"):
        z.astype(hd.float32)


def test_gradients_of_functions_hold_on_the_axes_too():
    z = np.array([0.3 + 0.4j, 0.5, -0.5j, -1.2 + 0.7j])
    names = [name for name in FUNCTIONS if name != "acosh"]  # Its cut passes through 0.5.
    check_gradient(lambda z: [*(getattr(hd, name)(z) for name in names), z**z, 1 / z], z)


def test_a_tape_follows_complex_tensors():
    gradient = hd.grad(lambda x: hd.sum(abs(x * 2j) ** 2))(hd.asarray([1.0, 2.0]))
    assert gradient.tolist() == [8, 16]


@pytest.mark.parametrize("length", [1, 12, 2 * 131, 67 * 70])
def test_transforms(length):
    def cases(xp, z):
        fft, x = xp.fft, xp.real(z)
        few = [fft.fft(z), fft.rfft(x, norm="ortho"), fft.irfft(z, n=length)]
        if length != 12:
            return few
        return [
            *few,
            fft.ifft(z, n=15, axis=0, norm="forward"),
            fft.hfft(z),
            fft.ihfft(x, n=7),
            fft.ifftn(z, s=(4, 6), axes=(1, 0)),
            fft.rfftn(x),
            fft.irfftn(z, axes=(0, 1)),
            fft.fftshift(z),
            fft.ifftshift(z, axes=0),
        ]

    z = random_array((3, length), True)
    rows = hd.Layout(hd.Mesh("x=2"), "x,-")
    results = hd.function(lambda z: cases(hd, z))(hd.distribute(z, rows))
    assert results[0].layout == rows
    for got, want in zip(results, cases(np, z), strict=True):
        assert got.dtype == want.dtype
        assert_allclose(got.numpy(), want, 1e-11, 1e-11)


def test_frequencies():
    assert_allclose(hd.fft.fftfreq(6, d=0.5).numpy(), np.fft.fftfreq(6, 0.5), 1e-6)
    assert_allclose(hd.fft.rfftfreq(5).numpy(), np.fft.rfftfreq(5), 1e-6)


def test_gradients_of_transforms():
    check_gradient(
        lambda z: [hd.fft.ifft(z), hd.fft.rfft(z.real), hd.fft.irfft(z)], random_array((5,), True)
    )
