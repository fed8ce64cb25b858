#include "compiler/cpu/vector/vector_run.h"

#include "compiler/cpu/vector/loop_nest.h"

namespace heddle::cpu {

namespace {

// What advancing and testing a loop costs for each vector.
constexpr double kLoopCost = 0.5;
constexpr int64_t kMaxPeriod = 8;

}  // namespace

void Run::advance(Coordinates& position, llvm::ArrayRef<Expr> extents, const Expr& offset) const {
  const Coordinates steps = delinearize(offset, extents.slice(first, end - first));
  for (size_t axis = first; axis < end; ++axis) position[axis] += steps[axis - first];
}

VectorRun chooseVectorRun(CodeBuilder& code, llvm::ArrayRef<Expr> extents, Run within,
                          int64_t maxLanes, bool allowPeriods, VectorCost cost) {
  Coordinates anywhere;
  for (const Expr& extent : extents)
    anywhere.push_back(code.freshVariable({0, extent.range().high - 1}));
  VectorRun best{{within.end, within.end}, 1, cost(anywhere, 1) + kLoopCost};

  const auto consider = [&](Run run, int64_t lanes) {
    const Expr extent = run.extentIn(extents);
    if (extent.isConstant()) lanes = std::min(lanes, extent.constant());
    if (lanes <= 1) return;
    Coordinates position = anywhere;
    std::fill(position.begin() + run.first, position.begin() + run.end, 0);
    run.advance(position, extents,
                code.freshVariable({0, extent.range().high / lanes - 1}) * lanes + laneOf(lanes));
    // A short tail costs about as much as a whole register does.
    const int64_t size = likelySize(extent);
    const int64_t grain = std::min(lanes, code.target().lanes());
    const double vectors =
        static_cast<double>(size - size % lanes + llvm::alignTo(size % lanes, grain)) / lanes;
    const double perElement =
        (vectors * (cost(position, lanes) + kLoopCost) + 2 * kLoopCost) / size;
    if (perElement < best.costPerElement) best = {run, lanes, perElement};
  };

  for (size_t end = within.end; end > within.first; --end) {
    if (extents[end - 1] == 1) continue;
    for (size_t first = end; first-- > within.first;) {
      if (extents[first] == 1) continue;
      consider({first, end}, maxLanes);
      if (maxLanes > code.target().lanes()) consider({first, end}, code.target().lanes());
      const int64_t period = extents[end - 1].asConstant().value_or(kMaxPeriod);
      if (allowPeriods && first + 1 < end && period < kMaxPeriod && maxLanes % period != 0) {
        consider({first, end}, std::lcm(period, code.target().lanes()));
      }
    }
    // Full vectors along the last axis, with nothing strided, cannot be beaten.
    if (end == within.end && best.lanes >= code.target().lanes() &&
        best.costPerElement * best.lanes <
            1.25 * (cost(anywhere, 1) + kLoopCost) * best.lanes / code.target().lanes()) {
      break;
    }
  }
  return best;
}

llvm::SmallVector<Chunk> chunksOf(int64_t count, int64_t maxLanes, const Target& target) {
  llvm::SmallVector<Chunk> chunks;
  for (int64_t offset = 0; offset < count; offset += chunks.back().lanes) {
    int64_t lanes = std::min(count - offset, maxLanes);
    if (lanes > target.lanes() && lanes < maxLanes) lanes = std::bit_floor<uint64_t>(lanes);
    chunks.push_back({offset, lanes});
  }
  return chunks;
}

}  // namespace heddle::cpu
