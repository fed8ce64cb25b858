// Rewrites the operations for which upstream has no lowering, in terms of those for which it has.
#include "compiler/jit/lowering.h"
#include "mlir/Dialect/Async/IR/Async.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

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

LogicalResult decompose(RewriterBase& rewriter, linalg::PackOp pack) {
  if (pack->getNumResults() == 0) return mlir::failure();
  return linalg::lowerPack(rewriter, pack);
}

LogicalResult decompose(RewriterBase& rewriter, linalg::UnPackOp unpack) {
  if (unpack->getNumResults() == 0) return mlir::failure();
  return linalg::lowerUnPack(rewriter, unpack);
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
                      linalg::SoftmaxOp, async::AddToGroupOp, memref::AllocaScopeOp>(module);
}

}  // namespace heddle::jit
