// Spreads the given layouts through the decision graph. Where they meet, a node is left several
// choices.

#include "compiler/sharding/decision_graph.h"

namespace heddle::sharding {

using namespace mlir;

namespace {

class Propagation {
 public:
  Propagation(const DecisionGraph& decisions, const Mesh& mesh, int axis)
      : decisions_(decisions),
        mesh_(mesh),
        axis_(axis),
        choices_(decisions.nodes.size(), {kReplicated}),
        states_(decisions.edges.size()) {}

  std::vector<SmallVector<Choice>> run() {
    SmallVector<int> seeds;
    for (auto [index, node] : llvm::enumerate(decisions_.nodes)) {
      if (!node.isGiven || !isHere(node) || node.choiceOn(axis_) == kReplicated) continue;
      choices_[index] = {node.choiceOn(axis_)};
      spread(node, node.choiceOn(axis_), /*fromSource=*/true);
      seeds.push_back(static_cast<int>(index));
    }
    while (!pending_.empty()) {
      const auto [edge, state] = pending_.pop_back_val();
      allow(edge->source, [&](const Node& node, Choice c) { return node.resultState(c) == state; });
      for (const auto [reader, use] : edge->readers)
        allow(reader, [&](const Node& node, Choice c) { return node.useState(c, use) == state; });
    }

    // An output that nothing split flows into would surprise its user by being split.
    const std::vector<bool> reached = downstreamOf(seeds);
    for (auto [index, node] : llvm::enumerate(decisions_.nodes)) {
      if (node.isOutput && !reached[index]) choices_[index].truncate(1);
    }
    return std::move(choices_);
  }

 private:
  bool isHere(const Node& node) const { return !node.isEverywhere && node.split.mesh == mesh_; }

  /// Lets a node take each choice that `fits`, and passes on what follows from it.
  void allow(int index, function_ref<bool(const Node&, Choice)> fits) {
    const Node& node = decisions_.nodes[index];
    if (node.isGiven || !isHere(node)) return;
    auto splittable = dyn_cast_or_null<Splittable>(node.primitive);
    const Choice first = splittable && splittable.isLinear() ? kPending : 0;
    for (Choice choice = first; choice < std::ssize(node.splitting.rules); ++choice) {
      if (llvm::is_contained(choices_[index], choice) || !fits(node, choice)) continue;
      choices_[index].push_back(choice);
      spread(node, choice, /*fromSource=*/false);
    }
  }

  void spread(const Node& node, Choice choice, bool fromSource) {
    for (const Value result : node.results) offer(result, node.resultState(choice), fromSource);
    for (auto [index, use] : llvm::enumerate(node.uses)) {
      // Wanting addends is no reason to split the sums that come before.
      if (const State state = node.useState(choice, index); state != kPending)
        offer(use->get(), state, /*fromSource=*/false);
    }
  }

  void offer(Value value, State state, bool fromSource) {
    const DecisionGraph::Edge* edge = decisions_.edgeOf(value);
    if (edge == nullptr || state == kReplicated) return;
    const Node& source = decisions_.nodes[edge->source];
    auto& known = states_[edge - decisions_.edges.data()];
    if ((source.isGiven && !fromSource) || !isHere(source) || llvm::is_contained(known, state))
      return;
    known.push_back(state);
    pending_.emplace_back(edge, state);
  }

  std::vector<bool> downstreamOf(SmallVector<int> nodes) const {
    std::vector<bool> reached(decisions_.nodes.size());
    while (!nodes.empty()) {
      const int index = nodes.pop_back_val();
      if (reached[index] || decisions_.nodes[index].isEverywhere) continue;
      reached[index] = true;
      for (const Value result : decisions_.nodes[index].results) {
        for (const DecisionGraph::Reader& reader : decisions_.edgeOf(result)->readers)
          nodes.push_back(reader.node);
      }
    }
    return reached;
  }

  const DecisionGraph& decisions_;
  const Mesh& mesh_;
  int axis_;
  std::vector<SmallVector<Choice>> choices_;
  std::vector<SmallVector<State>> states_;  ///< By edge.
  SmallVector<std::pair<const DecisionGraph::Edge*, State>> pending_;
};

}  // namespace

std::vector<SmallVector<Choice>> propagate(const DecisionGraph& decisions, const Mesh& mesh,
                                           int axis) {
  return Propagation(decisions, mesh, axis).run();
}

}  // namespace heddle::sharding
