#include "compiler/cpu/gemm_tile.h"

#include "compiler/dialects/graph/dialect.h"
#include "compiler/nests/byte_products.h"
#include "compiler/nests/index_builder.h"

namespace heddle::cpu {

namespace {

// Multiplications, and loads, that current cores start in a cycle.
constexpr double kIssueWidth = 2;
constexpr double kMultiplyAddLatency = 4;
// Rows at equal offsets fall into one cache bank, so broadcasts rarely pair up.
constexpr double kBroadcastCycles = 0.9;
constexpr int64_t kMaxRows = 12;
constexpr int64_t kMaxVectors = 8;
// Wide, flat tiles pull more of the panel from the outer caches for each multiplication.
constexpr double kPanelLoadCycles = 0.12;
// The last panel is stored at full width. Doubling the weights so must save this share of the time.
constexpr double kPaddingCost = 0.2;

// Weights with a zero point need each row of the input summed, which fewer than this do not repay.
constexpr int64_t kWeightsWorthRowSums = 64 * 64;

}  // namespace

int64_t productGroup(const Target& target, mlir::Value input, mlir::Value weights,
                     mlir::Type accumulator) {
  using namespace graph;
  if (!accumulator.isInteger(32)) return 1;
  const bool inPairs =
      target.isX86() && bytesOf(elementOf(input)) <= 2 && bytesOf(elementOf(weights)) <= 2;
  const int64_t wide = inPairs ? 2 : 1;
  const Extents filter = shapeOf(weights);
  if (!target.multipliesBytes() || likelySize(filter.end()[-2]) <= wide || !fitsBytes(input) ||
      !fitsBytes(weights))
    return wide;
  return fitsSignedBytes(weights) ||
                 (toSizes(filter) && product(filter).constant() >= kWeightsWorthRowSums)
             ? kBytesInWord
             : wide;
}

GemmTiling::GemmTiling(const Target& target, mlir::Type accumulator)
    : lanes_(target.vectorBytes() / graph::bytesOf(accumulator)),
      latency_(accumulator.isFloat() || target.multipliesBytes() ? kMultiplyAddLatency : 1) {
  // Without a fused instruction, the product needs a register.
  const bool isFused =
      accumulator.isFloat() ? target.hasFma() : !target.isX86() || target.multipliesBytes();
  registers_ = target.vectorRegisters() - (isFused ? 0 : 1);
}

int64_t GemmTiling::maxRows(int64_t vectors) const {
  // The shorter side stays in registers, while the longer one passes through a single register.
  int64_t rows = kMaxRows;
  while (rows > 1 && rows * vectors + std::min(rows, vectors) + 1 > registers_) --rows;
  return rows;
}

double GemmTiling::stepCycles(int64_t rows, int64_t tileRows, int64_t vectors) const {
  const int64_t tiles = llvm::divideCeil(rows, tileRows);
  const double height = static_cast<double>(rows) / tiles;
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

int64_t GemmTiling::chooseWidth(int64_t rows, int64_t columns) const {
  const int64_t most = std::min<int64_t>(llvm::divideCeil(columns, lanes_), kMaxVectors);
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

}  // namespace heddle::cpu
