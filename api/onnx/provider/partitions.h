// Which of a graph's nodes go to Heddle, and in which groups.
#pragma once

#include <set>

#include "api/onnx/provider/host.h"

namespace heddle::ort {

/// Nodes in the order in which they run. No path leaves them and comes back.
struct Partition {
  Nodes nodes;
  Values inputs;  ///< But for the constants.
  Values outputs;
};

/// Whether Heddle has the node's operator, and all those of its subgraphs.
bool isSupported(const Host& host, const abi::OrtNode* node);

/// As few as the unsupported nodes allow. Those in `refused` count as unsupported.
std::vector<Partition> partitionsOf(const Host& host, const abi::OrtGraph* graph,
                                    const std::set<const abi::OrtNode*>& refused);

}  // namespace heddle::ort
