// Local rewrites that never change a result.

#include "compiler/constants/constants.h"
#include "compiler/dialects/graph/builder.h"
#include "compiler/dialects/graph/marks.h"
#include "compiler/transforms/named_pass.h"
#include "compiler/transforms/outline.h"
#include "compiler/transforms/passes.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace heddle::graph {

using namespace mlir;

namespace {

/// Replaces `op`, unless symbols that are equal only at run time make the types differ.
LogicalResult replace(PatternRewriter& rewriter, Operation* op, Value value) {
  Builder builder(rewriter, op);
  if (value.getType() != op->getResult(0).getType())
    value = builder.reshape(value, shapeOf(op->getResult(0)));
  rewriter.replaceOp(op, value);
  return success();
}

/// The one value that every element has, if that is plain without reading weights.
TypedAttr splatOf(Value tensor) {
  while (auto view = tensor.getDefiningOp<View>()) tensor = view->getOperand(0);
  auto constant = tensor.getDefiningOp<ConstantOp>();
  if (!constant) return {};
  if (auto splat = dyn_cast<SplatElementsAttr>(constant.getValue()))
    return splat.getSplatValue<TypedAttr>();
  if (sizeOf(tensor) != 1) return {};
  const Type element = elementOf(tensor);
  if (element.isFloat()) return FloatAttr::get(element, evaluate(tensor).reals()[0]);
  return IntegerAttr::get(
      element, APInt(64, evaluate(tensor).integers()[0]).trunc(element.getIntOrFloatBitWidth()));
}

/// A map on `inputs`, where `elementFor` gives each of the old operands' elements.
Value rebuildMap(Builder& builder, MapOp op, ValueRange inputs,
                 function_ref<Value(ArrayRef<Scalar>, size_t)> elementFor) {
  return builder.map(inputs, [&](ArrayRef<Scalar> elements) {
    ImplicitLocOpBuilder& inner = elements.front().builder();
    Block& body = op.getBody().front();
    IRMapping mapping;
    for (const BlockArgument argument : body.getArguments()) {
      if (!argument.use_empty())
        mapping.map(argument, elementFor(elements, argument.getArgNumber()));
    }
    for (Operation& scalar : body.without_terminator()) inner.clone(scalar, mapping);
    return Scalar(inner, mapping.lookup(body.getTerminator()->getOperand(0)));
  });
}

/// Drops unused and repeated operands, moves splats into the body, and removes trivial maps.
LogicalResult trimMap(MapOp op, PatternRewriter& rewriter) {
  Builder builder(rewriter, op);
  Block& body = op.getBody().front();
  const Value yielded = body.getTerminator()->getOperand(0);
  if (auto argument = dyn_cast<BlockArgument>(yielded))
    return replace(rewriter, op, op.getOperand(argument.getArgNumber()));
  if (auto constant = yielded.getDefiningOp<arith::ConstantOp>()) {
    return replace(rewriter, op, builder.splat(shapeOf(op.getType()), constant.getValue()));
  }

  const SmallVector<TypedAttr> splats = llvm::map_to_vector(op.getInputs(), splatOf);
  SmallVector<Value> inputs;
  for (auto [input, argument, splat] :
       llvm::zip_equal(op.getInputs(), body.getArguments(), splats)) {
    if (!argument.use_empty() && !splat && !llvm::is_contained(inputs, input))
      inputs.push_back(input);
  }
  if (inputs.size() == op.getNumOperands()) return mlir::failure();
  if (inputs.empty()) {
    // Only constants: the body folds, or else runs once on a placeholder.
    if (op.getNumOperands() == 1 && sizeOf(op) == 1 && body.getArgument(0).use_empty())
      return mlir::failure();
    inputs.push_back(builder.splat({}, builder.getI32IntegerAttr(0)));
  }
  const Value trimmed =
      rebuildMap(builder, op, inputs, [&](ArrayRef<Scalar> elements, size_t index) -> Value {
        if (splats[index]) return elements.front().constant(splats[index]);
        return elements[llvm::find(inputs, op.getOperand(index)) - inputs.begin()];
      });
  return replace(rewriter, op, builder.broadcast(trimmed, shapeOf(op.getType())));
}

/// Computes before broadcasting, along the axes that no operand varies on.
LogicalResult shrinkMap(MapOp op, PatternRewriter& rewriter) {
  const Extents full = shapeOf(op.getType());
  Extents varying(full.size(), 1);
  SmallVector<Value> inputs;
  for (const Value input : op.getInputs()) {
    auto broadcast = input.getDefiningOp<BroadcastOp>();
    if (!broadcast) return mlir::failure();
    inputs.push_back(broadcast.getInput());
    for (auto [axis, extent] : llvm::enumerate(shapeOf(broadcast.getInput()))) {
      if (extent != 1) varying[axis] = full[axis];
    }
  }
  if (inputs.empty() || varying == full) return mlir::failure();
  Builder builder(rewriter, op);
  const Value small =
      rebuildMap(builder, op, inputs, [](ArrayRef<Scalar> x, size_t i) { return x[i].value(); });
  return replace(rewriter, op, builder.broadcast(small, full));
}

/// The constant operand that `op` adds to operand `index`, if that is all it does with that one.
OpOperand* integerAddend(MapOp op, size_t index) {
  const BlockArgument argument = op.getBody().getArgument(index);
  auto sum = argument.hasOneUse() ? dyn_cast<arith::AddIOp>(*argument.user_begin()) : nullptr;
  auto other = sum && sum.getLhs() == argument ? dyn_cast<BlockArgument>(sum.getRhs()) : nullptr;
  if (!other || !other.hasOneUse()) return nullptr;
  OpOperand& addend = op->getOpOperand(other.getArgNumber());
  auto broadcast = addend.get().getDefiningOp<BroadcastOp>();
  return broadcast && ConstantAnalysis().isFolded(broadcast.getInput()) ? &addend : nullptr;
}

/// On integers (x + a) + b is x + (a + b), which joins a zero point's correction to the bias.
LogicalResult mergeAddends(MapOp op, PatternRewriter& rewriter) {
  auto inner = op.getNumOperands() > 1 ? op.getOperand(0).getDefiningOp<MapOp>() : MapOp();
  if (!inner || !inner->hasOneUse() || inner.getNumOperands() != 2 ||
      inner.getBody().front().getOperations().size() != 2 ||
      !inner.getBody().front().front().hasOneUse())
    return mlir::failure();
  OpOperand* first = integerAddend(inner, 0);
  OpOperand* second = first != nullptr ? integerAddend(op, 0) : nullptr;
  if (second == nullptr) return mlir::failure();
  const Value both = Builder(rewriter, op).map(first->get(), second->get(), std::plus<Scalar>());
  rewriter.modifyOpInPlace(op, [&] {
    op.setOperand(0, inner.getOperand(0));
    second->set(both);
  });
  return success();
}

/// A chain of views that leaves every element where it was is a reshape, or nothing.
struct CancelViews : OpInterfaceRewritePattern<View> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(View op, PatternRewriter& rewriter) const override {
    constexpr int kMaxChain = 6;
    const Value result = op->getResult(0);
    Coordinates position = indexVariables(shapeOf(result));
    const Expr offset = linearize(position, shapeOf(result));
    Value earliest;
    View view = op;
    for (int depth = 0; view && depth < kMaxChain; ++depth) {
      const Value input = view->getOperand(0);
      position = view.getIndexing().positionIn(0, position);
      const bool isPlainReshape =
          depth == 0 && isa<ReshapeOp>(*op) && input.getType() != result.getType();
      if (!isPlainReshape && sizeOf(input) == sizeOf(result) &&
          linearize(position, shapeOf(input)) == offset) {
        earliest = input;
      }
      view = input.getDefiningOp<View>();
    }
    return earliest ? replace(rewriter, op, earliest) : mlir::failure();
  }
};

LogicalResult mergeTransposes(TransposeOp op, PatternRewriter& rewriter) {
  auto inner = op.getInput().getDefiningOp<TransposeOp>();
  if (!inner) return mlir::failure();
  const auto permutation = llvm::map_to_vector(
      op.getPermutation(), [&](int64_t axis) { return inner.getPermutation()[axis]; });
  return replace(rewriter, op, Builder(rewriter, op).transpose(inner.getInput(), permutation));
}

LogicalResult mergeBroadcasts(BroadcastOp op, PatternRewriter& rewriter) {
  auto inner = op.getInput().getDefiningOp<BroadcastOp>();
  if (!inner) return mlir::failure();
  return replace(rewriter, op,
                 Builder(rewriter, op).broadcast(inner.getInput(), shapeOf(op.getType())));
}

LogicalResult mergePads(PadOp op, PatternRewriter& rewriter) {
  auto inner = op.getInput().getDefiningOp<PadOp>();
  if (!inner || inner.getFill() != op.getFill()) return mlir::failure();
  Extents low(op.getLow().getValues());
  for (auto [sum, part] : llvm::zip_equal(low, inner.getLow().getValues())) sum += part;
  rewriter.replaceOpWithNewOp<PadOp>(op, op.getType(), inner.getInput(),
                                     DimsAttr::get(op.getContext(), low), op.getFill());
  return success();
}

/// Copies of one tensor are a view of it, unless they share a row, which a vector could straddle.
LogicalResult repeatAsView(ConcatOp op, PatternRewriter& rewriter) {
  const int64_t axis = op.getAxis();
  if (axis + 1 == rankOf(op) || !llvm::all_equal(op.getOperands())) return mlir::failure();
  Builder builder(rewriter, op);
  Extents shape = shapeOf(op.getOperand(0));
  shape.insert(shape.begin() + axis, 1);
  const Value one = builder.reshape(op.getOperand(0), shape);
  shape[axis] = int64_t{op.getNumOperands()};
  return replace(rewriter, op, builder.broadcast(one, shape));
}

/// A slice that lies inside one operand of a slice, pad or concat reads that operand.
LogicalResult sliceThrough(SliceOp op, PatternRewriter& rewriter) {
  auto producer = op.getInput().getDefiningOp<Primitive>();
  if (!producer || !isa<SliceOp, PadOp, ConcatOp>(*producer)) return mlir::failure();
  const Extents shape = shapeOf(op.getType());
  const Indexing outer = op.getIndexing();
  const Indexing inner = producer.getIndexing();
  const Coordinates first = outer.positionIn(0, Coordinates(shape.size()));
  const Coordinates last =
      outer.positionIn(0, llvm::map_to_vector(shape, [](const Expr& e) { return e - 1; }));
  SmallVector<int64_t> strides(op.getStrides());
  auto earlier = dyn_cast<SliceOp>(*producer);
  if (earlier) {
    for (auto [stride, factor] : llvm::zip_equal(strides, earlier.getStrides())) stride *= factor;
  }
  for (auto [index, operand] : llvm::enumerate(producer->getOperands())) {
    const auto inside = [&](const Coordinates& corner) {
      return llvm::all_of_zip(inner.positionIn(index, corner), shapeOf(operand),
                              [](const Expr& at, const Expr& extent) {
                                return provablyAtMost(0, at) && provablyAtMost(at + 1, extent);
                              });
    };
    if (!earlier && !(inside(first) && inside(last))) continue;
    return replace(
        rewriter, op,
        Builder(rewriter, op).slice(operand, inner.positionIn(index, first), shape, strides));
  }
  return mlir::failure();
}

/// Pads, then transforms, is the order in which a pad cannot join its producer or its reader.
LogicalResult padLast(Operation* op, PatternRewriter& rewriter) {
  auto pad = op->getOperand(0).getDefiningOp<PadOp>();
  if (!pad || !pad->hasOneUse()) return mlir::failure();
  Builder builder(rewriter, op);
  const Extents inner = shapeOf(pad.getInput());
  const Extents padded = shapeOf(pad.getType());
  const Extents result = shapeOf(op->getResult(0));
  Extents low(result.size());
  Extents shape = result;
  Value moved;
  if (auto transpose = dyn_cast<TransposeOp>(op)) {
    low = *transpose.getDestination(pad.getLow().getValues());
    moved = builder.transpose(pad.getInput(), transpose.getPermutation());
  } else {
    // Only reshapes that add or drop dimensions of size 1.
    size_t axis = 0;
    for (auto [index, extent] : llvm::enumerate(padded)) {
      if (extent == 1 && inner[index] == 1) continue;
      while (axis < result.size() && result[axis] == 1) ++axis;
      if (axis == result.size() || result[axis] != extent) return mlir::failure();
      low[axis] = pad.getLow().getValues()[index];
      shape[axis++] = inner[index];
    }
    moved = builder.reshape(pad.getInput(), shape);
  }
  rewriter.replaceOpWithNewOp<PadOp>(op, op->getResult(0).getType(), moved, builder.dims(low),
                                     pad.getFill());
  return success();
}

template <typename Op>
LogicalResult padAfter(Op op, PatternRewriter& rewriter) {
  return padLast(op, rewriter);
}

/// Converts before padding with zeros, if the conversion keeps a zero.
LogicalResult padAfterConversion(MapOp op, PatternRewriter& rewriter) {
  Block& body = op.getBody().front();
  auto pad = op.getNumOperands() == 1 ? op.getOperand(0).getDefiningOp<PadOp>() : PadOp();
  if (!pad || body.getOperations().size() != 2 ||
      !isa<arith::ExtSIOp, arith::ExtFOp, arith::SIToFPOp>(body.front()) ||
      pad.getFill() != rewriter.getZeroAttr(elementOf(pad))) {
    return mlir::failure();
  }
  Builder builder(rewriter, op);
  const Value converted = rebuildMap(builder, op, pad.getInput(),
                                     [](ArrayRef<Scalar> x, size_t) { return x[0].value(); });
  rewriter.replaceOpWithNewOp<PadOp>(op, op.getType(), converted, pad.getLow(),
                                     rewriter.getZeroAttr(elementOf(op)));
  return success();
}

LogicalResult dropProvenRequirement(RequireOp op, PatternRewriter& rewriter) {
  if (!llvm::all_of(op.getNonnegative().getValues(),
                    [](const Expr& e) { return provablyAtMost(0, e); }))
    return mlir::failure();
  rewriter.eraseOp(op);
  return success();
}

LogicalResult dropProvenCheck(CheckOp op, PatternRewriter& rewriter) {
  if (!isShallow(op.getValue()) || !ConstantAnalysis().isKnown(op.getValue()) ||
      evaluate(op.getValue()).integers()[0] == 0)
    return mlir::failure();
  rewriter.eraseOp(op);
  return success();
}

struct SimplifyPass : NamedPass<SimplifyPass> {
  static constexpr StringRef kName = "graph-simplify";
  static constexpr StringRef kSummary = "Cancel views, inline splats, drop dead and repeated work";

  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add<CancelViews>(&getContext());
    patterns.add(trimMap).add(shrinkMap).add(mergeTransposes).add(mergeBroadcasts).add(mergePads);
    patterns.add(sliceThrough)
        .add(repeatAsView)
        .add(padAfter<ReshapeOp>)
        .add(padAfter<TransposeOp>)
        .add(padAfterConversion);
    patterns.add(mergeAddends).add(dropProvenRequirement).add(dropProvenCheck);
    GreedyRewriteConfig config;
    config.setUseTopDownTraversal().setRegionSimplificationLevel(
        GreedySimplifyRegionLevel::Disabled);
    // Stopping short of a fixed point leaves a program that is still right.
    (void)applyPatternsGreedily(getOperation(), std::move(patterns), config);

    IRRewriter rewriter(&getContext());
    // MLIR's hash leaves bodies out, so it would compare every two maps of one operand.
    const StringAttr tag = rewriter.getStringAttr("graph.hash");
    getOperation().walk(
        [&](MapOp op) { op->setAttr(tag, rewriter.getI64IntegerAttr(structureHash(op))); });
    const StringAttr copy = rewriter.getStringAttr("graph.copy");
    getOperation().walk([&](Operation* op) {
      if (const Attribute which = recomputationOf(op->getLoc())) op->setAttr(copy, which);
    });
    eliminateCommonSubExpressions(rewriter, getAnalysis<DominanceInfo>(), getOperation());
    getOperation().walk([&](Operation* op) {
      op->removeAttr(tag);
      op->removeAttr(copy);
    });
  }
};

}  // namespace

std::unique_ptr<Pass> createSimplifyPass() { return std::make_unique<SimplifyPass>(); }

}  // namespace heddle::graph
