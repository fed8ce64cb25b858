// Convolutions: plain, depthwise and transposed, in two and three dimensions.
#include "compiler/tflite/custom_options.h"
#include "compiler/tflite/linear.h"
#include "compiler/tflite/operator_table.h"
#include "compiler/tflite/window.h"

namespace heddle::import {

using namespace mlir;

namespace {

/// A convolution's operands, and how to get its filter to [taps..., channels, features].
struct Convolution : Linear {
  Integers filterOrder;
  Window window;

  /// Takes the window's size from the filter.
  Status measure() {
    const auto filter = toSizes(weights.shape());
    const auto rank = std::ssize(filterOrder);
    if (input.rank() != rank || weights.rank() != rank) {
      return invalidArgument("the input and the filter must have rank {}", rank);
    }
    if (!filter) return unsupported("the filter must have a fixed shape");
    for (const int64_t axis : ArrayRef(filterOrder).drop_back(2)) {
      window.taps.push_back((*filter)[axis]);
    }
    channelAxis = filterOrder.back();
    depth = (*filter)[filterOrder[rank - 2]];
    features = (*filter)[channelAxis];
    if (input.type() == kUInt8) rescaling = Rescaling::kFixedPointFromFloat;
    return {};
  }

  int64_t depth = 0;  ///< The input channels that each feature reads.
  int64_t features = 0;
};

Status convolve(Node& node, Convolution conv) {
  Builder& b = node.b;
  HEDDLE_TRY(conv.measure());
  Extents shape = conv.input.shape();
  // A symbolic channel count must be the one that the file declares.
  const Shape& declared = conv.input.info->shape;
  const int64_t channels = shape.back().asConstant().value_or(
      declared.size() == shape.size() ? std::max(declared.back(), conv.depth) : conv.depth);
  shape.back() = channels;
  HEDDLE_ASSIGN(conv.input.value, node.withShape(conv.input, shape, "the input"));
  if (conv.depth == 0 || channels == 0 || channels % conv.depth != 0 ||
      conv.features % (channels / conv.depth) != 0) {
    return invalidArgument("{} channels do not form groups of {} for {} features", channels,
                           conv.depth, conv.features);
  }
  const int64_t groups = channels / conv.depth;
  conv.symmetric &= groups == 1;
  HEDDLE_ASSIGN(const Placement placement, Placement::of(node, conv.window, shape));
  if (groups == 1 && !placement.isPadded()) {
    conv.depthAxes.assign(conv.filterOrder.begin(), conv.filterOrder.end() - 1);
    llvm::sort(conv.depthAxes);
  }
  HEDDLE_ASSIGN(const Value result, conv.apply(node, [&](Value x, Value filter, Type accumulator) {
    return placement.respell(
        b, b.conv(b.pad(x, placement.low, placement.high), b.transpose(filter, conv.filterOrder),
                  conv.window.strides, conv.window.dilations, groups, accumulator));
  }));
  return node.setOutput(result);
}

template <typename Options>
Convolution planar(const Node& node, const Options& options, Integers filterOrder) {
  return {{.input = node.input(0),
           .weights = node.input(1),
           .bias = optionalInput(node, 2),
           .limits = Limits::of(options.fused_activation_function())},
          std::move(filterOrder),
          {.strides = {options.stride_h(), options.stride_w()},
           .dilations = {options.dilation_h_factor(), options.dilation_w_factor()},
           .padding = options.padding()}};
}

Status conv2d(Node& node) {
  const auto& options = node.options<schema::Conv2DOptions>();
  Convolution conv = planar(node, options, {1, 2, 3, 0});
  conv.narrowSums = options.quantized_bias_type() == schema::TensorType::INT32;
  conv.symmetric = llvm::all_equal(conv.weights.quantization().scales);
  return convolve(node, conv);
}

Status depthwiseConv2d(Node& node) {
  HEDDLE_TRY(node.expectRank(1, 4));
  HEDDLE_TRY(node.requireEqual(node.input(1).dim(0), 1, "the filter's first size and one"));
  return convolve(node, planar(node, node.options<schema::DepthwiseConv2DOptions>(), {1, 2, 0, 3}));
}

Convolution volumetric(const Node& node, Linear operands, Integers filterOrder) {
  const auto& options = node.options<schema::Conv3DOptions>();
  operands.limits = Limits::of(options.fused_activation_function());
  return {operands,
          std::move(filterOrder),
          {.strides = {options.stride_d(), options.stride_h(), options.stride_w()},
           .dilations = {options.dilation_d_factor(), options.dilation_h_factor(),
                         options.dilation_w_factor()},
           .padding = options.padding()}};
}

Status conv3d(Node& node) {
  const Linear operands{node.input(0), node.input(1), optionalInput(node, 2)};
  return convolve(node, volumetric(node, operands, {0, 1, 2, 3, 4}));
}

// A transposed convolution sends input i through tap k to output i * stride + k. Write that output
// as q * stride + phase: each phase is then a plain convolution over every stride-th tap, reversed.
// One convolution computes many phases as features, so no zeros are inserted into the input.

/// From [taps..., C, F] to [rounds..., C, phases..., F], with zeros where a phase has no tap.
Value phasedFilter(Builder& b, Value filter, const Window& window) {
  const int64_t spatial = std::ssize(window.taps);
  Integers order;
  for (int64_t i = 0; i < spatial; ++i) {
    const int64_t axis = 2 * i;
    const int64_t stride = window.strides[i];
    const int64_t dilated = window.taps[i] * window.dilations[i];
    const int64_t reach = dilated - window.dilations[i] + 1;
    const int64_t rounds = llvm::divideCeil(reach, stride);
    const auto resized = [&](ArrayRef<Expr> sizes, int64_t replaced) {
      Extents shape = shapeOf(filter);
      shape.insert(shape.erase(&shape[axis], &shape[axis + replaced]), sizes.begin(), sizes.end());
      return b.reshape(filter, shape);
    };
    if (window.dilations[i] > 1) {
      filter = b.padAxis(resized({window.taps[i], 1}, 1), axis + 1, 0, window.dilations[i] - 1);
      filter = b.sliceAxis(resized({dilated}, 2), axis, 0, reach);
    }
    filter = b.padAxis(filter, axis, 0, rounds * stride - reach);
    filter = b.sliceAxis(resized({rounds, stride}, 1), axis, rounds - 1, rounds, -1);
    order.push_back(axis);
  }
  order.push_back(2 * spatial);
  for (int64_t i = 0; i < spatial; ++i) order.push_back(2 * i + 1);
  order.push_back(2 * spatial + 1);
  return b.transpose(filter, order);
}

/// Neighbouring phases along one axis that have taps in the same rounds.
struct PhaseGroup {
  int64_t firstPhase = 0;
  int64_t phases = 1;
  Integers rounds;  ///< Evenly spaced.
};

/// Floats leave out the zeros, which would turn an infinity outside a phase's window into NaN.
std::vector<PhaseGroup> groupPhases(const Window& window, int64_t axis, int64_t rounds,
                                    bool isFloat) {
  const int64_t stride = window.strides[axis];
  const int64_t dilation = window.dilations[axis];
  std::vector<PhaseGroup> groups;
  for (int64_t phase = 0; phase < stride; ++phase) {
    Integers used;
    for (int64_t round = 0; round < rounds; ++round) {
      const int64_t offset = (rounds - 1 - round) * stride + phase;
      if (!isFloat || (offset % dilation == 0 && offset / dilation < window.taps[axis]))
        used.push_back(round);
    }
    if (!groups.empty() && groups.back().rounds == used) {
      ++groups.back().phases;
    } else {
      groups.push_back({phase, 1, std::move(used)});
    }
  }
  return groups;
}

/// Gives `shape`, which is [N, q..., phases..., F], with one convolution for each choice of a group
/// along every axis. `spacings` holds the distance between rounds for the axes chosen so far.
Value convolvePhases(Builder& b, Value x, Value filter, const Window& window, const Extents& shape,
                     Type accumulator, const Integers& spacings = {}) {
  const int64_t spatial = std::ssize(window.taps);
  const int64_t axis = std::ssize(spacings);
  if (axis == spatial) {
    const Extents split = shapeOf(filter);
    Extents merged(ArrayRef(split).take_front(spatial + 1));
    merged.push_back(product(ArrayRef(split).drop_front(spatial + 1)));
    return b.reshape(
        b.conv(x, b.reshape(filter, merged), Integers(spatial, 1), spacings, 1, accumulator),
        shape);
  }
  const int64_t phaseAxis = spatial + 1 + axis;
  Values parts;
  for (const auto& [firstPhase, phases, rounds] :
       groupPhases(window, axis, shapeOf(filter)[axis].constant(), accumulator.isFloat())) {
    Extents part = shape;
    part[phaseAxis] = phases;
    if (rounds.empty()) {
      parts.push_back(b.splat(part, b.getZeroAttr(accumulator)));
      continue;
    }
    Integers chosen = spacings;
    chosen.push_back(rounds.size() > 1 ? rounds[1] - rounds[0] : 1);
    const Value taps = b.sliceAxis(b.sliceAxis(filter, phaseAxis, firstPhase, phases), axis,
                                   rounds.front(), std::ssize(rounds), chosen.back());
    const Value pixels =
        b.sliceAxis(x, axis + 1, rounds.front(), shape[axis + 1] + rounds.back() - rounds.front());
    parts.push_back(convolvePhases(b, pixels, taps, window, part, accumulator, chosen));
  }
  return b.concat(parts, phaseAxis);
}

/// `cropped` is what the forward convolution would pad in front of `output`.
Value transposedProduct(Builder& b, Value x, Value filter, const Window& window,
                        const Extents& cropped, const Extents& output, Type accumulator) {
  const int64_t spatial = std::ssize(window.taps);
  filter = phasedFilter(b, filter, window);
  Extents low(output.size());
  Extents high(output.size());
  Extents split = {output.front()};
  Extents joined = output;
  Integers interleaved = {0};
  for (int64_t i = 1; i <= spatial; ++i) {
    const int64_t stride = window.strides[i - 1];
    split.push_back(ceilDiv(cropped[i] + output[i], stride));
    low[i] = shapeOf(filter)[i - 1] - 1;
    high[i] = split[i] - shapeOf(x)[i];
    joined[i] = split[i] * stride;
    interleaved.insert(interleaved.end(), {i, spatial + i});
  }
  llvm::append_range(split, window.strides);
  split.push_back(output.back());
  interleaved.push_back(2 * spatial + 1);
  const Value phases = convolvePhases(b, b.pad(x, low, high), filter, window, split, accumulator);
  return b.slice(b.reshape(b.transpose(phases, interleaved), joined), cropped, output);
}

Status convolveTransposed(Node& node, Convolution conv, Extents output) {
  HEDDLE_TRY(
      node.requireEqual(output.back(), conv.features, "the output's depth and the features"));
  HEDDLE_TRY(node.requireEqual(output.front(), conv.input.dim(0), "the batch sizes"));
  output.front() = conv.input.dim(0);
  output.back() = conv.features;
  for (const Expr& extent : output) HEDDLE_TRY(node.require(extent, "an output size is negative"));
  HEDDLE_ASSIGN(Placement placement, Placement::of(node, conv.window, output));
  placement.output.back() = conv.depth;
  HEDDLE_ASSIGN(conv.input.value, node.withShape(conv.input, placement.output, "the input"));

  Shape regrouped = {conv.depth, conv.features};
  for (auto [taps, stride, dilation] :
       llvm::zip_equal(conv.window.taps, conv.window.strides, conv.window.dilations)) {
    regrouped.push_back(taps * dilation + stride - 1);
  }
  HEDDLE_TRY(tflite::checkShape(regrouped).within("the filter, spread by its strides"));
  HEDDLE_ASSIGN(const Value result, conv.apply(node, [&](Value x, Value filter, Type accumulator) {
    return transposedProduct(node.b, x, node.b.transpose(filter, conv.filterOrder), conv.window,
                             placement.low, output, accumulator);
  }));
  return node.setOutput(result);
}

/// For the built-in operators, whose first input is the output's shape.
Status convolveToShape(Node& node, Convolution conv) {
  HEDDLE_TRY(conv.measure());
  HEDDLE_ASSIGN(const Extents output, node.sizes(0));
  if (output.size() != conv.filterOrder.size()) {
    return invalidArgument("the output shape has {} sizes", output.size());
  }
  return convolveTransposed(node, conv, output);
}

Status transposeConv(Node& node) {
  const auto& options = node.options<schema::TransposeConvOptions>();
  return convolveToShape(
      node, {{.input = node.input(2),
              .weights = node.input(1),
              .bias = optionalInput(node, 3),
              .limits = Limits::of(options.fused_activation_function()),
              .narrowSums = options.quantized_bias_type() == schema::TensorType::INT32},
             {1, 2, 3, 0},
             {{}, {options.stride_h(), options.stride_w()}, {1, 1}, options.padding()}});
}

Status conv3dTranspose(Node& node) {
  const Linear operands{node.input(2), node.input(1), optionalInput(node, 3)};
  return convolveToShape(node, volumetric(node, operands, {0, 1, 2, 4, 3}));
}

Status convolution2dTransposeBias(Node& node) {
  HEDDLE_ASSIGN(const auto options, MediaPipeOptions<3>::of(node));
  Convolution conv{{node.input(0), node.input(1), node.input(2)},
                   {1, 2, 3, 0},
                   {{}, {options.fields[2], options.fields[1]}, {1, 1}, options.padding()}};
  HEDDLE_TRY(conv.measure());
  Extents output = conv.input.shape();
  output.back() = conv.features;
  for (auto [i, taps, stride] : llvm::enumerate(conv.window.taps, conv.window.strides)) {
    output[i + 1] *= stride;
    if (options.padding() == schema::Padding::VALID) output[i + 1] += taps - stride;
  }
  return convolveTransposed(node, conv, output);
}

constexpr TypeSet kTypes = {kFloat32, kFloat16, kQuantized};

constexpr OperatorRow kConvolutionRows[] = {
    {"CONV_2D", conv2d, {2, 3}, kTypes},
    {"CONV_3D", conv3d, {2, 3}, kFloat32},
    {"CONV_3D_TRANSPOSE", conv3dTranspose, {3, 4}, kFloat32, 1, 2},
    {"Convolution2DTransposeBias", convolution2dTransposeBias, 3, kFloat32},
    {"DEPTHWISE_CONV_2D", depthwiseConv2d, {2, 3}, kTypes},
    {"TRANSPOSE_CONV", transposeConv, {3, 4}, kTypes, 1, 2},
};

}  // namespace

OperatorRows convolutionOperators() { return kConvolutionRows; }

}  // namespace heddle::import
