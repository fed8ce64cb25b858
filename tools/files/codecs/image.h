// PNG, JPEG and BMP images.
#pragma once

#include <cstdint>
#include <vector>

#include "core/base/file.h"
#include "core/base/status.h"
#include "core/types/shape.h"

namespace heddle::files {

struct Image {
  static constexpr uint16_t kWhite = 65535;
  /// What an 8-bit sample is multiplied by.
  static constexpr uint16_t kByteStep = kWhite / 255;

  int64_t height = 0;
  int64_t width = 0;
  /// Grey, RGB or RGBA for 1, 3 or 4. Colours are not multiplied by alpha.
  int channels = 4;
  /// Whether the file has more than 8 bits in a sample.
  bool isDeep = false;
  /// By row, column and channel, from 0 to kWhite whatever the file's depth.
  std::vector<uint16_t> samples;
};

bool looksLikeImage(Bytes bytes);

/// The image is turned upright and stretched to the size asked for; kDynamicDim keeps the file's.
/// With fewer than 4 channels, it is laid on white, or on black if white would hide it.
Result<Image> decodeImage(Bytes bytes, int64_t height, int64_t width, int channels);

/// A PNG file of RGB pixels, with 8 bits in a sample.
Result<std::vector<std::byte>> encodePng(const Image& image);

}  // namespace heddle::files
