#include "compiler/jit/upstream_library.h"

#include <fmt/format.h>

#include "llvm/ADT/StringMap.h"
#include "llvm/Config/llvm-config.h"

namespace heddle::jit {

std::map<std::string, void*> initializeUpstreamLibrary(void* init) {
  llvm::StringMap<void*> registered;
  reinterpret_cast<void (*)(llvm::StringMap<void*>&)>(init)(registered);
  std::map<std::string, void*> symbols;
  for (const auto& entry : registered) symbols.emplace(entry.getKey(), entry.getValue());
  return symbols;
}

std::vector<std::string> helperLibraryPaths() {
  std::vector<std::string> paths;
  for (const char* name : {"c_runner_utils", "runner_utils"}) {
    paths.push_back(fmt::format("{}/libmlir_{}.so.{}.{}", HEDDLE_MLIR_LIBRARY_DIR, name,
                                LLVM_VERSION_MAJOR, LLVM_VERSION_MINOR));
  }
  return paths;
}

}  // namespace heddle::jit
