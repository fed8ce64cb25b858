// NumPy's .npy files.
#pragma once

#include <string>

#include "tools/files/array.h"

namespace heddle::files {

bool looksLikeNpy(Bytes bytes);

/// Takes any format version, either byte order, and C or Fortran order.
Result<Array> decodeNpy(Bytes bytes);

Result<Array> readNpy(const std::string& path);

/// NumPy has no bfloat16, so that is written as float32.
Status writeNpy(const std::string& path, const Array& array);

}  // namespace heddle::files
