#include "compiler/gpu/specialize/partition.h"

#include "compiler/gpu/specialize/slice.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace heddle::gpu {

using namespace mlir;
using namespace tile;

StringRef nameOf(Partition partition) {
  constexpr std::array<StringRef, 3> kNames = {"user", "load", "mma"};
  return kNames[static_cast<size_t>(partition)];
}

std::optional<Partition> partitionOf(Operation* op) {
  const auto name = op != nullptr ? op->getAttrOfType<StringAttr>(kPartition) : StringAttr();
  for (const Partition partition : {Partition::kUser, Partition::kLoad, Partition::kMma}) {
    if (name && name == nameOf(partition)) return partition;
  }
  return std::nullopt;
}

void assign(Operation* op, Partition partition) {
  op->setAttr(kPartition, StringAttr::get(op->getContext(), nameOf(partition)));
}

Partition runnerOf(Partition partition, const GpuTarget& target) {
  return partition == Partition::kMma && target.hasWgmma() ? Partition::kUser : partition;
}

int warpsOf(func::FuncOp kernel, Partition runner) {
  if (runner == Partition::kUser) return tile::warpsOf(&kernel.getBody());
  const auto warps = kernel->getAttrOfType<IntegerAttr>(kLoadWarps);
  return runner == Partition::kLoad && warps ? static_cast<int>(warps.getInt()) : 1;
}

scf::ForOp markedLoopAround(Operation* op) {
  auto loop = op->getParentOfType<scf::ForOp>();
  return !loop || loop->hasAttr(kSpecialize) ? loop : markedLoopAround(loop);
}

std::optional<int64_t> tripsOf(scf::ForOp loop) {
  const auto start = getConstantIntValue(loop.getLowerBound());
  const auto end = getConstantIntValue(loop.getUpperBound());
  const auto step = getConstantIntValue(loop.getStep());
  int64_t span = 0;
  if (!start || !end || !step || *step <= 0 || loop.getUnsignedCmp() ||
      llvm::SubOverflow(*end, *start, span) != 0)
    return std::nullopt;
  return span <= 0 ? 0 : (span - 1) / *step + 1;
}

void forEachOp(Block& block, function_ref<void(Operation*)> visit) {
  for (Operation& op : block.without_terminator()) {
    visit(&op);
    if (!isa<scf::ForOp, scf::IfOp>(op)) continue;
    for (Region& region : op.getRegions()) {
      if (!region.empty()) forEachOp(region.front(), visit);
    }
  }
}

void removeDeadCode(func::FuncOp kernel) {
  Block& body = kernel.front();
  Block old;
  old.getOperations().splice(old.end(), body.getOperations());
  Slice slice(old);
  slice.addEffects([](Operation*) { return true; });
  OpBuilder builder = OpBuilder::atBlockEnd(&body);
  IRMapping mapping;
  slice.clone(builder, mapping);
  builder.clone(old.back());
}

std::optional<ViewPath> ViewPath::fromLoad(Value operand) {
  ViewPath path{operand, {}};
  while (partitionOf(path.root.getDefiningOp()) != Partition::kLoad) {
    Operation* view = path.root.getDefiningOp();
    if (!isView(view)) return std::nullopt;
    path.views.insert(path.views.begin(), view);
    path.root = view->getOperand(0);
  }
  return path;
}

bool ViewPath::isReadable(BufferType storage, OpOperand& use) const {
  for (Operation* view : views) storage = applyView(view, storage);
  return gpu::isReadable(storage, use);
}

Value ViewPath::apply(ImplicitLocOpBuilder& builder, Value buffer) const {
  for (Operation* view : views) buffer = applyView(builder, view, buffer);
  return buffer;
}

std::optional<BufferType> storageFor(OpOperand& use) {
  if (isScale(use)) return scaleBufferOf(use.get().getType());
  // Threads hold runs along the last dimension of what was loaded, before any transpose.
  bool isTransposed = false;
  Value source = use.get();
  while (Operation* op = source.getDefiningOp()) {
    if (!isa<TransposeOp>(op) &&
        (op->getNumOperands() == 0 || !op->hasTrait<OpTrait::Elementwise>()))
      break;
    isTransposed ^= isa<TransposeOp>(op);
    source = op->getOperand(0);
  }
  const Type tile = use.get().getType();
  for (const bool transposed : {isTransposed, !isTransposed}) {
    const BufferType storage = BufferType::shared(shapeOf(tile), elementOf(tile), 0, transposed);
    if (isReadable(storage, use)) return storage;
  }
  return std::nullopt;
}

PartitionBuilder PartitionBuilder::at(Operation* next, Location location) {
  PartitionBuilder builder(next);
  builder.setLoc(location);
  return builder;
}

PartitionBuilder PartitionBuilder::afterDefinitionOf(Value value) {
  Operation* op = value.getDefiningOp();
  return at(op != nullptr ? op->getNextNode() : &value.getParentBlock()->front(), value.getLoc());
}

PartitionBuilder PartitionBuilder::atStartOf(func::FuncOp kernel) {
  return at(&kernel.front().front(), kernel.getLoc());
}

}  // namespace heddle::gpu
