// Operators that report or change a shape, and those that slice, join, pad and index.
#include "compiler/operators/movement/movement.h"
#include "compiler/operators/quantized/affine.h"
#include "compiler/tflite/operator_table.h"

namespace heddle::import {

namespace {

// Shapes.

Status importShape(Node& node) {
  HEDDLE_TRY(node.expectOutputType(kIndices));
  return node.setOutput(node.b.sizes(node.input(0).shape(), node.storage(node.output().type)));
}

Status importRank(Node& node) { return node.setOutput(sizeValue(node.b, node.input(0).rank())); }

/// The new shape as it is written, with its -1.
Result<Extents> requestedShape(Node& node) {
  if (node.hasInput(1) && node.input(1).rank() == 1 && node.input(1).type() == kInt32) {
    const Expr rank = node.input(1).dim(0);
    if (!rank.isConstant()) return unsupported("the rank of the result must be fixed");
    if (rank.constant() > kMaxRank) return unsupported("the rank {} is too high", rank);
    return sizesIn(node, node.input(1), -1);
  }
  const auto sizes = tflite::toVector<int64_t>(node.options<schema::ReshapeOptions>().new_shape());
  // Old converters wrote a scalar's shape as [0].
  return sizes == Integers{0} ? Extents() : toExtents(sizes);
}

Status importFill(Node& node) {
  HEDDLE_TRY(node.expectRank(1, 0));
  HEDDLE_ASSIGN(const Extents shape, shapeFrom(node, node.input(0)));
  return node.setOutput(node.b.broadcast(node.input(1), storedShape(shape, node.input(1))));
}

Status importZerosLike(Node& node) {
  return node.setOutput(zeros(node.b, shapeOf(node.input(0)), elementOf(node.input(0))));
}

Status importReshape(Node& node) {
  HEDDLE_ASSIGN(const Extents shape, requestedShape(node));
  // Sizes that were computed from other sizes never stand for -1.
  const bool isData = node.hasInput(1) && !node.input(1).contents();
  return node.setOutput(reshapeTo(node, node.input(0), shape, isData));
}

Status importSqueeze(Node& node) {
  const auto* axes = node.options<schema::SqueezeOptions>().squeeze_dims();
  return node.setOutput(squeeze(node, node.input(0), tflite::toVector<int64_t>(axes)));
}

// Slices.

Status importStridedSlice(Node& node) {
  const auto& options = node.options<schema::StridedSliceOptions>();
  const int64_t count = sizeOf(node.input(1)).constant();
  if (count > 31) return invalidArgument("there are more than 31 indices");
  HEDDLE_ASSIGN(const Extents begins, integersOf(node, node.input(1), count));
  HEDDLE_ASSIGN(const Extents ends, integersOf(node, node.input(2), count));
  HEDDLE_ASSIGN(const Extents steps, integersOf(node, node.input(3), count));
  const uint32_t used = llvm::maskTrailingOnes<uint32_t>(count);
  const uint32_t ellipsis = options.ellipsis_mask() & used;
  const uint32_t newAxes = options.new_axis_mask() & used & ~ellipsis;
  const int64_t unnamed = node.input(0).rank() - std::popcount(used & ~ellipsis & ~newAxes);
  if (std::popcount(ellipsis) > 1) return invalidArgument("there is more than one ellipsis");

  Builder& b = node.b;
  Value value = node.input(0);
  const bool isData =
      !node.input(1).contents() || !node.input(2).contents() || !node.input(3).contents();
  const int64_t parts = rankOf(value) - node.input(0).rank();
  int64_t axis = 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto in = [&](uint32_t mask) { return (mask >> i & 1) != 0; };
    if (in(ellipsis)) {
      axis += std::max<int64_t>(unnamed, 0);
    } else if (in(newAxes)) {
      value = withUnitAxis(b, value, axis++);
    } else if (axis + parts == rankOf(value)) {
      break;  // LiteRT ignores surplus entries.
    } else if (in(options.shrink_axis_mask())) {
      HEDDLE_ASSIGN(value, indexAxis(node, value, axis, in(options.begin_mask()) ? 0 : begins[i]));
    } else {
      Stride stride{.step = steps[i], .endIsLength = options.offset(), .isData = isData};
      if (!in(options.begin_mask())) stride.begin = begins[i];
      if (!in(options.end_mask())) stride.end = ends[i];
      HEDDLE_ASSIGN(value, strideAxis(node, value, axis++, stride));
    }
  }
  return node.setOutput(value);
}

Status importSplit(Node& node) {
  HEDDLE_ASSIGN(const AlongAxis along, AlongAxis::of(node, node.input(1), node.input(0)));
  const int64_t parts = std::ssize(node.op().outputs);
  HEDDLE_ASSIGN(const Values results,
                splitInto(node, along, Extents(parts, floorDiv(along.extent(), parts))));
  return node.setOutputs(results);
}

Status importSplitV(Node& node) {
  HEDDLE_ASSIGN(const AlongAxis along, AlongAxis::of(node, node.input(0), node.input(2)));
  HEDDLE_ASSIGN(Extents sizes, sizesOf(node, node.input(1), std::ssize(node.op().outputs), -1));
  Expr rest = along.extent();
  for (const Expr& size : sizes) rest -= max(size, 0);
  HEDDLE_TRY(node.require(rest, "the parts are larger than the input"));
  for (Expr& size : sizes) size = choose(isLess(size, 0), rest, max(size, 0));
  HEDDLE_ASSIGN(const Values results, splitInto(node, along, sizes));
  return node.setOutputs(results);
}

Status importUnpack(Node& node) {
  const Tensor& input = node.input(0);
  HEDDLE_ASSIGN(const int64_t axis,
                checkedAxis(node.options<schema::UnpackOptions>().axis(), input.rank()));
  const int64_t count = std::ssize(node.op().outputs);
  HEDDLE_TRY(node.requireEqual(input.dim(axis), count, "the axis and the number of outputs"));
  Values parts;
  for (int64_t i = 0; i < count; ++i) {
    parts.push_back(withoutAxis(node.b, node.b.sliceAxis(input, axis, i, 1), axis));
  }
  return node.setOutputs(parts);
}

Result<Values> inputsOfOneType(const Node& node) {
  Values inputs;
  for (size_t i = 0; i < node.inputCount(); ++i) {
    HEDDLE_TRY(node.expectType(i, node.input(0).type()));
    inputs.push_back(node.input(i));
  }
  return inputs;
}

Status importPack(Node& node) {
  HEDDLE_ASSIGN(const int64_t axis,
                checkedAxis(node.options<schema::PackOptions>().axis(), node.input(0).rank() + 1));
  HEDDLE_ASSIGN(Values parts, inputsOfOneType(node));
  for (auto [i, part] : llvm::enumerate(parts)) {
    HEDDLE_TRY(node.expectRank(i, node.input(0).rank()));
    part = withUnitAxis(node.b, part, axis);
  }
  return node.setOutput(concatenate(node, parts, axis));
}

/// Brings a uint8 input to the output's quantization, which LiteRT does for no other type.
Result<Value> rescaledForConcatenation(Node& node, const Tensor& input) {
  if (!isQuantized(*input.info) || !isQuantized(node.output())) return input.value;
  HEDDLE_ASSIGN(const Affine from, Affine::of(input));
  HEDDLE_ASSIGN(const Affine to, Affine::of(node.output()));
  if (from == to) return input.value;
  const float scale = from.scale * (1 / to.scale);
  const float bias = static_cast<float>(-from.zeroPoint) * scale;
  return node.b.map(input, [&](Scalar x) {
    const Scalar steps = x.toUnsigned(node.b.getF32Type()) * scale + bias;
    return to.quantizeSteps(node.exact() ? roundAway(steps) : steps);
  });
}

Status importConcatenation(Node& node) {
  const auto& options = node.options<schema::ConcatenationOptions>();
  if (options.fused_activation_function() != schema::ActivationFunctionType::NONE) {
    return invalidArgument("it cannot have a fused activation");
  }
  HEDDLE_TRY(node.expectOutputType(node.input(0).type()));
  HEDDLE_ASSIGN(Values parts, inputsOfOneType(node));
  for (auto [i, part] : llvm::enumerate(parts)) {
    if (node.output().type == kUInt8) {
      HEDDLE_ASSIGN(part, rescaledForConcatenation(node, node.input(i)));
    }
    if (rankOf(part) == 0) part = withUnitAxis(node.b, part, 0);
  }
  HEDDLE_ASSIGN(const int64_t axis, checkedAxis(options.axis(), rankOf(parts[0])));
  return node.setOutput(concatenate(node, parts, axis));
}

// Padding.

/// What stands for 0 in the output.
Value paddingZero(Node& node) {
  const mlir::Type element = elementOf(node.input(0));
  const auto& zeroPoints = node.output().quantization.zeroPoints;
  if (zeroPoints.empty() || !kQuantized.contains(node.input(0).type())) {
    return zeros(node.b, {}, element);
  }
  return node.b.reshape(node.b.sizes({zeroPoints[0]}, element), {});
}

Status importDilate(Node& node) {
  HEDDLE_ASSIGN(const Extents factors, sizesOf(node, node.input(1), node.input(0).rank(), 1));
  HEDDLE_ASSIGN(const Value fill, scalarOf(node, node.input(2), node.input(0)));
  return node.setOutput(dilate(node.b, node.input(0), fill, factors));
}

Status importPad(Node& node) {
  HEDDLE_ASSIGN(const Value fill, node.hasInput(2) ? scalarOf(node, node.input(2), node.input(0))
                                                   : paddingZero(node));
  return node.setOutput(padConstant(node, node.input(0), node.input(1), fill));
}

Status importMirrorPad(Node& node) {
  const auto mode = node.options<schema::MirrorPadOptions>().mode();
  return node.setOutput(
      padMirrored(node, node.input(0), node.input(1), mode != schema::MirrorPadMode::REFLECT));
}

Status importSpaceToBatch(Node& node) {
  return node.setOutput(
      spaceToBatch(node, node.input(0), node.input(1), node.input(2), paddingZero(node)));
}

// Indexing.

Status importGather(Node& node) {
  const auto& options = node.options<schema::GatherOptions>();
  const int64_t batch =
      options.batch_dims() + (options.batch_dims() < 0 ? node.input(1).rank() : 0);
  return node.setOutput(gather(node, node.input(0), node.input(1), options.axis(), batch));
}

using Reversal = schema::ReverseSequenceOptions;

/// What an operator takes if it only copies elements, and minds the parts of complex numbers.
constexpr TypeSet kMovable = {kPlain, kComplex, kString};
constexpr TypeSet kSegmentTypes = {kInt32, kFloat32};

// clang-format off
constexpr OperatorRow kRows[] = {
    {"BITCAST", 1, direct<bitcast>, 1, {kBool, kNumbers, kComplex}},
    {"BROADCAST_ARGS", 1, direct<broadcastSizes>, 2, kIndices},
    {"BROADCAST_TO", 4, direct<broadcastTo>, 2, kMovable},
    {"EXPAND_DIMS", 1, direct<expandDims>, 2, kMovable},
    {"FILL", 5, importFill, 2, kMovable, 1, 1},
    {"RANGE", 2, direct<range>, 3, {kIndices, kFloat32}},
    {"RANK", 1, importRank, 1, kAnyType},
    {"RESHAPE", 1, importReshape, {1, 2}, kMovable},
    {"SHAPE", 1, importShape, 1, kAnyType},
    {"SQUEEZE", 2, importSqueeze, 1, kMovable},
    {"TILE", 3, direct<tile>, 2, {kPlain, kString}},
    {"TRANSPOSE", 9, direct<transpose>, 2, kMovable},
    {"ZEROS_LIKE", 1, importZerosLike, 1, kPlain},

    {"CONCATENATION", 7, importConcatenation, {1, Arity::kAny}, kPlain},
    {"PACK", 5, importPack, {1, Arity::kAny}, kPlain},
    {"REVERSE_SEQUENCE", 1, direct<reverseSequences, &Reversal::seq_dim, &Reversal::batch_dim>, 2,
     kPlain},
    {"REVERSE_V2", 4, direct<reverseAxes>, 2, kPlain},
    {"SLICE", 8, direct<slice>, 3, kMovable},
    {"SPLIT", 5, importSplit, 2, kPlain, {1, Arity::kAny}, 1},
    {"SPLIT_V", 3, importSplitV, 3, kPlain, {1, Arity::kAny}},
    {"STRIDED_SLICE", 8, importStridedSlice, 4, kMovable},
    {"UNPACK", 6, importUnpack, 1, kPlain, {1, Arity::kAny}},

    {"BATCH_TO_SPACE_ND", 4, direct<batchToSpace>, 3, kPlain},
    {"DEPTH_TO_SPACE", 2, direct<depthToSpace, &schema::DepthToSpaceOptions::block_size>, 1,
     kPlain},
    {"DILATE", 1, importDilate, 3, kPlain},
    {"MIRROR_PAD", 3, importMirrorPad, 2, kMovable},
    {"PAD", 6, importPad, {2, 3}, kPlain},
    {"PADV2", 6, importPad, {2, 3}, kPlain},
    {"SPACE_TO_BATCH_ND", 4, importSpaceToBatch, 3, kPlain},
    {"SPACE_TO_DEPTH", 2, direct<spaceToDepth, &schema::SpaceToDepthOptions::block_size>, 1,
     kPlain},

    {"DYNAMIC_UPDATE_SLICE", 6, direct<updateSlice>, 3, kPlain},
    {"EMBEDDING_LOOKUP", 5, direct<embeddingLookup>, 2, kPlain, 1, 1},
    {"GATHER", 8, importGather, 2, kMovable},
    {"GATHER_ND", 6, direct<gatherNd>, 2, {kPlain, kString}},
    {"MATRIX_DIAG", 1, direct<matrixDiag>, 1, kPlain},
    {"MATRIX_SET_DIAG", 1, direct<matrixSetDiag>, 2, kPlain},
    {"ONE_HOT", 1, direct<oneHot, &schema::OneHotOptions::axis>, 4, kPlain, 1, 2},
    {"SCATTER_ND", 1, direct<scatterNd>, 3, {kBool, kIntegers, kFloat32}, 1, 1},
    {"SEGMENT_SUM", 1, direct<segmentSum>, 2, kSegmentTypes},
    {"SPARSE_TO_DENSE", 3, direct<sparseToDense>, 4, kPlain, 1, 2},
    {"UNSORTED_SEGMENT_MAX", 1, direct<unsortedSegments, Combiner::Max>, 3, kSegmentTypes},
    {"UNSORTED_SEGMENT_MIN", 1, direct<unsortedSegments, Combiner::Min>, 3, kSegmentTypes},
    {"UNSORTED_SEGMENT_PROD", 1, direct<unsortedSegments, Combiner::Mul>, 3, kSegmentTypes},
    {"UNSORTED_SEGMENT_SUM", 1, direct<unsortedSegments, Combiner::Add>, 3, kSegmentTypes},
};
// clang-format on

}  // namespace

OperatorRows movementOperators() { return kRows; }

}  // namespace heddle::import
