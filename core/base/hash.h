// XXH3, for checksums and content keys. It finds accidents, and is no defence against forgery.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <string>

#include "core/base/file.h"

namespace heddle {

struct Digest {
  uint64_t high = 0;
  uint64_t low = 0;

  friend auto operator<=>(const Digest&, const Digest&) = default;
  /// 32 lower-case hexadecimal digits.
  std::string hex() const;
};

/// Hashes a stream. The digest does not depend on how the stream was cut into pieces.
class Hasher {
 public:
  Hasher();
  ~Hasher();

  Hasher& add(Bytes bytes);
  /// Adds the length too, so that neighbouring fields cannot run together.
  Hasher& addField(std::string_view text);
  /// Adds a file, or a part of it, without keeping it resident.
  Hasher& addFile(const MappedFile& file) { return addFile(file, file.bytes()); }
  Hasher& addFile(const MappedFile& file, Bytes part);
  Digest digest() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

Digest hashOf(Bytes bytes);

}  // namespace heddle
