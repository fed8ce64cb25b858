// A file that a model comes from, and that others may write to while it is open.
#pragma once

#include <array>
#include <memory>
#include <string>

#include "api/base/options.h"
#include "api/base/process_mutex.h"
#include "core/base/file.h"
#include "core/base/hash.h"

namespace heddle::loader {

/// Knows the file by its contents when it was opened. Threads may share one.
class SourceFile {
 public:
  /// Changes whenever the file does, and often when it does not. Its time of change, unlike that of
  /// modification, cannot be set.
  using Version = std::array<int64_t, 7>;

  /// Hashes the file, unless the cache of `options` knows the hash of this version.
  static Result<std::unique_ptr<SourceFile>> open(const std::string& path, const Options& options);

  /// Stays this file even if another is renamed over it.
  int descriptor() const { return descriptor_.get(); }
  const Digest& hash() const { return hash_; }
  Version version() const;
  uint64_t size() const;

  /// Fails if the contents have changed. Reads them only if the version has, or if `isThorough`.
  Status checkUnchanged(bool isThorough = false) const;

  /// Spares later opens of a large file the hashing, where that is safe.
  void remember(const Options& options) const;

 private:
  Result<Digest> rehash() const;

  std::string path_;
  Descriptor descriptor_;
  Digest hash_;

  mutable ProcessMutex mutex_;
  mutable Version checked_{};
  mutable bool isWorthRemembering_ = false;
};

}  // namespace heddle::loader
