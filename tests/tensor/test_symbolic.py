"""One symbolic module serves many shapes, and gives what each one's static module would."""

import zlib

import heddle as hd
import numpy as np
import pytest
from heddle import nn
from numpy.testing import assert_allclose, assert_array_equal

from tests.tensor.support import BFLOAT16, EXAMPLES, TOLERANCE, widened

LENGTHS = [*range(2, 14), 15, 16, 17, 31, 64, 65, 129, 300]


@pytest.fixture(autouse=True)
def no_earlier_shapes():
    hd.clear_cache()


def compilations(call, *arguments):
    before = hd.stats()
    hd.wait(call(*arguments))  # A large operation whose result nobody keeps is never run.
    return (hd.stats() - before).misses


def ramp(*shape):
    return (np.arange(np.prod(shape), dtype="f") % 13 / 4).reshape(shape)


OPERATIONS = {
    "add": lambda xp, x: x + x,
    "mean": lambda xp, x: xp.mean(x, axis=0),
    "transpose": lambda xp, x: x.T,
    "matmul": lambda xp, x: x @ xp.ones((6, 3), dtype=xp.float32, device=x.device),
    "reshape": lambda xp, x: xp.reshape(x, (x.shape[0], 2, 3)),
    "slice": lambda xp, x: x[-2:, 1:4],
    "take": lambda xp, x: xp.take(x, [-1, 0], axis=0),
    "concat": lambda xp, x: xp.concatenate([x, x]) if xp is np else xp.concat([x, x]),
    "arange": lambda xp, x: xp.arange(x.shape[0]),
    "sort": lambda xp, x: xp.sort(x, axis=0),
}


@pytest.mark.parametrize("layout", [None, "x,-"])
def test_twenty_lengths_compile_each_operation_twice(layout):
    for name, operation in OPERATIONS.items():
        before = hd.stats()
        for length in LENGTHS:
            host = ramp(length, 6)
            x = hd.asarray(host, layout=layout and hd.Layout(hd.Mesh("x=2"), layout))
            assert_allclose(operation(hd, x).numpy(), operation(np, host), 1e-6)
        # One more for the ones, and for a slice that moves nothing at the first length.
        assert (hd.stats() - before).misses <= 2 + (name in ("matmul", layout and "slice")), name


@pytest.mark.parametrize("wrap", [hd.function, lambda step: step])
def test_twenty_lengths_compile_a_training_step_twice(wrap):
    table = ramp(11, 8) / 4

    def loss(table, tokens):
        x = hd.embedding(table, tokens[:, :-1])
        x = x + hd.sin(hd.arange(x.shape[1], dtype=hd.float32))[:, None] / x.shape[1]
        x = nn.attention(x, x, nn.gelu(nn.rms_norm(x)), causal=True)
        return hd.mean(nn.cross_entropy(x @ table.T, tokens[:, 1:]))

    step, weights = wrap(hd.grad(loss)), hd.asarray(table)
    batches = [hd.asarray(ramp(3, length + 1).astype("i")) for length in LENGTHS]
    counts = [compilations(step, weights, batch) for batch in batches]
    assert counts[2:] == [0] * 18 and (wrap is not hd.function or counts[:2] == [1, 1])
    symbolic = step(weights, batches[-1]).numpy()
    hd.clear_cache()
    assert_allclose(symbolic, step(weights, batches[-1]).numpy(), 1e-4, 1e-6)


def test_sizes_that_only_happened_to_agree_are_told_apart():
    @hd.function
    def odd(x):
        rows, columns = x.shape
        return x[rows - 2 :, : min(columns, 5)] * (rows % 3 + 1) + columns

    for shape in [(3, 3), (4, 4), (5, 5), (6, 6), (6, 9), (9, 4), (1, 7), (7, 1), (0, 3), (8, 8)]:
        host = ramp(*shape)
        assert_array_equal(odd(hd.asarray(host)).numpy(), odd.__wrapped__(host))


def test_a_failed_check_names_the_size_of_its_own_call():
    for length in (3, 4, 5, 6):
        with pytest.raises(RuntimeError, match=f"take: .* dimension 0, of size {length}$"):
            hd.take(hd.ones(length), [0, length], axis=0).wait()


def test_a_shape_that_does_much_work_gets_a_static_module():
    operands = [hd.ones((rows, 1 << 12)) for rows in (2, 3, 500)]

    def negate(x):
        hd.negative(x).wait()

    assert [compilations(negate, x) for x in operands] == [1, 1, 0]
    counts = [compilations(negate, operands[2]) for _ in range(100)]
    assert sum(counts) == 1 and not any(counts[:10])
    assert_array_equal(hd.negative(operands[2]).numpy(), -1)


LONG_SUMS = {
    "all": hd.sum,
    "columns": lambda x: hd.sum(x, axis=0) * 2,
    "scan": lambda x: hd.cumulative_sum(x, axis=0)[-1] * 2,
    "product": lambda x: x.T @ hd.ones_like(x) * 2,
}


@pytest.mark.parametrize("name", LONG_SUMS)
def test_a_long_symbolic_sum_keeps_its_digits(name):
    total = hd.function(LONG_SUMS[name])
    operands = [hd.full((rows, 2), 0.1) for rows in (3, 4, 2_000_000)]
    assert [compilations(total, x) for x in operands] == [1, 1, 0]
    assert_allclose(total(operands[2]).numpy(), 400_000, 1e-5)


def test_variables_of_many_lengths_are_updated_in_place():
    for length in (4, 5, 6, 7):
        cache = hd.Variable(hd.zeros((length, 32)))
        address = cache.numpy().ctypes.data
        cache[length - 2] = 1.0
        assert (cache.numpy().ctypes.data, float(hd.sum(cache[-2]))) == (address, 32)


def positions(x, axis):
    return hd.argsort(x, axis=axis) % 2 - 1


# Each takes [a, b, c], where any of the three may vary.
PROGRAMS = {
    "broadcast": lambda x: hd.tanh(x) * x[:, :1] + x[0, 0],
    "sum": lambda x: hd.sum(x, axis=(0, 2)) + hd.sum(x),
    "statistics": lambda x: hd.var(x, axis=1, correction=1) + hd.mean(x, axis=1),
    "extremes": lambda x: hd.max(x, axis=-1) - hd.min(x, axis=(1, 2))[:, None],
    "argmax": lambda x: x + hd.argmax(x, axis=1, keepdims=True) + hd.argmin(x),
    "prod": lambda x: hd.prod(x / 2, axis=1),
    "scan": lambda x: hd.cumulative_sum(x, axis=1, include_initial=True),
    "diff": lambda x: hd.diff(x, axis=2),
    "merge": lambda x: hd.reshape(hd.permute_dims(x, (1, 0, 2)), (-1, x.shape[2])),
    "regroup": lambda x: hd.reshape(x * 2, x.shape[::-1]) * 2,
    "slices": lambda x: x[::-1, 1:, ::-1] + x[:, :-1],
    "strides": lambda x: hd.concat([x, x], axis=2)[:, :, 1::2],
    "roll": lambda x: hd.roll(x, (1, -1), axis=(0, 2)),
    "pad": lambda x: hd.pad(x, [(0, 1), (x.shape[0], 0), (2, x.shape[2])], constant_values=3),
    "tile": lambda x: hd.tile(hd.repeat(x, 2, axis=1), (2, 1, 3)),
    "stack": lambda x: hd.stack([x, hd.tril(x), hd.flip(x, axis=1)], axis=2),
    "take": lambda x: hd.take(x, positions(x[0], 0), axis=2),
    "take_along_axis": lambda x: hd.take_along_axis(x, positions(x, 1), axis=1),
    "scatter": lambda x: hd.scatter_along_axis(x, positions(x, 0), x, axis=0, combine="add"),
    "sort": lambda x: hd.sort(x, axis=1) + hd.top_k(x, 2, axis=1)[0][:, 1:],
    "matmul": lambda x: x @ x[0].T,
    "batches": lambda x: x.mT @ x,
    "einsum": lambda x: hd.einsum("abc,abd->cd", x, x),
    "creation": lambda x: x * hd.eye(*x.shape[1:]) + hd.linspace(0, 1, x.shape[2]),
    "random": lambda x: hd.random.dropout(5, x, 0.5) + hd.random.uniform(7, x.shape),
    "activations": lambda x: nn.gelu(x) + nn.silu(x) + nn.relu(x) + nn.sigmoid(x),
    "softmax": lambda x: nn.softmax(x) + nn.log_softmax(x, axis=1),
    "cross_entropy": lambda x: nn.cross_entropy(x, positions(x[:, :, 0], 0) + 1),
    "norms": lambda x: nn.layer_norm(x, x[0, 0], x[0, 1]) + nn.rms_norm(x, axis=(0, 1)),
    "group_norm": lambda x: nn.group_norm(hd.concat([x, x * x], axis=2), 2),
    "attention": lambda x: nn.attention(x, x[:1], x, causal=True),
    "masked": lambda x: nn.attention(x, x, x, mask=x[:, None, :, 0] > -1),
    "conv": lambda x: nn.conv(x, x[:2].mT, padding="same"),
    "strided": lambda x: nn.conv(x[None], hd.stack([x[:2].mT] * 3), stride=2, padding=3),
    "max_pool": lambda x: nn.max_pool(x, 3, stride=2, padding=2),
    "average_pool": lambda x: nn.average_pool(hd.tile(x, (1, 2, 1)), 3, stride=2, padding="same"),
    "branch": lambda x: hd.cond(x[0, 0, 0] > 9, lambda: x * x.shape[0], lambda: x / x.shape[1]),
    "loop": lambda x: hd.for_loop(0, 3, lambda i, y: hd.tanh(y) + hd.mean(y, axis=1)[:, None], x),
}
LAYOUTS = [None, None, None, "x,-,-", "-,x,y", "y,-,x"]


@pytest.mark.parametrize("turn", range(EXAMPLES or 1))
@pytest.mark.parametrize("name", PROGRAMS)
def test_symbolic_modules_agree_with_static_ones(name, turn):
    rng = np.random.default_rng([zlib.crc32(name.encode()), turn])
    dtype = [hd.float32, hd.float32, hd.float64, BFLOAT16][rng.integers(4)]
    layout = LAYOUTS[rng.integers(len(LAYOUTS))]
    layout = layout and hd.Layout(hd.Mesh("x=2,y=2"), layout)
    varies = rng.permutation([True, *(rng.random(2) < 0.6)])

    def operand(shape, extreme=False):
        host = rng.integers(-24, 25, np.where(varies, shape, (4, 6, 8))) / 8
        if extreme:
            host.flat[rng.integers(host.size, size=2)] = rng.choice([np.inf, -np.inf, np.nan], 2)
        return hd.asarray(host.astype(dtype), layout=layout)

    @hd.function
    def run(x):
        y = PROGRAMS[name](x)
        return y, hd.grad(lambda x: hd.sum(PROGRAMS[name](x) * hd.cos(hd.stop_gradient(y))))(x)

    run(operand((5, 7, 9))), run(operand((10, 3, 19)))
    shape = rng.choice([3, 4, 8, 11, 17, 33, 70], 3, replace=False)
    operands = [operand(shape), operand(shape, extreme=True)]
    before = hd.stats()
    symbolic = [run(x) for x in operands]
    # A mesh keeps static modules where the symbolic one would communicate more.
    assert layout or (hd.stats() - before).misses == 0
    hd.clear_cache()
    for x, results in zip(operands, symbolic, strict=True):
        for got, want in zip(results, run(x), strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            got, want = widened(got.numpy()), widened(want.numpy())
            tolerance = TOLERANCE[dtype]
            assert_allclose(
                got,
                want,
                tolerance,
                8 * tolerance * np.max(np.abs(want), where=np.isfinite(want), initial=1),
            )
