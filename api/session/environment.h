// Where sessions run: the options, the threads, the device or mesh, and the trace.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "api/loader/model.h"
#include "runtime/cluster/world.h"

namespace heddle {

/// Copies share their threads and their trace.
struct Environment {
  loader::Options options;
  std::shared_ptr<runtime::World> world;
  std::shared_ptr<runtime::Device> device;  ///< That modules are loaded on.
  std::optional<Mesh> mesh;                 ///< Placed. It replaces that of the options.
  std::shared_ptr<loader::Trace> trace;     ///< May be null.
  uint64_t entropy = 0;                     ///< The same on every rank; see builtinCalls.

  /// Loads the plug-ins and opens the device, or if the options or a module name a mesh, joins the
  /// other ranks. `threads` counts unless the options set them. One that will only compile needs
  /// neither a GPU nor other ranks.
  static Result<Environment> open(loader::Model& model, loader::Options options, int threads,
                                  bool willRun = true);

  /// Runs `work` as a span of the trace, which is complete on disk afterwards.
  Status traced(std::string_view name, FunctionRef<Status()> work) const;
};

}  // namespace heddle
