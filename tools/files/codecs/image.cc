#include "tools/files/codecs/image.h"

#include <libexif/exif-data.h>
#include <stb/stb_image_resize.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "tools/files/codecs/image_formats.h"

namespace heddle::files {
namespace {

constexpr int kAlpha = 3;

using Decoder = Result<StoredImage> (*)(Bytes);

Decoder decoderFor(Bytes bytes) {
  const std::string_view text = textOf(bytes);
  if (text.starts_with("\x89PNG")) return decodePng;
  if (text.starts_with("\xff\xd8\xff")) return decodeJpeg;
  return text.starts_with("BM") ? decodeBmp : nullptr;
}

/// What makes the stored pixels upright: reversing, and then transposing.
struct Orientation {
  bool reversesRows = false;
  bool reversesColumns = false;
  bool transposes = false;
};

Orientation orientationOf(const std::string& exif) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(exif.data()), exif.size()),
      exif_data_unref);
  if (!data) return {};
  // The other directories describe a thumbnail.
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->size < sizeof(ExifShort)) return {};
  const int code = exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
  return {.reversesRows = code == 3 || code == 4 || code == 6 || code == 7,
          .reversesColumns = code == 2 || code == 3 || code == 7 || code == 8,
          .transposes = code >= 5 && code <= 8};
}

Image upright(const Image& stored, Orientation orientation) {
  const int64_t rows = stored.height;
  const int64_t columns = stored.width;
  const int64_t channels = stored.channels;
  Image image = stored;
  if (orientation.transposes) std::swap(image.height, image.width);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t y = orientation.reversesRows ? rows - 1 - row : row;
      const int64_t x = orientation.reversesColumns ? columns - 1 - column : column;
      const int64_t place = orientation.transposes ? x * rows + y : y * columns + x;
      std::copy_n(&stored.samples[(row * columns + column) * channels], channels,
                  &image.samples[place * channels]);
    }
  }
  return image;
}

/// By ITU-R BT.601.
uint32_t greyOf(const uint16_t* pixel) {
  return (299U * pixel[0] + 587U * pixel[1] + 114U * pixel[2] + 500) / 1000;
}

/// White, as on paper, unless all that the image shows is so light that white would hide it.
uint32_t backgroundFor(const Image& image) {
  uint32_t contrastOnWhite = 0;
  uint32_t contrastOnBlack = 0;
  for (size_t at = 0; at < image.samples.size(); at += image.channels) {
    const uint16_t* pixel = &image.samples[at];
    const uint32_t grey = greyOf(pixel);
    contrastOnWhite = std::max(contrastOnWhite, (Image::kWhite - grey) * pixel[kAlpha]);
    contrastOnBlack = std::max(contrastOnBlack, grey * pixel[kAlpha]);
  }
  return contrastOnWhite < contrastOnBlack / 4 ? 0 : Image::kWhite;
}

/// From RGBA to grey or RGB.
void flatten(Image& image, int channels) {
  const uint32_t background = backgroundFor(image);
  uint16_t* target = image.samples.data();
  for (size_t at = 0; at < image.samples.size(); at += image.channels) {
    const uint16_t* pixel = &image.samples[at];
    const uint32_t alpha = pixel[kAlpha];
    const uint32_t behind = background * (Image::kWhite - alpha) + Image::kWhite / 2;
    for (int i = 0; i < channels; ++i) {
      *target++ = ((channels == 1 ? greyOf(pixel) : pixel[i]) * alpha + behind) / Image::kWhite;
    }
  }
  image.channels = channels;
  image.samples.resize(image.height * image.width * channels);
}

Status resize(Image& image, int64_t height, int64_t width) {
  if (height == image.height && width == image.width) return {};
  std::vector<uint16_t> resized(height * width * image.channels);
  if (!resized.empty() &&
      stbir_resize_uint16_generic(
          image.samples.data(), image.width, image.height, 0, resized.data(), width, height, 0,
          image.channels, image.channels > kAlpha ? kAlpha : STBIR_ALPHA_CHANNEL_NONE, 0,
          STBIR_EDGE_CLAMP, STBIR_FILTER_DEFAULT, STBIR_COLORSPACE_LINEAR, nullptr) == 0) {
    return failure(StatusCode::kUnavailable, "no memory to resize the image");
  }
  image.height = height;
  image.width = width;
  image.samples = std::move(resized);
  return {};
}

}  // namespace

bool looksLikeImage(Bytes bytes) { return decoderFor(bytes) != nullptr; }

Result<Image> decodeImage(Bytes bytes, int64_t height, int64_t width, int channels) {
  const Decoder decode = decoderFor(bytes);
  if (decode == nullptr) return undecodableImage("it is no PNG, JPEG or BMP file");
  HEDDLE_ASSIGN(StoredImage stored, decode(bytes));
  Image& image = stored.image;
  if (channels != image.channels) flatten(image, channels);
  const Orientation orientation = orientationOf(stored.exif);
  if (orientation.transposes) std::swap(height, width);
  HEDDLE_TRY(resize(image, height == kDynamicDim ? image.height : height,
                    width == kDynamicDim ? image.width : width));
  return upright(image, orientation);
}

}  // namespace heddle::files
