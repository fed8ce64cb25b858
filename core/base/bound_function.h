// How JIT-compiled code reaches a runtime object without a global variable.
#pragma once

#include <functional>
#include <map>
#include <string>

namespace heddle {

/// A native function for a symbol. If `context` is set, the function takes two arguments in front
/// of the symbol's own: that pointer, and the caller's "file:line:column" as a C string that lasts
/// as long as the calling code.
struct BoundFunction {
  void* address = nullptr;
  void* context = nullptr;
};

using BoundFunctions = std::map<std::string, BoundFunction, std::less<>>;

}  // namespace heddle
