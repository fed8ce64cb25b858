// Emits each distinct fusion once, in parallel, and leaves dispatches in their place.

#include "compiler/cpu/kernel_emitter.h"
#include "compiler/cpu/passes.h"
#include "compiler/nests/distinct_fusions.h"
#include "compiler/transforms/named_pass.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Threading.h"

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
    const auto [distinct, uses] = DistinctFusions::of(getOperation());
    std::vector<Kernel> kernels(distinct.size());
    parallelFor(&getContext(), 0, distinct.size(), [&](size_t number) {
      kernels[number] = emitKernel(distinct[number], number, target);
    });

    IRRewriter rewriter(&getContext());
    const auto dim = [&](const Expr& value) { return DimAttr::get(&getContext(), value); };
    for (auto [fusion, number] : uses) {
      Kernel& kernel = kernels[number];
      rewriter.setInsertionPoint(fusion);
      rewriter.replaceOpWithNewOp<DispatchOp>(
          fusion, fusion.getResultTypes(), fusion.getInputs(), number, kernel.function->getName(),
          DimsAttr::get(&getContext(), kernel.sizes), dim(kernel.units), dim(kernel.cost),
          dim(kernel.flops));
    }
    rewriter.setInsertionPointToEnd(getOperation().getBody());
    auto library = ModuleOp::create(rewriter, rewriter.getUnknownLoc(), kKernelsModule);
    for (Kernel& kernel : kernels) library.push_back(kernel.function.release());
  }

  Target target;
};

}  // namespace

std::unique_ptr<Pass> createEmitKernelsPass(const Target& target) {
  return std::make_unique<EmitKernelsPass>(target);
}

}  // namespace heddle::cpu
