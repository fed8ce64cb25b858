// Rewrites the operations for which upstream has no lowering, in terms of those for which it has.
#include "compiler/jit/lowering.h"
#include "mlir/Dialect/Async/IR/Async.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Vector/Transforms/LoweringPatterns.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace heddle::jit {
namespace {

using namespace mlir;

/// The place in the `whole` tensor of a gather or scatter that goes with `position` among its
/// slices: first which slice, and then where in it, with or without the indexed `axes`.
SmallVector<Value> placeInWhole(OpBuilder& builder, Value whole, Value indices,
                                ArrayRef<int64_t> axes, ValueRange position) {
  const Location location = whole.getLoc();
  const size_t rank = cast<ShapedType>(whole.getType()).getRank();
  SmallVector<Value> slice = position.take_front(cast<ShapedType>(indices.getType()).getRank() - 1);
  ValueRange within = position.drop_front(slice.size());
  const bool keepsAxes = within.size() == rank;
  SmallVector<Value> place;
  for (size_t axis = 0; axis < rank; ++axis) {
    const auto* indexed = llvm::find(axes, static_cast<int64_t>(axis));
    if (indexed == axes.end()) {
      place.push_back(within.front());
    } else {
      slice.push_back(arith::ConstantIndexOp::create(builder, location, indexed - axes.begin()));
      Value index = tensor::ExtractOp::create(builder, location, indices, slice);
      slice.pop_back();
      place.push_back(
          getValueOrCreateCastToIndexLike(builder, location, builder.getIndexType(), index));
    }
    if (indexed == axes.end() || keepsAxes) within = within.drop_front();
  }
  return place;
}

LogicalResult decompose(RewriterBase& rewriter, tensor::GatherOp gather) {
  const RankedTensorType type = gather.getResultType();
  const Location location = gather.getLoc();
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(rewriter, location, gather.getIndices());
  sizes.pop_back();
  const bool keepsAxes =
      type.getRank() == std::ssize(sizes) + gather.getSource().getType().getRank();
  for (auto [axis, size] :
       llvm::enumerate(tensor::getMixedSizes(rewriter, location, gather.getSource()))) {
    const bool indexed = llvm::is_contained(gather.getGatherDims(), static_cast<int64_t>(axis));
    if (!indexed || keepsAxes) sizes.push_back(indexed ? rewriter.getIndexAttr(1) : size);
  }
  SmallVector<Value> dynamicSizes;
  for (auto [axis, size] : llvm::enumerate(sizes)) {
    if (!type.isDynamicDim(axis)) continue;
    dynamicSizes.push_back(getValueOrCreateConstantIndexOp(rewriter, location, size));
  }
  rewriter.replaceOpWithNewOp<tensor::GenerateOp>(
      gather, type, dynamicSizes, [&](OpBuilder& builder, Location, ValueRange position) {
        const SmallVector<Value> place = placeInWhole(
            builder, gather.getSource(), gather.getIndices(), gather.getGatherDims(), position);
        tensor::YieldOp::create(
            builder, location,
            tensor::ExtractOp::create(builder, location, gather.getSource(), place));
      });
  return success();
}

LogicalResult decompose(RewriterBase& rewriter, tensor::ScatterOp scatter) {
  const Location location = scatter.getLoc();
  const SmallVector<Value> ends = getValueOrCreateConstantIndexOp(
      rewriter, location, tensor::getMixedSizes(rewriter, location, scatter.getSource()));
  const SmallVector<Value> zeros(ends.size(),
                                 arith::ConstantIndexOp::create(rewriter, location, 0));
  const SmallVector<Value> ones(ends.size(), arith::ConstantIndexOp::create(rewriter, location, 1));
  const scf::LoopNest nest = scf::buildLoopNest(
      rewriter, location, zeros, ends, ones, {scatter.getDest()},
      [&](OpBuilder& builder, Location, ValueRange position, ValueRange sofar) -> scf::ValueVector {
        const SmallVector<Value> place = placeInWhole(
            builder, scatter.getDest(), scatter.getIndices(), scatter.getScatterDims(), position);
        Value element = tensor::ExtractOp::create(builder, location, scatter.getSource(), position);
        return {tensor::InsertOp::create(builder, location, element, sofar.front(), place)};
      });
  rewriter.replaceOp(scatter, nest.results);
  return success();
}

Value readElement(ImplicitLocOpBuilder& builder, Value shaped, ValueRange position) {
  if (isa<TensorType>(shaped.getType()))
    return tensor::ExtractOp::create(builder, shaped, position);
  return memref::LoadOp::create(builder, shaped, position);
}

/// Replaces `op` by a loop nest that sets each element of `destination` from its position.
void replaceByElements(RewriterBase& rewriter, Operation* op, Value destination,
                       function_ref<Value(ImplicitLocOpBuilder&, ValueRange)> elementAt) {
  const int64_t rank = cast<ShapedType>(destination.getType()).getRank();
  rewriter.replaceOpWithNewOp<linalg::GenericOp>(
      op, op->getResultTypes(), ValueRange(), destination, rewriter.getMultiDimIdentityMap(rank),
      SmallVector<utils::IteratorType>(rank, utils::IteratorType::parallel),
      [&](OpBuilder& body, Location location, ValueRange) {
        ImplicitLocOpBuilder builder(location, body);
        SmallVector<Value> position;
        for (int64_t axis = 0; axis < rank; ++axis)
          position.push_back(linalg::IndexOp::create(builder, axis));
        linalg::YieldOp::create(builder, elementAt(builder, position));
      });
}

/// Upstream lowers these two only if their tiles are static.
LogicalResult decompose(RewriterBase& rewriter, linalg::PackOp pack) {
  const Value source = pack.getSource();
  const SmallVector<Value> tiles =
      getValueOrCreateConstantIndexOp(rewriter, pack.getLoc(), pack.getMixedTiles());
  const auto elementAt = [&](ImplicitLocOpBuilder& builder, ValueRange position) -> Value {
    SmallVector<Value> place = position.drop_back(tiles.size());
    if (!pack.getOuterDimsPerm().empty())
      applyPermutationToVector(place, invertPermutationVector(pack.getOuterDimsPerm()));
    Value isInside = arith::ConstantIntOp::create(builder, 1, 1);
    for (auto [axis, tile, within] :
         llvm::zip_equal(pack.getInnerDimsPos(), tiles, position.take_back(tiles.size()))) {
      place[axis] =
          arith::AddIOp::create(builder, arith::MulIOp::create(builder, place[axis], tile), within);
      const Value size = linalg::createOrFoldDimOp(builder, pack.getLoc(), source, axis);
      isInside = arith::AndIOp::create(
          builder, isInside,
          arith::CmpIOp::create(builder, arith::CmpIPredicate::ult, place[axis], size));
    }
    if (!pack.getPaddingValue()) return readElement(builder, source, place);
    const auto read = [&](OpBuilder&, Location) {
      scf::YieldOp::create(builder, readElement(builder, source, place));
    };
    const auto pad = [&](OpBuilder&, Location) {
      scf::YieldOp::create(builder, pack.getPaddingValue());
    };
    return scf::IfOp::create(builder, isInside, read, pad).getResult(0);
  };
  replaceByElements(rewriter, pack, pack.getDest(), elementAt);
  return success();
}

LogicalResult decompose(RewriterBase& rewriter, linalg::UnPackOp unpack) {
  const SmallVector<Value> tiles =
      getValueOrCreateConstantIndexOp(rewriter, unpack.getLoc(), unpack.getMixedTiles());
  const auto elementAt = [&](ImplicitLocOpBuilder& builder, ValueRange position) {
    SmallVector<Value> place = position;
    SmallVector<Value> within;
    for (auto [axis, tile] : llvm::zip_equal(unpack.getInnerDimsPos(), tiles)) {
      place[axis] = arith::DivUIOp::create(builder, position[axis], tile);
      within.push_back(arith::RemUIOp::create(builder, position[axis], tile));
    }
    if (!unpack.getOuterDimsPerm().empty())
      applyPermutationToVector(place, unpack.getOuterDimsPerm());
    place.append(within);
    return readElement(builder, unpack.getSource(), place);
  };
  replaceByElements(rewriter, unpack, unpack.getDest(), elementAt);
  return success();
}

LogicalResult decompose(RewriterBase& rewriter, vector::ScanOp scan) {
  RewritePatternSet patterns(rewriter.getContext());
  vector::populateVectorScanLoweringPatterns(patterns);
  bool isGone = false;
  const LogicalResult outcome = applyOpPatternsGreedily(
      {scan}, std::move(patterns),
      GreedyRewriteConfig().setStrictness(GreedyRewriteStrictness::ExistingOps), nullptr, &isGone);
  return success(succeeded(outcome) && isGone);
}

LogicalResult decompose(RewriterBase& rewriter, linalg::SoftmaxOp softmax) {
  if (softmax->getNumResults() == 0) return mlir::failure();
  const FailureOr<SmallVector<Value>> results = softmax.decomposeOperation(rewriter);
  if (succeeded(results)) rewriter.replaceOp(softmax, *results);
  return results;
}

/// The runtime interface adds only tokens to groups, so a value is added through one that waits.
LogicalResult decompose(RewriterBase& rewriter, async::AddToGroupOp add) {
  if (isa<async::TokenType>(add.getOperand().getType())) return success();
  auto wait =
      async::ExecuteOp::create(rewriter, add.getLoc(), TypeRange(), ValueRange(), add.getOperand(),
                               [](OpBuilder& builder, Location location, ValueRange) {
                                 async::YieldOp::create(builder, location, ValueRange());
                               });
  add.getOperandMutable().set(wait.getToken());
  return success();
}

/// It holds only one block, so it must go before the loops inside it become branches.
LogicalResult decompose(RewriterBase& rewriter, memref::AllocaScopeOp scope) {
  Value stack = LLVM::StackSaveOp::create(rewriter, scope.getLoc(),
                                          rewriter.getType<LLVM::LLVMPointerType>());
  Operation* end = scope.getBodyRegion().front().getTerminator();
  rewriter.inlineBlockBefore(end->getBlock(), scope);
  LLVM::StackRestoreOp::create(rewriter, scope.getLoc(), stack);
  rewriter.replaceOp(scope, end->getOperands());
  rewriter.eraseOp(end);
  return success();
}

template <typename... Ops>
LogicalResult decomposeAll(ModuleOp module) {
  SmallVector<Operation*> ops;
  module.walk([&](Operation* op) {
    if (isa<Ops...>(op)) ops.push_back(op);
  });
  IRRewriter rewriter(module.getContext());
  for (Operation* op : ops) {
    rewriter.setInsertionPoint(op);
    const LogicalResult outcome = TypeSwitch<Operation*, LogicalResult>(op).Case<Ops...>(
        [&](auto typed) { return decompose(rewriter, typed); });
    if (failed(outcome)) return refuseToLower(op);
  }
  return success();
}

}  // namespace

LogicalResult decomposeUnsupported(ModuleOp module) {
  return decomposeAll<tensor::GatherOp, tensor::ScatterOp, linalg::PackOp, linalg::UnPackOp,
                      linalg::SoftmaxOp, vector::ScanOp, async::AddToGroupOp,
                      memref::AllocaScopeOp>(module);
}

}  // namespace heddle::jit
