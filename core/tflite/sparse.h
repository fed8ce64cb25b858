// TFLite's sparse encoding: blocked dimensions, each either dense or compressed as in CSR.
#pragma once

#include <vector>

#include "core/tflite/model.h"

namespace heddle::tflite {

/// The most that a sparse tensor may expand to.
inline constexpr int64_t kMaxDensifiedBytes = int64_t{1} << 30;

/// The bytes that a constant with `sparsity` would have if it were dense. Checks the encoding.
Result<std::vector<char>> densify(const Tensor& tensor);

}  // namespace heddle::tflite
