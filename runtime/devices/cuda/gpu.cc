#include "runtime/devices/cuda/gpu.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdio>

namespace heddle::runtime::cuda {
namespace {

/// The first with tensor maps, as major * 1000 + minor * 10.
constexpr int kOldestDriver = 12000;

template <typename... Args>
Status noGpu(fmt::format_string<Args...> format, Args&&... args) {
  return failure(StatusCode::kUnavailable, format, std::forward<Args>(args)...)
      .within("cannot use a GPU");
}

/// Faults in kernels have these numbers, and spoil the context for good.
bool isFatal(abi::Code code) {
  constexpr int kFirstFault = 700;
  constexpr int kLastFault = 721;
  constexpr int kLaunchOutOfResources = 701;
  return code == abi::kErrorDeinitialized ||
         (code >= kFirstFault && code <= kLastFault && code != kLaunchOutOfResources);
}

/// Gives the first symbol that `library` lacks, or null.
const char* resolve(void* library, abi::Functions& api) {
  const char* missing = nullptr;
  const auto find = [&]<typename Function>(Function& function, const char* symbol) {
    function = reinterpret_cast<Function>(::dlsym(library, symbol));
    if (function == nullptr && missing == nullptr) missing = symbol;
  };
#define HEDDLE_RESOLVE(name, suffix, ...) find(api.name, #name suffix);
  HEDDLE_CUDA_FUNCTIONS(HEDDLE_RESOLVE)
  const char* needed = missing;
  HEDDLE_CUDA_NEWER_FUNCTIONS(HEDDLE_RESOLVE)
#undef HEDDLE_RESOLVE
  return needed;
}

}  // namespace

Result<std::shared_ptr<Gpu>> Gpu::open(int ordinal) {
  // The driver starts threads that outlive its contexts, so it is never unmapped.
  void* library = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == nullptr) return noGpu("the NVIDIA driver is not installed ({})", ::dlerror());
  auto gpu = std::make_shared<Gpu>();
  gpu->library_.reset(library, ::dlclose);
  gpu->ordinal_ = ordinal;
  if (const char* missing = resolve(library, gpu->api_)) {
    return noGpu("the NVIDIA driver lacks {}: Heddle needs one for CUDA {} or later", missing,
                 kOldestDriver / 1000);
  }
  HEDDLE_TRY(gpu->initialize());
  return gpu;
}

Status Gpu::initialize() {
  int count = 0;
  if (const abi::Code code = api_.cuInit(0); code != abi::kErrorNoDevice) {
    HEDDLE_TRY(check("cuInit", code).within("cannot use a GPU"));
    HEDDLE_TRY(HEDDLE_CUDA(*this, cuDeviceGetCount, &count));
  }
  if (count == 0) return noGpu("the NVIDIA driver finds no GPU");
  if (ordinal_ >= count) {
    return noGpu("there is no GPU {}: the NVIDIA driver finds only {}", ordinal_, count);
  }
  HEDDLE_TRY(HEDDLE_CUDA(*this, cuDriverGetVersion, &driverVersion_));
  if (driverVersion_ < kOldestDriver) {
    return noGpu("the NVIDIA driver is for CUDA {}, and Heddle needs {} or later",
                 driverVersion_ / 1000, kOldestDriver / 1000);
  }
  HEDDLE_TRY(HEDDLE_CUDA(*this, cuDeviceGet, &device_, ordinal_));
  std::array<char, 256> name = {};
  HEDDLE_TRY(HEDDLE_CUDA(*this, cuDeviceGetName, name.data(), name.size() - 1, device_));
  name_ = name.data();
  for (const auto& [value, attribute] :
       {std::pair{&major_, abi::kDeviceAttributeComputeCapabilityMajor},
        {&minor_, abi::kDeviceAttributeComputeCapabilityMinor},
        {&multiprocessors_, abi::kDeviceAttributeMultiprocessorCount}}) {
    HEDDLE_TRY(HEDDLE_CUDA(*this, cuDeviceGetAttribute, value, attribute, device_));
  }
  // The primary context is the one that CUDA's runtime uses, so other libraries' memory is ours.
  HEDDLE_TRY(HEDDLE_CUDA(*this, cuDevicePrimaryCtxRetain, &context_, device_));
  return inContext(
      [&] { return HEDDLE_CUDA(*this, cuStreamCreate, &setupStream_, abi::kStreamNonBlocking); });
}

Gpu::~Gpu() {
  if (setupStream_ != nullptr) {
    warn([&] {
      return inContext([&] { return HEDDLE_CUDA(*this, cuStreamDestroy, setupStream_); });
    });
  }
  if (context_ != nullptr) {
    warn([&] { return HEDDLE_CUDA(*this, cuDevicePrimaryCtxRelease, device_); });
  }
}

Status Gpu::check(const char* function, abi::Code code) const {
  if (code == abi::kSuccess) return {};
  if (isFatal(code)) isLost_ = true;
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (api_.cuGetErrorName(code, &name) != abi::kSuccess ||
      api_.cuGetErrorString(code, &meaning) != abi::kSuccess) {
    return failure(StatusCode::kUnavailable, "GPU {}: {} failed with code {}", ordinal_, function,
                   code);
  }
  return failure(StatusCode::kUnavailable, "GPU {}: {} failed: {} ({})", ordinal_, function,
                 meaning, name);
}

void Gpu::warn(FunctionRef<Status()> work) const {
  const Status status = work();
  if (status.ok() || isLost_) return;
  const std::string_view message = status.message();
  std::fprintf(stderr, "heddle: warning: %.*s\n", static_cast<int>(message.size()), message.data());
}

Status Gpu::inContext(FunctionRef<Status()> work) const {
  HEDDLE_TRY(HEDDLE_CUDA(*this, cuCtxPushCurrent, context_));
  const Status status = work();
  abi::Context popped = nullptr;
  const Status restored = HEDDLE_CUDA(*this, cuCtxPopCurrent, &popped);
  return status.ok() ? restored : status;
}

Result<Owned<abi::Stream>> Gpu::createStream() {
  abi::Stream stream = nullptr;
  HEDDLE_TRY(inContext(
      [&] { return HEDDLE_CUDA(*this, cuStreamCreate, &stream, abi::kStreamNonBlocking); }));
  return own(stream, "cuStreamDestroy", api_.cuStreamDestroy);
}

Result<Owned<abi::Event>> Gpu::createEvent(int flags) {
  abi::Event event = nullptr;
  HEDDLE_TRY(inContext([&] { return HEDDLE_CUDA(*this, cuEventCreate, &event, flags); }));
  return own(event, "cuEventDestroy", api_.cuEventDestroy);
}

Result<Buffer> Gpu::allocate(size_t bytes, const void* contents) {
  Buffer memory;
  HEDDLE_TRY(inContext([&]() -> Status {
    abi::Address address = 0;
    const abi::Code code = bytes > PTRDIFF_MAX
                               ? abi::kErrorOutOfMemory
                               : api_.cuMemAlloc(&address, std::max<size_t>(bytes, 1));
    if (code == abi::kErrorOutOfMemory) {
      return failure(StatusCode::kUnavailable, "GPU {} is out of memory: cannot allocate {} bytes",
                     ordinal_, bytes);
    }
    HEDDLE_TRY(check("cuMemAlloc", code));
    memory = Buffer(abi::pointerTo(address), [self = shared_from_this(), address](std::byte*) {
      self->warn(
          [&] { return self->inContext([&] { return HEDDLE_CUDA(*self, cuMemFree, address); }); });
    });
    if (bytes == 0) return {};
    HEDDLE_TRY(contents != nullptr
                   ? HEDDLE_CUDA(*this, cuMemcpyHtoDAsync, address, contents, bytes, setupStream_)
                   : HEDDLE_CUDA(*this, cuMemsetD8Async, address, 0, bytes, setupStream_));
    return HEDDLE_CUDA(*this, cuStreamSynchronize, setupStream_);
  }));
  std::byte* data = memory.get();
  return Buffer(data, [this, memory = std::move(memory)](std::byte*) mutable {
    release(std::exchange(memory, nullptr));
  });
}

Result<Buffer> Gpu::allocatePinned(size_t bytes) {
  void* memory = nullptr;
  HEDDLE_TRY(inContext([&] {
    return HEDDLE_CUDA(*this, cuMemHostAlloc, &memory, bytes, abi::kMemhostallocPortable);
  }));
  return Buffer(own(memory, "cuMemFreeHost", api_.cuMemFreeHost), static_cast<std::byte*>(memory));
}

Result<Gpu::Place> Gpu::locate(const void* address) const {
  Place place;
  unsigned type = 0;
  std::array attributes = {abi::kPointerAttributeMemoryType, abi::kPointerAttributeDeviceOrdinal,
                           abi::kPointerAttributeBufferId};
  std::array<void*, 3> values = {&type, &place.ordinal, &place.allocation};
  // It leaves zeros for memory that it does not know.
  HEDDLE_TRY(inContext([&] {
    return HEDDLE_CUDA(*this, cuPointerGetAttributes, attributes.size(), attributes.data(),
                       values.data(), abi::addressOf(address));
  }));
  place.isOnDevice = type == abi::kMemorytypeDevice;
  return place;
}

void Gpu::beginWork(Retained& retained) {
  const std::lock_guard lock(mutex_);
  working_.push_back(&retained);
}

void Gpu::endWork(Retained& retained) {
  {
    const std::lock_guard lock(mutex_);
    std::erase(working_, &retained);
  }
  retained.clear();
}

void Gpu::release(const Buffer& memory) {
  const std::lock_guard lock(mutex_);
  for (Retained* retained : working_) retained->push_back(memory);
}

}  // namespace heddle::runtime::cuda
