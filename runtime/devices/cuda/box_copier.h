// Copies a strided box of device memory with one kernel.
#pragma once

#include <memory>

#include "core/sharding/layout.h"
#include "runtime/devices/cuda/kernels.h"

namespace heddle::runtime::cuda {

class BoxCopier {
 public:
  static Result<BoxCopier> create(std::shared_ptr<Gpu> gpu);

  /// As copyBox, on `stream`. The GPU's context must be current. If `fromPlace` has no shape, every
  /// element is a copy of the one at `from`.
  Status copy(abi::Stream stream, ShapeView extents, size_t elementBytes, std::byte* to,
              Placed toPlace, const std::byte* from, Placed fromPlace) const;

 private:
  /// In bytes.
  struct Axis {
    uint64_t extent;
    uint64_t toStride;
    uint64_t fromStride;
  };

  /// `axes` are innermost first, and the first of them is contiguous on both sides.
  Status launch(abi::Stream stream, std::span<const Axis> axes, abi::Address to,
                abi::Address from) const;

  std::shared_ptr<Gpu> gpu_;
  std::unique_ptr<Executable> kernels_;
};

}  // namespace heddle::runtime::cuda
