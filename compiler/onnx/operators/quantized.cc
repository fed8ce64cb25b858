// Quantized operators, in each form that tools write. Products of bytes stay in integers, and the
// rest dequantizes, computes in f32 and quantizes, which fuses into one kernel.
#include "compiler/onnx/activations.h"
#include "compiler/onnx/operator_table.h"
#include "compiler/onnx/products.h"
#include "compiler/onnx/windows.h"
#include "compiler/operators/elementwise/scalars.h"
#include "compiler/operators/movement/movement.h"
#include "compiler/operators/nn/linear.h"
#include "compiler/operators/nn/normalization.h"

namespace heddle::onnx {

using namespace mlir::math;

namespace {

constexpr TypeSet kSmallCodes = {kBytes, kPacked};
constexpr TypeSet kCodes = {kSmallCodes, kInt16, kUInt16};
/// So many products of two centered bytes always fit an `i32`.
constexpr int64_t kSafeTerms = 33'000;

/// A scale or a zero point, with the rank of `shape`. With a `block`, it has one for each run of
/// that many along `axis`.
Result<Value> parameterFor(Node& node, Value given, const Extents& shape, int64_t axis,
                           int64_t block) {
  Builder& b = node.b;
  const int64_t rank = std::ssize(shape);
  if (sizeOf(given) == 1) return b.reshape(given, Extents(rank, 1));
  HEDDLE_ASSIGN(axis, checkedAxis(axis, rank));
  if (block == 0 && rankOf(given) == 1) {
    HEDDLE_ASSIGN(given, node.withShape(given, shape[axis], "a scale or zero point"));
    return laidAlong(b, given, axis, rank);
  }
  Extents wanted = shape;
  if (block == 0) {
    for (auto [extent, size] : llvm::zip(wanted, shapeOf(given))) extent = size == 1 ? 1 : extent;
    return node.withShape(given, wanted, "a scale or zero point");
  }
  if (block < 0 || block > kMaxDimension) return invalidArgument("its block_size is {}", block);
  wanted[axis] = ceilDiv(shape[axis], block);
  HEDDLE_ASSIGN(given, node.withShape(given, wanted, "a scale or zero point"));
  Extents repeated = wanted;
  repeated.insert(&repeated[axis] + 1, block);
  wanted[axis] *= block;
  return b.sliceAxis(b.reshape(b.broadcast(withUnitAxis(b, given, axis + 1), repeated), wanted),
                     axis, 0, shape[axis]);
}

/// The scale and zero point for `codes`, of which only the type and shape count.
Result<Quantized> withParameters(Node& node, const Tensor& codes, size_t scale, size_t zeroPoint,
                                 int64_t axis, int64_t block = 0) {
  Builder& b = node.b;
  const Extents shape = codes.shape();
  Quantized numbers = {codes, b.splat(Extents(shape.size(), 1), b.getF32FloatAttr(1))};
  if (node.has(scale)) {
    HEDDLE_TRY(node.input(scale).expectType(kShortFloats));
    HEDDLE_ASSIGN(numbers.scale, parameterFor(node, node.wide(scale), shape, axis, block));
  }
  if (!node.has(zeroPoint)) return numbers;
  HEDDLE_TRY(node.input(zeroPoint).expectType(codes.type()));
  Value given = node.input(zeroPoint);
  if (const auto known = constantNumbers(node.input(zeroPoint));
      known && !known->empty() && llvm::all_equal(*known)) {
    if (known->front() == 0) return numbers;
    given = b.sliceAxis(laidAlong(b, given, 0, 1), 0, 0, 1);
  }
  HEDDLE_ASSIGN(numbers.zeroPoint, parameterFor(node, given, shape, axis, block));
  return numbers;
}

/// The one zero point of all codes, if it is a constant.
std::optional<int32_t> fixedZeroPoint(const Quantized& numbers) {
  if (!numbers.zeroPoint) return 0;
  const auto known = constantNumbers(tensorOf(numbers.zeroPoint, numbers.codes.type()));
  if (!known || known->size() != 1) return std::nullopt;
  return static_cast<int32_t>(known->front());
}

Value centered(Builder& b, const Quantized& numbers) {
  const ElementType type = numbers.codes.type();
  const auto wide = [&](Scalar x) { return convert(x, type, b.getI16Type()); };
  const std::optional<int32_t> fixed = fixedZeroPoint(numbers);
  if (fixed == 0 && type != kUInt8) return numbers.codes;
  if (fixed) return b.map(numbers.codes, [&](Scalar x) { return wide(x) - *fixed; });
  return b.map(numbers.codes, numbers.zeroPoint,
               [&](Scalar x, Scalar zero) { return wide(x) - wide(zero); });
}

/// Whether `parameter` is the same all along `axis`, which counts from the end.
bool isUniform(Value parameter, int64_t axis) {
  return !parameter || shapeOf(parameter)[rankOf(parameter) + axis] == 1;
}

Value scaledSums(Builder& b, Value sums, Value left, Value right) {
  return b.map(sums, b.map(left, right, std::multiplies<>()),
               [&](Scalar sum, Scalar scale) { return sum.to(b.getF32Type()) * scale; });
}

/// The codes for `real`, in the type and with the parameters of `target`.
Value quantizeAs(Builder& b, Value real, const Quantized& target) {
  const ElementType type = target.codes.type();
  const auto [low, high] = rangeOf(type);
  const mlir::Type stored = storageType(b.getContext(), type);
  if (const std::optional<int32_t> fixed = fixedZeroPoint(target)) {
    return b.map(real, target.scale, [&](Scalar x, Scalar scale) {
      return (x / scale).quantize(stored, *fixed, low, high);
    });
  }
  return b.map({real, target.scale, target.zeroPoint}, [&](ArrayRef<Scalar> x) {
    const Scalar steps = (x[0] / x[1]).apply<RoundEvenOp>() + convert(x[2], type, b.getF32Type());
    return steps.quantize(stored, 0, low, high);
  });
}

/// Quantizes with the input `scale` and the zero point after it, whose type the result has.
Status setQuantized(Node& node, Result<Value> result, size_t scale, ElementType type,
                    int64_t axis = 1, int64_t block = 0) {
  HEDDLE_ASSIGN(const Value real, std::move(result));
  if (node.has(scale + 1)) type = node.input(scale + 1).type();
  if (!kCodes.contains(type)) return unsupported("it cannot give {}", nameOf(type));
  HEDDLE_TRY(node.input(scale).expectType(kShortFloats));
  HEDDLE_ASSIGN(const Quantized target,
                withParameters(node, tensorOf(real, type), scale, scale + 1, axis, block));
  return node.set(quantizeAs(node.b, real, target), type);
}

Status importQuantize(Node& node) {
  node.ignore({"saturate", "precision"});
  HEDDLE_ASSIGN(const ElementType type, node.elementType("output_dtype", kUInt8));
  return setQuantized(node, node.b.convert(node.input(0), node.b.getF32Type()), 1, type,
                      node.integer("axis", 1), node.integer("block_size"));
}

Status importDequantize(Node& node) {
  Builder& b = node.b;
  HEDDLE_ASSIGN(const ElementType type, node.elementType("output_dtype", node.input(1).type()));
  if (!kShortFloats.contains(type)) return unsupported("it cannot give {}", nameOf(type));
  HEDDLE_ASSIGN(const Quantized numbers,
                withParameters(node, node.input(0), 1, 2, node.integer("axis", 1),
                               node.integer("block_size")));
  if (kFloat8s.contains(node.type())) {
    if (numbers.zeroPoint) return unsupported("8-bit floats have no zero point");
    HEDDLE_ASSIGN(const Value real, dequantize(node, node.input(0)));
    return node.set(b.convert(b.map(real, numbers.scale, std::multiplies<>()), node.storage(type)),
                    type);
  }
  return node.set(
      Item{.tensor = tensorOf(b.convert(dequantized(b, numbers), node.storage(type)), type),
           .source = numbers});
}

Status importDynamicQuantize(Node& node) {
  const Quantized numbers = quantizeByRange(node.b, node.input(0));
  HEDDLE_TRY(node.set(node.b.reshape(numbers.scale, {}), kFloat32, 1));
  HEDDLE_TRY(node.set(node.b.reshape(numbers.zeroPoint, {}), kUInt8, 2));
  return node.set(Item{numbers.codes});
}

constexpr size_t kOmitted = SIZE_MAX;

Status importMatMulInteger(Node& node) {
  HEDDLE_ASSIGN(const Quantized left, quantizedInput(node, 0, kOmitted, 2, -2));
  HEDDLE_ASSIGN(const Quantized right, quantizedInput(node, 1, kOmitted, 3, -1));
  return node.set(multiplyCodes(node, left, right), kInt32);
}

Status importConvInteger(Node& node) {
  HEDDLE_ASSIGN(const Quantized input, quantizedInput(node, 0, kOmitted, 2, 1));
  HEDDLE_ASSIGN(const Quantized filter, quantizedInput(node, 1, kOmitted, 3, 0));
  return node.set(convolveCodes(node, input, filter), kInt32);
}

Status importQLinearMatMul(Node& node) {
  HEDDLE_ASSIGN(const Quantized left, quantizedInput(node, 0, 1, 2, -2));
  HEDDLE_ASSIGN(const Quantized right, quantizedInput(node, 3, 4, 5, -1));
  return setQuantized(node, multiplyQuantized(node, left, right), 6, node.type(), -1);
}

Status importQLinearConv(Node& node) {
  Builder& b = node.b;
  HEDDLE_ASSIGN(const Quantized input, quantizedInput(node, 0, 1, 2, 1));
  HEDDLE_ASSIGN(const Quantized filter, quantizedInput(node, 3, 4, 5, 0));
  HEDDLE_ASSIGN(Value sums, convolveCodes(node, input, filter));
  if (sizeOf(input.scale) != 1 || sizeOf(filter.scale) != shapeOf(filter.scale)[0])
    return invalidArgument("its input must have one scale, and each feature one");
  if (node.has(8)) {
    HEDDLE_ASSIGN(const Value bias, shapedInput(node, node.input(8), kInt32, shapeOf(sums)[1]));
    sums = b.map(sums, laidAlong(b, bias, 1, rankOf(sums)), std::plus<>());
  }
  return setQuantized(node,
                      scaledSums(b, sums, input.scale, laidAlong(b, filter.scale, 1, rankOf(sums))),
                      6, node.type());
}

Status importQGemm(Node& node) {
  Builder& b = node.b;
  for (const size_t i : {0, 3}) HEDDLE_TRY(node.input(i).expectRank(2));
  HEDDLE_ASSIGN(Quantized left, quantizedInput(node, 0, 1, 2, 0));
  HEDDLE_ASSIGN(Quantized right, quantizedInput(node, 3, 4, 5, node.flag("transB") ? 0 : 1));
  left = *transposedIf(node, {.tensor = left.codes, .source = left}, "transA").source;
  right = *transposedIf(node, {.tensor = right.codes, .source = right}, "transB").source;
  if (sizeOf(left.scale) != 1 || !isUniform(right.scale, -2))
    return invalidArgument("it has too many scales");
  HEDDLE_ASSIGN(Value sums, multiplyCodes(node, left, right));
  if (node.has(6)) {
    HEDDLE_TRY(node.input(6).expectType(kInt32));
    HEDDLE_ASSIGN(sums,
                  node.map({sums, node.input(6)}, [](ArrayRef<Scalar> x) { return x[0] + x[1]; }));
  }
  HEDDLE_ASSIGN(const Value real,
                finishGemm(node, scaledSums(b, sums, left.scale, right.scale), kOmitted));
  return node.has(7) ? setQuantized(node, real, 7, node.type()) : node.set(real, kFloat32);
}

/// Adds the float input `bias`, and gives the type of the input `like`.
Status setBiased(Node& node, Result<Value> product, size_t bias, size_t like) {
  HEDDLE_ASSIGN(Value sums, std::move(product));
  const ElementType type = node.input(like).type();
  if (node.has(bias)) HEDDLE_TRY(node.input(bias).expectType(type));
  HEDDLE_ASSIGN(sums, finishGemm(node, sums, bias));
  return node.set(node.b.convert(sums, node.storage(type)), type);
}

Status importDynamicMatMul(Node& node) {
  HEDDLE_ASSIGN(const Quantized weights, quantizedInput(node, 1, 2, 3, -1));
  return setBiased(node, multiplyQuantized(node, quantizeByRange(node.b, node.input(0)), weights),
                   4, 0);
}

Status importMatMulToFloat(Node& node) {
  HEDDLE_ASSIGN(const Quantized left, quantizedInput(node, 0, 2, 4, -2));
  HEDDLE_ASSIGN(const Quantized right, quantizedInput(node, 1, 3, 5, -1));
  return setBiased(node, multiplyQuantized(node, left, right), 6, 2);
}

/// Unsigned codes of `bits` bits, from rows of bytes that hold at least `count` each.
Result<Value> unpackRows(Node& node, const Tensor& bytes, int64_t bits, const Expr& rows,
                         int64_t count) {
  Builder& b = node.b;
  HEDDLE_TRY(bytes.expectType(kUInt8));
  const Expr width = ceilDiv(count * bits, 8);
  HEDDLE_ASSIGN(Value codes, node.reshape(bytes, {rows * width, 1}));
  const Extents shape = {rows, width * (8 / bits)};
  if (bits < 8) codes = unpack(b, codes, bits == 4 ? kUInt4 : kInt2, shape);
  if (bits == 2) codes = b.map(codes, [](Scalar x) { return x & 3; });
  return b.sliceAxis(b.reshape(codes, shape), 1, 0, count);
}

/// Weights in blocks along each row.
struct Blocks {
  static Result<Blocks> of(Node& node, const Tensor& bytes, const Tensor& scales,
                           const Tensor& zeroPoints, const Expr& rows, int64_t depth) {
    Builder& b = node.b;
    const int64_t bits = node.integer("bits", 4), size = node.integer("block_size", 128);
    if ((bits != 2 && bits != 4 && bits != 8) || size < 8 || size > 1 << 20 || size % 8 != 0 ||
        depth < 1 || depth > kMaxDimension) {
      return unsupported("it cannot have rows of {} in blocks of {} with {} bits", depth, size,
                         bits);
    }
    const int64_t count = llvm::divideCeil(depth, size);
    Blocks blocks = {.size = size, .depth = depth};
    HEDDLE_ASSIGN(blocks.codes, unpackRows(node, bytes, bits, rows, count * size));
    HEDDLE_TRY(scales.expectType(kShortFloats));
    HEDDLE_ASSIGN(blocks.scales, node.reshape(widened(b, scales), {rows, count}));
    blocks.zeroPoints = b.splat({1, 1}, b.getF32FloatAttr(static_cast<float>(1 << (bits - 1))));
    if (!zeroPoints.value) return blocks;
    HEDDLE_ASSIGN(const Value given, kShortFloats.contains(zeroPoints.type())
                                         ? node.reshape(zeroPoints, {rows, count})
                                         : unpackRows(node, zeroPoints, bits, rows, count));
    blocks.zeroPoints =
        b.map(given, [&](Scalar x) { return convert(x, zeroPoints.type(), b.getF32Type()); });
    return blocks;
  }

  Value decoded(Builder& b) const {
    const auto column = [&](Value x) { return laidAlong(b, x, 0, 2); };
    const Value real = decode(b, b.reshape(codes, {sizeOf(scales), size}), kUInt8,
                              column(zeroPoints), column(scales));
    return b.sliceAxis(b.reshape(real, shapeOf(codes)), 1, 0, depth);
  }

  Value codes, scales, zeroPoints;
  int64_t size = 0;
  int64_t depth = 0;
};

Status importMatMulNBits(Node& node) {
  constexpr int64_t kInt8Accuracy = 4;
  Builder& b = node.b;
  const int64_t features = node.integer("N");
  if (node.has(4)) return unsupported("its g_idx is not supported");
  if (features < 1 || features > kMaxDimension) return invalidArgument("N is {}", features);
  HEDDLE_TRY(node.input(0).expectRank(1, kMaxRank));
  HEDDLE_ASSIGN(const Blocks weights, Blocks::of(node, node.input(1), node.input(2), node.input(3),
                                                 features, node.integer("K")));
  Value x = node.wide(0);
  if (node.integer("accuracy_level") == kInt8Accuracy && !node.exact() &&
      shapeOf(x).back() == weights.depth && weights.depth % weights.size == 0) {
    const Extents shape = shapeOf(x);
    x = b.reshape(
        x, joined({ArrayRef(shape).drop_back(), {weights.depth / weights.size, weights.size}}));
    const DynamicallyQuantized blocks =
        quantizeDynamically(b, x, rankOf(x) - 1, /*symmetric=*/true);
    const auto scaled = [&](Scalar code, Scalar scale) { return code.to(b.getF32Type()) * scale; };
    x = b.reshape(b.map(blocks.steps, blocks.scale, scaled), shape);
  }
  return setBiased(
      node, multiplyMatrices(node, x, b.transpose(weights.decoded(b), {1, 0}), b.getF32Type()), 5,
      0);
}

Status importGatherBlocks(Node& node) {
  Builder& b = node.b;
  const Tensor table = node.input(0), ids = node.input(1);
  HEDDLE_TRY(table.expectRank(2));
  const int64_t bits = node.integer("bits", 4), along = node.integer("quantize_axis", 1);
  if (node.integer("gather_axis") != 0 || (along != 1 && along != -1) || bits < 1)
    return unsupported("it must take rows, with blocks along each");
  HEDDLE_TRY(ids.expectType(kIndices));
  HEDDLE_ASSIGN(const Value places, placesIn(node, laidAlong(b, ids, 0, 2), table.dim(0)));
  Value rows;
  const auto take = [&](Value x) { return x && shapeOf(x)[0] != 1 ? b.gather(x, places, {0}) : x; };
  if (table.type() == kUInt8) {
    HEDDLE_ASSIGN(Blocks blocks, Blocks::of(node, table, node.input(2), node.input(3), table.dim(0),
                                            table.dim(1).asConstant().value_or(0) * 8 / bits));
    for (Value* part : {&blocks.codes, &blocks.scales}) *part = b.gather(*part, places, {0});
    if (node.has(3)) blocks.zeroPoints = b.gather(blocks.zeroPoints, places, {0});
    rows = blocks.decoded(b);
  } else {
    HEDDLE_ASSIGN(const Quantized all,
                  withParameters(node, table, 2, 3, 1, node.integer("block_size", 128)));
    rows = dequantized(b, {tensorOf(b.gather(table, places, {0}), table.type()), take(all.scale),
                           take(all.zeroPoint)});
  }
  const ElementType type = node.input(2).type();
  return node.set(
      b.reshape(b.convert(rows, node.storage(type)), joined({ids.shape(), shapeOf(rows)[1]})),
      type);
}

/// The real numbers of an input that is followed by its scale and zero point.
Result<Value> realInput(Node& node, size_t i) {
  HEDDLE_TRY(node.input(i + 1).expectType(kShortFloats));
  HEDDLE_ASSIGN(const Quantized numbers, quantizedInput(node, i, i + 1, i + 2, 1));
  return dequantized(node.b, numbers);
}

template <typename Function>
Status importQLinearBinary(Node& node) {
  HEDDLE_ASSIGN(const Value left, realInput(node, 0));
  HEDDLE_ASSIGN(const Value right, realInput(node, 3));
  return setQuantized(
      node, node.map({left, right}, [](ArrayRef<Scalar> x) { return Function()(x[0], x[1]); }), 6,
      node.type());
}

Status setQLinear(Node& node, function_ref<Result<Value>(Value)> function) {
  HEDDLE_ASSIGN(const Value real, realInput(node, 0));
  return setQuantized(node, function(real), 3, node.type());
}

Status importQLinearActivation(Node& node) {
  HEDDLE_ASSIGN(Activation activation,
                Activation::named(node.operatorName().substr(std::strlen("QLinear"))));
  activation.parameters[0] = node.real("alpha", activation.parameters[0]);
  return setQLinear(node, [&](Value x) { return node.b.map(x, activation); });
}

template <bool kIsGlobal>
Status importQLinearPool(Node& node) {
  Builder& b = node.b;
  HEDDLE_TRY(node.input(0).expectRank(3, kMaxRank));
  return setQLinear(node, [&](Value x) -> Result<Value> {
    const bool isLast = node.flag("channels_last");
    if (isLast) x = channelsFirst(b, x);
    HEDDLE_ASSIGN(x, kIsGlobal ? spatialMean(b, x) : averageOver(node, x));
    return isLast ? channelsLast(b, x) : x;
  });
}

Status importQLinearSoftmax(Node& node) {
  HEDDLE_ASSIGN(const int64_t axis, node.axis(-1, node.input(0).rank()));
  if (node.integer("opset") < 13 && axis != node.input(0).rank() - 1)
    return unsupported("before opset 13, its axis must be the last");
  return setQLinear(node, [&](Value x) { return softmax(node.b, x, axis); });
}

Status importQLinearConcat(Node& node) {
  Values parts;
  for (size_t i = 2; i < node.inputCount(); i += 3) {
    HEDDLE_ASSIGN(parts.emplace_back(), realInput(node, i));
  }
  HEDDLE_ASSIGN(const int64_t axis, node.axis(0, rankOf(parts.front())));
  return setQuantized(node, concatenate(node, parts, axis), 0, kUInt8);
}

constexpr TypeSet kReals = {kShortFloats, kInt32};
constexpr TypeSet kStored = {kCodes, kInt32, kFloat8s};

// clang-format off
constexpr OperatorRow kRows[] = {
    {"ConvInteger", importConvInteger, {2, 4}, kBytes},
    {"DequantizeLinear", importDequantize, {2, 3}, kStored},
    {"DynamicQuantizeLinear", importDynamicQuantize, 1, kFloat32},
    {"MatMulInteger", importMatMulInteger, {2, 4}, kBytes},
    {"QLinearConv", importQLinearConv, {8, 9}, kBytes},
    {"QLinearMatMul", importQLinearMatMul, 8, kBytes},
    {"QuantizeLinear", importQuantize, {2, 3}, kReals, "To integers only"},
    {"com.microsoft.DequantizeLinear", importDequantize, {2, 3}, kStored},
    {"com.microsoft.DynamicQuantizeMatMul", importDynamicMatMul, {3, 5}, kFloat32},
    {"com.microsoft.GatherBlockQuantized", importGatherBlocks, {3, 4}, TypeSet{kUInt8, kInt4, kUInt4},
     "Rows of a matrix"},
    {"com.microsoft.MatMulIntegerToFloat", importMatMulToFloat, {4, 7}, kBytes},
    {"com.microsoft.MatMulNBits", importMatMulNBits, {3, 6}, kShortFloats,
     "No `g_idx`. At `accuracy_level` 4, each block of the input is rounded to bytes."},
    {"com.microsoft.QGemm", importQGemm, {6, 9}, kBytes},
    {"com.microsoft.QLinearAdd", importQLinearBinary<std::plus<>>, {2, 8}, kBytes},
    {"com.microsoft.QLinearAveragePool", importQLinearPool<false>, {2, 5}, kBytes},
    {"com.microsoft.QLinearConcat", importQLinearConcat, {5, Arity::kAny}, kFloat32},
    {"com.microsoft.QLinearGlobalAveragePool", importQLinearPool<true>, 5, kBytes},
    {"com.microsoft.QLinearLeakyRelu", importQLinearActivation, {2, 5}, kBytes},
    {"com.microsoft.QLinearMul", importQLinearBinary<std::multiplies<>>, {2, 8}, kBytes},
    {"com.microsoft.QLinearSigmoid", importQLinearActivation, {2, 5}, kBytes},
    {"com.microsoft.QLinearSoftmax", importQLinearSoftmax, {2, 5}, kBytes},
    {"com.microsoft.QuantizeLinear", importQuantize, {2, 3}, kReals},
};
// clang-format on

}  // namespace

Result<Quantized> quantizedInput(Node& node, size_t codes, size_t scale, size_t zeroPoint,
                                 int64_t axis) {
  HEDDLE_TRY(node.input(codes).expectType(kBytes));
  return withParameters(node, node.input(codes), scale, zeroPoint, axis);
}

Value dequantized(Builder& b, const Quantized& numbers) {
  const ElementType type = numbers.codes.type();
  if (const std::optional<int32_t> fixed = fixedZeroPoint(numbers);
      fixed && sizeOf(numbers.scale) == 1) {
    return b.map(numbers.codes, numbers.scale, [&](Scalar x, Scalar scale) {
      return (convert(x, type, b.getI32Type()) - *fixed).to(b.getF32Type()) * scale;
    });
  }
  const Value zeroPoint =
      numbers.zeroPoint
          ? b.map(numbers.zeroPoint, [&](Scalar x) { return convert(x, type, b.getF32Type()); })
          : zeros(b, {}, b.getF32Type());
  return decode(b, numbers.codes, type, zeroPoint, numbers.scale);
}

Quantized quantizeByRange(Builder& b, Value real) {
  const auto extreme = [&](Combiner combiner) {
    // Row by row first, which the kernel that makes the rows can do.
    const int64_t rank = rankOf(real);
    const Value rows = rank == 0 ? real : b.reduce(real, combiner, {rank - 1});
    return b.reduce(rows, combiner, llvm::to_vector(llvm::seq(rank)));
  };
  const Value least = b.map(extreme(Combiner::Min), [](Scalar x) { return minimum(x, 0); });
  const Value scale = b.map(least, extreme(Combiner::Max), [](Scalar low, Scalar high) {
    const Scalar span = maximum(high, 0) - low;
    return select(span == 0, span.like(1), span / 255);
  });
  const Value zeroPoint = b.map(least, scale, [&](Scalar low, Scalar step) {
    return (-low / step).quantize(b.getI8Type(), 0, 0, 255);
  });
  Quantized numbers = {tensorOf(real, kUInt8), scale, zeroPoint};
  numbers.codes.value = quantizeAs(b, real, numbers);
  return numbers;
}

Result<Value> multiplyCodes(Node& node, const Quantized& left, const Quantized& right) {
  Builder& b = node.b;
  const mlir::Type i32 = b.getI32Type();
  const Value weights = centered(b, right);
  if (fixedZeroPoint(left) || left.codes.rank() < 2 || rankOf(weights) < 2 ||
      !isUniform(left.zeroPoint, -1))
    return multiplyMatrices(node, centered(b, left), weights, i32);
  // A zero point that varies comes out of the sum, so that both sides stay bytes.
  HEDDLE_ASSIGN(const Value sums, multiplyMatrices(node, centered(b, {left.codes}), weights, i32));
  const Value columns = b.reduce(b.convert(weights, i32), Combiner::Add, {rankOf(weights) - 2});
  return b.map({sums, left.zeroPoint, columns}, [&](ArrayRef<Scalar> x) {
    return x[0] - convert(x[1], left.codes.type(), i32) * x[2];
  });
}

Result<Value> convolveCodes(Node& node, const Quantized& input, const Quantized& filter) {
  return convolveChannelsFirst(node, centered(node.b, input), centered(node.b, filter),
                               node.b.getI32Type());
}

Result<Value> multiplyScaled(Node& node, const Quantized& left, const Quantized& right) {
  if (!kBytes.contains(left.codes.type()) || !kSmallCodes.contains(right.codes.type()) ||
      left.codes.rank() < 2 || right.codes.rank() < 2 || !isUniform(left.scale, -1) ||
      !isUniform(right.scale, -2) ||
      !provablyAtMost(right.codes.dim(right.codes.rank() - 2), kSafeTerms)) {
    return Value();
  }
  HEDDLE_ASSIGN(const Value sums, multiplyCodes(node, left, right));
  return scaledSums(node.b, sums, left.scale, right.scale);
}

Result<Value> multiplyQuantized(Node& node, const Quantized& left, const Quantized& right) {
  HEDDLE_ASSIGN(const Value sums, multiplyScaled(node, left, right));
  if (sums) return sums;
  return multiplyMatrices(node, dequantized(node.b, left), dequantized(node.b, right),
                          node.b.getF32Type());
}

Result<Value> convolveScaled(Node& node, const Quantized& input, const Quantized& filter) {
  if (!kBytes.contains(input.codes.type()) || !kSmallCodes.contains(filter.codes.type()) ||
      filter.codes.rank() < 3 || sizeOf(input.scale) != 1 ||
      sizeOf(filter.scale) != shapeOf(filter.scale)[0] ||
      !provablyAtMost(sizeOf(filter.codes), filter.codes.dim(0) * kSafeTerms)) {
    return Value();
  }
  HEDDLE_ASSIGN(const Value sums, convolveCodes(node, input, filter));
  return scaledSums(node.b, sums, input.scale, laidAlong(node.b, filter.scale, 1, rankOf(sums)));
}

OperatorRows quantizedOperators() { return kRows; }

}  // namespace heddle::onnx
