#include "compiler/sharding/cost_model.h"

#include <cmath>

#include "compiler/nests/encoding.h"

namespace heddle::sharding {

using namespace mlir;
using namespace graph;

namespace {

constexpr double kForbidden = 1e12;
// In scalar operations for each element.
constexpr double kViewCost = 0.1;
constexpr double kMathFunctionCost = 12;
constexpr double kLoadAndStoreCost = 2;
constexpr double kIrregularCost = 20;

double roundUp(double value, double multiple) { return std::ceil(value / multiple) * multiple; }

bool isChosen(const Node& node, const SplitRule& rule, Choice choice) {
  return choice >= 0 && &node.splitting.rules[choice] == &rule;
}

/// A pad in front of a window travels with that window's halo, and a piece with its concat's.
bool joinsHalo(Operation* op, int dim) {
  return axisOfMovedPiece(op) == dim ||
         (isa_and_nonnull<PadOp>(op) &&
          llvm::all_of(op->getUsers(), llvm::IsaPred<graph::Reduction>));
}

}  // namespace

double timeOf(Operation* op, ArrayRef<Expr> factors, const Machine& machine) {
  const auto reduction = isa<graph::Reduction>(op);
  double points = 1;
  for (const Expr& size : reduction ? factors : factors.take_front(rankOf(op->getResult(0))))
    points *= std::max(estimate(size), 0.0);
  if (reduction && op->getNumOperands() == 2) return points * machine.multiplyAdd;
  if (isa<AttentionOp>(op)) {
    const double scores = points / estimate(factors.end()[-3]) * estimate(factors.end()[-2]);
    return scores * (estimate(factors.back() + factors.end()[-3]) * machine.multiplyAdd +
                     kMathFunctionCost * machine.scalarOperation);
  }

  double operations = kIrregularCost;
  if (isa<View, PadOp>(op)) {
    operations = kViewCost;
  } else if (reduction || isa<ConcatOp>(op)) {
    operations = kLoadAndStoreCost;
  } else if (auto map = dyn_cast<MapOp>(op)) {
    operations = kLoadAndStoreCost;
    for (Operation& scalar : map.getBody().front().without_terminator()) {
      if (scalar.getNumOperands() == 0) continue;
      operations += isa<math::MathDialect>(scalar.getDialect()) ? kMathFunctionCost : 1;
    }
  }
  return points * operations * machine.scalarOperation;
}

bool isAskedFor(const Node& node) { return node.isGiven && !node.isEverywhere && !node.isVariable; }

double CostModel::share(const Node& node, const SplitRule& rule, Choice choice) const {
  const double granules = estimate(rule.granules);
  // A given split already holds the axis.
  const double count = node.split.blockCount(rule.factor) *
                       (isChosen(node, rule, choice) && !node.isGiven ? devices_ : 1);
  return granules > 0 ? std::ceil(granules / count) / granules : 1;
}

double CostModel::operandBytes(const Node& node, Choice choice, size_t use) const {
  const Value stored = beforeBroadcast(node.uses[use]->get());
  const Extents shape = shapeOf(stored);
  double bytes = estimateBytes(stored);
  for (const SplitRule& rule : node.splitting.rules) {
    const int dim = rule.operands[use].dim;
    if (dim != Footprint::kWhole && shape[dim] != 1) bytes *= share(node, rule, choice);
  }
  return bytes;
}

double CostModel::work(const Node& node, Choice choice) const {
  // Among equals, a layout goes on to the next tensor.
  constexpr double kNudge = 1e-3;
  double time = choice == kReplicated ? kNudge : 0;
  if (node.primitive == nullptr) return time;

  const Value result = node.results.front();
  const bool isReduction = isa<graph::Reduction>(node.primitive);
  double fraction = 1;
  double resultBytes = estimateBytes(result);
  for (const SplitRule& rule : node.splitting.rules) {
    double part = share(node, rule, choice);
    if (!rule.reduces) resultBytes *= part;
    if (const double size = estimate(rule.granules * rule.granule);
        rule.factor + 1 == node.rank && size > 0) {
      part = roundUp(std::round(part * size), machine_.lanes) / roundUp(size, machine_.lanes);
    }
    // Each block of attention's features needs all the scores.
    if (rule.factor + 1 == node.rank && isa<AttentionOp>(node.primitive)) part = (1 + part) / 2;
    if (!rule.reduces || isReduction) fraction *= part;
  }
  time += fraction * timeOf(node.primitive, node.splitting.factors, machine_);

  for (auto [index, use] : llvm::enumerate(node.uses)) {
    const DecisionGraph::Edge* edge = decisions_.edgeOf(use->get());
    if (edge != nullptr && decisions_.nodes[edge->source].split.mesh == node.split.mesh) continue;
    // A lookup reads only some of its table.
    const double bytes = operandBytes(node, choice, index);
    time += edge != nullptr
                ? bytes * machine_.movedByte
                : (isReduction ? bytes : std::min(bytes, resultBytes)) * machine_.weightByte;
  }
  if (choice >= 0 && node.splitting.rules[choice].reduces && node.resultState(choice) != kPending &&
      !isCheckedLocally(node.primitive)) {
    time += exchange(2 * resultBytes * (1 - 1 / devices_), resultBytes, /*askedFor=*/false);
  }
  return time * node.repeats;
}

double CostModel::storedBytes(const Node& node, Choice choice) const {
  double bytes = 0;
  for (auto [index, use] : llvm::enumerate(node.uses)) {
    const Value value = use->get();
    if (decisions_.edgeOf(value) != nullptr || node.isEverywhere) continue;
    // Its readers share it.
    bytes += operandBytes(node, choice, index) / static_cast<double>(value.getNumUses());
  }
  if (node.isVariable) {
    double state = estimateBytes(node.results.empty() ? node.uses[0]->get() : node.results[0]);
    for (const SplitRule& rule : node.splitting.rules) state *= share(node, rule, choice);
    bytes += state;
  }
  return bytes;
}

double CostModel::blockBytes(const DecisionGraph::Edge& edge, State state) const {
  const Node& source = decisions_.nodes[edge.source];
  double blocks = 1;
  for (size_t dim = 0; dim < source.rank; ++dim) blocks *= source.split.blockCount(dim);
  // As if this axis did not split it yet.
  if (source.isGiven && blocks >= devices_) blocks /= devices_;
  return estimateBytes(edge.value) / blocks / (state >= 0 ? devices_ : 1);
}

double CostModel::exchange(double movedBytes, double keptBytes, bool askedFor) const {
  if (devices_ == 1) return machine_.copiedByte;
  return (strict_ && !askedFor ? kForbidden : 0) + machine_.collective +
         movedBytes * machine_.movedByte + keptBytes * machine_.copiedByte;
}

double CostModel::conversion(const DecisionGraph::Edge& edge, State from, State to,
                             bool askedFor) const {
  if (from == to) return 0;
  const double whole = blockBytes(edge, kReplicated);
  const double block = whole / devices_;
  const double repeats = decisions_.nodes[edge.source].repeats;
  // All devices but one turn their copy into zeros.
  const double masking = to == kPending ? whole * machine_.copiedByte + 1 : 0;
  if (from == kReplicated) return masking * repeats;
  double time = 0;
  if (from == kPending) {
    time = exchange((whole - block) * (to >= 0 ? 1 : 2), block, askedFor);
  } else {
    time = to >= 0 ? exchange(block - block / devices_, block / devices_, askedFor)
                   : exchange(whole - block, block, askedFor);
  }
  return (time + masking + productsOnCodes(edge)) * repeats;
}

double CostModel::productsOnCodes(const DecisionGraph::Edge& edge) const {
  if (!Encoding::isLikely(edge.value)) return 0;
  double time = 0;
  for (const DecisionGraph::Reader& reader : edge.readers) {
    const Node& node = decisions_.nodes[reader.node];
    if (isa_and_nonnull<ContractOp>(node.primitive))
      time += timeOf(node.primitive, node.splitting.factors, machine_) / devices_;
  }
  return time;
}

double CostModel::transfer(const DecisionGraph::Edge& edge, State from, const Node& reader,
                           Choice choice, size_t use) const {
  const State to = reader.useState(choice, use);
  if (from != to || to < 0) {
    // Among equals, the first operand stays where it is.
    const double nudge = use == 0 ? 1.001 : 1;
    return conversion(edge, from, to, isAskedFor(reader)) * nudge;
  }
  const SplitRule& rule = reader.splitting.rules[choice];
  const auto count =
      static_cast<int64_t>(reader.split.blockCount(rule.factor) * (reader.isGiven ? 1 : devices_));
  const Expr held = ceilDiv(rule.operands[use].extent, count);
  const BlockRange wanted = rule.blockRangeOf(use, ceilDiv(rule.granules, count));
  if ((wanted.step == held && provablyAtMost(0, wanted.offset) &&
       provablyAtMost(wanted.offset + wanted.length, held)) ||
      joinsHalo(reader.primitive, to) || devices_ == 1) {
    return 0;
  }
  const double strays = std::abs(estimate(wanted.offset)) +
                        std::abs(estimate(wanted.length - held)) +
                        std::abs(estimate(wanted.step - held)) * static_cast<double>(count - 1);
  const double block = blockBytes(edge, from);
  const double moved = block * std::min(strays / std::max(estimate(held), 1.0), 1.0);
  return exchange(moved, block, /*askedFor=*/false) * reader.repeats;
}

}  // namespace heddle::sharding
