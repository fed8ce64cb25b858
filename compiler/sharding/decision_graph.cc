#include "compiler/sharding/decision_graph.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace heddle::sharding {

using namespace mlir;
using namespace graph;
using namespace spmd;

namespace {

constexpr double kLikelyIterations = 16;
constexpr int64_t kLikelySymbol = 64;

class NodeFinder {
 public:
  NodeFinder(func::FuncOp function, const Mesh& home, DecisionGraph& decisions)
      : function_(function),
        home_(home),
        nodes_(decisions.nodes),
        constants_(decisions.constants) {}

  void run(bool wholeInputs) {
    for (const BlockArgument argument : function_.getArguments()) {
      const unsigned index = argument.getArgNumber();
      Node& node = addTie(function_, argument.getType(), {}, {argument});
      give(node, function_.getArgAttr(index, kLayoutAttr));
      node.isGiven |= wholeInputs;
      node.record = [function = function_, index](LayoutAttr layout) mutable {
        function.setArgAttr(index, kLayoutAttr, layout);
      };
    }
    forEachOperation(function_, [&](Operation* op) {
      if (op->getNumResults() == 1 && constants_.contains(op->getResult(0))) return;
      llvm::TypeSwitch<Operation*>(op)
          .Case<Primitive, ReshardOp, scf::IfOp, scf::WhileOp, func::ReturnOp>(
              [&](auto known) { add(known); })
          .Case([&](ReadOp read) { addAccess(read, read.getVariableAttr()); })
          .Case([&](WriteOp write) { addAccess(write, write.getVariableAttr()); })
          .Case<scf::YieldOp, scf::ConditionOp>([](auto) {})
          .Default([&](Operation* other) { addWholeOperands(other); });
    });
  }

 private:
  Node& addNode(Operation* op, Splitting splitting, size_t rank) {
    Node& node = nodes_.emplace_back(
        Node{.split = Layout::replicated(home_, splitting.factors.size()), .rank = rank});
    node.splitting = std::move(splitting);
    for (Operation* outer = op; outer != function_; outer = outer->getParentOp()) {
      if (isa<scf::WhileOp>(outer)) node.repeats *= kLikelyIterations;
      if (auto stage = outer->getAttrOfType<LayoutAttr>(kStageAttr)) {
        node.split.mesh = stage.getValue().mesh;
        node.isPlaced = true;
      }
    }
    return node;
  }

  Node& addTie(Operation* op, Type type, ArrayRef<OpOperand*> uses, ArrayRef<Value> results) {
    const Extents shape = shapeOf(type);
    Node& node = addNode(op, Splitting::pointwise(shape, uses.size()), shape.size());
    node.uses.assign(uses.begin(), uses.end());
    node.results.assign(results.begin(), results.end());
    return node;
  }

  static void give(Node& node, Attribute layout) {
    if (!layout) return;
    node.split = cast<LayoutAttr>(layout).getValue();
    node.isGiven = node.isPlaced = true;
  }

  void addCarried(Operation* op, size_t index, ArrayRef<OpOperand*> uses, ArrayRef<Value> results) {
    if (!isTensor(results.front())) return;
    Node& node = addTie(op, results.front().getType(), uses, results);
    // Its shape gives symbols their values, which every mesh may need.
    node.isGiven = node.isEverywhere =
        llvm::any_of(uses, [](OpOperand* use) { return use->get().getDefiningOp<RebindOp>(); });
    if (node.isEverywhere) return;
    node.record = [op, index](LayoutAttr layout) {
      SmallVector<Attribute> all(op->getAttrOfType<ArrayAttr>(kCarriedAttr).getValue());
      all[index] = layout;
      op->setAttr(kCarriedAttr, ArrayAttr::get(op->getContext(), all));
    };
  }

  static void carry(Operation* op, size_t count, Attribute layout) {
    op->setAttr(kCarriedAttr,
                ArrayAttr::get(op->getContext(), SmallVector<Attribute>(count, layout)));
  }

  void add(Primitive op) {
    Node& node = addNode(op, Splitting::of(op), rankOf(op->getResult(0)));
    node.primitive = op;
    for (OpOperand& use : op->getOpOperands()) node.uses.push_back(&use);
    node.results = {op->getResult(0)};
    node.record = [op](LayoutAttr split) { op->setAttr(kSplitAttr, split); };
  }

  void add(ReshardOp op) {
    give(addTie(op, op.getType(), &op->getOpOperand(0), op.getResult()), op.getLayout());
  }

  void add(scf::IfOp op) {
    carry(op, op.getNumResults(), UnitAttr::get(op.getContext()));
    for (size_t i = 0; i < op.getNumResults(); ++i) {
      addCarried(op, i, {&op.thenYield()->getOpOperand(i), &op.elseYield()->getOpOperand(i)},
                 {op.getResult(i)});
    }
  }

  void add(scf::WhileOp op) {
    const size_t inits = op->getNumOperands();
    carry(op, inits + op.getNumResults(), UnitAttr::get(op.getContext()));
    for (size_t i = 0; i < inits; ++i) {
      addCarried(op, i, {&op->getOpOperand(i), &op.getYieldOp()->getOpOperand(i)},
                 {op.getBeforeArguments()[i]});
    }
    for (size_t i = 0; i < op.getNumResults(); ++i) {
      addCarried(op, inits + i, &op.getConditionOp()->getOpOperand(i + 1),
                 {op.getAfterArguments()[i], op.getResult(i)});
    }
  }

  void add(func::ReturnOp op) {
    for (OpOperand& use : op->getOpOperands()) {
      const unsigned index = use.getOperandNumber();
      Node& node = addTie(op, use.get().getType(), &use, {});
      node.isOutput = true;
      give(node, function_.getResultAttr(index, kLayoutAttr));
      if (node.isGiven) continue;
      node.record = [function = function_, index](LayoutAttr layout) mutable {
        function.setResultAttr(index, kLayoutAttr, layout);
        function.setResultAttr(index, kInferredAttr, UnitAttr::get(layout.getContext()));
      };
    }
  }

  /// The first function that uses a variable decides its layout.
  void addAccess(Operation* op, FlatSymbolRefAttr name) {
    const auto [found, isNew] = variables_.try_emplace(name, nodes_.size());
    if (isNew) {
      auto variable = symbols_.lookupNearestSymbolFrom<VariableOp>(op, name);
      Node& node = addTie(op, variable.getType(), {}, {});
      node.isVariable = true;
      give(node, variable->getAttr(kLayoutAttr));
      // Programs read and write a visible variable in place.
      node.isGiven |= variable->hasAttr("heddle.tensor");
      node.record = [variable](LayoutAttr layout) { variable->setAttr(kLayoutAttr, layout); };
    }
    Node& node = nodes_[found->second];
    for (OpOperand& use : op->getOpOperands()) node.uses.push_back(&use);
    llvm::append_range(node.results, op->getResults());
    node.splitting = Splitting::pointwise(Extents(node.splitting.factors), node.uses.size());
    node.record = [op, others = std::move(node.record)](LayoutAttr layout) {
      others(layout);
      carry(op, 1, layout);
    };
  }

  void addWholeOperands(Operation* op) {
    for (OpOperand& use : op->getOpOperands()) {
      if (!isTensor(use.get())) continue;
      Node& node = addTie(op, use.get().getType(), &use, {});
      node.isGiven = node.isEverywhere = true;
    }
  }

  func::FuncOp function_;
  const Mesh& home_;
  std::vector<Node>& nodes_;
  const DenseSet<Value>& constants_;
  SymbolTableCollection symbols_;
  DenseMap<Attribute, size_t> variables_;
};

/// Puts a node on the mesh of its largest operand that has one. A lookup so stays with its table.
bool placeByOperands(DecisionGraph& decisions, Node& node) {
  double most = -1;
  for (OpOperand* use : node.uses) {
    const DecisionGraph::Edge* edge = decisions.edgeOf(use->get());
    if (edge == nullptr || !decisions.nodes[edge->source].isPlaced) continue;
    const double bytes = estimateBytes(beforeBroadcast(use->get()));
    if (bytes <= most) continue;
    most = bytes;
    node.split.mesh = decisions.nodes[edge->source].split.mesh;
  }
  return node.isPlaced = most >= 0;
}

bool placeByReaders(DecisionGraph& decisions, Node& node) {
  for (const Value result : node.results) {
    for (const DecisionGraph::Reader& reader : decisions.edgeOf(result)->readers) {
      const Node& other = decisions.nodes[reader.node];
      if (!other.isPlaced || other.isEverywhere) continue;
      node.split.mesh = other.split.mesh;
      return node.isPlaced = true;
    }
  }
  return false;
}

void place(DecisionGraph& decisions) {
  const auto isOpen = [](const Node& node) { return !node.isPlaced && !node.isEverywhere; };
  for (bool changed = true; changed;) {
    changed = false;
    for (Node& node : decisions.nodes) changed |= isOpen(node) && placeByOperands(decisions, node);
    for (Node& node : llvm::reverse(decisions.nodes))
      changed |= isOpen(node) && placeByReaders(decisions, node);
  }
}

/// Sorts the axes of a factor as `model` has them, ahead of those that it lacks. False if it has
/// fewer than `least` of them.
bool follow(Layout::Axes& axes, const Layout::Axes& model, ptrdiff_t least) {
  if (llvm::count_if(axes, [&](int axis) { return llvm::is_contained(model, axis); }) < least)
    return false;
  std::ranges::sort(axes, {}, [&](int axis) { return std::pair(llvm::find(model, axis), axis); });
  return true;
}

}  // namespace

Choice Node::choiceOn(int axis) const {
  for (auto [index, rule] : llvm::enumerate(splitting.rules)) {
    if (llvm::is_contained(split.dims[rule.factor], axis)) return static_cast<Choice>(index);
  }
  return llvm::is_contained(split.sumAxes, axis) ? kPending : kReplicated;
}

State Node::resultState(Choice choice) const {
  if (choice < 0) return choice;
  const SplitRule& rule = splitting.rules[choice];
  if (!rule.reduces) return static_cast<State>(rule.factor);
  return combinerOf(primitive) == Combiner::Add ? kPending : kReplicated;
}

State Node::useState(Choice choice, size_t use) const {
  if (choice < 0) return choice;
  const SplitRule& rule = splitting.rules[choice];
  if (rule.operands[use].dim != Footprint::kWhole) return rule.operands[use].dim;
  return rule.reduces && cast<Splittable>(primitive).isAddend(use) ? kPending : kReplicated;
}

DecisionGraph::DecisionGraph(func::FuncOp function, const Mesh& home, bool wholeInputs)
    : constants(findConstants(function)) {
  NodeFinder(function, home, *this).run(wholeInputs);
  for (auto [index, node] : llvm::enumerate(nodes)) {
    if (node.isEverywhere) continue;
    for (const Value result : node.results) {
      edgeNumbers[result] = edges.size();
      edges.push_back({result, static_cast<int>(index)});
    }
  }
  for (auto [index, node] : llvm::enumerate(nodes)) {
    for (auto [position, use] : llvm::enumerate(node.uses)) {
      if (const auto found = edgeNumbers.find(use->get()); found != edgeNumbers.end())
        edges[found->second].readers.push_back({static_cast<int>(index), position});
    }
  }
  place(*this);
}

const DecisionGraph::Edge* DecisionGraph::edgeOf(Value value) const {
  const auto found = edgeNumbers.find(value);
  return found == edgeNumbers.end() ? nullptr : &edges[found->second];
}

void orderAxes(DecisionGraph& decisions) {
  DenseSet<const Layout::Axes*> settled;
  const auto forEachOpenFactor = [&](Node& node, auto orderByNeighbour) {
    for (const SplitRule& rule : node.splitting.rules) {
      Layout::Axes& axes = node.split.dims[rule.factor];
      if (node.isGiven || axes.size() == 1) settled.insert(&axes);
      if (axes.size() > 1 && !settled.contains(&axes) && orderByNeighbour(rule, axes))
        settled.insert(&axes);
    }
  };
  const auto forward = [&](Node& node) {
    forEachOpenFactor(node, [&](const SplitRule& rule, Layout::Axes& axes) {
      for (ptrdiff_t least = std::ssize(axes); least > 0; --least) {
        for (auto [use, footprint] : llvm::zip_equal(node.uses, rule.operands)) {
          const DecisionGraph::Edge* edge = decisions.edgeOf(use->get());
          if (edge == nullptr || footprint.dim == Footprint::kWhole) continue;
          const Layout::Axes& model = decisions.nodes[edge->source].split.dims[footprint.dim];
          if (settled.contains(&model) && follow(axes, model, least)) return true;
        }
      }
      return false;
    });
  };
  const auto backward = [&](Node& node) {
    forEachOpenFactor(node, [&](const SplitRule& rule, Layout::Axes& axes) {
      for (const Value result : node.results) {
        for (const auto [index, use] : decisions.edgeOf(result)->readers) {
          const Node& reader = decisions.nodes[index];
          for (const SplitRule& other : reader.splitting.rules) {
            const Layout::Axes& model = reader.split.dims[other.factor];
            if (std::cmp_equal(other.operands[use].dim, rule.factor) && settled.contains(&model) &&
                follow(axes, model, 2))
              return true;
          }
        }
      }
      return false;
    });
  };
  llvm::for_each(decisions.nodes, forward);
  llvm::for_each(llvm::reverse(decisions.nodes), backward);
  llvm::for_each(decisions.nodes, forward);
}

double estimate(const Expr& size) {
  return static_cast<double>(size.substitute([](auto&) { return Expr(kLikelySymbol); }).constant());
}

double estimateBytes(Value tensor) {
  double bytes = static_cast<double>(bytesOf(elementOf(tensor)));
  for (const Expr& extent : shapeOf(tensor)) bytes *= std::max(estimate(extent), 0.0);
  return bytes;
}

}  // namespace heddle::sharding
