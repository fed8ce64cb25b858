#include "compiler/operators/math/einsum.h"

#include "compiler/operators/base/shapes.h"
#include "llvm/ADT/StringExtras.h"

namespace heddle::ops {

namespace {

/// A tensor with a label for each axis. Those of an ellipsis are 1, 2, ... from its end.
struct Labelled {
  Value value;
  std::string labels;

  Expr extent(char label) const { return shapeOf(value)[labels.find(label)]; }
};

Result<std::string> labelsOf(llvm::StringRef term, int64_t ellipsis) {
  const auto [before, after] = term.split("...");
  if (!llvm::all_of(before.str() + after.str(), llvm::isAlpha))
    return invalidArgument("its equation has the term '{}'", term.str());
  std::string labels = before.str();
  for (int64_t i = term.contains("...") ? ellipsis : 0; i > 0; --i) labels += static_cast<char>(i);
  return labels + after.str();
}

std::string those(const std::string& labels, function_ref<bool(char)> isChosen) {
  std::string chosen;
  llvm::copy_if(labels, std::back_inserter(chosen), isChosen);
  return chosen;
}

/// In this order of labels. The others are summed over.
Value arranged(Builder& b, const Labelled& x, const std::string& order) {
  Axes permutation, summed;
  Extents shape;
  for (const char label : order) {
    permutation.push_back(x.labels.find(label));
    shape.push_back(x.extent(label));
  }
  for (auto [axis, label] : llvm::enumerate(x.labels)) {
    if (!llvm::is_contained(order, label)) summed.push_back(axis);
  }
  permutation.append(summed);
  return b.reshape(b.transpose(b.reduce(x.value, Combiner::Add, summed), permutation), shape);
}

/// Takes diagonals until no label repeats.
Result<Labelled> withoutRepeats(Context& c, Labelled x) {
  for (int64_t axis = std::ssize(x.labels) - 1; axis > 0; --axis) {
    const int64_t first = x.labels.find(x.labels[axis]);
    if (first == axis) continue;
    const Extents shape = shapeOf(x.value);
    HEDDLE_TRY(c.requireEqual(shape[first], shape[axis], "the sizes of a diagonal"));
    x.value = withoutAxis(
        c.b, c.b.gather(x.value, counting(c.b, shape[first], first, std::ssize(shape)), {axis}),
        axis);
    x.labels.erase(axis, 1);
  }
  return x;
}

/// Sums over the labels that are not `needed`.
Result<Labelled> multiply(Context& c, Labelled left, Labelled right, const std::string& needed) {
  Builder& b = c.b;
  const auto has = [](const std::string& labels, char label) {
    return llvm::is_contained(labels, label);
  };
  Extents leftShape = shapeOf(left.value), rightShape = shapeOf(right.value);
  for (auto [label, extent] : llvm::zip_equal(left.labels, leftShape)) {
    if (!has(right.labels, label)) continue;
    HEDDLE_ASSIGN(const Extents common, c.broadcastShape({{extent}, {right.extent(label)}}));
    extent = rightShape[right.labels.find(label)] = common.front();
  }
  left.value = b.broadcast(left.value, leftShape);
  right.value = b.broadcast(right.value, rightShape);
  const auto ofLeft = [&](bool isShared, bool isNeeded) {
    return those(left.labels, [&](char label) {
      return has(right.labels, label) == isShared && has(needed, label) == isNeeded;
    });
  };
  const std::string batch = ofLeft(true, true), rows = ofLeft(false, true),
                    depth = ofLeft(true, false);
  const std::string columns = those(
      right.labels, [&](char label) { return !has(left.labels, label) && has(needed, label); });
  const auto sizes = [](const Labelled& x, const std::string& labels) {
    return llvm::map_to_vector(labels, [&](char label) { return x.extent(label); });
  };
  const Extents outer = sizes(left, batch + rows), last = sizes(right, columns);
  const Expr inner = product(sizes(left, depth));
  const Value x = b.reshape(arranged(b, left, batch + rows + depth),
                            joined({outer, Extents(rows.empty(), 1), inner}));
  const Value y = b.reshape(arranged(b, right, batch + depth + columns),
                            joined({sizes(left, batch), {inner, product(last)}}));
  return Labelled{b.reshape(b.contract(x, y, elementOf(x)), joined({outer, last})),
                  batch + rows + columns};
}

}  // namespace

Result<Value> einsum(Context& c, std::string_view equation, mlir::ValueRange operands) {
  std::string text(equation);
  std::erase(text, ' ');
  const auto [inputs, output] = llvm::StringRef(text).split("->");
  llvm::SmallVector<llvm::StringRef> terms;
  inputs.split(terms, ',');
  if (terms.size() != operands.size())
    return invalidArgument("its equation has {} inputs", terms.size());
  std::vector<Labelled> factors;
  std::string all;
  int64_t ellipsis = 0;
  for (auto [term, operand] : llvm::zip_equal(terms, operands)) {
    const int64_t unnamed = rankOf(operand) - llvm::count_if(term, llvm::isAlpha);
    HEDDLE_ASSIGN(const std::string labels, labelsOf(term, unnamed));
    if (std::ssize(labels) != rankOf(operand))
      return invalidArgument("the term '{}' does not fit a rank of {}", term.str(),
                             rankOf(operand));
    ellipsis = std::max(ellipsis, unnamed);
    all += labels;
    HEDDLE_ASSIGN(factors.emplace_back(), withoutRepeats(c, {operand, labels}));
  }
  std::string once =
      those(all, [&](char label) { return llvm::isAlpha(label) && llvm::count(all, label) == 1; });
  llvm::sort(once);
  HEDDLE_ASSIGN(const std::string wanted,
                labelsOf(inputs.size() < text.size() ? output.str() : "..." + once, ellipsis));
  for (const char label : wanted) {
    if (!llvm::is_contained(all, label) || llvm::count(wanted, label) > 1)
      return invalidArgument("its equation's result repeats a label, or has one of no input");
  }
  Labelled result = factors.front();
  for (size_t i = 1; i < factors.size(); ++i) {
    std::string needed = wanted;
    for (const Labelled& later : ArrayRef(factors).drop_front(i + 1)) needed += later.labels;
    HEDDLE_ASSIGN(result, multiply(c, result, factors[i], needed));
    if (rankOf(result.value) > kMaxRank)
      return unsupported("a product has a rank over {}", kMaxRank);
  }
  return arranged(c.b, result, wanted);
}

}  // namespace heddle::ops
