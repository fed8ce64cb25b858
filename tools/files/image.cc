#include "tools/files/image.h"

#include <stb/stb_image.h>
#include <stb/stb_image_resize.h>

#include <climits>
#include <cstring>
#include <memory>
#include <utility>

#include "tools/files/exif.h"
#include "tools/files/little_endian.h"

namespace heddle::files {
namespace {

Array upright(const Array& stored, Orientation orientation) {
  const int64_t rows = stored.shape[0];
  const int64_t columns = stored.shape[1];
  const int64_t channels = stored.shape[2];
  Array image = stored;
  if (orientation.transposes) std::swap(image.shape[0], image.shape[1]);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t y = orientation.reversesRows ? rows - 1 - row : row;
      const int64_t x = orientation.reversesColumns ? columns - 1 - column : column;
      const int64_t place = orientation.transposes ? x * rows + y : y * columns + x;
      std::memcpy(&image.data[place * channels], &stored.data[(row * columns + column) * channels],
                  channels);
    }
  }
  return image;
}

}  // namespace

bool looksLikeImage(Bytes bytes) {
  const std::string_view text = textOf(bytes);
  // Two letters alone would match too much raw data, so also check the size of the BMP header.
  return text.starts_with("\x89PNG") || text.starts_with("\xff\xd8\xff") ||
         (text.starts_with("BM") && littleEndian(bytes, 14, 4) <= 124);
}

Result<Array> decodeImage(Bytes bytes, int64_t height, int64_t width, int channels) {
  if (bytes.size() > INT_MAX) return unsupported("the image is too large");
  int fileWidth = 0;
  int fileHeight = 0;
  const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
      stbi_load_from_memory(reinterpret_cast<const stbi_uc*>(bytes.data()), bytes.size(),
                            &fileWidth, &fileHeight, nullptr, channels),
      stbi_image_free);
  if (!pixels) {
    const char* reason = stbi_failure_reason();
    return invalidArgument("the image cannot be decoded: {}", reason ? reason : "it is damaged");
  }
  const Orientation orientation = orientationOf(bytes);
  if (orientation.transposes) std::swap(height, width);
  if (height == kDynamicDim) height = fileHeight;
  if (width == kDynamicDim) width = fileWidth;
  HEDDLE_ASSIGN(Array image, Array::zeros(ElementType::kUInt8, {height, width, channels}));
  if (image.data.empty()) return upright(image, orientation);
  auto* target = reinterpret_cast<unsigned char*>(image.data.data());
  if (height == fileHeight && width == fileWidth) {
    std::memcpy(target, pixels.get(), image.data.size());
  } else if (!stbir_resize_uint8(pixels.get(), fileWidth, fileHeight, 0, target, width, height, 0,
                                 channels)) {
    return failure(StatusCode::kUnavailable, "no memory to resize the image");
  }
  return upright(image, orientation);
}

}  // namespace heddle::files
