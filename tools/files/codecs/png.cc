#include <png.h>

#include <cstring>

#include "tools/files/codecs/image_formats.h"

namespace heddle::files {
namespace {

class PngDecoder {
 public:
  explicit PngDecoder(Bytes bytes) : unread_(bytes) {}
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Result<StoredImage> decode() {
    if (info_ == nullptr) return failure(StatusCode::kUnavailable, "no memory to decode the image");
    // libpng reports errors only by a long jump, so `read` keeps nothing that needs destroying.
    if (setjmp(png_jmpbuf(png_)) != 0) return undecodableImage(error_);
    read();
    return std::move(stored_);
  }

 private:
  void read() {
    png_set_read_fn(png_, this, supply);
    png_read_info(png_, info_);
    Image& image = stored_.image;
    image.height = png_get_image_height(png_, info_);
    image.width = png_get_image_width(png_, info_);
    image.isDeep = png_get_bit_depth(png_, info_) > 8;
    if (image.height * image.width > kMostPixels) png_error(png_, kTooLarge);

    png_set_expand_16(png_);
    png_set_gray_to_rgb(png_);
    png_set_add_alpha(png_, Image::kWhite, PNG_FILLER_AFTER);
    png_set_swap(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    const int64_t stride = image.width * image.channels;
    image.samples.resize(image.height * stride);
    for (int64_t row = 0; row < passes * image.height; ++row) {
      uint16_t* samples = &image.samples[row % image.height * stride];
      png_read_row(png_, reinterpret_cast<png_bytep>(samples), nullptr);
    }
    png_read_end(png_, info_);

    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &exif) != 0) {
      stored_.exif.append(kExifPrefix).append(reinterpret_cast<const char*>(exif), size);
    }
  }

  static void supply(png_structp png, png_bytep target, size_t count) {
    Bytes& unread = static_cast<PngDecoder*>(png_get_io_ptr(png))->unread_;
    if (count > unread.size()) png_error(png, kCutShort);
    std::memcpy(target, unread.data(), count);
    unread = unread.subspan(count);
  }

  static void fail(png_structp png, const char* message) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->error_ = message;
    png_longjmp(png, 1);
  }

  /// Warnings are about chunks that the pixels do not depend on.
  static void ignore(png_structp, const char*) {}

  Bytes unread_;
  std::string error_;
  StoredImage stored_;
  png_structp png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail, ignore);
  png_infop info_ = png_create_info_struct(png_);
};

}  // namespace

Result<StoredImage> decodePng(Bytes bytes) { return PngDecoder(bytes).decode(); }

Result<std::vector<std::byte>> encodePng(const Image& image) {
  std::vector<uint8_t> samples;
  samples.reserve(image.samples.size());
  for (const uint16_t sample : image.samples) samples.push_back(sample / Image::kByteStep);
  png_image png = {.version = PNG_IMAGE_VERSION,
                   .width = static_cast<png_uint_32>(image.width),
                   .height = static_cast<png_uint_32>(image.height),
                   .format = PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::vector<std::byte> file(size);
  if (png_image_write_to_memory(&png, file.data(), &size, 0, samples.data(), 0, nullptr) == 0) {
    return invalidArgument("the image cannot be encoded: {}", png.message);
  }
  file.resize(size);
  return file;
}

}  // namespace heddle::files
