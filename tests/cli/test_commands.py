"""run, compile, bench and inspect."""

import json
import shutil

import numpy as np
import pytest

from tests import models
from tests.tflite_builder import Model, Quantization


def test_random_input_is_seeded_and_announced(heddle, dense):
    first = heddle("run", dense)
    assert "'features', so it is random (seed 0)" in first.stderr
    assert first.stdout.startswith("scores: float32[1, 3] ")
    assert heddle("run", dense).stdout == first.stdout != heddle("run", dense, "--seed", 1).stdout


def test_inputs_go_by_name_or_in_order(heddle, tmp_path):
    model = models.save(models.two_signatures(), tmp_path / "m.tflite")
    a, b = np.float32([5, 7]), np.float32([1, 2])
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "b=2.npy", b)
    np.savez(tmp_path / "ordered.npz", a, b)
    np.savez_compressed(tmp_path / "named.npz", b=b, a=a)
    for files in (
        ["a.npy", "./b=2.npy"],
        ["b=b=2.npy", "tensor_a=a.npy"],
        ["ordered.npz"],
        ["named.npz"],
    ):
        inputs = [word for file in files for word in ("--input", file)]
        assert heddle("run", model, *inputs).stdout == "difference: float32[2] 4 5\n"
    assert "for one of 'a', 'b'" in heddle("run", model, "--input", "c=a.npy", status=1).stderr
    twice = heddle("run", model, "--input", "a=a.npy", "--input", "a=a.npy", status=1)
    assert "'a' is given twice" in twice.stderr

    np.save(tmp_path / "v.npy", [1, 2, 3])
    negated = heddle("run", model, "--signature", "negate", "--input", "v.npy")
    assert negated.stdout == "negative: int32[3] -1 -2 -3\n"
    assert "'subtract', 'negate'" in heddle("run", model, "--signature", "x", status=1).stderr


@pytest.mark.parametrize(
    ("labels", "best"),
    [
        (b"ant\nbee\ncat\n", "bee"),
        (b"\xef\xbb\xbf0 ant\r\n1: honey bee\r\n2 cat\r\n", "honey bee"),
        (b"747 jet\n4 by 4\ncat", "4 by 4"),
        (b"1 ant\n2 bee\n3 cat\n", "bee"),
        (b"1 bee\n2 cat\n", "bee"),
        (b"2 cat\n0 ant\n1 bee\n", "bee"),
        (b"3;cat\n2;bee\n1;ant\n", "bee"),
        (b"1 ant\n5 bees\ncat\n", "5 bees"),
        (b"\nant \n\nbee\t\n\ncat\n \n", "bee"),
        (b"\nbee\ncat\n", "bee"),
        (b"ant\rbee\rcat\r", "bee"),
        ("ant\r\nbée\r\ncat\r\n".encode("utf-16"), "bée"),
    ],
)
def test_top_prints_real_scores_with_labels(heddle, tmp_path, labels, best):
    model = models.save(
        models.identity([1, 3], "int8", Quantization(0.5, -2)), tmp_path / "m.tflite"
    )
    np.save(tmp_path / "x.npy", np.int8([[-2, 5, 0]]))
    (tmp_path / "labels").write_bytes(labels)
    lines = heddle("run", model, "--input", "x.npy", "--top", 2, "--labels", "labels").stdout
    assert [line.split(maxsplit=2) for line in lines.splitlines()] == [
        ["3.5000", "1", best],
        ["1.0000", "2", "cat"],
    ]


@pytest.mark.parametrize(
    "names",
    [
        ["1 euro", "2 euro", "3 euro"],
        ["1 star", "2 stars", "3 stars"],
        ["1 day", "2 weeks", "7 years"],
    ],
)
def test_amounts_are_part_of_their_labels(heddle, tmp_path, names):
    model = models.save(models.identity([3]), tmp_path / "m.tflite")
    np.save(tmp_path / "x.npy", np.float32([3, 2, 1]))
    (tmp_path / "labels").write_text("\n".join(names))
    lines = heddle("run", model, "--input", "x.npy", "--labels", "labels").stdout.splitlines()
    assert [line.split(maxsplit=2)[2] for line in lines] == names


@pytest.mark.parametrize(
    ("labels", "why"),
    [("ant\nbee\n", "2 labels for 3 classes"), ("0 ant\n1 b\n2 c\n3 d", "up to 3 for 3 classes")],
)
def test_labels_that_do_not_fit_name_nothing(heddle, dense, tmp_path, labels, why):
    (tmp_path / "labels").write_text(labels)
    result = heddle("run", dense, "--labels", "labels")
    assert why in result.stderr and "ant" not in result.stdout


def test_names_stay_text(heddle, tmp_path):
    name = '../é"\n\x1b'
    model = models.identity([1], name=name)
    model.main.table.outputs *= 2
    path = models.save(model, tmp_path / "m.tflite")
    assert "\x1b" not in heddle("run", path, "--output-dir", "out").stdout
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == [
        "___é___.npy",
        "___é____1.npy",
    ]
    assert json.loads(heddle("inspect", path, "--json").stdout)["inputs"][0]["name"] == name


def test_each_output_has_a_file_of_its_own(heddle, tmp_path):
    names = ["a/b", "a_b_1", "a:b", "..", b"\xff", b"\xfe", "€" * 200, "€" * 201]
    model = Model()
    for number, name in enumerate(names):
        model.main.output(model.main.constant(np.int32([number]), name=name))
    heddle("run", models.save(model, tmp_path / "m.tflite"), "--output-dir", "out")
    written = {file.stem: np.load(file).item() for file in (tmp_path / "out").iterdir()}
    stems = ["a_b", "a_b_1", "a_b_2", "__", "\ufffd", "\ufffd_1", "€" * 66, "€" * 66 + "_1"]
    assert written == {stem: number for number, stem in enumerate(stems)}


def test_names_stay_text_in_reports_and_errors(heddle, tmp_path):
    name = b'"\\<script>\n\x1b[2J\xc2\x9b\xff'
    model = Model()
    graph = model.main
    y = graph.tensor("float32", [2], name=name)
    graph.output(graph.op("TANH", [graph.input([2], name=name)], y))
    path = models.save(model, tmp_path / "m.tflite")
    described = json.loads(heddle("inspect", path, "--json").stdout)
    assert described["outputs"][0]["name"] == name.decode(errors="replace")
    report = heddle("bench", path, "--runs=1", "--json", "--trace=t.json").stdout
    assert json.loads(report) and json.loads((tmp_path / "t.json").read_text())

    graph.signature(name, {}, {})
    path = models.save(model, path)
    refused = heddle("run", path, "--signature=other", status=1).stderr
    for text in (refused, heddle("inspect", path).stdout, heddle("run", path).stdout):
        assert "<script>" in text and not {"\x1b", "\x9b"} & set(text)


def test_a_module_runs_and_resizes_with_no_compiler(heddle, run_dense, dense, tmp_path):
    heddle("compile", dense, "-o", "m.heddle")
    run_dense("m.heddle", HEDDLE_COMPILER="/no/compiler")
    assert "other shapes" in heddle("run", "m.heddle", "--shape", "1,8", status=1).stderr
    shutil.copy(tmp_path / "m.heddle", tmp_path / "disguised.tflite")
    assert (
        "native code" in heddle("run", "disguised.tflite", status=1, HEDDLE_ALLOW_MODULES=0).stderr
    )


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_graph_text_runs_directly_and_as_a_module(heddle, tmp_path, encoding, newline):
    text = """// Negates.
        func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
          %y = graph.map(%x) : (tensor<2xf32>) -> tensor<2xf32> {
          ^bb0(%a: f32):
            %b = arith.negf %a : f32
            graph.yield %b : f32
          }
          return %y : tensor<2xf32>
        }"""
    (tmp_path / "p.mlir").write_text(text, encoding, newline=newline)
    np.save(tmp_path / "x.npy", np.float32([1, 2]))
    heddle("compile", "p.mlir", "-o", "p.heddle")
    for program in ("p.mlir", "p.heddle"):
        assert heddle("run", program, "--input", "x.npy").stdout.endswith("float32[2] -1 -2\n")
        assert len(json.loads(heddle("inspect", program, "--json").stdout)["kernels"]) == 1
    (tmp_path / "bad.mlir").write_text("\nnonsense")
    assert "bad.mlir:2:1" in heddle("run", "bad.mlir", status=1).stderr


def test_compile_takes_shapes_and_other_targets(heddle, dense):
    heddle("compile", dense, "-o", "m.heddle", "--shape", "features=5,4", "--target", "neon")
    description = json.loads(heddle("inspect", "m.heddle", "--json").stdout)
    assert description["outputs"][0]["shape"] == [5, 3]
    assert description["targets"][0].startswith("neon")
    assert "the model itself" in heddle("compile", dense, "-o", dense, status=1).stderr


@pytest.mark.parametrize(
    ("stage", "text"), [("graph", "graph.contract"), ("llvm", "define "), ("asm", ".text")]
)
def test_emit(heddle, dense, stage, text):
    assert text in heddle("compile", dense, "--emit", stage).stdout


def test_inspect(heddle, dense):
    description = json.loads(heddle("inspect", dense, "--json").stdout)
    assert description["inputs"][0]["shape_signature"] == [-1, 4]
    assert description["operators"] == {"FULLY_CONNECTED": 1, "TANH": 1}
    assert description["flops"] >= 2 * models.WEIGHTS.size
    assert "features: float32[1, 4], declared [-1, 4]" in heddle("inspect", dense).stdout


def test_profile_names_the_source_operators(heddle, dense):
    report = json.loads(heddle("bench", dense, "--runs", 7, "--profile", "--json").stdout)
    assert report["runs"] == 7
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p90_ms"]
    operators = " ".join(name for kernel in report["kernels"] for name in kernel["operators"])
    assert "FULLY_CONNECTED" in operators and "TANH" in operators
    assert all(kernel["calls"] == 1 and kernel["roofline"] > 0 for kernel in report["kernels"])
    assert "of 3 runs" in heddle("bench", dense, "--runs", 3).stdout


def test_profile_counts_the_work_and_names_the_tensors_of_resized_inputs(heddle, dense):
    flags = ["--runs=3", "--profile", "--json"]
    done = heddle("bench", dense, *flags, "--shape=50,4", "--optimize=0")
    kernels = json.loads(done.stdout)["kernels"]
    times = [kernel["time_us"] for kernel in kernels]
    assert times == sorted(times, reverse=True) and "unknown" not in done.stderr
    assert sum(kernel["flops"] for kernel in kernels) >= 50 * 2 * models.WEIGHTS.size
    assert {(kernel["tensor"], *kernel["shape"]) for kernel in kernels} == {
        ("h", 50, 3),
        ("y", 50, 3),
    }
    assert "[-1, 4], so it runs as [1, 4]" in heddle("bench", dense, "--runs=1").stderr


def test_profile_shows_that_a_kernel_with_one_part_leaves_threads_waiting(heddle, dense):
    flags = ["--runs", 7, "--profile", "--threads", 2]
    report = json.loads(heddle("bench", dense, *flags, "--json").stdout)
    for kernel in report["kernels"]:
        assert kernel["parts"] == 1
        assert 1 - 1 / report["threads"] <= kernel["waiting_us"] / kernel["time_us"] <= 1
    assert "parts waiting" in heddle("bench", dense, *flags).stdout


def test_trace_holds_passes_calls_and_kernels(run_dense, dense, tmp_path, empty_cache):
    def categories():
        events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
        assert [event["name"] for event in events].count("Invoke") == 1
        return {event["cat"] for event in events if event["ph"] == "X"}

    run_dense(dense, "--trace", "t.json")
    assert categories() >= {"compile", "api", "kernel"}
    run_dense(dense, HEDDLE_TRACE="t.json")
    assert "compile" not in categories()


def test_inspect_traces_its_compilation(heddle, dense, tmp_path, empty_cache):
    heddle("inspect", dense, "--trace=t.json")
    assert '"cat":"compile"' in (tmp_path / "t.json").read_text()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--device", "cuda"], 1, "cuda"),
        (["--mesh", "x=0"], 1, "has no devices"),
        (["--threads", "many"], 1, "'many'"),
        (["--shape", "1,x"], 1, "expected sizes"),
        (["--trace", "no/folder/t.json"], 1, "cannot write the trace"),
        (["--trace", "dense modèle.tflite"], 1, "the model itself"),
        (["--top", "0"], 2, "--top: expected a number above 0"),
        (["--frobnicate"], 2, "--frobnicate"),
    ],
)
def test_refusals(heddle, dense, arguments, status, message):
    assert message in heddle("run", dense, *arguments, status=status).stderr


@pytest.mark.parametrize("command", [[], ["run"], ["compile"], ["bench"], ["inspect"], ["exec"]])
def test_help_has_examples(heddle, command):
    assert "\n  " + " ".join(["heddle", *command]) in heddle(*command, "--help").stdout
    heddle(*command, "--frobnicate", status=2)


def test_the_commands_are_listed_when_one_is_missing(heddle, dense):
    for arguments in ([], [dense]):
        assert "inspect" in heddle(*arguments, status=2).stderr
    assert heddle("--version").stdout.startswith("heddle ")


def test_one_error_lists_every_missing_operator(heddle, tmp_path):
    model = Model()
    value = model.main.input([1])
    for name in ("First", "Second"):
        value = model.main.op(name, [value], model.main.tensor("float32", [1]))
    model.main.output(value)
    path = models.save(model, tmp_path / "m.tflite")
    error = heddle("run", path, status=1).stderr
    assert "First" in error and "Second" in error
    heddle("compile", path, "-o", "m.heddle", "--custom-op", "First", "--custom-op", "Second")
    assert "not registered: First, Second" in heddle("run", "m.heddle", status=1).stderr


def test_an_output_is_replaced_and_not_rewritten(heddle, dense, tmp_path):
    module, link = tmp_path / "m.heddle", tmp_path / "link.heddle"
    module.write_text("old")
    module.chmod(0o640)
    link.symlink_to(module.name)
    with module.open() as reader:
        heddle("compile", dense, "-o", link)
        assert reader.read() == "old"
    assert link.is_symlink() and module.stat().st_mode & 0o777 == 0o640
    heddle("run", module)
    assert "graph.contract" in heddle("compile", dense, "--emit=graph", "-o", "/dev/stdout").stdout
