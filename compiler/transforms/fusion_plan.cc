#include "compiler/transforms/fusion_plan.h"

#include "compiler/dialects/graph/hints.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace heddle::graph {

using namespace mlir;

namespace {

// Bounds on one nest's code, which is emitted once for each register of a tile or piece of a
// concat.
constexpr size_t kMaxEpilogueOps = 24;
constexpr size_t kMaxConcatPiecesWithEpilogue = 4;
constexpr int64_t kMaxInlineDepth = 32;

bool takesEpilogue(Operation* root) {
  if (isa<ConcatOp>(root)) return root->getNumOperands() <= kMaxConcatPiecesWithEpilogue;
  // The last two read back what they have written.
  return !isa<PadOp, ScatterOp, SortOp>(root);
}

bool usesSymbols(Operation* op) {
  const auto isDynamic = [](Type type) { return !cast<ShapedType>(type).hasStaticShape(); };
  return llvm::any_of(op->getOperandTypes(), isDynamic) ||
         llvm::any_of(op->getResultTypes(), isDynamic) ||
         llvm::any_of(op->getAttrDictionary(), [](NamedAttribute attribute) {
           auto dims = dyn_cast<DimsAttr>(attribute.getValue());
           return dims && !toSizes(dims.getValues());
         });
}

/// Whether results can be stored through the view as whole vectors.
bool keepsRowsTogether(View view) {
  const Extents shape = shapeOf(view->getOperand(0));
  const std::optional<Coordinates> destination = view.getDestination(indexVariables(shape));
  if (!destination) return false;
  const Expr offset = linearize(*destination, shapeOf(view->getResult(0)));
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    // A row may be cut into pieces, as when features split into heads.
    constexpr int64_t kPiece = 4;
    const Expr piece = Expr::variable(shape.size(), {0, kPiece - 1});
    const bool divides = mod(shape[axis], kPiece) == 0;
    return offset
               .with(axis, divides
                               ? indexVariable(axis, floorDiv(shape[axis], kPiece)) * kPiece + piece
                               : piece)
               .slope(shape.size()) == Expr(1);
  }
  return true;
}

/// Whether some element of the operand is read for more than one point of the iteration space.
bool readsRepeatedly(Primitive op, const Indexing& indexing, size_t operand) {
  const Expr size = sizeOf(op->getOperand(operand));
  if (isa<PadOp, ConcatOp>(*op) || size == 0) return false;
  // A look-up reads less than all of a large table, and a scatter reads each update once.
  if (isa<ScatterOp>(*op) ||
      (isa<GatherOp>(*op) && likelySize(sizeOf(op->getResult(0))) < likelySize(size)))
    return false;
  for (auto [index, factor] : llvm::enumerate(indexing.factors)) {
    if (factor.size == 1) continue;
    const bool spanned = llvm::any_of(indexing.operands[operand],
                                      [&](const Expr& at) { return at.usesVariable(index); });
    if (factor.kind == FactorKind::kWindowed || (!spanned && !isa<ReshapeOp>(*op))) return true;
  }
  return false;
}

/// Whether a nest that computes `tensor` itself might read the memory of `stored`.
bool mayInline(Value tensor, Value stored) {
  while (auto reshape = stored.getDefiningOp<ReshapeOp>()) stored = reshape.getInput();
  SetVector<Value> reached;
  reached.insert(tensor);
  for (size_t i = 0; i < reached.size() && i < kMaxInlineDepth; ++i) {
    if (Operation* op = reached[i].getDefiningOp(); op != nullptr && isInlinable(op))
      reached.insert_range(op->getOperands());
  }
  return reached.contains(stored);
}

/// Whether computing it twice costs less than storing it.
bool isCheap(Operation* op) {
  auto map = dyn_cast<MapOp>(op);
  if (!map) return isa<View, IotaOp>(op);
  constexpr int64_t kMaxCheapOps = 3;
  int64_t count = 0;
  for (Operation& scalar : map.getBody().front().without_terminator()) {
    if (isa<math::MathDialect>(scalar.getDialect())) return false;
    count += scalar.getNumOperands() > 0 ? 1 : 0;
  }
  return count <= kMaxCheapOps && map.getNumOperands() == 1;
}

}  // namespace

bool isInlinable(Operation* op) { return isa<MapOp, IotaOp, GatherOp, View>(op); }

FusionPlan::FusionPlan(Block& block, ConstantAnalysis& constants, bool merge)
    : block_(block), constants_(constants) {
  if (merge) {
    growEpilogues();
    trimEpilogues();
    placeTheRest();
    return;
  }
  for (Operation& op : block) {
    if (runs(&op) && !isa<ReshapeOp>(op)) startGroup(&op);
  }
}

bool FusionPlan::runs(Operation* op) {
  return isa<Primitive>(op) && !constants_.isFolded(op->getResult(0));
}

void FusionPlan::startGroup(Operation* root) {
  membership_[root] = {groups_.size(), root};
  groups_.push_back({{root}});
}

void FusionPlan::growEpilogues() {
  int64_t now = 0;
  // Symbols are bound and constrained by effects, so nothing that uses one may move above those.
  int64_t lastEffect = 0;
  for (Operation& op : block_) {
    int64_t readyAt = ++now;
    if (isa<ConstantOp, PinOp>(op) || (isa<Primitive>(op) && !runs(&op))) continue;
    if (!isa<Primitive>(op)) {
      if (!isa<ReadOp, WriteOp, SizesOp, CheckOp>(op)) lastEffect = now;
    } else {
      int64_t operandsAt = usesSymbols(&op) ? lastEffect : 0;
      for (const Value operand : op.getOperands())
        operandsAt = std::max(operandsAt, readyAt_.lookup(operand));
      if (tryJoin(&op, operandsAt) || (isInlinable(&op) && !op.hasAttr(kNestSource))) {
        readyAt = operandsAt;
      } else {
        startGroup(&op);
      }
    }
    for (const Value result : op.getResults()) readyAt_[result] = readyAt;
  }
}

bool FusionPlan::tryJoin(Operation* op, int64_t readyAt) {
  auto view = dyn_cast<View>(op);
  if (!isa<MapOp, PadOp>(op) && !view) return false;
  std::optional<Membership> joined;
  for (const Value operand : op->getOperands()) {
    if (readyAt_.lookup(operand) < readyAt) continue;
    // What is ready last must come straight from the nest, all of it in one frame.
    const auto found = membership_.find(operand.getDefiningOp());
    if (found == membership_.end() || isa<PadOp>(found->first) ||
        (joined && joined->frame != found->second.frame))
      return false;
    joined = found->second;
  }
  if (!joined) return false;
  auto& members = groups_[joined->group].members;
  if (!takesEpilogue(members.front()) || members.size() >= kMaxEpilogueOps) return false;
  if (view && !keepsRowsTogether(view)) return false;
  members.push_back(op);
  membership_[op] = {joined->group, view ? op : joined->frame};
  return true;
}

/// Hands trailing views to their readers, where that saves a store or costs nothing.
void FusionPlan::trimEpilogues() {
  for (auto [index, group] : llvm::enumerate(groups_)) {
    const auto isMember = [&](Operation* op) {
      const auto found = membership_.find(op);
      return found != membership_.end() && found->second.group == index;
    };
    for (size_t i = group.members.size() - 1; i > 0; --i) {
      Operation* op = group.members[i];
      if (!isa<View>(op) || llvm::any_of(op->getUsers(), isMember)) continue;
      if (!isa<ReshapeOp>(op) && op->getOperand(0).hasOneUse()) continue;
      membership_.erase(op);
      group.members.erase(group.members.begin() + i);
    }
  }
}

void FusionPlan::placeTheRest() {
  DenseMap<Operation*, Demand> demands;
  DenseMap<Operation*, int64_t> depths;
  for (Operation& op : llvm::reverse(block_)) {
    if (!runs(&op)) continue;
    Demand demand = std::move(demands[&op]);
    if (!membership_.contains(&op)) {
      demand.stored |= llvm::any_of(op.getUsers(), [&](Operation* user) {
        return user->getBlock() != &block_ || !isa<Primitive>(user);
      });
      const bool passesOn = isa<View, IotaOp>(op);
      const bool wasteful = demand.repeated || (demand.roots.size() > 1 && !isCheap(&op));
      if (isa<ReshapeOp>(op) && demand.stored) {
        // It stays outside, as another name for its stored input.
        if (Operation* producer = op.getOperand(0).getDefiningOp()) demands[producer].stored = true;
        inlined_.insert(&op);
        continue;
      }
      if (demand.stored || (wasteful && !passesOn) || depths[&op] >= kMaxInlineDepth) {
        startGroup(&op);
      } else {
        inlined_.insert(&op);
      }
    }
    if (const auto found = membership_.find(&op); found != membership_.end()) {
      demand = {false, false, {groups_[found->second.group].members.front()}};
      depths[&op] = 0;
    }

    // Updates that are made from the base are made first, so that it can change in place.
    if (auto scatter = dyn_cast<ScatterOp>(op)) {
      for (const Value operand : op.getOperands().drop_front()) {
        Operation* producer = beforeBroadcast(operand).getDefiningOp();
        if (producer != nullptr && mayInline(operand, scatter.getBase()))
          demands[producer].stored = true;
      }
    }
    auto primitive = cast<Primitive>(op);
    const Indexing indexing = primitive.getIndexing();
    for (OpOperand& operand : op.getOpOperands()) {
      Operation* producer = operand.get().getDefiningOp();
      if (producer == nullptr) continue;
      Demand& asked = demands[producer];
      const size_t index = operand.getOperandNumber();
      asked.stored |= primitive.needsStored(index);
      asked.repeated |= demand.repeated || readsRepeatedly(primitive, indexing, index);
      // A view or gather reads at other places than its siblings do, as if it were another nest.
      if (isa<View, GatherOp>(op)) asked.roots.insert(demand.roots.size() > 1 ? producer : &op);
      if (!isa<View, GatherOp>(op) || demand.roots.size() > 1)
        asked.roots.insert(demand.roots.begin(), demand.roots.end());
      const int64_t depth = depths[&op] + 1;
      depths[producer] = std::max(depths[producer], depth);
    }
  }
}

}  // namespace heddle::graph
