// RUN: env HEDDLE_TARGET=sm_90a heddle-opt %s --tile-pipeline --split-input-file --verify-diagnostics

// expected-error @+1 {{takes pointers and then i64 sizes, but argument 1 is '!tile.ptr<f32>'}}
func.func @order(%n: i64, %p: !tile.ptr<f32>) {
  return
}

// -----
// expected-error @+1 {{a kernel has a body of one block}}
func.func private @declared()

// -----
// expected-error @+1 {{tile.warps is a kernel's power of two up to 32}}
func.func @warps() attributes {tile.warps = 3} {
  return
}

// -----
func.func @ragged() {
  // expected-error @+1 {{whose dimensions are powers of two}}
  %0 = arith.constant dense<0.0> : tensor<48xf32>
  return
}

// -----
// expected-error @+1 {{the distance 2 is repeated}}
#twice = #tile.layout<lanes [1, 2, 2, 8, 16], warps []>

// -----
func.func @layout_for_other_warps() {
  // expected-error @+1 {{runs on 4 warps, so its layout needs 2 distances}}
  %0 = tile.range : tensor<64xi32, #tile.layout<lanes [1, 2, 4, 8, 16], warps [32]>>
  return
}

// -----
func.func @layout_too_large() {
  // expected-error @+1 {{whose distance 64 leaves}}
  %0 = tile.range : tensor<64xi32, #tile.layout<lanes [1, 2, 4, 8, 16], warps [32, 64]>>
  return
}

// -----
func.func @swizzle() {
  // expected-error @+1 {{these rows allow a swizzle of at most 64}}
  %0 = tile.alloc : !tile.buffer<shared, 8x32xf16, swizzle 128>
  return
}

// -----
func.func @tensor_memory() {
  // expected-error @+1 {{uses tensor memory, which sm_90a lacks}}
  %0 = tile.alloc : !tile.buffer<tensor, 128x32xf32>
  return
}

// -----
func.func @slice() {
  %0 = tile.alloc : !tile.buffer<shared, 16xi32>
  // expected-error @+1 {{cannot take [8] at [4] from [16]}}
  %1 = tile.slice %0 [4] : !tile.buffer<shared, 16xi32> to !tile.buffer<shared, 8xi32>
  return
}

// -----
func.func @view() {
  %0 = tile.alloc : !tile.buffer<shared, 64x64xf16>
  // expected-error @+1 {{gives '!tile.buffer<shared, 64x64xf16, transposed>', not}}
  %1 = tile.transpose %0 [1, 0] : !tile.buffer<shared, 64x64xf16> to !tile.buffer<shared, 64x64xf16>
  return
}

// -----
func.func @chosen_buffer(%n: i64) {
  %0 = tile.alloc : !tile.buffer<shared, 16xi32>
  %c = arith.trunci %n : i64 to i1
  // expected-error @+1 {{cannot carry or choose}}
  %1 = arith.select %c, %0, %0 : !tile.buffer<shared, 16xi32>
  return
}

// -----
func.func @coordinates(%p: !tile.ptr<f32>, %n: i64) {
  %i = tile.block_id
  %0 = tile.descriptor %p, [%n, %n], [%n, %n] : !tile.descriptor<8x8xf32>
  // expected-error @+1 {{needs 2 coordinates, not 1}}
  %1 = tile.descriptor_load %0[%i] : !tile.descriptor<8x8xf32> -> tensor<8x8xf32>
  return
}

// -----
func.func @body() {
  %0 = tile.range : tensor<8xi32>
  // expected-error @+1 {{needs a body that takes 'i32', 'i32'}}
  %1 = tile.reduce %0 along 0 : tensor<8xi32> -> i32 {
  ^bb0(%a: i32):
    tile.yield %a : i32
  }
  return
}

// -----
func.func @small_dot(%a: tensor<16x8xf16>, %b: tensor<8x8xf16>, %c: tensor<16x8xf32>) {
  // expected-error @+1 {{needs M, N and K of at least 16, 8 and 16, not 16, 8 and 8}}
  %0 = tile.dot %a, %b, %c : tensor<16x8xf16>, tensor<8x8xf16> -> tensor<16x8xf32>
  return
}

// -----
#rows = #tile.layout<lanes [1, 2, 4, 8, 16], warps [32, 64]>
func.func @dot_layout(%p: !tile.ptr<f32>) {
  %a = arith.constant dense<1.0> : tensor<16x16xf16>
  %c = arith.constant dense<1.0> : tensor<16x16xf32, #rows>
  %at = tile.range : tensor<16x16xi32>
  // expected-error @+1 {{it gives #tile.layout<lanes [2, 4, 16, 32, 64], warps [8, 0]>}}
  %0 = tile.dot %a, %a, %c : tensor<16x16xf16>, tensor<16x16xf16> -> tensor<16x16xf32, #rows>
  tile.store %0, %p[%at] : tensor<16x16xi32> -> tensor<16x16xf32, #rows>
  return
}

// -----
!bytes = !tile.buffer<shared, 64x64xi8>
func.func @bytes_along_n() {
  %a = tile.alloc : !bytes
  %c = arith.constant dense<0> : tensor<64x64xi32>
  // expected-error @+1 {{as its right side: it needs swizzled rows along K}}
  %0 = tile.wgmma %a, %a, %c : !bytes, !bytes -> tensor<64x64xi32>
  return
}

// -----
!halves = !tile.buffer<shared, 64x64xf16>
func.func @not_awaited() {
  %a = tile.alloc : !halves
  %c = arith.constant dense<0.0> : tensor<64x64xf32>
  %0 = tile.wgmma %a, %a, %c : !halves, !halves -> tensor<64x64xf32>
  // expected-error @+1 {{has not been awaited}}
  %1 = arith.negf %0 : tensor<64x64xf32>
  return
}

// -----
// expected-error @+1 {{needs 262144 bytes of shared memory, and sm_90a has 232448}}
func.func @too_large() {
  %0 = tile.alloc : !tile.buffer<shared, 256x256xf32>
  %c = arith.constant dense<0.0> : tensor<256x256xf32>
  tile.write %c, %0 : tensor<256x256xf32>, !tile.buffer<shared, 256x256xf32>
  return
}

// -----
!box = !tile.descriptor<64xf32>
func.func @map_for_descriptor(%p: !tile.ptr<f32>, %n: i64) {
  %one = arith.constant 1 : i64
  %c0 = arith.constant 0 : i32
  %map = tile.tensor_map %p, [%n], [%one] swizzle 0 : !box
  // expected-error @+1 {{needs a descriptor straight from tile.descriptor}}
  %0 = tile.descriptor_load %map[%c0] : !box -> tensor<64xf32>
  return
}

// -----
func.func @warps_of_a_reduction() {
  %x = tile.range : tensor<128xi32>
  // expected-error @+1 {{tile.warps is a kernel's power of two}}
  %0 = tile.reduce %x along 0 attributes {tile.warps = array<i32: 1>} : tensor<128xi32> -> i32 {
  ^bb0(%a: i32, %b: i32):
    tile.yield %a : i32
  }
  return
}
