// A shared object of kernels, loaded from memory.
#pragma once

#include <memory>
#include <span>

#include "core/abi/kernel.h"
#include "runtime/devices/device.h"

namespace heddle::runtime {

class CpuExecutable final : public Executable {
 public:
  /// If the variable HEDDLE_KERNEL_DIR names a folder, the code is loaded from a file there, which
  /// stays, so that profilers and debuggers find its symbols.
  static Result<std::unique_ptr<Executable>> load(Bytes elf);

  uint32_t kernelCount() const override { return kernels_.size(); }
  Arity arity(uint32_t index) const override {
    return {kernels_[index].binding_count, kernels_[index].size_count};
  }
  const HeddleKernel& kernel(uint32_t index) const { return kernels_[index]; }

 private:
  std::shared_ptr<void> library_;
  std::span<const HeddleKernel> kernels_;
};

}  // namespace heddle::runtime
