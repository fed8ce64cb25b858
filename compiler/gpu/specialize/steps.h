// The steps of specialization, in order. One that fails says why, and may leave its kernel half
// rewritten, so callers work on a copy.
//
// Up to the split the kernel is one program, whose ops name their partitions. Each wait in it
// follows the ops that satisfy it, which is why the partitions cannot deadlock once they run apart.
#pragma once

#include "compiler/gpu/specialize/partition.h"
#include "core/base/status.h"

namespace heddle::gpu {

/// How much memory the rings may take.
struct Depth {
  static constexpr int kDefaultStages = 6;

  /// The most, whatever a loop asks for.
  int stages = std::numeric_limits<int>::max();
  /// Whether tensor memory also holds second accumulators and computed operands.
  bool isGenerous = true;
};

/// Writes `tile.partition` on the ops that lack it. Those left without are computed by each
/// partition that needs them.
Status assignPartitions(mlir::func::FuncOp kernel, const GpuTarget& target);

/// Where a loop's last product waits for work on an earlier one, as in attention, delays it by one
/// iteration, so that it runs during that work.
void overlapProducts(mlir::func::FuncOp kernel, const GpuTarget& target);

/// Passes what the load partition makes to its consumers through rings.
Status pipelineLoads(mlir::func::FuncOp kernel, const GpuTarget& target, const Depth& depth);

/// Makes the products asynchronous: on sm_90a, and on sm_100a.
void pipelineRegisterAccumulators(mlir::func::FuncOp kernel);
Status pipelineTensorAccumulators(mlir::func::FuncOp kernel, const GpuTarget& target,
                                  const Depth& depth);

/// Gives each partition its own copy of the control flow, its warps and its registers.
Status splitPartitions(mlir::func::FuncOp kernel, const GpuTarget& target);

/// Has two user partitions take alternate iterations of the loop marked `tile.ping_pong`. A failure
/// changes nothing.
Status alternateConsumers(mlir::func::FuncOp kernel, const GpuTarget& target);

/// Checks that arrivals match waits, bytes match expectations, no waiter is left, and every access
/// to a ring is ordered.
Status verifyProtocol(tile::WarpSpecializeOp op);

/// How many stages a marked loop asks for.
int stagesWanted(mlir::scf::ForOp loop, const GpuTarget& target);

}  // namespace heddle::gpu
