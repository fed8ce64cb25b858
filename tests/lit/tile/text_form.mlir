// RUN: heddle-opt %s | heddle-opt | FileCheck %s

// CHECK: #layout = #tile.layout<lanes [4, 8, 16, 32, 0], warps [64, 128]>
#rows = #tile.layout<lanes [4, 8, 16, 32, 0], warps [64, 128]>

// CHECK-LABEL: @accesses
func.func @accesses(%p: !tile.ptr<f16>, %n: i64) {
  // CHECK: tile.range along 1 : tensor<8x32xi32, #layout>
  %at = tile.range along 1 : tensor<8x32xi32, #rows>
  %mask = arith.cmpi ult, %at, %at : tensor<8x32xi32, #rows>
  %other = arith.constant dense<1.0> : tensor<8x32xf16>
  // CHECK: tile.load %{{.*}}[%{{.*}}] if %{{.*}} else %{{.*}} : tensor<8x32xi32, #layout> -> tensor<8x32xf16>
  %x = tile.load %p[%at] if %mask else %other : tensor<8x32xi32, #rows> -> tensor<8x32xf16>
  // CHECK: tile.descriptor %{{.*}} : !tile.descriptor<1x8x32xf16>
  %all = tile.descriptor %p, [%n, %n, %n], [%n, %n, %n] : !tile.descriptor<1x8x32xf16>
  %i = tile.block_id
  // CHECK: tile.descriptor_store
  tile.descriptor_store %x, %all[%i, %i, %i] : tensor<8x32xf16>, !tile.descriptor<1x8x32xf16>
  return
}

// A buffer prints in the shortest form that describes it.
// CHECK-LABEL: @buffers
func.func @buffers() {
  // CHECK: !tile.buffer<shared, 16x128xf16, slots 3>
  %0 = tile.alloc : !tile.buffer<shared, 16x128xf16, swizzle 128, slots 3>
  // CHECK: synchronized : !tile.buffer<shared, 16x128xf16, swizzle 32>
  %1 = tile.alloc synchronized : !tile.buffer<shared, 16x128xf16, swizzle 32>
  // CHECK: !tile.buffer<shared, 2x8xf32, swizzle 0>
  %2 = tile.alloc : !tile.buffer<shared, 2x8xf32, swizzle 0, steps [4, 8, 16, 32]>
  // CHECK: to !tile.buffer<shared, 8x2xf32, swizzle 0, transposed>
  %3 = tile.transpose %2 [1, 0] : !tile.buffer<shared, 2x8xf32, swizzle 0>
      to !tile.buffer<shared, 8x2xf32, swizzle 0, steps [32, 4, 8, 16]>
  // CHECK: to !tile.buffer<shared, 2x2xf32, steps [4, 32]>
  %4 = tile.slice %2 [0, 6] : !tile.buffer<shared, 2x8xf32, swizzle 0>
      to !tile.buffer<shared, 2x2xf32, steps [4, 32]>
  %5 = tile.alloc : !tile.buffer<tensor, 256x64xf32>
  // CHECK: to !tile.buffer<tensor, 256x2xf32, steps [4, 262144,
  %6 = tile.slice %5 [0, 8] : !tile.buffer<tensor, 256x64xf32> to !tile.buffer<tensor, 256x2xf32,
      steps [4, 262144, 524288, 1048576, 2097152, 4194304, 8388608, 16777216, 256]>
  return
}
