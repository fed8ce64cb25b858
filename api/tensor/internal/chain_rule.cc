// The graph breaks cut a trace into *stretches*, which are differentiated one by one, the last
// first. Each is written again on copies of its inputs, so that its gradients stop there, and its
// costly nodes take their values from the first time. So the backward pass is linear in the trace,
// repeats no product, and falls into parts that meshes can run at the same time.
#include "api/tensor/internal/chain_rule.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

#include "api/tensor/internal/outline.h"

namespace heddle::tensor::internal {
namespace {

using flat::Op;

class ChainRule {
 public:
  ChainRule(Trace& trace, const flat::Values& watched, bool isLinear)
      : trace_(trace),
        b_(trace.builder()),
        isLinear_(isLinear),
        outline_(trace),
        isActive_(trace.function().types.size()) {
    for (const flat::Value value : watched) watched_.insert(value.id());
    findActive();
  }

  Result<Cotangents> run(flat::Value loss) {
    if (between_.empty()) {
      const Trace::Reach found = trace_.reach({loss.id()}, {}, Trace::kOnlyDifferentiable);
      flat::Values reached;
      for (const int32_t value : watched_) {
        if (found.values[value]) reached.emplace_back(b_, value);
      }
      if (reached.empty()) return sums_;
      const flat::Values terms = b_.gradients(loss, loss.like(1), reached, isLinear_);
      for (size_t i = 0; i < terms.size(); ++i) add(reached[i].id(), terms[i]);
      return sums_;
    }
    if (isActive_[loss.id()]) add(loss.id(), loss.like(1));
    for (const Trace::GraphBreak& graphBreak : std::views::reverse(between_)) {
      if (trace_.isInRegion() || outline_.givenBy[graphBreak.outputs.back()] < 0) {
        return unsupported(
            "grad: copy between meshes, and call models, outside branches and loops");
      }
      pullBackStretch(graphBreak.outputs.back() + 1);
      HEDDLE_TRY(copyBack(graphBreak));
    }
    pullBackStretch(0);
    return sums_;
  }

 private:
  const flat::Node& nodeAt(size_t index) const { return trace_.function().nodes[index]; }

  /// The floats that depend on a watched value, and the graph breaks that they cross.
  void findActive() {
    const flat::Function& all = trace_.function();
    const auto anyActive = [&](const std::vector<int32_t>& values) {
      return std::ranges::any_of(values, [&](int32_t v) -> bool { return isActive_[v]; });
    };
    const auto activate = [&](int32_t value) {
      isActive_[value] = flat::isInexact(all.types[value].element);
    };
    auto graphBreak = trace_.graphBreaks().begin();
    // For each open region, whether it has read one. All that it goes on to define may then be one.
    std::vector<bool> hasRead;
    for (const flat::Node& node : all.nodes) {
      if (graphBreak != trace_.graphBreaks().end() && node.op == Op::kArgument &&
          node.firstValue == graphBreak->outputs[0]) {
        if (anyActive(graphBreak->inputs)) {
          std::ranges::for_each(graphBreak->outputs, activate);
          between_.push_back(*graphBreak);
        }
        ++graphBreak;
      }
      if (node.begins()) hasRead.push_back(false);
      const bool stops = node.op == Op::kIdentity && node.lists[0][0] == 0;
      bool reads = (!stops && anyActive(node.operands)) ||
                   (node.op == Op::kIdentity && watched_.contains(node.firstValue));
      if (reads) std::fill(hasRead.begin(), hasRead.end(), true);
      if (node.op == Op::kEnd) {
        reads = hasRead.back();
        hasRead.pop_back();
      }
      for (int32_t i = 0; reads && i < node.valueCount; ++i) activate(node.firstValue + i);
    }
  }

  void add(int32_t value, flat::Value term) {
    const auto [sum, isFirst] = sums_.try_emplace(value, term);
    if (!isFirst) sum->second = sum->second + term;
  }

  bool isLeaf(int32_t value) const {
    return watched_.contains(value) || trace_.sources().contains(value);
  }

  Status copyBack(const Trace::GraphBreak& graphBreak) {
    if (std::ranges::none_of(graphBreak.outputs, [&](int32_t v) { return sums_.contains(v); }))
      return {};
    if (graphBreak.model) return noGradientThrough("a loaded model");
    HEDDLE_TRY(b_.takeStatus());
    const flat::Value arrived = sums_[graphBreak.outputs[0]];
    const Mesh& there = graphBreak.destination->mesh();
    const Layout back = similarLayout(graphBreak.destination, graphBreak.mesh, arrived.rank());
    HEDDLE_ASSIGN(const SpecPointer spec, specOf(arrived.type(), back));
    HEDDLE_ASSIGN(const Tensors returned,
                  trace_.breakGraph({.mesh = there, .destination = back},
                                    {trace_.symbolic(arrived, there)}, {spec}));
    HEDDLE_ASSIGN(const flat::Value cotangent, trace_.valueOf(returned[0]));
    add(graphBreak.inputs[0], cotangent);
    return {};
  }

  /// Takes the cotangents of the values from `first` on back to earlier ones, mesh by mesh.
  void pullBackStretch(int32_t first) {
    std::map<std::pair<int, int32_t>, Cotangents> groups;
    for (auto sum = sums_.lower_bound(first); sum != sums_.end();) {
      const auto seed = sum++;
      if (isLeaf(seed->first)) continue;
      const int mesh = outline_.statements[outline_.givenBy[seed->first]].mesh;
      const bool goesAlone = mesh < 0 || !flat::isFloat(seed->second.element());
      groups[{mesh, goesAlone ? seed->first : -1}].insert(sums_.extract(seed));
    }
    for (const auto& [mesh, seeds] : groups) pullBackGroup(seeds, first, mesh.first < 0);
  }

  /// The statements that lead to `seeds` from the values before `first`.
  std::set<int32_t> statementsBehind(const Cotangents& seeds, int32_t first) const {
    std::set<int32_t> found;
    std::vector<int32_t> pending;
    for (const auto& [value, cotangent] : seeds) pending.push_back(value);
    while (!pending.empty()) {
      const int32_t value = pending.back();
      pending.pop_back();
      const int32_t index = outline_.givenBy[value];
      if (!isActive_[value] || isLeaf(value) || index < 0) continue;
      const auto [begin, end, mesh] = outline_.statements[index];
      // The cotangent of a value with no mesh of its own could come from several.
      if ((value < first && mesh >= 0) || !found.insert(index).second) continue;
      // Only the compiler can tell a cotangent of zeros from one that a branch has left out.
      if (end - begin > 1 && first != 0) return statementsBehind(seeds, 0);
      // An inner gradient needs the whole way from its inputs.
      const std::span operands(nodeAt(begin).operands);
      if (nodeAt(begin).op == Op::kGradients &&
          std::ranges::any_of(operands.subspan(2), [&](int32_t input) { return input < first; }))
        return statementsBehind(seeds, 0);
      for (size_t i = begin; i < end; ++i)
        pending.insert(pending.end(), nodeAt(i).operands.begin(), nodeAt(i).operands.end());
    }
    return found;
  }

  void pullBackGroup(const Cotangents& seeds, int32_t first, bool goesAllTheWay) {
    std::map<int32_t, flat::Value> copies;
    std::vector<int32_t> inputs;
    const std::set<int32_t> statements = statementsBehind(seeds, goesAllTheWay ? 0 : first);
    for (const int32_t index : statements) {
      const Outline::Statement& statement = outline_.statements[index];
      for (size_t i = statement.begin; i < statement.end; ++i) {
        for (const int32_t value : std::vector(nodeAt(i).operands)) {
          const bool isInside = value >= nodeAt(statement.begin).firstValue && !isLeaf(value);
          if (isInside || !isActive_[value] || copies.contains(value)) continue;
          copies[value] = b_.identity({b_, inputs.emplace_back(value)});
        }
      }
      for (size_t i = statement.begin; i < statement.end; ++i) repeat(i, copies);
    }
    if (!b_.status().ok()) return;

    b_.label("grad");
    flat::Value output = copies.at(seeds.begin()->first);
    flat::Value cotangent = seeds.begin()->second;
    if (seeds.size() > 1) {
      output = b_.scalar(ElementType::kFloat32, 0);
      cotangent = output.like(1);
      for (const auto& [value, weights] : seeds) {
        flat::Value terms = copies.at(value) * weights;
        flat::Integers axes(terms.rank());
        std::iota(axes.begin(), axes.end(), 0);
        if (!axes.empty()) terms = b_.reshape(b_.reduce(terms, flat::Combiner::kAdd, axes), {});
        output = output + terms.to(output.element());
      }
    }
    const Trace::Reach found = trace_.reach({output.id()}, {}, Trace::kOnlyDifferentiable);
    std::erase_if(inputs, [&](int32_t value) { return !found.values[copies.at(value).id()]; });
    flat::Values targets;
    for (const int32_t value : inputs) targets.push_back(copies.at(value));
    if (targets.empty()) return;
    const flat::Values terms = b_.gradients(output, cotangent, targets, isLinear_);
    for (size_t i = 0; i < terms.size(); ++i) add(inputs[i], terms[i]);
  }

  void repeat(size_t index, std::map<int32_t, flat::Value>& copies) {
    const flat::Function& all = trace_.function();
    flat::Node node = nodeAt(index);
    if (node.op == Op::kArgument || node.op == Op::kCheck) return;
    for (int32_t& operand : node.operands) {
      if (const auto copy = copies.find(operand); copy != copies.end()) operand = copy->second.id();
    }
    const std::optional<heddle::Layout> layout =
        node.layout < 0 ? std::nullopt : std::optional(all.layouts[node.layout]);
    b_.label(node.label < 0 ? "" : std::string(all.labels[node.label]));
    int32_t original = node.firstValue;
    const bool isSaved = isCostly(node) && node.valueCount != 0 && outline_.givenBy[original] >= 0;
    for (const flat::Value copy : b_.add(std::move(node), layout ? &*layout : nullptr)) {
      copies[original] = isSaved && isActive_[original]
                             ? b_.callOperator("straight_through", {copy, {b_, original}})
                             : copy;
      ++original;
    }
    trace_.noteLine(trace_.lineOf(index));
  }

  Trace& trace_;
  flat::Builder& b_;
  const bool isLinear_;
  const Outline outline_;
  std::set<int32_t> watched_;
  std::vector<bool> isActive_;
  std::vector<Trace::GraphBreak> between_;
  Cotangents sums_;
};

}  // namespace

Result<Cotangents> pullBack(Trace& trace, flat::Value loss, const flat::Values& watched,
                            bool isLinear) {
  return ChainRule(trace, watched, isLinear).run(loss);
}

}  // namespace heddle::tensor::internal
