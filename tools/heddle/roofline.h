// The limits of this machine, measured: how fast it can multiply and add, and read memory.
#pragma once

#include <cstdint>
#include <map>

#include "runtime/tasks/thread_pool.h"

namespace heddle::cli {

class Roofline {
 public:
  explicit Roofline(int threads);

  /// Of f32 multiply-adds, each of which counts as two, on the widest vectors.
  double flopsPerNanosecond() const { return flopsPerNanosecond_; }

  /// Of reading about this many bytes over and over, so from the nearest cache that holds them.
  double bytesPerNanosecond(int64_t workingSet);

  /// The least time in which this machine could do such a kernel.
  double leastNanoseconds(int64_t flops, int64_t bytes);

 private:
  runtime::ThreadPool pool_;
  double flopsPerNanosecond_ = 0;
  std::map<int64_t, double> bandwidths_;
};

}  // namespace heddle::cli
