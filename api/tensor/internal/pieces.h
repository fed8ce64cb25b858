// Making and reading the blocks of a placed tensor on the host.
#pragma once

#include <vector>

#include "api/tensor/internal/state.h"

namespace heddle::tensor::internal {

/// Writes the local device's `region` of a tensor to the corner of a block in host memory.
using BlockWriter = FunctionRef<Status(size_t local, const Region& region, std::byte* block)>;

/// One block for each local device. If `replicasAgree`, only the first of them is written, and CPUs
/// share it.
Result<std::vector<runtime::Buffer>> makeBlocks(const Spec& spec, bool replicasAgree,
                                                BlockWriter write);

/// The leading `extents` of a block.
Array blockView(const Spec& spec, const runtime::Buffer& block, const Shape& extents);

Layout withoutSum(const Layout& layout);

}  // namespace heddle::tensor::internal
