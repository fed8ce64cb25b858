// The driver's calls for devices, contexts and memory.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tests/emulator/driver.h"
#include "tests/emulator/extensions.h"

namespace heddle::emulator {
namespace {

constexpr uint64_t kDeviceBytes = uint64_t{16} << 30;

thread_local std::vector<Context*> contextStack;

struct CodeText {
  Code code;
  const char* name;
  const char* meaning;
};

constexpr CodeText kCodeTexts[] = {
    {Code::kSuccess, "CUDA_SUCCESS", "no error"},
    {Code::kInvalidValue, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {Code::kOutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {Code::kNotInitialized, "CUDA_ERROR_NOT_INITIALIZED", "the driver is not initialized"},
    {Code::kNoDevice, "CUDA_ERROR_NO_DEVICE", "there is no device"},
    {Code::kInvalidDevice, "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"},
    {Code::kInvalidContext, "CUDA_ERROR_INVALID_CONTEXT", "invalid context"},
    {Code::kNoBinaryForGpu, "CUDA_ERROR_NO_BINARY_FOR_GPU", "the code is for another device"},
    {Code::kInvalidPtx, "CUDA_ERROR_INVALID_PTX", "the PTX was refused"},
    {Code::kInvalidHandle, "CUDA_ERROR_INVALID_HANDLE", "invalid handle"},
    {Code::kIllegalState, "CUDA_ERROR_ILLEGAL_STATE", "not possible in the present state"},
    {Code::kNotFound, "CUDA_ERROR_NOT_FOUND", "there is no symbol of that name"},
    {Code::kNotReady, "CUDA_ERROR_NOT_READY", "the work is not complete"},
    {Code::kIllegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS", "an access was out of bounds"},
    {Code::kLaunchOutOfResources, "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", "the block is too large"},
    {Code::kLaunchTimeout, "CUDA_ERROR_LAUNCH_TIMEOUT", "the work would never end"},
    {Code::kIllegalInstruction, "CUDA_ERROR_ILLEGAL_INSTRUCTION", "an instruction was misused"},
    {Code::kMisalignedAddress, "CUDA_ERROR_MISALIGNED_ADDRESS", "misaligned address"},
    {Code::kLaunchFailed, "CUDA_ERROR_LAUNCH_FAILED", "a kernel failed"},
    {Code::kNotSupported, "CUDA_ERROR_NOT_SUPPORTED", "not supported"},
    {Code::kCaptureUnsupported, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "not during a capture"},
    {Code::kCaptureInvalidated, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", "the capture has failed"},
    {Code::kCaptureUnjoined, "CUDA_ERROR_STREAM_CAPTURE_UNJOINED", "a stream was not joined"},
    {Code::kCaptureIsolation, "CUDA_ERROR_STREAM_CAPTURE_ISOLATION",
     "it waits outside its capture"},
    {Code::kCapturedEvent, "CUDA_ERROR_CAPTURED_EVENT", "the event belongs to a capture"},
    {Code::kInvalidClusterSize, "CUDA_ERROR_INVALID_CLUSTER_SIZE", "invalid cluster size"}};

Code describe(Code code, const char* CodeText::* field, const char** text) {
  const CodeText* found = std::ranges::find(kCodeTexts, code, &CodeText::code);
  *text = found == std::end(kCodeTexts) ? nullptr : found->*field;
  return *text ? Code::kSuccess : Code::kInvalidValue;
}

int attributeOf(int attribute, Target target) {
  switch (attribute) {
    case 1:
      return 1024;  // Threads in a block.
    case 10:
      return 32;  // Threads in a warp.
    case 16:
      return static_cast<int>(processorCount());
    case 75:
      return target.version / 10;
    case 76:
      return target.version % 10;
    case 97:
      return static_cast<int>(sharedBytesPerBlock(target));
    default:
      fail(Code::kInvalidValue, "device attribute {} is not emulated", attribute);
  }
}

/// Where either side of a copy lies on the host.
std::byte* bytesOf(Driver& d, uint64_t address, size_t size, bool mustBePinned) {
  if (!mustBePinned && !Memory::isDeviceAddress(address))
    return reinterpret_cast<std::byte*>(address);
  return d.memory.at(address, size, Memory::kAnyDevice);
}

void moveBytes(Driver& d, uint64_t to, bool toPageable, uint64_t from, const std::byte* source,
               size_t size) {
  std::memmove(bytesOf(d, to, size, !toPageable), source, size);
  if (Memory::isDeviceAddress(to) != Memory::isDeviceAddress(from)) {
    d.counts[Memory::isDeviceAddress(to) ? "bytes to device" : "bytes to host"] += size;
  } else if (Memory::isDeviceAddress(to)) {
    d.counts["bytes moved"] += 2 * size;
  }
}

Work fillWork(Driver& d, uint64_t address, unsigned char value, size_t size) {
  return [=, &d] {
    std::memset(bytesOf(d, address, size, true), value, size);
    return true;
  };
}

Code copyBytes(uint64_t to, uint64_t from, size_t size, Stream* handle) {
  return call([&](Driver& d) {
    d.current();
    Stream& stream = d.stream(handle);
    if (size == 0) return;
    auto isPageable = [&](uint64_t address) {
      return !Memory::isDeviceAddress(address) &&
             !d.memory.isPinned(reinterpret_cast<void*>(address));
    };
    bool fromPageable = isPageable(from), toPageable = isPageable(to);
    if (fromPageable || toPageable) d.forbidDuringCapture("a copy with pageable memory");
    const std::byte* source = nullptr;
    try {
      bytesOf(d, to, size, !toPageable);
      source = bytesOf(d, from, size, !fromPageable);
    } catch (Fault& fault) {
      fault.code = Code::kInvalidValue;
      throw;
    }
    // The driver is done with pageable memory when it returns.
    std::vector<std::byte> staged(source, source + (fromPageable ? size : 0));
    stream.enqueue([=, &d, staged = std::move(staged)] {
      moveBytes(d, to, toPageable, from,
                fromPageable ? staged.data() : bytesOf(d, from, size, true), size);
      return true;
    });
    if (!toPageable) return;
    ++d.counts["waits"];
    d.synchronize(stream, stream.enqueued());
    d.current();
  });
}

/// Freeing waits for the device. A context that has failed has nothing left to wait for.
void prepareToFree(Driver& d) {
  d.forbidDuringCapture("freeing memory");
  for (int device = 0; device < d.devices; ++device) d.synchronize(d.contexts[device]);
}

}  // namespace

Driver& driver() {
  // It outlives the destructors of static objects, which may still call the driver.
  static Driver& instance = *new Driver;
  return instance;
}

Code call(const std::function<void(Driver&)>& body) {
  Driver& d = driver();
  std::lock_guard lock(d.mutex);
  try {
    if (d.devices == 0) fail(Code::kNotInitialized, "cuInit has not succeeded");
    body(d);
    return Code::kSuccess;
  } catch (const Fault& fault) {
    if (!fault.message.empty()) std::fprintf(stderr, "emulator: %s\n", fault.message.c_str());
    return fault.code;
  }
}

uint64_t setting(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  if (!text || !*text) return otherwise;
  char* end = nullptr;
  uint64_t value = std::strtoull(text, &end, 10);
  if (*end || *text == '-')
    fail(Code::kInvalidValue, "{} is '{}', which is not a count", name, text);
  return value;
}

std::optional<Target> namedTarget() {
  const char* name = std::getenv("HEDDLE_TARGET");
  return name ? targetNamed(name) : std::nullopt;
}

uint32_t processorCount() { return std::clamp<uint64_t>(setting("CUDA_EMULATOR_SMS", 4), 1, 1024); }

uint32_t sharedBytesPerBlock(Target target) { return (target.version >= 90 ? 227 : 163) * 1024; }

Target Driver::target() const { return namedTarget().value_or(loadedTarget); }

Context& Driver::context(int device) {
  if (device < 0 || device >= devices) fail(Code::kInvalidDevice, "there is no device {}", device);
  return contexts[device];
}

Context& Driver::current() {
  if (contextStack.empty() || contextStack.back()->references == 0) {
    fail(Code::kInvalidContext, "this thread has no current context");
  }
  if (contextStack.back()->failure != Code::kSuccess) throw Fault{contextStack.back()->failure};
  return *contextStack.back();
}

HEDDLE_DRIVER_CALL cuInit(unsigned) {
  std::lock_guard lock(driver().mutex);
  try {
    uint64_t devices = std::min<uint64_t>(setting("CUDA_EMULATOR_DEVICES", 2), kMaxDevices);
    if (devices == 0) return Code::kNoDevice;
    driver().devices = std::max(driver().devices, static_cast<int>(devices));
  } catch (const Fault& fault) {
    std::fprintf(stderr, "emulator: %s\n", fault.message.c_str());
    return fault.code;
  }
  for (int device = 0; device < kMaxDevices; ++device) driver().contexts[device].device = device;
  return Code::kSuccess;
}

HEDDLE_DRIVER_CALL cuDriverGetVersion(int* version) {
  *version = 13000;
  return Code::kSuccess;
}

HEDDLE_DRIVER_CALL cuGetErrorName(Code code, const char** text) {
  return describe(code, &CodeText::name, text);
}

HEDDLE_DRIVER_CALL cuGetErrorString(Code code, const char** text) {
  return describe(code, &CodeText::meaning, text);
}

HEDDLE_DRIVER_CALL cuDeviceGetCount(int* count) {
  return call([&](Driver& d) { *count = d.devices; });
}

HEDDLE_DRIVER_CALL cuDeviceGet(int* device, int ordinal) {
  return call([&](Driver& d) { *device = d.context(ordinal).device; });
}

HEDDLE_DRIVER_CALL cuDeviceGetName(char* name, int length, int device) {
  return call([&](Driver& d) {
    d.context(device);
    std::snprintf(name, length, "Heddle emulator");
  });
}

HEDDLE_DRIVER_CALL cuDeviceGetAttribute(int* value, int attribute, int device) {
  return call([&](Driver& d) {
    d.context(device);
    *value = attributeOf(attribute, d.target());
  });
}

HEDDLE_DRIVER_CALL cuDevicePrimaryCtxRetain(Context** context, int device) {
  return call([&](Driver& d) {
    *context = &d.context(device);
    ++(*context)->references;
  });
}

HEDDLE_DRIVER_CALL cuDevicePrimaryCtxRelease_v2(int device) {
  return call([&](Driver& d) {
    Context& context = d.context(device);
    if (context.references == 0) fail(Code::kInvalidContext, "the context was not retained");
    if (--context.references > 0) return;
    d.synchronize(context);
    context.failure = Code::kSuccess;
  });
}

HEDDLE_DRIVER_CALL cuCtxPushCurrent_v2(Context* context) {
  return call([&](Driver& d) {
    if (context < d.contexts || context >= d.contexts + d.devices) {
      fail(Code::kInvalidContext, "that is not a context");
    }
    contextStack.push_back(context);
  });
}

HEDDLE_DRIVER_CALL cuCtxPopCurrent_v2(Context** context) {
  return call([&](Driver&) {
    if (contextStack.empty()) fail(Code::kInvalidContext, "this thread has no current context");
    if (context) *context = contextStack.back();
    contextStack.pop_back();
  });
}

HEDDLE_DRIVER_CALL cuCtxGetDevice(int* device) {
  return call([&](Driver& d) { *device = d.current().device; });
}

HEDDLE_DRIVER_CALL cuCtxSynchronize() {
  return call([&](Driver& d) {
    d.forbidDuringCapture("synchronizing a context");
    d.synchronize(d.current());
    d.current();
  });
}

HEDDLE_DRIVER_CALL cuMemAlloc_v2(uint64_t* address, size_t size) {
  return call([&](Driver& d) {
    int device = d.current().device;
    d.forbidDuringCapture("allocating memory");
    if (size == 0) fail(Code::kInvalidValue, "an allocation of no bytes");
    if (size > kDeviceBytes - d.memory.bytesInUse(device)) throw Fault{Code::kOutOfMemory};
    *address = d.memory.allocate(device, size);
    ++d.counts["allocations"];
  });
}

HEDDLE_DRIVER_CALL cuMemFree_v2(uint64_t address) {
  return call([&](Driver& d) {
    prepareToFree(d);
    d.memory.free(address);
  });
}

HEDDLE_DRIVER_CALL cuMemHostAlloc(void** data, size_t size, unsigned) {
  return call([&](Driver& d) {
    constexpr size_t kPage = 4096;
    d.current();
    d.forbidDuringCapture("allocating memory");
    *data = size <= kDeviceBytes ? std::aligned_alloc(kPage, (size / kPage + 1) * kPage) : nullptr;
    if (!*data) throw Fault{Code::kOutOfMemory};
    poison(*data, size);
    d.memory.pin(*data, size);
    ++d.counts["allocations"];
  });
}

HEDDLE_DRIVER_CALL cuMemFreeHost(void* data) {
  return call([&](Driver& d) {
    prepareToFree(d);
    d.memory.unpin(data);
    std::free(data);
  });
}

HEDDLE_DRIVER_CALL cuPointerGetAttributes(unsigned count, const int* attributes, void** values,
                                          uint64_t address) {
  return call([&](Driver& d) {
    constexpr int kMemoryType = 2, kBufferId = 7, kDeviceOrdinal = 9;
    std::optional<Memory::Owner> owner = d.memory.ownerOf(address);
    bool pinned = d.memory.isPinned(reinterpret_cast<void*>(address));
    for (unsigned i = 0; i < count; ++i) {
      if (attributes[i] == kMemoryType) {
        *static_cast<unsigned*>(values[i]) = owner ? 2 : pinned;
      } else if (attributes[i] == kBufferId) {
        *static_cast<uint64_t*>(values[i]) = owner ? owner->serial : 0;
      } else if (attributes[i] == kDeviceOrdinal) {
        *static_cast<int*>(values[i]) = owner ? owner->device : 0;
      } else {
        fail(Code::kInvalidValue, "pointer attribute {} is not emulated", attributes[i]);
      }
    }
  });
}

HEDDLE_DRIVER_CALL cuMemcpyAsync(uint64_t to, uint64_t from, size_t size, Stream* stream) {
  return copyBytes(to, from, size, stream);
}

HEDDLE_DRIVER_CALL cuMemcpyHtoDAsync_v2(uint64_t to, const void* from, size_t size,
                                        Stream* stream) {
  return copyBytes(to, reinterpret_cast<uint64_t>(from), size, stream);
}

HEDDLE_DRIVER_CALL cuMemsetD8Async(uint64_t address, unsigned char value, size_t size,
                                   Stream* stream) {
  return call([&](Driver& d) {
    d.current();
    if (size == 0) return;
    d.stream(stream).enqueue(fillWork(d, address, value, size));
  });
}

struct CopyNode {
  struct Side {
    bool isPlain() const {
      constexpr int kUnified = 4;
      return corner == std::array<size_t, 4>{} && memoryType == kUnified;
    }

    std::array<size_t, 4> corner;
    int memoryType;
    void* host;
    uint64_t address;
    std::array<size_t, 4> arrayAndPitches;
  } from, to;
  size_t bytes, rows, planes;
};

HEDDLE_DRIVER_CALL cuGraphAddMemcpyNode(Node** node, Graph* graph, const Node** follows,
                                        size_t count, const CopyNode* copy, Context* context) {
  return call([&](Driver& d) {
    if (context != &d.current() || !copy->from.isPlain() || !copy->to.isPlain() ||
        copy->bytes == 0 || copy->rows != 1 || copy->planes != 1) {
      fail(Code::kInvalidValue, "only a copy of one row, in the current context, is emulated");
    }
    const Work work = [&d, to = copy->to.address, from = copy->from.address, size = copy->bytes] {
      moveBytes(d, to, false, from, bytesOf(d, from, size, true), size);
      return true;
    };
    *node = addNode(graph, follows, count, {[work](const Node&) -> const Work& { return work; }});
  });
}

struct FillNode {
  uint64_t address;
  size_t pitch;
  unsigned value, elementBytes;
  size_t width, rows;
};

HEDDLE_DRIVER_CALL cuGraphAddMemsetNode(Node** node, Graph* graph, const Node** follows,
                                        size_t count, const FillNode* fill, Context* context) {
  return call([&](Driver& d) {
    if (context != &d.current() || fill->elementBytes != 1 || fill->width == 0 || fill->rows != 1)
      fail(Code::kInvalidValue,
           "only a fill of one row of bytes, in the current context, is emulated");
    *node = addNode(graph, follows, count, {[&d, fill = *fill](const Node&) {
                      return fillWork(d, fill.address, fill.value, fill.width);
                    }});
  });
}

}  // namespace heddle::emulator

uint64_t emulatorCount(const char* what) {
  heddle::emulator::Driver& d = heddle::emulator::driver();
  std::lock_guard lock(d.mutex);
  return d.counts[what];
}

std::byte* emulatorBytes(const void* address, size_t size, int device) {
  return heddle::emulator::driver().memory.at(reinterpret_cast<uint64_t>(address), size, device);
}

void emulatorFail(const char* message) {
  throw heddle::emulator::Fault{heddle::emulator::Code::kLaunchFailed, message};
}
