#include "compiler/nests/encoding.h"

#include "compiler/constants/constants.h"
#include "compiler/constants/per_device.h"
#include "compiler/nests/products.h"
#include "compiler/nests/value_range.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

namespace heddle::graph {

using namespace mlir;

namespace {

/// The narrowest of `i8` and `i16` that holds the range; null if neither does.
Type typeFor(Builder& builder, Interval range) {
  for (const unsigned bits : {8, 16}) {
    if (llvm::isIntN(bits, range.low) && llvm::isIntN(bits, range.high))
      return builder.getIntegerType(bits);
  }
  return {};
}

/// The tensor whose elements a scalar of the map takes, if it is an argument or a constant.
Value tensorOf(Builder& builder, MapOp map, Value scalar) {
  if (auto argument = dyn_cast<BlockArgument>(scalar))
    return map.getOperand(argument.getArgNumber());
  TypedAttr constant;
  return matchPattern(scalar, m_Constant(&constant)) ? builder.splat(shapeOf(map), constant)
                                                     : Value();
}

/// What a conversion to float converts, if that comes from one argument and constants alone.
Value integersOf(Builder& builder, MapOp map, Operation* conversion) {
  SmallVector<Operation*> steps;
  Value source = conversion->getOperand(0);
  for (Operation* op; (op = source.getDefiningOp()) != nullptr; source = op->getOperand(0)) {
    if (!isa<arith::ExtSIOp, arith::ExtUIOp>(op) &&
        !(isa<arith::AddIOp, arith::SubIOp>(op) && matchPattern(op->getOperand(1), m_Constant())))
      return {};
    steps.push_back(op);
  }
  if (source.getType().isInteger(1) || bytesOf(source.getType()) > 2) return {};
  return builder.map(tensorOf(builder, map, source), [&](Scalar x) {
    for (Operation* op : llvm::reverse(steps)) {
      IRMapping mapping;
      mapping.map(op->getOperand(0), x.value());
      if (op->getNumOperands() > 1) x.builder().clone(*op->getOperand(1).getDefiningOp(), mapping);
      x = Scalar(x.builder(), x.builder().clone(*op, mapping)->getResult(0));
    }
    return isa<arith::UIToFPOp>(conversion) ? x.toUnsigned(builder.getI32Type()) : x;
  });
}

struct Decoding {
  MapOp map;
  Operation* conversion;
  arith::SubFOp shift;  ///< May be null.
  arith::MulFOp scaling;
};

std::optional<Decoding> decodingOf(Value tensor) {
  auto map = beneathViews(tensor).getDefiningOp<MapOp>();
  if (!map || !elementOf(tensor).isF32()) return std::nullopt;
  auto scaling =
      map.getBody().front().getTerminator()->getOperand(0).getDefiningOp<arith::MulFOp>();
  if (!scaling) return std::nullopt;
  auto shift = scaling.getLhs().getDefiningOp<arith::SubFOp>();
  Operation* conversion = (shift ? shift.getLhs() : scaling.getLhs()).getDefiningOp();
  if (!isa_and_nonnull<arith::SIToFPOp, arith::UIToFPOp>(conversion)) return std::nullopt;
  return Decoding{map, conversion, shift, scaling};
}

}  // namespace

bool Encoding::isLikely(Value tensor) { return decodingOf(tensor).has_value(); }

std::optional<Encoding> Encoding::of(Builder& builder, Value tensor) {
  const std::optional<Decoding> decoding = decodingOf(tensor);
  if (!decoding) return std::nullopt;
  auto [map, conversion, shift, scaling] = *decoding;
  const Value codes = integersOf(builder, map, conversion);
  const Value scales = tensorOf(builder, map, scaling.getRhs());
  const Value zeros = shift ? tensorOf(builder, map, shift.getRhs()) : Value();
  const Type narrow = codes ? typeFor(builder, rangeOf(codes)) : Type();
  if (!narrow || !scales || (shift && !zeros)) return std::nullopt;
  return Encoding{replayViews(builder, tensor, builder.convert(codes, narrow)),
                  zeros ? replayViews(builder, tensor, zeros) : Value(),
                  replayViews(builder, tensor, scales)};
}

bool Encoding::center(Builder& builder) {
  if (!zeros) return true;
  const Value distinct = beneathViews(zeros);
  if (!ConstantAnalysis().isKnown(distinct) || differsByDevice(distinct) || sizeOf(distinct) == 0)
    return false;
  const std::vector<double> values = evaluate(distinct).reals();
  if (!llvm::all_of(values,
                    [](double x) { return x == std::trunc(x) && std::abs(x) <= INT16_MAX; }))
    return false;
  const auto [least, most] = std::ranges::minmax(values);
  const Interval range = rangeOf(codes);
  const Type narrow =
      typeFor(builder, {range.low - std::lround(most), range.high - std::lround(least)});
  if (!narrow) return false;
  const Value whole = std::exchange(zeros, {});
  codes = least == most
              ? builder.map(codes, [&](Scalar x) { return x.to(narrow) - least; })
              : builder.map(codes, replayViews(builder, whole, builder.convert(distinct, narrow)),
                            [&](Scalar x, Scalar zero) { return x.to(narrow) - zero; });
  return true;
}

}  // namespace heddle::graph
