// LiteRT lets many operators set the types of their results, whatever the file declares. Tools
// that edit models rely on that, and leave stale types behind.
#pragma once

#include "core/tflite/model.h"

namespace heddle::tflite {

/// Gives each such result the type that it has when the subgraph runs.
void deriveResultTypes(Subgraph& subgraph);

}  // namespace heddle::tflite
