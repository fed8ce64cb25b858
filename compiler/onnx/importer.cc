#include "compiler/onnx/importer.h"

#include "compiler/onnx/model.pb.h"
#include "compiler/onnx/scope.h"
#include "core/onnx/file.h"
#include "core/onnx/header.h"

namespace heddle::onnx {

using namespace mlir;

namespace {

/// Whether a tensor can pass between the program and its caller.
bool isVisible(const Item& item) {
  return item.tensor.value && !kPacked.contains(item.tensor.type());
}

/// What some of the inputs' dimensions must be, in terms of the others. With each size spelled one
/// way, indices simplify and patterns match.
class Equations {
 public:
  bool empty() const { return solved_.empty(); }

  /// From a function's requirements, for the symbols below `count`.
  void learn(const Context::Requirements& required, int count) {
    for (const Expr& nonnegative : required) {
      bool isUsable = required.contains(-nonnegative);
      nonnegative.forEachLeaf([&](const Atom& leaf) { isUsable &= leaf.id < count; });
      if (isUsable) solve(applied(nonnegative), count);
    }
  }

  Expr applied(const Expr& size) const {
    return size.substitute([&](const Atom& leaf) {
      return solved_.contains(leaf.id) ? std::optional(solved_.at(leaf.id)) : std::nullopt;
    });
  }

 private:
  void solve(const Expr& zero, int count) {
    for (int id = count - 1; id >= 0; --id) {
      const Expr value = Expr::symbol(id) - zero;
      bool isSolution = provablyAtMost(0, value);
      value.forEachLeaf([&](const Atom& leaf) { isSolution &= leaf.id != id; });
      if (!isSolution) continue;
      solved_[id] = value;
      for (Expr& earlier : llvm::make_second_range(solved_)) earlier = applied(earlier);
      return;
    }
  }

  std::map<int, Expr> solved_;
};

class Importer {
 public:
  Importer(ModelState& state, const Header& header, import::ImportedModel& imported)
      : state_(state), header_(header), imported_(imported) {
    for (TensorInfo& tensor : imported.details.subgraphs.front().tensors)
      state.tensors[tensor.name] = &tensor;
  }

  /// One function serves all shapes. If the model needs its sizes known, that is one for the
  /// declared shapes, and others get modules of their own.
  Status run() {
    Reflection& reflection = imported_.reflection;
    Status symbolic = importVariant(/*isOpen=*/true);
    if (symbolic.ok() && !equations_.empty()) {
      imported_.module->getBody()->clear();
      reflection.entries.front().outputs.resize(header_.outputs.size());
      reflection.entries.front().preservedCount = 0;
      symbolic = importVariant(/*isOpen=*/true);
    }
    if (symbolic.ok() || state_.inputSymbols == 0 || !state_.options.shapes.empty())
      return symbolic;
    if (!importVariant(/*isOpen=*/false).ok()) return symbolic;
    reflection.notes.push_back(
        fmt::format("resizing it recompiles it, because of {}", symbolic.message()));
    return {};
  }

 private:
  /// The file's, or the request's in their place.
  Result<std::vector<Dimension>> dimensionsOf(const Port& port, const TensorInfo& input) const {
    for (const ShapeOverride& request : state_.options.shapes) {
      if (request.tensor != input.index) continue;
      std::vector<Dimension> dimensions;
      for (const int64_t size : request.shape) dimensions.push_back({size});
      return dimensions;
    }
    if (port.shape) return *port.shape;
    return std::vector<Dimension>();
  }

  Result<Type> argumentType(const Port& port, TensorInfo& input, bool isOpen,
                            std::map<std::string, Expr>& named) {
    HEDDLE_ASSIGN(const std::vector<Dimension> dimensions, dimensionsOf(port, input));
    Extents shape;
    input.shape.clear();
    for (const auto& [size, name] : dimensions) {
      input.shape.push_back(size == kDynamicDim ? 1 : size);
      if (size != kDynamicDim || !isOpen) {
        shape.push_back(input.shape.back());
      } else if (named.contains(name)) {
        shape.push_back(named[name]);
      } else {
        shape.push_back(Expr::symbol(state_.nextSymbol++));
        if (!name.empty()) named[name] = shape.back();
      }
    }
    HEDDLE_TRY(checkShape(input.shape).within(fmt::format("input '{}'", input.name)));
    if (kPacked.contains(input.type)) return cannotBePort(input);
    return tensorType(state_.b.getContext(), input.type, shape);
  }

  static Status cannotBePort(const TensorInfo& port) {
    return unsupported("'{}' cannot be a model's input or output: it is no tensor of whole bytes",
                       port.name);
  }

  Status importVariant(bool isOpen) {
    Builder& b = state_.b;
    EntryPoint entry = imported_.reflection.entries.front();
    state_.nextSymbol = 0;
    state_.importedNodes = 0;
    SmallVector<Type> arguments;
    std::map<std::string, Expr> named;
    for (auto [port, input] : llvm::zip_equal(header_.inputs, entry.inputs)) {
      HEDDLE_ASSIGN(arguments.emplace_back(), argumentType(port, input, isOpen, named));
    }
    state_.inputSymbols = state_.nextSymbol;
    OwningOpRef function =
        func::FuncOp::create(b.getUnknownLoc(), "graph", b.getFunctionType(arguments, {}));
    HEDDLE_TRY(buildBody(entry, *function));
    (*function)->setAttr("heddle.entry", b.getI32IntegerAttr(0));
    imported_.module->push_back(function.release());
    imported_.reflection.entries.front() = std::move(entry);
    return {};
  }

  Value respelled(Value argument, const TensorInfo& input) {
    Builder& b = state_.b;
    Extents shape = shapeOf(argument);
    for (Expr& extent : shape) {
      const Expr excess = extent - equations_.applied(extent);
      if (excess == 0) continue;
      graph::RequireOp::create(b, b.dims({excess, -excess}),
                               fmt::format("the shape of '{}' does not fit the model", input.name));
      extent -= excess;
    }
    return b.slice(argument, Extents(shape.size()), shape);
  }

  Status buildBody(EntryPoint& entry, func::FuncOp function) {
    Builder& b = state_.b;
    b.setInsertionPointToStart(function.addEntryBlock());
    Scope scope(state_);
    for (auto [input, argument] : llvm::zip_equal(entry.inputs, function.getArguments()))
      HEDDLE_TRY(scope.define(input.name, {tensorOf(respelled(argument, input), input.type)}));
    HEDDLE_ASSIGN(Items items, scope.run(state_.model.graph()));
    if (items.size() != entry.outputs.size()) return invalidArgument("the file has several graphs");
    if (state_.options.preserveAllTensors) HEDDLE_TRY(preserveAll(scope, entry, items));

    Values results;
    for (auto [output, item] : llvm::zip_equal(entry.outputs, items)) {
      if (!isVisible(item)) return cannotBePort(output);
      if (item.tensor.type() != output.type) {
        return invalidArgument("the output '{}' is declared as {}, but is {}", output.name,
                               nameOf(output.type), nameOf(item.tensor.type()));
      }
      output = *state_.tensors[output.name];
      results.push_back(item.tensor);
    }
    equations_.learn(scope.required(), state_.inputSymbols);
    func::ReturnOp::create(b, results);
    function.setType(
        b.getFunctionType(function.getArgumentTypes(), ValueRange(results).getTypes()));
    return {};
  }

  Status preserveAll(Scope& scope, EntryPoint& entry, Items& items) const {
    const SubgraphInfo& subgraph = imported_.details.subgraphs.front();
    llvm::SetVector<int32_t> between;
    for (const OperatorInfo& op : subgraph.operators) between.insert_range(op.outputs);
    for (const TensorInfo& output : entry.outputs) between.remove(output.index);
    for (const int32_t index : between) {
      HEDDLE_ASSIGN(const Item item, scope.find(subgraph.tensors[index].name));
      if (!isVisible(item)) continue;
      items.push_back(item);
      entry.outputs.push_back(subgraph.tensors[index]);
      ++entry.preservedCount;
    }
    return {};
  }

  ModelState& state_;
  const Header& header_;
  import::ImportedModel& imported_;
  Equations equations_;
};

}  // namespace

Result<import::ImportedModel> importOnnx(MLIRContext& context, Bytes file,
                                         const CompileOptions& options) {
  HEDDLE_ASSIGN(ModelDescription description, describe(file, options.section));
  HEDDLE_ASSIGN(const Header header, readHeader(file));
  HEDDLE_ASSIGN(const File parts, File::read(file));
  HEDDLE_ASSIGN(const std::string skeleton, parts.skeleton());
  proto::Model model;
  if (!model.ParseFromString(skeleton))
    return failure(StatusCode::kDataLoss, "the .onnx file is damaged");

  context.loadDialect<graph::GraphDialect>();
  import::ImportedModel imported{ModuleOp::create(UnknownLoc::get(&context)),
                                 std::move(description.reflection),
                                 {std::move(description.subgraphs)}};
  for (const auto& [name, data] : description.metadata)
    imported.details.metadata.push_back({name, std::string(textOf(data))});
  ModelState state(model, file, options, context);
  HEDDLE_TRY(state.checkOperators());
  HEDDLE_TRY(Importer(state, header, imported).run());
  return imported;
}

}  // namespace heddle::onnx
