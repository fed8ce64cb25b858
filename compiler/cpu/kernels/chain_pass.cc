// Cuts a run of fusions into the chains that save the most time.

#include "compiler/cpu/kernels/chain.h"
#include "compiler/cpu/kernels/passes.h"
#include "compiler/cpu/vector/memory.h"
#include "compiler/transforms/named_pass.h"
#include "compiler/transforms/outline.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

constexpr size_t kMaxStages = 16;
// In nanoseconds.
constexpr double kDispatchCost = 300;
// A chain has only as many parts as it has steps. One that takes this long, with fewer than many
// cores need, must save this share of its time.
constexpr double kCostWorthManyCores = 1e6;
constexpr int64_t kPartsForManyCores = 64;
constexpr double kFewPartsShare = 0.08;

/// Nanoseconds for a byte to be written and read back, when that many bytes are in use.
double roundTripCost(double bytesInUse, const Target& target) {
  if (bytesInUse <= target.l1Bytes) return 0;
  if (bytesInUse <= target.l2Bytes * 0.6) return 0.005;
  // A large last level is shared, and is often reported for a whole package.
  constexpr int64_t kMostOwnBytes = 8 << 20;
  return bytesInUse <= std::min(target.l3Bytes / 4, kMostOwnBytes) ? 0.03 : 0.15;
}

/// For one outer index.
double valueOf(const Expr& size) {
  return size.substitute([](const Atom&) { return Expr(1); }).constant();
}

/// Nanoseconds gained over running the stages one after another.
double gainOf(const Chain& chain, ArrayRef<double> costs, const Target& target) {
  double gain = 0;
  double inUse = 0;
  double rereadBytes = 0;
  for (auto [index, stage] : llvm::enumerate(chain.stages())) {
    inUse += stage.residentBytes;
    rereadBytes += 1.0 * stage.residentBytes * stage.rows / stage.blockRows;
    gain -= chain.overlap(index) * costs[index];
  }
  if (const double total = llvm::sum_of(costs);
      total > kCostWorthManyCores * valueOf(chain.stages().back().outer) &&
      chain.steps() < kPartsForManyCores)
    gain -= total * kFewPartsShare;
  const auto rings = chain.ringRows();
  double passedBytes = 0;
  for (const RowPattern& stage : chain.stages().drop_back()) {
    for (const Value tensor : stage.fusion->getResults()) {
      const double bytes = valueOf(sizeOf(tensor)) * bytesOf(elementOf(tensor));
      inUse += bytes * rings.at(tensor) / valueOf(shapeOf(tensor)[kRowAxis]);
      passedBytes += bytes;
      gain += bytes * roundTripCost(2 * bytes, target);
    }
    gain += kDispatchCost;
  }
  const double cost = roundTripCost(inUse, target);
  return gain - passedBytes * cost - rereadBytes * cost / 2;
}

using Patterns = DenseMap<Operation*, std::optional<RowPattern>>;

/// Moves each fusion that could hand rows to its first reader down to that reader, past unrelated
/// work such as attention's third projection.
void gatherNeighbours(Block& block, const Patterns& patterns) {
  const auto streams = [&](Operation* op, Value tensor) {
    const auto found = patterns.find(op);
    return found != patterns.end() && found->second && found->second->windows.contains(tensor);
  };
  const auto fusions = llvm::to_vector(block.getOps<FusionOp>());
  for (FusionOp fusion : llvm::reverse(fusions)) {
    Operation* first = nullptr;
    const bool canJoin = llvm::all_of(fusion->getUses(), [&](OpOperand& use) {
      if (!streams(fusion, use.get()) || !streams(use.getOwner(), use.get())) return false;
      if (first == nullptr || use.getOwner()->isBeforeInBlock(first)) first = use.getOwner();
      return true;
    });
    if (canJoin && first != nullptr) fusion->moveBefore(first);
  }
}

void formChains(Block& block, const Target& target) {
  Patterns known;
  for (const FusionOp fusion : block.getOps<FusionOp>()) known[fusion] = RowPattern::of(fusion);
  gatherNeighbours(block, known);
  const auto fusions = llvm::to_vector(block.getOps<FusionOp>());
  const auto patterns =
      llvm::map_to_vector(fusions, [&](FusionOp fusion) { return known[fusion]; });
  const auto costs = llvm::map_to_vector(
      fusions, [&](FusionOp fusion) { return valueOf(Stage(fusion).cost(target.lanes())); });

  // For each count of leading fusions: the best total gain, and the length of the last chain.
  SmallVector<std::pair<double, size_t>> best(fusions.size() + 1);
  for (size_t end = 1; end <= fusions.size(); ++end) {
    best[end] = {best[end - 1].first, 1};
    SmallVector<RowPattern> stages;
    for (size_t first = end; first-- > end - std::min(end, kMaxStages);) {
      if (!patterns[first]) break;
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
