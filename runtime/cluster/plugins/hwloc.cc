// The plug-in that describes the machine, through hwloc.
#include <hwloc.h>

#include <memory>
#include <vector>

#include "core/abi/cluster.h"

namespace {

struct Machine {
  HeddleTopology table;
  std::vector<HeddleProcessor> processors;
};

int32_t indexOfCovering(hwloc_topology_t topology, hwloc_obj_type_t type, hwloc_obj_t processor) {
  hwloc_obj_t object =
      hwloc_get_next_obj_covering_cpuset_by_type(topology, processor->cpuset, type, nullptr);
  return object != nullptr ? static_cast<int32_t>(object->logical_index) : -1;
}

HeddleError discover(std::vector<HeddleProcessor>& processors) {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return "hwloc cannot start";
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology,
                                                                          hwloc_topology_destroy);
  // Its x86 back end would move this thread from core to core. And a logical index counts only what
  // the topology holds, so ranks in different cpusets agree on it only if that is the whole host.
  constexpr auto kFlags =
      HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING | HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED;
  if (hwloc_topology_set_flags(topology, kFlags) != 0 || hwloc_topology_load(topology) != 0)
    return "hwloc cannot read the topology";
  const std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> allowed(hwloc_bitmap_alloc_full(),
                                                                          hwloc_bitmap_free);
  if (hwloc_get_cpubind(topology, allowed.get(), HWLOC_CPUBIND_THREAD) != 0) {
    hwloc_bitmap_fill(allowed.get());
  }
  hwloc_bitmap_and(allowed.get(), allowed.get(), hwloc_topology_get_allowed_cpuset(topology));
  for (hwloc_obj_t unit = nullptr; (unit = hwloc_get_next_obj_inside_cpuset_by_type(
                                        topology, allowed.get(), HWLOC_OBJ_PU, unit));) {
    processors.push_back({static_cast<int32_t>(unit->os_index),
                          indexOfCovering(topology, HWLOC_OBJ_PACKAGE, unit),
                          indexOfCovering(topology, HWLOC_OBJ_NUMANODE, unit),
                          indexOfCovering(topology, HWLOC_OBJ_CORE, unit)});
  }
  return nullptr;
}

HeddleError listProcessors(void* data, const HeddleProcessor** processors, size_t* count) {
  std::vector<HeddleProcessor>& found = static_cast<Machine*>(data)->processors;
  const HeddleError error = found.empty() ? discover(found) : nullptr;
  *processors = found.data();
  *count = found.size();
  return error;
}

}  // namespace

const uint32_t heddle_plugin_abi_version = HEDDLE_PLUGIN_ABI_VERSION;

HeddleError heddle_plugin_init(HeddleHost* host, void** state) {
  auto machine = std::make_unique<Machine>();
  machine->table = {sizeof(HeddleTopology), machine.get(), listProcessors};
  const HeddleError error = host->register_symbol(host, HEDDLE_TOPOLOGY_SYMBOL, &machine->table);
  if (error == nullptr) *state = machine.release();
  return error;
}

void heddle_plugin_destroy(void* state) { delete static_cast<Machine*>(state); }
