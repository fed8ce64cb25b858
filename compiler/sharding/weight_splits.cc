#include "compiler/sharding/weight_splits.h"

#include <set>

#include "compiler/constants/constants.h"
#include "compiler/nests/products.h"

namespace heddle::sharding {

using namespace mlir;
using namespace graph;

namespace {

State beforeTranspose(Value weights, State state) {
  auto transpose = weights.getDefiningOp<TransposeOp>();
  return transpose && state >= 0 ? static_cast<State>(transpose.getPermutation()[state]) : state;
}

}  // namespace

WeightSplits::WeightSplits(Operation* program, int axes) {
  ConstantAnalysis constants;
  std::set<size_t> multiplied;
  program->walk([&](ContractOp op) {
    if (constants.isKnown(op.getRhs())) multiplied.insert(sourceOf(op.getRhs()));
  });
  program->walk([&](GatherOp op) {
    if (!constants.isKnown(op.getSource()) || !multiplied.contains(sourceOf(op.getSource())))
      return;
    for (int axis = 0; axis < axes; ++axis)
      decide(op.getSource(), axis, static_cast<State>(op.getAxes().front()));
  });
}

bool WeightSplits::contradicts(Value weights, int axis, State state) {
  const auto known = states_.find({sourceOf(weights), axis});
  return known != states_.end() && known->second != beforeTranspose(weights, state);
}

void WeightSplits::decide(Value weights, int axis, State state) {
  states_.try_emplace({sourceOf(weights), axis}, beforeTranspose(weights, state));
}

size_t WeightSplits::sourceOf(Value weights) { return recipes_.numberOf(beneathDecoding(weights)); }

}  // namespace heddle::sharding
