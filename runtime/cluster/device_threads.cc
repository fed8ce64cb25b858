#include "runtime/cluster/device_threads.h"

#include <sched.h>

#include <algorithm>
#include <optional>

namespace heddle::runtime {
namespace {

/// A lane first touches its devices' arenas. Its thread is borrowed, and goes back as it came.
class ScopedAffinity {
 public:
  explicit ScopedAffinity(std::span<const int> processors) {
    ::sched_getaffinity(0, sizeof(previous_), &previous_);
    cpu_set_t set = {};
    for (const int processor : processors) CPU_SET(processor, &set);
    ::sched_setaffinity(0, sizeof(set), &set);
  }
  ScopedAffinity(const ScopedAffinity&) = delete;
  ~ScopedAffinity() { ::sched_setaffinity(0, sizeof(previous_), &previous_); }

 private:
  cpu_set_t previous_ = {};
};

}  // namespace

DeviceThreads::DeviceThreads(int threads, size_t devices,
                             std::span<const HeddleProcessor> processors)
    : devices_(devices), lanes_(static_cast<int>(std::clamp<size_t>(devices, 1, threads))) {
  const int lanes = lanes_.threadCount();
  homes_.resize(lanes);
  const bool spansNodes =
      !processors.empty() && processors.front().numa_node != processors.back().numa_node;
  for (int lane = 0; lane < lanes; ++lane) {
    // Whole NUMA nodes: within one, the system's scheduler knows better which core is free.
    const std::span<const HeddleProcessor> share = shareOf(processors, lane, lanes);
    for (const HeddleProcessor& processor : processors) {
      if (spansNodes &&
          std::ranges::count(share, processor.numa_node, &HeddleProcessor::numa_node) != 0) {
        homes_[lane].push_back(processor.os_index);
      }
    }
    pools_.push_back(std::make_unique<ThreadPool>(
        threads / lanes + (lane < threads % lanes ? 1 : 0), homes_[lane]));
  }
}

std::span<const HeddleProcessor> DeviceThreads::shareOf(std::span<const HeddleProcessor> processors,
                                                        size_t index, size_t count) {
  if (processors.empty()) return {};
  const size_t first = index * processors.size() / count;
  return processors.subspan(first,
                            std::max<size_t>(1, (index + 1) * processors.size() / count - first));
}

void DeviceThreads::run(FunctionRef<void(size_t, size_t)> body) {
  // Lanes wait for each other, so this is too little for a thread's part to be cut into shares.
  constexpr int64_t kWorthEveryThread = 2'000'000;
  lanes_.parallelFor(static_cast<int64_t>(laneCount()), kWorthEveryThread,
                     [&](int64_t begin, int64_t end, int thread) {
                       // The caller's thread is the program's, and stays where the program put it.
                       std::optional<ScopedAffinity> nearMemory;
                       if (thread != 0 && !homes_[begin].empty()) nearMemory.emplace(homes_[begin]);
                       body(begin, end);
                     });
}

}  // namespace heddle::runtime
