#include "runtime/devices/cuda/queue.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/base/align.h"
#include "core/base/clock.h"
#include "core/types/shape.h"

namespace heddle::runtime::cuda {
namespace {

constexpr size_t kLeastStagingBytes = size_t{64} << 10;
/// Pinned memory is taken from the whole machine. More than this goes through it in pieces.
constexpr size_t kMostStagingBytes = size_t{128} << 20;
constexpr size_t kStagingAlignment = 256;
constexpr size_t kMostCommands = 4096;

class CudaEvent final : public Event {
 public:
  CudaEvent(std::shared_ptr<Gpu> gpu, Owned<abi::Event> event)
      : gpu_(std::move(gpu)), event_(std::move(event)) {}

  abi::Event handle() const { return event_.get(); }
  Status wait() override {
    return gpu_->inContext([&] { return HEDDLE_CUDA(*gpu_, cuEventSynchronize, handle()); });
  }

 private:
  std::shared_ptr<Gpu> gpu_;
  Owned<abi::Event> event_;
};

}  // namespace

CudaQueue::~CudaQueue() {
  // Nobody waits for these, and their memory may be gone.
  downloads_.clear();
  gpu_->warn([&] { return finish(); });
}

Status CudaQueue::dispatch(const Dispatch& dispatch) {
  if (dispatch.units <= 0) return {};
  const auto& kernel =
      static_cast<const CudaExecutable*>(dispatch.executable)->kernel(dispatch.kernel);
  HEDDLE_ASSIGN(const uint32_t blocks, kernel->blocksFor(dispatch.units));
  const size_t scratchBytes = kernel->scratchBytes(blocks);
  if (scratchBytes > scratchBytes_) {
    HEDDLE_ASSIGN(scratch_, gpu_->allocate(scratchBytes));
    scratchBytes_ = scratchBytes;
  }
  if (dispatch.observer != nullptr) HEDDLE_TRY(flush());
  beginWork();
  batch_.addLaunch(kernel, blocks, dispatch, scratchBytes != 0 ? scratch_.get() : nullptr);
  if (dispatch.observer == nullptr) return flushIfLong();
  return issueTimed(*dispatch.observer).within("kernel " + kernel->record.name);
}

Status CudaQueue::copy(void* to, const void* from, size_t bytes) {
  if (bytes == 0 || to == from) return {};
  HEDDLE_ASSIGN(const Gpu::Place target, gpu_->locate(to));
  HEDDLE_ASSIGN(const Gpu::Place source, gpu_->locate(from));
  if (!target.isOnDevice && !source.isOnDevice) {
    std::memcpy(to, from, bytes);
    return {};
  }
  if (target.isOnDevice && source.isOnDevice) {
    beginWork();
    batch_.addCopy(to, target.allocation, from, source.allocation, bytes);
    return flushIfLong();
  }
  for (size_t done = 0; done < bytes;) {
    HEDDLE_ASSIGN(const std::span<std::byte> pinned, stage(bytes - done));
    std::byte* const toPiece = static_cast<std::byte*>(to) + done;
    const std::byte* const fromPiece = static_cast<const std::byte*>(from) + done;
    beginWork();
    if (target.isOnDevice) {
      std::memcpy(pinned.data(), fromPiece, pinned.size());
      batch_.addCopy(toPiece, target.allocation, pinned.data(), 0, pinned.size());
    } else {
      batch_.addCopy(pinned.data(), 0, fromPiece, source.allocation, pinned.size());
      downloads_.push_back({toPiece, pinned.data(), pinned.size()});
    }
    done += pinned.size();
  }
  return flushIfLong();
}

Status CudaQueue::zero(void* to, size_t bytes) {
  if (bytes == 0) return {};
  HEDDLE_ASSIGN(const Gpu::Place target, gpu_->locate(to));
  if (!target.isOnDevice) {
    std::memset(to, 0, bytes);
    return {};
  }
  beginWork();
  batch_.addZero(to, target.allocation, bytes);
  return flushIfLong();
}

Result<std::unique_ptr<Event>> CudaQueue::record() {
  HEDDLE_TRY(flush());
  HEDDLE_ASSIGN(Owned<abi::Event> event, gpu_->createEvent(abi::kEventDisableTiming));
  HEDDLE_TRY(gpu_->inContext(
      [&] { return HEDDLE_CUDA(*gpu_, cuEventRecord, event.get(), stream_.get()); }));
  return std::make_unique<CudaEvent>(gpu_, std::move(event));
}

Status CudaQueue::waitFor(Event& event) {
  HEDDLE_ASSIGN(const abi::Stream waiter, stream());
  const abi::Event handle = static_cast<CudaEvent&>(event).handle();
  return gpu_->inContext([&] { return HEDDLE_CUDA(*gpu_, cuStreamWaitEvent, waiter, handle, 0); });
}

Status CudaQueue::finish() {
  if (!isWorking_) return {};
  const Status flushed = flush();
  const Status waited =
      gpu_->inContext([&] { return HEDDLE_CUDA(*gpu_, cuStreamSynchronize, stream_.get()); });
  if (flushed.ok() && waited.ok()) {
    for (const auto& [to, from, bytes] : downloads_) std::memcpy(to, from, bytes);
  }
  downloads_.clear();
  stagingUsed_ = 0;
  isWorking_ = false;
  gpu_->endWork(retained_);
  return flushed.ok() ? waited : flushed;
}

Result<abi::Stream> CudaQueue::stream() {
  beginWork();
  HEDDLE_TRY(flush());
  return stream_.get();
}

void CudaQueue::beginWork() {
  if (!std::exchange(isWorking_, true)) gpu_->beginWork(retained_);
}

Status CudaQueue::flush() {
  if (batch_.size() == 0) return {};
  const Status status =
      gpu_->inContext([&] { return graphs_.issue(*gpu_, stream_.get(), batch_); });
  batch_.clear();
  return status;
}

Status CudaQueue::flushIfLong() { return batch_.size() < kMostCommands ? Status() : flush(); }

Result<std::span<std::byte>> CudaQueue::stage(size_t bytes) {
  bytes = std::min(bytes, kMostStagingBytes);
  if (const size_t wanted = stagingUsed_ + bytes; wanted > stagingBytes_) {
    HEDDLE_TRY(finish());
    if (stagingBytes_ < kMostStagingBytes) {
      const size_t larger =
          std::clamp(std::bit_ceil(wanted), kLeastStagingBytes, kMostStagingBytes);
      graphs_.clear();
      HEDDLE_ASSIGN(staging_, gpu_->allocatePinned(larger));
      stagingBytes_ = larger;
    }
  }
  const std::span piece(staging_.get() + stagingUsed_, bytes);
  stagingUsed_ += alignUp(bytes, kStagingAlignment);
  return piece;
}

Status CudaQueue::issueTimed(const ShareObserver& observer) {
  const Batch launch = std::exchange(batch_, {});
  HEDDLE_ASSIGN(const Owned<abi::Event> before, gpu_->createEvent(abi::kEventDefault));
  HEDDLE_ASSIGN(const Owned<abi::Event> after, gpu_->createEvent(abi::kEventDefault));
  float milliseconds = 0;
  HEDDLE_TRY(gpu_->inContext([&]() -> Status {
    HEDDLE_TRY(HEDDLE_CUDA(*gpu_, cuEventRecord, before.get(), stream_.get()));
    StreamWriter writer(*gpu_, stream_.get());
    HEDDLE_TRY(launch.write(writer));
    HEDDLE_TRY(HEDDLE_CUDA(*gpu_, cuEventRecord, after.get(), stream_.get()));
    HEDDLE_TRY(HEDDLE_CUDA(*gpu_, cuEventSynchronize, after.get()));
    return HEDDLE_CUDA(*gpu_, cuEventElapsedTime, &milliseconds, before.get(), after.get());
  }));
  const int64_t end = nowNanos();
  observer(0, end - static_cast<int64_t>(milliseconds * 1e6), end);
  return {};
}

}  // namespace heddle::runtime::cuda
