// Pipelines: cuts a function into stages, and its batch into parts that flow through them.

#include "compiler/sharding/blocks.h"
#include "compiler/sharding/passes.h"
#include "compiler/transforms/outline.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace heddle::sharding {

using namespace mlir;
using namespace graph;
using namespace spmd;

namespace {

/// The same layout on one slice of its mesh, if that is the pipeline's.
Result<Attribute> moveToStage(Attribute attribute, const Mesh& pipeline, int stageAxis, int stage) {
  Layout layout = cast<LayoutAttr>(attribute).getValue();
  if (layout.mesh != pipeline) return attribute;
  if (usesAxis(layout, stageAxis)) {
    return invalidArgument("the layout {} uses the axis that cuts the model into stages",
                           layout.spec());
  }
  const auto renumber = [&](Layout::Axes& axes) {
    for (int& axis : axes) axis -= axis > stageAxis ? 1 : 0;
  };
  llvm::for_each(layout.dims, renumber);
  renumber(layout.sumAxes);
  layout.mesh = pipeline.slice(stageAxis, stage);
  return Attribute(LayoutAttr::get(attribute.getContext(), layout));
}

double timeWithin(Operation* root, const DenseSet<Value>& weights, const Machine& machine) {
  double time = 0;
  root->walk([&](Primitive op) {
    if (weights.contains(op->getResult(0))) return;
    const auto factors =
        llvm::map_to_vector(op.getIndexing().factors, [](const Factor& f) { return f.size; });
    time += timeOf(op, factors, machine);
    for (const Value operand : op->getOperands()) {
      if (weights.contains(operand) && isa<graph::Reduction>(*op))
        time += estimateBytes(beforeBroadcast(operand)) * machine.weightByte;
    }
  });
  return time;
}

/// For each stage but the first, the position among `ops` where it starts. A cut moves away from
/// the even place as far as it saves more in sending than it loses in balance.
SmallVector<size_t> findCuts(ArrayRef<Operation*> ops, const DenseSet<Value>& weights, int stages,
                             const Machine& machine) {
  DenseMap<Operation*, size_t> positions;
  std::vector<double> elapsed(1);
  for (auto [index, op] : llvm::enumerate(ops)) {
    positions[op] = index;
    elapsed.push_back(elapsed.back() + timeWithin(op, weights, machine));
  }
  std::vector<double> crossing(ops.size() + 2);
  for (auto [index, op] : llvm::enumerate(ops)) {
    for (const Value result : llvm::make_filter_range(op->getResults(), isTensor)) {
      size_t last = index;
      for (Operation* user : result.getUsers())
        last = std::max(last, positions.lookup(op->getBlock()->findAncestorOpInBlock(*user)));
      const double time = estimateBytes(result) * machine.movedByte;
      crossing[index + 1] += time;
      crossing[last + 1] -= time;
    }
  }
  std::partial_sum(crossing.begin(), crossing.end(), crossing.begin());

  // However dear sending is, every stage gets its share of the work.
  const double leeway = elapsed.back() / stages / 4 + 1;
  SmallVector<size_t> cuts;
  for (int stage = 1; stage < stages; ++stage) {
    const auto loss = [&](size_t cut) {
      const double sending = 2 * crossing[cut];
      return std::abs(elapsed[cut] - elapsed.back() * stage / stages) +
             sending * leeway / (sending + leeway);
    };
    size_t best = cuts.empty() ? 0 : cuts.back();
    for (size_t cut = best + 1; cut <= ops.size(); ++cut)
      best = loss(cut) < loss(best) ? cut : best;
    cuts.push_back(best);
  }
  return cuts;
}

class MicroBatcher {
 public:
  MicroBatcher(func::FuncOp function, int64_t count)
      : body_(function.getBody().front()),
        b_(function.getLoc(), function.getContext()),
        count_(count),
        mesh_(*Mesh::create({.axes = {{"part", static_cast<int32_t>(count)}}})) {}

  /// Whether any work was split.
  bool run(const Expr& batch) {
    const auto original = llvm::to_vector(llvm::make_pointer_range(body_.without_terminator()));
    b_.setInsertionPointToStart(&body_);
    for (const Value argument : body_.getArguments()) {
      if (rankOf(argument) == 0 || shapeOf(argument)[0] != batch) continue;
      const Expr block = ceilDiv(batch, count_);
      Parts& parts = parts_[argument] = {0};
      for (int64_t index = 0; index < count_; ++index)
        parts.values.push_back(cut(argument, 0, {block, 0, block}, {}, index));
    }
    bool changed = false;
    for (Operation* op : original) changed |= split(op);
    eraseDeadOps(body_);
    sortByPart();
    return changed;
  }

 private:
  struct Parts {
    int dim;
    SmallVector<Value> values;
  };

  Value cut(Value whole, int dim, const BlockRange& range, TypedAttr fill, int64_t index) {
    Extents shape = shapeOf(whole);
    const Value source = beforeBroadcast(whole);
    if (!fill && shapeOf(source)[dim] == 1 && source != whole) {
      // The same for every part, so that they share their kernels.
      shape[dim] = range.length;
      return b_.broadcast(source, shape);
    }
    const Layout replicated = Layout::replicated(mesh_, shape.size());
    Window window = Window::blocksOf(replicated, shape);
    window.layout.dims[dim] = {0};
    window.ranges[dim] = range;
    window.fill = fill;
    return BlockBuilder(b_, mesh_, index).convert({whole, replicated, shape}, window);
  }

  /// A rule that works on an operand's parts as they are, and the granules in a part.
  std::pair<const SplitRule*, Expr> findRule(Operation* op, const Splitting& splitting) const {
    for (const SplitRule& rule : splitting.rules) {
      for (auto [index, footprint] : llvm::enumerate(rule.operands)) {
        const auto found = parts_.find(op->getOperand(index));
        if (rule.reduces || found == parts_.end() || found->second.dim != footprint.dim ||
            !rule.tiles(index)) {
          continue;
        }
        const Expr held = shapeOf(found->second.values[0])[footprint.dim];
        if (mod(held, footprint.slope) == 0) return {&rule, floorDiv(held, footprint.slope)};
      }
    }
    return {};
  }

  Value operandPart(Operation* op, const SplitRule& rule, const Expr& granules, size_t operand,
                    int64_t index) {
    const Value whole = op->getOperand(operand);
    const int dim = rule.operands[operand].dim;
    if (dim == Footprint::kWhole) return whole;
    const BlockRange range = rule.blockRangeOf(operand, granules);
    const auto found = parts_.find(whole);
    if (found != parts_.end() && found->second.dim == dim && rule.tiles(operand) &&
        shapeOf(found->second.values[index])[dim] == range.length) {
      return found->second.values[index];
    }
    auto splittable = dyn_cast<Splittable>(op);
    return cut(whole, dim, range,
               splittable ? splittable.fillFor(operand, rule.factor) : TypedAttr(), index);
  }

  /// Replaces an operation by the concatenation of its parts, which most readers see through.
  bool split(Operation* op) {
    if (!isa<Splittable, ReshardOp>(op) ||
        llvm::none_of(op->getOperands(), [&](Value operand) { return parts_.contains(operand); })) {
      return false;
    }
    const Extents shape = shapeOf(op->getResult(0));
    auto splittable = dyn_cast<Splittable>(op);
    const Splitting splitting = splittable ? Splitting::of(op) : Splitting::pointwise(shape, 1);
    const auto [rule, granules] = findRule(op, splitting);
    if (rule == nullptr) return false;

    b_.setInsertionPoint(op);
    b_.setLoc(op->getLoc());
    Operation* previous = op->getPrevNode();
    Parts parts{static_cast<int>(rule->factor)};
    for (int64_t index = 0; index < count_; ++index) {
      BlockTask task{.shape = shape};
      task.shape[parts.dim] = granules * rule->granule;
      task.parts.resize(splitting.factors.size());
      task.parts[parts.dim] = BlockBuilder(b_, mesh_, index).partOf({0}, task.shape[parts.dim]);
      for (size_t operand = 0; operand < op->getNumOperands(); ++operand)
        task.operands.push_back(operandPart(op, *rule, granules, operand, index));
      parts.values.push_back(splittable ? splittable.buildBlock(b_, task)
                                        : cloneOnBlocks(b_, op, task));
      if (Operation* made = parts.values.back().getDefiningOp()) turns_[made] = index;
    }
    const Value whole =
        b_.sliceAxis(b_.concat(parts.values, parts.dim), parts.dim, 0, shape[parts.dim]);
    if (const Attribute stage = op->getAttr(kStageAttr)) {
      for (Operation* made = op->getPrevNode(); made != previous; made = made->getPrevNode())
        made->setAttr(kStageAttr, stage);
    }
    op->getResult(0).replaceAllUsesWith(whole);
    parts_[whole] = std::move(parts);
    return true;
  }

  /// Puts all the work on one part before any on the next, as far as dependencies allow.
  void sortByPart() {
    std::multimap<int64_t, Operation*> order;
    int64_t lastEffect = 0;
    int64_t lastBinding = 0;
    for (Operation& op : body_.without_terminator()) {
      int64_t turn = std::max(turns_.lookup(&op), lastBinding);
      op.walk([&](Operation* inner) {
        for (const Value operand : inner->getOperands())
          turn = std::max(turn, turns_.lookup(operand.getDefiningOp()));
      });
      if (!isa<Primitive, ConstantOp, SizesOp, ReshardOp>(op)) {
        lastEffect = turn = std::max(turn, lastEffect);
        // What follows may use the symbols that it binds or constrains.
        if (!isa<CheckOp, ReadOp, WriteOp>(op)) lastBinding = turn;
      }
      order.emplace(turns_[&op] = turn, &op);
    }
    for (const auto& [turn, op] : order) op->moveBefore(body_.getTerminator());
  }

  Block& body_;
  graph::Builder b_;
  int64_t count_;
  Mesh mesh_;  ///< With a device for each part.
  DenseMap<Value, Parts> parts_;
  DenseMap<Operation*, int64_t> turns_;
};

}  // namespace

Status cutIntoStages(func::FuncOp function, const Mesh& pipeline, int stageAxis,
                     const Machine& machine) {
  const int stages = pipeline.axes()[stageAxis].size;
  Block& body = function.getBody().front();
  // Weights with a layout belong to the stage that reads them, like any others.
  DenseSet<Value> weights = findConstants(function);
  SmallVector<Operation*> ops;
  for (Operation& op : body.without_terminator()) {
    if (isa<ConstantOp, SizesOp, Primitive, ReshardOp>(op) &&
        llvm::all_of(op.getOperands(), [&](Value operand) { return weights.contains(operand); })) {
      weights.insert(op.getResult(0));
    } else {
      ops.push_back(&op);
    }
  }
  const SmallVector<size_t> cuts = findCuts(ops, weights, stages, machine);
  DenseMap<Operation*, int> stageOf = {{body.getTerminator(), stages - 1}};
  for (auto [index, op] : llvm::enumerate(ops))
    stageOf[op] = static_cast<int>(llvm::upper_bound(cuts, index) - cuts.begin());

  SmallVector<LayoutAttr> marks;
  for (int stage = 0; stage < stages; ++stage) {
    marks.push_back(LayoutAttr::get(function.getContext(),
                                    Layout::replicated(pipeline.slice(stageAxis, stage), 0)));
  }
  for (Operation& op : llvm::reverse(body.without_terminator())) {
    int first = stages - 1;
    for (Operation* user : op.getUsers())
      first = std::min(first, stageOf.lookup(body.findAncestorOpInBlock(*user)));
    const int stage = stageOf.try_emplace(&op, first).first->second;
    op.setAttr(kStageAttr, marks[stage]);
    SmallVector<ReshardOp> reshards;
    op.walk([&](ReshardOp reshard) { reshards.push_back(reshard); });
    for (ReshardOp reshard : reshards) {
      HEDDLE_ASSIGN(const Attribute layout,
                    moveToStage(reshard.getLayout(), pipeline, stageAxis, stage));
      reshard.setLayoutAttr(cast<LayoutAttr>(layout));
    }
  }
  for (unsigned i = 0; i < function.getNumArguments(); ++i) {
    if (const Attribute given = function.getArgAttr(i, kLayoutAttr)) {
      HEDDLE_ASSIGN(const Attribute layout, moveToStage(given, pipeline, stageAxis, 0));
      function.setArgAttr(i, kLayoutAttr, layout);
    }
  }
  for (unsigned i = 0; i < function.getNumResults(); ++i) {
    if (const Attribute given = function.getResultAttr(i, kLayoutAttr)) {
      HEDDLE_ASSIGN(const Attribute layout, moveToStage(given, pipeline, stageAxis, stages - 1));
      function.setResultAttr(i, kLayoutAttr, layout);
    }
  }
  return {};
}

int64_t splitIntoMicroBatches(func::FuncOp function, int64_t count) {
  const auto* first = llvm::find_if(function.getArguments(), [](Value v) { return rankOf(v) > 0; });
  if (first == function.getArguments().end()) return 1;
  const Expr batch = shapeOf(*first)[0];
  if (batch.isConstant() && batch != 0) count = ceilDiv(batch, ceilDiv(batch, count)).constant();
  if (count <= 1 || batch == 0) return 1;
  return MicroBatcher(function, count).run(batch) ? count : 1;
}

}  // namespace heddle::sharding
