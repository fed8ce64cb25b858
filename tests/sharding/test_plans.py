"""What the planner makes of whole models, and that the answer is the one-device answer."""

import json
import re
import subprocess

import numpy as np
import pytest

from tests.sharding.models import write_convnet, write_transformer
from tests.sharding.programs import MPIRUN, ShardedGraph, run
from tests.tflite_builder import Model

MIB = 1 << 20


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def convnet(folder):
    return write_convnet(folder / "convnet.tflite", size=48, channels=64, layers=3)


@pytest.fixture(scope="module")
def transformer(folder):
    return write_transformer(folder / "transformer.tflite", layers=1, width=256, tokens=16)


@pytest.fixture(scope="module")
def batched(folder):
    """Has a batch of 5, and an embedding table of 1 MiB."""
    return write_transformer(folder / "batched.tflite", 2, 64, tokens=8, batch=5, vocabulary=4096)


class Heddle:
    def __init__(self, program, folder):
        self.program, self.folder = program, folder

    def __call__(self, *arguments, launcher=()):
        command = [*launcher, self.program, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)

    def output_of(self, *arguments, **details):
        done = self(*arguments, **details)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def error_of(self, *arguments):
        done = self(*arguments)
        assert done.returncode == 1, done.stdout
        return done.stderr

    def inspect(self, model, *flags):
        return json.loads(self.output_of("inspect", model, "--json", *flags))

    def emit(self, model, stage, *flags):
        self.output_of("compile", model, "--emit", stage, "-o", self.folder / "text", *flags)
        return (self.folder / "text").read_text()

    def features(self, model, *flags, **details):
        if model.stem == "batched":
            np.save(self.folder / "ids.npy", np.arange(40, dtype="int32").reshape(5, 8) * 105)
            flags = (*flags, "--input", self.folder / "ids.npy")
        self.output_of("run", model, "--output-dir", self.folder, *flags, **details)
        return np.load(self.folder / "features.npy")

    def assert_matches_one_device(self, model, *flags, **details):
        want = self.features(model)
        assert np.abs(want).max() > 0.1
        got = self.features(model, *flags, **details)
        np.testing.assert_allclose(got, want, atol=2e-5 * np.abs(want).max())


@pytest.fixture
def heddle(heddle_cli, tmp_path):
    return Heddle(heddle_cli, tmp_path)


def kinds(report):
    return {collective["kind"] for collective in report["collectives"]}


def test_an_image_is_split_in_space_and_keeps_its_fast_paths(heddle, convnet):
    report = heddle.inspect(convnet, "--mesh", "x=2")
    assert [device["macs"] for device in report["devices"]] == [3 * 48 * 48 * 9 * 64 * 64 // 2] * 2
    # The first layer's halo is in the input already.
    assert [(c["kind"], c["operator"]) for c in report["collectives"]] == [
        ("halo", "CONV_2D#1"),
        ("halo", "CONV_2D#2"),
    ]
    assert {c["bytes"] for c in report["collectives"]} == {48 * 64 * 4}
    one, two = (heddle.emit(convnet, "dispatch", *flags) for flags in ([], ["--mesh", "x=2"]))
    assert "tile_transform" in two
    assert two.count("graph.dispatch") <= one.count("graph.dispatch")
    heddle.assert_matches_one_device(convnet, "--mesh", "x=2")


def test_each_rank_keeps_only_its_weights(heddle, transformer, tmp_path):
    whole = 12 * 256 * 256 * 4
    report = heddle.inspect(transformer, "--mesh", "x=2")
    assert all(device["weight_bytes"] <= 0.51 * whole for device in report["devices"])
    flags = ["--mesh", "x=2", "--cache-dir", tmp_path / "cache"]
    heddle.assert_matches_one_device(transformer, *flags, launcher=[*MPIRUN, "2"])
    sizes = [module.stat().st_size for module in (tmp_path / "cache").glob("*.heddle")]
    assert len(sizes) == 2
    assert all(0.5 * whole <= size <= 0.55 * whole for size in sizes)


def test_a_limit_on_memory_changes_the_plan(heddle, folder):
    model = write_transformer(folder / "wide_batch.tflite", layers=4, width=256, tokens=4, batch=64)
    free = heddle.inspect(model, "--mesh", "x=4", "--strict-sharding")
    assert not free["collectives"]
    assert free["devices"][0]["weight_bytes"] >= 12 * MIB
    limited = heddle.inspect(model, "--mesh", "x=4", "--device-memory", "5")
    assert limited["devices"][0]["weight_bytes"] <= 5 * MIB
    error = heddle.error_of("inspect", model, "--mesh", "x=4", "--device-memory", "2")
    assert "no plan fits in 2097152 bytes" in error


def test_a_thousand_devices_get_one_program(heddle, convnet):
    text = heddle.emit(convnet, "sharded", "--mesh", "x=32,y=32")
    assert text.count("func.func") == 1
    assert text.count("graph.conv") == 3
    devices = heddle.inspect(convnet, "--mesh", "x=32,y=32")["devices"]
    assert len(devices) == 1024
    assert devices[-1]["macs"] < 3 * 48 * 48 * 9 * 64 * 64 / 200


def test_a_lookup_moves_rows(heddle, batched):
    flags = ["--mesh", "x=3", "--shard", "table=x,-;embedded=-,-,-"]
    report = heddle.inspect(batched, *flags)
    assert kinds(report) == {"all_reduce"}
    assert sum(c["bytes"] for c in report["collectives"]) <= 2 * 5 * 8 * 64 * 4
    heddle.assert_matches_one_device(batched, *flags)


def test_a_port_goes_by_its_name_in_a_signature(heddle, tmp_path):
    model = Model()
    x = model.main.input([4, 6], "float32", name="serving_default_x:0")
    y = model.main.op("ABS", [x], model.main.tensor("float32", [4, 6], name="PartitionedCall:0"))
    model.main.output(y)
    model.main.signature("serving_default", {"x": x}, {"y": y})
    path = tmp_path / "m.tflite"
    path.write_bytes(model.serialize())
    report = heddle.inspect(path, "--mesh", "x=2", "--shard", "x=x,-;y=-,x")
    layouts = [port["layout"] for port in report["inputs"] + report["outputs"]]
    assert [layout[:5] for layout in layouts] == ["[x,-]", "[-,x]"]


def test_a_table_on_one_mesh_feeds_another(heddle, batched):
    layouts = "table=[x,-] on host:x=2@2,3;embedded=y,-,-"
    flags = ["--mesh", "y=2", "--shard", layouts]
    report = heddle.inspect(batched, *flags)
    assert "send" in kinds(report)
    assert [device["macs"] > 0 for device in report["devices"]] == [True, True, False, False]
    assert all(MIB / 2 <= d["weight_bytes"] < 0.51 * MIB for d in report["devices"][2:])
    heddle.assert_matches_one_device(batched, *flags)


@pytest.mark.parametrize(
    ("flags", "sends", "ranks"),
    [(["--mesh", "stage=2"], 5, 2), (["--mesh", "x=2,stage=2", "--micro-batches", "2"], 2, 0)],
)
def test_a_pipeline_is_balanced(heddle, batched, flags, sends, ranks):
    report = heddle.inspect(batched, *flags)
    assert sum(c["kind"] == "send" for c in report["collectives"]) == sends
    macs = [device["macs"] for device in report["devices"]]
    assert max(macs) <= 1.2 * min(macs)
    heddle.assert_matches_one_device(batched, *flags, launcher=[*MPIRUN, str(ranks)] * bool(ranks))


def test_a_pipeline_with_no_batch_says_so(heddle, transformer):
    assert "one after another" in heddle.inspect(transformer, "--mesh", "stage=2")["notes"][0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--shard", "nothing=x"], "'nothing=x' must start with the name of a tensor"),
        (["--shard", "image=x,-"], "'image' has 4 dimensions, but its layout .x,-. has 2"),
        (["--shard", "image=z,-,-,-"], "the layout of 'image'.*no axis 'z'"),
        (["--shard", "image=-,x,-,-", "--strict-sharding"], "refuses the .* that CONV_2D#0 needs"),
        (["--micro-batches", "2"], "micro-batches need a mesh with an axis named 'stage'"),
    ],
)
def test_refusals(heddle, convnet, flags, message):
    assert re.search(message, heddle.error_of("inspect", convnet, "--mesh", "x=2", *flags))


@pytest.mark.parametrize("size", [1, 7])
def test_a_symbolic_dimension_is_split(heddle_cli, tmp_path, size):
    def build(rows):
        graph = ShardedGraph(symbolic=7)
        graph.input_layouts[0] = "[x+y,-] on x=2,y=2"
        x = graph.input(-np.arange(1, 1 + rows * 4, dtype="float32").reshape(rows, 4))
        scanned = graph.scan("add", x, 0)
        return graph.returning(
            graph.reduce("max", x, [0]), graph.reshard(scanned, "[y,x] on x=2,y=2")
        )

    expected = build(size)
    outputs = run([heddle_cli], build(7).text(), expected.inputs, tmp_path, "--mesh", "x=2,y=2")
    for got, want in zip(outputs, expected.outputs, strict=True):
        np.testing.assert_array_equal(got, want.value)
