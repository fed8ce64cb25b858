// Which warps run an op, as written on the IR, and what the steps of specialization share.
#pragma once

#include <optional>

#include "compiler/dialects/graph/scalar.h"
#include "compiler/dialects/tile/async.h"
#include "compiler/gpu/layout/products.h"
#include "core/targets/gpu_target.h"

namespace heddle::gpu {

enum class Partition : uint8_t { kUser, kLoad, kMma };

llvm::StringRef nameOf(Partition partition);
std::optional<Partition> partitionOf(mlir::Operation* op);
void assign(mlir::Operation* op, Partition partition);
/// Whose warps run it. Accumulators in registers tie the products to the user's.
Partition runnerOf(Partition partition, const GpuTarget& target);
int warpsOf(mlir::func::FuncOp kernel, Partition runner);

/// The nearest loop around `op` that asks for specialization.
mlir::scf::ForOp markedLoopAround(mlir::Operation* op);
/// Empty unless the bounds are constants.
std::optional<int64_t> tripsOf(mlir::scf::ForOp loop);
/// Visits the ops of `block` and of the scf.for and scf.if in it, in order, but no terminators.
void forEachOp(mlir::Block& block, llvm::function_ref<void(mlir::Operation*)> visit);
/// Also drops what loops and branches carry in vain. No pointer into the kernel survives.
void removeDeadCode(mlir::func::FuncOp kernel);

/// An operand of a product, as views of an earlier tile.
struct ViewPath {
  /// Goes back as far as a tile of the load partition, if there is one on the way.
  static std::optional<ViewPath> fromLoad(mlir::Value operand);
  /// Whether the product can read the operand from shared memory that holds `root` as `storage`.
  bool isReadable(tile::BufferType storage, mlir::OpOperand& use) const;
  mlir::Value apply(mlir::ImplicitLocOpBuilder& builder, mlir::Value buffer) const;

  mlir::Value root;
  llvm::SmallVector<mlir::Operation*> views;  ///< From the root on.
};

/// Shared memory from which a product can read this operand, once warps have written it there.
std::optional<tile::BufferType> storageFor(mlir::OpOperand& use);

class PartitionBuilder : public mlir::ImplicitLocOpBuilder {
 public:
  /// Builds before `op`.
  explicit PartitionBuilder(mlir::Operation* op) : ImplicitLocOpBuilder(op->getLoc(), op) {}
  static PartitionBuilder after(mlir::Operation* op) { return at(op->getNextNode(), op->getLoc()); }
  static PartitionBuilder afterDefinitionOf(mlir::Value value);
  static PartitionBuilder atStartOf(mlir::func::FuncOp kernel);

  /// Without a partition, as once the kernel is split, the op gets no mark.
  template <typename Op, typename... Arguments>
  Op in(std::optional<Partition> partition, Arguments&&... arguments) {
    Op op = Op::create(*this, std::forward<Arguments>(arguments)...);
    if (partition) assign(op, *partition);
    return op;
  }
  graph::Scalar wrap(mlir::Value value) { return {*this, value}; }
  graph::Scalar i1(bool value) { return constant(getBoolAttr(value)); }
  graph::Scalar i32(int64_t value) { return constant(getI32IntegerAttr(value)); }
  graph::Scalar constant(mlir::TypedAttr value) {
    return wrap(mlir::arith::ConstantOp::create(*this, value));
  }
  mlir::Value mbarriers(int64_t count, int64_t arrivals, bool isAcrossCluster = false) {
    return tile::MbarriersOp::create(*this, tile::BarriersType::get(getContext(), count), arrivals,
                                     isAcrossCluster);
  }

 private:
  static PartitionBuilder at(mlir::Operation* next, mlir::Location location);
};

}  // namespace heddle::gpu
