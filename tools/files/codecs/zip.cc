#include "tools/files/codecs/zip.h"

#include <zip.h>

#include <array>
#include <memory>

namespace heddle::files {
namespace {

Status unreadable(zip_error_t* error) {
  return failure(StatusCode::kDataLoss, "the archive cannot be read: {}",
                 zip_error_strerror(error));
}

Result<std::vector<std::byte>> decodeMember(zip_t* archive, zip_uint64_t index) {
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
  return contents;
}

}  // namespace

Result<std::vector<ZipMember>> decodeZip(Bytes bytes, std::string_view only) {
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
  std::vector<ZipMember> members;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    const char* stored = zip_get_name(archive.get(), index, 0);
    if (stored == nullptr) return unreadable(zip_get_error(archive.get()));
    if (!only.empty() && only != stored) continue;
    Result<std::vector<std::byte>> contents = decodeMember(archive.get(), index);
    if (!contents.ok()) return contents.status().within(stored);
    members.emplace_back(stored, *std::move(contents));
  }
  return members;
}

}  // namespace heddle::files
