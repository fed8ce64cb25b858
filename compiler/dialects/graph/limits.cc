#include "compiler/dialects/graph/limits.h"

namespace heddle::graph {

using namespace mlir;

namespace {

// Far above any memory, since a broadcast may be this large and never be stored.
constexpr double kMaxCountableElements = 0x1p56;
constexpr int64_t kMaxWrittenAtoms = 4096;

/// Stops counting once `left` is below 0.
void countAtomsOff(const Expr& expr, int64_t& left) {
  for (const Term& term : expr.terms()) {
    for (const AtomRef& atom : term.atoms) {
      if (--left < 0) return;
      countAtomsOff(atom->lhs, left);
      countAtomsOff(atom->rhs, left);
    }
  }
}

}  // namespace

bool spellsOutShape(Type tensor) {
  const Extents shape = shapeOf(tensor);
  return llvm::none_of(shape, [](const Expr& extent) { return extent.range().high < 0; }) &&
         tensor == tensorType(shape, cast<ShapedType>(tensor).getElementType());
}

bool isCountable(Type tensor) {
  double elements = 1;
  for (const int64_t extent : cast<RankedTensorType>(tensor).getShape()) {
    if (ShapedType::isDynamic(extent)) continue;
    // A size below 0 has overflowed already. Zeros count as ones, since strides leave them out.
    if (extent < 0) return false;
    elements *= static_cast<double>(std::max<int64_t>(extent, 1));
  }
  return elements <= kMaxCountableElements;
}

bool isTooLong(const Expr& expr) {
  int64_t left = kMaxWrittenAtoms;
  countAtomsOff(expr, left);
  return left < 0;
}

}  // namespace heddle::graph
