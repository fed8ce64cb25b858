"""heddle.tflite beside ai_edge_litert.interpreter: each scenario must go the same way in both."""

import gc
import inspect
import json
import multiprocessing
import threading

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema
from heddle import tflite

from tests import models
from tests.tflite_builder import Model, Quantization, options, sparsity

X = np.float32([[0.1, 0.2, 0.3, 0.4]])
pytestmark = pytest.mark.filterwarnings("ignore:.*experimental_preserve_all_tensors")


def plain(value):
    """A form of `value` whose equality also compares types, and rounds floats."""
    if isinstance(value, dict):
        return [(key, plain(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        items = value.ravel().tolist()
        close = pytest.approx(items, abs=1e-6) if value.dtype.kind == "f" else items
        return type(value), value.dtype, value.shape, Items(items, close)
    return type(value), value


class Items:
    def __init__(self, items, close):
        self.items, self.close = items, close

    def __eq__(self, other):
        return self.items == other.close

    def __repr__(self):
        return repr(self.items)


def make(module, model, **keywords):
    kernels = module.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return module.Interpreter(
        model_content=model.serialize(), experimental_op_resolver_type=kernels, **keywords
    )


def agree(model, scenario, **keywords):
    ours, theirs = (plain(scenario(make(module, model, **keywords))) for module in (tflite, litert))
    assert ours == theirs


def run(interpreter, value):
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], value)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


@pytest.mark.parametrize("name", ["Interpreter", "SignatureRunner"])
def test_it_has_the_same_methods_and_arguments(name):
    for method, theirs in inspect.getmembers(getattr(litert, name), inspect.isfunction):
        if method == "__init__" or not method.startswith("_"):
            wanted = list(inspect.signature(theirs).parameters)
            ours = inspect.signature(getattr(getattr(tflite, name), method))
            assert list(ours.parameters)[: len(wanted)] == wanted


def test_details():
    def scenario(interpreter):
        before = interpreter.get_tensor_details(), interpreter._get_ops_details()
        interpreter.resize_tensor_input(0, [5, 4], strict=True)
        interpreter.allocate_tensors()
        return before, interpreter.get_input_details(), interpreter.get_output_details()

    agree(models.dense(), scenario)


def test_details_of_quantized_and_sparse_weights():
    model = models.identity([2], "int8", Quantization(0.1, 3))
    model.main.constant(np.int8([[1, 2]]), Quantization([0.5, 0.25], 0, axis=1))
    model.main.constant(np.int8([1, -2, 7]), Quantization(0.5), dtype="int4")
    sparse = model.main.constant(np.float32([5]))
    sparse.table.shape = [1, 2]
    segments, indices = schema.Uint8VectorT([0, 1]), schema.Uint8VectorT([1])
    kind = schema.SparseIndexVector.Uint8Vector
    levels = [
        schema.DimensionMetadataT(0, 1),
        schema.DimensionMetadataT(1, 0, kind, segments, kind, indices),
    ]
    sparse.table.sparsity = schema.SparsityParametersT([0, 1], [], levels)
    agree(model, lambda x: (x.get_tensor_details(), x.get_tensor(1), x.get_tensor(sparse.index)))


@pytest.mark.parametrize("is_sparse", [False, True])
def test_an_input_has_the_value_that_the_file_gives_it(is_sparse):
    model = Model()
    graph = model.main
    x = graph.constant(np.float32([5] if is_sparse else [[0, 5]]))
    graph.table.inputs.append(x.index)
    if is_sparse:
        x.table.shape, x.table.sparsity = [1, 2], sparsity(1, [0, 1], [1], (1, 1))
    graph.output(graph.op("DENSIFY" if is_sparse else "NEG", [x], graph.tensor("float32", [1, 2])))

    def scenario(interpreter):
        interpreter.allocate_tensors()
        interpreter.invoke()
        return interpreter.get_tensor(0), interpreter.get_tensor(1)

    agree(model, scenario)


@pytest.mark.parametrize("dtype", ["float16", "float64", "int16", "uint64", "bool", "complex64"])
@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_element_types(dtype, shape):
    value = np.arange(1, 1 + np.prod(shape)).reshape(shape[::-1]).astype(dtype).T
    agree(models.identity(shape, dtype), lambda i: (run(i, value), i.get_input_details()))


@pytest.mark.parametrize("value", [np.array(["é", ""]), np.array([b"a\0", b"b"], object)])
def test_strings(value):
    agree(models.identity([2], "string"), lambda i: (run(i, value), i.get_input_details()))


def test_signatures():
    def scenario(interpreter):
        subtract, negate = map(interpreter.get_signature_runner, ("subtract", "negate"))
        return (
            interpreter.get_signature_list(),
            interpreter.num_subgraphs(),
            subtract(b=np.float32([1, 2]), a=np.float32([5, 5])),
            negate(v=np.int32([1, 2, 3])),
            subtract(a=np.float32([[1], [2], [3]]), b=np.float32([1, 2])),
            negate.get_input_details(),
            negate.get_output_details(),
        )

    agree(models.two_signatures(), scenario)


def held_view(interpreter):
    view = interpreter.tensor(0)()
    interpreter.invoke()
    return view


MISTAKES = {
    "type": lambda i: i.set_tensor(0, X.astype("float64")),
    "rank": lambda i: i.set_tensor(0, X[0]),
    "size": lambda i: i.set_tensor(0, X[:, :2]),
    "index": lambda i: i.get_tensor(99),
    "negative index": lambda i: i.get_tensor(-1),
    "subgraph": lambda i: i.get_tensor_details(3),
    "strict": lambda i: i.resize_tensor_input(0, [1, 8], strict=True),
    "shape of rank two": lambda i: i.resize_tensor_input(0, [[1, 4]]),
    "not allocated": lambda i: (i.resize_tensor_input(0, [2, 4]), i.invoke()),
    "signature": lambda i: i.get_signature_runner("other"),
    "input name": lambda i: i.get_signature_runner()(other=X),
    "view": held_view,
    "no model": lambda i: type(i)(),
    "two models": lambda i: type(i)("a", b"b"),
    "no file": lambda i: type(i)("/no/file"),
    "no FlatBuffer": lambda i: type(i)(model_content=b"x" * 100),
    "threads": lambda i: type(i)("a", num_threads=0),
    "resolver": lambda i: type(i)("a", experimental_op_resolver_type=2),
}


@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)
def test_exception_types(mistake):
    def scenario(interpreter):
        interpreter.allocate_tensors()
        with pytest.raises((ValueError, RuntimeError)) as raised:
            mistake(interpreter)
        return raised.type

    agree(models.dense(), scenario)


def test_an_impossible_resize_can_be_undone():
    def scenario(interpreter):
        interpreter.resize_tensor_input(0, [3])
        with pytest.raises(RuntimeError, match="SUB"):
            interpreter.allocate_tensors()
        return interpreter.get_signature_runner("subtract")(a=X[0, :2], b=X[0, 2:])

    agree(models.two_signatures(), scenario)


def test_views_share_memory_and_keep_it_alive():
    interpreter = make(tflite, models.dense())
    interpreter.allocate_tensors()
    interpreter.tensor(0)()[0] = X[0]
    interpreter.invoke()
    view = interpreter.tensor(2)()
    assert not interpreter.tensor(3)().flags.writeable
    del interpreter
    gc.collect()
    np.testing.assert_allclose(view, np.tanh(X @ models.WEIGHTS.T), atol=1e-6)


def test_intermediates_need_their_option():
    def scenario(interpreter):
        interpreter.resize_tensor_input(0, [2, 4])
        return (
            run(interpreter, np.vstack([X, -X])),
            interpreter.get_tensor(1),
            interpreter.get_output_details(),
        )

    agree(models.dense(), scenario, experimental_preserve_all_tensors=True)
    with pytest.raises(ValueError, match="experimental_preserve_all_tensors"):
        scenario(make(tflite, models.dense()))


def test_a_file_may_be_replaced_but_not_rewritten_while_it_is_open(tmp_path, empty_cache):
    path = models.save(models.dense(), tmp_path / "m.tflite")
    replaced = tflite.Interpreter(path)
    models.save(models.two_signatures(), tmp_path / "new").replace(path)
    assert run(replaced, X).shape == (1, 3)

    rewritten = tflite.Interpreter(path)
    models.save(models.dense(), path)
    with pytest.raises(RuntimeError, match="rewritten while it was open"):
        rewritten.allocate_tensors()


def test_heddle_options(tmp_path):
    trace = tmp_path / "trace.json"
    for _ in range(2):
        run(make(tflite, models.dense(), heddle_options={"trace": trace, "exact": True}), X)
    assert [e["name"] for e in json.loads(trace.read_text())["traceEvents"]].count("Invoke") == 2
    with pytest.raises(ValueError, match="no option 'speed'"):
        make(tflite, models.dense(), heddle_options={"speed": 11})


def test_invoke_releases_the_gil_and_refuses_a_second_thread():
    model = Model()
    graph = model.main
    x = graph.input([256, 256])
    graph.output(graph.op("BATCH_MATMUL", [x, x], graph.tensor("float32"), options("BatchMatMul")))
    interpreter = make(tflite, model)
    interpreter.allocate_tensors()
    stop = threading.Event()

    def keep_invoking():
        while not stop.is_set():
            interpreter.invoke()

    thread = threading.Thread(target=keep_invoking)
    thread.start()
    try:
        # Only with the GIL released can this thread ever run during the other's invoke.
        with pytest.raises(RuntimeError, match="another thread"):
            for _ in range(1_000_000):
                interpreter.get_input_details()
    finally:
        stop.set()
        thread.join()


def test_it_works_in_a_forked_child():
    interpreter = make(tflite, models.dense(), num_threads=2)
    wanted = run(interpreter, X)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_allclose(run(interpreter, -X), -wanted, atol=1e-6)
    )
    child.start()
    child.join()
    assert child.exitcode == 0


def test_a_single_string_is_an_array():
    def scenario(interpreter):
        run(interpreter, np.array(b"text\0\0"))
        return type(interpreter.get_tensor(0)), interpreter.get_tensor(0).item(0)

    agree(models.identity([], "string"), scenario)
