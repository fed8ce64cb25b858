// Compiled modules in a folder. Any number of threads and processes may share one.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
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
  /// A file that is removed with this object, unless it is committed. Until then nobody finds it.
  class Draft {
   public:
    Draft(Draft&&) = default;
    ~Draft();

    int descriptor() const { return file_.get(); }

   private:
    friend class ModuleCache;
    Draft(std::shared_ptr<Descriptor> folder, std::string name, Descriptor file)
        : folder_(std::move(folder)), name_(std::move(name)), file_(std::move(file)) {}

    std::shared_ptr<Descriptor> folder_;
    std::string name_;
    Descriptor file_;
  };

  /// Makes `folder` if need be; an empty name stands for $XDG_CACHE_HOME/heddle. Since modules are
  /// native code, it uses a private folder inside one that another user could write to.
  static Result<ModuleCache> open(std::string folder, uint64_t capacity);
  /// Unless the options set the capacity, it grows to twice the largest entry.
  static Result<ModuleCache> open(const Options& options, bool mayCreate = true);
  /// Those that stand in for a folder that cannot be written, with shared memory first.
  static std::vector<ModuleCache> openSpares(const Options& options, bool mayCreate = true);
  /// The most that one of those holds.
  static constexpr uint64_t kSpareCapacity = uint64_t{1} << 30;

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

  /// Claims the making of an entry for as long as the result lives. If another has claimed it, this
  /// waits for that one instead. `isInterrupted` may be null; see CompilerProcess.
  Result<Draft> claim(const Digest& key, bool (*isInterrupted)()) const;
  Result<Draft> draft(const Digest& key) const;

  /// Replaces any entry of that key atomically, then removes the least recently used ones until the
  /// rest fit the capacity. Fails for one that is larger than that.
  Status commit(Draft draft, const Digest& key) const;
  /// Commits a copy, and maps that.
  Result<MappedFile> store(const Digest& key, Bytes module) const;

  /// Stores an entry that is never removed, and that all users can read.
  static Status deploy(std::string folder, const Digest& key, Bytes module);
  /// Finds what this user or root has deployed.
  static Result<Descriptor> findDeployed(const std::string& folder, const Digest& key);

 private:
  ModuleCache(std::string path, Descriptor folder)
      : path_(std::move(path)), folder_(std::make_shared<Descriptor>(std::move(folder))) {}

  /// These make what is missing with `mode`, unless that is 0.
  static Result<ModuleCache> openFolder(std::string path, mode_t mode, uid_t user);
  Result<ModuleCache> openInside(mode_t mode, uid_t user) const;
  Result<Descriptor> openEntry(const Digest& key, std::string_view suffix) const;
  Status checkFits(uint64_t bytes) const;
  Status rename(Draft draft, const Digest& key, std::string_view suffix) const;
  void trim() const;

  std::string path_;
  /// All goes through this, since others may be able to put another folder at the path.
  std::shared_ptr<Descriptor> folder_;
  uint64_t capacity_ = 0;
  bool grows_ = false;
};

}  // namespace heddle::loader
