#include "compiler/operators/quantized/lookup.h"

#include "compiler/operators/quantized/fixed_point.h"

namespace heddle::ops {

using namespace mlir;

namespace {

using Table = std::vector<int32_t>;

constexpr int kSegments = 512;

template <typename Real>
int32_t clampToInteger(Real value, Interval bounds) {
  return value > bounds.low ? std::min<Real>(value, bounds.high) : bounds.low;
}

Value lookUp(Builder& b, ArrayRef<int32_t> table, Value positions) {
  const Value entries = b.constantOf({std::ssize(table)}, b.getI32Type(), table);
  return b.reshape(b.gather(entries, b.reshape(positions, sizeOf(positions)), {0}),
                   shapeOf(positions));
}

/// The line through `table` at `positions`, which have `fractionBits` bits after their point. So
/// does the result.
Value interpolate(Builder& b, ArrayRef<int32_t> table, Value positions, int fractionBits) {
  const Value segments = b.map(positions, [&](Scalar x) { return x >> fractionBits; });
  const Values operands = {positions, lookUp(b, table, segments),
                           lookUp(b, table.drop_front(), segments)};
  return b.map(operands, [&](ArrayRef<Scalar> x) {
    return (x[1] << fractionBits) + (x[2] - x[1]) * (x[0] & ((1 << fractionBits) - 1));
  });
}

/// Each sample is moved by half the error that the line would make in the middle of its segment.
template <typename Real>
Value tabulate16(Builder& b, Value input, Real low, Real high, Real stepsPerUnit,
                 function_ref<Real(Real)> function) {
  const Real step = (high - low) / kSegments;
  const auto sample = [&](Real x) -> Real { return function(x) * stepsPerUnit; };
  Table table;
  for (int i = 0; i < kSegments; ++i) {
    const Real left = std::round(sample(low + i * step));
    const Real error = std::round((sample(low + (i + 1) * step) + left) / 2) -
                       std::round(sample(low + i * step + step / 2));
    table.push_back(clampToInteger(left - std::round(error / 2), rangeOf(kInt16)));
  }
  table.push_back(clampToInteger(std::round(sample(high)), rangeOf(kInt16)));
  const Value positions = b.map(input, [&](Scalar x) { return x.to(b.getI32Type()) + 32768; });
  return b.map(interpolate(b, table, positions, 7),
               [&](Scalar x) { return ((x + 64) >> 7).to(b.getI16Type()); });
}

/// 2^16 * logistic(i / 24). Some entries are raised by one, to offset the curve's sag.
Table logisticTable() {
  constexpr std::array<uint64_t, 4> kRaised = {0xc0467baefa7bd110, 0x11009020440005, 0x80,
                                               0x8000000000000000};
  Table table(256);
  for (int i = 0; i < 256; ++i) {
    table[i] = std::lround(65536 / (1 + std::exp(-i / 24.0))) + (kRaised[i / 64] >> (i % 64) & 1);
  }
  return table;
}

/// Rescales to steps of 1 / (3 * 4096). A scale near 2^-12 times 2^i, for an i below
/// `exactShifts`, counts as exactly that.
Value toLogisticSteps(Builder& b, Value input, float scale, int exactShifts) {
  double factor = scale * 4096.0 * 3;
  int places = 0;
  if (const int shift = exactLog2(scale).value_or(0) + 12; shift >= 0 && shift < exactShifts) {
    factor = 3 << shift;
  } else {
    for (; factor <= 32767 / 2.0 && places <= 30; ++places) factor *= 2;
  }
  return b.map(input, [&](Scalar x) {
    return (x.to(b.getI32Type()) * std::min(factor, 65535.0) + ((1U << places) >> 1)) >> places;
  });
}

/// The upper half of the curve at |steps|, or `beyond` past the table's end.
Value upperLogistic(Builder& b, Value steps, int fractionBits, int32_t beyond) {
  const Value distance = b.map(steps, [](Scalar x) { return maximum(x, -x); });
  return b.map(
      distance, interpolate(b, logisticTable(), distance, fractionBits),
      [&](Scalar x, Scalar y) { return select((x >> fractionBits) < 255, y, y.like(beyond)); });
}

}  // namespace

Value tabulate(Builder& b, Value input, const Affine& from, const Affine& to,
               function_ref<float(float)> function) {
  const Interval range = rangeOf(from.type);
  const auto real = [](const Affine& affine, int64_t stored) {
    return affine.scale * static_cast<float>(stored - affine.zeroPoint);
  };
  if (from.type == kInt16) {
    return tabulate16<float>(b, input, real(from, range.low), real(from, range.high),
                             65536 / (real(to, range.high) - real(to, range.low)), function);
  }
  Table table;
  for (int64_t stored = range.low; stored <= range.high; ++stored) {
    const float steps = std::round(function(real(from, stored)) * (1 / to.scale));
    table.push_back(clampToInteger(steps + to.zeroPoint, range));
  }
  const Value positions =
      b.map(input, [&](Scalar x) { return convert(x, from.type, b.getI32Type()) - range.low; });
  return b.convert(lookUp(b, table, positions), b.getI8Type());
}

Value tabulateUnit(Builder& b, Value input, double low, double high, double (*function)(double)) {
  return tabulate16<double>(b, input, low, high, 32768, function);
}

Value logistic16(Builder& b, Value input, float scale) {
  const Value steps = toLogisticSteps(b, input, scale, 1);
  return b.map(steps, upperLogistic(b, steps, 9, 0x7fff << 10), [&](Scalar x, Scalar y) {
    return (select(x >= 0, y + 512, (1 << 25) + 511 - y) >> 10).to(b.getI16Type());
  });
}

Value tanh16(Builder& b, Value input, float scale) {
  // tanh(x) = 2 * logistic(2 * x) - 1.
  const Value steps = toLogisticSteps(b, input, scale, 2);
  return b.map(steps, upperLogistic(b, steps, 8, 0xffff << 8), [&](Scalar x, Scalar y) {
    return (select(x >= 0, y - (1 << 23) + 128, (1 << 23) + 127 - y) >> 8).to(b.getI16Type());
  });
}

}  // namespace heddle::ops
