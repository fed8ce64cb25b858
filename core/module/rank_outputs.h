// An output whose rank depends on data has dimensions of 1 in front. Its true rank is a further
// output, an int32 that users do not see. Those come last, and count as preserved.
#pragma once

#include <optional>

#include "core/module/reflection.h"

namespace heddle {

inline bool isRankOutput(const TensorInfo& output) { return output.index < -1; }
/// The position of the output whose rank this is.
inline size_t rankedPosition(const TensorInfo& rank) { return -2 - rank.index; }

inline void addRankOutput(EntryPoint& entry, size_t position) {
  entry.outputs.push_back({"the rank of " + entry.outputs[position].name,
                           -2 - static_cast<int32_t>(position), ElementType::kInt32});
  ++entry.preservedCount;
}

inline std::optional<size_t> findRankOutput(const EntryPoint& entry, size_t position) {
  for (size_t i = entry.outputs.size(); i > 0 && isRankOutput(entry.outputs[i - 1]); --i) {
    if (rankedPosition(entry.outputs[i - 1]) == position) return i - 1;
  }
  return std::nullopt;
}

}  // namespace heddle
