#include "api/cache/module_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <vector>

namespace heddle::loader {
namespace {

constexpr size_t kKeyDigits = 32;
constexpr std::string_view kEntrySuffix = ".heddle";
constexpr std::string_view kDeployedSuffix = ".deployed.heddle";
constexpr std::string_view kHashSuffix = ".hash";
constexpr std::string_view kDraftSuffix = ".draft-";
/// A draft that nobody has written to for this long was left by a process that was killed.
constexpr time_t kAbandonedSeconds = 3600;

Result<std::string> defaultFolder() {
  // The XDG specification says to ignore a relative path.
  if (const char* base = secure_getenv("XDG_CACHE_HOME"); base && base[0] == '/') {
    return std::string(base) + "/heddle";
  }
  if (const char* home = secure_getenv("HOME"); home && home[0] == '/') {
    return std::string(home) + "/.cache/heddle";
  }
  return failure(StatusCode::kNotFound, "neither XDG_CACHE_HOME nor HOME is set");
}

Status makeFolders(const std::string& path, mode_t mode) {
  for (size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    if (mkdir(path.substr(0, end).c_str(), mode) != 0 && errno != EEXIST &&
        end == std::string::npos) {
      return systemFailure("cannot make " + path);
    }
  }
  return {};
}

/// Root can replace this program anyway, so what it installs is trusted too.
bool isPrivate(const struct stat& status) {
  return (status.st_uid == geteuid() || status.st_uid == 0) &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

/// A large entry that is known to be sound has these nanoseconds in its time of modification, which
/// any write changes. They differ after a boot, when an entry may be torn. 0 if there are none.
long soundMark() {
  const Result<Descriptor> file = Descriptor::openForReading("/proc/sys/kernel/random/boot_id");
  std::array<std::byte, 64> boot{};
  if (!file.ok() || read(file->get(), boot.data(), boot.size()) <= 0) return 0;
  return static_cast<long>(hashOf(boot).low % 1'000'000'000);
}

/// Shows that a stored hash is whole.
Digest sealOf(const Digest& key, const Digest& hash) {
  return Hasher().addField(key.hex()).addField(hash.hex()).digest();
}

/// Fails in a read-only cache, which is never trimmed either.
void markAsUsed(int entry, long mark = 0) {
  const std::array<timespec, 2> times = {{{0, UTIME_NOW}, {time(nullptr), mark}}};
  futimens(entry, mark != 0 ? times.data() : nullptr);
}

}  // namespace

ModuleCache::Draft::~Draft() {
  if (file_.valid()) unlink(path_.c_str());
}

Result<ModuleCache> ModuleCache::open(std::string folder, uint64_t capacity) {
  return open(std::move(folder), capacity, S_IRWXU);
}

Result<ModuleCache> ModuleCache::open(const Options& options) {
  HEDDLE_ASSIGN(ModuleCache cache, open(options.cacheDir, options.cacheBytes));
  cache.grows_ = !options.given.contains("cache-size");
  return cache;
}

Result<ModuleCache> ModuleCache::open(std::string folder, uint64_t capacity, mode_t mode) {
  if (folder.empty()) {
    HEDDLE_ASSIGN(folder, defaultFolder());
  }
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0) {
    HEDDLE_TRY(makeFolders(folder, mode));
    if (stat(folder.c_str(), &status) != 0) return systemFailure("cannot open " + folder);
  }
  if (!isPrivate(status)) {
    return failure(StatusCode::kUnavailable, "other users can write to {}", folder);
  }
  return ModuleCache(std::move(folder), capacity);
}

std::string ModuleCache::pathOf(const Digest& key, std::string_view suffix) const {
  return fmt::format("{}/{}{}", folder_, key.hex(), suffix);
}

std::optional<Descriptor> ModuleCache::openEntry(const Digest& key, std::string_view suffix) const {
  Result<Descriptor> file = Descriptor::openForReading(pathOf(key, suffix));
  struct stat status{};
  if (!file.ok() || fstat(file->get(), &status) != 0 || !isPrivate(status)) return std::nullopt;
  return *std::move(file);
}

std::optional<MappedFile> ModuleCache::find(const Digest& key, Check check) const {
  const std::optional<Descriptor> file = openEntry(key, kEntrySuffix);
  struct stat status{};
  if (!file || fstat(file->get(), &status) != 0) return std::nullopt;
  Result<MappedFile> mapped = MappedFile::map(file->get());
  const long mark = status.st_size >= kSlowToHash ? soundMark() : 0;
  if (!mapped.ok() || !check(*mapped, mark != 0 && status.st_mtim.tv_nsec == mark)) {
    return std::nullopt;
  }
  markAsUsed(file->get(), mark);
  return *std::move(mapped);
}

std::optional<Digest> ModuleCache::findHash(const Options& options, const Digest& key) {
  // This makes no folder: a program may yet turn the cache off.
  const Result<std::string> folder = options.cacheDir.empty() ? defaultFolder() : options.cacheDir;
  if (options.cacheBytes == 0 || !folder.ok() || access(folder->c_str(), F_OK) != 0) {
    return std::nullopt;
  }
  const Result<ModuleCache> cache = open(options);
  const auto file = cache.ok() ? cache->openEntry(key, kHashSuffix) : std::nullopt;
  std::array<Digest, 2> stored{};
  if (!file || read(file->get(), stored.data(), sizeof(stored)) != sizeof(stored) ||
      stored[1] != sealOf(key, stored[0])) {
    return std::nullopt;
  }
  markAsUsed(file->get());
  return stored[0];
}

void ModuleCache::storeHash(const Options& options, const Digest& key, const Digest& hash) {
  if (options.cacheBytes == 0) return;
  const Result<ModuleCache> cache = open(options);
  Result<Draft> file = cache.ok() ? cache->draft(key) : cache.status();
  const std::array stored = {hash, sealOf(key, hash)};
  if (file.ok() && writeAll(file->descriptor(), std::as_bytes(std::span(stored))).ok()) {
    (void)cache->commit(*std::move(file), key, kHashSuffix);
  }
}

Result<ModuleCache::Draft> ModuleCache::draft(const Digest& key) const {
  std::string path = fmt::format("{}/{}{}XXXXXX", folder_, key.hex(), kDraftSuffix);
  Descriptor file(mkostemp(path.data(), O_CLOEXEC));
  if (!file.valid()) return systemFailure("cannot write in " + folder_);
  return Draft(std::move(file), std::move(path));
}

Status ModuleCache::commit(Draft draft, const Digest& key) const {
  struct stat status{};
  fstat(draft.descriptor(), &status);
  if (!grows_ && static_cast<uint64_t>(status.st_size) > capacity_) {
    return failure(StatusCode::kUnavailable, "it takes {} MiB, and the option cache-size allows {}",
                   ((status.st_size - 1) >> 20) + 1, capacity_ >> 20);
  }
  if (status.st_size >= kSlowToHash) markAsUsed(draft.descriptor(), soundMark());
  return commit(std::move(draft), key, kEntrySuffix);
}

Status ModuleCache::commit(Draft draft, const Digest& key, std::string_view suffix) const {
  // No fsync: an entry that a power cut tears fails its checksums, and is compiled again.
  if (std::rename(draft.path_.c_str(), pathOf(key, suffix).c_str()) != 0) {
    return systemFailure("cannot write in " + folder_);
  }
  draft.file_ = {};
  trim();
  return {};
}

Status ModuleCache::deploy(std::string folder, const Digest& key, Bytes module) {
  constexpr mode_t kAllRead = S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH;
  HEDDLE_ASSIGN(const ModuleCache cache,
                open(std::move(folder), 0, kAllRead | S_IXUSR | S_IXGRP | S_IXOTH));
  HEDDLE_ASSIGN(Draft draft, cache.draft(key));
  HEDDLE_TRY(writeAll(draft.descriptor(), module).within(cache.folder_));
  // Nothing could compile it again, so it must survive a power cut.
  if (fchmod(draft.descriptor(), kAllRead) != 0 || fsync(draft.descriptor()) != 0 ||
      std::rename(draft.path_.c_str(), cache.pathOf(key, kDeployedSuffix).c_str()) != 0) {
    return systemFailure("cannot write in " + cache.folder_);
  }
  draft.file_ = {};
  return {};
}

Result<Descriptor> ModuleCache::findDeployed(const Digest& key) const {
  const std::string path = pathOf(key, kDeployedSuffix);
  HEDDLE_ASSIGN(Descriptor file, Descriptor::openForReading(path));
  struct stat status{};
  if (fstat(file.get(), &status) != 0 || !isPrivate(status)) {
    return failure(StatusCode::kUnavailable, "other users can write to {}", path);
  }
  return file;
}

void ModuleCache::trim() const {
  DIR* folder = opendir(folder_.c_str());
  if (!folder) return;
  struct Entry {
    std::pair<time_t, long> lastUse;
    uint64_t bytes;
    std::string name;
  };
  std::vector<Entry> entries;
  while (const dirent* item = readdir(folder)) {
    // The folder may be one that the user keeps other files in.
    const std::string_view name = item->d_name;
    struct stat status{};
    if (name.find_first_not_of("0123456789abcdef") != kKeyDigits ||
        fstatat(dirfd(folder), item->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0) {
      continue;
    }
    const std::string_view suffix = name.substr(kKeyDigits);
    if (suffix == kEntrySuffix || suffix == kHashSuffix) {
      entries.push_back({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec},
                         static_cast<uint64_t>(status.st_size),
                         std::string(name)});
    } else if (suffix.starts_with(kDraftSuffix) &&
               status.st_mtime < time(nullptr) - kAbandonedSeconds) {
      unlinkat(dirfd(folder), item->d_name, 0);
    }
  }
  std::ranges::sort(entries, std::greater(), &Entry::lastUse);
  uint64_t capacity = capacity_;
  for (const Entry& entry : entries) capacity = std::max(capacity, grows_ ? 2 * entry.bytes : 0);
  uint64_t kept = 0;
  bool full = false;
  for (const Entry& entry : entries) {
    // An entry that could never fit is no reason to remove the others.
    const bool oversized = entry.bytes > capacity;
    if (!oversized) kept += entry.bytes;
    full = full || kept > capacity;
    if (oversized || full) unlinkat(dirfd(folder), entry.name.c_str(), 0);
  }
  closedir(folder);
}

}  // namespace heddle::loader
