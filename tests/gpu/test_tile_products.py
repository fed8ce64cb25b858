"""Dots that no loop specializes, on each generation's tensor cores, against NumPy."""

import shutil
import subprocess
from dataclasses import dataclass

import numpy as np
import pytest
from harness import TARGETS, HeddleError, Kernels, bf16_bits, round_to_bf16
from tile_text import kernel, load, store, tensor

INSTRUCTIONS = {"sm_80": "mma.sync", "sm_90a": "wgmma.mma_async", "sm_100a": "tcgen05.mma"}


@dataclass
class Matmul:
    """One block of a ragged product, read and written through descriptors."""

    element: str
    tile: tuple
    size: tuple
    warps: int = 4
    transposed: str = ""
    flags: str = ""
    stages: int = 3

    def operand(self, side):
        """The array's shape, the box, and the tile that is multiplied."""
        rows, columns = (0, 2) if side == "a" else (2, 1)
        order = (columns, rows) if side in self.transposed else (rows, columns)
        wanted = [self.tile[rows], self.tile[columns]]
        return [self.size[i] for i in order], [self.tile[i] for i in order], wanted

    def text(self, name):
        result = "i32" if self.element == "i8" else "f32"
        sums = tensor(self.tile[:2], result)
        before, inside = "", ""

        def describe(name, pointer, shape, box, element):
            kind = f"!tile.descriptor<{box[0]}x{box[1]}x{element}>"
            text = f"""
  %{name}_rows = arith.constant {shape[0]} : i64
  %{name}_columns = arith.constant {shape[1]} : i64
  %{name}_all = tile.descriptor %{pointer}, [%{name}_rows, %{name}_columns],
      [%{name}_columns, %one] : {kind}"""
            return text, kind

        for position, side in enumerate("ab"):
            shape, box, wanted = self.operand(side)
            text, kind = describe(side, f"in{position}", shape, box, self.element)
            turns = side in self.transposed
            loaded = tensor(box, self.element)
            corner = "%c0, %k" if (side == "a") != turns else "%k, %c0"
            before += text
            inside += f"""
    %{side}_box = tile.descriptor_load %{side}_all[{corner}]
        : {kind} -> {loaded}
    %{side} = tile.transpose %{side}_box {[1, 0] if turns else [0, 1]}
        : {loaded} to {tensor(wanted, self.element)}"""
        text, kind = describe("c", "out0", self.size[:2], self.tile[:2], result)
        operands = ", ".join(tensor(self.operand(side)[2], self.element) for side in "ab")
        body = f"""
  %one = arith.constant 1 : i64
  %c0 = arith.constant 0 : i32
  %depth = tile.load %in2[%c0] : i32 -> i32
  %step = arith.constant {self.tile[2]} : i32
  %zeros = arith.constant dense<{"0" if result == "i32" else "0.0"}> : {sums}{before}{text}
  %sum = scf.for %k = %c0 to %depth step %step iter_args(%partial = %zeros) -> {sums} : i32 {{
    {inside}
    %next = tile.dot %a, %b, %partial {{{self.flags}}} : {operands} -> {sums}
    scf.yield %next : {sums}
  }} {{tile.stages = {self.stages}}}
  tile.descriptor_store %sum, %c_all[%c0, %c0] : {sums}, {kind}"""
        inputs = [(self.operand(side)[0], self.element) for side in "ab"] + [([1], "i32")]
        return kernel(name, inputs, [(self.size[:2], result)], body, self.warps)

    def random(self, rng, side):
        """What to pass, and its value as the side of a plain product."""
        shape = self.operand(side)[0]
        if self.element == "i8":
            kind = np.uint8 if f"unsigned_{side}" in self.flags else np.int8
            passed = value = rng.integers(0, 256, shape, np.uint8).view(kind)
        else:
            passed = value = rng.standard_normal(shape, np.float32)
        if self.element == "f16":
            passed = value = value.astype(np.float16)
        if self.element == "bf16":
            passed, value = bf16_bits(value), round_to_bf16(value)
        return passed, (value.T if side in self.transposed else value).astype(np.float64)

    def check(self, kernels, name, depth=None):
        rng = np.random.default_rng(0)
        (a, left), (b, right) = self.random(rng, "a"), self.random(rng, "b")
        depth = self.size[2] if depth is None else depth
        (got,) = kernels.run(name, a, b, np.int32([depth]))
        left, right = left[:, :depth], right[:depth]
        # Relative to the sum of magnitudes: tf32 keeps 10 bits of each factor.
        error = {"i8": 0, "f32": 2e-3 if self.flags else 2e-7}.get(self.element, 1e-6)
        assert np.all(np.abs(got - left @ right) <= error * (np.abs(left) @ np.abs(right))), self


MATMULS = [
    Matmul("f16", (128, 64, 64), (120, 56, 200)),
    Matmul("bf16", (128, 128, 32), (128, 128, 96), 8, "b", stages=2),
    Matmul("f16", (128, 32, 16), (104, 32, 40), 4, "a", stages=4),
    Matmul("f16", (256, 16, 32), (256, 16, 64), 4, "ab", stages=1),
    Matmul("f16", (64, 128, 32), (64, 128, 64), 8),
    Matmul("f16", (128, 16, 32), (99, 13, 71)),
    Matmul("f32", (128, 32, 16), (128, 28, 52), 4, "b", "tf32"),
    Matmul("f32", (128, 16, 8), (128, 16, 24), 4, "a", "tf32"),
    Matmul("f32", (32, 32, 32), (32, 32, 1000)),
    Matmul("i8", (128, 32, 64), (128, 32, 208), 4, "b", "unsigned_a"),
    Matmul("i8", (128, 16, 32), (128, 16, 64), 4, "", "unsigned_b"),
    Matmul("f16", (16, 8, 16), (16, 8, 48)),
]


def assemble(kernels):
    """Fails unless ptxas takes the kernels without spilling or serializing."""
    if shutil.which("ptxas") is None:
        pytest.skip("the numbers are right; ptxas is not installed")
    path = kernels.folder / "assembled.ptx"
    path.write_text(kernels.ptx)
    command = [
        "ptxas",
        "-v",
        "--warn-on-spills",
        f"-arch={kernels.target}",
        path,
        "-o",
        "/dev/null",
    ]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "warning" not in report and "serialized" not in report, report


def test_too_many_parameters_are_refused():
    text = kernel("wide", [([1], "f32")] * 512, [([1], "f32")], "")
    assert ".entry wide" in Kernels(text, "sm_90a").ptx
    with pytest.raises(HeddleError, match="needs 4104 bytes of parameters, and sm_80 has 4096"):
        _ = Kernels(text, "sm_80").ptx


def test_tuning_overrides_the_stages_of_a_loop():
    # With S slots, a step leaves the copies of S - 2 later ones in flight.
    assert "cp.async.wait_group 1;" in Kernels(MATMULS[0].text("k"), "sm_80").ptx
    assert "cp.async.wait_group 2;" in Kernels(MATMULS[0].text("k"), "sm_80", tune="stages=4").ptx


@pytest.mark.parametrize("target", TARGETS)
def test_matmuls(target):
    kernels = Kernels("".join(case.text(f"case{i}") for i, case in enumerate(MATMULS)), target)
    for number, case in enumerate(MATMULS):
        case.check(kernels, f"case{number}")
    # No trips, one, and fewer than there are stages.
    for depth in (0, 16, 32):
        MATMULS[2].check(kernels, "case2", depth)
    first = kernels.ptx.split(".entry")[1]
    assert INSTRUCTIONS[target] in first
    assert "cp.async.cg" in first


@pytest.mark.parametrize("target", TARGETS)
def test_large_tiles_fit_the_registers(target):
    size = (1024, 1024, 1024)
    cases = [Matmul("bf16", (128, 256, 32), size, 8), Matmul("f32", (128, 64, 32), size, 4, "b")]
    assemble(Kernels("".join(case.text(f"case{i}") for i, case in enumerate(cases)), target))


def test_accurate_f32_keeps_infinities():
    case = Matmul("f32", (16, 8, 8), (16, 8, 8))
    a, b = np.ones((16, 8), np.float32) / 3, np.ones((8, 8), np.float32)
    a[0, 0], a[1, 1], a[2, 2], b[0, 1], b[0, 2] = np.inf, -np.inf, np.nan, 0, -1 / 3
    a[3, 0], a[4, 0] = np.finfo(np.float32).min, np.finfo(np.float32).max
    (got,) = Kernels(case.text("product"), "sm_80").run("product", a, b, np.int32([8]))
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(got, (a[:, :, None] * b).sum(1), 1e-6)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("element", "flags"), [("f16", ""), ("f32", "{tf32}")])
def test_attention_over_gathered_rows(target, element, flags):
    """Two dots with a reduction between, and offsets that the loop carries."""
    queries, keys, width = 128, 32, 32
    scores, sums, rows = (tensor(s, "f32") for s in ([queries, keys], [queries, width], [queries]))
    block, at = tensor([keys, width], element), tensor([keys, width], "i32")
    row = f"!tile.descriptor<1x{width}x{element}>"
    narrow = "arith.truncf" if element == "f16" else "arith.bitcast"
    body = f"""{load("q", "in0", [queries, width], element)}
  %c0 = arith.constant 0 : i32
  %step = arith.constant {keys} : i32
  %count = arith.constant {3 * keys} : i32
  %one = arith.constant 1 : i64
  %height = arith.constant {3 * keys} : i64
  %width = arith.constant {width} : i64
  %all_keys = tile.descriptor %in1, [%height, %width], [%width, %one] : {row}
  %range = tile.range : tensor<{keys}xi32>
  %flat = tile.range : tensor<{keys * width}xi32>
  %first = tile.reshape %flat : tensor<{keys * width}xi32> to {at}
  %stride = arith.constant dense<{keys * width}> : {at}
  %no_scores = arith.constant dense<0.0> : {scores}
  %no_sums = arith.constant dense<0.0> : {sums}
  %no_rows = arith.constant dense<0.0> : {rows}
  %end:3 = scf.for %i = %c0 to %count step %step
      iter_args(%sum = %no_sums, %total = %no_rows, %at = %first) -> ({sums}, {rows}, {at}) : i32 {{
    %list = tile.advance %in3, %i : !tile.ptr<i32>, i32
    %chosen = tile.load %list[%range] : tensor<{keys}xi32> -> tensor<{keys}xi32>
    %k = tile.descriptor_gather %all_keys[%chosen, %c0] : {row}, tensor<{keys}xi32> -> {block}
    %kt = tile.transpose %k [1, 0] : {block} to {tensor([width, keys], element)}
    %s = tile.dot %q, %kt, %no_scores {flags}
        : {tensor([queries, width], element)}, {tensor([width, keys], element)} -> {scores}
    %p = math.exp %s : {scores}
    %part = tile.reduce %p along 1 : {scores} -> {rows} {{
    ^bb0(%a: f32, %b: f32):
      %c = arith.addf %a, %b : f32
      tile.yield %c : f32
    }}
    %weights = {narrow} %p : {scores} to {tensor([queries, keys], element)}
    %v = tile.load %in2[%at] : {at} -> {block}
    %next = tile.dot %weights, %v, %sum {flags}
        : {tensor([queries, keys], element)}, {block} -> {sums}
    %more = arith.addf %total, %part : {rows}
    %further = arith.addi %at, %stride : {at}
    scf.yield %next, %more, %further : {sums}, {rows}, {at}
  }}
  %column = tile.reshape %end#1 : {rows} to tensor<{queries}x1xf32>
  %divisor = tile.broadcast %column : tensor<{queries}x1xf32> to {sums}
  %y = arith.divf %end#0, %divisor : {sums}{store("y", "out0", [queries, width], "f32")}"""
    shapes = [[queries, width], [3 * keys, width], [3 * keys, width]]
    inputs = [(shape, element) for shape in shapes] + [([3 * keys], "i32")]
    kernels = Kernels(kernel("attention", inputs, [(shapes[0], "f32")], body), target)

    rng = np.random.default_rng(0)
    q, k, v = (rng.normal(0, 0.4, shape).astype(f"float{element[1:]}") for shape in shapes)
    chosen = rng.integers(-4, 3 * keys + 4, 3 * keys, np.int32)
    gathered = np.where((chosen == chosen % len(k))[:, None], k[chosen % len(k)], 0)
    weights = np.exp(q.astype(np.float64) @ gathered.T)
    (got,) = kernels.run("attention", q, k, v, chosen)
    np.testing.assert_allclose(got, weights @ v / weights.sum(1, keepdims=True), atol=1e-3)
    assert INSTRUCTIONS[target] in kernels.ptx
    assemble(kernels)
