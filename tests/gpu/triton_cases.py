"""Triton kernels and their checks. Each check needs a process whose device is a GPU."""

import inspect
import math

import heddle as hd
import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl
from numpy.testing import assert_allclose, assert_array_equal
from triton.language.extra import libdevice
from triton.tools.tensor_descriptor import TensorDescriptor

from examples.kernels import swiglu

# Those with products run on both targets.
CASES, PRODUCT_CASES = [], []


def case(check):
    CASES.append(check)
    return check


def product_case(check):
    PRODUCT_CASES.append(check)
    return check


def integers(*shape, dtype=np.float16, high=4):
    """Products of these are exact."""
    return np.random.default_rng(shape).integers(-high, high + 1, shape).astype(dtype)


def place_of(kernel, text):
    lines, first = inspect.getsourcelines(kernel.fn)
    return f"triton_cases.py:{first + next(i for i, line in enumerate(lines) if text in line)}"


@triton.jit
def scale(x, out, count, factor, BLOCK: tl.constexpr = 64):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < count) * factor, at < count)


@case
def a_launch_overwrites_only_its_own_tensor():
    x = integers(100, dtype=np.float32)
    given, out = hd.asarray(x), hd.zeros(100)
    earlier = hd.asarray(out)
    returned = hd.kernel(scale)[(2,)](given, out, 90, 2.0)
    for result in (out, returned):
        assert_array_equal(result, np.where(np.arange(100) < 90, 2 * x, 0))
    assert_array_equal(earlier, 0)
    hd.kernel(scale)[(2,)](given, given, 100, 3.0)
    assert_array_equal(given, 3 * x)


@case
def what_no_block_wrote_is_not_zero():
    for dtype, blank in ((np.float32, np.nan), (np.int16, 32767)):
        out = hd.empty(100, dtype=dtype)
        hd.kernel(scale)[lambda meta: (100 // meta["BLOCK"],)](hd.ones_like(out), out, 100, 2)
        assert_array_equal(out, [2] * 64 + [blank] * 36)


@case
def numbers_that_change_do_not_compile_again():
    launch, x = hd.kernel(scale)[(2,)], hd.ones(100)
    for step, count in enumerate((99, 98, 97, 35)):
        out, before = hd.zeros(100), hd.stats()
        launch(x, out, count, count / 4)
        assert step < 2 or (hd.stats() - before).misses == 0
        assert_array_equal(out, (np.arange(100) < count) * count / 4)


@case
def launches_join_a_function():
    kernel, traces = hd.kernel(scale), []
    total = hd.Variable(hd.ones(100))

    @hd.function
    def step(x, count, factor):
        traces.append(None)

        def double(_, y):
            return kernel[(2,)](y, hd.empty_like(y), 100, 2.0)

        out = hd.zeros_like(x)
        kernel[(2,)](hd.for_loop(0, 3, double, x + 1), out, count, factor)
        kernel[(2,)](total, total, 100, 3.0)
        return out - x

    x = integers(100, dtype=np.float32)
    for count, factor in ((50, 0.5), (70, -2.0)):
        expected = (np.arange(100) < count) * (x + 1) * 8 * factor - x
        assert_array_equal(step(hd.asarray(x), count, factor), expected)
    assert_array_equal(total, 9)
    assert len(traces) == 1


@case
def launches_beside_varying_shapes_and_on_a_named_device():
    launch = hd.kernel(scale)[(1,)]
    step = hd.function(lambda x: launch(x[:8] + 1, hd.empty(8), 8, 2.0) + hd.sum(x))
    for size in (9, 10, 11):
        assert_array_equal(step(hd.ones(size)), 4 + size)
    with hd.default_mesh(hd.Mesh("x=1/cuda")):
        assert_array_equal(step(hd.ones(9)), 13)


@triton.jit(do_not_specialize=["small", "large"])
def echo(out, small, large, flag, real: tl.float64, missing):
    tl.store(out, small.to(tl.float64))
    tl.store(out + 1, (large % 1000).to(tl.float64))
    tl.store(out + 2, real if flag else -real)
    tl.store(out + 3, 1 if missing is None else 0)


@case
def numbers_of_every_kind():
    for small, large, flag in ((-16, 2**64 - 1, True), (np.int32(7), 2**40 + 3, False)):
        out = hd.kernel(echo)[(1,)](hd.empty(4, dtype=hd.float64), small, large, flag, 0.1, None)
        assert_array_equal(out, [small, large % 1000, 0.1 if flag else -0.1, 1])


@case
def a_function_means_what_its_body_does_or_raises():
    launch, x, out = hd.kernel(scale)[(1,)], hd.ones(8), hd.zeros(8)
    read = hd.function(lambda: out + 1)
    assert_array_equal(read(), 1)
    launch(x, out, 8, 2.0)
    assert_array_equal(read(), 3)

    def in_branch(x):
        made = hd.zeros_like(x)
        return hd.cond(x[0] > 0, lambda: launch(x, made, 8, 2.0), lambda: x)

    for body in (lambda x: launch(x, out, 8, 2.0), lambda x: launch(x, x, 8, 2.0), in_branch):
        with pytest.raises(ValueError, match=r"scale stores to .* from outside"):
            hd.function(body)(x)
    with pytest.raises(NotImplementedError, match="scale has no gradient"):
        hd.grad(lambda x: hd.sum(launch(x, hd.zeros(8), 8, 2.0)))(x)


@triton.jit
def row_statistics(x, outputs, width, BLOCK: tl.constexpr):
    """Rows are counted by a grid of three axes."""
    row = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0)
    row += tl.program_id(0)
    at = tl.arange(0, BLOCK)
    values = tl.load(x + row * width + at, at < width, other=-float("inf"))
    peak, where = tl.max(values, 0, return_indices=True)
    weights = tl.exp(values - peak)
    tails = tl.cumsum(weights / tl.sum(weights), 0, reverse=True)
    tl.store(outputs[0] + row * width + at, tails, at < width)
    tl.store(outputs[1] + row, where)
    tl.store(outputs[2] + row * width + at, values > -1, at < width)


@case
def reductions_scans_and_three_axes():
    x = -np.random.default_rng(0).exponential(size=(30, 77)).astype(np.float32)
    outputs = hd.empty(x.shape), hd.empty(30, dtype=hd.int32), hd.empty(x.shape, dtype=hd.bool)
    hd.kernel(row_statistics)[(2, 3, 5)](hd.asarray(x), outputs, 77, BLOCK=128)
    weights = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    assert_allclose(outputs[0], np.cumsum(weights[:, ::-1], 1)[:, ::-1], 1e-5)
    assert_array_equal(outputs[1], x.argmax(1))
    assert_array_equal(outputs[2], x > -1)


@triton.jit
def steps_to_one(n):
    if n < 1:
        return -1
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@triton.jit
def control(numbers, odd, even, walked):
    block = tl.program_id(0)
    n = tl.load(numbers + block)
    if n > 20:
        if n > 100:
            return
        n -= 20
    target = odd if n % 2 != 0 else even
    tl.store(target + block, steps_to_one(n))
    pointers = walked + block * 16 + tl.arange(0, 2)
    for i in range(block, 0, -1):
        tl.store(pointers, steps_to_one(i))
        pointers += tl.arange(1, 3)


@case
def returns_loops_and_chosen_pointers():
    odd, even, walked = (hd.full(size, -7, dtype=hd.int32) for size in (5, 5, 80))
    hd.kernel(control)[(5,)](hd.asarray([0, 6, 27, 200, 3], dtype=hd.int32), odd, even, walked)
    assert_array_equal(odd, [-7, -7, 16, -7, 7])
    assert_array_equal(even, [-1, 8, -7, -7, -7])
    expected = np.full((5, 16), -7)
    for block in (1, 2, 4):
        for turn, i in enumerate(range(block, 0, -1)):
            expected[block, [turn, 1 + 2 * turn]] = [0, 1, 7, 2][i - 1]
    assert_array_equal(walked, expected.ravel())


@triton.jit
def tally(keys, values, sums, peaks, bits, counter, tickets, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    key, value = tl.load(keys + at), tl.load(values + at)
    tl.atomic_add(sums + key, value.to(sums.dtype.element_ty), key != 3, sem="relaxed")
    tl.atomic_max(peaks + key, value)
    tl.atomic_xor(bits + key, value.to(tl.int64))
    tl.store(tickets + at, tl.atomic_add(counter + at * 0, 1))


@case
def atomics():
    for block, dtype in ((8, np.float16), (256, np.float64)):
        keys = np.random.default_rng(0).integers(0, 5, 3 * block, np.int32)
        values = integers(3 * block, dtype=np.float32) - 2 * keys.astype(np.float32)
        arrays = [np.zeros(5, dtype), np.full(5, -99, np.float32), np.zeros(5, np.int64)]
        tensors = [hd.asarray(x) for x in (keys, values, *arrays, np.zeros(1, np.int32), keys)]
        *totals, counter, tickets = hd.kernel(tally)[(3,)](*tensors, block)
        np.add.at(arrays[0], keys, values * (keys != 3))
        np.maximum.at(arrays[1], keys, values)
        np.bitwise_xor.at(arrays[2], keys, values.astype(np.int64))
        for total, expected in zip(totals, arrays, strict=True):
            assert_array_equal(total, expected)
        assert counter.item() == 3 * block
        assert_array_equal(np.sort(tickets), np.arange(3 * block))


@triton.jit
def locked_sum(x, total, lock, turns):
    at = tl.arange(0, 256)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total + at, tl.load(total + at) + tl.load(x + tl.program_id(0) * 256 + at))
    tl.store(turns, tl.load(turns) + 1)
    tl.atomic_xchg(lock, 0)


@triton.jit
def mirror(x):
    at = tl.arange(0, 512)
    tl.store(x + at, tl.load(x + 511 - at))
    tl.store(x + at, tl.load(x + at) + tl.load(x + (at + 128) % 512))


@case
def a_block_sees_its_own_stores_and_those_under_a_lock():
    x = integers(6, 256, dtype=np.float32)
    total, lock, turns = hd.zeros(256), hd.zeros(1, dtype=hd.int32), hd.zeros(1, dtype=hd.int32)
    hd.kernel(locked_sum)[(6,)](hd.asarray(x), total, lock, turns)
    assert_array_equal(total, x.sum(0))
    assert (lock.item(), turns.item()) == (0, 6)
    backward = np.arange(512.0)[::-1]
    assert_array_equal(
        hd.kernel(mirror)[(1,)](hd.arange(512.0)), backward + np.roll(backward, -128)
    )


@triton.jit
def rearrange(x, order, out, functions):
    at = tl.arange(0, 8)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tile = tl.load(x + at)
    even, odd = tile.reshape(8, 8, 2).split()
    tl.store(out + at, tl.join(odd, even).reshape(8, 16))
    tl.store(out + 128 + at, tl.gather(tile, tl.load(order + at), 1))
    tl.store(out + 256 + at, tl.sort(tile))
    tl.store(out + 384 + at.T, tl.clamp(tile.T, -1.0, 2.0))
    halves = x.to(tl.pointer_type(tl.int16)) + 2 * at + 1
    tl.store(out + 512 + at, (tl.load(halves).to(tl.int32) << 16).to(tl.float32, bitcast=True))
    tl.store(functions + at, libdevice.asinh(tile) + tl.erf(tile) * tl.sqrt(tl.abs(tile)))


@case
def rearrangements_and_functions():
    x = integers(8, 16, dtype=np.float32, high=9)
    order = np.random.default_rng(0).integers(0, 16, x.shape, np.int32)
    out, functions = hd.empty((5, 8, 16)), hd.empty((8, 16))
    hd.kernel(rearrange)[(1,)](hd.asarray(x), hd.asarray(order), out, functions)
    swapped = x[:, np.arange(16) ^ 1]
    assert_array_equal(
        out, [swapped, np.take_along_axis(x, order, 1), np.sort(x), x.clip(-1, 2), x]
    )
    erf = np.vectorize(math.erf)
    assert_allclose(functions, np.arcsinh(x) + erf(x) * np.sqrt(abs(x)), 1e-5)


@triton.jit
def boxes(source, padded, rows, sums, scattered):
    tile = source.load([2, 0])
    padded.store([0, 0], tile)
    sums.atomic_add([-1, 8], tl.where(tile == tile, tile, 0.0))
    picked = 7 - tl.arange(0, 8)
    scattered.scatter(rows.gather(picked, 0), picked * 2, 0)


@case
def descriptors_from_the_host():
    x = integers(6, 16, dtype=np.float32)
    source, padded, sums, scattered = (
        hd.asarray(x),
        hd.empty((8, 16)),
        hd.ones((4, 16)),
        hd.ones((9, 16)),
    )
    describe = TensorDescriptor.from_tensor
    with_nan = describe(source, [8, 16])
    with_nan.padding = "nan"  # Triton's constructor takes it only with PyTorch's types.
    hd.kernel(boxes)[(1,)](
        with_nan,
        describe(padded, [8, 16]),
        describe(source, [1, 16]),
        describe(sums, [8, 16]),
        describe(scattered, [1, 16]),
    )
    assert_array_equal(padded, np.vstack([x[2:], np.full((4, 16), np.nan)]))
    assert_array_equal(sums, 1 + np.pad(x[3:, :8], [(0, 1), (8, 0)]))
    assert_array_equal(scattered.numpy()[::2], x[:5])
    assert_array_equal(scattered.numpy()[1::2], 1)


def fits(configs, arguments, **meta):
    return [config for config in configs if config.kwargs["ROWS"] <= 2 * arguments["M"]]


@triton.autotune(
    [triton.Config({"ROWS": rows}, num_stages=3) for rows in (1024, 256, 128, 4)],
    key=["M"],
    prune_configs_by={"early_config_prune": fits},
)
@triton.heuristics({"IS_WHOLE": lambda arguments: arguments["K"] % 32 == 0})
@triton.jit
def product(a, b, c, M, N, K, ROWS: tl.constexpr, IS_WHOLE: tl.constexpr, PAD: tl.constexpr = 0):
    tl.static_assert(ROWS <= 128)
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns, depths = tl.arange(0, 64)[None, :], tl.arange(0, 32)
    left, right = a + rows % M * K + depths[None, :], b + depths[:, None] * N + columns
    sums = tl.zeros([ROWS, 64], c.dtype.element_ty)
    for k in range(0, K, 32):
        x = tl.load(left) if IS_WHOLE else tl.load(left, depths[None, :] < K - k, PAD)
        y = tl.load(right, (depths[:, None] < K - k) & (columns < N))
        sums = tl.dot(x, y, sums, out_dtype=sums.dtype)
        left += 32
        right += 32 * N
    tl.store(c + rows * N + columns, sums, (rows < M) & (columns < N))


@product_case
def products_through_pointers():
    for m, k, dtype, sums in (
        (130, 112, hd.bfloat16, np.float32),
        (3, 64, np.float16, np.float16),
        (70, 45, np.int8, np.int32),
    ):
        a, b = integers(m, k, dtype=dtype), integers(k, 48, dtype=dtype)
        launch = hd.kernel(product)[lambda meta: (triton.cdiv(meta["M"], meta["ROWS"]),)]
        c = launch(hd.asarray(a), hd.asarray(b), hd.empty((m, 48), dtype=sums), m, 48, k)
        assert_array_equal(c, a.astype(float) @ b.astype(float))


@triton.jit
def batched_product(a, b, c):
    batch, rows = tl.arange(0, 4)[:, None, None], tl.arange(0, 16)[None, :, None]
    left = tl.load(a + batch * 256 + rows * 16 + tl.arange(0, 16)[None, None, :])
    thin = batch * 32 + rows * 2 + tl.arange(0, 2)[None, None, :]
    tl.store(c + thin, tl.dot(left, tl.load(b + thin), tl.load(c + thin), input_precision="ieee"))


@case
def batched_products_in_full_precision():
    a, b = integers(4, 16, 16, dtype=np.float32, high=9999), integers(4, 16, 2, dtype=np.float32)
    c = hd.kernel(batched_product)[(1,)](hd.asarray(a), hd.asarray(b), hd.ones((4, 16, 2)))
    assert_array_equal(c, a @ b + 1)


@triton.jit
def grouped_product(lefts, rights, outs, depths, count):
    for group in tl.range(count, warp_specialize=True):
        depth = tl.load(depths + group)
        a = tl.load(lefts + group).to(tl.pointer_type(tl.float16))
        b = tl.load(rights + group).to(tl.pointer_type(tl.float16))
        c = tl.load(outs + group).to(tl.pointer_type(tl.float32))
        a = tl.make_tensor_descriptor(a, [100, depth], [depth, 1], [128, 64])
        b = tl.make_tensor_descriptor(b, [32, depth], [depth, 1], [32, 64])
        sums = tl.zeros([128, 32], tl.float32)
        for k in range(0, depth, 64):
            sums += tl.dot(a.load([0, k]), b.load([0, k]).T)
        tl.make_tensor_descriptor(c, [100, 32], [32, 1], [128, 32]).store([0, 0], sums)


def assert_specialized(compiled):
    assert compiled.remarks == []
    for instruction in ("setmaxnreg", "cp.async.bulk.tensor"):
        assert instruction in compiled.ptx


@product_case
def a_list_of_tensors_is_a_table_of_addresses():
    depths = [72, 8, 200]
    a, b = ([integers(rows, depth) for depth in depths] for rows in (100, 32))
    outs = [hd.empty((100, 32)) for _ in depths]
    arguments = [*map(hd.asarray, a)], [*map(hd.asarray, b)], outs, hd.asarray(np.int32(depths)), 3
    hd.kernel(grouped_product)[(1,)](*arguments)
    for left, right, out in zip(a, b, outs, strict=True):
        assert_array_equal(out, left.astype(float) @ right.T)
    assert_specialized(hd.kernel(grouped_product).compile(*arguments, grid=(1,), target="sm_100a"))


@triton.jit
def narrow_products(a, b, scales, plain, scaled, rounded):
    rows, depths = tl.arange(0, 128)[:, None], tl.arange(0, 64)[None, :]
    x = tl.load(a + rows * 64 + depths, rows < 127, 1.5)
    y = tl.load(b + rows * 64 + depths).to(tl.float8e5).T
    square = rows * 128 + rows.T
    sums = tl.dot(x, y)
    tl.store(plain + square, sums)
    tl.store(rounded + square, (sums * 8).to(tl.float8e4nv).to(tl.float32))
    powers = tl.load(scales + rows * 2 + tl.arange(0, 2)[None, :])
    tl.store(scaled + square, tl.dot_scaled(x, None, "e4m3", y, powers, "e5m2"))


@product_case
def floats_of_8_bits():
    a, b = integers(128, 64, dtype=np.float32), integers(128, 64, dtype=np.float32, high=3)
    powers = integers(128, 2, dtype=np.int32, high=2)
    codes = hd.asarray(a.astype(ml_dtypes.float8_e4m3fn).view(np.uint8))
    plain, scaled, rounded = hd.kernel(narrow_products)[(1,)](
        triton.reinterpret(codes, tl.float8e4nv),
        hd.asarray(b),
        hd.asarray(np.uint8(powers + 127)),
        *(hd.empty((128, 128)) for _ in range(3)),
    )
    a[127] = 1.5
    assert_array_equal(plain, a @ b.T)
    assert_array_equal(scaled, a @ (b * 2.0 ** powers.repeat(32, 1)).T)
    saturated = (a @ b.T * 8).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn)
    assert_array_equal(rounded, saturated.astype(np.float32))


@product_case
def the_example():
    swiglu.main()
    x, out = hd.zeros((128, 128), dtype=hd.float16), hd.zeros((128, 128), dtype=hd.float16)
    arguments = x, x, x, out, 128, 128, 128, 128, 64
    assert_specialized(swiglu.swiglu_kernel.compile(*arguments, grid=(1,), target="sm_90a"))


@triton.jit
def shifted(x, out, start):
    source = tl.make_tensor_descriptor(x, [16, 64], [64, 1], [16, 32])
    tile = source.load([0, tl.load(start)])
    tl.make_tensor_descriptor(out, [16, 32], [32, 1], [16, 32]).store([0, 0], tile)


@triton.jit
def doubled_product(x, out, count):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    sums = tl.zeros([32, 32], tl.float32)
    for i in range(count):
        tile = tl.load(x + i * 1024 + at) * 2
        sums = tl.dot(tile, tile, sums)
    tl.store(out + at, sums)


@case
def remarks_say_why_and_where():
    def remarks(function, *arguments, **meta):
        return hd.kernel(function).compile(*arguments, grid=(1,), target="sm_90a", **meta).remarks

    x, out = hd.zeros((128, 128), dtype=hd.float16), hd.zeros((128, 128))
    (remark,) = remarks(shifted, out, hd.zeros(512), hd.zeros(1, dtype=hd.int32))
    assert f"{place_of(shifted, 'source.load')}: this load gets no TMA, because its last" in remark
    assert remarks(product, x, x, out, 128, 64, 112) == []
    (remark,) = remarks(doubled_product, x, out, 4)
    assert f"{place_of(doubled_product, '* 2')}: this load gets no cp.async" in remark
    assert remark.endswith("needed in registers")
    start = f"{place_of(product.fn.fn, 'x = tl.load')}: this load gets no cp.async, because "
    for depth, pad, reason in ((112, 1, "its masked elements"), (111, 0, "no run of 4 bytes")):
        (remark,) = remarks(product, x, x, out, 128, 64, depth, PAD=pad)
        assert start + reason in remark


@triton.jit
def refused(x, WHICH: tl.constexpr):
    at = tl.arange(0, 32)
    if WHICH == "tt.histogram":
        tl.store(x + at, tl.histogram(at, 32))
    if WHICH == "__nv_j0f":
        tl.store(x + at, libdevice.j0(at.to(tl.float32)))
    if WHICH == "tt.int_to_ptr":
        tl.store(tl.load(x).to(tl.int64).to(tl.pointer_type(tl.int8)), 1)


@case
def refusals_name_the_cause_and_the_line():
    x = hd.zeros(32, dtype=hd.int32)
    for name, text in (
        ("tt.histogram", "tl.hist"),
        ("__nv_j0f", ".j0"),
        ("tt.int_to_ptr", "tl.load"),
    ):
        with pytest.raises(NotImplementedError, match=f"{place_of(refused, text)}: .*{name}"):
            hd.kernel(refused)[(1,)](x, name)
    with pytest.raises(ValueError, match="stores to no tensor"):
        hd.kernel(refused)[(1,)](x, "nothing")
    with pytest.raises(TypeError, match="takes Heddle's tensors"):
        hd.kernel(scale)[(1,)](np.ones(8), x, 8, 2)
    with pytest.raises(ValueError, match="one to three counts"):
        hd.kernel(scale)[(-1,)](x, x, 8, 2)
    with pytest.raises(TypeError, match=r"triton\.jit"):
        hd.kernel(scale.fn)
    on_host = hd.zeros(8, device=hd.Mesh("x=1/cpu"))
    with pytest.raises(NotImplementedError, match="one device of the driver cuda"):
        hd.kernel(scale)[(1,)](on_host, on_host, 8, 2.0)


@triton.jit(debug=True)
def faulty(x, WHICH: tl.constexpr):
    at = tl.arange(0, 32)
    if WHICH == "out of bounds":
        tl.store(x + at, tl.load(x + at + 100000))
    if WHICH == "race on global memory":
        tl.store(x + 1, tl.program_id(0))
    if WHICH == "too many":
        tl.device_assert(at < 31, "too many")
        tl.store(x, 0)
    if WHICH == "misaligned":
        tl.store((x + 1).to(tl.pointer_type(tl.int64)), 0)


def fault(which):
    with pytest.raises(RuntimeError):
        hd.kernel(faulty)[(2,)](hd.zeros(32, dtype=hd.int32), which).wait()
