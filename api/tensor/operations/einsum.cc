#include "api/tensor/einsum.h"

#include <algorithm>
#include <limits>
#include <map>

#include "api/tensor/internal/operation.h"

namespace heddle::tensor {
namespace {

using flat::Value;

/// A letter, or for a dimension under "...", its negative position from the end of those.
using Label = int;
using Labels = std::vector<Label>;

bool has(const Labels& labels, Label label) { return std::ranges::count(labels, label) > 0; }

Labels operator+(Labels first, const Labels& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The subscripts of one tensor.
struct Term {
  Labels letters;
  std::optional<size_t> ellipsis;  ///< How many letters come before it.

  static Result<Term> parse(std::string_view text) {
    Term term;
    for (size_t i = 0; i < text.size(); ++i) {
      const char c = text[i];
      if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z')) {
        term.letters.push_back(c);
      } else if (text.substr(i).starts_with("...") && !term.ellipsis) {
        term.ellipsis = term.letters.size();
        i += 2;
      } else if (c != ' ') {
        return invalidArgument("'{}' must hold only letters and at most one '...'", text);
      }
    }
    return term;
  }

  Labels expanded(int64_t hidden) const {
    Labels labels = letters;
    for (int i = 1; i <= hidden; ++i) labels.insert(labels.begin() + ellipsis.value_or(0), -i);
    return labels;
  }
};

/// A tensor with a distinct label for each dimension.
struct Factor {
  Value value;
  Labels labels;
};

class Contraction {
 public:
  explicit Contraction(flat::Builder& b) : b_(b) {}

  Result<Value> run(std::string_view subscripts, const flat::Values& operands) {
    HEDDLE_TRY(parse(subscripts, operands));
    for (size_t i = 0; i < factors_.size(); ++i) {
      Factor& factor = factors_[i];
      const Labels kept = needed(i, i);
      flat::Integers axes;
      for (size_t axis = 0; axis < factor.labels.size(); ++axis) {
        if (!has(kept, factor.labels[axis])) axes.push_back(static_cast<int64_t>(axis));
      }
      factor = {b_.reshape(b_.reduce(factor.value, flat::Combiner::kAdd, axes), shapeOf(kept)),
                kept};
    }
    while (factors_.size() > 1) multiplyBestPair();
    return arranged(factors_.front(), output_);
  }

 private:
  Status parse(std::string_view subscripts, const flat::Values& operands) {
    const size_t arrow = subscripts.find("->");
    std::string_view rest = subscripts.substr(0, arrow);
    if (const size_t count = std::ranges::count(rest, ',') + 1; count != operands.size())
      return invalidArgument("'{}' names {} operands, not {}", subscripts, count, operands.size());

    std::vector<Labels> inputs;
    std::map<Label, int> uses;
    int64_t mostHidden = 0;
    for (const Value operand : operands) {
      const std::string_view text = rest.substr(0, rest.find(','));
      rest.remove_prefix(std::min(text.size() + 1, rest.size()));
      HEDDLE_ASSIGN(const Term term, Term::parse(text));
      const int64_t hidden = operand.rank() - std::ssize(term.letters);
      if (hidden < 0 || (hidden > 0 && !term.ellipsis))
        return invalidArgument("'{}' does not fit {}", text, toString(operand.type()));
      mostHidden = std::max(mostHidden, hidden);
      for (const Label letter : term.letters) ++uses[letter];
      HEDDLE_TRY(noteExtents(inputs.emplace_back(term.expanded(hidden)), operand.shape()));
    }

    Term output = {.ellipsis = 0};
    if (arrow != std::string_view::npos) {
      HEDDLE_ASSIGN(output, Term::parse(subscripts.substr(arrow + 2)));
    } else {
      for (const auto& [letter, count] : uses) {
        if (count == 1) output.letters.push_back(letter);
      }
    }
    if (mostHidden > 0 && !output.ellipsis)
      return invalidArgument("the output of '{}' lacks the '...' of its operands", subscripts);
    for (const Label letter : output.letters) {
      if (!uses.contains(letter) || std::ranges::count(output.letters, letter) > 1)
        return invalidArgument("the output's '{:c}' repeats, or is in no operand", letter);
    }
    output_ = output.expanded(mostHidden);
    for (size_t i = 0; i < operands.size(); ++i)
      factors_.push_back(normalized(operands[i], inputs[i]));
    return {};
  }

  Status noteExtents(const Labels& labels, const Shape& shape) {
    std::map<Label, int64_t> own;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Label label = labels[axis];
      const int64_t earlier = own.try_emplace(label, shape[axis]).first->second;
      int64_t& extent = extents_.try_emplace(label, 1).first->second;
      if (extent == 1) extent = shape[axis];
      if (earlier == shape[axis] && (shape[axis] == 1 || shape[axis] == extent)) continue;
      return invalidArgument("'{}' stands for both {} and {} elements",
                             label < 0 ? "..." : std::string(1, static_cast<char>(label)),
                             earlier != shape[axis] ? earlier : extent, shape[axis]);
    }
    return {};
  }

  /// Takes diagonals, and drops the dimensions that are only broadcast.
  Factor normalized(Value value, const Labels& labels) {
    Labels kept;
    for (int64_t axis = 0; axis < std::ssize(labels); ++axis) {
      const int64_t first = std::ranges::find(labels, labels[axis]) - labels.begin();
      if (first < axis) {
        Shape line(labels.size(), 1);
        line[first] = value.extent(first);
        value = b_.gather(value, {b_.iota(line, first)}, {axis});
      } else if (value.extent(axis) == extents_[labels[axis]]) {
        kept.push_back(labels[axis]);
      }
    }
    return {b_.reshape(value, shapeOf(kept)), kept};
  }

  Shape shapeOf(const Labels& labels) {
    Shape shape;
    for (const Label label : labels) shape.push_back(extents_[label]);
    return shape;
  }

  double sizeOf(const Labels& labels) {
    double size = 1;
    for (const Label label : labels) size *= static_cast<double>(extents_[label]);
    return size;
  }

  /// The labels of two factors that the output or another factor has too.
  Labels needed(size_t first, size_t second) const {
    Labels labels;
    for (const Label label : factors_[first].labels + factors_[second].labels) {
      bool isNeeded = has(output_, label);
      for (size_t i = 0; i < factors_.size(); ++i)
        isNeeded |= i != first && i != second && has(factors_[i].labels, label);
      if (isNeeded && !has(labels, label)) labels.push_back(label);
    }
    return labels;
  }

  Value arranged(const Factor& factor, const Labels& order) {
    flat::Integers permutation;
    for (const Label label : order)
      permutation.push_back(std::ranges::find(factor.labels, label) - factor.labels.begin());
    return b_.transpose(factor.value, permutation);
  }

  void multiplyBestPair() {
    std::pair<size_t, size_t> best = {0, 1};
    double least = std::numeric_limits<double>::infinity();
    for (size_t j = 1; j < factors_.size(); ++j) {
      for (size_t i = 0; i < j; ++i) {
        const double size = sizeOf(needed(i, j));
        if (size < least) std::tie(least, best) = std::pair(size, std::pair(i, j));
      }
    }
    const auto [i, j] = best;
    factors_[i] = multiply(factors_[i], factors_[j], needed(i, j));
    factors_.erase(factors_.begin() + static_cast<ptrdiff_t>(j));
  }

  Factor multiply(const Factor& lhs, const Factor& rhs, const Labels& kept) {
    Labels batch, rows, summed, columns;
    for (const Label label : lhs.labels)
      (!has(rhs.labels, label) ? rows : has(kept, label) ? batch : summed).push_back(label);
    for (const Label label : rhs.labels) {
      if (!has(lhs.labels, label)) columns.push_back(label);
    }
    Value left = arranged(lhs, batch + rows + summed);
    Value right = arranged(rhs, batch + summed + columns);
    Shape leftShape = shapeOf(batch + rows);
    Shape rightShape = shapeOf(batch + columns);
    const Labels labels = batch + rows + columns;
    if (summed.empty()) {
      leftShape.resize(labels.size(), 1);
      rightShape.insert(rightShape.begin() + std::ssize(batch), rows.size(), 1);
      return {b_.reshape(left, leftShape) * b_.reshape(right, rightShape), labels};
    }
    // These divide the size of a tensor that exists, unless building has failed already.
    const auto merged = [&](const Labels& part) {
      const Result<int64_t> count = elementCount(shapeOf(part));
      return count.ok() ? *count : -1;
    };
    leftShape.push_back(merged(summed));
    rightShape.resize(batch.size());
    rightShape.insert(rightShape.end(), {merged(summed), merged(columns)});
    return {b_.reshape(b_.contract(b_.reshape(left, leftShape), b_.reshape(right, rightShape)),
                       shapeOf(labels)),
            labels};
  }

  flat::Builder& b_;
  std::map<Label, int64_t> extents_;
  std::vector<Factor> factors_;
  Labels output_;
};

}  // namespace

Tensor einsum(std::string_view subscripts, const Tensors& operands) {
  using namespace internal;
  if (operands.empty()) return refuse("einsum", {}, invalidArgument("there is no operand"));
  return apply(
      {.name = "einsum", .operands = operands, .text = subscripts, .types = Types::kCommon},
      [&](flat::Builder& b, flat::Values in) -> Composed {
        const ElementType type = in[0].element();
        for (Value& operand : in) {
          if (type == ElementType::kBool) operand = operand.to(ElementType::kFloat32);
        }
        HEDDLE_ASSIGN(const Value result, Contraction(b).run(subscripts, in));
        return result.to(type);
      });
}

}  // namespace heddle::tensor
