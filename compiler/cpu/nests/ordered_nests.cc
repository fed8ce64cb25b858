// The primitives whose elements must be visited in an order: scan and scatter.

#include "compiler/cpu/nests/nests.h"
#include "compiler/cpu/vector/loop_nest.h"
#include "compiler/cpu/vector/vector_run.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

/// Applies the updates at `position`, which go to the row of the first. Along the last axis, their
/// indices are the same or count up from `column`.
void applyUpdate(StageEmitter& stage, ScatterOp op, const Coordinates& position, int64_t lanes,
                 std::optional<Scalar> column = std::nullopt) {
  CodeBuilder& code = stage.code();
  const Buffer& result = stage.buffer(op);
  Coordinates target = position;
  const auto first =
      llvm::map_to_vector<4>(position, [](const Expr& at) { return at.with(kLane, 0); });
  Scalar inside = code.constant(code.getBoolAttr(true));
  for (auto [axis, tensor] : llvm::zip_equal(op.getAxes(), op.getIndices())) {
    if (column && axis + 1 == std::ssize(target)) {
      target[axis] = code.bind(*column, {0, kMaxDimension}) + laneOf(lanes);
      continue;
    }
    const Scalar index = stage.read(tensor, first, 1).to(code.getI64Type());
    inside = inside & (index >= 0) & (index < code.index(result.shape[axis]));
    target[axis] = code.bind(index, {0, kMaxDimension});
  }
  code.when(inside, [&] {
    const Expr offset = result.offsetOf(target);
    Scalar value = code.spread(stage.read(op.getUpdates(), position, lanes), lanes);
    if (op.getCombiner())
      value = combine(*op.getCombiner(), load(code, result, offset, lanes), value);
    store(code, result, offset, lanes, value);
  });
}

/// The indices along the last axis, if there are any.
Value columnsOf(ScatterOp op) {
  const auto found = llvm::find(op.getAxes(), rankOf(op) - 1);
  return found == op.getAxes().end() ? Value() : op.getIndices()[found - op.getAxes().begin()];
}

/// Whether some indices are a plain broadcast along the last axis.
bool keepsRow(Value indices) {
  auto broadcast = indices.getDefiningOp<BroadcastOp>();
  return broadcast && shapeOf(broadcast.getInput()).back() == 1;
}

/// Moves a whole vector if it goes to one row, and its columns count up inside the result, as those
/// of a slice do.
void applyUpdates(StageEmitter& stage, ScatterOp op, const Coordinates& position, int64_t lanes) {
  const Value tensor = columnsOf(op);
  if (lanes == 1 || !tensor) return applyUpdate(stage, op, position, lanes);
  CodeBuilder& code = stage.code();
  const Scalar columns = code.spread(stage.read(tensor, position, lanes), lanes);
  const Scalar first = code.extract(columns, 0).to(code.getI64Type());
  const Scalar counting = code.wrap(arith::ConstantOp::create(
      code, code.getI32VectorAttr(llvm::to_vector(llvm::seq<int32_t>(lanes)))));
  const auto isUniform = [&](Scalar x) { return x == code.spread(code.extract(x, 0), lanes); };
  Scalar follows = isUniform(columns - counting);
  for (auto [axis, rows] : llvm::zip_equal(op.getAxes(), op.getIndices())) {
    if (axis + 1 != rankOf(op) && !keepsRow(rows))
      follows = follows & isUniform(code.spread(stage.read(rows, position, lanes), lanes));
  }
  const Scalar isSlice = code.intrinsic("llvm.vector.reduce.and", code.getI1Type(), {follows}) &
                         (first >= 0) & (first + lanes <= code.index(shapeOf(op.getType()).back()));
  code.when(isSlice, [&] { applyUpdate(stage, op, position, lanes, first); });
  code.when(~isSlice, [&] {
    code.loop(0, lanes, [&](const Expr& lane) {
      Coordinates single = position;
      single.back() = position.back().with(kLane, lane);
      applyUpdate(stage, op, single, 1);
    });
  });
}

/// A loop for each dimension but `skipped`; the last runs in vectors of `lanes`.
LoopNest loopsOver(ArrayRef<Expr> shape, std::optional<size_t> skipped, int64_t lanes) {
  LoopNest loops;
  for (auto [axis, extent] : llvm::enumerate(shape)) {
    loops.add(axis == skipped ? Blocks{1}
                              : Blocks::fixed(extent, axis + 1 == shape.size() ? lanes : 1));
  }
  return loops;
}

Coordinates positionOf(ArrayRef<Span> blocks) {
  return llvm::map_to_vector<4>(blocks,
                                [](const Span& block) { return block.start + laneOf(block.size); });
}

int64_t lanesOf(ArrayRef<Span> blocks) { return blocks.empty() ? 1 : blocks.back().size; }

}  // namespace

Nest planScan(StageEmitter& stage) {
  auto op = cast<ScanOp>(stage.stage().anchor());
  CodeBuilder& code = stage.code();
  const Extents shape = shapeOf(op.getType());
  // A walk down the columns should use the whole of each cache line that it fetches.
  const int64_t width = code.target().lanes() * (shape.back().isConstant() ? 4 : 1);
  const LoopNest loops = loopsOver(shape, op.getAxis(), width);
  return {loops.units(), [=, &stage, &code](const Expr& begin, const Expr& end) mutable {
            loops.emit(code, begin, end, [&](ArrayRef<Span> blocks) {
              const int64_t lanes = lanesOf(blocks);
              Coordinates position = positionOf(blocks);
              CodeBuilder::Values running = {
                  code.constant(identityOf(op.getCombiner(), elementOf(op)), lanes)};
              const auto step = [&](const Expr& index) {
                position[op.getAxis()] = index;
                running[0] =
                    combine(op.getCombiner(), code.wrap(running[0]),
                            code.spread(stage.read(op.getInput(), position, lanes), lanes));
                stage.finish(position, lanes, running[0]);
              };
              // One element takes less time than a trip round a loop.
              const Expr& length = shape[op.getAxis()];
              const int64_t unrolled = lanes == 1 && likelySize(length) >= 64 ? 4 : 1;
              code.loop(0, floorDiv(length, unrolled), running, [&](const Expr& index) {
                for (int64_t i = 0; i < unrolled; ++i) step(index * unrolled + i);
              });
              code.loop(length - mod(length, unrolled), length, running, step);
            });
          }};
}

Nest planScatter(StageEmitter& stage) {
  // Fewer updates are not worth loops with bounds that vary.
  constexpr int64_t kMinSharedUpdates = 1 << 15;
  // Of the last axis, in a unit: threads should not write the same cache line.
  constexpr int64_t kUnitColumns = 64;
  auto op = cast<ScatterOp>(stage.stage().anchor());
  CodeBuilder& code = stage.code();
  const Extents shape = shapeOf(op.getUpdates());
  const auto grainOf = [last = shape.size() - 1](size_t axis) {
    return axis == last ? kUnitColumns : 1;
  };
  // The result is tied to the base. Updates may collide, but not those that lie apart along an axis
  // that has no indices. So one such axis is shared out, and each call keeps the order of the rest.
  std::optional<size_t> shared;
  Expr units = 1;
  for (size_t axis = 0; axis < shape.size() && likelySize(product(shape)) >= kMinSharedUpdates;
       ++axis) {
    const Expr count = ceilDiv(shape[axis], grainOf(axis));
    if (llvm::is_contained(op.getAxes(), axis) || likelySize(count) <= likelySize(units)) continue;
    shared = axis;
    units = count;
  }
  const bool mayKeepRows = columnsOf(op) || llvm::all_of(op.getIndices(), keepsRow);
  const int64_t lanes = mayKeepRows ? 2 * code.target().lanes() : 1;
  return {units, [=, &stage, &code](const Expr& begin, const Expr& end) {
            Extents part = shape;
            Coordinates origin(shape.size());
            if (shared) {
              origin[*shared] = begin * grainOf(*shared);
              const Expr size = min(end * grainOf(*shared), shape[*shared]) - origin[*shared];
              part[*shared] = code.bind(code.index(size), {0, shape[*shared].range().high});
            }
            const LoopNest loops = loopsOver(part, std::nullopt, lanes);
            loops.emit(code, 0, loops.units(), [&](ArrayRef<Span> blocks) {
              applyUpdates(stage, op, translate(positionOf(blocks), origin), lanesOf(blocks));
            });
          }};
}

}  // namespace heddle::cpu
