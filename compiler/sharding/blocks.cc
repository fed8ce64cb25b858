#include "compiler/sharding/blocks.h"

#include "core/sharding/collective.h"

namespace heddle::sharding {

using namespace mlir;
using namespace graph;
using namespace spmd;

namespace {

bool startsWith(const Layout::Axes& axes, const Layout::Axes& prefix) {
  return std::ranges::mismatch(axes, prefix).in2 == prefix.end();
}

Layout::Axes without(Layout::Axes axes, const Layout::Axes& others) {
  std::erase_if(axes, [&](int axis) { return llvm::is_contained(others, axis); });
  return axes;
}

CollectiveKind kindOf(const Layout& from, const Layout& to) {
  if (from.mesh != to.mesh) return CollectiveKind::kSend;
  const auto splits = [&](int axis) {
    return llvm::any_of(to.dims, [&](auto& axes) { return llvm::is_contained(axes, axis); });
  };
  if (const Layout::Axes reduced = without(from.sumAxes, to.sumAxes); !reduced.empty()) {
    return llvm::any_of(reduced, splits) ? CollectiveKind::kReduceScatter
                                         : CollectiveKind::kAllReduce;
  }
  bool nests = true;
  bool gathers = true;
  bool keepsShape = true;
  for (size_t dim = 0; dim < from.rank(); ++dim) {
    nests &= startsWith(to.dims[dim], from.dims[dim]);
    gathers &= startsWith(to.dims[dim], from.dims[dim]) ||
               (startsWith(from.dims[dim], to.dims[dim]) &&
                llvm::none_of(without(from.dims[dim], to.dims[dim]), splits));
    keepsShape &= from.blockCount(dim) == to.blockCount(dim);
  }
  if (nests) return CollectiveKind::kHalo;
  if (gathers) return CollectiveKind::kAllGather;
  return keepsShape ? CollectiveKind::kPermute : CollectiveKind::kAllToAll;
}

/// Moves a collective up towards its operand, so that it runs beside the work in between.
void startEarly(CollectiveOp op) {
  // A larger result, such as gathered weights, must not hold its memory for long.
  constexpr int kProductsAhead = 2;
  for (const DimsAttr list : {op.getSizes(), op.getBlocks(), op.getOffsets(), op.getLengths()}) {
    if (!toSizes(list.getValues())) return;
  }
  const bool grows =
      op.getResult() && sizeOf(op.getResult()).constant() > sizeOf(op.getInput()).constant();
  int products = 0;
  Operation* place = op;
  for (Operation* before = op->getPrevNode();
       before != nullptr && before != op.getInput().getDefiningOp() &&
       isa<Primitive, ConstantOp, SizesOp, CollectiveOp>(before);
       before = before->getPrevNode()) {
    if (grows && isa<ContractOp, ConvOp>(before) && ++products > kProductsAhead) break;
    place = before;
  }
  if (place != op) op->moveBefore(place);
}

}  // namespace

Window Window::blocksOf(const Layout& layout, ArrayRef<Expr> shape) {
  Window window{.layout = effective(layout), .filled = SmallVector<bool, 4>(shape.size())};
  for (auto [dim, extent] : llvm::enumerate(shape)) {
    const int32_t count = layout.blockCount(dim);
    const Expr block = ceilDiv(extent, count);
    window.ranges.push_back({count == 1 ? 0 : block, 0, block});
  }
  return window;
}

Extents Window::lengths() const {
  return llvm::map_to_vector<4>(ranges, [](const BlockRange& range) { return range.length; });
}

Expr BlockBuilder::indexAlong(const Layout::Axes& axes) const {
  Expr index;
  for (const int axis : axes) {
    const int32_t size = mesh_.axes()[axis].size;
    index = index * size + mod(floorDiv(device_, mesh_.stride(axis)), size);
  }
  return index;
}

BlockTask::Part BlockBuilder::partOf(const Layout::Axes& axes, const Expr& extent) const {
  return {indexAlong(axes) * extent, extent, extent * mesh_.groupSize(axes)};
}

std::pair<Expr, Expr> BlockBuilder::boundsOf(const Window& window, size_t dim) const {
  const auto& [step, offset, length] = window.ranges[dim];
  const Expr travel = step * (mesh_.groupSize(window.layout.dims[dim]) - 1);
  return {offset + min(travel, 0), offset + max(travel, 0) + length};
}

Value BlockBuilder::insideOf(const Layout::Axes& axes, const BlockRange& range, const Expr& size) {
  const Window window{{mesh_, {axes}}, {range}, b_.getBoolAttr(false), {true}};
  return convertLocally(
      {b_.splat(size, b_.getBoolAttr(true)), Layout::replicated(mesh_, 1), {size}}, window);
}

Value BlockBuilder::keepWhere(Value block, Value keep, TypedAttr otherwise) {
  return b_.map(keep, block,
                [&](Scalar kept, Scalar x) { return select(kept, x, x.constant(otherwise)); });
}

Value BlockBuilder::mask(Value block, const Window& window, ArrayRef<Expr> whole) {
  for (auto [dim, range] : llvm::enumerate(window.ranges)) {
    if (!window.filled[dim]) continue;
    const auto [low, high] = boundsOf(window, dim);
    if (provablyAtMost(0, low) && provablyAtMost(high, whole[dim])) continue;
    Extents shape(whole.size(), 1);
    shape[dim] = range.length;
    const Value inside = insideOf(window.layout.dims[dim], range, whole[dim]);
    block = keepWhere(block, b_.reshape(inside, shape), window.fill);
  }
  return block;
}

Value BlockBuilder::toAddend(Value block, const Layout::Axes& axes) {
  if (axes.empty()) return block;
  return keepWhere(block, b_.reshape(insideOf(axes, {1, 0, 1}, 1), {}),
                   additiveIdentity(elementOf(block)));
}

Value BlockBuilder::convertLocally(const Piece& piece, const Window& window) {
  if (piece.layout.sumAxes != window.layout.sumAxes) return {};
  const Extents blocks = shapeOf(piece.block);
  Extents starts(blocks.size());
  Extents before(blocks.size());
  Extents after(blocks.size());
  Window unfilled = window;
  for (auto [dim, range] : llvm::enumerate(window.ranges)) {
    const Layout::Axes& held = piece.layout.dims[dim];
    if (!startsWith(window.layout.dims[dim], held)) return {};
    const Layout::Axes finer = without(window.layout.dims[dim], held);
    starts[dim] = range.step * indexAlong(finer) + range.offset;
    if (held.empty()) {
      const auto [low, high] = boundsOf(window, dim);
      before[dim] = max(-low, 0);
      after[dim] = max(high - blocks[dim], 0);
      starts[dim] += before[dim];
      unfilled.filled[dim] = false;
      continue;
    }
    const int32_t count = mesh_.groupSize(finer);
    if (range.step * count != blocks[dim] || !provablyAtMost(0, range.offset) ||
        !provablyAtMost(range.offset + range.length, range.step)) {
      return {};
    }
  }
  const Value padded = b_.pad(piece.block, before, after, window.fill);
  return mask(b_.slice(padded, starts, window.lengths()), unfilled, piece.whole);
}

CollectiveOp BlockBuilder::exchange(const Piece& piece, ArrayRef<Expr> blocks, Type element,
                                    const Window& window, std::optional<int64_t> step) {
  Extents steps;
  Extents offsets;
  for (const BlockRange& range : window.ranges) {
    steps.push_back(range.step);
    offsets.push_back(range.offset);
  }
  const Extents lengths = window.lengths();
  const bool sends = step && piece.block;
  auto op =
      CollectiveOp::create(b_, sends ? Type() : tensorType(lengths, element),
                           StringRef(nameOf(kindOf(piece.layout, window.layout))), piece.block,
                           LayoutAttr::get(b_.getContext(), piece.layout),
                           LayoutAttr::get(b_.getContext(), window.layout), b_.dims(piece.whole),
                           b_.dims(blocks), b_.dims(steps), b_.dims(offsets), b_.dims(lengths),
                           window.fill ? window.fill : b_.getZeroAttr(element), piece.combiner,
                           step ? b_.getI64IntegerAttr(*step) : IntegerAttr());
  if (piece.block) startEarly(op);
  collectives_.push_back(op);
  return op;
}

Value BlockBuilder::convert(const Piece& piece, const Window& window) {
  const Type element = elementOf(piece.block);
  const Layout::Axes added = without(window.layout.sumAxes, piece.layout.sumAxes);
  Window moved = window;
  moved.layout.sumAxes = without(window.layout.sumAxes, added);
  Value block = convertLocally(piece, moved);
  if (!block && (product(piece.whole) == 0 || product(window.lengths()) == 0))
    block = b_.splat(window.lengths(), window.fill ? window.fill : b_.getZeroAttr(element));
  if (!block) block = exchange(piece, shapeOf(piece.block), element, moved, {}).getResult();
  return toAddend(block, added);
}

void BlockBuilder::send(Value block, const Layout& from, const Layout& to, ArrayRef<Expr> whole,
                        int64_t step) {
  Window window = Window::blocksOf(to, whole);
  window.layout.sumAxes.clear();
  exchange({block, effective(from), Extents(whole)}, shapeOf(block), elementOf(block), window,
           step);
}

Value BlockBuilder::receive(Type whole, const Layout& from, const Layout& to, int64_t step) {
  const Extents shape = shapeOf(whole);
  Window window = Window::blocksOf(to, shape);
  const Layout::Axes added = std::exchange(window.layout.sumAxes, {});
  return toAddend(exchange({{}, effective(from), shape}, Window::blocksOf(from, shape).lengths(),
                           cast<ShapedType>(whole).getElementType(), window, step)
                      .getResult(),
                  added);
}

}  // namespace heddle::sharding
