// The checksums of a checkpoint, which are one text in its metadata: that of the header, and then
// one for each chunk of each tensor, in the order of their names. With chunks, a process can verify
// its part of a tensor without reading the rest.
#pragma once

#include <string>
#include <string_view>

#include "api/tensor/internal/safetensors.h"

namespace heddle::tensor::internal {

inline constexpr const char* kChecksumsKey = "heddle.checksums";
inline constexpr size_t kChecksumDigits = 16;

/// Of each chunk but the last.
uint64_t chunkBytesOf(const StoredTensor& tensor);
uint64_t chunkCountOf(const StoredTensor& tensor);

std::string checksumOf(Bytes bytes);
/// Of the tensors' names, types and shapes, and of the rest of the metadata.
std::string checksumOf(const SafetensorsHeader& header);

/// Fills `into` from `offset` on. Fails if the file ends before that.
Status readExactly(const Descriptor& file, uint64_t offset, std::span<std::byte> into);

/// Reads parts of one stored tensor, best in rising order.
class TensorReader {
 public:
  /// `checksums` are those of its chunks, or empty if the file has none.
  TensorReader(const Descriptor& file, const StoredTensor& tensor, std::string_view checksums);

  /// `offset` counts from the tensor's start.
  Status read(uint64_t offset, std::span<std::byte> into);

 private:
  Status readChunk(uint64_t index, std::span<std::byte> into) const;

  const Descriptor& file_;
  const StoredTensor& tensor_;
  std::string_view checksums_;
  uint64_t chunkBytes_;
  std::string held_;  ///< The last chunk of which only a part was wanted.
  uint64_t heldIndex_ = UINT64_MAX;
};

}  // namespace heddle::tensor::internal
