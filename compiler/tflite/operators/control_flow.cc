// Operators that run other subgraphs, and resource variables.
#include "compiler/operators/base/control_flow.h"
#include "compiler/constants/constants.h"
#include "compiler/operators/quantized/affine.h"
#include "compiler/tflite/operator_table.h"
#include "compiler/tflite/scope.h"
#include "llvm/Support/Endian.h"

namespace heddle::import {

using namespace mlir;

namespace {

Values inputsFrom(const Node& node, size_t first) {
  Values values;
  for (size_t i = first; i < node.inputCount(); ++i) values.push_back(node.input(i));
  return values;
}

Status ifThenElse(Node& node) {
  const auto& options = node.options<schema::IfOptions>();
  const Values operands = inputsFrom(node, 1);
  HEDDLE_ASSIGN(
      const Values results,
      branch(
          node, node.input(0),
          [&](ValueRange) { return node.inlineSubgraph(options.then_subgraph_index(), operands); },
          [&](ValueRange) {
            return node.inlineSubgraph(options.else_subgraph_index(), operands);
          }));
  return node.setOutputs(results);
}

/// Halves the range of cases at each level. The last case also takes every index out of range.
Result<Values> chooseCase(Node& node, Value index, ArrayRef<int32_t> cases, int32_t first) {
  if (cases.size() == 1) return node.inlineSubgraph(cases.front(), inputsFrom(node, 1));
  const int32_t half = std::ssize(cases) / 2;
  return branch(
      node, node.b.map(index, [&](Scalar i) { return (i >= 0) & (i < first + half); }),
      [&](ValueRange) { return chooseCase(node, index, cases.take_front(half), first); },
      [&](ValueRange) { return chooseCase(node, index, cases.drop_front(half), first + half); });
}

Status stablehloCase(Node& node) {
  const auto cases = tflite::toVector<int32_t>(
      node.options<schema::StablehloCaseOptions>().branch_subgraph_indices());
  if (cases.empty()) return invalidArgument("it has no branches");
  HEDDLE_ASSIGN(const Value index, node.reshape(node.input(0), {}));
  HEDDLE_ASSIGN(const Values results, chooseCase(node, index, cases, 0));
  return node.setOutputs(results);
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
      if (isCounter(body, i, initial_[i])) counters_.push_back(i);
    }
  }

  Values initial() const { return carriedOf(initial_); }
  Values carriedOf(ValueRange all) const {
    return llvm::map_to_vector(carried_, [&](size_t i) { return all[i]; });
  }
  Values allWith(ValueRange carried) const {
    Values all = initial_;
    for (auto [i, value] : llvm::zip_equal(carried_, carried)) all[i] = value;
    return all;
  }

  /// Makes counters symbols. A body that rebuilds a list from the slices before and after element
  /// i, as converted Keras loops do, then keeps that list's shape.
  Values inBody(Node& node, ValueRange carried) const {
    Values all = allWith(carried);
    for (const size_t i : counters_) {
      if (sizeOf(all[i]) != 1) continue;
      all[i] =
          node.b.reshape(node.b.sizes(node.defineDim(all[i]), elementOf(all[i])), shapeOf(all[i]));
    }
    return all;
  }

 private:
  Values initial_;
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
  const auto condition = [&](ValueRange carried) {
    return node.inlineSubgraph(options.cond_subgraph_index(), operands.allWith(carried));
  };
  const auto body = [&](ValueRange carried) -> Result<Values> {
    HEDDLE_ASSIGN(const Values all,
                  node.inlineSubgraph(callee.index(), operands.inBody(node, carried)));
    return operands.carriedOf(all);
  };
  HEDDLE_ASSIGN(const Values results, loop(node, operands.initial(), condition, body));
  return node.setOutputs(operands.allWith(results));
}

Status composite(Node& node) {
  const auto& options = node.options<schema::StableHLOCompositeOptions>();
  HEDDLE_ASSIGN(const Values results,
                node.inlineSubgraph(options.decomposition_subgraph_index(), inputsFrom(node, 0)));
  return node.setOutputs(results);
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

// A resource variable's handle is a constant, so each use knows its variable at compile time.

Status varHandle(Node& node) {
  const auto& options = node.options<schema::VarHandleOptions>();
  const std::string name =
      fmt::format("resource.{}/{}", flatbuffers::GetString(options.container()),
                  flatbuffers::GetString(options.shared_name()));
  std::vector<std::string>& names = node.scope().state().resources;
  const int64_t position = llvm::find(names, name) - names.begin();
  if (position == std::ssize(names)) names.push_back(name);
  return node.setOutput(node.b.splat({}, node.b.getI32IntegerAttr(position)));
}

/// The variable that input 0 names. Its first use gives it `type`.
Result<graph::VariableOp> variableOf(Node& node, RankedTensorType type, const Shape& declared) {
  ModelState& state = node.scope().state();
  const std::optional<Extents> handle = graph::symbolicContents(node.input(0));
  if (!handle || handle->size() != 1 || !handle->front().isConstant()) {
    return unsupported("the choice of a variable cannot depend on data");
  }
  const int64_t id = handle->front().constant();
  // The oldest files name variables by plain numbers.
  const bool isNamed =
      node.input(0).type() == kResource && id >= 0 && id < std::ssize(state.resources);
  const std::string name = isNamed ? state.resources[id] : fmt::format("resource.{}", id);
  graph::VariableOp variable = state.findVariable(name);
  if (!variable) {
    if (!type.hasStaticShape())
      type = graph::tensorType(toExtents(declared), type.getElementType());
    variable = state.addVariable(name, type);
  }
  if (cast<ShapedType>(variable.getType()).getElementType() == type.getElementType())
    return variable;
  return invalidArgument("the variable '{}' has another type elsewhere", name);
}

Status readVariable(Node& node) {
  const tflite::Tensor& output = node.output();
  const auto type = tensorType(node.b.getContext(), output.type, toExtents(output.shape));
  HEDDLE_ASSIGN(graph::VariableOp variable, variableOf(node, type, output.shape));
  return node.setOutput(graph::ReadOp::create(node.b, variable.getType(), variable.getName()));
}

Status assignVariable(Node& node) {
  const Tensor& input = node.input(1);
  HEDDLE_ASSIGN(graph::VariableOp variable,
                variableOf(node, cast<RankedTensorType>(input.value.getType()), input.info->shape));
  HEDDLE_ASSIGN(const Value value, node.withShape(input, shapeOf(variable.getType()),
                                                  "a variable keeps its first shape: the value"));
  graph::WriteOp::create(node.b, variable.getName(), value);
  return {};
}

constexpr Arity kMany = {0, Arity::kAny};
constexpr std::string_view kSameRanks = "Sizes may differ from path to path, but not ranks.";

// clang-format off
constexpr OperatorRow kRows[] = {
    {"ASSIGN_VARIABLE", 1, assignVariable, 2, {kPlain, kComplex}, 0, 1,
     "A variable keeps the shape that it first has."},
    {"CALL_ONCE", 1, callOnce, 0, {}, 0},
    {"IF", 1, ifThenElse, {1, Arity::kAny}, kBool, kMany, 0, kSameRanks},
    {"READ_VARIABLE", 1, readVariable, 1, {kResource, kInt32}, 1, 0,
     "A variable that was never assigned reads as zeros."},
    {"STABLEHLO_CASE", 1, stablehloCase, {1, Arity::kAny}, kInt32, kMany, 0, kSameRanks},
    {"STABLEHLO_COMPOSITE", 1, composite, kMany, kAnyType, kMany},
    {"VAR_HANDLE", 1, varHandle, 0, kResource},
    {"WHILE", 1, whileLoop, kMany, kAnyType, kMany, 0, kSameRanks},
};
// clang-format on

}  // namespace

OperatorRows controlFlowOperators() { return kRows; }

}  // namespace heddle::import
