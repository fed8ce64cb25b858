// Commands that a queue has collected, and the CUDA graphs that replay them.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/devices/cuda/kernels.h"

namespace heddle::runtime::cuda {

/// Commands as plain words, so that equal batches do the same thing and are quick to recognize.
/// Adding to one that was cleared allocates nothing until it is longer than before.
class Batch {
 public:
  void addLaunch(const std::shared_ptr<const Kernel>& kernel, uint32_t blocks,
                 const Dispatch& dispatch, const void* scratch);
  /// A graph refers to the allocations behind its copies, so those tell commands apart too.
  void addCopy(void* to, uint64_t toAllocation, const void* from, uint64_t fromAllocation,
               size_t bytes);
  void addZero(void* to, uint64_t allocation, size_t bytes);

  size_t size() const { return size_; }
  void clear();
  bool operator==(const Batch& other) const { return words_ == other.words_; }

  Status write(CommandWriter& writer) const;

 private:
  enum Command : uint8_t { kLaunch, kCopy, kZero };

  std::vector<uint64_t> words_;
  /// In the order of their launches. Holding them keeps their addresses, which are words, unique.
  std::vector<std::shared_ptr<const Kernel>> kernels_;
  size_t size_ = 0;
};

/// Issues a batch command by command the first time, and as one graph from the second on.
class GraphCache {
 public:
  /// The GPU's context must be current.
  Status issue(Gpu& gpu, abi::Stream stream, const Batch& batch);
  void clear() { entries_.clear(); }

 private:
  struct Entry {
    Batch batch;
    Owned<abi::GraphExec> graph;
  };

  std::vector<Entry> entries_;  ///< The most recently used first.
};

}  // namespace heddle::runtime::cuda
