#include "compiler/cpu/vector/loop_nest.h"

namespace heddle::cpu {

namespace {

// Enough to balance many cores. Sharing out deeper loops would put bounds checks into them.
constexpr int64_t kWantedUnits = 64;
// Repeating one part in this many of the work is worth halving the code.
constexpr int64_t kOverlapShare = 64;

}  // namespace

Blocks Blocks::fixed(const Expr& extent, int64_t size) {
  const Expr rest = mod(extent, size);
  if (!rest.isConstant()) return {floorDiv(extent, size), size, rest, 1};
  return {floorDiv(extent, size), size, rest != 0 ? 1 : 0, rest.constant()};
}

Blocks Blocks::overlapping(const Expr& extent, int64_t size) {
  if (mod(extent, size).isConstant()) return fixed(extent, size);
  const Expr isShort = isLess(extent, size);
  return {ceilDiv(extent, size) * (1 - isShort), size, extent * isShort, 1, extent - size};
}

Blocks Blocks::balanced(const Expr& extent, int64_t size) {
  if (!extent.isConstant() || extent == 0) return fixed(extent, size);
  const int64_t length = extent.constant();
  const int64_t count = llvm::divideCeil(length, size);
  size = llvm::divideCeil(length, count);
  const int64_t excess = count * size - length;
  if (excess == 0) return {count, size};
  if (excess * kOverlapShare <= length) return {count, size, 0, 1, length - size};
  return {count - excess, size, excess, size - 1};
}

Blocks Blocks::overhanging(const Expr& extent, int64_t size, int64_t tailSize) {
  if (extent.isConstant() || tailSize >= size) return balanced(extent, size);
  // A short remainder and one whole block make two tails.
  const Expr count =
      max(floorDiv(extent, size) - isLess(mod(extent - 1, size), 2 * tailSize - size), 0);
  return {count, size, ceilDiv(extent - count * size, tailSize), tailSize};
}

void inVectors(CodeBuilder& code, const Expr& count, int64_t lanes,
               llvm::function_ref<void(const Expr&, int64_t)> body) {
  const Expr whole = floorDiv(count, lanes);
  code.loop(0, whole, [&](const Expr& i) { body(i * lanes + laneOf(lanes), lanes); });
  code.loop(whole * lanes, count, [&](const Expr& i) { body(i, 1); });
}

size_t LoopNest::addStripMined(const Blocks& blocks, size_t strips) {
  loops_.push_back({blocks, ceilDiv(blocks.total(), loops_[strips].trips), strips});
  return loops_.size() - 1;
}

size_t LoopNest::add(const Blocks& blocks) {
  loops_.push_back({blocks, blocks.total()});
  return loops_.size() - 1;
}

Expr LoopNest::iterations(size_t first, size_t last) const {
  Expr total = 1;
  for (size_t i = first; i < last; ++i) total *= loops_[i].trips;
  return total;
}

size_t LoopNest::sharedLoops() const {
  size_t shared = 0;
  // A symbol may well be 1.
  for (int64_t units = 1; shared < loops_.size() && units < kWantedUnits; ++shared) {
    units *= loops_[shared].trips.asConstant().value_or(2);
  }
  return shared;
}

Expr LoopNest::units() const {
  return iterations(0, loops_.size()) == 0 ? 0 : iterations(0, sharedLoops());
}

void LoopNest::emit(CodeBuilder& code, const Expr& begin, const Expr& end,
                    llvm::function_ref<void(llvm::ArrayRef<Span>)> body) const {
  if (units() == 0) return;
  llvm::SmallVector<Span> blocks;
  // With no loop to clip, the one unit is either in the share or not.
  if (loops_.empty()) return code.loop(begin, end, [&](const Expr&) { body(blocks); });
  emitFrom(code, blocks, begin, end, body);
}

void LoopNest::emitFrom(CodeBuilder& code, llvm::SmallVector<Span>& outer, const Expr& begin,
                        const Expr& end,
                        llvm::function_ref<void(llvm::ArrayRef<Span>)> body) const {
  const size_t depth = outer.size();
  if (depth == loops_.size()) return body(outer);
  const Loop& blocks = loops_[depth];
  const bool isShared = depth < sharedLoops();
  const Expr inner = isShared ? iterations(depth + 1, sharedLoops()) : 1;
  const Expr base = blocks.strips ? outer[*blocks.strips].index * blocks.trips : 0;
  const Expr first = base + (isShared ? max(floorDiv(begin, inner), 0) : 0);
  Expr limit = isShared ? ceilDiv(end, inner) : blocks.trips;
  if (blocks.strips) limit = base + min(limit, blocks.trips);

  const auto run = [&](const Expr& from, const Expr& to, bool isTail) {
    if (from == to) return;
    code.loop(max(first, from), min(limit, to), [&](const Expr& index) {
      const int64_t size = isTail ? blocks.tailSize : blocks.size;
      Expr start = (index - from) * size;
      if (!blocks.lastStart) {
        start += from * blocks.size;
      } else if (!isTail) {
        start = min(start, *blocks.lastStart);
      }
      outer.push_back({index - base, start, size, isTail});
      emitFrom(code, outer, begin - (index - base) * inner, end - (index - base) * inner, body);
      outer.pop_back();
    });
  };
  run(0, blocks.count, false);
  run(blocks.count, blocks.total(), true);
}

}  // namespace heddle::cpu
