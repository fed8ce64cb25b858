// One file that holds a model compiled for several CPUs. docs/module-format.md describes it.
#pragma once

#include <span>
#include <string>

#include "core/file.h"
#include "core/status.h"

namespace heddle {

struct BundledModule {
  std::string target;  ///< A CpuTarget's name.
  Bytes module;
};

bool looksLikeBundle(Bytes bytes);

/// The best comes first.
Status writeBundle(int fd, std::span<const BundledModule> modules);

/// The first module that this machine runs. If there is none it is the first, whose load then says
/// what the machine lacks.
Result<Bytes> chooseFromBundle(Bytes bundle);

}  // namespace heddle
