#include "runtime/vm/staging.h"

#include <algorithm>

namespace heddle::runtime {

void Staging::plan(size_t inputCount, MemoryAt input, size_t outputCount, MemoryAt output,
                   std::span<const Alias> aliases) {
  extents_.clear();
  for (size_t port = 0; port < inputCount + outputCount; ++port) {
    const Bytes memory = port < inputCount ? input(port) : output(port - inputCount);
    const auto begin = reinterpret_cast<uintptr_t>(memory.data());
    if (!memory.empty()) extents_.push_back({begin, begin + memory.size(), port});
  }
  std::ranges::sort(extents_, {}, &Extent::begin);
  isStaged_.assign(outputCount, false);
  for (auto low = extents_.begin(); low != extents_.end(); ++low) {
    for (auto high = low + 1; high != extents_.end() && high->begin < low->end; ++high) {
      const size_t later = std::max(low->port, high->port);
      if (later < inputCount) continue;
      const auto alias = std::ranges::find(aliases, later - inputCount, &Alias::output);
      if (low->begin != high->begin || alias == aliases.end() ||
          alias->input != std::min(low->port, high->port))
        isStaged_[later - inputCount] = true;
    }
  }
}

}  // namespace heddle::runtime
