#include "compiler/cpu/vector/map_emitter.h"

#include "compiler/cpu/vector/vector_math.h"
#include "compiler/nests/scalar_math.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Matchers.h"

namespace heddle::cpu {

using namespace mlir;

namespace {

Type withLanesOf(Value value, Type element) {
  auto vector = dyn_cast<VectorType>(value.getType());
  return vector ? vector.clone(element) : element;
}

bool fits(int64_t low, int64_t high, Type element, bool isUnsigned) {
  const unsigned bits = element.getIntOrFloatBitWidth();
  return isUnsigned ? low >= 0 && llvm::isUIntN(bits, high)
                    : llvm::isIntN(bits, low) && llvm::isIntN(bits, high);
}

/// The C library finds a subnormal number by its bits and then scales it, which gives nonsense
/// while the CPU takes it for zero. So it gets the zero.
Scalar callOnNormals(Operation* op, ArrayRef<Scalar> operands) {
  const auto flush = [](Scalar x) {
    const double least = x.element().isF64() ? std::numeric_limits<double>::min()
                                             : std::numeric_limits<float>::min();
    return select(x.apply<math::AbsFOp>() < least, x.like(0).apply<math::CopySignOp>(x), x);
  };
  return repeat(op, llvm::map_to_vector(operands, flush));
}

}  // namespace

Value MapEmitter::emit(Block& body, DenseMap<Value, Value> values) {
  for (Operation& op : body.without_terminator()) {
    if (values.contains(op.getResult(0))) continue;
    int64_t lanes = 1;
    for (const Value operand : op.getOperands())
      lanes = std::max(lanes, laneCount(values[operand]));
    SmallVector<Scalar> operands;
    for (const Value operand : op.getOperands())
      operands.push_back(code_.spread(values[operand], lanes));
    const Value result = emitOp(&op, operands);
    values[op.getResult(0)] = result;
  }
  return values[body.getTerminator()->getOperand(0)];
}

Value MapEmitter::emitOp(Operation* op, ArrayRef<Scalar> x) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op)) return code_.constant(constant.getValue());
  if (const std::optional<Scalar> shortcut = emitOnRounded(op, x)) return *shortcut;
  if (graph::isIntegerDivision(op)) return divideSafely(op, x[0], x[1]);
  const Type element = op->getResult(0).getType();
  const auto approximate = [&](Scalar (*function)(Scalar)) {
    return element.isF64() ? repeat(op, x) : function(x[0].to(code_.getF32Type())).to(element);
  };
  return llvm::TypeSwitch<Operation*, Scalar>(op)
      .Case([&](graph::QuantizeOp quantize) {
        const int64_t zero = quantize.getZeroPoint();
        return toInteger({x[0], quantize.getLow() - zero, quantize.getHigh() - zero, zero},
                         element);
      })
      .Case([&](math::ExpOp) { return approximate(graph::emitExp); })
      .Case([&](math::LogOp) {
        return element.isF64() ? callOnNormals(op, x) : approximate(graph::emitLog);
      })
      .Case<math::Log2Op, math::Log10Op, math::Atan2Op, math::CbrtOp>(
          [&](auto) { return callOnNormals(op, x); })
      .Case([&](math::TanhOp) { return approximate([](Scalar real) { return emitTanh(real); }); })
      .Case([&](math::ErfOp) { return approximate([](Scalar real) { return emitErf(real); }); })
      .Case([&](math::ExpM1Op) {
        // An identity that keeps its precision near zero, where LLVM's exp(x) - 1 does not.
        if (element.isF64())
          return (x[0] * 0.5).apply<math::TanhOp>() * (x[0].apply<math::ExpOp>() + 1);
        return approximate([](Scalar real) { return emitTanh(real * 0.5) * (emitExp(real) + 1); });
      })
      .Case([&](math::PowFOp) {
        const std::optional<Scalar> power = smallPower(x[0], x[1]);
        if (power || element.isF64()) return power ? *power : callOnNormals(op, x);
        return emitPower(x[0].to(code_.getF32Type()), x[1].to(code_.getF32Type())).to(element);
      })
      .Case<math::SinOp, math::CosOp>([&](auto) {
        if (element.isF64()) return repeat(op, x);
        return emitSine(code_, x[0].to(code_.getF32Type()), isa<math::CosOp>(op)).to(element);
      })
      .Case<arith::FPToSIOp, arith::FPToUIOp>([&](auto) {
        if (!op->hasAttr(kExactConversion)) return convertSaturating(op, x[0]);
        const Scalar whole = x[0].to(element);
        wholes_[whole] = x[0];
        return whole;
      })
      .Case([&](arith::SIToFPOp) {
        // A sum that was made in floats takes its bias there.
        auto sum = x[0].value().getDefiningOp<arith::AddIOp>();
        const Value real = sum && element.isF32() ? wholes_.lookup(sum.getLhs()) : Value();
        return real ? code_.wrap(real) + code_.wrap(sum.getRhs()).to(element) : repeat(op, x);
      })
      .Default([&](Operation*) { return repeat(op, x); });
}

std::optional<Scalar> MapEmitter::emitOnRounded(Operation* op, ArrayRef<Scalar> x) {
  const auto found = rounded_.find(x[0]);
  if (found == rounded_.end()) return std::nullopt;
  Rounded rounded = found->second;
  const Type element = op->getResult(0).getType();
  if (APInt amount; isa<arith::AddIOp, arith::SubIOp>(op) &&
                    matchPattern(x[1].value(), m_ConstantInt(&amount)) && amount.isSignedIntN(17)) {
    rounded.offset += isa<arith::AddIOp>(op) ? amount.getSExtValue() : -amount.getSExtValue();
    return toInteger(rounded, element);
  }
  if (isa<arith::TruncIOp>(op) && element.isInteger(8)) return toInteger(rounded, element);
  const bool isUnsigned = isa<arith::ExtUIOp, arith::UIToFPOp>(op);
  if (!fits(rounded.low + rounded.offset, rounded.high + rounded.offset, x[0].element(),
            isUnsigned))
    return std::nullopt;
  if (isa<arith::ExtSIOp, arith::ExtUIOp>(op)) return toInteger(rounded, element);
  if (!isa<arith::SIToFPOp, arith::UIToFPOp>(op) || !element.isF32() ||
      !llvm::isInt<22>(rounded.offset))
    return std::nullopt;
  const Scalar clamped = minimum(rounded.high, maximum(rounded.low, code_.wrap(rounded.real)));
  if (rounded.offset == 0 && rounded.low == 0) return clamped.apply<math::RoundEvenOp>();
  // Sums in [2^23, 2^24) have no fraction, so adding this much rounds.
  constexpr int64_t kRounder = 3 << 22;
  return clamped + kRounder - (kRounder - rounded.offset);
}

Scalar MapEmitter::toInteger(const Rounded& rounded, Type element) {
  const Scalar real = code_.wrap(rounded.real);
  const Type half = code_.getI16Type();
  std::optional<Scalar> value;
  if (code_.target().isX86() && graph::bytesOf(element) <= 2 && laneCount(real) > 1 &&
      fits(rounded.low, rounded.high, half, false)) {
    // NaN and overflow convert to the most negative integer, and narrowing saturates in one
    // instruction. That leaves the lower bound for registers of twice as many lanes.
    const Scalar wide = roundToInt32(minimum(real, rounded.high));
    value = maximum(minimum(maximum(wide, INT16_MIN), INT16_MAX).to(half).apply<LLVM::FreezeOp>(),
                    rounded.low);
  } else {
    value = roundToInt32(minimum(rounded.high, maximum(rounded.low, real)));
  }
  const Scalar result = graph::bytesOf(element) > 4 ? value->to(element) + rounded.offset
                                                    : (*value + rounded.offset).to(element);
  rounded_[result] = rounded;
  return result;
}

Scalar MapEmitter::roundToInt32(Scalar real) {
  const int64_t lanes = laneCount(real);
  if (!code_.target().isX86() || lanes == 1)
    return real.apply<math::RoundEvenOp>().to(code_.getI32Type());
  const int64_t width =
      std::clamp<int64_t>(std::bit_ceil<uint64_t>(lanes), 4, code_.target().lanes());
  if (lanes < width) {
    SmallVector<int64_t> widened(width, 0);
    std::iota(widened.begin(), widened.begin() + lanes, 0);
    return code_.takeLanes(roundToInt32(code_.shuffle(real, real, widened)), 0, lanes);
  }
  if (lanes > width) {
    const auto first = static_cast<int64_t>(std::bit_floor<uint64_t>(lanes - 1));
    const Scalar low = roundToInt32(code_.takeLanes(real, 0, first));
    // One lane alone would take the scalar path, where out-of-range values are undefined.
    const int64_t rest = std::max<int64_t>(lanes - first, 2);
    const Scalar high = roundToInt32(code_.takeLanes(real, lanes - rest, rest));
    auto order = llvm::to_vector(llvm::seq(first));
    llvm::append_range(order, llvm::seq(2 * first + rest - lanes, first + rest));
    return code_.shuffle(low, high, order);
  }
  if (width == 16) {
    constexpr int kCurrentRounding = 4;
    const Scalar unused = code_.constant(code_.getI32IntegerAttr(0), width);
    return code_.intrinsic("llvm.x86.avx512.mask.cvtps2dq.512", unused.value().getType(),
                           {real, unused, code_.constant(code_.getI16IntegerAttr(-1)),
                            code_.constant(code_.getI32IntegerAttr(kCurrentRounding))});
  }
  return code_.intrinsic(width == 8 ? "llvm.x86.avx.cvt.ps2dq.256" : "llvm.x86.sse2.cvtps2dq",
                         withLanesOf(real, code_.getI32Type()), real.value());
}

}  // namespace heddle::cpu
