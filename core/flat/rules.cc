#include "core/flat/rules.h"

#include <algorithm>
#include <limits>

#include "core/flat/builder.h"

namespace heddle::flat {
namespace {

using enum ElementType;

/// Coordinates are int32.
constexpr int64_t kMaxExtent = std::numeric_limits<int32_t>::max();

bool allWithin(const Integers& values, int64_t low, int64_t high = kMaxExtent) {
  return std::ranges::all_of(values, [&](int64_t value) { return low <= value && value <= high; });
}

Status checkShape(const Shape& shape) {
  if (shape.size() > kMaxRank)
    return unsupported("a rank of {} is more than {}", shape.size(), kMaxRank);
  if (!allWithin(shape, 0))
    return invalidArgument("the dimensions of {} must lie in [0, 2^31)", formatShape(shape));
  // An empty tensor's other dimensions are multiplied too, when it is reduced or strided.
  Shape filled = shape;
  std::ranges::replace(filled, 0, 1);
  if (byteSize(kFloat64, filled).ok()) return {};
  return invalidArgument("a tensor of shape {} is too large", formatShape(shape));
}

Status checkAxes(const Integers& axes, const Type& tensor) {
  if (allWithin(axes, 0, std::ssize(tensor.shape) - 1) &&
      std::ranges::adjacent_find(axes, std::greater_equal()) == axes.end()) {
    return {};
  }
  return invalidArgument("axes {} do not ascend within the rank of {}", formatShape(axes),
                         toString(tensor));
}

Status checkSameElement(const Type& a, const Type& b) {
  if (a.element == b.element) return {};
  return invalidArgument("{} and {} have different element types", toString(a), toString(b));
}

Status checkBroadcast(const Type& from, const Shape& to) {
  if (const Result<Shape> common = broadcastShapes(from.shape, to); common.ok() && *common == to)
    return {};
  return invalidArgument("cannot broadcast {} to {}", toString(from), formatShape(to));
}

int64_t windowCount(int64_t extent, int64_t taps, int64_t stride, int64_t dilation) {
  const int64_t reach = (taps - 1) * dilation + 1;
  return extent < reach ? 0 : (extent - reach) / stride + 1;
}

struct Domain {
  size_t arity;
  bool floats, integers, bools;
  std::string_view words;
};

Domain domainOf(Scalar function) {
  if (function <= Scalar::kSign) return {1, true, true, false, "numbers"};
  if (function <= Scalar::kLogistic) return {1, true, false, false, "floats"};
  if (function <= Scalar::kNot) return {1, false, true, true, "integers or bools"};
  if (function <= Scalar::kPower) return {2, true, true, false, "numbers"};
  if (function <= Scalar::kMinimum) return {2, true, true, true, ""};
  if (function <= Scalar::kCopySign) return {2, true, false, false, "floats"};
  if (function <= Scalar::kXor) return {2, false, true, true, "integers or bools"};
  if (function <= Scalar::kThreefry) return {2, false, true, false, "integers"};
  return {function == Scalar::kSelect ? 3U : 2U, true, true, true, ""};
}

/// One method for each primitive, which may count on the arity that `run` has checked.
class Rules {
 public:
  Rules(const Node& node, std::span<const Type> operands) : node_(node), in_(operands) {}

  Result<std::vector<Type>> run() {
    if (node_.op == Op::kCheck) return check();
    if (node_.op == Op::kGradients) return gradients();
    struct Row {
      Op op;
      Result<Type> (Rules::*rule)() const;
      size_t leastOperands, mostOperands, lists;
    };
    constexpr size_t kAny = SIZE_MAX;
    static constexpr Row kRows[] = {{Op::kArgument, &Rules::declared, 0, 0, 2},
                                    {Op::kConstant, &Rules::constant, 0, 0, 2},
                                    {Op::kNumber, &Rules::number, 0, 0, 2},
                                    {Op::kIota, &Rules::iota, 0, 0, 2},
                                    {Op::kMap, &Rules::map, 1, 3, 1},
                                    {Op::kConvert, &Rules::convert, 1, 1, 1},
                                    {Op::kBitcast, &Rules::bitcast, 1, 1, 1},
                                    {Op::kReshape, &Rules::reshape, 1, 1, 1},
                                    {Op::kTranspose, &Rules::transpose, 1, 1, 1},
                                    {Op::kBroadcast, &Rules::broadcast, 1, 1, 1},
                                    {Op::kSlice, &Rules::slice, 1, 1, 3},
                                    {Op::kPad, &Rules::pad, 1, 1, 3},
                                    {Op::kConcat, &Rules::concat, 1, kAny, 1},
                                    {Op::kGather, &Rules::gather, 2, kAny, 1},
                                    {Op::kScatter, &Rules::scatter, 3, kAny, 2},
                                    {Op::kReduce, &Rules::reduce, 1, 1, 2},
                                    {Op::kPool, &Rules::pool, 1, 1, 4},
                                    {Op::kContract, &Rules::contract, 2, 2, 0},
                                    {Op::kConv, &Rules::conv, 2, 2, 3},
                                    {Op::kScan, &Rules::scan, 1, 1, 2},
                                    {Op::kSort, &Rules::sort, 1, 1, 2},
                                    {Op::kReshard, &Rules::same, 1, 1, 0},
                                    {Op::kIdentity, &Rules::identity, 1, 1, 1}};
    const Row* row = std::ranges::find(kRows, node_.op, &Row::op);
    if (row == std::end(kRows) || in_.size() < row->leastOperands ||
        in_.size() > row->mostOperands || node_.lists.size() != row->lists) {
      return invalidArgument("a primitive has the wrong number of operands or attributes");
    }
    HEDDLE_ASSIGN(Type type, (this->*row->rule)());
    HEDDLE_TRY(checkShape(type.shape));
    return std::vector{std::move(type)};
  }

 private:
  const Integers& list(size_t index) const { return node_.lists[index]; }
  size_t rank() const { return in_[0].shape.size(); }
  Type shaped(Shape shape) const { return {in_[0].element, std::move(shape)}; }

  Result<int64_t> one(size_t index, std::string_view what, int64_t low, int64_t high) const {
    if (list(index).size() == 1 && allWithin(list(index), low, high)) return list(index)[0];
    return invalidArgument("the {} must lie in [{}, {}], unlike {}", what, low, high,
                           formatShape(list(index)));
  }
  Result<int64_t> axis(size_t index, size_t rank) const {
    return one(index, "axis", 0, static_cast<int64_t>(rank) - 1);
  }
  Status combiner(size_t index) const {
    return one(index, "combiner", 0, static_cast<int64_t>(Combiner::kMaxOfNumbers)).status();
  }
  Result<ElementType> element(size_t index) const {
    HEDDLE_ASSIGN(const int64_t code, one(index, "element type", 0, kElementTypeCount - 1));
    const auto type = static_cast<ElementType>(code);
    if (type == kBool || isFloat(type) || isInteger(type)) return type;
    return unsupported("tensors cannot hold {}", nameOf(type));
  }
  Status perAxis(size_t index, size_t count, std::string_view what, int64_t low) const {
    if (list(index).size() == count && allWithin(list(index), low)) return {};
    return invalidArgument("{} needs {} {} in [{}, 2^31), unlike {}", toString(in_[0]), count, what,
                           low, formatShape(list(index)));
  }

  Result<Type> same() const { return in_[0]; }

  Result<Type> identity() const {
    HEDDLE_TRY(one(0, "flag", 0, 1).status());
    return in_[0];
  }

  Result<Type> declared() const {
    HEDDLE_ASSIGN(const ElementType type, element(1));
    return Type{type, list(0)};
  }

  Result<Type> constant() const {
    HEDDLE_ASSIGN(Type type, declared());
    HEDDLE_ASSIGN(const int64_t bytes, byteSize(type.element, type.shape));
    if (bytes == std::ssize(node_.text)) return type;
    return invalidArgument("{} takes {} bytes, not {}", toString(type), bytes, node_.text.size());
  }

  Result<Type> number() const {
    HEDDLE_ASSIGN(const ElementType type, element(0));
    HEDDLE_TRY(one(1, "number", INT64_MIN, INT64_MAX).status());
    return Type{type, {}};
  }

  Result<Type> iota() const {
    HEDDLE_TRY(axis(1, list(0).size()).status());
    return Type{kInt32, list(0)};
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
    if (!(isFloat(result.element)     ? domain.floats
          : isInteger(result.element) ? domain.integers
                                      : domain.bools)) {
      return invalidArgument("expected {}, not {}", domain.words, toString(result));
    }
    result.shape = in_[0].shape;
    for (const Type& input : in_.subspan(1)) {
      HEDDLE_ASSIGN(result.shape, broadcastShapes(result.shape, input.shape));
    }
    if (function >= Scalar::kEqual && function <= Scalar::kGreaterEqual) result.element = kBool;
    return result;
  }

  Result<Type> convert() const {
    HEDDLE_ASSIGN(const ElementType type, element(0));
    return Type{type, in_[0].shape};
  }

  Result<Type> bitcast() const {
    HEDDLE_ASSIGN(Type type, convert());
    if (type.element != kBool && in_[0].element != kBool &&
        bitsOf(type.element) == bitsOf(in_[0].element)) {
      return type;
    }
    return invalidArgument("cannot read the bits of {} as {}", toString(in_[0]),
                           nameOf(type.element));
  }

  Result<Type> reshape() const {
    HEDDLE_TRY(checkShape(list(0)));
    if (*elementCount(list(0)) == *elementCount(in_[0].shape)) return shaped(list(0));
    return invalidArgument("cannot reshape {} to {}", toString(in_[0]), formatShape(list(0)));
  }

  Result<Type> transpose() const {
    Integers sorted = list(0);
    std::ranges::sort(sorted);
    if (sorted.size() != rank() || !checkAxes(sorted, in_[0]).ok()) {
      return invalidArgument("{} is no permutation of the axes of {}", formatShape(list(0)),
                             toString(in_[0]));
    }
    Shape shape;
    for (const int64_t from : list(0)) shape.push_back(in_[0].shape[from]);
    return shaped(std::move(shape));
  }

  Result<Type> broadcast() const {
    HEDDLE_TRY(checkBroadcast(in_[0], list(0)));
    return shaped(list(0));
  }

  Result<Type> slice() const {
    HEDDLE_TRY(perAxis(0, rank(), "starts", -1));
    HEDDLE_TRY(perAxis(1, rank(), "sizes", 0));
    HEDDLE_TRY(perAxis(2, rank(), "strides", -kMaxExtent));
    for (size_t i = 0; i < rank(); ++i) {
      const int64_t first = list(0)[i];
      const int64_t last = first + (list(1)[i] - 1) * list(2)[i];
      if (list(2)[i] == 0) return invalidArgument("a slice's stride cannot be 0");
      if (list(1)[i] != 0 && !allWithin({first, last}, 0, in_[0].shape[i] - 1)) {
        return invalidArgument("positions {} to {} lie outside axis {} of {}", first, last, i,
                               toString(in_[0]));
      }
    }
    return shaped(list(1));
  }

  Result<Type> pad() const {
    HEDDLE_TRY(perAxis(0, rank(), "paddings", 0));
    HEDDLE_TRY(perAxis(1, rank(), "paddings", 0));
    HEDDLE_TRY(one(2, "fill", INT64_MIN, INT64_MAX).status());
    Shape shape = in_[0].shape;
    for (size_t i = 0; i < rank(); ++i) shape[i] += list(0)[i] + list(1)[i];
    return shaped(std::move(shape));
  }

  Result<Type> concat() const {
    HEDDLE_ASSIGN(const int64_t along, axis(0, rank()));
    Type result = in_[0];
    for (const Type& input : in_.subspan(1)) {
      HEDDLE_TRY(checkSameElement(in_[0], input));
      Shape rest = input.shape;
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
    Shape shape = in_[0].shape;
    for (const int64_t indexed : list(0)) shape[indexed] = 1;
    for (const Type& index : in_.subspan(1)) {
      HEDDLE_ASSIGN(shape, broadcastShapes(shape, index.shape));
    }
    if (std::ranges::count(in_[0].shape, 0) > 0 && std::ranges::count(shape, 0) == 0)
      return invalidArgument("cannot take elements of the empty {}", toString(in_[0]));
    return shaped(std::move(shape));
  }

  Result<Type> scatter() const {
    HEDDLE_TRY(checkIndices(in_.subspan(2)));
    HEDDLE_TRY(checkSameElement(in_[0], in_[1]));
    if (!list(1).empty()) HEDDLE_TRY(combiner(1));
    Shape rest = in_[1].shape;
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
    Shape shape = in_[0].shape;
    for (const int64_t reduced : list(1)) shape[reduced] = 1;
    return shaped(std::move(shape));
  }

  Result<Type> pool() const {
    HEDDLE_TRY(combiner(0));
    HEDDLE_TRY(perAxis(1, rank(), "window sizes", 1));
    HEDDLE_TRY(perAxis(2, rank(), "strides", 1));
    HEDDLE_TRY(perAxis(3, rank(), "dilations", 1));
    Shape shape = in_[0].shape;
    for (size_t i = 0; i < rank(); ++i)
      shape[i] = windowCount(shape[i], list(1)[i], list(2)[i], list(3)[i]);
    return shaped(std::move(shape));
  }

  Status checkFactors() const {
    if (in_[0].element == kBool) return invalidArgument("expected numbers, not bools");
    return checkSameElement(in_[0], in_[1]);
  }

  Result<Type> contract() const {
    HEDDLE_TRY(checkFactors());
    Shape shape = in_[0].shape;
    const Shape& rhs = in_[1].shape;
    if (rhs.size() < 2 || rank() + 1 < rhs.size() || shape.back() != rhs[rhs.size() - 2] ||
        !std::equal(rhs.begin(), rhs.end() - 2, shape.begin())) {
      return invalidArgument("cannot multiply {} by {}", toString(in_[0]), toString(in_[1]));
    }
    shape.back() = rhs.back();
    return shaped(std::move(shape));
  }

  Result<Type> conv() const {
    HEDDLE_TRY(checkFactors());
    HEDDLE_ASSIGN(const int64_t groups, one(2, "number of groups", 1, kMaxExtent));
    Shape shape = in_[0].shape;
    const Shape& filter = in_[1].shape;
    if (rank() < 3 || filter.size() != rank() || filter[rank() - 2] * groups != shape.back() ||
        filter.back() % groups != 0 || std::count(filter.begin(), filter.end() - 2, 0) > 0) {
      return invalidArgument("cannot convolve {} with the filter {} in {} group(s)",
                             toString(in_[0]), toString(in_[1]), groups);
    }
    HEDDLE_TRY(perAxis(0, rank() - 2, "strides", 1));
    HEDDLE_TRY(perAxis(1, rank() - 2, "dilations", 1));
    for (size_t i = 0; i + 2 < rank(); ++i)
      shape[i + 1] = windowCount(shape[i + 1], filter[i], list(0)[i], list(1)[i]);
    shape.back() = filter.back();
    return shaped(std::move(shape));
  }

  Result<Type> scan() const {
    HEDDLE_TRY(combiner(0));
    HEDDLE_TRY(axis(1, rank()).status());
    return in_[0];
  }

  Result<Type> sort() const {
    if (rank() == 0) return invalidArgument("cannot sort a tensor of rank 0");
    Shape shape = in_[0].shape;
    HEDDLE_TRY(one(0, "flag", 0, 1).status());
    HEDDLE_ASSIGN(shape.back(), one(1, "count", 0, shape.back()));
    return Type{kInt32, std::move(shape)};
  }

  Result<std::vector<Type>> check() const {
    if (in_.size() == 1 && in_[0].element == kBool) return std::vector<Type>();
    return invalidArgument("a check needs one tensor of bools");
  }

  Result<std::vector<Type>> gradients() const {
    if (in_.size() < 2) return invalidArgument("gradients need an output and a cotangent");
    for (const Type& type : in_) {
      if (!isFloat(type.element))
        return invalidArgument("only floats have gradients, unlike {}", toString(type));
    }
    HEDDLE_TRY(checkSameElement(in_[0], in_[1]));
    HEDDLE_TRY(checkBroadcast(in_[1], in_[0].shape));
    return std::vector(in_.begin() + 2, in_.end());
  }

  const Node& node_;
  std::span<const Type> in_;
};

}  // namespace

Result<Shape> broadcastShapes(ShapeView a, ShapeView b) {
  const auto [shorter, longer] = a.size() < b.size() ? std::pair(a, b) : std::pair(b, a);
  Shape shape(longer.begin(), longer.end());
  auto extent = shape.end() - std::ssize(shorter);
  for (const int64_t other : shorter) {
    if (*extent == 1) *extent = other;
    if (other != 1 && other != *extent)
      return invalidArgument("shapes {} and {} do not broadcast", formatShape(a), formatShape(b));
    ++extent;
  }
  return shape;
}

Result<std::vector<Type>> resultTypes(const Node& node, std::span<const Type> operands) {
  return Rules(node, operands).run();
}

}  // namespace heddle::flat
