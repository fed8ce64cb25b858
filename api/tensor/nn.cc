// Each of these names an operator of the library: see core/flat/operators.h.
#include "api/tensor/nn.h"

#include <algorithm>

#include "api/tensor/internal/operation.h"
#include "core/flat/operators.h"

namespace heddle::tensor::nn {
namespace {

using namespace internal;
using Attributes = std::vector<Integers>;

Tensor call(Operation operation, const Attributes& attributes = {}) {
  for (const Integers& list : attributes) {
    operation.attributes.push_back(std::ssize(list));
    operation.attributes.insert(operation.attributes.end(), list.begin(), list.end());
  }
  return apply(operation, [&](flat::Builder& b, const flat::Values& in) {
    return b.callOperator(operation.name, in, attributes);
  });
}

Tensor onFloats(std::string_view name, Tensors operands, const Attributes& attributes = {}) {
  return call({.name = name, .operands = std::move(operands), .types = Types::kFloating},
              attributes);
}

Tensor alongAxis(std::string_view name, const Tensor& x, int64_t axis) {
  const Result<int64_t> along = checkedAxis(axis, x.rank());
  return along.ok() ? onFloats(name, {x}, {Integers{*along}}) : refuse(name, {x}, along.status());
}

Tensor normalize(std::string_view name, const Tensor& x, const NormOptions& options,
                 Integers first) {
  Tensors operands = {x};
  for (const std::optional<Tensor>& operand : {options.scale, options.bias}) {
    if (operand) operands.push_back(*operand);
  }
  return onFloats(name, std::move(operands),
                  {std::move(first), {attribute(options.epsilon)}, {options.scale.has_value()}});
}

Tensor normalizeAlong(std::string_view name, const Tensor& x, const NormOptions& options,
                      const Integers& axes) {
  Result<Integers> along = checkedAxes(axes, x.rank());
  if (!along.ok()) return refuse(name, {x}, along.status());
  std::ranges::sort(*along);
  return normalize(name, x, options, *std::move(along));
}

/// With each list spelled out for the spatial dimensions of `x`.
Attributes windowOver(const Tensor& x, const Integers& taps, const Integers& strides,
                      const Window& window) {
  const auto spelled = [&](Integers list, int64_t otherwise) {
    if (list.size() <= 1)
      list.assign(std::max<int64_t>(x.rank() - 2, 0), list.empty() ? otherwise : int64_t{list[0]});
    return list;
  };
  Integers before, after;
  if (const auto* pairs = std::get_if<0>(&window.padding)) {
    for (const auto& [low, high] : *pairs) {
      before.push_back(low);
      after.push_back(high);
    }
  }
  const bool isSame = std::holds_alternative<Same>(window.padding);
  return flat::attributesOf({spelled(taps, 1), spelled(strides, 1), spelled(window.dilations, 1),
                             isSame ? ops::Padding::kSame : ops::Padding::kGiven,
                             spelled(before, 0), spelled(after, 0)});
}

Attributes poolOver(const Tensor& x, const Integers& size, const Window& window) {
  return windowOver(x, size, window.strides.empty() ? size : window.strides, window);
}

}  // namespace

Tensor relu(const Tensor& x) { return call({.name = "relu", .operands = {x}}); }
Tensor sigmoid(const Tensor& x) { return onFloats("sigmoid", {x}); }
Tensor silu(const Tensor& x) { return onFloats("silu", {x}); }
Tensor gelu(const Tensor& x, bool approximate) {
  return onFloats("gelu", {x}, {Integers{approximate}});
}

Tensor softmax(const Tensor& x, int64_t axis) { return alongAxis("softmax", x, axis); }
Tensor logSoftmax(const Tensor& x, int64_t axis) { return alongAxis("log_softmax", x, axis); }

Tensor crossEntropy(const Tensor& logits, const Tensor& labels) {
  return apply({.name = "cross_entropy",
                .operands = {logits, labels},
                .types = Types::kFloating,
                .exempt = 0b10},
               [](flat::Builder& b, const flat::Values& in) {
                 const flat::Value losses = b.callOperator("cross_entropy", in);
                 const int64_t classes = in[0].extent(-1);
                 b.check(in[1].to(ElementType::kUInt64) < static_cast<double>(classes),
                         fmt::format("a label lies outside [0, {})", classes));
                 return losses;
               });
}

Tensor layerNorm(const Tensor& x, const NormOptions& options, const Integers& axes) {
  return normalizeAlong("layer_norm", x, options, axes);
}

Tensor rmsNorm(const Tensor& x, const NormOptions& options, const Integers& axes) {
  return normalizeAlong("rms_norm", x, options, axes);
}

Tensor groupNorm(const Tensor& x, int64_t groups, const NormOptions& options) {
  return normalize("group_norm", x, options, {groups});
}

Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options) {
  Operation operation = {.name = "attention",
                         .operands = {query, key, value},
                         .types = Types::kFloating,
                         .exempt = 0b1000};
  if (options.mask) operation.operands.push_back(*options.mask);
  return call(
      std::move(operation),
      {Integers{options.causal}, options.scale ? Integers{attribute(*options.scale)} : Integers()});
}

Tensor conv(const Tensor& x, const Tensor& filter, const Window& window, int64_t groups) {
  Shape taps = filter.shape();
  taps.resize(std::max<size_t>(taps.size(), 2) - 2);
  Attributes attributes = windowOver(x, taps, window.strides, window);
  attributes.push_back({groups});
  return call({.name = "conv", .operands = {x, filter}, .types = Types::kCommon}, attributes);
}

Tensor maxPool(const Tensor& x, const Integers& size, const Window& window) {
  return call({.name = "max_pool", .operands = {x}}, poolOver(x, size, window));
}

Tensor averagePool(const Tensor& x, const Integers& size, const Window& window) {
  return onFloats("average_pool", {x}, poolOver(x, size, window));
}

}  // namespace heddle::tensor::nn
