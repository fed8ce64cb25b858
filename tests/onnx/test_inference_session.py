"""heddle.onnx behaves as onnxruntime does, which most of these tests run beside it."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import heddle.onnx
import heddle.onnx.backend
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

from tests.gpu.harness import emulated


def model(text):
    header = '<ir_version: 9, opset_import: ["": 19], producer_name: "test", model_version: 3, '
    return onnx.parser.parse_model(header + 'metadata_props: ["key": "value"]>' + text)


MAIN = model("""
main (float[N, 3] x, int64 k, float[3] bias) => (float[N, 3] y, int64[2, ?] places, int64 twice)
<float[3] bias = {1, 2, 3}> {
  y = Add(x, bias)
  places = NonZero(x)
  twice = Add(k, k)
}""").SerializeToString()
ENDLESS = model("""
endless (float x) => (float y) <bool yes = {1}> {
  y = Loop("", yes, x) <body = body (int64 i, bool go, float a) => (bool on, float b) {
    b = Abs(a)
    on = GreaterOrEqual(b, a)
  }>
}""").SerializeToString()
X = np.float32([[0, 1, 2], [3, 0, 0]])
FEED = {"x": X, "k": np.array(4)}


@pytest.fixture(scope="module", params=[heddle.onnx, onnxruntime], ids=lambda x: x.__name__)
def ort(request):
    return request.param


@pytest.fixture(scope="module")
def session(ort):
    return ort.InferenceSession(MAIN)


def errors(ort):
    return ort.capi.onnxruntime_pybind11_state


def check(outputs, x=X, bias=(1, 2, 3)):
    for got, want in zip(outputs, [x + np.float32(bias), np.nonzero(x), np.array(8)], strict=True):
        np.testing.assert_array_equal(got, np.asarray(want), strict=True)


def test_metadata(session):
    def described(ports):
        return [(port.name, port.type, port.shape) for port in ports]

    assert described(session.get_inputs()) == [
        ("x", "tensor(float)", ["N", 3]),
        ("k", "tensor(int64)", []),
    ]
    assert described(session.get_outputs())[1] == ("places", "tensor(int64)", [2, None])
    assert described(session.get_overridable_initializers()) == [("bias", "tensor(float)", [3])]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.graph_name, meta.version) == ("test", "main", 3)
    assert meta.custom_metadata_map == {"key": "value"}
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_outputs_belong_to_the_caller(session):
    inputs = [X, 1 - X, X[:0], np.tile(X, (40, 1)), X]
    for x, outputs in zip(
        inputs, [session.run(None, FEED | {"x": x}) for x in inputs], strict=True
    ):
        check(outputs, x)


def test_outputs_by_name(session):
    twice, y = session.run(["twice", "y"], FEED)
    assert (twice, y.tolist()) == (8, [[1, 3, 5], [4, 2, 3]])


def test_inputs_in_any_layout(session):
    misaligned = np.frombuffer(b"\0" + X.tobytes(), "float32", offset=1).reshape(2, 3)
    for x in np.asfortranarray(X), np.repeat(X, 2, 1)[:, ::2], misaligned, X.tolist():
        check(session.run(None, FEED | {"x": x}))


def test_an_initializer_is_overridden_for_one_run(session):
    check(session.run(None, FEED | {"bias": np.float32([7, 8, 9])}), bias=(7, 8, 9))
    check(session.run(None, FEED))


@pytest.mark.parametrize(
    ("names", "change", "message"),
    [
        (None, {"x": X.astype("float64")}, "Unexpected input data type"),
        (None, {"x": X.T}, "Got invalid dimensions for input: x"),
        (None, {"x": X[0]}, "for input: x"),
        (None, {"z": X}, "Invalid input name: z"),
        (["z"], {}, "Invalid output name"),
    ],
)
def test_invalid_arguments(ort, session, names, change, message):
    for _ in range(2):
        with pytest.raises(errors(ort).InvalidArgument, match=message):
            session.run(names, FEED | change)
    check(session.run(None, FEED))


def test_a_missing_input(session):
    with pytest.raises(ValueError, match=r"Required inputs \(\['k'\]\) are missing"):
        session.run(None, {"x": X})


def test_files_that_are_no_models(ort, tmp_path):
    with pytest.raises(errors(ort).NoSuchFile):
        ort.InferenceSession(tmp_path / "missing.onnx")
    for contents in b"some text", MAIN[:-40]:
        with pytest.raises(errors(ort).InvalidProtobuf):
            ort.InferenceSession(contents)


def test_a_missing_operator_is_reported_at_once():
    unknown = model("main (float[N] x) => (float[N] y) { y = Unheard(x) }")
    with pytest.raises(heddle.onnx.NotImplemented, match="Unheard"):
        heddle.onnx.InferenceSession(unknown.SerializeToString())


def test_an_input_of_any_rank(ort):
    text = "main (float[] x) => (float[] y) { y = Transpose<perm = [1, 0]>(x) }"
    session = ort.InferenceSession(model(text).SerializeToString())
    assert session.run(None, {"x": X})[0].tolist() == X.T.tolist()


def test_a_model_that_compiles_only_for_the_sizes_of_a_run(ort):
    text = """main (float[2, 3] x, int64[K] shape) => (float[?, ?] y) {
      z = Reshape(x, shape)
      y = Transpose<perm = [1, 0]>(z)
    }"""
    (y,) = ort.InferenceSession(model(text).SerializeToString()).run(
        None, {"x": X, "shape": [3, 2]}
    )
    assert y.tolist() == X.reshape(3, 2).T.tolist()


def test_set_seed(monkeypatch):
    monkeypatch.setattr(heddle.onnx._graph, "_seed", 0)
    noise = model("main (float[2, 3] x) => (float[2, 3] y) { y = RandomUniformLike(x) }")

    def draw(seed):
        heddle.onnx.set_seed(seed)
        return heddle.onnx.backend.run(noise, X)[0].tolist()

    assert draw(0) == draw(0) != draw(1)


def test_threads_share_a_session(session):
    def work(seed):
        rng = np.random.default_rng(seed)
        for _ in range(100):
            x = rng.integers(0, 3, (rng.integers(1, 3000), 3)).astype("float32")
            check(session.run(None, FEED | {"x": x}), x)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_terminate_ends_only_its_own_runs():
    session = heddle.onnx.InferenceSession(ENDLESS)
    first, second = heddle.onnx.RunOptions(), heddle.onnx.RunOptions()
    with ThreadPoolExecutor(2) as pool:
        runs = [
            pool.submit(session.run, None, {"x": X[0, :1].reshape(())}, x) for x in (first, second)
        ]
        with pytest.raises(TimeoutError):
            runs[0].result(0.1)
        first.terminate = True
        ended, is_other_done = runs[0].exception(), runs[1].done()
        second.terminate = True
    assert isinstance(ended, heddle.onnx.Fail)
    assert not is_other_done


def test_run_async():
    done, seen = threading.Event(), []
    session = heddle.onnx.InferenceSession(MAIN)
    session.run_async(None, FEED, lambda *arguments: (seen.extend(arguments), done.set()), "mine")
    done.wait()
    check(seen[0])
    assert seen[1:] == ["mine", ""]


def test_ort_values(ort, session):
    values = {name: ort.OrtValue.ortvalue_from_numpy(x.copy()) for name, x in FEED.items()}
    values["x"].update_inplace(2 * X)
    outputs = session.run_with_ort_values(None, values)
    check([value.numpy() for value in outputs], 2 * X)
    y = outputs[0]
    assert (y.shape(), y.data_type(), y.element_type()) == ([2, 3], "tensor(float)", 1)


def test_io_binding(ort, session):
    x, y = X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("k", FEED["k"])
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    binding.bind_output("places")
    binding.bind_ortvalue_output("twice", ort.OrtValue.ortvalue_from_shape_and_type([], np.int64))
    for _ in range(2):
        x *= 2
        session.run_with_iobinding(binding)
        check([y, *binding.copy_outputs_to_cpu()[1:]], x)


def test_bound_outputs_are_checked_and_may_overlap_inputs():
    session = heddle.onnx.InferenceSession(MAIN)
    x = heddle.onnx.OrtValue.ortvalue_from_numpy(X.copy())
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_cpu_input("k", FEED["k"])
    for wrong in np.zeros((3, 2), "float32"), X[:1].copy(), np.zeros((2, 3), "int32"):
        binding.bind_ortvalue_output("y", heddle.onnx.OrtValue.ortvalue_from_numpy(wrong))
        with pytest.raises(heddle.onnx.InvalidArgument, match="output"):
            session.run_with_iobinding(binding)
        assert wrong.shape != (3, 2) or not wrong.any()
    binding.bind_ortvalue_output("y", x)
    binding.bind_output("places")
    binding.bind_output("twice")
    session.run_with_iobinding(binding)
    check(binding.copy_outputs_to_cpu())


def test_options(tmp_path):
    options = heddle.onnx.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    options.add_free_dimension_override_by_name("N", 2)
    session = heddle.onnx.InferenceSession(MAIN, options)
    check(session.run(None, FEED))
    assert session.get_inputs()[0].shape == [2, 3]
    with open(session.end_profiling()) as file:
        assert '"Run"' in json.dumps(json.load(file))
    options.add_session_config_entry("heddle.threads", "many")
    with pytest.raises(ValueError, match="option threads"):
        heddle.onnx.InferenceSession(MAIN, options)


def test_the_backend():
    check(heddle.onnx.backend.run(onnx.load_from_string(MAIN), [X, np.int64(4)]))


def test_a_compiled_module(heddle_cli, tmp_path, monkeypatch):
    (tmp_path / "m.onnx").write_bytes(MAIN)
    subprocess.run([heddle_cli, "compile", "m.onnx", "-o", "m.heddle"], cwd=tmp_path, check=True)
    monkeypatch.setenv("HEDDLE_ALLOW_MODULES", "1")
    check(heddle.onnx.InferenceSession(tmp_path / "m.heddle").run(None, FEED))


@pytest.mark.parametrize("has_gpu", [True, False])
def test_the_cuda_provider_means_the_gpu(has_gpu, tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(model("main (float[2] x) => (float[2] y) { y = Neg(x) }"), path)
    program = f"""
import heddle.onnx as ort
session = ort.InferenceSession({str(path)!r}, providers=["CUDAExecutionProvider"])
session.io_binding().synchronize_inputs()
print(session.get_providers()[0], *session.run(None, {{"x": [1, 2]}}))
"""
    environment = emulated()
    del environment["HEDDLE_DEVICE"], environment["HEDDLE_TARGET"]
    if not has_gpu:
        environment |= {"LD_LIBRARY_PATH": "", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True
    )
    assert done.stdout == f"{'CUDA' if has_gpu else 'CPU'}ExecutionProvider [-1. -2.]\n", (
        done.stderr
    )
    assert ("is not available" in done.stderr) != has_gpu
