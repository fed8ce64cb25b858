"""A variable is updated in its own memory, and nobody can tell."""

import threading

import heddle as hd
import numpy as np
import pytest


def addresses(variable):
    return [piece.numpy().ctypes.data for piece in hd.unpack(variable)]


def put(variable, index, value):
    variable[:, index] = value


WAYS = {"eager": put, "function": hd.function(put)}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("layout", [None, "x,-,-", "-,x,-"])
def test_writing_a_row_keeps_the_memory(way, layout):
    want = np.zeros((4, 64, 32), "f")
    cache = hd.Variable(want, layout and hd.Layout(hd.Mesh("x=2"), layout))
    before = addresses(cache)
    for step in (3, 40, -1, 3):
        want[:, step] += 1
        WAYS[way](cache, step, float(want[0, step, 0]))
        assert addresses(cache) == before
    np.testing.assert_array_equal(cache.numpy(), want)


READS = {
    "tensor": lambda v: v.read(),
    "array": lambda v: v.numpy(),
    "dlpack": np.from_dlpack,
    "piece": lambda v: hd.unpack(v)[0].numpy(),
    "stop_gradient": hd.stop_gradient,
    "queued": lambda v: v + 0,
    "variable": hd.Variable,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("read", READS)
def test_what_was_read_keeps_its_value(way, read):
    cache = hd.Variable(hd.zeros((4, 4096, 8)))
    WAYS[way](cache, 0, 1.0)
    kept = READS[read](cache)
    WAYS[way](cache, 1, 2.0)
    assert [float(hd.sum(cache)), np.asarray(kept).sum()] == [96, 32]


@pytest.mark.parametrize("layout", [None, "x,-"])
def test_a_failure_after_a_write_leaves_every_variable_as_it_was(layout):
    layout = layout and hd.Layout(hd.Mesh("x=2"), layout)
    first, second = (hd.Variable(np.zeros((8, 8), "f"), layout) for _ in range(2))

    @hd.function
    def step(i, j):
        first[i] = 1.0
        second[j] = 2.0

    @hd.function
    def chase(i):
        first[i] = 100.0
        return second[hd.astype(first[i, 0], hd.int32)]

    step(0, 7)
    for failing in (lambda: step(1, 8), lambda: chase(2)):
        failing()
        with pytest.raises(RuntimeError, match="out of range"):
            hd.wait()
        assert [float(hd.sum(first)), float(hd.sum(second))] == [8, 16]


def test_a_reader_in_another_thread_sees_whole_updates_that_then_stay():
    cache, seen = hd.Variable(hd.zeros((2, 512, 64))), []

    def read():
        for _ in range(200):
            value = cache.read()
            seen.append((float(hd.sum(value)), float(hd.sum(value))))

    reader = threading.Thread(target=read)
    reader.start()
    for step in range(400):
        put(cache, step, 1.0)
    reader.join()
    assert all(first == again and first % 128 == 0 for first, again in seen)


@pytest.mark.parametrize("seed", range(12))
def test_random_subscripts_assign_as_in_numpy(seed):
    rng = np.random.default_rng(seed)
    want = rng.normal(size=(4, 5, 6)).astype("f")
    variable = hd.Variable(want)
    choices = [slice(None), slice(None), slice(1, 3), slice(None, None, -2), 2, np.int32([3, 0])]
    key = [choices[rng.integers(len(choices))] for _ in range(rng.integers(4))]
    key.insert(rng.integers(len(key) + 1), [None, ...][seed % 2])
    values = rng.normal(size=want[tuple(key)].shape[seed % 3 :]).astype("f")
    want[tuple(key)] = values
    variable[tuple(key)] = hd.asarray(values)
    np.testing.assert_array_equal(variable.numpy(), want)


def test_gradients_of_many_rows_and_slices_add_up():
    def loss(x):
        return sum(hd.sum(x[i] * i) + hd.sum(x[i : i + 2, 1:3]) for i in range(0, 30, 3))

    want = np.zeros((32, 4), "f")
    for i in range(0, 30, 3):
        want[i] += i
        want[i : i + 2, 1:3] += 1
    np.testing.assert_array_equal(hd.function(hd.grad(loss))(hd.ones((32, 4))).numpy(), want)


# Each gives the next values of two matrices, and says which of them can keep their memory.
UPDATES = {
    "moments": (lambda xp, a, b, x: (a + x.T @ x, b - (a + x.T @ x) * 2), [True, True]),
    "maps": (lambda xp, a, b, x: (a * 2 + x[0], xp.abs(b - a)), [True, True]),
    "product": (lambda xp, a, b, x: (a - x.T @ (x @ a), b + 1), [True, True]),
    "swap": (lambda xp, a, b, x: (b + 1, a + 2), None),
    "turned": (lambda xp, a, b, x: (a + a.T, b + xp.flip(b, axis=0)), [False, False]),
    "first row": (lambda xp, a, b, x: (a - a[0], b + xp.sum(b, axis=0)), [True, True]),
    "squared": (lambda xp, a, b, x: (a @ a, b + a @ b), None),
}


@pytest.mark.parametrize("side", [67, 131])  # Tiles that overlap would cover 131 rows.
@pytest.mark.parametrize("name", UPDATES)
def test_a_function_overwrites_what_it_reads_in_step(name, side):
    rule, stay = UPDATES[name]
    rng = np.random.default_rng(side)
    a, b, x = (rng.integers(-1, 2, (rows, side)).astype("f") for rows in (side, side, 9))
    variables = [hd.Variable(a), hd.Variable(b)]

    @hd.function
    def step(x):
        for variable, value in zip(variables, rule(hd, *variables, x), strict=True):
            variable.assign(value)

    before = [addresses(variable) for variable in variables]
    step(hd.asarray(x))
    assert stay in (None, [addresses(v) == old for v, old in zip(variables, before, strict=True)])
    kept, once = [variable.read() for variable in variables], rule(np, a, b, x)
    step(hd.asarray(x))
    for got, want in zip(kept + variables, once + rule(np, *once, x), strict=True):
        np.testing.assert_array_equal(got.numpy(), want)


@pytest.mark.parametrize("options", [{}, {"clip_norm": 1.0, "accumulate": True}])
def test_a_training_step_needs_no_second_copy_and_fails_as_a_whole(options):
    model = hd.nn.Sequential(hd.nn.Embedding(0, 80, 64), hd.nn.Linear(1, 64, 80, bias=False))
    optimizer = hd.optim.AdamW(model, **options)
    large = hd.tree.leaves((model, optimizer.state["mean"], optimizer.state["square"]))

    @hd.function
    def step(ids, labels):
        loss = hd.grad(lambda m: hd.nn.cross_entropy(m(ids), labels, reduction="mean"))
        optimizer.update(loss(model))

    before = list(map(addresses, large))
    step(np.arange(16), np.arange(16))
    assert list(map(addresses, large)) == before
    values = [x.tolist() for x in large]
    step(np.arange(16), np.arange(16) + 70)
    with pytest.raises(RuntimeError, match="a label lies outside"):
        hd.wait()
    assert [x.tolist() for x in large] == values
