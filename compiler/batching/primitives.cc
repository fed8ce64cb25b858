#include "compiler/batching/primitives.h"

#include "compiler/operators/base/shapes.h"

namespace heddle::batching {

using namespace mlir;
using namespace graph;

namespace {

using graph::Builder;
using Values = SmallVector<Value>;

/// The same operation on other operands.
Operation* copyOf(Builder& b, Operation* op, ValueRange operands, Type type) {
  Operation* copy = b.clone(*op);
  copy->setOperands(operands);
  copy->getResult(0).setType(type);
  return copy;
}

/// [batch, ..., n, ...] becomes [..., batch * n, ...].
Value mergedInto(Builder& b, Value batched, int64_t axis) {
  Extents shape = shapeOf(batched);
  shape[axis + 1] *= shape.front();
  return b.reshape(moveAxis(b, batched, 0, axis), ArrayRef(shape).drop_front());
}

/// The inverse, where one example has `shape`.
Value splitFrom(Builder& b, Value merged, int64_t axis, Extents shape, const Expr& extent) {
  shape.insert(shape.begin() + axis, extent);
  return moveAxis(b, b.reshape(merged, shape), axis, 0);
}

/// Lengthens a dimension of the result that some shared operand does not depend on, such as the
/// images of a convolution or the indices of a look-up. Null if there is none.
Value alongFreeFactor(Builder& b, Primitive op, ArrayRef<Operand> operands, const Expr& extent) {
  if (llvm::all_of(operands, std::mem_fn(&Operand::isBatched))) return {};
  const Extents shape = shapeOf(op->getResult(0));
  // The index of a dimension of size 1 is a constant, which would not show who reads along it.
  const auto stretched = llvm::map_to_vector(shape, [](const Expr& size) { return size + 2; });
  OwningOpRef<Operation*> probe = op->cloneWithoutRegions();
  probe.get()->getResult(0).setType(tensorType(stretched, elementOf(op->getResult(0))));
  const Indexing indexing = cast<Primitive>(*probe).getIndexing();
  const Coordinates variables = indexVariables(stretched);
  // Kernels keep the last dimension in registers, and so want to know its size.
  for (int factor = 0; factor < std::ssize(shape) - !extent.isConstant(); ++factor) {
    const auto usesFactor = [&](const Expr& coordinate) { return coordinate.usesVariable(factor); };
    SmallVector<std::optional<int64_t>> axes;
    bool isFree = indexing.factors[factor].kind == FactorKind::kParallel;
    for (auto [i, position] : llvm::enumerate(indexing.operands)) {
      const int64_t axis = llvm::find_if(position, usesFactor) - position.begin();
      if (axis == std::ssize(position)) {
        isFree &= !operands[i].isBatched;
        axes.emplace_back();
        continue;
      }
      isFree &= llvm::count_if(position, usesFactor) == 1 && position[axis] == variables[factor] &&
                shapeOf(op->getOperand(i))[axis] == shape[factor];
      axes.emplace_back(axis);
    }
    if (!isFree || !llvm::is_contained(axes, std::nullopt)) continue;

    Values merged;
    for (auto [operand, axis] : llvm::zip_equal(operands, axes)) {
      if (!axis) {
        merged.push_back(operand.value);
        continue;
      }
      // A broadcast stays last, where patterns look for it.
      Extents whole = shapeOf(op->getOperand(merged.size()));
      Value source = beforeBroadcast(withBatch(b, operand, extent));
      Extents lean = shapeOf(source);
      lean.front() = extent;
      lean[*axis + 1] = whole[*axis];
      whole[*axis] *= extent;
      merged.push_back(b.broadcast(mergedInto(b, b.broadcast(source, lean), *axis), whole));
    }
    Extents longer = shape;
    longer[factor] *= extent;
    Operation* copy = copyOf(b, op, merged, tensorType(longer, elementOf(op->getResult(0))));
    return splitFrom(b, copy->getResult(0), factor, shape, extent);
  }
  return {};
}

/// Each example has a filter of its own, and so becomes further groups.
Result<Value> asGroups(Builder& b, ConvOp op, ArrayRef<Operand> operands, const Expr& extent) {
  if (!extent.isConstant())
    return unsupported("a convolution with a filter for each example needs a static batch");
  const int64_t last = rankOf(op) - 1;
  const Value result =
      b.conv(mergedInto(b, withBatch(b, operands[0], extent), last),
             mergedInto(b, withBatch(b, operands[1], extent), last), op.getStrides(),
             op.getDilations(), op.getGroupsAttr().getInt() * extent.constant(), elementOf(op));
  return splitFrom(b, result, last, shapeOf(op.getType()), extent);
}

/// Restates the attributes that speak of dimensions, for tensors that have one more in front.
void shiftAttributes(Builder& b, Operation* op) {
  for (const NamedAttribute attribute : llvm::to_vector(op->getAttrs())) {
    const StringAttr name = attribute.getName();
    if (name == "axis") {
      op->setAttr(name, b.getI64IntegerAttr(cast<IntegerAttr>(attribute.getValue()).getInt() + 1));
    } else if (auto offsets = dyn_cast<DimsAttr>(attribute.getValue())) {
      op->setAttr(name, b.dims(ops::joined({Expr(0), offsets.getValues()})));
    } else if (auto list = dyn_cast<DenseI64ArrayAttr>(attribute.getValue());
               list && name != "block") {
      const bool holdsAxes = name == "axes" || name == "permutation";
      SmallVector<int64_t> values;
      if (name != "axes") values.push_back(holdsAxes ? 0 : 1);
      for (const int64_t value : list.asArrayRef()) values.push_back(value + holdsAxes);
      op->setAttr(name, b.getDenseI64ArrayAttr(values));
    }
  }
}

}  // namespace

Type batchedType(Type tensor, const Expr& extent) {
  return tensorType(ops::joined({extent, shapeOf(tensor)}),
                    cast<ShapedType>(tensor).getElementType());
}

Value withBatch(Builder& b, Operand operand, const Expr& extent) {
  if (operand.isBatched) return operand.value;
  return b.broadcast(beforeBroadcast(operand.value), ops::joined({extent, shapeOf(operand.value)}));
}

Value moveAxis(Builder& b, Value tensor, int64_t from, int64_t to) {
  auto order = llvm::to_vector(llvm::seq(rankOf(tensor)));
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return b.transpose(tensor, order);
}

Result<Value> batchPrimitive(Builder& b, Primitive op, ArrayRef<Operand> operands,
                             const Expr& extent) {
  if (auto product = dyn_cast<ContractOp>(*op); product && !operands[1].isBatched) {
    // There may be several dimensions of rows, so the batch stays one that a mesh can split.
    const int64_t rows = rankOf(product.getRhs()) - 2;
    const Value lhs = moveAxis(b, operands[0].value, 0, rows);
    return moveAxis(b, b.contract(lhs, operands[1].value, elementOf(product)), rows, 0);
  }
  if (const Value result = alongFreeFactor(b, op, operands, extent)) return result;
  if (auto conv = dyn_cast<ConvOp>(*op)) return asGroups(b, conv, operands, extent);

  const Values batched =
      llvm::map_to_vector(operands, [&](Operand x) { return withBatch(b, x, extent); });
  const Type type = batchedType(op->getResult(0).getType(), extent);
  if (isa<ReshapeOp>(*op)) return b.reshape(batched[0], shapeOf(type));
  Operation* copy = copyOf(b, op, batched, type);
  shiftAttributes(b, copy);
  return Value(copy->getResult(0));
}

}  // namespace heddle::batching
