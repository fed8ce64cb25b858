// Packs blocks of memory with known lifetimes into one arena.
#pragma once

#include <cstdint>
#include <span>

namespace heddle::emit {

/// Live from time `first` to time `last`, both included.
struct ArenaBlock {
  uint64_t bytes = 0;
  int first = 0;
  int last = 0;
  uint64_t offset = 0;  ///< The result.
};

/// Gives each block an aligned offset, such that blocks that are live together do not overlap, and
/// returns the arena's size, or UINT64_MAX if that overflows.
uint64_t packArena(std::span<ArenaBlock> blocks);

}  // namespace heddle::emit
