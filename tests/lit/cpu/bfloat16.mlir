// LLVM never sees bf16, since it cannot compile every vector of them for every target.
// RUN: heddle-compile --emit=llvm --target=avx512 %s | FileCheck %s --implicit-check-not=bfloat

!x = tensor<4x17xbf16>

// CHECK: fcmp olt <{{[0-9]+}} x float>
// CHECK: select <{{[0-9]+}} x i1> {{.*}}<{{[0-9]+}} x i16>
func.func @main(%x: !x, %y: !x) -> !x {
  %0 = graph.map(%x, %y) : (!x, !x) -> !x {
  ^bb0(%a: bf16, %b: bf16):
    %two = arith.constant 2.0 : bf16
    %less = arith.cmpf olt, %a, %b : bf16
    %c = arith.select %less, %a, %two : bf16
    graph.yield %c : bf16
  }
  return %0 : !x
}
