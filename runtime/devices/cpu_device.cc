#include "runtime/devices/cpu_device.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "core/base/align.h"
#include "core/base/clock.h"
#include "core/targets/cpu_target.h"
#include "core/types/shape.h"
#include "runtime/devices/cpu_executable.h"

namespace heddle::runtime {
namespace {

/// A kernel that overcommits would grant more, and then kill the program when it is used.
uint64_t machineMemory() {
  struct sysinfo machine = {};
  if (::sysinfo(&machine) != 0) return PTRDIFF_MAX;
  return (uint64_t{machine.totalram} + machine.totalswap) * machine.mem_unit;
}

Result<Buffer> allocateHost(size_t bytes) {
  constexpr size_t kMapFrom = size_t{128} << 10;
  constexpr size_t kHugePage = size_t{2} << 20;
  if (bytes < kMapFrom) {
    const size_t size = alignUp(std::max<size_t>(bytes, 1), HEDDLE_KERNEL_ALIGNMENT);
    if (void* memory = std::aligned_alloc(HEDDLE_KERNEL_ALIGNMENT, size)) {
      return Buffer(static_cast<std::byte*>(std::memset(memory, 0, size)), std::free);
    }
  } else if (bytes <= machineMemory()) {
    // Huge pages save TLB misses and page faults, and keep cache sets evenly used. They back the
    // end of the buffer only if it fills half of one.
    const size_t hugeBytes = (bytes + kHugePage / 2) / kHugePage * kHugePage;
    const size_t alignment = hugeBytes != 0 ? kHugePage : 1;
    const size_t size = std::max(bytes, hugeBytes) + alignment - 1;
    void* memory =
        ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory != MAP_FAILED) {
      const auto address = reinterpret_cast<uintptr_t>(memory);
      std::byte* start = static_cast<std::byte*>(memory) + (alignUp(address, alignment) - address);
      if (hugeBytes != 0) ::madvise(start, hugeBytes, MADV_HUGEPAGE);
      return Buffer(start, [memory, size](std::byte*) { ::munmap(memory, size); });
    }
  }
  return failure(StatusCode::kUnavailable, "out of memory: cannot allocate {} bytes", bytes);
}

/// While it lives, this thread treats denormal numbers as zero, as XNNPACK's do. Some CPUs take a
/// hundred times longer over them.
class DenormalsFlushed {
 public:
  DenormalsFlushed() : previous_(read()) { write(previous_ | kFlush); }
  DenormalsFlushed(const DenormalsFlushed&) = delete;
  ~DenormalsFlushed() { write(previous_); }

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kFlush = 0x8040;  // MXCSR.FTZ and DAZ
  static uint64_t read() { return __builtin_ia32_stmxcsr(); }
  static void write(uint64_t control) { __builtin_ia32_ldmxcsr(control); }
#else
  static constexpr uint64_t kFlush = 1 << 24;  // FPCR.FZ
  static uint64_t read() {
    uint64_t control = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return control;
  }
  static void write(uint64_t control) { __asm__ volatile("msr fpcr, %0" : : "r"(control)); }
#endif

  uint64_t previous_;
};

class CpuQueue final : public Queue {
 public:
  explicit CpuQueue(ThreadPool& pool) : pool_(pool) {}

  Status dispatch(const Dispatch& dispatch) override {
    const HeddleKernel& kernel =
        static_cast<const CpuExecutable*>(dispatch.executable)->kernel(dispatch.kernel);
    if (kernel.scratch_bytes > scratchStride_) HEDDLE_TRY(growScratch(kernel.scratch_bytes));
    if (!callerMode_) callerMode_.emplace();
    // By value, so that a worker finds all that it needs in one cache line.
    const auto run = [function = kernel.function, bindings = dispatch.bindings,
                      sizes = dispatch.sizes, observer = dispatch.observer,
                      scratch = scratch_.get(),
                      stride = scratchStride_](int64_t begin, int64_t end, int thread) {
      std::optional<DenormalsFlushed> workerMode;
      if (thread != 0) workerMode.emplace();
      const int64_t start = observer != nullptr ? nowNanos() : 0;
      function(bindings, sizes, begin, end, scratch + thread * stride);
      if (observer != nullptr) (*observer)(thread, start, nowNanos());
    };
    pool_.parallelFor(dispatch.units, dispatch.cost, run);
    return {};
  }

  Status copy(void* to, const void* from, size_t bytes) override {
    if (to == from) return {};
    inPages(bytes, [&](size_t offset, size_t count) {
      std::memcpy(static_cast<std::byte*>(to) + offset,
                  static_cast<const std::byte*>(from) + offset, count);
    });
    return {};
  }

  Status zero(void* to, size_t bytes) override {
    inPages(bytes, [&](size_t offset, size_t count) {
      std::memset(static_cast<std::byte*>(to) + offset, 0, count);
    });
    return {};
  }

  Result<std::unique_ptr<Event>> record() override { return std::make_unique<ReachedEvent>(); }
  Status waitFor(Event& event) override { return event.wait(); }

  Status finish() override {
    callerMode_.reset();
    return {};
  }

 private:
  static constexpr uint64_t kPage = 4096;

  /// Shares a pass over memory among the threads.
  void inPages(size_t bytes, FunctionRef<void(size_t offset, size_t count)> pass) {
    constexpr size_t kBytesPerNanosecond = 64;
    pool_.parallelFor(alignUp(bytes, kPage) / kPage, bytes / kBytesPerNanosecond,
                      [&](int64_t begin, int64_t end, int) {
                        pass(begin * kPage, std::min<size_t>(end * kPage, bytes) - begin * kPage);
                      });
  }

  Status growScratch(uint64_t bytes) {
    // Whole pages, so that one core's prefetcher stays out of another's scratch.
    if (bytes > static_cast<uint64_t>(PTRDIFF_MAX / pool_.threadCount())) {
      return failure(StatusCode::kUnavailable, "a kernel needs {} bytes of scratch", bytes);
    }
    HEDDLE_ASSIGN(scratch_, allocateHost(alignUp(bytes, kPage) * pool_.threadCount()));
    scratchStride_ = alignUp(bytes, kPage);
    return {};
  }

  ThreadPool& pool_;
  Buffer scratch_;
  size_t scratchStride_ = 0;
  /// Switching modes costs as much as a small kernel, so it lasts until finish().
  std::optional<DenormalsFlushed> callerMode_;
};

class CpuDevice final : public Device {
 public:
  std::string_view driver() const override { return "cpu"; }

  Result<Buffer> allocate(size_t bytes) override { return allocateHost(bytes); }

  Result<Buffer> import(Bytes bytes) override {
    return Buffer(Buffer(), const_cast<std::byte*>(bytes.data()));
  }

  Result<std::unique_ptr<Executable>> load(std::string_view target, Bytes code) override {
    const Result<CpuTarget> parsed = parseCpuTarget(target);
    if (!parsed.ok()) return unsupported("{}", parsed.status().message());
    HEDDLE_TRY(checkHostRuns(*parsed));
    return CpuExecutable::load(code);
  }

  Result<std::unique_ptr<Queue>> createQueue(ThreadPool& pool) override {
    return std::make_unique<CpuQueue>(pool);
  }
};

}  // namespace

std::shared_ptr<Device> openCpuDevice() { return std::make_shared<CpuDevice>(); }

}  // namespace heddle::runtime
