#include "core/flat/model_call.h"

#include <algorithm>

namespace heddle::flat {

Result<ModelCall> ModelCall::of(const Node& node) {
  const std::vector<Integers>& lists = node.lists;
  const auto isType = [](const Integers& list) {
    return !list.empty() && list[0] >= 0 && list[0] < kElementTypeCount;
  };
  if (lists.size() < 3 || lists[0].size() != 2 || !node.sizes.empty() ||
      lists[1].size() + lists[2].size() != node.operands.size() ||
      !std::all_of(lists.begin() + 3, lists.end(), isType)) {
    return invalidArgument("a call of a model has the wrong operands or attributes");
  }
  ModelCall call = {static_cast<int32_t>(lists[0][0]),
                    static_cast<int32_t>(lists[0][1]),
                    {lists[1].begin(), lists[1].end()},
                    lists[2]};
  for (const Integers& type : std::span(lists).subspan(3))
    call.outputs.push_back({static_cast<ElementType>(type[0]), {type.begin() + 1, type.end()}});
  return call;
}

std::vector<Integers> ModelCall::lists() const {
  std::vector<Integers> lists = {
      {entry, subgraph}, Integers(inputs.begin(), inputs.end()), weights};
  for (const auto& [element, shape] : outputs) {
    Integers& type = lists.emplace_back(1, static_cast<int64_t>(element));
    type.insert(type.end(), shape.begin(), shape.end());
  }
  return lists;
}

}  // namespace heddle::flat
