#include "runtime/devices/cuda/cuda_device.h"

#include "core/targets/gpu_target.h"
#include "runtime/devices/cuda/queue.h"

namespace heddle::runtime {
namespace {

class CudaDevice final : public Device {
 public:
  CudaDevice(std::shared_ptr<cuda::Gpu> gpu, GpuArch arch) : gpu_(std::move(gpu)), arch_(arch) {}

  std::string_view driver() const override { return kCudaDriver; }
  int ordinal() const override { return gpu_->ordinal(); }
  std::string target() const override { return std::string(nameOf(arch_)); }
  bool sharesHostMemory() const override { return false; }

  bool holds(const void* address) const override {
    if (address == nullptr) return false;
    // If the driver cannot tell, the copy that follows says so.
    const Result<cuda::Gpu::Place> place = gpu_->locate(address);
    return place.ok() && place->isOnDevice && place->ordinal == gpu_->ordinal();
  }

  Result<Buffer> allocate(size_t bytes) override { return gpu_->allocate(bytes); }
  Result<Buffer> import(Bytes bytes) override { return gpu_->allocate(bytes.size(), bytes.data()); }

  Result<std::unique_ptr<Executable>> load(std::string_view target, Bytes code) override {
    return cuda::CudaExecutable::load(*gpu_, target, code);
  }

  Result<std::unique_ptr<Queue>> createQueue(ThreadPool&) override {
    HEDDLE_ASSIGN(cuda::Owned<cuda::abi::Stream> stream, gpu_->createStream());
    return std::make_unique<cuda::CudaQueue>(gpu_, std::move(stream));
  }

 private:
  std::shared_ptr<cuda::Gpu> gpu_;
  GpuArch arch_;
};

}  // namespace

Result<std::shared_ptr<Device>> openCudaDevice(int ordinal) {
  HEDDLE_ASSIGN(std::shared_ptr<cuda::Gpu> gpu, cuda::Gpu::open(ordinal));
  const Result<GpuArch> arch = bestGpuArchFor(gpu->capabilityMajor(), gpu->capabilityMinor());
  if (!arch.ok()) return arch.status().within(gpu->name());
  return std::make_shared<CudaDevice>(std::move(gpu), *arch);
}

}  // namespace heddle::runtime
