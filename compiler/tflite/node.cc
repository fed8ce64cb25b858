#include "compiler/tflite/node.h"

#include "compiler/constants/constants.h"
#include "compiler/dialects/graph/limits.h"
#include "compiler/tflite/calls.h"
#include "compiler/tflite/scope.h"

namespace heddle::import {

using namespace mlir;

namespace {

/// The longest list of sizes, such as PAD's two for each dimension.
constexpr int64_t kMaxSizes = 4096;

Status omitted(size_t input) { return invalidArgument("input {} cannot be omitted", input); }

std::string describeTensor(const Tensor& tensor) {
  if (!tensor.value) return "none";
  std::string text =
      fmt::format("'{}' {}{}", tensor.info->name, nameOf(tensor.type()), toString(tensor.shape()));
  // A short constant is often what pins a shape.
  if (kIndices.contains(tensor.type()) && tensor.info->isConstant() &&
      sizeOf(tensor).constant() <= 8) {
    if (const auto values = graph::symbolicContents(tensor)) text += " = " + toString(*values);
  }
  return text;
}

}  // namespace

Extents Tensor::shape() const {
  Extents extents = shapeOf(value);
  if (kComplex.contains(type())) extents.pop_back();
  return extents;
}

Node::Node(Scope& scope, const tflite::Operator& op, int32_t index, std::vector<Tensor> inputs)
    : b(scope.state().b), scope_(scope), op_(op), index_(index), inputs_(std::move(inputs)) {}

const tflite::Model& Node::model() const { return scope_.state().model; }
bool Node::exact() const { return scope_.state().options.exact; }

const void* Node::emptyTable() {
  // A vtable with no fields, then a table that points back at it.
  alignas(4) static constexpr uint8_t kBytes[] = {4, 0, 4, 0, 4, 0, 0, 0};
  return kBytes + 4;
}

const tflite::Tensor& Node::output(size_t i) const {
  return scope_.subgraph().tensors[op_.outputs[i]];
}

Status Node::setOutput(Value value, size_t i) {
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

Status Node::setOutputs(ValueRange values) {
  if (values.size() != outputCount()) {
    return invalidArgument("it has {} outputs, but gives {}", outputCount(), values.size());
  }
  for (auto [i, value] : llvm::enumerate(values)) HEDDLE_TRY(setOutput(value, i));
  return {};
}

Status Node::expectType(size_t input, TypeSet types) const {
  if (!hasInput(input)) return omitted(input);
  const ElementType type = inputs_[input].type();
  if (types.contains(type)) return {};
  return unsupported("input {} is {}, but must be {}", input, nameOf(type), types.str());
}

Status Node::expectOutputType(TypeSet types, size_t i) const {
  if (types.contains(output(i).type)) return {};
  return unsupported("output '{}' is {}, but must be {}", output(i).name, nameOf(output(i).type),
                     types.str());
}

Status Node::expectRank(size_t input, int64_t least, int64_t most) const {
  if (!hasInput(input)) return omitted(input);
  const int64_t rank = inputs_[input].rank();
  if (rank >= least && rank <= most) return {};
  return invalidArgument(
      "input {} has rank {}, but needs {}", input, rank,
      least == most ? std::to_string(least) : fmt::format("{} to {}", least, most));
}

Result<int64_t> Node::axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) {
    return invalidArgument("axis {} is out of range for rank {}", axis, rank);
  }
  return axis < 0 ? axis + rank : axis;
}

Status Node::require(const Expr& nonnegative, std::string_view message) {
  if (provablyAtMost(0, nonnegative)) return {};
  if (provablyAtMost(nonnegative, -1)) return invalidArgument("{}", message);
  if (scope_.isNewRequirement(nonnegative)) {
    graph::RequireOp::create(b, b.dims(nonnegative), fmt::format("{}: {}", describe(), message));
  }
  return {};
}

Status Node::requireEqual(const Expr& left, const Expr& right, std::string_view what) {
  if (left == right) return {};
  const std::string message = fmt::format("{} differ: {} and {}", what, left, right);
  if (provablyDifferent(left, right)) return invalidArgument("{}", message);
  HEDDLE_TRY(require(left - right, message));
  return require(right - left, message);
}

Result<Value> Node::withShape(Value value, ArrayRef<Expr> shape, std::string_view what) {
  const Extents actual = shapeOf(value);
  if (ArrayRef(actual) == shape) return value;
  const std::string message =
      fmt::format("{} has shape {}, but needs {}", what, toString(actual), toString(shape));
  if (actual.size() != shape.size()) return invalidArgument("{}", message);
  for (auto [have, want] : llvm::zip_equal(actual, shape)) {
    HEDDLE_TRY(require(have - want, message));
    HEDDLE_TRY(require(want - have, message));
  }
  return b.reshape(value, shape);
}

Result<Value> Node::reshape(Value value, ArrayRef<Expr> shape) {
  Shape fixed;
  for (const Expr& extent : shape) fixed.push_back(extent.asConstant().value_or(1));
  HEDDLE_TRY(tflite::checkShape(fixed));
  if (sizeOf(value) != product(shape)) {
    HEDDLE_TRY(requireEqual(
        sizeOf(value), product(shape),
        fmt::format("the element counts of {} and {}", toString(shapeOf(value)), toString(shape))));
  }
  return b.reshape(value, shape);
}

Result<Extents> Node::broadcastShape(ArrayRef<Extents> shapes) {
  Extents common;
  for (const Extents& shape : shapes) {
    if (shape.size() > common.size()) {
      common.insert(common.begin(), shape.size() - common.size(), 1);
    }
    for (auto [extent, other] : llvm::zip(llvm::reverse(common), llvm::reverse(shape))) {
      if (other == 1) continue;
      if (extent != 1) HEDDLE_TRY(requireEqual(extent, other, "sizes that must broadcast"));
      if (extent == 1 || other.isConstant()) extent = other;
    }
  }
  return common;
}

Status Node::broadcastInputs() {
  return broadcastShape(llvm::map_to_vector(inputs_, std::mem_fn(&Tensor::shape))).status();
}

Status Node::check(Value condition, std::string_view message) {
  const auto known =
      graph::isShallow(condition) ? graph::symbolicContents(condition) : std::nullopt;
  if (known && toSizes(*known)) {
    return llvm::is_contained(*known, Expr(0)) ? invalidArgument("{}", message) : Status();
  }
  const auto axes = llvm::to_vector(llvm::seq<int64_t>(rankOf(condition)));
  graph::CheckOp::create(b, b.reduce(condition, Combiner::Mul, axes),
                         fmt::format("{}: {}", describe(), message));
  return {};
}

std::optional<Extents> Node::contents(size_t input) const {
  if (!kIntegers.contains(inputs_[input].type())) return std::nullopt;
  return graph::symbolicContents(inputs_[input]);
}

Result<Integers> Node::constant(size_t input) const {
  HEDDLE_TRY(expectType(input, kSigned));
  if (const std::optional<Extents> values = contents(input)) {
    if (const auto numbers = toSizes(*values)) return Integers(numbers->begin(), numbers->end());
  } else if (graph::ConstantAnalysis().isKnown(inputs_[input])) {
    return graph::evaluate(inputs_[input]).integers();
  }
  return unsupported("input {} must be a constant", input);
}

Result<Extents> Node::sizes(size_t input, int64_t least) {
  HEDDLE_TRY(expectType(input, kSigned));
  const std::optional<int64_t> count = sizeOf(inputs_[input]).asConstant();
  if (!count || *count > kMaxSizes) {
    return unsupported("input {} must have a fixed length, of at most {}", input, kMaxSizes);
  }
  std::optional<Extents> values = contents(input);
  if (const Result<Integers> numbers = constant(input); numbers.ok()) values = toExtents(*numbers);
  if (values) {
    for (const Expr& value : *values) {
      if (value.constant() < INT32_MIN || value.constant() > kMaxDimension) {
        return unsupported("input {} holds {}, which is too large for a size", input, value);
      }
    }
    return *values;
  }
  const Value raised = b.map(b.reshape(inputs_[input], Expr(*count)),
                             [&](Scalar size) { return size.to(b.getI64Type()) - least; });
  Extents symbols;
  for (int64_t i = 0; i < *count; ++i) {
    symbols.push_back(defineDim(b.sliceAxis(raised, 0, i, 1)) + least);
  }
  return symbols;
}

Expr Node::defineDim(Value value) {
  Expr symbol = newSymbol();
  graph::DefineDimOp::create(b, *symbol.asSymbol(), value);
  return symbol;
}

Expr Node::newSymbol() { return Expr::symbol(scope_.state().nextSymbol++); }

Result<Values> Node::inlineSubgraph(int64_t subgraph, ValueRange arguments) {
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
