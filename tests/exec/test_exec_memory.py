"""The buffers that stand for tensors are freed once they are dead, and no sooner."""

import subprocess

import pytest

# Each case makes a %y that must equal %x, which is filled with %i. The first rounds warm the heap.
PROGRAM = """
!t = tensor<1000xindex>
func.func private @heap_bytes() -> i64
memref.global "private" @kept : memref<1000xindex> = uninitialized
func.func @filled(%i: index) -> !t {
  %x = tensor.splat %i : !t
  return %x : !t
}
func.func private @same(%x: !t) -> !t {
  return %x : !t
}
func.func private @buffer_of(%i: index) -> memref<1000xindex> {
  %x = tensor.splat %i : !t
  %buffer = bufferization.to_buffer %x : !t to memref<1000xindex>
  return %buffer : memref<1000xindex>
}
HELPERS
func.func private @round(%i: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %last = arith.constant 999 : index
  %odd = arith.index_cast %i : index to i1
  %x = func.call @filled(%i) : (index) -> !t
  BODY
  %reuse = func.call @filled(%last) : (index) -> !t
  %first = tensor.extract %y[%c0] : !t
  %final = tensor.extract %y[%last] : !t
  %both = arith.ori %first, %final : index
  %right = arith.cmpi eq, %both, %i : index
  cf.assert %right, "wrong element"
  return
}
func.func @main() -> i64 {
  affine.for %i = 0 to 20 {
    func.call @round(%i) : (index) -> ()
  }
  %before = call @heap_bytes() : () -> i64
  affine.for %i = 0 to 500 {
    func.call @round(%i) : (index) -> ()
  }
  %after = call @heap_bytes() : () -> i64
  %growth = arith.subi %after, %before : i64
  return %growth : i64
}"""

ECHO = """
async.func @echo(%x: !t) -> !async.value<!t> {
  %y = arith.ori %x, %x : !t
  return %y : !t
}"""

# The body, and any functions that it needs.
CASES = {
    "call": ["%y = func.call @same(%x) : (!t) -> !t"],
    "select": ["%z = tensor.splat %i : !t\n %y = arith.select %odd, %x, %z : !t"],
    "slice": [
        """%wide = tensor.splat %i : tensor<2000xindex>
        %y = tensor.extract_slice %wide[500] [1000] [1] : tensor<2000xindex> to !t"""
    ],
    "unranked": [
        """%any = tensor.cast %x : !t to tensor<*xindex>
        cf.br ^next(%any : tensor<*xindex>)
        ^next(%passed: tensor<*xindex>):
        %y = tensor.cast %passed : tensor<*xindex> to !t"""
    ],
    "branches": [
        """%spare = func.call @filled(%i) : (index) -> !t
        cf.cond_br %odd, ^join(%x : !t), ^other
        ^other:
        cf.br ^join(%spare : !t)
        ^join(%y: !t):"""
    ],
    "loop of branches": [
        """cf.br ^head(%c0, %x : index, !t)
        ^head(%n: index, %y: !t):
        %more = arith.cmpi ult, %n, %c3 : index
        cf.cond_br %more, ^body, ^done
        ^body:
        %element = tensor.extract %y[%n] : !t
        %new = func.call @filled(%element) : (index) -> !t
        %next = arith.addi %n, %c1 : index
        cf.br ^head(%next, %new : index, !t)
        ^done:"""
    ],
    "swapping loop": [
        """%y, %z = scf.for %n = %c0 to %c3 step %c1 iter_args(%a = %x, %b = %x) -> (!t, !t) {
          %new = func.call @filled(%i) : (index) -> !t
          scf.yield %new, %a : !t, !t
        }"""
    ],
    "unknown effects": [
        """llvm.inline_asm has_side_effects "", "" : () -> ()
        %y = func.call @filled(%i) : (index) -> !t"""
    ],
    "memrefs of either kind": [
        """%made = func.call @buffer_of(%i) : (index) -> memref<1000xindex>
        %own = memref.alloc() : memref<1000xindex>
        %global = memref.get_global @kept : memref<1000xindex>
        memref.copy %made, %global : memref<1000xindex> to memref<1000xindex>
        %either = arith.select %odd, %made, %global : memref<1000xindex>
        %any = arith.select %odd, %own, %made : memref<1000xindex>
        scf.if %odd {
          memref.dealloc %any : memref<1000xindex>
        } else {
          memref.dealloc %own : memref<1000xindex>
        }
        %y = bufferization.to_tensor %either restrict : memref<1000xindex> to !t"""
    ],
    "task": [
        """%token, %value = async.execute -> !async.value<!t> {
          %made = func.call @same(%x) : (!t) -> !t
          async.yield %made : !t
        }
        %once = async.await %value : !async.value<!t>
        %twice = async.await %value : !async.value<!t>
        %y = arith.andi %once, %twice : !t"""
    ],
    "value in a value": [
        """%outer = async.call @wrap(%x) : (!t) -> !async.value<!async.value<!t>>
        %inner = async.await %outer : !async.value<!async.value<!t>>
        %y = async.await %inner : !async.value<!t>""",
        ECHO,
        """async.func @wrap(%x: !t) -> !async.value<!async.value<!t>> {
          %inner = async.call @echo(%x) : (!t) -> !async.value<!t>
          return %inner : !async.value<!t>
        }""",
    ],
    "product in a parallel loop": [
        """%ones = arith.constant dense<1> : tensor<8xi32>
        %small = arith.index_cast %i : index to i32
        %empty = tensor.empty() : !t
        %y = scf.forall (%n) in (4) shared_outs(%out = %empty) -> !t {
          %zero = arith.constant 0 : i32
          %zeros = tensor.splat %zero : tensor<1000x8xi32>
          %start = tensor.splat %small : tensor<1000xi32>
          %sum = linalg.matvec ins(%zeros, %ones : tensor<1000x8xi32>, tensor<8xi32>)
                               outs(%start : tensor<1000xi32>) -> tensor<1000xi32>
          %wide = arith.index_cast %sum : tensor<1000xi32> to !t
          %at = affine.apply affine_map<(n) -> (250 * n)>(%n)
          %part = tensor.extract_slice %wide[%at] [250] [1] : !t to tensor<250xindex>
          scf.forall.in_parallel {
            tensor.parallel_insert_slice %part into %out[%at] [250] [1] : tensor<250xindex> into !t
          }
        }"""
    ],
    "chain of tasks": [
        """%start = async.call @echo(%x) : (!t) -> !async.value<!t>
        %unread = async.call @echo(%x) : (!t) -> !async.value<!t>
        %end = scf.for %n = %c0 to %c3 step %c1 iter_args(%in = %start) -> !async.value<!t> {
          %token, %out = async.execute (%in as %a: !async.value<!t>) -> !async.value<!t> {
            %b = arith.andi %a, %x : !t
            async.yield %b : !t
          }
          scf.yield %out : !async.value<!t>
        }
        %y = async.await %end : !async.value<!t>""",
        ECHO,
    ],
    "task that outlives its maker": [
        """%value = func.call @start(%i) : (index) -> !async.value<!t>
        %other = func.call @filled(%last) : (index) -> !t
        %y = async.await %value : !async.value<!t>""",
        """func.func private @start(%i: index) -> !async.value<!t> {
          %x = tensor.splat %i : !t
          %token, %value = async.execute -> !async.value<!t> {
            async.yield %x : !t
          }
          return %value : !async.value<!t>
        }""",
    ],
    "task that fails": [
        """%token = async.execute {
          %small = arith.cmpi ult, %i, %c1 : index
          cf.assert %small, "meant to fail"
          %element = tensor.extract %x[%c0] : !t
          %global = memref.get_global @kept : memref<1000xindex>
          memref.store %element, %global[%c0] : memref<1000xindex>
          async.yield
        }
        async.runtime.await %token : !async.token
        %y = func.call @filled(%i) : (index) -> !t"""
    ],
}


@pytest.mark.parametrize("name", CASES)
def test_a_loop_does_not_grow(run_exec, library, monkeypatch, name):
    # One heap for all threads, and freed memory is overwritten.
    monkeypatch.setenv("MALLOC_ARENA_MAX", "1")
    monkeypatch.setenv("MALLOC_PERTURB_", "255")
    body, *helpers = CASES[name]
    program = PROGRAM.replace("BODY", body).replace("HELPERS", "".join(helpers))
    for flags in (["-O0", "--threads=1"], ["-O2", "--threads=3"]):
        growth = run_exec(program, *flags, "-shared-libs", library("heap_library")).stdout
        assert int(growth) < 80_000  # Ten tensors.


def test_a_native_caller_frees_the_tensors_that_it_gets(run_exec, tmp_path):
    program = """
func.func @pair(%i: i64) -> tensor<2xi64> attributes {llvm.emit_c_interface} {
  %x = tensor.splat %i : tensor<2xi64>
  return %x : tensor<2xi64>
}
func.func @start() {
  return
}"""
    run_exec(program, "-e", "start", "-dump-object-file", "-object-filename", tmp_path / "pair.o")
    (tmp_path / "main.c").write_text("""
#include <stdlib.h>
struct Pair { long *allocated, *data, offset, size, stride; };
void _mlir_ciface_pair(struct Pair*, long);
int main(void) {
  struct Pair pair;
  _mlir_ciface_pair(&pair, 21);
  long sum = pair.data[0] + pair.data[1];
  free(pair.allocated);
  return sum;
}""")
    subprocess.run(["cc", "main.c", "pair.o"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"], check=False).returncode == 42
