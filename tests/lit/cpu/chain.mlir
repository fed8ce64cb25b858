// RUN: env HEDDLE_TARGET=avx2 heddle-opt --to-kernels --split-input-file %s | FileCheck %s

!x = tensor<1x4096x32x64xf32>
!w = tensor<1x1x64x64xf32>

// Two layers that pass rows along become one kernel.
// CHECK-LABEL: @rows
// CHECK: graph.dispatch "kernel_{{[0-9]+}}_gemm_gemm"
func.func @rows(%x: !x) -> !x {
  %w = graph.constant dense<0.5> : !w
  %0 = graph.conv %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>,
      groups = 1} : (!x, !w) -> !x
  %1 = graph.conv %0, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>,
      groups = 1} : (!x, !w) -> !x
  return %1 : !x
}

// -----

!x = tensor<1x1000000x32x64xf32>
!w = tensor<1x1x64x64xf32>

// Sizing the rings would take a step for each row.
// CHECK-LABEL: @too_many_rows
// CHECK-COUNT-2: graph.dispatch
func.func @too_many_rows(%x: !x) -> !x {
  %w = graph.constant dense<0.5> : !w
  %0 = graph.conv %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>,
      groups = 1} : (!x, !w) -> !x
  %1 = graph.conv %0, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>,
      groups = 1} : (!x, !w) -> !x
  return %1 : !x
}
