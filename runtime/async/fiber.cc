// Only the first entry uses ucontext, whose switches each make a system call for the signal mask.
// The others are long jumps, which the fortified C library would refuse between stacks.
#undef _FORTIFY_SOURCE

#include "runtime/async/fiber.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <cstdint>
#include <cstdlib>
#include <utility>

#include "core/file.h"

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
    : stack_(stack), stackBytes_(stackBytes), body_(body) {
  HEDDLE_FOR_TSAN(sanitizer_.fiber = __tsan_create_fiber(0));
}

Fiber::~Fiber() {
  HEDDLE_FOR_TSAN(__tsan_destroy_fiber(sanitizer_.fiber));
  munmap(stack_ - kGuardBytes, kGuardBytes + stackBytes_);
}

void Fiber::start(unsigned high, unsigned low) {
  auto* self = reinterpret_cast<Fiber*>(uint64_t{high} << 32 | low);
  self->arriveInside();
  self->body_.function(self->body_.argument);
}

// Nothing returns through this frame, so nothing would clear the marks that ASan put around it.
[[gnu::no_sanitize_address]] void Fiber::jumpInside() {
  HEDDLE_FOR_TSAN(sanitizer_.caller = __tsan_get_current_fiber());
  if (std::exchange(started_, true)) {
    HEDDLE_FOR_TSAN(__tsan_switch_to_fiber(sanitizer_.fiber, 0));
    _longjmp(inside_, 1);
  }
  ucontext_t context;
  getcontext(&context);
  context.uc_link = nullptr;
  context.uc_stack = {.ss_sp = stack_, .ss_size = stackBytes_};
  // makecontext passes only ints.
  const uint64_t self = reinterpret_cast<uintptr_t>(this);
  makecontext(&context, reinterpret_cast<void (*)()>(start), 2, static_cast<unsigned>(self >> 32),
              static_cast<unsigned>(self));
  HEDDLE_FOR_TSAN(__tsan_switch_to_fiber(sanitizer_.fiber, 0));
  setcontext(&context);
  std::abort();
}

void Fiber::resume() {
  if (_setjmp(outside_) == 0) {
    HEDDLE_FOR_ASAN(
        __sanitizer_start_switch_fiber(&sanitizer_.callerFakeStack, stack_, stackBytes_));
    jumpInside();
  }
  HEDDLE_FOR_ASAN(__sanitizer_finish_switch_fiber(sanitizer_.callerFakeStack, nullptr, nullptr));
}

void Fiber::suspend() {
  if (_setjmp(inside_) == 0) {
    HEDDLE_FOR_ASAN(__sanitizer_start_switch_fiber(&sanitizer_.fakeStack, sanitizer_.callerStack,
                                                   sanitizer_.callerStackBytes));
    HEDDLE_FOR_TSAN(__tsan_switch_to_fiber(sanitizer_.caller, 0));
    _longjmp(outside_, 1);
  }
  arriveInside();
}

void Fiber::arriveInside() {
  HEDDLE_FOR_ASAN(__sanitizer_finish_switch_fiber(sanitizer_.fakeStack, &sanitizer_.callerStack,
                                                  &sanitizer_.callerStackBytes));
}

}  // namespace heddle::runtime
