// What a module is asked to be, and so what a cache knows it by.
#pragma once

#include "api/base/options.h"
#include "api/base/trace.h"

namespace heddle::loader {

/// What to compile a model for.
struct LoadRequest {
  const Options& options;
  std::vector<ShapeOverride> shapes;
  std::vector<std::string> userOperators;
  bool preserveAllTensors = false;
  Trace* trace = nullptr;
  /// Replaces the options' mesh. The module holds only its local devices' constants.
  std::optional<Mesh> placedMesh;
  // See CompileOptions for these.
  std::vector<std::string> caches;
  std::string decode;
  std::vector<int64_t> batches;
};

/// The part of a request that follows from the options alone.
inline CompileOptions compileOptionsOf(const Options& options) {
  return {.target = options.target,
          .exact = options.exact,
          .precision = options.precision,
          .optimize = options.optimize,
          .tuning = options.tune,
          .mesh = options.mesh ? options.mesh->str() : "",
          .shards = options.shards,
          .strictSharding = options.strictSharding,
          .microBatches = options.microBatches,
          .deviceMemory = options.deviceMemory};
}

}  // namespace heddle::loader
