// PTX that the driver has compiled, and the launch of each kernel in it.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/module/gpu_executable.h"
#include "runtime/devices/cuda/command_writer.h"

namespace heddle::runtime::cuda {

struct Kernel {
  LaunchRecord record;
  abi::Function function = nullptr;
  int64_t residentBlocks = 0;  ///< Of a persistent kernel: how many the GPU runs at once.
  Owned<abi::Module> module;

  Result<uint32_t> blocksFor(int64_t units) const;
  /// What a launch needs in scratch memory, for itself and for its blocks.
  size_t scratchBytes(uint32_t blocks) const;
  Status launch(CommandWriter& writer, uint32_t blocks, std::span<const uint64_t> arguments,
                abi::Address scratch) const;
};

class CudaExecutable final : public Executable {
 public:
  static Result<std::unique_ptr<Executable>> load(Gpu& gpu, std::string_view target, Bytes code);

  uint32_t kernelCount() const override { return kernels_.size(); }
  Arity arity(uint32_t index) const override {
    return {kernels_[index]->record.bindings, kernels_[index]->record.sizes};
  }
  /// It may outlive the executable.
  const std::shared_ptr<const Kernel>& kernel(uint32_t index) const { return kernels_[index]; }

 private:
  std::vector<std::shared_ptr<const Kernel>> kernels_;
};

}  // namespace heddle::runtime::cuda
