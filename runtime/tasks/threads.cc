#include "runtime/tasks/threads.h"

#include <atomic>
#include <csignal>

namespace heddle::runtime {
namespace {

std::atomic<uint64_t> forks = 0;
[[maybe_unused]] const int kForkWatch = ::pthread_atfork(nullptr, nullptr, [] { ++forks; });

}  // namespace

std::optional<pthread_t> startThread(void* (*function)(void*), void* argument) {
  sigset_t blocked;
  sigset_t previous;
  ::sigfillset(&blocked);
  for (int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPROF}) ::sigdelset(&blocked, fault);
  ::pthread_sigmask(SIG_BLOCK, &blocked, &previous);
  pthread_t thread;
  const int error = ::pthread_create(&thread, nullptr, function, argument);
  ::pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return error == 0 ? std::optional(thread) : std::nullopt;
}

uint64_t forkCount() { return forks.load(std::memory_order_relaxed); }

}  // namespace heddle::runtime
