#include "tools/heddle-exec/libraries.h"

#include <dlfcn.h>

#include <algorithm>
#include <utility>

#include "compiler/jit/upstream_library.h"

namespace heddle::exec {

using runtime::Library;

Libraries::Libraries(runtime::PluginSet& plugins, BoundFunctions asyncRuntime)
    : plugins_(plugins), asyncRuntime_(std::move(asyncRuntime)) {}

Status Libraries::load(const std::string& path) {
  HEDDLE_ASSIGN(const Library library, Library::open(path));
  if (plugins_.contains(library)) return {};
  if (runtime::PluginSet::isPlugin(library)) return plugins_.add(library);

  Foreign& foreign = foreign_.emplace_back(Foreign{library});
  void* init = library.find(jit::kUpstreamInitSymbol);
  std::function<void()> destroy;
  if (void* address = library.find(jit::kUpstreamDestroySymbol); init && address) {
    foreign.registered = jit::initializeUpstreamLibrary(init);
    destroy = reinterpret_cast<void (*)()>(address);
  }
  if (destroy && hasAsyncRuntime([&](const std::string& name) { return foreign.find(name); })) {
    asyncDestroyers_.push_back(std::exchange(destroy, nullptr));
  }
  plugins_.adopt(library, std::move(destroy));
  return {};
}

void Libraries::finishForeignTasks() {
  for (; !asyncDestroyers_.empty(); asyncDestroyers_.pop_back()) asyncDestroyers_.back()();
}

void* Libraries::Foreign::find(const std::string& name) const {
  if (!registered) return library.find(name);
  const auto entry = registered->find(name);
  return entry != registered->end() ? entry->second : nullptr;
}

bool Libraries::hasAsyncRuntime(const std::function<void*(const std::string&)>& find) const {
  return std::ranges::any_of(asyncRuntime_, [&](auto& entry) { return find(entry.first); });
}

void* Libraries::findInLoaded(const std::string& name) const {
  if (void* address = plugins_.findSymbol(name)) return address;
  for (const Foreign& foreign : foreign_) {
    if (void* address = foreign.find(name)) return address;
  }
  return nullptr;
}

void* Libraries::findInHelpers(const std::string& name) {
  if (!helpers_) {
    helpers_.emplace();
    for (const std::string& path : jit::helperLibraryPaths()) {
      const Result<Library> library = Library::open(path);
      if (library.ok()) {
        helpers_->push_back(*library);
      } else {
        fmt::print(stderr, "warning: {}\n", library.status().message());
      }
    }
  }
  for (const Library& library : *helpers_) {
    if (void* address = library.findWithDependencies(name)) return address;
  }
  return nullptr;
}

BoundFunction Libraries::resolve(const std::string& name) {
  if (void* address = findInLoaded(name)) return {address};
  if (const auto async = asyncRuntime_.find(name); async != asyncRuntime_.end()) {
    // One runtime's objects mean nothing to another, so it is replaced whole or not at all.
    const bool replaced =
        hasAsyncRuntime([&](const std::string& any) { return findInLoaded(any); });
    return replaced ? BoundFunction() : async->second;
  }
  if (const auto builtin = builtins_.find(name); builtin != builtins_.end()) return builtin->second;
  // Before the libraries' dependencies, which would give libc's malloc even where it is replaced.
  if (void* address = dlsym(RTLD_DEFAULT, name.c_str())) return {address};
  for (const Foreign& foreign : foreign_) {
    if (foreign.registered) continue;
    if (void* address = foreign.library.findWithDependencies(name)) return {address};
  }
  return {findInHelpers(name)};
}

}  // namespace heddle::exec
