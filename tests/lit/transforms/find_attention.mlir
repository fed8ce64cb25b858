// RUN: heddle-opt --graph-find-attention %s | FileCheck %s

!square = tensor<16x16xf32>

// CHECK-LABEL: @masked
// CHECK-NEXT: %[[KEYS:.*]] = graph.transpose %arg1
// CHECK-NEXT: graph.attention(%arg0, %[[KEYS]], %arg2, %arg3) {beta = 2.0
// CHECK: arith.addf
// CHECK-NOT: graph.contract
func.func @masked(%q: !square, %k: !square, %v: !square, %mask: !square) -> !square {
  %scores = graph.contract %q, %k : (!square, !square) -> !square
  %logits = graph.map(%scores, %mask) : (!square, !square) -> !square {
  ^bb0(%a: f32, %b: f32):
    %c = arith.addf %a, %b : f32
    graph.yield %c : f32
  }
  %peak = graph.reduce max %logits {axes = array<i64: 1>} : (!square) -> tensor<16x1xf32>
  %peaks = graph.broadcast %peak : (tensor<16x1xf32>) -> !square
  %exps = graph.map(%logits, %peaks) : (!square, !square) -> !square {
  ^bb0(%a: f32, %b: f32):
    %beta = arith.constant 2.0 : f32
    %c = arith.subf %a, %b : f32
    %d = arith.mulf %c, %beta : f32
    %e = math.exp %d : f32
    graph.yield %e : f32
  }
  %sum = graph.reduce add %exps {axes = array<i64: 1>} : (!square) -> tensor<16x1xf32>
  %sums = graph.broadcast %sum : (tensor<16x1xf32>) -> !square
  %weights = graph.map(%exps, %sums) : (!square, !square) -> !square {
  ^bb0(%a: f32, %b: f32):
    %c = arith.divf %a, %b : f32
    graph.yield %c : f32
  }
  %0 = graph.contract %weights, %v : (!square, !square) -> !square
  return %0 : !square
}

// CHECK-LABEL: @normalized_by_columns
// CHECK-NOT: graph.attention
func.func @normalized_by_columns(%q: !square, %k: !square, %v: !square, %mask: !square) -> !square {
  %scores = graph.contract %q, %k : (!square, !square) -> !square
  %logits = graph.map(%scores, %mask) : (!square, !square) -> !square {
  ^bb0(%a: f32, %b: f32):
    %c = arith.addf %a, %b : f32
    graph.yield %c : f32
  }
  %peak = graph.reduce max %logits {axes = array<i64: 1>} : (!square) -> tensor<16x1xf32>
  %peaks = graph.broadcast %peak : (tensor<16x1xf32>) -> !square
  %exps = graph.map(%logits, %peaks) : (!square, !square) -> !square {
  ^bb0(%a: f32, %b: f32):
    %beta = arith.constant 2.0 : f32
    %c = arith.subf %a, %b : f32
    %d = arith.mulf %c, %beta : f32
    %e = math.exp %d : f32
    graph.yield %e : f32
  }
  %sum = graph.reduce add %exps {axes = array<i64: 0>} : (!square) -> tensor<1x16xf32>
  %sums = graph.broadcast %sum : (tensor<1x16xf32>) -> !square
  %weights = graph.map(%exps, %sums) : (!square, !square) -> !square {
  ^bb0(%a: f32, %b: f32):
    %c = arith.divf %a, %b : f32
    graph.yield %c : f32
  }
  %0 = graph.contract %weights, %v : (!square, !square) -> !square
  return %0 : !square
}
