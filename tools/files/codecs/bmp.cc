#include <stb/stb_image.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "tools/files/codecs/image_formats.h"

namespace heddle::files {
namespace {

/// stb_image takes bytes past the end for zeros, so only its source can tell that some are missing.
struct BmpSource {
  Bytes unread;
  bool wasOverrun = false;

  Bytes take(int count) {
    const Bytes taken = unread.first(std::clamp<int64_t>(count, 0, std::ssize(unread)));
    unread = unread.subspan(taken.size());
    return taken;
  }

  static BmpSource& of(void* source) { return *static_cast<BmpSource*>(source); }
  static void skip(void* source, int count) { of(source).take(count); }
  static int isAtEnd(void* source) { return of(source).unread.empty() ? 1 : 0; }

  /// It reads ahead, so only a read that gives nothing is one too many.
  static int read(void* source, char* target, int count) {
    const Bytes taken = of(source).take(count);
    of(source).wasOverrun |= taken.empty();
    std::ranges::copy(textOf(taken), target);
    return static_cast<int>(taken.size());
  }
};

}  // namespace

Result<StoredImage> decodeBmp(Bytes bytes) {
  const stbi_io_callbacks callbacks = {BmpSource::read, BmpSource::skip, BmpSource::isAtEnd};
  int width = 0;
  int height = 0;
  // A pixel takes at least a bit. The height is negative if the rows run downwards.
  BmpSource source{bytes};
  stbi_info_from_callbacks(&callbacks, &source, &width, &height, nullptr);
  const int64_t count = std::abs(int64_t{width} * height);
  if (count > 8 * std::ssize(bytes)) return undecodableImage(kCutShort);
  if (count > kMostPixels) return undecodableImage(kTooLarge);

  source = {bytes};
  Image image;
  const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
      stbi_load_from_callbacks(&callbacks, &source, &width, &height, nullptr, image.channels),
      stbi_image_free);
  if (source.wasOverrun) return undecodableImage(kCutShort);
  if (!pixels) {
    const char* reason = stbi_failure_reason();
    return undecodableImage(reason != nullptr ? reason : "it is damaged");
  }
  if (width <= 0 || height <= 0) return undecodableImage("it has no pixels");
  image.height = height;
  image.width = width;
  image.samples.assign(pixels.get(), pixels.get() + image.height * image.width * image.channels);
  for (uint16_t& sample : image.samples) sample *= Image::kByteStep;
  return StoredImage{std::move(image)};
}

}  // namespace heddle::files
