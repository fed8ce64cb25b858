// The largest blocks are placed first, each as low as it fits. That comes close to the least size,
// and it makes the many small blocks take turns at the bottom of the arena, which stays in cache.
#include "compiler/emit/arena.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/base/align.h"
#include "core/module/module_file.h"
#include "llvm/Support/MathExtras.h"

namespace heddle::emit {
namespace {

/// When more blocks are live, the one that lives longest gets memory of its own. That bounds the
/// number of conflicts, and so keeps the time near linear.
constexpr size_t kMaxSharingBlocks = 128;

uint64_t endOf(uint64_t offset, const ArenaBlock& block) {
  return llvm::SaturatingAdd(offset, alignUp(block.bytes, kModuleAlignment));
}

struct Conflicts {
  std::vector<std::vector<uint32_t>> of;
  std::vector<bool> isSetApart;
};

Conflicts findConflicts(std::span<const ArenaBlock> blocks, std::vector<uint32_t> order) {
  Conflicts conflicts{std::vector<std::vector<uint32_t>>(blocks.size()),
                      std::vector<bool>(blocks.size())};
  std::ranges::sort(order, {}, [&](uint32_t i) { return std::pair(blocks[i].first, i); });
  std::vector<uint32_t> live;
  for (uint32_t next : order) {
    std::erase_if(live, [&](uint32_t i) { return blocks[i].last < blocks[next].first; });
    for (uint32_t other : live) {
      conflicts.of[next].push_back(other);
      conflicts.of[other].push_back(next);
    }
    live.push_back(next);
    if (live.size() > kMaxSharingBlocks) {
      const auto longest =
          std::ranges::max_element(live, {}, [&](uint32_t i) { return blocks[i].last; });
      conflicts.isSetApart[*longest] = true;
      live.erase(longest);
    }
  }
  return conflicts;
}

}  // namespace

uint64_t packArena(std::span<ArenaBlock> blocks) {
  std::vector<uint32_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  const Conflicts conflicts = findConflicts(blocks, order);
  std::ranges::sort(order, {},
                    [&](uint32_t i) { return std::pair(UINT64_MAX - blocks[i].bytes, i); });

  uint64_t size = 0;
  std::vector<bool> isPlaced(blocks.size());
  std::vector<std::pair<uint64_t, uint64_t>> taken;
  for (uint32_t i : order) {
    if (conflicts.isSetApart[i]) continue;
    taken.clear();
    for (uint32_t other : conflicts.of[i]) {
      const uint64_t offset = blocks[other].offset;
      if (isPlaced[other]) taken.emplace_back(offset, endOf(offset, blocks[other]));
    }
    std::ranges::sort(taken);
    uint64_t offset = 0;
    for (const auto& [begin, end] : taken) {
      if (endOf(offset, blocks[i]) <= begin) break;
      offset = std::max(offset, end);
    }
    blocks[i].offset = offset;
    isPlaced[i] = true;
    size = std::max(size, endOf(offset, blocks[i]));
  }
  for (uint32_t i : order) {
    if (!conflicts.isSetApart[i]) continue;
    blocks[i].offset = size;
    size = endOf(size, blocks[i]);
  }
  return size;
}

}  // namespace heddle::emit
