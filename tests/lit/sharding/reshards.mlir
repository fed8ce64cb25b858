// RUN: heddle-opt %s --split-input-file --spmd-plan --spmd-insert-reshards | FileCheck %s

// CHECK-LABEL: @readers_share_one
// CHECK: %[[WHOLE:.*]] = spmd.reshard inserted %arg0 to <"[-] on x=2">
// CHECK-NEXT: graph.scan add %[[WHOLE]]
// CHECK-NEXT: graph.scan max %[[WHOLE]]
func.func @readers_share_one(%a: tensor<8xf32> {spmd.layout = #spmd.layout<"[x] on x=2">})
    -> (tensor<8xf32>, tensor<8xf32>) {
  %0 = graph.scan add %a {axis = 0} : (tensor<8xf32>) -> tensor<8xf32>
  %1 = graph.scan max %a {axis = 0} : (tensor<8xf32>) -> tensor<8xf32>
  return %0, %1 : tensor<8xf32>, tensor<8xf32>
}

// -----

// CHECK-LABEL: @slices_what_is_gathered
// CHECK: %[[WHOLE:.*]] = spmd.reshard %arg0 to <"[-,-] on x=2">
// CHECK: spmd.reshard %[[WHOLE]] to <"[-,x] on x=2">
func.func @slices_what_is_gathered(%a: tensor<8x8xf32> {spmd.layout = #spmd.layout<"[x,-] on x=2">})
    -> (tensor<8x8xf32> {spmd.layout = #spmd.layout<"[-,x] on x=2">},
        tensor<8x8xf32> {spmd.layout = #spmd.layout<"[-,-] on x=2">}) {
  return %a, %a : tensor<8x8xf32>, tensor<8x8xf32>
}
