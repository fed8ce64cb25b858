#include "api/cache/module_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <random>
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
/// Whoever holds a claim for longer may have been stopped.
constexpr time_t kClaimSeconds = 60;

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
  Status status;
  for (size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    if (mkdir(path.substr(0, end).c_str(), mode) == 0 || errno == EEXIST) {
      status = {};
    } else if (status.ok() || errno != ENOENT) {
      // A missing parent is not the cause: why it is missing is.
      status = systemFailure("cannot make " + path);
    }
  }
  return status;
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

std::string nameOf(const Digest& key, std::string_view suffix) { return key.hex().append(suffix); }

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
  if (!file_.valid()) return;
  unlinkat(folder_->get(), name_.c_str(), 0);
  // Closing would not end a claim: children that the host has forked hold this file too.
  flock(file_.get(), LOCK_UN);
}

Result<ModuleCache> ModuleCache::open(std::string folder, uint64_t capacity) {
  HEDDLE_ASSIGN(ModuleCache cache, openFolder(std::move(folder), S_IRWXU, geteuid()));
  cache.capacity_ = capacity;
  return cache;
}

Result<ModuleCache> ModuleCache::open(const Options& options, bool mayCreate) {
  HEDDLE_ASSIGN(ModuleCache cache,
                openFolder(options.cacheDir, mayCreate ? S_IRWXU : 0, geteuid()));
  cache.capacity_ = options.cacheBytes;
  cache.grows_ = !options.given.contains("cache-size");
  return cache;
}

std::vector<ModuleCache> ModuleCache::openSpares(const Options& options, bool mayCreate) {
  const char* temporary = secure_getenv("TMPDIR");
  std::vector<ModuleCache> spares;
  for (const char* place : {"/dev/shm", temporary && temporary[0] == '/' ? temporary : "/tmp"}) {
    const ModuleCache outer(place, Descriptor(::open(place, O_PATH | O_DIRECTORY | O_CLOEXEC)));
    Result<ModuleCache> spare = outer.openInside(mayCreate ? S_IRWXU : 0, geteuid());
    struct statvfs system{};
    if (!spare.ok() || statvfs(place, &system) != 0) continue;
    spare->capacity_ = std::min(
        {options.cacheBytes, kSpareCapacity, uint64_t{system.f_blocks} * system.f_frsize / 2});
    spares.push_back(*std::move(spare));
  }
  return spares;
}

Result<ModuleCache> ModuleCache::openFolder(std::string path, mode_t mode, uid_t user) {
  if (path.empty()) {
    HEDDLE_ASSIGN(path, defaultFolder());
  }
  if (mode != 0 && access(path.c_str(), F_OK) != 0) HEDDLE_TRY(makeFolders(path, mode));
  Descriptor folder(::open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  struct stat status{};
  if (!folder.valid() || fstat(folder.get(), &status) != 0) {
    return systemFailure("cannot open " + path);
  }
  ModuleCache cache(std::move(path), std::move(folder));
  return isPrivate(status) ? cache : cache.openInside(mode, user);
}

Result<ModuleCache> ModuleCache::openInside(mode_t mode, uid_t user) const {
  const std::string name = fmt::format("heddle-{}", user);
  const std::string path = fmt::format("{}/{}", path_, name);
  if (mode != 0 && mkdirat(folder_->get(), name.c_str(), mode) != 0 && errno != EEXIST) {
    return systemFailure("cannot make " + path);
  }
  Descriptor folder(
      openat(folder_->get(), name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat status{};
  if (!folder.valid() || fstat(folder.get(), &status) != 0) {
    return systemFailure(
        fmt::format("other users can write to {}, and cannot open {}", path_, path));
  }
  ModuleCache cache(path, std::move(folder));
  const bool isOurs = mode != 0 && status.st_uid == geteuid();
  if (isPrivate(status)) {
    if (isOurs && (status.st_mode & mode) != mode) fchmod(cache.folder_->get(), mode);
  } else if (isOurs && fchmod(cache.folder_->get(), mode) == 0) {
    // Kubernetes opens all of a volume to its group at each mount. With no capacity, nothing stays.
    cache.trim();
  } else {
    return failure(StatusCode::kUnavailable, "other users can write to {}", path);
  }
  return cache;
}

Result<Descriptor> ModuleCache::openEntry(const Digest& key, std::string_view suffix) const {
  const std::string name = nameOf(key, suffix);
  Descriptor file(openat(folder_->get(), name.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!file.valid() || fstat(file.get(), &status) != 0) {
    return systemFailure(fmt::format("cannot open {}/{}", path_, name));
  }
  if (isPrivate(status)) return file;
  return failure(StatusCode::kUnavailable, "other users can write to {}/{}", path_, name);
}

std::optional<MappedFile> ModuleCache::find(const Digest& key, Check check) const {
  const Result<Descriptor> file = openEntry(key, kEntrySuffix);
  struct stat status{};
  if (!file.ok() || fstat(file->get(), &status) != 0) return std::nullopt;
  Result<MappedFile> mapped = MappedFile::map(file->get());
  const long mark = status.st_size >= kSlowToHash ? soundMark() : 0;
  if (!mapped.ok() || !check(*mapped, mark != 0 && status.st_mtim.tv_nsec == mark)) {
    return std::nullopt;
  }
  markAsUsed(file->get(), mark);
  return *std::move(mapped);
}

std::optional<Digest> ModuleCache::findHash(const Options& options, const Digest& key) {
  if (options.cacheBytes == 0) return std::nullopt;
  const auto findIn = [&](const ModuleCache& cache) -> std::optional<Digest> {
    const Result<Descriptor> file = cache.openEntry(key, kHashSuffix);
    std::array<Digest, 2> stored{};
    if (!file.ok() || read(file->get(), stored.data(), sizeof(stored)) != sizeof(stored) ||
        stored[1] != sealOf(key, stored[0])) {
      return std::nullopt;
    }
    markAsUsed(file->get());
    return stored[0];
  };
  // This makes no folder: a program may yet turn the cache off.
  if (const Result<ModuleCache> cache = open(options, /*mayCreate=*/false); cache.ok()) {
    if (const auto hash = findIn(*cache)) return hash;
  }
  for (const ModuleCache& spare : openSpares(options, /*mayCreate=*/false)) {
    if (const auto hash = findIn(spare)) return hash;
  }
  return std::nullopt;
}

void ModuleCache::storeHash(const Options& options, const Digest& key, const Digest& hash) {
  if (options.cacheBytes == 0) return;
  const std::array stored = {hash, sealOf(key, hash)};
  const auto takes = [&](const ModuleCache& cache) {
    Result<Draft> file = cache.draft(key);
    if (!file.ok() || !writeAll(file->descriptor(), std::as_bytes(std::span(stored))).ok() ||
        !cache.rename(*std::move(file), key, kHashSuffix).ok()) {
      return false;
    }
    cache.trim();
    return true;
  };
  if (const Result<ModuleCache> cache = open(options); cache.ok() && takes(*cache)) return;
  for (const ModuleCache& spare : openSpares(options)) {
    if (takes(spare)) return;
  }
}

Result<ModuleCache::Draft> ModuleCache::claim(const Digest& key, bool (*isInterrupted)()) const {
  std::string name = nameOf(key, kDraftSuffix) + "claim";
  Descriptor file(
      openat(folder_->get(), name.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file.valid()) return systemFailure("cannot write in " + path_);
  const auto isTaken = [&] {
    if (flock(file.get(), LOCK_EX | LOCK_NB) == 0 || errno != EAGAIN) return false;
    // A forked child holds its parent's claim too, and the parent may be waiting for it.
    pid_t holder = 0;
    return pread(file.get(), &holder, sizeof(holder), 0) <= 0 || holder != getppid();
  };
  const bool waits = isTaken();
  if (const pid_t self = getpid(); !waits && lseek(file.get(), 0, SEEK_END) == 0)
    (void)writeAll(file.get(), std::as_bytes(std::span(&self, 1)));
  for (const time_t start = time(nullptr); isTaken() && time(nullptr) - start < kClaimSeconds;) {
    constexpr timespec kPause = {0, 5'000'000};
    if (nanosleep(&kPause, nullptr) != 0 && isInterrupted != nullptr && isInterrupted()) {
      return Status(StatusCode::kCancelled, "the compilation was interrupted");
    }
  }
  // If the other stored nothing, those who waited should not now wait for each other.
  if (waits) flock(file.get(), LOCK_UN);
  return Draft(folder_, std::move(name), std::move(file));
}

Result<ModuleCache::Draft> ModuleCache::draft(const Digest& key) const {
  std::random_device system;
  std::string name = fmt::format("{}{:08x}{:08x}", nameOf(key, kDraftSuffix), system(), system());
  Descriptor file(openat(folder_->get(), name.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC,
                         S_IRUSR | S_IWUSR));
  if (!file.valid()) return systemFailure("cannot write in " + path_);
  return Draft(folder_, std::move(name), std::move(file));
}

Status ModuleCache::checkFits(uint64_t bytes) const {
  if (grows_ || bytes <= capacity_) return {};
  return failure(StatusCode::kUnavailable, "it takes {} MiB, and the option cache-size allows {}",
                 ((bytes - 1) >> 20) + 1, capacity_ >> 20);
}

Status ModuleCache::commit(Draft draft, const Digest& key) const {
  struct stat status{};
  fstat(draft.descriptor(), &status);
  HEDDLE_TRY(checkFits(status.st_size));
  if (status.st_size >= kSlowToHash) markAsUsed(draft.descriptor(), soundMark());
  // No fsync: an entry that a power cut tears fails its checksums, and is compiled again.
  HEDDLE_TRY(rename(std::move(draft), key, kEntrySuffix));
  trim();
  return {};
}

Result<MappedFile> ModuleCache::store(const Digest& key, Bytes module) const {
  HEDDLE_TRY(checkFits(module.size()));
  HEDDLE_ASSIGN(Draft file, draft(key));
  HEDDLE_TRY(writeAll(file.descriptor(), module));
  HEDDLE_ASSIGN(MappedFile mapped, MappedFile::map(file.descriptor()));
  HEDDLE_TRY(commit(std::move(file), key));
  return mapped;
}

Status ModuleCache::rename(Draft draft, const Digest& key, std::string_view suffix) const {
  const int folder = folder_->get();
  if (renameat(folder, draft.name_.c_str(), folder, nameOf(key, suffix).c_str()) != 0) {
    return systemFailure("cannot write in " + path_);
  }
  draft.file_ = {};
  return {};
}

Status ModuleCache::deploy(std::string folder, const Digest& key, Bytes module) {
  constexpr mode_t kAllRead = S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH;
  HEDDLE_ASSIGN(const ModuleCache cache,
                openFolder(std::move(folder), kAllRead | S_IXUSR | S_IXGRP | S_IXOTH, geteuid()));
  HEDDLE_ASSIGN(Draft draft, cache.draft(key));
  HEDDLE_TRY(writeAll(draft.descriptor(), module).within(cache.path_));
  // Nothing could compile it again, so it must survive a power cut.
  if (fchmod(draft.descriptor(), kAllRead) != 0 || fsync(draft.descriptor()) != 0) {
    return systemFailure("cannot write in " + cache.path_);
  }
  return cache.rename(std::move(draft), key, kDeployedSuffix);
}

Result<Descriptor> ModuleCache::findDeployed(const std::string& folder, const Digest& key) {
  const auto findOf = [&](uid_t user) -> Result<Descriptor> {
    HEDDLE_ASSIGN(const ModuleCache cache, openFolder(folder, /*mode=*/0, user));
    return cache.openEntry(key, kDeployedSuffix);
  };
  Result<Descriptor> own = findOf(geteuid());
  if (own.ok() || geteuid() == 0) return own;
  Result<Descriptor> roots = findOf(0);
  return roots.ok() ? std::move(roots) : std::move(own);
}

void ModuleCache::trim() const {
  DIR* folder = fdopendir(openat(folder_->get(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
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
