// Decides which outputs cannot be written straight into the caller's memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/base/file.h"
#include "core/base/function_ref.h"
#include "core/module/program.h"

namespace heddle::runtime {

/// Kernels assume that an output shares no memory with another port. One that overlaps an input or
/// an earlier output is staged: it is computed elsewhere, and copied to its place after the run.
/// The exception is an output that starts where its alias does.
class Staging {
 public:
  using MemoryAt = FunctionRef<Bytes(size_t position)>;

  /// Allocates nothing after the first time.
  void plan(size_t inputCount, MemoryAt input, size_t outputCount, MemoryAt output,
            std::span<const Alias> aliases = {});
  bool isStaged(size_t output) const { return isStaged_[output]; }

 private:
  struct Extent {
    uintptr_t begin;
    uintptr_t end;
    size_t port;  ///< The inputs come first.
  };

  std::vector<Extent> extents_;
  std::vector<bool> isStaged_;
};

}  // namespace heddle::runtime
