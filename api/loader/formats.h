// The file formats that the loader can describe.
#pragma once

#include <span>

#include "core/module/model_format.h"

namespace heddle::loader {

std::span<const ModelFormat> modelFormats();

/// For a file that none recognizes it is the first, which says what is wrong with it.
const ModelFormat& formatOf(Bytes file);

}  // namespace heddle::loader
