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

using BoxFiller = FunctionRef<Status(const Box& box, std::span<std::byte> elements)>;

/// generate(), for a source that every process has. If its `history` tells it from any other
/// (`isExact`), the replicas need no comparison of their own.
Tensor generateFrom(uint64_t history, bool isExact, const flat::Type& type, const Layout& layout,
                    BoxFiller fill);

/// Whether several devices hold the same piece.
bool hasReplicas(const Layout& layout);
/// What the processes of a mesh make of a failure to agree on the data that they give it.
Status differentReplicas(const Status& disagreement);

/// The leading `extents` of a block.
Array blockView(const Spec& spec, const runtime::Buffer& block, const Shape& extents);

Layout withoutSum(const Layout& layout);

}  // namespace heddle::tensor::internal
