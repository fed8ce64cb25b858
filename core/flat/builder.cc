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

std::string listOf(const std::vector<Type>& types) {
  std::string text;
  for (const Type& type : types) text += (text.empty() ? "" : ", ") + toString(type);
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
  return static_cast<size_t>(id_) < types.size() ? types[id_] : Type();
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
  for (auto region = open_.rbegin(); region != open_.rend(); ++region) {
    if (region->id == regionOf_[value]) return {};
    if (region->opener == Op::kComposite)
      return invalidArgument("a composite uses a value that it was not given");
  }
  if (regionOf_[value] == 0) return {};
  return invalidArgument("a value is used outside the branch or loop that computed it");
}

Result<int32_t> Builder::intern(const Layout* layout, const Type& type) {
  if (layout == nullptr) return -1;
  HEDDLE_TRY(layout->check());
  if (layout->rank() != type.shape.size())
    return invalidArgument("a layout of rank {} does not fit {}", layout->rank(), toString(type));
  return positionOrAppend(function_.layouts, *layout);
}

Result<std::vector<Type>> Builder::structure(const Node& node, std::vector<Type> operands) {
  const auto isIn = [&](Op opener) { return !open_.empty() && open_.back().opener == opener; };
  const auto enter = [&](std::vector<Type> results) {
    open_.push_back({node.op, std::move(results), ++regionCount_});
  };
  if (node.op == Op::kIf || node.op == Op::kDo) {
    if (operands.size() != 1 || operands[0].element != ElementType::kBool ||
        *elementCount(operands[0].shape) != 1) {
      return invalidArgument("a condition must be one bool, unlike {}", listOf(operands));
    }
  }
  if (node.op == Op::kWhile && (node.lists.size() != 1 || node.lists[0].size() != 1 ||
                                node.lists[0][0] < -1 || node.lists[0][0] > INT32_MAX)) {
    return invalidArgument("a loop's bound must lie in [-1, 2^31)");
  }
  if (node.op == Op::kComposite && operands.empty())
    return invalidArgument("a composite needs an input");

  if (node.op == Op::kComposite || node.op == Op::kWhile) {
    enter(operands);
    return operands;
  }
  if (node.op == Op::kIf || (node.op == Op::kElse && isIn(Op::kIf))) {
    if (node.op == Op::kElse) open_.pop_back();
    enter(std::move(operands));
    return std::vector<Type>();
  }
  if (node.op == Op::kDo && isIn(Op::kWhile)) {
    std::vector<Type> carried = std::move(open_.back().results);
    open_.pop_back();
    enter(carried);
    return carried;
  }
  const bool endsComposite = isIn(Op::kComposite) && operands.size() == 1;
  if (node.op != Op::kEnd || !(endsComposite || isIn(Op::kElse) || isIn(Op::kDo)))
    return invalidArgument("the beginnings and ends of regions do not pair up");
  if (!endsComposite && operands != open_.back().results) {
    return invalidArgument("{} gives {}, but {} {}", isIn(Op::kDo) ? "the body" : "one branch",
                           listOf(operands), isIn(Op::kDo) ? "the loop carries" : "the other",
                           listOf(open_.back().results));
  }
  open_.pop_back();
  return operands;
}

Values Builder::add(Node node, const Layout* layout) {
  const auto region = [&] { return open_.empty() ? 0 : open_.back().id; };
  const auto define = [&]() -> Result<std::vector<Type>> {
    std::vector<Type> operands;
    for (const int32_t operand : node.operands) {
      HEDDLE_TRY(checkVisible(operand));
      if (node.op == Op::kGradients && operands.size() >= 2 && regionOf_[operand] != region())
        return invalidArgument("a gradient is asked for a value from outside the branch or loop");
      operands.push_back(function_.types[operand]);
    }
    node.layout = -1;
    if (node.op >= Op::kComposite) return structure(node, std::move(operands));
    HEDDLE_ASSIGN(std::vector<Type> types, resultTypes(node, operands));
    if (node.op == Op::kReshard && layout == nullptr)
      return invalidArgument("a reshard needs a layout");
    if (node.op == Op::kReshard || node.op == Op::kArgument) {
      HEDDLE_ASSIGN(node.layout, intern(layout, types[0]));
    }
    return types;
  };
  if (!status_.ok()) return {};
  Result<std::vector<Type>> types = define();
  if (!types.ok()) {
    fail(types.status());
    return {};
  }

  node.label = label_;
  node.firstValue = static_cast<int32_t>(function_.types.size());
  node.valueCount = static_cast<int32_t>(types->size());
  if (node.op == Op::kArgument) function_.arguments.push_back({node.firstValue, node.layout});
  Values values;
  for (Type& type : *types) {
    values.emplace_back(*this, static_cast<int32_t>(function_.types.size()));
    function_.types.push_back(std::move(type));
    regionOf_.push_back(node.op == Op::kArgument ? 0 : region());
  }
  function_.nodes.push_back(std::move(node));
  return values;
}

int32_t Builder::idOf(Value value) const { return value.builder_ == this ? value.id_ : -1; }

Values Builder::several(Op op, const Values& operands, std::vector<Integers> lists,
                        std::string text, size_t count, const Layout* layout) {
  Node node = {.op = op, .lists = std::move(lists), .text = std::move(text)};
  for (const Value operand : operands) node.operands.push_back(idOf(operand));
  Values values = add(std::move(node), layout);
  values.resize(count, Value(*this, -1));
  return values;
}

Value Builder::single(Op op, const Values& operands, std::vector<Integers> lists,
                      std::string text) {
  return several(op, operands, std::move(lists), std::move(text), 1)[0];
}

Value Builder::argument(Type type, const std::optional<Layout>& layout) {
  return several(Op::kArgument, {}, {std::move(type.shape), codeOf(type.element)}, {}, 1,
                 layout ? &*layout : nullptr)[0];
}

void Builder::result(Value value, const std::optional<Layout>& layout) {
  const auto record = [&]() -> Status {
    if (!open_.empty()) return invalidArgument("a result is given inside a region");
    HEDDLE_TRY(checkVisible(idOf(value)));
    HEDDLE_ASSIGN(const int32_t index, intern(layout ? &*layout : nullptr, value.type()));
    function_.results.push_back({value.id(), index});
    return {};
  };
  fail(record());
}

Result<Function> Builder::finish() {
  if (!open_.empty()) fail(invalidArgument("a branch, loop or composite has no end"));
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

Value Builder::constant(Type type, Bytes elements) {
  return single(Op::kConstant, {}, {std::move(type.shape), codeOf(type.element)},
                std::string(textOf(elements)));
}

Value Builder::scalar(ElementType element, double number) {
  return single(Op::kNumber, {}, {codeOf(element), {std::bit_cast<int64_t>(number)}});
}

Value Builder::integer(ElementType element, int64_t number) {
  if (!isInteger(element)) return scalar(element, static_cast<double>(number));
  return constant({element, {}}, std::as_bytes(std::span(&number, 1)).first(bitsOf(element) / 8));
}

Value Builder::iota(Shape shape, int64_t axis) {
  return single(Op::kIota, {}, {std::move(shape), {axis}});
}

Value Builder::map(Scalar function, const Values& inputs) {
  return single(Op::kMap, inputs, {codeOf(function)});
}

Value Builder::convert(Value input, ElementType element) {
  return input.element() == element ? input : single(Op::kConvert, {input}, {codeOf(element)});
}

Value Builder::bitcast(Value input, ElementType element) {
  return single(Op::kBitcast, {input}, {codeOf(element)});
}

Value Builder::reshape(Value input, Shape shape) {
  return input.shape() == shape ? input : single(Op::kReshape, {input}, {std::move(shape)});
}

Value Builder::transpose(Value input, Integers permutation) {
  return single(Op::kTranspose, {input}, {std::move(permutation)});
}

Value Builder::broadcast(Value input, Shape shape) {
  return input.shape() == shape ? input : single(Op::kBroadcast, {input}, {std::move(shape)});
}

Value Builder::slice(Value input, Integers starts, Shape shape, Integers strides) {
  if (strides.empty()) strides.resize(shape.size(), 1);
  return single(Op::kSlice, {input}, {std::move(starts), std::move(shape), std::move(strides)});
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
  return slice(input, std::move(starts), std::move(shape), std::move(strides));
}

Value Builder::pad(Value input, Integers low, Integers high, double fill) {
  return single(Op::kPad, {input},
                {std::move(low), std::move(high), {std::bit_cast<int64_t>(fill)}});
}

Value Builder::concat(const Values& inputs, int64_t axis) {
  return single(Op::kConcat, inputs, {Integers{axis}});
}

Value Builder::gather(Value source, const Values& indices, Integers axes) {
  return single(Op::kGather, joined({source}, indices), {std::move(axes)});
}

Value Builder::scatter(Value base, Value updates, const Values& indices, Integers axes,
                       std::optional<Combiner> combiner) {
  return single(Op::kScatter, joined({base, updates}, indices),
                {std::move(axes), combiner ? codeOf(*combiner) : Integers()});
}

Value Builder::reduce(Value input, Combiner combiner, Integers axes) {
  return single(Op::kReduce, {input}, {codeOf(combiner), std::move(axes)});
}

Value Builder::pool(Value input, Combiner combiner, Integers window, Integers strides,
                    Integers dilations) {
  return single(Op::kPool, {input},
                {codeOf(combiner), std::move(window), std::move(strides), std::move(dilations)});
}

Value Builder::contract(Value lhs, Value rhs) { return single(Op::kContract, {lhs, rhs}, {}); }

Value Builder::conv(Value input, Value filter, Integers strides, Integers dilations,
                    int64_t groups) {
  return single(Op::kConv, {input, filter}, {std::move(strides), std::move(dilations), {groups}});
}

Value Builder::scan(Value input, Combiner combiner, int64_t axis) {
  return single(Op::kScan, {input}, {codeOf(combiner), {axis}});
}

Value Builder::sort(Value input, bool descending, int64_t count) {
  return single(Op::kSort, {input}, {codeOf(descending), {count}});
}

Value Builder::reshard(Value input, const Layout& layout) {
  return several(Op::kReshard, {input}, {}, {}, 1, &layout)[0];
}

void Builder::check(Value condition, std::string message) {
  several(Op::kCheck, {condition}, {}, std::move(message), 0);
}

Value Builder::identity(Value input) { return single(Op::kIdentity, {input}, {codeOf(true)}); }

Value Builder::stopGradient(Value input) { return single(Op::kIdentity, {input}, {codeOf(false)}); }

Values Builder::gradients(Value output, Value cotangent, const Values& inputs) {
  return several(Op::kGradients, joined({output, cotangent}, inputs), {}, {}, inputs.size());
}

Values Builder::beginComposite(std::string name, const Values& inputs) {
  return several(Op::kComposite, inputs, {}, std::move(name), inputs.size());
}

Value Builder::endComposite(Value result) { return single(Op::kEnd, {result}, {}); }

void Builder::beginIf(Value condition) { several(Op::kIf, {condition}, {}, {}, 0); }

void Builder::beginElse(const Values& results) { several(Op::kElse, results, {}, {}, 0); }

Values Builder::endIf(const Values& results) {
  return several(Op::kEnd, results, {}, {}, results.size());
}

Values Builder::beginWhile(const Values& initial, int64_t mostIterations) {
  carriedCounts_.push_back(initial.size());
  return several(Op::kWhile, initial, {Integers{mostIterations}}, {}, initial.size());
}

Values Builder::beginBody(Value condition) {
  const size_t count = carriedCounts_.empty() ? 0 : carriedCounts_.back();
  if (!carriedCounts_.empty()) carriedCounts_.pop_back();
  return several(Op::kDo, {condition}, {}, {}, count);
}

Values Builder::endWhile(const Values& next) {
  return several(Op::kEnd, next, {}, {}, next.size());
}

Values Builder::call(const Function& function, const Values& arguments) {
  if (arguments.size() != function.arguments.size()) {
    fail(invalidArgument("expected {} arguments, not {}", function.arguments.size(),
                         arguments.size()));
  }
  Values values(function.types.size(), Value(*this, -1));
  for (size_t i = 0; i < arguments.size() && status_.ok(); ++i) {
    const Type& wanted = function.types[function.arguments[i].value];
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
