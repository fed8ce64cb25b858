"""Models with state, variables among threads, and copies of borrowed memory."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor

import heddle as hd
import numpy as np
import pytest

from tests.tflite_builder import Model, options


@pytest.fixture
def counter(tmp_path):
    """Its signatures add to one total, multiply it, and set it without giving anything."""
    model = Model()

    def total(graph):
        name = options("VarHandle", container="", sharedName="total")
        return graph.op("VAR_HANDLE", [], graph.tensor("resource"), name)

    start = model.subgraph()
    start.op("ASSIGN_VARIABLE", [total(start), start.constant(np.float32([0]))], [])
    for key, graph in [("Add", model.main), ("Mul", model.subgraph()), ("Set", model.subgraph())]:
        graph.op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=start.index))
        after = x = graph.input([1], name=f"{key}_x")
        if key != "Set":
            before = graph.op("READ_VARIABLE", [total(graph)], graph.tensor("float32", [1]))
            after = graph.op(key.upper(), [before, x], graph.tensor("float32", [1]), options(key))
            graph.output(after)
        graph.op("ASSIGN_VARIABLE", [total(graph), after], [])
        graph.signature(key, {"x": x}, {} if key == "Set" else {"total": after})
    path = tmp_path / "counter.tflite"
    path.write_bytes(model.serialize())
    return path


@pytest.mark.parametrize("wrap", [hd.function, lambda f: f], ids=["compiled", "eager"])
@pytest.mark.parametrize("mesh", [None, "x=2"])
def test_every_call_of_a_model_is_made_in_order(counter, wrap, mesh):
    add, multiply, reset = (hd.load(counter, key) for key in ("Add", "Mul", "Set"))

    @wrap
    def program(x, start):
        if start:
            reset(x * 2)
        add(x)
        middle = multiply(x * 3)
        add(middle)
        return middle

    x = hd.ones(1, device=mesh and hd.Mesh(mesh))
    assert [program(x, start).item() for start in (True, False, False, True)] == [9, 57, 345, 9]
    assert add(x * 0).item() == 18


def test_loading_a_signature_again_begins_a_new_state(counter):
    one = hd.ones(1)
    first = hd.load(counter, "Add")
    hd.load(counter, "Set")(one * 5)
    second, double = hd.load(counter, "Add"), hd.load(counter, "Mul")
    assert [first(one).item(), second(one).item(), double(one * 2).item()] == [6, 1, 2]
    with pytest.raises(ValueError, match="keeps the mesh"):
        hd.load(counter, "Set")(hd.ones(1, device=hd.Mesh("x=2")))


def test_a_call_that_a_function_could_not_make_as_asked_is_refused(counter):
    add, one = hd.load(counter, "Add"), hd.ones(1)
    for body in (
        lambda x: hd.cond(x < 0, lambda: add(x), lambda: x),
        lambda x: hd.for_loop(0, 3, lambda _, s: [add(x), s][1], x),
        lambda x: hd.while_loop(lambda s: add(x) < s, lambda s: s, x),
    ):
        with pytest.raises(NotImplementedError, match="inside a branch or a loop"):
            hd.function(body)(one)
    with pytest.raises(NotImplementedError, match="load it outside"):
        hd.function(lambda x: hd.load(counter, "Add")(x))(one)
    assert add(one).item() == 1


@pytest.mark.parametrize("size", [4, 1 << 16], ids=["at once", "queued"])
def test_threads_lose_no_update(size):
    first, second = (hd.Variable(np.zeros(size, np.float32)) for _ in range(2))
    marks = hd.Variable(np.zeros(400, np.int32))
    forward = hd.function(lambda: (first.assign_add(1), second.assign_add(1)))
    backward = hd.function(lambda: (second.assign_add(1), first.assign_add(1)))

    def work(thread):
        for step in range(100):
            first.assign_add(2)
            first.assign_sub(1)
            second.__iadd__(1)
            (forward if thread % 2 else backward)()
            marks[4 * step + thread] = 1

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert [first[0].item(), second[-1].item(), hd.sum(marks).item()] == [800, 800, 400]


def test_a_part_is_assigned_from_a_value_with_leading_ones():
    v = hd.Variable(np.zeros((2, 3), np.float32))
    v[1] = hd.ones((1, 1, 3))
    v[0, 0] = hd.full((1,), 5.0)
    assert v.tolist() == [[5, 0, 0], [1, 1, 1]]
    with pytest.raises(ValueError, match="broadcast"):
        v[0] = hd.ones((2, 3))


COPIES = {
    "asarray": lambda x: hd.asarray(x, copy=True),
    "conversion": lambda x: hd.asarray(x, dtype=hd.float64, copy=True),
    "from_dlpack": lambda x: hd.from_dlpack(x, copy=True),
    "astype": lambda x: hd.astype(x, x.dtype),
    "method": lambda x: x.astype(x.dtype),
    "reshape": lambda x: hd.reshape(x, x.shape, copy=True),
    "distribute": lambda x: hd.distribute(x, x.layout),
    "copy_to_mesh": lambda x: hd.copy_to_mesh(x, x.mesh),
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "variable": hd.Variable,
    "assignment": lambda x: hd.Variable(hd.zeros_like(x)).assign(x),
}


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_of_borrowed_memory_does_not_follow_it(how):
    array = np.ones(1 << 17, np.float32)
    copied = COPIES[how](hd.from_dlpack(array, copy=False))
    array[:] = 7
    assert set(copied.tolist()) == {1}


def test_a_copy_that_is_asked_for_has_its_own_memory():
    x = hd.ones(8)
    for copied in (hd.asarray(x, copy=True), hd.astype(x, x.dtype, copy=True)):
        assert not np.shares_memory(copied.numpy(), x.numpy())
    with pytest.raises(ValueError, match="needs a copy"):
        hd.asarray(x, dtype=hd.int8, copy=False)
