// Float arithmetic and all conversions. Halves are widened, computed and narrowed again.
#include <algorithm>
#include <cfenv>
#include <cmath>
#include <limits>

#include "tests/emulator/decoder.h"
#include "tests/emulator/narrow_floats.h"

namespace heddle::emulator {
namespace {

/// Calls `f` with a zero of the host type that `value` holds.
template <typename F>
Slot byPrecision(Decoder& d, Slot value, F f) {
  return d.widthOf(value) == Width::kDoubleWord ? f(0.0) : f(0.0f);
}

int takeRounding(Decoder& d) {
  std::string_view mode = d.takeAny({"rn", "rz", "rm", "rp"});
  if (mode == "rz") return FE_TOWARDZERO;
  return mode == "rm" ? FE_DOWNWARD : mode == "rp" ? FE_UPWARD : FE_TONEAREST;
}

/// Runs the operations that `build` emits with the host in rounding mode `mode`.
template <typename Build>
Slot rounded(Decoder& d, int mode, Build build) {
  if (mode == FE_TONEAREST) return build();
  Compute set = [](uint32_t*, const Op& op) { std::fesetround(static_cast<int>(op.immediate)); };
  d.emit(set, Width::kNone, {}, mode);
  Slot result = build();
  d.emit(set, Width::kNone, {}, FE_TONEAREST);
  return result;
}

float flushed(float a) {
  return std::fabs(a) < std::numeric_limits<float>::min() ? std::copysign(0.0f, a) : a;
}

Slot flush(Decoder& d, Slot value, Type type) {
  if (type.bits == 64) {
    return d.map({value}, [](uint64_t a) { return a << 1 >> 53 ? a : a >> 63 << 63; });
  }
  if (type.bits == 32) return d.map({value}, [](float a) { return flushed(a); });
  auto half = [](uint32_t a, Immediate exponent) { return a & exponent.value ? a : a & 0x8000; };
  return d.map({value}, half, type == kF16 ? 0x7c00 : 0x7f80);
}

/// To f32, or f64 if it is one.
Slot widen(Decoder& d, Slot value, Type type) {
  if (type == kF16) return d.map({value}, [](uint16_t a) { return fromF16(a); });
  if (type == kBF16) return d.map({value}, [](uint16_t a) { return fromBF16(a); });
  return value;
}

Slot toDouble(Decoder& d, Slot value) {
  if (d.widthOf(value) == Width::kDoubleWord) return value;
  return d.map({value}, [](float a) -> double { return a; });
}

/// An inexact result gets an odd last bit, so that rounding it further rounds only once.
float roundToOdd(double a) {
  auto nearest = static_cast<float>(a);
  if (nearest == a || a != a) return nearest;
  return std::bit_cast<float>(
      (std::bit_cast<uint32_t>(nearest) - (std::fabs(nearest) > std::fabs(a))) | 1);
}

/// Drops the low `count` bits of an f32 in any rounding mode.
uint32_t dropBits(float value, int count, int64_t mode) {
  auto bits = std::bit_cast<uint32_t>(value);
  if (value != value) return 0x7fffffff >> count;
  if (mode == FE_TONEAREST) return roundOff(bits, count);
  bool away = mode == (value < 0 ? FE_DOWNWARD : FE_UPWARD);
  return (bits + (away ? (1u << count) - 1 : 0)) >> count;
}

/// From f32 or f64 to any float type.
Slot narrow(Decoder& d, Slot value, Type type, int mode) {
  if (type == kF64) return toDouble(d, value);
  if (d.widthOf(value) == Width::kDoubleWord) {
    if (type == kF32) {
      return rounded(d, mode, [&] { return d.map({value}, [](double a) { return float(a); }); });
    }
    value = d.map({value}, [](double a) { return roundToOdd(a); });
  }
  if (type == kF16) {
    return rounded(d, mode, [&] { return d.map({value}, [](float a) { return toF16(a); }); });
  }
  if (type == kBF16) {
    return d.map({value}, [](float a, Immediate m) { return dropBits(a, 16, m.value); }, mode);
  }
  if (type == kTF32) {
    return d.map(
        {value}, [](float a, Immediate m) { return dropBits(a, 13, m.value) << 13; }, mode);
  }
  return value;
}

/// The modifiers that clamp a result.
struct Clamps {
  explicit Clamps(Decoder& d) : saturate(d.take("sat")), relu(d.take("relu")) {}

  Slot apply(Decoder& d, Slot x) const {
    return byPrecision(d, x, [&]<typename T>(T) {
      if (saturate) return d.map({x}, [](T a) -> T { return a > 0 ? std::min<T>(a, 1) : 0; });
      return relu ? d.map({x}, [](T a) -> T { return a <= 0 ? 0 : a; }) : x;
    });
  }

  bool saturate;
  bool relu;
};

/// Decodes an instruction whose operands and result have one type, from its form on f32 or f64.
void elementwise(Decoder& d, size_t arity, const std::function<Slot(std::vector<Slot>&)>& compute) {
  Type type = d.takeType(), element = type.element();
  if (!type.isFloat()) d.reject("it needs a float type");
  int mode = takeRounding(d);
  bool flushes = d.take("ftz");
  Clamps clamps(d);
  std::vector<Slot> inputs;
  // In the mixed forms, such as add.f32.f16, all operands but the last are halves.
  std::string_view half = type == kF32 && arity > 1 ? d.takeAny({"f16", "bf16"}) : "";
  if (!half.empty()) d.require({100});
  for (size_t i = 1; i <= arity; ++i) {
    bool isHalf = !half.empty() && i < arity;
    inputs.push_back(isHalf ? widen(d, d.read(i, kF16), *typeNamed(half)) : d.read(i, type));
  }
  d.write(0, type, d.forEachElement(type, inputs, [&](std::vector<Slot> in) {
    for (Slot& x : in) {
      x = widen(d, flushes ? flush(d, x, element) : x, element);
      // Only a fused multiply-add of halves would suffer from rounding to f32 first.
      if (type.bits == 16 && arity == 3) x = toDouble(d, x);
    }
    Slot result = rounded(d, mode, [&] { return compute(in); });
    result = narrow(d, clamps.apply(d, result), element, mode);
    return flushes ? flush(d, result, element) : result;
  }));
}

template <typename T>
T extreme(T a, T b, bool largest, bool propagatesNan) {
  if (std::isunordered(a, b)) return propagatesNan ? a + b : std::isnan(a) ? b : a;
  if (a == b) return std::signbit(a) == largest ? b : a;
  return (a > b) == largest ? a : b;
}

template <typename T>
Slot arithmetic(Decoder& d, const std::vector<Slot>& in, bool approximate, bool propagatesNan) {
  std::string_view name = d.name();
  Slot x = in[0], y = in.size() > 1 ? in[1] : x;
  if (name == "add") return d.map({x, y}, [](T a, T b) { return a + b; });
  if (name == "sub") return d.map({x, y}, [](T a, T b) { return a - b; });
  if (name == "mul") return d.map({x, y}, [](T a, T b) { return a * b; });
  if (name == "fma" || name == "mad") {
    return d.map({x, y, in[2]}, [](T a, T b, T c) { return std::fma(a, b, c); });
  }
  if (name == "div" && approximate) {
    return d.map({x, y}, [](float a, float b) { return a * flushed(1 / b); });
  }
  if (name == "div") return d.map({x, y}, [](T a, T b) { return a / b; });
  if (name == "neg") return d.map({x}, [](T a) { return -a; });
  if (name == "abs") return d.map({x}, [](T a) { return std::fabs(a); });
  if (name == "rcp") return d.map({x}, [](T a) { return 1 / a; });
  if (name == "sqrt") return d.map({x}, [](T a) { return std::sqrt(a); });
  if (name == "rsqrt") return d.map({x}, [](T a) { return T(1 / std::sqrt(double{a})); });
  if (name == "copysign") return d.map({x, y}, [](T a, T b) { return std::copysign(b, a); });
  if (name != "min" && name != "max") d.reject("it needs an integer type");
  auto pick = [](T a, T b, Immediate how) { return extreme(a, b, how.value & 1, how.value & 2); };
  for (size_t i = 1; i < in.size(); ++i) {
    x = d.map({x, in[i]}, pick, (name == "max" ? 1 : 0) | (propagatesNan ? 2 : 0));
  }
  return x;
}

/// These are as good as the host's, except for tanh, which keeps just the 11 bits it promises.
void transcendental(Decoder& d) {
  d.takeOne({"approx"});
  if (d.peekType().bits == 64) d.reject("it has no form for f64");
  elementwise(d, 1, [&](std::vector<Slot>& in) {
    if (d.name() == "ex2") return d.map({in[0]}, [](float a) { return std::exp2(a); });
    if (d.name() == "lg2") return d.map({in[0]}, [](float a) { return std::log2(a); });
    if (d.name() == "sin") return d.map({in[0]}, [](float a) { return std::sin(a); });
    if (d.name() == "cos") return d.map({in[0]}, [](float a) { return std::cos(a); });
    return d.map({in[0]}, [](float a) { return dropBits(std::tanh(a), 13, FE_TONEAREST) << 13; });
  });
}

void testProperty(Decoder& d) {
  // Bits for zero, subnormal, normal, infinite and NaN. The ISA counts zero as normal.
  static constexpr std::pair<std::string_view, int> kProperties[] = {
      {"finite", 7},      {"infinite", 8}, {"number", 15},
      {"notanumber", 16}, {"normal", 5},   {"subnormal", 2}};
  Slot x = d.read(1, d.takeType());
  for (auto [name, classes] : kProperties) {
    if (!d.take(name)) continue;
    return d.write(0, kPred, byPrecision(d, x, [&]<typename T>(T) {
                     auto test = [](T a, Immediate wanted) -> bool {
                       int found = a == 0             ? 1
                                   : std::isnan(a)    ? 16
                                   : std::isinf(a)    ? 8
                                   : std::isnormal(a) ? 4
                                                      : 2;
                       return wanted.value & found;
                     };
                     return d.map({x}, test, classes);
                   }));
  }
  d.reject("it names no property");
}

/// Clamps an extended integer of type `from` to the range of `to`, and gives it 64 bits.
Slot clampInteger(Decoder& d, Slot value, Type from, Type to) {
  value = d.resize(value, Width::kDoubleWord, from.isSigned());
  uint64_t highest = ~uint64_t{0} >> (64 - to.bits + to.isSigned());
  if (!from.isSigned()) {
    auto clamp = [](uint64_t a, Immediate high) { return std::min<uint64_t>(a, high.value); };
    return d.map({value}, clamp, static_cast<int64_t>(highest));
  }
  auto high = static_cast<int64_t>(std::min<uint64_t>(highest, INT64_MAX));
  Slot low = d.constant(to.isSigned() ? ~highest : 0, Width::kDoubleWord);
  auto clamp = [](int64_t a, int64_t lowest, Immediate top) {
    return std::clamp(a, lowest, top.value);
  };
  return d.map({value, low}, clamp, high);
}

Slot roundToIntegral(Decoder& d, Slot x, std::string_view mode) {
  return byPrecision(d, x, [&]<typename T>(T) {
    if (mode == "rni") return d.map({x}, [](T a) { return std::nearbyint(a); });
    if (mode == "rzi") return d.map({x}, [](T a) { return std::trunc(a); });
    if (mode == "rmi") return d.map({x}, [](T a) { return std::floor(a); });
    return d.map({x}, [](T a) { return std::ceil(a); });
  });
}

Slot floatToInteger(Decoder& d, Slot value, Type from, Type to) {
  Type whole{to.kind, 64};
  Slot wide = toDouble(d, value);
  Slot result = to.isSigned()
                    ? d.map({wide},
                            [](double a) -> int64_t {
                              return a >= 0x1p63 ? INT64_MAX : a > -0x1p63 ? int64_t(a) : INT64_MIN;
                            })
                    : d.map({wide}, [](double a) -> uint64_t {
                        return a >= 0x1p64 ? UINT64_MAX : a > 0 ? uint64_t(a) : 0;
                      });
  uint64_t ofNan = from.bits == 64 || to.bits == 64 ? uint64_t{1} << (to.bits - 1) : 0;
  auto replaceNan = [](double a, int64_t b, Immediate nan) { return a != a ? nan.value : b; };
  return d.map({wide, clampInteger(d, result, whole, to)}, replaceNan, static_cast<int64_t>(ofNan));
}

Slot integerToFloat(Decoder& d, Slot value, Type from, Type to, int mode) {
  value = d.resize(value, Width::kDoubleWord, from.isSigned());
  auto convert = [&]<typename T>(T) {
    return from.isSigned() ? d.map({value}, [](int64_t a) { return T(a); })
                           : d.map({value}, [](uint64_t a) { return T(a); });
  };
  return rounded(d, mode, [&] { return to == kF32 ? convert(0.0f) : convert(0.0); });
}

/// cvt.pack.sat: two integers, narrowed, below what is left of a third.
void convertAndPack(Decoder& d) {
  d.takeOne({"sat"});
  Type to = d.takeType(), from = d.takeType();
  auto part = [&](size_t index) {
    return d.resize(clampInteger(d, d.read(index, from), from, to), Width::kWord, false);
  };
  Slot packed = d.pack(part(2), part(1), to.bits);
  if (to.bits == 8) packed = d.pack(packed, d.read(3, d.takeType()), 16);
  d.write(0, kB32, packed);
}

/// Between pairs of 8-bit floats and pairs of halves, or from two f32.
void convertBytes(Decoder& d, Type to, Type from) {
  constexpr Type kHalves{Type::kFloat, 16, 2};
  d.require({89});
  d.takeOne({"rn"});
  const bool narrows = to.bits == 8;
  if (narrows) d.takeOne({"satfinite"});
  if (to.count != 2 ||
      (narrows ? from != kF32 && from != kHalves : to != kHalves || from.count != 2))
    d.reject("there is no such conversion");
  auto one = [&](int index) {
    Slot x = from == kF32 ? d.read(2 - index, from) : d.unpack(d.read(1, from), from.bits, index);
    if (!narrows) {
      return from.element() == kE4M3 ? d.map({x}, [](uint8_t a) { return toF16(fromE4M3(a)); })
                                     : d.map({x}, [](uint8_t a) { return toF16(fromE5M2(a)); });
    }
    x = widen(d, x, from.element());
    return to.element() == kE4M3 ? d.map({x}, [](float a) { return toE4M3(a); })
                                 : d.map({x}, [](float a) { return toE5M2(a); });
  };
  d.write(0, to, d.pack(one(0), one(1), to.bits));
}

void convert(Decoder& d) {
  if (d.take("pack")) return convertAndPack(d);
  Type to = d.takeType(), from = d.takeType();
  if ((to.isFloat() && to.bits == 8) || (from.isFloat() && from.bits == 8))
    return convertBytes(d, to, from);
  if (from.count != 1) d.reject("it converts from a pair");
  int mode = takeRounding(d);
  std::string_view integral = d.takeAny({"rni", "rzi", "rmi", "rpi"});
  bool flushes = d.take("ftz"), tiesAway = to == kTF32 && d.take("rna");
  bool finite = to.isFloat() && to.bits < 64 && d.take("satfinite");
  Clamps clamps(d);
  auto one = [&](size_t index) {
    Slot value = d.read(index, from);
    if (from.isFloat()) {
      value = widen(d, flushes && from == kF32 ? flush(d, value, from) : value, from);
      if (!integral.empty()) value = roundToIntegral(d, value, integral);
    } else {
      value = d.extend(value, from);
    }
    if (!to.isFloat()) {
      if (from.isFloat()) {
        if (integral.empty()) d.reject("it lacks a rounding mode");
        value = floatToInteger(d, value, from, to);
      } else if (clamps.saturate) {
        value = clampInteger(d, value, from, to);
      }
      return d.extend(d.resize(value, widthOf(to), from.isSigned()), to);
    }
    Type element = to.element();
    if (!from.isFloat()) value = integerToFloat(d, value, from, element, mode);
    value = clamps.apply(d, value);
    if (finite) {
      uint32_t largest = element == kF16 ? 0x477fe000 : element == kBF16 ? 0x7f7f0000 : 0x7f7fe000;
      value = d.map({value, d.constant(largest)},
                    [](float a, float top) { return a != a ? a : std::clamp(a, -top, top); });
    }
    if (tiesAway) {
      return d.map({value}, [](float a) {
        return (a != a ? 0x7fffffff : std::bit_cast<uint32_t>(a) + 0x1000) & ~0x1fffu;
      });
    }
    value = narrow(d, value, element, mode);
    return flushes && element == kF32 ? flush(d, value, element) : value;
  };
  d.write(0, to, to.count == 1 ? one(1) : d.pack(one(2), one(1), to.bits));
}

}  // namespace

void decodeFloatArithmetic(Decoder& d) {
  std::string_view name = d.name();
  bool unary = name == "neg" || name == "abs" || name == "rcp" || name.ends_with("sqrt");
  size_t arity = unary ? 1 : name == "fma" || name == "mad" ? 3 : 2;
  bool isExtreme = name == "min" || name == "max";
  if (isExtreme && d.operandCount() == 4) arity = 3;
  bool propagatesNan = isExtreme && d.take("NaN");
  bool approximate = d.takeAny({"approx", "full"}) == "approx";
  elementwise(d, arity, [&](std::vector<Slot>& in) {
    return byPrecision(
        d, in[0], [&]<typename T>(T) { return arithmetic<T>(d, in, approximate, propagatesNan); });
  });
}

Slot compareFloats(Decoder& d, std::string_view relation, bool flushes, Type type, Slot x, Slot y) {
  for (Slot* value : {&x, &y}) *value = widen(d, flushes ? flush(d, *value, type) : *value, type);
  // Bits for less, equal, greater and unordered.
  static constexpr std::pair<std::string_view, int> kRelations[] = {
      {"lt", 1}, {"eq", 2}, {"le", 3}, {"gt", 4}, {"ne", 5}, {"ge", 6}, {"num", 7}, {"nan", 8}};
  int wanted = relation.ends_with('u') ? 8 : 0;
  for (auto [name, outcomes] : kRelations) wanted |= relation.starts_with(name) ? outcomes : 0;
  return byPrecision(d, x, [&]<typename T>(T) {
    auto test = [](T a, T b, Immediate outcomes) -> bool {
      return int(outcomes.value) & (a < b ? 1 : a == b ? 2 : a > b ? 4 : 8);
    };
    return d.map({x, y}, test, wanted);
  });
}

void addFloatOpcodes(Opcodes& table) {
  for (auto name : {"fma", "rcp", "sqrt", "rsqrt", "copysign"}) table[name] = decodeFloatArithmetic;
  for (auto name : {"ex2", "lg2", "sin", "cos", "tanh"}) table[name] = transcendental;
  table["testp"] = testProperty;
  table["cvt"] = convert;
}

}  // namespace heddle::emulator
