// Where both sides fit bytes, one instruction multiplies four of them for each sum.
// RUN: heddle-compile --emit=asm --target=avx2+avxvnni %s | FileCheck %s --check-prefix=AVX2
// RUN: heddle-compile --emit=asm --target=avx512+avx512vnni %s | FileCheck %s --check-prefix=AVX512
// RUN: heddle-compile --emit=asm --target=neon+dotprod %s | FileCheck %s --check-prefix=NEON

// AVX2: vpdpbusd {{.*}}ymm
// AVX512: vpdpbusd {{.*}}zmm
// NEON: sdot
func.func @main(%x: tensor<24x64xi8>, %w: tensor<64x64xi8>) -> tensor<24x64xi32> {
  %0 = graph.contract %x, %w : (tensor<24x64xi8>, tensor<64x64xi8>) -> tensor<24x64xi32>
  return %0 : tensor<24x64xi32>
}
