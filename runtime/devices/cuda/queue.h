// A CUDA stream behind the Queue interface.
#pragma once

#include <memory>
#include <vector>

#include "runtime/devices/cuda/batch.h"

namespace heddle::runtime::cuda {

/// Collects commands until something must wait for them, and issues them as one batch. Copies to
/// and from the host pass through pinned memory at the same places each time, so a whole
/// invocation, with its inputs and outputs, becomes one graph.
class CudaQueue final : public Queue {
 public:
  CudaQueue(std::shared_ptr<Gpu> gpu, Owned<abi::Stream> stream)
      : gpu_(std::move(gpu)), stream_(std::move(stream)) {}
  ~CudaQueue() override;

  Status dispatch(const Dispatch& dispatch) override;
  Status copy(void* to, const void* from, size_t bytes) override;
  Status zero(void* to, size_t bytes) override;
  Result<std::unique_ptr<Event>> record() override;
  Status waitFor(Event& event) override;
  Status finish() override;

  Gpu& gpu() const { return *gpu_; }
  /// Issues what has been collected, so that another library can add its work behind it.
  Result<abi::Stream> stream();

 private:
  struct Download {
    void* to;
    const void* from;
    size_t bytes;
  };

  void beginWork();
  Status flush();
  Status flushIfLong();
  /// Pinned memory for at most `bytes`, and for at least one, until the queue is next finished.
  Result<std::span<std::byte>> stage(size_t bytes);
  Status issueTimed(const ShareObserver& observer);

  std::shared_ptr<Gpu> gpu_;
  Owned<abi::Stream> stream_;
  Batch batch_;
  GraphCache graphs_;
  bool isWorking_ = false;
  Gpu::Retained retained_;
  Buffer scratch_;
  size_t scratchBytes_ = 0;
  Buffer staging_;
  size_t stagingBytes_ = 0;
  size_t stagingUsed_ = 0;
  std::vector<Download> downloads_;
};

}  // namespace heddle::runtime::cuda
