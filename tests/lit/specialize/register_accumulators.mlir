// RUN: env HEDDLE_TARGET=sm_90a heddle-opt %s --tile-assign-partitions --tile-overlap-products --tile-pipeline-loads --tile-pipeline-accumulators | FileCheck %s

!a = tensor<128x64xf16>
!b = tensor<64x64xf16>
!sums = tensor<128x64xf32>
!left = !tile.descriptor<128x64xf16>
!right = !tile.descriptor<64x64xf16>
!out = !tile.descriptor<128x64xf32>

// A product stays in flight into the next iteration, which releases its slot.
// CHECK-LABEL: @in_flight
// CHECK: tile.wgmma %
// CHECK-NEXT: tile.wgmma_wait 1
// CHECK: tile.arrive {{.*}} if
// CHECK: scf.yield
// CHECK: tile.wgmma_wait 0
// CHECK: tile.arrive {{.*}} if
func.func @in_flight(%a: !tile.ptr<f16>, %b: !tile.ptr<f16>, %c: !tile.ptr<f32>) {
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

// CHECK-LABEL: @one_stage
// CHECK: tile.wgmma %
// CHECK-NEXT: tile.wgmma_wait 0
// CHECK-NEXT: tile.arrive
func.func @one_stage(%a: !tile.ptr<f16>, %b: !tile.ptr<f16>, %c: !tile.ptr<f32>) {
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
  } {tile.specialize, tile.stages = 1}
  tile.descriptor_store %sums, %out[%c0, %c0] : !sums, !out
  return
}

// CHECK-LABEL: @attention
// CHECK: scf.for
// CHECK: %[[SCORES:.*]] = tile.wgmma %
// CHECK: %[[SUMS:.*]] = tile.wgmma %
// CHECK-NEXT: tile.wgmma_wait 1, %[[SCORES]]
// CHECK: math.exp2
// CHECK-NEXT: tile.wait {{.*}} {tile.partition = "user"}
// CHECK-NEXT: tile.wgmma_wait 0, %[[SUMS]]
// CHECK: arith.truncf
func.func @attention(%a: !tile.ptr<f16>, %b: !tile.ptr<f16>, %c: !tile.ptr<f32>)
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
