"""Each program must print what mlir-runner prints for it."""

import functools
import re
import subprocess
from pathlib import Path

import pytest

PROGRAMS = sorted((Path(__file__).parent / "programs").glob("*.mlir"))
LLVM = Path("/usr/lib/llvm-22")
LIBRARIES = "-shared-libs=" + ",".join(
    str(LLVM / "lib" / f"libmlir_{name}.so")
    for name in ["c_runner_utils", "runner_utils", "async_runtime"]
)

TO_ASYNC_RUNTIME = """-convert-elementwise-to-linalg
    -one-shot-bufferize=bufferize-function-boundaries
    -convert-linalg-to-loops -async-func-to-async-runtime -async-to-async-runtime"""
TO_LLVM = """-convert-async-to-llvm -convert-vector-to-scf -expand-strided-metadata -lower-affine
    -convert-scf-to-cf -arith-expand -convert-vector-to-llvm -convert-math-to-libm -convert-to-llvm
    -reconcile-unrealized-casts"""


def tool(name, *arguments, text=None):
    # Into a pipe, mlir-runner's result would otherwise overtake what the program printed.
    command = ["stdbuf", "-oL", LLVM / "bin" / name, *arguments]
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def without_addresses(text):
    return re.sub(r"0x[0-9a-f]+", "ADDRESS", text)


@functools.cache
def upstream(program):
    """The program as mlir-opt lowers it, the flag for its result, and what mlir-runner prints."""
    source = program.read_text()
    counting = "" if "drop_ref" in source else "-async-runtime-ref-counting"
    lowered = tool("mlir-opt", program, *f"{TO_ASYNC_RUNTIME} {counting} {TO_LLVM}".split())
    result = re.search(r"@main\(\)(?: -> (\w+))?", source)[1] or "void"
    flag = f"-entry-point-result={result}"
    printed = tool("mlir-runner", "-O0", flag, LIBRARIES, text=lowered)
    assert printed
    return lowered, flag, without_addresses(printed)


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_prints_the_same(run_exec, program):
    lowered, flag, expected = upstream(program)
    for source, flags in [
        (program, ["--threads=1"]),
        (program, ["--threads=8", "-O0"]),
        (program, [LIBRARIES, "--O3"]),
        (lowered, ["--threads=2", flag]),
        (lowered, [LIBRARIES, flag, "-O0", "-e", "main"]),
    ]:
        assert without_addresses(run_exec(source, *flags).stdout) == expected, flags


def test_the_programs_cover_every_async_operation():
    definitions = (LLVM / "include/mlir/Dialect/Async/IR/AsyncOps.td").read_text()
    defined = set(re.findall(r'Async_Op<"([\w.]+)"', definitions))
    generic = "".join(tool("mlir-opt", "-mlir-print-op-generic", path) for path in PROGRAMS)
    assert len(defined) > 25
    assert defined == set(re.findall(r'"async\.([\w.]+)"', generic))
