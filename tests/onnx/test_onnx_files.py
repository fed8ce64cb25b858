"""How models are stored, what is refused, and the options that come with any format."""

import ctypes
import json
import re
import subprocess
import sys
from pathlib import Path

import heddle.onnx
import numpy as np
import onnx
import pytest
from onnx import helper

from tests.onnx.nets import Net, assert_same, modules_in, reference

ROOT = Path(__file__).resolve().parents[2]
FLOAT = onnx.TensorProto.FLOAT


def encoder():
    net = Net()
    ids = net.input("n", "t", dtype="i8", make=lambda *shape: net.integers(0, 50, *shape))
    x = net.Gather(net.normal(50, 32), ids)
    split = net.Concat(net.Shape(ids), [2, 16], axis=0)
    q, k, v = (
        net.Transpose(net.Reshape(net.MatMul(x, net.normal(32, 32) / 8), split), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    mixed = net.Transpose(net.MatMul(net.Softmax(net.MatMul(q, k)), v), perm=[0, 2, 1, 3])
    added = net.Add(x, net.Reshape(mixed, [0, 0, -1]))
    return net, net.Gelu(net.LayerNormalization(added, net.normal(32), net.normal(32)))


SIZES = [{"n": 2, "t": 40}, {"n": 1, "t": 1}, {"n": 3, "t": 7}]


@pytest.mark.parametrize("options", [{}, {"mesh": "x=2"}, {"optimize": "0"}])
def test_new_sizes_compile_nothing(options, empty_cache):
    net, output = encoder()
    net.check(output, *SIZES, **options)
    assert modules_in(empty_cache) == 1


def test_on_an_emulated_gpu(build_dir):
    driver = str(build_dir / "emulator" / "libcuda.so.1")
    subprocess.run(
        [sys.executable, "-m", "tests.onnx.test_onnx_files", driver], cwd=ROOT, check=True
    )


def save_externally(folder, location="weights/all.bin"):
    net, output = encoder()
    model = net.model(output)
    feeds = net.feeds(**SIZES[0])
    want = reference(model.SerializeToString()).run(None, feeds)
    (folder / "weights").mkdir(parents=True)
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="weights/all.bin")
    model = onnx.load(folder / "m.onnx", load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data[:1]:
            entry.value = location
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx", feeds, want


def test_external_data(tmp_path):
    path, feeds, want = save_externally(tmp_path)
    assert_same(heddle.onnx.InferenceSession(path).run(None, feeds), want)
    with pytest.raises(Exception, match=r"weights are in the file 'weights/all\.bin'"):
        heddle.onnx.InferenceSession(path.read_bytes())
    weights = tmp_path / "weights" / "all.bin"
    weights.write_bytes(bytes(weights.stat().st_size))
    assert not np.allclose(heddle.onnx.InferenceSession(path).run(None, feeds)[0], want[0])
    weights.write_bytes(bytes(100))
    with pytest.raises(Exception, match="outside the 100 bytes"):
        heddle.onnx.InferenceSession(path)


@pytest.mark.parametrize("location", ["../other.bin", "{root}/other.bin", "link.bin"])
def test_external_data_cannot_leave_the_folder(tmp_path, location):
    path, _, _ = save_externally(tmp_path / "model", location.format(root=tmp_path))
    (tmp_path / "model" / "weights" / "all.bin").rename(tmp_path / "other.bin")
    (tmp_path / "model" / "link.bin").symlink_to(tmp_path / "other.bin")
    with pytest.raises(Exception, match="must lie in its own folder"):
        heddle.onnx.InferenceSession(path)


def test_both_files_may_be_links_into_a_hub_cache(tmp_path):
    path, feeds, want = save_externally(tmp_path / "blobs", "all.data")
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot" / "m.onnx").symlink_to(path)
    (tmp_path / "snapshot" / "all.data").symlink_to(path.parent / "weights" / "all.bin")
    session = heddle.onnx.InferenceSession(tmp_path / "snapshot" / "m.onnx")
    assert_same(session.run(None, feeds), want)


def test_listed_and_sparse_constants():
    net = Net()
    x = net.input(2, 3)
    outputs = []
    for dtype in ["f2", "f4", "f8", "i1", "u2", "i4", "u4", "i8", "u8", "?"]:
        values = np.abs(net.normal(100) * 9).astype(dtype)
        kind = helper.np_dtype_to_tensor_dtype(values.dtype)
        outputs.append(
            net.Identity(net.Constant(value=helper.make_tensor("", kind, [100], values)))
        )
    values = helper.make_tensor("sparse", FLOAT, [2], [5, 7])
    for places in (np.array([1, 5]), np.array([[0, 1], [1, 2]])):
        sparse = helper.make_sparse_tensor(values, onnx.numpy_helper.from_array(places), [2, 3])
        outputs.append(net.Add(x, net.Constant(sparse_value=sparse)))
    net.check(outputs)


def function(name, *nodes, **extra):
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, ["x"], ["y"], nodes, opsets, **extra)


def test_functions_pass_attributes_on():
    leaky = helper.make_node("LeakyRelu", ["x"], ["y"])
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    net = Net()
    net.functions = [
        function("Leaky", leaky, attribute_protos=[helper.make_attribute("slope", 0.5)])
    ]
    x = net.input(20)
    net.check([net.Leaky(x, domain="local"), net.Leaky(x, domain="local", slope=3.0)])


def refusal(net, output):
    with pytest.raises(Exception, match=r"\w") as raised:
        heddle.onnx.InferenceSession(net.model(output, types=[FLOAT]).SerializeToString())
    return str(raised.value)


def test_one_error_lists_every_missing_operator():
    net, inner = Net(), Net()
    x = net.input(2, 2)
    side = inner.graph(inner.ms_Inverse(x))
    chosen = net.If(True, then_branch=side, else_branch=side)
    message = refusal(net, net.Mine(net.Det(chosen), domain="local"))
    assert "unsupported operators: Det, com.microsoft.Inverse, local.Mine" in message


@pytest.mark.parametrize(
    ("opset", "build", "message"),
    [
        (6, lambda net, x: net.Relu(x), "opset 6"),
        (99, lambda net, x: net.Relu(x), "opset 99"),
        (21, lambda net, x: net.Relu(x, slope=2.0), "attribute 'slope' is unknown"),
        (
            21,
            lambda net, x: net.Softmax(x, axis=0.5),
            "attribute 'axis' is unknown, or has the wrong",
        ),
        (21, lambda net, x: net.MatMul(x, x), r"MatMul#0\(float32\[2, 3\], .* inner sizes differ"),
        (21, lambda net, x: net.Add(x, "later"), "'later' is read before anything computes it"),
        (21, lambda net, x: net.Shape(x), "declared as float32, but is int64"),
        (21, lambda net, x: net.Tile(x, [2**30, 2**30]), "above the limit"),
    ],
)
def test_bad_models_name_their_fault(opset, build, message):
    net = Net(opset=opset)
    assert re.search(message, refusal(net, build(net, net.input(2, 3))))


def test_nesting_and_expansion_have_limits():
    def call(name, source, result):
        return helper.make_node(name, [source], [result], domain="local")

    net = Net()
    net.functions = [function("Again", call("Again", "x", "y"))]
    assert "nest more than 24 deep" in refusal(net, net.Again(net.input(1), domain="local"))

    net = Net()
    net.functions = [function("F0", helper.make_node("Identity", ["x"], ["y"]))]
    for level in range(22):
        net.functions.append(
            function(f"F{level + 1}", call(f"F{level}", "x", "z"), call(f"F{level}", "z", "y"))
        )
    assert "expand to more than" in refusal(net, net.F22(net.input(1), domain="local"))


def test_a_file_that_is_cut_short():
    net, output = encoder()
    with pytest.raises(Exception, match="damaged or cut short"):
        heddle.onnx.InferenceSession(net.model(output).SerializeToString()[:5000])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda net, x: net.Gather(net.normal(3), x), r"an index is outside \[0, 3\)"),
        (lambda net, x: net.Div(x, net.Sub(x, x)), "divided by zero"),
    ],
)
def test_bad_data_fails_the_run(build, message):
    net = Net()
    x = net.input(2, dtype="i8")
    session = heddle.onnx.InferenceSession(net.model(build(net, x)).SerializeToString())
    with pytest.raises(Exception, match=message):
        session.run(None, {x: np.array([1, 3])})


def test_random_numbers_are_fresh_and_well_spread():
    net = Net()
    x = net.input(20_000)
    outputs = net.RandomNormalLike(x, mean=1.0, scale=2.0), net.RandomUniformLike(x, low=-1.0)
    session = heddle.onnx.InferenceSession(net.model(*outputs).SerializeToString())
    (normal, uniform), (again, _) = (session.run(None, net.feeds()) for _ in range(2))
    np.testing.assert_allclose([normal.mean(), normal.std()], [1, 2], atol=0.1)
    np.testing.assert_allclose(
        [uniform.min(), uniform.mean(), uniform.max()], [-1, 0, 1], atol=0.03
    )
    assert abs(np.corrcoef(normal, again)[0, 1]) < 0.05


def test_the_operator_page_and_the_providers_list_are_current(build_dir):
    command = [build_dir / "bin/heddle-compile", "--list-operators=onnx"]
    table = subprocess.check_output(command, text=True)
    assert (ROOT / "docs/guide/onnx-operators.md").read_text().endswith("\n\n" + table)
    rows = re.findall(r"(?:^|, |^\| )`(?:com\.microsoft\.)?([A-Z]\w*)`", table, re.MULTILINE)
    listed = re.findall(
        r'^ +" (.*) ";?$', (ROOT / "core/onnx/operators.cc").read_text(), re.MULTILINE
    )
    assert sorted(rows) == sorted(" ".join(listed).split())


def test_a_profile_counts_the_work_at_the_declared_shapes(build_dir, tmp_path):
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[n, 8] x, float[8, 8] w) '
    text += "=> (float[n, 8] y) { y = MatMul(x, w) }"
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    command = [build_dir / "bin/heddle", "bench", tmp_path / "m.onnx", "--runs=1", "--profile"]
    kernels = json.loads(subprocess.check_output([*command, "--json"]))["kernels"]
    assert sum(kernel["flops"] for kernel in kernels) >= 2 * 8 * 8


if __name__ == "__main__":
    ctypes.CDLL(sys.argv[1])
    network, result = encoder()
    network.check(result, *SIZES, device="cuda")
