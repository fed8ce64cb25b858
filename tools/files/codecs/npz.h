// NumPy's .npz files, which are zip archives of .npy files.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tools/files/array.h"

namespace heddle::files {

bool looksLikeNpz(Bytes bytes);

/// The arrays with their names, in the archive's order.
Result<std::vector<std::pair<std::string, Array>>> decodeNpz(Bytes bytes);

}  // namespace heddle::files
