// A .npz file is a zip archive of .npy files.
#define ZLIB_CONST
#include <zlib.h>

#include "tools/files/little_endian.h"
#include "tools/files/npy.h"

namespace heddle::files {
namespace {

constexpr std::string_view kMemberMagic = "PK\3\4";
constexpr std::string_view kDirectoryMagic = "PK\1\2";
constexpr std::string_view kEndMagic = "PK\5\6";
constexpr size_t kMemberHeaderBytes = 30;
constexpr size_t kDirectoryHeaderBytes = 46;
constexpr uint64_t kZip64Marker = 0xffffffff;
constexpr uint64_t kMaxDeflateRatio = 1032;

Status damaged() { return failure(StatusCode::kDataLoss, "the .npz archive is damaged"); }

Result<Bytes> slice(Bytes bytes, uint64_t offset, uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) return damaged();
  return bytes.subspan(offset, size);
}

Result<std::vector<std::byte>> inflated(Bytes packed, uint64_t size) {
  if (size / kMaxDeflateRatio > packed.size()) return damaged();
  std::vector<std::byte> data(size);
  z_stream stream{.next_in = reinterpret_cast<const Bytef*>(packed.data()),
                  .avail_in = static_cast<uInt>(packed.size()),
                  .next_out = reinterpret_cast<Bytef*>(data.data()),
                  .avail_out = static_cast<uInt>(size)};
  const bool whole =
      inflateInit2(&stream, -MAX_WBITS) == Z_OK && inflate(&stream, Z_FINISH) == Z_STREAM_END;
  inflateEnd(&stream);
  if (!whole) return damaged();
  return data;
}

/// Decodes the member that `record`, from the archive's directory, describes.
Result<Array> decodeMember(Bytes archive, Bytes record) {
  const uint64_t method = littleEndian(record, 10, 2);
  const uint64_t checksum = littleEndian(record, 16, 4);
  const uint64_t packedSize = littleEndian(record, 20, 4);
  const uint64_t size = littleEndian(record, 24, 4);
  const uint64_t header = littleEndian(record, 42, 4);
  if (size == kZip64Marker || header == kZip64Marker) {
    return unsupported("a .npz archive this large cannot be read: use .npy files");
  }
  const uint64_t start = header + kMemberHeaderBytes + littleEndian(archive, header + 26, 2) +
                         littleEndian(archive, header + 28, 2);
  HEDDLE_ASSIGN(Bytes contents, slice(archive, start, packedSize));
  std::vector<std::byte> unpacked;
  if (method == Z_DEFLATED) {
    HEDDLE_ASSIGN(unpacked, inflated(contents, size));
    contents = unpacked;
  } else if (method != 0) {
    return unsupported("zip compression method {} cannot be read", method);
  }
  if (crc32_z(0, reinterpret_cast<const Bytef*>(contents.data()), contents.size()) != checksum) {
    return damaged();
  }
  return decodeNpy(contents);
}

}  // namespace

bool looksLikeNpz(Bytes bytes) { return textOf(bytes).starts_with(kMemberMagic); }

Result<std::vector<std::pair<std::string, Array>>> decodeNpz(Bytes bytes) {
  const size_t end = textOf(bytes).rfind(kEndMagic);
  if (end == std::string_view::npos) return damaged();
  std::vector<std::pair<std::string, Array>> arrays;
  uint64_t at = littleEndian(bytes, end + 16, 4);
  for (uint64_t left = littleEndian(bytes, end + 10, 2); left > 0; --left) {
    const uint64_t nameBytes = littleEndian(bytes, at + 28, 2);
    HEDDLE_ASSIGN(const Bytes record, slice(bytes, at, kDirectoryHeaderBytes + nameBytes));
    if (!textOf(record).starts_with(kDirectoryMagic)) return damaged();
    std::string_view name = textOf(record.last(nameBytes));
    if (name.ends_with(".npy")) name.remove_suffix(4);
    Result<Array> array = decodeMember(bytes, record);
    if (!array.ok()) return array.status().within(name);
    arrays.emplace_back(name, *std::move(array));
    at += record.size() + littleEndian(record, 30, 2) + littleEndian(record, 32, 2);
  }
  return arrays;
}

}  // namespace heddle::files
