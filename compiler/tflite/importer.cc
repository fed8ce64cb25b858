#include "compiler/tflite/importer.h"

#include <set>

#include "compiler/tflite/operator_table.h"
#include "compiler/tflite/ports.h"
#include "compiler/tflite/scope.h"
#include "core/litertlm/container.h"
#include "core/module/rank_outputs.h"
#include "core/tflite/delegation.h"
#include "core/tflite/description.h"

namespace heddle::import {

using namespace mlir;

namespace {

Status checkOperators(const ModelState& state) {
  std::set<std::string> missing;
  for (const tflite::Subgraph& subgraph : state.model.subgraphs) {
    for (const tflite::Operator& op : subgraph.operators) {
      if (op.isMerged || state.isUserOperator(op)) continue;
      if (const Status known = findOperator(op).status(); !known.ok())
        missing.emplace(known.message());
    }
  }
  if (missing.empty()) return {};
  return unsupported("the model has unsupported operators: {}", fmt::join(missing, ", "));
}

bool isResizable(const TensorInfo& tensor, size_t axis) {
  return tensor.shapeSignature.size() == tensor.shape.size() &&
         tensor.shapeSignature[axis] == kDynamicDim;
}

bool isResizable(const TensorInfo& tensor) {
  return llvm::any_of(llvm::seq(tensor.shape.size()),
                      [&](size_t axis) { return isResizable(tensor, axis); });
}

/// Whether a tensor can pass between the program and its caller as it is.
bool isVisible(const TensorInfo& tensor) {
  return !TypeSet{kPacked, kResource, kVariant}.contains(tensor.type);
}

/// The intermediate tensors that a caller can ask to see.
std::vector<int32_t> intermediatesOf(const tflite::Subgraph& subgraph, const EntryPoint& entry) {
  llvm::SetVector<int32_t, std::vector<int32_t>> found;
  for (const tflite::Operator& op : subgraph.operators) {
    for (const int32_t output : op.outputs) {
      if (isVisible(subgraph.tensors[output])) found.insert(output);
    }
  }
  for (const TensorInfo& output : entry.outputs) found.remove(output.index);
  return found.takeVector();
}

/// Whether the request itself says which of an entry point's dimensions are symbolic.
bool isOpened(const ModelState& state, const EntryPoint& entry) {
  return llvm::any_of(entry.inputs, [&](const TensorInfo& input) {
    return llvm::is_contained(state.requestedShape(entry.subgraph, input.index), kDynamicDim);
  });
}

/// Gives an entry point the request's shapes and extra outputs.
Status applyRequest(const ModelState& state, EntryPoint& entry) {
  const tflite::Subgraph& subgraph = state.model.subgraphs[entry.subgraph];
  for (TensorInfo& input : entry.inputs) {
    const Shape declared = input.shape;
    input.shape = state.requestedShape(entry.subgraph, input.index);
    if (isOpened(state, entry)) input.shapeSignature = input.shape;
    // The declared sizes keep a variant of their own.
    for (auto [axis, size] : llvm::enumerate(input.shape)) {
      if (size == kDynamicDim) size = declared.size() == input.shape.size() ? declared[axis] : 1;
    }
    HEDDLE_TRY(checkShape(input.shape).within(fmt::format("input '{}'", input.name)));
  }
  for (const TensorInfo& port : llvm::concat<TensorInfo>(entry.inputs, entry.outputs)) {
    if (isVisible(port) || kPacked.contains(port.type)) continue;
    return unsupported("'{}' is {}, which cannot be a model's input or output", port.name,
                       nameOf(port.type));
  }
  if (state.options.preserveAllTensors) {
    for (const int32_t tensor : intermediatesOf(subgraph, entry)) {
      entry.outputs.push_back(subgraph.tensors[tensor]);
      ++entry.preservedCount;
    }
  }
  return {};
}

/// Reports give the shapes that the operators' results have at the requested sizes.
void recordShapes(Scope& scope, std::vector<TensorInfo>& tensors) {
  for (const tflite::Operator& op : scope.subgraph().operators) {
    for (const int32_t output : op.outputs) {
      TensorInfo& info = tensors[output];
      if (info.isVariable || !isVisible(info)) continue;
      const Result<Tensor> result = scope.tensor(output);
      const auto sizes = result.ok() ? toSizes(result->shape()) : std::nullopt;
      if (sizes) info.shape.assign(sizes->begin(), sizes->end());
    }
  }
}

Status buildBody(ModelState& state, EntryPoint& entry, func::FuncOp function,
                 ModuleDetails& details) {
  state.b.setInsertionPointToStart(function.addEntryBlock());
  HEDDLE_ASSIGN(Scope scope, Scope::enter(state, entry.subgraph));
  RankedValues arguments;
  for (auto [port, argument] : llvm::zip_equal(entry.inputs, function.getArguments())) {
    arguments.push_back(fromPort(state.b, port, argument));
  }
  HEDDLE_ASSIGN(RankedValues values, scope.run(arguments));
  for (const TensorInfo& preserved : ArrayRef(entry.outputs).take_back(entry.preservedCount)) {
    if (isRankOutput(preserved)) break;
    HEDDLE_ASSIGN(values.emplace_back(), scope.rankedTensor(preserved.index));
  }
  HEDDLE_ASSIGN(const Values results,
                toPorts(state.b, state.nextSymbol, entry, values, state.isResizable));
  if (!state.isResizable && !state.options.shapes.empty())
    recordShapes(scope, details.subgraphs[entry.subgraph].tensors);
  func::ReturnOp::create(state.b, results);
  function.setType(
      state.b.getFunctionType(function.getArgumentTypes(), ValueRange(results).getTypes()));
  return {};
}

Result<func::FuncOp> importVariant(ModelState& state, ImportedModel& imported, size_t entryIndex,
                                   bool symbolic) {
  EntryPoint& entry = imported.reflection.entries[entryIndex];
  Builder& b = state.b;
  state.isResizable = symbolic;
  state.nextSymbol = 0;
  state.importedOperators = 0;
  SmallVector<Type> arguments;
  for (const TensorInfo& input : entry.inputs) {
    Extents shape = toExtents(input.shape);
    for (auto [axis, extent] : llvm::enumerate(shape)) {
      if (symbolic && isResizable(input, axis)) extent = Expr::symbol(state.nextSymbol++);
    }
    HEDDLE_ASSIGN(arguments.emplace_back(), portType(b.getContext(), input, shape));
  }
  const std::string name = fmt::format("subgraph{}{}", entry.subgraph, symbolic ? ".dynamic" : "");
  auto function = func::FuncOp::create(b.getUnknownLoc(), name, b.getFunctionType(arguments, {}));
  function->setAttr("heddle.entry", b.getI32IntegerAttr(entryIndex));
  state.symbols.insert(function);
  if (const Status status = buildBody(state, entry, function, imported.details); !status.ok()) {
    state.symbols.erase(function);
    return status;
  }
  return function;
}

/// Either variant is enough: some models declare placeholder sizes that they cannot run at.
Status importEntry(ModelState& state, size_t index, ImportedModel& imported) {
  Reflection& reflection = imported.reflection;
  EntryPoint& entry = reflection.entries[index];
  HEDDLE_TRY(applyRequest(state, entry));
  Result<func::FuncOp> fixed = importVariant(state, imported, index, /*symbolic=*/false);
  if (fixed.ok()) {
    for (auto [output, type] : llvm::zip_equal(entry.outputs, fixed->getResultTypes())) {
      const auto sizes = toSizes(shapeOf(type));
      if (!sizes || kPacked.contains(output.type)) continue;
      output.shape.assign(sizes->begin(), sizes->end() - kComplex.contains(output.type));
    }
  }
  if (llvm::any_of(entry.inputs, [](const TensorInfo& input) { return isResizable(input); })) {
    const Status symbolic = importVariant(state, imported, index, /*symbolic=*/true).status();
    if (isOpened(state, entry)) {
      HEDDLE_TRY(symbolic);
    } else if (!fixed.ok() && (!symbolic.ok() || !state.options.shapes.empty())) {
      return fixed.status();
    }
    if (!symbolic.ok()) {
      reflection.notes.push_back(fmt::format("resizing '{}' recompiles it, because of {}",
                                             entry.name, symbolic.message()));
    }
    if (!fixed.ok()) {
      reflection.notes.push_back(fmt::format("'{}' must be resized before it runs, because of {}",
                                             entry.name, fixed.status().message()));
    }
  } else {
    HEDDLE_TRY(fixed.status());
  }
  return {};
}

/// As in LiteRT, an entry point that cannot run leaves the others usable.
Status importEntries(ModelState& state, ImportedModel& imported) {
  Reflection& reflection = imported.reflection;
  Status first;
  for (size_t i = 0; i < reflection.entries.size(); ++i) {
    const Status status = importEntry(state, i, imported);
    if (status.ok()) continue;
    const EntryPoint& entry = reflection.entries[i];
    if (first.ok()) first = status;
    imported.refusals[i] = status.message();
    reflection.notes.push_back(fmt::format("'{}' cannot run: {}", entry.name, status.message()));
    // Shapes are given for an entry point that is meant to run.
    if (llvm::is_contained(
            llvm::map_range(state.options.shapes, std::mem_fn(&ShapeOverride::subgraph)),
            entry.subgraph)) {
      return status;
    }
  }
  if (imported.refusals.size() < reflection.entries.size()) return {};
  HEDDLE_TRY(checkOperators(state));
  return first;
}

/// Adds what it learns to `resized`, and then starts again.
Result<ImportedModel> importModel(MLIRContext& context, const tflite::Model& model,
                                  const CompileOptions& options, ResizedVariables& resized) {
  ImportedModel imported{ModuleOp::create(UnknownLoc::get(&context))};
  ModelState state(model, options, *imported.module);
  state.resized = resized;
  HEDDLE_ASSIGN(imported.reflection, tflite::reflectionOf(model));
  imported.details.subgraphs = tflite::subgraphsOf(model);
  const Status status = importEntries(state, imported);
  if (state.hasLearned) return importModel(context, model, options, resized = state.resized);
  HEDDLE_TRY(status);
  for (const auto& [name, data] : model.metadata) {
    imported.details.metadata.push_back({std::string(name), std::string(textOf(data))});
  }
  return imported;
}

bool assignsVariables(const tflite::Subgraph& subgraph) {
  return llvm::any_of(subgraph.operators, [](const tflite::Operator& op) {
    return op.builtin() == schema::BuiltinOperator::ASSIGN_VARIABLE;
  });
}

}  // namespace

Result<ImportedModel> importTflite(MLIRContext& context, Bytes file,
                                   const CompileOptions& options) {
  HEDDLE_ASSIGN(tflite::Model model, litertlm::readGraph(file, options.section));
  HEDDLE_TRY(tflite::mergeDelegatedRuns(model, options.userOperators));
  context.loadDialect<graph::GraphDialect>();
  ResizedVariables resized;
  if (!options.shapes.empty() && llvm::any_of(model.subgraphs, assignsVariables)) {
    // All of a model's modules must agree on which variables the runtime holds.
    CompileOptions declared = options;
    declared.shapes.clear();
    std::ignore = importModel(context, model, declared, resized);
  }
  return importModel(context, model, options, resized);
}

}  // namespace heddle::import
