#include "compiler/nests/byte_products.h"

#include "compiler/nests/products.h"
#include "compiler/nests/value_range.h"
#include "mlir/IR/Matchers.h"

namespace heddle::graph {

using namespace mlir;

namespace {

/// Integers as bytes, to each of which `offset` is to be added.
struct Bytes8 {
  Value bytes;
  int64_t offset = 0;
};

/// The signed bytes from which maps make `tensor` by widening and adding constants, if they do.
std::optional<Bytes8> originalBytes(Value tensor) {
  int64_t offset = 0;
  while (!elementOf(tensor).isInteger(8)) {
    auto map = tensor.getDefiningOp<MapOp>();
    if (!map || map.getNumOperands() != 1) return std::nullopt;
    Value element = map.getBody().front().getTerminator()->getOperand(0);
    for (Operation* op; (op = element.getDefiningOp()); element = op->getOperand(0)) {
      if (isa<arith::ExtSIOp>(op)) continue;
      APInt amount;
      if (!isa<arith::AddIOp, arith::SubIOp>(op) || element.getType().isInteger(8) ||
          !matchPattern(op->getOperand(1), m_ConstantInt(&amount)))
        return std::nullopt;
      offset += isa<arith::AddIOp>(op) ? amount.getSExtValue() : -amount.getSExtValue();
    }
    tensor = map.getOperand(0);
  }
  return Bytes8{tensor, offset};
}

/// Prefers the offset that needs no conversion, and then the one that needs no correction.
int64_t chooseOffset(Value tensor, bool isUnsigned) {
  const Interval range = rangeOf(tensor);
  const int64_t least = isUnsigned ? 0 : INT8_MIN;
  const auto fits = [&](int64_t offset) {
    return range.low - offset >= least && range.high - offset <= least + UINT8_MAX;
  };
  while (isa_and_nonnull<View, PadOp>(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  if (const auto original = originalBytes(tensor);
      original && !isUnsigned && fits(original->offset))
    return original->offset;
  return fits(0) ? 0 : range.low - least;
}

Bytes8 toBytes(Builder& builder, Value tensor, bool isUnsigned) {
  const Type byte = builder.getI8Type();
  if (elementOf(tensor) == byte && !isUnsigned) return {tensor};
  const int64_t offset = chooseOffset(tensor, isUnsigned);
  const auto convert = [&](Value wide) {
    const std::optional<Bytes8> original = originalBytes(wide);
    if (original && original->offset == offset) return original->bytes;
    return builder.map(wide, [&](Scalar x) { return (x - offset).to(byte); });
  };
  const auto convertFill = [&](TypedAttr fill) -> TypedAttr {
    return builder.getIntegerAttr(byte,
                                  static_cast<int8_t>(cast<IntegerAttr>(fill).getInt() - offset));
  };
  return {convertUnderViews(builder, tensor, convert, convertFill), offset};
}

int64_t batchRankOf(const ByteProduct& product) {
  return rankOf(product.weights) - 2 - std::ssize(product.strides);
}

Value columnSums(Builder& builder, const ByteProduct& product) {
  const int64_t batchRank = batchRankOf(product);
  Extents columns(product.shape);
  std::fill(columns.begin() + batchRank, columns.end() - 1, 1);
  return builder.reshape(
      builder.reduce(builder.convert(product.weights, builder.getI32Type()), Combiner::Add,
                     llvm::to_vector(llvm::seq(batchRank, rankOf(product.weights) - 1))),
      columns);
}

Value windowSums(Builder& builder, const ByteProduct& product, Value bytes) {
  const int64_t rank = rankOf(bytes);
  const auto everyAxis = [&](ArrayRef<int64_t> spatial) {
    SmallVector<int64_t> values(rank, 1);
    llvm::copy(spatial, values.end() - 1 - spatial.size());
    return values;
  };
  const Extents filter = shapeOf(product.weights);
  const auto taps =
      llvm::map_to_vector(ArrayRef(filter).drop_front(batchRankOf(product)).drop_back(2),
                          [](const Expr& count) { return count.constant(); });
  const Type i32 = builder.getI32Type();
  const Value wide = builder.map(
      bytes, [&](Scalar x) { return product.unsignedInput ? x.toUnsigned(i32) : x.to(i32); });
  return builder.pool(builder.reduce(wide, Combiner::Add, {rank - 1}), Combiner::Add,
                      everyAxis(taps), everyAxis(product.strides), everyAxis(product.dilations));
}

}  // namespace

bool fitsBytes(Value tensor) {
  if (!elementOf(tensor).isInteger() || elementOf(tensor).isInteger(1)) return false;
  const Interval range = rangeOf(tensor);
  return range.high - range.low <= UINT8_MAX;
}

bool fitsSignedBytes(Value tensor) { return fitsBytes(tensor) && chooseOffset(tensor, false) == 0; }

// (a + p)(b + q) is ab + p(b + q) + qa, and each part is exact modulo 2^32.
Value ByteProduct::build(Builder& builder, function_ref<Value(Value, Value)> multiply) const {
  const Bytes8 a = toBytes(builder, input, unsignedInput);
  const Bytes8 b = toBytes(builder, weights, false);
  const auto scaled = [&](Value term, int64_t factor) {
    return builder.map(term, [&](Scalar x) { return x * factor; });
  };
  // The corrections come first, so that the product can add them as it finishes.
  SmallVector<Value> corrections;
  if (b.offset != 0) corrections.push_back(scaled(windowSums(builder, *this, a.bytes), b.offset));
  if (a.offset != 0) corrections.push_back(scaled(columnSums(builder, *this), a.offset));
  Value sums = multiply(a.bytes, b.bytes);
  for (const Value correction : corrections)
    sums = builder.map(sums, correction, [](Scalar x, Scalar y) { return x + y; });
  return sums;
}

}  // namespace heddle::graph
