#include "compiler/gpu/kernels/operand_types.h"

#include "compiler/gpu/layout/codes.h"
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
  if (!elementOf(tensor).isF32() || precision == Precision::kF32 || precision == Precision::kTf32)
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

ScaledCodes ScaledCodes::of(Builder& builder, Value tensor, ArrayRef<int64_t> axes) {
  constexpr int kExponentUnit = 1 << 23;
  constexpr int kExponentBits = 255 * kExponentUnit;
  // The largest value comes to lie between 128 and 256.
  constexpr int kHeadroom = 7 * kExponentUnit;
  const Type real = builder.getF32Type();
  const Type word = builder.getI32Type();
  const auto exponentOf = [&](Scalar x) { return x.to(real).bitcast(word) & kExponentBits; };
  const Value exponents = builder.map(tensor, [&](Scalar x) {
    const Scalar exponent = exponentOf(x);
    return select(exponent == kExponentBits, exponent.like(0), exponent);
  });
  const Value scales = builder.map(
      builder.reduce(exponents, Combiner::Max, axes),
      [&](Scalar largest) { return maximum(largest - kHeadroom, kExponentUnit).bitcast(real); });
  const Value codes = builder.map(tensor, scales, [&](Scalar x, Scalar scale) {
    const Scalar inverse = (254 * kExponentUnit - scale.bitcast(word)).bitcast(real);
    const Scalar code = encode(x.to(real) * inverse, tile::Format::kE4m3);
    return select(exponentOf(x) == kExponentBits, code.like(0x7f), code);
  });
  return {codes, scales};
}

}  // namespace heddle::gpu
