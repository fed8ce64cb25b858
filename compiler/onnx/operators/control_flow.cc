// Branches and loops.
#include "compiler/operators/base/control_flow.h"

#include "compiler/constants/constants.h"
#include "compiler/onnx/operator_table.h"
#include "compiler/onnx/scope.h"
#include "compiler/onnx/sequence.h"

namespace heddle::onnx {

using namespace mlir;

namespace {

/// For building inside a region, where what is required does not hold outside.
class Inside final : public Context {
 public:
  explicit Inside(Node& node)
      : Context(node.b, node.exact(), node.scope().state().nextSymbol, own_), node_(node) {}
  std::string describe() const override { return node_.describe(); }

 private:
  Requirements own_;
  Node& node_;
};

/// Takes items across the edge of a region, as tensors.
class Carrier {
 public:
  /// Notes what the items are. Each must be the same on all paths.
  Status learn(const Items& items) {
    const bool isFirst = !std::exchange(hasLearned_, true);
    if (isFirst) forms_.resize(items.size());
    if (items.size() != forms_.size())
      return invalidArgument("its paths give different numbers of values");
    for (auto [form, item] : llvm::zip_equal(forms_, items)) {
      std::optional<ElementType> type;
      if (item.isPresent()) type = item.sequence ? item.sequence->type() : item.tensor.type();
      if (!isFirst && (form.type != type || form.isSequence != (item.sequence != nullptr)))
        return unsupported("a value has different types on its paths");
      form.type = type;
      form.isSequence = item.sequence != nullptr;
      if (item.sequence) form.element = item.sequence->elementShape().value_or(form.element);
    }
    return {};
  }

  Result<Values> pack(Builder& b, const Items& items) {
    HEDDLE_TRY(learn(items));
    Values values;
    for (auto [form, item] : llvm::zip_equal(forms_, items)) {
      if (item.tensor.value) values.push_back(item.tensor);
      if (item.sequence) values.append(item.sequence->stacked(b, form.element));
    }
    return values;
  }

  /// Takes them off the front of `values`.
  Items unpack(ValueRange& values) const {
    Items items(forms_.size());
    for (auto [form, item] : llvm::zip_equal(forms_, items)) {
      if (!form.type) continue;
      item = form.isSequence ? itemOf(Sequence(*form.type, values[0], values[1]))
                             : Item{tensorOf(values[0], *form.type)};
      values = values.drop_front(form.isSequence ? 2 : 1);
    }
    return items;
  }

  bool hasSequences() const { return llvm::any_of(forms_, std::mem_fn(&Form::isSequence)); }

 private:
  struct Form {
    std::optional<ElementType> type;  ///< Unset for an empty optional.
    bool isSequence = false;
    Extents element;
  };
  std::vector<Form> forms_;
  bool hasLearned_ = false;
};

Status setAll(Node& node, const Items& items) {
  if (items.size() < node.outputCount()) return invalidArgument("its graph gives too few values");
  for (auto [i, item] : llvm::enumerate(items)) HEDDLE_TRY(node.set(item, i));
  return {};
}

Result<Value> flagOf(Context& c, const Tensor& tensor) {
  HEDDLE_TRY(tensor.expectType(kBool));
  return c.reshape(tensor, {});
}

Status importIf(Node& node) {
  static constexpr std::array<std::string_view, 2> kBranches = {"else_branch", "then_branch"};
  node.ignore({kBranches[0], kBranches[1]});
  HEDDLE_ASSIGN(const Value flag, flagOf(node, node.input(0)));
  const auto only = [&](bool side) -> Status {
    HEDDLE_ASSIGN(const Items items, node.inlineGraph(kBranches[side], {}));
    return setAll(node, items);
  };
  const std::optional<Extents> known = graph::symbolicContents(flag);
  if (known && known->front().isConstant()) return only(known->front() != 0);

  Carrier carrier;
  std::array<Status, 2> built;
  const auto build = [&](bool side) -> Result<Values> {
    const Result<Items> items = node.inlineGraph(kBranches[side], {});
    HEDDLE_TRY(built[side] = items.status());
    return carrier.pack(node.b, *items);
  };
  const auto both = [&] {
    return branch(
        node, flag, [&](ValueRange) { return build(true); },
        [&](ValueRange) { return build(false); });
  };
  Result<Values> results = both();
  // An empty sequence on the first side has its rank from the second.
  if (!results.ok() && carrier.hasSequences()) results = both();
  if (results.ok()) {
    ValueRange values = *results;
    return setAll(node, carrier.unpack(values));
  }
  // A side that cannot run at these shapes is an error only if it is taken.
  for (const bool side : {false, true}) {
    if (built[side].code() != StatusCode::kInvalidArgument) continue;
    HEDDLE_TRY(node.check(node.b.map(flag, [&](Scalar x) { return side ? ~x : x; }),
                          built[side].message()));
    return only(!side);
  }
  // Exporters write a squeeze as a branch on a size, and its ranks differ.
  if (built[0].ok() && built[1].ok() && known && node.guard(known->front() - 1)) return only(true);
  return results.status();
}

/// What Loop, Scan and SequenceMap have in common.
class Iteration {
 public:
  struct Step {
    Value goesOn;  ///< Null if it always does.
    Items state;
    std::vector<Tensor> outputs;  ///< One of each is kept from every step.
  };
  /// `index` is an `i64` scalar.
  using Body = function_ref<Result<Step>(Context& inside, Value index, const Items& state)>;

  /// `count` and `goesOn` may be null. The outputs' shapes may differ only if `areRagged`.
  Iteration(Node& node, Value count, Value goesOn, bool areRagged = false)
      : node_(node), b_(node.b), count_(count), goesOn_(goesOn), areRagged_(areRagged) {}

  /// Gives the last state, and then the outputs: as sequences if they are ragged, or else stacked.
  Result<Items> run(const Items& initial, Body body) {
    HEDDLE_TRY(survey(initial, body));
    const Value yes = b_.splat({}, b_.getBoolAttr(true));
    HEDDLE_ASSIGN(Values carried, carrier_.pack(b_, initial));
    HEDDLE_TRY(startOutputs(carried));
    carried.insert(carried.begin(), {zeros(b_, {}, b_.getI64Type()), goesOn_ ? goesOn_ : yes});
    const auto test = [&](ValueRange x) -> Result<Values> {
      if (!count_) return Values{x[1]};
      return Values{
          b_.map({x[0], x[1], count_}, [](ArrayRef<Scalar> y) { return y[1] & (y[0] < y[2]); })};
    };
    HEDDLE_ASSIGN(const Values results,
                  loop(node_, carried, test, [&](ValueRange x) { return step(x, body); }));
    ValueRange rest = ValueRange(results).drop_front(2);
    Items items = carrier_.unpack(rest);
    for (const Kept& kept : kept_) {
      const Sequence all(kept.type, rest[0], areRagged_ ? rest[1] : Value());
      Value stack = rest[0];
      if (kept.hasRoom && mayStop_) stack = b_.sliceAxis(stack, 0, 0, node_.defineDim(results[0]));
      items.push_back(areRagged_ ? itemOf(all) : Item{tensorOf(stack, kept.type)});
      rest = rest.drop_front(kept.hasRoom ? 1 : 2);
    }
    return items;
  }

 private:
  struct Kept {
    ElementType type;
    Extents shape;
    /// Whether all steps' room can be made before the first. Otherwise it grows, by copying.
    bool hasRoom = false;
  };

  static bool isTrue(Value flag) { return !flag || graph::symbolicContents(flag) == Extents{1}; }

  /// Builds the first step and throws it away, to learn what the loop must carry.
  Status survey(const Items& initial, Body body) {
    Block scratch;
    const OpBuilder::InsertionGuard guard(b_);
    b_.setInsertionPointToEnd(&scratch);
    Items state = initial;
    for (Item& item : state) {
      if (item.tensor.value)
        item = {tensorOf(scratch.addArgument(item.tensor.value.getType(), b_.getLoc()),
                         item.tensor.type())};
    }
    const int firstSymbol = node_.symbolCount();
    Inside inside(node_);
    HEDDLE_ASSIGN(
        const Step first,
        body(inside, scratch.addArgument(tensorType(b_.getContext(), kInt64, {}), b_.getLoc()),
             state));
    HEDDLE_TRY(carrier_.learn(initial));
    HEDDLE_TRY(carrier_.learn(first.state));
    // A condition on shapes holds at later steps too only if they see the same shapes.
    const bool isSteady =
        !carrier_.hasSequences() && llvm::equal(initial, first.state, [](auto& x, auto& y) {
          return !x.tensor.value || x.tensor.shape() == y.tensor.shape();
        });
    const bool runsAll = count_ && (!first.goesOn || (isTrue(first.goesOn) && isSteady));
    for (const Tensor& output : first.outputs) {
      if (!output.value) return invalidArgument("what it keeps of each step must be a tensor");
      bool hasRoom = runsAll && !areRagged_;
      for (const Expr& extent : output.shape())
        extent.forEachLeaf([&](const Atom& leaf) { hasRoom &= leaf.id < firstSymbol; });
      kept_.push_back({output.type(), output.shape(), hasRoom});
    }
    mayStop_ = !isTrue(goesOn_);
    return {};
  }

  Status startOutputs(Values& carried) {
    for (const Kept& kept : kept_) {
      if (!kept.hasRoom) {
        carried.append(Sequence(kept.type, {}).stacked(b_, kept.shape));
        continue;
      }
      HEDDLE_ASSIGN(const Extents steps,
                    node_.entriesOf(b_.map(count_, [](Scalar x) { return maximum(x, 0); }), 0));
      carried.push_back(zeros(b_, joined({steps, kept.shape}), node_.storage(kept.type)));
    }
    return {};
  }

  Result<Values> step(ValueRange carried, Body body) {
    Inside inside(node_);
    const Value index = carried[0];
    ValueRange rest = carried.drop_front(2);
    HEDDLE_ASSIGN(const Step made, body(inside, index, carrier_.unpack(rest)));
    mayStop_ |= !isTrue(made.goesOn);
    Values next = {b_.map(index, [](Scalar i) { return i + 1; }),
                   made.goesOn ? made.goesOn : carried[1]};
    HEDDLE_ASSIGN(const Values state, carrier_.pack(b_, made.state));
    next.append(state);
    for (auto [kept, output] : llvm::zip_equal(kept_, made.outputs)) {
      if (kept.hasRoom) {
        HEDDLE_ASSIGN(const Value row, inside.withShape(output, kept.shape, "a step's output"));
        next.push_back(
            b_.scatter(rest[0], withUnitAxis(b_, row, 0), b_.convert(index, b_.getI32Type()), {0}));
      } else {
        const Sequence earlier(kept.type, rest[0], rest[1]);
        for (auto [size, before] : llvm::zip(output.shape(), *earlier.elementShape())) {
          if (!areRagged_)
            HEDDLE_TRY(inside.require(max(isEqual(size, before) - 1, -earlier.count()),
                                      "its steps' outputs differ in shape"));
        }
        HEDDLE_ASSIGN(const Sequence longer, earlier.inserted(inside, output, earlier.count()));
        next.append(longer.stacked(b_));
      }
      rest = rest.drop_front(kept.hasRoom ? 1 : 2);
    }
    return next;
  }

  Node& node_;
  Builder& b_;
  Value count_;
  Value goesOn_;
  bool areRagged_;
  bool mayStop_ = false;
  Carrier carrier_;
  std::vector<Kept> kept_;
};

Items inputsOf(const Node& node, size_t first, size_t last) {
  Items items;
  for (size_t i = first; i < last; ++i) items.push_back(node.item(i));
  return items;
}

/// From a body's results: so many of the state, and then the outputs.
Result<Iteration::Step> stepOf(ArrayRef<Item> results, size_t stateCount) {
  if (results.size() < stateCount) return invalidArgument("its graph gives too few values");
  Iteration::Step step = {.state = results.take_front(stateCount)};
  for (const Item& output : results.drop_front(stateCount)) step.outputs.push_back(output.tensor);
  return step;
}

Value countOf(Builder& b, const Expr& count) {
  return b.reshape(b.sizes(count, b.getI64Type()), {});
}

Status importLoop(Node& node) {
  Builder& b = node.b;
  Value count, goesOn;
  if (node.has(0)) {
    HEDDLE_TRY(node.input(0).expectType(kInt64));
    HEDDLE_ASSIGN(count, node.reshape(node.input(0), {}));
  }
  if (node.has(1)) {
    HEDDLE_ASSIGN(goesOn, flagOf(node, node.input(1)));
  }
  const Items initial = inputsOf(node, 2, node.inputCount());
  const auto body = [&](Context& inside, Value index,
                        const Items& state) -> Result<Iteration::Step> {
    // A step runs only while the condition holds.
    const Value yes = b.splat({}, b.getBoolAttr(true));
    Items arguments = {{tensorOf(index, kInt64)}, {tensorOf(yes, kBool)}};
    llvm::append_range(arguments, state);
    HEDDLE_ASSIGN(const Items results, node.inlineGraph("body", arguments));
    if (results.empty()) return invalidArgument("its graph gives no condition");
    HEDDLE_ASSIGN(Iteration::Step step, stepOf(ArrayRef(results).drop_front(), state.size()));
    if (results.front().tensor.value == yes) return step;
    HEDDLE_ASSIGN(step.goesOn, flagOf(inside, results.front().tensor));
    return step;
  };
  HEDDLE_ASSIGN(const Items results, Iteration(node, count, goesOn).run(initial, body));
  return setAll(node, results);
}

Status importScan(Node& node) {
  Builder& b = node.b;
  if (node.opset() < 9) return unsupported("its first version, with a batch, is not supported");
  const int64_t scanned = node.integer("num_scan_inputs");
  if (scanned < 1 || std::cmp_greater(scanned, node.inputCount()))
    return invalidArgument("num_scan_inputs is {}", scanned);
  const size_t stateCount = node.inputCount() - scanned;
  const auto entry = [&](std::string_view name, size_t i) {
    const Integers list = node.integers(name);
    return i < list.size() ? list[i] : 0;
  };
  std::vector<Tensor> sequences;
  for (size_t i = 0; std::cmp_less(i, scanned); ++i) {
    Tensor& sequence = sequences.emplace_back(node.input(stateCount + i));
    HEDDLE_ASSIGN(const int64_t axis, checkedAxis(entry("scan_input_axes", i), sequence.rank()));
    sequence.value = moveAxis(b, sequence, axis, 0);
    if (entry("scan_input_directions", i) != 0) sequence.value = b.reverse(sequence, 0);
    HEDDLE_TRY(node.requireEqual(sequence.dim(0), sequences.front().dim(0), "the scanned lengths"));
  }
  const auto body = [&](Context&, Value index, Items arguments) -> Result<Iteration::Step> {
    for (const Tensor& sequence : sequences) {
      const Value place = laidAlong(b, b.convert(index, b.getI32Type()), 0, sequence.rank());
      arguments.push_back(
          {tensorOf(withoutAxis(b, b.gather(sequence, place, {0}), 0), sequence.type())});
    }
    HEDDLE_ASSIGN(const Items results, node.inlineGraph("body", arguments));
    return stepOf(results, stateCount);
  };
  HEDDLE_ASSIGN(Items results, Iteration(node, countOf(b, sequences.front().dim(0)), {})
                                   .run(inputsOf(node, 0, stateCount), body));
  node.ignore({"scan_output_axes", "scan_output_directions"});
  for (auto [i, output] : llvm::enumerate(llvm::drop_begin(results, stateCount))) {
    Value& stack = output.tensor.value;
    HEDDLE_ASSIGN(const int64_t axis, checkedAxis(entry("scan_output_axes", i), rankOf(stack)));
    stack =
        moveAxis(b, entry("scan_output_directions", i) != 0 ? b.reverse(stack, 0) : stack, 0, axis);
  }
  return setAll(node, results);
}

Status importSequenceMap(Node& node) {
  const auto& first = node.item(0).sequence;
  if (!first) return invalidArgument("input 0 must be a sequence");
  const auto body = [&](Context& inside, Value index, const Items&) -> Result<Iteration::Step> {
    const Expr place = inside.defineDim(index);
    Items arguments = inputsOf(node, 0, node.inputCount());
    for (Item& argument : arguments) {
      if (!argument.sequence) continue;
      HEDDLE_ASSIGN(const Value element, argument.sequence->at(inside, place));
      argument = {tensorOf(element, argument.sequence->type())};
    }
    HEDDLE_ASSIGN(const Items results, node.inlineGraph("body", arguments));
    return stepOf(results, 0);
  };
  HEDDLE_ASSIGN(
      const Items results,
      Iteration(node, countOf(node.b, first->count()), {}, /*areRagged=*/true).run({}, body));
  return setAll(node, results);
}

// clang-format off
constexpr OperatorRow kRows[] = {
    {"If", importIf, 1, std::nullopt, "Ranks may differ between its sides only if shapes decide"},
    {"Loop", importLoop, {0, Arity::kAny}, std::nullopt, "What it carries keeps its rank"},
    {"Scan", importScan, {1, Arity::kAny}, kPlain, "From opset 9"},
    {"SequenceMap", importSequenceMap, {1, Arity::kAny}, std::nullopt},
};
// clang-format on

}  // namespace

OperatorRows controlFlowOperators() { return kRows; }

}  // namespace heddle::onnx
