// RUN: heddle-opt %s --graph-share-padding --graph-fuse | FileCheck %s

!in = tensor<4x8xf32>
!padded = tensor<6x8xf32>

// The product is stored once, padded, and its other reader slices that.
// CHECK-LABEL: @epilogue_writes_the_padding
// CHECK: graph.fusion{{.*}} -> tensor<6x8xf32>
// CHECK: graph.contract
// CHECK: graph.map
// CHECK: graph.pad
// CHECK: graph.fusion
// CHECK: graph.slice
// CHECK-NEXT: graph.reduce
// CHECK-NOT: graph.fusion
func.func @epilogue_writes_the_padding(%x: !in, %w: tensor<8x8xf32>) -> (!padded, tensor<1x8xf32>) {
  %0 = graph.contract %x, %w : (!in, tensor<8x8xf32>) -> !in
  %1 = graph.map(%0) : (!in) -> !in {
  ^bb0(%a: f32):
    %b = math.tanh %a : f32
    graph.yield %b : f32
  }
  %2 = graph.pad %1 {low = #graph.dims<[1, 0]>, fill = 0.0 : f32} : (!in) -> !padded
  %3 = graph.reduce max %1 {axes = array<i64: 0>} : (!in) -> tensor<1x8xf32>
  return %2, %3 : !padded, tensor<1x8xf32>
}

// A product reads each element many times, so a map in front of it is stored.
// CHECK-LABEL: @repeated_reads_are_not_recomputed
// CHECK: graph.fusion
// CHECK: math.exp
// CHECK: graph.fusion
// CHECK-NOT: graph.map
// CHECK: graph.contract
func.func @repeated_reads_are_not_recomputed(%x: !in, %w: tensor<8x8xf32>) -> !in {
  %0 = graph.map(%x) : (!in) -> !in {
  ^bb0(%a: f32):
    %b = math.exp %a : f32
    graph.yield %b : f32
  }
  %1 = graph.contract %0, %w : (!in, tensor<8x8xf32>) -> !in
  return %1 : !in
}

// CHECK-LABEL: @reshapes_and_constants_need_no_kernel
// CHECK-NOT: graph.fusion
func.func @reshapes_and_constants_need_no_kernel(%x: !in) -> (tensor<32xf32>, tensor<2x1xi32>) {
  %0 = graph.reshape %x : (!in) -> tensor<32xf32>
  %1 = graph.constant dense<[[1, 2]]> : tensor<1x2xi32>
  %2 = graph.transpose %1 {permutation = array<i64: 1, 0>} : (tensor<1x2xi32>) -> tensor<2x1xi32>
  return %0, %2 : tensor<32xf32>, tensor<2x1xi32>
}

// A folded constant keeps reading the iota itself, not the nest that stores it.
// CHECK-LABEL: @constants_stay_evaluable
// CHECK: graph.yield
// CHECK: %[[IOTA:.*]] = graph.iota
// CHECK-NEXT: graph.map(%[[IOTA]])
func.func @constants_stay_evaluable() -> (tensor<8xi32>, tensor<8xi32>) {
  %0 = graph.iota {axis = 0 : i64} : tensor<8xi32>
  %1 = graph.map(%0) : (tensor<8xi32>) -> tensor<8xi32> {
  ^bb0(%a: i32):
    %b = arith.muli %a, %a : i32
    graph.yield %b : i32
  }
  return %0, %1 : tensor<8xi32>, tensor<8xi32>
}
