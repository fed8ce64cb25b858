#include "api/tensor/nn.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "api/tensor/internal/operation.h"

namespace heddle::tensor::nn {
namespace {

using namespace internal;
using flat::Combiner;
using flat::Scalar;
using flat::Value;

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

/// An operation on one tensor, which `body` sees in at least 32 bits.
Tensor onFloats(std::string_view name, const Tensor& x, Integers attributes,
                FunctionRef<Composed(Value)> body) {
  return apply({.name = name,
                .operands = {x},
                .attributes = std::move(attributes),
                .types = Types::kFloating},
               [&](flat::Builder&, const flat::Values& in) -> Composed {
                 HEDDLE_ASSIGN(const Value result, body(widened(in[0])));
                 return result.to(in[0].element());
               });
}

Value sumAlong(Value x, Integers axes) {
  return x.builder().reduce(x, Combiner::kAdd, std::move(axes));
}

Value meanAlong(Value x, const Integers& axes) {
  double count = 1;
  for (const int64_t axis : axes) count *= static_cast<double>(x.extent(axis));
  return sumAlong(x, axes) * (1 / count);
}

/// Each element less the greatest along `axis`: a shift that no softmax or its gradient notices.
Value belowPeak(Value x, int64_t axis) {
  flat::Builder& b = x.builder();
  return x - b.reduce(b.stopGradient(x), Combiner::kMaxOfNumbers, {axis});
}

Value softmaxOf(Value x, int64_t axis) {
  const auto compose = [&](Value input) {
    const Value exps = flat::apply(Scalar::kExp, belowPeak(input, axis));
    return exps * (1 / sumAlong(exps, {axis}));
  };
  if (axis != x.rank() - 1) return compose(x);
  return x.builder().endComposite(compose(x.builder().beginComposite("softmax", {x})[0]));
}

Value logSumOfExps(Value x, int64_t axis) {
  return flat::apply(Scalar::kLog, sumAlong(flat::apply(Scalar::kExp, x), {axis}));
}

Value standardized(Value x, const Integers& axes, double epsilon, bool centers) {
  if (centers) x = x - meanAlong(x, axes);
  return x * flat::apply(Scalar::kRsqrt, meanAlong(x * x, axes) + epsilon);
}

Tensor normalize(std::string_view name, const Tensor& x, const NormOptions& options,
                 Integers attributes, FunctionRef<Composed(Value)> body) {
  Tensors operands = {x};
  for (const std::optional<Tensor>& operand : {options.scale, options.bias}) {
    if (operand) operands.push_back(*operand);
    attributes.push_back(operand ? 1 : 0);
  }
  attributes.push_back(attribute(options.epsilon));
  return apply({.name = name,
                .operands = std::move(operands),
                .attributes = std::move(attributes),
                .types = Types::kFloating},
               [&](flat::Builder&, const flat::Values& in) -> Composed {
                 HEDDLE_ASSIGN(Value y, body(widened(in[0])));
                 if (options.scale) y = y * widened(in[1]);
                 if (options.bias) y = y + widened(in.back());
                 return y.to(in[0].element());
               });
}

Tensor normalizeAlong(std::string_view name, const Tensor& x, const NormOptions& options,
                      const Integers& axes, bool centers) {
  return normalize(name, x, options, axes, [&](Value wide) -> Composed {
    HEDDLE_ASSIGN(Integers sorted, checkedAxes(axes, wide.rank()));
    std::ranges::sort(sorted);
    return standardized(wide, sorted, options.epsilon, centers);
  });
}

Composed attend(flat::Builder& b, const flat::Values& in, const AttentionOptions& options) {
  const auto misfit = [&] {
    return invalidArgument("queries {}, keys {} and values {} do not fit together",
                           formatShape(in[0].shape()), formatShape(in[1].shape()),
                           formatShape(in[2].shape()));
  };
  Shape batch;
  for (const Value operand : {in[0], in[1], in[2]}) {
    const Shape shape = operand.shape();
    if (shape.size() < 2) return misfit();
    const Result<Shape> common = flat::broadcastShapes(batch, {shape.begin(), shape.end() - 2});
    if (!common.ok()) return misfit();
    batch = *common;
  }
  if (in[0].extent(-1) != in[1].extent(-1) || in[1].extent(-2) != in[2].extent(-2)) return misfit();
  const auto batched = [&](Value operand) {
    Shape shape = batch;
    shape.insert(shape.end(), {operand.extent(-2), operand.extent(-1)});
    return b.broadcast(widened(operand), shape);
  };

  const int64_t last = std::ssize(batch) + 1;
  Value scores = b.contract(batched(in[0]), moved(batched(in[1]), last, last - 1)) *
                 options.scale.value_or(1 / std::sqrt(std::max<double>(in[0].extent(-1), 1)));
  const Shape pairs = {scores.extent(-2), scores.extent(-1)};
  std::optional<Value> sees;
  if (options.causal) sees = b.iota(pairs, 1) <= b.iota(pairs, 0);
  const Value never = scores.like(-kUnbounded);
  std::optional<Value> seesAny;
  if (options.mask) {
    Value mask = in[3];
    b.broadcast(mask, scores.shape());  // Refuses one that does not fit.
    if (mask.rank() == 0) mask = b.reshape(mask, {1});
    if (flat::isFloat(mask.element())) {
      const Value bias = mask.to(scores.element());
      scores = scores + bias;
      mask = notEqual(bias, never);
    } else if (mask.element() != ElementType::kBool) {
      return invalidArgument("a mask holds bools or floats, unlike {}", toString(in[3].type()));
    }
    sees = sees ? *sees & mask : mask;
    seesAny = b.reduce(*sees, Combiner::kMax, {sees->rank() - 1});
  }
  // A query that sees no key weighs all equally, rather than make NaN.
  if (sees)
    scores = select(*sees, scores, seesAny ? select(*seesAny, never, never.like(0)) : never);
  Value mixed = b.contract(softmaxOf(scores, last), batched(in[2]));
  if (seesAny && (options.causal || flat::isFloat(in[3].element())))
    mixed = select(*seesAny, mixed, mixed.like(0));
  return mixed.to(in[2].element());
}

/// A Window, spelled out for every dimension of [N, spatial..., C].
struct Sliding {
  Integers size, strides, dilations, before, after;

  static Result<Sliding> of(Value x, const Integers& size, const Window& window, bool isPool) {
    if (x.rank() < 3)
      return invalidArgument("expected [N, spatial..., C], not {}", toString(x.type()));
    const auto spatial = static_cast<size_t>(x.rank() - 2);
    const auto spelled = [&](Integers list, std::string_view what,
                             int64_t least) -> Result<Integers> {
      if (list.size() <= 1) list.assign(spatial, list.empty() ? least : list[0]);
      if (list.size() != spatial || std::ranges::min(list) < least ||
          std::ranges::max(list) > INT32_MAX) {
        return invalidArgument("{} needs {} {} of at least {}, unlike {}", toString(x.type()),
                               spatial, what, least, formatShape(list));
      }
      list.insert(list.begin(), least);
      list.push_back(least);
      return list;
    };
    Sliding sliding;
    HEDDLE_ASSIGN(sliding.size, spelled(size, "window sizes", 1));
    HEDDLE_ASSIGN(sliding.strides,
                  spelled(isPool && window.strides.empty() ? size : window.strides, "strides", 1));
    HEDDLE_ASSIGN(sliding.dilations, spelled(window.dilations, "dilations", 1));
    Integers before, after;
    if (const auto* pairs = std::get_if<0>(&window.padding)) {
      for (const auto& [low, high] : *pairs) {
        before.push_back(low);
        after.push_back(high);
      }
    } else {
      for (int64_t axis = 1; axis < x.rank() - 1; ++axis) {
        const int64_t stride = sliding.strides[axis];
        const int64_t reach = (sliding.size[axis] - 1) * sliding.dilations[axis] + 1;
        const int64_t lastStart = (x.extent(axis) - 1) / stride * stride;
        const int64_t total =
            x.extent(axis) == 0 ? 0 : std::max<int64_t>(lastStart + reach - x.extent(axis), 0);
        before.push_back(total / 2);
        after.push_back(total - total / 2);
      }
    }
    HEDDLE_ASSIGN(sliding.before, spelled(before, "paddings", 0));
    HEDDLE_ASSIGN(sliding.after, spelled(after, "paddings", 0));
    return sliding;
  }

  Value pool(Value x, Combiner combiner, double fill) const {
    flat::Builder& b = x.builder();
    return b.pool(b.pad(x, before, after, fill), combiner, size, strides, dilations);
  }
};

Integers attributesOf(const Integers& first, const Window& window) {
  Integers attributes;
  for (const Integers* list : {&first, &window.strides, &window.dilations}) {
    attributes.push_back(std::ssize(*list));
    attributes.insert(attributes.end(), list->begin(), list->end());
  }
  attributes.push_back(static_cast<int64_t>(window.padding.index()));
  if (const auto* pairs = std::get_if<0>(&window.padding)) {
    for (const auto& [low, high] : *pairs) attributes.insert(attributes.end(), {low, high});
  }
  return attributes;
}

}  // namespace

Tensor relu(const Tensor& x) {
  return apply({.name = "relu", .operands = {x}}, [](flat::Builder&, const flat::Values& in) {
    return select(in[0] <= 0, in[0].like(0), in[0]);
  });
}

Tensor sigmoid(const Tensor& x) {
  return onFloats("sigmoid", x, {}, [](Value v) { return flat::apply(Scalar::kLogistic, v); });
}

Tensor silu(const Tensor& x) {
  return onFloats("silu", x, {}, [](Value v) { return v * flat::apply(Scalar::kLogistic, v); });
}

Tensor gelu(const Tensor& x, bool approximate) {
  return onFloats("gelu", x, {approximate ? 1 : 0}, [&](Value v) {
    constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    const Value curve = approximate
                            ? flat::apply(Scalar::kTanh, v * (kSlope + kSlope * 0.044715 * (v * v)))
                            : flat::apply(Scalar::kErf, v * (1 / std::numbers::sqrt2));
    return v * (0.5 + 0.5 * curve);
  });
}

Tensor softmax(const Tensor& x, int64_t axis) {
  return onFloats("softmax", x, {axis}, [&](Value v) -> Composed {
    HEDDLE_ASSIGN(const int64_t along, checkedAxis(axis, v.rank()));
    return softmaxOf(v, along);
  });
}

Tensor logSoftmax(const Tensor& x, int64_t axis) {
  return onFloats("log_softmax", x, {axis}, [&](Value v) -> Composed {
    HEDDLE_ASSIGN(const int64_t along, checkedAxis(axis, v.rank()));
    const Value shifted = belowPeak(v, along);
    return shifted - logSumOfExps(shifted, along);
  });
}

Tensor crossEntropy(const Tensor& logits, const Tensor& labels) {
  return apply({.name = "cross_entropy",
                .operands = {logits, labels},
                .types = Types::kFloating,
                .exempt = 2},
               [](flat::Builder& b, const flat::Values& in) -> Composed {
                 Shape rows = in[1].shape();
                 const int64_t axis = std::ssize(rows);
                 const int64_t classes = in[0].extent(-1);
                 rows.push_back(classes);
                 if (rows != in[0].shape() || flat::isFloat(in[1].element())) {
                   return invalidArgument("expected an integer label for each row of {}, not {}",
                                          toString(in[0].type()), toString(in[1].type()));
                 }
                 rows.back() = 1;
                 const Value label = b.reshape(in[1], rows);
                 b.check(label.to(ElementType::kUInt64) < static_cast<double>(classes),
                         fmt::format("a label lies outside [0, {})", classes));
                 // A masked sum rather than a gather: its gradient fuses, and the classes may be
                 // split.
                 const Value shifted = belowPeak(widened(in[0]), axis);
                 const Value isLabel =
                     equal(b.iota(in[0].shape(), axis), label.to(ElementType::kInt32));
                 const Value loss = logSumOfExps(shifted, axis) -
                                    sumAlong(select(isLabel, shifted, shifted.like(0)), {axis});
                 return b.reshape(loss, in[1].shape()).to(in[0].element());
               });
}

Tensor layerNorm(const Tensor& x, const NormOptions& options, const Integers& axes) {
  return normalizeAlong("layer_norm", x, options, axes, true);
}

Tensor rmsNorm(const Tensor& x, const NormOptions& options, const Integers& axes) {
  return normalizeAlong("rms_norm", x, options, axes, false);
}

Tensor groupNorm(const Tensor& x, int64_t groups, const NormOptions& options) {
  return normalize("group_norm", x, options, {groups}, [&](Value wide) -> Composed {
    if (wide.rank() < 2 || groups < 1 || wide.extent(-1) % groups != 0) {
      return invalidArgument("the channels of {} do not make {} groups", formatShape(wide.shape()),
                             groups);
    }
    Shape split = wide.shape();
    split.push_back(std::exchange(split.back(), groups) / groups);
    Integers axes(wide.rank() - 1);
    std::iota(axes.begin(), axes.end(), 1);
    axes.back() = wide.rank();
    flat::Builder& b = wide.builder();
    return b.reshape(standardized(b.reshape(wide, split), axes, options.epsilon, true),
                     wide.shape());
  });
}

Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options) {
  Operation operation = {.name = "attention",
                         .operands = {query, key, value},
                         .attributes = {options.causal ? 1 : 0},
                         .types = Types::kFloating,
                         .exempt = 0b1000};
  if (options.mask) operation.operands.push_back(*options.mask);
  if (options.scale) operation.attributes.push_back(attribute(*options.scale));
  return apply(operation,
               [&](flat::Builder& b, const flat::Values& in) { return attend(b, in, options); });
}

Tensor conv(const Tensor& x, const Tensor& filter, const Window& window, int64_t groups) {
  return apply({.name = "conv",
                .operands = {x, filter},
                .attributes = attributesOf({groups}, window),
                .types = Types::kCommon},
               [&](flat::Builder& b, const flat::Values& in) -> Composed {
                 Shape taps = in[1].shape();
                 taps.resize(std::max<size_t>(taps.size(), 2) - 2);
                 HEDDLE_ASSIGN(const Sliding sliding, Sliding::of(in[0], taps, window, false));
                 const auto spatial = [](const Integers& list) {
                   return Integers(list.begin() + 1, list.end() - 1);
                 };
                 return b.conv(b.pad(in[0], sliding.before, sliding.after), in[1],
                               spatial(sliding.strides), spatial(sliding.dilations), groups);
               });
}

Tensor maxPool(const Tensor& x, const Integers& size, const Window& window) {
  return apply({.name = "max_pool", .operands = {x}, .attributes = attributesOf(size, window)},
               [&](flat::Builder&, const flat::Values& in) -> Composed {
                 HEDDLE_ASSIGN(const Sliding sliding, Sliding::of(in[0], size, window, true));
                 return sliding.pool(in[0], Combiner::kMax,
                                     in[0].element() == ElementType::kBool ? 0 : -kUnbounded);
               });
}

Tensor averagePool(const Tensor& x, const Integers& size, const Window& window) {
  return onFloats("average_pool", x, attributesOf(size, window), [&](Value wide) -> Composed {
    HEDDLE_ASSIGN(const Sliding sliding, Sliding::of(wide, size, window, true));
    const Value sums = sliding.pool(wide, Combiner::kAdd, 0);
    if (std::ranges::max(sliding.before) + std::ranges::max(sliding.after) == 0)
      return sums / std::reduce(sliding.size.begin(), sliding.size.end(), 1.0, std::multiplies());
    Shape image = wide.shape();
    image.front() = image.back() = 1;
    return sums / sliding.pool(wide.builder().broadcast(wide.like(1), image), Combiner::kAdd, 0);
  });
}

}  // namespace heddle::tensor::nn
