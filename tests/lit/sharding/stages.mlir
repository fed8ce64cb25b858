// RUN: heddle-opt %s --spmd-cut-stages="mesh=stage=2 micro-batches=2" --spmd-plan=mesh=stage=2 \
// RUN:   --spmd-insert-reshards --spmd-expand=mesh=stage=2 --graph-simplify | FileCheck %s

// The first stage sends each part as soon as it has it.
// CHECK-LABEL: @main.0
// CHECK: graph.scan add {{.*}} -> tensor<2x64xf32>
// CHECK-NEXT: spmd.collective "send"{{.*}}step = 0
// CHECK: graph.scan add
// CHECK-NEXT: spmd.collective "send"{{.*}}step = 1
// CHECK-NOT: graph.scan
// CHECK-LABEL: @main.1
// CHECK: spmd.collective "send"() {{.*}}step = 0
// CHECK-NEXT: graph.scan max
// CHECK: spmd.collective "send"() {{.*}}step = 1
// CHECK-NEXT: graph.scan max
// CHECK-NEXT: graph.concat
func.func @main(%a: tensor<4x64xf32>) -> tensor<4x64xf32> {
  %0 = graph.scan add %a {axis = 1} : (tensor<4x64xf32>) -> tensor<4x64xf32>
  %1 = graph.scan max %0 {axis = 1} : (tensor<4x64xf32>) -> tensor<4x64xf32>
  return %1 : tensor<4x64xf32>
}
