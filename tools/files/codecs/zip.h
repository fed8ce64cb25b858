// Zip archives, which may follow other data, as those in .tflite files do.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "core/base/file.h"
#include "core/base/status.h"

namespace heddle::files {

using ZipMember = std::pair<std::string, std::vector<std::byte>>;

/// The members with their names, in the archive's order. If `only` is a name, those that have it.
Result<std::vector<ZipMember>> decodeZip(Bytes bytes, std::string_view only = {});

}  // namespace heddle::files
