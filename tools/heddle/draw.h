// `heddle run --draw`
#pragma once

#include "tools/files/codecs/image.h"
#include "tools/heddle/findings.h"

namespace heddle::cli {

/// Marks an RGB image with the boxes, the mask or the key points, or with the best classes' names.
void draw(const Findings& findings, files::Image& image);

}  // namespace heddle::cli
