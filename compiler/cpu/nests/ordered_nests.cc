// The primitives whose elements must be visited in an order: scan, sort and scatter.

#include "compiler/cpu/nests/nests.h"
#include "compiler/cpu/vector/loop_nest.h"
#include "compiler/cpu/vector/vector_run.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

/// Sorts one row's positions in place in the result, which is a heap with the worst entry on top.
/// Ties break by position, which makes the order total and so the sort stable.
class HeapSort {
 public:
  HeapSort(StageEmitter& stage, SortOp op, Coordinates row)
      : stage_(stage),
        code_(stage.code()),
        op_(op),
        row_(std::move(row)),
        length_(shapeOf(op.getInput()).back()),
        kept_(shapeOf(op.getType()).back()) {}

  void emit() {
    code_.loop(0, kept_, [&](const Expr& i) { put(code_.index(i), code_.index(i)); });
    const Expr parents = floorDiv(kept_, 2);
    code_.loop(0, parents, [&](const Expr& i) {
      const Scalar node = code_.index(parents - 1 - i);
      sink(get(node), node, kept_);
    });
    const Scalar top = code_.index(0);
    code_.loop(kept_, length_ * min(kept_, 1), [&](const Expr& i) {
      code_.when(precedes(code_.index(i), get(top)), [&] { sink(code_.index(i), top, kept_); });
    });
    code_.loop(1, kept_, [&](const Expr& i) {
      const Scalar last = code_.index(kept_ - i);
      const Scalar entry = get(last);
      put(last, get(top));
      sink(entry, top, kept_ - i);
    });
  }

 private:
  Coordinates at(Scalar index) {
    Coordinates position = row_;
    position.push_back(code_.bind(index, {0, kMaxDimension}));
    return position;
  }
  const Buffer& heap() { return stage_.buffer(op_); }
  Scalar get(Scalar node) {
    return load(code_, heap(), heap().offsetOf(at(node)), 1).to(code_.getI64Type());
  }
  void put(Scalar node, Scalar entry) {
    store(code_, heap(), heap().offsetOf(at(node)), 1, entry.to(code_.getI32Type()));
  }

  Scalar precedes(Scalar a, Scalar b) {
    const auto key = [&](Scalar entry) {
      const Scalar value = stage_.read(op_.getInput(), at(entry), 1);
      return value.element().isInteger(1) ? value.to(code_.getI8Type()) : value;
    };
    Scalar x = key(a);
    Scalar y = key(b);
    if (op_.getDescending()) std::swap(x, y);
    return (x < y) | (~(y < x) & (a < b));
  }

  /// Puts `entry` at `start`, or as far below as it belongs in a heap of `size`.
  void sink(Scalar entry, Scalar start, const Expr& size) {
    const Scalar limit = code_.index(size);
    CodeBuilder::Values state = {start, start};
    code_.loopWhile(
        state,
        [&]() -> Value {
          const Scalar left = code_.wrap(state[0]) * 2 + 1;
          const Scalar first = minimum(left, limit - 1);
          const Scalar second = minimum(left + 1, limit - 1);
          const Scalar child = select(precedes(get(first), get(second)), second, first);
          state[1] = child;
          return (left < limit) & precedes(entry, get(child));
        },
        [&] {
          put(code_.wrap(state[0]), get(code_.wrap(state[1])));
          state[0] = state[1];
        });
    put(code_.wrap(state[0]), entry);
  }

  StageEmitter& stage_;
  CodeBuilder& code_;
  SortOp op_;
  Coordinates row_;
  Expr length_, kept_;
};

/// Applies the updates at `position`, whose indices are the same in all lanes.
void applyUpdate(StageEmitter& stage, ScatterOp op, const Coordinates& position, int64_t lanes) {
  CodeBuilder& code = stage.code();
  const Buffer& result = stage.buffer(op);
  Coordinates target = position;
  Scalar inside = code.constant(code.getBoolAttr(true));
  for (auto [axis, tensor] : llvm::zip_equal(op.getAxes(), op.getIndices())) {
    const Scalar index = stage.read(tensor, position, lanes).to(code.getI64Type());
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

/// Whether the indices are plain broadcasts along the last axis, so that whole rows move together.
bool movesRows(ScatterOp op) {
  const int64_t last = rankOf(op) - 1;
  return !llvm::is_contained(op.getAxes(), last) && llvm::all_of(op.getIndices(), [&](Value index) {
    auto broadcast = index.getDefiningOp<BroadcastOp>();
    return broadcast && shapeOf(broadcast.getInput())[last] == 1;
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
  const LoopNest loops =
      loopsOver(shape, op.getAxis(), std::min(code.lanesOf(elementOf(op)), code.target().lanes()));
  return {loops.units(), [=, &stage, &code](const Expr& begin, const Expr& end) mutable {
            loops.emit(code, begin, end, [&](ArrayRef<Span> blocks) {
              const int64_t lanes = lanesOf(blocks);
              Coordinates position = positionOf(blocks);
              CodeBuilder::Values running = {
                  code.constant(identityOf(op.getCombiner(), elementOf(op)), lanes)};
              code.loop(0, shape[op.getAxis()], running, [&](const Expr& index) {
                position[op.getAxis()] = index;
                running[0] =
                    combine(op.getCombiner(), code.wrap(running[0]),
                            code.spread(stage.read(op.getInput(), position, lanes), lanes));
                stage.finish(position, lanes, running[0]);
              });
            });
          }};
}

Nest planSort(StageEmitter& stage) {
  auto op = cast<SortOp>(stage.stage().anchor());
  const LoopNest loops =
      loopsOver(ArrayRef<Expr>(shapeOf(op.getType())).drop_back(), std::nullopt, 1);
  return {loops.units(), [=, &stage](const Expr& begin, const Expr& end) {
            loops.emit(stage.code(), begin, end, [&](ArrayRef<Span> blocks) {
              HeapSort(stage, op, positionOf(blocks)).emit();
            });
          }};
}

Nest planScatter(StageEmitter& stage) {
  auto op = cast<ScatterOp>(stage.stage().anchor());
  CodeBuilder& code = stage.code();
  const LoopNest loops =
      loopsOver(shapeOf(op.getUpdates()), std::nullopt, movesRows(op) ? code.target().lanes() : 1);
  // The result is tied to the base. Updates may collide, so one call does them all.
  return {1, [=, &stage, &code](const Expr&, const Expr&) {
            loops.emit(code, 0, loops.units(), [&](ArrayRef<Span> blocks) {
              applyUpdate(stage, op, positionOf(blocks), lanesOf(blocks));
            });
          }};
}

}  // namespace heddle::cpu
