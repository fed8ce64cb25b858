#include "compiler/batching/pass.h"

#include "compiler/batching/batching.h"

namespace heddle::batching {

using namespace mlir;

namespace {

struct BatchPass : PassWrapper<BatchPass, OperationPass<func::FuncOp>> {
  BatchPass() = default;
  BatchPass(const BatchPass& other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "graph-batch"; }
  StringRef getDescription() const override {
    return "Give all arguments but the shared ones a batch, whose size is a symbol";
  }

  void runOnOperation() override {
    SmallVector<bool> isBatched;
    for (unsigned i = 0; i < getOperation().getNumArguments(); ++i)
      isBatched.push_back(!llvm::is_contained(shared, i));
    const Status status = batchFunction(getOperation(), isBatched, Expr::symbol(symbol));
    if (status.ok()) return;
    emitError(getOperation().getLoc(), status.message());
    signalPassFailure();
  }

  ListOption<unsigned> shared{*this, "shared"};
  Option<int> symbol{*this, "symbol"};
};

}  // namespace

std::unique_ptr<Pass> createBatchPass() { return std::make_unique<BatchPass>(); }

}  // namespace heddle::batching
