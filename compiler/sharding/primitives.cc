// What each primitive adds to its indexing, so that a device can compute one block of it.

#include "compiler/sharding/splitting.h"

namespace heddle::sharding {

using namespace mlir;
using namespace graph;
using graph::Builder;

namespace {

template <typename Derived, typename Op>
using Model = Splittable::ExternalModel<Derived, Op>;

/// The indices of a part, along `axis` of a tensor that has size 1 in its other dimensions.
Value indicesOf(Builder& b, const BlockTask::Part& part, size_t rank, size_t axis) {
  Extents shape(rank, 1);
  shape[axis] = part.extent;
  return b.reshape(b.sliceAxis(b.iota(part.total, 0), 0, part.start, part.extent), shape);
}

Value numberOf(Builder& b, const Expr& value) { return b.sizes(value, b.getI32Type()); }

/// Padding must not change a total. One zero is enough in a product of integers.
TypedAttr neutralFill(Operation* op, size_t operand, size_t factor) {
  const Type element = elementOf(op->getOperand(operand));
  const bool matters = std::cmp_greater_equal(factor, rankOf(op->getResult(0))) &&
                       (isa<FloatType>(element) || operand + 1 == op->getNumOperands());
  return matters ? identityOf(combinerOf(op), element) : TypedAttr();
}

template <typename Op>
struct PlainModel : Model<PlainModel<Op>, Op> {};

template <typename Op>
struct ViewModel : Model<ViewModel<Op>, Op> {
  bool isLinear(Operation*) const { return true; }
};

struct IotaModel : Model<IotaModel, IotaOp> {
  bool isPointwise(Operation*) const { return true; }
  Value buildBlock(Operation* op, Builder& b, const BlockTask& task) const {
    const size_t axis = cast<IotaOp>(op).getAxis();
    if (!task.parts[axis]) return cloneOnBlocks(b, op, task);
    return b.broadcast(indicesOf(b, *task.parts[axis], task.shape.size(), axis), task.shape);
  }
};

struct MapModel : Model<MapModel, MapOp> {
  bool isPointwise(Operation*) const { return true; }
  bool isLinear(Operation* op) const {
    // Adding on i1 is "xor" here, and "or" in a pending sum.
    return !elementOf(op->getResult(0)).isInteger(1) &&
           llvm::all_of(cast<MapOp>(op).getBody().front().without_terminator(), [](Operation& s) {
             return isa<arith::AddFOp, arith::SubFOp, arith::NegFOp, arith::AddIOp, arith::SubIOp>(
                 s);
           });
  }
};

struct SliceModel : Model<SliceModel, SliceOp> {
  bool isLinear(Operation*) const { return true; }
  Value buildBlock(Operation* op, Builder& b, const BlockTask& task) const {
    auto slice = cast<SliceOp>(op);
    Extents starts(slice.getStarts().getValues());
    for (auto [dim, stride] : llvm::enumerate(slice.getStrides())) {
      if (task.parts[dim]) starts[dim] = stride < 0 ? (1 - task.shape[dim]) * stride : 0;
    }
    return b.slice(task.operands[0], starts, task.shape, slice.getStrides());
  }
};

/// Along a split dimension, the operand's block comes with the fill already in it.
struct PadModel : Model<PadModel, PadOp> {
  TypedAttr fillFor(Operation* op, size_t, size_t) const { return cast<PadOp>(op).getFill(); }
  Value buildBlock(Operation* op, Builder& b, const BlockTask& task) const {
    auto pad = cast<PadOp>(op);
    Extents low(pad.getLow().getValues());
    Extents high = shapeOf(task.operands[0]);
    for (size_t dim = 0; dim < low.size(); ++dim) {
      if (task.parts[dim]) low[dim] = 0;
      high[dim] = task.shape[dim] - high[dim] - low[dim];
    }
    return b.pad(task.operands[0], low, high, pad.getFill());
  }
};

/// Split along its axis, every operand's block is in place, and each element comes from one.
struct ConcatModel : Model<ConcatModel, ConcatOp> {
  bool isLinear(Operation*) const { return true; }
  Value buildBlock(Operation* op, Builder& b, const BlockTask& task) const {
    const size_t axis = cast<ConcatOp>(op).getAxis();
    if (!task.parts[axis]) return cloneOnBlocks(b, op, task);
    const Value indices = indicesOf(b, *task.parts[axis], task.shape.size(), axis);
    Value result = task.operands[0];
    Expr start;
    for (size_t i = 1; i < task.operands.size(); ++i) {
      start += shapeOf(op->getOperand(i - 1))[axis];
      result = b.map({indices, numberOf(b, start), result, task.operands[i]},
                     [](ArrayRef<Scalar> x) { return select(x[0] < x[1], x[2], x[3]); });
    }
    return result;
  }
};

/// A split table gives a pending sum: each device looks up the rows that it has.
struct GatherModel : Model<GatherModel, GatherOp> {
  void openFactors(Operation* op, Indexing& indexing) const {
    for (Factor& factor : llvm::drop_begin(indexing.factors, rankOf(op->getResult(0))))
      factor.kind = FactorKind::kReduced;
  }
  Value buildBlock(Operation* op, Builder& b, const BlockTask& task) const {
    BlockTask local = task;
    SmallVector<Value> owned;
    for (auto [k, axis] : llvm::enumerate(cast<GatherOp>(op).getAxes())) {
      const std::optional<BlockTask::Part>& part = task.parts[task.shape.size() + k];
      if (!part) continue;
      Value& rows = local.operands[1 + k];
      const Expr last = shapeOf(op->getOperand(0))[axis] - 1;
      rows = b.map({rows, numberOf(b, last), numberOf(b, part->start)},
                   [](ArrayRef<Scalar> x) { return maximum(minimum(x[0], x[1]), 0) - x[2]; });
      owned.push_back(b.map(rows, numberOf(b, part->extent),
                            [](Scalar row, Scalar count) { return (row >= 0) & (row < count); }));
    }
    Value result = cloneOnBlocks(b, op, local);
    for (const Value mask : owned) {
      result = b.map(mask, result, [](Scalar keep, Scalar x) {
        return select(keep, x, x.constant(additiveIdentity(x.element())));
      });
    }
    return result;
  }
};

/// A block of the base drops the updates of other blocks. Updates that add can be split too.
struct ScatterModel : Model<ScatterModel, ScatterOp> {
  void openFactors(Operation* op, Indexing& indexing) const {
    auto scatter = cast<ScatterOp>(op);
    for (auto [k, axis] : llvm::enumerate(scatter.getAxes())) {
      indexing.factors[axis].kind = FactorKind::kParallel;
      if (scatter.getCombiner() == Combiner::Add)
        indexing.factors[rankOf(scatter) + k].kind = FactorKind::kReduced;
    }
  }
  bool isAddend(Operation*, size_t operand) const { return operand == 0; }
  TypedAttr fillFor(Operation* op, size_t operand, size_t factor) const {
    const Value result = op->getResult(0);
    const bool adds = operand == 1 && std::cmp_greater_equal(factor, rankOf(result));
    return adds ? additiveIdentity(elementOf(result)) : TypedAttr();
  }
  Value buildBlock(Operation* op, Builder& b, const BlockTask& task) const {
    BlockTask local = task;
    for (auto [k, axis] : llvm::enumerate(cast<ScatterOp>(op).getAxes())) {
      if (!task.parts[axis]) continue;
      local.operands[2 + k] = b.map(task.operands[2 + k], numberOf(b, task.parts[axis]->start),
                                    [](Scalar row, Scalar start) { return row - start; });
    }
    return cloneOnBlocks(b, op, local);
  }
};

struct ReduceModel : Model<ReduceModel, ReduceOp> {
  bool isLinear(Operation* op) const { return combinerOf(op) == Combiner::Add; }
  TypedAttr fillFor(Operation* op, size_t operand, size_t factor) const {
    return neutralFill(op, operand, factor);
  }
};

struct PoolModel : Model<PoolModel, PoolOp> {
  TypedAttr fillFor(Operation* op, size_t operand, size_t factor) const {
    return neutralFill(op, operand, factor);
  }
  Value buildBlock(Operation* op, Builder& b, const BlockTask& task) const {
    auto pool = cloneOnBlocks(b, op, task).getDefiningOp<PoolOp>();
    SmallVector<int64_t> window(pool.getWindow());
    for (auto [taps, part] : llvm::zip(window, ArrayRef(task.parts).drop_front(window.size()))) {
      if (part) taps = part->extent.constant();
    }
    pool.setWindow(window);
    return pool;
  }
};

struct ContractModel : Model<ContractModel, ContractOp> {
  TypedAttr fillFor(Operation* op, size_t operand, size_t factor) const {
    return neutralFill(op, operand, factor);
  }
};

struct ConvModel : Model<ConvModel, ConvOp> {
  TypedAttr fillFor(Operation* op, size_t operand, size_t factor) const {
    auto conv = cast<ConvOp>(op);
    // Back ends mix neighbouring pixels, as Winograd does, so padding must be small and finite.
    if (factor >= 1 && factor <= conv.getStrides().size() && isa<FloatType>(elementOf(conv)))
      return identityOf(Combiner::Add, elementOf(conv));
    return neutralFill(op, operand, factor);
  }
  Value buildBlock(Operation* op, Builder& b, const BlockTask& task) const {
    auto conv = cloneOnBlocks(b, op, task).getDefiningOp<ConvOp>();
    const size_t last = task.shape.size() - 1;
    if (conv.getGroups() != 1 && task.parts[last]) {
      conv.setGroups(
          floorDiv(shapeOf(conv.getInput())[last], shapeOf(conv.getFilter())[last - 1]).constant());
    }
    return conv;
  }
};

}  // namespace

void registerSplittablePrimitives(DialectRegistry& registry) {
  registry.addExtension(+[](MLIRContext* context, GraphDialect*) {
    IotaOp::attachInterface<IotaModel>(*context);
    MapOp::attachInterface<MapModel>(*context);
    ReshapeOp::attachInterface<ViewModel<ReshapeOp>>(*context);
    TransposeOp::attachInterface<ViewModel<TransposeOp>>(*context);
    BroadcastOp::attachInterface<ViewModel<BroadcastOp>>(*context);
    SliceOp::attachInterface<SliceModel>(*context);
    PadOp::attachInterface<PadModel>(*context);
    ConcatOp::attachInterface<ConcatModel>(*context);
    GatherOp::attachInterface<GatherModel>(*context);
    ScatterOp::attachInterface<ScatterModel>(*context);
    ReduceOp::attachInterface<ReduceModel>(*context);
    PoolOp::attachInterface<PoolModel>(*context);
    ContractOp::attachInterface<ContractModel>(*context);
    ConvOp::attachInterface<ConvModel>(*context);
    AttentionOp::attachInterface<PlainModel<AttentionOp>>(*context);
    ScanOp::attachInterface<PlainModel<ScanOp>>(*context);
    SortOp::attachInterface<PlainModel<SortOp>>(*context);
    FftOp::attachInterface<PlainModel<FftOp>>(*context);
  });
}

}  // namespace heddle::sharding
