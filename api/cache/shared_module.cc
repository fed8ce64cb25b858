#include "api/cache/shared_module.h"

#include <unistd.h>

#include <algorithm>
#include <list>
#include <mutex>

#include "api/base/process_mutex.h"

namespace heddle::loader {
namespace {

/// The modules that this process made last, of those that no folder would take.
class KeptModules {
 public:
  static KeptModules& instance() {
    // Threads may load while the process exits.
    static auto* const kept = new KeptModules;
    return *kept;
  }

  std::optional<MappedFile> find(const Digest& key) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(entries_, key, &Entry::first);
    if (found == entries_.end()) return std::nullopt;
    entries_.splice(entries_.begin(), entries_, found);
    return found->second;
  }

  void add(const Digest& key, MappedFile file, uint64_t capacity) {
    constexpr size_t kMostMappings = 1000;
    const std::lock_guard lock(mutex_);
    entries_.emplace_front(key, std::move(file));
    uint64_t bytes = 0;
    for (const Entry& entry : entries_) bytes += entry.second.bytes().size();
    while (entries_.size() > 1 && (bytes > capacity || entries_.size() > kMostMappings)) {
      bytes -= entries_.back().second.bytes().size();
      entries_.pop_back();
    }
  }

 private:
  using Entry = std::pair<Digest, MappedFile>;
  ProcessMutex mutex_;
  std::list<Entry> entries_;
};

bool loadsFrom(const ModuleCache& cache, const Digest& key, const ModuleMaker& maker) {
  const auto loads = [&](const MappedFile& file, bool wasSound) {
    return maker.load(file, wasSound).ok();
  };
  return cache.find(key, loads).has_value();
}

Result<MappedFile> makeInMemory(const ModuleMaker& maker) {
  HEDDLE_ASSIGN(const Descriptor output, Descriptor::inMemory("heddle-module"));
  HEDDLE_ASSIGN(MappedFile file, maker.make(output.get()));
  HEDDLE_TRY(maker.load(file, /*wasSound=*/false));
  return file;
}

Status checkRoom(int file) {
  const bool hasRoom = pwrite(file, "", 1, 0) == 1 && ftruncate(file, 0) == 0;
  return hasRoom ? Status() : systemFailure("cannot write in the cache's folder");
}

Status loadThroughSpares(const Options& options, const Digest& key, const ModuleMaker& maker) {
  const std::vector<ModuleCache> spares = ModuleCache::openSpares(options);
  const auto isFound = [&] {
    const std::optional<MappedFile> kept = KeptModules::instance().find(key);
    return (kept && maker.load(*kept, /*wasSound=*/true).ok()) ||
           std::ranges::any_of(spares, [&](const auto& x) { return loadsFrom(x, key, maker); });
  };
  if (isFound()) return {};
  std::optional<ModuleCache::Draft> claim;
  for (const ModuleCache& spare : spares) {
    Result<ModuleCache::Draft> claimed = spare.claim(key, maker.isInterrupted);
    if (claimed.status().code() == StatusCode::kCancelled) return claimed.status();
    if (!claimed.ok()) continue;
    claim.emplace(*std::move(claimed));
    if (isFound()) return {};
    break;
  }
  HEDDLE_ASSIGN(MappedFile file, makeInMemory(maker));
  for (const ModuleCache& spare : spares) {
    // This process then shares the pages too.
    const Result<MappedFile> stored = spare.store(key, file.bytes());
    if (stored.ok()) return maker.load(*stored, /*wasSound=*/true);
  }
  KeptModules::instance().add(key, std::move(file),
                              std::min(options.cacheBytes, ModuleCache::kSpareCapacity));
  return {};
}

/// Gives false if the folder is of no use.
Result<bool> loadThroughFolder(const Options& options, const Digest& key, const ModuleMaker& maker,
                               Status& trouble) {
  const auto unusable = [&](const Status& cause) {
    trouble = cause;
    return false;
  };
  const Result<ModuleCache> cache = ModuleCache::open(options);
  if (!cache.ok()) return unusable(cache.status());
  if (loadsFrom(*cache, key, maker)) return true;
  const Result<ModuleCache::Draft> claim = cache->claim(key, maker.isInterrupted);
  if (claim.status().code() == StatusCode::kCancelled) return claim.status();
  if (loadsFrom(*cache, key, maker)) return true;
  Result<ModuleCache::Draft> draft = cache->draft(key);
  if (!draft.ok()) return unusable(draft.status());
  // A full disk takes an empty file, and should not cost a compilation to find out.
  if (const Status room = checkRoom(draft->descriptor()); !room.ok()) return unusable(room);
  const Result<MappedFile> file = maker.make(draft->descriptor());
  if (file.status().code() == StatusCode::kUnavailable) return unusable(file.status());
  HEDDLE_TRY(file.status());
  HEDDLE_TRY(maker.load(*file, /*wasSound=*/false));
  trouble = cache->commit(*std::move(draft), key);
  return true;
}

}  // namespace

Status loadShared(const Options& options, const Digest& key, const ModuleMaker& maker,
                  Status& trouble) {
  if (options.cacheBytes == 0) return makeInMemory(maker).status();
  HEDDLE_ASSIGN(const bool isLoaded, loadThroughFolder(options, key, maker, trouble));
  return isLoaded ? Status() : loadThroughSpares(options, key, maker);
}

}  // namespace heddle::loader
