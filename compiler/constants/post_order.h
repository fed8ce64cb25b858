// Walks a value's producers without recursion, since models can be very deep.
#pragma once

#include "llvm/ADT/DenseMap.h"
#include "mlir/IR/Operation.h"

namespace heddle::graph {

/// Fills `memo[root]` with `compute(value, results for its operands)`. The operands of a value for
/// which `descend` is false are not visited, and `compute` gets none.
template <typename T, typename Descend, typename Compute>
T computeBottomUp(mlir::Value root, llvm::DenseMap<mlir::Value, T>& memo, Descend descend,
                  Compute compute) {
  llvm::SmallVector<mlir::Value> pending = {root};
  while (!pending.empty()) {
    const mlir::Value value = pending.back();
    if (memo.contains(value)) {
      pending.pop_back();
      continue;
    }
    llvm::SmallVector<T, 2> operands;
    if (value.getDefiningOp() != nullptr && descend(value)) {
      for (const mlir::Value operand : value.getDefiningOp()->getOperands()) {
        if (auto found = memo.find(operand); found != memo.end()) {
          operands.push_back(found->second);
        } else {
          pending.push_back(operand);
        }
      }
    }
    if (pending.back() == value) memo[value] = compute(value, llvm::ArrayRef<T>(operands));
  }
  return memo[root];
}

}  // namespace heddle::graph
