#include "compiler/dialects/tile/formats.h"
#include "compiler/gpu/layout/index_facts.h"
#include "compiler/gpu/layout/passes.h"
#include "compiler/gpu/layout/products.h"
#include "compiler/transforms/named_pass.h"

namespace heddle::gpu {

using namespace mlir;

namespace {

constexpr int64_t kMaxListedElements = 1024;

LogicalResult checkSignature(func::FuncOp kernel) {
  if (!kernel.getBody().hasOneBlock() || kernel.getNumResults() != 0)
    return kernel.emitError("a kernel has a body of one block, and no results");
  const StringRef name = kernel.getName();
  const auto isPlain = [](char c) { return llvm::isAlnum(c) || c == '_'; };
  if (name.empty() || name == "_" || llvm::isDigit(name.front()) || !llvm::all_of(name, isPlain))
    return kernel.emitError() << "the kernel's name '" << name << "' is not an identifier in C";
  bool hasSizes = false;
  for (const auto [position, type] : llvm::enumerate(kernel.getArgumentTypes())) {
    hasSizes |= type.isSignlessInteger(64);
    if (hasSizes ? !type.isSignlessInteger(64) : !isa<tile::PointerType>(type)) {
      return kernel.emitError() << "a kernel takes pointers and then i64 sizes, but argument "
                                << position << " is " << type;
    }
  }
  return success();
}

LogicalResult checkValue(Operation* op, Value value, const GpuTarget& target) {
  const Type type = value.getType();
  if (isa<tile::BufferType, tile::DescriptorType, tile::BarriersType>(type)) {
    if (!isa<tile::TileDialect>(op->getDialect()))
      return op->emitOpError() << "cannot carry or choose " << type << "; use an index instead";
    auto buffer = dyn_cast<tile::BufferType>(type);
    if (buffer && buffer.getInTensorMemory() && !target.hasTensorMemory())
      return op->emitOpError() << "uses tensor memory, which " << target.name() << " lacks";
    return success();
  }
  if (tile::isElement(type) || isa<tile::PointerType>(type)) return success();
  if (!tile::isTile(type)) {
    return op->emitOpError()
           << "gives " << type
           << "; a kernel has scalars of i1 to i64 and f16 to f64, and tiles of them "
              "whose dimensions are powers of two";
  }
  const Attribute encoding = cast<RankedTensorType>(type).getEncoding();
  if (!encoding) return success();
  auto layout = dyn_cast<tile::LayoutAttr>(encoding);
  if (!layout) return op->emitOpError() << "gives " << type << ", whose encoding is no layout";
  const int warps = tile::warpsOf(op);
  if (layout.getWarps().size() != llvm::Log2_32(warps)) {
    return op->emitOpError() << "runs on " << warps << " warps, so its layout needs "
                             << llvm::Log2_32(warps) << " distances for them: " << layout;
  }
  for (const int64_t distance : llvm::concat<const int64_t>(layout.getLanes(), layout.getWarps())) {
    if (distance >= cast<RankedTensorType>(type).getNumElements())
      return op->emitOpError() << "has a layout whose distance " << distance << " leaves " << type;
  }
  return success();
}

LogicalResult checkMatrix(Operation* op, Value operand, Side side) {
  auto buffer = dyn_cast<tile::BufferType>(operand.getType());
  if (!buffer || buffer.getInTensorMemory() || matrixLayoutOf(buffer, side)) return success();
  return op->emitOpError() << "cannot read " << buffer << " as its "
                           << (side == Side::kA ? "left" : "right")
                           << " side: it needs swizzled rows along K, or for 16-bit elements along "
                           << (side == Side::kA ? "M" : "N");
}

LogicalResult checkCopy(tile::Tcgen05CopyOp copy) {
  const tile::BufferType from = copy.getFrom().getType();
  const std::optional<MatrixLayout> layout = matrixLayoutOf(from, Side::kA);
  if (copy.getScales()
          ? holdsScales(from)
          : layout && layout->isKMajor && from.getShape()[1] * tile::elementBytes(from) >= 32)
    return success();
  return copy.emitOpError() << "cannot read " << from << ": it needs "
                            << (copy.getScales() ? "scales in blocks of 512 bytes"
                                                 : "swizzled rows of at least 32 bytes");
}

/// Follows a product that is in flight through the loops that carry it.
LogicalResult checkAwaited(tile::WgmmaOp product) {
  llvm::SetVector<Value> inFlight;
  inFlight.insert(product);
  for (size_t next = 0; next < inFlight.size(); ++next) {
    for (OpOperand& use : inFlight[next].getUses()) {
      Operation* user = use.getOwner();
      auto following = dyn_cast<tile::WgmmaOp>(user);
      if (isa<tile::WgmmaWaitOp>(user) || (following && &use == &following.getAccumulatorMutable()))
        continue;
      if (!isa<scf::SCFDialect>(user->getDialect()))
        return user->emitOpError("reads the result of a tile.wgmma that has not been awaited");
      const bool isEnd = user->hasTrait<OpTrait::IsTerminator>();
      for (const Join& join : joinsOf(isEnd ? user->getParentOp() : user)) {
        if (llvm::is_contained(join.sources, &use)) inFlight.insert_range(join.values);
      }
    }
  }
  return success();
}

LogicalResult checkOperation(Operation* op, const GpuTarget& target) {
  if (!isa_and_nonnull<tile::TileDialect, arith::ArithDialect, math::MathDialect>(
          op->getDialect()) &&
      !isa<scf::ForOp, scf::IfOp, scf::WhileOp, scf::YieldOp, scf::ConditionOp, func::ReturnOp>(op))
    return op->emitOpError("cannot be in a kernel");
  SmallVector<Value> values(op->getResults());
  for (Region& region : op->getRegions()) llvm::append_range(values, region.getArguments());
  for (const Value value : values) {
    if (failed(checkValue(op, value, target))) return mlir::failure();
  }
  if (auto constant = dyn_cast<arith::ConstantOp>(op);
      constant && tile::isTile(constant.getType())) {
    auto elements = dyn_cast<DenseElementsAttr>(constant.getValue());
    if (!elements || (!elements.isSplat() && elements.size() > kMaxListedElements))
      return op->emitOpError() << "must list one element, or at most " << kMaxListedElements;
  }
  if (auto narrowing = dyn_cast<arith::TruncFOp>(op); narrowing && narrowing.getRoundingmode())
    return op->emitOpError("cannot choose how it rounds");
  if (isa<arith::MulSIExtendedOp>(op) && tile::elementOf(op->getResult(0).getType()).isInteger(1))
    return op->emitOpError("has no code for i1");
  if (isa<tile::DescriptorLoadOp, tile::DescriptorGatherOp, tile::DescriptorStoreOp>(op) &&
      !op->getOperand(isa<tile::DescriptorStoreOp>(op) ? 1 : 0).getDefiningOp<tile::DescriptorOp>())
    return op->emitOpError("needs a descriptor straight from tile.descriptor");
  if (isa<tile::Tcgen05WaitOp>(op) && !target.hasTensorMemory())
    return op->emitOpError() << "needs sm_100a, not " << target.name();
  if (isa<tile::WgmmaOp, tile::WgmmaWaitOp>(op) && !target.hasWgmma())
    return op->emitOpError() << "needs sm_90a, not " << target.name();
  if (isa<tile::WgmmaOp, tile::Tcgen05MmaOp>(op) &&
      (failed(checkMatrix(op, op->getOperand(0), Side::kA)) ||
       failed(checkMatrix(op, op->getOperand(1), Side::kB))))
    return mlir::failure();
  if (auto copy = dyn_cast<tile::Tcgen05CopyOp>(op)) return checkCopy(copy);
  if (isa<tile::WgmmaOp, tile::Tcgen05MmaOp>(op)) {
    if (const auto formats = tile::Formats::of(op); formats && !formats->isNative())
      return op->emitOpError(
          "takes 8-bit floats, with any scales of e8m0, or scaled e2m1 on both sides");
  }
  if (auto product = dyn_cast<tile::WgmmaOp>(op)) {
    if (product.getType().getDimSize(0) < 64 || tile::warpsOf(op) < 4)
      return op->emitOpError("needs at least 64 rows and 4 warps");
    return checkAwaited(product);
  }
  if (isa<tile::ReadOp, tile::WriteOp>(op) && tile::warpsOf(op) < 4 &&
      cast<tile::BufferType>(op->getOperands().back().getType()).getInTensorMemory())
    return op->emitOpError("needs at least 4 warps to reach all of tensor memory");
  return success();
}

struct CheckPass : NamedPass<CheckPass> {
  static constexpr StringLiteral kName = "tile-check";
  static constexpr StringLiteral kSummary = "Refuses a kernel that the target cannot run";

  explicit CheckPass(const GpuTarget& target) : target(target) {}

  void runOnOperation() override {
    if (failed(checkSignature(getOperation()))) return signalPassFailure();
    const WalkResult result = getOperation().getBody().walk<WalkOrder::PreOrder>(
        [&](Operation* op) -> WalkResult { return checkOperation(op, target); });
    if (result.wasInterrupted()) signalPassFailure();
  }

  GpuTarget target;
};

}  // namespace

std::unique_ptr<Pass> createCheckPass(const GpuTarget& target) {
  return std::make_unique<CheckPass>(target);
}

}  // namespace heddle::gpu
