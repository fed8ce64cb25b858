#include "compiler/operators/base/context.h"

#include "compiler/constants/constants.h"
#include "compiler/dialects/graph/limits.h"

namespace heddle::ops {

using namespace mlir;

namespace {

Status omitted(size_t input) { return invalidArgument("input {} cannot be omitted", input); }

}  // namespace

Extents Tensor::shape() const {
  Extents extents = shapeOf(value);
  if (kComplex.contains(type())) extents.pop_back();
  return extents;
}

Status Tensor::expectType(TypeSet types) const {
  if (!value) return omitted(position);
  if (types.contains(type())) return {};
  return unsupported("input {} is {}, but must be {}", position, nameOf(type()), types.str());
}

Status Tensor::expectRank(int64_t least, int64_t most) const {
  if (!value) return omitted(position);
  if (rank() >= least && rank() <= most) return {};
  return invalidArgument(
      "input {} has rank {}, but needs {}", position, rank(),
      least == most ? std::to_string(least) : fmt::format("{} to {}", least, most));
}

std::optional<Extents> Tensor::contents() const {
  return kIntegers.contains(type()) ? graph::symbolicContents(value) : std::nullopt;
}

Result<Integers> Tensor::constant() const {
  HEDDLE_TRY(expectType(kSigned));
  if (const std::optional<Extents> values = contents()) {
    if (const auto numbers = toSizes(*values)) return Integers(numbers->begin(), numbers->end());
  } else if (graph::ConstantAnalysis().isKnown(value)) {
    return graph::evaluate(value).integers();
  }
  return unsupported("input {} must be a constant", position);
}

Status expectOutput(const TensorInfo& output, TypeSet types) {
  if (types.contains(output.type)) return {};
  return unsupported("output '{}' is {}, but must be {}", output.name, nameOf(output.type),
                     types.str());
}

Result<int64_t> checkedAxis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) {
    return invalidArgument("axis {} is out of range for rank {}", axis, rank);
  }
  return axis < 0 ? axis + rank : axis;
}

RankedTensorType tensorType(MLIRContext* context, ElementType type, Extents shape) {
  if (kComplex.contains(type)) shape.push_back(2);
  return graph::tensorType(shape, storageType(context, type));
}

Status checkSizesAfter(Block& block, Operation* last) {
  for (Operation& op : llvm::reverse(block)) {
    if (&op == last) break;
    for (const Type type : op.getResultTypes()) {
      if (!isa<RankedTensorType>(type) || graph::isCountable(type)) continue;
      return unsupported("it needs a tensor of shape {}, which is too large",
                         toString(shapeOf(type)));
    }
  }
  return {};
}

Status Context::require(const Expr& nonnegative, std::string_view message) {
  if (provablyAtMost(0, nonnegative)) return {};
  if (provablyAtMost(nonnegative, -1)) return invalidArgument("{}", message);
  if (required_.insert(nonnegative).second) {
    graph::RequireOp::create(b, b.dims(nonnegative), fmt::format("{}: {}", describe(), message));
  }
  return {};
}

Status Context::requireEqual(const Expr& left, const Expr& right, std::string_view what) {
  if (left == right) return {};
  const std::string message = fmt::format("{} differ: {} and {}", what, left, right);
  if (provablyDifferent(left, right)) return invalidArgument("{}", message);
  HEDDLE_TRY(require(left - right, message));
  return require(right - left, message);
}

Result<Value> Context::withShape(Value value, ArrayRef<Expr> shape, std::string_view what) {
  const Extents actual = shapeOf(value);
  if (ArrayRef(actual) == shape) return value;
  const std::string message =
      fmt::format("{} has shape {}, but needs {}", what, toString(actual), toString(shape));
  if (actual.size() != shape.size()) return invalidArgument("{}", message);
  for (auto [have, want] : llvm::zip_equal(actual, shape)) {
    HEDDLE_TRY(require(have - want, message));
    HEDDLE_TRY(require(want - have, message));
  }
  return b.reshape(value, shape);
}

Result<Value> Context::reshape(Value value, ArrayRef<Expr> shape) {
  Shape fixed;
  for (const Expr& extent : shape) fixed.push_back(extent.asConstant().value_or(1));
  HEDDLE_TRY(checkShape(fixed));
  if (sizeOf(value) != product(shape)) {
    HEDDLE_TRY(requireEqual(
        sizeOf(value), product(shape),
        fmt::format("the element counts of {} and {}", toString(shapeOf(value)), toString(shape))));
  }
  return b.reshape(value, shape);
}

Result<Extents> Context::broadcastShape(ArrayRef<Extents> shapes) {
  Extents common;
  for (const Extents& shape : shapes) {
    if (shape.size() > common.size()) {
      common.insert(common.begin(), shape.size() - common.size(), 1);
    }
    for (auto [extent, other] : llvm::zip(llvm::reverse(common), llvm::reverse(shape))) {
      if (other == 1) continue;
      if (extent != 1) HEDDLE_TRY(requireEqual(extent, other, "sizes that must broadcast"));
      if (extent == 1 || other.isConstant()) extent = other;
    }
  }
  return common;
}

Result<Placement> Context::place(const Window& window, const Extents& input) {
  HEDDLE_ASSIGN(Placement placement, Placement::of(window, {input.data(), input.size()}));
  Shape padded;
  for (auto [i, stride] : llvm::enumerate(window.strides)) {
    const Expr extent = placement.low[i + 1] + input[i + 1] + placement.high[i + 1];
    const int64_t reach = window.reach(i);
    padded.push_back(extent.asConstant().value_or(reach));
    if (window.padding != Padding::kGiven) continue;
    HEDDLE_TRY(require(extent + (extent.isConstant() ? 2 * stride - 1 : stride) - reach,
                       fmt::format("a window of {} does not fit in {}", reach, extent)));
  }
  if (placement.isPadded()) HEDDLE_TRY(checkShape(padded).within("the padded input"));
  return placement;
}

Status Context::check(Value condition, std::string_view message) {
  const auto known =
      graph::isShallow(condition) ? graph::symbolicContents(condition) : std::nullopt;
  if (known && toSizes(*known)) {
    return llvm::is_contained(*known, Expr(0)) ? invalidArgument("{}", message) : Status();
  }
  const auto axes = llvm::to_vector(llvm::seq<int64_t>(rankOf(condition)));
  graph::CheckOp::create(b, b.reduce(condition, Combiner::Mul, axes),
                         fmt::format("{}: {}", describe(), message));
  return {};
}

Expr Context::defineDim(Value value) {
  Expr symbol = newSymbol();
  graph::DefineDimOp::create(b, *symbol.asSymbol(), value);
  return symbol;
}

}  // namespace heddle::ops
