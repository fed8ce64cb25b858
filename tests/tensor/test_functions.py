"""hd.function, control flow, variables, the cache, loaded models, and failures."""

import collections
import copy
import dataclasses
import gc
import math
from concurrent.futures import ThreadPoolExecutor

import heddle as hd
import numpy as np
import pytest
from heddle import tflite
from numpy.testing import assert_allclose, assert_array_equal

from tests import tflite_builder
from tests.conftest import ROOT

A = np.arange(15, dtype=np.float32).reshape(5, 3)


@pytest.fixture
def mesh():
    return hd.Mesh({"x": 2, "y": 2})


@pytest.fixture
def rows(mesh):
    return hd.Layout(mesh, ["x", None])


@pytest.fixture
def x(rows):
    return hd.distribute(A, rows)


def misses(call, *arguments):
    before = hd.stats()
    call(*arguments)
    return (hd.stats() - before).misses


def test_operations_are_keyed_by_all_but_the_values_of_scalars(x, mesh):
    hd.clear_cache()
    assert [misses(hd.multiply, x, rate) for rate in (0.1, 0.2, 0.3)] == [1, 0, 0]
    assert [misses(lambda i: x[i], row) for row in (0, 3, -1)] == [1, 0, 0]
    assert [misses(hd.reshape, x, shape) for shape in ((3, 5), (15,), (3, 5))] == [1, 1, 0]
    for other in (hd.distribute(A, hd.Layout(mesh, ["y", None])), hd.distribute(A[1:], x.layout)):
        assert misses(hd.multiply, other, 0.1) == 1
    before = hd.stats()
    hd.sum(x, axis=0)
    change = hd.stats() - before
    assert (change.collectives, change.entries) == (1, 1)
    assert change.collective_bytes >= 4 * 3 * 4


def test_numbers_do_not_recompile_unless_python_needs_their_values(x):
    traces = []

    @hd.function
    def step(x, rate, count, width):
        traces.append(isinstance(count, int))
        scale = rate / (1 - 0.9**count)
        y = hd.reshape(x * scale, (width, -1))
        return (y if count % 10 else -y), count + 1

    for rate, count, width, traced in [
        (0.5, 1, 3, 1),
        (0.25, 2, 3, 1),
        (0.5, 10, 3, 2),
        (0.1, 20, 3, 2),
        (0.5, 3, 5, 3),
        (0.7, 4, 3, 3),
    ]:
        y, following = step(x, rate, count, width)
        sign = 1 if count % 10 else -1
        assert_allclose(y.numpy(), sign * A.reshape(width, -1) * rate / (1 - 0.9**count), 1e-6)
        assert (following, traces) == (count + 1, [True] * traced)
    with pytest.raises(ZeroDivisionError):
        step(x, 0.5, 0, 3)

    rooted = hd.function(lambda x, n: x * math.sqrt(n))
    assert [rooted(x, n).numpy()[0, 1] for n in (4.0, 9.0)] == [2, 3]
    narrow = hd.function(lambda x, n: x.astype(hd.uint8) + n)
    assert narrow(x, 3).numpy()[0, 1] == 4
    with pytest.raises(RuntimeError, match="does not fit uint8"):
        narrow(x, 300).wait()


def test_nests_constants_and_methods(x):
    Pair = collections.namedtuple("Pair", "first second")

    @dataclasses.dataclass(frozen=True)
    class Batch:
        data: hd.Tensor
        mode: str

    class Layer:
        offset = x + 1

        @hd.function
        def __call__(self, batch, *, extra):
            y = hd.function(hd.add)(batch.data, self.offset)
            return {"y": Pair(y if batch.mode == "plus" else -y, extra), "none": None, "x": x}

    layer = Layer()
    for mode, sign in (("plus", 1), ("minus", -1)):
        result = layer(Batch(x, mode), extra=[np.int32([1, 2]), "text"])
        assert_array_equal(result["y"].first.numpy(), sign * (2 * A + 1))
        assert (result["y"].second[0].tolist(), result["y"].second[1]) == ([1, 2], "text")
        assert result["none"] is None
        assert_array_equal(result["x"].numpy(), A)
    with pytest.raises(TypeError, match="neither a tensor nor hashable"):
        layer(Batch(x, {1}), extra=0)


def test_a_function_takes_its_entries_with_it(x):
    function = hd.function(lambda x: x + 1)
    assert [misses(function, x), misses(function, x)] == [1, 0]
    gc.collect()  # Earlier tests' functions go first.
    before = hd.stats().entries
    del function
    gc.collect()
    assert hd.stats().entries == before - 1


def test_misuse_of_symbolic_tensors(x):
    leaked = []
    hd.function(lambda x: leaked.append(x * 2))(x)
    assert repr(leaked[0]) == "Tensor(float32[5, 3], symbolic)"
    for use in (lambda: leaked[0] + 1, hd.function(lambda: leaked[0] + 1)):
        with pytest.raises(ValueError, match="outside the trace that made it"):
            use()
    with pytest.raises(ValueError, match="no values while a function is traced"):
        hd.function(lambda x: x if hd.sum(x) > 0 else -x)(x)
    with pytest.raises(ValueError, match=r"nonzero: .*no values"):
        hd.function(hd.nonzero)(x)
    found = hd.function(lambda x: hd.nonzero(x > 12, size=3))(x)
    assert [part.tolist() for part in found] == [[4, 4, 0], [1, 2, 0]]


@pytest.mark.parametrize("wrap", [hd.function, lambda f: f], ids=["compiled", "eager"])
def test_control_flow(x, wrap):
    calls = hd.Variable(hd.zeros((), dtype=hd.int32, device=x.mesh))

    @wrap
    def collatz(x, start):
        def odd(n):
            calls.assign_add(1)
            return {"n": 3 * n + 1, "scale": 2.0}

        def step(state):
            n, y = state
            after = hd.cond(n % 2 == 1, odd, lambda n: {"scale": 1.0, "n": n // 2}, n)
            return after["n"], y * after["scale"]

        _, y = hd.while_loop(lambda state: state[0] != 1, step, (start, x))
        return hd.for_loop(1, start, lambda i, total: total + y[i % 5], hd.zeros_like(x[0]))

    assert_array_equal(collatz(x, 3).numpy(), 4 * (A[1] + A[2]))
    assert_array_equal(collatz(x, 1).numpy(), np.zeros(3))
    assert_array_equal(collatz(x, 5).numpy(), 2 * A[1:].sum(0))
    assert calls.item() == 3


def test_control_flow_refusals_leave_the_trace_usable(x):
    def fails():
        raise KeyError("in a branch")

    @hd.function
    def attempts(x):
        holds = hd.sum(x) > 0
        with pytest.raises(
            ValueError,
            match=r"cond: .*float32\[5, 3\].*float32\[3\]|cond: .*float32\[3\].*float32\[5, 3\]",
        ):
            hd.cond(holds, lambda: x, lambda: x[0])
        with pytest.raises(ValueError, match="different structures"):
            hd.cond(holds, lambda: x, lambda: (x, x))
        with pytest.raises(ValueError, match="the loop carries"):
            hd.while_loop(lambda y: holds, lambda y: y[1:], x)
        with pytest.raises(ValueError, match="not one element"):
            hd.cond(x > 0, lambda: x, lambda: x)
        with pytest.raises(KeyError):
            hd.cond(holds, lambda: x, fails)
        return x + 1

    assert_array_equal(attempts(x).numpy(), A + 1)


def test_several_meshes_in_one_function(x):
    far = hd.Layout(hd.Mesh({"z": 3}, devices=[4, 5, 6]), [None, "z"])
    w = hd.distribute(A.T, far)

    @hd.function
    def there_and_back(x, w):
        skipped = x + 1
        y = hd.relayout(skipped, far) @ w
        return hd.copy_to_mesh(y, x.mesh) @ skipped, y

    back, y = there_and_back(x, w)
    assert (back.mesh, y.mesh) == (x.mesh, far.mesh)
    assert_array_equal(back.numpy(), (A + 1) @ A.T @ (A + 1))
    assert misses(there_and_back, x, w) == 0
    with pytest.raises(NotImplementedError, match="outside it"):
        hd.function(
            lambda x: hd.for_loop(
                0, 2, lambda i, y: hd.copy_to_mesh(hd.relayout(y, far), x.mesh), x
            )
        )(x)


def test_a_later_stretch_on_a_mesh_repeats_no_work(x):
    far = hd.Mesh({"z": 1}, devices=[4])

    def network(x):
        for _ in range(4):
            x = x - hd.mean(x, axis=0)
            x = x + hd.copy_to_mesh(hd.sin(hd.copy_to_mesh(x, far)), x.mesh)
        return x

    def run(function):
        before = hd.stats()
        return function(x).numpy(), (hd.stats() - before).collectives

    (got, collectives), (want, eagerly) = run(hd.function(network)), run(network)
    assert_allclose(got, want, 1e-5, 1e-5)
    assert collectives == eagerly


def test_branches_that_assign_are_traced_once():
    totals, traced = [hd.Variable(np.float32(0)) for _ in range(6)], []

    def add(case):
        traced.append(case)
        totals[case].assign_add(case + 1)

    def choose(case, first=0):
        if first < len(totals):
            hd.cond(case == first, lambda: add(first), lambda: choose(case, first + 1))

    step = hd.function(choose)
    for case in (4, 0, 4, 9):
        step(hd.asarray(case))
    assert ([float(total) for total in totals], traced) == ([1, 0, 0, 0, 10, 0], [*range(6)])


def test_variables_keep_their_layout(x, mesh, rows):
    columns = hd.Layout(mesh, [None, "y"])
    v = hd.Variable(A, columns)
    same, old = v, v.read()
    v += x
    assert v is same
    assert v.layout == columns
    assert_array_equal(v.numpy(), 2 * A)
    assert_array_equal(old.numpy(), A)
    assert v.assign(np.ones((5, 3))).dtype == hd.float32
    assert v.assign(7).numpy()[4, 2] == 7
    with pytest.raises(ValueError, match=r"float32\[5, 3\] cannot take .*\[3\]"):
        v.assign(x[0])

    late, count = hd.Variable(), hd.Variable(0)
    with pytest.raises(ValueError, match="before it has a value"):
        late + 1

    @hd.function
    def accumulate(total, x):
        late.assign(x)
        count.assign_add(1)
        total -= late
        return total

    assert_array_equal(accumulate(v, x).numpy(), 7 - A)
    accumulate(v, hd.relayout(x, columns))
    accumulate(v, x)
    assert (late.layout, v.layout, count.item()) == (rows, columns, 3)
    assert_array_equal(v.numpy(), 7 - 3 * A)
    with pytest.raises(ValueError, match="made inside a function"):
        hd.function(hd.Variable)(x)


@pytest.mark.parametrize(
    ("key", "value"),
    [(1, 7), ((slice(None, None, -2), 0), [1, 2, 3]), (A > 6, -1.5), (([4, 0], [1, 2]), [8, 9])],
)
def test_a_part_of_a_variable_is_assigned(x, rows, key, value):
    v, wanted = hd.Variable(x), A.copy()
    v[key] = wanted[key] = value
    assert_array_equal(v.numpy(), wanted)
    assert v.layout == rows
    x[key] = value
    assert_array_equal(x.numpy(), wanted)


def test_a_function_assigns_a_part_of_a_variable(x):
    v = hd.Variable(hd.zeros_like(x))

    @hd.function
    def store(place, row):
        v[place] = row

    for place in (1, 3):
        store(place, x[place])
    assert_array_equal(v.numpy(), A * np.array([0, 1, 0, 1, 0])[:, None])


def test_a_copy_of_a_variable_changes_apart_from_it(x):
    state = {"tensor": x, "variable": hd.Variable(x)}
    other = copy.deepcopy(state)
    other["variable"] += other["tensor"]
    assert_array_equal(state["variable"].numpy(), A)
    assert_array_equal(other["variable"].numpy(), 2 * A)


def test_a_defaultdict_keeps_its_factory(x):
    scale = hd.function(lambda given: given["x"] * given["absent"])
    assert_array_equal(scale(collections.defaultdict(lambda: 2, x=x)).numpy(), 2 * A)


def test_every_augmented_operator_assigns():
    v = same = hd.Variable(np.array([7, 9], np.int8))
    v //= 2
    v <<= 2
    v %= 7
    v ^= 1
    assert v is same
    assert v.tolist() == [4, 3]
    with pytest.raises(OverflowError, match="300"):
        v.assign([300, 0])


def test_a_float64_variable_takes_a_list_in_full():
    assert hd.Variable(np.zeros(2)).assign([0.1, 1e300]).tolist() == [0.1, 1e300]


def test_empty_tensors_and_bad_indices_leave_later_work_unharmed(x, mesh):
    empty = hd.distribute(np.zeros((0, 3), np.float32), x.layout)
    assert_array_equal(hd.sum(empty @ x.T, axis=0).numpy(), np.zeros(5))
    assert hd.take(empty, [], axis=0).numpy().shape == (0, 3)

    bad = hd.take(x, hd.distribute([0, 1, 2, 5], hd.Layout(mesh, [("x", "y")])), axis=0)
    downstream, good = bad + 1, x + 1
    for failed in (downstream, bad):
        with pytest.raises(RuntimeError, match=r"device \d.*take: an index is out of range"):
            failed.numpy()
    assert "failed" in repr(bad)
    assert_array_equal(good.numpy(), A + 1)
    hd.wait()

    with pytest.raises(ValueError, match="cannot take elements of the empty"):
        hd.take(empty, [0], axis=0)
    hd.take(x, [-6], axis=0)
    with pytest.raises(RuntimeError, match="out of range for dimension 0, of size 5"):
        hd.wait()
    hd.wait()


@pytest.mark.parametrize("size", [4, 1 << 17], ids=["at once", "queued"])
def test_a_failed_update_leaves_a_variable_its_value_and_is_told_once(mesh, size):
    v = hd.Variable(np.ones(size, np.float32), hd.Layout(mesh, ["x"]))
    step = hd.function(lambda i: v.assign_add(v[i])[0])
    with pytest.raises(RuntimeError, match="out of range"):
        step(size).wait()
    assert step(0).item() == 2
    step(size)
    after = step(0)
    with pytest.raises(RuntimeError, match=r"an earlier update of a variable failed.*out of range"):
        after.item()
    assert after.item() == 4
    hd.wait()


def test_endless_work_is_asynchronous_and_can_be_cancelled(x):
    forever = hd.function(lambda x: hd.while_loop(lambda y: hd.sum(y) >= 0, hd.abs, x))
    hd.wait(forever(-x), x + 1)
    running = forever(x)
    queued = x + 1
    assert not running.is_ready()
    assert not queued.is_ready()
    hd.cancel()
    for tensor in (running, queued):
        with pytest.raises(RuntimeError, match="cancel"):
            tensor.wait()
    assert_array_equal((x + 1).numpy(), A + 1)


def test_threads_share_the_context(rows):
    def work(seed):
        total = hd.distribute(np.full((400 if seed % 2 else 4, 100), seed, np.float32), rows)
        for _ in range(300):
            total = total + 1
        return hd.max(total).item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [300, 301, 302, 303]


def test_a_loaded_model_is_a_function(mesh):
    path = ROOT / "examples/digits/digits.tflite"
    model = hd.load(path)
    (port,) = model.inputs
    image = np.random.default_rng(0).random([abs(extent) for extent in port.shape], np.float32)
    interpreter = tflite.Interpreter(str(path))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image)
    interpreter.invoke()
    want = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])

    x = hd.distribute(image, hd.Layout(mesh, [None, "x", "y", None][: image.ndim]))
    assert_allclose(model(x).numpy(), want, atol=1e-5)
    assert misses(lambda: model(**{port.name: x})) == 0
    assert_allclose(model(hd.asarray(image)).numpy(), want, atol=1e-5)
    assert_allclose(hd.function(lambda x: model(x / 2) + 1)(x * 2).numpy(), want + 1, atol=1e-5)

    with pytest.raises(ValueError, match="must be float32"):
        model(x.astype(hd.float64))
    with pytest.raises(FileNotFoundError, match="no signature 'other'"):
        hd.load(path, "other")
    frozen = hd.function(hd.grad(lambda x: hd.sum(x) * hd.sum(model(hd.stop_gradient(x)))))
    assert_allclose(frozen(x).numpy(), np.full(image.shape, want.sum()), 1e-5)


def test_a_loaded_model_takes_other_shapes(tmp_path, rows):
    source = tflite_builder.Model()
    graph = source.main
    a = graph.input([1, 3], "float32", name="a", signature=[-1, 3])
    graph.output(graph.op("NEG", [a], graph.tensor("float32")))
    graph.output(graph.op("SQUARE", [a], graph.tensor("float32")))
    (tmp_path / "model.tflite").write_bytes(source.serialize())
    negated, squared = hd.load(tmp_path / "model.tflite")(hd.distribute(A, rows))
    assert negated.layout == rows
    assert_array_equal([negated.numpy(), squared.numpy()], [-A, A * A])
