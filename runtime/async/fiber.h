// A stack of its own for a function, so that it can pause without holding a thread.
#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <cstddef>
#include <memory>

#include "core/base/status.h"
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
  static void start(boost::context::detail::transfer_t from);
  void arriveInside();

  std::byte* stack_;
  size_t stackBytes_;
  Task body_;
  /// Where the side that is not running goes on: the fiber, or whoever resumed it.
  boost::context::detail::fcontext_t other_;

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
