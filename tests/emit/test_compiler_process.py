"""heddle-compile as a process. tests/loader covers its conversation with the loader."""

import resource
import socket
import subprocess

import pytest

# Its constant takes 4 GB to write out, and almost nothing to parse.
HUGE = """func.func @main() -> tensor<1000000000xi32> {
  %k = graph.read @v : tensor<1000000000xi32>
  return %k : tensor<1000000000xi32>
}
graph.variable @v : tensor<1000000000xi32> = dense<7> : tensor<1000000000xi32>
"""
IDENTITY = "func.func @main(%x: tensor<2xi32>) -> tensor<2xi32> { return %x : tensor<2xi32> }"


@pytest.fixture
def compiler(build_dir):
    return build_dir / "bin" / "heddle-compile"


@pytest.fixture
def compile_text(compiler, tmp_path):
    def run(text, limit=None):
        source = tmp_path / "program.mlir"
        source.write_text(text)
        with open(tmp_path / "module", "wb") as output:
            return subprocess.run(
                [compiler, source],
                stdout=output,
                stderr=subprocess.PIPE,
                text=True,
                preexec_fn=limit and (lambda: resource.setrlimit(limit[0], (limit[1],) * 2)),
                check=False,
            )

    return run


def test_a_syntax_error_has_its_line_and_column(compile_text):
    result = compile_text("func.func @main() {\n  graph.nonsense\n}")
    assert result.returncode == 1
    assert "program.mlir:2:3" in result.stderr


ROW, VAST = "tensor<4xf32>", f"tensor<{2**32}x{2**32}xf32>"
# Each passes the verifiers, and would give a wrong answer or a crash.
UNFIT = {
    "'graph.constant' op needs dense elements": f"graph.constant sparse<[[1]], [2.0]> : {ROW}",
    "needs 16 bytes of weights, but the text has 0": f"graph.constant dense_resource<gone> : {ROW}",
    "has too many elements": f"graph.constant dense<1.0> : {VAST}",
    "needs #graph.dims": 'graph.call "f"() {config = ""} : () -> tensor<?xf32>',
    "'arith.addf' op cannot be in a graph function": f"arith.addf %x, %x : {ROW}",
    "'graph.fusion' op cannot be": f"graph.fusion(%x) : ({ROW}) -> {ROW} "
    f"{{ ^bb0(%a: {ROW}): graph.yield %a : {ROW} }}",
}


@pytest.mark.parametrize("message", UNFIT)
def test_text_that_cannot_be_compiled_has_its_line(compile_text, message):
    body = f"%y = {UNFIT[message]}\nreturn %x : {ROW}"
    result = compile_text(f"func.func @main(%x: {ROW}) -> {ROW} {{\n{body}\n}}")
    assert result.returncode == 1
    assert message in result.stderr and 'program.mlir":2:' in result.stderr


def test_a_function_must_return(compile_text):
    result = compile_text(f"func.func @main() -> {ROW} {{ graph.yield }}")
    assert "'graph.yield' op cannot be in a graph function" in result.stderr


def test_private_functions_are_left_out(compiler, tmp_path):
    source = tmp_path / "program.mlir"
    source.write_text(IDENTITY + "func.func private @f(%x: f32) -> f32 { return %x : f32 }")
    command = [compiler, "--mesh=x=2", "--emit=sharded", source]
    text = subprocess.check_output(command, text=True)
    assert "@main" in text and "@f" not in text


def test_running_out_of_memory_is_an_error(compile_text, build_dir):
    if "HEDDLE_SANITIZE:STRING=\n" not in (build_dir / "CMakeCache.txt").read_text():
        pytest.skip("sanitizers need more address space than the limit leaves")
    result = compile_text(HUGE, (resource.RLIMIT_DATA, 2 << 30))
    assert (result.returncode, "out of memory" in result.stderr) == (1, True), result.stderr


def test_a_full_disk_is_an_error(compile_text):
    result = compile_text(IDENTITY, (resource.RLIMIT_FSIZE, 100))
    assert (result.returncode, "cannot write" in result.stderr) == (1, True), result.stderr


@pytest.mark.parametrize("stays_open", [False, True])
def test_the_server_ends_when_its_client_leaves_or_falls_silent(compiler, stays_open):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        if not stays_open:
            ours.close()
        command = [compiler, "--serve", str(theirs.fileno())]
        result = subprocess.run(command, pass_fds=[theirs.fileno()], timeout=120, check=False)
    assert result.returncode == 0
