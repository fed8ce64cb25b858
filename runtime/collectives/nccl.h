// Exchanges between the GPUs of one mesh, through NCCL. It opens libnccl.so.2 at run time.
#pragma once

#include <memory>
#include <span>

#include "runtime/cluster/world.h"
#include "runtime/collectives/transport.h"

namespace heddle::runtime {

/// False for a site that joins two meshes, or has a reduction that NCCL lacks or defines otherwise:
/// of 16-bit integers, and the minimum and maximum of floats, where it drops NaN.
bool ncclCarries(const CollectiveSite& site);

/// Its endpoints all run on one thread, on queues of the CUDA driver. `world` must outlive it.
/// Fails with kUnavailable if NCCL is not installed.
Result<std::unique_ptr<Transport>> openNcclTransport(World& world, std::span<const Mesh> placed,
                                                     std::span<const CollectiveSite> sites);

}  // namespace heddle::runtime
