// Stores some values of a long computation on constants. Folding is lazy, so each reader analyses
// and computes its constant from the start: quadratic work, if they lie along one chain.

#include "compiler/constants/constants.h"
#include "compiler/dialects/graph/builder.h"
#include "compiler/transforms/named_pass.h"
#include "compiler/transforms/passes.h"
#include "mlir/IR/Iterators.h"

namespace heddle::graph {

using namespace mlir;

namespace {

// Far more operations than decode any stored weights, which must stay lazy and narrow.
constexpr int64_t kOpsBeforeFirstCut = 64;
// Past the first cut there is no encoding to lose, and only memory speaks against the next.
constexpr int64_t kOpsBetweenCuts = 8;

struct CutConstantChainsPass : NamedPass<CutConstantChainsPass> {
  static constexpr StringRef kName = "graph-cut-constant-chains";
  static constexpr StringRef kSummary = "Store shared constants that take long to compute";

  void runOnOperation() override {
    ConstantAnalysis constants;
    // Whether several readers would each compute it. What is not folded cannot be stored itself.
    const auto isShared = [&](Value value) {
      if (!value.hasOneUse()) return !value.use_empty();
      auto user = dyn_cast<Primitive>(*value.user_begin());
      return user && constants.isKnown(user->getResult(0)) &&
             !constants.isFolded(user->getResult(0));
    };
    DenseMap<Value, int64_t> opsBehind;
    getOperation().walk([&](Primitive op) {
      const Value value = op->getResult(0);
      if (!constants.isKnown(value)) return;
      int64_t ops = 1;
      for (const Value operand : op->getOperands()) ops += opsBehind.lookup(operand);
      opsBehind[value] = std::min(ops, kOpsBeforeFirstCut);
      if (ops < kOpsBeforeFirstCut || !constants.isFolded(value) || !isShared(value)) return;

      const HostTensor tensor = evaluate(value);
      const Value stored = graph::Builder(op.getLoc(), op.getOperation())
                               .constant(tensor.type.getShape(), elementOf(value), tensor.bytes);
      op->getResult(0).replaceAllUsesWith(stored);
      opsBehind[stored] = kOpsBeforeFirstCut - kOpsBetweenCuts;
    });
    // Only now, since the analysis remembers values by their addresses.
    getOperation().walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation* op) {
      if (op->use_empty() && op->getNumResults() == 1 && opsBehind.contains(op->getResult(0)))
        op->erase();
    });
  }
};

}  // namespace

std::unique_ptr<Pass> createCutConstantChainsPass() {
  return std::make_unique<CutConstantChainsPass>();
}

}  // namespace heddle::graph
