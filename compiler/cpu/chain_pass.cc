// Cuts a run of fusions into the chains that save the most time.

#include "compiler/cpu/chain.h"
#include "compiler/cpu/memory.h"
#include "compiler/cpu/passes.h"
#include "compiler/transforms/named_pass.h"
#include "compiler/transforms/outline.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

constexpr size_t kMaxStages = 8;
// Nanoseconds saved by each dispatch that goes, and by each byte that no longer makes the trip to
// and from the second or third cache level.
constexpr double kDispatchCost = 300;
constexpr double kSecondLevelCost = 0.005;
constexpr double kThirdLevelCost = 0.03;

/// For one outer index.
double valueOf(const Expr& size) {
  return size.substitute([](const Atom&) { return Expr(1); }).constant();
}

/// Nanoseconds gained over running the stages one after another.
double gainOf(const Chain& chain, ArrayRef<double> costs, const Target& target) {
  double gain = 0;
  double workingSet = 0;
  for (auto [index, stage] : llvm::enumerate(chain.stages())) {
    workingSet += stage.residentBytes;
    gain -= chain.overlap(index) * costs[index];
  }
  const auto rings = chain.ringRows();
  for (const RowPattern& stage : chain.stages().drop_back()) {
    for (const Value tensor : stage.fusion->getResults()) {
      const double bytes = valueOf(sizeOf(tensor)) * bytesOf(elementOf(tensor));
      const Extents shape = shapeOf(tensor);
      workingSet += rings.at(tensor) * valueOf(product(ArrayRef(shape).drop_front(kRowAxis + 1))) *
                    bytesOf(elementOf(tensor));
      gain += bytes * (bytes > target.l2Bytes / 3 ? kThirdLevelCost : kSecondLevelCost);
    }
    gain += kDispatchCost;
  }
  return workingSet <= target.l2Bytes * 0.6 ? gain : -1;
}

void formChains(Block& block, const Target& target) {
  const auto fusions = llvm::to_vector(block.getOps<FusionOp>());
  const auto patterns = llvm::map_to_vector(fusions, RowPattern::of);
  const auto costs = llvm::map_to_vector(
      fusions, [&](FusionOp fusion) { return valueOf(Stage(fusion).cost(target.lanes())); });

  // For each count of leading fusions: the best total gain, and the length of the last chain.
  SmallVector<std::pair<double, size_t>> best(fusions.size() + 1);
  for (size_t end = 1; end <= fusions.size(); ++end) {
    best[end] = {best[end - 1].first, 1};
    SmallVector<RowPattern> stages;
    for (size_t first = end; first-- > 0 && patterns[first] && stages.size() < kMaxStages;) {
      stages.insert(stages.begin(), *patterns[first]);
      const std::optional<Chain> chain = Chain::of(stages);
      if (!chain) break;
      const double gain = gainOf(*chain, ArrayRef(costs).slice(first, stages.size()), target);
      if (gain > 0 && best[first].first + gain > best[end].first)
        best[end] = {best[first].first + gain, stages.size()};
    }
  }

  for (size_t end = fusions.size(); end > 0; end -= best[end].second) {
    if (best[end].second == 1) continue;
    const SmallVector<Operation*> stages(fusions.begin() + end - best[end].second,
                                         fusions.begin() + end);
    stages.back()->replaceAllUsesWith(outline(stages, stages.back()->getResults(), stages.back()));
    for (Operation* stage : llvm::reverse(stages)) stage->erase();
  }
}

struct ChainPass : NamedPass<ChainPass> {
  static constexpr StringRef kName = "cpu-chain";
  static constexpr StringRef kSummary = "Run neighbouring fusions depth first, through cached rows";

  explicit ChainPass(const Target& target) : target(target) {}

  void runOnOperation() override {
    for (Block* block : programBlocks(getOperation())) formChains(*block, target);
  }

  Target target;
};

}  // namespace

std::unique_ptr<Pass> createChainPass(const Target& target) {
  return std::make_unique<ChainPass>(target);
}

}  // namespace heddle::cpu
