"""The manual's `heddle` commands run, and its links lead somewhere, and its index is whole."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests import models
from tests.cli.test_findings import giving, save
from tests.gpu.harness import emulated
from tests.mesh.test_mesh_on_ranks import ONE_HOST
from tests.tflite_builder import Model, options

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
COMMAND = re.compile(
    r"^ *((?:mpirun -n \d+ )?(?:build/bin/)?heddle (?:run|compile|bench|inspect|exec) .*)",
    re.MULTILINE,
)
PROGRAM = "func.func @main() -> i32 { %0 = arith.constant 7 : i32 return %0 : i32 }"
SCALE = """func.func @main(%x: tensor<8x1000xf32>, %factor: f32) -> tensor<8x1000xf32> {
  %factors = tensor.splat %factor : tensor<8x1000xf32>
  %0 = arith.mulf %x, %factors : tensor<8x1000xf32>
  return %0 : tensor<8x1000xf32>
}"""


def fenced(page, language):
    return re.search(
        f"```{language}\n(.*?)```", (ROOT / "docs/guide" / page).read_text(), re.DOTALL
    )[1]


def model_for(command):
    """One with the tensors that the command names."""
    model = Model()
    graph = model.main
    if "ids=" in command:
        ids, mask = (graph.input([1, 4], "int32", name=name) for name in ("ids", "mask"))
        graph.output(graph.op("MUL", [ids, mask], graph.tensor("int32", [1, 4]), options("Mul")))
    elif "table=" in command:
        table = graph.constant(np.ones((10, 4), "float32"), name="table")
        embedded = graph.tensor("float32", [2, 3, 4], name="embedded")
        graph.op("GATHER", [table, graph.input([2, 3], "int32")], embedded, options("Gather"))
        graph.output(graph.op("TANH", [embedded], graph.tensor("float32", [2, 3, 4])))
    elif "weights=" in command:
        operands = [
            graph.input([2, 3, 4], name="input"),
            graph.constant(models.WEIGHTS, name="weights"),
        ]
        result = graph.tensor("float32", [6, 3])
        graph.output(
            graph.op("FULLY_CONNECTED", [*operands, None], result, options("FullyConnected"))
        )
    else:
        return (ROOT / "examples/digits/digits.tflite").read_bytes()
    return model.serialize()


@pytest.fixture(scope="module")
def desk(tmp_path_factory, build_dir):
    """A folder with the files that the examples speak of."""
    folder = tmp_path_factory.mktemp("desk")
    digits = ROOT / "examples" / "digits"
    links = {"build": build_dir, "examples": ROOT / "examples", "cat.png": digits / "seven.png"}
    links |= {"classifier.tflite": digits / "digits.tflite", "labels.txt": digits / "labels.txt"}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    (folder / "photos").mkdir()
    for name in ("a.jpg", "b.jpg"):
        (folder / "photos" / name).symlink_to(digits / "seven.png")
    detector = giving(np.float32([[[0, 0, 1, 1]]]), np.float32([[1]]), np.int32([[0]]))
    outputs = [{"name": "location", "box": ([], 1, 0)}, {"name": "score"}, {"name": "category"}]
    save(detector, folder, *outputs).rename(folder / "detector.tflite")
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[n] x) => (float[n] y) { y = Exp(x) }'
    onnx.save(onnx.parser.parse_model(text), folder / "model.onnx")
    texts = {"program.mlir": PROGRAM, "scale.mlir": SCALE, "twice.c": fenced("plugins.md", "c")}
    for name, text in (texts | {"normalize.mlir": fenced("tile.md", "mlir")}).items():
        (folder / name).write_text(text)
    arrays = {"ids": np.ones((1, 4), "int32"), "mask": np.ones((1, 4), "int32")}
    arrays |= {"x": np.ones((8, 1000), "float32"), "factor": np.float32(2)}
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    compiler = [
        "cc",
        "-shared",
        "-fPIC",
        "-I",
        build_dir / "include",
        "twice.c",
        "-o",
        "libtwice.so",
    ]
    subprocess.run(compiler, cwd=folder, check=True)
    return folder


@pytest.mark.parametrize(
    "command", sorted({command for page in PAGES for command in COMMAND.findall(page.read_text())})
)
def test_command(command, desk, build_dir):
    if command.startswith("mpirun") and not shutil.which("mpirun"):
        pytest.skip("Open MPI is not installed")
    (desk / "model.tflite").write_bytes(model_for(command))
    environment = emulated()
    del environment["HEDDLE_DEVICE"], environment["HEDDLE_TARGET"]
    environment["PATH"] = f"{build_dir / 'bin'}:{environment['PATH']}"
    line = command.replace("mpirun", " ".join(ONE_HOST))
    done = subprocess.run(
        line, shell=True, cwd=desk, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            slugs = [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
            assert anchor in slugs, f"{file}#{anchor}"


def test_every_page_is_in_the_index():
    index = (ROOT / "README.md").read_text().split("\n## Documentation\n")[1]
    listed = {ROOT / file for file in re.findall(r"\]\((docs/[^)#]*)", index)}
    assert listed == set(PAGES[1:])
