#include "compiler/flat/scalars.h"

#include "compiler/operators/elementwise/scalars.h"
#include "llvm/ADT/APSInt.h"

namespace heddle::flat {

using namespace mlir;
using namespace mlir::math;
using enum Scalar;

namespace {

using Element = graph::Scalar;

Element applyToFloats(Scalar function, Element a, Element b) {
  switch (function) {
      // clang-format off
    case kNegate: return -a;
    case kAbs: return a.apply<AbsFOp>();
    case kSign: return ops::sign(a);
    case kFloor: return a.apply<FloorOp>();
    case kCeil: return a.apply<CeilOp>();
    case kTrunc: return a.apply<TruncOp>();
    case kRound: return a.apply<RoundEvenOp>();
    case kSqrt: return a.apply<SqrtOp>();
    case kRsqrt: return a.apply<RsqrtOp>();
    case kExp: return a.apply<ExpOp>();
    case kExpm1: return a.apply<ExpM1Op>();
    case kLog: return a.apply<LogOp>();
    case kLog1p: return a.apply<Log1pOp>();
    case kLog2: return a.apply<Log2Op>();
    case kLog10: return a.apply<Log10Op>();
    case kSin: return a.apply<SinOp>();
    case kCos: return a.apply<CosOp>();
    case kTan: return a.apply<TanOp>();
    case kAsin: return a.apply<AsinOp>();
    case kAcos: return a.apply<AcosOp>();
    case kAtan: return a.apply<AtanOp>();
    case kSinh: return a.apply<SinhOp>();
    case kCosh: return a.apply<CoshOp>();
    case kTanh: return a.apply<TanhOp>();
    case kAsinh: return a.apply<AsinhOp>();
    case kAcosh: return a.apply<AcoshOp>();
    case kAtanh: return a.apply<AtanhOp>();
    case kErf: return a.apply<ErfOp>();
    case kAdd: return a + b;
    case kSubtract: return a - b;
    case kMultiply: return a * b;
    case kDivide: return a / b;
    case kPower: return a.apply<PowFOp>(b);
    case kMaximum: return a.apply<arith::MaximumFOp>(b);
    case kMinimum: return a.apply<arith::MinimumFOp>(b);
    case kAtan2: return a.apply<Atan2Op>(b);
    case kCopySign: return a.apply<CopySignOp>(b);
    case kEqual: return a == b;
    case kNotEqual: return a != b;
    case kLess: return a < b;
    case kLessEqual: return a <= b;
    case kGreater: return a > b;
    case kGreaterEqual: return a >= b;
    // clang-format on
    case kRemainder: {
      const Element rest = a % b;
      const Element moved = select(ops::isRoundedUp(rest, b), rest + b, rest);
      // Gives a zero the sign of `b`. Unlike copysign, it has a derivative there.
      return select(b < 0, -(0 - moved), 0 + moved);
    }
    case kFloorDivide: {
      const auto isInfinite = [](Element x) { return x.apply<AbsFOp>() == INFINITY; };
      const Element rest = a % b;
      const Element whole =
          ((a - rest) / b).apply<RoundEvenOp>() - ops::isRoundedUp(rest, b).to(a.element());
      return select((b == 0) | isInfinite(a) | isInfinite(b), a / b, whole)
          .apply<FloorOp>()
          .apply<CopySignOp>(a / b);
    }
    default:
      llvm_unreachable("the builder admits no other function of floats");
  }
}

Element threefry(Element key, Element counter) {
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  constexpr int32_t kParity = 0x1BD11BDA;
  const mlir::Type word = key.builder().getI32Type();
  const Element first = (key >> 32).to(word);
  const Element keys[] = {first, key.to(word), first ^ key.to(word) ^ kParity};
  Element x = (counter >> 32).to(word) + keys[0];
  Element y = counter.to(word) + keys[1];
  for (int round = 0; round < 20; ++round) {
    const int places = kRotations[round % 8];
    x = x + y;
    y = ((y << places) | y.apply<arith::ShRUIOp>(y.like(32 - places))) ^ x;
    if (round % 4 != 3) continue;
    const int injection = round / 4 + 1;
    x = x + keys[injection % 3];
    y = y + keys[(injection + 1) % 3] + injection;
  }
  return (x.toUnsigned(key.element()) << 32) | y.toUnsigned(key.element());
}

/// Bools count as unsigned.
Element applyToIntegers(Scalar function, Element a, Element b, bool isSigned) {
  const auto below = [](Element x, Element y) {
    return Element(x.builder(), x.builder().createOrFold<arith::CmpIOp>(arith::CmpIPredicate::ult,
                                                                        x.value(), y.value()));
  };
  const auto less = [&](Element x, Element y) { return isSigned ? x < y : below(x, y); };
  const auto unlessByZero = [&](Element result) { return select(b == 0, a.like(0), result); };
  const auto quotient = [&] { return isSigned ? a / b : a.apply<arith::DivUIOp>(b); };
  const auto rest = [&] { return isSigned ? a % b : a.apply<arith::RemUIOp>(b); };
  const auto isOff = [&] { return (rest() != 0) & (less(a, a.like(0)) ^ less(b, a.like(0))); };
  const int64_t top = a.element().getIntOrFloatBitWidth() - 1;
  const auto unlessTooFar = [&](Element shifted, Element emptied) {
    return select(below(b.like(top), b), emptied, shifted);
  };
  switch (function) {
      // clang-format off
    case kNegate: return -a;
    case kAbs: return isSigned ? a.apply<AbsIOp>() : a;
    case kSign: return isSigned ? ops::sign(a) : (a != 0).to(a.element());
    case kNot: return ~a;
    case kAdd: return a + b;
    case kSubtract: return a - b;
    case kMultiply: return a * b;
    case kDivide: return unlessByZero(quotient());
    case kFloorDivide: return unlessByZero(quotient() - isOff().to(a.element()));
    case kRemainder: return unlessByZero(select(isOff(), rest() + b, rest()));
    case kPower: return ops::integerPower(a, b, isSigned);
    case kMaximum: return select(less(a, b), b, a);
    case kMinimum: return select(less(b, a), b, a);
    case kAnd: return a & b;
    case kOr: return a | b;
    case kXor: return a ^ b;
    case kShiftLeft: return unlessTooFar(a << (b & top), a.like(0));
    case kShiftRight: return isSigned ? unlessTooFar(a >> (b & top), a >> top)
                                      : unlessTooFar(a.apply<arith::ShRUIOp>(b & top), a.like(0));
    case kThreefry: return threefry(a, b);
    case kEqual: return a == b;
    case kNotEqual: return a != b;
    case kLess: return less(a, b);
    case kLessEqual: return ~less(b, a);
    case kGreater: return less(b, a);
    case kGreaterEqual: return ~less(a, b);
    // clang-format on
    default:
      llvm_unreachable("the builder admits no other function of integers");
  }
}

}  // namespace

Element applyScalar(Scalar function, ElementType type, ArrayRef<Element> operands) {
  if (function == kSelect) return select(operands[0], operands[1], operands[2]);
  if (!isFloat(type))
    return applyToIntegers(function, operands.front(), operands.back(), isSigned(type));
  const Element a = ops::widenFloat(operands.front());
  const Element result =
      applyToFloats(function, a, operands.size() > 1 ? ops::widenFloat(operands.back()) : a);
  return result.isFloat() ? result.to(operands.front().element()) : result;
}

Value combine(graph::Builder& b, ElementType type, Combiner combiner, ValueRange inputs,
              function_ref<Value(ValueRange, graph::Combiner)> primitive) {
  const graph::Combiner how = combiner == Combiner::kAdd        ? graph::Combiner::Add
                              : combiner == Combiner::kMultiply ? graph::Combiner::Mul
                              : combiner == Combiner::kMin      ? graph::Combiner::Min
                                                                : graph::Combiner::Max;
  const auto each = [&](function_ref<Value(Value)> function) {
    return llvm::map_to_vector(inputs, function);
  };
  if (!isFloat(type)) {
    if (combiner < Combiner::kMax) return primitive(inputs, how);
    const auto flip = [&](Value x) { return ops::flipUnsigned(b, x, type); };
    return flip(primitive(each(flip), how));
  }
  Value result = primitive(each([&](Value x) { return ops::widened(b, x); }), how);
  if (combiner >= Combiner::kMax) {
    const auto isNan = [&](Value x) {
      return b.map(x, [&](Element e) {
        const Element real = ops::widenFloat(e);
        return (real != real).to(b.getI32Type());  // NOLINT(misc-redundant-expression)
      });
    };
    result = b.map(primitive(each(isNan), graph::Combiner::Max), result,
                   [](Element any, Element x) { return select(any > 0, x.like(NAN), x); });
  }
  return b.convert(result, ops::storageType(b.getContext(), type));
}

Element sortKey(Element x, ElementType type) {
  if (type == ElementType::kBool) return x.to(x.builder().getI8Type());
  const int bits = bitsOf(type);
  if (!isFloat(type)) return isUnsigned(type) ? x ^ llvm::minIntN(bits) : x;
  const APInt infinity =
      APFloat::getInf(cast<FloatType>(x.element()).getFloatSemantics()).bitcastToAPInt();
  const Element stored = x.bitcast(x.builder().getIntegerType(bits));
  const Element magnitude = stored & llvm::maxIntN(bits);
  return select(magnitude > infinity.getSExtValue(), stored.like(llvm::maxIntN(bits)),
                select(stored < 0, -magnitude, magnitude));
}

TypedAttr numberOf(MLIRContext* context, ElementType type, double number) {
  const mlir::Type element = ops::storageType(context, type);
  if (isFloat(type)) return FloatAttr::get(element, number);
  if (type == ElementType::kBool) return BoolAttr::get(context, number != 0);
  llvm::APSInt whole(bitsOf(type), isUnsigned(type));
  bool exact = false;
  APFloat(number).convertToInteger(whole, APFloat::rmTowardZero, &exact);
  return IntegerAttr::get(element, whole);
}

}  // namespace heddle::flat
