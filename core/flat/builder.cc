#include "core/flat/builder.h"

#include <algorithm>
#include <bit>

#include "core/flat/rules.h"

namespace heddle::flat {
namespace {

template <typename Enum>
Integers codeOf(Enum value) {
  return {static_cast<int64_t>(value)};
}

Values joined(Values first, const Values& rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

std::string listOf(const std::vector<SymbolicType>& types) {
  std::string text;
  for (const SymbolicType& type : types) text += (text.empty() ? "" : ", ") + toString(type);
  return "(" + text + ")";
}

template <typename T, typename Key>
int32_t positionOrAppend(std::vector<T>& list, const Key& key) {
  const auto position = std::find(list.begin(), list.end(), key) - list.begin();
  if (position == std::ssize(list)) list.emplace_back(key);
  return static_cast<int32_t>(position);
}

}  // namespace

Type Value::type() const {
  const auto& types = builder_->function_.types;
  return static_cast<size_t>(id_) < types.size() ? types[id_].constant() : Type();
}

ElementType Value::element() const { return type().element; }

int64_t Value::rank() const { return std::ssize(shape()); }

int64_t Value::extent(int64_t axis) const {
  const Shape extents = shape();
  if (axis < 0) axis += std::ssize(extents);
  return static_cast<size_t>(axis) < extents.size() ? extents[axis] : 1;
}

Value Value::like(double number) const { return builder_->scalar(element(), number); }

Value Value::to(ElementType element) const { return builder_->convert(*this, element); }

Value apply(Scalar function, Value a) { return a.builder().map(function, {a}); }

Value apply(Scalar function, Value a, Value b) { return a.builder().map(function, {a, b}); }

Value select(Value condition, Value ifTrue, Value ifFalse) {
  return condition.builder().map(Scalar::kSelect, {condition, ifTrue, ifFalse});
}

Value Builder::fail(const Status& failure) {
  if (status_.ok()) status_ = label_ < 0 ? failure : failure.within(function_.labels[label_]);
  return {*this, -1};
}

Status Builder::takeStatus() { return std::exchange(status_, {}); }

void Builder::label(std::string_view name) {
  label_ = name.empty() ? -1 : positionOrAppend(function_.labels, name);
}

Status Builder::checkVisible(int32_t value) const {
  if (static_cast<size_t>(value) >= regionOf_.size())
    return invalidArgument("an operand is not a value of this function");
  if (regionOf_[value] == 0 || std::ranges::count(open_, regionOf_[value], &OpenRegion::id) != 0)
    return {};
  return invalidArgument("a value is used outside the branch or loop that computed it");
}

Result<int32_t> Builder::intern(const Layout* layout, const SymbolicType& type) {
  if (layout == nullptr) return -1;
  HEDDLE_TRY(layout->check());
  if (layout->rank() != type.shape.size())
    return invalidArgument("a layout of rank {} does not fit {}", layout->rank(), toString(type));
  return positionOrAppend(function_.layouts, *layout);
}

Result<std::vector<SymbolicType>> Builder::enterTransform(const Node& node,
                                                          std::vector<SymbolicType> operands) {
  if (node.sizes.size() != 1 || node.sizes[0].size() != 1 || node.lists.size() != 1 ||
      node.lists[0].size() != 2 ||
      static_cast<uint64_t>(node.lists[0][0]) > static_cast<uint64_t>(Transform::kPullback)) {
    return invalidArgument("a transformation has the wrong attributes");
  }
  const Expr& extent = node.sizes[0][0];
  if (provablyAtMost(extent, -1) || provablyAtMost(kMaxDimension + 1, extent))
    return invalidArgument("a length must lie in [0, 2^31), unlike {}", extent);
  std::vector<SymbolicType> arguments = operands;
  for (SymbolicType& type : arguments) {
    if (!node.is(Transform::kBatch)) break;
    if (type.shape.empty() || type.shape.front() != extent)
      return invalidArgument("{} is no batch of {}", toString(type), extent);
    type.shape.erase(type.shape.begin());
  }
  if (node.is(Transform::kScan)) arguments.push_back({ElementType::kInt32, {}});
  open_.push_back({node.op, std::move(operands), ++regionCount_, function_.nodes.size()});
  return arguments;
}

Result<std::vector<SymbolicType>> Builder::leaveTransform(std::vector<SymbolicType> results) {
  const Node& opener = function_.nodes[open_.back().node];
  const std::vector<SymbolicType>& operands = open_.back().results;
  size_t plain = opener.is(Transform::kBatch) ? 0 : results.size();
  if (opener.is(Transform::kScan)) {
    plain = std::min(operands.size(), results.size());
    const std::vector<SymbolicType> carried(results.begin(), results.begin() + plain);
    if (carried != operands) {
      return invalidArgument("the body gives {}, but the loop carries {}", listOf(carried),
                             listOf(operands));
    }
  }
  for (SymbolicType& type : std::span(results).subspan(plain))
    type.shape.insert(type.shape.begin(), opener.sizes[0][0]);
  open_.pop_back();
  return results;
}

Result<std::vector<SymbolicType>> Builder::structure(const Node& node,
                                                     std::vector<SymbolicType> operands) {
  const auto isIn = [&](Op opener) { return !open_.empty() && open_.back().opener == opener; };
  const auto enter = [&](std::vector<SymbolicType> results) {
    open_.push_back({node.op, std::move(results), ++regionCount_, function_.nodes.size()});
  };
  if (node.op == Op::kTransform) return enterTransform(node, std::move(operands));
  if (node.op == Op::kEnd && isIn(Op::kTransform)) return leaveTransform(std::move(operands));
  if (node.op == Op::kIf || node.op == Op::kDo) {
    if (operands.size() != 1 || operands[0].element != ElementType::kBool ||
        product(operands[0].shape) != 1) {
      return invalidArgument("a condition must be one bool, unlike {}", listOf(operands));
    }
  }
  if (node.op == Op::kWhile && (node.lists.size() != 1 || node.lists[0].size() != 1 ||
                                node.lists[0][0] < -1 || node.lists[0][0] > INT32_MAX)) {
    return invalidArgument("a loop's bound must lie in [-1, 2^31)");
  }

  if (node.op == Op::kWhile) {
    enter(operands);
    return operands;
  }
  if (node.op == Op::kIf || (node.op == Op::kElse && isIn(Op::kIf))) {
    if (node.op == Op::kElse) open_.pop_back();
    enter(std::move(operands));
    return std::vector<SymbolicType>();
  }
  if (node.op == Op::kDo && isIn(Op::kWhile)) {
    std::vector<SymbolicType> carried = std::move(open_.back().results);
    open_.pop_back();
    enter(carried);
    return carried;
  }
  if (node.op != Op::kEnd || !(isIn(Op::kElse) || isIn(Op::kDo)))
    return invalidArgument("the beginnings and ends of regions do not pair up");
  if (operands != open_.back().results) {
    return invalidArgument("{} gives {}, but {} {}", isIn(Op::kDo) ? "the body" : "one branch",
                           listOf(operands), isIn(Op::kDo) ? "the loop carries" : "the other",
                           listOf(open_.back().results));
  }
  open_.pop_back();
  return operands;
}

Values Builder::add(Node node, const Layout* layout) {
  const auto region = [&] { return open_.empty() ? 0 : open_.back().id; };
  const auto define = [&]() -> Result<std::vector<SymbolicType>> {
    std::vector<SymbolicType> operands;
    for (const int32_t operand : node.operands) {
      HEDDLE_TRY(checkVisible(operand));
      if (node.op == Op::kGradients && operands.size() >= 2 && regionOf_[operand] != region())
        return invalidArgument("a gradient is asked for a value from outside the branch or loop");
      operands.push_back(function_.types[operand]);
    }
    node.layout = -1;
    if (node.op >= Op::kIf) return structure(node, std::move(operands));
    HEDDLE_ASSIGN(std::vector<SymbolicType> types, resultTypes(node, operands));
    if (node.op == Op::kReshard && layout == nullptr)
      return invalidArgument("a reshard needs a layout");
    if (node.op == Op::kReshard || node.op == Op::kArgument) {
      HEDDLE_ASSIGN(node.layout, intern(layout, types[0]));
    }
    return types;
  };
  if (!status_.ok()) return {};
  Result<std::vector<SymbolicType>> types = define();
  if (!types.ok()) {
    fail(types.status());
    return {};
  }

  node.label = label_;
  node.firstValue = static_cast<int32_t>(function_.types.size());
  node.valueCount = static_cast<int32_t>(types->size());
  if (node.op == Op::kArgument) function_.arguments.push_back({node.firstValue, node.layout});
  Values values;
  for (SymbolicType& type : *types) {
    values.emplace_back(*this, static_cast<int32_t>(function_.types.size()));
    function_.types.push_back(std::move(type));
    regionOf_.push_back(node.op == Op::kArgument ? 0 : region());
  }
  function_.nodes.push_back(std::move(node));
  return values;
}

int32_t Builder::idOf(Value value) const { return value.builder_ == this ? value.id_ : -1; }

Values Builder::several(const Values& operands, Node node, size_t count, const Layout* layout) {
  for (const Value operand : operands) node.operands.push_back(idOf(operand));
  Values values = add(std::move(node), layout);
  values.resize(count, Value(*this, -1));
  return values;
}

Value Builder::single(const Values& operands, Node node, const Layout* layout) {
  return several(operands, std::move(node), 1, layout)[0];
}

Value Builder::argument(const Type& type, const std::optional<Layout>& layout) {
  return single(
      {}, {.op = Op::kArgument, .sizes = {sizesOf(type.shape)}, .lists = {codeOf(type.element)}},
      layout ? &*layout : nullptr);
}

void Builder::result(Value value, const std::optional<Layout>& layout) {
  const auto record = [&]() -> Status {
    if (!open_.empty()) return invalidArgument("a result is given inside a region");
    HEDDLE_TRY(checkVisible(idOf(value)));
    HEDDLE_ASSIGN(const int32_t index,
                  intern(layout ? &*layout : nullptr, function_.types[value.id()]));
    function_.results.push_back({value.id(), index});
    return {};
  };
  fail(record());
}

Result<Function> Builder::finish() {
  if (!open_.empty()) fail(invalidArgument("a branch or loop has no end"));
  HEDDLE_TRY(status_);
  regionOf_.clear();
  label_ = -1;
  return std::exchange(function_, {});
}

Builder::Mark Builder::mark() const {
  return {function_.nodes.size(),
          function_.types.size(),
          function_.arguments.size(),
          function_.results.size(),
          open_,
          carriedCounts_};
}

void Builder::rewind(const Mark& mark) {
  function_.nodes.resize(mark.nodes);
  function_.types.resize(mark.values);
  function_.arguments.resize(mark.arguments);
  function_.results.resize(mark.results);
  regionOf_.resize(mark.values);
  open_ = mark.open;
  carriedCounts_ = mark.carriedCounts;
}

Value Builder::constant(const Type& type, Bytes elements) {
  return single({}, {.op = Op::kConstant,
                     .sizes = {sizesOf(type.shape)},
                     .lists = {codeOf(type.element)},
                     .text = std::string(textOf(elements))});
}

Value Builder::scalar(ElementType element, double number) {
  return single({}, {.op = Op::kNumber,
                     .lists = {codeOf(element)},
                     .text = std::string(textOf(std::as_bytes(std::span(&number, 1))))});
}

Value Builder::integer(ElementType element, int64_t number) {
  if (!isInteger(element)) return scalar(element, static_cast<double>(number));
  return constant({element, {}}, std::as_bytes(std::span(&number, 1)).first(bitsOf(element) / 8));
}

Value Builder::iota(const Shape& shape, int64_t axis) {
  return single({}, {.op = Op::kIota, .sizes = {sizesOf(shape)}, .lists = {codeOf(axis)}});
}

Value Builder::map(Scalar function, const Values& inputs) {
  return single(inputs, {.op = Op::kMap, .lists = {codeOf(function)}});
}

Value Builder::convert(Value input, ElementType element) {
  if (input.element() == element) return input;
  return single({input}, {.op = Op::kConvert, .lists = {codeOf(element)}});
}

Value Builder::bitcast(Value input, ElementType element) {
  return single({input}, {.op = Op::kBitcast, .lists = {codeOf(element)}});
}

Value Builder::reshape(Value input, const Shape& shape) {
  if (input.shape() == shape) return input;
  return single({input}, {.op = Op::kReshape, .sizes = {sizesOf(shape)}});
}

Value Builder::transpose(Value input, Integers permutation) {
  return single({input}, {.op = Op::kTranspose, .lists = {std::move(permutation)}});
}

Value Builder::broadcast(Value input, const Shape& shape) {
  if (input.shape() == shape) return input;
  return single({input}, {.op = Op::kBroadcast, .sizes = {sizesOf(shape)}});
}

Value Builder::slice(Value input, const Integers& starts, const Shape& shape, Integers strides) {
  if (strides.empty()) strides.resize(shape.size(), 1);
  return single({input}, {.op = Op::kSlice,
                          .sizes = {sizesOf(starts), sizesOf(shape)},
                          .lists = {std::move(strides)}});
}

Value Builder::sliceAxis(Value input, int64_t axis, int64_t start, int64_t count, int64_t stride) {
  Shape shape = input.shape();
  if (static_cast<size_t>(axis) >= shape.size())
    return fail(invalidArgument("{} has no axis {}", toString(input.type()), axis));
  Integers starts(shape.size());
  Integers strides(shape.size(), 1);
  starts[axis] = start;
  shape[axis] = count;
  strides[axis] = stride;
  return slice(input, starts, shape, std::move(strides));
}

Value Builder::pad(Value input, const Integers& low, const Integers& high, double fill) {
  return single({input}, {.op = Op::kPad,
                          .sizes = {sizesOf(low), sizesOf(high)},
                          .lists = {{std::bit_cast<int64_t>(fill)}}});
}

Value Builder::concat(const Values& inputs, int64_t axis) {
  return single(inputs, {.op = Op::kConcat, .lists = {codeOf(axis)}});
}

Value Builder::gather(Value source, const Values& indices, Integers axes) {
  return single(joined({source}, indices), {.op = Op::kGather, .lists = {std::move(axes)}});
}

Value Builder::scatter(Value base, Value updates, const Values& indices, Integers axes,
                       std::optional<Combiner> combiner) {
  return single(
      joined({base, updates}, indices),
      {.op = Op::kScatter, .lists = {std::move(axes), combiner ? codeOf(*combiner) : Integers()}});
}

Value Builder::reduce(Value input, Combiner combiner, Integers axes) {
  return single({input}, {.op = Op::kReduce, .lists = {codeOf(combiner), std::move(axes)}});
}

Value Builder::contract(Value lhs, Value rhs) { return single({lhs, rhs}, {.op = Op::kContract}); }

Value Builder::scan(Value input, Combiner combiner, int64_t axis) {
  return single({input}, {.op = Op::kScan, .lists = {codeOf(combiner), {axis}}});
}

Value Builder::sort(Value input, bool descending, int64_t count) {
  return single({input},
                {.op = Op::kSort, .sizes = {Sizes(1, count)}, .lists = {codeOf(descending)}});
}

Value Builder::callOperator(std::string_view name, const Values& operands,
                            std::vector<Integers> attributes) {
  return single(operands,
                {.op = Op::kOperator, .lists = std::move(attributes), .text = std::string(name)});
}

Value Builder::reshard(Value input, const Layout& layout) {
  return single({input}, {.op = Op::kReshard}, &layout);
}

void Builder::check(Value condition, std::string message) {
  several({condition}, {.op = Op::kCheck, .text = std::move(message)}, 0);
}

Value Builder::identity(Value input) {
  return single({input}, {.op = Op::kIdentity, .lists = {codeOf(true)}});
}

Value Builder::stopGradient(Value input) {
  return single({input}, {.op = Op::kIdentity, .lists = {codeOf(false)}});
}

Values Builder::kernel(std::string source, const Values& operands, size_t updates) {
  const Integers count = {static_cast<int64_t>(updates)};
  return several(operands, {.op = Op::kKernel, .lists = {count}, .text = std::move(source)},
                 updates);
}

Values Builder::gradients(Value output, Value cotangent, const Values& inputs, bool isLinear) {
  return several(joined({output, cotangent}, inputs),
                 {.op = Op::kGradients, .lists = std::vector<Integers>(isLinear)}, inputs.size());
}

void Builder::beginIf(Value condition) { several({condition}, {.op = Op::kIf}, 0); }

void Builder::beginElse(const Values& results) { several(results, {.op = Op::kElse}, 0); }

void Builder::extendFirstBranch(const Values& results) {
  for (const Value result : results) {
    fail(checkVisible(idOf(result)));
    if (!status_.ok()) return;
    if (open_.empty() || open_.back().opener != Op::kElse ||
        regionOf_[result.id()] == open_.back().id) {
      fail(invalidArgument("the first branch cannot give a value of the second"));
      return;
    }
    function_.nodes[open_.back().node].operands.push_back(result.id());
    open_.back().results.push_back(function_.types[result.id()]);
  }
}

Values Builder::endIf(const Values& results) {
  return several(results, {.op = Op::kEnd}, results.size());
}

Values Builder::beginWhile(const Values& initial, int64_t mostIterations) {
  carriedCounts_.push_back(initial.size());
  return several(initial, {.op = Op::kWhile, .lists = {codeOf(mostIterations)}}, initial.size());
}

Values Builder::beginBody(Value condition) {
  const size_t count = carriedCounts_.empty() ? 0 : carriedCounts_.back();
  if (!carriedCounts_.empty()) carriedCounts_.pop_back();
  return several({condition}, {.op = Op::kDo}, count);
}

Values Builder::endWhile(const Values& next) {
  return several(next, {.op = Op::kEnd}, next.size());
}

Values Builder::beginTransform(Transform transform, const Values& operands, const Expr& extent,
                               int64_t detail) {
  Node node = {.op = Op::kTransform,
               .sizes = {Sizes(1, extent)},
               .lists = {{static_cast<int64_t>(transform), detail}}};
  for (const Value operand : operands) node.operands.push_back(idOf(operand));
  return add(std::move(node));
}

Values Builder::endTransform(const Values& results) {
  return several(results, {.op = Op::kEnd}, results.size());
}

Values Builder::call(const Function& function, const Values& arguments) {
  if (arguments.size() != function.arguments.size()) {
    fail(invalidArgument("expected {} arguments, not {}", function.arguments.size(),
                         arguments.size()));
  }
  Values values(function.types.size(), Value(*this, -1));
  for (size_t i = 0; i < arguments.size() && status_.ok(); ++i) {
    const Type wanted = function.types[function.arguments[i].value].constant();
    if (arguments[i].type() != wanted) {
      fail(invalidArgument("argument {} is {}, not {}", i, toString(arguments[i].type()),
                           toString(wanted)));
    }
    values[function.arguments[i].value] = arguments[i];
  }

  const int32_t outerLabel = label_;
  for (Node node : function.nodes) {
    if (node.op == Op::kArgument) continue;
    label_ = outerLabel;
    if (node.label >= 0) label(function.labels[node.label]);
    for (int32_t& operand : node.operands) operand = idOf(values[operand]);
    const auto first = values.begin() + node.firstValue;
    const Layout* layout = node.layout < 0 ? nullptr : &function.layouts[node.layout];
    std::ranges::copy(add(std::move(node), layout), first);
  }
  label_ = outerLabel;

  Values results;
  for (const auto [value, layout] : function.results)
    results.push_back(layout < 0 ? values[value]
                                 : reshard(values[value], function.layouts[layout]));
  return results;
}

}  // namespace heddle::flat
