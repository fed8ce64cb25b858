// One file that holds a model compiled for several CPUs. docs/internals/module-format.md describes
// it.
#pragma once

#include <span>
#include <string>

#include "core/base/file.h"
#include "core/base/function_ref.h"
#include "core/base/status.h"

namespace heddle {

struct BundledModule {
  std::string target;  ///< A CpuTarget's name.
  Bytes module;
};

bool looksLikeBundle(Bytes bytes);

/// The best comes first.
Status writeBundle(int fd, std::span<const BundledModule> modules);

/// The first module that this machine runs, among those whose targets are wanted. If there is none,
/// it is one whose load then says what is wrong.
Result<Bytes> chooseFromBundle(Bytes bundle, FunctionRef<bool(std::string_view target)> isWanted);
inline Result<Bytes> chooseFromBundle(Bytes bundle) {
  return chooseFromBundle(bundle, [](std::string_view) { return true; });
}

}  // namespace heddle
