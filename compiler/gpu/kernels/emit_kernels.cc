// Writes each distinct fusion as a tile kernel, and leaves dispatches in their place.

#include "compiler/dialects/cuda/dialect.h"
#include "compiler/dialects/tile/dialect.h"
#include "compiler/gpu/kernels/passes.h"
#include "compiler/gpu/kernels/planes.h"
#include "compiler/gpu/kernels/rows.h"
#include "compiler/nests/kernels.h"
#include "compiler/transforms/named_pass.h"

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

/// 32 bits, where those hold every index with room for the lanes beyond an edge.
unsigned indexBitsFor(FusionOp fusion) {
  constexpr int64_t kMostElements = int64_t{1} << 30;
  const auto isLarge = [](Type type) {
    return isa<TensorType>(type) && !provablyAtMost(product(shapeOf(type)), kMostElements);
  };
  const WalkResult found = fusion->walk([&](Operation* op) {
    auto slice = dyn_cast<SliceOp>(op);
    return llvm::any_of(op->getOperandTypes(), isLarge) ||
                   llvm::any_of(op->getResultTypes(), isLarge) ||
                   (slice && !toSizes(slice.getStarts().getValues()))
               ? WalkResult::interrupt()
               : WalkResult::advance();
  });
  return found.wasInterrupted() ? 64 : 32;
}

SmallVector<Part> planInterior(StageEmitter& stage, const GpuTarget& target) {
  Operation* anchor = stage.stage().anchor();
  const Value source = stage.stage().source();
  if (sizeOf(source) == 0) return {};
  Coordinates offset(rankOf(source));
  if (anchor == nullptr) return {planElementwise(stage, source, offset)};
  if (auto concat = dyn_cast<ConcatOp>(anchor)) {
    SmallVector<Part> pieces;
    for (const Value input : concat.getInputs()) {
      if (sizeOf(input) != 0) pieces.push_back(planElementwise(stage, input, offset));
      offset[concat.getAxis()] += shapeOf(input)[concat.getAxis()];
    }
    return pieces;
  }
  if (isa<GemmOp>(anchor)) return {planGemm(stage, target, stage)};
  if (isa<GemvOp>(anchor)) return {planGemv(stage)};
  if (isa<AttentionOp, AttentionPartsOp>(anchor)) return {planAttention(stage, target)};
  if (isa<MergePartsOp>(anchor)) return {planMergeParts(stage)};
  if (isa<CountDigitsOp>(anchor)) return {planCountDigits(stage)};
  if (isa<SortDigitsOp>(anchor)) return {planSortDigits(stage)};
  if (isa<ScanOp>(anchor)) return {planScan(stage)};
  if (isa<SortOp>(anchor)) return {planSort(stage)};
  if (isa<ScatterOp>(anchor)) return {planScatter(stage)};
  return {planReduction(stage)};
}

/// The part that decides how the kernel is launched comes last.
SmallVector<Part> planStage(StageEmitter& stage, const GpuTarget& target) {
  SmallVector<Part> parts;
  for (const Value output : stage.stage().outputs()) {
    if (auto pad = output.getDefiningOp<PadOp>()) parts.append(planBorders(stage, pad));
  }
  parts.append(planInterior(stage, target));
  llvm::erase_if(parts, [](const Part& part) { return part.units == 0; });
  return parts;
}

/// Each product takes a range of the units.
Part planSiblings(MutableArrayRef<StageEmitter> stages, const GpuTarget& target) {
  const auto parts = llvm::map_to_vector<0>(stages, [&](StageEmitter& stage) {
    return isa<GemmOp>(stage.stage().anchor()) ? planGemm(stage, target, stages) : planGemv(stage);
  });
  Part all = parts.front();
  all.pingPong = false;
  for (const Part& part : llvm::drop_begin(parts)) {
    all.units += part.units;
    all.warps = std::max(all.warps, part.warps);
    all.cluster = std::max(all.cluster, part.cluster);
  }
  all.emit = [parts, &code = stages.front().code()](const Expr& unit) {
    Expr start;
    for (const Part& part : parts) {
      const Scalar own = code.index(unit - start);
      code.when((own >= 0) & (own < code.index(part.units)), [&] {
        part.emit(
            code.bind(maximum(own, 0), {0, std::max<int64_t>(part.units.range().high - 1, 0)}));
      });
      start += part.units;
    }
  };
  return all;
}

SmallVector<Part> planKernel(MutableArrayRef<StageEmitter> stages, const GpuTarget& target) {
  if (stages.size() == 1) return planStage(stages.front(), target);
  if (isa<GemmOp, GemvOp>(stages.front().stage().anchor())) return {planSiblings(stages, target)};
  return {planRows(stages)};
}

/// Gives the number of blocks.
Expr emitParts(TileBuilder& code, ArrayRef<Part> parts, func::FuncOp function) {
  if (parts.empty()) return 0;
  const Part& main = parts.back();
  function->setAttr(tile::kWarps, code.getI32IntegerAttr(main.warps));
  if (main.cluster > 1) function->setAttr(tile::kCluster, code.getI32IntegerAttr(main.cluster));
  if (main.persistent) function->setAttr(tile::kPersistent, code.getUnitAttr());

  Expr blocks;
  for (const Part& part : parts) blocks = max(blocks, part.units);
  for (const Part& part : parts) {
    if (part.units == blocks && !main.persistent && (main.cluster == 1 || &part == &main)) {
      code.scoped([&] { part.emit(code.blockUnit(blocks)); });
      continue;
    }
    Operation* loop = code.gridLoop(part.units, part.emit);
    if (part.pingPong && parts.size() == 1) loop->setAttr(tile::kPingPong, code.getUnitAttr());
  }
  return blocks;
}

Kernel emitKernel(FusionOp fusion, size_t number, const GpuTarget& target) {
  MLIRContext* context = fusion.getContext();
  auto fusions = llvm::to_vector(fusion.getOps<FusionOp>());
  const bool isJoined = !fusions.empty();
  if (!isJoined) fusions.push_back(fusion);

  Kernel kernel = Kernel::of(fusions, number, GpuTarget::kWarpThreads);
  kernel.function = func::FuncOp::create(UnknownLoc::get(context), kernel.name,
                                         FunctionType::get(context, {}, {}));
  Block* entry = kernel.function->addEntryBlock();
  Block& body = fusion.getBody().front();
  DenseMap<Value, Value> pointers;
  for (const ValueRange tensors :
       {isJoined ? ValueRange(body.getArguments()) : ValueRange(fusion.getInputs()),
        isJoined ? ValueRange(body.getTerminator()->getOperands())
                 : ValueRange(fusion.getResults())}) {
    // A tied base comes last, and has the result's address: what reads the tensor needs the first.
    for (const Value tensor : tensors) {
      pointers.try_emplace(tensor, entry->addArgument(tile::PointerType::get(elementOf(tensor)),
                                                      UnknownLoc::get(context)));
    }
  }

  TileBuilder code(context, entry, indexBitsFor(fusion));
  SmallVector<StageEmitter, 1> stages;
  for (const FusionOp part : fusions) stages.emplace_back(code, part, pointers);
  const SmallVector<Part> parts = planKernel(stages, target);
  kernel.units = emitParts(code, parts, *kernel.function);
  func::ReturnOp::create(code);
  expandTruncations(*kernel.function);
  // As in kernel_3_gemm_bf16x6.
  if (!parts.empty() && parts.back().products.first) {
    const auto [operand, passes] = parts.back().products;
    llvm::raw_string_ostream name(kernel.name);
    name << (operand.isF32() ? "_t" : "_") << operand;
    if (passes > 1) name << 'x' << passes;
    kernel.function->setName(kernel.name);
  }
  for (ScatterOp scatter : fusion.getOps<ScatterOp>())
    kernel.tied = cast<BlockArgument>(scatter.getBase()).getArgNumber();
  for (AttentionPartsOp op : fusion.getOps<AttentionPartsOp>()) {
    kernel.flops =
        2 * shapeOf(op.getQueries()).end()[-2] * (sizeOf(op.getKeys()) + sizeOf(op.getValues()));
  }
  kernel.function->setType(code.getFunctionType(entry->getArgumentTypes(), {}));
  kernel.sizes = code.symbols();
  return kernel;
}

struct EmitKernelsPass : NamedPass<EmitKernelsPass, ModuleOp> {
  static constexpr StringRef kName = "gpu-emit-kernels";
  static constexpr StringRef kSummary = "Replace fusions by dispatches of tile kernels";

  explicit EmitKernelsPass(const GpuTarget& target) : target(target) {}
  void getDependentDialects(DialectRegistry& registry) const override {
    registry.insert<GraphDialect, tile::TileDialect>();
  }

  void runOnOperation() override {
    replaceByDispatches(getOperation(), [&](FusionOp fusion, size_t number) {
      return emitKernel(fusion, number, target);
    });
  }

  GpuTarget target;
};

}  // namespace

std::unique_ptr<Pass> createEmitKernelsPass(const GpuTarget& target) {
  return std::make_unique<EmitKernelsPass>(target);
}

}  // namespace heddle::gpu
