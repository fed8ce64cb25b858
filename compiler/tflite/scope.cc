#include "compiler/tflite/scope.h"

#include "compiler/dialects/spmd/given_layouts.h"
#include "compiler/tflite/operator_table.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/SaveAndRestore.h"

namespace heddle::import {

using namespace mlir;

namespace {

Status checkCount(size_t count, Arity arity, std::string_view what) {
  if (std::cmp_less(count, arity.least)) {
    return invalidArgument("it has {} {}, but needs {}", count, what, arity.least);
  }
  if (std::cmp_greater(count, arity.most)) {
    return invalidArgument("it has {} {}, but takes at most {}", count, what, arity.most);
  }
  return {};
}

Status importFromTable(Node& node, const OperatorRow& row) {
  HEDDLE_TRY(checkCount(node.inputCount(), row.inputs, "inputs"));
  HEDDLE_TRY(checkCount(node.outputCount(), row.outputs, "outputs"));
  const size_t required =
      row.inputs.most == Arity::kAny ? node.inputCount() : static_cast<size_t>(row.inputs.least);
  for (size_t i = 0; i < required; ++i) {
    if (!node.hasInput(i)) return invalidArgument("input {} cannot be omitted", i);
  }
  if (node.hasInput(row.mainInput)) {
    HEDDLE_TRY(node.expectType(row.mainInput, row.types));
  } else if (node.outputCount() > 0) {
    HEDDLE_TRY(node.expectOutputType(row.types));
  }
  return row.import(node);
}

/// The user's code chooses the sizes of its results, so only their ranks are fixed.
Status importUserOperator(Node& node) {
  const Scope& scope = node.scope();
  SmallVector<Extents> shapes;
  for (const int32_t output : node.op().outputs) {
    Extents& shape =
        shapes.emplace_back(scope.state().requestedShape(scope.index(), output).size());
    for (Expr& extent : shape) extent = node.newSymbol();
  }
  return node.callRuntime(node.op().name, shapes, textOf(node.op().customOptions));
}

/// Repeats the parameters of blocks that span several rows, since operators take them row by row.
Result<Value> forEachRow(Builder& b, const Tensor& parameters, ArrayRef<Expr> shape,
                         const tflite::BlockQuantization& blocks) {
  const auto sizes = toSizes(shape);
  Extents given;
  Extents repeated;
  for (size_t axis = 0; sizes && axis < sizes->size(); ++axis) {
    const bool isOuter = axis < blocks.outerSizes.size();
    const int64_t size = isOuter ? blocks.outerSizes[axis] : blocks.blockSize;
    given.append({(*sizes)[axis] / size, 1});
    repeated.append({(*sizes)[axis] / size, isOuter ? size : 1});
  }
  if (shape.size() != blocks.outerSizes.size() + 1 || product(given) != sizeOf(parameters) ||
      product(repeated) * blocks.blockSize != product(shape)) {
    return invalidArgument("'{}' does not have one value for each block of {}",
                           parameters.info->name, toString(shape));
  }
  return b.reshape(b.broadcast(b.reshape(parameters, given), repeated), product(repeated));
}

/// The value in the layout that the user gives its tensor, if any.
Result<Value> withGivenLayout(ModelState& state, const TensorInfo& tensor, Value value) {
  HEDDLE_ASSIGN(const std::optional<Layout> layout,
                spmd::givenLayout(state.options, tensor, value.getType()));
  return layout ? spmd::reshard(state.b, value, *layout) : value;
}

}  // namespace

graph::VariableOp ModelState::findVariable(StringRef name) {
  return symbols.lookup<graph::VariableOp>(name);
}

graph::VariableOp ModelState::addVariable(StringRef name, Type type, ElementsAttr initial) {
  OpBuilder detached(b.getContext());
  auto variable = graph::VariableOp::create(detached, b.getLoc(), b.getStringAttr(name),
                                            TypeAttr::get(type), initial);
  symbols.insert(variable, symbols.getOp()->getRegion(0).front().begin());
  return variable;
}

bool ModelState::isUserOperator(const tflite::Operator& op) const {
  return llvm::is_contained(options.userOperators, op.name);
}

const Shape& ModelState::requestedShape(int32_t subgraph, int32_t tensor) const {
  for (const ShapeOverride& request : options.shapes) {
    if (request.subgraph == subgraph && request.tensor == tensor) return request.shape;
  }
  return model.subgraphs[subgraph].tensors[tensor].shape;
}

Result<Scope> Scope::enter(ModelState& state, int64_t subgraph) {
  if (subgraph < 0 || subgraph >= std::ssize(state.model.subgraphs)) {
    return invalidArgument("it names subgraph {}, but there are {}", subgraph,
                           state.model.subgraphs.size());
  }
  if (llvm::is_contained(state.activeSubgraphs, subgraph)) {
    return invalidArgument("subgraph {} calls itself", subgraph);
  }
  if (state.activeSubgraphs.size() >= kMaxNesting) {
    return unsupported("subgraphs nest more than {} deep", kMaxNesting);
  }
  state.importedOperators += 1 + std::ssize(state.model.subgraphs[subgraph].operators);
  if (state.importedOperators > tflite::kMaxOperators) {
    return unsupported("the subgraphs expand to more than {} operators", tflite::kMaxOperators);
  }
  return Scope(state, subgraph);
}

Result<RankedValues> Scope::run(ArrayRef<Ranked> arguments) {
  const Location caller = state_.b.getLoc();
  state_.activeSubgraphs.push_back(index_);
  const llvm::scope_exit leave([&] {
    state_.activeSubgraphs.pop_back();
    state_.b.setLoc(caller);
  });

  if (arguments.size() != subgraph().inputs.size()) {
    return invalidArgument("subgraph {} takes {} inputs, not {}", index_, subgraph().inputs.size(),
                           arguments.size());
  }
  for (auto [input, argument] : llvm::zip_equal(subgraph().inputs, arguments)) {
    // A sparse constant stays one, since no argument has its encoding.
    if (!subgraph().tensors[input].sparsity) HEDDLE_TRY(define(input, argument));
  }
  for (size_t i = 0; i < subgraph().operators.size(); ++i) HEDDLE_TRY(importOperator(i));
  state_.b.setLoc(caller);
  RankedValues results;
  for (const int32_t output : subgraph().outputs) {
    HEDDLE_ASSIGN(results.emplace_back(), rankedTensor(output));
  }
  return results;
}

Status Scope::importOperator(int32_t index) {
  const tflite::Operator& op = subgraph().operators[index];
  if (op.isMerged) return {};
  if (!state_.isUserOperator(op))
    HEDDLE_TRY(findOperator(op).status().within("unsupported operator"));
  const std::string name = Node(*this, op, index, {}).name();
  state_.b.setLoc(NameLoc::get(state_.b.getStringAttr(name)));
  std::vector<Tensor> inputs(op.inputs.size());
  for (auto [i, input, source] : llvm::enumerate(inputs, op.inputs)) {
    const Result<Tensor> found = source == tflite::kOmitted ? Tensor() : operand(source);
    if (!found.ok()) return found.status().within(name);
    input = *found;
    input.position = i;
  }

  RankedValues operands;
  for (const Tensor& input : inputs) {
    const bool varies = input.value && values_[input.info->index].rank;
    operands.push_back(varies ? values_[input.info->index] : input.value);
  }
  if (unranked(operands).ok()) return importNode(index, std::move(inputs));

  Node node(*this, op, index, inputs);
  const auto atOneRank = [&](ArrayRef<Ranked> given) -> Result<RankedValues> {
    if (++state_.importedOperators > tflite::kMaxOperators) {
      return unsupported("its operands' ranks vary in too many ways");
    }
    for (auto [input, operand] : llvm::zip_equal(inputs, given)) input.value = operand.value;
    // What one rank's path requires does not hold on the others.
    const llvm::SaveAndRestore requirements(required_);
    HEDDLE_TRY(importNode(index, inputs));
    return llvm::map_to_vector(op.outputs, [&](int32_t output) { return values_[output]; });
  };
  HEDDLE_ASSIGN(const RankedValues results, forEachRank(node, operands, atOneRank));
  return node.setRankedOutputs(results);
}

Status Scope::importNode(int32_t index, std::vector<Tensor> inputs) {
  const tflite::Operator& op = subgraph().operators[index];
  Node node(*this, op, index, std::move(inputs));
  for (const int32_t output : op.outputs) values_[output] = {};
  Block& block = *state_.b.getInsertionBlock();
  Operation* last = block.empty() ? nullptr : &block.back();
  Status status = state_.isUserOperator(op) ? importUserOperator(node)
                                            : importFromTable(node, **findOperator(op));
  if (status.ok()) status = checkSizesAfter(block, last);
  return status.ok() ? status : status.within(node.describe());
}

Result<Tensor> Scope::operand(int32_t index) {
  HEDDLE_ASSIGN(Tensor found, tensor(index));
  if (const auto& blocks = subgraph().tensors[index].blocks) {
    found.blockSize = blocks->blockSize;
    for (const int32_t parameters : {blocks->scales, blocks->zeroPoints}) {
      if (parameters == tflite::kOmitted) continue;
      HEDDLE_ASSIGN(Tensor values, tensor(parameters));
      if (!blocks->outerSizes.empty()) {
        HEDDLE_ASSIGN(values.value, forEachRow(state_.b, values, found.shape(), *blocks));
      }
      found.blockParameters.push_back(std::move(values));
    }
  }
  return found;
}

Result<Tensor> Scope::tensor(int32_t index) {
  const tflite::Tensor& info = subgraph().tensors[index];
  if (info.isVariable) {
    HEDDLE_TRY(checkShape(state_.requestedShape(index_, index)).within(info.name));
    graph::VariableOp variable = variableOf(info);
    return Tensor{&info, graph::ReadOp::create(state_.b, variable.getType(), variable.getName())};
  }
  if (!values_[index].value) {
    if (!info.isConstant() && !llvm::is_contained(info.shape, 0)) {
      return invalidArgument("tensor {} '{}' is read, but nothing has computed it", index,
                             info.name);
    }
    const Result<Value> loaded = state_.weights.load(state_.b, info);
    if (!loaded.ok()) return loaded.status().within(fmt::format("tensor '{}'", info.name));
    HEDDLE_ASSIGN(values_[index].value, withGivenLayout(state_, info, *loaded));
  }
  return Tensor{&info, values_[index].value};
}

Result<Ranked> Scope::rankedTensor(int32_t index) {
  HEDDLE_ASSIGN(const Tensor found, tensor(index));
  return values_[index].rank ? values_[index] : Ranked(found.value);
}

Status Scope::define(int32_t index, const Ranked& given) {
  Value value = given.value;
  const tflite::Tensor& info = subgraph().tensors[index];
  Extents shape = shapeOf(value);
  if (elementOf(value) != storageType(value.getContext(), info.type) ||
      (kComplex.contains(info.type) && (shape.empty() || shape.pop_back_val() != 2))) {
    return invalidArgument("tensor '{}' is declared as {}, which is not the type that it is given",
                           info.name, nameOf(info.type));
  }
  Shape fixed;
  for (const Expr& extent : shape) fixed.push_back(extent.asConstant().value_or(1));
  HEDDLE_TRY(checkShape(fixed));

  HEDDLE_ASSIGN(value, withGivenLayout(state_, info, value));
  values_[index] = {value, given.rank, given.ranks};
  if (!info.isVariable) return {};
  if (const Shape& kept = state_.requestedShape(index_, index);
      given.rank || shape != toExtents(kept)) {
    return invalidArgument("variable '{}' has shape {}, not {}", info.name, formatShape(kept),
                           toString(shape));
  }
  graph::WriteOp::create(state_.b, variableOf(info).getName(), value);
  return {};
}

graph::VariableOp Scope::variableOf(const tflite::Tensor& tensor) {
  const std::string name = fmt::format("tensor.{}.{}", index_, tensor.index);
  if (graph::VariableOp known = state_.findVariable(name)) return known;
  Builder& b = state_.b;
  const auto type = tensorType(b.getContext(), tensor.type,
                               toExtents(state_.requestedShape(index_, tensor.index)));
  // LiteRT resets int8 state to its zero point, and every other type to zero bits.
  ElementsAttr initial;
  if (const auto& zeroPoints = tensor.quantization.zeroPoints;
      tensor.type == kInt8 && zeroPoints.size() == 1) {
    initial = DenseElementsAttr::get(type, static_cast<int8_t>(zeroPoints.front()));
  }
  graph::VariableOp variable = state_.addVariable(name, type, initial);
  variable->setAttr("heddle.tensor", b.getDenseI32ArrayAttr({index_, tensor.index}));
  return variable;
}

}  // namespace heddle::import
