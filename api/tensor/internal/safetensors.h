// The safetensors format: the length of a header in 8 little-endian bytes, the header as JSON, and
// the tensors' row-major elements with no gaps.
#pragma once

#include <map>
#include <string>

#include "core/file.h"
#include "core/shape.h"

namespace heddle::tensor::internal {

struct StoredTensor {
  ElementType type = ElementType::kFloat32;
  Shape shape;
  uint64_t offset = 0;  ///< In the file.
  uint64_t bytes = 0;
};

struct SafetensorsHeader {
  std::map<std::string, StoredTensor> tensors;
  std::map<std::string, std::string> metadata;
};

/// Places each tensor, aligned to its elements, and gives the bytes in front of the first.
Result<std::string> encodeSafetensors(SafetensorsHeader& header);

/// Succeeds only if the tensors cover the rest of `file` exactly.
Result<SafetensorsHeader> decodeSafetensors(Bytes file);

}  // namespace heddle::tensor::internal
