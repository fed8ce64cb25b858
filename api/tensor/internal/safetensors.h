// The safetensors format: the length of a header in 8 little-endian bytes, the header as JSON, and
// the tensors' row-major elements with no gaps.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/base/file.h"
#include "core/types/shape.h"

namespace heddle::tensor::internal {

struct StoredTensor {
  ElementType type = ElementType::kFloat32;
  Shape shape;
  uint64_t offset = 0;  ///< In the file.
  uint64_t bytes = 0;
  /// What the header says instead, if Heddle does not know its type. It is a row of bytes above.
  std::string unknownType;
  Shape unknownShape;
};

struct SafetensorsHeader {
  std::map<std::string, StoredTensor> tensors;
  std::map<std::string, std::string> metadata;
};

/// Places each tensor, aligned to its elements, and gives the bytes in front of the first.
Result<std::string> encodeSafetensors(SafetensorsHeader& header);

/// How many bytes lie in front of the tensors, given at least the first 8 of a file.
Result<uint64_t> safetensorsPrefixBytes(Bytes start, uint64_t fileBytes);

/// `start` is the file, or else those bytes of a file of `fileBytes`. Succeeds only if the tensors
/// cover the rest exactly.
Result<SafetensorsHeader> decodeSafetensors(Bytes start, std::optional<uint64_t> fileBytes = {});

}  // namespace heddle::tensor::internal
