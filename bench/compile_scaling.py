"""Shows how the compiler's CPU time and memory grow when a model has ten times the operators.

python -m bench.compile_scaling [--operators N] [--compiler PATH] [MODEL...]

The exit status is 1 if either grows more than twelve times.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tests.tflite_builder import Model, options

MOST_GROWTH = 12
MATRIX = "tensor<8x16xf32>"


def unary(result: str, operand: str, number: int) -> str:
    """Each has a constant of its own, so that no two share a kernel."""
    return (
        f"{result} = graph.map({operand}) : ({MATRIX}) -> {MATRIX} {{ ^bb0(%a: f32):"
        f" %c = arith.constant {number + 2}.0 : f32 %b = arith.mulf %a, %c : f32"
        " graph.yield %b : f32 }"
    )


def add(result: str, left: str, right: str) -> str:
    return (
        f"{result} = graph.map({left}, {right}) : ({MATRIX}, {MATRIX}) -> {MATRIX} {{"
        " ^bb0(%a: f32, %b: f32): %c = arith.addf %a, %b : f32 graph.yield %c : f32 }"
    )


def product(result: str, operand: str) -> str:
    return f"{result} = graph.contract {operand}, %w : ({MATRIX}, tensor<16x16xf32>) -> {MATRIX}"


def element_wise(i: int) -> list[str]:
    return [unary(f"%t{i}", f"%v{i}", i), add(f"%v{i + 1}", f"%t{i}", f"%v{i}")]


def residual(i: int) -> list[str]:
    steps = [product(f"%p{i}", f"%v{i}"), unary(f"%t{i}", f"%p{i}", i)]
    return [*steps, add(f"%v{i + 1}", f"%t{i}", f"%v{i}")]


def branches(i: int) -> list[str]:
    steps = [unary(f"%t{i}", "%v0", i), product(f"%p{i}", f"%t{i}")]
    return [*steps, add(f"%v{i + 1}", f"%p{i}", f"%v{i}")]


def write_text(block: Callable[[int], list[str]], operators: int, folder: Path) -> Path:
    count = operators // len(block(0))
    lines = [
        f"func.func @main(%v0: {MATRIX}, %w: tensor<16x16xf32>) -> {MATRIX} {{",
        *(line for i in range(count) for line in block(i)),
        f"return %v{count} : {MATRIX} }}",
    ]
    path = folder / "model.mlir"
    path.write_text("\n".join(lines))
    return path


def layer(graph: Any, x: Any, shape: tuple[int, int]) -> Any:
    """Two operators, with weights that no other layer has."""
    random = np.random.default_rng(len(graph.table.operators))
    weights = graph.constant(random.random((shape[1], x.shape[1]), "float32"))
    y = graph.tensor("float32", shape)
    graph.op("FULLY_CONNECTED", [x, weights, None], y, options("FullyConnected"))
    return graph.op("TANH", [y], graph.tensor("float32", shape))


def distinct_shapes(graph: Any, x: Any, operators: int) -> Any:
    """No two layers have the same pair of widths, yet the widths do not grow with the model."""
    widths, seen = range(16, 80), set()
    random = np.random.default_rng(0)
    for _ in range(operators // 2):
        width = int(random.choice([w for w in widths if (x.shape[1], w) not in seen] or widths))
        seen.add((x.shape[1], width))
        x = layer(graph, x, (8, width))
    return x


def identical_blocks(graph: Any, x: Any, operators: int) -> Any:
    for _ in range(operators // 3):
        operands = [x, layer(graph, x, x.shape)]
        x = graph.op("ADD", operands, graph.tensor("float32", x.shape), options("Add"))
    return x


def wide(graph: Any, x: Any, operators: int) -> Any:
    """Every layer reads the input, and all their results are alive at once."""
    parts = [layer(graph, x, x.shape) for _ in range(operators // 2)]
    whole = graph.tensor("float32", [8, 16 * len(parts)])
    return graph.op("CONCATENATION", parts, whole, options("Concatenation", axis=1))


def checked_integers(graph: Any, x: Any, operators: int) -> Any:
    """Each divisor is checked for zeros, and depends on all the operators before it."""
    x = dividend = graph.op("CAST", [x], graph.tensor("int32", x.shape))
    for _ in range(operators):
        x = graph.op("FLOOR_DIV", [dividend, x], graph.tensor("int32", x.shape))
    return x


def chained_weights(graph: Any, x: Any, operators: int) -> Any:
    """Each layer's weights are computed from those of the layer before."""
    weights = graph.constant(np.random.default_rng(0).random((16, 16), "float32"))
    for _ in range(operators // 2):
        weights = graph.op("SIN", [weights], graph.tensor("float32", [16, 16]))
        y = graph.tensor("float32", x.shape)
        x = graph.op("FULLY_CONNECTED", [x, weights, None], y, options("FullyConnected"))
    return x


def write_tflite(build: Callable[[Any, Any, int], Any], operators: int, folder: Path) -> Path:
    model = Model()
    model.main.output(build(model.main, model.main.input([8, 16]), operators))
    path = folder / "model.tflite"
    path.write_bytes(model.serialize())
    return path


WRITERS = {
    **{
        f.__name__: partial(write_tflite, f)
        for f in (distinct_shapes, identical_blocks, wide, checked_integers, chained_weights)
    },
    **{f.__name__: partial(write_text, f) for f in (element_wise, residual, branches)},
}


def measure(compiler: Path, name: str, operators: int) -> tuple[float, int]:
    """Seconds of CPU time, and the peak in bytes."""
    with tempfile.TemporaryDirectory() as folder:
        source = WRITERS[name](operators, Path(folder))
        process = subprocess.Popen([compiler, source], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{name}: the compiler failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"of {', '.join(WRITERS)}; all by default")
    parser.add_argument("--operators", type=int, default=300, help="in the smaller model")
    parser.add_argument("--compiler", type=Path, default=Path("build/bin/heddle-compile"))
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(WRITERS):
        parser.error(f"there is no model {unknown.pop()}")
    worst = 0.0
    for name in arguments.models or WRITERS:
        small, large = (measure(arguments.compiler, name, arguments.operators * n) for n in (1, 10))
        slower, larger = large[0] / small[0], large[1] / small[1]
        times = f"{small[0]:6.2f} s -> {large[0]:6.2f} s ({slower:4.1f}x)"
        peaks = f"{small[1] >> 20:5} MiB -> {large[1] >> 20:5} MiB ({larger:4.1f}x)"
        print(f"{name:17} {times}  {peaks}", flush=True)
        worst = max(worst, slower, larger)
    return int(worst > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
