// Resource variables. A handle is a constant, so each use knows its variable at compile time. One
// that keeps its shape is the module's; any other is held by the runtime.
#include <bit>

#include "compiler/constants/constants.h"
#include "compiler/operators/base/calls.h"
#include "compiler/tflite/operator_table.h"
#include "compiler/tflite/scope.h"

namespace heddle::import {

using namespace mlir;

namespace {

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

/// That of the variable that input 0 is a handle of.
Result<std::string> nameOfVariable(Node& node) {
  const ModelState& state = node.scope().state();
  const std::optional<Extents> handle = graph::symbolicContents(node.input(0));
  if (!handle || handle->size() != 1 || !handle->front().isConstant()) {
    return unsupported("the choice of a variable cannot depend on data");
  }
  const int64_t id = handle->front().constant();
  // The oldest files name variables by plain numbers.
  const bool isNamed =
      node.input(0).type() == kResource && id >= 0 && id < std::ssize(state.resources);
  std::string name = isNamed ? state.resources[id] : fmt::format("resource.{}", id);
  if (state.resized.contains(name) && !state.options.mesh.empty()) {
    return unsupported("on a mesh, the variable '{}' cannot change its shape", name);
  }
  return name;
}

/// Its first use gives it `type`.
Result<graph::VariableOp> variableOf(ModelState& state, const std::string& name,
                                     RankedTensorType type, const Shape& declared) {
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

ElementType heldAs(ElementType type) { return kPacked.contains(type) ? kInt8 : type; }

Status readResized(Node& node, const std::string& name, const VariableShapes& shapes) {
  const ElementType type = node.output().type;
  Extents shape;
  for (const int64_t size : shapes.sizes) {
    shape.push_back(size == kDynamicDim ? node.newSymbol() : Expr(size));
  }
  graph::CallOp call =
      createCall(node.b, calls::kVariableRead, {}, {{heldAs(type), shape}, {kInt32, {}}}, name);
  if (std::has_single_bit(shapes.ranks)) return node.setOutput(call.getResult(0));
  const int parts = kComplex.contains(type);
  const Value rank = node.b.map(call.getResult(1), [&](Scalar seen) { return seen + parts; });
  return node.setRankedOutputs(Ranked(call.getResult(0), rank, shapes.ranks << parts));
}

Status readVariable(Node& node) {
  ModelState& state = node.scope().state();
  HEDDLE_ASSIGN(const std::string name, nameOfVariable(node));
  if (const auto found = state.resized.find(name); found != state.resized.end()) {
    return readResized(node, name, found->second);
  }
  const tflite::Tensor& output = node.output();
  const auto type = tensorType(node.b.getContext(), output.type, toExtents(output.shape));
  HEDDLE_ASSIGN(graph::VariableOp variable, variableOf(state, name, type, output.shape));
  return node.setOutput(graph::ReadOp::create(node.b, variable.getType(), variable.getName()));
}

/// Whether the sizes are equal, or an earlier operator has required them to be.
bool areEqual(Node& node, ArrayRef<Expr> left, ArrayRef<Expr> right) {
  const Context::Requirements& known = node.scope().required();
  return llvm::equal(left, right, [&](const Expr& a, const Expr& b) {
    return a == b || (known.contains(a - b) && known.contains(b - a));
  });
}

/// Says whether `shapes` had to change to include `shape`.
bool include(VariableShapes& shapes, ArrayRef<Expr> shape) {
  const VariableShapes before = shapes;
  Shape& sizes = shapes.sizes;
  if (sizes.size() < shape.size()) sizes.insert(sizes.begin(), shape.size() - sizes.size(), 1);
  const size_t padding = sizes.size() - shape.size();
  for (auto [axis, size] : llvm::enumerate(sizes)) {
    const int64_t given =
        axis < padding ? 1 : shape[axis - padding].asConstant().value_or(kDynamicDim);
    size = before.ranks == 0 || size == given ? given : kDynamicDim;
  }
  shapes.ranks |= RankSet{1} << shape.size();
  return shapes != before;
}

Status assignVariable(Node& node) {
  ModelState& state = node.scope().state();
  const Tensor& input = node.input(1);
  HEDDLE_ASSIGN(const std::string name, nameOfVariable(node));
  if (!state.resized.contains(name)) {
    const auto type = cast<RankedTensorType>(input.value.getType());
    HEDDLE_ASSIGN(graph::VariableOp variable, variableOf(state, name, type, input.info->shape));
    const Extents kept = shapeOf(variable.getType());
    // A variable's value could not move to the runtime when a resize brings another module.
    if (!state.options.shapes.empty() || areEqual(node, shapeOf(type), kept)) {
      HEDDLE_ASSIGN(const Value value, node.withShape(input, kept, "the variable's new value"));
      graph::WriteOp::create(node.b, variable.getName(), value);
      return {};
    }
  }
  state.hasLearned |= include(state.resized[name], input.shape());
  createCall(node.b, calls::kVariableWrite, {{input.value, heldAs(input.type())}}, {}, name);
  return {};
}

// clang-format off
constexpr OperatorRow kRows[] = {
    {"ASSIGN_VARIABLE", 1, assignVariable, 2, {kPlain, kComplex}, 0, 1,
     "A variable that changes its shape is copied at each use, and cannot be on a mesh."},
    {"READ_VARIABLE", 1, readVariable, 1, {kResource, kInt32}, 1, 0,
     "A variable that keeps its shape reads as zeros until it is assigned."},
    {"VAR_HANDLE", 1, varHandle, 0, kResource},
};
// clang-format on

}  // namespace

OperatorRows variableOperators() { return kRows; }

}  // namespace heddle::import
