// RUN: env HEDDLE_TARGET=sm_100a heddle-opt %s --tile-assign-partitions --tile-overlap-products --tile-pipeline-loads --tile-pipeline-accumulators | FileCheck %s

!a = tensor<128x64xf16>
!b = tensor<64x64xf16>
!sums = tensor<128x64xf32>
!left = !tile.descriptor<128x64xf16>
!right = !tile.descriptor<64x64xf16>
!out = !tile.descriptor<128x64xf32>

// The mma partition holds a buffer for a whole tile, and hands it over after the loop.
// CHECK-LABEL: @persistent
// CHECK: tile.alloc synchronized : !tile.buffer<tensor, 128x64xf32, slots 2>
// CHECK: %[[READY:.*]] = tile.mbarriers 1 : !tile.barriers<2>
// CHECK: %[[EMPTY:.*]] = tile.mbarriers 4 : !tile.barriers<2>
// CHECK: scf.for
// CHECK: tile.wait %[[EMPTY]]
// CHECK-NEXT: scf.for
// CHECK: tile.tcgen05_mma
// CHECK: scf.yield
// CHECK: tile.commit %[[READY]]
// CHECK-NEXT: tile.wait %[[READY]]
// CHECK: tile.read
// CHECK-NEXT: tile.arrive %[[EMPTY]]
func.func @persistent(%a: !tile.ptr<f16>, %b: !tile.ptr<f16>, %c: !tile.ptr<f32>) {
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
  }
  return
}

// CHECK-LABEL: @forbidden
// CHECK: !tile.buffer<tensor, 128x64xf32, slots 1>
func.func @forbidden(%a: !tile.ptr<f16>, %b: !tile.ptr<f16>, %c: !tile.ptr<f32>) {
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
    } {tile.specialize, tile.single_accumulator}
    tile.descriptor_store %sums, %out[%row, %c0] : !sums, !out
  }
  return
}

// Only the steps that read the sums move on to the other buffer.
// CHECK-LABEL: @flattened
// CHECK: !tile.buffer<tensor, 128x64xf32, slots 2>
// CHECK: tile.tcgen05_mma
// CHECK: scf.if
// CHECK-NEXT: tile.commit
// CHECK: tile.read
// CHECK: arith.select
// CHECK: } else {
func.func @flattened(%a: !tile.ptr<f16>, %b: !tile.ptr<f16>, %c: !tile.ptr<f32>) {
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
    %ends = arith.cmpi eq, %k, %c64 : i32
    scf.if %ends {
      tile.descriptor_store %next, %out[%c0, %k] : !sums, !out
    }
    %kept = arith.select %ends, %zeros, %next : !sums
    scf.yield %kept : !sums
  } {tile.specialize}
  return
}

// The scores alternate. The sums are read, changed and written, so they have one buffer. The peeled
// products share both, and the weights pass through tensor memory too.
// CHECK-LABEL: @attention
// CHECK: tile.alloc synchronized : !tile.buffer<tensor, 128x64xf32, slots 1>
// CHECK: tile.alloc synchronized : !tile.buffer<tensor, 128x64xf32, slots 2>
// CHECK: tile.alloc synchronized : !tile.buffer<tensor, 128x64xf16, slots 1>
// CHECK-NOT: tile.alloc synchronized : !tile.buffer<tensor
// CHECK: arith.addf
// CHECK: tile.write
// CHECK-NEXT: tile.arrive
func.func @attention(%a: !tile.ptr<f16>, %b: !tile.ptr<f16>, %c: !tile.ptr<f32>) {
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
