// RUN: env HEDDLE_TARGET=sm_90a heddle-opt %s --tile-pipeline --verify-diagnostics | FileCheck %s

!a = tensor<128x64xf16>
!b = tensor<64x64xf16>
!sums = tensor<128x64xf32>
!left = !tile.descriptor<128x64xf16>
!right = !tile.descriptor<64x64xf16>
!out = !tile.descriptor<128x64xf32>

// Eight stages of 24 KB leave room for the store's 32 KB.
// CHECK-LABEL: @stages_are_fitted
// CHECK: tile.mbarriers 1 {{.*}} !tile.barriers<8>
func.func @stages_are_fitted(%a: !tile.ptr<f16>, %b: !tile.ptr<f16>, %c: !tile.ptr<f32>) {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %c512 = arith.constant 512 : i32
  %one = arith.constant 1 : i64
  %n = arith.constant 512 : i64
  %zeros = arith.constant dense<0.0> : !sums
  %left = tile.descriptor %a, [%n, %n], [%n, %one] : !left
  %right = tile.descriptor %b, [%n, %n], [%n, %one] : !right
  %out = tile.descriptor %c, [%n, %n], [%n, %one] : !out
  // expected-remark @below {{8 of the 12 stages}}
  %sums = scf.for %k = %c0 to %c512 step %c64 iter_args(%partial = %zeros) -> !sums : i32 {
    %x = tile.descriptor_load %left[%c0, %k] : !left -> !a
    %y = tile.descriptor_load %right[%k, %c0] : !right -> !b
    %next = tile.dot %x, %y, %partial : !a, !b -> !sums
    scf.yield %next : !sums
  } {tile.specialize, tile.stages = 12}
  tile.descriptor_store %sums, %out[%c0, %c0] : !sums, !out
  return
}

// CHECK-LABEL: @turns
// CHECK: tile.take_turn
// CHECK-NEXT: tile.wgmma %
// CHECK: tile.wgmma %
// CHECK-NEXT: tile.pass_turn
func.func @turns(%a: !tile.ptr<f16>, %b: !tile.ptr<f16>, %c: !tile.ptr<f32>)
    attributes {tile.warps = 8} {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %c512 = arith.constant 512 : i32
  %one = arith.constant 1 : i64
  %n = arith.constant 512 : i64
  %zeros = arith.constant dense<0.0> : !sums
  %left = tile.descriptor %a, [%n, %n], [%n, %one] : !left
  %right = tile.descriptor %b, [%n, %n], [%n, %one] : !right
  %out = tile.descriptor %c, [%n, %n], [%n, %one] : !out
  %q = tile.descriptor_load %left[%c0, %c0] : !left -> !a
  %sums = scf.for %k = %c0 to %c512 step %c64 iter_args(%partial = %zeros) -> !sums : i32 {
    %key = tile.descriptor_load %right[%k, %c0] : !right -> !b
    %value = tile.descriptor_load %right[%k, %c64] : !right -> !b
    %scores = tile.dot %q, %key, %zeros : !a, !b -> !sums
    %weights = math.exp2 %scores : !sums
    %rounded = arith.truncf %weights : !sums to !a
    %scaled = arith.addf %partial, %partial : !sums
    %next = tile.dot %rounded, %value, %scaled : !a, !b -> !sums
    scf.yield %next : !sums
  } {tile.specialize, tile.stages = 2}
  tile.descriptor_store %sums, %out[%c0, %c0] : !sums, !out
  return
}

// Outside a marked loop, a load waits for its own copy.
// CHECK-LABEL: @plain
// CHECK-NOT: tile.warp_specialize
// CHECK: tile.proxy_fence
// CHECK: tile.expect {{.*}} 16384
// CHECK: tile.tma_load
// CHECK: tile.wait
// CHECK: tile.write
// CHECK: tile.barrier
// CHECK: tile.tma_store %
// CHECK: tile.tma_store_wait 0
func.func @plain(%a: !tile.ptr<f16>, %b: !tile.ptr<f16>, %c: !tile.ptr<f32>) {
  %c0 = arith.constant 0 : i32
  %one = arith.constant 1 : i64
  %n = arith.constant 512 : i64
  %left = tile.descriptor %a, [%n, %n], [%n, %one] : !left
  %out = tile.descriptor %c, [%n, %n], [%n, %one] : !out
  %x = tile.descriptor_load %left[%c0, %c0] : !left -> !a
  %wide = arith.extf %x : !a to !sums
  tile.descriptor_store %wide, %out[%c0, %c0] : !sums, !out
  return
}

// CHECK-LABEL: @refused
// CHECK-NOT: tile.warp_specialize
func.func @refused(%a: !tile.ptr<f16>, %b: !tile.ptr<f16>, %c: !tile.ptr<f32>) {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %c512 = arith.constant 512 : i32
  %one = arith.constant 1 : i64
  %n = arith.constant 512 : i64
  %zeros = arith.constant dense<0.0> : !sums
  %left = tile.descriptor %a, [%n, %n], [%n, %one] : !left
  %right = tile.descriptor %b, [%n, %n], [%n, %one] : !right
  %out = tile.descriptor %c, [%n, %n], [%n, %one] : !out
  // expected-remark @below {{not specialized: the partition of tile.descriptor_load is not}}
  %sums = scf.for %k = %c0 to %c512 step %c64 iter_args(%partial = %zeros) -> !sums : i32 {
    // expected-remark @+2 {{this load gets no TMA, because its loop is not specialized}}
    // expected-remark @+2 {{this load gets no TMA}}
    %x = tile.descriptor_load %left[%c0, %k] {tile.partition = "elsewhere"} : !left -> !a
    %y = tile.descriptor_load %right[%k, %c0] : !right -> !b
    %next = tile.dot %x, %y, %partial : !a, !b -> !sums
    scf.yield %next : !sums
  } {tile.specialize, tile.stages = 3}
  tile.descriptor_store %sums, %out[%c0, %c0] : !sums, !out
  return
}
