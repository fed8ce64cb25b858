// DEFINE: %{run} = heddle-opt %s --tile-select-products --tile-pipeline-copies
// RUN: env HEDDLE_TARGET=sm_80 %{run} | FileCheck %s --check-prefixes=CHECK,SM80
// RUN: env HEDDLE_TARGET=sm_90a %{run} | FileCheck %s --check-prefixes=CHECK,SM90
// RUN: env HEDDLE_TARGET=sm_100a %{run} | FileCheck %s --check-prefixes=CHECK,SM100

!box = !tile.descriptor<128x32xf16>
!tile = tensor<128x32xf16>
!sums = tensor<128x128xf32>

// CHECK-LABEL: @ring
// SM100: %[[SUM:.*]] = tile.alloc : !tile.buffer<tensor, 128x128xf32>
// CHECK: %[[RING:.*]] = tile.alloc synchronized : !tile.buffer<shared, 128x32xf16, slots 4>
// CHECK-COUNT-3: tile.copy_commit
// CHECK: scf.for
// CHECK-NEXT: tile.copy_wait 2
// CHECK-NEXT: tile.barrier
// CHECK: tile.copy %
// CHECK: tile.copy_commit
// CHECK: %[[A:.*]] = tile.slot %[[RING]]
// CHECK: %[[B:.*]] = tile.transpose %[[A]]
// SM80: tile.read %[[B]]
// SM80-NEXT: tile.dot
// SM90: tile.wgmma %[[A]], %[[B]]
// SM90-NEXT: tile.wgmma_wait 0
// SM100: tile.tcgen05_mma %[[A]], %[[B]], %[[SUM]]
// CHECK: scf.yield
// CHECK: tile.copy_wait 0
// SM100: tile.read %[[SUM]]
func.func @ring(%in: !tile.ptr<f16>, %out: !tile.ptr<f32>, %n: i64) {
  %one = arith.constant 1 : i64
  %width = arith.constant 4096 : i64
  %c0 = arith.constant 0 : i32
  %step = arith.constant 32 : i32
  %end = arith.trunci %n : i64 to i32
  %zeros = arith.constant dense<0.0> : !sums
  %all = tile.descriptor %in, [%n, %width], [%width, %one] : !box
  %y = scf.for %k = %c0 to %end step %step iter_args(%sum = %zeros) -> !sums : i32 {
    %a = tile.descriptor_load %all[%c0, %k] : !box -> !tile
    %b = tile.transpose %a [1, 0] : !tile to tensor<32x128xf16>
    %next = tile.dot %a, %b, %sum : !tile, tensor<32x128xf16> -> !sums
    scf.yield %next : !sums
  } {tile.stages = 4}
  %at = tile.range : tensor<128x128xi32>
  tile.store %y, %out[%at] : tensor<128x128xi32> -> !sums
  return
}

// An iteration may load what an earlier one stored, so nothing is loaded early.
// CHECK-LABEL: @in_place
// CHECK-NOT: tile.copy
func.func @in_place(%p: !tile.ptr<f32>, %n: i64) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %flat = tile.range : tensor<256xi32>
  %at = tile.reshape %flat : tensor<256xi32> to tensor<16x16xi32>
  %zeros = arith.constant dense<0.0> : tensor<16x16xf32>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %a = tile.load %p[%at] : tensor<16x16xi32> -> tensor<16x16xf32>
    %y = tile.dot %a, %a, %zeros : tensor<16x16xf32>, tensor<16x16xf32> -> tensor<16x16xf32>
    tile.store %y, %p[%at] : tensor<16x16xi32> -> tensor<16x16xf32>
    tile.barrier
  }
  return
}
