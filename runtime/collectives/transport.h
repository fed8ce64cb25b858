// What the VM needs to communicate. Shared memory, MPI and NCCL sit behind it.
#pragma once

#include <cstdint>
#include <memory>

#include "core/base/status.h"
#include "runtime/collectives/exchange_plan.h"
#include "runtime/devices/device.h"

namespace heddle::runtime {

/// One run of a collective site on one device. The plan and the memory last until it is done.
struct Exchange {
  uint32_t site = 0;  ///< Among Program::collectives.
  const ExchangePlan* plan = nullptr;
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
};

/// One device's end of a transport. For one thread at a time. No method waits for another device:
/// the same thread may have to run that one next.
class Endpoint {
 public:
  virtual ~Endpoint() = default;

  /// The exchange comes after all work that is in the device's queue.
  virtual Status start(const Exchange& exchange) = 0;
  /// Whether work that enters the queue from now on comes after the site's exchange. If not, the
  /// VM suspends this device, and asks again later.
  virtual Result<bool> poll(uint32_t site) = 0;
  /// Advances the exchanges that have started. The VM calls it whenever this device is suspended,
  /// and between kernels, so that communication overlaps them.
  virtual Status progress() { return {}; }
};

/// The communication of one instance. Its endpoints may run on different threads.
class Transport {
 public:
  virtual ~Transport() = default;

  /// Called once for each local device, before any exchange. `mesh` indexes Program::meshes. The
  /// device and the queue outlive the endpoint, as does this transport.
  virtual Result<std::unique_ptr<Endpoint>> connect(uint32_t mesh, int32_t position, Device& device,
                                                    Queue& queue) = 0;
  /// Drops every exchange that a failed run left unfinished, so that the next run works. Every
  /// rank calls it, while no device is running, and before it waits for the queues.
  virtual void abandon() = 0;
};

}  // namespace heddle::runtime
