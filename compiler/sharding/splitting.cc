#include "compiler/sharding/splitting.h"

#include <numeric>

#include "compiler/sharding/splittable.cc.inc"

namespace heddle::sharding {

using namespace mlir;
using namespace graph;

namespace {

/// Grows `granule` until every division in `coordinate` moves evenly from one granule to the next.
bool coverDivisions(const Expr& coordinate, int factor, Expr& granule) {
  for (const Term& term : coordinate.terms()) {
    for (const AtomRef& atom : term.atoms) {
      if (atom->kind != Atom::Kind::kFloorDiv || !atom->lhs.usesVariable(factor)) continue;
      const std::optional<Expr> slope = atom->lhs.slope(factor);
      if (!slope) return false;
      Expr period = atom->rhs;
      if (period.isConstant() && slope->isConstant())
        period = period.constant() / std::gcd(period.constant(), slope->constant());
      if (period.isConstant() && granule.isConstant()) {
        granule = std::lcm(granule.constant(), period.constant());
      } else if (mod(period, granule) == 0) {
        granule = period;
      } else if (mod(granule, period) != 0) {
        return false;
      }
    }
  }
  return true;
}

/// Nothing unless the factor moves along at most one of the operand's dimensions, and evenly.
std::optional<Footprint> footprintOf(const Indexing& indexing, const SplitRule& rule,
                                     size_t operand, ArrayRef<Expr> shape) {
  const int id = static_cast<int>(indexing.factors.size());
  const Expr index = indexVariable(id, rule.granules);
  // Coordinates are least at the first point of the iteration space, and greatest at the last.
  Coordinates first(id);
  Coordinates last = llvm::map_to_vector<4>(indexing.factors, [](auto& f) { return f.size - 1; });
  first[rule.factor] = index * rule.granule;
  last[rule.factor] = first[rule.factor] + rule.granule - 1;

  Footprint footprint;
  for (auto [dim, coordinate] : llvm::enumerate(indexing.operands[operand])) {
    if (!coordinate.usesVariable(static_cast<int>(rule.factor))) continue;
    const Expr low = coordinate.at(first);
    const Expr span = coordinate.at(last) - low + 1;
    const std::optional<Expr> slope = low.slope(id);
    if (!slope || span.usesVariable(id)) return std::nullopt;
    if (*slope == 0) continue;
    if (footprint.dim != Footprint::kWhole) return std::nullopt;
    footprint = {static_cast<int>(dim), *slope, low - *slope * index, span, shape[dim]};
  }
  return footprint;
}

bool runsBackwards(const Footprint& footprint) { return footprint.slope.range().high < 0; }

Expr periodOf(const Footprint& footprint) {
  return runsBackwards(footprint) ? -footprint.slope : footprint.slope;
}

std::optional<SplitRule> ruleFor(Operation* op, const Indexing& indexing, size_t factor) {
  const auto& [size, kind] = indexing.factors[factor];
  if (kind == FactorKind::kUnsplittable || size.range().high <= 1) return std::nullopt;
  SplitRule rule{.factor = factor, .reduces = kind == FactorKind::kReduced};
  for (const Coordinates& position : indexing.operands) {
    for (const Expr& coordinate : position) {
      if (!coverDivisions(coordinate, static_cast<int>(factor), rule.granule)) return std::nullopt;
    }
  }
  rule.granules = floorDiv(size, rule.granule);
  if (rule.granules * rule.granule != size || rule.granules == 1) return std::nullopt;

  for (auto [index, operand] : llvm::enumerate(op->getOperands())) {
    const std::optional<Footprint> footprint = footprintOf(indexing, rule, index, shapeOf(operand));
    if (!footprint) return std::nullopt;
    rule.operands.push_back(*footprint);
    if (footprint->dim == Footprint::kWhole) continue;
    // Granules that interleave, as the inner dimensions of a split one do, are not blocks.
    if (kind != FactorKind::kWindowed && !provablyAtMost(footprint->span, periodOf(*footprint)))
      return std::nullopt;
    if (rule.reduces && (footprint->slope != 1 || !rule.tiles(index))) return std::nullopt;
  }
  return rule;
}

}  // namespace

bool SplitRule::tiles(size_t operand) const {
  const Footprint& footprint = operands[operand];
  return footprint.offset == 0 && footprint.slope * granules == footprint.extent &&
         provablyAtMost(footprint.span, footprint.slope);
}

BlockRange SplitRule::blockRangeOf(size_t operand, const Expr& count) const {
  const Footprint& footprint = operands[operand];
  const Expr pace = periodOf(footprint);
  // A gap at the end is kept where that makes the range a whole block, or keeps its length from
  // falling below 0 with a count of 0.
  const Expr overhang = footprint.span - pace;
  const Expr length =
      pace * count + (tiles(operand) || !count.isConstant() ? max(overhang, 0) : overhang);
  return {footprint.slope * count,
          runsBackwards(footprint) ? footprint.offset + footprint.slope * (count - 1)
                                   : footprint.offset,
          length};
}

Splitting Splitting::pointwise(ArrayRef<Expr> shape, size_t operands) {
  Splitting splitting{Extents(shape)};
  for (auto [dim, extent] : llvm::enumerate(shape)) {
    SplitRule& rule = splitting.rules.emplace_back(SplitRule{.factor = dim, .granules = extent});
    rule.operands.assign(operands, {.dim = static_cast<int>(dim), .extent = extent});
  }
  return splitting;
}

Splitting Splitting::of(Operation* op) {
  auto splittable = dyn_cast<Splittable>(op);
  // An indexing says nothing of dimensions below 2, which a layout may split all the same.
  if (splittable && splittable.isPointwise())
    return pointwise(shapeOf(op->getResult(0)), op->getNumOperands());

  Indexing indexing = cast<Primitive>(op).getIndexing();
  Splitting splitting;
  for (const Factor& factor : indexing.factors) splitting.factors.push_back(factor.size);
  const auto isEmpty = [](Value tensor) { return sizeOf(tensor) == 0; };
  if (!splittable || llvm::any_of(op->getOperands(), isEmpty) || isEmpty(op->getResult(0)))
    return splitting;
  splittable.openFactors(indexing);
  for (size_t factor = 0; factor < indexing.factors.size(); ++factor) {
    if (std::optional<SplitRule> rule = ruleFor(op, indexing, factor))
      splitting.rules.push_back(*std::move(rule));
  }
  if (const std::optional<int> axis = axisOfMovedPiece(op); axis && splitting.factors[*axis] == 1) {
    auto slice = cast<SliceOp>(op);
    const Footprint read = {.dim = *axis,
                            .offset = slice.getStarts().getValues()[*axis],
                            .extent = shapeOf(slice.getInput())[*axis]};
    splitting.rules.push_back(
        {.factor = static_cast<size_t>(*axis), .granules = 1, .operands = {read}});
  }
  return splitting;
}

const SplitRule* Splitting::find(size_t factor) const {
  const auto* found = llvm::find_if(rules, [&](auto& rule) { return rule.factor == factor; });
  return found == rules.end() ? nullptr : found;
}

Combiner combinerOf(Operation* op) {
  auto reduction = dyn_cast<graph::Reduction>(op);
  return reduction ? reduction.getCombiner() : Combiner::Add;
}

bool isCheckedLocally(Operation* op) {
  return isa<ReduceOp>(op) && elementOf(op->getResult(0)).isInteger(1) &&
         llvm::is_contained({Combiner::Min, Combiner::Mul}, combinerOf(op)) &&
         llvm::all_of(op->getUsers(), llvm::IsaPred<CheckOp>);
}

std::optional<int> axisOfMovedPiece(Operation* op) {
  auto slice = dyn_cast_or_null<SliceOp>(op);
  auto concat = slice && slice->hasOneUse() ? dyn_cast<ConcatOp>(*slice->user_begin()) : nullptr;
  if (!concat || shapeOf(slice.getInput())[concat.getAxis()] == 1 ||
      slice.getStrides()[concat.getAxis()] != 1)
    return std::nullopt;
  return concat.getAxis();
}

TypedAttr additiveIdentity(Type element) {
  if (isa<FloatType>(element)) return FloatAttr::get(element, -0.0);
  return identityOf(Combiner::Add, element);
}

Value cloneOnBlocks(graph::Builder& builder, Operation* op, const BlockTask& task) {
  Operation* copy = op->clone();
  copy->setOperands(task.operands);
  copy->setDiscardableAttrs(ArrayRef<NamedAttribute>());
  copy->getResult(0).setType(tensorType(task.shape, elementOf(op->getResult(0))));
  return builder.insert(copy)->getResult(0);
}

}  // namespace heddle::sharding
