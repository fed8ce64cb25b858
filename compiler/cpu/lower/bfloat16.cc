#include "compiler/cpu/lower/bfloat16.h"

#include "compiler/nests/scalar_math.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/TypeUtilities.h"

namespace heddle::cpu {

using namespace mlir;
using graph::Scalar;

namespace {

bool holdsBfloat16(Type type) { return getElementTypeOrSelf(type).isBF16(); }

Scalar widened(Scalar x) {
  Builder& types = x.builder();
  return (x.bitcast(types.getI16Type()).toUnsigned(types.getI32Type()) << 16)
      .bitcast(types.getF32Type());
}

/// To nearest even. A NaN stays one.
Scalar narrowed(Scalar x) {
  Builder& types = x.builder();
  x = x.to(types.getF32Type());
  const Scalar bits = x.bitcast(types.getI32Type());
  const Scalar rounded =
      select(x != x, bits | 0x400000,
             bits + 0x7fff + ((bits >> 16) & 1));  // NOLINT(misc-redundant-expression)
  return (rounded >> 16).to(types.getI16Type()).bitcast(types.getBF16Type());
}

void computeInFloat32(Operation* op) {
  ImplicitLocOpBuilder builder(op->getLoc(), op);
  SmallVector<Scalar> operands;
  for (const Value value : op->getOperands()) {
    const Scalar operand(builder, value);
    operands.push_back(operand.element().isBF16() ? widened(operand) : operand);
  }
  const Type element = getElementTypeOrSelf(op->getResult(0));
  const Type wide = element.isBF16() ? builder.getF32Type() : element;
  const Scalar result = isa<arith::ExtFOp, arith::TruncFOp>(op) ? operands[0].to(wide)
                                                                : graph::repeat(op, operands, wide);
  op->getResult(0).replaceAllUsesWith(element.isBF16() ? narrowed(result) : result);
  op->erase();
}

void holdAsIntegers(ModuleOp kernels) {
  const Type bits = IntegerType::get(kernels.getContext(), 16);
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](BFloat16Type) { return bits; });
  replacer.addReplacement([&](FloatAttr number) -> Attribute {
    if (!number.getType().isBF16()) return number;
    return IntegerAttr::get(bits, number.getValue().bitcastToAPInt());
  });
  replacer.addReplacement([&](DenseElementsAttr numbers) -> Attribute {
    return numbers.getElementType().isBF16() ? numbers.bitcast(bits) : numbers;
  });
  replacer.recursivelyReplaceElementsIn(kernels, /*replaceAttrs=*/true, /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
}

}  // namespace

void eraseBfloat16(ModuleOp kernels) {
  bool isUsed = false;
  SmallVector<Operation*> arithmetic;
  SmallVector<std::pair<OpOperand*, Type>> multiplied;
  kernels.walk([&](Operation* op) {
    if (llvm::none_of(op->getOperandTypes(), holdsBfloat16) &&
        llvm::none_of(op->getResultTypes(), holdsBfloat16))
      return;
    isUsed = true;
    if (op->hasTrait<OpTrait::Elementwise>() && !isa<arith::SelectOp, arith::BitcastOp>(op))
      arithmetic.push_back(op);
    for (OpOperand& operand : op->getOpOperands()) {
      if (isa<LLVM::CallIntrinsicOp>(op) && holdsBfloat16(operand.get().getType()))
        multiplied.emplace_back(&operand, operand.get().getType());
    }
  });
  llvm::for_each(arithmetic, computeInFloat32);
  if (isUsed) holdAsIntegers(kernels);
  // Only a dot instruction's operands keep the type.
  for (auto [operand, type] : multiplied) {
    OpBuilder builder(operand->getOwner());
    operand->set(LLVM::BitcastOp::create(builder, kernels.getLoc(), type, operand->get()));
  }
}

}  // namespace heddle::cpu
