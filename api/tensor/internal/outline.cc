#include "api/tensor/internal/outline.h"

#include <algorithm>

namespace heddle::tensor::internal {

using flat::Op;

Outline::Outline(const Trace& trace) : givenBy(trace.function().types.size(), -1) {
  const flat::Function& all = trace.function();
  const auto indexOf = [&](const heddle::Mesh& core) {
    const auto found = std::ranges::find(trace.meshes(), core,
                                         [](const Mesh& mesh) { return stateOf(mesh).core; });
    return found == trace.meshes().end() ? kSeveralMeshes
                                         : static_cast<int>(found - trace.meshes().begin());
  };
  std::vector<int> meshOf(all.types.size(), kNoMesh);
  Statement next;
  const auto meet = [&](int mesh) {
    if (mesh == kNoMesh || mesh == next.mesh) return;
    next.mesh = next.mesh == kNoMesh ? mesh : kSeveralMeshes;
  };
  int depth = 0;
  for (const flat::Node& node : all.nodes) {
    if (node.begins()) ++depth;
    if (node.op == Op::kEnd) --depth;
    if (node.op == Op::kArgument) {
      const std::optional<Mesh> mesh = trace.sources().at(node.firstValue).tensor.mesh();
      if (mesh) meet(meshOf[node.firstValue] = indexOf(stateOf(*mesh).core));
    }
    if (node.op == Op::kReshard) meet(indexOf(all.layouts[node.layout].mesh));
    for (const int32_t operand : node.operands) meet(meshOf[operand]);
    ++next.end;
    if (depth != 0) continue;
    std::fill_n(meshOf.begin() + node.firstValue, node.valueCount, next.mesh);
    std::fill_n(givenBy.begin() + node.firstValue, node.valueCount, statements.size());
    statements.push_back(std::exchange(next, {next.end, next.end}));
  }
}

bool isCostly(const flat::Node& node) {
  if (node.op == Op::kOperator) return node.text != "straight_through";
  return node.op == Op::kContract || node.op == Op::kReduce || node.op == Op::kScan ||
         node.op == Op::kSort || node.op == Op::kKernel || node.op == Op::kModel ||
         node.op == Op::kEnd;
}

}  // namespace heddle::tensor::internal
