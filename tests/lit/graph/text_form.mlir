// RUN: heddle-opt %s | heddle-opt | FileCheck %s

!rows = tensor<?x8xf32, #graph.dims<[s0, 8]>>
!flat = tensor<?xf32, #graph.dims<[2 * 4 * s0]>>
!half = tensor<?xf32, #graph.dims<[div(8 * s0 + 1, 2) + min(s0, 0)]>>

// Expressions print in canonical form.
// CHECK-LABEL: @symbols
// CHECK: graph.reshape {{.*}} -> tensor<?xf32, #graph.dims<[8 * s0]>>
// CHECK: graph.slice {{.*}} -> tensor<?xf32, #graph.dims<[4 * s0]>>
func.func @symbols(%x: !rows) -> !half {
  %flat = graph.reshape %x : (!rows) -> !flat
  %half = graph.slice %flat {starts = #graph.dims<[0]>, strides = array<i64: 2>} : (!flat) -> !half
  return %half : !half
}

// CHECK-LABEL: @quantize
// CHECK: graph.quantize %{{.*}} + 128 in[0, 255] : i8
func.func @quantize(%x: tensor<4xf32>) -> tensor<4xi8> {
  %y = graph.map(%x) : (tensor<4xf32>) -> tensor<4xi8> {
  ^bb0(%real: f32):
    %stored = graph.quantize %real + 128 in [0, 255] : i8
    graph.yield %stored : i8
  }
  return %y : tensor<4xi8>
}
