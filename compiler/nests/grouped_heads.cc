#include "compiler/nests/grouped_heads.h"

#include "compiler/nests/products.h"

namespace heddle::graph {

using namespace mlir;

AttentionOp groupHeads(AttentionOp op) {
  Builder b(op.getLoc(), op.getOperation());
  SmallVector<Value> operands = op.getOperands();
  Extents shape = shapeOf(op.getType());
  const int64_t heads = std::ssize(shape) - 3;
  for (Value& operand : MutableArrayRef(operands).slice(1, 2)) operand = beforeWidening(b, operand);

  for (int64_t axis = heads; axis >= 0; --axis) {
    const int64_t group = std::gcd(repeatAlong(operands[1], axis), repeatAlong(operands[2], axis));
    const auto regroup = [&](Extents extents) {
      extents[axis] = floorDiv(extents[axis], group);
      extents.end()[-2] *= group;
      return extents;
    };
    shape = regroup(shape);
    for (auto [index, operand] : llvm::enumerate(operands)) {
      operand = index == 1 || index == 2 ? b.sliceAxis(operand, axis, 0, shape[axis], group)
                                         : b.reshape(operand, regroup(shapeOf(operand)));
    }
    if (shape[axis] != 1) break;
  }

  auto grouped = cast<AttentionOp>(b.clone(*op));
  grouped->setOperands(operands);
  grouped.getResult().setType(tensorType(shape, elementOf(op)));
  op.replaceAllUsesWith(b.reshape(grouped, shapeOf(op.getType())));
  op.erase();
  return grouped;
}

}  // namespace heddle::graph
