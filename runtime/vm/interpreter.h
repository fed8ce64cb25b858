// Runs verified bytecode.
#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "runtime/vm/caller.h"
#include "runtime/vm/communicator.h"
#include "runtime/vm/frame.h"

namespace heddle::runtime {

/// In nanoseconds of std::chrono::steady_clock.
struct StepTiming {
  int64_t start, end;
  /// Of a CPU's kernel: its units of work, and how long the average thread had nothing to do.
  int64_t parts = 0, waiting = 0;
};

/// Times steps, which index ModuleDetails::steps. The devices of a mesh may report at once.
class Profiler {
 public:
  virtual ~Profiler() = default;
  virtual void onStep(uint32_t step, const StepTiming& timing) = 0;
  /// One thread's stretch of a dispatch. Called from that thread, so several may run at once.
  virtual void onShare(uint32_t step, int thread, int64_t start, int64_t end) {}
};

class Interpreter {
 public:
  /// `callers` has one for each call site. `communicator` is null if there are no collectives.
  Interpreter(const Module& module, Queue& queue, std::span<Caller> callers,
              const DeviceAssignment& assignment, Communicator* communicator);

  /// Runs from `frame.pc` to a return, or to a collective that is not ready. Work may still be in
  /// the queue afterwards.
  Status run(std::span<const uint32_t> code, Frame& frame);
  /// Whether the last run stopped at such a collective. The next one asks it again.
  bool isSuspended() const { return isSuspended_.load(std::memory_order_relaxed); }
  /// Counts the collectives that have finished.
  uint64_t awaitCount() const { return awaitCount_; }
  /// Of the dispatches since reset().
  int64_t cost() const { return cost_; }
  /// Forgets the last run.
  void reset() {
    cost_ = 0;
    isSuspended_.store(false, std::memory_order_relaxed);
  }

  /// While set, a run ends at its next step or jump. Any thread may set it.
  void setCancelled(bool cancelled) { cancelled_.store(cancelled, std::memory_order_relaxed); }
  /// `threads` is how many the queue may use.
  void setProfiler(Profiler* profiler, int threads) {
    profiler_ = profiler;
    threads_ = threads;
  }

 private:
  Status accessMemory(bytecode::Opcode opcode, const uint32_t* operands, Frame& frame);
  Status step(const uint32_t* instruction, Frame& frame, const ShareObserver* observer);
  Status profiledStep(const uint32_t* instruction, Frame& frame);
  Status start(const uint32_t* operands, const Frame& frame);
  Result<bool> await(uint32_t site);
  bool isCancelled() const { return cancelled_.load(std::memory_order_relaxed); }

  const Module& module_;
  Queue& queue_;
  std::span<Caller> callers_;
  // As long as the most that any kernel takes.
  std::vector<void*> bindings_;
  std::vector<int64_t> sizes_;
  Profiler* profiler_ = nullptr;
  int threads_ = 1;
  std::atomic<bool>& cancelled_;
  int64_t cost_ = 0;

  int32_t position_;
  Communicator* communicator_;
  std::atomic<bool> isSuspended_ = false;
  uint64_t awaitCount_ = 0;
  /// While profiling: for each collective site, its step and how long its start took.
  std::vector<std::pair<uint32_t, int64_t>> starts_;
  int64_t waitingSince_ = 0;
};

}  // namespace heddle::runtime
