// Operators that run other subgraphs.
#include "compiler/operators/base/control_flow.h"
#include "compiler/constants/constants.h"
#include "compiler/operators/quantized/affine.h"
#include "compiler/tflite/operator_table.h"
#include "compiler/tflite/scope.h"
#include "llvm/Support/Endian.h"

namespace heddle::import {

using namespace mlir;

namespace {

RankedValues inputsFrom(const Node& node, size_t first) {
  RankedValues values;
  for (size_t i = first; i < node.inputCount(); ++i) values.push_back(node.input(i).value);
  return values;
}

Status ifThenElse(Node& node) {
  const auto& options = node.options<schema::IfOptions>();
  const RankedValues operands = inputsFrom(node, 1);
  HEDDLE_ASSIGN(const RankedValues results,
                rankedBranch(
                    node, node.input(0),
                    [&](ArrayRef<Ranked>) {
                      return node.callSubgraph(options.then_subgraph_index(), operands);
                    },
                    [&](ArrayRef<Ranked>) {
                      return node.callSubgraph(options.else_subgraph_index(), operands);
                    }));
  return node.setRankedOutputs(results);
}

/// Halves the range of cases at each level. The last case also takes every index out of range.
Result<RankedValues> chooseCase(Node& node, Value index, ArrayRef<int32_t> cases, int32_t first) {
  if (cases.size() == 1) return node.callSubgraph(cases.front(), inputsFrom(node, 1));
  const int32_t half = std::ssize(cases) / 2;
  return rankedBranch(
      node, node.b.map(index, [&](Scalar i) { return (i >= 0) & (i < first + half); }),
      [&](ArrayRef<Ranked>) { return chooseCase(node, index, cases.take_front(half), first); },
      [&](ArrayRef<Ranked>) {
        return chooseCase(node, index, cases.drop_front(half), first + half);
      });
}

Status stablehloCase(Node& node) {
  const auto cases = tflite::toVector<int32_t>(
      node.options<schema::StablehloCaseOptions>().branch_subgraph_indices());
  if (cases.empty()) return invalidArgument("it has no branches");
  HEDDLE_ASSIGN(const Value index, node.reshape(node.input(0), {}));
  HEDDLE_ASSIGN(const RankedValues results, chooseCase(node, index, cases, 0));
  return node.setRankedOutputs(results);
}

/// Whether input `i` of a loop's body starts at a size and only ever grows by a small constant.
bool isCounter(const tflite::Subgraph& body, size_t i, Value initial) {
  const tflite::Tensor& input = body.tensors[body.inputs[i]];
  if (input.type != kInt32 || !elementOf(initial).isInteger(32) || isQuantized(input) ||
      sizeOf(initial) != 1)
    return false;
  const std::optional<Extents> start = graph::symbolicContents(initial);
  if (!start || !provablyAtMost(0, start->front())) return false;
  const auto writer = llvm::find_if(llvm::reverse(body.operators), [&](const tflite::Operator& op) {
    return llvm::is_contained(op.outputs, body.outputs[i]);
  });
  if (writer == body.operators.rend() || writer->builtin() != schema::BuiltinOperator::ADD ||
      writer->inputs.size() != 2 || writer->inputs[0] != input.index || writer->inputs[1] < 0) {
    return false;
  }
  const Bytes step = body.tensors[writer->inputs[1]].data;
  return step.size() == sizeof(int32_t) &&
         llvm::support::endian::read32le(step.data()) <= INT16_MAX;
}

/// The operands of a loop. Those that its body only hands on stay outside, so that weights are
/// still constants within it.
class LoopOperands {
 public:
  LoopOperands(const Node& node, const tflite::Subgraph& body) : initial_(inputsFrom(node, 0)) {
    for (size_t i = 0; i < initial_.size(); ++i) {
      if (body.inputs[i] == body.outputs[i]) continue;
      carried_.push_back(i);
      if (isCounter(body, i, initial_[i].value)) counters_.push_back(i);
    }
  }

  RankedValues initial() const { return carriedOf(initial_); }
  RankedValues carriedOf(ArrayRef<Ranked> all) const {
    return llvm::map_to_vector(carried_, [&](size_t i) { return all[i]; });
  }
  RankedValues allWith(ArrayRef<Ranked> carried) const {
    RankedValues all = initial_;
    for (auto [i, value] : llvm::zip_equal(carried_, carried)) all[i] = value;
    return all;
  }

  /// Makes counters symbols. A body that rebuilds a list from the slices before and after element
  /// i, as converted Keras loops do, then keeps that list's shape.
  RankedValues inBody(Node& node, ArrayRef<Ranked> carried) const {
    RankedValues all = allWith(carried);
    for (const size_t i : counters_) {
      Value& counter = all[i].value;
      if (sizeOf(counter) != 1) continue;
      counter = node.b.reshape(node.b.sizes(node.defineDim(counter), elementOf(counter)),
                               shapeOf(counter));
    }
    return all;
  }

 private:
  RankedValues initial_;
  SmallVector<size_t> carried_;
  SmallVector<size_t> counters_;
};

Status whileLoop(Node& node) {
  const auto& options = node.options<schema::WhileOptions>();
  HEDDLE_ASSIGN(const Scope callee,
                Scope::enter(node.scope().state(), options.body_subgraph_index()));
  const tflite::Subgraph& subgraph = callee.subgraph();
  if (subgraph.inputs.size() != node.inputCount() || subgraph.outputs.size() != node.inputCount()) {
    return invalidArgument("its body has {} inputs and {} outputs", subgraph.inputs.size(),
                           subgraph.outputs.size());
  }
  const LoopOperands operands(node, subgraph);
  const auto condition = [&](ArrayRef<Ranked> carried) {
    return node.callSubgraph(options.cond_subgraph_index(), operands.allWith(carried));
  };
  const auto body = [&](ArrayRef<Ranked> carried) -> Result<RankedValues> {
    HEDDLE_ASSIGN(const RankedValues all,
                  node.callSubgraph(callee.index(), operands.inBody(node, carried)));
    return operands.carriedOf(all);
  };
  HEDDLE_ASSIGN(const RankedValues results, rankedLoop(node, operands.initial(), condition, body));
  return node.setRankedOutputs(operands.allWith(results));
}

Status composite(Node& node) {
  const auto& options = node.options<schema::StableHLOCompositeOptions>();
  HEDDLE_ASSIGN(const RankedValues results,
                node.callSubgraph(options.decomposition_subgraph_index(), inputsFrom(node, 0)));
  return node.setRankedOutputs(results);
}

Status callOnce(Node& node) {
  Builder& b = node.b;
  ModelState& state = node.scope().state();
  const int32_t subgraph = node.options<schema::CallOnceOptions>().init_subgraph_index();
  const std::string name = fmt::format("initialized.{}", subgraph);
  const Type type = graph::tensorType({}, b.getI1Type());
  if (!state.findVariable(name)) state.addVariable(name, type);
  const auto initialize = [&](ValueRange) -> Result<Values> {
    HEDDLE_TRY(node.inlineSubgraph(subgraph, {}).status());
    graph::WriteOp::create(b, name, b.splat({}, b.getBoolAttr(true)));
    return Values();
  };
  const auto skip = [](ValueRange) -> Result<Values> { return Values(); };
  return branch(node, graph::ReadOp::create(b, type, name), skip, initialize).status();
}

constexpr Arity kMany = {0, Arity::kAny};

// clang-format off
constexpr OperatorRow kRows[] = {
    {"CALL_ONCE", 1, callOnce, 0, {}, 0},
    {"IF", 1, ifThenElse, {1, Arity::kAny}, kBool, kMany},
    {"STABLEHLO_CASE", 1, stablehloCase, {1, Arity::kAny}, kInt32, kMany},
    {"STABLEHLO_COMPOSITE", 1, composite, kMany, kAnyType, kMany},
    {"WHILE", 1, whileLoop, kMany, kAnyType, kMany},
};
// clang-format on

}  // namespace

OperatorRows controlFlowOperators() { return kRows; }

}  // namespace heddle::import
