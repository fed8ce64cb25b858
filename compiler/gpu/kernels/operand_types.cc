#include "compiler/gpu/kernels/operand_types.h"

#include "compiler/nests/products.h"

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

/// The floats from which a map makes `tensor` by widening alone, if one does.
Value widenedFrom(Value tensor) {
  auto map = tensor.getDefiningOp<MapOp>();
  if (!map || map.getNumOperands() != 1) return {};
  auto widening =
      map.getBody().front().getTerminator()->getOperand(0).getDefiningOp<arith::ExtFOp>();
  return widening && isa<BlockArgument>(widening.getIn()) ? map.getOperand(0) : Value();
}

}  // namespace

Value narrowFloats(Builder& builder, Value tensor, Precision precision) {
  if (!elementOf(tensor).isF32() || (precision != Precision::kF16 && precision != Precision::kBf16))
    return tensor;
  const Type narrow = precision == Precision::kF16 ? builder.getF16Type() : builder.getBF16Type();
  const auto convert = [&](Value wide) {
    // Right after its producer, it can join that kernel even if another product comes between.
    const OpBuilder::InsertionGuard guard(builder);
    if (wide.getDefiningOp() != nullptr) builder.setInsertionPointAfterValue(wide);
    const Value original = widenedFrom(wide);
    return original && elementOf(original) == narrow ? original : builder.convert(wide, narrow);
  };
  return convertUnderViews(builder, tensor, convert, [&](TypedAttr fill) -> TypedAttr {
    return builder.getFloatAttr(narrow, cast<FloatAttr>(fill).getValueAsDouble());
  });
}

}  // namespace heddle::gpu
