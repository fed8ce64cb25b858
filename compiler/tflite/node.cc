#include "compiler/tflite/node.h"

#include "compiler/dialects/graph/limits.h"
#include "compiler/operators/base/calls.h"
#include "compiler/tflite/scope.h"

namespace heddle::import {

using namespace mlir;

namespace {

std::string describeTensor(const Tensor& tensor) {
  if (!tensor.value) return "none";
  std::string text =
      fmt::format("'{}' {}{}", tensor.info->name, nameOf(tensor.type()), toString(tensor.shape()));
  // A short constant is often what pins a shape.
  if (kIndices.contains(tensor.type()) && tensor.info->sourceBytes > 0 &&
      sizeOf(tensor).constant() <= 8) {
    if (const auto values = tensor.contents()) text += " = " + toString(*values);
  }
  return text;
}

}  // namespace

Node::Node(Scope& scope, const tflite::Operator& op, int32_t index, std::vector<Tensor> inputs)
    : Context(scope.state().b, scope.state().options.exact, scope.state().nextSymbol,
              scope.required()),
      scope_(scope),
      op_(op),
      index_(index),
      inputs_(std::move(inputs)) {}

const tflite::Model& Node::model() const { return scope_.state().model; }

const void* Node::emptyTable() {
  // A vtable with no fields, then a table that points back at it.
  alignas(4) static constexpr uint8_t kBytes[] = {4, 0, 4, 0, 4, 0, 0, 0};
  return kBytes + 4;
}

const tflite::Tensor& Node::output(size_t i) const {
  return scope_.subgraph().tensors[op_.outputs[i]];
}

Status Node::setOutput(Result<Value> result, size_t i) {
  HEDDLE_ASSIGN(Value value, std::move(result));
  Extents shape = shapeOf(value);
  for (Expr& extent : shape) {
    if (!graph::isTooLong(extent)) continue;
    // With a symbol in its place, the outputs' shapes would not be known after a resize.
    if (scope_.state().isResizable) return unsupported("the formula for its size is too long");
    extent = defineDim(b.sizes({extent}, b.getI64Type()));
    value = b.reshape(value, shape);
  }
  return scope_.define(op_.outputs[i], value);
}

Status Node::setRankedOutputs(ArrayRef<Ranked> values) {
  if (values.size() != outputCount()) {
    return invalidArgument("it has {} outputs, but gives {}", outputCount(), values.size());
  }
  for (auto [i, value] : llvm::enumerate(values)) {
    HEDDLE_TRY(value.rank ? scope_.define(op_.outputs[i], value) : setOutput(value.value, i));
  }
  return {};
}

Result<Values> Node::inlineSubgraph(int64_t subgraph, ValueRange arguments) {
  HEDDLE_ASSIGN(const RankedValues results, callSubgraph(subgraph, ranked(arguments)));
  return unranked(results);
}

Result<RankedValues> Node::callSubgraph(int64_t subgraph, ArrayRef<Ranked> arguments) {
  HEDDLE_ASSIGN(Scope callee, Scope::enter(scope_.state(), subgraph));
  return callee.run(arguments);
}

Status Node::callRuntime(std::string_view callee, ArrayRef<Extents> outputShapes,
                         std::string_view config) {
  SmallVector<CallInput> operands;
  for (const Tensor& input : inputs_) {
    if (input.value) operands.emplace_back(input);
  }
  SmallVector<CallOutput> results;
  for (auto [i, shape] : llvm::enumerate(outputShapes)) results.push_back({output(i).type, shape});
  graph::CallOp call = createCall(b, callee, operands, results, config);
  call->setAttr("heddle.subgraph", b.getI32IntegerAttr(scope_.index()));
  call->setAttr("heddle.operator", b.getI32IntegerAttr(index_));
  return setOutputs(call.getResults());
}

std::string Node::name() const {
  if (scope_.index() == 0) return fmt::format("{}#{}", op_.name, index_);
  return fmt::format("{}#{}.{}", op_.name, scope_.index(), index_);
}

std::string Node::describe() const {
  constexpr size_t kShown = 6;
  std::vector<std::string> parts;
  for (const Tensor& input : ArrayRef(inputs_).take_front(kShown)) {
    parts.push_back(describeTensor(input));
  }
  if (inputs_.size() > kShown) parts.emplace_back("...");
  return fmt::format("{}({})", name(), fmt::join(parts, ", "));
}

}  // namespace heddle::import
