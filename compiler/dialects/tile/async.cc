#include "compiler/dialects/tile/async.h"

#include "mlir/IR/Matchers.h"
#include "mlir/Interfaces/FoldInterfaces.h"
#include "mlir/Transforms/RegionUtils.h"

#define GET_OP_CLASSES
#include "compiler/dialects/tile/async.cc.inc"

namespace heddle::tile {

using namespace mlir;

namespace {

constexpr int64_t kMaxBoxSide = 256;
constexpr int64_t kBoxAlignment = 128;
constexpr int64_t kMaxBarriers = 64;
constexpr int kMaxBlockWarps = 32;
constexpr int kWarpRegisters = 2048;  // Of a block, divided by the threads of a warp.

/// A constant tile belongs to the warps of one partition.
struct ConstantsStayInPartitions : DialectFoldInterface {
  using DialectFoldInterface::DialectFoldInterface;
  bool shouldMaterializeInto(Region* region) const override {
    return isa<WarpSpecializeOp>(region->getParentOp());
  }
};

template <typename Op>
LogicalResult verifyBarrier(Op op, bool isAcrossCluster = false, bool mayBeSkipped = false) {
  const int64_t count = op.getBarriers().getType().getCount();
  if (APInt index;
      matchPattern(op.getIndex(), m_ConstantInt(&index)) && index.uge(count) && !mayBeSkipped)
    return op.emitOpError() << "takes barrier " << index.getSExtValue() << " of " << count;
  auto source = op.getBarriers().template getDefiningOp<MbarriersOp>();
  if (!source) return op.emitOpError("needs barriers straight from tile.mbarriers");
  if (isAcrossCluster && !source.getCluster())
    return op.emitOpError("signals other blocks, so it needs barriers marked 'cluster'");
  return success();
}

template <typename Op>
LogicalResult verifyMap(Op op) {
  const ArrayRef<int64_t> box = op.getType().getShape();
  const int64_t row = box.back() * elementBytes(op.getType());
  const auto swizzle = static_cast<int64_t>(op.getSwizzle());
  if (op.getSizes().size() != box.size() || op.getStrides().size() != box.size())
    return op.emitOpError() << "needs " << box.size() << " sizes and strides";
  if (!matchPattern(op.getStrides().back(), m_One()))
    return op.emitOpError("needs a last stride of 1");
  if (*llvm::max_element(box) > kMaxBoxSide || row % 16 != 0)
    return op.emitOpError("needs a box of at most 256 a side, with rows of at least 16 bytes");
  if (swizzle != 0 && (swizzle != row || swizzle < 32 || swizzle > 128))
    return op.emitOpError("needs a swizzle of 0, or of a row's 32, 64 or 128 bytes");
  return success();
}

LogicalResult verifyCopy(Operation* op, TypedValue<DescriptorType> map, BufferType buffer,
                         size_t coordinates, ArrayRef<int64_t> box) {
  if (auto choice = map.getDefiningOp<arith::SelectOp>()) {
    return success(llvm::all_of(choice->getOperands().drop_front(), [&](Value side) {
      return succeeded(
          verifyCopy(op, cast<TypedValue<DescriptorType>>(side), buffer, coordinates, box));
    }));
  }
  Operation* source = map.getDefiningOp();
  if (!isa_and_nonnull<TensorMapOp, BuildTensorMapOp>(source))
    return op->emitOpError("needs a map straight from tile.tensor_map or tile.build_tensor_map");
  if (coordinates != map.getType().getShape().size())
    return op->emitOpError() << "needs " << map.getType().getShape().size() << " coordinates";
  if (buffer.getInTensorMemory() || !buffer.isRowMajor() || tileBytesOf(buffer) < kBoxAlignment)
    return op->emitOpError() << "needs 128 bytes or more of row-major shared memory, not "
                             << buffer;
  if (box != map.getType().getShape() || elementOf(buffer) != elementOf(map.getType()) ||
      source->getAttrOfType<IntegerAttr>("swizzle").getInt() != buffer.getSwizzle()) {
    return op->emitOpError() << "needs a map with the box [" << box
                             << "] and the elements and swizzle of " << buffer;
  }
  return success();
}

}  // namespace

void TileDialect::addAsyncOperations() {
  addInterfaces<ConstantsStayInPartitions>();
#define GET_OP_LIST
  addOperations<
#include "compiler/dialects/tile/async.cc.inc"  // NOLINT(readability-duplicate-include)
      >();
}

int clusterOf(Operation* op) {
  if (!isa<func::FuncOp>(op)) op = op->getParentOfType<func::FuncOp>();
  const auto blocks = op != nullptr ? op->getAttrOfType<IntegerAttr>(kCluster) : IntegerAttr();
  return blocks ? static_cast<int>(blocks.getInt()) : 1;
}

size_t sharedDimensionOf(BufferType buffer, size_t rank) {
  const ArrayRef<int64_t> shape = buffer.getShape();
  return rank - shape.drop_while([](int64_t size) { return size == 1; }).size();
}

SmallVector<int64_t> tmaBoxOf(BufferType buffer, size_t rank, int shares) {
  SmallVector<int64_t> box(buffer.getShape());
  if (box.size() > rank) return box;
  box.insert(box.begin(), rank - box.size(), 1);
  if (buffer.getSwizzle() != 0) box.back() = buffer.getSwizzle() / elementBytes(buffer);
  if (const size_t shared = sharedDimensionOf(buffer, rank); shared < rank) box[shared] /= shares;
  return box;
}

int64_t tileBytesOf(BufferType buffer) {
  return elementBytes(buffer) << indexBits(buffer.getShape());
}

ArrayRef<int32_t> WarpSpecializeOp::getWarps() {
  return (*this)->getAttrOfType<DenseI32ArrayAttr>(kWarps).asArrayRef();
}

int WarpSpecializeOp::getTotalWarps() {
  return static_cast<int>(llvm::alignTo(llvm::sum_of(getWarps()), kGroupWarps));
}

StringRef WarpSpecializeOp::getPartitionName(unsigned partition) {
  return cast<StringAttr>(getNames()[partition]).getValue();
}

LogicalResult WarpSpecializeOp::verifyRegions() {
  const size_t count = getNumRegions();
  const auto warps = (*this)->getAttrOfType<DenseI32ArrayAttr>(kWarps);
  if (count == 0 || count > kMaxPartitions)
    return emitOpError() << "needs 1 to " << kMaxPartitions << " partitions";
  if (!warps || warps.asArrayRef().size() != count || getNames().size() != count ||
      (getRegisters() && getRegisters()->size() != count))
    return emitOpError("needs a name, warps and any registers for each partition");
  if (warps[0] != warpsOf(getOperation()) || getTotalWarps() > kMaxBlockWarps)
    return emitOpError("needs the kernel's warps in its first partition, and at most 32 in all");
  if (!isa_and_nonnull<func::ReturnOp>((*this)->getNextNode()))
    return emitOpError("must end its kernel");

  int first = 0;
  int pool = 0;
  for (size_t i = 0; i < count; first += warps[i++]) {
    if (first % std::min(warps[i], kGroupWarps) != 0)
      return emitOpError() << "cannot start " << warps[i] << " warps at warp " << first;
    if (!getRegisters()) continue;
    const int registers = (*getRegisters())[i];
    if (registers < 24 || registers > 256 || registers % 8 != 0)
      return emitOpError() << "needs 24 to 256 registers in steps of 8, not " << registers;
    if (first % kGroupWarps == 0) {
      pool += registers * std::max(warps[i], kGroupWarps);
    } else if (registers != (*getRegisters())[i - 1]) {
      return emitOpError("needs equal registers within a group of four warps");
    }
  }
  if (llvm::alignTo(pool, 8 * getTotalWarps()) > kWarpRegisters)
    return emitOpError("asks for more registers than a block has");

  bool capturesTile = false;
  visitUsedValuesDefinedAbove(
      (*this)->getRegions(), [&](OpOperand* use) { capturesTile |= isTile(use->get().getType()); });
  return capturesTile ? emitOpError("cannot use a tile from outside its partitions") : success();
}

LogicalResult MbarriersOp::verify() {
  if (getType().getCount() < 1 || getType().getCount() > kMaxBarriers)
    return emitOpError() << "makes 1 to " << kMaxBarriers << " barriers";
  if (getCluster() && clusterOf(*this) == 1) return emitOpError("is in a kernel without clusters");
  return success();
}

LogicalResult WaitOp::verify() { return verifyBarrier(*this); }
LogicalResult ArriveOp::verify() {
  return verifyBarrier(*this, getCluster(), getCondition() != nullptr);
}
LogicalResult ExpectOp::verify() { return verifyBarrier(*this); }
LogicalResult ExpectCopiesOp::verify() { return verifyBarrier(*this); }
LogicalResult CommitOp::verify() { return verifyBarrier(*this, getCluster()); }
LogicalResult TensorMapOp::verify() { return verifyMap(*this); }
LogicalResult BuildTensorMapOp::verify() { return verifyMap(*this); }

LogicalResult TmaLoadOp::verify() {
  const BufferType buffer = getBuffer().getType();
  const size_t rank = getCoordinates().size();
  if (failed(verifyBarrier(*this, getMulticast()))) return failure();
  return verifyCopy(*this, getMap(), buffer, rank,
                    tmaBoxOf(buffer, rank, getMulticast() ? clusterOf(*this) : 1));
}

LogicalResult TmaGatherOp::verify() {
  const BufferType buffer = getBuffer().getType();
  const BufferType rows = getRows().getType();
  if (buffer.getShape().size() != 2 || rows.getShape() != buffer.getShape().take_front() ||
      rows.getInTensorMemory() || !rows.isRowMajor() || !rows.getElementType().isInteger(32))
    return emitOpError("needs an i32 in shared memory for each row of a matrix");
  if (failed(verifyBarrier(*this))) return failure();
  return verifyCopy(*this, getMap(), buffer, 2, {1, tmaBoxOf(buffer, 2).back()});
}

LogicalResult TmaStoreOp::verify() {
  const BufferType buffer = getBuffer().getType();
  const size_t rank = getCoordinates().size();
  return verifyCopy(*this, getMap(), buffer, rank, tmaBoxOf(buffer, rank));
}

}  // namespace heddle::tile
