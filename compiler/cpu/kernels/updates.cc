// Makes the next values of a function's variables in one pass, and in the memory of the last.

#include "compiler/cpu/kernels/passes.h"
#include "compiler/dialects/cpu/dialect.h"
#include "compiler/dialects/graph/builder.h"
#include "compiler/dialects/graph/hints.h"
#include "compiler/nests/index_builder.h"
#include "compiler/nests/stage.h"
#include "compiler/transforms/named_pass.h"
#include "llvm/ADT/SetVector.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

Value beforeReshapes(Value tensor) {
  while (auto reshape = tensor.getDefiningOp<ReshapeOp>()) tensor = reshape.getInput();
  return tensor;
}

/// Calls `visit` with each result that replaces an argument, and with that argument.
void forEachUpdate(func::FuncOp function, function_ref<void(Value next, Value old)> visit) {
  for (OpOperand& result : function.front().getTerminator()->getOpOperands()) {
    if (auto old = function.getResultAttrOfType<IntegerAttr>(result.getOperandNumber(), kReplaces))
      visit(beforeReshapes(result.get()), function.getArgument(old.getInt()));
  }
}

/// `tensor` and what maps make it from, the nearest first.
SetVector<Value> termsOf(Value tensor) {
  constexpr size_t kMostTerms = 48;
  SetVector<Value> terms;
  terms.insert(tensor);
  for (size_t i = 0; i < terms.size() && terms.size() < kMostTerms; ++i) {
    auto map = terms[i].getDefiningOp<MapOp>();
    if (!map) continue;
    for (const Value operand : map.getInputs()) {
      if (!operand.getDefiningOp<BroadcastOp>()) terms.insert(operand);
    }
  }
  return terms;
}

/// A nest has one source, which an optimizer's moments and weight have in their gradient.
struct JoinUpdatesPass : NamedPass<JoinUpdatesPass> {
  static constexpr StringRef kName = "cpu-join-updates";
  static constexpr StringRef kSummary = "Give updates that read each other one source";

  void runOnOperation() override {
    SetVector<Value> updates;
    forEachUpdate(getOperation(), [&](Value next, Value) {
      if (next.getDefiningOp<MapOp>()) updates.insert(next);
    });
    auto sorted = llvm::to_vector(updates);
    llvm::sort(sorted, [](Value a, Value b) {
      return b.getDefiningOp()->isBeforeInBlock(a.getDefiningOp());
    });
    DenseSet<Value> joined;
    for (const Value last : sorted) {
      if (joined.contains(last)) continue;
      const SetVector<Value> terms = termsOf(last);
      SetVector<Value> common = terms;
      for (const Value other : llvm::drop_begin(terms)) {
        if (updates.contains(other) && joined.insert(other).second)
          common.remove_if([own = termsOf(other)](Value term) { return !own.contains(term); });
      }
      if (!common.empty() && common.front() != last) startNestAt(common.front(), terms);
    }
  }

  static void startNestAt(Value source, const SetVector<Value>& terms) {
    const auto isTerm = [&](OpOperand& use) {
      return isa<MapOp>(use.getOwner()) && terms.contains(use.getOwner()->getResult(0));
    };
    Operation* first = nullptr;
    for (OpOperand& use : llvm::make_filter_range(source.getUses(), isTerm)) {
      if (first == nullptr || use.getOwner()->isBeforeInBlock(first)) first = use.getOwner();
    }
    if (first == nullptr) return;
    graph::Builder b(first->getLoc(), first);
    OperationState state(b.getLoc(), MapOp::getOperationName(), source, source.getType(),
                         NamedAttribute(kNestSource, b.getUnitAttr()));
    state.addRegion();
    Operation* root = b.insert(Operation::create(state));
    Block* body = b.createBlock(&root->getRegion(0));
    YieldOp::create(b, body->addArgument(elementOf(source), b.getLoc()));
    source.replaceUsesWithIf(root->getResult(0), [&](OpOperand& use) {
      return use.getOwner() != root && (isTerm(use) || isa<func::ReturnOp>(use.getOwner()));
    });
  }
};

/// Whether the stage's nest can finish each element just once. Others let their last tiles overlap.
bool finishesOnce(const Stage& stage) {
  if (!cast<ShapedType>(stage.source().getType()).hasStaticShape() ||
      !stage.fusion().getOps<PadOp>().empty())
    return false;
  if (auto gemm = dyn_cast_or_null<GemmOp>(stage.anchor())) return gemm.getStrides().empty();
  return stage.anchor() == nullptr && stage.fusion().getOps<TransposeOp>().empty() &&
         !elementOf(stage.source()).isInteger(8);
}

/// Whether the stage reads `argument` only where it is about to store `output`.
bool readsInStep(const Stage& stage, Value argument, Value output) {
  const Extents shape = shapeOf(stage.source());
  const Indexing indexing =
      stage.anchor() != nullptr ? cast<Primitive>(stage.anchor()).getIndexing() : Indexing(shape);
  Coordinates factors;
  for (const Factor& factor : indexing.factors)
    factors.push_back(indexVariable(kLane + 1 + factors.size(), factor.size));
  const ArrayRef<Expr> position = ArrayRef(factors).take_front(shape.size());
  SmallVector<Access> accesses;
  stage.traceAnchor(factors, accesses);
  if (stage.anchor() != nullptr && std::ranges::count(accesses, argument, &Access::tensor) != 0)
    return false;
  stage.traceEpilogue(position, accesses);
  const Expr stored = linearize(stage.placements(position).at(output), shapeOf(output));
  return llvm::all_of(accesses, [&](const Access& access) {
    return access.tensor != argument || linearize(access.position, shapeOf(argument)) == stored;
  });
}

struct OverwritePass : NamedPass<OverwritePass> {
  static constexpr StringRef kName = "cpu-overwrite";
  static constexpr StringRef kSummary = "Let fusions write variables over their last values";

  void runOnOperation() override {
    forEachUpdate(getOperation(), [&](Value next, Value old) {
      auto fusion = next.getDefiningOp<FusionOp>();
      if (!fusion || elementOf(next) != elementOf(old) || sizeOf(next) != sizeOf(old)) return;
      const Stage stage(fusion);
      if (!finishesOnce(stage)) return;
      const unsigned result = cast<OpResult>(next).getResultNumber();
      SmallVector<int64_t> inputs(fusion.getNumResults(), -1);
      if (auto earlier = fusion->getAttrOfType<DenseI64ArrayAttr>(kOverwrites))
        inputs.assign(earlier.asArrayRef().begin(), earlier.asArrayRef().end());
      for (auto [index, input] : llvm::enumerate(fusion.getInputs())) {
        if (beforeReshapes(input) != old ||
            !readsInStep(stage, fusion.getBody().getArgument(index), stage.outputs()[result]))
          continue;
        inputs[result] = static_cast<int64_t>(index);
        fusion->setAttr(kOverwrites, DenseI64ArrayAttr::get(&getContext(), inputs));
      }
    });
  }
};

}  // namespace

std::unique_ptr<Pass> createJoinUpdatesPass() { return std::make_unique<JoinUpdatesPass>(); }
std::unique_ptr<Pass> createOverwritePass() { return std::make_unique<OverwritePass>(); }

}  // namespace heddle::cpu
