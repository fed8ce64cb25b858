#include "compiler/gpu/kernels/planes.h"

#include <limits>

#include "mlir/IR/TypeUtilities.h"

namespace heddle::gpu {

using namespace mlir;
using graph::Scalar;

namespace {

Scalar truncated(Scalar x) {
  const Scalar nearest = x.to(x.builder().getBF16Type());
  if (auto op = nearest.value().getDefiningOp<arith::TruncFOp>())
    op.setRoundingmode(arith::RoundingMode::toward_zero);
  return nearest;
}

}  // namespace

std::array<Scalar, kPlanes> planesOf(Scalar x) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  const auto take = [&] {
    const Scalar plane = truncated(
        x.apply<arith::MaxNumFOp>(x.like(-kLargest)).apply<arith::MinNumFOp>(x.like(kLargest)));
    x = x - plane.to(x.element());
    return plane;
  };
  return {take(), take(), truncated(x)};
}

SmallVector<std::pair<int64_t, int64_t>> planeProducts(int64_t rightPlanes) {
  SmallVector<std::pair<int64_t, int64_t>> products;
  for (int64_t order = kPlanes - 1; order >= 0; --order) {
    for (int64_t right = 0; right <= order && right < rightPlanes; ++right)
      products.emplace_back(order - right, right);
  }
  return products;
}

void expandTruncations(Operation* kernel) {
  kernel->walk([](arith::TruncFOp op) {
    if (op.getRoundingmode() != arith::RoundingMode::toward_zero ||
        !getElementTypeOrSelf(op.getIn()).isF32() || !getElementTypeOrSelf(op.getType()).isBF16())
      return;
    ImplicitLocOpBuilder builder(op.getLoc(), op);
    const Scalar bits = Scalar(builder, op.getIn()).bitcast(builder.getI32Type());
    for (Operation* user : op->getUsers()) {
      if (isa<arith::ExtFOp>(user) && user->getResult(0).getType() == op.getIn().getType())
        user->replaceAllUsesWith(
            ValueRange((bits & 0xffff0000).bitcast(builder.getF32Type()).value()));
    }
    const Scalar half = bits.apply<arith::ShRUIOp>(bits.like(16)).to(builder.getI16Type());
    const Value narrow = arith::BitcastOp::create(builder, op.getType(), half.value());
    narrow.getDefiningOp()->setDiscardableAttrs(op->getDiscardableAttrDictionary());
    op.replaceAllUsesWith(narrow);
    op.erase();
  });
}

}  // namespace heddle::gpu
