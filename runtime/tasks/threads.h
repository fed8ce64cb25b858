// What Heddle's own threads need in someone else's program.
#pragma once

#include <pthread.h>

#include <cstdint>
#include <optional>

namespace heddle::runtime {

/// Starts a thread that leaves the program's signals to the program's own threads. Gives nothing if
/// the system refuses.
std::optional<pthread_t> startThread(void* (*function)(void*), void* argument);

/// Is higher in a child than in its parent. Threads do not survive a fork.
uint64_t forkCount();

}  // namespace heddle::runtime
