// Compiled modules on disk. Any number of threads and processes may share one folder.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

#include "api/base/options.h"
#include "core/base/file.h"
#include "core/base/function_ref.h"
#include "core/base/hash.h"
#include "core/base/status.h"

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
  /// Unless the options set the capacity, it grows to twice the largest entry.
  static Result<ModuleCache> open(const Options& options);

  /// From this size on, hashing a file is a noticeable part of a load.
  static constexpr int64_t kSlowToHash = int64_t{16} << 20;

  /// Keep the hashes of files beside the entries. A failure only costs time.
  static std::optional<Digest> findHash(const Options& options, const Digest& key);
  static void storeHash(const Options& options, const Digest& key, const Digest& hash);

  /// Says whether an entry's bytes are sound. `wasSound` is for a large one that has been written
  /// or checked since the machine started, and has not changed since.
  using Check = FunctionRef<bool(const MappedFile& entry, bool wasSound)>;
  /// Gives an entry that passes the check, and marks it as recently used.
  std::optional<MappedFile> find(const Digest& key, Check check) const;

  Result<Draft> draft(const Digest& key) const;

  /// Replaces any entry of that key atomically, then removes the least recently used ones until the
  /// rest fit the capacity. Fails for one that is larger than that.
  Status commit(Draft draft, const Digest& key) const;

  /// Stores an entry that is never removed, and that all users can read.
  static Status deploy(std::string folder, const Digest& key, Bytes module);
  Result<Descriptor> findDeployed(const Digest& key) const;

 private:
  ModuleCache(std::string folder, uint64_t capacity)
      : folder_(std::move(folder)), capacity_(capacity) {}

  static Result<ModuleCache> open(std::string folder, uint64_t capacity, mode_t mode);
  std::string pathOf(const Digest& key, std::string_view suffix) const;
  std::optional<Descriptor> openEntry(const Digest& key, std::string_view suffix) const;
  Status commit(Draft draft, const Digest& key, std::string_view suffix) const;
  void trim() const;

  std::string folder_;
  uint64_t capacity_;
  bool grows_ = false;
};

}  // namespace heddle::loader
