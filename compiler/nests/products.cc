#include "compiler/nests/products.h"

#include "compiler/constants/constants.h"

namespace heddle::graph {

using namespace mlir;

void replaceProducts(Operation* root, function_ref<Value(Operation*)> rewrite) {
  ConstantAnalysis constants;
  SmallVector<Operation*> products;
  root->walk([&](Reduction op) {
    if (isa<ContractOp, ConvOp>(*op) && !constants.isFolded(op->getResult(0)))
      products.push_back(op);
  });
  for (Operation* op : products) {
    const Value replacement = rewrite(op);
    if (!replacement) continue;
    op->getResult(0).replaceAllUsesWith(replacement);
    op->erase();
  }
}

Value beneathViews(Value tensor) {
  while (auto view = tensor.getDefiningOp<View>()) tensor = view->getOperand(0);
  return tensor;
}

Value beneathDecoding(Value weights) {
  while (isa_and_nonnull<View, MapOp>(weights.getDefiningOp()))
    weights = weights.getDefiningOp()->getOperand(0);
  return weights;
}

Value replayViews(Builder& builder, Value tensor, Value source) {
  auto view = tensor.getDefiningOp<View>();
  if (!view) return source;
  const Value input = replayViews(builder, view->getOperand(0), source);
  Operation* copy = builder.clone(*view);
  copy->setOperand(0, input);
  copy->getResult(0).setType(tensorType(shapeOf(tensor), elementOf(source)));
  return copy->getResult(0);
}

Expr offsetBeneathViews(Value tensor, Coordinates position) {
  for (; auto view = tensor.getDefiningOp<View>(); tensor = view->getOperand(0))
    position = view.getIndexing().positionIn(0, position);
  return linearize(position, shapeOf(tensor));
}

Value convertUnderViews(Builder& builder, Value tensor, function_ref<Value(Value)> convert,
                        function_ref<TypedAttr(TypedAttr)> convertFill) {
  // A slice of less than one part in this many is cheaper to convert alone.
  constexpr int64_t kMostSliceShare = 4;
  Operation* op = tensor.getDefiningOp();
  if (!isa_and_nonnull<View, PadOp>(op) ||
      (isa<SliceOp>(op) &&
       !provablyAtMost(sizeOf(op->getOperand(0)), sizeOf(tensor) * kMostSliceShare))) {
    return convert(tensor);
  }
  const Value input = convertUnderViews(builder, op->getOperand(0), convert, convertFill);
  Operation* copy = builder.clone(*op);
  copy->setOperand(0, input);
  copy->getResult(0).setType(tensorType(shapeOf(tensor), elementOf(input)));
  if (auto pad = dyn_cast<PadOp>(copy)) pad.setFillAttr(convertFill(pad.getFill()));
  return copy->getResult(0);
}

Value beforeWidening(Builder& builder, Value tensor) {
  auto map = beneathViews(tensor).getDefiningOp<MapOp>();
  auto widening =
      map ? map.getBody().front().getTerminator()->getOperand(0).getDefiningOp<arith::ExtFOp>()
          : nullptr;
  const auto narrow = widening ? dyn_cast<BlockArgument>(widening.getIn()) : nullptr;
  return narrow ? replayViews(builder, tensor, map.getOperand(narrow.getArgNumber())) : tensor;
}

bool variesAlong(Value tensor, int64_t axis) {
  return offsetBeneathViews(tensor, indexVariables(shapeOf(tensor))).usesVariable(axis);
}

int64_t repeatAlong(Value tensor, int64_t axis) {
  constexpr int64_t kLongestRun = 1024;
  const Extents shape = shapeOf(tensor);
  const int64_t extent = shape[axis].asConstant().value_or(1);
  if (extent <= 1 || !variesAlong(tensor, axis)) return std::max<int64_t>(extent, 1);
  for (int64_t run = std::min(extent / 2, kLongestRun); run > 1; --run) {
    if (extent % run != 0) continue;
    Coordinates position = indexVariables(shape);
    position[axis] = indexVariable(axis, extent / run) * run + indexVariable(shape.size(), run);
    if (!offsetBeneathViews(tensor, position).usesVariable(shape.size())) return run;
  }
  return 1;
}

Value partsFirst(Builder& builder, Value tensor, int64_t axis, int64_t parts) {
  Extents shape = shapeOf(tensor);
  shape[axis] = floorDiv(shape[axis], parts);
  shape.insert(shape.begin() + axis, parts);
  auto order = llvm::to_vector(llvm::seq<int64_t>(shape.size()));
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  return builder.transpose(builder.reshape(tensor, shape), order);
}

Value convolveByGroups(Builder& builder, ConvOp op, DenseConv dense) {
  const auto groups = static_cast<int64_t>(op.getGroups());
  const Extents shape = shapeOf(op.getType());
  if (groups == 1) return dense(op.getInput(), op.getFilter(), shape);

  const int64_t last = std::ssize(shape) - 1;
  Extents grouped = shape;
  grouped.back() = floorDiv(grouped.back(), groups);
  grouped.insert(grouped.begin(), groups);
  const Value input = partsFirst(builder, op.getInput(), last, groups);
  const Value result = dense(input, partsFirst(builder, op.getFilter(), last, groups), grouped);
  if (!result) return {};
  auto order = llvm::to_vector(llvm::seq<int64_t>(1, grouped.size()));
  order.insert(order.end() - 1, 0);
  return builder.reshape(builder.transpose(result, order), shape);
}

}  // namespace heddle::graph
