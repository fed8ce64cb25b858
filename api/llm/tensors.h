// Small helpers for the tensors of a session.
#pragma once

#include <vector>

#include "api/session/session.h"

namespace heddle::llm {

using Token = int32_t;

/// Gives an entry point the shapes that its module declares.
inline Status allocate(heddle::Session& session, size_t entry) {
  std::vector<Shape> shapes;
  for (const TensorInfo& input : session.module().reflection().entries[entry].inputs) {
    shapes.push_back(input.shape);
  }
  return session.resize(entry, shapes);
}

/// How many integers `store` can write; 0 for a tensor of another type.
inline int64_t integersIn(const runtime::TensorView& tensor) {
  const bool isInteger = tensor.type == ElementType::kInt32 || tensor.type == ElementType::kInt64;
  return isInteger ? tensor.bytes * 8 / bitsOf(tensor.type) : 0;
}

inline void store(const runtime::TensorView& tensor, size_t index, int64_t value) {
  if (tensor.type == ElementType::kInt64) {
    tensor.as<int64_t>()[index] = value;
  } else {
    tensor.as<int32_t>()[index] = value;
  }
}

}  // namespace heddle::llm
