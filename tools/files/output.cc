#include "tools/files/output.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "core/base/clock.h"

namespace heddle::files {
namespace {

Status writeInPlace(const std::string& path, Bytes contents) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file.valid()) return systemFailure("cannot write " + path);
  return writeAll(file.get(), contents).within(path);
}

}  // namespace

Status writeFile(const std::string& path, Bytes contents) {
  struct stat old = {};
  const bool exists = stat(path.c_str(), &old) == 0;
  // These names stand for a descriptor, even one that leads to a regular file.
  const bool isDescriptor = path.starts_with("/dev/std") || path.starts_with("/dev/fd/");
  std::error_code error;
  const std::filesystem::path target =
      exists ? std::filesystem::canonical(path, error) : std::filesystem::path(path);
  if (isDescriptor || error || (exists && !S_ISREG(old.st_mode))) {
    return writeInPlace(path, contents);
  }

  const std::string draft =
      target.parent_path() / fmt::format(".heddle-draft-{}-{}", getpid(), nowNanos());
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  // A file may be writable in a folder that is not.
  if (!file.valid()) {
    return errno == EACCES ? writeInPlace(path, contents) : systemFailure("cannot write " + path);
  }
  if (exists) fchmod(file.get(), old.st_mode & ACCESSPERMS);
  Status status = writeAll(file.get(), contents).within(path);
  if (status.ok() && std::rename(draft.c_str(), target.c_str()) != 0) {
    // One that is mounted by itself, as in a container, cannot be replaced.
    status = errno == EBUSY ? writeInPlace(path, contents) : systemFailure("cannot write " + path);
  }
  unlink(draft.c_str());
  return status;
}

Status makeFolder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (!error) return {};
  return failure(StatusCode::kUnavailable, "cannot make the folder {}: {}", path, error.message());
}

Status flushStandardOutput() {
  if (std::fflush(stdout) != 0) return systemFailure("cannot write the output");
  if (std::ferror(stdout) != 0) return failure(StatusCode::kUnavailable, "cannot write the output");
  return {};
}

}  // namespace heddle::files
