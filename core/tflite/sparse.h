// TFLite's sparse encoding: blocked dimensions, each either dense or compressed as in CSR.
#pragma once

#include <vector>

#include "core/tflite/model.h"

namespace heddle::tflite {

/// The most that a sparse tensor may expand to.
inline constexpr int64_t kMaxDensifiedBytes = int64_t{1} << 30;

/// The values of a dimension's segments or indices, whichever width they are stored in.
std::vector<int64_t> indexVector(schema::SparseIndexVector kind, const void* table);

/// The bytes that a constant with `sparsity` would have if it were dense. Checks the encoding.
Result<std::vector<char>> densify(const Tensor& tensor);

}  // namespace heddle::tflite
