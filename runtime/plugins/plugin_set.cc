#include "runtime/plugins/plugin_set.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "runtime/plugins/adapters.h"

namespace heddle::runtime {
namespace {

constexpr const char* kVersionSymbol = "heddle_plugin_abi_version";
constexpr const char* kInitSymbol = "heddle_plugin_init";
constexpr const char* kDestroySymbol = "heddle_plugin_destroy";

bool isComplete(void* address) { return address != nullptr; }

bool isComplete(const HeddleOperator& op) { return op.invoke != nullptr; }

bool isComplete(const HeddleDriver& d) {
  return d.executable_kind && d.open && d.close && d.allocate && d.release && d.load && d.unload &&
         d.describe_kernel && d.create_queue && d.destroy_queue && d.dispatch && d.copy && d.zero &&
         d.finish;
}

}  // namespace

/// A library and its host table, through which the table's functions find the rest.
struct PluginSet::Plugin : HeddleHost {
  Plugin(PluginSet& set, Library library)
      : HeddleHost{sizeof(HeddleHost), registerSymbol, registerOperator, registerDriver,
                   onShutdown,         changeWork<1>,  changeWork<-1>},
        set(set),
        library(std::move(library)) {}

  static Plugin& of(HeddleHost* host) { return *static_cast<Plugin*>(host); }

  static HeddleError registerSymbol(HeddleHost* host, const char* name, void* address) {
    return of(host).insert(&Plugin::symbols, "symbol", name, address);
  }

  static HeddleError registerOperator(HeddleHost* host, const HeddleOperator* op) {
    Plugin& self = of(host);
    if (op == nullptr || op->size < sizeof(*op)) return self.refuse("an operator lacks its size");
    HeddleOperator copy = *op;
    copy.name = self.keep(op->name);
    return self.insert(&Plugin::operators, "operator", copy.name, copy);
  }

  static HeddleError registerDriver(HeddleHost* host, const HeddleDriver* driver) {
    Plugin& self = of(host);
    if (driver == nullptr || driver->size < sizeof(*driver)) {
      return self.refuse("a driver lacks its size");
    }
    HeddleDriver copy = *driver;
    copy.name = self.keep(driver->name);
    copy.executable_kind = self.keep(driver->executable_kind);
    if (copy.name != nullptr && std::ranges::count(DriverRegistry().names(), copy.name) > 0) {
      return self.refuse(fmt::format("driver '{}' is built in", copy.name));
    }
    return self.insert(&Plugin::drivers, "driver", copy.name, copy);
  }

  static HeddleError onShutdown(HeddleHost* host, void (*callback)(void*), void* argument) {
    if (callback == nullptr) return "the shutdown callback is null";
    PluginSet& set = of(host).set;
    const std::lock_guard lock(set.callbacksMutex_);
    if (set.destroying_) return "the shutdown callbacks have already run";
    set.callbacks_.push_back({&of(host), {callback, argument}});
    return nullptr;
  }

  template <int kChange>
  static void changeWork(HeddleHost* host) {
    if (const WorkObserver& observer = of(host).set.observer_) observer(kChange);
  }

  template <typename T>
  HeddleError insert(std::map<std::string, T> Plugin::* table, const char* kind, const char* name,
                     const T& value) {
    if (!initializing) return kTooLate;
    if (name == nullptr || *name == '\0') return refuse(fmt::format("{} has no name", kind));
    if (!isComplete(value)) return refuse(fmt::format("{} '{}' has a null function", kind, name));
    for (const std::unique_ptr<Plugin>& other : set.plugins_) {
      if (!((*other).*table).contains(name)) continue;
      return refuse(
          fmt::format("{} '{}' is already registered by '{}'", kind, name, other->library.path()));
    }
    if (!(this->*table).emplace(name, value).second) {
      return refuse(fmt::format("{} '{}' is registered twice", kind, name));
    }
    return nullptr;
  }

  HeddleError refuse(const std::string& reason) {
    if (!initializing) return kTooLate;
    const char* message = keep(reason.c_str());
    if (firstRefusal == nullptr) firstRefusal = message;
    return message;
  }

  const char* keep(const char* text) {
    return initializing && text != nullptr ? strings.emplace_back(text).c_str() : nullptr;
  }

  static constexpr HeddleError kTooLate = "registration is only possible in heddle_plugin_init";

  PluginSet& set;
  Library library;
  std::function<void()> destroy;
  std::map<std::string, void*> symbols;
  std::map<std::string, HeddleOperator> operators;
  std::map<std::string, HeddleDriver> drivers;
  std::deque<std::string> strings;
  HeddleError firstRefusal = nullptr;
  bool initializing = false;
};

Result<std::shared_ptr<PluginSet>> PluginSet::load(std::span<const std::string> paths) {
  auto set = std::make_shared<PluginSet>();
  for (const std::string& path : paths) {
    HEDDLE_ASSIGN(Library library, Library::open(path));
    HEDDLE_TRY(set->add(std::move(library)));
  }
  return set;
}

PluginSet::PluginSet(WorkObserver observer) : observer_(std::move(observer)) {}

PluginSet::~PluginSet() {
  shutDown();
  while (!plugins_.empty()) plugins_.pop_back();
}

bool PluginSet::isPlugin(const Library& library) { return library.find(kInitSymbol) != nullptr; }

bool PluginSet::contains(const Library& library) const {
  return std::ranges::any_of(plugins_, [&](auto& other) { return other->library.sameAs(library); });
}

Status PluginSet::add(Library library) {
  if (contains(library)) return {};
  const std::string subject = fmt::format("plug-in '{}'", library.path());
  const auto* version = static_cast<const uint32_t*>(library.find(kVersionSymbol));
  if (version != nullptr && *version != HEDDLE_PLUGIN_ABI_VERSION) {
    return unsupported("{} has ABI version {}, but this Heddle needs version {}", subject, *version,
                       HEDDLE_PLUGIN_ABI_VERSION);
  }
  for (const char* symbol : {kInitSymbol, kDestroySymbol, kVersionSymbol}) {
    if (!library.find(symbol)) return invalidArgument("{} does not export {}", subject, symbol);
  }
  auto* init = reinterpret_cast<decltype(&heddle_plugin_init)>(library.find(kInitSymbol));
  auto* destroy = reinterpret_cast<decltype(&heddle_plugin_destroy)>(library.find(kDestroySymbol));

  auto plugin = std::make_unique<Plugin>(*this, std::move(library));
  void* state = nullptr;
  plugin->initializing = true;
  const HeddleError error = init(plugin.get(), &state);
  plugin->initializing = false;
  if (error == nullptr && plugin->firstRefusal == nullptr) {
    plugin->destroy = [destroy, state] { destroy(state); };
    plugins_.push_back(std::move(plugin));
    return {};
  }

  Status status =
      invalidArgument("{}: {}", subject, plugin->firstRefusal ? plugin->firstRefusal : error);
  // A plug-in that overlooked a refusal believes that it is running, so it gets a proper end.
  const bool running = error == nullptr;
  while (const std::optional<Task> callback = takeNewestCallback(plugin.get())) {
    if (running) callback->function(callback->argument);
  }
  if (running) destroy(state);
  while (takeNewestCallback(plugin.get())) continue;
  return status;
}

void PluginSet::adopt(Library library, std::function<void()> destroy) {
  plugins_.push_back(std::make_unique<Plugin>(*this, std::move(library)));
  plugins_.back()->destroy = std::move(destroy);
}

template <typename T>
const T* PluginSet::find(std::map<std::string, T> Plugin::* table, const std::string& name) const {
  for (const std::unique_ptr<Plugin>& plugin : plugins_) {
    const std::map<std::string, T>& entries = (*plugin).*table;
    if (const auto entry = entries.find(name); entry != entries.end()) return &entry->second;
  }
  return nullptr;
}

void* PluginSet::findSymbol(const std::string& name) const {
  void* const* address = find(&Plugin::symbols, name);
  return address != nullptr ? *address : nullptr;
}

std::vector<std::string> PluginSet::operatorNames() const {
  std::vector<std::string> names;
  for (const std::unique_ptr<Plugin>& plugin : plugins_) {
    for (const auto& [name, op] : plugin->operators) names.push_back(name);
  }
  return names;
}

CallResolver PluginSet::resolver() const {
  return
      [self = shared_from_this()](const CallSite& site) -> Result<std::unique_ptr<ExternalCall>> {
        const HeddleOperator* op = self->find(&Plugin::operators, site.name);
        if (op == nullptr) return std::unique_ptr<ExternalCall>();
        return createPluginCall(self, *op, site);
      };
}

DriverRegistry PluginSet::drivers() const {
  DriverRegistry registry;
  for (const std::unique_ptr<Plugin>& plugin : plugins_) {
    for (const auto& entry : plugin->drivers) {
      // It cannot fail, since registration refused every name that was taken.
      (void)registry.add(entry.first, [self = shared_from_this(), driver = &entry.second] {
        return openPluginDevice(self, *driver);
      });
    }
  }
  return registry;
}

std::optional<Task> PluginSet::takeNewestCallback(const Plugin* owner) {
  const std::lock_guard lock(callbacksMutex_);
  for (auto it = callbacks_.end(); it != callbacks_.begin();) {
    const Callback callback = *--it;
    if (owner != nullptr && callback.owner != owner) continue;
    callbacks_.erase(it);
    return callback.task;
  }
  return std::nullopt;
}

void PluginSet::shutDown() {
  for (bool closed = false; !closed;) {
    while (const std::optional<Task> callback = takeShutdownCallback()) {
      callback->function(callback->argument);
    }
    const std::lock_guard lock(callbacksMutex_);
    closed = destroying_ = callbacks_.empty();
  }
  for (auto plugin = plugins_.rbegin(); plugin != plugins_.rend(); ++plugin) {
    if (const std::function<void()> destroy = std::exchange((*plugin)->destroy, nullptr)) destroy();
  }
}

}  // namespace heddle::runtime
