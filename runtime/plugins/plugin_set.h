// Loads plug-ins (core/abi/plugin.h), holds what they register, and ends them in order.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/abi/plugin.h"
#include "core/base/status.h"
#include "runtime/calls/external_call.h"
#include "runtime/devices/device.h"
#include "runtime/plugins/library.h"

namespace heddle::runtime {

/// Resolvers, calls, drivers and devices that come from a set keep it alive. Once nothing more is
/// being added, its const methods may be called from any thread.
class PluginSet : public std::enable_shared_from_this<PluginSet> {
 public:
  /// Told +1 when a plug-in begins work on a thread of its own, and -1 when that ends.
  using WorkObserver = std::function<void(int change)>;

  /// Loads the plug-ins in order. After a failure, the earlier ones are shut down.
  static Result<std::shared_ptr<PluginSet>> load(std::span<const std::string> paths);

  explicit PluginSet(WorkObserver observer = nullptr);
  /// Shuts down, and then closes the libraries, newest first.
  ~PluginSet();

  static bool isPlugin(const Library& library);
  bool contains(const Library& library) const;

  /// Initializes a plug-in, unless the set has it already. A failure leaves the set as it was.
  Status add(Library library);
  /// Gives a library with some other protocol its place in the order. `destroy` may be empty.
  void adopt(Library library, std::function<void()> destroy);

  /// Null if no plug-in registered it.
  void* findSymbol(const std::string& name) const;

  /// For CompileOptions::userOperators.
  std::vector<std::string> operatorNames() const;
  /// Gives null for operators that no plug-in registered.
  CallResolver resolver() const;
  /// The built-in drivers and the registered ones.
  DriverRegistry drivers() const;

  /// Removes the newest callback, for a caller that must run each in some special way.
  std::optional<Task> takeShutdownCallback() { return takeNewestCallback(nullptr); }
  /// Runs the callbacks and destroys the plug-ins, newest first. Their code stays loaded.
  void shutDown();

 private:
  struct Plugin;
  struct Callback {
    const Plugin* owner;
    Task task;
  };

  /// What a plug-in registered under `name` in one of its tables, or null.
  template <typename T>
  const T* find(std::map<std::string, T> Plugin::* table, const std::string& name) const;
  std::optional<Task> takeNewestCallback(const Plugin* owner);

  WorkObserver observer_;
  std::vector<std::unique_ptr<Plugin>> plugins_;

  std::mutex callbacksMutex_;
  std::vector<Callback> callbacks_;
  bool destroying_ = false;
};

}  // namespace heddle::runtime
