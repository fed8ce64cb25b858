// RUN: env HEDDLE_TARGET=sm_90a heddle-opt %s --tile-assign-partitions | FileCheck %s
// RUN: env HEDDLE_TARGET=sm_100a heddle-opt %s --tile-assign-partitions | FileCheck %s

!a = tensor<128x64xf16>
!b = tensor<64x64xf16>
!sums = tensor<128x64xf32>
!left = !tile.descriptor<128x64xf16>
!right = !tile.descriptor<64x64xf16>
!out = !tile.descriptor<128x64xf32>

// What the loop carries from a product is the user's. Addresses are nobody's.
// CHECK-LABEL: @matmul
// CHECK-SAME: tile.load_warps = 1
// CHECK-NOT: tile.partition
// CHECK: scf.for
// CHECK-COUNT-2: tile.descriptor_load {{.*}} {tile.partition = "load"}
// CHECK: tile.dot {{.*}} {tile.partition = "mma"}
// CHECK: tile.descriptor_store {{.*}} {tile.partition = "user"}
func.func @matmul(%a: !tile.ptr<f16>, %b: !tile.ptr<f16>, %c: !tile.ptr<f32>) {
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

// CHECK-LABEL: @overridden
// CHECK: tile.descriptor_load {{.*}} {tile.partition = "user"}
// CHECK: tile.descriptor_load {{.*}} {tile.partition = "load"}
func.func @overridden(%a: !tile.ptr<f16>, %b: !tile.ptr<f16>, %c: !tile.ptr<f32>) {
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
    %x = tile.descriptor_load %left[%c0, %k] {tile.partition = "user"} : !left -> !a
    %y = tile.descriptor_load %right[%k, %c0] : !right -> !b
    %next = tile.dot %x, %y, %partial : !a, !b -> !sums
    scf.yield %next : !sums
  } {tile.specialize, tile.stages = 3}
  tile.descriptor_store %sums, %out[%c0, %c0] : !sums, !out
  return
}

// An operand behind pointers takes a whole group of warps to fetch.
// CHECK-LABEL: @pointers
// CHECK-SAME: tile.load_warps = 4
// CHECK: tile.load {{.*}} {tile.partition = "load"}
func.func @pointers(%a: !tile.ptr<f16>, %b: !tile.ptr<f16>, %c: !tile.ptr<f32>) {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %c512 = arith.constant 512 : i32
  %one = arith.constant 1 : i64
  %n = arith.constant 512 : i64
  %zeros = arith.constant dense<0.0> : !sums
  %right = tile.descriptor %b, [%n, %n], [%n, %one] : !right
  %out = tile.descriptor %c, [%n, %n], [%n, %one] : !out
  %sums = scf.for %k = %c0 to %c512 step %c64 iter_args(%partial = %zeros) -> !sums : i32 {
    %at = tile.splat %k : tensor<128x64xi32>
    %x = tile.load %a[%at] : tensor<128x64xi32> -> !a
    %y = tile.descriptor_load %right[%k, %c0] : !right -> !b
    %next = tile.dot %x, %y, %partial : !a, !b -> !sums
    scf.yield %next : !sums
  } {tile.specialize, tile.stages = 3}
  tile.descriptor_store %sums, %out[%c0, %c0] : !sums, !out
  return
}
