// Matrix products and convolutions.
#include "compiler/operators/nn/linear.h"
#include "compiler/tflite/operator_table.h"
#include "compiler/tflite/options.h"

namespace heddle::import {

namespace {

Linear operandsOf(const Node& node, size_t input, size_t bias, Activation activation = {}) {
  return {.input = node.input(input),
          .weights = node.input(1),
          .bias = node.input(bias),
          .output = &node.output(),
          .limits = limitsOf(activation)};
}

/// The shuffled format stores tiles of 4 rows by 16 columns, with each byte's top bit flipped.
Result<Value> unshuffle(Node& node, const Tensor& weights) {
  Builder& b = node.b;
  HEDDLE_TRY(node.expectType(1, kUInt8));
  const Extents shape = weights.shape();
  HEDDLE_ASSIGN(const Value tiles,
                node.reshape(weights, {floorDiv(shape[0], 4), floorDiv(shape[1], 16), 4, 16}));
  return b.map(b.reshape(b.transpose(tiles, {0, 2, 1, 3}), shape),
               [](Scalar x) { return x ^ 128; });
}

Status fullyConnected(Node& node) {
  const auto& options = node.options<schema::FullyConnectedOptions>();
  HEDDLE_TRY(node.expectRank(1, 2));
  const Activation activation = options.fused_activation_function();
  Linear linear = operandsOf(node, 0, 2, activation);
  linear.rescaling = Linear::Rescaling::kDouble;
  // XNNPACK, LiteRT's default, always uses the whole range, and models expect it.
  linear.symmetric = !options.asymmetric_quantize_inputs() && node.exact();
  if (linear.weights.type() == kInt16) linear.rescaling = Linear::Rescaling::kFixedPoint;
  if (options.weights_format() != schema::FullyConnectedOptionsWeightsFormat::DEFAULT) {
    HEDDLE_ASSIGN(linear.weights.value, unshuffle(node, linear.weights));
    linear.rescaling = Linear::Rescaling::kFixedPointFromFloat;
    // The second output is the reference kernel's scratch space.
    if (node.outputCount() == 2) HEDDLE_TRY(node.setOutput(linear.input, 1));
  }

  HEDDLE_ASSIGN(const Value result, dense(node, linear, options.keep_num_dims()));
  const bool isClamp = activation < Activation::TANH || !elementOf(result).isF32();
  return node.setOutput(isClamp ? result : node.b.map(result, functionOf(activation)));
}

Status batchMatMul(Node& node) {
  const auto& options = node.options<schema::BatchMatMulOptions>();
  HEDDLE_TRY(node.expectRank(0, 2, kMaxRank));
  HEDDLE_TRY(node.expectRank(1, 2, kMaxRank));
  HEDDLE_TRY(node.expectType(1, kPlain));
  Linear linear = operandsOf(node, 0, 2);
  if (options.adj_x()) linear.input.value = swapLastAxes(node.b, linear.input);
  if (options.adj_y()) linear.weights.value = swapLastAxes(node.b, linear.weights);
  linear.rescaling = Linear::Rescaling::kFixedPointFromFloat;
  linear.symmetric = !options.asymmetric_quantize_inputs();
  return node.setOutput(matmul(node, linear));
}

/// `input` is 2 for a transposed convolution, whose first input is the output's shape.
template <typename Options>
Status convolveWith(Node& node, size_t input, Integers filterOrder) {
  const auto& options = node.options<Options>();
  Convolution conv{operandsOf(node, input, input == 0 ? 2 : 3, options.fused_activation_function()),
                   std::move(filterOrder),
                   {{}, {options.stride_h(), options.stride_w()}, {1, 1}}};
  Window& window = conv.window;
  HEDDLE_ASSIGN(window.padding, paddingOf(options.padding()));
  if constexpr (requires { options.dilation_h_factor(); }) {
    window.dilations = {options.dilation_h_factor(), options.dilation_w_factor()};
  }
  if constexpr (requires { options.stride_d(); }) {
    window.strides.insert(window.strides.begin(), options.stride_d());
    window.dilations.insert(window.dilations.begin(), options.dilation_d_factor());
  }
  if constexpr (requires { options.quantized_bias_type(); }) {
    conv.narrowSums = options.quantized_bias_type() == schema::TensorType::INT32;
  }
  if (conv.input.type() == kUInt8) conv.rescaling = Linear::Rescaling::kFixedPointFromFloat;
  conv.symmetric = std::is_same_v<Options, schema::Conv2DOptions> &&
                   llvm::all_equal(conv.weights.quantization().scales);
  HEDDLE_TRY(conv.measure());
  if (input == 0) return node.setOutput(convolve(node, conv));
  HEDDLE_ASSIGN(const Extents output, sizesIn(node, node.input(0)));
  if (output.size() != conv.filterOrder.size()) {
    return invalidArgument("the output shape has {} sizes", output.size());
  }
  return node.setOutput(convolveTransposed(node, conv, output));
}

Status conv2d(Node& node) { return convolveWith<schema::Conv2DOptions>(node, 0, {1, 2, 3, 0}); }
Status conv3d(Node& node) { return convolveWith<schema::Conv3DOptions>(node, 0, {0, 1, 2, 3, 4}); }

Status depthwiseConv2d(Node& node) {
  HEDDLE_TRY(node.expectRank(1, 4));
  HEDDLE_TRY(node.requireEqual(node.input(1).dim(0), 1, "the filter's first size and one"));
  return convolveWith<schema::DepthwiseConv2DOptions>(node, 0, {1, 2, 0, 3});
}

Status transposeConv(Node& node) {
  return convolveWith<schema::TransposeConvOptions>(node, 2, {1, 2, 3, 0});
}

Status conv3dTranspose(Node& node) {
  return convolveWith<schema::Conv3DOptions>(node, 2, {0, 1, 2, 4, 3});
}

Status convolution2dTransposeBias(Node& node) {
  HEDDLE_ASSIGN(const auto options, MediaPipeOptions<3>::of(node));
  Convolution conv{operandsOf(node, 0, 2),
                   {1, 2, 3, 0},
                   {{}, {options.fields[2], options.fields[1]}, {1, 1}, options.padding()}};
  HEDDLE_TRY(conv.measure());
  Extents output = conv.input.shape();
  output.back() = conv.features;
  for (auto [i, taps, stride] : llvm::enumerate(conv.window.taps, conv.window.strides)) {
    output[i + 1] *= stride;
    if (options.padding() == Padding::kGiven) output[i + 1] += taps - stride;
  }
  return node.setOutput(convolveTransposed(node, conv, output));
}

constexpr TypeSet kTypes = {kFloat32, kFloat16, kQuantized};

constexpr OperatorRow kRows[] = {
    {"BATCH_MATMUL", 4, batchMatMul, 2, {kFloat32, kFloat16, kInt8, kInt16}},
    {"FULLY_CONNECTED", 14, fullyConnected, {2, 3}, {kFloat32, kFloat16, kQuantized}, {1, 2}},
    {"CONV_2D", 8, conv2d, {2, 3}, kTypes},
    {"CONV_3D", 1, conv3d, {2, 3}, kFloat32},
    {"CONV_3D_TRANSPOSE", 1, conv3dTranspose, {3, 4}, kFloat32, 1, 2},
    {"Convolution2DTransposeBias", 1, convolution2dTransposeBias, 3, kFloat32},
    {"DEPTHWISE_CONV_2D", 7, depthwiseConv2d, {2, 3}, kTypes},
    {"TRANSPOSE_CONV", 5, transposeConv, {3, 4}, kTypes, 1, 2},
};

}  // namespace

OperatorRows linearOperators() { return kRows; }

}  // namespace heddle::import
