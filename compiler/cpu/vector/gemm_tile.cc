#include "compiler/cpu/vector/gemm_tile.h"

#include "compiler/dialects/graph/dialect.h"

namespace heddle::cpu {

namespace {

// Multiplications, and loads, that current cores start in a cycle.
constexpr double kIssueWidth = 2;
// Rows at equal offsets fall into one cache bank, so broadcasts rarely pair up.
constexpr double kBroadcastCycles = 0.9;
constexpr int64_t kMaxRows = 12;
// Wide, flat tiles pull more of the panel from the outer caches for each multiplication.
constexpr double kPanelLoadCycles = 0.12;
// The last panel is stored at full width. Doubling the weights so must save this share of the time.
constexpr double kPaddingCost = 0.2;

}  // namespace

GemmTiling::GemmTiling(const Target& target, mlir::Type accumulator, const DotInstruction& dot)
    : lanes_(target.vectorBytes() / graph::bytesOf(accumulator)),
      rowsAtOnce_(dot.rows),
      latency_(dot.depth > 1 || accumulator.isFloat() ? dot.latency : 1) {
  // Without a fused instruction, the product needs a register.
  const bool isFused = dot.depth > 1           ? dot.accumulates
                       : accumulator.isFloat() ? target.hasFma()
                                               : !target.isX86();
  registers_ = target.vectorRegisters() - (isFused ? 0 : 1) - (dot.widensEachStep() ? 1 : 0);
}

int64_t GemmTiling::maxRows(int64_t vectors) const {
  // The shorter side stays in registers, while the longer one passes through a single register.
  int64_t rows = kMaxRows;
  while (rows > rowsAtOnce_ &&
         rows * vectors + std::min(rows / rowsAtOnce_, vectors * rowsAtOnce_) + 1 > registers_)
    rows -= rowsAtOnce_;
  return rows;
}

double GemmTiling::stepCycles(int64_t rows, int64_t tileRows, int64_t vectors) const {
  const int64_t tiles = llvm::divideCeil(rows, tileRows);
  const double height = static_cast<double>(llvm::alignTo(rows, rowsAtOnce_)) / tiles;
  const double busiest = std::max({height * vectors / kIssueWidth, (height + vectors) / kIssueWidth,
                                   height * kBroadcastCycles, latency_});
  return tiles * (busiest + vectors * kPanelLoadCycles + kPanelLoadCycles);
}

double GemmTiling::cycles(int64_t rows, int64_t columns, int64_t vectors) const {
  const int64_t needed = llvm::divideCeil(columns, lanes_);
  const int64_t tileRows = maxRows(vectors);
  const double tail = needed % vectors != 0 ? stepCycles(rows, tileRows, needed % vectors) : 0;
  const int64_t panels = needed / vectors;
  return panels * stepCycles(rows, tileRows, vectors) + tail;
}

int64_t GemmTiling::chooseWidth(int64_t rows, int64_t columns, int64_t mostVectors) const {
  const int64_t most = std::min<int64_t>(llvm::divideCeil(columns, lanes_), mostVectors);
  const auto cost = [&](int64_t vectors) {
    const double stored = llvm::alignTo(columns, vectors * lanes_);
    return cycles(rows, columns, vectors) * (1 + kPaddingCost * (stored / columns - 1));
  };
  int64_t best = 1;
  for (int64_t vectors = 2; vectors <= most; ++vectors) {
    if (cost(vectors) < cost(best)) best = vectors;
  }
  return best * lanes_;
}

void forEachRowGroup(llvm::ArrayRef<mlir::Value> totals, int64_t rows,
                     llvm::function_ref<void(int64_t, CodeBuilder::Values&)> finish) {
  const int64_t vectors = std::ssize(totals) / rows;
  // One row alone would load more than it multiplies.
  for (int64_t first = 0, count = 2; first < rows; first += count) {
    if (rows - first <= 3) count = rows - first;
    CodeBuilder::Values group(totals.slice(first * vectors, count * vectors));
    finish(first, group);
  }
}

void updateTile(llvm::MutableArrayRef<mlir::Value> totals, size_t rows,
                llvm::function_ref<mlir::Value(int64_t)> left,
                llvm::function_ref<mlir::Value(int64_t)> right,
                llvm::function_ref<mlir::Value(mlir::Value, mlir::Value, mlir::Value)> update) {
  const size_t vectors = totals.size() / rows;
  CodeBuilder::Values lefts(rows);
  CodeBuilder::Values rights(vectors);
  mlir::Value previous = totals.front();
  for (size_t i = 0; i < totals.size(); ++i) {
    // The inner loop's operands stay in registers, so it takes the shorter side.
    const size_t row = rows >= vectors ? i / vectors : i % rows;
    const size_t vector = rows >= vectors ? i % vectors : i / rows;
    if (!rights[vector]) rights[vector] = right(vector);
    if (!lefts[row]) lefts[row] = left(row);
    mlir::Value& total = totals[row * vectors + vector];
    total = update(lefts[row], rights[vector], total);
    // Two multiplications and then their two additions share Zen's ports best: 5% faster.
    if (auto addition = previous.getDefiningOp<mlir::arith::AddIOp>();
        addition && total.getDefiningOp<mlir::arith::AddIOp>() && std::min(rows, vectors) == 2 &&
        i % 2 == 1)
      addition->moveBefore(total.getDefiningOp());
    previous = total;
  }
}

}  // namespace heddle::cpu
