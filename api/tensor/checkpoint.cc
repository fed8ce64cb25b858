#include "api/tensor/checkpoint.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "api/tensor/internal/pieces.h"
#include "api/tensor/internal/safetensors.h"

namespace heddle::tensor {
namespace {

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

/// One process's part in a save. The first process owns the partial file. That ends in a byte for
/// each process, which it sets once its pieces are on disk.
class Save {
 public:
  Save(Context& context, const std::string& path)
      : context_(context), path_(path), partial_(path + ".partial") {}

  Status run(const std::map<std::string, Tensor>& tensors, const Metadata& metadata) {
    const bool leads = context_.processIndex() == 0;
    // Whatever goes wrong here, the other processes wait at each barrier.
    Status status = plan(tensors, metadata);
    const auto note = [&](Status next) {
      if (status.ok()) status = std::move(next);
    };
    if (leads && status.ok()) note(createPartial());
    note(context_.barrier());
    if (!leads && status.ok()) note(openPartial());
    if (status.ok()) note(writePieces());
    note(context_.barrier());
    if (leads && status.ok()) note(commit());
    if (leads && !status.ok() && isAt(file_, partial_)) ::unlink(partial_.c_str());
    note(context_.barrier());
    if (!leads && status.ok() && !isAt(file_, path_))
      return failure(StatusCode::kUnavailable, "it failed in another process");
    return status;
  }

 private:
  Status plan(const std::map<std::string, Tensor>& tensors, const Metadata& metadata) {
    for (const auto& [name, tensor] : tensors) {
      const std::optional<Layout> layout = tensor.layout();
      Tensor& summed = tensors_[name] = tensor;
      if (layout && !layout->sumAxes().empty())
        summed = relayout(tensor, internal::withoutSum(*layout));
      HEDDLE_TRY(summed.status().within(name));
      header_.tensors[name] = {summed.type(), summed.shape()};
    }
    for (const auto& [key, value] : metadata) {
      if (key.starts_with(kReservedPrefix))
        return invalidArgument("the metadata key '{}' is reserved", key);
    }
    header_.metadata = metadata;
    header_.metadata[kVersionKey] = kVersion;
    HEDDLE_ASSIGN(prefix_, encodeSafetensors(header_));
    end_ = prefix_.size();
    for (const auto& [name, stored] : header_.tensors) end_ += stored.bytes;
    return {};
  }

  Status createPartial() {
    // What a killed save left is unlinked, not reused, in case one of its processes still writes.
    for (const bool isRetry : {false, true}) {
      Descriptor file(::open(partial_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666));
      if (!file.valid()) return systemFailure("cannot create " + partial_);
      if (!lock(file, F_OFD_SETLK, F_WRLCK, 0, 1) || !isAt(file, partial_)) break;
      if (readAt(file, 0, 1).empty()) {
        file_ = std::move(file);
        return writeAt(file_, 0, bytesOf(prefix_));
      }
      if (!isRetry && ::unlink(partial_.c_str()) != 0)
        return systemFailure("cannot remove " + partial_);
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
    HEDDLE_TRY(sync(file_));
    const uint64_t flag = end_ + context_.processIndex();
    HEDDLE_TRY(withRange(file_, flag, 1, [&] { return writeAt(file_, flag, bytesOf("+")); }));
    return context_.processIndex() == 0 ? Status() : sync(file_);
  }

  Status writeTensor(const Tensor& tensor, const StoredTensor& stored) {
    const std::optional<Layout> layout = tensor.layout();
    if (!layout) {
      HEDDLE_ASSIGN(const Array whole, toHost(tensor));
      return writeBox(file_, stored, Shape(whole.shape.size()), whole);
    }
    HEDDLE_ASSIGN(const std::vector<Piece> pieces, unpackToHost(tensor));
    for (const Piece& piece : pieces) {
      if (isFirstReplica(*layout, piece.device))
        HEDDLE_TRY(writeBox(file_, stored, piece.offset, piece.array));
    }
    return {};
  }

  Status commit() {
    const auto count = static_cast<size_t>(context_.processCount());
    HEDDLE_TRY(withRange(file_, end_, count, [&]() -> Status {
      const std::string flags = readAt(file_, end_, count);
      const size_t missing = std::min(flags.find('\0'), flags.size());
      if (missing == count) return {};
      return failure(StatusCode::kUnavailable, "process {} did not write its part", missing);
    }));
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
  std::string path_;
  std::string partial_;
  std::map<std::string, Tensor> tensors_;
  SafetensorsHeader header_;
  std::string prefix_;  ///< The encoded header.
  uint64_t end_ = 0;    ///< Of the finished file.
  Descriptor file_;
};

}  // namespace

Status saveCheckpoint(Context& context, const std::string& path,
                      const std::map<std::string, Tensor>& tensors, const Metadata& metadata) {
  return Save(context, path).run(tensors, metadata).within("saving " + path);
}

struct Checkpoint::State {
  std::string path;
  MappedFile file;
  SafetensorsHeader header;
  std::map<std::string, Entry> entries;
};

Result<Checkpoint> Checkpoint::open(const std::string& path) {
  auto state = std::make_shared<State>();
  state->path = path;
  HEDDLE_ASSIGN(state->file, MappedFile::open(path));
  Result<SafetensorsHeader> header = internal::decodeSafetensors(state->file.bytes());
  if (!header.ok()) return header.status().within(path);
  state->header = *std::move(header);
  if (const auto version = state->header.metadata.extract(kVersionKey);
      version && version.mapped() != kVersion) {
    return unsupported("{}: this release reads only checkpoints of version {}", path, kVersion);
  }
  for (const auto& [name, stored] : state->header.tensors)
    state->entries[name] = {stored.type, stored.shape};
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
  const Bytes bytes = state_->file.bytes().subspan(stored.offset, stored.bytes);
  const std::string where = fmt::format("{}: '{}'", state_->path, name);
  if (stored.type == ElementType::kBool &&
      std::ranges::any_of(bytes, [](std::byte b) { return b > std::byte{1}; })) {
    return failure(StatusCode::kDataLoss, "{} holds a bool that is neither 0 nor 1", where);
  }
  const Tensor tensor = distribute({stored.type, stored.shape, bytes.data()}, layout);
  state_->file.evict(bytes);
  return tensor.ok() ? tensor : tensor.status().within(where);
}

}  // namespace heddle::tensor
