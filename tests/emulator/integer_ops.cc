// Integer arithmetic, logic, comparisons and moves. Values of 16 bits are computed in 32.
#include <algorithm>
#include <limits>

#include "tests/emulator/decoder.h"

namespace heddle::emulator {
namespace {

template <typename T>
using Unsigned = std::make_unsigned_t<T>;
template <typename T>
constexpr uint32_t kBitsOf = sizeof(T) * 8;

/// Calls `f` with a zero of the unsigned host type that holds `type`.
template <typename F>
Slot bySize(Type type, F f) {
  return type.bits == 64 ? f(uint64_t{}) : f(uint32_t{});
}

/// The same, where the sign matters too.
template <typename F>
Slot bySizeAndSign(Type type, F f) {
  if (!type.isSigned()) return bySize(type, f);
  return type.bits == 64 ? f(int64_t{}) : f(int32_t{});
}

Slot readExtended(Decoder& d, size_t index, Type type) {
  return d.extend(d.read(index, type), type);
}

Slot sum(Decoder& d, Type type, Slot x, Slot y) {
  return bySize(type, [&]<typename T>(T) { return d.map({x, y}, [](T a, T b) { return a + b; }); });
}

Slot difference(Decoder& d, Type type, Slot x, Slot y) {
  return bySize(type, [&]<typename T>(T) { return d.map({x, y}, [](T a, T b) { return a - b; }); });
}

void addWithCarry(Decoder& d, bool subtracts) {
  Type type = d.takeType();
  Slot x = d.read(1, type), y = d.read(2, type);
  Slot in = d.name().ends_with('c') ? d.read(d.carry(), kPred) : d.constant(0, Width::kPredicate);
  Slot out = kAlways;
  Slot result = bySize(type, [&]<typename T>(T) {
    if (subtracts) {
      out = d.map({x, y, in}, [](T a, T b, bool c) { return c ? a <= b : a < b; });
      return d.map({x, y, in}, [](T a, T b, bool c) -> T { return a - b - c; });
    }
    out = d.map({x, y, in}, [](T a, T b, bool c) { return c ? a >= T(~b) : a > T(~b); });
    return d.map({x, y, in}, [](T a, T b, bool c) -> T { return a + b + c; });
  });
  d.write(0, type, result);
  if (d.take("cc")) d.write(d.carry(), kPred, out);
}

void addOrSubtract(Decoder& d) {
  if (d.peekType().isFloat()) return decodeFloatArithmetic(d);
  bool subtracts = d.name().starts_with("sub");
  if (d.name().ends_with('c') || d.has("cc")) return addWithCarry(d, subtracts);
  Type type = d.takeType();
  bool saturates = type == kS32 && d.take("sat");
  auto compute = [&](const std::vector<Slot>& in) {
    if (!saturates) return (subtracts ? difference : sum)(d, type, in[0], in[1]);
    auto clamped = [](int32_t a, int32_t b, Immediate sign) {
      return int32_t(std::clamp<int64_t>(a + sign.value * b, INT32_MIN, INT32_MAX));
    };
    return d.map({in[0], in[1]}, clamped, subtracts ? -1 : 1);
  };
  d.write(0, type, d.forEachElement(type, {d.read(1, type), d.read(2, type)}, compute));
}

void multiply(Decoder& d) {
  if (d.peekType().isFloat()) return decodeFloatArithmetic(d);
  std::string_view part = d.takeOne({"lo", "hi", "wide"});
  Type type = d.takeType();
  Slot x = readExtended(d, 1, type), y = readExtended(d, 2, type);
  Slot product = kAlways;
  if (part == "lo" || type.bits == 16) {
    product =
        bySize(type, [&]<typename T>(T) { return d.map({x, y}, [](T a, T b) { return a * b; }); });
  } else if (type.bits == 32) {
    product = type.isSigned()
                  ? d.map({x, y}, [](int32_t a, int32_t b) { return int64_t{a} * b; })
                  : d.map({x, y}, [](uint32_t a, uint32_t b) { return uint64_t{a} * b; });
  } else if (part == "wide") {
    d.reject("the product would have 128 bits");
  } else if (type.isSigned()) {
    product = d.map({x, y}, [](int64_t a, int64_t b) { return int64_t(__int128_t{a} * b >> 64); });
  } else {
    product =
        d.map({x, y}, [](uint64_t a, uint64_t b) { return uint64_t(__uint128_t{a} * b >> 64); });
  }
  if (part == "hi" && type.bits < 64) product = d.unpack(product, type.bits, 1);
  if (part == "wide") type.bits *= 2;
  if (d.name() == "mad") product = sum(d, type, product, d.read(3, type));
  d.write(0, type, product);
}

/// The ISA leaves division by zero unspecified. Here it gives all ones.
void divide(Decoder& d) {
  if (d.peekType().isFloat()) return decodeFloatArithmetic(d);
  Type type = d.takeType();
  Slot x = readExtended(d, 1, type), y = readExtended(d, 2, type);
  d.write(0, type, bySizeAndSign(type, [&]<typename T>(T) {
            auto compute = [](T a, T b, Immediate remainder) -> T {
              if (b == 0) return ~T{0};
              if (std::is_signed_v<T> && b == T(-1))
                return remainder.value ? 0 : T(-Unsigned<T>(a));
              return remainder.value ? a % b : a / b;
            };
            return d.map({x, y}, compute, d.name() == "rem");
          }));
}

Slot extreme(Decoder& d, Type type, bool largest, Slot x, Slot y) {
  return bySizeAndSign(type, [&]<typename T>(T) {
    return largest ? d.map({x, y}, [](T a, T b) { return a > b ? a : b; })
                   : d.map({x, y}, [](T a, T b) { return a < b ? a : b; });
  });
}

void minimumOrMaximum(Decoder& d) {
  if (d.peekType().isFloat()) return decodeFloatArithmetic(d);
  Type type = d.takeType();
  bool relu = d.take("relu");
  auto compute = [&](const std::vector<Slot>& in) {
    Slot result = extreme(d, type, d.name() == "max", d.extend(in[0], type), d.extend(in[1], type));
    return relu ? extreme(d, type, true, result, d.constant(0)) : result;
  };
  d.write(0, type, d.forEachElement(type, {d.read(1, type), d.read(2, type)}, compute));
}

void negateOrAbsolute(Decoder& d) {
  if (d.peekType().isFloat()) return decodeFloatArithmetic(d);
  Type type = d.takeType();
  Slot value = readExtended(d, 1, type);
  Slot negative = difference(d, type, d.constant(0, widthOf(type)), value);
  d.write(0, type, d.name() == "neg" ? negative : extreme(d, type, true, value, negative));
}

void absoluteDifference(Decoder& d) {
  Type type = d.takeType();
  Slot x = readExtended(d, 1, type), y = readExtended(d, 2, type);
  Slot distance = difference(d, type, extreme(d, type, true, x, y), extreme(d, type, false, x, y));
  d.write(0, type, sum(d, type, distance, d.read(3, type)));
}

template <typename Operation>
Slot bitwise(Decoder& d, Slot x, Slot y) {
  if (d.widthOf(x) == Width::kPredicate) {
    auto masks = [](uint32_t* words, const Op& op) {
      words[op.result] = Operation()(words[op.inputs[0]], words[op.inputs[1]]);
    };
    return d.emit(masks, Width::kPredicate, {x, y});
  }
  return bySize(d.widthOf(x) == Width::kWord ? kB32 : kB64, [&]<typename T>(T) {
    return d.map({x, y}, [](T a, T b) { return Operation()(a, b); });
  });
}

Slot logic(Decoder& d, std::string_view name, Slot x, Slot y) {
  if (name == "and") return bitwise<std::bit_and<>>(d, x, y);
  return name == "or" ? bitwise<std::bit_or<>>(d, x, y) : bitwise<std::bit_xor<>>(d, x, y);
}

Slot complement(Decoder& d, Slot x) { return logic(d, "xor", x, d.constant(~0ull, d.widthOf(x))); }

void lookUpTable(Decoder& d) {
  auto compute = [](uint32_t a, uint32_t b, uint32_t c, Immediate table) {
    uint32_t result = 0;
    for (int row = 0; row < 8; ++row) {
      uint32_t matches = (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
      result |= table.value >> row & 1 ? matches : 0;
    }
    return result;
  };
  Type type = d.takeType();
  d.write(0, type,
          d.map({d.read(1, type), d.read(2, type), d.read(3, type)}, compute, d.integer(4)));
}

void shift(Decoder& d) {
  Type type = d.takeType();
  Slot x = readExtended(d, 1, type), y = d.read(2, kB32);
  if (d.name() == "shl") {
    return d.write(0, type, bySize(type, [&]<typename T>(T) {
                     return d.map({x, y},
                                  [](T a, uint32_t n) -> T { return n < kBitsOf<T> ? a << n : 0; });
                   }));
  }
  d.write(0, type, bySizeAndSign(type, [&]<typename T>(T) {
            return d.map({x, y}, [](T a, uint32_t n) -> T {
              return n < kBitsOf<T> ? a >> n : a >> (kBitsOf<T> - 1) >> 1;
            });
          }));
}

/// A shift count or bit position under .clamp or .wrap.
Slot readCount(Decoder& d, size_t index, std::string_view mode) {
  Slot count = d.read(index, kB32);
  return mode == "wrap" ? logic(d, "and", count, d.constant(31))
                        : extreme(d, kB32, false, count, d.constant(32));
}

void funnelShift(Decoder& d) {
  bool left = d.takeOne({"l", "r"}) == "l";
  Type type = d.takeType();
  Slot whole = d.pack(d.read(1, type), d.read(2, type), 32);
  Slot count = readCount(d, 3, d.takeOne({"clamp", "wrap"}));
  auto compute = [](uint64_t a, uint32_t n, Immediate isLeft) {
    return uint32_t(a >> (isLeft.value ? 32 - n : n));
  };
  d.write(0, type, d.map({whole, count}, compute, left));
}

template <typename T>
T lowBits(uint32_t count) {
  return count >= kBitsOf<T> ? ~T{0} : (T{1} << count) - 1;
}

template <typename T>
T extractBits(T a, uint32_t start, uint32_t length) {
  if (length == 0) return 0;
  uint32_t top = std::min(start + length, kBitsOf<T>) - 1;
  // Move the field's top bit to the value's, and shift back with the type's own extension.
  T raised = T(Unsigned<T>(a) << (kBitsOf<T> - 1 - top));
  if (start > top) return raised >> (kBitsOf<T> - 1) >> 1;
  return raised >> (kBitsOf<T> - 1 - top + start);
}

void bitField(Decoder& d) {
  Type type = d.takeType();
  if (d.name() == "bfe") {
    return d.write(0, type, bySizeAndSign(type, [&]<typename T>(T) {
                     return d.map({d.read(1, type), d.read(2, kB32), d.read(3, kB32)},
                                  [](T a, uint8_t start, uint8_t length) {
                                    return extractBits(a, start, length);
                                  });
                   }));
  }
  d.write(0, type, bySize(type, [&]<typename T>(T) {
            return d.map({d.read(1, type), d.read(2, type), d.read(3, kB32), d.read(4, kB32)},
                         [](T field, T into, uint8_t start, uint8_t length) -> T {
                           if (start >= kBitsOf<T>) return into;
                           T mask = lowBits<T>(length) << start;
                           return (into & ~mask) | (field << start & mask);
                         });
          }));
}

void maskOrExtend(Decoder& d) {
  std::string_view mode = d.takeOne({"clamp", "wrap"});
  Type type = d.takeType();
  Slot count = readCount(d, 2, mode);
  if (d.name() == "bmsk") {
    return d.write(0, type, d.map({readCount(d, 1, mode), count}, [](uint32_t start, uint32_t n) {
      return uint32_t(lowBits<uint64_t>(n) << start);
    }));
  }
  auto compute = [](uint32_t a, uint32_t n, Immediate isSigned) -> uint32_t {
    return isSigned.value ? extractBits<int32_t>(a, 0, n) : extractBits(a, 0, n);
  };
  d.write(0, type, d.map({d.read(1, type), count}, compute, type.isSigned()));
}

void countBits(Decoder& d) {
  Type type = d.takeType();
  Slot x = d.read(1, type);
  d.write(0, kB32, bySize(type, [&]<typename T>(T) {
            if (d.name() == "popc") return d.map({x}, [](T a) { return std::popcount(a); });
            if (d.name() == "clz") return d.map({x}, [](T a) { return std::countl_zero(a); });
            if (type.isSigned())
              x = d.map({x}, [](T a) -> T { return a >> (kBitsOf<T> - 1) ? ~a : a; });
            auto find = [](T a, Immediate asShift) -> int32_t {
              if (a == 0) return -1;
              return asShift.value ? std::countl_zero(a) : kBitsOf<T> - 1 - std::countl_zero(a);
            };
            return d.map({x}, find, d.take("shiftamt"));
          }));
}

void reverseBits(Decoder& d) {
  Type type = d.takeType();
  d.write(0, type, bySize(type, [&]<typename T>(T) {
            return d.map({d.read(1, type)}, [](T a) {
              T result = 0;
              for (uint32_t bit = 0; bit < kBitsOf<T>; ++bit) result = result << 1 | (a >> bit & 1);
              return result;
            });
          }));
}

void permuteBytes(Decoder& d) {
  // For each mode, the four selectors that the low two bits of the last operand choose from.
  static constexpr std::pair<std::string_view, uint64_t> kModes[] = {
      {"f4e", 0x6543'5432'4321'3210}, {"b4e", 0x0123'7012'6701'5670},
      {"rc8", 0x3333'2222'1111'0000}, {"ecl", 0x3333'3222'3211'3210},
      {"ecr", 0x3210'2210'1110'0000}, {"rc16", 0x3232'1010'3232'1010}};
  Type type = d.takeType();
  Slot selector = d.read(3, type);
  for (auto [mode, selectors] : kModes) {
    if (!d.take(mode)) continue;
    auto choose = [](uint32_t c, Immediate all) { return uint32_t(all.value >> (c & 3) * 16); };
    selector = d.map({selector}, choose, static_cast<int64_t>(selectors));
  }
  auto compute = [](uint32_t a, uint32_t b, uint32_t c) {
    uint32_t result = 0;
    for (int i = 0; i < 4; ++i, c >>= 4) {
      uint32_t byte = (c & 4 ? b : a) >> (c & 3) * 8 & 0xff;
      result |= (c & 8 ? (byte >> 7) * 0xff : byte) << i * 8;
    }
    return result;
  };
  d.write(0, type, d.map({d.read(1, type), d.read(2, type), selector}, compute));
}

void dotProduct(Decoder& d) {
  int count = d.name() == "dp4a" ? 4 : 2;
  int first = count == 2 && d.takeOne({"lo", "hi"}) == "hi" ? 2 : 0;
  Type left{d.takeType().kind, static_cast<uint8_t>(32 / count)}, right{d.takeType().kind, 8};
  Slot x = d.read(1, kB32), y = d.read(2, kB32), total = d.read(3, kB32);
  for (int i = 0; i < count; ++i) {
    total = d.map({d.extend(d.unpack(x, left.bits, i), left),
                   d.extend(d.unpack(y, 8, first + i), right), total},
                  [](uint32_t a, uint32_t b, uint32_t c) { return a * b + c; });
  }
  d.write(0, kB32, total);
}

Slot select(Decoder& d, Type type, Slot x, Slot y, Slot condition) {
  return bySize(type.totalBits() == 64 ? kB64 : kB32, [&]<typename T>(T) {
    return d.map({x, y, condition}, [](T a, T b, bool c) { return c ? a : b; });
  });
}

Slot compareIntegers(Decoder& d, std::string_view relation, Type type, Slot x, Slot y) {
  x = d.extend(x, type);
  y = d.extend(y, type);
  if (relation == "eq" || relation == "ne") {
    Slot equal =
        bySize(type, [&]<typename T>(T) { return d.map({x, y}, [](T a, T b) { return a == b; }); });
    return relation == "eq" ? equal : complement(d, equal);
  }
  if (relation == "gt" || relation == "hi" || relation == "le" || relation == "ls") std::swap(x, y);
  Slot less = bySizeAndSign(
      type, [&]<typename T>(T) { return d.map({x, y}, [](T a, T b) { return a < b; }); });
  bool strict = relation == "lt" || relation == "lo" || relation == "gt" || relation == "hi";
  return strict ? less : complement(d, less);
}

void compare(Decoder& d) {
  bool toPredicate = d.name() == "setp";
  Type resultType = toPredicate ? kPred : d.takeType();
  Type type = d.takeType();
  std::string_view relation = d.takeAny({"eq", "ne", "lt", "le", "gt", "ge"});
  if (relation.empty()) {
    relation = type.isFloat() ? d.takeOne({"equ", "neu", "ltu", "leu", "gtu", "geu", "num", "nan"})
                              : d.takeOne({"lo", "ls", "hi", "hs"});
  }
  std::string_view joiner = d.takeAny({"and", "or", "xor"});
  bool flush = type.isFloat() && d.take("ftz");
  auto holds = [&](Slot x, Slot y) {
    return type.isFloat() ? compareFloats(d, relation, flush, type.element(), x, y)
                          : compareIntegers(d, relation, type, x, y);
  };
  auto joined = [&](Slot p) { return joiner.empty() ? p : logic(d, joiner, p, d.read(3, kPred)); };
  Slot x = d.read(1, type), y = d.read(2, type);
  if (!toPredicate) {
    Type element = resultType.element();
    uint32_t one = element == kF32 ? 0x3f800000 : element == kF16 ? 0x3c00 : 0x3f80;
    Slot truth = d.constant(element.isFloat() ? one : ~0u);
    return d.write(0, resultType, d.forEachElement(type, {x, y}, [&](const std::vector<Slot>& in) {
      return select(d, kB32, truth, d.constant(0), joined(holds(in[0], in[1])));
    }));
  }
  std::vector<Operand> results = d.elements(0);
  Slot first = holds(x, y);
  if (results.size() == 1) return d.write(results[0], kPred, joined(first));
  Slot second = joined(type.count == 2 ? holds(d.unpack(x, 16, 1), d.unpack(y, 16, 1))
                                       : complement(d, first));
  d.write(results[0], kPred, joined(first));
  d.write(results[1], kPred, second);
}

void move(Decoder& d) {
  Type type = d.takeType();
  std::vector<Operand> to = d.elements(0), from = d.elements(1);
  size_t count = std::max(to.size(), from.size());
  if (count == 1) return d.write(0, type, d.read(1, type));
  if ((count != 2 && count != 4) || to.size() == from.size()) d.reject("its vectors do not fit");
  Type part{Type::kBits, static_cast<uint8_t>(type.totalBits() / count)};
  if (from.size() == 1) {
    // Backwards, so that the parts are made before any can overwrite the whole.
    Slot whole = d.read(1, type);
    std::vector<Slot> parts(count);
    for (size_t i = count; i-- > 0;) parts[i] = d.unpack(whole, part.bits, static_cast<int>(i));
    for (size_t i = 0; i < count; ++i) d.write(to[i], part, parts[i]);
    return;
  }
  std::vector<Slot> parts = d.readAll(1, part);
  Slot whole = d.pack(parts[0], parts[1], part.bits);
  if (count == 4) whole = d.pack(whole, d.pack(parts[2], parts[3], part.bits), 2 * part.bits);
  d.write(0, type, whole);
}

}  // namespace

void addIntegerOpcodes(Opcodes& table) {
  for (auto name : {"add", "sub", "addc", "subc"}) table[name] = addOrSubtract;
  table["mul"] = table["mad"] = multiply;
  table["div"] = table["rem"] = divide;
  table["min"] = table["max"] = minimumOrMaximum;
  table["neg"] = table["abs"] = negateOrAbsolute;
  table["sad"] = absoluteDifference;
  table["and"] = table["or"] = table["xor"] = [](Decoder& d) {
    Type type = d.takeType();
    Slot x = d.read(1, type);
    d.write(0, type, logic(d, d.name(), x, d.read(2, type)));
  };
  table["not"] = [](Decoder& d) {
    Type type = d.takeType();
    d.write(0, type, complement(d, d.read(1, type)));
  };
  table["lop3"] = lookUpTable;
  table["shl"] = table["shr"] = shift;
  table["shf"] = funnelShift;
  table["bfe"] = table["bfi"] = bitField;
  table["bmsk"] = table["szext"] = maskOrExtend;
  table["popc"] = table["clz"] = table["bfind"] = countBits;
  table["brev"] = reverseBits;
  table["prmt"] = permuteBytes;
  table["dp4a"] = table["dp2a"] = dotProduct;
  table["selp"] = [](Decoder& d) {
    Type type = d.takeType();
    d.write(0, type, select(d, type, d.read(1, type), d.read(2, type), d.read(3, kPred)));
  };
  table["setp"] = table["set"] = compare;
  table["mov"] = move;
}

}  // namespace heddle::emulator
