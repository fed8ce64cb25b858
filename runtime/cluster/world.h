// This process's place among the ranks of a job: its devices, its threads, and its link to the
// rest.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/base/function_ref.h"
#include "core/base/status.h"
#include "core/sharding/mesh.h"
#include "runtime/devices/device.h"

namespace heddle::runtime {

class DeviceThreads;
class PluginSet;
class Messenger;

struct WorldOptions {
  /// For all of this process's devices together, counting the caller; 0 for its share of the cores.
  /// More than there are cores would only get in each other's way, and count as that many.
  int threads = 1;
  /// 0 spreads the devices of the first mesh that is placed evenly over the ranks.
  int32_t devicesPerRank = 0;
  /// The longest that a wait for another rank may last with no word from any.
  double timeoutSeconds = 60;
  /// The driver that runs the kernels of CPU meshes, which may be a plug-in's.
  std::string cpuDriver = "cpu";
};

/// Where a device is. Each number is hwloc's logical index on that host, or -1 if it is not known.
struct Location {
  int32_t rank = -1;
  std::string host;
  int32_t package = -1;
  int32_t numaNode = -1;
  int32_t core = -1;  ///< The first of those that the device's threads run on.
  int32_t gpu = -1;

  bool operator==(const Location&) const = default;
};

/// Long-lived, and shared by any number of meshes and instances. For one thread at a time,
/// but that instances with no mesh may be made and run at once.
/// Ranks make their worlds in the same order, and those that a call involves make it in the same
/// order too.
class World {
 public:
  /// `plugins` may be null. If one of them registered a topology, devices have locations.
  static Result<std::shared_ptr<World>> create(const WorldOptions& options,
                                               std::shared_ptr<const PluginSet> plugins = nullptr);
  ~World();

  /// Meets the other ranks, if a plug-in registered a network. Until then, this is the only one.
  /// Once, and before any mesh is placed.
  Status join();

  /// The same ranks and devices, for instances that talk to no other rank. They may be made and run
  /// while those of this world are, and are cancelled apart from them.
  std::shared_ptr<World> sideWorld();

  /// Null if it was given none.
  const std::shared_ptr<const PluginSet>& plugins() const;
  int32_t rank() const;
  int32_t rankCount() const;
  int threadCount() const;
  /// For instances that are made from now on.
  void setThreadCount(int threads);

  /// The same mesh, with the devices that this rank owns as its local ones.
  Result<Mesh> place(const Mesh& mesh);
  /// The owner of a device of a mesh that has been placed.
  int32_t rankOf(int32_t id) const;
  /// A local device of a placed mesh. All CPU devices are one object.
  Result<std::shared_ptr<Device>> device(const std::string& driver, int32_t id);
  /// The device to load a mesh's modules on: its first local one, or any of its driver.
  Result<std::shared_ptr<Device>> deviceFor(const Mesh& placed);

  /// For any device of a placed mesh, local or not.
  Location locate(const Mesh& placed, int32_t id) const;
  /// The ids of the devices at a location. Its fields that are -1 or empty match everything.
  std::vector<int32_t> devicesAt(const Mesh& placed, const Location& where) const;

  struct Outgoing {
    int32_t rank;
    Bytes bytes;
  };
  struct Incoming {
    int32_t rank;
    std::span<std::byte> bytes;
  };
  /// Moves host memory between ranks. Between two ranks, sends and receives pair up in order. Only
  /// the ranks that are named take part, and this rank may be among them. Like the four below, it
  /// is a round of the messenger, and so not for use during a run. `pause` is called each time that
  /// it has looked for a message in vain.
  Status exchange(
      std::span<const Outgoing> sends, std::span<const Incoming> receives,
      FunctionRef<void()> pause = [] {});
  /// These four involve every rank.
  Result<std::vector<std::string>> allGather(std::string_view text);
  /// Fails unless all give the same text. `what` is a plural, such as "meshes".
  Status expectSame(std::string_view what, std::string_view text);
  /// Gives every rank a failure if any brings one.
  Status agree(const Status& status);
  Status barrier() { return agree({}); }
  /// As agree(), among the ranks that own a device of a placed mesh. It also fails if they bring
  /// different fingerprints.
  Status agreeOn(const Mesh& placed, uint64_t fingerprint, const Status& status = {});

  /// Safe in any thread: ends a wait for other ranks, or a run, that is going on now.
  void cancel();

  // For the VM and the transports.
  Messenger& messenger();
  /// The threads, divided among this many devices. The same object until their number is set.
  std::shared_ptr<DeviceThreads> threadsFor(size_t devices);

 private:
  struct State;
  explicit World(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
  std::unique_ptr<Messenger> sideMessenger_;  ///< Of a side world. It has no network.
};

}  // namespace heddle::runtime
