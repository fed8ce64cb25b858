// Exchanges through host memory: directly between threads, and by the messenger between ranks.
#pragma once

#include <memory>
#include <span>

#include "runtime/cluster/world.h"
#include "runtime/collectives/transport.h"

namespace heddle::runtime {

/// It carries every site on every driver; the memory of a device that the host cannot reach is
/// staged. The arguments outlive it. Exchanges with other ranks happen within a round of the
/// messenger.
std::unique_ptr<Transport> openHostTransport(World& world, std::span<const Mesh> placed,
                                             std::span<const CollectiveSite> sites);

}  // namespace heddle::runtime
