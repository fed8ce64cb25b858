#include "tools/files/codecs/npz.h"

#include <zip.h>

#include <array>
#include <memory>

#include "tools/files/npy.h"

namespace heddle::files {
namespace {

Status unreadable(zip_error_t* error) {
  return failure(StatusCode::kDataLoss, "the .npz archive cannot be read: {}",
                 zip_error_strerror(error));
}

Result<Array> decodeMember(zip_t* archive, zip_uint64_t index) {
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> member(zip_fopen_index(archive, index, 0),
                                                                 zip_fclose);
  if (!member) return unreadable(zip_get_error(archive));
  // To its end, where libzip compares the checksum, and not to the size that the archive claims.
  std::vector<std::byte> contents;
  std::array<std::byte, 1 << 16> piece;
  while (const zip_int64_t count = zip_fread(member.get(), piece.data(), piece.size())) {
    if (count < 0) return unreadable(zip_file_get_error(member.get()));
    contents.insert(contents.end(), piece.begin(), piece.begin() + count);
  }
  return decodeNpy(contents);
}

}  // namespace

bool looksLikeNpz(Bytes bytes) { return textOf(bytes).starts_with("PK\3\4"); }

Result<std::vector<std::pair<std::string, Array>>> decodeNpz(Bytes bytes) {
  zip_error_t error;
  zip_error_init(&error);
  const std::unique_ptr<zip_error_t, void (*)(zip_error_t*)> finishError(&error, zip_error_fini);
  zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, &error);
  const std::unique_ptr<zip_t, void (*)(zip_t*)> archive(
      zip_open_from_source(source, ZIP_RDONLY, &error), zip_discard);
  if (!archive) {
    zip_source_free(source);
    return unreadable(&error);
  }
  std::vector<std::pair<std::string, Array>> arrays;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    const char* stored = zip_get_name(archive.get(), index, 0);
    if (stored == nullptr) return unreadable(zip_get_error(archive.get()));
    std::string_view name = stored;
    if (name.ends_with(".npy")) name.remove_suffix(4);
    Result<Array> array = decodeMember(archive.get(), index);
    if (!array.ok()) return array.status().within(name);
    arrays.emplace_back(name, *std::move(array));
  }
  return arrays;
}

}  // namespace heddle::files
