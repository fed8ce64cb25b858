// Scatters, in place. Of the updates for one place, one thread applies all in their order, so there
// are no atomics and every run gives the same bits.

#include "compiler/dialects/tile/dialect.h"
#include "compiler/gpu/kernels/orders.h"
#include "compiler/gpu/kernels/parts.h"
#include "compiler/nests/summation.h"

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

class ScatterEmitter {
 public:
  ScatterEmitter(StageEmitter& stage, const Patch& patch)
      : stage_(stage),
        code_(stage.code()),
        op_(cast<ScatterOp>(stage.stage().anchor())),
        patch_(patch),
        axes_(op_.getAxes()),
        accumulator_(elementOf(op_)) {
    llvm::sort(axes_);
    const Extents updates = shapeOf(op_.getUpdates());
    for (const int64_t axis : axes_) counts_.push_back(updates[axis]);
    if (op_.getCombiner()) accumulator_ = accumulatorFor(accumulator_);
    if (op_.getCombiner() == Combiner::Add && accumulator_.isFloat() && !op_->hasAttr(kDistinct) &&
        !provablyAtMost(product(counts_), kReductionBlocks.longest))
      accumulator_ = code_.getF64Type();
  }

  void emit() {
    const Extents shape = shapeOf(op_.getType());
    Coordinates place = patch_.position;
    Value writes = patch_.mask;
    for (auto [axis, indices] : llvm::zip_equal(op_.getAxes(), op_.getIndices())) {
      const Scalar target = stage_.read(indices, patch_.position).to(code_.indexType());
      const auto [at, limit] = code_.align(target, code_.index(shape[axis]));
      writes = code_.both(writes, (at >= 0) & (at < limit));
      place[axis] = code_.bind(target, {0, shape[axis].range().high - 1});
    }
    const Expr offset = linearize(place, shape);
    const Value result = stage_.pointerTo(op_);
    if (!op_.getCombiner()) {
      const Value isLast = code_.both(writes, isOutermost(1));
      return code_.store(result, offset, stage_.read(op_.getUpdates(), patch_.position), isLast);
    }
    writes = code_.both(writes, isOutermost(-1));
    Value old;
    code_.guarded(writes, [&] { old = code_.load(result, offset); });
    const Scalar total =
        combineAll(code_.spread(convert(code_.wrap(old), accumulator_), patch_.shape), writes);
    // Threads that hold copies of a small tile have read the old value too.
    tile::BarrierOp::create(code_);
    code_.store(result, offset, convert(total, elementOf(op_)), writes);
  }

 private:
  /// Floats of 16 bits convert only to and from f32.
  Scalar convert(Scalar x, Type element) {
    return (x.isFloat() && x.element() != element ? x.to(code_.getF32Type()) : x).to(element);
  }

  Scalar combine(Scalar total, const Coordinates& position) {
    return code_.combine(*op_.getCombiner(), total,
                         convert(stage_.read(op_.getUpdates(), position), accumulator_));
  }

  Coordinates moved(ArrayRef<Expr> steps) const {
    Coordinates position = patch_.position;
    for (auto [axis, step] : llvm::zip(axes_, steps)) position[axis] = step;
    return position;
  }

  Scalar everywhere(Value mask) {
    return code_.spread(mask ? mask : code_.constant(code_.getBoolAttr(true)).value(),
                        patch_.shape);
  }

  /// Whether the update at `position` has the same place as the patch's own.
  Value collides(const Coordinates& position) {
    Value same;
    for (const Value indices : op_.getIndices()) {
      const Scalar own = stage_.read(indices, patch_.position);
      const auto [a, b] = code_.align(own, stage_.read(indices, position));
      same = code_.both(same, a == b);
    }
    return same;
  }

  /// Where `index` exists along the sorted axis and `mask` is set, whether its update collides.
  Scalar collidesAt(Scalar index, Value mask, Coordinates& position) {
    const auto [at, limit] = code_.align(index, code_.index(counts_.front()));
    mask = code_.both(mask, (at >= 0) & (at < limit));
    position = moved(code_.bindWhere(index, {0, counts_.front().range().high - 1}, mask));
    return everywhere(code_.both(mask, collides(position)));
  }

  /// Whether no update for the same place comes later, or earlier for a `direction` of -1.
  Value isOutermost(int64_t direction) {
    if (op_->hasAttr(kDistinct)) return {};
    const auto own =
        llvm::map_to_vector(axes_, [&](int64_t axis) { return patch_.position[axis]; });
    if (op_->hasAttr(kSorted)) {
      Coordinates neighbour;
      return ~collidesAt(code_.index(own.front() + direction), patch_.mask, neighbour);
    }
    TileBuilder::Values alone = {everywhere({})};
    code_.loops(counts_, alone, [&](ArrayRef<Expr> steps) {
      const Expr ahead = (linearize(steps, counts_) - linearize(own, counts_)) * direction;
      const Value beyond = code_.both(code_.index(ahead) > 0, collides(moved(steps)));
      alone[0] = code_.both(alone[0], ~code_.wrap(beyond));
    });
    return alone[0];
  }

  /// Joins all the updates for its place to `old`, in the first of them.
  Scalar combineAll(Scalar old, Value isFirst) {
    if (op_->hasAttr(kDistinct)) return combine(old, patch_.position);
    TileBuilder::Values state = {old};
    const auto combineWhere = [&](Value mask, const Coordinates& position) {
      const Scalar total = code_.wrap(state[0]);
      code_.guarded(mask, [&] { state[0] = code_.where(mask, combine(total, position), total); });
    };
    if (!op_->hasAttr(kSorted)) {
      code_.loops(counts_, state, [&](ArrayRef<Expr> steps) {
        combineWhere(code_.both(isFirst, collides(moved(steps))), moved(steps));
      });
      return code_.wrap(state[0]);
    }
    // The tile steps on until its longest run ends.
    state.append({everywhere(isFirst), code_.index(0)});
    code_.loopWhile(
        state, [&]() -> Value { return code_.any(code_.wrap(state[1])); },
        [&] {
          const Scalar step = code_.wrap(state[2]);
          const Scalar index =
              code_.combine(Combiner::Add, code_.index(patch_.position[axes_.front()]), step);
          Coordinates position;
          state[1] = collidesAt(index, state[1], position);
          combineWhere(state[1], position);
          state[2] = step + 1;
        });
    return code_.wrap(state[0]);
  }

  StageEmitter& stage_;
  TileBuilder& code_;
  ScatterOp op_;
  const Patch& patch_;
  SmallVector<int64_t> axes_;  ///< Ascending.
  Extents counts_;             ///< Of the updates along them.
  Type accumulator_;
};

}  // namespace

Part planScatter(StageEmitter& stage) {
  auto op = cast<ScatterOp>(stage.stage().anchor());
  return overElements(stage.code(), shapeOf(op.getUpdates()), elementOf(op),
                      [&stage](const Patch& patch) { ScatterEmitter(stage, patch).emit(); });
}

}  // namespace heddle::gpu
