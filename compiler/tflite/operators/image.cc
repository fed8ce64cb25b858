// Pools and resizes of images, and the transforms of signals.
#include "compiler/operators/base/calls.h"
#include "compiler/operators/math/spectral.h"
#include "compiler/operators/nn/pooling.h"
#include "compiler/operators/nn/resize.h"
#include "compiler/tflite/operator_table.h"
#include "compiler/tflite/options.h"
#include "compiler/tflite/scope.h"

namespace heddle::import {

namespace {

template <auto kFunction>
Status pooled(Node& node) {
  const auto& options = node.options<schema::Pool2DOptions>();
  HEDDLE_ASSIGN(const Padding padding, paddingOf(options.padding()));
  const Window window{{options.filter_height(), options.filter_width()},
                      {options.stride_h(), options.stride_w()},
                      {1, 1},
                      padding};
  return node.setOutput(kFunction(
      node,
      {{node.input(0), node.output()}, window, limitsOf(options.fused_activation_function())}));
}

// MediaPipe's pair of operators passes each maximum's position in its window as a float.

Result<Pool> mediaPipePool(const Node& node) {
  HEDDLE_ASSIGN(const auto options, MediaPipeOptions<6>::of(node));
  const auto& [padding, strideX, strideY, width, height, fused] = options.fields;
  if (int64_t{width} * height > 1 << 16)
    return unsupported("its window is {} by {}", height, width);
  return Pool{{node.input(0), node.output()},
              {{height, width}, {strideY, strideX}, {1, 1}, options.padding()},
              limitsOf(static_cast<Activation>(fused))};
}

Status maxPoolingWithArgmax(Node& node) {
  HEDDLE_ASSIGN(const Pool op, mediaPipePool(node));
  HEDDLE_ASSIGN(Values results, maxPoolWithPositions(node, op));
  // The tenth is MediaPipe's own guard against rounding down.
  results[1] = node.b.map(results[1], [&](Scalar x) { return x.to(node.b.getF32Type()) + 0.1F; });
  return node.setOutputs(results);
}

Status maxUnpooling(Node& node) {
  HEDDLE_TRY(node.expectRank(0, 4));
  HEDDLE_TRY(node.expectType(1, {kFloat32, kInt32}));
  HEDDLE_ASSIGN(const Pool op, mediaPipePool(node));
  // LiteRT's own operator of this name takes offsets into the image.
  if (node.input(1).type() == kInt32) {
    return node.setOutput(maxUnpoolToOffsets(node, op.input, node.input(1), op.window));
  }
  return node.setOutput(
      maxUnpool(node, op.input, node.b.convert(node.input(1), node.b.getI32Type()), op.window));
}

Status localResponseNormalization(Node& node) {
  const auto& options = node.options<schema::LocalResponseNormalizationOptions>();
  HEDDLE_TRY(node.expectRank(0, 4));
  if (options.radius() < 0) return invalidArgument("its radius is {}", options.radius());
  return node.setOutput(localResponseNorm(node.b, node.input(0), options.radius(), options.bias(),
                                          options.alpha(), options.beta()));
}

template <auto kFunction, typename Options>
Status resized(Node& node) {
  const auto& options = node.options<Options>();
  const Sampling sampling{options.align_corners(), options.half_pixel_centers()};
  if (std::is_same_v<Options, schema::ResizeBilinearOptions> && sampling.alignCorners &&
      sampling.halfPixel) {
    return invalidArgument("align_corners and half_pixel_centers exclude each other");
  }
  HEDDLE_TRY(node.expectRank(0, 4));
  return node.setOutput(kFunction(node, node.input(0), node.input(1), sampling));
}

Status importRfft2d(Node& node) {
  const Tensor lengths = node.input(1);
  HEDDLE_TRY(lengths.expectType(kSigned));
  // Lengths that follow from the inputs' shapes are constant in a module for those shapes.
  if (lengths.constant().ok() || (lengths.contents() && node.scope().state().isResizable)) {
    return node.setOutput(rfft2d(node, node.input(0), lengths));
  }
  HEDDLE_TRY(node.expectRank(0, 2, kMaxRank));
  HEDDLE_TRY(lengths.expectType(kInt32));
  Extents shape = node.input(0).shape();
  for (Expr& size : llvm::MutableArrayRef<Expr>(shape).take_back(2)) size = node.newSymbol();
  return node.callRuntime(calls::kRealFft2d, {shape});
}

Status importHadamard(Node& node) {
  HEDDLE_ASSIGN(const flexbuffers::Map options, namedOptions(node));
  return node.setOutput(hadamardRotation(node, node.input(0), options["hadamard_size"].AsInt32()));
}

Status importSpectrogram(Node& node) {
  HEDDLE_ASSIGN(const flexbuffers::Map options, namedOptions(node));
  return node.setOutput(spectrogram(node, node.input(0), options["window_size"].AsInt64(),
                                    options["stride"].AsInt64(),
                                    options["magnitude_squared"].AsBool()));
}

Status importMfcc(Node& node) {
  HEDDLE_ASSIGN(const flexbuffers::Map options, namedOptions(node));
  // LiteRT reads the limits as whole numbers.
  return node.setOutput(mfcc(
      node, node.input(0), node.input(1), options["lower_frequency_limit"].AsInt64(),
      options["upper_frequency_limit"].AsInt64(), options["filterbank_channel_count"].AsInt64(),
      options["dct_coefficient_count"].AsInt64()));
}

constexpr TypeSet kPooledTypes = {kFloat32, kFloat16, kQuantized};

// clang-format off
constexpr OperatorRow kRows[] = {
    {"AVERAGE_POOL_2D", 3, pooled<averagePoolOf>, 1, kPooledTypes},
    {"L2_POOL_2D", 1, pooled<l2PoolOf>, 1, kFloat32},
    {"MAX_POOL_2D", 3, pooled<maxPoolOf>, 1, kPooledTypes},
    {"MaxPoolingWithArgmax2D", 1, maxPoolingWithArgmax, 1, kFloat32, 2},
    {"MaxUnpooling2D", 1, maxUnpooling, 2, kFloat32, 1, 0,
     "MediaPipe's with float32 positions, and LiteRT's with int32 offsets."},
    {"LOCAL_RESPONSE_NORMALIZATION", 1, localResponseNormalization, 1, kFloat32, 1, 0,
     "The window includes both ends, as in LiteRT's default kernel but not its reference one."},
    {"RESIZE_BILINEAR", 4, resized<resizeLinear, schema::ResizeBilinearOptions>, 2,
     {kFloat16, kBFloat16, kFloat32, kQuantized}},
    {"RESIZE_NEAREST_NEIGHBOR", 4, resized<resizeNearest, schema::ResizeNearestNeighborOptions>,
     2, kPlain},
    {"AudioSpectrogram", 1, importSpectrogram, 1, kFloat32},
    {"Mfcc", 1, importMfcc, 2, kFloat32},
    {"RFFT2D", 1, importRfft2d, 2, kFloat32, 1, 0, "It is fastest with constant lengths."},
    {"aeq.hadamard_rotation", 1, importHadamard, 1, kFloat32},
};
// clang-format on

}  // namespace

OperatorRows imageOperators() { return kRows; }

}  // namespace heddle::import
