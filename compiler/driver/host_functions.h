// In a program for GPUs, the functions of meshes of CPUs, such as one that holds embedding tables.
#pragma once

#include <string>

#include "compiler/pipeline/pipeline.h"
#include "core/module/module_file.h"

namespace heddle {

class HostFunctions {
 public:
  /// Takes them out of a sharded program, and compiles them for the pipeline's CPU. Fails if the
  /// meshes need another back end than the pipeline has.
  static Result<HostFunctions> take(mlir::ModuleOp program, const PipelineOptions& pipeline);

  bool empty() const { return !module_; }
  /// Puts them back as dispatches, and gives their kernels, which live as long as this does.
  ExecutableImage restore(mlir::ModuleOp program);

 private:
  mlir::OwningOpRef<mlir::ModuleOp> module_;
  std::string target_;
  std::string code_;
};

}  // namespace heddle
