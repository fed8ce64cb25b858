#include "core/request/module_options.h"

namespace heddle {

std::vector<std::string> recordOf(const CompileOptions& options) {
  std::vector<std::string> record;
  const auto add = [&](std::string_view name, const auto& value) {
    record.push_back(fmt::format("{}={}", name, value));
  };
  add("optimize", options.optimize ? 1 : 0);
  add("precision", nameOf(options.precision));
  if (options.exact) add("exact", 1);
  if (!options.tuning.empty()) add("tune", options.tuning);
  if (options.preserveAllTensors) add("preserve-all-tensors", 1);
  for (const std::string& name : options.userOperators) add("custom-op", name);
  for (const std::string& shard : options.shards) add("shard", shard);
  if (options.mesh.empty()) return record;
  if (options.strictSharding) add("strict-sharding", 1);
  if (options.microBatches != 0) add("micro-batches", options.microBatches);
  if (options.deviceMemory != 0) add("device-memory", options.deviceMemory >> 20);
  return record;
}

}  // namespace heddle
