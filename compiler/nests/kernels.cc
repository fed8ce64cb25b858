#include "compiler/nests/kernels.h"

#include "compiler/dialects/graph/hints.h"
#include "compiler/nests/stage.h"
#include "compiler/transforms/outline.h"
#include "mlir/IR/Threading.h"

namespace heddle::graph {

using namespace mlir;

namespace {

/// For each operand, the first place at which it stands.
SmallVector<ptrdiff_t> firstPlaces(Operation* fusion) {
  const OperandRange operands = fusion->getOperands();
  return llvm::map_to_vector(
      operands, [&](Value operand) { return llvm::find(operands, operand) - operands.begin(); });
}

/// A look-up reads at most as many elements of its table as it gives.
int64_t unreadBytes(FusionOp fusion) {
  DenseMap<Value, Expr> reached;
  for (GatherOp gather : fusion.getOps<GatherOp>()) {
    SmallVector<Access> accesses;
    Stage::traceReads(gather, indexVariables(shapeOf(gather)), accesses);
    for (const Access& access : accesses) {
      if (access.dependsOnData() && access.tensor.hasOneUse())
        reached[access.tensor] += sizeOf(gather);
    }
  }
  int64_t bytes = 0;
  for (const auto& [table, count] : reached)
    bytes += std::max<int64_t>((sizeOf(table) - count).asConstant().value_or(0), 0) *
             bytesOf(elementOf(table));
  return bytes;
}

/// Compares fusions by their bodies, and by which operands repeat: a kernel binds a tensor once.
struct SameBody : llvm::DenseMapInfo<Operation*> {
  static unsigned getHashValue(Operation* fusion) { return structureHash(fusion); }
  static bool isEqual(Operation* a, Operation* b) {
    const auto isReal = [](Operation* op) {
      return op != getEmptyKey() && op != getTombstoneKey();
    };
    return a == b ||
           (isReal(a) && isReal(b) && firstPlaces(a) == firstPlaces(b) &&
            a->getAttr(kOverwrites) == b->getAttr(kOverwrites) &&
            OperationEquivalence::isRegionEquivalentTo(&a->getRegion(0), &b->getRegion(0),
                                                       OperationEquivalence::IgnoreLocations));
  }
};

}  // namespace

Kernel Kernel::of(ArrayRef<FusionOp> stages, size_t number, int64_t lanes) {
  Kernel kernel;
  kernel.name = "kernel_" + std::to_string(number);
  for (const FusionOp fusion : stages) {
    const Stage stage(fusion);
    kernel.cost += stage.cost(lanes);
    kernel.flops += stage.flops();
    kernel.name += "_" + (stage.anchor() ? stage.anchor()->getName().stripDialect().str() : "map");
  }
  return kernel;
}

void replaceByDispatches(ModuleOp program, function_ref<Kernel(FusionOp, size_t)> emit) {
  SmallVector<FusionOp> distinct;
  SmallVector<std::pair<FusionOp, size_t>> uses;
  DenseMap<Operation*, size_t, SameBody> numbers;
  for (Block* block : programBlocks(program)) {
    for (const FusionOp fusion : block->getOps<FusionOp>()) {
      const auto [entry, isNew] = numbers.try_emplace(fusion, distinct.size());
      if (isNew) distinct.push_back(fusion);
      uses.emplace_back(fusion, entry->second);
    }
  }
  std::vector<Kernel> kernels(distinct.size());
  parallelFor(program.getContext(), 0, distinct.size(),
              [&](size_t number) { kernels[number] = emit(distinct[number], number); });

  IRRewriter rewriter(program.getContext());
  const auto dim = [&](const Expr& value) { return DimAttr::get(program.getContext(), value); };
  for (auto [fusion, number] : uses) {
    Kernel& kernel = kernels[number];
    rewriter.setInsertionPoint(fusion);
    SmallVector<Type> results(fusion.getResultTypes());
    if (kernel.workspace) results.push_back(kernel.workspace);
    auto dispatch = DispatchOp::create(
        rewriter, fusion.getLoc(), results, fusion.getInputs(), number, kernel.name,
        DimsAttr::get(program.getContext(), kernel.sizes), dim(kernel.units), dim(kernel.cost),
        dim(kernel.flops), kernel.tied ? rewriter.getI64IntegerAttr(*kernel.tied) : IntegerAttr());
    if (const int64_t unread = unreadBytes(fusion); unread != 0)
      dispatch->setAttr(kUnreadBytes, rewriter.getI64IntegerAttr(unread));
    if (const Attribute inputs = fusion->getAttr(kOverwrites))
      dispatch->setAttr(kOverwrites, inputs);
    rewriter.replaceOp(fusion, dispatch.getResults().take_front(fusion.getNumResults()));
  }
  rewriter.setInsertionPointToEnd(program.getBody());
  auto library = ModuleOp::create(rewriter, rewriter.getUnknownLoc(), kKernelsModule);
  for (Kernel& kernel : kernels) library.push_back(kernel.function.release());
}

}  // namespace heddle::graph
