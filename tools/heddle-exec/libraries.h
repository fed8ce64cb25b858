// Decides which native code stands behind each symbol that a program leaves undefined.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/base/bound_function.h"
#include "core/base/status.h"
#include "runtime/plugins/library.h"
#include "runtime/plugins/plugin_set.h"

namespace heddle::exec {

class Libraries {
 public:
  /// Every library that is loaded here takes its place in the shutdown order of `plugins`.
  Libraries(runtime::PluginSet& plugins, BoundFunctions asyncRuntime);

  /// Loads a Heddle plug-in, a library for MLIR's execution engine, or any other one.
  Status load(const std::string& path);

  /// Adds a built-in function.
  void define(const std::string& name, BoundFunction function) { builtins_[name] = function; }

  /// Tries plug-ins, the loaded libraries in order, the built-in functions, this process, what the
  /// loaded libraries depend on, and MLIR's helpers.
  BoundFunction resolve(const std::string& name);

  /// Ends the libraries that bring their own async runtime, which is how their tasks are awaited.
  void finishForeignTasks();

 private:
  struct Foreign {
    void* find(const std::string& name) const;

    runtime::Library library;
    /// If it has init and destroy functions, it offers only what it registered.
    std::optional<std::map<std::string, void*>> registered;
  };

  void* findInLoaded(const std::string& name) const;
  void* findInHelpers(const std::string& name);
  bool hasAsyncRuntime(const std::function<void*(const std::string&)>& find) const;

  runtime::PluginSet& plugins_;
  BoundFunctions asyncRuntime_;
  BoundFunctions builtins_;
  std::vector<Foreign> foreign_;
  std::vector<std::function<void()>> asyncDestroyers_;
  std::optional<std::vector<runtime::Library>> helpers_;
};

}  // namespace heddle::exec
