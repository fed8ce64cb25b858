// RUN: heddle-opt %s --cpu-join-updates --graph-fuse --cpu-overwrite | FileCheck %s

!t = tensor<64x64xf32>

// CHECK-LABEL: @momentum
// CHECK: graph.fusion(%arg0, %arg2, %arg1) {heddle.overwrites = array<i64: 0, 2>}
// CHECK-NOT: graph.fusion
func.func @momentum(%v: !t, %w: !t, %g: !t) -> (!t {heddle.replaces = 0}, !t {heddle.replaces = 1}) {
  %0 = graph.map(%v, %g) : (!t, !t) -> !t {
  ^bb0(%a: f32, %b: f32):
    %r = arith.addf %a, %b : f32
    graph.yield %r : f32
  }
  %1 = graph.map(%w, %0) : (!t, !t) -> !t {
  ^bb0(%a: f32, %b: f32):
    %r = arith.subf %a, %b : f32
    graph.yield %r : f32
  }
  return %0, %1 : !t, !t
}

// CHECK-LABEL: @reads_elsewhere
// CHECK-NOT: heddle.overwrites
func.func @reads_elsewhere(%w: !t) -> (!t {heddle.replaces = 0}) {
  %0 = graph.transpose %w {permutation = array<i64: 1, 0>} : (!t) -> !t
  return %0 : !t
}
