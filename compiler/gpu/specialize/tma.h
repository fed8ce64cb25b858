// Which descriptor accesses TMA can do, and the ops that do them.
#pragma once

#include "compiler/gpu/layout/index_facts.h"
#include "compiler/gpu/specialize/partition.h"
#include "compiler/gpu/specialize/variables.h"
#include "core/module/gpu_executable.h"

namespace heddle::gpu {

class TmaAnalysis {
 public:
  TmaAnalysis(mlir::func::FuncOp kernel, const GpuTarget& target);

  /// Why TMA cannot do `access`, which may be any op; empty if it can.
  llvm::StringRef obstacle(mlir::Operation* access) const;
  const IndexAnalysis& facts() const { return facts_; }
  /// Whether `op` loads from an argument that the kernel may also store to.
  bool readsWrittenMemory(mlir::Operation* op) const;

 private:
  llvm::StringRef descriptorObstacle(tile::DescriptorOp descriptor) const;

  const GpuTarget& target_;
  IndexAnalysis facts_;
  /// Kernel arguments. Null stands for a pointer that may be any of them.
  llvm::DenseSet<mlir::Value> written_;
  llvm::DenseSet<mlir::Value> touchedByThreads_;
};

/// Rewrites one access that has no obstacle. Its map is made where its descriptor was.
class TmaAccess {
 public:
  /// `inFlight` bounds how many earlier runs of the access are unfinished when the map is made.
  TmaAccess(mlir::Operation* access, tile::BufferType buffer, int shares, int64_t inFlight,
            Variables& variables);

  void load(PartitionBuilder& builder, mlir::Value buffer, mlir::Value barriers, mlir::Value index);
  /// Stores the window of the tile that starts at `column`.
  void store(PartitionBuilder& builder, mlir::Value buffer, int64_t column);

 private:
  /// A descriptor that a loop carries mostly stays the same, and building a map is slow.
  graph::Scalar hasChanged(PartitionBuilder& builder, tile::DescriptorOp descriptor);
  void buildInKernel(PartitionBuilder& builder, tile::DescriptorOp descriptor, mlir::Type type,
                     mlir::ValueRange strides, int64_t swizzle, int64_t inFlight);
  llvm::SmallVector<mlir::Value> use(PartitionBuilder& builder, mlir::ValueRange coordinates);

  mlir::Operation* access_;
  std::optional<Partition> partition_;
  bool isMulticast_;
  Variables& variables_;
  mlir::Value map_;
  /// Of a map that the kernel builds.
  mlir::Value isEmpty_;
  std::optional<Variables::Id> isUsed_;
};

/// The type of the buffer that TMA fills for a load or a gather.
tile::BufferType tmaBufferOf(mlir::Operation* load);
/// How many blocks share the fetching of a load: the cluster's, if it is marked and tall enough.
int sharesOf(mlir::Operation* load);

/// What the host needs to encode a map; empty if it cannot work that out from a launch's sizes.
std::optional<TensorMapRecord> hostArrayOf(mlir::Value base, mlir::ValueRange sizes,
                                           mlir::ValueRange strides);

}  // namespace heddle::gpu
