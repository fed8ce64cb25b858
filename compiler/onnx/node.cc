#include "compiler/onnx/node.h"

#include "compiler/constants/constants.h"
#include "compiler/dialects/graph/limits.h"
#include "compiler/onnx/model.pb.h"
#include "compiler/onnx/scope.h"
#include "core/onnx/file.h"

namespace heddle::onnx {

using namespace mlir;

namespace {

/// AttributeProto's numbers.
enum AttributeType : uint8_t {
  kFloatAttribute = 1,
  kIntAttribute = 2,
  kStringAttribute = 3,
  kTensorAttribute = 4,
  kGraphAttribute = 5,
  kFloatsAttribute = 6,
  kIntsAttribute = 7,
  kStringsAttribute = 8,
  kSparseAttribute = 11,
};

constexpr int64_t kMaxList = 4096;

Expr bounded(const Expr& number) {
  if (!number.isConstant()) return number;
  return std::clamp(number.constant(), -kMaxDimension - 1, kMaxDimension);
}

}  // namespace

Tensor tensorOf(Value value, ElementType type) {
  static const auto kInfos = [] {
    std::array<TensorInfo, kElementTypeCount> infos;
    for (auto [number, info] : llvm::enumerate(infos)) info.type = static_cast<ElementType>(number);
    return infos;
  }();
  return {&kInfos[static_cast<int>(type)], value};
}

std::optional<std::vector<double>> constantNumbers(const Tensor& tensor) {
  if (!tensor.value || !TypeSet{kNumbers, kPacked, kBool}.contains(tensor.type()) ||
      !provablyAtMost(sizeOf(tensor), 16 * kMaxList) || !graph::isShallow(tensor) ||
      !graph::ConstantAnalysis().isKnown(tensor)) {
    return std::nullopt;
  }
  std::vector<double> numbers = graph::evaluate(tensor).reals();
  for (double& number : numbers) {
    if (number < 0 && kUnsigned.contains(tensor.type())) number += std::exp2(bitsOf(tensor.type()));
  }
  return numbers;
}

Node::Node(Scope& scope, const proto::Node& node, std::string name, int64_t opset,
           Attributes attributes, Items inputs)
    : Context(scope.state().b, scope.state().options.exact, scope.state().nextSymbol,
              scope.required()),
      scope_(scope),
      node_(node),
      name_(std::move(name)),
      opset_(opset),
      attributes_(std::move(attributes)),
      inputs_(std::move(inputs)),
      outputs_(node.output_size()) {
  for (const auto& [key, attribute] : attributes_) {
    // By convention these are notes, which no operator's meaning depends on.
    if (!key.starts_with("__")) unread_.insert(key);
  }
}

std::string_view Node::domain() const {
  return node_.domain() == "ai.onnx" ? "" : std::string_view(node_.domain());
}

std::string_view Node::operatorName() const { return node_.op_type(); }

const Item& Node::item(size_t i) const {
  static const Item kOmitted;
  return i < inputs_.size() ? inputs_[i] : kOmitted;
}

Tensor Node::input(size_t i) const {
  Tensor tensor = item(i).tensor;
  tensor.position = i;
  return tensor;
}

Status Node::expectSameType(std::initializer_list<size_t> inputs) const {
  for (const size_t i : inputs) {
    if (has(i)) HEDDLE_TRY(input(i).expectType(type()));
  }
  return {};
}

bool Node::wants(size_t i) const { return i < outputs_.size() && !node_.output(i).empty(); }

Status Node::set(Item item, size_t i) {
  if (i >= outputs_.size()) return {};
  if (Value& value = item.tensor.value) {
    if (elementOf(value) != storage(item.tensor.type())) {
      return invalidArgument("its inputs' types do not give a result of {}",
                             nameOf(item.tensor.type()));
    }
    Extents shape = shapeOf(value);
    Shape fixed;
    for (Expr& extent : shape) {
      if (graph::isTooLong(extent)) extent = asSymbol(*this, extent);
      fixed.push_back(extent.asConstant().value_or(1));
    }
    HEDDLE_TRY(checkShape(fixed));
    if (shape != shapeOf(value)) value = b.reshape(value, shape);
  }
  outputs_[i] = std::move(item);
  return {};
}

Status Node::set(Result<Value> result, ElementType type, size_t i) {
  HEDDLE_ASSIGN(const Value value, std::move(result));
  return set(Item{tensorOf(value, type)}, i);
}

Status Node::set(Result<Value> result, size_t i) {
  HEDDLE_ASSIGN(const Value value, std::move(result));
  if (!kFloats.contains(type()) || !elementOf(value).isFloat()) return set(value, type(), i);
  return set(Item{.tensor = tensorOf(b.convert(value, storage(type())), type()),
                  .unrounded = type() != wideType() && elementOf(value).isF32() ? value : Value()},
             i);
}

const proto::Attribute* Node::read(std::string_view name, int32_t type) {
  const auto found = attributes_.find(name);
  if (found == attributes_.end() || found->second->type() != type) return nullptr;
  unread_.erase(name);
  return found->second;
}

int64_t Node::integer(std::string_view name, int64_t absent) {
  const proto::Attribute* found = read(name, kIntAttribute);
  return found ? found->i() : absent;
}

float Node::real(std::string_view name, float absent) {
  const proto::Attribute* found = read(name, kFloatAttribute);
  return found ? found->f() : absent;
}

std::string Node::text(std::string_view name, std::string_view absent) {
  const proto::Attribute* found = read(name, kStringAttribute);
  return found ? found->s() : std::string(absent);
}

Integers Node::integers(std::string_view name, Integers absent) {
  const proto::Attribute* found = read(name, kIntsAttribute);
  return found ? Integers(found->ints().begin(), found->ints().end()) : std::move(absent);
}

std::vector<float> Node::reals(std::string_view name) {
  const proto::Attribute* found = read(name, kFloatsAttribute);
  return found ? std::vector(found->floats().begin(), found->floats().end()) : std::vector<float>();
}

std::vector<std::string> Node::texts(std::string_view name) {
  const proto::Attribute* found = read(name, kStringsAttribute);
  if (found == nullptr) return {};
  return {found->strings().begin(), found->strings().end()};
}

Result<Tensor> Node::tensor(std::string_view name) {
  if (const auto* found = read(name, kTensorAttribute)) return scope_.state().load(found->t());
  if (const auto* found = read(name, kSparseAttribute))
    return scope_.state().load(found->sparse_tensor());
  return invalidArgument("it needs a tensor as its attribute '{}'", name);
}

Result<int> Node::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  const std::string given = text(name, *choices.begin());
  const auto* found = llvm::find(choices, given);
  if (found != choices.end()) return static_cast<int>(found - choices.begin());
  return unsupported("its {} is '{}', but must be one of: {}", name, given,
                     fmt::join(choices, ", "));
}

Result<ElementType> Node::elementType(std::string_view name, ElementType absent) {
  const int64_t number = integer(name);
  return number == 0 ? absent : elementTypeOf(number);
}

void Node::ignore(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) unread_.erase(name);
}

Status Node::checkAllRead() const {
  if (unread_.empty()) return {};
  return unsupported("its attribute '{}' is unknown, or has the wrong type", *unread_.begin());
}

Result<Items> Node::inlineGraph(std::string_view name, const Items& arguments) {
  const proto::Attribute* found = read(name, kGraphAttribute);
  if (found == nullptr) return invalidArgument("it needs a graph as its attribute '{}'", name);
  return scope_.inlineGraph(found->g(), arguments);
}

Result<Extents> Node::entriesOf(Value value, std::optional<int64_t> least) {
  if (auto view = value.getDefiningOp<graph::ReshapeOp>();
      view && sizeOf(view.getInput()).isConstant())
    value = view.getInput();
  const ElementType type = elementOf(value).isInteger(64) ? kInt64 : kInt32;
  const Tensor tensor = tensorOf(value, type);
  const int64_t count = sizeOf(value).constant();
  if (const std::optional<Extents> known = tensor.contents())
    return llvm::map_to_vector(*known, bounded);
  if (const Result<Integers> known = tensor.constant(); known.ok())
    return llvm::map_to_vector(toExtents(*known), bounded);
  // A shape often has one size that depends on data, and the others should stay known.
  if (auto concat = value.getDefiningOp<graph::ConcatOp>(); concat && rankOf(value) == 1) {
    Extents entries;
    for (const Value part : concat.getInputs()) {
      if (!sizeOf(part).isConstant()) return unsupported("a list of sizes has no fixed length");
      HEDDLE_ASSIGN(const Extents some, entriesOf(part, least));
      llvm::append_range(entries, some);
    }
    return entries;
  }
  if (const Extents* named = scope_.symbolsOf(value)) return *named;
  HEDDLE_ASSIGN(Extents entries,
                least ? sizesIn(*this, tensor, *least) : integersOf(*this, tensor, count));
  scope_.setSymbols(value, entries);
  return entries;
}

Result<Extents> Node::list(size_t i, std::optional<int64_t> least) {
  const Tensor tensor = input(i);
  HEDDLE_TRY(tensor.expectType(kIndices));
  const std::optional<int64_t> count = sizeOf(tensor).asConstant();
  if (!count || *count > kMaxList) {
    return unsupported("input {} must have a fixed length, of at most {}", i, kMaxList);
  }
  if (*count == 0) return Extents();
  HEDDLE_ASSIGN(Extents entries, entriesOf(tensor, least));
  for (const Expr& entry : entries) {
    if (least) HEDDLE_TRY(require(entry - *least, fmt::format("input {} is below {}", i, *least)));
  }
  return entries;
}

Result<Extents> Node::list(std::string_view name, size_t i, std::optional<int64_t> least) {
  if (has(i)) return list(i, least);
  const Integers given = integers(name);
  if (least && llvm::any_of(given, [&](int64_t entry) { return entry < *least; }))
    return invalidArgument("its {} are below {}", name, *least);
  return llvm::map_to_vector(toExtents(given), bounded);
}

Result<Extents> Node::shape(size_t i, int64_t least) {
  if (has(i) && !provablyAtMost(sizeOf(input(i)), kMaxRank))
    return unsupported("input {} must have a fixed length, of at most {}", i, kMaxRank);
  return list(i, least);
}

Result<Expr> Node::size(size_t i, std::optional<int64_t> least) {
  HEDDLE_ASSIGN(const Extents entries, list(i, least));
  if (entries.size() != 1) return invalidArgument("input {} must have one element", i);
  return entries.front();
}

Result<Extents> Node::axes(std::string_view name, size_t i, int64_t rank) {
  HEDDLE_ASSIGN(Extents entries, list(name, i, -rank));
  for (Expr& axis : entries) {
    HEDDLE_TRY(require(rank - 1 - axis, fmt::format("an axis is outside [-{0}, {0})", rank)));
    axis = mod(axis, rank);
  }
  return entries;
}

bool Node::isData(const Expr& extent) const {
  bool found = false;
  extent.forEachLeaf([&](const Atom& leaf) { found |= leaf.id >= scope_.state().inputSymbols; });
  return found;
}

bool Node::mayStretch(const Expr& a, const Expr& b) const {
  return scope_.isRegion() || isData(a) || isData(b);
}

bool Node::guard(const Expr& nonnegative) {
  // In a region a requirement would fail while running, when it is too late to compile.
  return !scope_.isRegion() && !isData(nonnegative) &&
         require(nonnegative, "it was compiled for other shapes").ok();
}

bool Node::holds(const Expr& a, const Expr& b) {
  if (provablyAtMost(a, b)) return true;
  const auto nonempty = [](const Atom& leaf) { return std::optional(Expr::symbol(leaf.id) + 1); };
  return provablyAtMost(a.substitute(nonempty), b.substitute(nonempty)) && guard(b - a);
}

Result<Extents> Node::broadcastShapes(ArrayRef<Extents> shapes) {
  Extents common;
  for (const Extents& shape : shapes) {
    if (shape.size() > common.size())
      common.insert(common.begin(), shape.size() - common.size(), 1);
    for (auto [extent, other] : llvm::zip(llvm::reverse(common), llvm::reverse(shape))) {
      if (other == 1 || other == extent) continue;
      if (extent == 1) {
        extent = other;
      } else if (mayStretch(extent, other)) {
        const Expr fits = max(isEqual(extent, other), max(isEqual(extent, 1), isEqual(other, 1)));
        HEDDLE_TRY(require(fits - 1, "the sizes do not broadcast"));
        if (other.isConstant()) extent = other;
        if (!extent.isConstant())
          extent = asSymbol(*this, choose(isEqual(extent, 1), other, extent));
      } else {
        HEDDLE_TRY(requireEqual(extent, other, "sizes that must broadcast"));
        if (other.isConstant() ||
            (!extent.isConstant() && other.str().size() < extent.str().size()))
          extent = other;
      }
    }
  }
  return common;
}

Value Node::stretched(Value value, ArrayRef<Expr> shape) {
  const ArrayRef<Expr> target = shape.take_back(rankOf(value));
  for (auto [axis, extent] : llvm::enumerate(shapeOf(value))) {
    if (extent.isConstant() || extent == target[axis] || !mayStretch(extent, target[axis]))
      continue;
    // A gather clamps its indices, which repeats a size that turns out to be 1.
    value = b.gather(value, counting(b, target[axis], axis, rankOf(value)),
                     {static_cast<int64_t>(axis)});
  }
  return value;
}

Value Node::broadcastTo(Value value, ArrayRef<Expr> shape) {
  return b.broadcast(stretched(value, shape), shape);
}

Result<Value> Node::map(ValueRange operands, function_ref<Scalar(ArrayRef<Scalar>)> function) {
  HEDDLE_ASSIGN(const Extents shape,
                broadcastShapes(llvm::map_to_vector(operands, [](Value x) { return shapeOf(x); })));
  return b.map(llvm::map_to_vector(operands, [&](Value x) { return broadcastTo(x, shape); }),
               function);
}

std::string Node::describe() const {
  constexpr size_t kShown = 6;
  std::vector<std::string> parts;
  for (const Item& input : ArrayRef(inputs_).take_front(kShown)) {
    const Tensor& tensor = input.tensor;
    parts.push_back(tensor.value
                        ? fmt::format("{}{}", nameOf(tensor.type()), toString(tensor.shape()))
                    : input.sequence ? "sequence"
                                     : "none");
  }
  if (inputs_.size() > kShown) parts.emplace_back("...");
  const std::string given = node_.name().empty() ? "" : fmt::format(" '{}'", node_.name());
  return fmt::format("{}{}({})", name_, given, fmt::join(parts, ", "));
}

}  // namespace heddle::onnx
