// RUN: env HEDDLE_TARGET=sm_90a HEDDLE_PRECISION=bf16 heddle-opt --gpu-prepare-products --graph-simplify %s | FileCheck %s

// The conversion goes under the view, where it can join the kernel that makes the tensor.
// CHECK-LABEL: @narrow
// CHECK: %[[NARROW:.*]] = graph.map(%arg0)
// CHECK: %[[VIEW:.*]] = graph.transpose %[[NARROW]]
// CHECK: cuda.gemm %[[VIEW]], {{.*}} (tensor<8x32xbf16>, tensor<16x32xbf16>) -> tensor<8x16xf32>
func.func @narrow(%x: tensor<32x8xf32>, %w: tensor<32x16xf32>) -> tensor<8x16xf32> {
  %0 = graph.transpose %x {permutation = array<i64: 1, 0>} : (tensor<32x8xf32>) -> tensor<8x32xf32>
  %1 = graph.contract %0, %w : (tensor<8x32xf32>, tensor<32x16xf32>) -> tensor<8x16xf32>
  return %1 : tensor<8x16xf32>
}

// The stored bytes are multiplied, and the zero point becomes a constant for each column.
// CHECK-LABEL: @zero_point
// CHECK: graph.reduce add
// CHECK: arith.constant -5 : i32
// CHECK: cuda.gemm %arg0, {{.*}} (tensor<8x20xi8>, tensor<16x32xi8>) -> tensor<8x16xi32>
func.func @zero_point(%x: tensor<8x20xi8>) -> tensor<8x16xi32> {
  %w = graph.constant dense<3> : tensor<20x16xi8>
  %0 = graph.map(%x) : (tensor<8x20xi8>) -> tensor<8x20xi16> {
  ^bb0(%a: i8):
    %zero = arith.constant 5 : i16
    %wide = arith.extsi %a : i8 to i16
    %centered = arith.subi %wide, %zero : i16
    graph.yield %centered : i16
  }
  %1 = graph.contract %0, %w : (tensor<8x20xi16>, tensor<20x16xi8>) -> tensor<8x16xi32>
  return %1 : tensor<8x16xi32>
}

// CHECK-LABEL: @few_tiles
// CHECK: cuda.gemm {{.*}} (tensor<8x8x512xbf16>, tensor<8x16x512xbf16>) -> tensor<8x8x16xf32>
// CHECK: graph.reduce add
func.func @few_tiles(%x: tensor<8x4096xf32>, %w: tensor<4096x16xf32>) -> tensor<8x16xf32> {
  %0 = graph.contract %x, %w : (tensor<8x4096xf32>, tensor<4096x16xf32>) -> tensor<8x16xf32>
  return %0 : tensor<8x16xf32>
}

// CHECK-LABEL: @left_to_the_general_reduction
// CHECK-NOT: cuda.gemm
func.func @left_to_the_general_reduction(%row: tensor<1x32xf32>, %w: tensor<32x16xf32>, %x: tensor<8x8xi32>)
    -> (tensor<1x16xf32>, tensor<8x8xi32>) {
  %0 = graph.contract %row, %w : (tensor<1x32xf32>, tensor<32x16xf32>) -> tensor<1x16xf32>
  %1 = graph.contract %x, %x : (tensor<8x8xi32>, tensor<8x8xi32>) -> tensor<8x8xi32>
  return %0, %1 : tensor<1x16xf32>, tensor<8x8xi32>
}
