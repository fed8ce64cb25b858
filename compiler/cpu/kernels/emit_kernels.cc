// Writes each distinct fusion as a vectorized kernel, and leaves dispatches in their place.

#include "compiler/cpu/kernels/kernel_emitter.h"
#include "compiler/cpu/kernels/passes.h"
#include "compiler/transforms/named_pass.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

struct EmitKernelsPass : NamedPass<EmitKernelsPass, ModuleOp> {
  static constexpr StringRef kName = "cpu-emit-kernels";
  static constexpr StringRef kSummary = "Replace fusions by dispatches of vectorized kernels";

  explicit EmitKernelsPass(const Target& target) : target(target) {}
  void getDependentDialects(DialectRegistry& registry) const override {
    registry.insert<GraphDialect, LLVM::LLVMDialect, vector::VectorDialect>();
  }

  void runOnOperation() override {
    replaceByDispatches(getOperation(), [&](FusionOp fusion, size_t number) {
      return emitKernel(fusion, number, target);
    });
  }

  Target target;
};

}  // namespace

std::unique_ptr<Pass> createEmitKernelsPass(const Target& target) {
  return std::make_unique<EmitKernelsPass>(target);
}

}  // namespace heddle::cpu
