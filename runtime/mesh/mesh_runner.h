// A process's devices for one module, and the scheduler that runs them. For this folder's own use.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/cluster/world.h"
#include "runtime/mesh/shared_calls.h"
#include "runtime/vm/vm.h"

namespace heddle::runtime {

class MeshRunner {
 public:
  struct LocalDevice {
    uint32_t mesh = 0;
    int32_t position = 0;
    size_t local = 0;  ///< Among its mesh's local positions.
    std::unique_ptr<Vm> vm;
  };

  static Result<std::unique_ptr<MeshRunner>> create(std::shared_ptr<World> world,
                                                    std::shared_ptr<const Module> module,
                                                    const CallResolver& resolver);

  World& world() const { return *world_; }
  const Module& module() const { return *module_; }
  /// Placed. A module with no mesh has one of one device.
  std::span<const Mesh> meshes() const { return meshes_; }
  std::span<const LocalDevice> devices() const { return devices_; }
  std::span<const LocalDevice> devicesOn(const Mesh& mesh) const;
  /// The other ranks that own a device of the meshes.
  std::span<const int32_t> partners() const { return partners_; }
  /// Equal on ranks whose programs can talk to each other.
  uint64_t fingerprint() const { return fingerprint_; }

  /// Stops at the first device that fails.
  Status resize(size_t entry, std::span<const Shape> inputShapes);
  /// Runs every local device to its end, within a round of the world's messenger. Gives the first
  /// failure that is not a cancellation, if there is one.
  Status run(size_t entry);

 private:
  /// The lane that has a device during a run.
  struct alignas(128) Claim {
    std::atomic<size_t> lane;
    bool isDone = false;
  };

  Status connect(const CallResolver& resolver);
  Status openTransports();
  void runLane(size_t lane, size_t end);
  size_t claim(size_t lane, size_t begin, size_t end);
  void fail(const Status& status, const LocalDevice* device = nullptr);

  // Each member may use those above it.
  std::shared_ptr<World> world_;
  std::shared_ptr<const Module> module_;
  std::vector<Mesh> meshes_;
  std::vector<int32_t> partners_;
  uint64_t fingerprint_ = 0;
  std::shared_ptr<DeviceThreads> threads_;
  bool usesLanes_ = false;
  std::vector<std::unique_ptr<Transport>> transports_;
  std::vector<Transport*> transportOfSite_;
  SharedCalls calls_;
  std::vector<LocalDevice> devices_;
  /// For each entry point, that of its last run on all local devices together.
  std::vector<int64_t> costs_;

  std::vector<Claim> claims_;
  alignas(128) std::atomic<size_t> unfinished_ = 0;
  std::mutex failureMutex_;
  Status failure_;
};

}  // namespace heddle::runtime
