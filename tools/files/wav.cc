#include "tools/files/wav.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "tools/files/little_endian.h"

namespace heddle::files {
namespace {

constexpr uint64_t kIntegerFormat = 1;
constexpr uint64_t kFloatFormat = 3;
constexpr uint64_t kExtensibleFormat = 0xfffe;

Result<Bytes> findChunk(Bytes bytes, std::string_view name) {
  for (uint64_t at = 12; at + 8 <= bytes.size();) {
    // A program that wrote to a pipe could not go back to fill in the size.
    const uint64_t size = std::min(littleEndian(bytes, at + 4, 4), bytes.size() - at - 8);
    if (textOf(bytes.subspan(at, 4)) == name) return bytes.subspan(at + 8, size);
    at += 8 + size + size % 2;
  }
  return invalidArgument("the WAV file has no '{}' chunk", name);
}

double sampleValue(uint64_t stored, uint64_t format, int bits) {
  if (format == kFloatFormat) {
    return bits == 64 ? std::bit_cast<double>(stored)
                      : std::bit_cast<float>(static_cast<uint32_t>(stored));
  }
  if (bits == 8) return stored / 128.0 - 1;  // The only unsigned width.
  return std::ldexp(static_cast<int64_t>(stored << (64 - bits)), -63);
}

}  // namespace

bool looksLikeWav(Bytes bytes) {
  const std::string_view text = textOf(bytes);
  return text.size() >= 12 && text.starts_with("RIFF") && text.substr(8, 4) == "WAVE";
}

Result<Audio> decodeWav(Bytes bytes) {
  HEDDLE_ASSIGN(const Bytes header, findChunk(bytes, "fmt "));
  HEDDLE_ASSIGN(const Bytes data, findChunk(bytes, "data"));
  uint64_t format = littleEndian(header, 0, 2);
  if (format == kExtensibleFormat) format = littleEndian(header, 24, 2);
  const int channels = littleEndian(header, 2, 2);
  const int bits = littleEndian(header, 14, 2);
  const bool readable = format == kFloatFormat
                            ? bits == 32 || bits == 64
                            : format == kIntegerFormat && bits % 8 == 0 && bits > 0 && bits <= 32;
  if (!readable || channels == 0) {
    return unsupported("WAV format {} with {} channels of {} bits cannot be read: save it as PCM",
                       format, channels, bits);
  }
  const int width = bits / 8;
  Audio audio{static_cast<int>(littleEndian(header, 4, 4)),
              std::vector<float>(data.size() / width / channels)};
  size_t at = 0;
  for (float& sample : audio.samples) {
    double sum = 0;
    for (int channel = 0; channel < channels; ++channel, at += width) {
      sum += sampleValue(littleEndian(data, at, width), format, bits);
    }
    sample = sum / channels;
  }
  return audio;
}

}  // namespace heddle::files
