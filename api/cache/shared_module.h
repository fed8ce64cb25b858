// Makes a module once for all the threads and processes that want it.
#pragma once

#include "api/cache/module_cache.h"

namespace heddle::loader {

struct ModuleMaker {
  /// Writes the module to a file, and maps that. kUnavailable may mean that there was no room.
  FunctionRef<Result<MappedFile>(int output)> make;
  /// The last call that succeeds counts. See ModuleCache::Check.
  FunctionRef<Status(const MappedFile& file, bool wasSound)> load;
  bool (*isInterrupted)() = nullptr;  ///< See CompilerProcess.
};

/// Loads the entry of `key`, which it makes unless another is doing so. If the options' folder
/// cannot take it, `trouble` says why, and a spare folder or else this process keeps it.
Status loadShared(const Options& options, const Digest& key, const ModuleMaker& maker,
                  Status& trouble);

}  // namespace heddle::loader
