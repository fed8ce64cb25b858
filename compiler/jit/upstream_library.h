// What libraries made for MLIR's own execution engine expect of it.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace heddle::jit {

inline constexpr const char* kUpstreamInitSymbol = "__mlir_execution_engine_init";
inline constexpr const char* kUpstreamDestroySymbol = "__mlir_execution_engine_destroy";

/// Calls a library's init function, and returns the symbols that it registered.
std::map<std::string, void*> initializeUpstreamLibrary(void* init);

/// The paths of the printing and memref helpers that come with the MLIR in use.
std::vector<std::string> helperLibraryPaths();

}  // namespace heddle::jit
