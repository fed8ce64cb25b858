// Boost.Context's `fiber` class unwinds a stack that it drops, which compiled programs cannot take,
// and switches where no sanitizer can be told. So this uses the two functions beneath it.
#include "runtime/async/fiber.h"

#include <sys/mman.h>

#include "core/base/file.h"

// The sanitizers' hooks, which do nothing in other builds.
#ifndef __has_feature
#define __has_feature(feature) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define HEDDLE_FOR_ASAN(statement) statement
#else
#define HEDDLE_FOR_ASAN(statement)
#endif
#if defined(__SANITIZE_THREAD__) || __has_feature(thread_sanitizer)
#include <sanitizer/tsan_interface.h>
#define HEDDLE_FOR_TSAN(statement) statement
#else
#define HEDDLE_FOR_TSAN(statement)
#endif

namespace heddle::runtime {
namespace {

using boost::context::detail::jump_fcontext;
using boost::context::detail::make_fcontext;

/// JIT-compiled code does not probe its stack, so the guard is wide enough for large frames.
constexpr size_t kGuardBytes = 1 << 20;

}  // namespace

Result<std::unique_ptr<Fiber>> Fiber::create(size_t stackBytes, Task body) {
  void* mapping = mmap(nullptr, kGuardBytes + stackBytes, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (mapping == MAP_FAILED) return systemFailure("cannot map a stack");
  std::byte* stack = static_cast<std::byte*>(mapping) + kGuardBytes;
  if (mprotect(stack, stackBytes, PROT_READ | PROT_WRITE) != 0) {
    Status status = systemFailure("cannot map a stack");
    munmap(mapping, kGuardBytes + stackBytes);
    return status;
  }
  // A huge page would make every shallow stack cost megabytes.
  madvise(stack, stackBytes, MADV_NOHUGEPAGE);
  return std::unique_ptr<Fiber>(new Fiber(stack, stackBytes, body));
}

Fiber::Fiber(std::byte* stack, size_t stackBytes, Task body)
    : stack_(stack),
      stackBytes_(stackBytes),
      body_(body),
      other_(make_fcontext(stack + stackBytes, stackBytes, start)) {
  HEDDLE_FOR_TSAN(sanitizer_.fiber = __tsan_create_fiber(0));
}

Fiber::~Fiber() {
  HEDDLE_FOR_TSAN(__tsan_destroy_fiber(sanitizer_.fiber));
  munmap(stack_ - kGuardBytes, kGuardBytes + stackBytes_);
}

void Fiber::start(boost::context::detail::transfer_t from) {
  auto* self = static_cast<Fiber*>(from.data);
  self->other_ = from.fctx;
  self->arriveInside();
  self->body_.function(self->body_.argument);
}

void Fiber::resume() {
  const boost::context::detail::fcontext_t inside = other_;
  HEDDLE_FOR_ASAN(__sanitizer_start_switch_fiber(&sanitizer_.callerFakeStack, stack_, stackBytes_));
  HEDDLE_FOR_TSAN(sanitizer_.caller = __tsan_get_current_fiber());
  HEDDLE_FOR_TSAN(__tsan_switch_to_fiber(sanitizer_.fiber, 0));
  other_ = jump_fcontext(inside, this).fctx;
  HEDDLE_FOR_ASAN(__sanitizer_finish_switch_fiber(sanitizer_.callerFakeStack, nullptr, nullptr));
}

void Fiber::suspend() {
  const boost::context::detail::fcontext_t outside = other_;
  HEDDLE_FOR_ASAN(__sanitizer_start_switch_fiber(&sanitizer_.fakeStack, sanitizer_.callerStack,
                                                 sanitizer_.callerStackBytes));
  HEDDLE_FOR_TSAN(__tsan_switch_to_fiber(sanitizer_.caller, 0));
  other_ = jump_fcontext(outside, nullptr).fctx;
  arriveInside();
}

void Fiber::arriveInside() {
  HEDDLE_FOR_ASAN(__sanitizer_finish_switch_fiber(sanitizer_.fakeStack, &sanitizer_.callerStack,
                                                  &sanitizer_.callerStackBytes));
}

}  // namespace heddle::runtime
