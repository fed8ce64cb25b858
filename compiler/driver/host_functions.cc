#include "compiler/driver/host_functions.h"

#include "compiler/cpu/lower/executable.h"
#include "compiler/dialects/spmd/dialect.h"
#include "core/targets/gpu_target.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace heddle {

using namespace mlir;

Result<HostFunctions> HostFunctions::take(ModuleOp program, const PipelineOptions& pipeline) {
  SmallVector<func::FuncOp> functions;
  bool usesGpus = false;
  for (func::FuncOp function : program.getOps<func::FuncOp>()) {
    const Mesh& mesh = function->getAttrOfType<spmd::LayoutAttr>(spmd::kMeshAttr).getValue().mesh;
    if (mesh.driver() != kCudaDriver) {
      functions.push_back(function);
      continue;
    }
    if (!pipeline.gpu) return invalidArgument("the mesh {} needs the device cuda", mesh.str());
    usesGpus = true;
  }
  HostFunctions host;
  if (!pipeline.gpu || functions.empty()) return host;
  if (!usesGpus) return invalidArgument("the device is cuda, but no mesh ends in /cuda");

  host.module_ = ModuleOp::create(program.getLoc());
  for (graph::VariableOp variable : program.getOps<graph::VariableOp>())
    host.module_->push_back(variable.clone());
  for (func::FuncOp function : functions)
    function->moveBefore(host.module_->getBody(), host.module_->getBody()->end());
  PipelineOptions forCpu = pipeline;
  forCpu.gpu.reset();
  HEDDLE_TRY(runPipeline(*host.module_, forCpu, Phase::kGraph, Phase::kKernels));
  HEDDLE_ASSIGN(host.code_, cpu::buildExecutable(*host.module_, pipeline.target,
                                                 cpu::CodeFormat::kSharedObject));
  host.target_ = pipeline.target.name();
  return host;
}

ExecutableImage HostFunctions::restore(ModuleOp program) {
  for (func::FuncOp function : llvm::make_early_inc_range(module_->getOps<func::FuncOp>()))
    function->moveBefore(program.getBody(), program.getBody()->end());
  return {"cpu", target_, bytesOf(code_)};
}

}  // namespace heddle
