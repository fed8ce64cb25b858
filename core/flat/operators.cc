#include "core/flat/operators.h"

#include <algorithm>

#include "core/flat/linalg.h"
#include "core/flat/rules.h"

namespace heddle::flat {
namespace {

using Types = std::span<const SymbolicType>;
using Inferred = Result<SymbolicType>;

Inferred same(const Node&, Types in) { return in[0]; }

Inferred alongAxis(const Node& node, Types in) {
  HEDDLE_TRY(checkAxes(node.lists[0], in[0]));
  return in[0];
}

Inferred straightThrough(const Node&, Types in) {
  HEDDLE_TRY(checkSameElement(in[0], in[1]));
  HEDDLE_TRY(checkBroadcast(in[0], in[1].shape));
  return in[1];
}

Inferred collect(const Node& node, Types in) {
  SymbolicType result = in[0];
  result.shape.emplace_back(node.lists[1][0]);
  return result;
}

Inferred spread(const Node&, Types in) {
  if (in[0].shape.empty()) return invalidArgument("a scalar has no parts to give out");
  return SymbolicType{in[0].element, {in[0].shape.begin(), in[0].shape.end() - 1}};
}

Inferred crossEntropy(const Node&, Types in) {
  const Sizes& logits = in[0].shape;
  if (!logits.empty() && Sizes(logits.begin(), logits.end() - 1) == in[1].shape &&
      !isFloat(in[1].element)) {
    return SymbolicType{in[0].element, in[1].shape};
  }
  return invalidArgument("expected an integer label for each row of {}, not {}", toString(in[0]),
                         toString(in[1]));
}

Inferred scaledAndShifted(const Node& node, Types in) {
  SymbolicType result = in[0];
  if (node.lists[2][0] != 0 && in.size() < 2) return invalidArgument("the scale is missing");
  for (const SymbolicType& operand : in.subspan(1)) {
    HEDDLE_TRY(checkSameElement(result, operand));
    HEDDLE_ASSIGN(result.shape, broadcastSizes(result.shape, operand.shape));
  }
  return result;
}

Inferred layerNorm(const Node& node, Types in) {
  HEDDLE_TRY(checkAxes(node.lists[0], in[0]));
  return scaledAndShifted(node, in);
}

Inferred groupNorm(const Node& node, Types in) {
  const Sizes& shape = in[0].shape;
  const int64_t groups = node.lists[0][0];
  if (shape.size() < 2 || groups < 1 || provablyDifferent(mod(shape.back(), groups), 0))
    return invalidArgument("the channels of {} do not make {} groups", formatSizes(shape), groups);
  return scaledAndShifted(node, in);
}

Inferred attention(const Node&, Types in) {
  const Sizes &queries = in[0].shape, &keys = in[1].shape, &values = in[2].shape;
  const auto misfit = [&] {
    return invalidArgument("queries {}, keys {} and values {} do not fit together",
                           formatSizes(queries), formatSizes(keys), formatSizes(values));
  };
  Sizes shape;
  for (const SymbolicType& operand : in.first(3)) {
    HEDDLE_TRY(checkSameElement(in[0], operand));
    if (operand.shape.size() < 2) return misfit();
    const Result<Sizes> batch =
        broadcastSizes(shape, {operand.shape.begin(), operand.shape.end() - 2});
    if (!batch.ok()) return misfit();
    shape = *batch;
  }
  if (queries.back() != keys.back() || keys.end()[-2] != values.end()[-2]) return misfit();
  shape.insert(shape.end(), {queries.end()[-2], keys.end()[-2]});
  for (const SymbolicType& mask : in.subspan(3)) {
    HEDDLE_TRY(checkBroadcast(mask, shape));
    if (isInteger(mask.element))
      return invalidArgument("a mask holds bools or floats, unlike {}", toString(mask));
  }
  shape.back() = values.back();
  return SymbolicType{in[0].element, std::move(shape)};
}

Inferred windowed(const Node& node, Types in) {
  const int64_t spatial = std::ssize(in[0].shape) - 2;
  if (spatial < 1) return invalidArgument("expected [N, spatial..., C], not {}", toString(in[0]));
  constexpr std::pair<std::string_view, int64_t> kLists[] = {
      {"window sizes", 1}, {"strides", 1}, {"dilations", 1}, {"paddings", 0}, {"paddings", 0}};
  for (size_t i = 0; i < std::size(kLists); ++i) {
    const Integers& list = node.lists[i];
    const auto [what, least] = kLists[i];
    if (std::ssize(list) != spatial || std::ranges::min(list) < least ||
        std::ranges::max(list) > kMaxDimension) {
      return invalidArgument("{} needs {} {} of at least {}, unlike {}", toString(in[0]), spatial,
                             what, least, formatShape(list));
    }
  }
  HEDDLE_ASSIGN(ops::Placement placement, ops::Placement::of(windowOf(node), in[0].shape));
  for (size_t i = 0; i < in[0].shape.size(); ++i) {
    const Expr padded = placement.low[i] + in[0].shape[i] + placement.high[i];
    if (provablyAtMost(kMaxDimension + 1, padded))
      return invalidArgument("{} with its padding is beyond 2^31", toString(in[0]));
  }
  return SymbolicType{in[0].element, std::move(placement.output)};
}

Inferred conv(const Node& node, Types in) {
  HEDDLE_ASSIGN(SymbolicType result, windowed(node, in));
  HEDDLE_TRY(checkFactors(in[0], in[1]));
  const int64_t groups = node.lists.back()[0];
  if (groups < 1 || groups > kMaxDimension)
    return invalidArgument("the number of groups must lie in [1, 2^31), unlike {}", groups);
  const Sizes& filter = in[1].shape;
  // As for a reshape, symbolic channels need only be equal when the function runs.
  if (filter.size() != result.shape.size() ||
      Sizes(filter.begin(), filter.end() - 2) != sizesOf(node.lists[0]) ||
      provablyDifferent(filter.end()[-2] * groups, result.shape.back()) ||
      provablyDifferent(mod(filter.back(), groups), 0)) {
    return invalidArgument("cannot convolve {} with the filter {} in {} group(s)", toString(in[0]),
                           toString(in[1]), groups);
  }
  result.shape.back() = filter.back();
  return result;
}

/// The length is an attribute too, so that it never becomes symbolic.
Inferred fft(const Node& node, Types in) {
  Sizes shape = in[0].shape;
  const int64_t length = node.lists[0][0];
  const int64_t bins = node.lists[1][0];
  if (shape.size() < 2 || shape.end()[-2] != length || (shape.back() != 1 && shape.back() != 2) ||
      bins < 1 || bins > length) {
    return invalidArgument("{} has no transform of {} bins", toString(in[0]), bins);
  }
  shape.end()[-2] = bins;
  shape.back() = 2;
  return SymbolicType{in[0].element, std::move(shape)};
}

struct Row {
  std::string_view name;
  Inferred (*rule)(const Node&, Types);
  size_t leastOperands, mostOperands;
  /// For each attribute, '1' if it is one number, and '*' if it is a list.
  std::string_view attributes;
  bool needsFloats = true;
};

constexpr Row kRows[] = {
    {"relu", same, 1, 1, "", false},
    {"collect", collect, 1, 1, "11", false},
    {"spread", spread, 1, 1, "1", false},
    {"uniform", same, 1, 1, "1", false},
    {"sigmoid", same, 1, 1, ""},
    {"silu", same, 1, 1, ""},
    {"gelu", same, 1, 1, "1"},
    {"softmax", alongAxis, 1, 1, "1"},
    {"log_softmax", alongAxis, 1, 1, "1"},
    {"cross_entropy", crossEntropy, 2, 2, ""},
    {"layer_norm", layerNorm, 1, 3, "*11"},
    {"rms_norm", layerNorm, 1, 3, "*11"},
    {"group_norm", groupNorm, 1, 3, "111"},
    {"attention", attention, 3, 4, "1*"},
    {"conv", conv, 2, 2, "*****11", false},
    {"max_pool", windowed, 1, 1, "*****1", false},
    {"average_pool", windowed, 1, 1, "*****1"},
    {"fft", fft, 1, 1, "11"},
    {"linalg", linalgType, 1, 2, "1"},
    // Its first operand, which is the next value of the variable in its second.
    {"replace", same, 2, 2, "", false},
    {"straight_through", straightThrough, 2, 2, ""}};

}  // namespace

Result<SymbolicType> operatorType(const Node& node, std::span<const SymbolicType> operands) {
  const Row* row = std::ranges::find(kRows, node.text, &Row::name);
  const auto fits = [](const Integers& list, char kind) { return kind == '*' || list.size() == 1; };
  if (row == std::end(kRows) || operands.size() < row->leastOperands ||
      operands.size() > row->mostOperands ||
      !std::ranges::equal(node.lists, row->attributes, fits)) {
    return invalidArgument("no operator '{}' takes these operands and attributes", node.text);
  }
  if (row->needsFloats && !isFloat(operands[0].element))
    return invalidArgument("expected floats, not {}", toString(operands[0]));
  return row->rule(node, operands);
}

std::vector<Integers> attributesOf(const ops::Window& window) {
  return {window.taps,   window.strides, window.dilations,
          window.before, window.after,   {window.padding == ops::Padding::kSame}};
}

ops::Window windowOf(const Node& node) {
  const std::vector<Integers>& lists = node.lists;
  return {.taps = lists[0],
          .strides = lists[1],
          .dilations = lists[2],
          .padding = lists[5][0] != 0 ? ops::Padding::kSame : ops::Padding::kGiven,
          .before = lists[3],
          .after = lists[4]};
}

}  // namespace heddle::flat
