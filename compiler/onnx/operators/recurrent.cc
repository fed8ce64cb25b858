// Recurrent layers.
#include "compiler/onnx/activations.h"
#include "compiler/onnx/operator_table.h"
#include "compiler/onnx/products.h"
#include "compiler/operators/elementwise/scalars.h"
#include "compiler/operators/movement/movement.h"
#include "compiler/operators/recurrent/recurrence.h"

namespace heddle::onnx {

namespace {

enum Input : uint8_t { kX, kW, kR, kBias, kLengths, kHidden, kCell, kPeepholes, kScales };
/// Each is also its number of gates.
enum class Cell : uint8_t { kPlain = 1, kGru = 3, kLstm = 4 };

/// A layer with one or two directions, whose gates lie side by side in its products.
class Layer {
 public:
  Layer(Node& node, Cell cell)
      : node_(node), b_(node.b), cell_(cell), gates_(static_cast<int>(cell)) {}

  Status build() {
    HEDDLE_TRY(readInputs());
    HEDDLE_TRY(readActivations());
    std::array<Values, 3> results;
    for (int64_t direction = 0; direction < directions_; ++direction) {
      HEDDLE_ASSIGN(const Unrolled run, runDirection(direction));
      results[0].push_back(withUnitAxis(b_, run.outputs, 1));
      for (auto [i, state] : llvm::enumerate(run.state))
        results[i + 1].push_back(withUnitAxis(b_, state, 0));
    }
    for (auto [i, parts] : llvm::enumerate(results)) {
      if (parts.empty()) continue;
      const int64_t axis = i == 0 ? 1 : 0;
      const Value all = b_.concat(parts, axis);
      HEDDLE_TRY(node_.set(isBatchFirst_ ? moveAxis(b_, all, axis + 1, 0) : all, i));
    }
    return {};
  }

 private:
  Status readInputs() {
    HEDDLE_ASSIGN(const int way,
                  node_.choice("direction", {"forward", "reverse", "bidirectional"}));
    directions_ = way == 2 ? 2 : 1;
    isReversed_ = way == 1;
    isBatchFirst_ = node_.flag("layout");
    isQuantized_ = node_.operatorName() == "DynamicQuantizeLSTM";
    clip_ = node_.real("clip", INFINITY);
    resetsProduct_ = cell_ == Cell::kGru && node_.flag("linear_before_reset");
    couplesForget_ = cell_ == Cell::kLstm && node_.flag("input_forget");
    for (const size_t i : {kX, kW, kR}) HEDDLE_TRY(node_.input(i).expectRank(3));
    units_ = node_.input(kR).dim(isQuantized_ ? 1 : 2);
    if (node_.hasAttribute("hidden_size"))
      HEDDLE_TRY(node_.requireEqual(units_, node_.integer("hidden_size"), "the hidden sizes"));
    x_ = widened(b_, node_.input(kX));
    if (isBatchFirst_) x_ = b_.transpose(x_, {1, 0, 2});
    if (!node_.has(kLengths)) return {};
    HEDDLE_ASSIGN(lengths_, shapedInput(node_, node_.input(kLengths), kInt32, shapeOf(x_)[1]));
    return checkedIndices(node_, lengths_, shapeOf(x_)[0] + 1).status();
  }

  Status readActivations() {
    std::vector<std::string> usual = {"Tanh"};
    if (cell_ != Cell::kPlain) usual.insert(usual.begin(), "Sigmoid");
    if (cell_ == Cell::kLstm) usual.emplace_back("Tanh");
    const std::vector<std::string> given = node_.texts("activations");
    const std::array lists = {node_.reals("activation_alpha"), node_.reals("activation_beta")};
    std::array<size_t, 2> used = {};
    perDirection_ = usual.size();
    for (size_t i = 0; i < directions_ * usual.size(); ++i) {
      if (!given.empty() && i >= given.size()) return invalidArgument("it has too few activations");
      HEDDLE_ASSIGN(Activation activation,
                    Activation::named(given.empty() ? usual[i % usual.size()] : given[i]));
      for (const size_t k : {0, 1}) {
        if (!activation.attributes[k].empty() && used[k] < lists[k].size())
          activation.parameters[k] = lists[k][used[k]++];
      }
      activations_.push_back(activation);
    }
    return {};
  }

  /// One direction's part of an input, or zeros if that is omitted.
  Result<Value> partOf(size_t i, int64_t direction, const Extents& shape, int64_t axis = 0) {
    if (!node_.has(i)) return zeros(b_, shape, elementOf(x_));
    Extents all = shape;
    all.insert(all.begin() + axis, directions_);
    HEDDLE_ASSIGN(const Value given, shapedInput(node_, node_.input(i), node_.type(), all));
    return withoutAxis(b_, b_.sliceAxis(widened(b_, given), axis, direction, 1), axis);
  }

  /// Input `i` as [depth, gates * units]. Floats are their own codes, with no scale.
  Result<Quantized> weightsOf(size_t i, int64_t direction, const Expr& depth) {
    if (!isQuantized_) {
      HEDDLE_ASSIGN(const Value rows, partOf(i, direction, {gates_ * units_, depth}));
      return Quantized{tensorOf(b_.transpose(rows, {1, 0}), node_.type())};
    }
    const Tensor codes = node_.input(i);
    HEDDLE_ASSIGN(const Value all,
                  shapedInput(node_, codes, kBytes, {directions_, depth, gates_ * units_}));
    Quantized weights = {
        tensorOf(withoutAxis(b_, b_.sliceAxis(all, 0, direction, 1), 0), codes.type())};
    for (auto [k, part] : llvm::enumerate(std::array{&weights.scale, &weights.zeroPoint})) {
      const Tensor given = node_.input(kScales + 2 * (i - kW) + k);
      HEDDLE_TRY(given.expectType(k == 0 ? kFloat32 : codes.type()));
      HEDDLE_ASSIGN(*part,
                    node_.reshape(given, {directions_, given.rank() == 2 ? gates_ * units_ : 1}));
      *part = b_.sliceAxis(*part, 0, direction, 1);
    }
    return weights;
  }

  /// The shapes are checked by now, so it cannot fail.
  Value times(Value x, const Quantized& weights) {
    if (!weights.scale) return b_.contract(x, weights.codes, elementOf(x));
    return *multiplyQuantized(node_, quantizeByRange(b_, x), weights);
  }

  Value gates(Value all, int64_t first, int64_t count = 1) {
    return b_.sliceAxis(all, rankOf(all) - 1, first * units_, count * units_);
  }
  Scalar activate(size_t which, Scalar x) const {
    return activations_[first_ + which](Limits{-clip_, clip_}.apply(x));
  }

  Values stepGru(Value fed, Value hidden) {
    const auto recur = [&](Value x, int64_t first, int64_t count) {
      return b_.contract(x, gates(recurrent_.codes, first, count), elementOf(x));
    };
    const Value recurred = recur(hidden, 0, resetsProduct_ ? 3 : 2);
    const Value both = b_.map(gates(fed, 0, 2), gates(recurred, 0, 2),
                              [&](Scalar x, Scalar y) { return activate(0, x + y); });
    const Value reset = gates(both, 1);
    const Value earlier = resetsProduct_
                              ? b_.map({reset, gates(recurred, 2), extra_},
                                       [](ArrayRef<Scalar> x) { return x[0] * (x[1] + x[2]); })
                              : recur(b_.map(reset, hidden, std::multiplies<>()), 2, 1);
    return {b_.map({gates(both, 0), gates(fed, 2), earlier, hidden}, [&](ArrayRef<Scalar> x) {
      return (1 - x[0]) * activate(1, x[1] + x[2]) + x[0] * x[3];
    })};
  }

  /// The gates' order is input, output, forget, cell.
  Values stepLstm(Value sums, Value cell) {
    const auto peeped = [&](int64_t gate, Value state) {
      if (!extra_) return gates(sums, gate);
      return b_.map({gates(sums, gate), gates(extra_, gate), state},
                    [](ArrayRef<Scalar> x) { return x[0] + x[1] * x[2]; });
    };
    const Value next =
        b_.map({peeped(0, cell), peeped(2, cell), gates(sums, 3), cell}, [&](ArrayRef<Scalar> x) {
          const Scalar input = activate(0, x[0]);
          return (couplesForget_ ? 1 - input : activate(0, x[1])) * x[3] +
                 input * activate(1, x[2]);
        });
    return {
        b_.map(peeped(1, next), next,
               [&](Scalar x, Scalar y) { return activate(0, x) * activations_[first_ + 2](y); }),
        next};
  }

  Values step(Value slice, mlir::ValueRange state) {
    const Value fed = gates(slice, 0, gates_);
    Values next;
    if (cell_ == Cell::kGru) {
      next = stepGru(fed, state[0]);
    } else {
      const Value sums = b_.map(fed, times(state[0], recurrent_), std::plus<>());
      next = cell_ == Cell::kLstm ? stepLstm(sums, state[1])
                                  : Values{b_.map(sums, [&](Scalar x) { return activate(0, x); })};
    }
    if (!lengths_) return next;
    const Value isReal = b_.sliceAxis(slice, 1, gates_ * units_, 1);
    for (auto [fresh, old] : llvm::zip_equal(next, state))
      fresh = b_.map({isReal, fresh, old},
                     [](ArrayRef<Scalar> x) { return select(x[0] != 0, x[1], x[2]); });
    return next;
  }

  /// The input's products and the biases, for all steps at once.
  Result<Value> feed(int64_t direction) {
    HEDDLE_ASSIGN(const Quantized weights, weightsOf(kW, direction, shapeOf(x_)[2]));
    HEDDLE_ASSIGN(const Value biases, partOf(kBias, direction, {2 * gates_ * units_}));
    Value second = gates(biases, gates_, gates_);
    if (resetsProduct_) {
      extra_ = gates(second, 2);
      second = b_.padAxis(gates(second, 0, 2), 0, 0, units_);
    }
    return b_.map(times(x_, weights), b_.map(gates(biases, 0, gates_), second, std::plus<>()),
                  std::plus<>());
  }

  Result<Unrolled> runDirection(int64_t direction) {
    const Expr length = shapeOf(x_)[0], batch = shapeOf(x_)[1];
    first_ = direction * perDirection_;
    HEDDLE_ASSIGN(recurrent_, weightsOf(kR, direction, units_));
    HEDDLE_ASSIGN(Value fed, feed(direction));
    Values state;
    for (size_t i = kHidden; i <= (cell_ == Cell::kLstm ? kCell : kHidden); ++i) {
      HEDDLE_ASSIGN(state.emplace_back(),
                    partOf(i, direction, {batch, units_}, isBatchFirst_ ? 1 : 0));
    }
    if (node_.has(kPeepholes)) {
      HEDDLE_ASSIGN(extra_, partOf(kPeepholes, direction, {3 * units_}));
    }
    // An example waits while the step is past its length, whichever way the steps go.
    const auto whereReal = [&](Value time, Value x) {
      return b_.map({time, laidAlong(b_, lengths_, 1, 3), x},
                    [](ArrayRef<Scalar> y) { return select(y[0] < y[1], y[2], y[2].like(0)); });
    };
    const Value time = counting(b_, length, 0, 3);
    if (lengths_)
      fed = b_.concat({fed, whereReal(time, b_.splat({}, b_.getFloatAttr(elementOf(fed), 1)))}, 2);
    Unrolled run = runOverTime(b_, fed, state, isReversed_ || direction == 1,
                               [&](Value slice, mlir::ValueRange old) { return step(slice, old); });
    if (!lengths_) return run;
    run.outputs = whereReal(time, run.outputs);
    for (Value& last : run.state) last = withoutAxis(b_, whereReal(sizeValue(b_, 0), last), 0);
    return run;
  }

  Node& node_;
  Builder& b_;
  Cell cell_;
  int64_t gates_;
  int64_t directions_ = 1;
  bool isReversed_ = false;
  bool isBatchFirst_ = false;
  bool isQuantized_ = false;
  bool resetsProduct_ = false;
  bool couplesForget_ = false;
  float clip_ = INFINITY;
  Expr units_;
  Value x_;  ///< [time, batch, depth]
  Value lengths_;
  std::vector<Activation> activations_;
  size_t perDirection_ = 0;

  // Of the direction at hand.
  size_t first_ = 0;  ///< Among the activations.
  Quantized recurrent_;
  Value extra_;  ///< An LSTM's peepholes, or the bias that a GRU resets.
};

template <Cell kCellKind>
Status importLayer(Node& node) {
  return Layer(node, kCellKind).build();
}

constexpr OperatorRow kRows[] = {
    {"GRU", importLayer<Cell::kGru>, {3, 6}, kFloats},
    {"LSTM", importLayer<Cell::kLstm>, {3, 8}, kFloats},
    {"RNN", importLayer<Cell::kPlain>, {3, 6}, kFloats},
    {"com.microsoft.DynamicQuantizeLSTM", importLayer<Cell::kLstm>, {3, 12}, kFloat32},
};

}  // namespace

OperatorRows recurrentOperators() { return kRows; }

}  // namespace heddle::onnx
