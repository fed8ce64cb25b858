#include "compiler/gpu/kernels/narrow_weights.h"

#include "compiler/dialects/cuda/dialect.h"
#include "compiler/gpu/kernels/gemm_tile.h"
#include "compiler/nests/encoding.h"
#include "compiler/nests/products.h"
#include "compiler/nests/value_range.h"

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

constexpr int64_t kCodeBits = 32 / GemvOp::kCodesInWord;
constexpr int64_t kLargestCode = (1 << kCodeBits) - 1;

/// [batch..., N, K] becomes [batch..., N / 8, 8, K].
Value inWords(graph::Builder& builder, Value matrix) {
  Extents shape = shapeOf(matrix);
  const int64_t axis = std::ssize(shape) - 2;
  matrix = builder.padAxis(matrix, axis, 0, mod(-shape[axis], GemvOp::kCodesInWord));
  shape[axis] = ceilDiv(shape[axis], GemvOp::kCodesInWord);
  shape.insert(shape.end() - 1, GemvOp::kCodesInWord);
  return builder.reshape(matrix, shape);
}

Value pack(graph::Builder& builder, Value matrix, int64_t offset) {
  const Value groups = inWords(builder, matrix);
  Extents shape = shapeOf(groups);
  const auto parts = llvm::map_to_vector(llvm::seq(GemvOp::kCodesInWord), [&](int64_t part) {
    return builder.sliceAxis(groups, std::ssize(shape) - 2, part, 1);
  });
  const Value words = builder.map(parts, [&](ArrayRef<Scalar> codes) {
    std::optional<Scalar> word;
    for (const Scalar code : llvm::reverse(codes)) {
      const Scalar bits = (code.to(builder.getI32Type()) - offset) & kLargestCode;
      word = word ? (*word << kCodeBits) | bits : bits;
    }
    return *word;
  });
  shape.erase(shape.end() - 2);
  return builder.reshape(words, shape);
}

}  // namespace

std::optional<NarrowWeights> NarrowWeights::of(graph::Builder& builder, Value weights,
                                               int64_t leastBlock) {
  std::optional<Encoding> encoding = Encoding::of(builder, weights);
  if (!encoding || !encoding->center(builder)) return std::nullopt;
  const int64_t axis = rankOf(weights) - 2;
  if (!variesAlong(encoding->scales, axis))
    return NarrowWeights{encoding->codes, builder.sliceAxis(encoding->scales, axis, 0, 1), {}};
  const int64_t block = repeatAlong(encoding->scales, axis);
  if (block % leastBlock != 0) return std::nullopt;
  return NarrowWeights{encoding->codes,
                       {},
                       builder.sliceAxis(beforeWidening(builder, encoding->scales), axis, 0,
                                         floorDiv(shapeOf(weights)[axis], block), block)};
}

Value NarrowWeights::scaleColumns(graph::Builder& builder, Value sums) const {
  if (!columnScales) return sums;
  Extents shape = shapeOf(sums);
  std::fill(shape.begin() + rankOf(codes) - 2, shape.end() - 1, 1);
  return builder.map(sums, builder.reshape(columnScales, shape), std::multiplies<Scalar>());
}

Value depthLast(graph::Builder& builder, Value weights) {
  auto order = llvm::to_vector(llvm::seq(rankOf(weights)));
  std::swap(order.end()[-2], order.back());
  return builder.transpose(weights, order);
}

Value alignRows(graph::Builder& builder, Value matrix) {
  return builder.padAxis(matrix, rankOf(matrix) - 1, 0,
                         mod(-shapeOf(matrix).back(), kCopyBytes / bytesOf(elementOf(matrix))));
}

Value buildGemv(graph::Builder& builder, Value input, Value weights, Value blockScales,
                Type result) {
  int64_t offset = 0;
  Value matrix = depthLast(builder, weights);
  if (elementOf(weights).isInteger()) {
    const Interval range = rangeOf(weights);
    if (range.high - range.low <= kLargestCode) {
      offset = range.low;
      matrix = pack(builder, matrix, offset);
    } else if (range.high - range.low <= UINT8_MAX && !elementOf(weights).isInteger(8)) {
      offset = range.low - INT8_MIN;
      matrix = builder.map(matrix, [&](Scalar x) { return (x - offset).to(builder.getI8Type()); });
    }
  }
  if (blockScales)
    blockScales = depthLast(builder, inWords(builder, depthLast(builder, blockScales)));
  return GemvOp::create(builder, result, input, alignRows(builder, matrix), blockScales, offset);
}

}  // namespace heddle::gpu
