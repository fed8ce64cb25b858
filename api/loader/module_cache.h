// Compiled modules on disk. Any number of threads and processes may share one folder.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

#include "core/file.h"
#include "core/hash.h"
#include "core/status.h"

namespace heddle::loader {

class ModuleCache {
 public:
  /// An entry that is being written. Nobody finds it until it is committed.
  class Draft {
   public:
    Draft(Draft&&) = default;
    ~Draft();

    int descriptor() const { return file_.get(); }

   private:
    friend class ModuleCache;
    Draft(Descriptor file, std::string path) : file_(std::move(file)), path_(std::move(path)) {}

    Descriptor file_;
    std::string path_;
  };

  /// Makes `folder` if need be; an empty name stands for $XDG_CACHE_HOME/heddle. Since modules are
  /// native code, it refuses a folder that another user could write to.
  static Result<ModuleCache> open(std::string folder, uint64_t capacity);

  /// Also marks the entry as recently used. Whether its bytes are sound is for the caller to check.
  std::optional<MappedFile> find(const Digest& key) const;

  Result<Draft> draft(const Digest& key) const;

  /// Replaces any entry of that key atomically, then removes the least recently used ones until the
  /// rest fit the capacity.
  Status commit(Draft draft, const Digest& key) const;

  /// Stores an entry that is never removed, and that all users can read.
  static Status deploy(std::string folder, const Digest& key, Bytes module);
  Result<MappedFile> findDeployed(const Digest& key) const;

 private:
  ModuleCache(std::string folder, uint64_t capacity)
      : folder_(std::move(folder)), capacity_(capacity) {}

  static Result<ModuleCache> open(std::string folder, uint64_t capacity, mode_t mode);
  std::string pathOf(const Digest& key, std::string_view suffix) const;
  void trim() const;

  std::string folder_;
  uint64_t capacity_;
};

}  // namespace heddle::loader
