// Runs the steps on a copy of a kernel until its rings fit, and makes a pass of each step.

#include "compiler/gpu/layout/exchange.h"
#include "compiler/gpu/layout/passes.h"
#include "compiler/gpu/specialize/passes.h"
#include "compiler/gpu/specialize/steps.h"
#include "compiler/transforms/named_pass.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"

namespace heddle::gpu {

using namespace mlir;
using namespace tile;

namespace {

using Kernel = OwningOpRef<func::FuncOp>;
using Rewrite = std::function<Status(func::FuncOp)>;

SmallVector<scf::ForOp> markedLoopsOf(func::FuncOp kernel) {
  SmallVector<scf::ForOp> loops;
  kernel.walk([&](scf::ForOp loop) {
    if (loop->hasAttr(kSpecialize)) loops.push_back(loop);
  });
  return loops;
}

void replaceKernel(func::FuncOp kernel, func::FuncOp rewritten) {
  kernel.getBody().takeBody(rewritten.getBody());
  kernel->setAttrs(rewritten->getAttrDictionary());
}

Status pipelineAccumulators(func::FuncOp kernel, const GpuTarget& target, const Depth& depth) {
  if (target.hasTensorMemory()) return pipelineTensorAccumulators(kernel, target, depth);
  pipelineRegisterAccumulators(kernel);
  return {};
}

Status verifyKernel(func::FuncOp kernel) {
  for (const WarpSpecializeOp op : kernel.getOps<WarpSpecializeOp>())
    HEDDLE_TRY(verifyProtocol(op).within("its barriers are wrong"));
  return {};
}

/// The rings alone, which is a cheap lower bound.
int64_t ringBytesOf(func::FuncOp kernel) {
  int64_t bytes = 0;
  for (AllocOp ring : kernel.getOps<AllocOp>())
    bytes += ring.getType().getInTensorMemory() ? 0 : ring.getType().bytes();
  return bytes;
}

/// What a split kernel needs in the end, with the buffers and scratch that later passes add.
Result<MemoryUse> finalMemoryUseOf(func::FuncOp kernel, const GpuTarget& target,
                                   LayoutPasses layOut) {
  const Kernel trial(kernel.clone());
  PassManager passes(kernel.getContext(), func::FuncOp::getOperationName());
  passes.enableVerifier(false);
  layOut(passes, target);
  if (failed(passes.run(*trial))) return unsupported("its partitions cannot be given layouts");
  return memoryUseOf(*trial);
}

Status specialize(func::FuncOp kernel, const GpuTarget& target, LayoutPasses layOut) {
  HEDDLE_TRY(assignPartitions(kernel, target));
  overlapProducts(kernel, target);
  int wanted = 1;
  bool isAsked = target.tuning.stages.has_value();
  for (const scf::ForOp loop : markedLoopsOf(kernel)) {
    wanted = std::max(wanted, stagesWanted(loop, target));
    isAsked |= loop->hasAttr(kStages);
  }
  const Location location = markedLoopsOf(kernel).front().getLoc();

  for (Depth depth{.stages = wanted}; depth.stages > 0;) {
    const Kernel attempt(kernel.clone());
    HEDDLE_TRY(pipelineLoads(*attempt, target, depth));
    if (ringBytesOf(*attempt) > target.sharedBytes()) {
      --depth.stages;
      continue;
    }
    HEDDLE_TRY(pipelineAccumulators(*attempt, target, depth));
    HEDDLE_TRY(splitPartitions(*attempt, target));
    const Status alternation = alternateConsumers(*attempt, target);
    HEDDLE_ASSIGN(const MemoryUse use, finalMemoryUseOf(*attempt, target, layOut));
    if (use.tensorColumns > kMaxTensorColumns) {
      if (!depth.isGenerous) return unsupported("its accumulators do not fit in tensor memory");
      depth.isGenerous = false;
      continue;
    }
    if (use.sharedBytes > target.sharedBytes()) {
      --depth.stages;
      continue;
    }
    HEDDLE_TRY(verifyKernel(*attempt));
    if (isAsked && depth.stages < wanted) {
      emitRemark(location) << "this loop has " << depth.stages << " of the " << wanted
                           << " stages that were asked for: shared memory holds no more";
    }
    if (!alternation.ok())
      emitRemark(location) << "one consumer takes every tile, because " << alternation.message();
    replaceKernel(kernel, *attempt);
    return {};
  }
  return unsupported("even one stage does not fit in shared memory");
}

/// Applies a rewrite whole or not at all.
class StepPass : public PassWrapper<StepPass, OperationPass<func::FuncOp>> {
 public:
  StepPass(StringRef name, StringRef summary, Rewrite rewrite)
      : name_(name), summary_(summary), rewrite_(std::move(rewrite)) {}

  StringRef getName() const override { return name_; }
  StringRef getArgument() const override { return name_; }
  StringRef getDescription() const override { return summary_; }

  void runOnOperation() override {
    const Kernel copy(getOperation().clone());
    if (const Status status = rewrite_(*copy); !status.ok()) {
      emitError(getOperation().getLoc()) << status.message();
      return signalPassFailure();
    }
    replaceKernel(getOperation(), *copy);
  }

 private:
  StringRef name_;
  StringRef summary_;
  Rewrite rewrite_;
};

struct KeepMarkedLoopsPass : NamedPass<KeepMarkedLoopsPass> {
  static constexpr StringRef kName = "tile-keep-marked-loops";
  static constexpr StringRef kSummary = "Hide the ends of marked loops from the canonicalizer";

  void runOnOperation() override {
    for (scf::ForOp loop : markedLoopsOf(getOperation())) {
      const Value end = loop.getUpperBound();
      if (PartitionBuilder builder(loop); end.getType().getIntOrFloatBitWidth() >= 32)
        loop.setUpperBound(MultipleOfOp::create(builder, end, 1));
    }
  }
};

struct SpecializePass : NamedPass<SpecializePass> {
  static constexpr StringRef kName = "tile-specialize";
  static constexpr StringRef kSummary = "Give loads, products and the rest to different warps";

  SpecializePass(const GpuTarget& target, LayoutPasses layOut) : target(target), layOut(layOut) {}

  void runOnOperation() override {
    func::FuncOp kernel = getOperation();
    kernel.walk([](MultipleOfOp hidden) {
      if (hidden.getFactor() != 1) return;
      hidden.replaceAllUsesWith(hidden.getInput());
      hidden.erase();
    });
    if (!kernel.getOps<WarpSpecializeOp>().empty()) {
      const Status status = verifyKernel(kernel);
      if (status.ok()) return;
      emitError(kernel.getLoc()) << status.message();
      return signalPassFailure();
    }
    const SmallVector<scf::ForOp> loops = markedLoopsOf(kernel);
    if (loops.empty() || !target.hasTma() || !target.tuning.specialize) return;
    const Kernel copy(kernel.clone());
    if (const Status status = specialize(*copy, target, layOut); !status.ok()) {
      emitRemark(loops.front()->getLoc()) << "this loop is not specialized: " << status.message();
      return;
    }
    replaceKernel(kernel, *copy);
  }

  GpuTarget target;
  LayoutPasses layOut;
};

struct TakeTurnsPass : NamedPass<TakeTurnsPass> {
  static constexpr StringRef kName = "tile-take-turns";
  static constexpr StringRef kSummary = "Have groups of warps start their products in turn";

  void runOnOperation() override {
    getOperation().walk([](scf::ForOp loop) {
      if (!loop->getParentOfType<WarpSpecializeOp>() ||
          tile::warpsOf(loop) != 2 * WarpSpecializeOp::kGroupWarps || !isFreeRunning(loop))
        return;
      // The turn spans the products that are started before the first wait for a result.
      WgmmaOp first;
      WgmmaOp last;
      for (Operation& op : *loop.getBody()) {
        if (auto product = dyn_cast<WgmmaOp>(op)) (first ? last : first) = product;
        if (!first || !isa<WgmmaWaitOp>(op)) continue;
        if (!last || op.getNumResults() == 0) return;
        PartitionBuilder(first).in<TakeTurnOp>(std::nullopt);
        PartitionBuilder::after(last).in<PassTurnOp>(std::nullopt);
        return;
      }
    });
  }

  /// A barrier among all the warps would undo the turns, or wait for a group that has none.
  static bool isFreeRunning(scf::ForOp loop) {
    const WalkResult result = loop.walk([](Operation* op) {
      return isa<BarrierOp>(op) || scratchBytesOf(op) != 0 ? WalkResult::interrupt()
                                                           : WalkResult::advance();
    });
    return !result.wasInterrupted();
  }
};

}  // namespace

std::unique_ptr<Pass> createKeepMarkedLoopsPass() {
  return std::make_unique<KeepMarkedLoopsPass>();
}

std::unique_ptr<Pass> createSpecializePass(const GpuTarget& target, LayoutPasses layOut) {
  return std::make_unique<SpecializePass>(target, layOut);
}

std::unique_ptr<Pass> createTakeTurnsPass() { return std::make_unique<TakeTurnsPass>(); }

void registerSpecializePasses(const GpuTarget& target, LayoutPasses layOut) {
  registerPass([=] { return createSpecializePass(target, layOut); });
  registerPass([=] { return createSelectTmaPass(target); });
  registerPass(createKeepMarkedLoopsPass);
  registerPass(createTakeTurnsPass);
  const auto step = [](StringRef name, StringRef summary, const Rewrite& rewrite) {
    registerPass([=] { return std::make_unique<StepPass>(name, summary, rewrite); });
  };
  step("tile-assign-partitions", "Write on each op which warps run it",
       [=](func::FuncOp kernel) { return assignPartitions(kernel, target); });
  step("tile-overlap-products", "Delay a loop's last product by one iteration",
       [=](func::FuncOp kernel) {
         overlapProducts(kernel, target);
         return Status();
       });
  step("tile-pipeline-loads", "Pass loaded tiles through rings of buffers",
       [=](func::FuncOp kernel) { return pipelineLoads(kernel, target, {}); });
  step("tile-pipeline-accumulators", "Make the products asynchronous",
       [=](func::FuncOp kernel) { return pipelineAccumulators(kernel, target, {}); });
  step("tile-split-partitions", "Give each partition its own loops, warps and registers",
       [=](func::FuncOp kernel) { return splitPartitions(kernel, target); });
  step("tile-alternate-consumers", "Have two consumers take alternate tiles",
       [=](func::FuncOp kernel) { return alternateConsumers(kernel, target); });
  step("tile-verify-protocol", "Check the barriers between partitions", verifyKernel);
}

}  // namespace heddle::gpu
