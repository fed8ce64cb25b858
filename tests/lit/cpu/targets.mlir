// Each target gets its own vector width and its own instruction for integer products.
// RUN: heddle-compile --emit=asm --target=sse4 %s | FileCheck %s --check-prefix=SSE4
// RUN: heddle-compile --emit=asm --target=avx2 %s | FileCheck %s --check-prefix=AVX2
// RUN: heddle-compile --emit=asm --target=avx512+avx512vnni %s | FileCheck %s --check-prefix=VNNI
// RUN: heddle-compile --emit=asm --target=neon %s | FileCheck %s --check-prefix=NEON
// RUN: env HEDDLE_TARGET=avx2 heddle-opt --to-kernels %s | FileCheck %s --check-prefix=SHARED

// SSE4-NOT: ymm
// SSE4: pmaddwd {{.*}}xmm
// AVX2: vpmaddwd {{.*}}ymm
// VNNI: vpdpwssd {{.*}}zmm
// NEON: smlal

// SHARED: graph.dispatch "[[KERNEL:kernel_[0-9]+_gemm]]"
// SHARED: graph.dispatch "[[KERNEL]]"
func.func @main(%x: tensor<24x64xi16>, %y: tensor<24x64xi16>) -> (tensor<24x64xi32>, tensor<24x64xi32>) {
  %w = graph.constant dense<3> : tensor<64x64xi8>
  %0 = graph.contract %x, %w : (tensor<24x64xi16>, tensor<64x64xi8>) -> tensor<24x64xi32>
  %1 = graph.contract %y, %w : (tensor<24x64xi16>, tensor<64x64xi8>) -> tensor<24x64xi32>
  return %0, %1 : tensor<24x64xi32>, tensor<24x64xi32>
}
