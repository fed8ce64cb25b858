#include "core/flat/rules.h"

#include <algorithm>
#include <numeric>

#include "core/flat/builder.h"
#include "core/flat/complex.h"
#include "core/flat/model_call.h"
#include "core/flat/operators.h"

namespace heddle::flat {
namespace {

using enum ElementType;

/// False only if one of `sizes` lies outside the range whatever the symbols are.
bool mayLieWithin(const Sizes& sizes, int64_t low, const Expr& high = kMaxDimension) {
  return std::ranges::none_of(sizes, [&](const Expr& size) {
    return size.range().high < low || (size - high).range().low > 0;
  });
}

Status checkShape(const Sizes& shape) {
  if (shape.size() > kMaxRank)
    return unsupported("a rank of {} is more than {}", shape.size(), kMaxRank);
  if (!mayLieWithin(shape, 0))
    return invalidArgument("the dimensions of {} must lie in [0, 2^31)", formatSizes(shape));
  // An empty tensor's other dimensions are multiplied too, when it is reduced or strided.
  Shape least;
  for (const Expr& extent : shape) least.push_back(std::max<int64_t>(extent.range().low, 1));
  if (byteSize(kFloat64, least).ok()) return {};
  return invalidArgument("a tensor of shape {} is too large", formatSizes(shape));
}

struct Domain {
  size_t arity;
  bool floats, integers, bools;
  std::string_view words;
};

Domain domainOf(Scalar function) {
  if (function <= Scalar::kSign) return {1, true, true, false, "numbers"};
  if (function <= Scalar::kErf) return {1, true, false, false, "floats"};
  if (function <= Scalar::kNot) return {1, false, true, true, "integers or bools"};
  if (function <= Scalar::kPower) return {2, true, true, false, "numbers"};
  if (function <= Scalar::kMinimum) return {2, true, true, true, ""};
  if (function <= Scalar::kCopySign) return {2, true, false, false, "floats"};
  if (function <= Scalar::kXor) return {2, false, true, true, "integers or bools"};
  if (function <= Scalar::kThreefry) return {2, false, true, false, "integers"};
  if (function <= Scalar::kImaginary) return {1, false, false, false, "complex numbers"};
  if (function <= Scalar::kComplex) return {2, true, false, false, "floats"};
  return {function == Scalar::kSelect ? 3U : 2U, true, true, true, ""};
}

bool takesComplex(Scalar function) {
  using enum Scalar;
  const auto within = [&](Scalar first, Scalar last) {
    return first <= function && function <= last;
  };
  return function == kNegate || within(kSqrt, kAtanh) || within(kAdd, kDivide) ||
         function == kPower || within(kReal, kImaginary) || within(kEqual, kNotEqual) ||
         function == kSelect;
}

Status checkReal(const SymbolicType& type) {
  if (!isComplex(type.element)) return {};
  return invalidArgument("expected real numbers, not {}", toString(type));
}

/// One method for each primitive, which may count on the arity that `run` has checked.
class Rules {
  using Type = SymbolicType;

 public:
  Rules(const Node& node, std::span<const Type> operands) : node_(node), in_(operands) {}

  Result<std::vector<Type>> run() {
    if (node_.op == Op::kCheck) return check();
    if (node_.op == Op::kGradients) return gradients();
    if (node_.op == Op::kKernel) return kernel();
    if (node_.op == Op::kModel) return model();
    struct Row {
      Op op;
      Result<Type> (Rules::*rule)() const;
      size_t leastOperands, mostOperands, sizes, lists;
    };
    constexpr size_t kAny = SIZE_MAX;
    static constexpr Row kRows[] = {{Op::kArgument, &Rules::declared, 0, 0, 1, 1},
                                    {Op::kConstant, &Rules::constant, 0, 0, 1, 1},
                                    {Op::kNumber, &Rules::number, 0, 0, 0, 1},
                                    {Op::kIota, &Rules::iota, 0, 0, 1, 1},
                                    {Op::kMap, &Rules::map, 1, 3, 0, 1},
                                    {Op::kConvert, &Rules::convert, 1, 1, 0, 1},
                                    {Op::kBitcast, &Rules::bitcast, 1, 1, 0, 1},
                                    {Op::kReshape, &Rules::reshape, 1, 1, 1, 0},
                                    {Op::kTranspose, &Rules::transpose, 1, 1, 0, 1},
                                    {Op::kBroadcast, &Rules::broadcast, 1, 1, 1, 0},
                                    {Op::kSlice, &Rules::slice, 1, 1, 2, 1},
                                    {Op::kPad, &Rules::pad, 1, 1, 2, 1},
                                    {Op::kConcat, &Rules::concat, 1, kAny, 0, 1},
                                    {Op::kGather, &Rules::gather, 2, kAny, 0, 1},
                                    {Op::kScatter, &Rules::scatter, 3, kAny, 0, 2},
                                    {Op::kReduce, &Rules::reduce, 1, 1, 0, 2},
                                    {Op::kContract, &Rules::contract, 2, 2, 0, 0},
                                    {Op::kScan, &Rules::scan, 1, 1, 0, 2},
                                    {Op::kSort, &Rules::sort, 1, 1, 1, 1},
                                    {Op::kOperator, &Rules::named, 1, kAny, 0, kAny},
                                    {Op::kReshard, &Rules::same, 1, 1, 0, 0},
                                    {Op::kIdentity, &Rules::identity, 1, 1, 0, 1}};
    const Row* row = std::ranges::find(kRows, node_.op, &Row::op);
    if (row == std::end(kRows) || in_.size() < row->leastOperands ||
        in_.size() > row->mostOperands || node_.sizes.size() != row->sizes ||
        (row->lists != kAny && node_.lists.size() != row->lists)) {
      return invalidArgument("a primitive has the wrong number of operands or attributes");
    }
    HEDDLE_ASSIGN(Type type, (this->*row->rule)());
    HEDDLE_TRY(checkShape(type.shape));
    return std::vector{std::move(type)};
  }

 private:
  const Integers& list(size_t index) const { return node_.lists[index]; }
  const Sizes& sizes(size_t index) const { return node_.sizes[index]; }
  size_t rank() const { return in_[0].shape.size(); }
  Type shaped(Sizes shape) const { return {in_[0].element, std::move(shape)}; }

  Result<int64_t> one(size_t index, std::string_view what, int64_t low, int64_t high) const {
    if (list(index).size() == 1 && low <= list(index)[0] && list(index)[0] <= high)
      return list(index)[0];
    return invalidArgument("the {} must lie in [{}, {}], unlike {}", what, low, high,
                           formatShape(list(index)));
  }
  Result<int64_t> axis(size_t index, size_t rank) const {
    return one(index, "axis", 0, static_cast<int64_t>(rank) - 1);
  }
  Status combiner(size_t index) const {
    HEDDLE_ASSIGN(const int64_t code,
                  one(index, "combiner", 0, static_cast<int64_t>(Combiner::kMin)));
    const Combiner last = node_.op == Op::kScatter ? Combiner::kAdd : Combiner::kMultiply;
    return static_cast<Combiner>(code) > last ? checkReal(in_[0]) : Status();
  }
  Result<ElementType> element(size_t index) const {
    HEDDLE_ASSIGN(const int64_t code, one(index, "element type", 0, kElementTypeCount - 1));
    const auto type = static_cast<ElementType>(code);
    if (type == kBool || isInexact(type) || isInteger(type)) return type;
    return unsupported("tensors cannot hold {}", nameOf(type));
  }
  Status perAxis(const Sizes& given, std::string_view what, int64_t low) const {
    if (given.size() == rank() && mayLieWithin(given, low)) return {};
    return invalidArgument("{} needs {} {} in [{}, 2^31), unlike {}", toString(in_[0]), rank(),
                           what, low, formatSizes(given));
  }

  Result<Type> named() const {
    for (const Type& operand : in_) HEDDLE_TRY(checkReal(operand));
    return operatorType(node_, in_);
  }

  Result<Type> same() const { return in_[0]; }

  Result<Type> identity() const {
    HEDDLE_TRY(one(0, "flag", 0, 1).status());
    return in_[0];
  }

  Result<Type> declared() const {
    HEDDLE_ASSIGN(const ElementType type, element(0));
    return Type{type, sizes(0)};
  }

  Result<Type> constant() const {
    HEDDLE_ASSIGN(Type type, declared());
    HEDDLE_TRY(checkShape(type.shape));
    const Expr bytes = product(type.shape) * (bitsOf(type.element) / 8);
    if (bytes == std::ssize(node_.text)) return type;
    return invalidArgument("{} takes {} bytes, not {}", toString(type), bytes, node_.text.size());
  }

  Result<Type> number() const {
    HEDDLE_ASSIGN(const ElementType type, element(0));
    if (node_.text.size() != sizeof(double)) return invalidArgument("a number is one double");
    return Type{type, {}};
  }

  Result<Type> iota() const {
    HEDDLE_TRY(axis(0, sizes(0).size()).status());
    return Type{kInt32, sizes(0)};
  }

  Result<Type> map() const {
    HEDDLE_ASSIGN(const int64_t code, one(0, "function", 0, static_cast<int>(Scalar::kSelect)));
    const auto function = static_cast<Scalar>(code);
    const Domain domain = domainOf(function);
    if (in_.size() != domain.arity)
      return invalidArgument("expected {} operands, not {}", domain.arity, in_.size());
    if (function == Scalar::kSelect && in_[0].element != kBool)
      return invalidArgument("the condition is {}, not bool", toString(in_[0]));
    if (function == Scalar::kThreefry && in_[0].element != kUInt64)
      return invalidArgument("a key is uint64, unlike {}", toString(in_[0]));
    Type result = in_.back();
    if (in_.size() > 1) HEDDLE_TRY(checkSameElement(in_[in_.size() - 2], result));
    if (isComplex(result.element)) {
      if (!takesComplex(function)) return checkReal(result);
    } else if (!(isFloat(result.element)     ? domain.floats
                 : isInteger(result.element) ? domain.integers
                                             : domain.bools)) {
      return invalidArgument("expected {}, not {}", domain.words, toString(result));
    }
    if (function == Scalar::kReal || function == Scalar::kImaginary)
      result.element = realTypeOf(result.element);
    if (function == Scalar::kComplex) {
      if (bitsOf(result.element) < 32)
        return invalidArgument("no complex type has parts of {}", nameOf(result.element));
      result.element = complexTypeOf(result.element);
    }
    result.shape = in_[0].shape;
    for (const Type& input : in_.subspan(1)) {
      HEDDLE_ASSIGN(result.shape, broadcastSizes(result.shape, input.shape));
    }
    if (function >= Scalar::kEqual && function <= Scalar::kGreaterEqual) result.element = kBool;
    return result;
  }

  Result<Type> convert() const {
    HEDDLE_ASSIGN(const ElementType type, element(0));
    if (isComplex(in_[0].element) && !isComplex(type) && type != kBool) {
      return invalidArgument("{} would lose its imaginary part in {}: take real() or abs() of it",
                             toString(in_[0]), nameOf(type));
    }
    return Type{type, in_[0].shape};
  }

  Result<Type> bitcast() const {
    HEDDLE_ASSIGN(Type type, convert());
    if (type.element != kBool && !isComplex(type.element) && in_[0].element != kBool &&
        bitsOf(type.element) == bitsOf(in_[0].element)) {
      return type;
    }
    return invalidArgument("cannot read the bits of {} as {}", toString(in_[0]),
                           nameOf(type.element));
  }

  Result<Type> reshape() const {
    HEDDLE_TRY(checkShape(sizes(0)));
    if (!provablyDifferent(product(sizes(0)), product(in_[0].shape))) return shaped(sizes(0));
    return invalidArgument("cannot reshape {} to {}", toString(in_[0]), formatSizes(sizes(0)));
  }

  Result<Type> transpose() const {
    Integers sorted = list(0);
    std::ranges::sort(sorted);
    if (sorted.size() != rank() || !checkAxes(sorted, in_[0]).ok()) {
      return invalidArgument("{} is no permutation of the axes of {}", formatShape(list(0)),
                             toString(in_[0]));
    }
    Sizes shape;
    for (const int64_t from : list(0)) shape.push_back(in_[0].shape[from]);
    return shaped(std::move(shape));
  }

  Result<Type> broadcast() const {
    HEDDLE_TRY(checkBroadcast(in_[0], sizes(0)));
    return shaped(sizes(0));
  }

  Result<Type> slice() const {
    HEDDLE_TRY(perAxis(sizes(0), "starts", -1));
    HEDDLE_TRY(perAxis(sizes(1), "sizes", 0));
    HEDDLE_TRY(perAxis(sizesOf(list(0)), "strides", -kMaxDimension));
    for (size_t i = 0; i < rank(); ++i) {
      const Expr& first = sizes(0)[i];
      const Expr last = first + (sizes(1)[i] - 1) * list(0)[i];
      if (list(0)[i] == 0) return invalidArgument("a slice's stride cannot be 0");
      if (sizes(1)[i] != 0 && !mayLieWithin({first, last}, 0, in_[0].shape[i] - 1)) {
        return invalidArgument("positions {} to {} lie outside axis {} of {}", first, last, i,
                               toString(in_[0]));
      }
    }
    return shaped(sizes(1));
  }

  Result<Type> pad() const {
    for (const Sizes& paddings : node_.sizes) HEDDLE_TRY(perAxis(paddings, "paddings", 0));
    HEDDLE_TRY(one(0, "fill", INT64_MIN, INT64_MAX).status());
    Sizes shape = in_[0].shape;
    for (size_t i = 0; i < rank(); ++i) shape[i] += sizes(0)[i] + sizes(1)[i];
    return shaped(std::move(shape));
  }

  Result<Type> concat() const {
    HEDDLE_ASSIGN(const int64_t along, axis(0, rank()));
    Type result = in_[0];
    for (const Type& input : in_.subspan(1)) {
      HEDDLE_TRY(checkSameElement(in_[0], input));
      Sizes rest = input.shape;
      if (rest.size() == rank()) rest[along] = in_[0].shape[along];
      if (rest != in_[0].shape) {
        return invalidArgument("cannot join {} and {} along axis {}", toString(in_[0]),
                               toString(input), along);
      }
      result.shape[along] += input.shape[along];
    }
    return result;
  }

  Status checkIndices(std::span<const Type> indices) const {
    HEDDLE_TRY(checkAxes(list(0), in_[0]));
    if (indices.size() != list(0).size())
      return invalidArgument("{} index tensors for {} axes", indices.size(), list(0).size());
    for (const Type& index : indices) {
      if (!isInteger(index.element) || index.shape.size() != rank()) {
        return invalidArgument("indices into {} must be integers of its rank, unlike {}",
                               toString(in_[0]), toString(index));
      }
    }
    return {};
  }

  Result<Type> gather() const {
    HEDDLE_TRY(checkIndices(in_.subspan(1)));
    Sizes shape = in_[0].shape;
    for (const int64_t indexed : list(0)) shape[indexed] = 1;
    for (const Type& index : in_.subspan(1)) {
      HEDDLE_ASSIGN(shape, broadcastSizes(shape, index.shape));
    }
    if (std::ranges::count(in_[0].shape, Expr(0)) > 0 && std::ranges::count(shape, Expr(0)) == 0)
      return invalidArgument("cannot take elements of the empty {}", toString(in_[0]));
    return shaped(std::move(shape));
  }

  Result<Type> scatter() const {
    HEDDLE_TRY(checkIndices(in_.subspan(2)));
    HEDDLE_TRY(checkSameElement(in_[0], in_[1]));
    if (!list(1).empty()) HEDDLE_TRY(combiner(1));
    Sizes rest = in_[1].shape;
    for (const int64_t indexed : list(0)) {
      if (rest.size() == rank()) rest[indexed] = in_[0].shape[indexed];
    }
    if (rest != in_[0].shape) {
      return invalidArgument("updates {} differ from {} off axes {}", toString(in_[1]),
                             toString(in_[0]), formatShape(list(0)));
    }
    for (const Type& index : in_.subspan(2)) HEDDLE_TRY(checkBroadcast(index, in_[1].shape));
    return in_[0];
  }

  Result<Type> reduce() const {
    HEDDLE_TRY(combiner(0));
    HEDDLE_TRY(checkAxes(list(1), in_[0]));
    Sizes shape = in_[0].shape;
    for (const int64_t reduced : list(1)) shape[reduced] = 1;
    return shaped(std::move(shape));
  }

  Result<Type> contract() const {
    HEDDLE_TRY(checkFactors(in_[0], in_[1]));
    Sizes shape = in_[0].shape;
    const Sizes& rhs = in_[1].shape;
    if (rhs.size() < 2 || rank() + 1 < rhs.size() || shape.back() != rhs[rhs.size() - 2] ||
        !std::equal(rhs.begin(), rhs.end() - 2, shape.begin())) {
      return invalidArgument("cannot multiply {} by {}", toString(in_[0]), toString(in_[1]));
    }
    shape.back() = rhs.back();
    return shaped(std::move(shape));
  }

  Result<Type> scan() const {
    HEDDLE_TRY(combiner(0));
    HEDDLE_TRY(axis(1, rank()).status());
    return in_[0];
  }

  Result<Type> sort() const {
    if (rank() == 0) return invalidArgument("cannot sort a tensor of rank 0");
    HEDDLE_TRY(checkReal(in_[0]));
    Sizes shape = in_[0].shape;
    HEDDLE_TRY(one(0, "flag", 0, 1).status());
    if (sizes(0).size() != 1 || !mayLieWithin(sizes(0), 0, shape.back())) {
      return invalidArgument("the count must lie in [0, {}], unlike {}", shape.back(),
                             formatSizes(sizes(0)));
    }
    shape.back() = sizes(0)[0];
    return Type{kInt32, std::move(shape)};
  }

  Result<std::vector<Type>> check() const {
    if (in_.size() == 1 && in_[0].element == kBool) return std::vector<Type>();
    return invalidArgument("a check needs one tensor of bools");
  }

  Result<std::vector<Type>> gradients() const {
    if (in_.size() < 2) return invalidArgument("gradients need an output and a cotangent");
    for (const Type& type : in_) {
      if (!isInexact(type.element))
        return invalidArgument("only floats have gradients, unlike {}", toString(type));
    }
    HEDDLE_TRY(checkSameElement(in_[0], in_[1]));
    HEDDLE_TRY(checkBroadcast(in_[1], in_[0].shape));
    return std::vector(in_.begin() + 2, in_.end());
  }

  Result<std::vector<Type>> kernel() const {
    const bool hasCount = node_.lists.size() == 1 && node_.lists[0].size() == 1;
    const int64_t updates = hasCount ? node_.lists[0][0] : 0;
    if (updates < 1 || updates > std::ssize(in_))
      return invalidArgument("a kernel must update some of its operands");
    for (const Type& operand : in_) HEDDLE_TRY(checkReal(operand));
    return std::vector(in_.end() - updates, in_.end());
  }

  Result<std::vector<Type>> model() const {
    HEDDLE_ASSIGN(const ModelCall call, ModelCall::of(node_));
    std::vector<Type> types;
    for (const auto& [element, shape] : call.outputs)
      HEDDLE_TRY(checkShape(types.emplace_back(element, sizesOf(shape)).shape));
    return types;
  }

  const Node& node_;
  std::span<const Type> in_;
};

}  // namespace

Expr product(std::span<const Expr> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Expr(1), std::multiplies());
}

Result<Sizes> broadcastSizes(std::span<const Expr> a, std::span<const Expr> b) {
  const auto [shorter, longer] = a.size() < b.size() ? std::pair(a, b) : std::pair(b, a);
  Sizes shape(longer.begin(), longer.end());
  auto extent = shape.end() - std::ssize(shorter);
  for (const Expr& other : shorter) {
    if (*extent == 1) *extent = other;
    if (other != 1 && other != *extent)
      return invalidArgument("shapes {} and {} do not broadcast", formatSizes(a), formatSizes(b));
    ++extent;
  }
  return shape;
}

Result<Shape> broadcastShapes(ShapeView a, ShapeView b) {
  HEDDLE_ASSIGN(const Sizes shape, broadcastSizes(sizesOf(a), sizesOf(b)));
  return constantsOf(shape);
}

Status checkAxes(const Integers& axes, const SymbolicType& tensor) {
  if (mayLieWithin(sizesOf(axes), 0, std::ssize(tensor.shape) - 1) &&
      std::ranges::adjacent_find(axes, std::greater_equal()) == axes.end()) {
    return {};
  }
  return invalidArgument("axes {} do not ascend within the rank of {}", formatShape(axes),
                         toString(tensor));
}

Status checkSameElement(const SymbolicType& a, const SymbolicType& b) {
  if (a.element == b.element) return {};
  return invalidArgument("{} and {} have different element types", toString(a), toString(b));
}

Status checkFactors(const SymbolicType& a, const SymbolicType& b) {
  if (a.element == kBool) return invalidArgument("expected numbers, not bools");
  return checkSameElement(a, b);
}

Status checkBroadcast(const SymbolicType& from, const Sizes& to) {
  if (const Result<Sizes> common = broadcastSizes(from.shape, to); common.ok() && *common == to)
    return {};
  return invalidArgument("cannot broadcast {} to {}", toString(from), formatSizes(to));
}

Result<std::vector<SymbolicType>> resultTypes(const Node& node,
                                              std::span<const SymbolicType> operands) {
  return Rules(node, operands).run();
}

}  // namespace heddle::flat
