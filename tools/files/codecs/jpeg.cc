#include <array>
#include <csetjmp>
#include <cstdio>

#include "tools/files/codecs/image_formats.h"

// They need <cstdio> first, and jerror.h needs the settings that jpeglib.h brings.
#include <jpeglib.h>
//
#include <jerror.h>

namespace heddle::files {
namespace {

constexpr int kExifMarker = JPEG_APP0 + 1;

class JpegDecoder {
 public:
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }

  Result<StoredImage> decode(Bytes bytes) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = fail;
    errors_.emit_message = judge;
    // libjpeg reports errors only by a long jump, so `read` keeps nothing that needs destroying.
    if (setjmp(onError_) != 0) return undecodableImage(error_.data());
    return read(bytes) ? Result<StoredImage>(std::move(stored_)) : undecodableImage(kTooLarge);
  }

 private:
  bool read(Bytes bytes) {
    jpeg_create_decompress(&jpeg_);
    jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_save_markers(&jpeg_, kExifMarker, 0xffff);
    jpeg_read_header(&jpeg_, TRUE);
    for (auto* marker = jpeg_.marker_list; marker && stored_.exif.empty(); marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with(kExifPrefix)) stored_.exif = data;
    }
    Image& image = stored_.image;
    image.height = jpeg_.image_height;
    image.width = jpeg_.image_width;
    if (image.height * image.width > kMostPixels) return false;

    if (jpeg_.out_color_space != JCS_CMYK) jpeg_.out_color_space = JCS_EXT_RGBA;
    jpeg_start_decompress(&jpeg_);
    row_.resize(image.width * image.channels);
    image.samples.reserve(image.height * row_.size());
    while (jpeg_.output_scanline < jpeg_.output_height) {
      JSAMPROW row = row_.data();
      jpeg_read_scanlines(&jpeg_, &row, 1);
      if (jpeg_.out_color_space == JCS_CMYK) turnInksToLight();
      for (const JSAMPLE sample : row_) image.samples.push_back(sample * Image::kByteStep);
    }
    jpeg_finish_decompress(&jpeg_);
    return true;
  }

  /// libjpeg has no conversion from CMYK. Adobe's files hold the inks inverted.
  void turnInksToLight() {
    const auto light = [&](JSAMPLE ink) { return jpeg_.saw_Adobe_marker ? ink : 255 - ink; };
    for (auto pixel = row_.begin(); pixel != row_.end(); pixel += 4) {
      for (int i = 0; i < 3; ++i) pixel[i] = (light(pixel[i]) * light(pixel[3]) + 127) / 255;
      pixel[3] = 255;
    }
  }

  static void fail(j_common_ptr jpeg) {
    auto* self = static_cast<JpegDecoder*>(jpeg->client_data);
    jpeg->err->format_message(jpeg, self->error_.data());
    std::longjmp(self->onError_, 1);
  }

  /// libjpeg only warns where it makes up pixels. The warnings that pass are cameras' quirks.
  static void judge(j_common_ptr jpeg, int level) {
    const int code = jpeg->err->msg_code;
    const bool isQuirk = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                         code == JWRN_NOT_SEQUENTIAL || code == JWRN_ADOBE_XFORM;
    if (level < 0 && !isQuirk) fail(jpeg);
  }

  jpeg_decompress_struct jpeg_ = {};
  jpeg_error_mgr errors_ = {};
  std::jmp_buf onError_ = {};
  std::array<char, JMSG_LENGTH_MAX> error_ = {};
  std::vector<JSAMPLE> row_;
  StoredImage stored_;
};

}  // namespace

Result<StoredImage> decodeJpeg(Bytes bytes) { return JpegDecoder().decode(bytes); }

}  // namespace heddle::files
