// PNG, JPEG and BMP images.
#pragma once

#include "tools/files/array.h"

namespace heddle::files {

bool looksLikeImage(Bytes bytes);

/// Gives uint8[height, width, channels]: grey, RGB or RGBA for 1, 3 or 4 channels, whichever the
/// file holds. The image is turned upright and stretched to the size asked for; kDynamicDim keeps
/// the file's.
Result<Array> decodeImage(Bytes bytes, int64_t height, int64_t width, int channels);

}  // namespace heddle::files
