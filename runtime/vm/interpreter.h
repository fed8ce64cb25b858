// Runs verified bytecode.
#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "runtime/vm/caller.h"
#include "runtime/vm/frame.h"
#include "runtime/vm/instance.h"

namespace heddle::runtime {

class Interpreter {
 public:
  /// `callers` has one for each call site.
  Interpreter(const Module& module, Queue& queue, std::span<Caller> callers);

  /// Runs from `frame.pc` to a return. Work may still be in the queue afterwards.
  Status run(std::span<const uint32_t> code, Frame& frame);

  /// While set, a run ends at its next step or jump. Any thread may set it.
  void setCancelled(bool cancelled) { cancelled_.store(cancelled, std::memory_order_relaxed); }
  void setProfiler(Profiler* profiler) { profiler_ = profiler; }

 private:
  Status accessMemory(bytecode::Opcode opcode, const uint32_t* operands, Frame& frame);
  Status step(const uint32_t* instruction, Frame& frame, const ShareObserver* observer);
  Status profiledStep(const uint32_t* instruction, Frame& frame);
  bool isCancelled() const { return cancelled_.load(std::memory_order_relaxed); }

  const Module& module_;
  Queue& queue_;
  std::span<Caller> callers_;
  // As long as the most that any kernel takes.
  std::vector<void*> bindings_;
  std::vector<int64_t> sizes_;
  Profiler* profiler_ = nullptr;
  std::atomic<bool> cancelled_ = false;
};

}  // namespace heddle::runtime
