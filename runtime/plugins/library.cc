#include "runtime/plugins/library.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

namespace heddle::runtime {

Result<Library> Library::open(const std::string& path) {
  // dlopen would take the empty name for the program itself.
  if (path.empty()) return invalidArgument("the name of a library is empty");
  const bool exists = access(path.c_str(), F_OK) == 0;
  const std::string file = exists && path.find('/') == std::string::npos ? "./" + path : path;
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    return failure(exists ? StatusCode::kInvalidArgument : StatusCode::kNotFound,
                   "cannot load library '{}': {}", path, dlerror());
  }
  Library library;
  library.path_ = path;
  library.handle_ = std::shared_ptr<void>(handle, dlclose);
  return library;
}

void* Library::find(const std::string& symbol) const {
  void* address = findWithDependencies(symbol);
  if (address == nullptr) return nullptr;
  void* own = nullptr;
  void* definer = nullptr;
  Dl_info unused;
  dlinfo(handle_.get(), RTLD_DI_LINKMAP, static_cast<void*>(&own));
  dladdr1(address, &unused, &definer, RTLD_DL_LINKMAP);
  return definer == own ? address : nullptr;
}

void* Library::findWithDependencies(const std::string& symbol) const {
  return dlsym(handle_.get(), symbol.c_str());
}

}  // namespace heddle::runtime
