// RUN: heddle-opt %s --graph-simplify | FileCheck %s

// CHECK-LABEL: @views_cancel
// CHECK-NEXT: return %arg0
func.func @views_cancel(%x: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %0 = graph.transpose %x {permutation = array<i64: 2, 0, 1>} : (tensor<2x3x4xf32>) -> tensor<4x2x3xf32>
  %1 = graph.reshape %0 : (tensor<4x2x3xf32>) -> tensor<4x6xf32>
  %2 = graph.transpose %1 {permutation = array<i64: 1, 0>} : (tensor<4x6xf32>) -> tensor<6x4xf32>
  %3 = graph.reshape %2 : (tensor<6x4xf32>) -> tensor<2x3x4xf32>
  return %3 : tensor<2x3x4xf32>
}

// CHECK-LABEL: @slice_of_one_piece
// CHECK-NEXT: graph.slice %arg1 {starts = #graph.dims<[1]>
// CHECK-NEXT: return
func.func @slice_of_one_piece(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<2xf32> {
  %0 = graph.concat %a, %b {axis = 0} : (tensor<4xf32>, tensor<4xf32>) -> tensor<8xf32>
  %1 = graph.slice %0 {starts = #graph.dims<[5]>, strides = array<i64: 1>} : (tensor<8xf32>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}

// CHECK-LABEL: @copies_are_a_view
// CHECK-NEXT: graph.reshape
// CHECK-NEXT: graph.broadcast {{.*}} -> tensor<3x2x4xf32>
// CHECK-NEXT: graph.reshape
// CHECK-NEXT: return
func.func @copies_are_a_view(%a: tensor<2x4xf32>) -> tensor<6x4xf32> {
  %0 = graph.concat %a, %a, %a {axis = 0}
      : (tensor<2x4xf32>, tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<6x4xf32>
  return %0 : tensor<6x4xf32>
}

// CHECK-LABEL: @splat_moves_into_the_body
// CHECK-NEXT: graph.map(%arg0) :
// CHECK: arith.constant 2.0
func.func @splat_moves_into_the_body(%x: tensor<4xf32>) -> tensor<4xf32> {
  %two = graph.constant dense<2.0> : tensor<4xf32>
  %y = graph.map(%x, %two) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32> {
  ^bb0(%a: f32, %b: f32):
    %product = arith.mulf %a, %b : f32
    graph.yield %product : f32
  }
  return %y : tensor<4xf32>
}

// CHECK-LABEL: @only_doubtful_requirements_stay
// CHECK-NEXT: graph.require <[s0 - 3]>
// CHECK-NEXT: return
func.func @only_doubtful_requirements_stay(%x: tensor<?xf32, #graph.dims<[s0]>>) {
  graph.require <[s0 + 1]>, "always true"
  graph.require <[s0 - 3]>, "needs three elements"
  return
}
