#include "api/loader/source_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <mutex>
#include <vector>

#include "api/cache/module_cache.h"
#include "core/module/module_file.h"

namespace heddle::loader {
namespace {

enum VersionField : uint8_t { kBytes, kChangedSeconds, kChangedNanos };

/// Reads the file, since a mapping of one that is being cut short gives SIGBUS.
Result<Digest> hashFile(int fd, int64_t bytes) {
  std::vector<std::byte> window(std::clamp<int64_t>(bytes, 1, 128 << 10));
  Hasher hasher;
  for (off_t at = 0;;) {
    const ssize_t count = pread(fd, window.data(), window.size(), at);
    if (count == 0) return hasher.digest();
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return systemFailure("cannot read the file");
    const Bytes part(window.data(), count);
    hasher.add(part);
    // A module ends in a checksum of all its checksums, which a load verifies.
    const bool skips = at == 0 && looksLikeModule(part);
    at = std::max<off_t>(at + count, skips ? bytes - kModuleAlignment : 0);
  }
}

/// Whether the file cannot change from now on and keep this version.
bool isSettled(int fd, const SourceFile::Version& version) {
  // These stamp every write, through a new mapping too, with this machine's clock.
  constexpr std::array<int64_t, 5> kLocal = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                             F2FS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC};
  struct statfs system = {};
  if (fstatfs(fd, &system) != 0 || std::ranges::count(kLocal, system.f_type) == 0) return false;
  // A write in the same tick, or second if that is all that is stored, would get the same stamp.
  timespec now = {};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  const std::pair changed(version[kChangedSeconds], version[kChangedNanos]);
  if (changed.second == 0 || changed >= std::pair(now.tv_sec, now.tv_nsec)) return false;
  // A lease is granted only if nobody has the file open for writing. One that is broken before it
  // is given up sends a signal, and SIGURG is ignored by default.
  if (fcntl(fd, F_SETSIG, SIGURG) != 0) return false;
  if (fcntl(fd, F_SETLEASE, F_RDLCK) == 0) return fcntl(fd, F_SETLEASE, F_UNLCK) == 0;
  // Only the file's owner gets one. Seeking a hole waits for a write that is under way, and after
  // a flush, the next write through any mapping is stamped.
  return errno == EACCES && lseek(fd, 0, SEEK_HOLE) >= 0 && fdatasync(fd) == 0;
}

Digest keyOf(const SourceFile::Version& version) {
  return hashOf(std::as_bytes(std::span(version)));
}

}  // namespace

Result<std::unique_ptr<SourceFile>> SourceFile::open(const std::string& path,
                                                     const Options& options) {
  auto self = std::make_unique<SourceFile>();
  self->path_ = path;
  HEDDLE_ASSIGN(self->descriptor_, Descriptor::openForReading(path));
  if (struct stat facts = {}; fstat(self->descriptor(), &facts) != 0 || !S_ISREG(facts.st_mode)) {
    return invalidArgument("{}: not a regular file", path);
  }
  self->checked_ = self->version();
  const std::optional<Digest> known = self->checked_[kBytes] < ModuleCache::kSlowToHash
                                          ? std::nullopt
                                          : ModuleCache::findHash(options, keyOf(self->checked_));
  HEDDLE_ASSIGN(self->hash_, known ? *known : self->rehash());
  return self;
}

SourceFile::Version SourceFile::version() const {
  struct stat facts = {};
  fstat(descriptor(), &facts);
  return {facts.st_size,
          facts.st_ctim.tv_sec,
          facts.st_ctim.tv_nsec,
          facts.st_mtim.tv_sec,
          facts.st_mtim.tv_nsec,
          static_cast<int64_t>(facts.st_dev),
          static_cast<int64_t>(facts.st_ino)};
}

uint64_t SourceFile::size() const { return version()[kBytes]; }

Result<Digest> SourceFile::rehash() const {
  const Version before = version();
  const bool mayRemember =
      before[kBytes] >= ModuleCache::kSlowToHash && isSettled(descriptor(), before);
  const Result<Digest> hash = hashFile(descriptor(), before[kBytes]);
  if (!hash.ok()) return hash.status().within(path_);
  checked_ = before;
  isWorthRemembering_ = mayRemember && version() == before;
  return hash;
}

Status SourceFile::checkUnchanged(bool isThorough) const {
  const std::lock_guard lock(mutex_);
  if (!isThorough && version() == checked_) return {};
  HEDDLE_ASSIGN(const Digest now, rehash());
  if (now == hash_) return {};
  checked_ = {};
  isWorthRemembering_ = false;
  return failure(StatusCode::kDataLoss, "{} was rewritten while it was open: open it again", path_);
}

void SourceFile::remember(const Options& options) const {
  const std::lock_guard lock(mutex_);
  if (std::exchange(isWorthRemembering_, false)) {
    ModuleCache::storeHash(options, keyOf(checked_), hash_);
  }
}

}  // namespace heddle::loader
