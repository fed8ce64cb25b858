// Chooses a split for every node, one mesh axis at a time. Nothing here counts through devices.

#include "compiler/sharding/passes.h"
#include "compiler/sharding/solver.h"

namespace heddle::sharding {

using namespace mlir;
using namespace graph;

namespace {

// By default a device keeps this many bytes of weights, or a little over its even share.
constexpr double kFreeWeightBytes = 128 << 20;
constexpr double kEvenShareSlack = 1.1;
// The price of memory, in times the price of fetching it, rises like this until a plan fits.
constexpr double kFirstMemoryPrice = 0.25;
constexpr double kMemoryPriceGrowth = 4;
constexpr int kMemoryPrices = 10;
// Under a limit, a tensor above this fraction of it is priced as weights are.
constexpr double kLargeTensor = 1.0 / 16;
// No time that a function could save is worth a second copy of a weight or a cache.
constexpr double kSecondCopy = 1e11;

using Choices = std::vector<Choice>;  ///< By node.

class AxisPlanner {
 public:
  AxisPlanner(DecisionGraph& decisions, const PlanOptions& options, const Mesh& mesh, int axis)
      : decisions_(decisions),
        options_(options),
        mesh_(mesh),
        axis_(axis),
        costs_(decisions, options.machine, mesh.axes()[axis].size, options.strict),
        candidates_(options.automatic ? everyChoice() : propagate(decisions, mesh, axis)) {}

  /// What a device would keep if this axis split nothing.
  double unsplitBytes() const {
    return memoryOf(Choices(decisions_.nodes.size(), kReplicated), /*withTensors=*/false);
  }

  /// Takes the fastest plan that needs at most `budget` bytes, or else one that needs the least.
  /// Gives its bytes.
  double run(double budget) {
    const bool isLimited = options_.deviceMemory != 0;
    Choices best = solve(0, budget);
    double least = memoryOf(best, isLimited);
    double price = kFirstMemoryPrice * options_.machine.weightByte;
    for (int i = 0; i < kMemoryPrices && least > budget; ++i, price *= kMemoryPriceGrowth) {
      Choices next = solve(price, budget);
      // A crumb of memory is not worth a slower plan.
      const double bytes = memoryOf(next, isLimited);
      if (bytes <= budget || bytes < 0.98 * least) {
        best = std::move(next);
        least = bytes;
      }
    }
    for (auto [node, choice] : llvm::zip_equal(decisions_.nodes, best)) {
      forEachWeight(node, [&](size_t use, Value weights) {
        options_.sharedWeights->decide(weights, axis_, node.useState(choice, use));
      });
      if (node.isGiven || choice == kReplicated) continue;
      (choice == kPending ? node.split.sumAxes
                          : node.split.dims[node.splitting.rules[choice].factor])
          .push_back(axis_);
    }
    return least;
  }

 private:
  bool isHere(const Node& node) const { return !node.isEverywhere && node.split.mesh == mesh_; }

  /// The constants of a product or a look-up, if functions share their splits.
  void forEachWeight(const Node& node, function_ref<void(size_t use, Value weights)> visit) const {
    if (options_.sharedWeights == nullptr || !isa_and_nonnull<ContractOp, GatherOp>(node.primitive))
      return;
    for (auto [index, use] : llvm::enumerate(node.uses)) {
      if (decisions_.constants.contains(use->get())) visit(index, use->get());
    }
  }

  /// Whether it would bring together a cache that this axis splits. Attention's estimate counts all
  /// positions, and so makes that look cheap, but a step skips those that are empty.
  bool gathersCache(const Node& node, Choice choice) const {
    auto attention = dyn_cast_or_null<AttentionOp>(node.primitive);
    if (options_.sharedWeights == nullptr || !attention) return false;
    Value keys = attention.getKeys();
    while (isa_and_nonnull<View, MapOp, ScatterOp>(keys.getDefiningOp()) &&
           keys.getDefiningOp()->getNumOperands() != 0)
      keys = keys.getDefiningOp()->getOperand(0);
    const DecisionGraph::Edge* cache = decisions_.edgeOf(keys);
    return isa<BlockArgument>(keys) && cache != nullptr &&
           decisions_.nodes[cache->source].choiceOn(axis_) != kReplicated &&
           node.useState(choice, attention.getKeysMutable().getOperandNumber()) == kReplicated;
  }

  std::vector<SmallVector<Choice>> everyChoice() const {
    std::vector<SmallVector<Choice>> all;
    for (const Node& node : decisions_.nodes) {
      auto& choices = all.emplace_back(1, isHere(node) ? node.choiceOn(axis_) : kReplicated);
      if (node.isGiven || !isHere(node) || mesh_.axes()[axis_].size == 1) continue;
      const bool keepsSums = options_.keepsFloatSums && node.primitive != nullptr &&
                             isa<FloatType>(elementOf(node.results.front()));
      const bool rounds =
          keepsSums && !isa<GatherOp>(node.primitive) &&
          !llvm::is_contained({Combiner::Max, Combiner::Min}, combinerOf(node.primitive));
      for (auto [index, rule] : llvm::enumerate(node.splitting.rules)) {
        if (rule.granules.range().high > 1 && !(rule.reduces && rounds))
          choices.push_back(static_cast<Choice>(index));
      }
      auto splittable = dyn_cast_or_null<Splittable>(node.primitive);
      if (splittable && splittable.isLinear() && !keepsSums) choices.push_back(kPending);
    }
    return all;
  }

  /// Whether a node's result takes memory of its own.
  static bool isStored(const Node& node) { return !isa_and_nonnull<View>(node.primitive); }

  double memoryOf(const Choices& choices, bool withTensors) const {
    double stored = 0;
    for (auto [node, choice] : llvm::zip_equal(decisions_.nodes, choices))
      stored += isHere(node) ? costs_.storedBytes(node, choice) : 0;
    if (!withTensors) return stored;

    std::vector<double> changes(decisions_.nodes.size() + 1);
    for (const DecisionGraph::Edge& edge : decisions_.edges) {
      const Node& source = decisions_.nodes[edge.source];
      if (!isHere(source) || !isStored(source) || source.isVariable) continue;
      int last = edge.source;
      double bytes = costs_.blockBytes(edge, source.resultState(choices[edge.source]));
      for (const auto [reader, use] : edge.readers) {
        last = std::max(last, reader);
        const State wanted = decisions_.nodes[reader].useState(choices[reader], use);
        bytes = std::max(bytes, costs_.blockBytes(edge, wanted));
      }
      changes[edge.source] += bytes;
      changes[last + 1] -= bytes;
    }
    std::partial_sum(changes.begin(), changes.end(), changes.begin());
    return stored + *llvm::max_element(changes);
  }

  /// What holding a tensor in a state adds, at that price for a byte.
  double memoryCostOf(const DecisionGraph::Edge& edge, State state, double price,
                      double budget) const {
    if (price == 0 || options_.deviceMemory == 0 || !isStored(decisions_.nodes[edge.source]))
      return 0;
    const bool isLarge = costs_.blockBytes(edge, kReplicated) > kLargeTensor * budget;
    return isLarge ? price * costs_.blockBytes(edge, state) : 0;
  }

  double costOf(const Node& node, Choice choice, double price, double budget) const {
    double cost = costs_.work(node, choice);
    if (price != 0) cost += price * costs_.storedBytes(node, choice);
    if (gathersCache(node, choice)) cost += kSecondCopy;
    forEachWeight(node, [&](size_t use, Value weights) {
      if (options_.sharedWeights->contradicts(weights, axis_, node.useState(choice, use)))
        cost += kSecondCopy;
    });
    for (const Value result : node.results)
      cost += memoryCostOf(*decisions_.edgeOf(result), node.resultState(choice), price, budget);
    for (auto [index, use] : llvm::enumerate(node.uses)) {
      const DecisionGraph::Edge* edge = decisions_.edgeOf(use->get());
      if (edge == nullptr) continue;
      cost += memoryCostOf(*edge, node.useState(choice, index), price, budget);
      // A model's caller wants its outputs whole in the end.
      if (node.isOutput && options_.automatic)
        cost += costs_.conversion(*edge, choice, kReplicated, /*askedFor=*/true) / 2;
    }
    return cost;
  }

  /// Readers share a conversion, so a tensor with several of them chooses the state that they all
  /// start from.
  void connect(Solver& solver, const DecisionGraph::Edge& edge) const {
    const Node& source = decisions_.nodes[edge.source];
    auto readers = edge.readers;
    llvm::erase_if(readers, [&](const DecisionGraph::Reader& reader) {
      const Node& node = decisions_.nodes[reader.node];
      return !node.isEverywhere && !isHere(node);
    });
    int from = edge.source;
    auto states = llvm::map_to_vector(candidates_[from],
                                      [&](Choice choice) { return source.resultState(choice); });
    if (readers.size() > 1) {
      llvm::SmallSetVector<State, 8> shared(states.begin(), states.end());
      llvm::SmallSetVector<State, 8> asked;
      for (const auto [index, use] : readers) {
        const Node& reader = decisions_.nodes[index];
        for (const Choice choice : candidates_[index]) {
          shared.insert(reader.useState(choice, use));
          if (isAskedFor(reader)) asked.insert(reader.useState(choice, use));
        }
      }
      std::vector<double> costs;
      for (const State made : states) {
        for (const State kept : shared)
          costs.push_back(costs_.conversion(edge, made, kept, asked.contains(kept)));
      }
      const int hub = solver.addVariable(std::vector<double>(shared.size()));
      solver.addEdge(std::exchange(from, hub), hub, std::move(costs));
      states.assign(shared.begin(), shared.end());
    }
    for (const auto [index, use] : readers) {
      std::vector<double> costs;
      for (const State state : states) {
        for (const Choice choice : candidates_[index])
          costs.push_back(costs_.transfer(edge, state, decisions_.nodes[index], choice, use));
      }
      solver.addEdge(from, index, std::move(costs));
    }
  }

  Choices solve(double price, double budget) const {
    Choices picks(decisions_.nodes.size());
    if (llvm::any_of(candidates_, [](auto& choices) { return choices.size() > 1; })) {
      Solver solver;
      for (auto [node, choices] : llvm::zip_equal(decisions_.nodes, candidates_)) {
        std::vector<double> costs;
        for (const Choice choice : choices)
          costs.push_back(choices.size() == 1 ? 0 : costOf(node, choice, price, budget));
        solver.addVariable(std::move(costs));
      }
      for (const DecisionGraph::Edge& edge : decisions_.edges) {
        if (isHere(decisions_.nodes[edge.source])) connect(solver, edge);
      }
      picks = solver.solve();
      picks.resize(decisions_.nodes.size());
    }
    for (auto [pick, choices] : llvm::zip_equal(picks, candidates_)) pick = choices[pick];
    return picks;
  }

  DecisionGraph& decisions_;
  const PlanOptions& options_;
  const Mesh& mesh_;
  int axis_;
  CostModel costs_;
  std::vector<SmallVector<Choice>> candidates_;  ///< By node.
};

Status planMesh(DecisionGraph& decisions, const PlanOptions& options, const Mesh& mesh) {
  auto budget = options.deviceMemory != 0 ? static_cast<double>(options.deviceMemory) : INFINITY;
  double needed = 0;
  for (int axis = 0; axis < std::ssize(mesh.axes()); ++axis) {
    AxisPlanner planner(decisions, options, mesh, axis);
    if (axis == 0 && options.deviceMemory == 0 && options.automatic)
      budget = std::max(options.sharedWeights != nullptr ? 0 : kFreeWeightBytes,
                        kEvenShareSlack * planner.unsplitBytes() / mesh.size());
    // The axes to come can divide it further.
    needed = planner.run(budget * mesh.stride(axis));
  }
  if (options.deviceMemory == 0 || needed <= budget) return {};
  return invalidArgument(
      "no plan fits in {} bytes on each device of the mesh {}: the smallest needs about {:.0f}",
      options.deviceMemory, mesh.str(), needed);
}

}  // namespace

Status plan(func::FuncOp function, const PlanOptions& options) {
  DecisionGraph decisions(function, options.home, /*wholeInputs=*/options.automatic);
  SmallVector<Mesh> meshes;
  for (const Node& node : decisions.nodes) {
    if (!node.isEverywhere && !llvm::is_contained(meshes, node.split.mesh))
      meshes.push_back(node.split.mesh);
  }
  for (const Mesh& mesh : meshes) HEDDLE_TRY(planMesh(decisions, options, mesh));
  orderAxes(decisions);
  for (const Node& node : decisions.nodes) {
    if (node.record) node.record(spmd::LayoutAttr::get(function.getContext(), node.split));
  }
  forEachOperation(function, [](Operation* op) { op->removeDiscardableAttr(kStageAttr); });
  return {};
}

}  // namespace heddle::sharding
