// RUN: heddle-opt %s --graph-batch=shared=1 | FileCheck %s

// CHECK-LABEL: @shared_weights_gain_rows
// CHECK-NEXT: graph.contract %arg0, %arg1 : (tensor<?x1x8xf32, {{.*}}>, tensor<8x4xf32>)
func.func @shared_weights_gain_rows(%x: tensor<1x8xf32>, %w: tensor<8x4xf32>) -> tensor<1x4xf32> {
  %y = graph.contract %x, %w : (tensor<1x8xf32>, tensor<8x4xf32>) -> tensor<1x4xf32>
  return %y : tensor<1x4xf32>
}

// CHECK-LABEL: @a_shared_table_is_not_repeated
// CHECK: graph.gather %arg1, {{.*}} -> tensor<?x4xf32, #graph.dims<[s0, 4]>>
func.func @a_shared_table_is_not_repeated(%i: tensor<1x4xi32>, %table: tensor<8x4xf32>) -> tensor<1x4xf32> {
  %y = graph.gather %table, %i {axes = array<i64: 0>} : (tensor<8x4xf32>, tensor<1x4xi32>) -> tensor<1x4xf32>
  return %y : tensor<1x4xf32>
}

// CHECK-LABEL: @a_shared_filter_gains_images
// CHECK: graph.conv %{{.*}}, %arg1 {{.*}} -> tensor<?x3x4xf32, #graph.dims<[2 * s0, 3, 4]>>
func.func @a_shared_filter_gains_images(%x: tensor<2x5x8xf32>, %w: tensor<3x8x4xf32>) -> tensor<2x3x4xf32> {
  %y = graph.conv %x, %w {strides = array<i64: 1>, dilations = array<i64: 1>, groups = 1 : i64}
      : (tensor<2x5x8xf32>, tensor<3x8x4xf32>) -> tensor<2x3x4xf32>
  return %y : tensor<2x3x4xf32>
}
