#include "core/base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include "core/base/align.h"

namespace heddle {

Status systemFailure(std::string_view action) {
  const int error = errno;
  return failure(error == ENOENT ? StatusCode::kNotFound : StatusCode::kUnavailable, "{}: {}",
                 action, std::generic_category().message(error));
}

Descriptor::~Descriptor() {
  if (valid()) ::close(fd_);
}

Result<Descriptor> Descriptor::openForReading(const std::string& path) {
  const std::string action = "cannot open " + path;
  Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return systemFailure(action);
  return file;
}

Result<Descriptor> Descriptor::inMemory(const char* name, Bytes contents) {
  Descriptor file(::memfd_create(name, MFD_CLOEXEC));
  if (!file.valid()) return systemFailure("cannot create a file in memory");
  HEDDLE_TRY(writeAll(file.get(), contents));
  return file;
}

Status writeAll(int fd, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(fd, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes = bytes.subspan(written);
    } else if (errno != EINTR) {
      return systemFailure("cannot write");
    }
  }
  return {};
}

Result<MappedFile> MappedFile::open(const std::string& path) {
  HEDDLE_ASSIGN(const Descriptor file, Descriptor::openForReading(path));
  Result<MappedFile> mapped = map(file.get());
  if (!mapped.ok()) return mapped.status().within(path);
  return mapped;
}

Result<MappedFile> MappedFile::map(int fd) {
  struct stat facts = {};
  if (::fstat(fd, &facts) != 0) return systemFailure("cannot examine the file");
  if (!S_ISREG(facts.st_mode)) return invalidArgument("not a regular file");
  MappedFile file;
  file.size_ = facts.st_size;
  if (file.size_ == 0) return file;
  void* address = ::mmap(nullptr, file.size_, PROT_READ, MAP_PRIVATE, fd, 0);
  if (address == MAP_FAILED) return systemFailure("cannot map the file");
  file.data_.reset(static_cast<std::byte*>(address),
                   [size = file.size_](std::byte* data) { ::munmap(data, size); });
  return file;
}

Result<MappedFile> MappedFile::copyOf(Bytes bytes) {
  HEDDLE_ASSIGN(const Descriptor file, Descriptor::inMemory("heddle-copy", bytes));
  return map(file.get());
}

void MappedFile::evict(Bytes part) const {
  if (part.empty()) return;
  const size_t page = ::sysconf(_SC_PAGESIZE);
  const size_t offset = part.data() - data_.get();
  const size_t begin = alignUp(offset, page);
  const size_t end = (offset + part.size()) / page * page;
  if (begin < end) {
    ::madvise(const_cast<std::byte*>(data_.get()) + begin, end - begin, MADV_DONTNEED);
  }
}

}  // namespace heddle
