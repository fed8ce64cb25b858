// Exporters of channels-first models put transposes around every convolution. The operations in
// between work in any order of axes, so each connected region of them takes the order that its
// neighbours are stored in, and the transposes cancel.

#include <set>

#include "compiler/constants/constants.h"
#include "compiler/dialects/graph/builder.h"
#include "compiler/transforms/named_pass.h"
#include "compiler/transforms/outline.h"
#include "compiler/transforms/passes.h"
#include "llvm/ADT/EquivalenceClasses.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace heddle::graph {

using namespace mlir;

namespace {

/// A region's axes, from the outermost in memory.
using Order = SmallVector<int64_t>;

// Moving whole rows about costs this much of what moving single elements does.
constexpr double kOuterCost = 0.05;

/// Where a region meets a tensor that keeps its layout.
struct Edge {
  /// Of the axes that are longer than 1.
  Order stored;
  double elements;

  double cost(ArrayRef<int64_t> order) const {
    const auto kept = llvm::filter_to_vector(
        order, [&](int64_t axis) { return llvm::is_contained(stored, axis); });
    return kept == stored ? 0 : elements * (kept.back() == stored.back() ? kOuterCost : 1);
  }
};

/// `offset` places the element of `shape` whose coordinates are the variables.
Edge edgeAt(const Expr& offset, ArrayRef<Expr> shape) {
  SmallVector<std::pair<int64_t, int64_t>> strides;
  double elements = 1;
  for (auto [axis, extent] : llvm::enumerate(shape)) {
    if (extent == 1 || !offset.usesVariable(axis)) continue;
    const Expr first = offset.substitute([&](const Atom& leaf) -> std::optional<Expr> {
      if (leaf.kind == Atom::Kind::kSymbol) return likelySize(Expr::symbol(leaf.id));
      return std::cmp_equal(leaf.id, axis) ? std::nullopt : std::optional<Expr>(0);
    });
    strides.emplace_back(-std::abs((first.with(axis, 1) - first.with(axis, 0)).constant()), axis);
    elements *= likelySize(extent);
  }
  llvm::sort(strides);
  return {llvm::to_vector(llvm::make_second_range(strides)), elements};
}

class FreeRegion {
 public:
  /// The `undecided` operations, this region's among them, will follow their neighbours.
  FreeRegion(ArrayRef<Operation*> ops, const DenseSet<Operation*>& undecided,
             ConstantAnalysis& constants)
      : ops_(ops), undecided_(undecided), constants_(constants) {
    SetVector<Value> inputs;
    for (Operation* op : ops_) {
      inputs.insert_range(op->getOperands());
      const Extents shape = shapeOf(op->getResult(0));
      addReaders(op->getResult(0), indexVariables(shape), shape);
    }
    llvm::for_each(inputs, [&](Value input) { addInput(input); });
  }

  /// Nothing if the present one is as good.
  std::optional<Order> betterOrder() const {
    const Order present = llvm::to_vector(llvm::seq(rankOf(ops_.front()->getResult(0))));
    if (present.size() < 2) return std::nullopt;
    std::set<Order> candidates;
    for (const Edge& edge : edges_) {
      Order order = llvm::filter_to_vector(
          present, [&](int64_t axis) { return !llvm::is_contained(edge.stored, axis); });
      order.append(edge.stored);
      candidates.insert(order);
    }
    // Only a gain in the innermost axis is sure enough.
    double least = costOf(present) * (1 - 2 * kOuterCost);
    std::optional<Order> best;
    for (const Order& order : candidates) {
      if (order.back() != present.back() && costOf(order) < least)
        std::tie(least, best) = std::pair(costOf(order), order);
    }
    return best;
  }

  /// Each operation changes in place, between transposes that simplifying then cancels.
  void reorder(ArrayRef<int64_t> order) {
    const Order inverse = invertPermutationVector(order);
    for (Operation* op : ops_) {
      Builder builder(op->getLoc(), op);
      for (OpOperand& operand : op->getOpOperands())
        operand.set(transposed(builder, operand.get(), order));
      reorderAttributes(builder, op, order, inverse);
      Value result = op->getResult(0);
      result.setType(tensorType(applyPermutation(shapeOf(result), order), elementOf(result)));
      builder.setInsertionPointAfter(op);
      const Value restored = TransposeOp::create(
          builder, tensorType(applyPermutation(shapeOf(result), inverse), elementOf(result)),
          result, inverse);
      result.replaceAllUsesExcept(restored, restored.getDefiningOp());
    }
  }

 private:
  double costOf(ArrayRef<int64_t> order) const {
    double total = 0;
    for (const Edge& edge : edges_) total += edge.cost(order);
    return total;
  }

  void addInput(Value tensor) {
    if (constants_.isKnown(tensor)) return;
    const Extents shape = shapeOf(tensor);
    Coordinates position = indexVariables(shape);
    while (!undecided_.contains(tensor.getDefiningOp())) {
      auto view = tensor.getDefiningOp<View>();
      if (!view) return edges_.push_back(edgeAt(linearize(position, shapeOf(tensor)), shape));
      position = view.getIndexing().positionIn(0, position);
      tensor = view->getOperand(0);
    }
  }

  /// `tensor` holds, at `position`, an element of a result of that `shape`.
  void addReaders(Value tensor, ArrayRef<Expr> position, ArrayRef<Expr> shape) {
    bool isRead = false;
    for (Operation* user : tensor.getUsers()) {
      if (isa<TransposeOp, ReshapeOp>(user)) {
        addReaders(user->getResult(0), *cast<View>(user).getDestination(position), shape);
      } else {
        isRead |= !undecided_.contains(user);
      }
    }
    if (isRead) edges_.push_back(edgeAt(linearize(position, shapeOf(tensor)), shape));
  }

  static Value transposed(Builder& builder, Value tensor, ArrayRef<int64_t> order) {
    if (auto broadcast = tensor.getDefiningOp<BroadcastOp>()) {
      return builder.broadcast(transposed(builder, broadcast.getInput(), order),
                               applyPermutation(shapeOf(tensor), order));
    }
    auto earlier = tensor.getDefiningOp<TransposeOp>();
    if (!earlier) return builder.transpose(tensor, order);
    return builder.transpose(earlier.getInput(), applyPermutation(earlier.getPermutation(), order));
  }

  static void reorderAttributes(Builder& builder, Operation* op, ArrayRef<int64_t> order,
                                ArrayRef<int64_t> inverse) {
    if (auto concat = dyn_cast<ConcatOp>(op)) return concat.setAxis(inverse[concat.getAxis()]);
    if (auto reduce = dyn_cast<ReduceOp>(op)) {
      auto axes =
          llvm::map_to_vector(reduce.getAxes(), [&](int64_t axis) { return inverse[axis]; });
      llvm::sort(axes);
      return reduce.setAxes(axes);
    }
    if (auto gather = dyn_cast<GatherOp>(op)) {
      auto indices = llvm::map_to_vector(
          llvm::zip_equal(gather.getAxes(), gather.getIndices()), [&](auto pair) {
            return std::pair(inverse[std::get<0>(pair)], Value(std::get<1>(pair)));
          });
      llvm::sort(indices, llvm::less_first());
      gather.setAxes(llvm::to_vector(llvm::make_first_range(indices)));
      return gather.getIndicesMutable().assign(llvm::to_vector(llvm::make_second_range(indices)));
    }
    // The lists of a pad, a slice and a pool have one entry for each axis.
    for (const NamedAttribute attribute : op->getAttrDictionary()) {
      if (auto dims = dyn_cast<DimsAttr>(attribute.getValue())) {
        op->setAttr(attribute.getName(), builder.dims(applyPermutation(dims.getValues(), order)));
      } else if (auto list = dyn_cast<DenseI64ArrayAttr>(attribute.getValue())) {
        op->setAttr(attribute.getName(),
                    builder.getDenseI64ArrayAttr(applyPermutation(list.asArrayRef(), order)));
      }
    }
  }

  ArrayRef<Operation*> ops_;
  const DenseSet<Operation*>& undecided_;
  ConstantAnalysis& constants_;
  SmallVector<Edge> edges_;
};

bool isTransposed(Value tensor) {
  while (auto reshape = tensor.getDefiningOp<ReshapeOp>()) tensor = reshape.getInput();
  return tensor.getDefiningOp<TransposeOp>();
}

void chooseLayouts(Block& block) {
  if (block.getOps<TransposeOp>().empty()) return;
  ConstantAnalysis constants;
  llvm::EquivalenceClasses<Operation*> connected;
  SmallVector<Operation*> free;
  for (Operation& op : block) {
    if (!isa<MapOp, ReduceOp, PoolOp, PadOp, SliceOp, GatherOp, ConcatOp>(op) ||
        constants.isKnown(op.getResult(0)))
      continue;
    // A part of a table or a cache is its reader's business.
    if (isa<SliceOp, GatherOp>(op) && !connected.contains(op.getOperand(0).getDefiningOp()) &&
        !isTransposed(op.getOperand(0)))
      continue;
    free.push_back(&op);
    connected.insert(&op);
    for (const Value operand : op.getOperands()) {
      if (connected.contains(operand.getDefiningOp()))
        connected.unionSets(&op, operand.getDefiningOp());
    }
  }
  llvm::MapVector<Operation*, SmallVector<Operation*>> regions;
  for (Operation* op : free) regions[connected.getLeaderValue(op)].push_back(op);
  DenseSet<Operation*> undecided(free.begin(), free.end());
  for (const auto& [leader, ops] : regions) {
    FreeRegion region(ops, undecided, constants);
    if (const std::optional<Order> order = region.betterOrder()) region.reorder(*order);
    for (Operation* op : ops) undecided.erase(op);
  }
  eraseDeadOps(block);
}

struct ChooseLayoutsPass : NamedPass<ChooseLayoutsPass> {
  static constexpr StringRef kName = "graph-choose-layouts";
  static constexpr StringRef kSummary = "Order each region's axes so that its transposes cancel";

  void runOnOperation() override {
    for (Block* block : programBlocks(getOperation())) chooseLayouts(*block);
  }
};

}  // namespace

std::unique_ptr<Pass> createChooseLayoutsPass() { return std::make_unique<ChooseLayoutsPass>(); }

}  // namespace heddle::graph
