#include "compiler/onnx/scope.h"

#include "compiler/constants/constants.h"
#include "compiler/dialects/graph/limits.h"
#include "compiler/dialects/spmd/given_layouts.h"
#include "compiler/onnx/model.pb.h"
#include "compiler/onnx/operator_table.h"
#include "core/onnx/file.h"
#include "core/onnx/operators.h"
#include "llvm/ADT/ScopeExit.h"

namespace heddle::onnx {

using namespace mlir;

namespace {

using Nodes = google::protobuf::RepeatedPtrField<proto::Node>;

std::string_view domainOf(const std::string& name) {
  return name == "ai.onnx" ? "" : std::string_view(name);
}

Opsets opsetsOf(const google::protobuf::RepeatedPtrField<proto::OperatorSet>& imports,
                Opsets opsets = {}) {
  for (const proto::OperatorSet& set : imports)
    opsets[std::string(domainOf(set.domain()))] = set.version();
  return opsets;
}

int64_t versionOf(const Opsets& opsets, const proto::Node& node) {
  const auto found = opsets.find(domainOf(node.domain()));
  return found == opsets.end() ? 1 : found->second;
}

Status importFromTable(Node& node, const OperatorRow& row) {
  if (std::cmp_less(node.inputCount(), row.inputs.least) ||
      std::cmp_greater(node.inputCount(), row.inputs.most)) {
    return invalidArgument("it cannot have {} inputs", node.inputCount());
  }
  if (node.outputCount() == 0) return invalidArgument("it has no outputs");
  if (row.types) {
    const size_t required = row.inputs.most == Arity::kAny ? node.inputCount() : row.inputs.least;
    for (size_t i = 0; i < node.inputCount(); ++i) {
      if (node.item(i).sequence) return invalidArgument("input {} must be a tensor", i);
      if (i < required && !node.has(i)) return invalidArgument("input {} cannot be omitted", i);
    }
    if (node.has(0)) HEDDLE_TRY(node.input(0).expectType(*row.types));
  }
  HEDDLE_TRY(row.import(node));
  for (size_t i = 0; row.types && i < node.outputCount(); ++i) {
    if (node.wants(i) && !node.outputs()[i].isPresent())
      return unsupported("its output {} is not supported", i);
  }
  return node.checkAllRead();
}

/// Shape arithmetic becomes its result, so that no later question about it walks a long chain.
Value foldSizes(Builder& b, const Tensor& tensor) {
  constexpr int64_t kLongestList = 64;
  if (!kIndices.contains(tensor.type()) || !provablyAtMost(sizeOf(tensor), kLongestList) ||
      sizeOf(tensor) == 0 ||
      isa_and_present<graph::ConstantOp, graph::SizesOp>(tensor.value.getDefiningOp())) {
    return tensor;
  }
  const std::optional<Extents> contents = tensor.contents();
  return contents ? b.reshape(b.sizes(*contents, elementOf(tensor)), tensor.shape()) : tensor.value;
}

void listMissing(const ModelState& state, const Nodes& nodes, const Opsets& opsets,
                 std::set<const proto::Function*>& seen, std::set<std::string>& missing,
                 int depth) {
  for (const proto::Node& node : nodes) {
    for (const proto::Attribute& attribute : node.attribute())
      listMissing(state, attribute.g().node(), opsets, seen, missing, depth);
    const std::string_view domain = domainOf(node.domain());
    const int64_t version = versionOf(opsets, node);
    if (const proto::Function* function = state.functionOf(node)) {
      if (depth > kMaxNesting || !seen.insert(function).second) continue;
      listMissing(state, function->node(), opsetsOf(function->opset_import(), opsets), seen,
                  missing, depth + 1);
    } else if (domain.empty() && (version < kOldestOpset || version > kNewestOpset)) {
      missing.insert(fmt::format("those of opset {} (Heddle reads {} to {})", version, kOldestOpset,
                                 kNewestOpset));
    } else if (findOperator(domain, node.op_type()) == nullptr) {
      missing.insert(domain.empty() ? node.op_type()
                                    : fmt::format("{}.{}", domain, node.op_type()));
    }
  }
}

}  // namespace

ModelState::ModelState(const proto::Model& model, Bytes file, const CompileOptions& options,
                       MLIRContext& context)
    : model(model),
      file(file),
      options(options),
      b(UnknownLoc::get(&context), &context),
      opsets(opsetsOf(model.opset_import())) {
  for (const proto::Function& function : model.functions())
    functions[{domainOf(function.domain()), function.name(), function.overload()}] = &function;
}

const proto::Function* ModelState::functionOf(const proto::Node& node) const {
  const auto found = functions.find({domainOf(node.domain()), node.op_type(), node.overload()});
  return found == functions.end() ? nullptr : found->second;
}

Status ModelState::checkOperators() const {
  std::set<const proto::Function*> seen;
  std::set<std::string> missing;
  listMissing(*this, model.graph().node(), opsets, seen, missing, 0);
  if (missing.empty()) return {};
  return unsupported("the model has unsupported operators: {}", fmt::join(missing, ", "));
}

Status Scope::define(std::string_view name, Item item) {
  if (name.empty()) return {};
  const auto found = depth_ == 0 ? state_.tensors.find(name) : state_.tensors.end();
  if (Value& value = item.tensor.value; value && found != state_.tensors.end()) {
    TensorInfo& info = *found->second;
    info.type = item.tensor.type();
    info.shape.clear();
    info.shapeSignature.clear();
    for (const Expr& extent : shapeOf(value)) {
      info.shape.push_back(extent.asConstant().value_or(1));
      info.shapeSignature.push_back(extent.asConstant().value_or(kDynamicDim));
    }
    HEDDLE_ASSIGN(const auto layout, spmd::givenLayout(state_.options, info, value.getType()));
    if (layout) item = {tensorOf(spmd::reshard(state_.b, value, *layout), info.type)};
  }
  if (items_.emplace(name, std::move(item)).second) return {};
  return invalidArgument("'{}' is defined twice", name);
}

Result<Item> Scope::find(std::string_view name) {
  if (name.empty()) return Item();
  for (Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    if (const auto found = scope->items_.find(name); found != scope->items_.end())
      return found->second;
    // A constant is built where it is first used, which may be in this scope's region.
    Result<Tensor> loaded = Tensor();
    if (const auto dense = scope->initializers_.find(name); dense != scope->initializers_.end()) {
      loaded = state_.load(*dense->second);
    } else if (scope->sparseInitializers_.contains(name)) {
      loaded = state_.load(*scope->sparseInitializers_[name]);
    } else {
      continue;
    }
    HEDDLE_TRY(loaded.status().within(fmt::format("the tensor '{}'", name)));
    HEDDLE_TRY(define(name, {.tensor = *loaded, .isKnown = true}));
    return items_[name];
  }
  return invalidArgument("'{}' is read before anything computes it", name);
}

const Extents* Scope::symbolsOf(Value value) const {
  const auto found = symbols_.find(value);
  if (found != symbols_.end()) return &found->second;
  return parent_ != nullptr ? parent_->symbolsOf(value) : nullptr;
}

Result<Items> Scope::run(const proto::Graph& graph) {
  for (const proto::Tensor& tensor : graph.initializer()) initializers_[tensor.name()] = &tensor;
  for (const proto::SparseTensor& tensor : graph.sparse_initializer())
    sparseInitializers_[tensor.values().name()] = &tensor;
  for (int i = 0; i < graph.node_size(); ++i) HEDDLE_TRY(importNode(graph.node(i), i));
  Items results;
  for (const proto::ValueInfo& output : graph.output()) {
    HEDDLE_ASSIGN(results.emplace_back(), find(output.name()));
  }
  return results;
}

Result<Scope> Scope::nested(int64_t nodes) {
  if (depth_ >= kMaxNesting) {
    return unsupported("graphs and functions nest more than {} deep", kMaxNesting);
  }
  state_.importedNodes += 1 + nodes;
  if (state_.importedNodes > kMaxNodes) {
    return unsupported("its loops and functions expand to more than {} nodes", kMaxNodes);
  }
  Scope inner(state_);
  inner.opsets_ = opsets_;
  inner.parent_ = this;
  inner.attributes_ = attributes_;
  inner.depth_ = depth_ + 1;
  inner.prefix_ = current_ + ".";
  // A branch whose condition is known is built in place.
  inner.isRegion_ = !isa_and_present<func::FuncOp>(state_.b.getInsertionBlock()->getParentOp());
  return inner;
}

Result<Items> Scope::inlineGraph(const proto::Graph& graph, const Items& arguments) {
  HEDDLE_ASSIGN(Scope inner, nested(graph.node_size()));
  inner.outer_ = this;
  if (graph.input_size() != std::ssize(arguments)) {
    return invalidArgument("its graph takes {} inputs, not {}", graph.input_size(),
                           arguments.size());
  }
  for (auto [input, argument] : llvm::zip_equal(graph.input(), arguments))
    HEDDLE_TRY(inner.define(input.name(), argument));
  return inner.run(graph);
}

Result<Items> Scope::call(const proto::Function& function, const Attributes& given,
                          const Items& arguments) {
  HEDDLE_ASSIGN(Scope inner, nested(function.node_size()));
  if (std::ssize(arguments) > function.input_size())
    return invalidArgument("it has too many inputs");
  const Opsets opsets = opsetsOf(function.opset_import(), *opsets_);
  Attributes attributes = given;
  for (const proto::Attribute& fallback : function.attribute_proto())
    attributes.emplace(fallback.name(), &fallback);
  inner.opsets_ = &opsets;
  inner.attributes_ = &attributes;
  for (auto [i, name] : llvm::enumerate(function.input()))
    HEDDLE_TRY(inner.define(name, i < arguments.size() ? arguments[i] : Item()));
  for (int i = 0; i < function.node_size(); ++i) HEDDLE_TRY(inner.importNode(function.node(i), i));
  Items results;
  for (const std::string& name : function.output()) {
    HEDDLE_ASSIGN(results.emplace_back(), inner.find(name));
  }
  return results;
}

Status Scope::importNode(const proto::Node& source, int64_t index) {
  Builder& b = state_.b;
  current_ = fmt::format("{}{}", prefix_, index);
  const std::string name = fmt::format("{}#{}", source.op_type(), current_);
  const llvm::scope_exit leave([&, caller = b.getLoc()] { b.setLoc(caller); });
  b.setLoc(NameLoc::get(b.getStringAttr(name)));

  Items inputs;
  for (const std::string& input : source.input()) {
    const Result<Item> found = find(input);
    HEDDLE_TRY(found.status().within(name));
    inputs.push_back(*found);
  }
  Attributes attributes;
  for (const proto::Attribute& attribute : source.attribute()) {
    if (attribute.ref_attr_name().empty()) {
      attributes[attribute.name()] = &attribute;
    } else if (attributes_ != nullptr && attributes_->contains(attribute.ref_attr_name())) {
      attributes[attribute.name()] = attributes_->at(attribute.ref_attr_name());
    }
  }
  Node node(*this, source, name, versionOf(*opsets_, source), attributes, inputs);
  Block& block = *b.getInsertionBlock();
  Operation* last = block.empty() ? nullptr : &block.back();
  if (const proto::Function* function = state_.functionOf(source)) {
    const Result<Items> results = call(*function, attributes, inputs);
    HEDDLE_TRY(results.status().within(node.describe()));
    for (auto [i, result] : llvm::enumerate(*results)) HEDDLE_TRY(node.set(result, i));
  } else {
    const OperatorRow* row = findOperator(node.domain(), source.op_type());
    const Status status = row ? importFromTable(node, *row) : unsupported("it is not supported");
    if (!status.ok()) return status.within(node.describe());
  }
  if (Status sizes = checkSizesAfter(block, last); !sizes.ok())
    return sizes.within(node.describe());

  const bool isKnown =
      llvm::all_of(inputs, [](const Item& input) { return input.isKnown || !input.isPresent(); });
  for (auto [output, given] : llvm::zip_equal(source.output(), node.outputs())) {
    Item item = given;
    item.isKnown |= isKnown;
    if (item.isKnown && item.tensor.value) item.tensor.value = foldSizes(b, item.tensor);
    HEDDLE_TRY(define(output, std::move(item)).within(name));
  }
  return {};
}

}  // namespace heddle::onnx
