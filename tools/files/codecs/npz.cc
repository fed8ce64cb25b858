#include "tools/files/codecs/npz.h"

#include "tools/files/codecs/zip.h"
#include "tools/files/npy.h"

namespace heddle::files {

bool looksLikeNpz(Bytes bytes) { return textOf(bytes).starts_with("PK\3\4"); }

Result<std::vector<std::pair<std::string, Array>>> decodeNpz(Bytes bytes) {
  HEDDLE_ASSIGN(std::vector<ZipMember> members, decodeZip(bytes));
  std::vector<std::pair<std::string, Array>> arrays;
  for (auto& [name, contents] : members) {
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    Result<Array> array = decodeNpy(std::exchange(contents, {}));
    if (!array.ok()) return array.status().within(name);
    arrays.emplace_back(name, *std::move(array));
  }
  return arrays;
}

}  // namespace heddle::files
