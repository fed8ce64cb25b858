// RUN: heddle-opt %s --split-input-file --verify-diagnostics

func.func @unnamed_size(%x: tensor<?xf32>) {
  // expected-error @+1 {{needs #graph.dims to give the dynamic sizes}}
  %y = graph.reshape %x : (tensor<?xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @lost_elements(%x: tensor<6xf32>) {
  // expected-error @+1 {{needs as many elements as its input has}}
  %y = graph.reshape %x : (tensor<6xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @slice_outside(%x: tensor<6xf32>) {
  // expected-error @+1 {{reads outside operand 0 of shape [6]}}
  %y = graph.slice %x {starts = #graph.dims<[2]>, strides = array<i64: 2>} : (tensor<6xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @not_a_permutation(%x: tensor<2x2xf32>) {
  // expected-error @+1 {{needs a permutation}}
  %y = graph.transpose %x {permutation = array<i64: 1, 1>} : (tensor<2x2xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @depths_differ(%a: tensor<2x3xf32>, %b: tensor<4x5xf32>) {
  // expected-error @+1 {{needs shape [3, 5] in place of [4, 5]}}
  %y = graph.contract %a, %b : (tensor<2x3xf32>, tensor<4x5xf32>) -> tensor<2x5xf32>
  return
}

// -----

func.func @window_outside(%x: tensor<1x4x2xf32>, %w: tensor<3x2x2xf32>) {
  // expected-error @+1 {{reads outside operand 0}}
  %y = graph.conv %x, %w {strides = array<i64: 1>, dilations = array<i64: 1>, groups = 1}
      : (tensor<1x4x2xf32>, tensor<3x2x2xf32>) -> tensor<1x3x2xf32>
  return
}

// -----

func.func @no_such_variable() {
  // expected-error @+1 {{needs a graph.variable of its type}}
  %y = graph.read @state : tensor<4xf32>
  return
}

// -----

func.func @symbolic_bins(%x: tensor<8x1xf32>) {
  // expected-error @+1 {{needs a static number of bins}}
  %y = graph.fft %x : (tensor<8x1xf32>) -> tensor<?x2xf32, #graph.dims<[min(s0, 8), 2]>>
  return
}
