#include "tools/files/exif.h"

#include "tools/files/little_endian.h"

namespace heddle::files {
namespace {

constexpr uint64_t kStartOfImage = 0xffd8;
constexpr uint64_t kStartOfScan = 0xffda;
constexpr uint64_t kExifSegment = 0xffe1;
constexpr std::string_view kExifPrefix("Exif\0\0", 6);
constexpr uint64_t kEntryBytes = 12;
constexpr uint64_t kOrientationTag = 0x112;

uint64_t bigEndian(Bytes bytes, uint64_t offset, int width) {
  return __builtin_bswap64(littleEndian(bytes, offset, width)) >> 8 * (8 - width);
}

/// The TIFF structure that holds the notes, or nothing.
Bytes notesOf(Bytes file) {
  if (bigEndian(file, 0, 2) != kStartOfImage) return {};
  for (uint64_t offset = 2; offset + 4 <= file.size();) {
    const uint64_t marker = bigEndian(file, offset, 2);
    const uint64_t length = bigEndian(file, offset + 2, 2);
    if (marker == kStartOfScan || length < 2 || offset + 2 + length > file.size()) break;
    const Bytes segment = file.subspan(offset + 4, length - 2);
    if (marker == kExifSegment && textOf(segment).starts_with(kExifPrefix))
      return segment.subspan(kExifPrefix.size());
    offset += 2 + length;
  }
  return {};
}

}  // namespace

Orientation orientationOf(Bytes file) {
  const Bytes notes = notesOf(file);
  const auto field = textOf(notes).starts_with("MM") ? bigEndian : littleEndian;
  const uint64_t directory = field(notes, 4, 4);
  for (uint64_t index = 0; index < field(notes, directory, 2); ++index) {
    const uint64_t entry = directory + 2 + index * kEntryBytes;
    if (field(notes, entry, 2) != kOrientationTag) continue;
    const uint64_t code = field(notes, entry + 8, 2);
    return {.reversesRows = code == 3 || code == 4 || code == 6 || code == 7,
            .reversesColumns = code == 2 || code == 3 || code == 7 || code == 8,
            .transposes = code >= 5 && code <= 8};
  }
  return {};
}

}  // namespace heddle::files
