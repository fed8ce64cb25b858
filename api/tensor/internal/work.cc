#include "api/tensor/internal/work.h"

#include <algorithm>

namespace heddle::tensor::internal {
namespace {

using flat::Op;

// Work is counted in elements that one thread computes.
constexpr double kBriefWork = 1 << 15;
constexpr double kMultiplyAddsPerElement = 16;
/// An operator of the library is several primitives.
constexpr double kPassesOfOperator = 4;
constexpr double kLikelyIterations = 64;
/// Symbolic kernels lose a tenth or so of their time, and this much work takes ten times as long as
/// compiling a node does.
constexpr double kWorkToRepayNode = 1 << 25;
/// A compilation's fixed cost, in nodes.
constexpr double kNodesOfCompilation = 4;
/// Stands for resizing a module that serves other shapes in between.
constexpr double kWorkOfCall = 1 << 14;

}  // namespace

double workOf(const flat::Function& function, const flat::Node& node) {
  const auto sizeOf = [&](int32_t value) {
    return static_cast<double>(*elementCount(function.types[value].constant().shape));
  };
  const auto lastOf = [&](int32_t value) {
    return std::max<double>(function.types[value].shape.back().constant(), 1);
  };
  const double size = node.valueCount == 0 ? 0 : sizeOf(node.firstValue);
  const bool isOperator = node.op == Op::kOperator;
  double depth = 0;
  if (node.op == Op::kContract) {
    depth = lastOf(node.operands[0]);
  } else if (isOperator && node.text == "conv") {
    depth = sizeOf(node.operands[1]) / lastOf(node.operands[1]);
  } else if (isOperator && node.text == "attention") {
    depth = kPassesOfOperator *
            static_cast<double>(function.types[node.operands[1]].shape.end()[-2].constant());
  }
  return size * ((isOperator ? kPassesOfOperator : 1) + depth / kMultiplyAddsPerElement);
}

namespace {

double workOf(const flat::Function& function) {
  double work = 0;
  std::vector<double> runs = {1};  // Of each open region.
  for (const flat::Node& node : function.nodes) {
    if (node.op == Op::kIf) runs.push_back(runs.back());
    if (node.op == Op::kTransform)
      runs.push_back(runs.back() * std::max<double>(node.sizes[0][0].constant(), 1));
    if (node.op == Op::kEnd) runs.pop_back();
    if (node.op == Op::kWhile) {
      const auto bound = static_cast<double>(node.lists[0][0]);
      runs.push_back(runs.back() * (bound < 0 ? kLikelyIterations : bound));
    }
    work += runs.back() * internal::workOf(function, node);
  }
  return work;
}

}  // namespace

bool isBrief(const flat::Function& function) {
  return std::ranges::none_of(function.nodes, &flat::Node::mayLoop) &&
         workOf(function) <= kBriefWork;
}

int64_t callsToRepayCompiling(const flat::Function& function) {
  const double nodes = static_cast<double>(function.nodes.size()) + kNodesOfCompilation;
  return static_cast<int64_t>(nodes * kWorkToRepayNode / (workOf(function) + kWorkOfCall));
}

}  // namespace heddle::tensor::internal
