#include "api/onnx/provider/partitions.h"

#include <algorithm>
#include <map>

#include "core/onnx/operators.h"

namespace heddle::ort {
namespace {

using namespace abi;

/// Before this release, a fused node does not get the values that its subgraphs capture.
constexpr int kFirstToFuseControlFlow = 27;

int elementTypeOf(const Host& host, const OrtValueInfo* value) {
  const OrtTensorTypeAndShapeInfo* type = value ? host.tensorType(value) : nullptr;
  return type ? static_cast<int>(host.get(host.GetTensorElementType, type)) : 0;
}

/// Numbers of whole bytes, up to bfloat16, are the same in both runtimes' memory.
bool canLeave(const Host& host, const OrtValueInfo* value) {
  constexpr int kBFloat16 = 16;
  const int type = elementTypeOf(host, value);
  return type != 0 && type <= kBFloat16;
}

/// Without the ranks of its inputs, a partition could not be compiled before it is claimed.
bool canEnter(const Host& host, const OrtValueInfo* value) {
  return canLeave(host, value) && host.hasRank(host.tensorType(value));
}

/// A graph's nodes by their positions, and the edges between them.
class Partitioner {
 public:
  Partitioner(const Host& host, const OrtGraph* graph, const std::set<const OrtNode*>& refused)
      : host_(host), nodes_(host.nodes(graph)), results_(host.outputs(graph)) {
    for (size_t i = 0; i < nodes_.size(); ++i) {
      const char* owner = host.get(host.Node_GetEpName, nodes_[i]);
      // Asked here too, so that a long chain of such nodes does not take a round for each.
      const auto isWithinReach = [&](const OrtValueInfo* value) {
        const size_t from = producerOf(value);
        return (from != kNone && isTaken_[from]) || host.isConstant(value) || canEnter(host, value);
      };
      uses_.push_back(host.uses(nodes_[i]));
      isTaken_.push_back((owner == nullptr || *owner == '\0') && !refused.contains(nodes_[i]) &&
                         isSupported(host, nodes_[i]) &&
                         std::ranges::all_of(uses_[i], isWithinReach));
      for (const OrtValueInfo* value : host.outputs(nodes_[i])) producers_[value] = i;
    }
  }

  std::vector<Partition> run() {
    std::map<int, Partition> byLevel;
    do {
      byLevel = group();
    } while (std::exchange(hasShrunk_, false));
    std::vector<Partition> partitions;
    for (auto& [level, partition] : byLevel) {
      if (!partition.outputs.empty()) partitions.push_back(std::move(partition));
    }
    return partitions;
  }

 private:
  static constexpr size_t kNone = SIZE_MAX;

  size_t producerOf(const OrtValueInfo* value) const {
    const auto found = producers_.find(value);
    return found == producers_.end() ? kNone : found->second;
  }

  /// A node's level is the most times that a path to it goes from Heddle to the host. The taken
  /// nodes of one level are a partition, since a path that leaves them rises.
  std::map<int, Partition> group() {
    std::map<int, Partition> partitions;
    std::vector<int> levels(nodes_.size());
    const std::vector<bool> isTaken = isTaken_;
    const auto give = [&](const OrtValueInfo* value) {
      const size_t from = producerOf(value);
      if (from != kNone && isTaken[from])
        cross(from, value, canLeave, partitions[levels[from]].outputs);
    };
    for (size_t i = 0; i < nodes_.size(); ++i) {
      for (const OrtValueInfo* value : uses_[i]) {
        if (const size_t from = producerOf(value); from != kNone)
          levels[i] = std::max(levels[i], levels[from] + (isTaken[from] && !isTaken[i] ? 1 : 0));
      }
      if (isTaken[i]) partitions[levels[i]].nodes.push_back(nodes_[i]);
      for (const OrtValueInfo* value : uses_[i]) {
        const size_t from = producerOf(value);
        if (isTaken[i] && from != kNone && isTaken[from] && levels[from] == levels[i]) continue;
        give(value);
        if (isTaken[i] && !host_.isConstant(value))
          cross(i, value, canEnter, partitions[levels[i]].inputs);
      }
    }
    std::ranges::for_each(results_, give);
    return partitions;
  }

  /// Makes `value` a port, or if it cannot be one, as a sequence cannot, gives `node` back.
  void cross(size_t node, const OrtValueInfo* value, decltype(canEnter) canCross, Values& ports) {
    if (!canCross(host_, value)) {
      isTaken_[node] = false;
      hasShrunk_ = true;
    } else if (std::ranges::count(ports, value) == 0) {
      ports.push_back(value);
    }
  }

  const Host& host_;
  Nodes nodes_;
  Values results_;
  std::vector<Values> uses_;
  std::map<const OrtValueInfo*, size_t> producers_;
  std::vector<bool> isTaken_;
  bool hasShrunk_ = false;
};

}  // namespace

bool isSupported(const Host& host, const OrtNode* node) {
  const auto isText = [&](const OrtValueInfo* value) {
    return elementTypeOf(host, value) == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING;
  };
  const auto isWhollySupported = [&](const auto& subgraph) {
    return host.release() >= kFirstToFuseControlFlow &&
           std::ranges::all_of(host.nodes(subgraph.second),
                               [&](const OrtNode* inner) { return isSupported(host, inner); });
  };
  return onnx::isSupported(host.get(host.Node_GetDomain, node),
                           host.get(host.Node_GetOperatorType, node),
                           host.get(host.Node_GetSinceVersion, node)) &&
         std::ranges::none_of(host.uses(node), isText) &&
         std::ranges::none_of(host.outputs(node), isText) &&
         std::ranges::all_of(host.subgraphs(node), isWhollySupported);
}

std::vector<Partition> partitionsOf(const Host& host, const OrtGraph* graph,
                                    const std::set<const OrtNode*>& refused) {
  return Partitioner(host, graph, refused).run();
}

}  // namespace heddle::ort
