#include "compiler/gpu/kernels/operand_types.h"

#include "compiler/nests/value_range.h"
#include "mlir/IR/Matchers.h"

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

// A slice of less than one part in this many is cheaper to convert alone.
constexpr int64_t kMostSliceShare = 4;

/// Converts what lies under the views and pads of `tensor`. There the conversion joins the kernel
/// that produces it, and the views stay free.
Value convertUnderViews(Builder& builder, Value tensor, function_ref<Value(Value)> convert,
                        function_ref<TypedAttr(TypedAttr)> convertFill) {
  Operation* op = tensor.getDefiningOp();
  if (!isa_and_nonnull<View, PadOp>(op) ||
      (isa<SliceOp>(op) &&
       !provablyAtMost(sizeOf(op->getOperand(0)), sizeOf(tensor) * kMostSliceShare))) {
    return convert(tensor);
  }
  const Value input = convertUnderViews(builder, op->getOperand(0), convert, convertFill);
  Operation* copy = builder.clone(*op);
  copy->setOperand(0, input);
  copy->getResult(0).setType(tensorType(shapeOf(tensor), elementOf(input)));
  if (auto pad = dyn_cast<PadOp>(copy)) pad.setFillAttr(convertFill(pad.getFill()));
  return copy->getResult(0);
}

/// The bytes from which maps make `tensor` by widening and adding constants, if they do.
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

/// The floats from which a map makes `tensor` by widening alone, if one does.
Value widenedFrom(Value tensor) {
  auto map = tensor.getDefiningOp<MapOp>();
  if (!map || map.getNumOperands() != 1) return {};
  auto widening =
      map.getBody().front().getTerminator()->getOperand(0).getDefiningOp<arith::ExtFOp>();
  return widening && isa<BlockArgument>(widening.getIn()) ? map.getOperand(0) : Value();
}

/// Prefers the offset that needs no conversion, and then the one that needs no correction.
int64_t chooseOffset(Value tensor) {
  const Interval range = rangeOf(tensor);
  const auto fits = [&](int64_t offset) {
    return range.low - offset >= INT8_MIN && range.high - offset <= INT8_MAX;
  };
  while (isa_and_nonnull<View, PadOp>(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  if (const auto original = originalBytes(tensor); original && fits(original->offset))
    return original->offset;
  return fits(0) ? 0 : range.low - INT8_MIN;
}

}  // namespace

Value narrowFloats(Builder& builder, Value tensor, Precision precision) {
  if (!elementOf(tensor).isF32() || (precision != Precision::kF16 && precision != Precision::kBf16))
    return tensor;
  const Type narrow = precision == Precision::kF16 ? builder.getF16Type() : builder.getBF16Type();
  const auto convert = [&](Value wide) {
    const Value original = widenedFrom(wide);
    return original && elementOf(original) == narrow ? original : builder.convert(wide, narrow);
  };
  return convertUnderViews(builder, tensor, convert, [&](TypedAttr fill) -> TypedAttr {
    return builder.getFloatAttr(narrow, cast<FloatAttr>(fill).getValueAsDouble());
  });
}

bool fitsBytes(Value tensor) {
  const Interval range = rangeOf(tensor);
  return !elementOf(tensor).isInteger(1) && range.high - range.low <= UINT8_MAX;
}

Bytes8 toBytes(Builder& builder, Value tensor) {
  const Type byte = builder.getI8Type();
  if (elementOf(tensor) == byte) return {tensor};
  const int64_t offset = chooseOffset(tensor);
  const auto convert = [&](Value wide) {
    const std::optional<Bytes8> original = originalBytes(wide);
    if (original && original->offset == offset) return original->bytes;
    return builder.map(wide, [&](Scalar x) { return (x - offset).to(byte); });
  };
  const auto convertFill = [&](TypedAttr fill) -> TypedAttr {
    return builder.getIntegerAttr(byte, cast<IntegerAttr>(fill).getInt() - offset);
  };
  return {convertUnderViews(builder, tensor, convert, convertFill), offset};
}

}  // namespace heddle::gpu
