// Makes every change of layout an operation, which all the readers that want it share.

#include "compiler/sharding/passes.h"

namespace heddle::sharding {

using namespace mlir;
using namespace spmd;

namespace {

struct Request {
  Layout layout;
  SmallVector<OpOperand*> uses;
};

int32_t piecesOf(const Layout& layout) {
  int32_t count = layout.mesh.groupSize(layout.sumAxes);
  for (size_t dim = 0; dim < layout.rank(); ++dim) count *= layout.blockCount(dim);
  return count;
}

/// Whether `to` only splits `from` further.
bool refines(const Layout& to, const Layout& from) {
  return to.mesh == from.mesh && std::ranges::includes(to.sumAxes, from.sumAxes) &&
         llvm::all_of_zip(to.dims, from.dims, [](auto& finer, auto& coarser) {
           return std::ranges::mismatch(finer, coarser).in2 == coarser.end();
         });
}

bool isAskedFor(OpOperand* use) {
  Operation* user = use->getOwner();
  if (!isa<func::ReturnOp>(user)) return isa<ReshardOp>(user);
  return !cast<func::FuncOp>(user->getParentOp())
              .getResultAttr(use->getOperandNumber(), kInferredAttr);
}

/// The operation of the value's own block that is, or holds, the first of some uses.
Operation* firstUser(Value value, ArrayRef<OpOperand*> uses) {
  Operation* first = nullptr;
  for (OpOperand* use : uses) {
    Operation* user = value.getParentBlock()->findAncestorOpInBlock(*use->getOwner());
    if (first == nullptr || user->isBeforeInBlock(first)) first = user;
  }
  return first;
}

/// One reshard of a value. It is made from `source`, the value itself or another reshard of it.
struct Conversion {
  Request request;
  size_t number = 0;  ///< In the order of their first readers.
  int source = -1;
  Operation* place = nullptr;
};

void convert(Value value, SmallVector<Conversion> conversions, const Layout& made) {
  // The coarse ones come first, since the others may be mere slices of them.
  std::ranges::sort(conversions, {}, [](const Conversion& conversion) {
    return std::pair(piecesOf(conversion.request.layout), conversion.number);
  });
  for (auto [index, next] : llvm::enumerate(conversions)) {
    next.place = firstUser(value, next.request.uses);
    if (refines(next.request.layout, made)) continue;
    for (int earlier = 0; std::cmp_less(earlier, index); ++earlier) {
      Conversion& other = conversions[earlier];
      if (other.source >= 0 || !refines(next.request.layout, other.request.layout)) continue;
      next.source = earlier;
      if (next.place->isBeforeInBlock(other.place)) other.place = next.place;
      break;
    }
  }

  SmallVector<Value> results;
  for (auto [index, next] : llvm::enumerate(conversions)) {
    const auto& [layout, uses] = next.request;
    const Value input = next.source < 0 ? value : results[next.source];
    const bool isSource = llvm::any_of(
        conversions, [&](const Conversion& other) { return std::cmp_equal(other.source, index); });
    if (uses.size() == 1 && isa<ReshardOp>(uses[0]->getOwner()) && !isSource) {
      uses[0]->set(input);
      results.emplace_back();
      continue;
    }
    // The cause of a sum is the operation that left it pending.
    const bool byProducer = !made.sumAxes.empty() || next.place->hasTrait<OpTrait::IsTerminator>();
    const bool isWanted =
        llvm::any_of(uses, isAskedFor) || (layout.mesh != made.mesh && next.source < 0);
    ImplicitLocOpBuilder builder(byProducer ? value.getLoc() : next.place->getLoc(), next.place);
    results.push_back(ReshardOp::create(builder, value.getType(), input,
                                        LayoutAttr::get(builder.getContext(), layout), !isWanted));
    for (OpOperand* use : uses) use->set(results.back());
  }
}

}  // namespace

void insertReshards(func::FuncOp function) {
  llvm::MapVector<Value, SmallVector<Conversion>> wanted;
  forEachOperation(function, [&](Operation* op) {
    const auto split = op->getAttrOfType<LayoutAttr>(kSplitAttr);
    const Splitting splitting = split ? Splitting::of(op) : Splitting();
    for (OpOperand& use : op->getOpOperands()) {
      const std::optional<Layout> made = isTensor(use.get()) ? layoutOf(use.get()) : std::nullopt;
      if (!made) continue;
      const Layout layout =
          split ? operandLayout(op, splitting, split.getValue(), use.getOperandNumber())
                : layoutFor(use).value_or(Layout::replicated(made->mesh, made->rank()));
      if (layout == *made) continue;
      auto& conversions = wanted[use.get()];
      auto* same = llvm::find_if(conversions, [&](auto& c) { return c.request.layout == layout; });
      if (same == conversions.end())
        same = &conversions.emplace_back(Conversion{{layout}, conversions.size()});
      same->request.uses.push_back(&use);
    }
  });
  for (auto& [value, conversions] : wanted)
    convert(value, std::move(conversions), *layoutOf(value));
}

}  // namespace heddle::sharding
