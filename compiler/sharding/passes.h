// The steps of sharding, in order. sharding.h runs them, and docs/internals/sharding.md explains
// them.
#pragma once

#include "compiler/sharding/cost_model.h"
#include "compiler/sharding/weight_splits.h"

namespace heddle::sharding {

/// Marks each operation of a function with one of `stages`, in consecutive runs of about equal
/// time. Layouts on `pipeline`, the mesh that the stages are slices of, move to those slices.
Status cutIntoStages(mlir::func::FuncOp function, const Mesh& pipeline, int stageAxis,
                     const Machine& machine);

/// Repeats a function's work for each of `count` parts of the batch, one part after another, as
/// far as the parts are independent. Gives how many there are: 1 if the function has no batch.
int64_t splitIntoMicroBatches(mlir::func::FuncOp function, int64_t count);

struct PlanOptions {
  Mesh home;  ///< For whatever no layout leads to another mesh.
  Machine machine = Machine::cpu();
  /// Considers every split, rather than those that the given layouts lead to.
  bool automatic = false;
  bool strict = false;
  /// Splits no sum of floats by itself, since that changes its rounding.
  bool keepsFloatSums = false;
  uint64_t deviceMemory = 0;  ///< In bytes; 0 for the default.
  /// If set, a device keeps only its share of the weights, however small they are.
  WeightSplits* sharedWeights = nullptr;
};

/// Decides how each operation is split, and the layouts of ports and variables that have none.
Status plan(mlir::func::FuncOp function, const PlanOptions& options);

/// Adds a `spmd.reshard` wherever a tensor is made in one layout and read in another.
void insertReshards(mlir::func::FuncOp function);

/// Replaces each function by one for each of `meshes`, which computes one device's blocks. With
/// `strict`, fails at communication that no given layout asks for.
Status expand(mlir::ModuleOp program, llvm::ArrayRef<Mesh> meshes, bool strict);

}  // namespace heddle::sharding
