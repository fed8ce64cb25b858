#include "api/tensor/internal/checksums.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "core/base/hash.h"

namespace heddle::tensor::internal {
namespace {

// These two are part of the format.
constexpr uint64_t kLeastChunkBytes = uint64_t{256} << 10;
/// Keeps the header short, however large a tensor is.
constexpr uint64_t kMostChunks = 256;

std::string digitsOf(const Digest& digest) { return fmt::format("{:016x}", digest.low); }

}  // namespace

uint64_t chunkBytesOf(const StoredTensor& tensor) {
  return std::max(kLeastChunkBytes, (tensor.bytes + kMostChunks - 1) / kMostChunks);
}

uint64_t chunkCountOf(const StoredTensor& tensor) {
  return (tensor.bytes + chunkBytesOf(tensor) - 1) / chunkBytesOf(tensor);
}

std::string checksumOf(Bytes bytes) { return digitsOf(hashOf(bytes)); }

std::string checksumOf(const SafetensorsHeader& header) {
  Hasher hasher;
  hasher.addField(std::to_string(header.tensors.size()));
  for (const auto& [name, tensor] : header.tensors) {
    hasher.addField(name).addField(nameOf(tensor.type)).addField(tensor.unknownType);
    hasher.addField(textOf(std::as_bytes(std::span(tensor.shape))));
  }
  for (const auto& [key, value] : header.metadata) {
    if (key != kChecksumsKey) hasher.addField(key).addField(value);
  }
  return digitsOf(hasher.digest());
}

Status readExactly(const Descriptor& file, uint64_t offset, std::span<std::byte> into) {
  while (!into.empty()) {
    const ssize_t count = ::pread(file.get(), into.data(), into.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return systemFailure("cannot read");
    if (count == 0) return {StatusCode::kDataLoss, "the file has been cut short"};
    into = into.subspan(count);
    offset += count;
  }
  return {};
}

TensorReader::TensorReader(const Descriptor& file, const StoredTensor& tensor,
                           std::string_view checksums)
    : file_(file),
      tensor_(tensor),
      checksums_(checksums),
      chunkBytes_(checksums.empty() ? kLeastChunkBytes : chunkBytesOf(tensor)) {}

Status TensorReader::read(uint64_t offset, std::span<std::byte> into) {
  while (!into.empty()) {
    const uint64_t index = offset / chunkBytes_;
    const uint64_t skipped = offset % chunkBytes_;
    const uint64_t bytes = std::min(chunkBytes_, tensor_.bytes - index * chunkBytes_);
    const std::span<std::byte> part = into.first(std::min<uint64_t>(into.size(), bytes - skipped));
    if (part.size() == bytes) {
      HEDDLE_TRY(readChunk(index, part));
    } else {
      if (std::exchange(heldIndex_, UINT64_MAX) != index) {
        held_.resize(bytes);
        HEDDLE_TRY(readChunk(index, std::as_writable_bytes(std::span(held_))));
      }
      heldIndex_ = index;
      std::ranges::copy(bytesOf(held_).subspan(skipped, part.size()), part.begin());
    }
    into = into.subspan(part.size());
    offset += part.size();
  }
  return {};
}

Status TensorReader::readChunk(uint64_t index, std::span<std::byte> into) const {
  const uint64_t start = tensor_.offset + index * chunkBytes_;
  HEDDLE_TRY(readExactly(file_, start, into));
  if (checksums_.empty() ||
      checksumOf(into) == checksums_.substr(index * kChecksumDigits, kChecksumDigits)) {
    return {};
  }
  return failure(StatusCode::kDataLoss,
                 "bytes {} to {} do not match their checksum: the file was damaged or changed "
                 "after it was saved",
                 start, start + into.size());
}

}  // namespace heddle::tensor::internal
