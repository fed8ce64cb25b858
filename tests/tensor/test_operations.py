"""Every operation against NumPy, over meshes, layouts and types.

The operations of one family go into one function, so that an example compiles once.
"""

import itertools
import math
import re
from pathlib import Path

import heddle as hd
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tensor.support import (
    BFLOAT16,
    DTYPES,
    FLOATS,
    arrays,
    check,
    examples,
    extents,
    is_float,
    layouts,
    meshes,
    place,
    some,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SPREAD = [hd.float32, hd.int64, BFLOAT16, hd.uint8, hd.bool]
TYPES = some(SPREAD + [dtype for dtype in DTYPES if dtype not in SPREAD], len(SPREAD))

# Functions of one operand, and of two.
OF_ANYTHING = (
    "isfinite isinf isnan logical_not",
    "equal not_equal less less_equal greater greater_equal maximum minimum logical_and logical_or "
    "logical_xor",
)
OF_NUMBERS = (
    "abs ceil floor trunc round negative positive sign square real conj imag",
    "add subtract multiply divide floor_divide remainder",
)
OF_FLOATS = (
    "acos acosh asin asinh atan atanh cos cosh exp expm1 log log1p log2 log10 reciprocal signbit "
    "sin sinh sqrt tan tanh",
    "atan2 copysign hypot logaddexp pow",
)
OF_BITS = "bitwise_invert", "bitwise_and bitwise_or bitwise_xor"


def elementwise(xp, a, b):
    kind = "f" if is_float(a.dtype) else a.dtype.kind
    groups = [OF_ANYTHING, OF_FLOATS if kind == "f" else OF_BITS, *[OF_NUMBERS] * (kind != "b")]
    results = {"where": xp.where(a > b, a, b)}
    for unary, binary in groups:
        results |= {name: getattr(xp, name)(a) for name in unary.split()}
        results |= {name: getattr(xp, name)(a, b) for name in binary.split()}
    if kind != "b":
        results |= {
            "clip": xp.clip(a, 1, 2),
            "clip above": xp.clip(a, None, b),
            "numbers": 2 - a * 3,
        }
    if kind == "f":
        if xp is not hd:  # The standard floors the quotient of an infinity, and NumPy does not.
            either = np.isinf(a) | np.isinf(b)
            results["floor_divide"] = np.where(either, np.floor(a / b), results["floor_divide"])
        results["erf"] = hd.erf(a) if xp is hd else np.vectorize(math.erf, "d")(a)
        results["rsqrt"] = hd.rsqrt(a) if xp is hd else 1 / np.sqrt(a)
    if kind in "iu":
        results["pow"] = xp.pow(a, b & 3)
        results["left"] = xp.bitwise_left_shift(a, b & 127)
        results["right"] = xp.bitwise_right_shift(a, b & 127)
    return results


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@examples(1)
@given(st.data(), meshes, extents(7), extents(11), st.sampled_from([0, 1]))
def test_elementwise(dtype, data, mesh, rows, columns, dropped):
    a = data.draw(arrays((rows, columns), dtype, special=True))
    b = data.draw(arrays((rows, columns)[dropped:], dtype, special=True, salt=1))
    check(elementwise, (a, b), place(data, mesh, a, b))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_nextafter(dtype):
    values = np.array([0, -0.0, 1, -1, np.inf, np.nan, hd.finfo(dtype).max], dtype)
    values = np.append(values, np.nextafter(values[:2], values[2:4]))
    a, b = np.meshgrid(values, values)
    got = hd.nextafter(hd.asarray(a), hd.asarray(b)).numpy()
    np.testing.assert_array_equal(got.astype(float), np.nextafter(a, b).astype(float))


def manipulation(xp, a, b):
    rows, columns, depth = a.shape
    return {
        "reshape": xp.reshape(a, (columns, rows * depth)),
        "reshape -1": xp.reshape(a, (-1,)),
        "broadcast_to": xp.broadcast_to(b, (2, rows, columns, depth)),
        "broadcast_arrays": xp.broadcast_arrays(a[:, :1], b[:1]),
        "expand_dims": xp.expand_dims(a, axis=-2),
        "squeeze": xp.squeeze(a[None, :, None], axis=(0, 2)),
        "permute_dims": xp.permute_dims(a, (2, 0, 1)),
        "moveaxis": xp.moveaxis(a, (0, 1), (-1, 0)),
        "matrix_transpose": xp.matrix_transpose(a),
        "concat": xp.concat([a, b[None], a]),
        "concat flat": xp.concat([a, b], axis=None),
        "stack": xp.stack([b, b], axis=1),
        "unstack": xp.unstack(a[:2]),
        "split": xp.split(a, [columns // 2], axis=1),
        "flip": xp.flip(a, axis=(0, 2)),
        "roll": xp.roll(a, (2, -1), axis=(0, 1)),
        "roll flat": xp.roll(b, 3),
        "tile": xp.tile(b, (2, 1, 3)),
        "repeat": xp.repeat(a, 2, axis=1),
        "repeat each": xp.repeat(a, np.arange(rows) % 3, axis=0),
        "pad": xp.pad(b, ((1, 2), (0, 3))),
        "pad with ones": xp.pad(b, 1, constant_values=1),
        "tril": xp.tril(a, k=1),
        "triu": xp.triu(b, k=-1),
        "slices": a[1::2, ::-1, -3:9],
        "backwards": a[9:0:-3, ..., None],
    }


@pytest.mark.parametrize("dtype", some(TYPES, 2), ids=str)
@examples(2)
@given(st.data(), meshes, extents(5), extents(3), extents(4))
def test_manipulation(dtype, data, mesh, rows, columns, depth):
    a = data.draw(arrays((rows, columns, depth), dtype))
    b = data.draw(arrays((columns, depth), dtype, salt=1))
    check(manipulation, (a, b), place(data, mesh, a, b))


def scattered(a, index, updates, combine):
    result = a.copy()
    ufunc = {"add": np.add, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}
    if combine == "replace":
        result[index] = updates
    else:
        ufunc[combine].at(result, index, updates)
    return result


def indexing(xp, a, i, j):
    """`i` indexes the first dimension, and `j`, of the shape of `a`, the second."""
    results = {
        "take": xp.take(a, i, axis=0),
        "take_along_axis": xp.take_along_axis(a, j, axis=1),
        "embedding": hd.embedding(a, i % len(a)) if xp is hd else a[i],
        "integer": a[-1, :, 0],
        "one array": a[i, 1:],
        "neighbours": a[i[:, :1], j[0, :, 0]],
        "apart": a[i, None, :, 0],
        "list": a[..., [0, -1, 0]],
    }
    along = np.arange(len(a))[:, None, None], j, np.arange(a.shape[2])
    for how in ("replace", "add", "multiply", "min", "max"):
        updates = xp.flip(a[i], axis=0)
        results[how] = (
            hd.scatter(a, i, updates, combine=how) if xp is hd else scattered(a, i, updates, how)
        )
    results["scatter_along_axis"] = (
        hd.scatter_along_axis(a, j, a, axis=1, combine="add")
        if xp is hd
        else scattered(a, along, a, "add")
    )
    return results


@pytest.mark.parametrize("dtype", some(TYPES, 2), ids=str)
@examples(2)
@given(st.data(), meshes, extents(5, 1), extents(3, 1), extents(4, 1), extents(3))
def test_indexing(dtype, data, mesh, rows, columns, depth, count):
    a = data.draw(arrays((rows, columns, depth), dtype))
    random = np.random.default_rng(count)
    i = random.integers(-rows, rows, (count, 2))
    j = random.integers(-columns, columns, a.shape, np.int16)
    check(indexing, (a, i, j), place(data, mesh, a, i, j))


def test_a_scatter_reads_updates_from_the_base_as_it_was():
    def twice(a, b, j):
        return [hd.scatter_along_axis(base, j, a, axis=0, combine="add") for base in (a, b)]

    a, b, j = map(hd.asarray, ([1, 10, 100], [2, 20, 200], [1, 2, 0]))
    results = [result.numpy().tolist() for result in hd.function(twice)(a, b, j)]
    assert results == [[101, 11, 110], [102, 21, 210]]


def statistics(axis, keepdims):
    def cases(xp, a):
        along = {"axis": axis, "keepdims": keepdims}
        one = axis if isinstance(axis, int) else 0
        results = {
            "sum": xp.sum(a, **along),
            "prod": xp.prod(a[:2, :2], **along),
            "mean": xp.mean(a, **along),
            "var": xp.var(a, **along),
            "std": xp.std(a, correction=1, **along),
            "all": xp.all(a, **along),
            "any": xp.any(a, **along),
            "count_nonzero": xp.count_nonzero(a, **along),
            "cumulative_sum": xp.cumulative_sum(a, axis=one, include_initial=keepdims),
            "cumulative_prod": xp.cumulative_prod(a[:3, :3], axis=one, include_initial=keepdims),
            "diff": xp.diff(a, axis=one, n=2, prepend=a),
            "sort": xp.sort(a, axis=one),
            "argsort": xp.argsort(a, axis=one, stable=True),
        }
        if a.size:
            results |= {
                "max": xp.max(a, **along),
                "min": xp.min(a, **along),
                "argmax": xp.argmax(a, axis=one, keepdims=keepdims),
                "argmin": xp.argmin(a),
                "searchsorted": xp.searchsorted(xp.sort(a[0]), a),
                "searchsorted right": xp.searchsorted(xp.sort(a[0]), a, side="right"),
            }
            # NumPy has no stable descending order. This is the reverse of the reverse's ascending.
            order = a.shape[1] - 1 - xp.argsort(a[:, ::-1], stable=True)[:, ::-1]
            best = xp.take_along_axis(a, order[:, :2], axis=1), order[:, :2]
            results["descending"] = hd.argsort(a, descending=True) if xp is hd else order
            results["top_k"] = hd.top_k(a, min(2, a.shape[1])) if xp is hd else best
        return results

    return cases


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@examples(2)
@given(
    st.data(),
    meshes,
    extents(5),
    extents(7),
    st.sampled_from([0, -1, None, (1, 0), ()]),
    st.booleans(),
    st.booleans(),
)
def test_statistics_searching_and_sorting(
    dtype, data, mesh, rows, columns, axis, keepdims, special
):
    a = data.draw(arrays((rows, columns), dtype, special=special and is_float(dtype)))
    float_type = hd.float64 if dtype.itemsize == 8 else hd.float32
    check(statistics(axis, keepdims), (a,), place(data, mesh, a), float_type=float_type)


def sized_by_data(xp, a):
    unique = xp.unique_all(a)
    if xp is np:
        values, *rest = np.unique(a, return_index=True, return_inverse=True, return_counts=True)
        unique = values, *rest
    mask = a > 0
    return {
        "nonzero": xp.nonzero(a),
        "mask": a[mask],
        "row mask": a[xp.any(mask, axis=1), ::2],
        "one bool": a[True],
        "unique_all": unique,
        "unique_values": xp.sort(xp.unique_values(a)),
        "unique_counts": xp.unique_counts(a),
        "unique_inverse": xp.unique_inverse(a),
    }


@examples(2)
@given(st.data(), meshes, extents(5), extents(3), st.sampled_from(DTYPES))
def test_results_whose_size_depends_on_data(data, mesh, rows, columns, dtype):
    a = data.draw(arrays((rows, columns), dtype))
    check(sized_by_data, (a,), place(data, mesh, a), compiled=False)


def products(xp, a, b):
    return {
        "matmul": xp.matmul(a, b),
        "batched": a[:, None] @ xp.stack([b, b]),
        "vector on the left": a[0, 0] @ b,
        "vector on the right": a @ b[:, 0],
        "tensordot": xp.tensordot(a, a, axes=((0, 2), (0, 2))),
        "outer": xp.tensordot(b[:, 0], b, axes=0),
        "vecdot": xp.vecdot(a, b[:, 0]),
    }


@pytest.mark.parametrize("dtype", [dtype for dtype in TYPES if dtype != hd.bool], ids=str)
@examples(1)
@given(st.data(), meshes, extents(3, 1), extents(5, 1), extents(7), extents(3, 1))
def test_products(dtype, data, mesh, batch, rows, depth, columns):
    a = data.draw(arrays((batch, rows, depth), dtype))
    b = data.draw(arrays((depth, columns), dtype, salt=1))
    check(products, (a, b), place(data, mesh, a, b))


@examples(2)
@given(st.data(), meshes, extents(5), extents(3), st.sampled_from(DTYPES[:-1]))
def test_creation_and_conversion(data, mesh, rows, columns, dtype):
    a = data.draw(arrays((rows, columns), dtype))
    matrix, vector = data.draw(layouts(mesh, 2)), data.draw(layouts(mesh, 1))

    def cases(xp, x):
        def on(layout):
            return {"dtype": x.dtype, **({"layout": layout} if xp is hd else {})}

        results = {
            "full": xp.full(x.shape, 3, **on(matrix)),
            "zeros": xp.zeros(x.shape, **on(matrix)),
            "ones": xp.ones(x.shape, **on(matrix)),
            "eye": xp.eye(rows, columns, k=1, **on(matrix)),
            "arange": xp.arange(rows + 9, 2, -3, **on(vector)),
            "linspace": xp.linspace(1, 9, rows, **on(vector)),
            "open linspace": xp.linspace(0, 8, 4, endpoint=False, **on(vector)),
            "full_like": xp.full_like(x, 2),
            "zeros_like": xp.zeros_like(x),
            "ones_like": xp.ones_like(x),
            "meshgrid": xp.meshgrid(xp.sum(x, axis=0), xp.sum(x, axis=1), xp.arange(2)),
            "astype": [xp.astype(x, hd.bool), xp.astype(x, hd.int16)],
        }
        if xp is hd:
            assert xp.empty(x.shape, **on(matrix)).layout == results["eye"].layout == matrix
            assert xp.empty_like(x).layout == x.layout
        return results

    check(cases, (a,), place(data, mesh, a))


def test_every_operation_is_compared():
    source = Path(__file__).read_text() + Path(__file__).with_name("test_arrays.py").read_text()
    compared = set(re.findall(r"(?:xp|hd)\.(\w+)", source))
    compared |= set(" ".join(OF_ANYTHING + OF_NUMBERS + OF_FLOATS + OF_BITS).split())
    modules = {"heddle._elementwise", "heddle._operations"}
    operations = {x.__name__ for x in vars(hd).values() if getattr(x, "__module__", "") in modules}
    assert len(operations) > 130
    assert operations - compared == set()


def test_promotion_follows_the_standard_within_a_kind():
    for a, b in itertools.product([dtype for dtype in DTYPES if dtype != BFLOAT16], repeat=2):
        if hd.isdtype(a, "integral") != hd.isdtype(b, "integral") or is_float(a) != is_float(b):
            continue
        if np.result_type(a, b).kind == "f" and not is_float(a):
            with pytest.raises(ValueError, match="no type holds both"):
                hd.result_type(a, b)
        else:
            assert hd.result_type(a, b) == np.result_type(a, b)
            assert hd.can_cast(a, b) == np.can_cast(a, b)


def test_promotion_across_kinds_and_with_numbers():
    assert hd.result_type(hd.float16, BFLOAT16) == hd.float32
    assert hd.result_type(hd.int64, hd.float16) == hd.float16
    assert hd.result_type(hd.bool, hd.uint8, 300) == hd.uint8
    assert hd.result_type(hd.int8, 0.5) == hd.float32
    assert hd.result_type(hd.bool, 1) == hd.int64
    assert hd.iinfo(hd.asarray(1)).bits == 64
    # A number is not rounded to float32 on its way to a float64.
    assert (hd.ones((), dtype=hd.float64) * 0.1).item() == 0.1
    assert (hd.zeros((), dtype=hd.uint64) + (2**64 - 1)).item() == 2**64 - 1
    with pytest.raises(ValueError, match="add: the number 300 does not fit uint8"):
        hd.zeros(3, dtype=hd.uint8) + 300


@pytest.mark.parametrize(
    ("dtype", "low", "high", "wanted"),
    [
        (hd.int8, np.int64(-300), np.int64(300), [-100, 100]),
        (hd.int8, np.int16(-5), np.uint8(200), [-5, 100]),
        (hd.uint8, np.int8(-1), np.uint64(2**63), [0, 100]),
    ],
)
def test_a_bound_beyond_the_type_does_not_wrap(dtype, low, high, wanted):
    x = hd.asarray([max(-100, np.iinfo(dtype).min), 100], dtype=dtype)
    clipped = hd.clip(x, low, high)
    assert (clipped.dtype, clipped.tolist()) == (dtype, wanted)


@pytest.mark.parametrize("cuts", [[2, 9], [-2], np.array([1, 2])])
def test_split_takes_positions_as_numpy_does(cuts):
    parts = hd.split(hd.arange(5), cuts)
    assert [x.tolist() for x in parts] == [x.tolist() for x in np.split(np.arange(5), cuts)]


def test_a_range_beyond_signed_integers():
    assert hd.arange(2**63 - 1, 2**63 + 2, dtype=hd.uint64).tolist() == [
        *range(2**63 - 1, 2**63 + 2)
    ]


def test_a_join_of_more_tensors_than_one_kernel_takes():
    parts = [np.full((2, 1 + i % 3), i, np.int32) for i in range(131)]
    joined = hd.concat([hd.asarray(part) for part in parts], axis=1)
    np.testing.assert_array_equal(joined.numpy(), np.concatenate(parts, axis=1))


def test_padding_keeps_the_sign_of_zero():
    padded = hd.pad(hd.ones(1), (1, 0), constant_values=-0.0)
    assert np.signbit(padded.numpy()).tolist() == [True, False]


def test_all_49_layout_pairs_of_a_matmul():
    mesh = hd.Mesh({"x": 2, "y": 2})
    choices = [d for d in itertools.product([None, "x", "y"], repeat=2) if d[0] != d[1] or not d[0]]
    random = np.random.default_rng(0)
    a, b = (random.integers(-9, 9, shape).astype(np.float32) for shape in [(5, 7), (7, 3)])
    pairs = list(itertools.product(choices, repeat=2))
    assert len(pairs) == 49
    silent = set()
    for left, right in pairs:
        x, y = hd.distribute(a, hd.Layout(mesh, left)), hd.distribute(b, hd.Layout(mesh, right))
        before = hd.stats()
        np.testing.assert_array_equal((x @ y).numpy(), a @ b, err_msg=f"{left} @ {right}")
        if (hd.stats() - before).collectives == 0:
            silent.add((left, right))
            assert (x @ y).layout.dims == (left[0], right[1])
    # Nothing need move if the summed dimension is whole and the other two use different axes.
    assert silent == {
        (left, right)
        for left, right in pairs
        if not left[1] and not right[0] and (left[0] != right[1] or not left[0])
    }


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x + x.T, ValueError, r"add: .*\[2, 3\].*\[3, 2\]"),
        (lambda x: x @ x, ValueError, r"matmul: the summed dimensions of \[2, 3\] and \[2, 3\]"),
        (lambda x: x & x, ValueError, "bitwise_and: .*float32"),
        (lambda x: hd.reshape(x, (4, -1)), ValueError, r"\[2, 3\] cannot become \[4, -1\]"),
        (lambda x: hd.reshape(x, (-1, -1)), ValueError, "cannot become"),
        (lambda x: hd.sum(x, axis=2), ValueError, "sum: axis 2 is out of range for rank 2"),
        (lambda x: hd.sum(x, axis=(0, -2)), ValueError, "axis 0 repeats"),
        (lambda x: hd.max(x[:0], axis=0), ValueError, "max: .* has no element"),
        (lambda x: hd.squeeze(x, 0), ValueError, "is not 1"),
        (lambda x: hd.permute_dims(x, (0,)), ValueError, "permute_dims"),
        (lambda x: hd.concat([]), ValueError, "no operand"),
        (lambda x: hd.concat([x, x.T]), ValueError, "concat"),
        (lambda x: hd.repeat(x, -1), ValueError, "cannot repeat -1 times"),
        (lambda x: hd.pad(x, -1), ValueError, "pad"),
        (lambda x: hd.take(x, x, axis=0), ValueError, "indices must be integers"),
        (lambda x: hd.scatter(x > 0, [0], x), ValueError, "do not fit a tensor of bool"),
        (lambda x: hd.zeros((-1,)), ValueError, "full"),
        (lambda x: hd.zeros((2**40,)), ValueError, "full"),
        (lambda x: hd.arange(0, 1, 0), ValueError, "the step is 0"),
        (lambda x: x[2], IndexError, "2 is out of range for dimension 0, of size 2"),
        (lambda x: x[0, 0, 0], IndexError, "too many"),
        (lambda x: x[::0], IndexError, "step of 0"),
        (lambda x: x[[True]], IndexError, "a mask of"),
        (lambda x: x["a"], IndexError, "an index is an integer"),
        (lambda x: x + 2**70, ValueError, "does not fit 64 bits"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call(hd.asarray(np.ones((2, 3), np.float32)))


@pytest.mark.parametrize("shape", [(0,), (0, 0), (2, 0), (0, 5)])
def test_an_empty_mask_fits_any_size(shape):
    host, mask = np.ones((2, 5, 3), "f"), np.zeros(shape, bool)
    x = hd.asarray(host)
    assert x[hd.asarray(mask)].shape == host[mask].shape
    x[hd.asarray(mask)] = 7
    assert hd.all(x == 1)
