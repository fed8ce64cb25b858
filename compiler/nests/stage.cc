#include "compiler/nests/stage.h"

#include <set>

#include "compiler/dialects/graph/hints.h"
#include "compiler/nests/index_builder.h"
#include "compiler/transforms/fusion_plan.h"

namespace heddle::graph {

using namespace mlir;

namespace {

// Stands for a coordinate that comes from data.
constexpr int kDataVariable = std::numeric_limits<int>::max();

constexpr int64_t kOtherAnchorWork = 16;

class ReadTracer {
 public:
  explicit ReadTracer(SmallVectorImpl<Access>& accesses) : accesses_(accesses) {}

  /// Tells whether the value differs between lanes.
  bool trace(Value value, ArrayRef<Expr> position) {
    const Expr offset = linearize(position, shapeOf(value));
    if (const auto found = seen_[value].find(offset); found != seen_[value].end())
      return found->second;
    const bool varies = visit(value, position);
    return seen_[value][offset] = varies;
  }

 private:
  bool visit(Value value, ArrayRef<Expr> position) {
    auto op = value.getDefiningOp<Primitive>();
    if (!op) {
      accesses_.push_back({value, Coordinates(position)});
      return llvm::any_of(position, [](const Expr& at) { return at.usesVariable(kLane); });
    }
    if (auto iota = dyn_cast<IotaOp>(*op)) return position[iota.getAxis()].usesVariable(kLane);
    if (auto gather = dyn_cast<GatherOp>(*op)) {
      Coordinates source(position);
      for (auto [axis, index] : llvm::zip_equal(gather.getAxes(), gather.getIndices())) {
        source[axis] = indexVariable(kDataVariable, shapeOf(gather.getSource())[axis]);
        if (trace(index, position)) source[axis] *= laneOf(2);
      }
      return trace(gather.getSource(), source);
    }
    const Indexing indexing = op.getIndexing();
    bool varies = false;
    for (auto [index, operand] : llvm::enumerate(op->getOperands()))
      varies |= trace(operand, indexing.positionIn(index, position));
    return varies;
  }

  SmallVectorImpl<Access>& accesses_;
  DenseMap<Value, std::map<Expr, bool, ExprLess>> seen_;
};

}  // namespace

bool Access::dependsOnData() const {
  return llvm::any_of(position, [](const Expr& at) { return at.usesVariable(kDataVariable); });
}

Stage::Stage(FusionOp fusion) : fusion_(fusion) {
  Block& body = fusion.getBody().front();
  for (Operation& op : body.without_terminator()) {
    if (!isInlinable(&op) && !isa<PadOp>(op)) anchor_ = &op;
  }
  const auto marked = llvm::find_if(body, [](Operation& op) { return op.hasAttr(kNestSource); });
  source_ = anchor_ != nullptr     ? anchor_->getResult(0)
            : marked != body.end() ? marked->getResult(0)
                                   : outputs().front();
  if (auto pad = source_.getDefiningOp<PadOp>()) source_ = pad.getInput();

  DenseSet<Value> reached = {source_};
  for (Operation& op : body.without_terminator()) {
    if (llvm::none_of(op.getOperands(), [&](Value operand) { return reached.contains(operand); }))
      continue;
    reached.insert(op.getResult(0));
    epilogue_.push_back(&op);
  }
}

DenseMap<Value, Coordinates> Stage::placements(ArrayRef<Expr> position) const {
  DenseMap<Value, Coordinates> placed = {{source_, Coordinates(position)}};
  for (Operation* op : epilogue_) {
    Coordinates at =
        placed[*llvm::find_if(op->getOperands(), [&](Value v) { return placed.contains(v); })];
    if (auto view = dyn_cast<View>(op)) at = *view.getDestination(at);
    if (auto pad = dyn_cast<PadOp>(op)) {
      for (auto [coordinate, low] : llvm::zip_equal(at, pad.getLow().getValues()))
        coordinate += low;
    }
    placed[op->getResult(0)] = std::move(at);
  }
  return placed;
}

void Stage::traceReads(Value value, ArrayRef<Expr> position, SmallVectorImpl<Access>& accesses) {
  ReadTracer(accesses).trace(value, position);
}

void Stage::traceAnchor(ArrayRef<Expr> factors, SmallVectorImpl<Access>& accesses) const {
  if (anchor_ == nullptr) return traceReads(source_, factors, accesses);
  const Indexing indexing = cast<Primitive>(anchor_).getIndexing();
  for (auto [index, operand] : llvm::enumerate(anchor_->getOperands()))
    traceReads(operand, indexing.positionIn(index, factors), accesses);
}

void Stage::traceEpilogue(ArrayRef<Expr> position, SmallVectorImpl<Access>& accesses) const {
  const DenseMap<Value, Coordinates> placed = placements(position);
  ReadTracer tracer(accesses);
  for (Operation* op : epilogue_) {
    for (const Value operand : op->getOperands()) {
      if (!placed.contains(operand)) tracer.trace(operand, placed.at(op->getResult(0)));
    }
  }
  for (const Value output : outputs()) accesses.push_back({output, placed.at(output), true});
}

int64_t Stage::mapWork() const {
  constexpr int64_t kFunctionWork = 14;
  constexpr int64_t kQuantizeWork = 4;
  int64_t work = 0;
  for (MapOp map : fusion().getOps<MapOp>()) {
    for (Operation& op : map.getBody().front().without_terminator()) {
      if (isa<arith::ConstantOp, arith::SelectOp>(op)) continue;
      work += isa<math::MathDialect>(op.getDialect()) ? kFunctionWork
              : isa<QuantizeOp>(op)                   ? kQuantizeWork
                                                      : 1;
    }
  }
  return work;
}

Expr Stage::flops() const {
  if (auto attention = dyn_cast_or_null<AttentionOp>(anchor_))
    return 2 * shapeOf(attention.getKeys()).end()[-2] *
           (sizeOf(attention.getQueries()) + sizeOf(source_));
  auto reduction = dyn_cast_or_null<Reduction>(anchor_);
  if (!reduction)
    return sizeOf(source_) *
           (mapWork() + (anchor_ == nullptr || isa<ConcatOp>(anchor_) ? 0 : kOtherAnchorWork));
  Expr points = std::min(reduction->getNumOperands(), 2U);
  for (const Factor& factor : reduction.getIndexing().factors) points *= factor.size;
  return points;
}

Expr Stage::cost(int64_t lanes) const {
  // About what one core does in a nanosecond.
  constexpr int64_t kVectorFlops = 8;
  constexpr int64_t kCachedBytes = 48;
  Expr bytes;
  for (const Value tensor : llvm::concat<Value>(SmallVector<Value>(fusion().getInputs()),
                                                SmallVector<Value>(fusion().getResults()))) {
    // A gather reads little of a large table.
    bytes += (anchor_ == nullptr ? min(sizeOf(tensor), sizeOf(source_)) : sizeOf(tensor)) *
             bytesOf(elementOf(tensor));
  }
  return floorDiv(flops() + sizeOf(source_) * mapWork(), lanes * kVectorFlops) +
         floorDiv(bytes, kCachedBytes);
}

}  // namespace heddle::graph
