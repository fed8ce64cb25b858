#include "compiler/operators/base/types.h"

namespace heddle::ops {

std::string TypeSet::str() const {
  std::vector<std::string_view> names;
  for (int i = 0; i < kElementTypeCount; ++i) {
    const auto type = static_cast<ElementType>(i);
    if (contains(type)) names.push_back(nameOf(type));
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

mlir::Type storageType(mlir::MLIRContext* context, ElementType type) {
  mlir::Builder types(context);
  switch (type) {
    case kBool:
      return types.getI1Type();
    case kFloat16:
      return types.getF16Type();
    case kBFloat16:
      return types.getBF16Type();
    case kFloat32:
    case kComplex64:
      return types.getF32Type();
    case kFloat64:
    case kComplex128:
      return types.getF64Type();
    case kString:
      return types.getI32Type();
    default:
      return types.getIntegerType(std::max(bitsOf(type), 8));
  }
}

Scalar convert(Scalar stored, ElementType from, mlir::Type to) {
  return kUnsigned.contains(from) ? stored.toUnsigned(to) : stored.to(to);
}

Scalar widenFloat(Scalar stored) {
  const bool isNarrow = stored.element().isF16() || stored.element().isBF16();
  return isNarrow ? stored.to(stored.builder().getF32Type()) : stored;
}

Value widened(Builder& b, Value tensor) { return b.map(tensor, widenFloat); }

Value flipUnsigned(Builder& b, Value tensor, ElementType type) {
  if (!kUnsigned.contains(type)) return tensor;
  return b.map(tensor, [&](Scalar x) { return x ^ llvm::minIntN(bitsOf(type)); });
}

Interval rangeOf(ElementType type) {
  const int bits = bitsOf(type);
  if (kUnsigned.contains(type) || type == kUInt4) return {0, llvm::maxIntN(std::min(bits + 1, 64))};
  return {llvm::minIntN(bits), llvm::maxIntN(bits)};
}

}  // namespace heddle::ops
