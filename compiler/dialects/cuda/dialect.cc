#include "compiler/dialects/cuda/dialect.h"

#include "mlir/IR/Builders.h"

// clang-format off
#include "compiler/dialects/cuda/dialect.cc.inc"
#define GET_OP_CLASSES
#include "compiler/dialects/cuda/ops.cc.inc"
// clang-format on

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

/// Every element of the result may depend on all of each operand.
Indexing readingAll(Operation* op) {
  Indexing indexing(shapeOf(op->getResult(0)));
  for (const Value operand : op->getOperands()) {
    indexing.operands.push_back(llvm::map_to_vector<4>(shapeOf(operand), [&](const Expr& extent) {
      return indexing.addFactor(extent, FactorKind::kUnsplittable);
    }));
  }
  return indexing;
}

}  // namespace

void CudaDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "compiler/dialects/cuda/ops.cc.inc"  // NOLINT(readability-duplicate-include)
      >();
}

int64_t GemmOp::getBatchRank() { return rankOf(getWeights()) - 2; }

Indexing GemmOp::getIndexing() {
  const Extents shape = shapeOf(getType());
  Indexing indexing(shape);
  Coordinates input = indexVariables(shape);
  Coordinates weights(ArrayRef(input).take_front(getBatchRank()));
  weights.push_back(input.back());
  size_t axis = shape.size() - 1 - getWindow().size();
  Expr depth;
  for (auto [taps, stride, dilation] : llvm::zip_equal(getWindow(), getStrides(), getDilations())) {
    const Expr tap = indexing.addFactor(taps, FactorKind::kReduced);
    if (taps != 1) indexing.factors[axis].kind = FactorKind::kWindowed;
    input[axis] = input[axis] * stride + tap * dilation;
    depth = depth * taps + tap;
    ++axis;
  }
  const Expr channels = shapeOf(getInput()).back();
  input.back() = indexing.addFactor(channels, FactorKind::kReduced);
  weights.push_back(depth * channels + input.back());
  indexing.operands = {input, weights};
  if (getScales()) {
    Coordinates scales = weights;
    scales.back() = weights.end()[-2];
    scales.end()[-2] = floorDiv(input.back() * shapeOf(getScales()).end()[-2], channels);
    indexing.operands.push_back(scales);
  }
  return indexing;
}

LogicalResult GemmOp::verify() {
  const int64_t rank = rankOf(getResult());
  if (getStrides().size() != getWindow().size() || getDilations().size() != getWindow().size() ||
      getBatchRank() < 0 || rankOf(getInput()) != rank ||
      getBatchRank() + std::ssize(getWindow()) >= rank) {
    return emitOpError("needs [batch..., rows..., C] and [batch..., N, depth]");
  }
  const Type operand = elementOf(getInput());
  const Type result = elementOf(getResult());
  const bool fits = operand.isFloat()
                        ? !operand.isF64() && result.isFloat() && !result.isF64()
                        : operand.isInteger(8) && (result.isInteger(32) || result.isF32());
  const bool hasPlanes = operand.isF32() && elementOf(getWeights()).isBF16();
  if (!fits || (!hasPlanes && (operand != elementOf(getWeights()) || getScales())))
    return emitOpError("needs operands of one type that tensor cores multiply");
  return success();
}

int64_t GemvOp::getBatchRank() { return rankOf(getWeights()) - 2; }

Indexing GemvOp::getIndexing() {
  const Extents shape = shapeOf(getType());
  Indexing indexing(shape);
  Coordinates input = indexVariables(shape);
  const Expr depth = shapeOf(getInput()).back();
  const Expr column = std::exchange(input.back(), indexing.addFactor(depth, FactorKind::kReduced));
  const Expr word = floorDiv(column, kCodesInWord);
  Coordinates weights(ArrayRef(input).take_front(getBatchRank()));
  Coordinates scales = weights;
  weights.append({elementOf(getWeights()).isInteger(32) ? word : column, input.back()});
  indexing.operands = {input, weights};
  if (getScales()) {
    scales.append({word, floorDiv(input.back() * shapeOf(getScales()).end()[-2], depth),
                   mod(column, kCodesInWord)});
    indexing.operands.push_back(scales);
  }
  return indexing;
}

Indexing AttentionPartsOp::getIndexing() { return readingAll(*this); }
Indexing MergePartsOp::getIndexing() { return readingAll(*this); }
Indexing CountDigitsOp::getIndexing() { return readingAll(*this); }
Indexing SortDigitsOp::getIndexing() { return readingAll(*this); }

}  // namespace heddle::gpu
