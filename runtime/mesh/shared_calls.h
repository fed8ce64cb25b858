// Runs each external call once for all of a process's devices.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "runtime/calls/external_call.h"

namespace heddle::runtime {

/// Every device that reaches a call site passes it the same operands. So the first to get there
/// makes the call, and the others copy its results: an operator sees one caller, as on one device,
/// and no device waits for another.
class SharedCalls {
 public:
  SharedCalls();
  ~SharedCalls();

  /// For one device's instance, which this outlives. `resolver` is asked once for each site.
  CallResolver resolverFor(const Program& program, const CallResolver& resolver);
  /// Call while no device runs, before each resize or invoke.
  void rewind();

 private:
  struct Site;
  class Replica;

  std::mutex mutex_;
  std::map<size_t, std::unique_ptr<Site>> sites_;
};

}  // namespace heddle::runtime
