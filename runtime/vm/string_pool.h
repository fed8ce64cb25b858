// The strings of one invocation. Bytecode and kernels handle only their ids.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/base/file.h"
#include "core/base/status.h"

namespace heddle::runtime {

class StringPool {
 public:
  using Id = uint32_t;

  void clear();

  /// Fills `ids` from a packed tensor of as many strings. No bytes at all mean empty strings.
  Status intern(Bytes packed, std::span<Id> ids);
  Status pack(std::span<const Id> ids, std::vector<std::byte>& packed);

 private:
  std::deque<std::string> strings_;  ///< That of id 1 first; 0 is the empty string.
  std::unordered_map<std::string_view, Id> ids_;
  std::vector<std::string_view> views_;
};

}  // namespace heddle::runtime
