// RUN: heddle-opt %s --tile-assign-layouts --mlir-print-local-scope | FileCheck %s

// Eight halves to a thread.
// CHECK-LABEL: @vectors
// CHECK-NOT: convert_layout
// CHECK: tile.store {{.*}}lanes [8, 16, 32, 64, 128], warps [256, 512]
func.func @vectors(%in: !tile.ptr<f16>, %out: !tile.ptr<f16>) {
  %at = tile.range : tensor<2048xi32>
  %x = tile.load %in[%at] : tensor<2048xi32> -> tensor<2048xf16>
  tile.store %x, %out[%at] : tensor<2048xi32> -> tensor<2048xf16>
  return
}

// A mask may change anywhere, unless its bound is known to be a multiple.
// CHECK-LABEL: @masks
// CHECK: tile.store {{.*}}lanes [1, 2, 4, 8, 16]
// CHECK: tile.store {{.*}}lanes [2, 4, 8, 16, 32]
func.func @masks(%out: !tile.ptr<i32>, %n: i64) {
  %at = tile.range : tensor<2048xi64>
  %zeros = arith.constant dense<0> : tensor<2048xi32>
  %any = tile.splat %n : tensor<2048xi64>
  %0 = arith.cmpi slt, %at, %any : tensor<2048xi64>
  tile.store %zeros, %out[%at] if %0 : tensor<2048xi64> -> tensor<2048xi32>
  %promised = tile.multiple_of %n, 6 : i64
  %even = tile.splat %promised : tensor<2048xi64>
  %1 = arith.cmpi slt, %at, %even : tensor<2048xi64>
  tile.store %zeros, %out[%at] if %1 : tensor<2048xi64> -> tensor<2048xi32>
  return
}

// Both sides are coalesced. The offsets are computed twice, and only the data is converted.
// CHECK-LABEL: @transposes
// CHECK-NOT: convert_layout
// CHECK: tile.load {{.*}}lanes [4, 8, 16, 32, 64]
// CHECK: tile.convert_layout {{.*}}xf32
// CHECK-NOT: convert_layout
// CHECK: tile.store {{.*}}lanes [4, 8, 16, 32, 64]
func.func @transposes(%in: !tile.ptr<f32>, %out: !tile.ptr<f32>) {
  %flat = tile.range : tensor<4096xi32>
  %at = tile.reshape %flat : tensor<4096xi32> to tensor<64x64xi32>
  %x = tile.load %in[%at] : tensor<64x64xi32> -> tensor<64x64xf32>
  %y = tile.transpose %x [1, 0] : tensor<64x64xf32> to tensor<64x64xf32>
  tile.store %y, %out[%at] : tensor<64x64xi32> -> tensor<64x64xf32>
  return
}

// The bias is loaded where the accumulator is, and the sum is stored from there.
// CHECK-LABEL: @epilogue
// CHECK-NOT: convert_layout
// CHECK: tile.load {{.*}}lanes [2, 4, 0, 0, 0], warps [0, 32]
// CHECK-NOT: convert_layout
// CHECK: tile.store {{.*}}lanes [2, 4, 64, 128, 256], warps [2048, 32]
func.func @epilogue(%bias: !tile.ptr<f32>, %out: !tile.ptr<f32>) {
  %a = arith.constant dense<1.0> : tensor<64x64xf16>
  %columns = tile.range along 1 : tensor<1x64xi32>
  %row = tile.load %bias[%columns] : tensor<1x64xi32> -> tensor<1x64xf32>
  %c = tile.broadcast %row : tensor<1x64xf32> to tensor<64x64xf32>
  %y = tile.dot %a, %a, %c : tensor<64x64xf16>, tensor<64x64xf16> -> tensor<64x64xf32>
  %flat = tile.range : tensor<4096xi32>
  %at = tile.reshape %flat : tensor<4096xi32> to tensor<64x64xi32>
  tile.store %y, %out[%at] : tensor<64x64xi32> -> tensor<64x64xf32>
  return
}

// Warps own rows, so one product feeds the next without leaving its registers.
// CHECK-LABEL: @chain
// CHECK-NOT: convert_layout
// CHECK: tile.store {{.*}}lanes [2, 4, 64, 128, 256], warps [2048, 1024]
func.func @chain(%out: !tile.ptr<f32>) {
  %a = arith.constant dense<1.0> : tensor<64x64xf16>
  %c = arith.constant dense<0.0> : tensor<64x64xf32>
  %s = tile.dot %a, %a, %c : tensor<64x64xf16>, tensor<64x64xf16> -> tensor<64x64xf32>
  %p = arith.truncf %s : tensor<64x64xf32> to tensor<64x64xf16>
  %y = tile.dot %p, %a, %c : tensor<64x64xf16>, tensor<64x64xf16> -> tensor<64x64xf32>
  %flat = tile.range : tensor<4096xi32>
  %at = tile.reshape %flat : tensor<4096xi32> to tensor<64x64xi32>
  tile.store %y, %out[%at] : tensor<64x64xi32> -> tensor<64x64xf32>
  return
}

// A layout that the kernel gives is kept, even a poor one.
// CHECK-LABEL: @explicit
// CHECK: arith.negf {{.*}}lanes [1024, 512, 256, 128, 64], warps [0, 1]
#poor = #tile.layout<lanes [1024, 512, 256, 128, 64], warps [0, 1]>
func.func @explicit(%in: !tile.ptr<f32>, %out: !tile.ptr<f32>) {
  %at = tile.range : tensor<2048xi32>
  %x = tile.load %in[%at] : tensor<2048xi32> -> tensor<2048xf32, #poor>
  %y = arith.negf %x : tensor<2048xf32, #poor>
  %z = tile.convert_layout %y : tensor<2048xf32, #poor> to tensor<2048xf32>
  tile.store %z, %out[%at] : tensor<2048xi32> -> tensor<2048xf32>
  return
}
