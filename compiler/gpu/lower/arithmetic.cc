// Operations in which each thread works alone.

#include "compiler/gpu/lower/double_math.h"
#include "compiler/gpu/lower/emitter.h"
#include "compiler/nests/scalar_math.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

namespace heddle::gpu {

using namespace mlir;

namespace {

bool allows(Operation* op, arith::FastMathFlags flag) {
  auto fast = dyn_cast<arith::ArithFastMathInterface>(op);
  return fast && fast.getFastMathFlagsAttr() &&
         arith::bitEnumContainsAll(fast.getFastMathFlagsAttr().getValue(), flag);
}

/// The functions that have a shorter form for f32.
std::optional<Scalar> emitSingle(Emitter& e, Operation* op, Scalar x) {
  const auto approximate = [&](StringRef name, Scalar argument) {
    return e.purePtx((name + ".f32 $0, $1;").str(), e.getF32Type(), argument.value());
  };
  const bool isRough = allows(op, arith::FastMathFlags::afn);
  if (isa<math::Exp2Op>(op)) return approximate("ex2.approx.ftz", x);
  if (isa<math::ExpOp>(op)) {
    constexpr float kLog2e = std::numbers::log2e_v<float>;
    const Scalar exponent = x * kLog2e;
    const Scalar power = approximate("ex2.approx.ftz", exponent);
    if (isRough) return power;
    // Makes up for the rounding of the exponent. The bounds tame what an infinite one leaves.
    Scalar lost = x.apply<math::FmaOp>(x.like(kLog2e), -exponent);
    lost = x.apply<math::FmaOp>(x.like(std::numbers::log2e - kLog2e), lost);
    lost = lost.apply<arith::MaxNumFOp>(x.like(-1)).apply<arith::MinNumFOp>(x.like(1));
    return power * lost.apply<math::FmaOp>(x.like(std::numbers::ln2), x.like(1));
  }
  // An IEEE division branches for the divisors that these two never have.
  const auto divide = [&](Scalar dividend, Scalar divisor) {
    const Scalar inverse = approximate("rcp.approx.ftz", divisor);
    const Scalar rough = dividend * inverse;
    return (-divisor.apply<math::FmaOp>(rough, -dividend)).apply<math::FmaOp>(inverse, rough);
  };
  if (isa<math::TanhOp>(op))
    return isRough ? approximate("tanh.approx", x) : graph::emitTanh(x, divide);
  if (isa<math::ErfOp>(op)) return graph::emitErf(x, divide);
  if (!isa<math::LogOp>(op)) return std::nullopt;
  return graph::emitLog(x);
}

/// Those that no instruction computes. Empty for any other operation.
std::optional<Scalar> emitFunction(Emitter& e, Operation* op, ArrayRef<Scalar> x) {
  const Type element = tile::elementOf(op->getResult(0).getType());
  if (isa<math::PowFOp>(op)) {
    if (const std::optional<Scalar> power = graph::smallPower(x[0], x[1])) return power;
  }
  const DoubleFunction function = findDoubleFunction(op);
  if (function == nullptr) return std::nullopt;
  if (!element.isF64()) {
    if (const auto single = emitSingle(e, op, x[0].to(e.getF32Type()))) return single->to(element);
  }
  return function(x.front().to(e.getF64Type()), x.back().to(e.getF64Type())).to(element);
}

/// Those that become LLVM's instructions and intrinsics.
bool hasInstruction(Operation* op) {
  if (isa<arith::ArithDialect>(op->getDialect()))
    return !isa<arith::ScalingExtFOp, arith::ScalingTruncFOp>(op);
  return isa<math::AbsFOp, math::AbsIOp, math::CeilOp, math::FloorOp, math::TruncOp, math::RoundOp,
             math::RoundEvenOp, math::CopySignOp, math::SqrtOp, math::RsqrtOp, math::FmaOp,
             math::CtPopOp, math::CountLeadingZerosOp, math::CountTrailingZerosOp, math::IsNaNOp,
             math::IsFiniteOp>(op);
}

void lowerElementwise(Emitter& e, Operation* op) {
  if (!hasInstruction(op) && findDoubleFunction(op) == nullptr) {
    e.fail() << "has no code for GPUs";
    return;
  }
  // Broadcasts make many registers equal, and equal operands are combined once.
  const auto made = std::make_shared<DenseMap<Values, Values>>();
  for (const OpResult result : op->getResults()) {
    e.defineLazily(result, [&e, op, result, made](uint32_t reg) {
      Values operands;
      for (const Value operand : op->getOperands())
        operands.push_back(e.element(operand, isa<RankedTensorType>(operand.getType()) ? reg : 0));
      Values& results = (*made)[operands];
      if (results.empty()) results = emitScalarOp(e, op, operands);
      return results[result.getResultNumber()];
    });
    // The first result's position must serve them all.
    if (op->getNumResults() > 1) e.elements(result);
  }
}

void lowerConstant(Emitter& e, arith::ConstantOp op) {
  auto listed = dyn_cast<DenseElementsAttr>(op.getValue());
  if (!listed) return e.define(op, e.constant(op.getValue()).value());
  const RegisterLayout layout = e.layoutOf(op);
  if (listed.isSplat())
    return e.define(op,
                    Values(layout.registerCount(), e.constant(listed.getSplatValue<TypedAttr>())));
  Values all;
  for (const Attribute value : listed.getValues<Attribute>())
    all.push_back(e.constant(cast<TypedAttr>(value)));
  const RegisterLayout everywhere = RegisterLayout::spread(layout.bits, {}, e.group().warps);
  e.define(op, moveWithinWarp(e, everywhere, layout, all));
}

void lowerRange(Emitter& e, tile::RangeOp op) {
  const RegisterLayout layout = e.layoutOf(op);
  const LinearMap coordinate =
      LinearMap::onto(maskOf(op.getType().getShape(), op.getAxis())).inverse(layout.bits);
  const Scalar first =
      e.ofThread(layout.threads.then(coordinate)).to(op.getType().getElementType());
  e.defineLazily(op, [first, steps = layout.registers().then(coordinate),
                      made = DenseMap<uint32_t, Value>()](uint32_t reg) mutable {
    Value& value = made[steps(reg)];
    if (!value) value = first + steps(reg);
    return value;
  });
}

/// The layouts agree, so every element stays in its thread.
void lowerRearrangement(Emitter& e, Operation* op) {
  const Value input = op->getOperand(0);
  if (auto buffer = dyn_cast<tile::BufferType>(input.getType())) {
    const int64_t bytes = isa<tile::SliceOp>(op) ? startOf(cast<tile::SliceOp>(op)) : 0;
    return e.define(op->getResult(0),
                    (e.scalar(input) + bytes / (buffer.getInTensorMemory() ? 4 : 1)).value());
  }
  const RegisterLayout from = e.layoutOf(input);
  const LinearMap source = e.layoutOf(op->getResult(0))
                               .registers()
                               .then(sourceMap(op))
                               .then(from.registers().inverse(from.bits));
  const uint32_t first = from.registerOf(sourceStart(op));
  e.defineLazily(op->getResult(0), [&e, input, source, first](uint32_t reg) {
    return e.element(input, first | source(reg));
  });
}

}  // namespace

Values emitScalarOp(Emitter& e, Operation* op, ArrayRef<Value> operands) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op)) return {e.constant(constant.getValue())};
  SmallVector<Scalar, 3> x;
  for (const Value operand : operands) x.push_back(e.wrap(operand));
  const Type element = tile::elementOf(op->getResult(0).getType());
  if (isa<arith::SelectOp>(op)) return {select(x[0], x[1], x[2])};
  if (graph::isIntegerDivision(op)) return {graph::divideSafely(op, x[0], x[1])};
  if (isa<arith::FPToSIOp, arith::FPToUIOp>(op)) {
    if (x[0].element().isF64() || !element.isInteger(32))
      return {graph::convertSaturating(op, x[0])};
    // Between these types the instruction saturates, turns NaN into 0, and can round as well.
    auto rounded = x[0].value().getDefiningOp<math::RoundEvenOp>();
    const Scalar real = rounded ? e.wrap(rounded.getOperand()) : x[0];
    return {e.purePtx(fmt::format("cvt.{}.{}32.f32 $0, $1;", rounded ? "rni" : "rzi",
                                  isa<arith::FPToSIOp>(op) ? 's' : 'u'),
                      element, real.to(e.getF32Type()).value())};
  }
  if (const std::optional<Scalar> value = emitFunction(e, op, x)) return {*value};
  if (!hasInstruction(op)) e.fail() << "holds " << op->getName() << ", which has no code for GPUs";

  OperationState state(e.getLoc(), op->getName());
  state.addOperands(operands);
  for (const Type type : op->getResultTypes()) state.addTypes(tile::elementOf(type));
  state.propertiesAttr = op->getPropertiesAsAttribute();
  return static_cast<OpBuilder&>(e).create(state)->getResults();
}

void addArithmeticRules(Rules& rules) {
  rules.addElementwise(lowerElementwise);
  rules.add(lowerConstant);
  rules.add(lowerRange);
  rules.add(
      +[](Emitter& e, tile::MultipleOfOp op) { e.define(op, e.scalar(op.getInput()).value()); });
  rules.add(+[](Emitter& e, tile::SplatOp op) {
    e.define(op, Values(e.layoutOf(op).registerCount(), e.scalar(op.getInput())));
  });
  rules.add(+[](Emitter& e, tile::BroadcastOp op) { lowerRearrangement(e, op); });
  rules.add(+[](Emitter& e, tile::ReshapeOp op) { lowerRearrangement(e, op); });
  rules.add(+[](Emitter& e, tile::SliceOp op) { lowerRearrangement(e, op); });
  rules.add(+[](Emitter& e, tile::TransposeOp op) { lowerRearrangement(e, op); });
}

}  // namespace heddle::gpu
