// RUN: env HEDDLE_TARGET=sm_100a heddle-opt %s --tile-assign-partitions --tile-pipeline-loads | FileCheck %s

!a = tensor<128x64xf16>
!b = tensor<64x64xf16>
!sums = tensor<128x64xf32>
!left = !tile.descriptor<128x64xf16>
!right = !tile.descriptor<64x64xf16>
!out = !tile.descriptor<128x64xf32>

// Both operands share their barriers, and the product reads them in place.
// CHECK-LABEL: @one_ring
// CHECK: tile.alloc synchronized : !tile.buffer<shared, 128x64xf16, slots 3>
// CHECK: tile.alloc synchronized : !tile.buffer<shared, 64x64xf16, slots 3>
// CHECK: %[[READY:.*]] = tile.mbarriers 1 : !tile.barriers<3>
// CHECK: %[[EMPTY:.*]] = tile.mbarriers 1 : !tile.barriers<3>
// CHECK: scf.for {{.*}} iter_args(%{{[^,]*}}, %[[SLOT:[a-z0-9]+]] = %{{[^,]*}}, %[[PHASE:[a-z0-9]+]] =
// CHECK: tile.wait %[[EMPTY]][%[[SLOT]]]
// CHECK: tile.expect %[[READY]][%[[SLOT]]], 24576
// CHECK-COUNT-2: tile.tma_load
// CHECK: tile.wait %[[READY]][%[[SLOT]]], %[[PHASE]] {tile.partition = "mma"}
// CHECK: tile.dot
// CHECK-NEXT: tile.arrive %[[EMPTY]][%[[SLOT]]] {tile.partition = "mma"}
func.func @one_ring(%a: !tile.ptr<f16>, %b: !tile.ptr<f16>, %c: !tile.ptr<f32>) {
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

// The user's four warps and the product each release the left operand, so it has its own ring.
// CHECK-LABEL: @two_consumers
// CHECK: tile.mbarriers 5
// CHECK: tile.dot
// CHECK: tile.read {{.*}} {tile.partition = "user"}
// CHECK-NEXT: tile.proxy_fence
// CHECK-NEXT: tile.arrive {{.*}} {tile.partition = "user"}
// CHECK-NEXT: arith.extf
func.func @two_consumers(%a: !tile.ptr<f16>, %b: !tile.ptr<f16>, %c: !tile.ptr<f32>) {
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
    %wide = arith.extf %x : !a to !sums
    tile.descriptor_store %wide, %out[%c0, %k] : !sums, !out
    scf.yield %next : !sums
  } {tile.specialize, tile.stages = 3}
  tile.descriptor_store %sums, %out[%c0, %c0] : !sums, !out
  return
}

// CHECK-LABEL: @multicast
// CHECK: tile.mbarriers 2 cluster
// CHECK: tile.tma_load {{.*}} multicast {{.*}} !tile.descriptor<32x64xf16>
// CHECK: tile.arrive {{.*}} cluster
func.func @multicast(%a: !tile.ptr<f16>, %b: !tile.ptr<f16>, %c: !tile.ptr<f32>)
    attributes {tile.cluster = 2} {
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
    %y = tile.descriptor_load %right[%k, %c0] {tile.multicast} : !right -> !b
    %next = tile.dot %x, %y, %partial : !a, !b -> !sums
    scf.yield %next : !sums
  } {tile.specialize, tile.stages = 3}
  tile.descriptor_store %sums, %out[%c0, %c0] : !sums, !out
  return
}

// A map for each of three stages may be in use while the next is built.
// CHECK-LABEL: @descriptor_in_the_loop
// CHECK: scf.for
// CHECK: tile.build_tensor_map {{.*}} of 4
func.func @descriptor_in_the_loop(%a: !tile.ptr<f16>, %b: !tile.ptr<f16>, %c: !tile.ptr<f32>) {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %c512 = arith.constant 512 : i32
  %one = arith.constant 1 : i64
  %n = arith.constant 512 : i64
  %zeros = arith.constant dense<0.0> : !sums
  %left = tile.descriptor %a, [%n, %n], [%n, %one] : !left
  %out = tile.descriptor %c, [%n, %n], [%n, %one] : !out
  %sums = scf.for %k = %c0 to %c512 step %c64 iter_args(%partial = %zeros) -> !sums : i32 {
    %x = tile.descriptor_load %left[%c0, %k] : !left -> !a
    %moved = tile.advance %b, %k : !tile.ptr<f16>, i32
    %own = tile.descriptor %moved, [%n, %n], [%n, %one] : !right
    %y = tile.descriptor_load %own[%c0, %c0] : !right -> !b
    %next = tile.dot %x, %y, %partial : !a, !b -> !sums
    scf.yield %next : !sums
  } {tile.specialize, tile.stages = 3}
  tile.descriptor_store %sums, %out[%c0, %c0] : !sums, !out
  return
}
