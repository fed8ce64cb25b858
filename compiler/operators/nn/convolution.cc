// Convolutions: dense, grouped, depthwise and transposed, over any number of dimensions.
#include "compiler/operators/nn/linear.h"
#include "compiler/operators/nn/windows.h"

namespace heddle::ops {

using namespace mlir;

namespace {

// A transposed convolution sends input i through tap k to output i * stride + k. Write that output
// as q * stride + phase: each phase is then a plain convolution over every stride-th tap, reversed.
// One convolution computes many phases as features, so no zeros are inserted into the input.

/// From [taps..., C, F] to [rounds..., C, phases..., F], with zeros where a phase has no tap.
Value phasedFilter(Builder& b, Value filter, const Window& window) {
  const int64_t spatial = std::ssize(window.taps);
  Integers order;
  for (int64_t i = 0; i < spatial; ++i) {
    const int64_t axis = 2 * i;
    const int64_t stride = window.strides[i];
    const int64_t dilated = window.taps[i] * window.dilations[i];
    const int64_t reach = window.reach(i);
    const int64_t rounds = llvm::divideCeil(reach, stride);
    const auto resized = [&](ArrayRef<Expr> sizes, int64_t replaced) {
      Extents shape = shapeOf(filter);
      shape.insert(shape.erase(&shape[axis], &shape[axis + replaced]), sizes.begin(), sizes.end());
      return b.reshape(filter, shape);
    };
    if (window.dilations[i] > 1) {
      filter = b.padAxis(resized({window.taps[i], 1}, 1), axis + 1, 0, window.dilations[i] - 1);
      filter = b.sliceAxis(resized({dilated}, 2), axis, 0, reach);
    }
    filter = b.padAxis(filter, axis, 0, rounds * stride - reach);
    filter = b.sliceAxis(resized({rounds, stride}, 1), axis, rounds - 1, rounds, -1);
    order.push_back(axis);
  }
  order.push_back(2 * spatial);
  for (int64_t i = 0; i < spatial; ++i) order.push_back(2 * i + 1);
  order.push_back(2 * spatial + 1);
  return b.transpose(filter, order);
}

/// Neighbouring phases along one axis that have taps in the same rounds.
struct PhaseGroup {
  int64_t firstPhase = 0;
  int64_t phases = 1;
  Integers rounds;  ///< Evenly spaced.
};

/// Floats leave out the zeros, which would turn an infinity outside a phase's window into NaN.
std::vector<PhaseGroup> groupPhases(const Window& window, int64_t axis, int64_t rounds,
                                    bool isFloat) {
  const int64_t stride = window.strides[axis];
  const int64_t dilation = window.dilations[axis];
  std::vector<PhaseGroup> groups;
  for (int64_t phase = 0; phase < stride; ++phase) {
    Integers used;
    for (int64_t round = 0; round < rounds; ++round) {
      const int64_t offset = (rounds - 1 - round) * stride + phase;
      if (!isFloat || (offset % dilation == 0 && offset / dilation < window.taps[axis]))
        used.push_back(round);
    }
    if (!groups.empty() && groups.back().rounds == used) {
      ++groups.back().phases;
    } else {
      groups.push_back({phase, 1, std::move(used)});
    }
  }
  return groups;
}

/// Gives `shape`, which is [N, q..., phases..., F], with one convolution for each choice of a group
/// along every axis. `spacings` holds the distance between rounds for the axes chosen so far.
Value convolvePhases(Builder& b, Value x, Value filter, const Window& window, const Extents& shape,
                     Type accumulator, const Integers& spacings = {}) {
  const int64_t spatial = std::ssize(window.taps);
  const int64_t axis = std::ssize(spacings);
  if (axis == spatial) {
    const Extents split = shapeOf(filter);
    Extents merged(ArrayRef(split).take_front(spatial + 1));
    merged.push_back(product(ArrayRef(split).drop_front(spatial + 1)));
    return b.reshape(
        b.conv(x, b.reshape(filter, merged), Integers(spatial, 1), spacings, 1, accumulator),
        shape);
  }
  const int64_t phaseAxis = spatial + 1 + axis;
  Values parts;
  for (const auto& [firstPhase, phases, rounds] :
       groupPhases(window, axis, shapeOf(filter)[axis].constant(), accumulator.isFloat())) {
    Extents part = shape;
    part[phaseAxis] = phases;
    if (rounds.empty()) {
      parts.push_back(b.splat(part, b.getZeroAttr(accumulator)));
      continue;
    }
    Integers chosen = spacings;
    chosen.push_back(rounds.size() > 1 ? rounds[1] - rounds[0] : 1);
    const Value taps = b.sliceAxis(b.sliceAxis(filter, phaseAxis, firstPhase, phases), axis,
                                   rounds.front(), std::ssize(rounds), chosen.back());
    const Value pixels =
        b.sliceAxis(x, axis + 1, rounds.front(), shape[axis + 1] + rounds.back() - rounds.front());
    parts.push_back(convolvePhases(b, pixels, taps, window, part, accumulator, chosen));
  }
  return b.concat(parts, phaseAxis);
}

}  // namespace

Value convolveTransposed(Builder& b, Value x, Value filter, const Window& window,
                         ArrayRef<Expr> cropped, const Extents& output, Type accumulator) {
  const int64_t spatial = std::ssize(window.taps);
  filter = phasedFilter(b, filter, window);
  Extents low(output.size());
  Extents high(output.size());
  Extents split = {output.front()};
  Extents joined = output;
  Integers interleaved = {0};
  for (int64_t i = 1; i <= spatial; ++i) {
    const int64_t stride = window.strides[i - 1];
    split.push_back(ceilDiv(cropped[i] + output[i], stride));
    low[i] = shapeOf(filter)[i - 1] - 1;
    high[i] = split[i] - shapeOf(x)[i];
    joined[i] = split[i] * stride;
    interleaved.insert(interleaved.end(), {i, spatial + i});
  }
  llvm::append_range(split, window.strides);
  split.push_back(output.back());
  interleaved.push_back(2 * spatial + 1);
  const Value phases = convolvePhases(b, b.pad(x, low, high), filter, window, split, accumulator);
  return b.slice(b.reshape(b.transpose(phases, interleaved), joined), cropped, output);
}

Status Convolution::measure() {
  const auto filter = toSizes(weights.shape());
  const auto rank = std::ssize(filterOrder);
  if (input.rank() != rank || weights.rank() != rank) {
    return invalidArgument("the input and the filter must have rank {}", rank);
  }
  if (!filter) return unsupported("the filter must have a fixed shape");
  for (const int64_t axis : ArrayRef(filterOrder).drop_back(2))
    window.taps.push_back((*filter)[axis]);
  channelAxis = filterOrder.back();
  depth = (*filter)[filterOrder[rank - 2]];
  features = (*filter)[channelAxis];
  return {};
}

Result<Value> convolve(Context& c, Convolution conv) {
  Builder& b = c.b;
  Extents shape = conv.input.shape();
  // A symbolic channel count must be the one that is declared.
  const Shape& declared = conv.input.info->shape;
  const int64_t channels = shape.back().asConstant().value_or(
      declared.size() == shape.size() ? std::max(declared.back(), conv.depth) : conv.depth);
  shape.back() = channels;
  HEDDLE_ASSIGN(conv.input.value, c.withShape(conv.input, shape, "the input"));
  if (conv.depth == 0 || channels == 0 || channels % conv.depth != 0 ||
      conv.features % (channels / conv.depth) != 0) {
    return invalidArgument("{} channels do not form groups of {} for {} features", channels,
                           conv.depth, conv.features);
  }
  const int64_t groups = channels / conv.depth;
  conv.symmetric &= groups == 1;
  HEDDLE_ASSIGN(const Placement placement, c.place(conv.window, shape));
  if (groups == 1 && !placement.isPadded()) {
    conv.depthAxes.assign(conv.filterOrder.begin(), conv.filterOrder.end() - 1);
    llvm::sort(conv.depthAxes);
  }
  return conv.apply(c, [&](Value x, Value filter, Type accumulator) {
    return convolve(b, x, b.transpose(filter, conv.filterOrder), placement, groups, accumulator);
  });
}

Result<Value> convolveTransposed(Context& c, Convolution conv, Extents output) {
  HEDDLE_TRY(c.requireEqual(output.back(), conv.features, "the output's depth and the features"));
  HEDDLE_TRY(c.requireEqual(output.front(), conv.input.dim(0), "the batch sizes"));
  output.front() = conv.input.dim(0);
  output.back() = conv.features;
  for (const Expr& extent : output) HEDDLE_TRY(c.require(extent, "an output size is negative"));
  HEDDLE_ASSIGN(Placement placement, c.place(conv.window, output));
  placement.output.back() = conv.depth;
  HEDDLE_ASSIGN(conv.input.value, c.withShape(conv.input, placement.output, "the input"));

  Shape regrouped = {conv.depth, conv.features};
  for (auto [taps, stride, dilation] :
       llvm::zip_equal(conv.window.taps, conv.window.strides, conv.window.dilations)) {
    regrouped.push_back(taps * dilation + stride - 1);
  }
  HEDDLE_TRY(checkShape(regrouped).within("the filter, spread by its strides"));
  return conv.apply(c, [&](Value x, Value filter, Type accumulator) {
    return convolveTransposed(c.b, x, c.b.transpose(filter, conv.filterOrder), conv.window,
                              placement.low, output, accumulator);
  });
}

}  // namespace heddle::ops
