// The part of the CUDA driver's binary interface that Heddle uses, so that building needs no
// toolkit. A test checks every value, layout and symbol here against cuda.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace heddle::runtime::cuda::abi {

using Code = int;
using Address = unsigned long long;  // NOLINT(google-runtime-int): the driver's own type.
using Context = struct OpaqueContext*;
using Stream = struct OpaqueStream*;
using Event = struct OpaqueEvent*;
using Module = struct OpaqueModule*;
using Function = struct OpaqueFunction*;
using Graph = struct OpaqueGraph*;
using GraphNode = struct OpaqueGraphNode*;
using GraphExec = struct OpaqueGraphExec*;

// Each name is that of cuda.h in another case: kErrorNoDevice is CUDA_ERROR_NO_DEVICE.
inline constexpr int kSuccess = 0;
inline constexpr int kErrorOutOfMemory = 2;
inline constexpr int kErrorDeinitialized = 4;
inline constexpr int kErrorNoDevice = 100;
inline constexpr int kErrorUnsupportedPtxVersion = 222;
inline constexpr int kErrorNotReady = 600;
inline constexpr int kDeviceAttributeMultiprocessorCount = 16;
inline constexpr int kDeviceAttributeComputeCapabilityMajor = 75;
inline constexpr int kDeviceAttributeComputeCapabilityMinor = 76;
inline constexpr int kPointerAttributeMemoryType = 2;
inline constexpr int kPointerAttributeBufferId = 7;
inline constexpr int kPointerAttributeDeviceOrdinal = 9;
inline constexpr int kMemorytypeDevice = 2;
inline constexpr int kMemorytypeUnified = 4;
inline constexpr int kMemhostallocPortable = 1;
inline constexpr int kStreamNonBlocking = 1;
inline constexpr int kEventDefault = 0;
inline constexpr int kEventDisableTiming = 2;
inline constexpr int kJitErrorLogBuffer = 5;
inline constexpr int kJitErrorLogBufferSizeBytes = 6;
inline constexpr int kFuncAttributeMaxDynamicSharedSizeBytes = 8;
inline constexpr int kLaunchAttributeClusterDimension = 4;
inline constexpr int kLaunchAttributeProgrammaticStreamSerialization = 6;
inline constexpr int kGraphKernelNodePortProgrammatic = 1;
inline constexpr int kGraphDependencyTypeProgrammatic = 1;
inline constexpr int kTensorMapDataTypeUint8 = 0;
inline constexpr int kTensorMapDataTypeUint16 = 1;
inline constexpr int kTensorMapDataTypeUint32 = 2;
inline constexpr int kTensorMapDataTypeInt32 = 3;
inline constexpr int kTensorMapDataTypeUint64 = 4;
inline constexpr int kTensorMapDataTypeInt64 = 5;
inline constexpr int kTensorMapDataTypeFloat16 = 6;
inline constexpr int kTensorMapDataTypeFloat32 = 7;
inline constexpr int kTensorMapDataTypeFloat64 = 8;
inline constexpr int kTensorMapDataTypeBfloat16 = 9;
inline constexpr int kTensorMapInterleaveNone = 0;
inline constexpr int kTensorMapSwizzleNone = 0;
inline constexpr int kTensorMapSwizzle32B = 1;
inline constexpr int kTensorMapSwizzle64B = 2;
inline constexpr int kTensorMapSwizzle128B = 3;
inline constexpr int kTensorMapL2PromotionL2128B = 2;
inline constexpr int kTensorMapFloatOobFillNone = 0;

struct LaunchAttribute {
  int id = 0;
  alignas(8) std::array<unsigned, 16> value = {};
};

struct LaunchConfig {
  std::array<unsigned, 3> grid = {1, 1, 1};
  std::array<unsigned, 3> block = {1, 1, 1};
  unsigned sharedBytes = 0;
  Stream stream = nullptr;
  LaunchAttribute* attributes = nullptr;
  unsigned attributeCount = 0;
};

struct KernelNode {
  Function function = nullptr;
  std::array<unsigned, 3> grid = {1, 1, 1};
  std::array<unsigned, 3> block = {1, 1, 1};
  unsigned sharedBytes = 0;
  void** parameters = nullptr;
  std::array<void*, 3> unused = {};
};

struct CopyNode {
  struct Side {
    std::array<size_t, 4> corner = {};
    int memoryType = kMemorytypeUnified;
    void* host = nullptr;
    Address address = 0;
    std::array<size_t, 4> unused = {};
  };

  Side from;
  Side to;
  std::array<size_t, 3> extent = {};  ///< Bytes, rows and planes.
};

struct FillNode {
  Address address = 0;
  size_t pitch = 0;
  unsigned value = 0;
  unsigned elementBytes = 1;
  size_t width = 0;
  size_t height = 1;
};

struct GraphEdge {
  uint8_t fromPort = 0;
  uint8_t toPort = 0;
  uint8_t type = 0;
  std::array<uint8_t, 5> unused = {};
};

struct alignas(128) TensorMap {
  std::array<uint64_t, 16> opaque;
};

// X(name, suffix of the symbol, parameters...). Every function returns a Code.
#define HEDDLE_CUDA_FUNCTIONS(X)                                                                 \
  X(cuInit, "", unsigned)                                                                        \
  X(cuDriverGetVersion, "", int*)                                                                \
  X(cuGetErrorName, "", Code, const char**)                                                      \
  X(cuGetErrorString, "", Code, const char**)                                                    \
  X(cuDeviceGetCount, "", int*)                                                                  \
  X(cuDeviceGet, "", int*, int)                                                                  \
  X(cuDeviceGetName, "", char*, int, int)                                                        \
  X(cuDeviceGetAttribute, "", int*, int, int)                                                    \
  X(cuDevicePrimaryCtxRetain, "", Context*, int)                                                 \
  X(cuDevicePrimaryCtxRelease, "_v2", int)                                                       \
  X(cuCtxPushCurrent, "_v2", Context)                                                            \
  X(cuCtxPopCurrent, "_v2", Context*)                                                            \
  X(cuMemAlloc, "_v2", Address*, size_t)                                                         \
  X(cuMemFree, "_v2", Address)                                                                   \
  X(cuMemHostAlloc, "", void**, size_t, unsigned)                                                \
  X(cuMemFreeHost, "", void*)                                                                    \
  X(cuPointerGetAttributes, "", unsigned, int*, void**, Address)                                 \
  X(cuMemcpyAsync, "", Address, Address, size_t, Stream)                                         \
  X(cuMemcpyHtoDAsync, "_v2", Address, const void*, size_t, Stream)                              \
  X(cuMemsetD8Async, "", Address, unsigned char, size_t, Stream)                                 \
  X(cuStreamCreate, "", Stream*, unsigned)                                                       \
  X(cuStreamDestroy, "_v2", Stream)                                                              \
  X(cuStreamSynchronize, "", Stream)                                                             \
  X(cuStreamWaitEvent, "", Stream, Event, unsigned)                                              \
  X(cuEventCreate, "", Event*, unsigned)                                                         \
  X(cuEventDestroy, "_v2", Event)                                                                \
  X(cuEventRecord, "", Event, Stream)                                                            \
  X(cuEventSynchronize, "", Event)                                                               \
  X(cuEventQuery, "", Event)                                                                     \
  X(cuEventElapsedTime, "", float*, Event, Event)                                                \
  X(cuModuleLoadDataEx, "", Module*, const void*, unsigned, int*, void**)                        \
  X(cuModuleUnload, "", Module)                                                                  \
  X(cuModuleGetFunction, "", Function*, Module, const char*)                                     \
  X(cuFuncSetAttribute, "", Function, int, int)                                                  \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor, "", int*, Function, int, size_t)                \
  X(cuOccupancyMaxActiveClusters, "", int*, Function, const LaunchConfig*)                       \
  X(cuLaunchKernelEx, "", const LaunchConfig*, Function, void**, void**)                         \
  X(cuGraphCreate, "", Graph*, unsigned)                                                         \
  X(cuGraphAddKernelNode, "_v2", GraphNode*, Graph, const GraphNode*, size_t, const KernelNode*) \
  X(cuGraphAddMemcpyNode, "", GraphNode*, Graph, const GraphNode*, size_t, const CopyNode*,      \
    Context)                                                                                     \
  X(cuGraphAddMemsetNode, "", GraphNode*, Graph, const GraphNode*, size_t, const FillNode*,      \
    Context)                                                                                     \
  X(cuGraphKernelNodeSetAttribute, "", GraphNode, int, const void*)                              \
  X(cuGraphInstantiateWithFlags, "", GraphExec*, Graph, Address)                                 \
  X(cuGraphLaunch, "", GraphExec, Stream)                                                        \
  X(cuGraphDestroy, "", Graph)                                                                   \
  X(cuGraphExecDestroy, "", GraphExec)                                                           \
  X(cuTensorMapEncodeTiled, "", TensorMap*, int, uint32_t, void*, const uint64_t*,               \
    const uint64_t*, const uint32_t*, const uint32_t*, int, int, int, int)

// These are null before CUDA 12.3.
#define HEDDLE_CUDA_NEWER_FUNCTIONS(X)                                                          \
  X(cuGraphAddDependencies, "_v2", Graph, const GraphNode*, const GraphNode*, const GraphEdge*, \
    size_t)

struct Functions {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is a declarator.
#define HEDDLE_DECLARE(name, suffix, ...) Code (*name)(__VA_ARGS__) = nullptr;
  HEDDLE_CUDA_FUNCTIONS(HEDDLE_DECLARE)
  HEDDLE_CUDA_NEWER_FUNCTIONS(HEDDLE_DECLARE)
#undef HEDDLE_DECLARE
};

inline Address addressOf(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
inline std::byte* pointerTo(Address address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace heddle::runtime::cuda::abi
