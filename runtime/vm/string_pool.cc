#include "runtime/vm/string_pool.h"

#include "core/types/string_tensor.h"

namespace heddle::runtime {

void StringPool::clear() {
  if (strings_.empty()) return;
  ids_ = {};
  strings_.clear();
}

Status StringPool::intern(Bytes packed, std::span<Id> ids) {
  HEDDLE_TRY(unpackStrings(packed, views_));
  if (packed.empty()) views_.resize(ids.size());
  if (views_.size() != ids.size()) {
    return invalidArgument("a tensor of {} elements holds {} strings", ids.size(), views_.size());
  }
  for (size_t i = 0; i < ids.size(); ++i) {
    if (views_[i].empty()) {
      ids[i] = 0;
    } else if (const auto found = ids_.find(views_[i]); found != ids_.end()) {
      ids[i] = found->second;
    } else {
      const std::string& kept = strings_.emplace_back(views_[i]);
      ids[i] = ids_[kept] = strings_.size();
    }
  }
  return {};
}

Status StringPool::pack(std::span<const Id> ids, std::vector<std::byte>& packed) {
  views_.clear();
  for (Id id : ids) {
    if (id > strings_.size()) return invalidArgument("a string tensor was used as numbers");
    views_.push_back(id == 0 ? std::string_view() : strings_[id - 1]);
  }
  HEDDLE_ASSIGN(const size_t bytes, packedSize(views_));
  packed.resize(bytes);
  packStrings(views_, packed.data());
  return {};
}

}  // namespace heddle::runtime
