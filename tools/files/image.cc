#include "tools/files/image.h"

#include <stb/stb_image.h>
#include <stb/stb_image_resize.h>

#include <climits>
#include <cstring>
#include <memory>

#include "tools/files/little_endian.h"

namespace heddle::files {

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
  if (height == kDynamicDim) height = fileHeight;
  if (width == kDynamicDim) width = fileWidth;
  HEDDLE_ASSIGN(Array image, Array::zeros(ElementType::kUInt8, {height, width, channels}));
  if (image.data.empty()) return image;
  auto* target = reinterpret_cast<unsigned char*>(image.data.data());
  if (height == fileHeight && width == fileWidth) {
    std::memcpy(target, pixels.get(), image.data.size());
  } else if (!stbir_resize_uint8(pixels.get(), fileWidth, fileHeight, 0, target, width, height, 0,
                                 channels)) {
    return failure(StatusCode::kUnavailable, "no memory to resize the image");
  }
  return image;
}

}  // namespace heddle::files
