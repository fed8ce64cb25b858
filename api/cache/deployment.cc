#include "api/cache/deployment.h"

#include <fmt/format.h>

#include <algorithm>

#include "api/cache/module_cache.h"

namespace heddle::loader {

Digest deploymentKey(const Digest& content, const LoadRequest& request) {
  // Only what differs from its default is listed, so that a new option leaves old keys as they are.
  const Options& options = request.options;
  std::vector<std::string> settings;
  if (options.wantsGpu()) settings.emplace_back("cuda");
  if (options.exact) settings.emplace_back("exact");
  if (!options.optimize) settings.emplace_back("plain");
  if (options.precision != Precision::kF32) settings.emplace_back(nameOf(options.precision));
  if (options.mesh) settings.push_back("mesh " + options.mesh->str());
  if (options.strictSharding) settings.emplace_back("strict");
  if (request.preserveAllTensors) settings.emplace_back("all tensors");
  for (const std::string& shard : options.shards) settings.push_back("shard " + shard);
  for (const std::string& name : request.userOperators) settings.push_back("operator " + name);
  for (const auto& [subgraph, tensor, shape] : request.shapes)
    settings.push_back(fmt::format("shape {} {} {}", subgraph, tensor, fmt::join(shape, " ")));
  std::ranges::sort(settings);
  Hasher hasher;
  hasher.addField(content.hex());
  for (const std::string& setting : settings) hasher.addField(setting);
  return hasher.digest();
}

Status deploy(const Digest& content, const LoadRequest& request, Bytes module) {
  return ModuleCache::deploy(request.options.cacheDir, deploymentKey(content, request), module);
}

Result<Descriptor> findDeployed(const Digest& content, const LoadRequest& request) {
  const std::string& folder = request.options.cacheDir;
  Result<Descriptor> found = ModuleCache::findDeployed(folder, deploymentKey(content, request));
  if (found.ok() || request.options.optimize) return found;
  // The first release stored both under one name.
  Options optimized = request.options;
  optimized.optimize = true;
  return ModuleCache::findDeployed(
      folder, deploymentKey(content, {optimized, request.shapes, request.userOperators,
                                      request.preserveAllTensors}));
}

}  // namespace heddle::loader
