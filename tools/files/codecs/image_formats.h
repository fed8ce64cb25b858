// The decoders behind image.h, one for each library. Each refuses a file that is cut short.
#pragma once

#include <string>
#include <string_view>

#include "tools/files/codecs/image.h"

namespace heddle::files {

/// How libexif, and a JPEG file, mark the start of EXIF data.
inline constexpr std::string_view kExifPrefix("Exif\0\0", 6);
/// A few bytes can claim any size. This is 2 GiB of samples.
inline constexpr int64_t kMostPixels = int64_t{1} << 28;

/// RGBA in the file's own orientation.
struct StoredImage {
  Image image;
  std::string exif;  ///< Empty if the file has none.
};

Result<StoredImage> decodePng(Bytes bytes);
Result<StoredImage> decodeJpeg(Bytes bytes);
Result<StoredImage> decodeBmp(Bytes bytes);

inline constexpr const char* kCutShort = "it is cut short";
inline constexpr const char* kTooLarge = "it has more than 2^28 pixels";

inline Status undecodableImage(std::string_view reason) {
  return invalidArgument("the image cannot be decoded: {}", reason);
}

}  // namespace heddle::files
