// RUN: heddle-opt --graph-split-concats %s | FileCheck %s

!x = tensor<1xi8>

// CHECK-LABEL: @one_too_many
// CHECK: %[[GROUP:.*]] = graph.concat {{.*}} -> tensor<64xi8>
// CHECK: graph.concat %[[GROUP]], %arg0 {{.*}} -> tensor<65xi8>
func.func @one_too_many(%x: !x) -> tensor<65xi8> {
  %0 = graph.concat
      %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
      %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
      %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x {axis = 0}
      : (
      !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x,
      !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x,
      !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x) -> tensor<65xi8>
  return %0 : tensor<65xi8>
}
