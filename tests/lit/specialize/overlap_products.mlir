// RUN: env HEDDLE_TARGET=sm_90a heddle-opt %s --tile-assign-partitions --tile-overlap-products | FileCheck %s

!a = tensor<128x64xf16>
!b = tensor<64x64xf16>
!sums = tensor<128x64xf32>
!left = !tile.descriptor<128x64xf16>
!right = !tile.descriptor<64x64xf16>
!out = !tile.descriptor<128x64xf32>

// The values' load and the rescaling wait with the last product.
// CHECK-LABEL: @attention
// CHECK: scf.if
// CHECK: tile.dot
// CHECK: %[[FIRST:.*]] = arith.truncf
// CHECK: scf.for {{.*}} %[[EARLIER:[a-z0-9]+]] = %[[FIRST]]
// CHECK: tile.descriptor_load
// CHECK-NEXT: %[[SCORES:.*]] = tile.dot
// CHECK-NEXT: tile.descriptor_load
// CHECK-NEXT: arith.addf
// CHECK-NEXT: tile.dot %[[EARLIER]],
// CHECK-NEXT: math.exp2 %[[SCORES]]
// CHECK: tile.specialize
// CHECK: tile.dot
// CHECK: } else {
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

// CHECK-LABEL: @one_product
// CHECK-NOT: scf.if
func.func @one_product(%a: !tile.ptr<f16>, %b: !tile.ptr<f16>, %c: !tile.ptr<f32>) {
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
