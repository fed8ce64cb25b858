// What the emulator's driver exports beyond the real one's calls.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#pragma GCC visibility push(default)
extern "C" {

/// For tests: how many "graph launches", direct "kernel launches", "overlapping launches",
/// "allocations", "bytes to device" or "bytes to host" there have been, and the "instructions",
/// "products" and "bytes moved" of tally.h.
uint64_t emulatorCount(const char* what);

/// For the stand-in for NCCL: adds work to a stream of `device`, and returns a CUresult. The work
/// runs under the driver's lock, and is called again for as long as it returns false.
int emulatorEnqueue(void* stream, int device, const std::function<bool()>& work);

/// Only for such work: where device memory lies on the host. A bad address fails the work.
std::byte* emulatorBytes(const void* address, size_t size, int device);

/// Only for such work: fails it.
[[noreturn]] void emulatorFail(const char* message);
}
#pragma GCC visibility pop
