// Builds a flat list of primitives, and works out the type of each value.
#pragma once

#include "core/flat/function.h"

namespace heddle::flat {

class Builder;

/// A tensor in a function that is being built. Valid while its builder lives.
class Value {
 public:
  Value() = default;
  Value(Builder& builder, int32_t id) : builder_(&builder), id_(id) {}

  Builder& builder() const { return *builder_; }
  int32_t id() const { return id_; }
  /// Of a value whose sizes are constants.
  Type type() const;
  Shape shape() const { return type().shape; }
  ElementType element() const;
  int64_t rank() const;
  /// A negative `axis` counts from the end. Outside the rank, gives 1.
  int64_t extent(int64_t axis) const;

  /// A constant of rank 0 and this value's element type.
  Value like(double number) const;
  Value to(ElementType element) const;

 private:
  friend class Builder;

  Builder* builder_ = nullptr;
  int32_t id_ = -1;
};

using Values = std::vector<Value>;

/// NumPy's rule for two shapes.
Result<Shape> broadcastShapes(ShapeView a, ShapeView b);

/// The first call that breaks a rule is remembered, with the present label in front of its message.
/// From then on, calls add nothing and give placeholders, so one look at status() or finish()
/// serves a whole composition. There is no promotion of types. Dimensions lie in [0, 2^31),
/// and axes count from 0. Only add() takes symbolic sizes.
class Builder {
  struct OpenRegion {
    Op opener;
    std::vector<SymbolicType> results;  ///< What its end must be given, where that is known.
    int32_t id;
    size_t node;  ///< The position of the opener.
  };

 public:
  Builder() = default;
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  const Status& status() const { return status_; }
  /// Records a composition's own failure, unless one came before. Gives a placeholder.
  Value fail(const Status& failure);
  /// Gives the failure and forgets it, so that building can go on. Placeholders stay unusable.
  Status takeStatus();
  /// Names what the next primitives stand for, such as "matmul", in errors and traces.
  void label(std::string_view name);

  /// May come at any point, even inside a region.
  Value argument(const Type& type, const std::optional<Layout>& layout = std::nullopt);
  void result(Value value, const std::optional<Layout>& layout = std::nullopt);
  Result<Function> finish();
  /// What there is so far.
  const Function& function() const { return function_; }

  /// Whether the innermost open region, or else the function's own, has defined `value`.
  bool isInPresentRegion(int32_t value) const {
    return regionOf_[value] == (open_.empty() ? 0 : open_.back().id);
  }

  struct Mark {
    size_t nodes, values, arguments, results;
    std::vector<OpenRegion> open;
    std::vector<size_t> carriedCounts;
  };
  Mark mark() const;
  /// Drops all that was added since `mark`, regions and arguments included. A failure stays.
  void rewind(const Mark& mark);

  /// Copies `elements`: row-major, little-endian, a byte for each bool.
  Value constant(const Type& type, Bytes elements);
  /// Of rank 0, converted as by convert().
  Value scalar(ElementType element, double number);
  /// Of rank 0. An integer type keeps the low bits.
  Value integer(ElementType element, int64_t number);
  /// Each element's coordinate along `axis`, as int32.
  Value iota(const Shape& shape, int64_t axis);

  /// The inputs are broadcast against each other as in NumPy.
  Value map(Scalar function, const Values& inputs);
  /// As in C++, but floats saturate when they become integers.
  Value convert(Value input, ElementType element);
  /// Between types of one size, other than bool.
  Value bitcast(Value input, ElementType element);

  Value reshape(Value input, const Shape& shape);
  /// Result dimension i is input dimension permutation[i].
  Value transpose(Value input, Integers permutation);
  /// As NumPy's broadcast_to.
  Value broadcast(Value input, const Shape& shape);
  /// result[i] = input[starts + i * strides], inside the input. Strides are not 0, and default
  /// to 1.
  Value slice(Value input, const Integers& starts, const Shape& shape, Integers strides = {});
  Value sliceAxis(Value input, int64_t axis, int64_t start, int64_t count, int64_t stride = 1);
  Value pad(Value input, const Integers& low, const Integers& high, double fill = 0);
  Value concat(const Values& inputs, int64_t axis);
  /// The source's element at the same position, with coordinate `axes[k]` (ascending) replaced by
  /// the element of `indices[k]`, of any integer type and clamped into the source. All have one
  /// rank, and are broadcast against each other off `axes`.
  Value gather(Value source, const Values& indices, Integers axes);
  /// The mirror of gather, over a copy of `base`, whose shape `updates` has off `axes`. The indices
  /// are broadcast to the shape of `updates`. An update outside the base is dropped; without a
  /// combiner, the last in row-major order wins.
  Value scatter(Value base, Value updates, const Values& indices, Integers axes,
                std::optional<Combiner> combiner = std::nullopt);

  /// `axes` stay, as dimensions of size 1. Here and below, 16-bit floats are summed in float32.
  Value reduce(Value input, Combiner combiner, Integers axes);
  /// [batch..., rows..., K] times [batch..., K, N]; the rank of `rhs` sets the batch dimensions.
  Value contract(Value lhs, Value rhs);
  /// Inclusive.
  Value scan(Value input, Combiner combiner, int64_t axis);
  /// The int32 positions of the first `count` elements of each last-axis row, in a stable order in
  /// which NaN is the largest.
  Value sort(Value input, bool descending, int64_t count);

  /// One of the operator library's: operators.h lists them, with their attributes.
  Value callOperator(std::string_view name, const Values& operands,
                     std::vector<Integers> attributes = {});

  /// The same tensor, in `layout`, which may be on another mesh.
  Value reshard(Value input, const Layout& layout);
  /// The call fails with the label and `message` unless every element of the bool `condition` is
  /// true.
  void check(Value condition, std::string message);

  /// Launches the tile kernel in `source`, and gives the last `updates` operands as it leaves them.
  Values kernel(std::string source, const Values& operands, size_t updates);

  /// A copy that is a value of its own, for gradients() to tell its uses from those of `input`.
  Value identity(Value input);
  Value stopGradient(Value input);
  /// The gradients of sum(output * cotangent) for the float `inputs`, which are any values of the
  /// present region. `cotangent` is broadcast to the output's shape.
  /// The gradient of an argument or a reshard, or of an identity() of one, has its layout.
  /// Gradients are ordinary values, and have gradients themselves.
  /// With `isLinear`, those for the cotangent are the output's derivatives in forward mode.
  Values gradients(Value output, Value cotangent, const Values& inputs, bool isLinear = false);

  /// `condition` is one bool. Regions see the values around them; their own stay inside.
  void beginIf(Value condition);
  void beginElse(const Values& results);
  /// In the second branch: gives the first one more results, which are values from before both.
  void extendFirstBranch(const Values& results);
  Values endIf(const Values& results);

  /// Gives the carried values, for the condition. A loop known to end within `mostIterations` is
  /// cheaper to differentiate; -1 says nothing.
  Values beginWhile(const Values& initial, int64_t mostIterations = -1);
  /// Gives the carried values again, for the body.
  Values beginBody(Value condition);
  Values endWhile(const Values& next);

  /// Gives the region's arguments, or nothing after a failure.
  Values beginTransform(Transform transform, const Values& operands, const Expr& extent = 0,
                        int64_t detail = 0);
  Values endTransform(const Values& results);

  /// Copies a whole function in. Layouts on its results become reshards.
  Values call(const Function& function, const Values& arguments);

  /// What everything above comes down to: checks a node, and defines its values.
  Values add(Node node, const Layout* layout = nullptr);

 private:
  friend class Value;

  Value single(const Values& operands, Node node, const Layout* layout = nullptr);
  Values several(const Values& operands, Node node, size_t count, const Layout* layout = nullptr);
  int32_t idOf(Value value) const;
  Result<std::vector<SymbolicType>> structure(const Node& node, std::vector<SymbolicType> operands);
  Result<std::vector<SymbolicType>> enterTransform(const Node& node,
                                                   std::vector<SymbolicType> operands);
  Result<std::vector<SymbolicType>> leaveTransform(std::vector<SymbolicType> results);
  Status checkVisible(int32_t value) const;
  Result<int32_t> intern(const Layout* layout, const SymbolicType& type);

  Function function_;
  Status status_;
  int32_t label_ = -1;
  std::vector<OpenRegion> open_;
  std::vector<int32_t> regionOf_;  ///< For each value; 0 is the function's own.
  int32_t regionCount_ = 0;
  /// Of the loops whose conditions are being built; known even after a failure.
  std::vector<size_t> carriedCounts_;
};

// Shorthand for Builder::map. A number takes the other side's element type.
Value apply(Scalar function, Value a);
Value apply(Scalar function, Value a, Value b);
inline Value operator-(Value a) { return apply(Scalar::kNegate, a); }
inline Value operator~(Value a) { return apply(Scalar::kNot, a); }
Value select(Value condition, Value ifTrue, Value ifFalse);

// NOLINTBEGIN(bugprone-macro-parentheses)
#define HEDDLE_FLAT_BINARY(name, function)                                      \
  inline Value name(Value a, Value b) { return apply(Scalar::function, a, b); } \
  inline Value name(Value a, double b) { return name(a, a.like(b)); }           \
  inline Value name(double a, Value b) { return name(b.like(a), b); }
// NOLINTEND(bugprone-macro-parentheses)
HEDDLE_FLAT_BINARY(operator+, kAdd)
HEDDLE_FLAT_BINARY(operator-, kSubtract)
HEDDLE_FLAT_BINARY(operator*, kMultiply)
HEDDLE_FLAT_BINARY(operator/, kDivide)
HEDDLE_FLAT_BINARY(operator%, kRemainder)
HEDDLE_FLAT_BINARY(operator&, kAnd)
HEDDLE_FLAT_BINARY(operator|, kOr)
HEDDLE_FLAT_BINARY(operator^, kXor)
HEDDLE_FLAT_BINARY(operator<<, kShiftLeft)
HEDDLE_FLAT_BINARY(operator>>, kShiftRight)
HEDDLE_FLAT_BINARY(operator<, kLess)
HEDDLE_FLAT_BINARY(operator<=, kLessEqual)
HEDDLE_FLAT_BINARY(operator>, kGreater)
HEDDLE_FLAT_BINARY(operator>=, kGreaterEqual)
HEDDLE_FLAT_BINARY(equal, kEqual)
HEDDLE_FLAT_BINARY(notEqual, kNotEqual)
HEDDLE_FLAT_BINARY(maximum, kMaximum)
HEDDLE_FLAT_BINARY(minimum, kMinimum)
#undef HEDDLE_FLAT_BINARY

}  // namespace heddle::flat
