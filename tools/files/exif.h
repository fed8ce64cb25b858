// How a camera was held, which it notes in a JPEG file instead of turning the pixels.
#pragma once

#include "core/file.h"

namespace heddle::files {

/// What makes the stored pixels upright: reversing, and then transposing.
struct Orientation {
  bool reversesRows = false;
  bool reversesColumns = false;
  bool transposes = false;
};

/// Changes nothing if the file is no JPEG, or its note is absent or damaged.
Orientation orientationOf(Bytes file);

}  // namespace heddle::files
