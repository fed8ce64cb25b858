"""What heddle-exec does beyond mlir-runner: arguments, results, and the lowering itself."""

import re
import subprocess

import numpy as np
import pytest


def test_arrays_and_scalars_go_through_npy_files(run_exec, tmp_path):
    program = """
func.func @scale(%x: tensor<?x3xf32>, %by: f32, %m: memref<2xi8>)
    -> (tensor<?x3xf32>, i8, tensor<?x3xi1>, tensor<?x3xf32>) {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x3xf32>
  %factor = tensor.splat %by[%rows] : tensor<?x3xf32>
  %y = arith.mulf %x, %factor : tensor<?x3xf32>
  %larger = arith.cmpf ogt, %y, %x : tensor<?x3xf32>
  %first = memref.load %m[%c0] : memref<2xi8>
  return %y, %first, %larger, %x : tensor<?x3xf32>, i8, tensor<?x3xi1>, tensor<?x3xf32>
}"""
    x = np.arange(-6, 6, dtype=np.float32).reshape(4, 3)
    flags = ["-e", "scale"]
    for name, array in [("x", x), ("by", np.float32(2)), ("m", np.array([-3, 4], np.int8))]:
        np.save(tmp_path / f"{name}.npy", array)
        flags += ["--input", tmp_path / f"{name}.npy"]

    assert run_exec(program, *flags, "--output-dir", tmp_path / "out").stdout == "-3\n"
    for index, expected in enumerate([x * 2, np.int8(-3), x > 0, x]):
        result = np.load(tmp_path / "out" / f"result_{index}.npy")
        np.testing.assert_array_equal(result, expected, strict=True)
    assert "float32[4, 3]: -1.200000e+01 -1.000000e+01" in run_exec(program, *flags).stdout

    np.save(tmp_path / "x.npy", x.T)
    assert (
        "<stdin>:2:18: error: argument 0 is 'tensor<?x3xf32>', but its input holds float32[3, 4]"
        in run_exec(program, *flags, status=1).stderr
    )


EMPTY = "func.func @main() {\n  return\n}"


@pytest.mark.parametrize(
    ("program", "flags", "message"),
    [
        ("func.func @main() {\n  %x = arith.nonsense\n}", [], "<stdin>:2:8: error:"),
        (EMPTY, ["-e", "other"], "entry point @other not found; -e chooses among: @main"),
        (EMPTY, ["-entry-point-result=f32"], "<stdin>:1:1: error: @main returns void, but"),
        (EMPTY, ["-entry-point-result=i32"], "\nError: only single i32 function result supported"),
        ("llvm.func @main()", [], "\nError: entry point not found"),
        (EMPTY, ["-no-implicit-module"], "Error: top-level op must be a symbol table."),
        (EMPTY, ["-link-nested-modules"], "exactly one nested module"),
        (EMPTY, ["-march=riscv64"], "-march must be this machine's"),
        (EMPTY, ["-mattr=+xop"], "+xop, which this CPU lacks"),
        (EMPTY, ["--threads=many"], "threads"),
        (EMPTY, ["--input=absent.npy"], "absent.npy"),
        ("func.func @main(%x: i32) {\n  return\n}", [], "@main takes 1 arguments"),
        (
            "func.func @main() -> index {\n  %x = gpu.thread_id x\n  return %x : index\n}",
            [],
            "<stdin>:2:8: error: 'gpu.thread_id' op cannot be lowered",
        ),
        (
            'llvm.func @main() {\n  llvm.inline_asm has_side_effects "frob", "" : () -> ()\n'
            "  llvm.return\n}",
            [],
            "frob",
        ),
    ],
)
def test_errors(run_exec, program, flags, message):
    assert message in run_exec(program, *flags, status=1).stderr


def test_asking_for_the_jit_runs_nothing(run_exec):
    assert run_exec("not a program", "-host-supports-jit").stdout == "true\n"


def test_features_reach_the_code(run_exec, tmp_path):
    program = """func.func @main(%a: tensor<32x32xf32>) -> tensor<32x32xf32> {
      %0 = linalg.matmul ins(%a, %a : tensor<32x32xf32>, tensor<32x32xf32>)
                         outs(%a : tensor<32x32xf32>) -> tensor<32x32xf32>
      return %0 : tensor<32x32xf32>
    }"""
    a = np.arange(1024, dtype="float32").reshape(32, 32) % 5
    flags = ["-march=x86_64", "-mattr=+sse2,-avx", "-dump-object-file"]
    flags.append(f"-object-filename={tmp_path}/p.o")
    np.testing.assert_array_equal(results_of(run_exec, program, [a], tmp_path, *flags), [a + a @ a])
    code = subprocess.check_output(["objdump", "-d", tmp_path / "p.o"], text=True)
    assert re.search(r"\smul[sp]s", code) and not re.search(r"\svmul", code)


def test_a_nested_module_is_linked(run_exec):
    program = """module {
      llvm.mlir.global external @base() : i32
      llvm.mlir.global internal @own(7 : i32) : i32
      llvm.func @get() -> i32
      llvm.func @main() -> i32 {
        %0 = llvm.call @get() : () -> i32
        %at = llvm.mlir.addressof @base : !llvm.ptr
        %1 = llvm.load %at : !llvm.ptr -> i32
        %2 = llvm.add %0, %1 : i32
        llvm.return %2 : i32
      }
      module {
        llvm.mlir.global external @base(40 : i32) : i32
        llvm.mlir.global internal @own(2 : i32) : i32
        llvm.func @get() -> i32 {
          %at = llvm.mlir.addressof @own : !llvm.ptr
          %0 = llvm.load %at : !llvm.ptr -> i32
          llvm.return %0 : i32
        }
      }
    }"""
    assert run_exec(program, "-link-nested-modules", "-no-implicit-module").stdout == "42\n"


def results_of(run_exec, program, arrays, folder, *flags):
    for index, array in enumerate(arrays):
        np.save(folder / f"{index}.npy", array)
    inputs = [f"--input={folder}/{index}.npy" for index in range(len(arrays))]
    run_exec(program, *inputs, f"--output-dir={folder}", *flags)
    return [np.load(path) for path in sorted(folder.glob("result_*.npy"))]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("inclusive", ["true", "false"])
def test_vector_scan(run_exec, axis, inclusive, tmp_path):
    x = np.random.default_rng(axis).integers(-9, 9, (3, 5), "int32")
    start = f"vector<{x.shape[1 - axis]}xi32>"
    program = f"""func.func @main(%x: memref<3x5xi32>) -> memref<3x5xi32> {{
      %c0 = arith.constant 0 : index
      %zero = arith.constant 0 : i32
      %start = arith.constant dense<0> : {start}
      %v = vector.transfer_read %x[%c0, %c0], %zero : memref<3x5xi32>, vector<3x5xi32>
      %sums, %last = vector.scan <add>, %v, %start
          {{inclusive = {inclusive}, reduction_dim = {axis}}} : vector<3x5xi32>, {start}
      vector.transfer_write %sums, %x[%c0, %c0] : vector<3x5xi32>, memref<3x5xi32>
      return %x : memref<3x5xi32>
    }}"""
    wanted = x.cumsum(axis) - (0 if inclusive == "true" else x)
    np.testing.assert_array_equal(results_of(run_exec, program, [x], tmp_path), [wanted])


@pytest.mark.parametrize(("tiles", "inner"), [("%t, 2", "?x2"), ("3, 2", "3x2")])
def test_pack_and_unpack_of_dynamic_shapes(run_exec, tiles, inner, tmp_path):
    plain, packed = "tensor<?x?x?xf32>", f"tensor<?x?x?x{inner}xf32>"
    layout = f"outer_dims_perm = [1, 2, 0] inner_dims_pos = [2, 0] inner_tiles = [{tiles}]"
    program = f"""func.func @main(%x: {plain}, %t: index, %p: {packed}, %u: {plain})
        -> ({packed}, {plain}) {{
      %pad = arith.constant -1.0 : f32
      %0 = linalg.pack %x padding_value(%pad : f32) {layout} into %p : {plain} -> {packed}
      %1 = linalg.unpack %0 {layout} into %u : {packed} -> {plain}
      return %0, %1 : {packed}, {plain}
    }}"""
    x = np.arange(5 * 4 * 7, dtype="float32").reshape(5, 4, 7)
    padded = np.pad(x, [(0, 1), (0, 0), (0, 2)], constant_values=-1)
    wanted = padded.reshape(3, 2, 4, 3, 3).transpose(2, 3, 0, 4, 1)
    arrays = [x, np.int64(3), np.zeros(wanted.shape, "float32"), np.zeros_like(x)]
    got, back = results_of(run_exec, program, arrays, tmp_path)
    np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(back, x)


def test_the_dumped_object_links_into_a_c_program(run_exec, tmp_path):
    source = tmp_path / "answer.mlir"
    source.write_text(
        "func.func @answer() -> i32 {\n %x = arith.constant 42 : i32\n return %x : i32}"
    )
    assert run_exec(source, "-e=answer", "-dump-object-file").stdout == "42\n"
    (tmp_path / "main.c").write_text("int answer(void); int main(void) { return answer(); }")
    subprocess.run(["gcc", "main.c", "answer.mlir.o"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 42


@pytest.mark.parametrize("threads", [1, 4])
def test_loops_and_branches_carry_async_values(run_exec, threads):
    program = """
func.func @main() -> i64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %end = arith.constant 20000 : index
  %t, %start = async.execute -> !async.value<i64> {
    %zero = arith.constant 0 : i64
    async.yield %zero : i64
  }
  %last = scf.for %i = %c0 to %end step %c1 iter_args(%sum = %start) -> !async.value<i64> {
    %u, %next = async.execute (%sum as %x: !async.value<i64>) -> !async.value<i64> {
      %n = arith.index_cast %i : index to i64
      %y = arith.addi %x, %n : i64
      async.yield %y : i64
    }
    %odd = arith.index_cast %i : index to i1
    %chosen = arith.select %odd, %next, %sum : !async.value<i64>
    scf.yield %chosen : !async.value<i64>
  }
  %result = async.await %last : !async.value<i64>
  return %result : i64
}"""
    assert int(run_exec(program, f"--threads={threads}").stdout) == sum(range(1, 20000, 2))


def test_an_assertion_deep_in_a_task_sets_its_error(run_exec):
    program = """
func.func @main() -> i1 {
  %token = async.execute {
    affine.for %i = 0 to 5 {
      %c3 = arith.constant 3 : index
      %fine = arith.cmpi ne, %i, %c3 : index
      cf.assert %fine, "three"
      vector.print %i : index
    }
    async.yield
  }
  async.runtime.await %token : !async.token
  %failed = async.runtime.is_error %token : !async.token
  return %failed : i1
}"""
    assert run_exec(program).stdout == "0\n1\n2\n1\n"


def test_a_task_may_await_in_a_loop(run_exec):
    program = """
func.func @main() -> index {
  %token, %total = async.execute -> !async.value<index> {
    %zero = arith.constant 0 : index
    %sum = affine.for %i = 0 to 1000 iter_args(%sofar = %zero) -> index {
      %t, %square = async.execute -> !async.value<index> {
        %product = arith.muli %i, %i : index
        async.yield %product : index
      }
      %got = async.await %square : !async.value<index>
      %next = arith.addi %sofar, %got : index
      affine.yield %next : index
    }
    async.yield %sum : index
  }
  %result = async.await %total : !async.value<index>
  return %result : index
}"""
    assert int(run_exec(program).stdout) == sum(i * i for i in range(1000))


def test_operations_that_upstream_cannot_lower(run_exec):
    program = """
func.func @main() -> (tensor<2x2xi32>, tensor<3x2xi32>, tensor<2x1x3xi32>, tensor<2xf32>, i1) {
  %table = arith.constant dense<[[1, 2], [3, 4], [5, 6]]> : tensor<3x2xi32>
  %from = arith.constant dense<[[2], [0]]> : tensor<2x1xi32>
  %to = arith.constant dense<[[1], [2]]> : tensor<2x1xindex>
  %rows = tensor.gather %table[%from] gather_dims([0])
      : (tensor<3x2xi32>, tensor<2x1xi32>) -> tensor<2x2xi32>
  %kept = tensor.gather %table[%from] gather_dims([0])
      : (tensor<3x2xi32>, tensor<2x1xi32>) -> tensor<2x1x2xi32>
  %moved = tensor.scatter %kept into %table[%to] scatter_dims([0]) unique
      : (tensor<2x1x2xi32>, tensor<3x2xi32>, tensor<2x1xindex>) -> tensor<3x2xi32>
  %room = tensor.empty() : tensor<2x1x3xi32>
  %packed = linalg.pack %table outer_dims_perm = [1, 0] inner_dims_pos = [0] inner_tiles = [3]
      into %room : tensor<3x2xi32> -> tensor<2x1x3xi32>
  %equal = arith.constant dense<3.0> : tensor<2xf32>
  %halves = linalg.softmax dimension(0) ins(%equal : tensor<2xf32>) outs(%equal : tensor<2xf32>)
      -> tensor<2xf32>

  %one = arith.constant 1 : index
  %group = async.create_group %one : !async.group
  %value = async.runtime.create : !async.value<f32>
  %rank = async.add_to_group %value, %group : !async.value<f32>
  async.runtime.set_error %value : !async.value<f32>
  async.runtime.await %group : !async.group
  %failed = async.runtime.is_error %group : !async.group
  memref.alloca_scope {
    affine.for %i = 0 to 2 {
      vector.print %i : index
    }
  }
  return %rows, %moved, %packed, %halves, %failed
      : tensor<2x2xi32>, tensor<3x2xi32>, tensor<2x1x3xi32>, tensor<2xf32>, i1
}"""
    assert run_exec(program).stdout.splitlines() == [
        *["0", "1"],
        "int32[2, 2]: 5 6 1 2",
        "int32[3, 2]: 1 2 5 6 1 2",
        "int32[2, 1, 3]: 1 3 5 2 4 6",
        "float32[2]: 5.000000e-01 5.000000e-01",
        "1",
    ]


def test_a_task_sees_a_tensor_as_it_was(run_exec):
    # With one thread, the task starts only after the insert.
    program = """
async.func @twice(%x: tensor<2xi32>) -> !async.value<tensor<2xi32>> {
  %y = arith.addi %x, %x : tensor<2xi32>
  return %y : tensor<2xi32>
}
func.func @main() -> (tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) {
  %c0 = arith.constant 0 : index
  %three = arith.constant 3 : i32
  %nine = arith.constant 9 : i32
  %empty = tensor.empty() : tensor<2xi32>
  %x = linalg.fill ins(%three : i32) outs(%empty : tensor<2xi32>) -> tensor<2xi32>
  %token, %value = async.execute -> !async.value<tensor<2xi32>> {
    %square = arith.muli %x, %x : tensor<2xi32>
    async.yield %square : tensor<2xi32>
  }
  %changed = tensor.insert %nine into %x[%c0] : tensor<2xi32>
  %square = async.await %value : !async.value<tensor<2xi32>>
  %later = async.call @twice(%changed) : (tensor<2xi32>) -> !async.value<tensor<2xi32>>
  %doubled = async.await %later : !async.value<tensor<2xi32>>
  return %square, %changed, %doubled : tensor<2xi32>, tensor<2xi32>, tensor<2xi32>
}"""
    printed = run_exec(program, "--threads=1").stdout
    assert printed == "int32[2]: 9 9\nint32[2]: 9 3\nint32[2]: 18 6\n"


def test_a_parallel_loop_runs_on_several_threads(run_exec):
    # Each iteration waits for the other, so one thread alone would never finish.
    program = """
memref.global "private" @arrived : memref<i32> = dense<0>
func.func @main() {
  %count = memref.get_global @arrived : memref<i32>
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  scf.forall (%i) in (2) {
    %before = memref.atomic_rmw addi %one, %count[] : (i32, memref<i32>) -> i32
    scf.while : () -> () {
      %now = memref.atomic_rmw addi %zero, %count[] : (i32, memref<i32>) -> i32
      %alone = arith.cmpi sle, %now, %one : i32
      scf.condition(%alone)
    } do {
      scf.yield
    }
  }
  vector.print str "met"
  return
}"""
    assert run_exec(program, "--threads=2").stdout == "met"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_text_from_windows(run_exec, tmp_path, encoding):
    text = (
        "// Seven.\nfunc.func @main() -> i32 {\n%0 = arith.constant 7 : i32\nreturn %0 : i32\n}\n"
    )
    path = tmp_path / "mon programme é.mlir"
    path.write_text(text, encoding, newline="\r\n")
    assert run_exec(path).stdout == "7\n"
