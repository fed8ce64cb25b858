// RUN: env HEDDLE_TARGET=sm_90a heddle-opt %s --tile-assign-partitions --tile-overlap-products --tile-pipeline-loads --tile-pipeline-accumulators --tile-split-partitions --tile-alternate-consumers | FileCheck %s --check-prefixes=CHECK,HOPPER
// RUN: env HEDDLE_TARGET=sm_100a heddle-opt %s --tile-assign-partitions --tile-overlap-products --tile-pipeline-loads --tile-pipeline-accumulators --tile-split-partitions --tile-alternate-consumers | FileCheck %s --check-prefixes=CHECK,BLACKWELL

!a = tensor<128x64xf16>
!b = tensor<64x64xf16>
!sums = tensor<128x64xf32>
!left = !tile.descriptor<128x64xf16>
!right = !tile.descriptor<64x64xf16>
!out = !tile.descriptor<128x64xf32>

// CHECK-LABEL: @matmul
// HOPPER: ["user", "load"] attributes {registers = array<i32: 232, 40>, tile.warps = array<i32: 8, 1>}
// BLACKWELL: ["user", "load", "mma"] attributes {registers = array<i32: 232, 40, 40>
// CHECK-NOT: tile.tma_load
// CHECK: tile.descriptor_store
// CHECK: }, {
// CHECK-NOT: tensor<
// CHECK: tile.tma_load
// BLACKWELL: }, {
// BLACKWELL: tile.tcgen05_mma
func.func @matmul(%a: !tile.ptr<f16>, %b: !tile.ptr<f16>, %c: !tile.ptr<f32>)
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
  %sums = scf.for %k = %c0 to %c512 step %c64 iter_args(%partial = %zeros) -> !sums : i32 {
    %x = tile.descriptor_load %left[%c0, %k] : !left -> !a
    %y = tile.descriptor_load %right[%k, %c0] : !right -> !b
    %next = tile.dot %x, %y, %partial : !a, !b -> !sums
    scf.yield %next : !sums
  } {tile.specialize, tile.stages = 3}
  tile.descriptor_store %sums, %out[%c0, %c0] : !sums, !out
  return
}

// The turn passes as soon as the last product has started, before the epilogue.
// CHECK-LABEL: @ping_pong
// HOPPER: %[[ORDER:.*]] = tile.mbarriers 4 : !tile.barriers<2>
// HOPPER-NEXT: ["even", "odd", "load"]
// HOPPER: scf.if
// HOPPER: tile.wait %[[ORDER]]
// HOPPER: tile.wgmma %
// HOPPER: tile.arrive %[[ORDER]]
// HOPPER-NEXT: tile.wgmma_wait 0
// HOPPER: } else {
// HOPPER-NOT: tile.w
// HOPPER: scf.yield
// BLACKWELL: ["user", "load", "mma"]
func.func @ping_pong(%a: !tile.ptr<f16>, %b: !tile.ptr<f16>, %c: !tile.ptr<f32>) {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %c512 = arith.constant 512 : i32
  %one = arith.constant 1 : i64
  %n = arith.constant 512 : i64
  %zeros = arith.constant dense<0.0> : !sums
  %left = tile.descriptor %a, [%n, %n], [%n, %one] : !left
  %right = tile.descriptor %b, [%n, %n], [%n, %one] : !right
  %out = tile.descriptor %c, [%n, %n], [%n, %one] : !out
  scf.for %row = %c0 to %c512 step %c64 : i32 {
    %sums = scf.for %k = %c0 to %c512 step %c64 iter_args(%partial = %zeros) -> !sums : i32 {
      %x = tile.descriptor_load %left[%row, %k] : !left -> !a
      %y = tile.descriptor_load %right[%k, %c0] : !right -> !b
      %next = tile.dot %x, %y, %partial : !a, !b -> !sums
      scf.yield %next : !sums
    } {tile.specialize, tile.stages = 3}
    tile.descriptor_store %sums, %out[%row, %c0] : !sums, !out
  } {tile.ping_pong}
  return
}
