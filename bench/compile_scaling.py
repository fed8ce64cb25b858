"""Shows how the compiler's time and memory grow when a model has ten times the operators.

python -m bench.compile_scaling [--operators N] [--compiler PATH]
"""

import argparse
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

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


def measure(compiler: Path, block: Callable[[int], list[str]], operators: int) -> tuple[float, int]:
    """Seconds of CPU time, and the peak in bytes."""
    count = operators // len(block(0))
    with tempfile.NamedTemporaryFile("w", suffix=".mlir") as source:
        source.write(f"func.func @main(%v0: {MATRIX}, %w: tensor<16x16xf32>) -> {MATRIX} {{\n")
        source.writelines(f"{line}\n" for i in range(count) for line in block(i))
        source.write(f"return %v{count} : {MATRIX}\n}}\n")
        source.flush()
        process = subprocess.Popen([compiler, source.name], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{block.__name__}: the compiler failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operators", type=int, default=300, help="in the smaller model")
    parser.add_argument("--compiler", type=Path, default=Path("build/bin/heddle-compile"))
    arguments = parser.parse_args()
    for block in (element_wise, residual, branches):
        small, large = (
            measure(arguments.compiler, block, arguments.operators * n) for n in (1, 10)
        )
        times = f"{small[0]:6.2f} s -> {large[0]:6.2f} s ({large[0] / small[0]:4.1f}x)"
        peaks = f"{small[1] >> 20:5} MiB -> {large[1] >> 20:5} MiB ({large[1] / small[1]:4.1f}x)"
        print(f"{block.__name__:14} {times}  {peaks}")


if __name__ == "__main__":
    main()
