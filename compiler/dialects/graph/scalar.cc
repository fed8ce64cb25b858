#include "compiler/dialects/graph/scalar.h"

#include "mlir/IR/TypeUtilities.h"

namespace heddle::graph {

using namespace mlir;
using arith::CmpFPredicate;
using arith::CmpIPredicate;

namespace {

template <typename FloatOp, typename IntegerOp>
Scalar binary(Scalar a, Scalar b) {
  return a.isFloat() ? a.apply<FloatOp>(b) : a.apply<IntegerOp>(b);
}

Scalar compare(Scalar a, Scalar b, CmpFPredicate real, CmpIPredicate integer) {
  ImplicitLocOpBuilder& builder = a.builder();
  return {builder, a.isFloat()
                       ? builder.createOrFold<arith::CmpFOp>(real, a.value(), b.value())
                       : builder.createOrFold<arith::CmpIOp>(integer, a.value(), b.value())};
}

template <typename Op>
Scalar castTo(Scalar a, Type type) {
  return {a.builder(), a.builder().createOrFold<Op>(type, a.value())};
}

}  // namespace

Type Scalar::element() const { return getElementTypeOrSelf(value_); }

Type Scalar::withElement(Type element) const {
  auto lanes = dyn_cast<ShapedType>(value_.getType());
  return lanes ? lanes.clone(element) : element;
}

Scalar Scalar::constant(TypedAttr element) const {
  if (auto lanes = dyn_cast<ShapedType>(withElement(element.getType()))) {
    element = DenseElementsAttr::get(lanes, Attribute(element));
  }
  return {*builder_, arith::ConstantOp::create(*builder_, element)};
}

Scalar Scalar::integer(int64_t number) const {
  const APInt bits = APInt(64, number, true).sextOrTrunc(element().getIntOrFloatBitWidth());
  return constant(builder_->getIntegerAttr(element(), bits));
}

Scalar Scalar::convert(Type target, bool isUnsigned) const {
  if (target == element()) return *this;
  if (target.isInteger(1)) return *this != 0;
  isUnsigned |= element().isInteger(1);
  const Type type = withElement(target);
  const unsigned from = element().getIntOrFloatBitWidth();
  const unsigned to = target.getIntOrFloatBitWidth();
  if (isFloat() && target.isFloat()) {
    if (from == to) return convert(builder_->getF32Type(), false).convert(target, false);
    return to > from ? castTo<arith::ExtFOp>(*this, type) : castTo<arith::TruncFOp>(*this, type);
  }
  if (isFloat()) {
    return isUnsigned ? castTo<arith::FPToUIOp>(*this, type) : castTo<arith::FPToSIOp>(*this, type);
  }
  if (target.isFloat()) {
    return isUnsigned ? castTo<arith::UIToFPOp>(*this, type) : castTo<arith::SIToFPOp>(*this, type);
  }
  if (to < from) return castTo<arith::TruncIOp>(*this, type);
  return isUnsigned ? castTo<arith::ExtUIOp>(*this, type) : castTo<arith::ExtSIOp>(*this, type);
}

Scalar Scalar::bitcast(Type element) const {
  return castTo<arith::BitcastOp>(*this, withElement(element));
}

Scalar Scalar::quantize(Type element, int32_t zeroPoint, int32_t low, int32_t high) const {
  return {*builder_, QuantizeOp::create(*builder_, element, value_, zeroPoint, low, high)};
}

Scalar operator+(Scalar a, Scalar b) { return binary<arith::AddFOp, arith::AddIOp>(a, b); }
Scalar operator-(Scalar a, Scalar b) { return binary<arith::SubFOp, arith::SubIOp>(a, b); }
Scalar operator*(Scalar a, Scalar b) { return binary<arith::MulFOp, arith::MulIOp>(a, b); }
Scalar operator/(Scalar a, Scalar b) { return binary<arith::DivFOp, arith::DivSIOp>(a, b); }
Scalar operator%(Scalar a, Scalar b) { return binary<arith::RemFOp, arith::RemSIOp>(a, b); }
Scalar operator&(Scalar a, Scalar b) { return a.apply<arith::AndIOp>(b); }
Scalar operator|(Scalar a, Scalar b) { return a.apply<arith::OrIOp>(b); }
Scalar operator^(Scalar a, Scalar b) { return a.apply<arith::XOrIOp>(b); }
Scalar operator<<(Scalar a, Scalar b) { return a.apply<arith::ShLIOp>(b); }
Scalar operator>>(Scalar a, Scalar b) { return a.apply<arith::ShRSIOp>(b); }
Scalar operator<(Scalar a, Scalar b) {
  return compare(a, b, CmpFPredicate::OLT, CmpIPredicate::slt);
}
Scalar operator<=(Scalar a, Scalar b) {
  return compare(a, b, CmpFPredicate::OLE, CmpIPredicate::sle);
}
Scalar operator>(Scalar a, Scalar b) { return b < a; }
Scalar operator>=(Scalar a, Scalar b) { return b <= a; }
Scalar operator==(Scalar a, Scalar b) {
  return compare(a, b, CmpFPredicate::OEQ, CmpIPredicate::eq);
}
Scalar operator!=(Scalar a, Scalar b) {
  return compare(a, b, CmpFPredicate::UNE, CmpIPredicate::ne);
}

Scalar minimum(Scalar a, Scalar b) {
  return a.isFloat() ? select(b < a, b, a) : a.apply<arith::MinSIOp>(b);
}
Scalar maximum(Scalar a, Scalar b) {
  return a.isFloat() ? select(a < b, b, a) : a.apply<arith::MaxSIOp>(b);
}

Scalar operator-(Scalar a) { return a.isFloat() ? a.apply<arith::NegFOp>() : 0 - a; }
Scalar operator~(Scalar a) { return a ^ -1; }

Scalar select(Scalar condition, Scalar ifTrue, Scalar ifFalse) {
  return condition.apply<arith::SelectOp>(ifTrue, ifFalse);
}

Scalar combine(Combiner combiner, Scalar accumulated, Scalar next) {
  if (accumulated.element().isInteger(1)) {
    const bool isOr = combiner == Combiner::Add || combiner == Combiner::Max;
    return isOr ? accumulated | next : accumulated & next;
  }
  switch (combiner) {
    case Combiner::Add:
      return accumulated + next;
    case Combiner::Mul:
      return accumulated * next;
    case Combiner::Max:
      return maximum(accumulated, next);
    case Combiner::Min:
      return minimum(accumulated, next);
  }
  llvm_unreachable("all combiners are handled");
}

}  // namespace heddle::graph
