#include "api/tensor/checkpoint.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "api/tensor/internal/checksums.h"
#include "api/tensor/internal/engine.h"
#include "api/tensor/internal/history.h"
#include "api/tensor/internal/pieces.h"
#include "core/base/hash.h"

namespace heddle::tensor {
namespace {

using internal::kChecksumDigits;
using internal::kChecksumsKey;
using internal::SafetensorsHeader;
using internal::StoredTensor;

constexpr std::string_view kReservedPrefix = "heddle.";
constexpr const char* kVersionKey = "heddle.version";
constexpr const char* kVersion = "1";

Status writeAt(const Descriptor& file, uint64_t offset, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        ::pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return systemFailure("cannot write");
    bytes = bytes.subspan(count);
    offset += count;
  }
  return {};
}

/// What could be read, which is less at the end of the file or after an error.
std::string readAt(const Descriptor& file, uint64_t offset, size_t count) {
  std::string text(count, '\0');
  text.resize(
      std::max<ssize_t>(::pread(file.get(), text.data(), count, static_cast<off_t>(offset)), 0));
  return text;
}

Status sync(const Descriptor& file) {
  return ::fsync(file.get()) == 0 ? Status() : systemFailure("cannot write to the disk");
}

/// False only if another open file holds the range: some file systems have no locks.
bool lock(const Descriptor& file, int command, int16_t type, uint64_t offset, uint64_t bytes) {
  struct flock range = {};
  range.l_type = type;
  range.l_start = static_cast<off_t>(offset);
  range.l_len = static_cast<off_t>(bytes);
  while (::fcntl(file.get(), command, &range) != 0) {
    if (errno != EINTR) return errno != EAGAIN && errno != EACCES;
  }
  return true;
}

/// Runs `write` under a lock, which makes NFS keep what other hosts write to the same pages.
Status withRange(const Descriptor& file, uint64_t offset, uint64_t bytes,
                 FunctionRef<Status()> write) {
  lock(file, F_OFD_SETLKW, F_WRLCK, offset, bytes);
  Status status = write();
  lock(file, F_OFD_SETLK, F_UNLCK, offset, bytes);
  return status;
}

bool isAt(const Descriptor& file, const std::string& path) {
  // Opening, unlike stat, is not answered from a network file system's cache.
  const Descriptor named(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat a = {}, b = {};
  return ::fstat(file.get(), &a) == 0 && ::fstat(named.get(), &b) == 0 && a.st_dev == b.st_dev &&
         a.st_ino == b.st_ino;
}

/// The file that opening `path` would write, which need not exist yet.
Result<std::string> targetOf(std::filesystem::path path) {
  constexpr int kMostLinks = 40;
  for (int links = 0; links < kMostLinks; ++links) {
    std::error_code noLink;
    const std::filesystem::path next = std::filesystem::read_symlink(path, noLink);
    if (noLink) return path.string();
    path = path.parent_path() / next;
  }
  return invalidArgument("it leads through too many symbolic links");
}

/// Lets those use `file` who can use the one at `path`, if there is one, and no others.
Status copyPermissions(const std::string& path, const Descriptor& file) {
  struct stat old = {};
  if (::stat(path.c_str(), &old) != 0) return {};
  // Only root can give a file away, and only a member can keep its group.
  const bool keepsGroup = ::fchown(file.get(), old.st_uid, old.st_gid) == 0 ||
                          ::fchown(file.get(), static_cast<uid_t>(-1), old.st_gid) == 0;
  constexpr const char* kAcl = "system.posix_acl_access";
  std::string acl(XATTR_SIZE_MAX, '\0');
  if (const ssize_t bytes = ::getxattr(path.c_str(), kAcl, acl.data(), acl.size()); bytes <= 0) {
    ::fremovexattr(file.get(), kAcl);
  } else if (::fsetxattr(file.get(), kAcl, acl.data(), bytes, 0) != 0) {
    return systemFailure("cannot keep its access list");
  }
  const mode_t mode = old.st_mode & (S_IRWXU | (keepsGroup ? S_IRWXG : 0) | S_IRWXO);
  // A file system without modes refuses this, and gives both files the same.
  struct stat now = {};
  return ::fchmod(file.get(), mode) == 0 ||
                 (::fstat(file.get(), &now) == 0 && now.st_mode == old.st_mode)
             ? Status()
             : systemFailure("cannot keep its permissions");
}

/// Writes a box of a stored tensor, in runs that are as long as both sides allow.
Status writeBox(const Descriptor& file, const StoredTensor& whole, const Shape& corner,
                const Array& piece) {
  if (piece.size() == 0) return {};
  const int64_t elementBytes = bitsOf(whole.type) / 8;
  const Shape from = piece.elementStrides();
  const Shape to = internal::denseStrides(whole.shape);
  size_t outer = piece.shape.size();
  int64_t run = 1;
  while (outer > 0 &&
         (piece.shape[outer - 1] == 1 || (from[outer - 1] == run && to[outer - 1] == run)))
    run *= piece.shape[--outer];
  int64_t first = 0;
  int64_t span = 1;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    first += corner[axis] * to[axis];
    span += (piece.shape[axis] - 1) * to[axis];
  }

  const uint64_t start = whole.offset + first * elementBytes;
  return withRange(file, start, span * elementBytes, [&]() -> Status {
    for (int64_t index = 0; index < piece.size() / run; ++index) {
      int64_t source = 0;
      int64_t target = 0;
      for (int64_t axis = static_cast<int64_t>(outer) - 1, rest = index; axis >= 0; --axis) {
        source += rest % piece.shape[axis] * from[axis];
        target += rest % piece.shape[axis] * to[axis];
        rest /= piece.shape[axis];
      }
      HEDDLE_TRY(writeAt(file, start + target * elementBytes,
                         {static_cast<const std::byte*>(piece.data) + source * elementBytes,
                          static_cast<size_t>(run * elementBytes)}));
    }
    return {};
  });
}

/// Of the devices that hold the same piece, the first writes it.
bool isFirstReplica(const Layout& layout, int32_t device) {
  const heddle::Layout& core = internal::coreOf(layout);
  return core.mesh.memberOf(core.mesh.positionOf(device).value_or(0), core.replicaAxes()) == 0;
}

/// A layout in which to write a tensor: with no pending sum, and with pieces that are not very many
/// short runs of the file, each of which takes a system call.
Layout layoutToWrite(const Tensor& x, const Layout& layout) {
  constexpr int64_t kMostShortRuns = 1 << 10;
  constexpr int64_t kShortRunBytes = 4 << 10;
  heddle::Layout core = internal::coreOf(internal::withoutSum(layout));
  const Shape& shape = x.shape();
  const Shape block = core.blockShape(shape);
  int64_t runs = *elementCount(block);
  int64_t run = 1;
  for (int64_t dim = x.rank() - 1; dim >= 0 && runs != 0; --dim) {
    run *= block[dim];
    runs /= block[dim];
    if (block[dim] != shape[dim]) break;
  }
  if (runs > kMostShortRuns && run * bitsOf(x.type()) / 8 < kShortRunBytes) {
    // The first dimension that is long enough takes the splits of those behind it.
    const auto first =
        std::ranges::find_if(shape, [&](int64_t n) { return n >= core.mesh.size(); }) -
        shape.begin();
    for (int64_t dim = first + 1; dim < x.rank(); ++dim)
      std::ranges::copy(std::exchange(core.dims[dim], {}), std::back_inserter(core.dims[first]));
  }
  return internal::layoutOn(layout.mesh(), std::move(core));
}

/// One process's part in a save. The first process owns the partial file. That ends in a byte for
/// each process, which it sets once its pieces are on disk.
class Save {
 public:
  Save(Context& context, bool isShared)
      : context_(context),
        engine_(*internal::Access::engine(context)),
        index_(isShared ? context.processIndex() : 0),
        count_(isShared ? context.processCount() : 1) {}

  Status run(const std::string& path, const std::map<std::string, Tensor>& tensors,
             const Metadata& metadata) {
    const bool leads = index_ == 0;
    // Whatever goes wrong here, the other processes wait at each barrier.
    Status status = plan(tensors, metadata);
    const auto note = [&](Status next) {
      if (status.ok()) status = std::move(next);
    };
    note(locate(path));
    if (leads && status.ok()) note(createPartial());
    note(barrier());
    if (!leads && status.ok()) note(openPartial());
    if (status.ok()) note(writePieces());
    note(barrier());
    std::string report;
    if (status.ok()) note(makeReport(report));
    note(poolReports(status.ok() ? report : ""));
    if (leads && status.ok()) note(commit());
    if (leads && !status.ok() && isAt(file_, partial_)) ::unlink(partial_.c_str());
    note(barrier());
    if (!leads && status.ok() && !isAt(file_, path_))
      return failure(StatusCode::kUnavailable, "it failed in another process");
    return status;
  }

 private:
  Status barrier() { return count_ == 1 ? Status() : context_.barrier(); }

  Status locate(const std::string& path) {
    HEDDLE_ASSIGN(path_, targetOf(path));
    partial_ = path_ + ".partial";
    struct stat old = {};
    replaces_ = ::stat(path_.c_str(), &old) == 0;
    return !replaces_ || S_ISREG(old.st_mode) ? Status() : invalidArgument("not a regular file");
  }

  Status plan(const std::map<std::string, Tensor>& tensors, const Metadata& metadata) {
    for (const auto& [name, tensor] : tensors) {
      const std::optional<Layout> layout = tensor.layout();
      const Tensor& stored = tensors_[name] =
          layout ? relayout(tensor, layoutToWrite(tensor, *layout)) : tensor;
      HEDDLE_TRY(stored.status().within(name));
      if (stored.type() == ElementType::kComplex128)
        return unsupported("{}: safetensors has no complex128: save its two parts", name);
      header_.tensors[name] = {stored.type(), stored.shape()};
    }
    for (const auto& [key, value] : metadata) {
      if (key.starts_with(kReservedPrefix))
        return invalidArgument("the metadata key '{}' is reserved", key);
    }
    header_.metadata = metadata;
    header_.metadata[kVersionKey] = kVersion;
    // Room for the checksums. Where the tensors lie does not change their number.
    for (auto& [name, stored] : header_.tensors) {
      HEDDLE_ASSIGN(stored.bytes, byteSize(stored.type, stored.shape));
      chunkCount_ += chunkCountOf(stored);
    }
    header_.metadata[kChecksumsKey] =
        checksumOf(header_) + std::string(chunkCount_ * kChecksumDigits, '0');
    HEDDLE_ASSIGN(prefix_, encodeSafetensors(header_));
    end_ = prefix_.size();
    for (const auto& [name, stored] : header_.tensors) end_ += stored.bytes;
    return {};
  }

  Status createPartial() {
    // Ranks that each save for themselves often name the same file, and take turns.
    const bool waits = count_ == 1 && context_.processCount() > 1;
    // A try comes to nothing if a save has just ended, or left its file behind.
    for (int tries = context_.processCount() + 1; tries > 0; --tries) {
      // Until it has the permissions of the file that it replaces, it is private.
      Descriptor file(::open(partial_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC,
                             replaces_ ? 0600 : 0666));
      if (!file.valid()) return systemFailure("cannot create " + partial_);
      if (!lock(file, waits ? F_OFD_SETLKW : F_OFD_SETLK, F_WRLCK, 0, 1)) break;
      if (!isAt(file, partial_)) continue;
      if (readAt(file, 0, 1).empty()) {
        file_ = std::move(file);
        return writeAt(file_, 0, bytesOf(prefix_));
      }
      // What a killed save left is not reused, in case one of its processes still writes.
      if (::unlink(partial_.c_str()) != 0) return systemFailure("cannot remove " + partial_);
    }
    return failure(StatusCode::kUnavailable, "another save to it is under way");
  }

  Status openPartial() {
    file_ = Descriptor(::open(partial_.c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC));
    if (!file_.valid()) return systemFailure("cannot open " + partial_ + " of process 0");
    if (readAt(file_, 0, prefix_.size()) == prefix_) return {};
    return invalidArgument("process 0 saves other names, types, shapes or metadata");
  }

  Status writePieces() {
    for (const auto& [name, tensor] : tensors_)
      HEDDLE_TRY(writeTensor(tensor, header_.tensors[name]).within(name));
    if (index_ != 0) HEDDLE_TRY(sync(file_));
    const uint64_t flag = end_ + index_;
    HEDDLE_TRY(withRange(file_, flag, 1, [&] { return writeAt(file_, flag, bytesOf("+")); }));
    return index_ == 0 ? Status() : sync(file_);
  }

  Status writeTensor(const Tensor& tensor, const StoredTensor& stored) {
    const std::optional<Layout> layout = tensor.layout();
    if (!layout || internal::stateOf(layout->mesh()).isPrivate) {
      HEDDLE_ASSIGN(const Array whole, toHost(tensor));
      if (count_ > 1) history_ = internal::extended(history_, internal::historyOf(whole));
      return index_ == 0 ? writeBox(file_, stored, Shape(whole.shape.size()), whole) : Status();
    }
    HEDDLE_ASSIGN(const std::vector<Piece> pieces, unpackToHost(tensor));
    history_ = internal::extended(history_, internal::stateOf(tensor).storage->history);
    for (const Piece& piece : pieces) {
      if (isFirstReplica(*layout, piece.device))
        HEDDLE_TRY(writeBox(file_, stored, piece.offset, piece.array));
    }
    return {};
  }

  /// What this process has saved, and the checksums of every `count_`th chunk. A chunk may hold
  /// pieces of several processes, so it is read back.
  Status makeReport(std::string& report) const {
    report = fmt::format("{:016x}", history_);
    std::vector<std::byte> chunk;
    uint64_t number = 0;
    for (const auto& [name, stored] : header_.tensors) {
      for (uint64_t at = 0; at < stored.bytes; at += chunkBytesOf(stored)) {
        if (number++ % count_ != index_) continue;
        chunk.resize(std::min(chunkBytesOf(stored), stored.bytes - at));
        const uint64_t start = stored.offset + at;
        HEDDLE_TRY(withRange(file_, start, chunk.size(),
                             [&] { return internal::readExactly(file_, start, chunk); }));
        report += internal::checksumOf(chunk);
      }
    }
    return {};
  }

  /// Completes the header. A process that has failed reports nothing.
  Status poolReports(const std::string& own) {
    std::vector<std::string> reports = {own};
    if (count_ > 1) {
      HEDDLE_TRY(engine_.scheduler().exclusively([&]() -> Status {
        HEDDLE_ASSIGN(reports, engine_.world()->allGather(own));
        return {};
      }));
    }
    for (size_t process = 0; process < count_; ++process) {
      if (reports[process].empty())
        return failure(StatusCode::kUnavailable, "it failed in process {}", process);
      if (reports[process].compare(0, kChecksumDigits, reports[0], 0, kChecksumDigits) != 0) {
        return invalidArgument("rank {} saves other tensors than rank 0 under the same names",
                               process);
      }
    }
    std::string& checksums = header_.metadata[kChecksumsKey];
    checksums.resize(kChecksumDigits);
    for (uint64_t number = 0; number < chunkCount_; ++number) {
      checksums.append(reports[number % count_], (1 + number / count_) * kChecksumDigits,
                       kChecksumDigits);
    }
    HEDDLE_ASSIGN(prefix_, encodeSafetensors(header_));
    return {};
  }

  Status commit() {
    HEDDLE_TRY(withRange(file_, end_, count_, [&]() -> Status {
      const std::string flags = readAt(file_, end_, count_);
      const size_t missing = std::min(flags.find('\0'), flags.size());
      if (missing == count_) return {};
      return failure(StatusCode::kUnavailable, "process {} did not write its part", missing);
    }));
    HEDDLE_TRY(writeAt(file_, 0, bytesOf(prefix_)));
    HEDDLE_TRY(copyPermissions(path_, file_));
    if (::ftruncate(file_.get(), static_cast<off_t>(end_)) != 0)
      return systemFailure("cannot finish " + partial_);
    HEDDLE_TRY(sync(file_));
    if (::rename(partial_.c_str(), path_.c_str()) != 0) return systemFailure("cannot replace it");
    const std::filesystem::path folder = std::filesystem::path(path_).parent_path() / "";
    HEDDLE_ASSIGN(const Descriptor listing,
                  Descriptor::openForReading(folder.empty() ? "." : folder.string()));
    return sync(listing);
  }

  Context& context_;
  internal::Engine& engine_;
  const size_t index_;  ///< Among the processes that take part.
  const size_t count_;
  std::string path_;
  std::string partial_;
  bool replaces_ = false;
  uint64_t history_ = 0;  ///< Of all the tensors.
  uint64_t chunkCount_ = 0;
  std::map<std::string, Tensor> tensors_;
  SafetensorsHeader header_;
  std::string prefix_;  ///< The encoded header.
  uint64_t end_ = 0;    ///< Of the finished file.
  Descriptor file_;
};

}  // namespace

Status saveCheckpoint(Context& context, const std::string& path,
                      const std::map<std::string, Tensor>& tensors, const Metadata& metadata) {
  const bool isShared = std::ranges::any_of(tensors, [](const auto& named) {
    const std::optional<Mesh> mesh = named.second.mesh();
    return mesh && internal::stateOf(*mesh).isShared;
  });
  return Save(context, isShared).run(path, tensors, metadata).within("saving " + path);
}

/// The file is read, and not mapped, so that nothing that befalls it can raise a signal here.
struct Checkpoint::State {
  Status open() {
    if (::fstat(file.get(), &opened) != 0) return systemFailure("cannot examine the file");
    if (!S_ISREG(opened.st_mode)) return invalidArgument("not a regular file");
    HEDDLE_ASSIGN(const uint64_t bytes,
                  internal::safetensorsPrefixBytes(bytesOf(readAt(file, 0, sizeof(uint64_t))),
                                                   opened.st_size));
    std::vector<std::byte> prefix(bytes);
    HEDDLE_TRY(internal::readExactly(file, 0, prefix));
    HEDDLE_ASSIGN(header, internal::decodeSafetensors(prefix, opened.st_size));
    if (const auto version = header.metadata.find(kVersionKey);
        version != header.metadata.end() && version->second != kVersion) {
      return unsupported("this release reads only checkpoints of version {}", kVersion);
    }
    if (const auto found = header.metadata.find(kChecksumsKey); found != header.metadata.end())
      HEDDLE_TRY(takeChecksums(found->second));
    std::erase_if(header.metadata,
                  [](const auto& entry) { return entry.first.starts_with(kReservedPrefix); });
    for (const auto& [name, stored] : header.tensors) {
      entries[name] = {stored.type, stored.unknownType.empty() ? stored.shape : stored.unknownShape,
                       stored.unknownType};
    }
    return {};
  }

  Status takeChecksums(const std::string& all) {
    size_t end = kChecksumDigits;
    for (const auto& [name, stored] : header.tensors) {
      const size_t digits = chunkCountOf(stored) * kChecksumDigits;
      checksums[name] = all.substr(std::min(end, all.size()), digits);
      end += digits;
    }
    if (end == all.size() && all.starts_with(checksumOf(header))) return {};
    return failure(StatusCode::kDataLoss,
                   "the header does not match its checksum: the file is damaged, or another "
                   "program changed it and kept the metadata '{}'",
                   kChecksumsKey);
  }

  Tensor load(const std::string& name, const StoredTensor& stored, const Layout& layout) const {
    const auto found = checksums.find(name);
    const bool isChecked = found != checksums.end();
    internal::TensorReader reader(file, stored, isChecked ? found->second : std::string_view());
    Hasher identity;
    if (isChecked) {
      identity.addField(found->second);
    } else if (internal::stateOf(layout.mesh()).isShared) {
      // No process reads all of it, so its name and its first elements have to stand for it.
      constexpr size_t kSampleBytes = size_t{64} << 10;
      identity.addField(name).addField(
          readAt(file, stored.offset, std::min<uint64_t>(stored.bytes, kSampleBytes)));
    }
    const size_t width = internal::elementBytes(stored.type);
    const auto fill = [&](const Box& box, std::span<std::byte> elements) {
      Status status;
      forEachRun(box.shape, {box.shape}, {stored.shape, box.offset},
                 [&](int64_t to, int64_t from, int64_t count) {
                   if (status.ok())
                     status =
                         reader.read(from * width, elements.subspan(to * width, count * width));
                 });
      return status.ok() && !isChecked ? expectUnchanged() : status;
    };
    return internal::generateFrom(identity.digest().low, isChecked, {stored.type, stored.shape},
                                  layout, fill);
  }

  Status expectUnchanged() const {
    struct stat now = {};
    if (::fstat(file.get(), &now) == 0 && now.st_size == opened.st_size &&
        now.st_mtim.tv_sec == opened.st_mtim.tv_sec &&
        now.st_mtim.tv_nsec == opened.st_mtim.tv_nsec) {
      return {};
    }
    return {StatusCode::kDataLoss, "the file has been written to since it was opened"};
  }

  std::string path;
  Descriptor file;
  struct stat opened = {};
  SafetensorsHeader header;
  std::map<std::string, Entry> entries;
  std::map<std::string, std::string> checksums;  ///< By tensor, if the file has any.
};

Result<Checkpoint> Checkpoint::open(const std::string& path) {
  auto state = std::make_shared<State>();
  state->path = path;
  HEDDLE_ASSIGN(state->file, Descriptor::openForReading(path));
  HEDDLE_TRY(state->open().within(path));
  return Checkpoint(std::move(state));
}

const std::map<std::string, Checkpoint::Entry>& Checkpoint::entries() const {
  return state_->entries;
}

const Metadata& Checkpoint::metadata() const { return state_->header.metadata; }

Tensor Checkpoint::load(const std::string& name, const std::optional<Layout>& layout) const {
  const auto found = state_->header.tensors.find(name);
  if (found == state_->header.tensors.end())
    return failure(StatusCode::kNotFound, "{} has no tensor named '{}'", state_->path, name);
  const StoredTensor& stored = found->second;
  const Tensor tensor = [&]() -> Tensor {
    if (!stored.unknownType.empty())
      return unsupported("it has the unknown type {:?}", stored.unknownType.substr(0, 200));
    HEDDLE_ASSIGN(const Layout chosen, layout ? *layout : internal::defaultLayout(stored.shape));
    return state_->load(name, stored, chosen);
  }();
  return tensor.ok() ? tensor : tensor.status().within(fmt::format("{}: '{}'", state_->path, name));
}

}  // namespace heddle::tensor
