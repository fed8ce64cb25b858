"""Stock ONNX Runtime gives the same results with Heddle's provider as without, and uses it."""

import json
from concurrent.futures import ThreadPoolExecutor

import heddle.onnx
import numpy as np
import onnx.parser
import onnxruntime as ort
import pytest

X = np.float32([[-1.5, 0, 2], [3, 0.25, -4]])


@pytest.fixture(scope="module")
def device():
    ort.register_execution_provider_library("Heddle", heddle.onnx.provider_library())
    yield next(device for device in ort.get_ep_devices() if device.ep_name == "Heddle")
    ort.unregister_execution_provider_library("Heddle")


def serialized(text):
    header = '<ir_version: 9, opset_import: ["": 19, "ai.onnx.ml": 1]>'
    return onnx.parser.parse_model(header + text).SerializeToString()


def with_heddle(device, text, profile=None, **settings):
    options = ort.SessionOptions()
    options.add_provider_for_devices([device], settings)
    options.enable_profiling, options.profile_file_prefix = bool(profile), str(profile)
    return ort.InferenceSession(serialized(text), options, enable_fallback=False)


@pytest.fixture
def nodes_run(device, tmp_path):
    """Compares the results for each feed, and gives the nodes that ran for the first."""

    def run(text, *feeds, **settings):
        session = with_heddle(device, text, tmp_path / "profile", **settings)
        plain, events = ort.InferenceSession(serialized(text)), []
        for feed in feeds:
            for got, want in zip(session.run(None, feed), plain.run(None, feed), strict=True):
                np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, strict=True)
            if not events:
                with open(session.end_profiling()) as file:
                    events = [event["args"] for event in json.load(file) if event["cat"] == "Node"]
        return ["Heddle" if x["provider"] == "Heddle" else x["op_name"] for x in events]

    return run


def test_a_whole_model_with_every_kind_of_attribute(nodes_run):
    text = """main (float[N, 3] x, float scale)
    => (float[3, N] y, int64[2, ?] places, float[N, 1, 1, 1] h)
    <float[3, 3] w = {1, 2, 3, 4, 5, 6, 7, 8, 9}, int64[1] one = {1},
     float[1, 1, 3] rw = {1, 2, 3}, float[1, 1, 1] rr = {0.5}> {
      product = Gemm<alpha = 0.5, transB = 1>(x, w)
      shape = Shape(x)
      sevens = ConstantOfShape<value = float[1] {7}>(shape)
      clipped = Clip(product, "", scale)
      sum = Einsum<equation = "ij,ij->ij">(clipped, sevens)
      y = Transpose<perm = [1, 0]>(sum)
      places = NonZero(x)
      steps = Unsqueeze(x, one)
      h = RNN<hidden_size = 1, activations = ["LeakyRelu"], activation_alpha = [0.25]>
        (steps, rw, rr)
    }"""
    feeds = [{"x": x, "scale": np.array(5, "float32")} for x in (X, np.tile(X, (5, 1)), 0 * X)]
    assert nodes_run(text, *feeds) == ["Heddle"]


def test_an_unsupported_operator_in_the_middle(nodes_run):
    text = """main (float[N, 3] x) => (float[N, 3] y, float[N, 3] a) {
      a = Tanh(x)
      b = ai.onnx.ml.Binarizer<threshold = 0.1>(a)
      c = Exp(a)
      y = Add(b, c)
    }"""
    assert nodes_run(text, {"x": X}, {"x": X[:0]}) == ["Heddle", "Binarizer", "Heddle"]


def test_a_sequence_does_not_cross(nodes_run):
    text = """main (float[2, 3] x) => (float[2, 3] y, seq(float[2, 3]) items) {
      a = Neg(x)
      items = SequenceConstruct(a, x)
      y = Abs(a)
    }"""
    assert nodes_run(text, {"x": X}) == ["Heddle", "SequenceConstruct"]


BRANCHES = """main (float[N, 3] x, float[N, 3] z, bool c) => (float[N, 3] y)
<float[3] w = {1, 2, 3}> {
  a = Neg(x)
  y = If(c) <
    then_branch = yes () => (float[N, 3] b) <float own = {5}> {
      t = Mul(z, w)
      u = OP(t)
      b = Add(u, own)
    },
    else_branch = no () => (float[N, 3] d) { d = Sub(a, w) }>
}"""


@pytest.mark.parametrize(
    ("operator", "nodes"),
    [("Abs", {"Heddle"}), ("ai.onnx.ml.Binarizer", {"Heddle", "Binarizer", "If"})],
)
def test_control_flow_with_captured_values(nodes_run, operator, nodes):
    feeds = [{"x": X, "z": 2 * X, "c": np.array(c)} for c in (True, False)]
    assert set(nodes_run(BRANCHES.replace("OP", operator), *feeds)) == nodes


def test_a_node_that_the_importer_refuses_goes_back(nodes_run, capfd):
    # Heddle cannot tell the rank of `b`, and then ONNX Runtime cannot either.
    text = """main (float[2, 3] x, int64[K] shape) => (float[?, ?] y, float[2, 3] a) {
      a = Neg(x)
      b = Reshape(a, shape)
      y = Transpose<perm = [1, 0]>(b)
    }"""
    feeds = [{"x": X, "shape": np.int64(shape)} for shape in ([3, 2], [1, 6])]
    assert nodes_run(text, *feeds) == ["Heddle", "Reshape", "Transpose"]
    assert "Heddle leaves 1 node to ONNX Runtime" in capfd.readouterr().err


def test_everything_goes_back_without_a_compiler(nodes_run, capfd):
    text = "main (float[2, 3] x) => (float[2, 3] y) { y = Neg(x) }"
    assert nodes_run(text, {"x": X}, compiler="/none") == ["Neg"]
    assert "cannot run the compiler /none" in capfd.readouterr().err


def test_errors_reach_the_caller(device):
    text = "main (float[N] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }"
    with pytest.raises(Exception, match="option threads"):
        with_heddle(device, text, threads="many")
    with pytest.raises(Exception, match="Heddle: "):
        with_heddle(device, text).run(None, {"x": X[0], "i": np.int64([3])})


def test_threads_share_a_session(device):
    session = with_heddle(device, "main (float[N] x) => (float[N] y) { y = Neg(x) }")

    def work(size):
        x = np.arange(size, dtype="float32")
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], -x)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 40000, 200)))
