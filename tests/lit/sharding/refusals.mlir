// RUN: heddle-opt %s --split-input-file --verify-diagnostics --spmd-plan="strict device-memory=4096" \
// RUN:   --spmd-insert-reshards --spmd-expand=strict

// expected-error-re @below {{strict sharding refuses the all_gather {{.*}} from [x] to [-]}}
module {
  func.func @unasked(%a: tensor<8xf32> {spmd.layout = #spmd.layout<"[x] on x=2">}) -> tensor<8xf32> {
    %0 = graph.scan add %a {axis = 0} : (tensor<8xf32>) -> tensor<8xf32>
    return %0 : tensor<8xf32>
  }
}

// -----

func.func @asked(%a: tensor<8xf32> {spmd.layout = #spmd.layout<"[x] on x=2">}) -> tensor<8xf32> {
  %0 = spmd.reshard %a to <"[-] on x=2"> : tensor<8xf32>
  %1 = graph.scan add %0 {axis = 0} : (tensor<8xf32>) -> tensor<8xf32>
  return %1 : tensor<8xf32>
}

// -----

// expected-error @below {{no plan fits in 4096 bytes on each device of the mesh x=2}}
module {
  func.func @too_large(%a: tensor<4096xf32> {spmd.layout = #spmd.layout<"[x] on x=2">}) -> tensor<4096xf32> {
    return %a : tensor<4096xf32>
  }
}

// -----

// expected-error @below {{needs a layout with an entry for each dimension of 'tensor<8xf32>'}}
func.func @wrong_rank(%a: tensor<8xf32> {spmd.layout = #spmd.layout<"[x,-] on x=2">}) {
  return
}
