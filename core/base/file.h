// Descriptors and mapped files that close themselves.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "core/base/status.h"

namespace heddle {

using Bytes = std::span<const std::byte>;

inline Bytes bytesOf(std::string_view text) { return std::as_bytes(std::span(text)); }
/// Editors on Windows start a text with a byte-order mark, which parsers refuse.
inline std::string_view withoutByteOrderMark(std::string_view text) {
  return text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0);
}
inline std::string_view textOf(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// "`action`: " and the text of errno. The code is kNotFound for ENOENT, else kUnavailable.
Status systemFailure(std::string_view action);

/// Owns a file descriptor. Those made here are closed on exec.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.release()) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  static Result<Descriptor> openForReading(const std::string& path);
  /// An anonymous file in memory that holds `contents`. `name` shows in /proc.
  static Result<Descriptor> inMemory(const char* name, Bytes contents = {});

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }
  int release() { return std::exchange(fd_, -1); }

 private:
  int fd_ = -1;
};

Status writeAll(int fd, Bytes bytes);

/// Read-only bytes that start on a page. Copies share one mapping, which outlives the descriptor.
class MappedFile {
 public:
  MappedFile() = default;

  static Result<MappedFile> open(const std::string& path);
  /// Maps the whole of a regular file, whatever the descriptor's position.
  static Result<MappedFile> map(int fd);
  static Result<MappedFile> copyOf(Bytes bytes);

  Bytes bytes() const { return {data_.get(), size_}; }

  /// Takes the pages within `part` out of this process's resident set. They return when read.
  void evict(Bytes part) const;

 private:
  std::shared_ptr<const std::byte> data_;
  size_t size_ = 0;
};

}  // namespace heddle
