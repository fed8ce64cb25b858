// A stack of its own for a function, so that it can pause without holding a thread.
#pragma once

#include <csetjmp>
#include <cstddef>
#include <memory>

#include "core/status.h"
#include "runtime/tasks/thread_pool.h"

namespace heddle::runtime {

class Fiber {
 public:
  /// `body` must never return. The stack costs memory only as far as it is used.
  static Result<std::unique_ptr<Fiber>> create(size_t stackBytes, Task body);
  /// Drops the stack without unwinding it.
  ~Fiber();

  /// Runs the fiber on the calling thread until it suspends.
  void resume();
  /// From inside the fiber. It may go on on another thread.
  void suspend();

 private:
  Fiber(std::byte* stack, size_t stackBytes, Task body);
  static void start(unsigned high, unsigned low);
  [[noreturn]] void jumpInside();
  void arriveInside();

  std::byte* stack_;
  size_t stackBytes_;
  Task body_;
  bool started_ = false;
  std::jmp_buf inside_{};
  std::jmp_buf outside_{};

  /// What the sanitizers need to follow a switch.
  struct {
    void* fiber = nullptr;
    void* caller = nullptr;
    void* fakeStack = nullptr;
    void* callerFakeStack = nullptr;
    const void* callerStack = nullptr;
    size_t callerStackBytes = 0;
  } sanitizer_;
};

}  // namespace heddle::runtime
