// Initializers that a run replaces.
#pragma once

#include <span>
#include <string>

#include "core/base/file.h"

namespace heddle::ort {

/// The model without these initializers of its main graph, which leaves them plain inputs.
Result<std::string> withoutInitializers(Bytes model, std::span<const std::string> names);

}  // namespace heddle::ort
