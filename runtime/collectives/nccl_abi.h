// The part of NCCL's binary interface that Heddle uses, so that building needs no copy of it.
#pragma once

#include <array>
#include <cstddef>

#include "runtime/devices/cuda/driver_abi.h"

namespace heddle::runtime::nccl {

using Code = int;
using Comm = struct OpaqueComm*;
using cuda::abi::Stream;

struct UniqueId {
  std::array<std::byte, 128> bytes = {};
};

// Each name is that of nccl.h, with k for nccl.
inline constexpr int kSuccess = 0;
inline constexpr int kSum = 0;
inline constexpr int kProd = 1;
inline constexpr int kMax = 2;
inline constexpr int kMin = 3;
inline constexpr int kInt8 = 0;
inline constexpr int kUint8 = 1;
inline constexpr int kInt32 = 2;
inline constexpr int kUint32 = 3;
inline constexpr int kInt64 = 4;
inline constexpr int kUint64 = 5;
inline constexpr int kFloat16 = 6;
inline constexpr int kFloat32 = 7;
inline constexpr int kFloat64 = 8;
inline constexpr int kBfloat16 = 9;

// X(result, name, parameters...)
#define HEDDLE_NCCL_FUNCTIONS(X)                                                 \
  X(const char*, ncclGetErrorString, Code)                                       \
  X(Code, ncclGetUniqueId, UniqueId*)                                            \
  X(Code, ncclCommInitRank, Comm*, int, UniqueId, int)                           \
  X(Code, ncclCommDestroy, Comm)                                                 \
  X(Code, ncclCommAbort, Comm)                                                   \
  X(Code, ncclCommGetAsyncError, Comm, Code*)                                    \
  X(Code, ncclGroupStart, void)                                                  \
  X(Code, ncclGroupEnd, void)                                                    \
  X(Code, ncclAllReduce, const void*, void*, size_t, int, int, Comm, Stream)     \
  X(Code, ncclReduceScatter, const void*, void*, size_t, int, int, Comm, Stream) \
  X(Code, ncclSend, const void*, size_t, int, int, Comm, Stream)                 \
  X(Code, ncclRecv, void*, size_t, int, int, Comm, Stream)

struct Functions {
// NOLINTNEXTLINE(bugprone-macro-parentheses): these are parts of a declaration.
#define HEDDLE_DECLARE(result, name, ...) result (*name)(__VA_ARGS__) = nullptr;
  HEDDLE_NCCL_FUNCTIONS(HEDDLE_DECLARE)
#undef HEDDLE_DECLARE
};

}  // namespace heddle::runtime::nccl
