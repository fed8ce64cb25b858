#include "compiler/cpu/kernels/chain.h"

#include "compiler/cpu/nests/nests.h"
#include "compiler/cpu/vector/memory.h"
#include "compiler/dialects/cpu/dialect.h"
#include "compiler/dialects/graph/hints.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

// A block holds this many pixels if it can, so that register tiles fill and loops pay off.
constexpr int64_t kWantedPixels = 28;
constexpr int64_t kMinGemmPixels = 12;
constexpr int64_t kMinBlocks = 4;
// Rings are sized by going through every step, which must not take the compiler long.
constexpr int64_t kMaxSteps = 8192;

Expr asIs(const Expr& expr) { return expr; }

std::optional<RowPattern::Window> windowOf(const Access& access, ArrayRef<Expr> factors,
                                           const Expr& outer) {
  if (access.position.size() <= kRowAxis || access.position[0] != factors[0] ||
      shapeOf(access.tensor)[0] != outer)
    return std::nullopt;
  const Expr& row = access.position[kRowAxis];
  // Rows that start where a symbol says, as a device's block of a tensor does, line up with
  // nothing.
  bool isStatic = true;
  row.forEachLeaf([&](const Atom& leaf) { isStatic &= leaf.kind != Atom::Kind::kSymbol; });
  if (!isStatic) return std::nullopt;
  const std::optional<Expr> stride = row.slope(factors[kRowAxis].asAtom()->id);
  if (!stride || !stride->isConstant() || stride->constant() < 1) return std::nullopt;
  const auto reach = (row - *stride * factors[kRowAxis]).range();
  if (reach.low < -kMaxSteps || reach.high > kMaxSteps) return std::nullopt;
  return RowPattern::Window{stride->constant(), reach};
}

}  // namespace

std::optional<RowPattern> RowPattern::of(FusionOp fusion) {
  const Stage stage(fusion);
  // A chain repeats rows at the seams of its parts, and would pack the weights for each block.
  auto gemm = dyn_cast_or_null<GemmOp>(stage.anchor());
  if (fusion->hasAttr(kOverwrites) || (gemm && !gemm.needsStored(1))) return std::nullopt;
  const Extents shape = shapeOf(stage.source());
  const auto isStaticInside = [](Value tensor) {
    return rankOf(tensor) == 0 || toSizes(ArrayRef<Expr>(shapeOf(tensor)).drop_front());
  };
  if (!canSplit(stage) || shape.size() <= kRowAxis + 1 || !isStaticInside(stage.source()) ||
      !llvm::all_of(fusion.getInputs(), isStaticInside) ||
      !llvm::all_of(fusion.getResults(), isStaticInside) ||
      shape[kRowAxis].constant() < kMinBlocks || product(shape) == 0) {
    return std::nullopt;
  }
  RowPattern pattern;
  pattern.fusion = fusion;
  pattern.outer = shape[0];
  pattern.rows = shape[kRowAxis].constant();
  const int64_t pixels = product(ArrayRef(shape).drop_front(kRowAxis + 1).drop_back()).constant();
  for (int64_t rows = 2; pattern.blockRows * pixels < kWantedPixels &&
                         rows <= std::min(pattern.rows / kMinBlocks, 2 * kWantedPixels);
       ++rows) {
    if (pattern.rows % rows == 0) pattern.blockRows = rows;
  }
  if (pattern.rows / pattern.blockRows > kMaxSteps) return std::nullopt;
  if (gemm && pattern.blockRows * pixels < kMinGemmPixels) return std::nullopt;

  const Indexing indexing =
      stage.anchor() ? cast<Primitive>(stage.anchor()).getIndexing() : Indexing(shape);
  Coordinates factors;
  for (const Factor& factor : indexing.factors)
    factors.push_back(indexVariable(kLane + 1 + factors.size(), factor.size));
  SmallVector<Access> accesses;
  stage.traceAnchor(factors, accesses);
  stage.traceEpilogue(ArrayRef(factors).take_front(shape.size()), accesses);

  DenseSet<Value> irregular;
  for (const Access& access : accesses) {
    const Value tensor =
        access.isStore
            ? fusion.getResult(llvm::find(stage.outputs(), access.tensor) - stage.outputs().begin())
            : fusion.getOperand(cast<BlockArgument>(access.tensor).getArgNumber());
    const std::optional<Window> window = windowOf(access, factors, pattern.outer);
    Window& merged = pattern.windows.try_emplace(tensor, window.value_or(Window{})).first->second;
    if (window && window->stride == merged.stride) {
      merged.reach = {std::min(merged.reach.low, window->reach.low),
                      std::max(merged.reach.high, window->reach.high)};
    } else if (irregular.insert(tensor).second &&
               !linearize(access.position, shapeOf(tensor)).usesVariable(kLane + 1 + kRowAxis)) {
      pattern.residentBytes += sizeOf(tensor).range().low * bytesOf(elementOf(tensor));
    }
  }
  for (const Value tensor : irregular) pattern.windows.erase(tensor);
  return pattern;
}

std::optional<Chain> Chain::of(ArrayRef<RowPattern> stages) {
  for (const RowPattern& stage : stages.drop_back()) {
    if (stage.outer != stages.back().outer) return std::nullopt;
    for (const Value result : stage.fusion->getResults()) {
      const auto written = stage.windows.find(result);
      if (written == stage.windows.end() || written->second.stride != 1 ||
          written->second.reach.low != written->second.reach.high)
        return std::nullopt;
      for (Operation* user : result.getUsers()) {
        const auto* reader =
            llvm::find_if(stages, [&](const RowPattern& other) { return other.fusion == user; });
        if (reader == stages.end() || !reader->windows.contains(result)) return std::nullopt;
      }
    }
  }
  Chain chain;
  chain.stages_.assign(stages.begin(), stages.end());
  return chain;
}

RowRange Chain::rowsRead(Value tensor, ArrayRef<Expr> first, ArrayRef<Expr> end) const {
  std::optional<RowRange> all;
  for (auto [index, reader] : llvm::enumerate(stages_)) {
    const auto found = reader.windows.find(tensor);
    if (found == reader.windows.end() || tensor.getDefiningOp() == reader.fusion) continue;
    const auto [stride, reach] = found->second;
    const RowRange rows{first[index] * reader.blockRows * stride + reach.low,
                        (end[index] * reader.blockRows - 1) * stride + reach.high + 1};
    all = all ? RowRange{min(all->first, rows.first), max(all->end, rows.end)} : rows;
  }
  return *all;
}

RowRange Chain::rowsWanted(size_t index, ArrayRef<Expr> blocks) const {
  std::optional<RowRange> all;
  for (const Value result : stages_[index].fusion->getResults()) {
    const RowRange read = rowsRead(result, blocks, blocks);
    const int64_t shift = stages_[index].windows.at(result).reach.low;
    const RowRange rows{read.first - shift, read.end - shift};
    all = all ? RowRange{min(all->first, rows.first), max(all->end, rows.end)} : rows;
  }
  return *all;
}

Extents Chain::firstBlocks(const Expr& step, Pin pin) const {
  Extents blocks(stages_.size(), step);
  for (size_t index = stages_.size() - 1; index-- > 0;) {
    blocks[index] =
        pin(floorDiv(max(rowsWanted(index, blocks).first, 0), stages_[index].blockRows));
  }
  return blocks;
}

Extents Chain::endBlocks(const Expr& step, Pin pin) const {
  Extents blocks(stages_.size(), step + 1);
  for (size_t index = stages_.size() - 1; index-- > 0;) {
    blocks[index] = pin(
        ceilDiv(min(rowsWanted(index, blocks).end, stages_[index].rows), stages_[index].blockRows));
  }
  return blocks;
}

int64_t Chain::leadSteps() const {
  int64_t lead = 0;
  for (int64_t step = 0; step < steps(); ++step) {
    const Extents first = firstBlocks(step, asIs);
    while (!llvm::all_of_zip(endBlocks(step - lead - 1, asIs), first, provablyAtMost)) ++lead;
  }
  return lead;
}

llvm::SmallDenseMap<Value, int64_t> Chain::ringRows() const {
  llvm::SmallDenseMap<Value, int64_t> rings;
  const int64_t lead = leadSteps();
  Extents before = endBlocks(-lead - 1, asIs);
  for (int64_t step = -lead; step < steps(); ++step) {
    const Extents after = endBlocks(step, asIs);
    for (auto [stage, done] : llvm::zip(stages().drop_back(), after)) {
      for (const Value result : stage.fusion->getResults()) {
        const RowRange read = rowsRead(result, before, after);
        const Expr written = done * stage.blockRows + stage.windows.at(result).reach.low;
        rings[result] = std::max(
            {rings[result], (max(read.end, written) - read.first).constant(), stage.blockRows});
      }
    }
    before = after;
  }
  return rings;
}

double Chain::overlap(size_t stage) const {
  const Expr twice =
      endBlocks(steps() / 2 - 1, asIs)[stage] - firstBlocks(steps() / 2, asIs)[stage];
  return static_cast<double>(std::max<int64_t>(twice.constant(), 0) * stages_[stage].blockRows) /
         stages_[stage].rows;
}

}  // namespace heddle::cpu
