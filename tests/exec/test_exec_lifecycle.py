"""Libraries, symbols, failures and the order of shutdown."""

import os
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"

FIRST_SHUTS_DOWN = "first newer callback\nfirst older callback\nfirst destroy\nfirst unload\n"


def calling(name):
    return f"""func.func private @{name}() -> i32
func.func @main() -> i32 {{
  %answer = call @{name}() : () -> i32
  return %answer : i32
}}"""


# EXEC_RUNS=1000 makes it a soak test.
@pytest.mark.parametrize("threads", [1, 2, 8])
def test_tasks_in_flight_finish_before_the_callbacks(run_exec, library, threads):
    flags = [f"--threads={threads}", "--plugins", library("probe_first"), "-O0"]
    for _ in range(int(os.environ.get("EXEC_RUNS", 3))):
        printed = run_exec(HERE / "in_flight.mlir", *flags).stdout
        assert printed == "first init\n511\n" + FIRST_SHUTS_DOWN


def test_the_example_through_the_main_command(heddle_cli, library):
    command = [heddle_cli, "exec", EXAMPLES / "plugin" / "gcd.mlir"]
    environment = {**os.environ, "HEDDLE_PLUGINS": library("example_plugin")}
    assert subprocess.check_output(command, env=environment, text=True) == "21\n"


def test_all_kinds_of_library_share_one_order(run_exec, library):
    names = ["probe_first", "engine_library", "plain_library", "probe_second"]
    done = run_exec(calling("engine_answer"), "-shared-libs=" + ",".join(map(library, names)))
    assert done.stdout.splitlines() == [
        *["first init", "engine init", "second init"],
        *[f"{who} {age} callback" for who in ["second", "first"] for age in ["newer", "older"]],
        *["second destroy", "engine destroy", "first destroy", "second unload", "first unload"],
        "9",
    ]


def test_a_plain_library_offers_its_exports_and_overrides_helpers(run_exec, library):
    program = calling("plain_answer").replace("  return", "  vector.print %answer : i32\n  return")
    assert run_exec(program, "--shared-libs", library("plain_library")).stdout == "<7>\n7\n"


def test_the_async_runtime_is_replaced_only_as_a_whole(run_exec, library):
    done = run_exec(
        HERE / "programs" / "groups.mlir", "-shared-libs", library("plain_library"), status=1
    )
    assert "unresolved symbol 'mlirAsyncRuntimeCreateGroup'" in done.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-shared-libs=absent"], "libabsent.so"),
        (["--plugins=probe_future"], "libprobe_future.so' has ABI version 2"),
        (["--plugins=probe_clashing"], "symbol 'first_answer' is already registered"),
        (["--plugins=plain_library"], "does not export heddle_plugin_init"),
        ([], "<stdin>:3:13: error: unresolved symbol 'nowhere'"),
    ],
)
def test_a_failure_to_link_is_named_and_shuts_down(run_exec, library, flags, message):
    flags = [f"{flag}={library(name)}" for flag, name in (each.split("=") for each in flags)]
    done = run_exec(calling("nowhere"), "--plugins", library("probe_first"), *flags, status=1)
    assert message in done.stderr
    assert done.stdout.endswith(FIRST_SHUTS_DOWN)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("ending", "status", "message"),
    [
        ('cf.assert %false, "no"', 1, "<stdin>:9:3: error: an assertion failed"),
        ("call @exit(%five) : (i32) -> ()", 5, ""),
        ("async.await %never : !async.token", 1, "<stdin>:5:12: note: pending token"),
        ('async.execute [%never] { vector.print str "late" async.yield }', 1, "error: deadlock"),
    ],
)
def test_shutdown_is_the_same_after_a_failure(run_exec, library, threads, ending, status, message):
    program = f"""func.func private @exit(i32)
func.func @main() {{
  %false = arith.constant false
  %five = arith.constant 5 : i32
  %never = async.runtime.create : !async.token
  %task = async.execute {{
    vector.print str "task\\n"
    async.yield }}
  {ending}
  return
}}"""
    flags = ["--plugins", library("probe_first"), f"--threads={threads}"]
    done = run_exec(program, *flags, status=status)
    assert message in done.stderr
    assert "task\n" in done.stdout
    assert done.stdout.endswith(FIRST_SHUTS_DOWN)


def test_a_plugin_thread_may_complete_a_token(run_exec, library):
    program = """func.func private @call_later((!llvm.ptr) -> (), !llvm.ptr)
func.func private @open(%address: !llvm.ptr) {
  %gate = builtin.unrealized_conversion_cast %address : !llvm.ptr to !async.token
  vector.print str "opening\\n"
  async.runtime.set_available %gate : !async.token
  return
}
func.func @main() {
  %gate = async.runtime.create : !async.token
  %address = builtin.unrealized_conversion_cast %gate : !async.token to !llvm.ptr
  %open = func.constant @open : (!llvm.ptr) -> ()
  call @call_later(%open, %address) : ((!llvm.ptr) -> (), !llvm.ptr) -> ()
  async.await %gate : !async.token
  vector.print str "through\\n"
  return
}"""
    done = run_exec(program, "--plugins", library("probe_first"), "--threads=1")
    assert done.stdout == "first init\nopening\nthrough\n" + FIRST_SHUTS_DOWN


def test_global_constructors_and_destructors_run(run_exec):
    program = 'func.func @main() {\n vector.print str "main "\n return }\n' + "".join(
        f"""llvm.func @{name}() {{\n vector.print str "{name} "\n llvm.return }}
        llvm.mlir.global_{name}s {name}s = [@{name}], priorities = [0 : i32], data = [#llvm.zero]
        """
        for name in ["ctor", "dtor"]
    )
    assert run_exec(program).stdout == "ctor main dtor "


def test_the_executable_exports_nothing_to_libraries(build_dir):
    table = subprocess.check_output(
        ["nm", "--dynamic", "--defined-only", build_dir / "bin" / "heddle-exec"], text=True
    )
    assert "heddle" not in table.lower()
    assert "mlirAsync" not in table
