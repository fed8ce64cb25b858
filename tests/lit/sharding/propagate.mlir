// RUN: heddle-opt %s --split-input-file --spmd-plan | FileCheck %s

// A split has an entry for each factor: here rows, columns and the sum.
// CHECK-LABEL: @forward
// CHECK-SAME: -> (tensor<6x8xf32> {spmd.inferred, spmd.layout = #spmd.layout<"[y,x] on x=2,y=2">})
// CHECK: graph.contract {{.*}}"[x,y,-] on x=2,y=2"
func.func @forward(%a: tensor<8x4xf32> {spmd.layout = #spmd.layout<"[x,-] on x=2,y=2">},
                   %b: tensor<4x6xf32> {spmd.layout = #spmd.layout<"[-,y] on x=2,y=2">}) -> tensor<6x8xf32> {
  %0 = graph.contract %a, %b : (tensor<8x4xf32>, tensor<4x6xf32>) -> tensor<8x6xf32>
  %1 = graph.transpose %0 {permutation = array<i64: 1, 0>} : (tensor<8x6xf32>) -> tensor<6x8xf32>
  return %1 : tensor<6x8xf32>
}

// -----

// CHECK-LABEL: @backward
// CHECK-SAME: tensor<4x6x5xf32> {spmd.layout = #spmd.layout<"[y+x,-,-] on x=2,y=2">}
func.func @backward(%a: tensor<4x6x5xf32>)
    -> (tensor<24x5xf32> {spmd.layout = #spmd.layout<"[y+x,-] on x=2,y=2">}) {
  %0 = graph.reshape %a : (tensor<4x6x5xf32>) -> tensor<24x5xf32>
  %1 = graph.scan add %0 {axis = 1} : (tensor<24x5xf32>) -> tensor<24x5xf32>
  return %1 : tensor<24x5xf32>
}

// -----

// CHECK-LABEL: @untouched
// CHECK: graph.scan add %arg1 {{.*}}"[-,-,-] on x=2"
func.func @untouched(%a: tensor<64x64xf32> {spmd.layout = #spmd.layout<"[x,-] on x=2">},
                     %b: tensor<64x64xf32>) -> (tensor<64x64xf32>, tensor<64x64xf32>) {
  %0 = graph.scan add %b {axis = 1} : (tensor<64x64xf32>) -> tensor<64x64xf32>
  return %a, %0 : tensor<64x64xf32>, tensor<64x64xf32>
}

// -----

// CHECK: graph.variable @state {{.*}}"[x,-] on x=2"
// CHECK-LABEL: @loop
// CHECK: graph.scan {{.*}}"[x,-,-] on x=2"
// CHECK: spmd.carried = [#spmd.layout<"[x,-] on x=2">, #spmd.layout<"[x,-] on x=2">]
graph.variable @state : tensor<8x4xf32>
func.func @loop(%a: tensor<8x4xf32> {spmd.layout = #spmd.layout<"[x,-] on x=2">}, %go: tensor<i1>) {
  %0 = scf.while (%x = %a) : (tensor<8x4xf32>) -> tensor<8x4xf32> {
    %c = graph.condition %go : tensor<i1>
    scf.condition(%c) %x : tensor<8x4xf32>
  } do {
  ^bb0(%x: tensor<8x4xf32>):
    %y = graph.scan add %x {axis = 1} : (tensor<8x4xf32>) -> tensor<8x4xf32>
    scf.yield %y : tensor<8x4xf32>
  }
  graph.write @state, %0 : tensor<8x4xf32>
  return
}
